"""Detects duplicated rows, and distinguishes them from independent rows that happen to be equal."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._data.arrays import check_finite
from ppcrs._data.training_set import TrainingSet

type Indices = NDArray[np.intp]

# With fewer distinct rows, equal rows are never treated as duplicates.
_MIN_DISTINCT_ROWS = 10
# If a smaller fraction of the rows are repeats, grouping them is harmless, so no test is run.
_MIN_TESTED_FRACTION = 0.01
# At this mean number of rows per group, the distinct rows enumerate a finite domain.
_SATURATED_MEAN_COUNT = 20
# The largest fraction of the repeated groups that may have conflicting labels, for duplicates.
_MAX_CONFLICT_FRACTION = 0.1
# Limits on the size of the neighbor search in `_has_grid_neighbors`.
_MAX_QUERIES, _MAX_GRID_VALUES = 256, 1 << 21
# This grid distance allows one step in up to two columns, which is how a one-hot category changes.
_GRID_NEIGHBOR_RADIUS = 1.5
# A grid point has several neighbors, so a neighbor is about this many times as likely as a repeat.
_NEIGHBORS_PER_REPEAT = 3
_MAX_REQUIRED_NEIGHBOR_FRACTION = 0.5
# Two values are adjacent on the grid if their gap is at most this multiple of the smallest gap.
_MAX_ADJACENT_GAP_RATIO = 1.5
# Three standard deviations of the square root of a Poisson count, each of which is about 0.5.
_SQRT_COUNT_MARGIN = 1.5


class Duplicates(NamedTuple):
    """The duplicates in a table. A group is a set of rows that have equal features."""

    # For each row, the index of the first row with the same features.
    group_ids: Indices
    # For each row, the index of the first row with the same features and the same label.
    original_rows: Indices

    def get_group_rows(self) -> Indices:
        """Return the index of the first row of each group."""
        return np.flatnonzero(self.group_ids == np.arange(len(self.group_ids)))

    def expand_groups(self, row_indices: Indices) -> Indices:
        """Return the index of every row that is in a group with one of `row_indices`."""
        return np.flatnonzero(np.isin(self.group_ids, self.group_ids[row_indices]))

    def take_rows(self, row_indices: Indices) -> Self:
        """Return the duplicates of `table[row_indices]`, with indices into that subset."""
        return type(self)(*(find_first_rows(keys[row_indices]) for keys in self))


class CollapsedRows(NamedTuple):
    """A training set without its duplicates."""

    training_set: TrainingSet
    # The multiplicity of each row, divided by the greatest common divisor of all multiplicities.
    # It is empty if there were no duplicates.
    row_counts: list[int]


def find_first_rows(*keys: NDArray[Any]) -> Indices:
    """Return, for each row, the index of the first row with the same value in all of `keys`."""
    return _native.find_first_duplicates(np.column_stack(keys))


def isin_rows(table: NDArray[Any], reference_table: NDArray[Any]) -> NDArray[np.bool_]:
    """Return, for each row of `table`, whether it equals a row of `reference_table`."""
    first_rows = _native.find_first_duplicates(np.concatenate([reference_table, table]))
    return first_rows[len(reference_table) :] < len(reference_table)


def drop_duplicates(row_indices: Indices, duplicates: Duplicates | None) -> Indices:
    """Remove from `row_indices` each row that has the features and label of an earlier one."""
    if duplicates is None:
        return row_indices
    first_positions = np.unique(duplicates.original_rows[row_indices], return_index=True)[1]
    return row_indices[np.sort(first_positions)]


def collapse_duplicates(training_set: TrainingSet) -> CollapsedRows:
    """Replace each set of rows with equal features and label by its first row and a count."""
    table, feature_names, labels = training_set
    if (duplicates := find_duplicates(table, labels.class_ids)) is None:
        return CollapsedRows(training_set, [])
    # This runs before rows are removed, so that an error gives the row's index in the input.
    check_finite(table, feature_names)
    row_indices, counts = np.unique(duplicates.original_rows, return_counts=True)
    labels = labels._replace(
        class_ids=labels.class_ids[row_indices],
        first_rows=row_indices.searchsorted(labels.first_rows),
    )
    return CollapsedRows(
        TrainingSet(table[row_indices], feature_names, labels),
        (counts // np.gcd.reduce(counts)).tolist(),
    )


def find_duplicates(table: NDArray[Any], classes: NDArray[Any]) -> Duplicates | None:
    """Return the duplicates in `table`. `classes` holds each row's class, in either numbering.

    Returns None if no rows are equal, or if independently drawn rows would be equal as often.
    """
    group_ids = _native.find_first_duplicates(table)
    group_sizes = np.bincount(group_ids)
    if not _MIN_DISTINCT_ROWS <= np.count_nonzero(group_sizes) < len(table):
        return None
    duplicates = Duplicates(group_ids, find_first_rows(group_ids, classes))
    return None if _are_repeats_independent(table, duplicates, group_sizes) else duplicates


def _are_repeats_independent(
    table: NDArray[Any], duplicates: Duplicates, group_sizes: Indices
) -> bool:
    """Return whether independent sampling explains the equal rows of `table`.

    `group_sizes` has the size of each group at the index of its first row, and 0 elsewhere.
    """
    distinct_rows, repeated_rows = np.flatnonzero(group_sizes), np.flatnonzero(group_sizes > 1)
    if len(distinct_rows) > (1 - _MIN_TESTED_FRACTION) * len(table):
        return False
    is_saturated = len(table) >= _SATURATED_MEAN_COUNT * len(distinct_rows)
    if _has_count_spike(group_sizes[distinct_rows]):
        # A balanced experimental design also has a spike, but it fills its grid.
        return is_saturated and _has_grid_neighbors(table, distinct_rows, repeated_rows)
    # A duplicate has the label of its original, so conflicting labels indicate independent rows.
    group_ids, original_rows = duplicates
    n_conflicts = len(np.unique(group_ids[original_rows != group_ids]))
    has_conflicts = n_conflicts > max(_MAX_CONFLICT_FRACTION * len(repeated_rows), 1)
    return is_saturated or has_conflicts or _has_grid_neighbors(table, distinct_rows, repeated_rows)


def _has_count_spike(counts: Indices) -> bool:
    """Return whether a value k occurs in `counts` more often than independent sampling allows.

    For any distribution of the rows, their counts follow a Poisson mixture. In expectation, the
    number f(k) of rows that occur k times then satisfies
    f(k)^2 <= (k + 1) / k * f(k - 1) * f(k + 1).
    """
    sqrt_frequencies = np.sqrt(np.bincount(counts, minlength=counts.max() + 2))
    lower_bounds = (sqrt_frequencies - _SQRT_COUNT_MARGIN).clip(0) ** 2
    upper_bounds = (sqrt_frequencies + _SQRT_COUNT_MARGIN) ** 2
    k = np.arange(2, len(sqrt_frequencies) - 1)
    return bool(
        (lower_bounds[k] ** 2 > (k + 1) / k * upper_bounds[k - 1] * upper_bounds[k + 1]).any()
    )


def _has_grid_neighbors(
    table: NDArray[Any], distinct_rows: Indices, repeated_rows: Indices
) -> bool:
    """Return whether nearly equal rows are frequent enough to explain the equal ones.

    If independent sampling draws a grid point twice, it is likely to draw the adjacent points too.
    `distinct_rows` has the first row of every group, and `repeated_rows` that of every group with
    more than one row.
    """
    query_rows = repeated_rows[:: 1 + len(repeated_rows) // _MAX_QUERIES]
    stride = 1 + len(distinct_rows) * table.shape[1] // _MAX_GRID_VALUES
    row_indices = np.union1d(query_rows, distinct_rows[::stride])
    grid = np.column_stack([_compute_grid_positions(column) for column in table[row_indices].T])
    search = _native.NeighborSearch.from_prototypes(grid, [], "brute", n_neighbors=2, n_jobs=1)
    queries = grid[row_indices.searchsorted(query_rows)]
    distances, _ = search.kneighbors(queries, [], n_neighbors=2, n_jobs=1)
    # The first neighbor of each query is the query itself.
    neighbor_fraction = np.mean(distances[:, 1] < _GRID_NEIGHBOR_RADIUS)
    expected_fraction = _NEIGHBORS_PER_REPEAT * len(repeated_rows) / len(distinct_rows)
    return bool(
        neighbor_fraction * stride >= min(expected_fraction, _MAX_REQUIRED_NEIGHBOR_FRACTION)
    )


def _compute_grid_positions(column: NDArray[Any]) -> NDArray[np.float64]:
    """Map `column` to a grid on which consecutive distinct values are 1 apart.

    If over half of the values are distinct, two consecutive values are 2 apart where the column's
    resolution allows another value between them.
    """
    values, codes = np.unique(column, return_inverse=True)
    if len(values) <= max(len(column) // 2, 1):
        return codes.astype(np.float64)
    # The values are halved so that their differences cannot overflow.
    gaps = np.diff(values.astype(np.float64) / 2)
    steps = np.where(gaps / _MAX_ADJACENT_GAP_RATIO <= np.fmin.reduce(gaps), 1.0, 2.0)
    positions: NDArray[np.float64] = np.r_[0, steps.cumsum()][codes]
    return positions
