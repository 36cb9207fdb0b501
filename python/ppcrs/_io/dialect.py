"""Reads the records of delimited text whose dialect and header are known."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from ppcrs import _native
from ppcrs._columns.categorical import CategoricalColumn, parse_any_decimal
from ppcrs._columns.option_style import OptionStyle
from ppcrs._columns.reader import NO_PARSERS, BatchParser, Parsers, RecordBatch, TableReader
from ppcrs._io.stream import MAX_RECORD_BYTES


class Dialect(NamedTuple):
    """The syntax of delimited text. The bindings read these fields by name."""

    # A space stands for any run of spaces.
    separator: str
    quote: str = '"'
    # The decimal separator, or "" if it is unknown. A point is then assumed, and a number with a
    # comma is rejected.
    decimal: str = ""
    # ARFF has comments after `%`, either kind of quote, and backslash escapes.
    is_arff: bool = False
    # Whether a line of empty fields is a record of missing values. Otherwise it is skipped.
    keeps_empty_records: bool = False

    def parse_block(
        self,
        block: bytes,
        n_columns: int,
        numeric_indices: Sequence[int],
        text_indices: Sequence[int],
        parsers: Parsers = NO_PARSERS,
    ) -> RecordBatch:
        """Parse a `block` of complete records with `n_columns` fields, as a `BatchParser` does."""
        parsed = _native.read_columns(
            block, self, n_columns, numeric_indices, text_indices, dict(parsers)
        )
        return RecordBatch(
            numeric_values=parsed.numeric_values,
            text_columns=list(
                map(CategoricalColumn, parsed.text_codes, parsed.text_values, strict=True)
            ),
            line_indices=parsed.line_indices,
            n_lines=parsed.n_lines,
            n_empty_records=parsed.n_empty_records,
            may_have_non_numeric=parsed.has_non_numeric,
        )

    def align_to_records(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """Join `blocks` of complete lines, so that none ends inside a quoted field.

        A block is taken to end inside a quoted field if it has an odd number of quotes. That agrees
        with the scanner in rust/csv/src/scanner.rs, for which a quoted field has an opening and a
        closing quote, and doubles any quote between them. Change the two together.

        The scanner also takes a quote inside an unquoted field as text. Such a quote makes the
        count odd, so joining stops at `MAX_RECORD_BYTES`.
        """
        quote, pending = ord(self.quote), b""
        for block in blocks:
            pending += block
            n_quotes = (
                np.count_nonzero(np.frombuffer(pending, np.uint8) == quote)
                if quote in pending
                else 0
            )
            if n_quotes % 2 == 0 or len(pending) > MAX_RECORD_BYTES:
                yield pending
                pending = b""
        if pending:
            yield pending


class CsvReader(TableReader):
    """Reads `blocks` of complete records, which start on the line `first_line_number`.

    The first block can be read repeatedly. The others can be read once, unless `cache_blocks` is
    called first.
    """

    def __init__(
        self,
        source: str,
        column_names: list[str],
        dialect: Dialect,
        blocks: Iterator[bytes],
        first_line_number: int,
        option_style: OptionStyle,
    ) -> None:
        super().__init__(source, column_names, option_style)
        self.first_line_number = first_line_number
        self._set_dialect(dialect)
        self._first_block = next(blocks, b"")
        self._remaining_blocks: Iterable[bytes] = blocks

    def _set_dialect(self, dialect: Dialect) -> None:
        self._dialect, self.separator, self.decimal = dialect, dialect.separator, dialect.decimal
        self.has_detected_decimal = bool(dialect.decimal)

    def cache_blocks(self) -> None:
        self._remaining_blocks = list(self._remaining_blocks)

    def iter_blocks(self) -> Iterator[BatchParser]:
        dialect = self._dialect._replace(keeps_empty_records=self.keeps_empty_records)
        for block in chain([self._first_block], self._remaining_blocks):
            yield partial(dialect.parse_block, block, len(self.column_names))

    def detect_decimal(self, numeric_indices: Sequence[int]) -> None:
        if numeric_indices and not self._dialect.decimal:
            # A malformed row is reported when it is read.
            with suppress(_native.ParseError):
                decimal = self._choose_decimal(numeric_indices)
                self._set_dialect(self._dialect._replace(decimal=decimal))

    def _choose_decimal(self, numeric_indices: Sequence[int]) -> str:
        """Return the decimal separator under which more fields of the first block are numbers.

        The result is "" if no field tells them apart. An ambiguous field raises ValueError.
        """
        if self._dialect.separator == "," and b'"' not in self._first_block:
            return ""
        parse_first_block = partial(
            Dialect.parse_block, block=self._first_block, n_columns=len(self.column_names)
        )
        point_batch, comma_batch = (
            parse_first_block(dialect, numeric_indices=numeric_indices, text_indices=[])
            for dialect in (self._dialect._replace(decimal=decimal) for decimal in ".,")
        )
        with_point, with_comma = point_batch.numeric_values, comma_batch.numeric_values
        is_point_valid, is_comma_valid = np.isfinite(with_point), np.isfinite(with_comma)
        if comma_margin := int(is_comma_valid.sum()) - int(is_point_valid.sum()):
            return "," if comma_margin > 0 else "."
        # A field such as 1,234 is always ambiguous. 1.234 is ambiguous only between semicolons,
        # which suggest a decimal comma.
        is_ambiguous = is_point_valid & is_comma_valid & (with_point != with_comma)
        if self._dialect.separator != ";":
            is_ambiguous &= abs(with_point) > abs(with_comma)
        if is_ambiguous.any():
            row_index, numeric_index = divmod(int(is_ambiguous.argmax()), len(numeric_indices))
            column_index = numeric_indices[numeric_index]
            text = parse_first_block(self._dialect, numeric_indices=[], text_indices=[column_index])
            reason = self.describe_ambiguous_decimal(text.text_columns[0].get_value(row_index))
            error = point_batch.make_parse_error(row_index, column_index, reason)
            raise self.add_error_location(error)
        return ""

    def describe_non_numeric(self, field: str) -> str:
        reason = super().describe_non_numeric(field)
        if np.isfinite(parse_any_decimal([field])[0]):
            reason += self.option_style.render(", unless --decimal gives another mark")
        return reason

    def add_error_location(
        self, error: _native.ParseError, n_rows_before: int = 0, n_lines_before: int = 0
    ) -> ValueError:
        located_error = super().add_error_location(error, n_rows_before, n_lines_before)
        # An error in the first row may be an undetected title. ARFF marks where its data start.
        if n_rows_before + error.row_index == 0 and not self._dialect.is_arff:
            hint = self.option_style.render("If the table starts lower, give --skip-rows")
            return ValueError(f"{located_error}. {hint}")
        return located_error
