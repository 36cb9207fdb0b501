"""Column access and data types, for arrays and for the data frames of any library."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppcrs._columns.field_format import DATE, DURATION, MICROSECONDS_PER_SECOND, FieldFormat


def is_frame(X: Any) -> bool:
    return hasattr(X, "shape") and hasattr(X, "columns")


def get_column(table: Any, column_index: int) -> Any:
    return table.iloc[:, column_index] if hasattr(table, "iloc") else table[:, column_index]


def get_dtypes(table: Any) -> list[Any]:
    """Return the data type of each column of a frame, or the one type of an array."""
    if not is_frame(table):
        return [table.dtype]
    return list(table.dtypes if hasattr(table, "iloc") else table.schema.values())


def is_numeric(dtype: Any) -> bool:
    """Return whether a numpy, pandas, Polars or narwhals `dtype` is numeric or boolean."""
    if hasattr(dtype, "is_numeric"):
        return bool(dtype.is_numeric() or type(dtype).__name__ == "Boolean")
    # Complex numbers are included, so that `as_table` raises its error for them.
    return dtype.kind in "biufc"


def is_categorical(dtype: Any) -> bool:
    return type(dtype).__name__ in ("CategoricalDtype", "Categorical", "Enum")


def has_only_numeric_dtypes(table: Any) -> bool:
    """Return whether every column of an array or a frame has a numeric type."""
    return all(map(is_numeric, set(get_dtypes(table))))


def get_temporal_format(dtype: Any) -> FieldFormat | None:
    """Return the format for a date or duration type, and None for any other."""
    if hasattr(dtype, "is_numeric"):
        return {"Date": DATE, "Datetime": DATE, "Duration": DURATION}.get(type(dtype).__name__)
    return {"M": DATE, "m": DURATION}.get(dtype.kind)


def find_utc_offset(column: Any) -> int | None:
    """Return the minimum UTC offset of a date column in seconds, or None without a time zone."""
    if not _has_time_zone(column.dtype):
        return None
    offsets = read_seconds(column, None) - read_seconds(column, 0)
    return None if np.isnan(offsets).all() else round(float(np.nanmin(offsets)))


def read_seconds(column: Any, utc_offset: int | None) -> NDArray[np.float64]:
    """Return a date or duration column in seconds, with NaN for a missing value.

    A column with a time zone is converted to `utc_offset`, or to its local time if that is None.
    """
    offset_seconds = 0
    if _has_time_zone(column.dtype):
        is_pandas = hasattr(column, "iloc")
        if utc_offset is not None:
            offset_seconds = utc_offset
            column = (column.dt.tz_convert if is_pandas else column.dt.convert_time_zone)("UTC")
        column = (column.dt.tz_localize if is_pandas else column.dt.replace_time_zone)(None)
    dtype = "M8[us]" if get_temporal_format(column.dtype) == DATE else "m8[us]"
    if hasattr(column, "iloc"):
        values = column.astype(dtype).to_numpy()
    else:
        values = (column.to_numpy() if hasattr(column, "to_numpy") else column).astype(dtype)
    microseconds = values.view(np.int64) + round(offset_seconds * MICROSECONDS_PER_SECOND)
    seconds: NDArray[np.float64] = microseconds / MICROSECONDS_PER_SECOND
    seconds[np.isnat(values)] = np.nan
    return seconds


def _has_time_zone(dtype: Any) -> bool:
    dtype = getattr(dtype, "pyarrow_dtype", dtype)
    return getattr(dtype, "tz", None) is not None or getattr(dtype, "time_zone", None) is not None
