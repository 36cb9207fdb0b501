"""Infers the type of each training column: number, amount, date, duration, category or row id."""

import re
from collections.abc import Sequence
from datetime import timedelta, timezone
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._columns import format_inference
from ppcrs._columns.categorical import CategoricalColumn, parse_any_decimal, parse_booleans
from ppcrs._columns.field_format import ATTRS_KEY, MICROSECONDS_PER_SECOND, NUMBER, FieldFormat
from ppcrs._columns.format_inference import MAX_MARKER_COUNT, InvalidFieldError
from ppcrs._columns.reader import RecordBatch, TableReader

if TYPE_CHECKING:
    import pandas as pd

# One column of a table: numbers with NaN for missing values, or categories.
ColumnValues = NDArray[Any] | CategoricalColumn

DEFAULT_MAX_CATEGORIES = 32

# `parse_number` in rust/csv/src/number.rs defines what a number is. The next two patterns are
# applied to the fields that it rejects, and never produce a value: they only help to decide
# whether such a field is an error in a numeric column or a category. A new spelling of numbers
# belongs in number.rs, and its thousands separators and minus signs may be needed here as well.
#
# A number with a currency or percent sign, in accounting parentheses, or with invalid grouping; or
# infinity.
_DECORATED_NUMBER = re.compile(
    r"[-+\u2212(]?[$€£¥]? ?[-+\u2212]?(\d+([ ,.'\u00a0]\d{3})*([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?"
    r"\s?[%$€£¥]?\)?|[-+]?inf(inity)?"
)
# A number followed by up to four letters, such as "5 kg".
_NUMBER_WITH_UNIT = re.compile(r"[-+]?[\d.,]+ ?[^\W\d]{1,4}")
# With a larger fraction of non-numeric rows, a column is categorical.
_MAX_NON_NUMERIC_FRACTION = 0.5
# From this fraction on, it is categorical too if its non-numeric values recur or are many.
_MIN_MIXED_FRACTION = 0.1

_DATE_LIKE = re.compile(r"\d:\d\d|(?<!\w)(19|20)\d\d\W\d\d?\W\d|\d\W+\w+\W+(19|20)\d\d(?!\w)")
_ID_NAME = re.compile(
    r"(?i:(.*[ _.-])?id|index|unnamed: 0|#|"
    r"((row|sample|case|record|serial).?)?(no|nr)\.?|row(.?number)?)"
    r"|.*[a-z]I[dD]|[A-Z]{4,}ID"
)
# In a shorter table, only a column with the name of an id can be one.
_MIN_ROWS_FOR_UNNAMED_ID = 20
# The fraction of an id column's rows that are distinct must exceed this.
_ID_DISTINCT_FRACTION = 0.9
# The same for a column of integers without the name of an id.
_UNNAMED_ID_DISTINCT_FRACTION = 0.97
# This many leading rows are tested before the entire column is sorted.
_ID_PROBE_ROWS = 1000
# The range of integer ids, divided by the row count, is below the first limit. The second applies
# to the ascending row numbers of a filtered table.
_MAX_ID_SPACING, _MAX_FILTERED_ID_SPACING = 2, 10


class TypedColumns(NamedTuple):
    """The columns of a training table, by column index. Dates and durations are in seconds."""

    features: dict[int, ColumnValues]
    # The formats of the amount, date and duration columns.
    formats: dict[int, FieldFormat]

    def take_rows(self, rows: Any) -> Self:
        features = self.features.items()
        return self._replace(features={index: column.take(rows) for index, column in features})

    def to_array(self) -> NDArray[Any]:
        """Return a float64 table with the codes for categories, in which equal rows stay equal."""
        columns = [
            column.codes if isinstance(column, CategoricalColumn) else column
            for column in self.features.values()
        ]
        return np.stack(columns, axis=1, dtype=np.float64)

    def drop_columns(self, column_indices: Sequence[int]) -> Self:
        """Return the table without these `features`. `formats` is not changed."""
        dropped = set(column_indices)
        features = {
            index: column for index, column in self.features.items() if index not in dropped
        }
        return self._replace(features=features)


