"""Parses raw values for a fitted model or encoder, from a file's blocks or a table in memory."""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._columns.array_reader import ArrayReader
from ppcrs._columns.categorical import format_as_text
from ppcrs._columns.field_format import FieldFormat
from ppcrs._columns.frames import has_only_numeric_dtypes, is_frame
from ppcrs._columns.reader import BatchParser, RecordBatch, TableReader
from ppcrs._data.arrays import as_array, as_table, wrap_frame
from ppcrs._utils.formatting import format_names
from ppcrs._utils.warnings import warn_unless_validating

# The parsed value of a category that the model does not store.
UNKNOWN_CODE = -1
# The fraction of unknown categories that is tolerated beyond twice the expected rate.
_UNKNOWN_RATE_MARGIN = 0.04
# A count is reported if it exceeds the tolerated one by this many binomial standard deviations.
_N_STANDARD_DEVIATIONS = 3
# No smaller number of unknown values is reported.
_MIN_UNKNOWN_COUNT = 3
_MAX_LISTED_VALUES = 5
# The kinds of parser that need text. In a single row, values of `_SCALAR_TYPES` are formatted as
# text for them.
_TEXT_KINDS = "category", "date", "duration"
_SCALAR_TYPES = int, float, date, time, timedelta, np.generic


class FeatureParser:
    """Parses a reader's columns for a model. Call `adapt_to_sample` before `parse`.

    `column_indices` has the reader's column index for each input of the model. `columns` has the
    model's column encodings, and is None for a model that takes only complete numbers.
    """

    def __init__(
        self, reader: TableReader, column_indices: Sequence[int], columns: _native.Columns | None
    ) -> None:
        self._reader, self._column_indices, self._columns = reader, column_indices, columns
        has_na_values = reader.na_values or (columns and columns.na_values)
        # The other columns take the default number parser, which is faster.
        feature_indices = (
            range(len(column_indices)) if has_na_values else columns and columns.encoded_indices
        )
        self._parsers = {
            column_indices[index]: self._make_parser(index) for index in feature_indices or ()
        }

    def _make_parser(self, feature_index: int) -> _native.FieldParser:
        """Return the model's parser for an input, with the reader's date format and separator."""
        columns, reader = self._columns, self._reader
        parser = columns.make_parser(feature_index) if columns else _native.FieldParser()
        pattern = reader.get_date_format(self._column_indices[feature_index])
        if parser.kind == "date" and pattern:
            parser = parser.with_format(FieldFormat.from_parser(parser).with_pattern(pattern))
        elif reader.has_detected_decimal and parser.format.decimal:
            field_format = FieldFormat.from_parser(parser)._replace(decimal=reader.decimal)
            parser = parser.with_format(field_format)
        return parser.with_source(reader.decimal, reader.na_values)

    def adapt_to_sample(self, parse_block: BatchParser, keeps_date_order: bool = False) -> None:
        """Adapt the parser of each column whose format in this block differs from training.

        With `keeps_date_order`, dates in another order than the model's stay invalid.
        """
        # A malformed row is reported by `parse`.
        with suppress(_native.ParseError):
            batch = parse_block(self._column_indices, [], self._parsers)
            has_invalid = np.isinf(batch.numeric_values).any(axis=0)
            if not (feature_indices := np.flatnonzero(has_invalid).tolist()):
                return
            text_indices = [self._column_indices[index] for index in feature_indices]
            text_columns = parse_block([], text_indices).text_columns
            for index, text_column in zip(feature_indices, text_columns, strict=True):
                parser, column_index = self._make_parser(index), self._column_indices[index]
                has_pattern = parser.kind == "date" and self._reader.get_date_format(column_index)
                if not (has_pattern or (keeps_date_order and parser.format.order)):
                    self._parsers[column_index] = parser.adapt_to_sample(text_column.values)

    def parse(self, parse_block: BatchParser, text_indices: Sequence[int] = ()) -> RecordBatch:
        """Return the model's inputs as numbers, and the columns at `text_indices` as text.

        The first invalid field raises `ParseError`.
        """
        batch = parse_block(self._column_indices, text_indices, self._parsers)
        if batch.may_have_non_numeric and (is_invalid := np.isinf(batch.numeric_values)).any():
            row_index, feature_index = divmod(int(is_invalid.argmax()), len(self._column_indices))
            column_index = self._column_indices[feature_index]
            field = parse_block([], [column_index]).text_columns[0].get_value(row_index)
            reason = self._reader.describe_invalid(field, self._parsers.get(column_index))
            raise batch.make_parse_error(row_index, column_index, reason)
        return batch


