"""The base class of the table readers, which parse any source one block of rows at a time."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, islice
from types import MappingProxyType
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._columns.categorical import CategoricalColumn
from ppcrs._columns.field_format import NUMBER, FieldFormat
from ppcrs._columns.option_style import OptionStyle
from ppcrs._utils.formatting import format_names
from ppcrs._utils.parallel import parallel_map

# A column's name, or its index, which counts back from the end if it is negative.
ColumnKey = str | int
# Field parsers by column index.
Parsers = Mapping[int, _native.FieldParser]
NO_PARSERS: Parsers = MappingProxyType({})

# The approximate size of a block, for the sources that are not split by bytes.
VALUES_PER_BLOCK = 1 << 20
# More parser threads would only wait for the thread that reads the file.
_MAX_THREADS = 8
# A message quotes at most this many characters of a field.
_MAX_QUOTED_LENGTH = 60


@dataclass
class RecordBatch:
    """The requested columns of a block of rows, parsed as numbers or as text."""

    # Of shape (n_rows, n_numeric_columns). A missing field is NaN. A field that cannot be parsed
    # is infinite.
    numeric_values: NDArray[Any]
    text_columns: list[CategoricalColumn]
    # The line of the block on which each row begins, counted from 0. None if there are no lines.
    line_indices: NDArray[np.integer[Any]] | None = None
    n_lines: int = 0
    # The number of records whose fields are all empty.
    n_empty_records: int = 0
    # False if the reader knows that no element of `numeric_values` is infinite.
    may_have_non_numeric: bool = True
    # The index of each row in the source, if the batch is a sample of it.
    row_indices: NDArray[np.intp] | None = None

    def make_parse_error(
        self, row_index: int, column_index: int | None, reason: str
    ) -> _native.ParseError:
        """Return the error for the field at `row_index` of the batch, or for that entire row.

        `column_index` is an index into the source's columns, or None for the entire row.
        """
        line_index = None if self.line_indices is None else int(self.line_indices[row_index])
        row_index = row_index if self.row_indices is None else int(self.row_indices[row_index])
        return _native.ParseError(row_index, line_index, reason, column_index)

    def take(self, mask: NDArray[np.bool_]) -> Self:
        """Return the rows for which `mask` is true."""
        line_indices = None if self.line_indices is None else self.line_indices[mask]
        return replace(
            self,
            numeric_values=self.numeric_values[mask],
            text_columns=[column.take(mask).drop_unused_values() for column in self.text_columns],
            line_indices=line_indices,
        )

    @classmethod
    def concatenate(cls, batches: list[Self]) -> Self:
        """Join the rows of consecutive `batches`. Lines then count from the start of the first."""
        if len(batches) == 1:
            return batches[0]
        line_offsets = accumulate((batch.n_lines for batch in batches), initial=0)
        line_indices = [
            batch.line_indices + offset
            for batch, offset in zip(batches, line_offsets, strict=False)
            if batch.line_indices is not None
        ]
        chunks_by_column = zip(*(batch.text_columns for batch in batches), strict=True)
        return cls(
            np.concatenate([batch.numeric_values for batch in batches]),
            list(map(CategoricalColumn.concatenate, chunks_by_column)),
            np.concatenate(line_indices) if line_indices else None,
        )


class BatchParser(Protocol):
    """Parses one block of a reader's rows. It may be called repeatedly, and on any thread."""

    def __call__(
        self, numeric_indices: Sequence[int], text_indices: Sequence[int], parsers: Parsers = ..., /
    ) -> RecordBatch:
        """Parse the columns at `numeric_indices` as numbers, and those at `text_indices` as text.

        A numeric column that has an entry in `parsers` is converted by that parser. The numeric
        values of a column that is in both lists are unspecified.
        """


