"""Turns a recipe and a byte budget into a `LearnedPrototypeClassifier` whose model file fits.

Estimates divide the budget between features, knots and components. The number of prototypes then
follows from the exact size of the file.
"""

import math
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._native_types import ModelShape
from ppcrs.classifiers._base import Classifier
from ppcrs.classifiers.compact._input_stage import InputStageBuilder
from ppcrs.classifiers.learned._classifier import (
    MAX_FEATURES,
    MAX_OUTPUTS,
    LearnedPrototypeClassifier,
)
from ppcrs.classifiers.learned._prepared_data import PreparedData, PreparedDataCache

type _Bits = Literal[8, 4, 2]

_MAX_PROTOTYPES = 4096
# Without `store_rows`, a tiny table gets one prototype for every `_TINY_ROWS_PER_PROTOTYPE` rows.
# The limit rises to one for each row beyond the first `_TINY_ROWS`, once that is more.
_TINY_ROWS, _TINY_ROWS_PER_PROTOTYPE = 50, 5
# A feature is used only if its share of the scores is this fraction of its share of the budget.
_MIN_SCORE_PER_BYTE_SHARE = 0.1
# The features, with their names, maps and weights, take at most this fraction of the free bytes.
_MAX_FEATURE_SHARE = 0.65
# The knots beyond two for each numeric feature take about this fraction of the free bytes.
_KNOT_SHARE, _MAX_KNOTS = 0.14, 16
# Without distillation, a map has this many knots if they fit easily, and is otherwise linear.
_GEOMETRIC_KNOTS = 5
# The number of components is this times the square root of the free bytes, for a few classes.
_COMPONENTS_PER_ROOT_BYTE = 0.24
_MAX_COMPONENTS_FOR_FEW_CLASSES = 32
# The approximate sizes of a feature's map without its knots, and of a component's scaling.
_MAP_BYTES, _COMPONENT_BYTES = 5, 6
# Features are ranked as if their weights and knots took this many bytes, and a numeric one's twice.
_TYPICAL_WEIGHT_BYTES = 8
# With so few features, four bits would leave too few distinct positions for a prototype.
_MAX_FEATURES_FOR_EIGHT_BITS = 6
# From this many features or classes, two bits are better than dropping features.
_MIN_FEATURES_FOR_TWO_BITS, _MIN_CLASSES_FOR_TWO_BITS = 100, 16
# Without a projection, features are dropped until this many prototypes fit.
_MIN_UNPROJECTED_PROTOTYPES = 32


class Recipe(NamedTuple):
    """The choices that, with a budget, determine a candidate."""

    standardize: bool
    # Whether it learns from the teacher, and has many knots rather than many prototypes.
    distills: bool
    # The number of components relative to the default, or None for no projection.
    component_factor: float | None = 1.0
    # The number of prototypes relative to the most that the budget and the rows allow.
    prototype_factor: float = 1.0
    # Whether the prototypes have 8 bits even if that makes them fewer.
    is_fine_grained: bool = False
    # Whether the maps have no inner knots, which suits classes that depend on sums of features.
    has_linear_maps: bool = False


class Candidate(NamedTuple):
    """An unfitted classifier."""

    estimator: Classifier
    # The size of its file after a fit on all rows, or None if that is not known before the fit.
    nbytes: int | None = None


class _Allocation(NamedTuple):
    """The parameters of a candidate, other than the number of prototypes."""

    max_features: int
    n_knots: int
    n_components: int | None
    bits: _Bits
    projection_bits: _Bits


