"""Row samplers, and the subsample on which preprocessing is fitted.

The hash sampler selects a row by a hash of its index in the full table. Its sample is therefore the
same whether the table is in memory, arrives in batches or is split into partitions.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ppcrs._data.arrays import check_finite
from ppcrs._data.class_stats import ClassStats
from ppcrs._data.training_set import TrainingSet
from ppcrs._native_types import AppearanceIds

# The target for the subsample's rows times features, within the row counts of `_SAMPLE_SIZE_RANGE`.
_MAX_SAMPLE_VALUES = 1 << 23
_SAMPLE_SIZE_RANGE = 1 << 14, 1 << 18


def get_sample_size(n_features: int) -> int:
    """Return the target row count of the subsample of a table with `n_features` features."""
    return int(np.clip(_MAX_SAMPLE_VALUES // n_features, *_SAMPLE_SIZE_RANGE))


def hash_row_indices(row_indices: NDArray[Any], seed: int = 0) -> NDArray[np.float64]:
    """Hash each of `row_indices`, with `seed`, to a uniform number in [0, 1) by SplitMix64."""
    hashes = (row_indices.astype(np.uint64) + np.uint64(seed + 1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        hashes = (hashes ^ hashes >> np.uint64(shift)) * np.uint64(factor)
    return (hashes >> np.uint64(11)).astype(np.float64) / 2**53


def _is_in_hash_sample(
    row_indices: NDArray[Any], n_rows: int, sample_size: int
) -> NDArray[np.bool_]:
    """Return which of `row_indices` are in the sample of about `sample_size` out of `n_rows` rows.

    If `n_rows` grows, an existing row may leave the sample but never enters it.
    """
    return hash_row_indices(row_indices) < sample_size / n_rows


def isin_sorted(
    row_indices: NDArray[np.intp], sorted_indices: NDArray[np.intp]
) -> NDArray[np.bool_]:
    """Return which of `row_indices` are in `sorted_indices`. Both arrays must be sorted.

    Only the part of `sorted_indices` within the range of `row_indices` is scanned, so the cost for
    one partition does not grow with the indices that belong to other partitions.
    """
    if len(row_indices):
        start, end = sorted_indices.searchsorted([row_indices[0], row_indices[-1] + 1])
    else:
        start, end = 0, 0
    return np.isin(row_indices, sorted_indices[start:end])


def get_sample_mask(
    row_indices: NDArray[np.intp], n_rows: int, sample_size: int, required_rows: NDArray[np.intp]
) -> NDArray[np.bool_]:
    """Return which of `row_indices` are in the hash sample of `n_rows` rows, or in `required_rows`.

    The mask does not depend on how the rows are partitioned. Both index arrays must be sorted.
    """
    is_sampled = _is_in_hash_sample(row_indices, n_rows, sample_size)
    return is_sampled | isin_sorted(row_indices, required_rows)


def sample_randomly(
    row_indices: NDArray[np.intp], max_count: int, random_state: np.random.RandomState
) -> NDArray[np.intp]:
    """Return at most `max_count` of `row_indices`, in random order.

    `RandomState` is the only numpy generator whose stream is the same in every numpy version.
    """
    return random_state.permutation(row_indices)[:max_count]


def sample_by_stride(row_indices: NDArray[np.intp], max_count: int) -> NDArray[np.intp]:
    """Return at most `max_count` of `row_indices`, evenly spaced."""
    return row_indices[:: 1 + len(row_indices) // max_count]


class RowBatch(NamedTuple):
    """A subset of the rows of a data set. Each field has one element for each row."""

    # The indices of the rows in the full data set.
    row_indices: NDArray[np.intp]
    table: NDArray[Any]
    appearance_ids: AppearanceIds

    def take(self, selection: Any) -> Self:
        """Select rows by a mask, a slice or an array of positions within this batch."""
        return type(self)(*(field[selection] for field in self))

    def subsample(self, class_stats: ClassStats, sample_size: int) -> Self:
        """Select the rows that are in the data set's hash sample or are the first of their class.

        `class_stats` describes the full data set, whose hash sample has about `sample_size` rows.
        """
        mask = get_sample_mask(
            self.row_indices, class_stats.n_rows, sample_size, class_stats.first_rows_per_class
        )
        return self.take(mask)

    def sort_unique(self) -> Self:
        """Return the rows sorted by row index, with each row index once."""
        return self.take(np.unique(self.row_indices, return_index=True)[1])

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*batches, strict=True)))


class TrainingSubsample(NamedTuple):
    """The rows on which quantization levels, feature blocks and scaling are fitted.

    A small data set is used in full. The subsample of a large one is the union of its hash sample,
    the first rows of each class, and one deviating row for each feature that is constant in the
    hash sample but not in the data set.
    """

    training_set: TrainingSet
    # The statistics of the full data set, not of the subsample.
    class_stats: ClassStats
    # The rows of `training_set`, with their indices in the full data set.
    rows: RowBatch
    # A mask or a slice of `rows`. It excludes the rows that were added only to represent their
    # class, which would bias the feature distribution.
    unstratified_rows: Any = slice(None)

    @classmethod
    def from_training_set(cls, training_set: TrainingSet) -> Self:
        """Subsample a data set that is in memory."""
        table, feature_names, labels = training_set
        class_stats = ClassStats.from_labels(labels)
        rows = RowBatch(np.arange(len(table)), table, labels.appearance_ids)
        if len(table) <= get_sample_size(table.shape[1]):
            return cls(training_set, class_stats, rows)
        check_finite(table, feature_names)
        # The table is a single partition, so there is nothing to merge.
        return cls.from_partitions(
            lambda func, _merge, *args: func(rows, *args),
            class_stats,
            feature_names,
            table.shape[1],
        )

    @classmethod
    def from_partitions(
        cls,
        map_reduce: Callable[..., RowBatch],
        class_stats: ClassStats,
        feature_names: list[str],
        n_features: int,
    ) -> Self:
        """Subsample a partitioned data set, in one or two passes.

        `map_reduce(func, merge, *args)` must call `func(rows, *args)` on the `RowBatch` of each
        partition, and combine lists of results, in partition order, with `merge`.
        """
        sample_size = get_sample_size(n_features)
        rows = map_reduce(RowBatch.subsample, RowBatch.concatenate, class_stats, sample_size)
        is_sampled = _is_in_hash_sample(rows.row_indices, class_stats.n_rows, sample_size)
        unstratified_indices, sampled_table = rows.row_indices[is_sampled], rows.table[is_sampled]
        if (
            len(unstratified_indices) < class_stats.n_rows
            and (is_constant := (sampled_table == sampled_table[0]).all(axis=0)).any()
        ):
            # A feature that rarely varies must not be mistaken for a constant one.
            columns, values = np.flatnonzero(is_constant), sampled_table[0, is_constant]
            candidates = map_reduce(_find_first_deviations, RowBatch.concatenate, columns, values)
            deviating_rows = _find_first_deviations(candidates, columns, values)
            rows = RowBatch.concatenate([rows, deviating_rows]).sort_unique()
            unstratified_indices = np.r_[unstratified_indices, deviating_rows.row_indices]
        training_set = class_stats.make_training_set(rows.table, feature_names, rows.appearance_ids)
        return cls(training_set, class_stats, rows, np.isin(rows.row_indices, unstratified_indices))


def _find_first_deviations(
    rows: RowBatch, column_indices: NDArray[np.intp], values: NDArray[Any]
) -> RowBatch:
    """Select, for each i, the first row in which column `column_indices[i]` is not `values[i]`."""
    positions = (
        np.flatnonzero(rows.table[:, column_index] != value)[:1]
        for column_index, value in zip(column_indices, values, strict=True)
    )
    return rows.take(np.unique(np.concatenate(list(positions))))