class TableReader:
    """Reads a table in blocks of rows, and holds what is known about its columns.

    A subclass implements `iter_blocks`. Columns are addressed by index, and an unnamed column
    has the name "". `source` names the table in messages.
    """

    # The advice in the error for a non-numeric field in a numeric column, and in the note about a
    # dropped id column. Both are passed through `OptionStyle.render`.
    categorical_hint = "name it with --categorical"
    keep_id_hint = "name it with --keep"
    # The field separator, if the source is delimited text.
    separator = ""
    # The decimal separator. It is "" in delimited text whose numbers do not determine it.
    decimal = "."
    # Whether `decimal` comes from the user or from the source, and is not merely the default.
    has_detected_decimal = False
    # Whether a line of empty fields is a record. Otherwise it is skipped.
    keeps_empty_records = False

    def __init__(self, source: str, column_names: list[str], option_style: OptionStyle) -> None:
        self.source, self.column_names, self.has_header = source, column_names, any(column_names)
        self.option_style = option_style
        # What the file format or the data types declare, by column index.
        self.categorical_indices: set[int] = set()
        self.label_index: int | None = None
        self.unused_indices: set[int] = set()
        self.field_formats: dict[int, FieldFormat] = {}
        self.date_formats: dict[int, str] = {}
        self.declared_values: dict[int, list[str]] = {}
        # The user's options: additional missing markers, a strptime pattern, and the columns that
        # are features although they look like row ids.
        self.na_values: list[str] = []
        self.date_format = ""
        self.keep_indices: set[int] = set()
        # The line of the source on which the first block starts, counted from 1.
        self.first_line_number = 1
        # The number of empty columns after the last one in `column_names`. They may be missing
        # values, or only a trailing separator.
        self.n_blank_columns = 0
        # Remarks for the user, such as which lines were skipped.
        self.notes: list[str] = []
        # The row count of the entire source if this reader returns a sample of it, and otherwise 0.
        self.n_source_rows = 0
        self.n_jobs: int | None = None
        self._index_of_name = {
            self.get_column_name(index): index
            for index in range(len(column_names))
            if self.has_header
        }

    def get_column_name(self, column_index: int) -> str:
        """Return the column's name, or a name such as "column3" if it has none."""
        return self.column_names[column_index] or f"column{column_index}"

    def iter_blocks(self) -> Iterator[BatchParser]:
        """Yield a parser for each block of rows, in order."""
        raise NotImplementedError

    def cache_blocks(self) -> None:
        """Hold a source that can be read only once in memory, so that it can be read repeatedly."""

    def detect_decimal(self, numeric_indices: Sequence[int]) -> None:
        """Set `decimal` from the columns at `numeric_indices`. Call this before parsing them.

        Only delimited text has a decimal separator to detect.
        """

    def copy_column_types(self, other: TableReader) -> None:
        """Copy the column types and parsing options of `other`, which has the same columns."""
        self.categorical_indices = other.categorical_indices
        self.declared_values = other.declared_values
        self.field_formats, self.date_formats = other.field_formats, other.date_formats
        self.na_values, self.date_format = other.na_values, other.date_format
        self.keep_indices = other.keep_indices

    def get_date_format(self, column_index: int) -> str:
        """Return the strptime pattern that the file or the user gives for a column, or ""."""
        return self.date_formats.get(column_index, self.date_format)

    def make_parser(self, field_format: FieldFormat = NUMBER) -> _native.FieldParser:
        """Return a parser for `field_format` with this reader's `decimal` and `na_values`."""
        parser = _native.FieldParser().with_format(field_format)
        return parser.with_source(self.decimal, self.na_values)

    def make_parsers(self, numeric_indices: Sequence[int]) -> Parsers:
        """Return a parser for each of `numeric_indices` that the default number parser cannot read.

        Those are the date and duration columns, or all the columns if there are `na_values`.
        """
        return {
            index: self.make_parser(self.field_formats.get(index, NUMBER))
            for index in numeric_indices
            if self.na_values or self.field_formats.get(index, NUMBER).kind in ("date", "duration")
        }

    def find_column(self, name: str) -> int | None:
        """Return the index of the column `name`, or None. Case is ignored if that is unique."""
        if name in self._index_of_name:
            return self._index_of_name[name]
        matches = [
            index
            for column_name, index in self._index_of_name.items()
            if column_name.lower() == name.strip().lower()
        ]
        return matches[0] if len(matches) == 1 else None

    def resolve_column(self, key: ColumnKey) -> int:
        """Return the index of the column that `key` denotes, or raise ValueError.

        A string is tried as a name first, and then as an integer.
        """
        n_columns = len(self.column_names)
        if isinstance(key, str) and (column_index := self.find_column(key)) is not None:
            return column_index
        if re.fullmatch(r"-?\d+", str(key)) and -n_columns <= int(key) < n_columns:
            return int(key) % n_columns
        available = (
            format_names(self.column_names)
            if self.has_header
            else f"{n_columns} columns, and no header"
        )
        raise ValueError(f"{self.source} has no column {key!r}; it has {available}")

    def check_unique_names(self, column_indices: Sequence[int]) -> None:
        """Raise ValueError if a column at `column_indices` shares its name with any other."""
        counts = Counter(filter(None, self.column_names))
        names = (self.column_names[index] for index in column_indices)
        if duplicates := sorted({name for name in names if counts[name] > 1}):
            raise ValueError(
                f"{self.source} has more than one column named {format_names(duplicates)}"
            )

    def describe_column(self, column_index: int) -> str:
        """Name a column in a message, by its name or else by its index."""
        return f"column {self.column_names[column_index] or column_index!r}"

    def describe_row(self, row_index: int, line_number: int | None) -> str:
        """Name a row in a message. The rows of a file are counted from 1."""
        line = "" if line_number is None else f" (line {line_number})"
        return f"{self.source}, row {row_index + 1}{line}"

    def add_error_location(
        self, error: _native.ParseError, n_rows_before: int = 0, n_lines_before: int = 0
    ) -> ValueError:
        """Convert `error` to a ValueError that names the source, the row, the line and the column.

        `n_rows_before` and `n_lines_before` are the totals of the blocks before that of `error`.
        """
        line_number = None
        if error.line_index is not None:
            line_number = self.first_line_number + n_lines_before + error.line_index
        location = self.describe_row(n_rows_before + error.row_index, line_number)
        if error.column_index is not None:
            location += f", {self.describe_column(error.column_index)}"
        return ValueError(f"{location}: {error.reason}")

    def map_blocks[Result](
        self, func: Callable[[BatchParser], tuple[RecordBatch, Result]]
    ) -> Iterator[tuple[RecordBatch, Result]]:
        """Yield `func(parse_block)` for each block in order, while threads work on the next few.

        `func` returns the batch that it parsed, so that rows and lines can be counted for errors.
        """
        n_rows, n_lines, n_threads = 0, 0, _native.count_threads(self.n_jobs)
        try:
            for batch, result in _map_in_order(func, self.iter_blocks(), n_threads):
                yield batch, result
                n_rows, n_lines = n_rows + len(batch.numeric_values), n_lines + batch.n_lines
        except _native.ParseError as error:
            raise self.add_error_location(error, n_rows, n_lines) from None

    def read_columns(
        self, numeric_indices: Sequence[int], text_indices: Sequence[int]
    ) -> RecordBatch:
        """Parse these columns of all the rows into one batch."""
        self.detect_decimal(numeric_indices)
        parsers = self.make_parsers(numeric_indices)
        results = self.map_blocks(
            lambda parse_block: (parse_block(numeric_indices, text_indices, parsers), None)
        )
        return RecordBatch.concatenate([batch for batch, _ in results])

    def describe_invalid(self, field: str, parser: _native.FieldParser | None) -> str:
        """Return why `parser`, or the default number parser if it is None, rejects `field`."""
        if parser is None or parser.kind == "number":
            return self.describe_non_numeric(field)
        reason = self.option_style.render(parser.describe_invalid(field))
        return f"{field[:_MAX_QUOTED_LENGTH]!r} {reason}"

    def describe_non_numeric(self, field: str) -> str:
        """Return why the default number parser rejects `field`."""
        is_infinity = re.fullmatch(r"[-+]?inf", field)
        subject = "infinity" if is_infinity else repr(field[:_MAX_QUOTED_LENGTH])
        return f"{subject} is not a finite number"

    def describe_ambiguous_decimal(self, field: str) -> str:
        """Return the reason for rejecting a `field`, such as 1,234, that has two readings."""
        hint = self.option_style.render("give the decimal mark with --decimal")
        return f"{field!r} may have decimals or thousands: {hint}"


def _map_in_order[Result](
    func: Callable[[BatchParser], Result], blocks: Iterator[BatchParser], n_threads: int
) -> Iterator[Result]:
    """Map `func` over `blocks`. No thread is started for a single block."""
    first_blocks = list(islice(blocks, 2))
    if len(first_blocks) < 2 or n_threads < 2:
        return map(func, chain(first_blocks, blocks))
    return parallel_map(func, chain(first_blocks, blocks), min(n_threads, _MAX_THREADS))
