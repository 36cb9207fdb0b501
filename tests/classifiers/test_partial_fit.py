"""Tests of `partial_fit` in `PPCClassifier` and `LearnedPrototypeClassifier`."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.base import clone

import ppcrs
from ppcrs import LearnedPrototypeClassifier, PPCClassifier
from tests.helpers import make_blobs, make_irregular_features

REPLAY_CAPACITY_TARGET = "ppcrs.classifiers.learned._replay_buffer._CAPACITY_RANGE"

parametrize_classifier = pytest.mark.parametrize(
    "make_classifier",
    [
        lambda: PPCClassifier(5, random_state=0),
        lambda: LearnedPrototypeClassifier(max_iter=200, random_state=0),
    ],
    ids=["ppc", "learned"],
)


def fit_in_batches(classifier, X, y, split_indices, **fit_params):
    """Split the rows at `split_indices`, and call `partial_fit` on each nonempty batch."""
    for row_indices in filter(len, np.split(np.arange(len(y)), split_indices)):
        classifier.partial_fit(X[row_indices], y[row_indices], **fit_params)
    return classifier


@given(
    st.lists(st.integers(0, 90), max_size=6).map(sorted),
    st.sampled_from(
        [
            None,
            [[0, 3], [1, 2, 4]],
            {"c": [[0], [1, 2, 3, 4]], "a": [range(5)], "b": [[4, 2], [0, 1, 3]]},
        ]
    ),
    st.sampled_from(["sum", "vote"]),
    st.booleans(),
)
def test_ppc_partial_fit_equals_fit_for_any_batching(split_indices, partition, fusion, is_sorted):
    X, y = make_blobs(90)
    # Later batches introduce new classes, and levels that exceed 4 bits.
    X[80:], y = 30 * X[80:], np.array(list("cab"))[np.sort(y) if is_sorted else y]
    params = {"levels": None, "partition": partition, "fusion": fusion, "random_state": 0}
    expected = PPCClassifier(5, **params).fit(X, y)
    actual = fit_in_batches(PPCClassifier(5, **params), X, y, split_indices)
    assert actual.model_.to_bytes() == expected.model_.to_bytes()
    assert actual.orderings_ == expected.orderings_


def test_ppc_partial_fit_resumes_after_fit_predict_and_pickle():
    (X, y), classifier = make_blobs(), PPCClassifier(5, levels=None, random_state=0)
    classifier.fit(X[:100], y[:100]).partial_fit(X[100:200], y[100:200]).predict(X)
    classifier = pickle.loads(pickle.dumps(classifier)).partial_fit(X[200:], y[200:])
    expected = PPCClassifier(5, levels=None, random_state=0).fit(X, y)
    assert classifier.model_.to_bytes() == expected.model_.to_bytes()


def test_ppc_partial_fit_builds_model_lazily_and_caches_result():
    classifier = fit_in_batches(PPCClassifier(), *make_blobs(), [100, 200])
    assert "model_" not in vars(classifier)
    assert classifier.model_ is classifier.model_


def test_ppc_partial_fit_takes_levels_and_blocks_from_first_batch():
    (X, y), params = make_blobs(), {"n_blocks": 2, "levels": "paper", "random_state": 0}
    first_batch_classifier = PPCClassifier(3, **params).fit(X[:100], y[:100])
    classifier = fit_in_batches(PPCClassifier(3, **params), X, y, [100])
    assert classifier.orderings_ == first_batch_classifier.orderings_
    levels = ppcrs.trees.Discretizer("paper").fit(X[:100]).transform(X)
    assert_array_equal(classifier.approximate_neighbors(X).patterns, levels)


@parametrize_classifier
def test_declared_but_unseen_class_has_zero_probability_column(make_classifier):
    X, y = make_blobs()
    classifier = make_classifier().partial_fit(X[y != 1], y[y != 1], classes=[2, 1, 0])
    probabilities = classifier.predict_proba(X)
    assert (classifier.classes_.tolist(), probabilities[:, 1].max()) == ([0, 1, 2], 0)
    assert_array_equal(probabilities.argmax(axis=1), classifier.predict(X))
    assert 1 in classifier.partial_fit(X[y == 1], y[y == 1]).predict(X)


@parametrize_classifier
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"y": np.full(300, 7)}, "not in classes: 7"),
        ({"y": np.full(300, "a")}, "two types"),
        ({"classes": [0, 1]}, "the same as in the first call"),
        ({"X": np.full((300, 5), np.nan)}, "NaN at row 0"),
        ({"X": np.zeros((300, 4))}, "4 features"),
    ],
)
def test_rejected_batch_leaves_classifier_unchanged(make_classifier, overrides, message):
    X, y = make_blobs()
    classifier, control = (make_classifier().partial_fit(X, y, classes=[0, 1, 2]) for _ in range(2))
    with pytest.raises(ValueError, match=message):
        classifier.partial_fit(**{"X": X, "y": y} | overrides)
    expected = control.partial_fit(X, y).model_.to_bytes()
    assert classifier.partial_fit(X, y).model_.to_bytes() == expected


@pytest.mark.slow
@pytest.mark.parametrize("is_sorted", [False, True])
def test_learned_partial_fit_is_accurate_on_stream_longer_than_replay_buffer(
    monkeypatch, is_sorted
):
    monkeypatch.setattr(REPLAY_CAPACITY_TARGET, (400, 400))
    (X, y), test_set = (ppcrs.datasets.load("digits", split) for split in ("train", "test"))
    row_indices = np.tile(np.argsort(y) if is_sorted else np.arange(len(y)), 3)
    classifier = LearnedPrototypeClassifier(60, standardize=False, random_state=0)
    fit_in_batches(classifier, X[row_indices], y[row_indices], range(100, len(row_indices), 100))
    assert classifier.score(*test_set) > 0.96
    assert len(classifier._replay_buffer.rows.table) < 800


def test_learned_partial_fit_resumes_after_fit_but_rejects_new_class():
    (X, y), test_set = (ppcrs.datasets.load("digits", split) for split in ("train", "test"))
    classifier = LearnedPrototypeClassifier(30, random_state=0).fit(X[:60], y[:60])
    initial_accuracy = classifier.score(*test_set)
    for _ in range(20):
        classifier.partial_fit(X, y)
    assert classifier.score(*test_set) > initial_accuracy + 0.05
    with pytest.raises(ValueError, match="new class"):
        classifier.partial_fit(X[:1], [10])


@pytest.mark.parametrize("first_method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    "params",
    [{"bits": 2, "n_knots": 8}, {"n_components": 3, "projection_bits": 4, "max_features": 5}],
    ids=["knots", "projected"],
)
def test_learned_partial_fit_after_pickling_equals_partial_fit_without(params, first_method):
    X, y = make_irregular_features(1400)
    # The last feature is constant in the first batch only.
    X[400:, -1] += y[400:]
    classifier = LearnedPrototypeClassifier(9, max_iter=80, random_state=0, **params)
    getattr(classifier, first_method)(X[:400], y[:400])
    for rows in np.split(np.arange(400, 1400), [100, 200, 900]):
        previous_bytes, restored = (
            classifier.model_.to_bytes(),
            pickle.loads(pickle.dumps(classifier)),
        )
        for estimator in (classifier, restored):
            estimator.partial_fit(X[rows], y[rows])
        assert restored.model_.to_bytes() == classifier.model_.to_bytes() != previous_bytes
        assert_array_equal(restored.feature_importances_, classifier.feature_importances_)


def test_learned_partial_fit_after_fit_keeps_selected_features_and_file_size():
    X, y = make_blobs(900, 20)
    classifier = LearnedPrototypeClassifier(9, max_features=4, max_iter=80, random_state=0)
    classifier.fit(X[:300], y[:300])
    is_used, n_bytes = classifier.feature_importances_ > 0, classifier.model_.nbytes
    fit_in_batches(classifier, X[300:], y[300:], [1, 300])
    assert_array_equal(classifier.feature_importances_ > 0, is_used)
    assert classifier.feature_importances_.sum() == pytest.approx(1)
    assert (is_used.sum(), classifier.model_.nbytes) == (4, n_bytes)


def test_partial_fit_on_shallow_copy_leaves_original_unchanged():
    (X, y), original = make_blobs(), PPCClassifier(3, levels=None)
    copy.copy(original.partial_fit(X[:9], y[:9])).partial_fit(X, y)
    assert original.model_.describe()["stored patterns"] == 9


def test_ppc_partial_fit_rejects_single_row_first_batch_when_fitting_levels():
    with pytest.raises(ValueError, match="pass a larger first batch, or levels=None"):
        PPCClassifier().partial_fit([[1, 2]], [0])


@parametrize_classifier
def test_partial_fit_accepts_float_and_datetime_labels_in_any_batch_size(make_classifier):
    X, y = make_blobs(40)
    classifier = fit_in_batches(make_classifier(), X, y + 0.5, [30, 31, 32])
    assert classifier.classes_.tolist() == [0.5, 1.5, 2.5]
    dates = y.astype("M8[D]")
    classifier = make_classifier().partial_fit(X, dates).partial_fit(X, dates.astype("M8[ns]"))
    assert len(classifier.classes_) == 3


def test_partial_fit_class_weight_applies_to_entire_stream():
    rng = np.random.default_rng(0)
    y = np.r_[np.arange(1000) % 2, rng.random(20_000) < 0.02]
    X = rng.normal(size=(len(y), 1)) + 1.5 * y[:, None]
    classifier = LearnedPrototypeClassifier(8, class_weight="balanced", random_state=0)
    fit_in_batches(classifier, X, y, range(1000, len(y), 1000))
    assert classifier.score(X[y == 1], y[y == 1]) > 0.65
    # `class_weight` may name a label that has not occurred yet.
    assert LearnedPrototypeClassifier(class_weight={9: 5}).partial_fit(X[:99], y[:99]).n_iter_


def make_step_dataset(n_rows, step, seed, offset=5.0):
    """Return two classes that differ by `step` in feature 0. The other features are noise."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(n_rows, 4)), rng.integers(2, size=n_rows)
    # A nonzero step moves both classes away from `offset`, where rows with step 0 have both labels.
    X[:, 0] = offset + step * (y + 1)
    return X, y