class UnknownCategoryCheck:
    """Finds columns with far more unknown categories than their training frequencies explain."""

    def __init__(self, columns: _native.Columns | None) -> None:
        rates = columns.unknown_rates if columns else {}
        # The model's inputs that are checked, in ascending order.
        self.feature_indices = sorted(index for index, rate in rates.items() if rate < 1)
        self._rates = [rates[index] for index in self.feature_indices]

    def count_unknown(self, table: NDArray[Any]) -> NDArray[np.intp]:
        """Return the number of unknown values in each checked column of a parsed `table`."""
        counts = (np.count_nonzero(table[:, i] == UNKNOWN_CODE) for i in self.feature_indices)
        return np.fromiter(counts, np.intp)

    def _find_excess(self, counts: NDArray[np.intp], row_count: int) -> list[int]:
        """Return the indices of the `counts` that are significantly above the tolerated rate."""
        excess_indices = []
        for index, (count, rate) in enumerate(zip(counts.tolist(), self._rates, strict=True)):
            max_rate = min(2 * rate + _UNKNOWN_RATE_MARGIN, (1 + rate) / 2)
            margin = _N_STANDARD_DEVIATIONS * math.sqrt(row_count * max_rate * (1 - max_rate))
            if count >= row_count * max_rate + margin + _MIN_UNKNOWN_COUNT - 1:
                excess_indices.append(index)
        return excess_indices

    def describe_excess(
        self,
        reader: TableReader,
        column_indices: Sequence[int],
        parse_block: BatchParser,
        table: NDArray[Any],
        counts: NDArray[np.intp],
        row_count: int,
    ) -> str:
        """Name each column with too many unknown values, and the most frequent ones, or return "".

        `column_indices` are those of `FeatureParser`, and `table` is the block of `parse_block`
        as that parsed it. `counts` and `row_count` may include earlier blocks.
        """
        messages = []
        for index in self._find_excess(counts, row_count):
            feature_index = self.feature_indices[index]
            column_index = column_indices[feature_index]
            (column,) = parse_block([], [column_index]).text_columns
            unknown = column.take(table[:, feature_index] == UNKNOWN_CODE).drop_unused_values()
            values = [unknown.values[i] for i in np.argsort(-unknown.count_values(), kind="stable")]
            messages.append(
                f"{reader.describe_column(column_index)} has categories that the model does not "
                f"know in {counts[index]:,} of {row_count:,} rows: "
                f"{format_names(values, _MAX_LISTED_VALUES)}"
            )
        return f"{reader.source}: {'; '.join(messages)}" if messages else ""


class InputStage:
    """Parses tables in memory for a model or an encoder that takes raw columns.

    A model with a column selection passes its `selected_indices`, and the `table_width` of its
    training table. A table of that width is then accepted too.
    """

    # Whether dates must have the training order of day and month. It is set for the partitions of
    # one table, each of which could otherwise adapt to a different order.
    keeps_date_order = False

    def __init__(
        self,
        columns: _native.Columns,
        selected_indices: Sequence[int] | None = None,
        table_width: int | None = None,
    ) -> None:
        self.columns = columns
        self._selected_indices, self._table_width = selected_indices, table_width
        self._is_all_numeric, self._column_count = columns.is_all_numeric, len(columns.fill_values)

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.columns, self._selected_indices, self._table_width
        return type(self), arguments, {"keeps_date_order": self.keeps_date_order}

    @cached_property
    def _text_indices(self) -> list[int]:
        indices = self.columns.encoded_indices
        return [index for index in indices if self.columns.make_parser(index).kind in _TEXT_KINDS]

    @cached_property
    def _unknown_check(self) -> UnknownCategoryCheck:
        return UnknownCategoryCheck(self.columns)

    def parse(self, X: Any, warns: bool = True) -> NDArray[Any]:
        """Return a number for each value of `X`, which is NaN if the value is missing.

        If `X` has the wrong number of columns, the result is a placeholder with that number, for
        the caller to report. With `warns`, an excess of unknown categories gives a warning.

        For an `X` of the training table's width, the result has either only the selected columns,
        or all the columns of a numeric `X`. The native model accepts both.
        """
        table = X if type(X) is np.ndarray or is_frame(X := wrap_frame(X)) else as_array(X)
        shape, selected_indices = table.shape, self._selected_indices
        if selected_indices and shape[1:] != (self._table_width,):
            selected_indices = None
        column_count = self._table_width if selected_indices else self._column_count
        is_one_row = shape == (1, column_count)
        is_one_row = is_one_row and (is_frame(table) or table.dtype.kind in "OU")
        if is_one_row and (row := self._parse_row(table, selected_indices)) is not None:
            return row
        if self._is_all_numeric and has_only_numeric_dtypes(table):
            return as_table(table)
        reader = ArrayReader(table)
        if len(reader.column_names) != column_count:
            return np.empty((1, len(reader.column_names)))
        column_indices = selected_indices or range(self._column_count)
        parse_block = next(reader.iter_blocks())
        parser = FeatureParser(reader, column_indices, self.columns)
        try:
            try:
                values = parser.parse(parse_block).numeric_values
            except _native.ParseError:
                parser.adapt_to_sample(parse_block, self.keeps_date_order)
                values = parser.parse(parse_block).numeric_values
        except _native.ParseError as error:
            raise reader.add_error_location(error) from None
        if warns and len(values) >= _MIN_UNKNOWN_COUNT:
            check = self._unknown_check
            counts = check.count_unknown(values)
            if message := check.describe_excess(
                reader, column_indices, parse_block, values, counts, len(values)
            ):
                warn_unless_validating(message, stacklevel=4)
        return values

    def _parse_row(self, table: Any, selected_indices: Sequence[int] | None) -> NDArray[Any] | None:
        """Parse a single row without splitting a frame into columns. Return None if that fails."""
        if hasattr(table, "iloc"):
            values = table.to_numpy(dtype=object)[0].tolist()
        else:
            values = list(table.row(0)) if hasattr(table, "row") else table[0].tolist()
        if selected_indices:
            values = [values[index] for index in selected_indices]
        for index in self._text_indices:
            if type(value := values[index]) is not str and isinstance(value, _SCALAR_TYPES):
                values[index] = format_as_text(value)
        return self.columns.parse_row(values)
