"""Fitting and prediction on Dask arrays and data frames. This module needs the extra ``[dask]``.

Tasks run on the current client or, if there is none, on Dask's threaded scheduler.
"""

import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._out_of_core.executor import PartitionedData
from ppcrs._out_of_core.fit import check_supports_out_of_core, fit_out_of_core
from ppcrs._out_of_core.scan import PartitionChangedError
from ppcrs._pipeline.conversion import pipeline_to_model
from ppcrs.model import Model

if not (find_spec("dask") and find_spec("distributed")):
    raise ImportError("ppcrs.dask needs Dask, which comes with ppcrs's extra [dask]")

import dask
import dask.array as da
from distributed import get_client

from ppcrs._out_of_core.dask_alignment import is_dask_frame, pair_partitions, sort_partitions

__all__ = ["fit", "predict"]


def fit(estimator: Any, X: Any, y: Any) -> Any:
    """Fit ``estimator`` out of core, by map-reduce passes over the partitions of ``X``.

    ``X`` need not fit in memory. It is computed once for each pass, and each partition must have
    the same rows each time, in any order. Persist it if it is expensive to compute.

    With ``PrototypeClassifier``, a class that has fewer prototypes than the ``min_per_class`` of
    Hart or FCNN gets its first ``min_per_class`` rows as prototypes. An in-memory fit restores the
    rows nearest the class mean instead.

    Parameters
    ----------
    estimator : PPCClassifier, LearnedPrototypeClassifier or PrototypeClassifier
        The estimator, which is fitted in place. The reducers of a ``PrototypeClassifier`` must be
        Hart or FCNN, alone or after Wilson or AllKNN.
    X : Dask array or data frame of shape (n_samples, n_features)
        The training rows.
    y : Dask array, Dask series or ndarray of shape (n_samples,), or a column name of ``X``
        The class labels. They are matched to the rows by position, also after a shuffle of both.
        A column name avoids a pass that counts the rows.

    Returns
    -------
    estimator : object
        The fitted ``estimator``.

    Raises
    ------
    ValueError
        If ``estimator`` does not support out-of-core fitting, if ``X`` and ``y`` cannot be aligned,
        or if the rows of a partition change between passes.

    Examples
    --------
    >>> import dask.array as da, ppcrs
    >>> X, y = (da.from_array(part, chunks=50) for part in ppcrs.datasets.load("iris"))
    >>> fitted = ppcrs.dask.fit(ppcrs.PPCClassifier(random_state=0), X, y)
    >>> ppcrs.dask.predict(fitted, X)[::50].compute().tolist()
    [0, 1, 2]
    """
    check_supports_out_of_core(estimator)
    partitions = pair_partitions(X if is_dask_frame(X) else _merge_column_chunks(X), y)
    with suppress(PartitionChangedError):
        return fit_out_of_core(estimator, DaskPartitionedData(partitions))
    # The passes identify a row by its position, so a row order that varies must be normalized.
    return fit_out_of_core(estimator, DaskPartitionedData(sort_partitions(partitions)))


def predict(model: Any, X: Any) -> Any:
    """Predict the class label of each row of ``X``, lazily.

    Parameters
    ----------
    model : ppcrs.Model, or any estimator that :func:`ppcrs.save` accepts
        The fitted model. It is one task of the graph, so each worker receives it once.
    X : Dask array or data frame of shape (n_samples, n_features)
        The rows to classify.

    Returns
    -------
    y_pred : Dask array or series of shape (n_samples,)
        The predicted labels: an array if ``X`` is an array, and a series if it is a data frame.

    Examples
    --------
    >>> import dask.array as da, ppcrs
    >>> fitted = ppcrs.KNeighborsClassifier(1).fit([[0], [9]], ["low", "high"])
    >>> ppcrs.dask.predict(fitted, da.arange(4, 6, chunks=1)[:, None]).compute().tolist()
    ['low', 'high']
    """
    model = model if isinstance(model, Model) else pipeline_to_model(model)
    # The serialized model is the cheapest form to send, and its hash is the key of the task.
    delayed_model = dask.delayed(_load_for_partitions, pure=True)(model.to_bytes())
    if is_dask_frame(X):
        if model._feature_names and set(model._feature_names) <= set(X.columns):
            # Without this projection, Dask's optimizer shuffles separately for the predictions and
            # for another column of X that they are compared with, in two different row orders.
            X = X[model._feature_names]
        return X.map_partitions(_predict_frame, delayed_model, meta=_predict_frame(X._meta, model))
    X = _merge_column_chunks(X)
    return X.map_blocks(_predict_rows, delayed_model, drop_axis=1, meta=model.classes_[:0])


def _load_for_partitions(data: bytes) -> Model:
    """Deserialize a model that reads dates in the same day and month order in every partition."""
    model = Model.from_bytes(data)
    if model._input_stage is not None:
        model._input_stage.keeps_date_order = True
    return model


def _predict_rows(rows: Any, model: Model) -> NDArray[Any]:
    """Predict one partition, which may be empty."""
    return model.predict(rows) if len(rows) else model.classes_[:0]


def _predict_frame(frame: pd.DataFrame, model: Model) -> "pd.Series[Any]":  # noqa: UP037 (Dask reads it)
    labels = _predict_rows(frame, model)
    # Without an explicit dtype, pandas would infer a different one for an empty partition.
    return pd.Series(
        labels, frame.index, object if labels.dtype.kind in "OU" else None, "prediction"
    )


def _merge_column_chunks(X: Any) -> Any:
    """Validate that `X` is a 2D Dask array, and rechunk it so that each chunk has all columns."""
    if not isinstance(X, da.Array) or X.ndim != 2:
        raise ValueError(f"X must be a Dask data frame or 2D Dask array, not {type(X).__name__}")
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


class DaskPartitionedData(PartitionedData):
    """Pairs of delayed features and labels, whose tasks run on Dask's current scheduler."""

    verifies_checksums = True

    def __init__(self, partitions: list[tuple[Any, Any]]) -> None:
        self._partitions = partitions
        try:
            self.n_workers = max(sum(get_client().nthreads().values()), 1)
        except ValueError:
            # There is no client, so the threaded scheduler runs the tasks.
            self.n_workers = _native.count_threads(None)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return iter(self._partitions)

    def make_task(self, func: Callable[..., Any]) -> Any:
        return dask.delayed(func)

    def broadcast(self, value: Any) -> Any:
        # The value is part of the graph, not scattered, so that it survives the loss of any worker.
        return dask.delayed(pickle.loads)(pickle.dumps(value))

    def compute(self, *futures: Any) -> tuple[Any, ...]:
        return tuple(dask.compute(*futures))