def count_rows(column: ColumnValues) -> int:
    return len(column.codes if isinstance(column, CategoricalColumn) else column)


def infer_column_types(
    reader: TableReader, column_indices: Sequence[int], batch: RecordBatch, rows: Any = slice(None)
) -> TypedColumns:
    """Return the typed values of the columns at `column_indices`, for the mask or slice `rows`.

    `batch` has all the rows of these columns, parsed as numbers. A column that may be of another
    type is read again from `reader`, as text. A field that is invalid for its column's type raises
    ValueError.
    """
    numeric_values = batch.numeric_values[rows]
    numeric_columns = dict(zip(column_indices, numeric_values.T, strict=True))
    features: dict[int, ColumnValues] = {**numeric_columns}
    formats = {
        index: reader.field_formats[index]
        for index in column_indices
        if index in reader.field_formats
    }
    for index in reader.categorical_indices:
        formats.pop(index, None)
    non_numeric_mask = np.isinf(numeric_values).any(axis=0).tolist()
    text_indices = [
        index
        for index, has_non_numeric in zip(column_indices, non_numeric_mask, strict=True)
        if has_non_numeric or index in reader.categorical_indices or index in reader.date_formats
    ]
    text_indices += [
        index
        for index in format_inference.find_integer_date_candidates(reader, features, numeric_values)
        if index not in formats
        and index not in text_indices
        and format_inference.is_integer_date_column(reader, index, numeric_columns[index])
    ]

    text_columns = reader.read_columns([], text_indices).text_columns if text_indices else []
    for index, text_column in zip(text_indices, text_columns, strict=True):
        try:
            features[index], field_format = _infer_text_type(
                reader, index, text_column.take(rows), numeric_columns[index]
            )
        except InvalidFieldError as error:
            row_index = int(np.arange(len(batch.numeric_values))[rows][error.row_index])
            parse_error = batch.make_parse_error(row_index, index, error.reason)
            raise reader.add_error_location(parse_error) from None
        formats |= {index: field_format} if field_format else {}
    return TypedColumns(features, formats)


def _infer_text_type(
    reader: TableReader, column_index: int, column: CategoricalColumn, numeric_values: NDArray[Any]
) -> tuple[ColumnValues, FieldFormat | None]:
    """Return the typed values of a text `column`, and their format unless they are categories.

    `numeric_values` is the same column parsed as numbers, which is infinite where that failed.
    """
    if reader.na_values:
        missing_mask = reader.make_parser().find_na_values(column.values)
        pairs = zip(column.values, missing_mask, strict=True)
        column = column.rename_values("" if is_missing else value for value, is_missing in pairs)
    is_categorical = column_index in reader.categorical_indices
    is_declared = column_index in reader.declared_values
    # The option `categorical` adds its columns to `keep_indices` too.
    if is_declared or (is_categorical and column_index in reader.keep_indices):
        return column.normalize_categories(is_declared), None
    if parser := format_inference.infer_parser(reader, column_index, column):
        values = parser.parse(column.values).take(column.codes)
        if np.isinf(values).any():
            raise _make_invalid_field_error(reader, column, values, parser)
        return values, FieldFormat.from_parser(parser)
    categories = column.normalize_categories()
    if is_categorical:
        return categories, None
    if booleans := _merge_boolean_spellings(categories):
        return booleans, None
    if _is_numeric_with_errors(categories):
        raise _make_invalid_field_error(reader, column, numeric_values, None)
    return categories, None


def _make_invalid_field_error(
    reader: TableReader,
    column: CategoricalColumn,
    values: NDArray[Any],
    parser: _native.FieldParser | None,
) -> InvalidFieldError:
    """Return the error for the first row of `column` that `parser` made infinite in `values`."""
    row_index = int(np.isinf(values).argmax())
    reason = reader.describe_invalid(column.get_value(row_index), parser)
    hint = reader.option_style.render(reader.categorical_hint)
    return InvalidFieldError(row_index, f"{reason}. If the column holds categories, {hint}")


