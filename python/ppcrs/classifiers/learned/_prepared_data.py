"""The quantized training rows and their teacher, which several models can share."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._data.arrays import check_finite
from ppcrs._data.class_stats import ClassStats
from ppcrs._data.duplicates import collapse_duplicates
from ppcrs._data.sampling import sample_randomly
from ppcrs._data.training_set import TrainingSet
from ppcrs.classifiers._scaling import FeatureScaler

# The cost of the teacher grows with the classes, and its accuracy falls.
_MAX_TEACHER_CLASSES = 64
_MIN_TEACHER_ROWS = 40
# On this many rows, half of each mini-batch is from the teacher. Real rows matter more on more.
_ROWS_AT_HALF_DISTILLATION = 12_000
# The default distillation rises from none to all of it as the error rate of 1-NN, relative to the
# teacher's, goes through this range.
_ERROR_RATIO_RANGE = 1.05, 1.2
# That error rate is measured with at most this many queries, among at most this many values.
_MAX_NEIGHBOR_QUERIES, _MAX_NEIGHBOR_VALUES = 2000, 1_000_000


class PreparedData:
    """A training set in the form that the native trainer reads.

    The teacher is fitted by the first call that needs it.
    """

    def __init__(
        self, training_set: TrainingSet, standardize: bool, seed: int, n_jobs: int | None
    ) -> None:
        check_finite(training_set.table, training_set.feature_names)
        self.class_stats = ClassStats.from_labels(training_set.labels)
        (table, _, labels), row_counts = collapse_duplicates(training_set)
        self._table, self._appearance_ids = table, labels.appearance_ids
        # Duplicates count as one row.
        self.n_rows, self.n_features = table.shape
        self.n_classes, self.standardize, self._n_jobs = len(labels.names), standardize, n_jobs
        self.native = _native.TrainingData(
            table, labels.appearance_ids, row_counts, standardize, seed, n_jobs
        )
        self.is_indicator = self.native.is_indicator

    @property
    def has_teacher(self) -> bool:
        """Whether the features have their own scales, and the table's shape suits the teacher."""
        return (
            self.standardize
            and 2 <= self.n_classes <= _MAX_TEACHER_CLASSES
            and self.n_rows >= _MIN_TEACHER_ROWS
        )

    @cached_property
    def feature_scores(self) -> NDArray[np.float32]:
        """The estimated usefulness of each feature, in an arbitrary unit."""
        return self.native.score_features(self.has_teacher, self._n_jobs)

    def rank_features(self, costs: NDArray[Any] | None) -> NDArray[np.intp]:
        """Return the indices of all features, in decreasing order of score per cost."""
        ratios = self.feature_scores if costs is None else self.feature_scores / costs
        return np.argsort(-ratios, kind="stable")

    def select_features(self, count: int, costs: NDArray[Any] | None) -> NDArray[np.intp]:
        """Return the ascending indices of the first `count` features of `rank_features`."""
        if count >= self.n_features:
            return np.arange(self.n_features)
        return np.sort(self.rank_features(costs)[:count])

    def plan_features(
        self, feature_indices: NDArray[np.intp], n_knots: int, has_projection: bool
    ) -> _native.FeaturePlan:
        return self.native.plan_features(
            feature_indices.tolist(), n_knots, has_projection, self.has_teacher, self._n_jobs
        )

    @property
    def distillation_for_size(self) -> float:
        """The teacher's share of a mini-batch that suits the number of rows."""
        share: float = self.has_teacher / (1 + self.n_rows / _ROWS_AT_HALF_DISTILLATION)
        return round(share, 2)

    def choose_distillation(self) -> float:
        """Return `distillation_for_size`, or less if 1-NN is about as accurate as the teacher.

        Prototypes then do better on their own, because the classes follow the distances.
        """
        if not self.has_teacher:
            return 0.0
        teacher_error = self.native.measure_teacher_error(self._n_jobs)
        error_ratio = self._bound_neighbor_error() / max(teacher_error, 1e-9)
        weight = float(np.interp(error_ratio, _ERROR_RATIO_RANGE, (0, 1)))
        return weight * self.distillation_for_size

    def _bound_neighbor_error(self) -> float:
        """Return the leave-one-out error rate of 1-NN on a sample, plus two standard errors."""
        random_state = np.random.RandomState(0)
        max_rows = max(_MAX_NEIGHBOR_VALUES // self.n_features, _MIN_TEACHER_ROWS)
        rows = sample_randomly(np.arange(self.n_rows), max_rows, random_state)
        rows = random_state.permutation(rows)
        table, classes = self._table[rows], self._appearance_ids[rows]
        table = FeatureScaler.from_table(table, [], standardize=True).transform(table)
        search = _native.NeighborSearch.from_prototypes(table, [], "auto", 2, self._n_jobs)
        neighbors = search.kneighbors(table[:_MAX_NEIGHBOR_QUERIES], [], 2, self._n_jobs)[1]
        n_queries = len(neighbors)
        # One neighbor is normally the query itself.
        error = float((classes[neighbors] != classes[:n_queries, None]).any(axis=1).mean())
        return error + 2 * math.sqrt(error * (1 - error) / n_queries)


class PreparedDataCache:
    """Prepares one training set at most once for each value of `standardize`."""

    def __init__(self, training_set: TrainingSet, seed: int, n_jobs: int | None) -> None:
        self._training_set, self._seed, self._n_jobs = training_set, seed, n_jobs
        self._entries: dict[bool, PreparedData] = {}

    def get(self, standardize: bool) -> PreparedData:
        if standardize not in self._entries:
            data = PreparedData(self._training_set, standardize, self._seed, self._n_jobs)
            self._entries[standardize] = data
        return self._entries[standardize]

    def measure_labels(self) -> int:
        """Return the approximate bytes that a model file has for its classes."""
        return sum(len(name.encode()) + 2 for name in self._training_set.labels.names)
