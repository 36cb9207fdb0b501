"""Detects columns of dates, durations, money and percentages in a training table."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._columns.categorical import CategoricalColumn, format_as_text
from ppcrs._columns.field_format import DATE, DURATION, FieldFormat
from ppcrs._columns.reader import TableReader

# The number of values that are parsed to rule a format out.
_PROBE_SIZE = 200
# With more distinct valid values than this, a few invalid ones are errors and not categories.
MAX_MARKER_COUNT = 10
_DATE_ORDERS = "dmy", "mdy", "ymd"
# `5m` may be minutes, meters or millions.
_AMBIGUOUS_DURATION = re.compile(r"[-+]?[\d.,]+ ?[a-zA-Z]")
# In a column with few distinct values, these are more likely to be versions or scores than dates.
_VERSION = re.compile(r"\d[-.]\d\d?[-.]\d\d|\d\d[-.]\d[-.]\d\d")
# Beside h:mm:ss, these are likely to be minutes and seconds, but by themselves hours and minutes.
_MINUTES_AND_SECONDS = re.compile(r"(\d|2[4-9]|[3-9]\d):\d\d")
# A strptime pattern whose dates are parsed as integers at first.
_DIGITS_ONLY_PATTERN = re.compile("(%[YymdHMS])+")
_DATE_NAME = re.compile(r"date|day|time|(^|[^a-z])dt($|[^a-z])", re.IGNORECASE)
# The range of dates that are written as the integer YYYYMMDD.
_INTEGER_DATE_RANGE = 1900_01_01, 9999_12_31
# Fewer distinct integers are dates only if the column's name or `date_format` suggests it.
_MIN_DISTINCT_INTEGER_DATES = 8
# These currencies are written with a decimal point, so `$1,234` is unambiguous.
_DECIMAL_POINT_UNITS = "$", "£", "¥", "₹"


class InvalidFieldError(ValueError):
    """The field at `row_index` of a column cannot be parsed."""

    def __init__(self, row_index: int, reason: str) -> None:
        super().__init__(reason)
        self.row_index, self.reason = row_index, reason


def infer_parser(
    reader: TableReader, column_index: int, column: CategoricalColumn
) -> _native.FieldParser | None:
    """Return the parser for a column of text, or None if it holds no dates, durations or amounts.

    The parser may still reject some fields, which are then errors. A column that the file format
    declares as strings is tested for dates only.
    """
    number_parser = reader.make_parser()
    is_present = (column.count_values() > 0) & ~np.isnan(number_parser.parse(column.values))
    # The helpers below take these distinct, non-missing values as `fields`.
    fields = [column.values[code] for code in np.flatnonzero(is_present)]
    if not fields:
        return None
    if column_index in reader.categorical_indices:
        return _infer_date_parser(reader, column_index, fields)
    return (
        _infer_date_parser(reader, column_index, fields)
        or _infer_duration_parser(reader, column, fields)
        or _infer_amount_parser(reader, column, fields)
    )


def find_integer_date_candidates(
    reader: TableReader, column_indices: Iterable[int], numeric_values: NDArray[Any]
) -> list[int]:
    """Return those of `column_indices` whose numbers may be dates, such as 20230528.

    `numeric_values` has a column for each of `column_indices`. Over two thirds of a candidate's
    first values are in the range of such dates.
    """
    low, high = _INTEGER_DATE_RANGE
    if _DIGITS_ONLY_PATTERN.fullmatch(reader.date_format):
        digit_count = len(reader.date_format) + 2 * reader.date_format.count("%Y")
        low, high = 100, 10**digit_count
    sample = numeric_values[:_PROBE_SIZE]
    is_in_range = (sample >= low) & (sample <= high)
    present_counts = np.count_nonzero(~np.isnan(sample), axis=0)
    candidate_mask = 3 * np.count_nonzero(is_in_range, axis=0) > 2 * present_counts
    pairs = zip(column_indices, candidate_mask.tolist(), strict=True)
    return [index for index, is_candidate in pairs if is_candidate]


def is_integer_date_column(reader: TableReader, column_index: int, values: NDArray[Any]) -> bool:
    """Return whether the `values` of a candidate column are dates, apart from a few errors."""
    distinct = np.unique(values[~np.isnan(values)])
    is_declared = _DIGITS_ONLY_PATTERN.fullmatch(reader.date_format)
    has_date_name = _DATE_NAME.search(reader.column_names[column_index])
    if len(distinct) < _MIN_DISTINCT_INTEGER_DATES and not (is_declared or has_date_name):
        return False
    parser = reader.make_parser(DATE.with_pattern(reader.get_date_format(column_index)))
    sample = distinct[:: 1 + len(distinct) // _PROBE_SIZE].tolist()
    return _is_mostly_valid(np.isfinite(parser.parse(list(map(format_as_text, sample)))))


def _is_mostly_valid(is_valid: NDArray[np.bool_]) -> bool:
    """Return whether all the distinct values are valid, or many that are over two thirds."""
    valid_count = int(is_valid.sum())
    invalid_count = len(is_valid) - valid_count
    return not invalid_count or valid_count > max(MAX_MARKER_COUNT, 2 * invalid_count)


def _infer_date_parser(
    reader: TableReader, column_index: int, fields: list[str]
) -> _native.FieldParser | None:
    """Return a parser with the date order and UTC offset of `fields`, if they are dates."""
    pattern = reader.get_date_format(column_index)
    if not pattern and len(fields) <= MAX_MARKER_COUNT and any(map(_VERSION.fullmatch, fields)):
        return None
    parsers = [
        reader.make_parser(DATE._replace(order=order, pattern=pattern)) for order in _DATE_ORDERS
    ]
    is_date = [np.isfinite(parser.parse(fields[:_PROBE_SIZE])) for parser in parsers]
    if column_index not in reader.date_formats and not _is_mostly_valid(np.any(is_date, axis=0)):
        return None
    parser = reader.make_parser(DATE.with_pattern(pattern))
    if not pattern:
        parser = parser.adapt_to_sample(fields)
    utc_offset = parser.find_utc_offset(fields)
    return parser.with_format(FieldFormat.from_parser(parser)._replace(utc_offset=utc_offset))


def _infer_duration_parser(
    reader: TableReader, column: CategoricalColumn, fields: list[str]
) -> _native.FieldParser | None:
    """Return a parser if `fields` are durations. A mix of h:mm:ss and mm:ss is an error."""
    parser, sample = reader.make_parser(DURATION), fields[:_PROBE_SIZE]
    valid_mask = np.isfinite(parser.parse(sample))
    valid_fields = [field for field, is_valid in zip(sample, valid_mask, strict=True) if is_valid]
    is_ambiguous = all(map(_AMBIGUOUS_DURATION.fullmatch, valid_fields))
    if is_ambiguous or not _is_mostly_valid(valid_mask):
        return None
    if any(field.count(":") == 2 for field in fields):
        for field in filter(_MINUTES_AND_SECONDS.fullmatch, fields):
            reason = "may be hours and minutes, or minutes and seconds: write it as h:mm:ss"
            raise InvalidFieldError(_find_first_row(column, field), f"{field!r} {reason}")
    return parser


def _find_first_row(column: CategoricalColumn, field: str) -> int:
    return int((column.codes == column.values.index(field)).argmax())


def _infer_amount_parser(
    reader: TableReader, column: CategoricalColumn, fields: list[str]
) -> _native.FieldParser | None:
    """Return a parser for the most frequent unit of `fields`, if they are amounts."""
    # Zero needs no unit.
    sample = [field for field in fields[:_PROBE_SIZE] if field.strip("0.,")]
    units = _native.get_units(sample)
    if not sample or not _is_mostly_valid(np.array(units) != ""):
        return None
    unit = Counter(filter(None, units)).most_common(1)[0][0]
    formats = {decimal: FieldFormat("amount", unit, decimal) for decimal in (".", ",", "")}
    values = {decimal: reader.make_parser(formats[decimal]).parse(fields) for decimal in formats}
    decimal = _choose_decimal(reader, column, fields, unit, values["."], values[","])
    has_cents_only = unit != "%" and np.array_equal(values[decimal], values[""])
    return reader.make_parser(formats["" if has_cents_only else decimal])


def _choose_decimal(
    reader: TableReader,
    column: CategoricalColumn,
    fields: list[str],
    unit: str,
    with_point: NDArray[np.float64],
    with_comma: NDArray[np.float64],
) -> str:
    """Return the decimal separator under which more `fields` are valid, or raise if ambiguous.

    `with_point` and `with_comma` are `fields`, parsed with each separator.
    """
    if comma_margin := int(np.isfinite(with_comma).sum()) - int(np.isfinite(with_point).sum()):
        return "," if comma_margin > 0 else "."
    # Each of these has one separator, before three digits.
    ambiguous = [fields[index] for index in np.flatnonzero(with_point != with_comma)]
    has_comma = any("," in field for field in ambiguous)
    if not ambiguous or (unit in _DECIMAL_POINT_UNITS and has_comma):
        return "."
    if reader.has_detected_decimal:
        return reader.decimal
    has_three_decimals = unit in _DECIMAL_POINT_UNITS and len(ambiguous) == len(fields)
    if not has_comma and reader.separator != ";" and (unit == "%" or has_three_decimals):
        return "."
    reason = reader.describe_ambiguous_decimal(ambiguous[0])
    raise InvalidFieldError(_find_first_row(column, ambiguous[0]), reason)
