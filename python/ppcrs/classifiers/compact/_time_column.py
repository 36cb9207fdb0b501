"""Decides whether the timestamp column that a table is sorted by should be a feature.

Adjacent rows of a time series are correlated, so a model can fit them by their date alone, and then
fail on later rows. The column is therefore used only if it improves the validation score.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from ppcrs._columns.encoder import ColumnEncoder
from ppcrs._columns.time_order import TimeOrder
from ppcrs._data.labels import EncodedLabels
from ppcrs._data.sampling import sample_randomly
from ppcrs._data.splits import Split, make_stratified_splits
from ppcrs._native_types import AppearanceIds
from ppcrs.classifiers.learned import LearnedPrototypeClassifier
from ppcrs.classifiers.neighbors import KNeighborsClassifier

# The column is used if it gains this much on either kind of split. Shuffled splits overstate the
# gain, but they detect a change that is too recent for the forward splits.
_MIN_FORWARD_GAIN, _MIN_SHUFFLED_GAIN = 0.01, 0.03
_MAX_ROWS_PER_SIDE = 10_000
# The parameters of the small models that are compared.
_N_NEIGHBORS, _N_PROTOTYPES, _N_COMPONENTS, _MAX_ITER = 9, 32, 8, 320


def is_time_column_useful(
    encoder: ColumnEncoder,
    X: Any,
    labels: EncodedLabels,
    time_order: TimeOrder,
    seed: int,
    n_jobs: int | None,
) -> bool:
    """Return whether small models of `X` score higher with the column of `time_order`."""
    encoders = encoder, clone(encoder).set_params(ignore=[time_order.column_index])
    forward_splits = time_order.split_forward(labels.class_ids)
    shuffled_splits = make_stratified_splits(labels, 5, 1, seed)
    for splits, min_gain in (
        (shuffled_splits, _MIN_SHUFFLED_GAIN),
        (forward_splits, _MIN_FORWARD_GAIN),
    ):
        splits = [(_subsample_rows(train), _subsample_rows(test)) for train, test in splits]
        try:
            score_with_column, score_without_column = [
                _score_encoder(variant, X, labels.appearance_ids, splits, seed, n_jobs)
                for variant in encoders
            ]
        except ValueError:
            # The table has no other usable column, or k-NN rejects the scale of its features.
            return True
        if score_with_column - score_without_column >= min_gain:
            return True
    return False


def _subsample_rows(row_indices: NDArray[np.intp]) -> NDArray[np.intp]:
    # The sample is random because a stride could alias with a daily or weekly period.
    return np.sort(sample_randomly(row_indices, _MAX_ROWS_PER_SIDE, np.random.RandomState(0)))


def _score_encoder(
    encoder: ColumnEncoder,
    X: Any,
    appearance_ids: AppearanceIds,
    splits: list[Split],
    seed: int,
    n_jobs: int | None,
) -> float:
    """Return the best model's mean of accuracy and balanced accuracy over all test rows."""
    predictions = []
    for train, test in splits:
        train_features, test_features = encoder._encode_split(X, appearance_ids, train, test)
        n_neighbors = min(_N_NEIGHBORS, len(train))
        models = [
            KNeighborsClassifier(n_neighbors, standardize=True, n_jobs=n_jobs),
            KNeighborsClassifier(n_neighbors, n_jobs=n_jobs),
            LearnedPrototypeClassifier(
                _N_PROTOTYPES,
                n_components=_N_COMPONENTS,
                max_iter=_MAX_ITER,
                random_state=seed,
                n_jobs=n_jobs,
            ),
        ]
        fitted_models = (model.fit(train_features, appearance_ids[train]) for model in models)
        predictions.append([model.predict(test_features) for model in fitted_models])
    expected = appearance_ids[np.concatenate([test for _, test in splits])]
    _, inverse, class_sizes = np.unique(expected, return_inverse=True, return_counts=True)
    row_weights = (1 / len(expected) + 1 / (len(class_sizes) * class_sizes[inverse])) / 2
    return float(((np.hstack(predictions) == expected) * row_weights).sum(axis=1).max())
