"""The feature blocks of each class: computed from correlations, or validated from `partition`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ppcrs import _native
from ppcrs._data.arrays import check_finite
from ppcrs._data.training_set import TrainingSet
from ppcrs._native_types import Partitions
from ppcrs._ppc.partition import check_n_blocks, find_partition
from ppcrs._utils.formatting import format_names
from ppcrs._utils.param_validation import check_blocks


def get_default_block_counts(n_features: int) -> list[int]:
    """Return the values of `n_blocks` that the PPC paper evaluates, in ascending order."""
    return sorted({min(n_blocks, n_features) for n_blocks in (1, 2, 3, n_features)})


def has_multiple_orderings(partitions: Partitions) -> bool:
    """Return whether a block has several features. If none has, all components are identical."""
    return any(len(block) > 1 for partition in partitions for block in partition)


def make_class_partitions(
    training_set: TrainingSet, n_blocks: Any, user_partition: Any = None
) -> Partitions:
    """Return the feature blocks of each class, indexed by class id.

    `user_partition` is an estimator's `partition` parameter. Unless it is None, it overrides
    `n_blocks`. Classes that share a partition by construction refer to the same list object.
    """
    table, feature_names, labels = training_set
    n_features = table.shape[1]
    if user_partition is not None:
        return _check_user_partitions(user_partition, labels.decode_classes().tolist(), n_features)
    n_blocks = check_n_blocks(n_blocks, n_features)
    if n_blocks in (1, n_features):
        # The result does not depend on the rows.
        return [find_partition(np.zeros((1, n_features)), n_blocks)] * len(labels.names)
    check_finite(table, feature_names)
    class_ends = np.bincount(labels.class_ids).cumsum()[:-1]
    rows_by_class = np.split(labels.class_ids.argsort(kind="stable"), class_ends)
    return [find_partition(table[row_indices], n_blocks) for row_indices in rows_by_class]


def _check_user_partitions(user_partition: Any, classes: list[Any], n_features: int) -> Partitions:
    """Validate `user_partition`, and return the partition of each label in `classes`."""

    def check_partition(partition: Any) -> list[list[int]]:
        blocks = [sorted(block) for block in check_blocks(partition, n_features)]
        # An empty tree checks that each feature is in exactly one block. Without this check,
        # `partial_fit` would accept invalid blocks, because it does not build the model.
        _native.PpcTree(blocks, n_features)
        return blocks

    user_partition = index_partitions_by_label(user_partition, classes)
    if not isinstance(user_partition, Mapping):
        return [check_partition(user_partition)] * len(classes)
    if missing_labels := [label for label in classes if label not in user_partition]:
        raise ValueError(f"partition has no blocks for class {format_names(missing_labels)}")
    return [check_partition(user_partition[label]) for label in classes]


def index_partitions_by_label(user_partition: Any, classes: list[Any]) -> Any:
    """Convert a list with a partition for each of `classes` to a dict keyed by label.

    Any other form of `user_partition` is returned unchanged.
    """
    if isinstance(user_partition, Mapping) or _get_nesting_depth(user_partition) < 3:
        return user_partition
    if len(user_partition) != len(classes):
        raise ValueError(
            f"partition has {len(user_partition)} lists of blocks for {len(classes)} classes. A "
            "dict keyed by label may have more entries than there are classes"
        )
    return dict(zip(classes, user_partition, strict=True))


def _get_nesting_depth(value: object) -> int:
    """Return the number of nested iterables in `value`, following the first element of each."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        return 0
    return 1 + _get_nesting_depth(next(iter(value), None))
