"""Finds the duplicates among raw rows, whose values may be text, dates or missing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ppcrs._columns.encoder import infer_columns
from ppcrs._columns.frames import has_only_numeric_dtypes
from ppcrs._data.arrays import as_table
from ppcrs._data.duplicates import Duplicates, find_duplicates

# A sparse matrix with more elements than this is not made dense.
_MAX_DENSE_VALUES = 1 << 24


def find_raw_duplicates(
    X: Any, class_ids: NDArray[Any], drop_ids: bool = True
) -> Duplicates | None:
    """Apply `find_duplicates` to an `X` of any type. Return None too if `X` is not a table.

    `class_ids` may be in either class numbering. With `drop_ids`, the id columns of a frame are
    not compared.
    """
    if sparse.issparse(X):
        return _find_sparse_duplicates(X, class_ids)
    try:
        reader, columns, id_indices = infer_columns(X, drop_ids, warns=False)
    except TypeError, ValueError:
        return None
    is_numeric = not id_indices and has_only_numeric_dtypes(reader.table)
    table = as_table(reader.table) if is_numeric else columns.drop_columns(id_indices).to_array()
    return find_duplicates(table, class_ids)


def _find_sparse_duplicates(X: Any, class_ids: NDArray[Any]) -> Duplicates | None:
    """Compare the rows of `X`, or a random projection of them if it is too large to make dense."""
    if X.shape[0] * X.shape[1] <= _MAX_DENSE_VALUES:
        return find_duplicates(as_table(X.toarray()), class_ids)
    projection = np.random.RandomState(0).normal(size=(X.shape[1], 2))
    return find_duplicates(X.tocsr().sorted_indices() @ projection, class_ids)
