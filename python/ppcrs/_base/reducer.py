"""The base of all reducers. It calls the Rust core, and returns results in the input's type."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Tags

from ppcrs import _native
from ppcrs._base.estimator import Estimator
from ppcrs._data.training_set import TrainingSet
from ppcrs._utils.param_validation import check_count, check_n_jobs


class Reducer(Estimator):
    """An editing or condensing method, with the interface of an imbalanced-learn sampler.

    A subclass implements `_build_native_reducer`.
    """

    # True if output vector i replaces input row i, and so keeps that row's pandas index label.
    _replaces_rows: ClassVar[bool] = False

    def __init__(self, *, min_per_class: int = 1, n_jobs: int | None = None) -> None:
        self.min_per_class = min_per_class
        self.n_jobs = n_jobs

    def _build_native_reducer(self, training_set: TrainingSet) -> _native.Reducer:
        """Validate this method's parameters, and resolve those that depend on `training_set`."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any) -> Self:
        """Run :meth:`fit_resample` to set the fitted attributes, and discard its output.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        self : object
            The fitted reducer.
        """
        self.fit_resample(X, y)
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Reduce the training set.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        X_resampled : {ndarray, dataframe} of shape (n_samples_new, n_features)
            The selected rows or the generated prototypes. It is a pandas or Polars frame if ``X``
            is one.
        y_resampled : {ndarray, series} of shape (n_samples_new,)
            Their labels. It is a pandas or Polars object if ``y`` is one.

        Raises
        ------
        ValueError
            If a parameter or the input is invalid, if the input exceeds the method's size limit,
            or if ``min_per_class`` is 0 and the method removes every row.
        """
        table, feature_names, labels = training_set = TrainingSet.from_xy(X, y)
        native_reducer = self._build_native_reducer(training_set)
        min_per_class = check_count("min_per_class", self.min_per_class, 0)
        n_jobs = check_n_jobs(self.n_jobs)
        try:
            reduction = native_reducer.reduce(
                table, feature_names, labels.class_ids, min_per_class, n_jobs
            )
        except ValueError as error:
            raise type(error)(f"{type(self).__name__}: {error}") from None
        self._set_feature_names(X)
        # `label_rows` holds, for each output row, the index of an input row that has its label.
        label_rows = reduction.label_rows
        if len(weights := reduction.weights):
            self.weights_ = weights
        if len(sample_indices := reduction.sample_indices):
            self.sample_indices_ = sample_indices
            return _take_rows(X, sample_indices), _make_labels_like(y, label_rows, sample_indices)
        vectors = reduction.vectors
        index_rows = slice(None) if self._replaces_rows else None
        if table.dtype == np.float32 and abs(vectors).max() <= np.finfo(np.float32).max:
            vectors = vectors.astype(np.float32)
        return (
            _make_table_like(X, vectors, index_rows),
            _make_labels_like(y, label_rows, index_rows),
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "sampler"
        tags.target_tags.required = True
        return tags


class NeighborReducer(Reducer):
    """A reducer whose only method-specific parameter is `n_neighbors`."""

    def __init__(
        self, n_neighbors: int = 3, *, min_per_class: int = 1, n_jobs: int | None = None
    ) -> None:
        self.n_neighbors = n_neighbors
        self.min_per_class = min_per_class
        self.n_jobs = n_jobs

    def _check_n_neighbors(self) -> int:
        return check_count("n_neighbors", self.n_neighbors)


def _take_rows(data: Any, row_indices: NDArray[np.intp]) -> Any:
    """Select rows by position. pandas and Polars objects keep their type; others become arrays."""
    if hasattr(data, "iloc"):
        return data.take(row_indices)
    preserves_type = type(data).__module__.startswith(("pandas", "polars"))
    return (data if preserves_type else np.asarray(data))[row_indices]


def _make_labels_like(
    y: Any, label_rows: NDArray[np.intp], index_rows: NDArray[np.intp] | slice | None
) -> Any:
    """Return the labels of `y` at `label_rows`.

    A pandas result has the index `y.index[index_rows]`, or a range index if `index_rows` is None.
    """
    labels = _take_rows(y, label_rows)
    if hasattr(y, "iloc"):
        return labels.set_axis(range(len(labels)) if index_rows is None else y.index[index_rows])
    return labels.ravel() if isinstance(labels, np.ndarray) else labels


def _make_table_like(X: Any, vectors: NDArray[Any], index_rows: slice | None) -> Any:
    """Return `vectors` as a frame with the columns of `X`, if `X` is a pandas or Polars frame.

    A pandas result has the index `X.index[index_rows]`, or a range index if `index_rows` is None.
    """
    if hasattr(X, "iloc"):
        import pandas as pd

        return pd.DataFrame(vectors, None if index_rows is None else X.index[index_rows], X.columns)
    if type(X).__module__.startswith("polars"):
        return type(X)(vectors, schema=X.columns, orient="row")
    return vectors