def _merge_boolean_spellings(column: CategoricalColumn) -> CategoricalColumn | None:
    """Return `column` with the most frequent spelling of each truth value.

    The result is None if any row has a value that is neither a boolean nor missing.
    """
    counts, truth_values = column.count_values(), parse_booleans(column.values)
    if np.isinf(truth_values[counts > 0]).any():
        return None
    new_values = np.array(column.values, object)
    for is_spelling in truth_values == 0, truth_values == 1:
        new_values[is_spelling] = column.values[(counts * is_spelling).argmax()]
    new_values[np.isnan(truth_values)] = ""
    return column.rename_values(new_values)


def _is_numeric_with_errors(column: CategoricalColumn) -> bool:
    """Return whether the non-numeric values of `column` are errors, rather than categories."""
    values, counts = column.values, column.count_values()
    numbers, units = parse_any_decimal(values), _native.get_units(values)
    present_codes = np.flatnonzero((counts > 0) & ~np.isnan(numbers)).tolist()
    non_numeric_codes = [
        code
        for code in present_codes
        if np.isinf(numbers[code])
        and not (units[code] or _DECORATED_NUMBER.fullmatch(values[code]))
    ]
    n_markers = sum(not _NUMBER_WITH_UNIT.fullmatch(values[code]) for code in non_numeric_codes)
    n_number_like = len(present_codes) - n_markers
    if n_number_like > max(MAX_MARKER_COUNT, 2 * n_markers) and n_markers <= MAX_MARKER_COUNT:
        # The column has many distinct numbers, and a few markers such as "none".
        return True
    non_numeric_fraction = counts[non_numeric_codes].sum() / counts[present_codes].sum()
    # A mixed column has levels such as "2", "4" and "more", or codes of which some are all digits.
    is_mixed = non_numeric_fraction >= _MIN_MIXED_FRACTION and (
        counts[non_numeric_codes].min() > 1 or len(non_numeric_codes) > MAX_MARKER_COUNT
    )
    return bool(non_numeric_fraction <= _MAX_NON_NUMERIC_FRACTION and not is_mixed)


def find_id_columns(reader: TableReader, columns: TypedColumns) -> list[int]:
    """Return the indices of the columns that look like row ids, or [] if all of them do."""
    features, exempt_indices = columns.features, reader.keep_indices | columns.formats.keys()
    id_indices = [
        index
        for index, column in features.items()
        if index not in exempt_indices and _is_id_column(reader, index, column)
    ]
    return id_indices if len(id_indices) < len(features) else []


def _is_id_column(reader: TableReader, column_index: int, column: ColumnValues) -> bool:
    """Return whether `column` is nearly unique, and is text, named like an id, or a row counter."""
    has_id_name, n_rows = _has_id_name(reader, column_index), count_rows(column)
    if not has_id_name and n_rows < _MIN_ROWS_FOR_UNNAMED_ID:
        return False
    if isinstance(column, CategoricalColumn):
        return int(np.count_nonzero(column.count_values())) > _ID_DISTINCT_FRACTION * n_rows
    # The first rows rule out nearly every column of measurements.
    if not _may_be_integer_ids(column[:_ID_PROBE_ROWS]):
        return False
    distinct = np.unique(column[~np.isnan(column)]).astype(np.float64)
    min_fraction = _ID_DISTINCT_FRACTION if has_id_name else _UNNAMED_ID_DISTINCT_FRACTION
    if len(distinct) <= min_fraction * n_rows or (distinct % 1).any():
        return False
    return has_id_name or _is_row_counter(reader, column_index, column, distinct)


def _has_id_name(reader: TableReader, column_index: int) -> bool:
    name = reader.column_names[column_index]
    # pandas and R write their row names in the first column, under an empty heading.
    is_row_names = reader.has_header and not name and column_index == 0
    return bool(_ID_NAME.fullmatch(name)) or is_row_names


