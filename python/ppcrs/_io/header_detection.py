"""Detects from their content which of a text file's first rows are titles, a header and data.

A "text" here is a field that is neither a number nor a missing marker.
"""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppcrs._columns.categorical import CategoricalColumn, parse_any_decimal
from ppcrs._io.options import ReadOptions

# The column names that identify the label column.
LABEL_NAMES = ("label", "class", "target")

# In a table of text with at least this many rows, a first row that never recurs is a header.
_MIN_ROWS_FOR_TEXT_HEADER = 9
# A row is counting if it has this many consecutive integers. One fewer is enough after an empty
# first field, which pandas writes above its index.
_MIN_COUNTING_LENGTH = 4
# A counting row may have this many other fields, such as the column names of an id and a label.
_MAX_NON_COUNTING_FIELDS = 2
_MAX_COUNTING_DIGITS = 8
# From this length on, a row that counts from 0 is taken for the column numbers that pandas writes.
_MIN_NUMBERED_COLUMNS = 6
# A unique label in the first row is suspect if every other label occurs this often. The limit is
# higher for a number, which is more likely to be a rare class.
_MIN_OTHER_COUNT_FOR_TEXT, _MIN_OTHER_COUNT_FOR_NUMBER = 2, 10
# It is suspect too if each number of its row exceeds all the others by this factor.
_OUTLIER_FACTOR = 10
_OUTLIER_PROBE_ROWS = 1000

Row = list[str]
_FieldKind = Literal["number", "text", "missing"]


class HeaderInfo(NamedTuple):
    """The rows that precede the data: `n_titles` title rows, and then perhaps a header."""

    n_titles: int
    has_header: bool


def detect_header(source: str, records: list[Row], options: ReadOptions) -> HeaderInfo:
    """Find the titles and the header in the first `records` of `source`, unless `options` say.

    Raises ValueError if the first row after the titles could be either a header or data.
    """
    rows = list(map(strip_trailing_empty_fields, records))
    n_titles = _count_titles(rows) if options.skip_rows is None else 0
    has_header = options.header
    if has_header is None:
        has_header = _HeaderCandidate(source, rows[n_titles:], options).is_header()
    if not has_header:
        # With no header below it, a sparse row may be data with missing values.
        data_mask = (_could_be_data(record, records[n_titles:]) for record in records[:n_titles])
        n_titles = next((index for index, is_data in enumerate(data_mask) if is_data), n_titles)
    return HeaderInfo(n_titles, has_header)


def _count_titles(rows: list[Row]) -> int:
    """Return the number of title rows at the start of `rows`.

    A title fills at most half as many fields as the fullest row, and does not start with a number.
    A short row is a title too if a longer row without numbers follows, and then one with numbers.
    """
    filled_rows = [[field for field in row if field] for row in rows]
    max_filled = max(map(len, filled_rows))
    title_mask = (2 * len(row) <= max_filled and not has_number(row[:1]) for row in filled_rows)
    n_titles = next(index for index, is_title in enumerate(title_mask) if not is_title)
    match rows[n_titles : n_titles + 3]:
        case [title, header, data] if len(title) < len(header) and not has_number(header):
            return n_titles + has_number(data)
    return n_titles


def _could_be_data(record: Row, rows_below: list[Row]) -> bool:
    """Return False only for a single text field, in a short `record` or above a numeric column."""
    text_indices = [index for index, kind in enumerate(_classify_fields(record)) if kind == "text"]
    if has_number(record) or len(text_indices) != 1:
        return True
    is_full_length = len(record) >= len(rows_below[0])
    return is_full_length and not is_mostly_numbers(get_column(rows_below, text_indices[0]))


