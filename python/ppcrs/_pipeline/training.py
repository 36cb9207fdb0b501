"""Fits any classifier on raw columns, and scores the resulting model."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from ppcrs import _native
from ppcrs._columns.encoder import ColumnEncoder
from ppcrs._columns.raw_duplicates import find_raw_duplicates
from ppcrs._columns.time_order import find_time_order
from ppcrs._data.duplicates import drop_duplicates
from ppcrs._data.splits import make_stratified_splits
from ppcrs._data.training_set import read_labels
from ppcrs._io.read_table import LabeledTable
from ppcrs._utils.warnings import suppress_during_validation
from ppcrs.classifiers.compact import CompactClassifier
from ppcrs.model import Model

# No score is reported for fewer test rows.
_MIN_HOLDOUT_ROWS = 4
# The hold-out set is one fold in `_MIN_FOLDS`. It is a smaller fraction of a large table, so that
# it has about `MAX_HOLDOUT_ROWS` distinct rows.
_MIN_FOLDS = 5
MAX_HOLDOUT_ROWS = 20_000


class Score(NamedTuple):
    """The accuracy of a model on test rows. The field names are keys of `ppcrs fit --json`."""

    accuracy: float
    balanced_accuracy: float
    held_out_rows: int
    # The timestamp column, if the test rows were later in time than the training rows.
    time_column: Hashable | None = None


def prepend_column_encoder(
    classifier: Any, encoder: ColumnEncoder, layout: _native.FileLayout
) -> Model:
    """Return a model for raw columns, given a `classifier` fitted on the output of `encoder`."""
    return Model(encoder._prepend_to_model(classifier.model_._core, layout), classifier.n_jobs)


def fit_model(classifier: Any, X: Any, y: Any, layout: _native.FileLayout) -> Model:
    """Fit a clone of `classifier` on the raw columns `X`, and return a model that accepts them."""
    # The table reader has already dropped the id columns and reported them.
    estimator, encoder = clone(classifier), ColumnEncoder(drop_ids=False)
    if isinstance(estimator, CompactClassifier):
        estimator._fit_with_encoder(X, y, None, encoder, layout)._warn_on_accuracy_shortfall()
        return estimator.model_
    estimator.fit(encoder._fit_transform_or_passthrough(X, y), y)
    return prepend_column_encoder(estimator, encoder, layout)


def score_model(model: Model, X: Any, y: Any) -> Score:
    return _score_predictions(model.predict(X) == np.asarray(y), y)


def _score_predictions(is_correct: NDArray[np.bool_], y: Any) -> Score:
    class_ids = read_labels(y, len(y)).class_ids
    recalls = np.bincount(class_ids, is_correct) / np.bincount(class_ids)
    return Score(float(is_correct.mean()), float(recalls.mean()), len(y))


def score_by_refitting(classifier: Any, table: LabeledTable, seed: int) -> Score | None:
    """Estimate the accuracy of `classifier` by fitting it on a part of `table`.

    If `table` is sorted by a timestamp column, each model is tested on rows later than its training
    rows. Otherwise one model is tested on one random stratified fold. Duplicate test rows count
    once. Returns None if too few rows can be tested.
    """
    X, y, layout, _ = table
    labels = read_labels(y, len(y))
    duplicates = find_raw_duplicates(X, labels.class_ids, drop_ids=False)
    time_order = find_time_order(X, labels.class_ids)
    if time_order is not None:
        splits = time_order.split_forward(labels.class_ids)
    else:
        n_distinct_rows = len(drop_duplicates(np.arange(len(y)), duplicates))
        n_folds = max(_MIN_FOLDS, n_distinct_rows // MAX_HOLDOUT_ROWS)
        splits = make_stratified_splits(labels, n_folds, 1, seed, duplicates)
    test_indices_by_split, is_correct_by_split = [], []
    for train_indices, test_indices in splits:
        if len(train_indices) == len(y):
            continue
        with suppress_during_validation():
            try:
                model = fit_model(classifier, X.take(train_indices), y.take(train_indices), layout)
            except ValueError:
                # The caller has fitted `classifier` on all rows, so this split has too few.
                continue
            test_indices = drop_duplicates(test_indices, duplicates)
            predictions = model.predict(X.take(test_indices))
        is_correct_by_split.append(predictions == np.asarray(y.take(test_indices)))
        test_indices_by_split.append(test_indices)
    if sum(map(len, test_indices_by_split)) < _MIN_HOLDOUT_ROWS:
        return None
    score = _score_predictions(
        np.concatenate(is_correct_by_split), y.take(np.concatenate(test_indices_by_split))
    )
    return score._replace(time_column=None if time_order is None else time_order.column)
