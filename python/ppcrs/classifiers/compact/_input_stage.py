"""Prepends the column encoder to a learned model, without the inputs that it does not use."""

from collections.abc import Iterator
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._columns.encoder import ColumnEncoder
from ppcrs._columns.pruning import InputPruner
from ppcrs.classifiers._base import Classifier
from ppcrs.classifiers.learned import LearnedPrototypeClassifier

# Rounding changes the imputed values, so it must save this fraction of the budget.
_MIN_ROUNDING_GAIN = 0.04
# The bytes of a column are divided among at most this many of its features.
_MAX_FEATURES_SHARING_COLUMN = 3


class InputStageBuilder:
    """Builds the models that take the raw columns of `X`, to which `encoder` was fitted."""

    def __init__(self, encoder: ColumnEncoder, X: Any, layout: _native.FileLayout) -> None:
        self._encoder, self._layout = encoder, layout
        self._pruner = InputPruner(encoder, X, layout)

    @cached_property
    def feature_bytes(self) -> NDArray[np.float64]:
        """The approximate bytes that the input stage needs for each feature that is used."""
        columns = self._pruner.column_of_feature
        n_sharing = np.minimum(np.bincount(columns), _MAX_FEATURES_SHARING_COLUMN)[columns]
        shares: NDArray[np.float64] = self._pruner.column_bytes[columns] / n_sharing
        return self._pruner.feature_bytes + shares

    def get_column_bytes(self, feature_index: int) -> int:
        """Return the approximate bytes that the column of a feature takes, if it is used at all."""
        return int(self._pruner.column_bytes[self._pruner.column_of_feature[feature_index]])

    def compute_marginal_bytes(self, order: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return the bytes that each feature in `order` adds to those before it.

        The column of the first feature is not counted.
        """
        columns = self._pruner.column_of_feature[order]
        first_positions = np.unique(columns, return_index=True)[1]
        first_positions = first_positions[first_positions > 0]
        marginal_bytes: NDArray[np.float64] = self._pruner.feature_bytes[order]
        marginal_bytes[first_positions] += self._pruner.column_bytes[columns[first_positions]]
        return marginal_bytes

    def build_smallest(
        self, core: _native.Model, used_features: NDArray[np.intp], max_bytes: int
    ) -> _native.Model:
        """Return the smallest model. Rounding must be necessary, or save `_MIN_ROUNDING_GAIN`."""
        *exact_models, rounded_model = self._iter_models(core, used_features)
        smallest = min(exact_models, key=attrgetter("nbytes"))
        min_gain = 1 if smallest.nbytes > max_bytes else _MIN_ROUNDING_GAIN * max_bytes
        return rounded_model if smallest.nbytes - rounded_model.nbytes >= min_gain else smallest

    def build(self, classifier: Classifier, max_bytes: int | None) -> _native.Model:
        """Return the least pruned model of at most `max_bytes`, or else the most pruned one.

        `classifier` was fitted on the encoder's features. It is pruned only if it is learned.
        """
        core = classifier.model_._core
        if max_bytes is None or not isinstance(classifier, LearnedPrototypeClassifier):
            return self._encoder._prepend_to_model(core, self._layout)
        for model in self._iter_models(core, classifier._training_state.feature_indices):
            if model.nbytes <= max_bytes:
                break
        return model

    def _iter_models(
        self, core: _native.Model, used_features: NDArray[np.intp]
    ) -> Iterator[_native.Model]:
        """Yield models that are pruned more and more. Only the last has rounded fill values."""
        is_used = np.zeros(len(self.feature_bytes), bool)
        is_used[used_features] = True

        def build_model(
            drops_columns: bool, drops_categories: bool, rounds_fill_values: bool = False
        ) -> _native.Model:
            pruned = self._pruner.prune(
                is_used,
                drops_columns=drops_columns,
                drops_categories=drops_categories,
                rounds_fill_values=rounds_fill_values,
            )
            selected = _native.select_learned_inputs(core, pruned.feature_indices.tolist())
            return pruned.prepend_to_model(selected)

        yield self._encoder._prepend_to_model(core, self._layout)
        yield build_model(drops_columns=True, drops_categories=False)
        # A column selection has its own cost, so it does not always shrink the file.
        yield (with_columns := build_model(drops_columns=False, drops_categories=True))
        yield (without_columns := build_model(drops_columns=True, drops_categories=True))
        drops_columns = without_columns.nbytes < with_columns.nbytes
        yield build_model(drops_columns, drops_categories=True, rounds_fill_values=True)
