"""The replay buffer: earlier rows that are mixed into each batch to prevent forgetting."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._data.class_stats import ClassStats
from ppcrs._data.sampling import RowBatch

# The buffer holds about `_CAPACITY_VALUES` values, with a row count in `_CAPACITY_RANGE`.
_CAPACITY_VALUES = 1 << 20
_CAPACITY_RANGE = (1 << 12, 1 << 16)
_MIN_REPLAYED_ROWS = 1024
# Spreads are compared once in this many rows, so that small batches do not each require a sort.
_DRIFT_CHECK_INTERVAL = 256
# Training restarts when the spread of a feature has changed by more than this factor.
_MAX_SPREAD_RATIO = 3
# The spread of a feature that varies in fewer rows is too noisy to justify a restart.
_MIN_VARIED_ROW_COUNT = 64


def get_replay_capacity(n_features: int) -> int:
    """Return the approximate number of rows in a full replay buffer."""
    return int(np.clip(_CAPACITY_VALUES // n_features, *_CAPACITY_RANGE))


def _measure_spreads(table: NDArray[Any], min_varied_count: int = 1) -> NDArray[np.float64]:
    """Return each feature's standard deviation, winsorized at the 1st and 99th percentiles.

    A feature that winsorizing makes constant keeps its plain standard deviation. The result is 0
    for a feature that differs from its median in under `min_varied_count` rows.
    """
    sorted_table = np.sort(table, axis=0).astype(np.float64, copy=False)
    varied_counts = np.count_nonzero(sorted_table != sorted_table[len(table) // 2], axis=0)
    low, high = sorted_table[len(table) // 100], sorted_table[-1 - len(table) // 100]
    winsorized = np.where(low < high, sorted_table.clip(low, high), sorted_table)
    stds = _native.compute_mean_and_std(winsorized, [])[1]
    return np.where(varied_counts >= min_varied_count, stds, 0.0)


class ReplayBuffer(NamedTuple):
    """An immutable sample of the rows that `partial_fit` has received."""

    rows: RowBatch
    # The length of the stream when training last restarted.
    n_rows_at_restart: int
    # The spread of each feature at that time, which determined its scale.
    initial_spreads: NDArray[np.float64]

    @classmethod
    def create(cls, rows: RowBatch, class_stats: ClassStats) -> Self:
        """Return the buffer for a training run that starts, or restarts, on `rows`."""
        return cls(rows, class_stats.n_rows, _measure_spreads(rows.table))

    def has_scale_drift(self, batch: RowBatch) -> bool:
        """Return whether a restart that includes `batch` would scale a feature very differently."""
        first_index, end_index = batch.row_indices[0], batch.row_indices[-1] + 1
        if first_index // _DRIFT_CHECK_INTERVAL == end_index // _DRIFT_CHECK_INTERVAL:
            return False
        spreads = _measure_spreads(self.with_batch(batch).rows.table, _MIN_VARIED_ROW_COUNT)
        smaller, larger = np.sort([spreads, self.initial_spreads], axis=0)
        return bool(((spreads > 0) & (larger / _MAX_SPREAD_RATIO > smaller)).any())

    def needs_restart(self, class_stats: ClassStats) -> bool:
        """Return whether the stream has a new class, or has doubled since the last restart.

        Doubling counts only if the buffer was not yet full at that restart.
        """
        has_capacity = self.n_rows_at_restart < get_replay_capacity(self.rows.table.shape[1])
        has_new_class = len(class_stats.class_sizes) > self.rows.appearance_ids.max() + 1
        has_doubled = class_stats.n_rows >= 2 * self.n_rows_at_restart
        return bool(has_new_class or (has_capacity and has_doubled))

    def mix_with_batch(self, batch: RowBatch) -> RowBatch:
        """Return `batch`, followed by at least as many buffered rows, drawn with replacement."""
        random_state = np.random.RandomState(batch.row_indices[0] % 2**32)
        n_replayed = max(len(batch.appearance_ids), _MIN_REPLAYED_ROWS)
        indices = random_state.randint(len(self.rows.appearance_ids), size=n_replayed)
        return RowBatch.concatenate([batch, self.rows.take(indices)])

    def with_batch(self, batch: RowBatch) -> Self:
        """Return a buffer that also has all rows of `batch`. It may exceed the capacity."""
        return self._replace(rows=RowBatch.concatenate([self.rows, batch]))

    def subsample(self, class_stats: ClassStats) -> Self:
        """Return a buffer that is reduced to the capacity, and has the first rows of each class."""
        capacity = get_replay_capacity(self.rows.table.shape[1])
        return self._replace(rows=self.rows.subsample(class_stats, capacity))
