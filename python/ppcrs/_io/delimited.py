"""Opens delimited text: detects its dialect, its comment and title lines and its header."""

from collections.abc import Iterator
from itertools import chain

from ppcrs import _native
from ppcrs._io.comments import count_comments, find_comment_header, split_comments, split_line
from ppcrs._io.dialect import CsvReader, Dialect
from ppcrs._io.header_detection import detect_header, strip_trailing_empty_fields
from ppcrs._io.options import ReadOptions
from ppcrs._io.orange import find_orange_header
from ppcrs._io.stream import MAX_RECORD_BYTES
from ppcrs._utils.formatting import format_names

_SEPARATORS = [",", ";", "\t", "|", " "]
# The separator of a file with one column: a control character that text does not contain.
_NO_SEPARATOR = "\x1f"
# The dialect is detected from about this many bytes, and the header from this many records.
_DIALECT_SAMPLE_BYTES = 30_000
_MAX_HEAD_RECORDS = 100
_MAX_LISTED_TITLES = 3


def open_delimited(source: str, blocks: Iterator[bytes], options: ReadOptions) -> CsvReader:
    """Return a reader for the data rows of `blocks`, which are complete lines in UTF-8."""
    n_skipped_lines = options.skip_rows or 0
    head = _read_head(blocks, n_skipped_lines + _MAX_HEAD_RECORDS)
    head = b"".join(head.split(b"\n", n_skipped_lines)[n_skipped_lines:])
    if not head.strip():
        raise ValueError(
            f"{source} is empty" + (" after the skipped rows" if n_skipped_lines else "")
        )
    comments, body = split_comments(head)
    dialect = Dialect(options.sep) if options.sep else _detect_dialect(source, body, options)
    dialect = dialect._replace(decimal=options.decimal or "")
    if comments and (first_row := split_line(body.partition(b"\n")[0].decode(), dialect)):
        del comments[count_comments(comments, dialect, len(first_row)) :]
    n_skipped_lines += len(comments)
    blocks = dialect.align_to_records(chain([head.split(b"\n", len(comments))[-1]], blocks))
    head = next(blocks)
    try:
        head_records = _native.read_first_records(head, dialect, _MAX_HEAD_RECORDS)
    except _native.ParseError as error:
        line_number = n_skipped_lines + 1 + (error.line_index or 0)
        raise ValueError(f"{source}, line {line_number}: {error.reason}") from None
    if not head_records:
        raise ValueError(f"{source} is empty")

    records = [record.fields for record in head_records]
    end_offsets = [record.end_offset for record in head_records]
    orange_header = None if options.header is False else find_orange_header(head, dialect, records)
    if orange_header:
        n_titles, has_header = 0, True
    elif comment_header := find_comment_header(source, comments, dialect, records, options):
        del comments[comment_header.line_index]
        # This header occupies no bytes of `head`.
        records, end_offsets = [comment_header.names, *records], [0, *end_offsets]
        n_titles, has_header = 0, True
    else:
        n_titles, has_header = detect_header(source, records, options)
    rows = list(map(strip_trailing_empty_fields, records))
    n_leading_rows = n_titles + has_header
    data_lengths = [len(row) for row in rows[n_leading_rows:]]
    # `n_fields` includes the trailing empty fields of the table's first row. `max_length` counts up
    # to the last field that any data row fills.
    n_fields, max_length = len(records[n_titles]), max(data_lengths, default=0)
    names = rows[n_titles] if has_header else []
    if has_header and len(data_lengths) > 1 and set(data_lengths) == {n_fields + 1}:
        # R writes no heading for its row names.
        names = ["", *names]
    names += [""] * ((min(max_length, n_fields) if has_header else max_length) - len(names))

    if orange_header:
        data_offset = orange_header.end_offset
    else:
        data_offset = end_offsets[n_leading_rows - 1] if n_leading_rows else 0
    first_line_number = n_skipped_lines + head.count(b"\n", 0, data_offset) + 1
    data_blocks = chain([head[data_offset:]], blocks)
    reader = CsvReader(source, names, dialect, data_blocks, first_line_number, options.option_style)
    reader.n_blank_columns = 0 if has_header else max(n_fields - max_length, 0)
    if orange_header:
        orange_header.apply(reader, options)
    titles = [line.strip() for line in comments if line.strip()]
    titles += [" ".join(filter(None, row)) for row in rows[:n_titles]]
    if titles:
        reader.notes.append(
            f"passed over {format_names(titles, _MAX_LISTED_TITLES)}, above the table"
        )
    return reader


def _read_head(blocks: Iterator[bytes], n_lines: int) -> bytes:
    """Join leading `blocks` until they have `n_lines` lines or `MAX_RECORD_BYTES` bytes."""
    head = b""
    while (
        head.count(b"\n") < n_lines
        and len(head) < MAX_RECORD_BYTES
        and (block := next(blocks, b""))
    ):
        head += block
    return head


def _detect_dialect(source: str, head: bytes, options: ReadOptions) -> Dialect:
    """Detect the separator and the quote character from the first lines of `head`."""
    sample = head[: head.find(b"\n", _DIALECT_SAMPLE_BYTES) + 1 or None].decode()
    # With one candidate there is nothing to detect, and the detector is slow to import.
    if {character for character in (*_SEPARATORS, *"'\"") if character in sample} == {","}:
        return Dialect(",")
    from clevercsv import Detector

    dialect = Detector().detect(sample, delimiters=_SEPARATORS, method="consistency")
    if dialect is None:
        hint = options.option_style.render("give it with --sep")
        raise ValueError(f"the separator of {source} is ambiguous: {hint}")
    # An apostrophe that opens a field, and does not close it, is not a quote.
    has_single_quotes = dialect.quotechar == "'" and not any(
        line.count("'") % 2 for line in sample.splitlines()
    )
    return Dialect(dialect.delimiter or _NO_SEPARATOR, "'" if has_single_quotes else '"')
