"""Inputs that cause bugs in other libraries, tested on each classifier and reducer concerned.

tests/search/test_search.py tests the same inputs on each index and metric.
"""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import ppcrs
from ppcrs import baselines, condensing, trees
from ppcrs.search import ALGORITHMS, METRICS
from tests.helpers import CLASSIFIERS
from tests.reducers.registry import REDUCERS, make_seeded_reducer

parametrize_classifier = pytest.mark.parametrize(
    "make_classifier", CLASSIFIERS.values(), ids=CLASSIFIERS
)
parametrize_reducer = pytest.mark.parametrize(
    "reducer_class", REDUCERS, ids=lambda cls: cls.__name__
)
parametrize_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)


def predict_label_set(classifier, X, y, queries):
    """Fit `classifier`, and return the set of labels that it and its reloaded model predict."""
    model = ppcrs.Model.from_bytes(classifier.fit(X, y).model_.to_bytes())
    return set(
        np.r_[classifier.predict(queries), model.predict(queries), model.predict(queries[:1])]
    )


@pytest.mark.parametrize(
    "classifier",
    [
        ppcrs.SyntheticNeighborsClassifier(1, standardize=False),
        *(ppcrs.KNeighborsClassifier(1, algorithm=name) for name in ALGORITHMS),
        *(ppcrs.NCNClassifier(1, algorithm=name) for name in ALGORITHMS),
        *(ppcrs.PrototypeClassifier([], standardize=False, algorithm=name) for name in ALGORITHMS),
    ],
    ids=lambda classifier: type(classifier).__name__,
)
class TestExactNearestNeighborClassifiers:
    @pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i8", "u1"])
    def test_distance_tie_is_broken_by_lower_row_index(self, classifier, dtype):
        X = np.c_[99:-1:-1].astype(dtype)
        assert predict_label_set(classifier, X, np.arange(100), [[49.5]]) == {49}

    @pytest.mark.slow
    @pytest.mark.parametrize(("dtype", "offset"), [("f8", 1.7e9), ("i4", 1.7e9), ("f4", 1e5)])
    def test_large_offset_causes_no_cancellation_at_any_batch_size(self, classifier, dtype, offset):
        X, queries = np.array([[offset], [offset + 3]], dtype), np.full((130_000, 1), offset + 2)
        assert predict_label_set(classifier, X, [0, 1], queries.astype(dtype)) == {1}


@parametrize_classifier
@pytest.mark.parametrize(("dtype", "offset"), [("f8", 1.7e9), ("f4", 1e5)])
def test_large_feature_offset_does_not_change_predictions(make_classifier, dtype, offset):
    X, y = (offset + np.c_[[0, 3] * 10]).astype(dtype), [0, 1] * 10
    queries = np.full((130_000, 1), offset + 2.5, dtype)
    assert predict_label_set(make_classifier(), X, y, queries) == {1}


@parametrize_algorithm
@pytest.mark.parametrize("metric", ["cosine", "hamming"])
def test_cosine_and_hamming_metrics_handle_duplicates_and_zero_distances(algorithm, metric):
    X, y = [[1, 0], [1, 0], [5, 1], [5, 2]], list("aabb")
    classifier = ppcrs.KNeighborsClassifier(
        4, weights="distance", algorithm=algorithm, metric=metric
    )
    assert classifier.fit(X, y).predict_proba([[1, 0]]).tolist() == [[1, 0]]
    assert classifier.kneighbors(None, 1)[1].ravel().tolist() == [1, 0, 3, 2]
    X_duplicates = [(7, value) for value in range(40)] + [(7, 0)] * 40
    neighbor_indices = classifier.fit(X_duplicates, [0] * 80).radius_neighbors([[7, 0]], 0)[1][0]
    assert neighbor_indices.tolist() == [0, *range(40, 80)]


@parametrize_algorithm
@pytest.mark.parametrize("classifier_class", [ppcrs.KNeighborsClassifier, ppcrs.NCNClassifier])
def test_leave_one_out_excludes_query_row_but_not_its_duplicate(classifier_class, algorithm):
    classifier = classifier_class(1, algorithm=algorithm).fit(np.c_[[0, 0, 5]], list("abc"))
    assert classifier.predict(None).tolist() == list("baa")
    with pytest.raises(ValueError, match=r"n_neighbors = 3 .* n_samples = 2"):
        classifier_class(3, algorithm=algorithm).fit(np.c_[[0, 1]], [0, 1])


