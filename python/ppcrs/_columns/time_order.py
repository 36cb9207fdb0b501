"""Finds the timestamp column that a table is sorted by, and splits the rows forward in time.

The functions here only compare `class_ids` with each other, so either class numbering works.
"""

import re
from collections.abc import Hashable
from itertools import pairwise
from typing import Any, NamedTuple, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ppcrs._columns.categorical import CategoricalColumn
from ppcrs._columns.encoder import infer_columns
from ppcrs._columns.field_format import NUMBER
from ppcrs._columns.frames import is_frame
from ppcrs._data.arrays import get_column_labels
from ppcrs._data.splits import Split

_N_FOLDS = 5
# The fraction of the rows that precede the first test fold. A reported score needs training sets of
# about the final size. Model selection needs test rows from as many periods as possible.
_SCORING_START_FRACTION, SELECTION_START_FRACTION = 0.5, 0.25
# A table has a time order only with this many rows, and this many distinct timestamps.
_MIN_ROWS, _MIN_TIMESTAMPS = 30, 5
_MAX_MISSING_FRACTION = 0.1
# A numeric column may hold Unix times if its name has one of these words.
_TIME_WORDS = {"at", "date", "datetime", "epoch", "time", "timestamp", "ts", "unix", "unixtime"}
# The range of plausible Unix times, which is the years 1973 to 2103.
_MIN_EPOCH_SECONDS, _MAX_EPOCH_SECONDS = 1e8, 4.2e9


def get_timestamp_columns(X: Any) -> dict[Hashable, NDArray[np.float64]]:
    """Return each timestamp column by its label, in seconds since 1970, with NaN where missing."""
    columns: dict[Hashable, NDArray[np.float64]] = {}
    try:
        if not is_frame(X) and np.asarray(X).dtype.kind in "biuf":
            return columns
        reader, (features, formats), _ = infer_columns(X, drop_ids=False)
    # Another library's classifier may take input that is not a table.
    except TypeError, ValueError:
        return columns
    names = get_column_labels(reader.table) or range(len(reader.column_names))
    for (index, values), name in zip(features.items(), names, strict=True):
        if isinstance(values, CategoricalColumn):
            continue
        if (field_format := formats.get(index, NUMBER)).kind == "date":
            columns[name] = values - (field_format.utc_offset or 0)
        elif _is_time_name(name) and (seconds := _convert_epoch_to_seconds(values)) is not None:
            columns[name] = seconds
    return columns


def _is_time_name(name: Hashable) -> bool:
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))
    return not _TIME_WORDS.isdisjoint(map(str.lower, words))


def _convert_epoch_to_seconds(values: NDArray[Any]) -> NDArray[np.float64] | None:
    """Return `values` in seconds if they are Unix times in s, ms, us or ns, and otherwise None."""
    low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    for per_second in (1, 1e3, 1e6, 1e9):
        if _MIN_EPOCH_SECONDS <= low / per_second <= high / per_second <= _MAX_EPOCH_SECONDS:
            return np.asarray(values / per_second, np.float64)
    return None


class TimeOrder(NamedTuple):
    """The timestamp column that a table is sorted by."""

    # The column's label in a frame, or its index in an array.
    column: Hashable
    column_index: int
    # Each row's timestamp. A missing one is filled from the previous row, or else from the next.
    seconds: NDArray[np.float64]

    def take_rows(self, row_indices: NDArray[np.intp]) -> Self:
        return self._replace(seconds=self.seconds[row_indices])

    def split_forward(
        self,
        class_ids: NDArray[Any],
        n_folds: int = _N_FOLDS,
        start_fraction: float = _SCORING_START_FRACTION,
    ) -> list[Split]:
        """Return expanding-window splits of the rows after `start_fraction`, the latest first.

        Rows with equal timestamps stay together. A row is not tested if its class has not occurred
        before its fold. The result is [] if that leaves under half of the folds' rows.
        """
        seconds = self.seconds
        times, counts = np.unique(seconds, return_counts=True)
        if len(times) < 2:
            return []
        # The earliest timestamp is never tested.
        times, n_rows_before = times[1:], counts.cumsum()[:-1]
        train_sizes = len(seconds) * np.linspace(start_fraction, 1, n_folds, endpoint=False)
        cutoffs = np.unique(times[n_rows_before.searchsorted(train_sizes).clip(max=len(times) - 1)])
        splits = []
        for start, end in pairwise([*cutoffs, np.inf]):
            train_indices = np.flatnonzero(seconds < start)
            train_classes = np.unique(class_ids[train_indices])
            is_tested = (seconds >= start) & (seconds < end) & np.isin(class_ids, train_classes)
            if len(train_classes) > 1 and is_tested.any():
                splits.append((train_indices, np.flatnonzero(is_tested)))
        n_tested = sum(len(test_indices) for _, test_indices in splits)
        return splits[::-1] if 2 * n_tested >= np.count_nonzero(seconds >= cutoffs[0]) else []


def find_time_order(X: Any, class_ids: NDArray[Any]) -> TimeOrder | None:
    """Return the first timestamp column that is sorted, in either direction, and gives splits."""
    columns = get_timestamp_columns(X)
    if not columns or len(class_ids) < _MIN_ROWS or _is_sorted_by_class(class_ids):
        return None
    for name, seconds in columns.items():
        is_missing = np.isnan(seconds)
        if is_missing.mean() > _MAX_MISSING_FRACTION:
            continue
        steps = np.diff(seconds[~is_missing])
        if np.count_nonzero(steps) + 1 >= _MIN_TIMESTAMPS and (
            steps.min() >= 0 or steps.max() <= 0
        ):
            index = names.index(name) if (names := get_column_labels(X)) else cast("int", name)
            time_order = TimeOrder(
                name, index, np.asarray(pd.Series(seconds).ffill().bfill(), np.float64)
            )
            if time_order.split_forward(class_ids):
                return time_order
    return None


def _is_sorted_by_class(class_ids: NDArray[Any]) -> bool:
    """Return whether the rows of each class are contiguous.

    A forward split would then test only the class of its last training row.
    """
    return bool(np.count_nonzero(np.diff(class_ids)) < len(np.unique(class_ids)))


def describe_time_order(column: Hashable) -> str:
    return f"validated forward in time by column {column!r}"
