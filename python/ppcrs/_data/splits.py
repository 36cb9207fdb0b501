"""Train-test splits for cross-validation and hold-out validation."""

import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import GroupKFold, StratifiedKFold, check_cv

from ppcrs._data.duplicates import Duplicates
from ppcrs._data.labels import EncodedLabels
from ppcrs._data.sampling import sample_randomly
from ppcrs._native_types import AppearanceIds, ClassIds
from ppcrs._utils.param_validation import RandomStateLike, check_count

# The training indices and the test indices, as a scikit-learn splitter yields them.
type Split = tuple[NDArray[np.intp], NDArray[np.intp]]

_MIN_HOLDOUT_STRIDE = 5


def make_stratified_splits(
    labels: EncodedLabels,
    n_folds: int,
    n_splits: int,
    seed: int,
    duplicates: Duplicates | None = None,
) -> list[Split]:
    """Return `n_splits` splits of repeated, shuffled, stratified `n_folds`-fold cross-validation.

    Each group of `duplicates` stays on one side of a split. A class with one row is never in a test
    set, and a split with an empty test set is omitted. If that omits every split, the result is one
    split that has all rows on both sides. The searches inside `fit` rely on these guarantees, which
    the folds of `make_cv_splits` do not give.
    """
    # numpy uses radix sort for small integer types.
    appearance_ids = labels.appearance_ids.astype(np.min_scalar_type(len(labels.names)))
    return split_groups(
        lambda selection: _split_by_class(appearance_ids[selection], n_folds, n_splits, seed),
        duplicates,
    )


def split_groups(
    split_rows: Callable[[Any], list[Split]], duplicates: Duplicates | None
) -> list[Split]:
    """Split the first row of each group of `duplicates`, and put its group on the same side.

    `split_rows` takes a slice or an index array that selects rows of the table, and returns splits
    of the positions within that selection.
    """
    if duplicates is None:
        return split_rows(slice(None))
    group_rows = duplicates.get_group_rows()
    return [
        (
            duplicates.expand_groups(group_rows[train_positions]),
            duplicates.expand_groups(group_rows[test_positions]),
        )
        for train_positions, test_positions in split_rows(group_rows)
    ]


def _split_by_class(
    appearance_ids: NDArray[Any], n_folds: int, n_splits: int, seed: int
) -> list[Split]:
    """Implement `make_stratified_splits` for a table without duplicates."""
    random_state, row_indices = np.random.RandomState(seed % 2**32), np.arange(len(appearance_ids))
    is_testable = np.bincount(appearance_ids)[appearance_ids] > 1
    splits = []
    for split_index in range(n_splits):
        if split_index % n_folds == 0:
            # Shuffle the rows within each class, and assign them to the folds round-robin.
            fold_of_row = np.empty_like(row_indices)
            permutation = random_state.random_sample(len(row_indices)).argsort()
            rows_by_class = permutation[appearance_ids[permutation].argsort(kind="stable")]
            fold_of_row[rows_by_class] = row_indices % n_folds
        is_test = (fold_of_row == split_index % n_folds) & is_testable
        if is_test.any():
            splits.append((row_indices[~is_test], row_indices[is_test]))
    # If every class has one row, a model can be tested only on its training rows.
    return splits or [(row_indices, row_indices)]


def split_randomly(n_rows: int, train_size: int, test_size: int, seed: int) -> Split:
    """Return disjoint random sets of `train_size` and `test_size` row indices, not stratified."""
    row_indices = sample_randomly(
        np.arange(n_rows), train_size + test_size, np.random.RandomState(seed)
    )
    return row_indices[test_size:], row_indices[:test_size]


def select_strided_holdout(
    is_required: NDArray[np.bool_], duplicates: Duplicates | None, max_count: int
) -> NDArray[np.bool_]:
    """Return a mask that holds out every fifth distinct row, together with its duplicates.

    The stride grows so that about `max_count` distinct rows are held out at most. A row for which
    `is_required` is true stays in the training set.
    """
    group_ids = np.arange(len(is_required)) if duplicates is None else duplicates.group_ids
    first_rows = np.unique(group_ids)
    stride = max(_MIN_HOLDOUT_STRIDE, len(first_rows) // max_count)
    holdout_group_ids = np.setdiff1d(first_rows[stride - 1 :: stride], group_ids[is_required])
    return np.isin(group_ids, holdout_group_ids)


def uses_default_splits(cv: Any, groups: Any) -> bool:
    """Return whether `cv` and `groups` leave the assignment of rows to folds to this library."""
    return groups is None and (cv is None or isinstance(cv, Integral))


def make_user_splits(cv: Any, X: Any, y: NDArray[Any], groups: Any) -> list[Split]:
    """Return the validated splits of `cv`, which takes the same values as in scikit-learn.

    With `groups`, an integer `cv` means `GroupKFold`, and no split may divide a group.
    """
    if groups is not None and isinstance(cv, Integral):
        cv = GroupKFold(cv)
    if not (hasattr(cv, "split") or isinstance(cv, Integral | str | None)):
        cv = _check_split_pairs(cv)
    row_indices = np.arange(len(y))
    user_splits = check_cv(cv, y, classifier=True).split(X, y, groups)
    splits = [(row_indices[train], row_indices[test]) for train, test in user_splits]
    if not splits or not all(len(indices) for split in splits for indices in split):
        raise ValueError("cv must yield at least one split, and no empty training or test set")
    if groups is not None:
        groups = np.asarray(groups)
        if any(np.isin(groups[test], groups[train]).any() for train, test in splits):
            raise ValueError("cv puts rows of one group in both the training set and the test set")
    return splits


def _check_split_pairs(cv: Any) -> list[tuple[Any, Any]]:
    """Return the iterable `cv` as a list of (train, test) pairs, or raise `ValueError`."""
    try:
        return [(train, test) for train, test in cv]
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"cv must be a number of folds, a splitter or pairs of training and test rows: {error}"
        ) from None


def make_cv_splits(
    cv: Any,
    X: Any,
    y: ClassIds | AppearanceIds,
    groups: Any,
    random_state: RandomStateLike,
    duplicates: Duplicates | None = None,
) -> list[Split]:
    """Return the splits for the `cv` parameter of `compare` or `PPCClassifierCV`.

    An integer `cv` without `groups` means scikit-learn's shuffled `StratifiedKFold`, over one row
    of each group of `duplicates`. There are no more folds than the largest class has such rows.
    """

    def split_rows(row_indices: Any) -> list[Split]:
        subset_ids = y[row_indices]
        n_folds = min(check_count("cv", cv, 2), int(np.bincount(subset_ids).max()))
        if n_folds < 2:
            # Every class has one row, so a model can only be tested on its training rows.
            return [(np.arange(len(subset_ids)),) * 2]
        splitter = StratifiedKFold(n_folds, shuffle=True, random_state=random_state)
        return make_user_splits(splitter, subset_ids, subset_ids, None)

    with warnings.catch_warnings():
        # A class with fewer rows than folds is absent from some test sets, which is allowed.
        warnings.filterwarnings("ignore", "The least populated class|The number of unique classes")
        if groups is None and isinstance(cv, Integral):
            return split_groups(split_rows, duplicates)
        return make_user_splits(cv, X, y, groups)
