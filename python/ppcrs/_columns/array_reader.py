"""Reads a table in memory: an array, a list of rows or a data frame."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._columns import frames
from ppcrs._columns.categorical import CategoricalColumn
from ppcrs._columns.field_format import ATTRS_KEY, FieldFormat
from ppcrs._columns.option_style import OptionStyle
from ppcrs._columns.reader import NO_PARSERS, BatchParser, Parsers, RecordBatch, TableReader
from ppcrs._data.arrays import (
    NotANumberError,
    as_array,
    as_table,
    check_shape,
    get_column_labels,
    get_feature_names,
    wrap_frame,
)

# An object column with only these types is cast to float64 without being parsed as text.
_NUMERIC_OBJECT_TYPES = {float, int, bool, type(None), np.float64, np.float32, np.int64}
_NUMBER_PARSER = _native.FieldParser()


def parse_table(
    table: Any,
    numeric_indices: Sequence[int],
    text_indices: Sequence[int],
    parsers: Parsers = NO_PARSERS,
) -> RecordBatch:
    """Parse an array or a frame as a `BatchParser` does. An all-numeric table is not copied."""
    n_rows, n_columns = table.shape
    selects_all_columns = (
        not text_indices and not parsers and list(numeric_indices) == list(range(n_columns))
    )
    if selects_all_columns and frames.has_only_numeric_dtypes(table):
        return RecordBatch(as_table(table), [])
    values = np.zeros((n_rows, len(numeric_indices)), order="F")
    for output_index, column_index in enumerate(numeric_indices):
        if column_index not in text_indices:
            parser = parsers.get(column_index, _NUMBER_PARSER)
            values[:, output_index] = _parse_column(table, column_index, parser)
    return RecordBatch(values, [_read_text(table, column_index) for column_index in text_indices])


def _parse_column(table: Any, column_index: int, parser: _native.FieldParser) -> Any:
    """Return one column as `parser` would parse its text. Typed values skip the text."""
    if parser.kind == "ignored":
        return np.nan
    column = frames.get_column(table, column_index)
    dtype_format = frames.get_temporal_format(column.dtype)
    if dtype_format and dtype_format.kind == parser.kind:
        return frames.read_seconds(column, FieldFormat.from_parser(parser).utc_offset)
    if parser.kind in ("number", "amount") and (values := _read_numbers(column)) is not None:
        if na_numbers := parser.na_numbers:
            values = np.where(np.isin(values, na_numbers), np.nan, values)
        if parser.kind == "amount" and len(magnitudes := abs(values[~np.isnan(values)])):
            # Percentages from 0 to 100 in place of fractions are marked as invalid.
            median = np.median(magnitudes)
            is_too_large = parser.exceeds_fraction_scale(float(median), len(magnitudes))
            return np.where(is_too_large & (abs(values) >= median), np.inf, values)
        return values
    codes, fields = _read_text(table, column_index, column)
    return parser.parse(fields).take(codes)


def _read_numbers(column: Any) -> NDArray[Any] | None:
    """Return the values of `column`, or None if any of them is not a number already."""
    if frames.is_numeric(column.dtype):
        return as_table(column.to_frame() if hasattr(column, "to_frame") else column[:, None])[:, 0]
    is_object = isinstance(column.dtype, np.dtype) and column.dtype.kind == "O"
    if is_object and set(map(type, column)) <= _NUMERIC_OBJECT_TYPES:
        return np.array(column, np.float64)
    return None


def _read_text(table: Any, column_index: int, column: Any = None) -> CategoricalColumn:
    """Return a column of `table` as text. A caller that has extracted the `column` may pass it."""
    try:
        return CategoricalColumn.from_array(
            frames.get_column(table, column_index) if column is None else column
        )
    except TypeError as error:
        raise NotANumberError(
            f"in column {column_index} of X, an argument must be a string or a real number: {error}"
        ) from None


class ArrayReader(TableReader):
    """Reads the argument `X` of an estimator as a single block."""

    categorical_hint = "give it a categorical type"
    keep_id_hint = "use read_table(keep=...) or ColumnEncoder(drop_ids=False)"

    def __init__(self, X: Any) -> None:
        X = wrap_frame(X)
        self.table = X if frames.is_frame(X) else as_array(X)
        check_shape(self.table)
        column_names = get_feature_names(X) or [""] * self.table.shape[1]
        super().__init__("X", column_names, OptionStyle.QUALIFIED_PARAMETER)

    def read_column_types(self) -> None:
        """Record what the table's data types and `attrs` say about its columns, for training."""
        dtypes = frames.get_dtypes(self.table)
        if not frames.is_frame(self.table):
            dtypes *= len(self.column_names)
        metadata = getattr(self.table, "attrs", {}).get(ATTRS_KEY, {})
        self.na_values = list(metadata.get("na_values", ()))
        names = list(map(str, get_column_labels(self.table))) or self.column_names
        for index, (name, dtype) in enumerate(zip(names, dtypes, strict=True)):
            file_format = FieldFormat(*metadata.get("formats", {}).get(name, ()))
            if frames.is_categorical(dtype):
                self.categorical_indices.add(index)
                self.declared_values[index] = []
            elif dtype_format := frames.get_temporal_format(dtype):
                utc_offset = frames.find_utc_offset(frames.get_column(self.table, index))
                field_format = (
                    file_format if file_format.kind == dtype_format.kind else dtype_format
                )
                self.field_formats[index] = field_format._replace(utc_offset=utc_offset)
            elif file_format.kind == "amount" and frames.is_numeric(dtype):
                self.field_formats[index] = file_format
            if name in metadata.get("keep", ()):
                self.keep_indices.add(index)

    def iter_blocks(self) -> Iterator[BatchParser]:
        yield partial(parse_table, self.table)

    def describe_row(self, row_index: int, line_number: int | None) -> str:
        """Name a row in a message. The rows of `X` are counted from 0."""
        return f"X, row {row_index}"
