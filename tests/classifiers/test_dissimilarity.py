"""Tests of `DissimilarityClassifier`, which fits a discriminant to the distances to prototypes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import softmax
from threadpoolctl import threadpool_info, threadpool_limits

import ppcrs
from ppcrs import DissimilarityClassifier
from ppcrs._method_spec import parse_method
from ppcrs.classifiers.dissimilarity._discriminants import Shrinkage
from ppcrs.condensing import LVQ, Chen, Hart
from ppcrs.editing import Wilson
from ppcrs.evaluation.reproductions.thesis import apply_published_settings
from tests.helpers import make_blobs
from tests.oracles.dissimilarity import compute_class_scores

parametrize_discriminant = pytest.mark.parametrize("discriminant", ["fld", "nlc", "nqc"])


class StubSampler:
    """A sampler that ignores its input and returns `prototypes` and `labels`."""

    def __init__(self, prototypes, labels):
        self.result = np.array(prototypes, float), np.array(labels)

    def fit_resample(self, X, y):
        return self.result


def assert_matches_oracle(classifier, X, y, queries):
    """Compare the probabilities of `classifier`, fitted on `X` and `y`, with the oracle's."""
    mean, std = (X.mean(axis=0), X.std(axis=0)) if classifier.standardize else (0, 1)
    scores = compute_class_scores(
        classifier.discriminant,
        (classifier.prototypes_ - mean) / std,
        (X - mean) / std,
        y,
        (queries - mean) / std,
        classifier.diagonal_shrinkage_,
        classifier.identity_shrinkage_,
        classifier.pooled_shrinkage_,
    )
    if classifier.discriminant == "fld":
        clipped_scores = np.maximum(scores + 1, 0)
        expected = clipped_scores / clipped_scores.sum(axis=1, keepdims=True)
    else:
        expected = softmax(scores, axis=1)
    assert_allclose(classifier.predict_proba(queries), expected, atol=1e-7)


@parametrize_discriminant
@pytest.mark.parametrize("reducers", [[Wilson(), Hart()], [Chen(3)], [LVQ(37)]], ids=str)
@pytest.mark.parametrize("standardize", [True, False])
def test_discriminant_probabilities_match_oracle(discriminant, reducers, standardize):
    X, y = ppcrs.datasets.load("wine", "train")
    classifier = DissimilarityClassifier(
        reducers, discriminant=discriminant, standardize=standardize, random_state=0
    )
    assert_matches_oracle(classifier.fit(X, y), X, y, ppcrs.datasets.load("wine", "test")[0])


@parametrize_discriminant
def test_explicit_shrinkage_matches_oracle_with_many_row_blocks_and_singleton_class(discriminant):
    X, y = make_blobs(9000)
    y[7] = 3
    classifier = DissimilarityClassifier(
        [Chen(11)], discriminant=discriminant, diagonal_shrinkage=0.2, identity_shrinkage=0.05
    )
    for pooled_shrinkage in (None, 0.3, 1):
        classifier.set_params(pooled_shrinkage=pooled_shrinkage).fit(X, y)
        assert (classifier.diagonal_shrinkage_, classifier.identity_shrinkage_) == (0.2, 0.05)
        assert classifier.pooled_shrinkage_ == (pooled_shrinkage or 0)
        assert_matches_oracle(classifier, X, y, make_blobs(seed=1)[0])


@parametrize_discriminant
def test_duplicate_prototypes_and_zero_variance_classes_match_oracle(discriminant):
    X, y = np.c_[[0.0, 0, 0, 5, 5]], np.array(list("aaabb"))
    classifier = DissimilarityClassifier([], discriminant=discriminant).fit(X, y)
    assert_matches_oracle(classifier, X, y, np.c_[[-1, 1, 2.4, 4, 9]])
    assert_array_equal(classifier.predict(X), y)