@pytest.mark.parametrize("reducer_class", [condensing.Hart, condensing.FCNN, condensing.Consistent])
@pytest.mark.parametrize("dtype", ["f8", "f4", "u1"])
def test_consistent_subset_classifies_every_training_row_correctly(reducer_class, dtype):
    X, y = np.c_[[0, 1, 2, 9, 10, 11, 30, 100]].astype(dtype), list("aaaabbbc")
    assert ppcrs.PrototypeClassifier([reducer_class()]).fit(X, y).predict(X).tolist() == y


@parametrize_reducer
def test_reducer_retains_every_class(reducer_class):
    _, labels = make_seeded_reducer(reducer_class).fit_resample(np.c_[0:5], list("ababa"))
    assert set(labels) == {"a", "b"}


@parametrize_reducer
def test_reducer_returns_same_rows_for_string_and_integer_labels(reducer_class):
    X, y = np.c_[[0, 1, 2, 3, 4, 2.4]], np.array([0, 0, 0, 0, 0, 1])
    classes = np.array(["a", "b"])
    integer_result, string_result = (
        make_seeded_reducer(reducer_class).fit_resample(X, labels) for labels in (y, classes[y])
    )
    assert_array_equal(string_result[0], integer_result[0])
    assert_array_equal(string_result[1], classes[integer_result[1]])


@pytest.mark.parametrize("name", [name for name in CLASSIFIERS if name != "nqc"])
def test_classifier_fits_two_points_with_100000_duplicates_each(name):
    y = np.arange(200_000) // 100_000
    assert predict_label_set(CLASSIFIERS[name](), np.c_[y + 3], y, [[3.2]]) == {0}


def test_pc_tree_counts_100000_duplicate_rows():
    X = np.c_[[3, 4]].repeat(100_000, axis=0)
    assert trees.PCTree(X).patterns() == {(3,): 100_000, (4,): 100_000}


@pytest.mark.parametrize(
    "estimator",
    [
        *(ppcrs.NearestNeighbors(1, algorithm=name) for name in ALGORITHMS),
        *(ppcrs.NearestNeighbors(1, metric=name) for name in METRICS),
        baselines.VotingCondensedClassifier(random_state=0),
        baselines.FeatureProjectionClassifier(),
        trees.Discretizer(),
    ],
    ids=repr,
)
class TestSearchBaselineAndDiscretizerInput:
    """The estimators that neither test_input.py nor tests/reducers/test_reducers.py covers."""

    def test_fit_rejects_nan_and_empty_input(self, estimator):
        with pytest.raises(ValueError, match="NaN at row 0, column 0"):
            estimator.fit(np.c_[[np.nan, 0, 5]], [0, 1, 1])
        with pytest.raises(ValueError, match="X is empty"):
            estimator.fit(np.zeros((0, 2)), [])

    def test_results_do_not_depend_on_memory_layout(self, estimator):
        X = np.array([[0.0, 9], [9, 1]])
        method_names = ("kneighbors", "predict_proba", "transform")
        method_name = next(name for name in method_names if hasattr(estimator, name))
        expected = getattr(estimator.fit(X, [0, 1]), method_name)(X)
        for X_variant in (np.asfortranarray(X), X.repeat(2, axis=1)[:, ::2], pd.DataFrame(X)):
            assert_array_equal(getattr(estimator.fit(X_variant, [0, 1]), method_name)(X), expected)
            assert_array_equal(getattr(estimator.fit(X, [0, 1]), method_name)(X_variant), expected)


@parametrize_algorithm
def test_index_stores_small_integers_without_upcasting(algorithm):
    X, y = np.random.default_rng(0).integers(16, size=(2000, 8), dtype="u1"), np.arange(2000) % 10
    for estimator in (
        ppcrs.NearestNeighbors(algorithm=algorithm),
        ppcrs.KNeighborsClassifier(algorithm=algorithm),
        ppcrs.NCNClassifier(algorithm=algorithm),
    ):
        assert len(pickle.dumps(estimator.fit(X, y))) < 16_000


@parametrize_reducer
def test_reducer_retains_every_class_when_all_rows_are_identical(reducer_class):
    vectors, labels = make_seeded_reducer(reducer_class).fit_resample(
        np.zeros((4, 1)), list("aabb")
    )
    assert (set(vectors.ravel()), set(labels)) == ({0}, {"a", "b"})


@parametrize_classifier
def test_probabilities_sum_to_one_when_all_rows_are_identical(make_classifier):
    probabilities = make_classifier().fit(np.zeros((4, 1)), list("aabb")).predict_proba([[0], [1]])
    assert probabilities.sum(axis=1) == pytest.approx(1)
