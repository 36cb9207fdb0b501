"""Translates Java's SimpleDateFormat patterns, which ARFF uses, to strftime formats."""

import re

# For each pattern letter, the directives for 1, 2, ... repeats. The last applies to any more.
_DIRECTIVES = {
    "y": "YyY",
    "Y": "YyY",
    "M": "mmbB",
    "L": "mmbB",
    "d": "d",
    "D": "j",
    "E": "aaaA",
    "u": "u",
    "a": "p",
    "H": "H",
    "h": "I",
    "m": "M",
    "s": "S",
    "S": "f",
    "z": "Z",
    "Z": "z",
    "X": "z",
}


def translate_date_pattern(pattern: str) -> str:
    """Return the strftime format that is equivalent to the SimpleDateFormat `pattern`.

    Raises ValueError for a pattern letter that strftime has no directive for.
    """

    def translate_token(match: re.Match[str]) -> str:
        token, letter = match[0], match[1]
        if not letter:
            literal = token if token in ("''", "%") else token[1:-1]
            return literal.replace("''", "'").replace("%", "%%")
        if not (directives := _DIRECTIVES.get(letter)):
            raise ValueError(f"{token!r} in the date pattern {pattern!r} is not supported")
        return "%" + directives[min(len(token), len(directives)) - 1]

    return re.sub(r"([A-Za-z])\1*|''|'(?:[^']|'')*'|%", translate_token, pattern)