@dataclass
class CandidateGenerator:
    """Derives candidates from all training rows."""

    prepared_data: PreparedDataCache
    input_stage: InputStageBuilder
    seed: int
    store_rows: bool

    def get_feature_costs(self, data: PreparedData) -> NDArray[np.float64] | None:
        """Return the costs by which the features of `data` are ranked, in bytes.

        They are unknown for a split whose own encoder has another number of features.
        """
        input_bytes = self.input_stage.feature_bytes
        if len(input_bytes) != data.n_features:
            return None
        costs: NDArray[np.float64] = input_bytes + _TYPICAL_WEIGHT_BYTES * (2 - data.is_indicator)
        return costs

    def make_smallest_candidate(self) -> Candidate:
        """Return one prototype for each class, on one feature. No seed changes its size."""
        data, allocation = self.prepared_data.get(False), _Allocation(1, 2, None, 4, 8)
        nbytes = self._build_untrained_model(data, allocation, 0).nbytes
        return Candidate(self._make_estimator(data, allocation, data.n_classes, 0.0), nbytes)

    def make_candidate(self, recipe: Recipe, max_bytes: int) -> Candidate | None:
        """Return the largest useful classifier with `recipe` in `max_bytes`, or None."""
        data = self.prepared_data.get(recipe.standardize)
        if (free_bytes := max_bytes - self.estimate_fixed_bytes(recipe)) <= 0:
            return None
        allocation = self._allocate_bytes(recipe, data, free_bytes)
        while (sized := self._size_prototypes(recipe, data, allocation, max_bytes)) is None:
            if allocation.max_features == 1:
                return None
            n_features = allocation.max_features * 7 // 8
            n_components = allocation.n_components and min(allocation.n_components, n_features)
            allocation = allocation._replace(max_features=n_features, n_components=n_components)
        # If the rows limit the number of prototypes, the remaining bytes go to precision.
        for field in "projection_bits", "bits":
            finer = allocation._replace(**{field: 8})  # type: ignore[arg-type]
            if sized.nbytes < 0.9 * max_bytes and finer != allocation:
                finer_sized = self._size_prototypes(recipe, data, finer, max_bytes)
                if finer_sized and finer_sized.n_prototypes == sized.n_prototypes:
                    allocation, sized = finer, finer_sized
        distillation = data.distillation_for_size if recipe.distills else 0.0
        estimator = self._make_estimator(data, allocation, sized.n_prototypes, distillation)
        return Candidate(estimator, sized.nbytes)

    @cached_property
    def base_bytes(self) -> int:
        """The approximate size of a file without its features and prototypes."""
        return self.prepared_data.measure_labels() + 70

    def estimate_fixed_bytes(self, recipe: Recipe) -> int:
        """Return `base_bytes`, plus the column of the best feature, which may be a large table."""
        data = self.prepared_data.get(recipe.standardize)
        best_feature = int(data.rank_features(self.get_feature_costs(data))[0])
        return self.base_bytes + self.input_stage.get_column_bytes(best_feature)

    def _make_estimator(
        self, data: PreparedData, allocation: _Allocation, n_prototypes: int, distillation: float
    ) -> LearnedPrototypeClassifier:
        return LearnedPrototypeClassifier(
            n_prototypes,
            **allocation._asdict(),
            standardize=data.standardize,
            distillation=distillation,
            max_iter=min(max(data.n_rows // 4, 3000), 12_000),
            random_state=self.seed,
        )

    def _allocate_bytes(self, recipe: Recipe, data: PreparedData, free_bytes: int) -> _Allocation:
        """Choose the features, knots, components and bits from estimates of their sizes."""
        order = data.rank_features(self.get_feature_costs(data))[:MAX_FEATURES]
        score_shares = data.feature_scores[order] / (data.feature_scores.sum() or 1.0)
        has_map = ~data.is_indicator[order] & data.standardize
        n_mapped = min(int(has_map.sum()), math.isqrt(free_bytes)) or 1
        n_knots = min(2 + round(_KNOT_SHARE * free_bytes / (2 * n_mapped)), _MAX_KNOTS)
        if not recipe.distills:
            knot_bytes = 2 * _GEOMETRIC_KNOTS * has_map.sum()
            knots_fit_budget = data.standardize and knot_bytes <= _KNOT_SHARE * free_bytes / 2
            n_knots = _GEOMETRIC_KNOTS if knots_fit_budget and not recipe.has_linear_maps else 2
        fixed_bytes = self.input_stage.compute_marginal_bytes(order) + has_map * _MAP_BYTES

        def count_features(feature_bytes: NDArray[np.float64], max_bytes: float) -> int:
            """Return how many of the best features are useful, and fit in `max_bytes`."""
            is_useful = score_shares >= _MIN_SCORE_PER_BYTE_SHARE * feature_bytes / free_bytes
            n_fitting = np.searchsorted(feature_bytes.cumsum(), max_bytes, "right")
            return max(min(int(is_useful.sum()), int(n_fitting)), 1)

        def allocate_unprojected(bits: _Bits) -> tuple[int, int]:
            n_prototypes = max(data.n_classes, min(_MIN_UNPROJECTED_PROTOTYPES, free_bytes // 40))
            map_bytes = np.where(has_map, 2 * n_knots, (_MAP_BYTES + 4) * data.standardize)
            feature_bytes = fixed_bytes + map_bytes + n_prototypes * bits / 8
            return count_features(feature_bytes, free_bytes), count_features(feature_bytes, np.inf)

        is_fine_grained = recipe.is_fine_grained or data.n_features <= _MAX_FEATURES_FOR_EIGHT_BITS
        bits: _Bits = 8 if is_fine_grained else 4
        if recipe.component_factor is None:
            n_features, n_useful = allocate_unprojected(bits)
            if n_features < n_useful and data.n_classes >= _MIN_CLASSES_FOR_TWO_BITS:
                bits, n_features = 2, allocate_unprojected(2)[0]
            return _Allocation(min(n_features, MAX_OUTPUTS), n_knots, None, bits, 8)

        class_factor = max(math.log2(data.n_classes) / 2.5, 1)
        default = min(_COMPONENTS_PER_ROOT_BYTE * free_bytes**0.5, _MAX_COMPONENTS_FOR_FEW_CLASSES)
        default = min(default * class_factor, data.n_features)
        n_components = max(round(recipe.component_factor * default), 1)
        max_feature_bytes = _MAX_FEATURE_SHARE * free_bytes - _COMPONENT_BYTES * n_components
        fixed_bytes += has_map * 2 * n_knots * (n_knots > 2)
        n_features = count_features(fixed_bytes + n_components / 2, max_feature_bytes)
        n_useful = count_features(fixed_bytes + n_components / 2, np.inf)
        projection_bits: _Bits = 4
        if n_useful >= _MIN_FEATURES_FOR_TWO_BITS and n_features < n_useful and n_components >= 8:
            projection_bits = 2
            n_features = count_features(fixed_bytes + n_components / 4, max_feature_bytes)
        n_components = min(n_components, n_features)
        return _Allocation(n_features, n_knots, n_components, bits, projection_bits)

    def _count_useful_prototypes(self, recipe: Recipe, data: PreparedData) -> int:
        """Return the upper limit of `n_prototypes` for any budget."""
        n_rows = data.n_rows
        limit = min(n_rows // 2, _MAX_PROTOTYPES)
        if recipe.distills:
            limit = min(limit, round(math.sqrt(2 * data.n_classes * n_rows)))
        if not self.store_rows:
            # On a tiny table, a prototype that represents two rows stays on one, and reveals it.
            limit = min(limit, max(n_rows // _TINY_ROWS_PER_PROTOTYPE, n_rows - _TINY_ROWS))
        return max(limit, data.n_classes)

    def _build_untrained_model(
        self, data: PreparedData, allocation: _Allocation, max_bytes: int
    ) -> _native.Model:
        """Return a model with one prototype for each class, and with the final input stage."""
        n_features, n_knots, n_components, bits, projection_bits = allocation
        used_features = data.select_features(n_features, self.get_feature_costs(data))
        plan = data.plan_features(used_features, n_knots, n_components is not None)
        shape = ModelShape(data.n_classes, n_components, bits, projection_bits)
        core = plan.build_untrained_model(shape, data.class_stats.labels)
        return self.input_stage.build_smallest(core, used_features, max_bytes)

    def _size_prototypes(
        self, recipe: Recipe, data: PreparedData, allocation: _Allocation, max_bytes: int
    ) -> _Size | None:
        """Return the number of prototypes that fit, or None if that is under one for each class."""
        model = self._build_untrained_model(data, allocation, max_bytes)
        counts = range(data.n_classes, self._count_useful_prototypes(recipe, data) + 1)
        n_fitting = bisect_right(
            counts, max_bytes, key=lambda count: _native.measure_learned_file(model, count)
        )
        if n_fitting == 0:
            return None
        count = max(round(recipe.prototype_factor * counts[n_fitting - 1]), data.n_classes)
        return _Size(count, _native.measure_learned_file(model, count))


class _Size(NamedTuple):
    n_prototypes: int
    nbytes: int
