"""Tunes k-NN inside each training fold. The baseline and the method strings share the result."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn import neighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ppcrs._columns.encoder import ColumnEncoder
from ppcrs._columns.time_order import SELECTION_START_FRACTION, TimeOrder
from ppcrs._data.arrays import as_table
from ppcrs._data.duplicates import Duplicates, drop_duplicates
from ppcrs._data.labels import encode_labels
from ppcrs._data.sampling import sample_by_stride
from ppcrs._data.splits import make_stratified_splits, make_user_splits
from ppcrs._method_spec import parse_last_step_params, parse_method, set_default_seed
from ppcrs._native_types import ClassIds
from ppcrs._utils.progress import ProgressCounter
from ppcrs.classifiers.compact import CompactClassifier
from ppcrs.classifiers.neighbors import N_NEIGHBORS_GRID, KNeighborsClassifier
from ppcrs.evaluation._cross_validation import CrossValidator

_N_INNER_FOLDS = 5
# Each inner fold is scored on at most this many rows.
_MAX_VALIDATION_ROWS = 2000


class KnnParams(NamedTuple):
    """The k-NN parameters that were selected on one training fold."""

    n_neighbors: int = 1
    standardize: bool = True
    # Whether `X` is a frame, whose columns a `ColumnEncoder` must turn into numbers.
    needs_encoding: bool = False

    def make_classifier(self, method: str, seed: int) -> Any:
        """Build the classifier of the method string `method`, with these parameters as defaults.

        `n_neighbors` applies only to `KNeighborsClassifier`. `CompactClassifier` gets no encoder,
        because it encodes raw columns itself.
        """
        estimator = set_default_seed(parse_method(method), seed)
        user_params = parse_last_step_params(method)
        if "standardize" in estimator.get_params(deep=False) and "standardize" not in user_params:
            estimator.set_params(standardize=self.standardize)
        if isinstance(estimator, KNeighborsClassifier) and "n_neighbors" not in user_params:
            estimator.set_params(n_neighbors=self.n_neighbors)
        if isinstance(estimator, CompactClassifier):
            return estimator
        return self._prepend_encoder(estimator)

    def make_baseline(self) -> Any:
        """Build scikit-learn's k-NN classifier with these parameters."""
        knn = neighbors.KNeighborsClassifier(self.n_neighbors)
        return self._prepend_encoder(
            make_pipeline(StandardScaler(), knn) if self.standardize else knn
        )

    def _prepend_encoder(self, estimator: Any) -> Any:
        if self.needs_encoding:
            return make_pipeline(ColumnEncoder(drop_ids=False), estimator)
        return estimator


def tune_knn(validator: CrossValidator, seed: int) -> list[KnnParams]:
    """Select `KnnParams` for each split of `validator`, from its training rows only.

    `validator.X` must be a frame, or a numeric array with no missing values.
    """
    knn_params, needs_encoding = [], not isinstance(validator.X, np.ndarray)
    groups, duplicates, time_order = validator.groups, validator.duplicates, validator.time_order
    with ProgressCounter("tuning k-NN", len(validator.splits)) as progress:
        for train_indices, _ in validator.splits:
            X = validator.X.take(train_indices) if needs_encoding else validator.X[train_indices]
            class_ids = validator.labels.class_ids[train_indices]
            if needs_encoding:
                X = ColumnEncoder(drop_ids=False).fit_transform(X, class_ids)
            params = _select_knn_params(
                as_table(X),
                class_ids,
                None if groups is None else groups[train_indices],
                seed,
                None if duplicates is None else duplicates.take_rows(train_indices),
                None if time_order is None else time_order.take_rows(train_indices),
            )
            knn_params.append(params._replace(needs_encoding=needs_encoding))
            progress.advance(1)
    return knn_params


def _select_knn_params(
    X: NDArray[Any],
    class_ids: ClassIds,
    groups: Any,
    seed: int,
    duplicates: Duplicates | None = None,
    time_order: TimeOrder | None = None,
) -> KnnParams:
    """Return the `n_neighbors` and `standardize` that are most accurate on inner folds of `X`.

    A tie goes to standardization, and then to the smaller `n_neighbors`.
    """
    n_groups = _N_INNER_FOLDS if groups is None else len(np.unique(groups))
    if n_groups < 2:
        return KnnParams()
    n_rows = len(class_ids)
    n_distinct = len(drop_duplicates(np.arange(n_rows), duplicates))
    splits = (
        []
        if time_order is None
        else time_order.split_forward(class_ids, _N_INNER_FOLDS, SELECTION_START_FRACTION)
    )
    if not splits:
        n_folds = min(n_groups, _N_INNER_FOLDS)
        if groups is None:
            labels = encode_labels(class_ids)
            splits = make_stratified_splits(labels, n_folds, n_folds, seed, duplicates)
        else:
            splits = make_user_splits(n_folds, X, class_ids, groups)
        # Only as many splits are used as it takes to validate on `_MAX_VALIDATION_ROWS` rows.
        splits = splits[: 1 + _N_INNER_FOLDS * _MAX_VALIDATION_ROWS // n_distinct]
    # To reach k distinct neighbors, k is multiplied by the mean multiplicity of a row.
    k_values = [k if k == 1 else round(k * n_rows / n_distinct) for k in N_NEIGHBORS_GRID]
    k_values = [k for k in k_values if all(k <= len(train_indices) for train_indices, _ in splits)]
    correct_counts = {
        KnnParams(k, standardize): 0 for standardize in (True, False) for k in k_values
    }
    for train_indices, test_indices in splits:
        test_indices = drop_duplicates(test_indices, duplicates)
        test_indices = sample_by_stride(test_indices, _MAX_VALIDATION_ROWS)
        X_train, y_train = X[train_indices], class_ids[train_indices]
        classifiers = [KNeighborsClassifier(1, standardize=True).fit(X_train, y_train)]
        # k-NN rejects unstandardized features of an extreme magnitude.
        with suppress(ValueError):
            classifiers.append(KNeighborsClassifier(1).fit(X_train, y_train))
        for classifier in classifiers:
            for k in k_values:
                predictions = classifier.set_params(n_neighbors=k).predict(X[test_indices])
                n_correct = int((predictions == class_ids[test_indices]).sum())
                correct_counts[KnnParams(k, classifier.standardize)] += n_correct
    return max(correct_counts, key=correct_counts.__getitem__)