@pytest.mark.parametrize(
    "estimator",
    [
        PPCClassifier(random_state=0),
        LearnedPrototypeClassifier(16, max_iter=800, random_state=0),
        LearnedPrototypeClassifier(16, n_components=2, max_iter=800, random_state=0),
    ],
    ids=repr,
)
@pytest.mark.parametrize("first_method", ["fit", "partial_fit"])
@pytest.mark.parametrize(("offset", "step"), [(5.0, 0.01), (1e6, 1e-3), (0.0, 1e4)])
def test_partial_fit_learns_initially_constant_feature(
    monkeypatch, estimator, first_method, offset, step
):
    # The first 4000 rows fill the replay buffer, so that a doubling of the row count no longer
    # restarts the training.
    monkeypatch.setattr(REPLAY_CAPACITY_TARGET, (2000, 2000))
    classifier = getattr(clone(estimator), first_method)(*make_step_dataset(4000, 0, 0, offset))
    fit_in_batches(classifier, *make_step_dataset(8000, step, 1, offset), range(500, 8000, 500))
    assert classifier.score(*make_step_dataset(1000, step, 2, offset)) > 0.97


def test_ppc_refit_from_buffer_equals_fit_on_all_rows():
    (X, y), (X_next, y_next) = make_step_dataset(900, 0, 0), make_step_dataset(300, 0.01, 1)
    classifier = PPCClassifier(5, n_blocks=2, random_state=0)
    expected = clone(classifier).fit(np.r_[X, X_next], np.r_[y, y_next]).model_.to_bytes()
    fit_in_batches(classifier, X, y, [300, 600])
    # Neither the caller's arrays nor a copy of the classifier alias the refit buffer.
    X[:] = 0
    copy.copy(classifier).partial_fit(X, y)
    assert classifier.partial_fit(X_next, y_next).model_.to_bytes() == expected


def test_ppc_refit_buffer_is_bounded_while_feature_is_constant(monkeypatch):
    monkeypatch.setattr("ppcrs._data.sampling._SAMPLE_SIZE_RANGE", (500, 500))
    classifier, split_indices = PPCClassifier(random_state=0), range(250, 8000, 250)
    fit_in_batches(classifier, *make_step_dataset(8000, 0, 0), split_indices)
    assert classifier._refit_buffer.stored_row_count < 1100
    fit_in_batches(classifier, *make_step_dataset(8000, 0.01, 1), split_indices)
    assert classifier.score(*make_step_dataset(1000, 0.01, 2)) > 0.97
    assert PPCClassifier().partial_fit(*make_blobs())._refit_buffer is None
