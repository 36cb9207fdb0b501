"""The text format of the fields of a column that is parsed to numbers."""

import re
from typing import Literal, NamedTuple, Self

from ppcrs import _native

MICROSECONDS_PER_SECOND = 1e6
# The key in a pandas frame's `attrs` under which `read_table` records the file's field formats.
ATTRS_KEY = "ppcrs"

_DAY_DIRECTIVE, _MONTH_DIRECTIVE = re.compile("%-?[de]"), re.compile("%-?m|%D")


class FieldFormat(NamedTuple):
    """How the fields of one column are written.

    An amount is money or a percentage. Dates and durations are parsed as seconds.
    """

    kind: Literal["number", "boolean", "amount", "duration", "date"] = "number"
    # For amounts: the currency or "%", and the decimal separator. The separator is "" for money
    # with at most two decimals, which may have either.
    unit: str = ""
    decimal: str = ""
    # For dates: "dmy", "mdy" or "ymd" if the order of day, month and year is known, and a strptime
    # pattern if there is one.
    order: str = ""
    pattern: str = ""
    # For dates: timestamps with an offset are converted to this offset, in seconds east of UTC.
    utc_offset: int | None = None

    @classmethod
    def from_parser(cls, parser: _native.FieldParser) -> Self:
        view = parser.format
        return cls(view.kind, view.unit, view.decimal, view.order, view.pattern, view.utc_offset)

    def with_pattern(self, pattern: str) -> Self:
        """Return the format for `pattern`, whose order also applies to dates in other spellings."""
        day, month = _DAY_DIRECTIVE.search(pattern), _MONTH_DIRECTIVE.search(pattern)
        order = ""
        if month and not pattern.startswith(("%Y", "%y")):
            order = "dmy" if day and day.start() < month.start() else "mdy"
        return self._replace(order=order, pattern=pattern)


NUMBER, DATE, DURATION = FieldFormat(), FieldFormat("date"), FieldFormat("duration")
