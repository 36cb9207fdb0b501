"""Map-reduce passes over partitioned data. The first pass counts the rows and the classes."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, pairwise, starmap
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ppcrs._data.arrays import check_finite
from ppcrs._data.class_stats import ClassStats
from ppcrs._data.labels import EncodedLabels, check_discrete
from ppcrs._data.sampling import RowBatch, TrainingSubsample
from ppcrs._data.training_set import TrainingSet
from ppcrs._out_of_core.executor import PartitionedData


class PartitionChangedError(ValueError):
    """A partition has its original row count, but different values or a different row order."""


class _DatasetMetadata(NamedTuple):
    """The result of the first pass, for one partition or for consecutive ones."""

    class_stats: ClassStats
    # The row count of each non-empty partition, by partition index.
    row_counts: dict[int, int]
    feature_names: list[str]
    n_features: int
    # By partition index. This is empty unless `PartitionedData.verifies_checksums` is set.
    checksums: dict[int, int]


class _ScanContext(NamedTuple):
    """The arguments that all map tasks of one pass share."""

    map_func: Callable[..., Any]
    args: tuple[Any, ...]
    class_stats: ClassStats
    # The row indices of each non-empty partition in the data set, by partition index.
    row_ranges: dict[int, range]
    checksums: dict[int, int]


@dataclass
class DatasetScanner:
    """Runs map-reduce passes over `data`.

    The `metadata` of the first pass gives each row its index and its appearance id in the data set.
    """

    data: PartitionedData
    metadata: _DatasetMetadata

    @classmethod
    def from_data(cls, data: PartitionedData) -> Self:
        """Run the first pass, which also validates the features and the labels."""
        partition_metadata = (
            data.make_task(_read_metadata)(partition_index, X, y, data.verifies_checksums)
            for partition_index, (X, y) in enumerate(data)
        )
        (metadata,) = data.compute(data.tree_reduce(partition_metadata, _merge_metadata))
        if metadata is None:
            raise ValueError("X is empty: it has no rows")
        check_discrete(metadata.class_stats.classes, metadata.class_stats.n_rows)
        return cls(data, metadata)

    def submit_map_reduce(
        self, map_func: Callable[..., Any], merge_func: Callable[[list[Any]], Any], *args: Any
    ) -> Any:
        """Return a future of one pass over the data.

        The pass calls `map_func(rows, *args)` on each non-empty partition, as a `RowBatch`.
        `merge_func` combines a list of consecutive results, and may receive its own results.
        """
        data, metadata = self.data, self.metadata
        bounds = pairwise(accumulate(metadata.row_counts.values(), initial=0))
        row_ranges = dict(zip(metadata.row_counts, starmap(range, bounds), strict=True))
        map_task = data.make_task(_map_partition)
        context = data.broadcast(
            _ScanContext(map_func, args, metadata.class_stats, row_ranges, metadata.checksums)
        )
        results = (map_task(context, index, X, y) for index, (X, y) in enumerate(data))
        return data.tree_reduce(results, merge_func)

    def map_reduce(
        self, map_func: Callable[..., Any], merge_func: Callable[[list[Any]], Any], *args: Any
    ) -> Any:
        """Run the pass of `submit_map_reduce`, and return its result."""
        return self.data.compute(self.submit_map_reduce(map_func, merge_func, *args))[0]

    def collect_subsample(self) -> TrainingSubsample:
        """Return the subsample for fitting the preprocessing. This takes one or two passes."""
        metadata = self.metadata
        return TrainingSubsample.from_partitions(
            self.map_reduce, metadata.class_stats, metadata.feature_names, metadata.n_features
        )

    def make_template_row(self) -> Any:
        """Return one row of zeros, from which an estimator records the columns of the data."""
        row, feature_names = np.zeros((1, self.metadata.n_features)), self.metadata.feature_names
        return pd.DataFrame(row, columns=feature_names) if feature_names else row


def _read_metadata(
    partition_index: int, X: Any, y: Any, needs_checksum: bool
) -> _DatasetMetadata | None:
    """Validate one partition and return its metadata, or None if it is empty."""
    if len(X) == len(y) == 0:
        return None
    try:
        table, feature_names, labels = TrainingSet.from_xy(X, y, is_full_dataset=False)
        check_finite(table, feature_names)
    except ValueError as error:
        raise ValueError(f"in partition {partition_index}: {error}") from None
    return _DatasetMetadata(
        class_stats=ClassStats.from_labels(labels),
        row_counts={partition_index: len(table)},
        feature_names=feature_names,
        n_features=table.shape[1],
        checksums={partition_index: _compute_checksum(table, labels)} if needs_checksum else {},
    )


def _compute_checksum(table: NDArray[Any], labels: EncodedLabels) -> int:
    return zlib.crc32(table.ravel().data, zlib.crc32(labels.class_ids.data))


def _merge_metadata(results: list[_DatasetMetadata]) -> _DatasetMetadata:
    first = results[0]
    expected_columns = first.feature_names, first.n_features
    if any((result.feature_names, result.n_features) != expected_columns for result in results):
        raise ValueError("the partitions of X have different columns")
    row_counts = {index: count for result in results for index, count in result.row_counts.items()}
    checksums = {index: value for result in results for index, value in result.checksums.items()}
    return first._replace(
        class_stats=reduce(ClassStats.merge, (result.class_stats for result in results)),
        row_counts=row_counts,
        checksums=checksums,
    )


def _map_partition(context: _ScanContext, partition_index: int, X: Any, y: Any) -> Any:
    """Check that a partition matches the first pass, and apply the map function to its rows."""
    row_range = context.row_ranges.get(partition_index, range(0))
    row_indices = np.arange(row_range.start, row_range.stop)
    message = (
        f"partition {partition_index} changed between passes: persist X and y, or seed the "
        "computation that produces them"
    )
    if len(X) != len(row_indices):
        raise ValueError(message)
    if not len(row_indices):
        return None
    table, _, labels = TrainingSet.from_xy(X, y, is_full_dataset=False)
    if context.checksums and context.checksums[partition_index] != _compute_checksum(table, labels):
        raise PartitionChangedError(message)
    rows = RowBatch(row_indices, table, context.class_stats.get_row_appearance_ids(labels))
    return context.map_func(rows, *context.args)
