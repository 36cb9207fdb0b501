"""Prints messages and formats JSON and CSV.

Text from the user's files is escaped, so that a terminal does not interpret it as control
sequences and a spreadsheet does not evaluate it as a formula.
"""

import json
import math
import re
import sys
from typing import Any

from ppcrs._utils.formatting import escape_unprintable

# A signed number, with any digit grouping, currency symbol or percent sign. It needs no formula
# escaping, because it cannot call a function or refer to a spreadsheet cell.
_SIGNED_NUMBER = re.compile(
    r"[-+][$€£¥]?(\d+([ ,.]\d+)*[.,]?|[.,]\d+)(e[-+]?\d+)?( ?[%$€£¥])?", re.IGNORECASE | re.ASCII
)
# This searches many fields at once, each preceded by a NUL. It matches if `escape_csv_field` may
# change a non-empty one.
_NEEDS_ESCAPING = re.compile('[,;\t"\r\n]|\0 *[-=+@]')


def print_stdout(message: object) -> None:
    """Print `message` to stdout as one line, with control characters escaped."""
    print(escape_unprintable(str(message)), flush=True)


def print_stderr(message: object) -> None:
    """Like `print_stdout`, but to stderr, for when stdout is reserved for results."""
    print(escape_unprintable(str(message)), file=sys.stderr)


def format_json(value: Any) -> str:
    """Serialize `value` as strict JSON. NaN and infinity become null, and unknown types strings."""
    return json.dumps(_replace_non_finite(value), default=str, allow_nan=False)


def _replace_non_finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_replace_non_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def escape_json_strings(strings: list[str]) -> list[str]:
    return list(map(json.dumps, strings))


def escape_csv_fields(fields: list[str]) -> list[str]:
    """Apply `escape_csv_field` to each of `fields`, except that an empty field stays unquoted."""
    if not _NEEDS_ESCAPING.search("\0".join(["", *fields])):
        return fields
    return [field and escape_csv_field(field) for field in fields]


def _escape_formula(field: str) -> str:
    """Prefix `field` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    is_formula = field.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{field}" if is_formula and not _SIGNED_NUMBER.fullmatch(field) else field


def escape_csv_field(field: str) -> str:
    """Escape any formula in `field`, and quote it if it is empty or has a special character.

    Semicolons and tabs are quoted too. A spreadsheet in another locale would otherwise split the
    field there, and could evaluate the second part as a formula.
    """
    field = _escape_formula(field)
    return '"' + field.replace('"', '""') + '"' if re.search('[,;\t"\r\n]|^$', field) else field
