"""Validates the arguments of `fit`, and holds them as a feature table and encoded labels."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import column_or_1d

from ppcrs._data.arrays import as_table, get_feature_names
from ppcrs._data.labels import EncodedLabels, encode_labels, encode_series, is_text_series
from ppcrs._native_types import ClassIds


def _was_coerced(y: Sequence[Any], targets: NDArray[Any]) -> bool:
    """Return whether the conversion of `y` to the array `targets` concealed mixed label types.

    numpy converts the 1 in [1, "a"] to a string, and the True in [True, 2] to 1.
    """
    types = set(map(type, y))
    return len(types) > 1 and (targets.dtype.kind in "US" or bool in types)


def read_labels(y: Any, n_rows: int, is_full_dataset: bool = True) -> EncodedLabels:
    """Check that the array-like `y` has `n_rows` labels, and encode it. See `encode_labels`."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    if is_text_series(y) and len(y) == n_rows:
        return encode_series(y)
    targets = np.asarray(y)
    if isinstance(y, list | tuple) and _was_coerced(y, targets):
        targets = np.array(y, dtype=object)
    if targets.ndim != 1:
        targets = column_or_1d(targets, warn=True)
    if len(targets) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(targets)} labels")
    return encode_labels(targets, is_full_dataset)


class TrainingSet(NamedTuple):
    """Training data in the form that the Rust core reads."""

    # Of shape (n_rows, n_features). The values have not yet been checked to be finite.
    table: NDArray[Any]
    # Empty if `X` has no string column names.
    feature_names: list[str]
    labels: EncodedLabels

    @classmethod
    def from_xy(cls, X: Any, y: Any, is_full_dataset: bool = True) -> Self:
        """Validate `X` and `y`. See `encode_labels` for `is_full_dataset`."""
        table = as_table(X)
        return cls(table, get_feature_names(X), read_labels(y, len(table), is_full_dataset))

    def select_rows(self, row_indices: NDArray[np.intp]) -> TrainingSubset:
        """Return the rows at `row_indices`, with the classes that they contain renumbered."""
        labels = encode_labels(self.labels.class_ids[row_indices])
        training_set = TrainingSet(self.table[row_indices], self.feature_names, labels)
        return TrainingSubset(training_set, labels.decode_classes())


class TrainingSubset(NamedTuple):
    """Rows of a parent `TrainingSet`, which may lack some of its classes."""

    # Its labels are the parent's class ids.
    training_set: TrainingSet
    # For each class id of `training_set`, the class id in the parent.
    parent_class_ids: ClassIds
