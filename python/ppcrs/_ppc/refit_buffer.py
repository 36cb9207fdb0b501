"""The raw rows from which PPC refits its levels when a constant feature starts to vary.

The pattern counts hold only quantized values, and a constant feature has a single level, so the
original values cannot be recovered from them.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ppcrs._data.class_stats import ClassStats
from ppcrs._data.sampling import RowBatch, TrainingSubsample, get_sample_size

# A feature counts as constant if at most this fraction of the rows differs from its mode.
NEAR_CONSTANT_FRACTION = 0.01
# A refit requires a feature to differ from its mode in at least this many rows.
_MIN_VARIED_ROW_COUNT = 16
# The mode of each feature is estimated from about this many rows.
_MODE_ROW_COUNT = 15


@dataclass
class RefitBuffer:
    """Stores all rows up to twice the sample size, and a uniform sample of a longer stream."""

    batches: list[RowBatch]
    stored_row_count: int
    # The monitored features. Each array below has one entry for each of them.
    feature_indices: NDArray[np.intp]
    modes: NDArray[Any]
    # The number of rows of the stream that differ from the mode.
    varied_counts: NDArray[np.float64]
    # The fraction of the rows that differed from the mode when the levels were fitted.
    fitted_fractions: NDArray[np.float64]

    @classmethod
    def create(cls, subsample: TrainingSubsample, max_varied_fraction: float) -> Self | None:
        """Return a buffer of the rows of `subsample`, or None if no feature needs monitoring.

        A feature is monitored if at most `max_varied_fraction` of the rows differ from its mode.
        """
        table = subsample.rows.table
        # For a nearly constant feature, the median of a few rows is the mode.
        probe_rows = np.sort(table[:: max(len(table) // _MODE_ROW_COUNT, 1)], axis=0)
        modes = probe_rows[len(probe_rows) // 2]
        fractions = np.count_nonzero(table != modes, axis=0) / len(table)
        feature_indices = np.flatnonzero(fractions <= max_varied_fraction)
        if not len(feature_indices):
            return None
        rows, fractions = subsample.rows._replace(table=table.copy()), fractions[feature_indices]
        counts = fractions * subsample.class_stats.n_rows
        return cls([rows], len(table), feature_indices, modes[feature_indices], counts, fractions)

    def copy(self) -> Self:
        return replace(self, batches=self.batches.copy())

    def append_batch(self, batch: RowBatch, class_stats: ClassStats) -> None:
        """Store a copy of `batch`, and subsample a full buffer. `class_stats` includes `batch`."""
        is_varied = batch.table[:, self.feature_indices] != self.modes
        self.varied_counts = self.varied_counts + is_varied.sum(axis=0)
        self.batches.append(batch._replace(table=batch.table.copy()))
        self.stored_row_count += len(batch.table)
        sample_size = get_sample_size(batch.table.shape[1])
        if self.stored_row_count > 2 * sample_size + len(class_stats.first_rows_per_class):
            subsamples = [rows.subsample(class_stats, sample_size) for rows in self.batches]
            self.batches = [RowBatch.concatenate(subsamples)]
            self.stored_row_count = len(self.batches[0].table)

    def needs_refit(self, row_count: int) -> bool:
        """Return whether a feature's fraction of varied rows has doubled since the last fit.

        `row_count` is the length of the stream.
        """
        min_count: float = _MIN_VARIED_ROW_COUNT
        if self.stored_row_count < row_count:
            # A refit now discards the rows outside the sample, which a rare value does not justify.
            min_count = NEAR_CONSTANT_FRACTION * row_count
        thresholds = np.maximum(2 * self.fitted_fractions * row_count, min_count)
        return bool((self.varied_counts >= thresholds).any())

    def record_refit(self, row_count: int) -> Self | None:
        """Return the buffer for the new levels, or None if no fraction can double again."""
        fractions = self.varied_counts / row_count
        return replace(self, fitted_fractions=fractions) if (fractions < 0.5).any() else None
