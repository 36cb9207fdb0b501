"""Converts array-likes and data frames to arrays that the Rust core reads without a copy.

The conversion does not check that the values are finite. The core does so as it reads them.
"""

from collections import Counter
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._utils.formatting import format_names
from ppcrs._utils.param_validation import check_limit

# The dtypes that the core reads in place.
_ZERO_COPY_DTYPES = frozenset(map(np.dtype, ["f8", "f4", "u1", "i8", "i4", "i2", "i1", "u2"]))


class NotANumberError(ValueError, TypeError):
    """A non-numeric value in `X`. It is also a `TypeError`, because scikit-learn raises that."""


def wrap_frame(X: Any) -> Any:
    """Give an Arrow-compatible frame, such as a pyarrow table, the interface of Polars.

    Any other `X`, including a pandas or Polars frame, is returned unchanged.
    """
    if not hasattr(X, "__arrow_c_stream__") or hasattr(X, "iloc") or hasattr(X, "to_numpy"):
        return X
    import narwhals

    frame = narwhals.from_native(X, eager_only=True, pass_through=True)
    # narwhals does not wrap a record batch, which converts to a table through the Arrow interface.
    return narwhals.from_arrow(X, backend="pyarrow") if frame is X else frame


def as_native_frame(X: Any) -> Any:
    """Return `X` as a type whose column names scikit-learn can read."""
    return X if (frame := wrap_frame(X)) is X else frame.to_native()


def get_column_labels(X: Any) -> list[Any]:
    """Return the column labels of the frame `X`, whatever their type, or [] for an array."""
    # The `columns` attribute of a pyarrow table holds its arrays, not its labels.
    columns = getattr(X, "columns" if hasattr(X, "iloc") else "column_names", None)
    columns = getattr(X, "columns", []) if columns is None else columns
    # Iterating over a pandas index takes longer than a one-row prediction, and `tolist` does not.
    return columns.tolist() if hasattr(columns, "tolist") else list(columns)


def get_feature_names(X: Any) -> list[str]:
    """Return the column names of `X`, or [] for an array or if a column label is not a string.

    Raises `ValueError` if a name occurs more than once.
    """
    names = get_column_labels(X)
    if not all(isinstance(name, str) for name in names):
        return []
    if len(set(names)) < len(names):
        duplicate_names = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"X has more than one column named {format_names(duplicate_names)}")
    return names


def _check_size_limits(shape: tuple[int, ...]) -> None:
    # The limits are compared inline first, because two more function calls would be measurable in
    # a one-row prediction.
    if len(shape) == 2 and (shape[0] > _native.MAX_ROWS or shape[1] > _native.MAX_FEATURES):
        check_limit("rows", shape[0], _native.MAX_ROWS)
        check_limit("features", shape[1], _native.MAX_FEATURES)


def check_shape(table: Any) -> None:
    """Raise `ValueError` unless `table` is two-dimensional and not empty."""
    if len(table.shape) != 2:
        raise ValueError(
            f"Expected a 2D array, got a {len(table.shape)}D array instead. Reshape your data with "
            "X.reshape(-1, 1) if it has one feature, or X.reshape(1, -1) if it is one row."
        )
    if 0 in table.shape:
        empty_axis = "feature" if len(table) else "sample"
        raise ValueError(
            f"X is empty: found 0 {empty_axis}(s) (shape={table.shape}) while a minimum of 1 is "
            "required."
        )


def as_table(X: Any) -> NDArray[Any]:
    """Return `X` as a non-empty 2D array of real numbers, copied only if the core requires it."""
    table = X if type(X) is np.ndarray else as_array(X)
    check_shape(table)
    _check_size_limits(table.shape)
    if table.dtype in _ZERO_COPY_DTYPES and table.flags.aligned:
        return table
    if table.dtype.kind == "c":
        raise ValueError("Complex data not supported: X must hold real numbers")
    if table.dtype.kind in "mMV":
        raise ValueError(f"X must hold real numbers, not {table.dtype}")
    try:
        return table.astype(np.uint8 if table.dtype.kind == "b" else np.float64)
    except TypeError, ValueError, OverflowError:
        _check_values_are_numeric(table, get_feature_names(X))
        raise


def check_finite(table: NDArray[Any], feature_names: list[str]) -> None:
    """Raise `ValueError`, with the row and the column, if `table` contains NaN or infinity.

    Call this before passing only a part of `table` to the core, which would miss an invalid value
    or report its position in that part.
    """
    _native.check_finite(table, feature_names)


def as_array(X: Any) -> NDArray[Any]:
    """Return `X` as an array of any dtype and shape, with NaN for masked values."""
    if hasattr(X, "iloc") and X.ndim == 2:
        return _convert_pandas_frame(X)
    if hasattr(X, "nnz"):
        raise TypeError("Sparse input is not supported: pass X.toarray() if it fits in memory")
    if isinstance(X, str | PathLike):
        raise ValueError("X must be a table, not a path: read it with ppcrs.datasets.read_table")
    _check_size_limits(getattr(X := wrap_frame(X), "shape", ()))
    if isinstance(X, np.ndarray):
        mask = getattr(X, "mask", None)
        return np.asarray(X) if mask is None else np.where(mask, np.nan, np.asarray(X))
    for name, dtype in getattr(X, "schema", {}).items() if hasattr(X, "to_numpy") else ():
        if dtype.is_temporal():
            raise ValueError(f"X must hold real numbers, but column {name!r} is {dtype}")
    try:
        return np.asarray(X)
    except ValueError as error:
        raise ValueError(f"The rows of X must all have the same length: {error}") from None


def _convert_pandas_frame(frame: Any) -> NDArray[Any]:
    # For one row, trying the default conversion is faster than reading `frame.dtypes`.
    if len(frame) == 1 and (row := np.asarray(frame.to_numpy())).dtype in _ZERO_COPY_DTYPES:
        return row
    _check_size_limits(frame.shape)
    dtypes = set(frame.dtypes.to_numpy())
    if len(dtypes) == 1 and dtypes <= _ZERO_COPY_DTYPES:
        return np.asarray(frame.to_numpy())
    # Without an explicit dtype, pandas boxes every value of a frame with a bool or nullable column.
    is_real = all(dtype.kind in "biuf" for dtype in dtypes)
    return np.asarray(frame.to_numpy(dtype=np.float64 if is_real else object, na_value=np.nan))


def _check_values_are_numeric(table: NDArray[Any], feature_names: list[str]) -> None:
    """Raise `NotANumberError` for the first value of `table` that does not convert to a float."""
    for (row_index, column_index), value in np.ndenumerate(table):
        try:
            np.float64(value if value is None else float(value))
        except (TypeError, ValueError, OverflowError) as error:
            column = repr(feature_names[column_index]) if feature_names else column_index
            raise NotANumberError(
                f"X must hold real numbers, but not at row {row_index}, column {column}: {error}"
            ) from None