def _may_be_integer_ids(values: NDArray[Any]) -> bool:
    """Return whether `values` have no fractional part and are nearly all distinct."""
    has_fractions = (abs(values - np.rint(values)) > 0).any()
    return not has_fractions and len(np.unique(values)) > _ID_DISTINCT_FRACTION * len(values)


def _is_row_counter(
    reader: TableReader, column_index: int, column: NDArray[Any], distinct: NDArray[np.float64]
) -> bool:
    """Return whether a `column` of nearly unique integers numbers the rows.

    `distinct` has its sorted distinct values. Measurements that were this close together would
    repeat. The row numbers of a filtered table have gaps, but they ascend in its first column.
    """
    mean_spacing = (distinct[-1] - distinct[0]) / max(len(column), reader.n_source_rows)
    is_filtered_counter = (
        column_index == 0
        and mean_spacing < _MAX_FILTERED_ID_SPACING
        and np.array_equal(column, distinct)
        and np.diff(distinct).min() == 1
    )
    return bool(mean_spacing < _MAX_ID_SPACING or is_filtered_counter)


def describe_id_column(reader: TableReader, column_index: int, column: ColumnValues) -> str:
    """Return the note that an id column was dropped, with the way to keep it."""
    note = f"left out {reader.describe_column(column_index)}, which looks like a row id"
    if isinstance(column, CategoricalColumn) and _DATE_LIKE.search(column.get_value(0)):
        hint = "If it holds dates, give their spelling with --date-format"
    else:
        hint = f"If it is a feature, {reader.keep_id_hint}"
    return f"{note}. {reader.option_style.render(hint)}"


def make_data_frame(reader: TableReader, columns: TypedColumns, has_names: bool) -> pd.DataFrame:
    """Return `columns` as a typed frame, whose columns are numbered from 0 unless it `has_names`.

    Its `attrs` record the field formats of the source, so that a model that is fitted on the frame
    accepts the source's raw text. `ArrayReader.read_column_types` reads them.
    """
    import pandas as pd

    features, formats = columns
    numeric_columns = [
        column for column in features.values() if not isinstance(column, CategoricalColumn)
    ]
    if len(numeric_columns) == len(features) and not formats:
        frame = pd.DataFrame(np.stack(numeric_columns).T, copy=False)
    else:
        arrays = (
            make_typed_array(column, formats.get(index, NUMBER))
            for index, column in features.items()
        )
        frame = pd.DataFrame(dict(enumerate(arrays)))
    if has_names:
        frame.columns = pd.Index(list(map(reader.get_column_name, features)))
    names = dict(zip(features, map(str, frame.columns), strict=True))
    metadata = {
        "formats": {names[index]: list(formats[index]) for index in formats if index in names},
        "na_values": reader.na_values,
        "keep": [names[index] for index in sorted(reader.keep_indices) if index in names],
    }
    if any(metadata.values()):
        frame.attrs[ATTRS_KEY] = metadata
    return frame


def make_typed_array(column: ColumnValues, field_format: FieldFormat) -> Any:
    """Return `column` as an array of floats, categories, datetimes or timedeltas."""
    import pandas as pd

    if isinstance(column, CategoricalColumn):
        pairs = zip(column.values, column.count_values(), strict=True)
        categories = [value for value, count in pairs if value and count]
        codes = column.lookup_codes(categories)
        return pd.Categorical.from_codes(codes, pd.Index(categories, dtype=object))
    if field_format.kind not in ("date", "duration"):
        return column
    is_missing = np.isnan(column)
    microseconds = np.rint(np.where(is_missing, 0, column) * MICROSECONDS_PER_SECOND)
    values = microseconds.astype(np.int64).view(
        "M8[us]" if field_format.kind == "date" else "m8[us]"
    )
    values[is_missing] = "NaT"
    if field_format.utc_offset is None:
        return values
    time_zone = timezone(timedelta(seconds=field_format.utc_offset))
    return pd.DatetimeIndex(values).tz_localize(time_zone)
