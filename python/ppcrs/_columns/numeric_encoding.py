"""Fits the encoding of a column of numbers, amounts, durations or dates."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from ppcrs._columns.field_format import NUMBER, FieldFormat
from ppcrs._native_types import AppearanceIds

SECONDS_PER_DAY = 86_400
# The p-value below which a column counts as related to the label.
SIGNIFICANCE_LEVEL = 1e-3
# From this fraction of missing values on, a column has an indicator regardless of the labels,
# because its missing values may matter only together with another column.
_COMMON_MISSING_FRACTION = 0.2
# The rounding error that a fill value may have, relative to half the range of its column.
_FILL_VALUE_TOLERANCE = 1e-5

# Returns the appearance id of each row, or None if there are no class labels.
AppearanceIdsGetter = Callable[[], AppearanceIds | None]


class Calendar(NamedTuple):
    """The training range of a date column in seconds, and the date parts that are features."""

    start: int
    span: int
    has_hour: bool
    has_weekday: bool
    has_month: bool


class NumericEncoding(NamedTuple):
    """How a numeric column is parsed, and which features it has besides its value."""

    field_format: FieldFormat = NUMBER
    # None unless the column holds dates.
    calendar: Calendar | None = None
    has_missing_indicator: bool = False


class NumericFit(NamedTuple):
    """The result of fitting one numeric column."""

    encoding: NumericEncoding
    # The replacement for a missing value. For a date, it counts from the calendar's start.
    fill_value: float
    # Half the difference between the maximum and the minimum, which cannot overflow.
    half_range: float


def fit_numeric_encoding(
    column: NDArray[Any], field_format: FieldFormat, get_appearance_ids: AppearanceIdsGetter
) -> NumericFit:
    """Fit the fill value of `column`, which is its median, its missing indicator and its calendar.

    `get_appearance_ids` is called only if the labels are needed to decide on the indicator.
    """
    values = np.array(column, np.float64)
    is_missing = np.isnan(values)
    present = np.sort(values[~is_missing])
    is_date = field_format.kind == "date"
    if not len(present):
        calendar = Calendar(0, 0, False, False, False) if is_date else None
        return NumericFit(NumericEncoding(field_format, calendar), 0.0, 0.0)
    low, high = present[(len(present) - 1) // 2], present[len(present) // 2]
    fill_value = low if low == high else low / 2 + high / 2
    half_range, has_indicator = present[-1] / 2 - present[0] / 2, False
    if len(present) < len(values):
        has_indicator = _is_missing_informative(is_missing, get_appearance_ids)
        is_constant = not half_range and not is_date
        if is_constant and (fill_value == 1 or (fill_value == 0 and has_indicator)):
            # A check box is 1 or missing. Missing is the other truth value, and needs no indicator.
            fill_value, has_indicator = 1 - fill_value, False
    calendar = _fit_calendar(present) if is_date else None
    encoding = NumericEncoding(field_format, calendar, has_indicator)
    return NumericFit(encoding, fill_value - (calendar.start if calendar else 0), half_range)


def round_fill_values(fits: list[NumericFit]) -> NDArray[np.float64]:
    """Return the fill values of `fits`, rounded to float32 if every error is within tolerance.

    Rounded values take half the space in a model file.
    """
    pairs = [(fit.fill_value, fit.half_range) for fit in fits]
    fill_values, half_ranges = np.reshape(pairs, (-1, 2)).T
    with np.errstate(over="ignore"):
        rounded = fill_values.astype(np.float32).astype(np.float64)
    is_accurate = (abs(rounded - fill_values) <= _FILL_VALUE_TOLERANCE * half_ranges).all()
    return np.asarray(rounded if is_accurate else fill_values)


def _is_missing_informative(
    is_missing: NDArray[np.bool_], get_appearance_ids: AppearanceIdsGetter
) -> bool:
    """Return whether missing values are common, or depend on the class by a chi-squared test."""
    fraction = is_missing.mean()
    if fraction >= _COMMON_MISSING_FRACTION:
        return True
    if (appearance_ids := get_appearance_ids()) is None or not appearance_ids.any():
        return False
    expected = np.bincount(appearance_ids) * fraction
    residuals = np.bincount(appearance_ids, is_missing) - expected
    # Yates's correction keeps one missing value in a rare class from being significant.
    statistic = (np.maximum(abs(residuals) - 0.5, 0) ** 2 / (expected * (1 - fraction))).sum()
    return bool(chdtrc(len(expected) - 1, statistic) < SIGNIFICANCE_LEVEL)


def _fit_calendar(sorted_seconds: NDArray[np.float64]) -> Calendar:
    """Return the range of `sorted_seconds`, with a feature for each date part that varies."""
    days, seconds_of_day = np.divmod(sorted_seconds, SECONDS_PER_DAY)
    days = np.unique(days).astype(np.int64)
    months = days.view("M8[D]").astype("M8[M]").view(np.int64)
    start = math.floor(sorted_seconds[0])
    has_hour, has_weekday, has_month = (
        bool(np.ptp(date_part)) for date_part in (seconds_of_day, days % 7, months % 12)
    )
    return Calendar(start, math.ceil(sorted_seconds[-1]) - start, has_hour, has_weekday, has_month)
