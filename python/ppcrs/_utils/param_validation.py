"""Validation of the parameters that several classes take.

Each function raises `ValueError` for an invalid value, and otherwise returns the value as a
built-in type. `name` is the parameter's name, for the error message.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

# The types of the `levels` and `random_state` parameters.
type Levels = int | Literal["auto", "paper"] | None
type RandomStateLike = int | np.random.RandomState | None


def _is_integer(value: object) -> bool:
    # `int` is tested first, because the check against an abstract class is slow enough to measure
    # in a one-row prediction.
    return type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))


def check_integer(
    name: str, value: Any, min_value: int, max_value: int, max_prefix: str = ""
) -> int:
    """Check that `value` is an integer from `min_value` to `max_value`, inclusive.

    `max_prefix` precedes `max_value` in the message and gives its origin, as in "n_features=".
    """
    if not (_is_integer(value) and min_value <= value <= max_value):
        raise ValueError(
            f"{name} must be an integer from {min_value} to {max_prefix}{max_value}, not {value!r}"
        )
    return int(value)


def check_limit(noun: str, count: int, limit: int) -> None:
    """Check that `count` is at most `limit`. `noun` is the plural of what is counted."""
    if count > limit:
        raise ValueError(f"{count} {noun} is over the limit of {limit}")


def check_count(name: str, value: Any, min_value: int = 1) -> int:
    """Check that `value` is an integer of at least `min_value` that fits in an int64."""
    if not (_is_integer(value) and min_value <= value < 2**63):
        raise ValueError(f"{name} must be an integer of {min_value} or more, not {value!r}")
    return int(value)


def check_count_or_fraction(name: str, value: Any, n_rows: int) -> int:
    """Return `value` as a positive count. A float is a fraction of `n_rows`, rounded up."""
    if isinstance(value, float | np.floating) and 0 < value <= 1:
        # The decimal representation is used, so that 0.07 of 100 rows is 7 and not 8.
        return math.ceil(Fraction(str(value)) * n_rows)
    if not (_is_integer(value) and 1 <= value < 2**63):
        raise ValueError(
            f"{name} must be an integer of 1 or more, or a fraction above 0.0 and up to 1.0, "
            f"not {value!r}"
        )
    return int(value)


def check_fraction(name: str, value: Any, allow_one: bool = True) -> float:
    """Check that `value` is a real number in [0, 1], or in [0, 1) if `allow_one` is false."""
    is_real: bool = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_real and (0 <= value < 1 or (allow_one and value == 1))):
        upper_bound = "1" if allow_one else "under 1"
        raise ValueError(f"{name} must be a number from 0 to {upper_bound}, not {value!r}")
    return float(value)


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> str:
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_n_jobs(n_jobs: Any) -> int | None:
    if n_jobs is not None and not (_is_integer(n_jobs) and 0 < abs(n_jobs) < 2**31):
        raise ValueError(f"n_jobs must be None or an integer other than 0, not {n_jobs!r}")
    return None if n_jobs is None else int(n_jobs)


def check_levels(levels: Any) -> int | str | None:
    if _is_integer(levels) and 2 <= levels <= 16:
        return int(levels)
    if levels is None or (isinstance(levels, str) and levels in ("auto", "paper")):
        return levels
    raise ValueError(
        f"levels must be 'auto', 'paper', None or an integer from 2 to 16, not {levels!r}"
    )


def check_blocks(partition: Any, n_features: int) -> list[list[int]]:
    """Return `partition` as a list of blocks, each a list of feature indices below `n_features`.

    The Rust core checks that every feature is in exactly one block.
    """
    blocks = list(partition) if isinstance(partition, Iterable) else [partition]
    if not all(isinstance(block, Iterable) for block in blocks):
        raise ValueError("a partition is a list of blocks of features, such as [[0, 2], [1]]")
    name = "each feature of the partition"
    return [[check_integer(name, index, 0, n_features - 1) for index in block] for block in blocks]