@pytest.mark.slow
def test_whitener_is_correct_for_covariance_factorized_in_several_strips():
    rows = np.random.default_rng(0).normal(size=(50, 2300))
    covariance = rows.T @ rows + np.eye(2300)
    with threadpool_limits(1, "blas"):
        whitener = Shrinkage(0, 0).compute_whitener(covariance)
        assert_allclose(whitener[-300:] @ covariance @ whitener.T, np.eye(2300)[-300:], atol=1e-9)
    assert not np.triu(whitener, 1).any()


def test_two_class_least_squares_weights_follow_fisher_direction():
    (X, y), (queries, _) = make_blobs(n_classes=2), make_blobs(n_classes=2, seed=1)
    classifier = DissimilarityClassifier([Chen(6)], standardize=False).fit(X, y)
    distances_0, distances_1 = (cdist(X[y == label], classifier.prototypes_) for label in (0, 1))
    within_scatter = sum(np.cov(rows.T) * (len(rows) - 1) for rows in (distances_0, distances_1))
    direction = np.linalg.solve(within_scatter, distances_0.mean(axis=0) - distances_1.mean(axis=0))
    probabilities = classifier.predict_proba(queries)[:, 0]
    is_unclipped = (probabilities > 0) & (probabilities < 1)
    projections = cdist(queries, classifier.prototypes_) @ direction
    correlation = np.corrcoef(probabilities[is_unclipped], projections[is_unclipped])[0, 1]
    assert correlation == pytest.approx(1, abs=1e-10)


def test_nqc_equals_nlc_when_class_covariances_are_equal():
    # In one dimension, the distances of a row between the two prototypes are linear in its value.
    offsets = np.random.default_rng(0).normal(size=50)
    X, y, queries = np.c_[np.r_[offsets, offsets + 2]], np.arange(100) // 50, np.c_[-3:5:0.1]
    reducers = [StubSampler([[-20], [30]], [0, 1])]
    linear, quadratic = (
        DissimilarityClassifier(reducers, discriminant=discriminant, standardize=False).fit(X, y)
        for discriminant in ("nlc", "nqc")
    )
    assert_allclose(quadratic.predict_proba(queries), linear.predict_proba(queries), atol=1e-9)


@parametrize_discriminant
def test_class_without_prototype_is_never_predicted(discriminant):
    X, y = ppcrs.datasets.load("iris")
    reducers = [StubSampler(X[[0, 120]], y[[0, 120]])]
    classifier = DissimilarityClassifier(reducers, discriminant=discriminant, standardize=False)
    classifier.fit(X, y)
    assert set(classifier.predict(X)) == set(y[[0, 120]])
    assert not classifier.predict_proba(X)[:, 1].any()
    assert_allclose(classifier.predict_proba(X).sum(axis=1), 1)


@parametrize_discriminant
def test_query_whose_scores_overflow_is_rejected(discriminant):
    classifier = DissimilarityClassifier(discriminant=discriminant).fit(*make_blobs())
    with pytest.raises(ValueError, match="row 1 of X is too far from the prototypes"):
        classifier.predict([[0] * 5, [1e200] * 5])
    assert classifier.model_.describe()["discriminant"] == discriminant


@parametrize_discriminant
@pytest.mark.parametrize("scale", [1e-100, 1e-15, 1e15, 1e100])
def test_unstandardized_discriminant_is_invariant_to_global_scale(discriminant, scale):
    X, y = ppcrs.datasets.load("wine")
    classifier = DissimilarityClassifier(discriminant=discriminant, standardize=False)
    assert_allclose(
        classifier.fit(X * scale, y).predict_proba(X * scale),
        classifier.fit(X, y).predict_proba(X),
        atol=1e-6,
    )


@pytest.mark.slow
@parametrize_discriminant
def test_concurrent_fits_are_deterministic_and_restore_blas_thread_count(discriminant):
    def fit_model_bytes(_):
        classifier = DissimilarityClassifier(discriminant=discriminant).fit(*make_blobs(3000))
        return classifier.model_.to_bytes()

    initial_threadpool_info = threadpool_info()
    with ThreadPoolExecutor(4) as executor:
        serialized_models = set(executor.map(fit_model_bytes, range(8)))
    assert threadpool_info() == initial_threadpool_info
    with threadpool_limits(1):
        assert serialized_models == {fit_model_bytes(0)}


