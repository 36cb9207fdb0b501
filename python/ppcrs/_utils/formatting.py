"""Formats user-supplied text, numbers and tables for display. NaN is displayed as "-"."""

import math
from collections.abc import Collection, Iterable, Sequence
from shutil import get_terminal_size
from textwrap import fill

_MAX_LINE_WIDTH = 100
# The smallest value that rounds to 1.00 at three significant digits.
_ROUNDS_TO_ONE = 0.9995


def escape_unprintable(text: str) -> str:
    """Replace unprintable characters, which could control a terminal, with Python escapes."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def wrap_paragraph(text: str, indent: str = "") -> str:
    """Escape `text` and wrap it to the terminal. `indent` prefixes every line but the first."""
    line_width = min(get_terminal_size((_MAX_LINE_WIDTH, 0)).columns, _MAX_LINE_WIDTH)
    return fill(
        escape_unprintable(text), line_width, subsequent_indent=indent, break_on_hyphens=False
    )


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Return a phrase such as "1 row" or "1,200 rows". `plural` defaults to `noun` plus "s"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_number(value: float) -> str:
    """Format `value` with two significant digits below 1, three below 100, or as an integer."""
    if math.isnan(value):
        return "-"
    return f"{value:,.0f}" if value >= 99.5 else f"{value:#.3g}" if value >= 1 else f"{value:#.2g}"


def format_percent(value: float) -> str:
    """Format `value`, which is already a percentage, with one decimal and no percent sign."""
    return "-" if math.isnan(value) else f"{value:.1f}"


def format_bytes(n_bytes: float) -> str:
    """Format `n_bytes` in B, kB, MB or GB, which are powers of 1,000."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if n_bytes >= _ROUNDS_TO_ONE * scale:
            return f"{format_number(n_bytes / scale)} {unit}"
    return "-" if math.isnan(n_bytes) else f"{n_bytes:.0f} B"


def format_duration(seconds: float) -> str:
    """Format `seconds` in seconds or milliseconds."""
    if math.isnan(seconds):
        return "-"
    if seconds >= _ROUNDS_TO_ONE:
        return f"{format_number(seconds)} s"
    return f"{format_number(1000 * seconds)} ms"


def format_table(rows: Iterable[Sequence[object]], left_aligned: Collection[int] = (0,)) -> str:
    """Format `rows` as a text table, with the first row as its underlined header.

    The columns whose indices are in `left_aligned` are left-aligned, and the others right-aligned.
    """
    text_rows = [[escape_unprintable(str(value)) for value in row] for row in rows]
    column_widths = [max(map(len, column)) for column in zip(*text_rows, strict=True)]
    text_rows.insert(1, ["-" * column_width for column_width in column_widths])

    def pad_text(column_index: int, text: str) -> str:
        justify = str.ljust if column_index in left_aligned else str.rjust
        return justify(text, column_widths[column_index])

    def format_row(row: list[str]) -> str:
        return "  ".join(pad_text(index, text) for index, text in enumerate(row)).rstrip()

    return "\n".join(map(format_row, text_rows))


def format_names(names: Sequence[object], max_count: int = 8) -> str:
    """Quote and join the first `max_count` of `names`, and append the number of omitted names."""
    text = ", ".join(map(repr, names[:max_count]))
    return text if len(names) <= max_count else f"{text} and {len(names) - max_count} more"
