"""Detects Orange's header: a line of names, a line of types and a line of flags."""

import re
from typing import NamedTuple

from ppcrs._columns.reader import TableReader
from ppcrs._io.comments import split_line
from ppcrs._io.dialect import Dialect
from ppcrs._io.header_detection import Row, get_column, is_mostly_numbers
from ppcrs._io.label_column import declare_labels
from ppcrs._io.options import ReadOptions

_NUMERIC_TYPES = {"c", "continuous", "t", "time"}
_STRING_TYPES = {"s", "string", "text"}
_TYPES = {"", "d", "discrete", *_NUMERIC_TYPES, *_STRING_TYPES}
_CLASS_FLAGS = {"c", "class"}
_UNUSED_FLAGS = {"m", "meta", "i", "ignore", "w", "weight"}
# Any of these types and flags identifies an Orange header.
_KEYWORDS = {"continuous", "discrete", "class", "meta"}


class OrangeHeader(NamedTuple):
    """The type and the flags of each column."""

    types: Row
    flags: list[set[str]]
    # The byte offset of the end of the header, where the data start.
    end_offset: int

    def apply(self, reader: TableReader, options: ReadOptions) -> None:
        """Set the categorical, unused and label columns of `reader`."""
        label_indices = []
        for index, (type_name, flags) in enumerate(zip(self.types, self.flags, strict=True)):
            if type_name and type_name not in _NUMERIC_TYPES:
                reader.categorical_indices.add(index)
            if flags & _CLASS_FLAGS:
                label_indices.append(index)
            elif flags & _UNUSED_FLAGS or type_name in _STRING_TYPES:
                reader.unused_indices.add(index)
        declare_labels(reader, label_indices, options)


def find_orange_header(head: bytes, dialect: Dialect, rows: list[Row]) -> OrangeHeader | None:
    """Return the Orange header at the start of `head`, or None. `rows` are its first records."""
    if not (match := re.match(rb".+\n(.*)\n(.*)\n", head)):
        return None
    n_columns, types = len(rows[0]), split_line(match[1].decode(), dialect)
    # The type of a discrete column may be the list of its values.
    if len(types) > n_columns or not all(name in _TYPES or " " in name for name in types):
        return None
    flags = [
        {flag for flag in re.split(r"(?<!\\) +", field) if flag and "=" not in flag}
        for field in split_line(match[2].decode(), dialect)
    ]
    all_flags = set[str]().union(*flags)
    if len(flags) > n_columns or not all_flags <= _CLASS_FLAGS | _UNUSED_FLAGS:
        return None
    # Single letters may be categories in two rows of data, unless a "c" is above numbers.
    if not (
        _KEYWORDS & {*types, *all_flags}
        or any(
            type_name == "c" and is_mostly_numbers(get_column(rows[2:], index))
            for index, type_name in enumerate(types)
        )
    ):
        return None
    types += [""] * (n_columns - len(types))
    flags += [set()] * (n_columns - len(flags))
    return OrangeHeader(types, flags, match.end())
