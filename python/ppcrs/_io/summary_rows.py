"""Detects a row at the start or the end of a table that summarizes the others."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from ppcrs._columns.categorical import CategoricalColumn
from ppcrs._columns.reader import TableReader
from ppcrs._columns.type_inference import ColumnValues, count_rows

# The number of final rows that are checked. A total may be followed by an average or a note.
MAX_FOOTER_ROWS = 4
_TOTAL = re.compile(r"(?i)((grand |sub-?)?totals?|sum|summe|gesamt|totale|totaal)( \(.*\))?:?")
# These are also ordinary categories, which a short table may have only once.
_AVERAGE, _MIN_ROWS_FOR_AVERAGE = re.compile(r"(?i)(average|mean|avg):?"), 20
# A sum needs this many nonzero terms, and must be this multiple of the largest. With fewer terms,
# or one that dominates, a value may equal their sum by chance.
_MIN_TERM_COUNT, _MIN_SUM_RATIO = 8, 3
_SUM_RELATIVE_TOLERANCE = 1e-6


class SummaryRow(NamedTuple):
    row_index: int
    # The text of the error, without its location.
    reason: str


def find_summary_row(
    reader: TableReader,
    columns: Mapping[int, ColumnValues],
    checks_first_row: bool,
    known_values: Collection[str] = (),
) -> SummaryRow | None:
    """Return a summary row among the last `MAX_FOOTER_ROWS` of `columns`, or None.

    With `checks_first_row`, the first row is checked too. `known_values` are categories and labels
    that do not mark a summary.
    """
    row_count = count_rows(next(iter(columns.values())))
    # Each slice ends in the row to check.
    slices = {index: slice(index + 1) for index in range(row_count)[-MAX_FOOTER_ROWS:]}
    slices |= {0: slice(None, None, -1)} if checks_first_row else {}
    # A value that occurs in several rows is a category.
    known_values = {
        *known_values,
        *(
            column.get_value(row_index)
            for column in columns.values()
            if isinstance(column, CategoricalColumn)
            for row_index in slices
            if np.count_nonzero(column.codes == column.codes[row_index]) > 1
        ),
    }
    for row_index, rows in slices.items():
        views = {
            index: column.take(rows) if isinstance(column, CategoricalColumn) else column[rows]
            for index, column in columns.items()
        }
        if reason := _describe_last_row(reader, views, known_values):
            return SummaryRow(row_index, f"this row {reason}")
    return None


def _describe_last_row(
    reader: TableReader, columns: Mapping[int, ColumnValues], known_values: Collection[str]
) -> str:
    """Return why the last row of `columns` looks like a summary, or "" if it does not."""
    for index, column in columns.items():
        if isinstance(column, CategoricalColumn):
            value = column.get_value(-1)
            is_summary = _is_summary_word(value, len(column.codes)) and value not in known_values
            evidence = f"{value!r} in {reader.describe_column(index)}"
        else:
            is_summary = _ends_in_sum(column)
            evidence = f"the sum of {reader.describe_column(index)}"
        if is_summary:
            return f"has {evidence}, so it may be a summary of the others: remove it"
    return ""


def _is_summary_word(value: str, row_count: int) -> bool:
    is_average = row_count >= _MIN_ROWS_FOR_AVERAGE and _AVERAGE.fullmatch(value)
    return row_count > 1 and bool(is_average or _TOTAL.fullmatch(value))


# A product or sum that overflows is infinite, and correctly rules the column out.
@np.errstate(over="ignore", invalid="ignore")
def _ends_in_sum(column: ColumnValues) -> bool:
    """Return whether the last value of a numeric `column` is the sum of the others."""
    values = np.asarray(column)
    magnitude = abs(float(values[-1]))
    # The first rows rule out nearly every column without a pass over the others.
    for terms in values[:-1][:_MIN_TERM_COUNT], values[:-1]:
        terms = terms[np.isfinite(terms)].astype(np.float64)
        if not np.isfinite(magnitude) or magnitude < _MIN_SUM_RATIO * abs(terms).max(initial=0):
            return False
    is_sum = np.isclose(values[-1], terms.sum(), rtol=_SUM_RELATIVE_TOLERANCE, atol=0)
    return bool(is_sum and np.count_nonzero(terms) >= _MIN_TERM_COUNT)
