"""The cross-validation splits on which `CompactClassifier` evaluates its candidates."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppcrs._columns.time_order import SELECTION_START_FRACTION, TimeOrder
from ppcrs._data.duplicates import Duplicates, drop_duplicates
from ppcrs._data.labels import EncodedLabels, encode_labels
from ppcrs._data.splits import (
    Split,
    make_stratified_splits,
    make_user_splits,
    split_groups,
    uses_default_splits,
)
from ppcrs._data.training_set import TrainingSet
from ppcrs._native_types import ClassIds
from ppcrs._utils.param_validation import check_count

_N_FOLDS = 5
# The number of forward folds on a table of more than `_N_FOLDS * _MAX_TEST_ROWS` rows.
_N_LARGE_FORWARD_FOLDS = 3
# Splits are added until they have this many test rows in total. A score on fewer is mostly noise.
_TARGET_TEST_ROWS = 3000
# The folds of a table with fewer rows are repeated once.
_MAX_ROWS_FOR_REPEATED_FOLDS = 400
# The approximate limit on the test rows of one stratified split, or of all forward splits.
_MAX_TEST_ROWS = 10_000
# Every row of a smaller class should be tested. A table with such a class gets at least `_N_FOLDS`
# splits, unless it has more than `_MAX_VALUES_FOR_ALL_FOLDS` values.
_RARE_CLASS_SIZE = 50
_MAX_VALUES_FOR_ALL_FOLDS = 2_000_000


def make_splits(
    cv: Any,
    training_set: TrainingSet,
    y: Any,
    groups: Any,
    seed: int,
    has_scorer: bool,
    duplicates: Duplicates | None,
    time_order: TimeOrder | None,
) -> list[Split]:
    """Return the splits for the `cv` and `groups` arguments. `y` is passed to a splitter.

    If `cv` is None or an integer and there are no `groups`, the duplicates of a row stay on one
    side and are tested once, and the splits go forward in time if there is a `time_order`.
    """
    table, _, labels = training_set
    if not uses_default_splits(cv, groups):
        if cv is None:
            cv = min(_N_FOLDS, max(len(np.unique(groups)), 2))
        return make_user_splits(cv, table, y, groups)

    def split_rows(rows: Any) -> list[Split]:
        class_ids, splits = labels.class_ids[rows], []
        if time_order is not None:
            splits = _make_forward_splits(time_order.take_rows(rows), class_ids, cv)
        if not splits and cv is not None:
            # An integer gives unshuffled folds, as in scikit-learn.
            return make_user_splits(cv, class_ids, y[rows], None)
        splits = splits or _make_default_splits(encode_labels(class_ids), table.shape[1], seed)
        return [_align_classes(class_ids, *split) for split in splits] if has_scorer else splits

    return [
        (train_indices, drop_duplicates(test_indices, duplicates))
        for train_indices, test_indices in split_groups(split_rows, duplicates)
    ]


def _make_forward_splits(time_order: TimeOrder, class_ids: ClassIds, cv: Any) -> list[Split]:
    """Return expanding-window splits with subsampled test rows, or [] if there are none."""
    n_folds = _N_FOLDS if cv is None else check_count("cv", cv, 2)
    if cv is None and len(class_ids) > _N_FOLDS * _MAX_TEST_ROWS:
        n_folds = _N_LARGE_FORWARD_FOLDS
    splits = time_order.split_forward(class_ids, n_folds, SELECTION_START_FRACTION)
    splits = splits or time_order.split_forward(class_ids)
    return [
        (train_indices, test_indices[:: 1 + len(test_indices) * n_folds // _MAX_TEST_ROWS])
        for train_indices, test_indices in splits
    ]


def _align_classes(
    class_ids: ClassIds, train_indices: NDArray[np.intp], test_indices: NDArray[np.intp]
) -> Split:
    """Give both sides of a split the same classes, which many scorers require.

    A class without a test row moves its first training row to the test side. A class with a single
    row is on neither side. The split is unchanged if fewer than two classes would remain.
    """
    has_multiple_rows = np.bincount(class_ids[np.union1d(train_indices, test_indices)]) > 1
    if has_multiple_rows.sum() < 2:
        return train_indices, test_indices
    train_indices = train_indices[has_multiple_rows[class_ids[train_indices]]]
    train_classes, first_positions = np.unique(class_ids[train_indices], return_index=True)
    moved_positions = first_positions[~np.isin(train_classes, class_ids[test_indices])]
    return (
        np.delete(train_indices, moved_positions),
        np.sort(np.r_[test_indices, train_indices[moved_positions]]),
    )


def _make_default_splits(labels: EncodedLabels, n_features: int, seed: int) -> list[Split]:
    """Return stratified splits: one fold of a large table, and repeated folds of a small one."""
    n_rows = len(labels.class_ids)
    n_folds = max(_N_FOLDS, n_rows // _MAX_TEST_ROWS)
    max_splits = _N_FOLDS * (2 if n_rows < _MAX_ROWS_FOR_REPEATED_FOLDS else 1)
    n_splits = min(math.ceil(_TARGET_TEST_ROWS * n_folds / n_rows), max_splits)
    has_rare_class = np.bincount(labels.class_ids).min() < _RARE_CLASS_SIZE
    if has_rare_class and n_rows * n_features <= _MAX_VALUES_FOR_ALL_FOLDS:
        n_splits = max(n_splits, _N_FOLDS)
    return make_stratified_splits(labels, n_folds, n_splits, seed)