def test_default_discriminant_outperforms_1nn_on_same_prototypes_with_bounded_size():
    train_set, test_set = (ppcrs.datasets.load("digits", split) for split in ("train", "test"))
    classifier = DissimilarityClassifier().fit(*train_set)
    baseline = ppcrs.PrototypeClassifier().fit(*train_set)
    assert_array_equal(classifier.prototypes_, baseline.prototypes_)
    assert classifier.score(*test_set) > baseline.score(*test_set)
    assert classifier.model_.nbytes < baseline.model_.nbytes + 80 * len(baseline.prototypes_) + 256


@pytest.mark.slow
def test_default_reducers_are_limited_to_1000_prototypes():
    X = np.random.default_rng(0).normal(size=(9000, 6))
    assert len(DissimilarityClassifier().fit(X, np.arange(9000) % 2).prototypes_) == 1000


@pytest.mark.parametrize(
    ("params", "n_rows", "message"),
    [
        ({"discriminant": "svm"}, 30, "discriminant must be one of 'fld', 'nlc', 'nqc'"),
        ({"diagonal_shrinkage": 2}, 30, "diagonal_shrinkage must be a number from 0 to 1"),
        ({"pooled_shrinkage": -1}, 30, "pooled_shrinkage must be a number from 0 to 1"),
        ({"diagonal_shrinkage": 0.6, "identity_shrinkage": 0.6}, 30, "must add up to 1 or less"),
        (
            {
                "discriminant": "nqc",
                "reducers": [],
                "diagonal_shrinkage": 0,
                "identity_shrinkage": 0,
            },
            30,
            "singular. Raise identity_shrinkage",
        ),
        ({"reducers": []}, 5001, "5001 prototypes is over the limit of 5000"),
        ({"reducers": [], "discriminant": "nqc"}, 5000, "nqc on 5000 prototypes and 12 classes"),
    ],
)
def test_dissimilarity_classifier_rejects_invalid_params_and_sizes(params, n_rows, message):
    with pytest.raises(ValueError, match=message):
        DissimilarityClassifier(**params).fit(*make_blobs(n_rows, n_classes=12))


def test_nqc_selects_shrinkage_that_outperforms_fixed_shrinkage():
    # Sparse binary features dominate the distances, and are mostly set in the majority class.
    rng = np.random.default_rng(0)
    y = (rng.random(3000) < 0.08).astype(int)
    binary_features = rng.random((3000, 10)) < np.where(y, 0.002, 0.03)[:, None]
    X = np.c_[binary_features, rng.normal(size=(3000, 3)), rng.normal(size=3000) + y]

    def fit_nqc(**params):
        classifier = DissimilarityClassifier([LVQ(60)], discriminant="nqc", random_state=0)
        return classifier.set_params(**params).fit(X[:2000], y[:2000])

    auto_nqc, fixed_nqc = fit_nqc(), fit_nqc(identity_shrinkage=0.01)
    assert fixed_nqc.score(X[2000:], y[2000:]) < 0.6
    assert auto_nqc.score(X[2000:], y[2000:]) > 0.88
    param_names = "diagonal_shrinkage", "identity_shrinkage", "pooled_shrinkage"
    refitted_nqc = fit_nqc(**{name: getattr(auto_nqc, f"{name}_") for name in param_names})
    assert refitted_nqc.model_.to_bytes() == auto_nqc.model_.to_bytes()


def test_thesis_reproduction_applies_published_nqc_and_lvq_params():
    classifier = parse_method(apply_published_settings("wilson+LVQ:n_prototypes=9+NQC"))
    assert (classifier.diagonal_shrinkage, classifier.identity_shrinkage) == (0.01, 0.01)
    assert (classifier.reducers[1].n_prototypes, classifier.reducers[1].safeguard) == (9, False)
