"""Handles the comment lines above a table, one of which may hold its column names."""

import re
from contextlib import suppress
from typing import NamedTuple

from ppcrs import _native
from ppcrs._io.dialect import Dialect
from ppcrs._io.header_detection import (
    HeaderInfo,
    Row,
    detect_header,
    has_number,
    strip_trailing_empty_fields,
)
from ppcrs._io.options import ReadOptions

_COMMENT_LINES = re.compile(rb"(?:\s*+(?:#|%|//).*\n)*+")
# The comment marker that is removed from a header. "# of rooms" and "% fat" are column names.
_HEADER_PREFIX = re.compile(r"^(?:#+(?! of )|//) *")
# A comment marker that may instead be the start of a field.
_MARKER_IN_FIELD = re.compile(r"(?:#|%|//)[^\s#%/]")


class CommentHeader(NamedTuple):
    # The index of the header among the comment lines.
    line_index: int
    names: Row


def split_comments(head: bytes) -> tuple[list[str], bytes]:
    """Return the leading lines that are comments or blank, and the remaining text.

    If nothing would remain, no line is taken for a comment.
    """
    end = match.end() if (match := _COMMENT_LINES.match(head)) else 0
    if not head[end:].strip():
        return [], head
    return head[:end].decode().split("\n")[:-1], head[end:]


def split_line(line: str, dialect: Dialect) -> Row:
    """Return the fields of `line`. There are none if it is blank or has an unclosed quote."""
    with suppress(_native.ParseError):
        for record in _native.read_first_records(line.encode(), dialect, 1):
            return record.fields
    return []


def count_comments(lines: list[str], dialect: Dialect, n_fields: int) -> int:
    """Return how many `lines` precede the first record of `n_fields` fields, such as `#N/A,2,x`."""
    for index, line in enumerate(lines):
        fields = split_line(line, dialect)
        if _MARKER_IN_FIELD.match(line) and len(fields) == n_fields and has_number(fields[1:]):
            return index
    return len(lines)


def find_comment_header(
    source: str, lines: list[str], dialect: Dialect, rows: list[Row], options: ReadOptions
) -> CommentHeader | None:
    """Return the last of the comment `lines` that has a name for each column, as numpy writes it.

    The result is None if `rows`, the records below the comments, have a header themselves.
    """
    if not lines or options.header is False:
        return None
    # These options have the expected names, but leave the header and the titles to be detected.
    name_options = ReadOptions(feature_names=options.feature_names, keep=options.mentioned_names)
    try:
        if detect_header(source, rows, name_options).has_header:
            return None
    except ValueError:
        # Row 1 is ambiguous. Only a comment that is not prose, such as `#id,kind`, overrides it.
        if lines[-1].startswith(("# ", "// ")) or not lines[-1].strip():
            return None
    min_length = max(len(strip_trailing_empty_fields(row)) for row in rows)
    valid_lengths = range(min_length, max(map(len, rows)) + 1)
    known_names = {name.lower() for name in (*options.mentioned_names, *options.feature_names)}
    for index, line in reversed(list(enumerate(lines))):
        verbatim = strip_trailing_empty_fields(split_line(line, dialect))
        unprefixed = _HEADER_PREFIX.sub("", line.lstrip())
        # numpy does not apply its delimiter to the header.
        candidates = [
            strip_trailing_empty_fields(split_line(unprefixed, variant))
            for variant in (dialect, dialect._replace(separator=","))
        ]
        is_known = bool(verbatim) and verbatim[0].lower() in known_names
        for names in [verbatim] if is_known else [*candidates, verbatim]:
            if (
                len(names) in valid_lengths
                and names[0]
                and _is_header_row(source, names, rows, options)
            ):
                return CommentHeader(index, names)
    return None


def _is_header_row(source: str, names: Row, rows: list[Row], options: ReadOptions) -> bool:
    """Return whether the fields `names` of a comment are a header for `rows`.

    A comment with numbers may be a record that was commented out, so it must pass `detect_header`.
    """
    if not has_number(names):
        return True
    try:
        header_info = detect_header(source, [names, *rows], options)
    except ValueError:
        return False
    return header_info == HeaderInfo(n_titles=0, has_header=True)
