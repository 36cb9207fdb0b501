"""Pairs each partition of a Dask collection with the labels of its rows."""

import zlib
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ppcrs._out_of_core.dask_shuffle import (
    count_shuffle_outputs,
    has_disk_shuffle,
    order_disk_shuffles,
)

_ALIGNMENT_HINT = "Pass one data frame as X, and the name of its label column as y"


def is_dask_frame(X: Any) -> bool:
    return dask.is_dask_collection(X) and hasattr(X, "columns")


def pair_partitions(X: Any, y: Any) -> list[tuple[Any, Any]]:
    """Return the delayed features and labels of each partition of `X`.

    If `X` is an array, it must have one chunk along its columns. `y` is as in `ppcrs.dask.fit`.
    """
    if is_dask_frame(X) and np.isscalar(y):
        if y not in X.columns:
            raise ValueError(f"X has no column {y!r}")
        frames = order_disk_shuffles(X.to_delayed())
        return [(frame.drop(columns=y), frame[y]) for frame in frames]
    if np.isscalar(y) or getattr(y, "ndim", 1) != 1:
        raise ValueError("y must have a label for each row, or name a column of a data frame")
    if not dask.is_dask_collection(y):
        y = da.from_array(np.asarray(y), chunks=-1)

    # If X and y were optimized separately, each would get a copy of a step that they share, and the
    # copies could order or partition the rows differently.
    can_optimize = not _has_shared_reordering_step(X, y)
    features, labels = (_split_partitions(collection, can_optimize) for collection in (X, y))
    _check_shuffles(features, labels, isinstance(X, da.Array) or isinstance(y, da.Array))
    features, labels = order_disk_shuffles(features), order_disk_shuffles(labels)
    # Dask's conversion to an array would turn nullable and categorical numbers into objects, with a
    # warning.
    labels = [dask.delayed(np.asarray)(partition) for partition in labels]

    # Labels are matched by position, as in an in-memory fit, because index values may repeat and
    # the partition boundaries of X and y may differ.
    row_counts, label_counts = dask.compute(_count_rows(X, features), _count_rows(y, labels))
    if sum(row_counts) != sum(label_counts):
        raise ValueError(f"X has {sum(row_counts)} rows, but y has {sum(label_counts)} labels")
    if row_counts != label_counts:
        chunks = [
            da.from_delayed(partition, (count,), object)
            for partition, count in zip(labels, label_counts, strict=True)
        ]
        labels = da.concatenate(chunks).rechunk((row_counts,)).to_delayed(optimize_graph=False)
    return list(zip(features, labels, strict=True))


def sort_partitions(pairs: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """Sort the rows of each pair of features and labels by a hash of their values."""
    return [tuple(dask.delayed(_sort_rows, nout=2)(X, y)) for X, y in pairs]


def _sort_rows(X: Any, y: Any) -> tuple[Any, Any]:
    order = np.lexsort([_hash_rows(y), _hash_rows(X)])
    return X.take(order, axis=0), y.take(order, axis=0)


def _hash_rows(rows: Any) -> NDArray[Any]:
    return pd.util.hash_pandas_object(pd.DataFrame(rows), index=False).to_numpy()


def _has_shared_reordering_step(X: Any, y: Any) -> bool:
    """Return whether `X` and `y` have a common ancestor that could change the order of the rows."""
    if isinstance(X, da.Array) and isinstance(y, da.Array):
        return not X.dask.layers.keys().isdisjoint(y.dask.layers)
    if isinstance(X, da.Array) or isinstance(y, da.Array):
        return False
    from dask.dataframe.dask_expr._expr import Elemwise, Filter
    from dask.dataframe.dask_expr.io import FromPandas
    from dask.dataframe.dask_expr.io.parquet import ReadParquet

    label_step_names = {step._name for step in y.expr.walk()}
    return any(
        step._name in label_step_names
        and not isinstance(step, Elemwise | Filter | FromPandas | ReadParquet)
        for step in X.expr.walk()
    )


def _split_partitions(collection: Any, can_optimize: bool) -> list[Any]:
    """Return one delayed object for each partition of `collection`."""
    if not isinstance(collection, da.Array):
        return list(collection.to_delayed(optimize_graph=can_optimize))
    # The array optimizer would fuse and rename the tasks of a disk shuffle.
    can_optimize = can_optimize and not count_shuffle_outputs(collection.dask)
    return list(collection.to_delayed(optimize_graph=can_optimize).ravel())


def _count_rows(collection: Any, partitions: list[Any]) -> tuple[Any, ...]:
    """Return the row count of each partition. The counts are delayed unless Dask knows them."""
    if isinstance(collection, da.Array) and not np.isnan(collection.shape[0]):
        return tuple(collection.chunks[0])
    return tuple(map(dask.delayed(len), partitions))


def _check_shuffles(features: list[Any], labels: list[Any], has_array: bool) -> None:
    """Raise `ValueError` if shuffles leave `features` and `labels` in unrelated row orders."""
    feature_counts, label_counts = (
        count_shuffle_outputs(partitions[0].dask) for partitions in (features, labels)
    )
    if has_array and feature_counts and label_counts and feature_counts != label_counts:
        raise ValueError(
            f"Dask shuffles X into {sorted(feature_counts)} partitions and y into "
            f"{sorted(label_counts)}, so their rows are not in the same order. {_ALIGNMENT_HINT}"
        )
    for name, partitions, counterpart_counts in (
        ("X", features, label_counts),
        ("y", labels, feature_counts),
    ):
        if not counterpart_counts and _depends_on_shuffle_order(partitions):
            raise ValueError(
                f"{name} comes from a shuffle that orders its rows differently in each "
                f"computation, so X and y cannot be matched by position. {_ALIGNMENT_HINT}"
            )


def _depends_on_shuffle_order(partitions: list[Any]) -> bool:
    """Return whether the row order of `partitions` depends on the task order of a disk shuffle.

    It does not if a later step, such as a sort, defines the order. To find out, this computes
    `partitions` with two opposite task orders.
    """
    if not has_disk_shuffle(partitions[0].dask):
        return False
    ascending, descending = (
        dask.compute(
            *map(dask.delayed(_hash_partition), order_disk_shuffles(partitions, direction))
        )
        for direction in (1, -1)
    )
    return bool(ascending != descending)


def _hash_partition(rows: Any) -> int:
    return zlib.crc32(_hash_rows(rows).data)