class _HeaderCandidate:
    """The evidence on whether the first of `rows` is a header.

    A predicate whose evidence is ambiguous raises ValueError, which asks for the option `header`.
    """

    def __init__(self, source: str, rows: list[Row], options: ReadOptions) -> None:
        self._source, self._rows, self._options = source, rows, options
        # Names are compared in lower case.
        self._names = [field.lower() for field in rows[0]]
        self._feature_names = {name.lower() for name in options.feature_names}
        self._kinds = _classify_fields(rows[0])
        self._columns_below = [get_column(rows[1:], index) for index in range(len(rows[0]))]
        # The names that occur again in their own column, as column names rarely do.
        self._recurring_names = {
            name
            for name, column in zip(self._names, self._columns_below, strict=True)
            if name and name in map(str.lower, column)
        }

    def is_header(self) -> bool:
        """Apply the predicates, from the strongest evidence to the weakest."""
        if self._has_expected_name() or self._has_all_feature_names() or self._has_column_numbers():
            return True
        numeric_indices = [
            index for index, column in enumerate(self._columns_below) if is_mostly_numbers(column)
        ]
        if numeric_indices or "number" in self._kinds:
            return self._has_text_above_numbers(numeric_indices)
        return self._has_only_unique_text()

    def _has_expected_name(self) -> bool:
        """Return whether a field that does not recur is in `LABEL_NAMES`, or in an option."""
        # The command line passes column indices as strings too.
        index_keys = set(map(str, range(-len(self._names), len(self._names))))
        option_names = {name.lower() for name in self._options.mentioned_names} - index_keys
        expected_names = option_names.union(LABEL_NAMES)
        return bool(expected_names.intersection(self._names) - self._recurring_names)

    def _has_all_feature_names(self) -> bool:
        """Return whether the file is read for a model, and the row has all its feature names."""
        has_all = bool(self._feature_names) and self._feature_names <= set(self._names)
        if has_all and self._feature_names <= self._recurring_names:
            raise self._make_error("it has the model's feature names, but so do other rows")
        return has_all

    def _has_column_numbers(self) -> bool:
        """Return whether the row counts from 0, as pandas numbers columns that have no names."""
        if not _is_counting(self._rows[0]) or any(map(_is_counting, self._rows[1:2])):
            return False
        names = self._names
        if names[:2] == ["", "0"] or (names[0] == "0" and len(names) >= _MIN_NUMBERED_COLUMNS):
            return True
        raise self._make_error("its fields are consecutive integers, which may be column numbers")

    def _has_text_above_numbers(self, numeric_indices: list[int]) -> bool:
        """Return whether the row has more text fields than numbers at `numeric_indices`.

        One is not enough if any field of the row recurs. Too few are ambiguous.
        """
        text_indices = [index for index in numeric_indices if self._kinds[index] == "text"]
        n_numbers = sum(self._kinds[index] == "number" for index in numeric_indices)
        if 0 < len(text_indices) <= max(n_numbers, bool(self._recurring_names)):
            index = text_indices[0]
            raise self._make_error(
                f"{self._rows[0][index]!r} in column {index} is not a number, unlike those below"
            )
        return bool(text_indices)

    def _has_only_unique_text(self) -> bool:
        """Return whether no field recurs. In a table of text, most fields of a data row do."""
        n_recurring = sum(name in self._recurring_names for name in self._names)
        if 0 < n_recurring < len(self._names) / 2:
            raise self._make_error(f"only {n_recurring} of its fields recur in their columns")
        is_short = len(self._rows) < _MIN_ROWS_FOR_TEXT_HEADER
        if not n_recurring and is_short and self._feature_names.isdisjoint(self._names):
            raise self._make_error(
                f"all fields are text, and {len(self._rows)} rows are too few to decide"
            )
        return not n_recurring

    def _make_error(self, reason: str) -> ValueError:
        return _make_ambiguous_header_error(self._source, reason, self._options)


def _is_counting(row: Row) -> bool:
    """Return whether `row` is consecutive ascending integers, apart from a few other fields."""
    integers = [
        int(field)
        for field in row
        if field.isascii() and field.isdecimal() and len(field) <= _MAX_COUNTING_DIGITS
    ]
    min_length = _MIN_COUNTING_LENGTH - 1 if row[0] == "" else _MIN_COUNTING_LENGTH
    has_enough = len(integers) >= max(len(row) - _MAX_NON_COUNTING_FIELDS, min_length)
    return has_enough and integers == list(range(integers[0], integers[0] + len(integers)))


def check_first_row_is_data(
    source: str, numeric_values: NDArray[Any], labels: CategoricalColumn, options: ReadOptions
) -> None:
    """Raise ValueError if the first row, which was taken for data, may be a header after all.

    A header such as `400,410,species` shows only once all the rows are parsed. Its label is unique,
    and either no other label is rare, or it is text and the row's numbers are outliers.
    """
    counts, first_label = labels.count_values(), labels.get_value(0)
    other_counts = counts[(counts > 0) & (np.arange(len(counts)) != labels.codes[0])]
    if not len(other_counts) or counts[labels.codes[0]] > 1:
        return
    is_text = np.isinf(parse_any_decimal([first_label])[0])
    min_count = _MIN_OTHER_COUNT_FOR_TEXT if is_text else _MIN_OTHER_COUNT_FOR_NUMBER
    is_only_rare_label = len(other_counts) > 1 and other_counts.min() >= min_count
    if is_only_rare_label or (is_text and _is_first_row_outlier(numeric_values)):
        reason = f"no other row has the label {first_label!r}"
        raise _make_ambiguous_header_error(source, reason, options)


def _is_first_row_outlier(numeric_values: NDArray[Any]) -> bool:
    magnitudes = np.abs(numeric_values[:_OUTLIER_PROBE_ROWS])
    return bool(magnitudes[0].min() / _OUTLIER_FACTOR > magnitudes[1:].max() > 0)


def _make_ambiguous_header_error(source: str, reason: str, options: ReadOptions) -> ValueError:
    hint = options.option_style.render("Give --header or --no-header")
    return ValueError(f"row 1 of {source} may be a header or data: {reason}. {hint}")


def strip_trailing_empty_fields(row: Row) -> Row:
    """Return `row` up to its last non-empty field. The first field is kept even if it is empty."""
    return row[: 1 + max((index for index, field in enumerate(row) if field), default=0)]


def get_column(rows: list[Row], column_index: int) -> list[str]:
    """Return the field at `column_index` of each row that is long enough to have one."""
    return [row[column_index] for row in rows if column_index < len(row)]


def has_number(fields: list[str]) -> bool:
    return "number" in _classify_fields(fields)


def is_mostly_numbers(fields: list[str]) -> bool:
    """Return whether `fields` have more numbers than words."""
    kinds = _classify_fields(fields)
    return kinds.count("number") > kinds.count("text")


def _classify_fields(fields: list[str]) -> list[_FieldKind]:
    values = parse_any_decimal(fields).tolist()
    return [
        "text" if value == math.inf else "missing" if math.isnan(value) else "number"
        for value in values
    ]
