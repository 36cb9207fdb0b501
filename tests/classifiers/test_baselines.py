"""Tests of the baseline classifiers of the PPC paper, against naive implementations."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ppcrs.baselines import FeatureProjectionClassifier, VotingCondensedClassifier
from tests.helpers import make_blobs


@pytest.mark.parametrize("weighted", [True, False])
def test_voting_condensed_probabilities_match_naive_implementation(weighted):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=150)
    X, queries = rng.normal(size=(150, 3)) + y[:, None], 2 * rng.normal(size=(60, 3))
    classifier = VotingCondensedClassifier(5, weighted=weighted, standardize=False, random_state=0)
    votes = np.zeros((60, 3))
    for indices in classifier.fit(X, y).sample_indices_:
        # Each condensed subset classifies every training row correctly.
        nearest_indices = np.linalg.norm(X[:, None] - X[indices], axis=2).argmin(axis=1)
        assert_array_equal(y[indices][nearest_indices], y)
        for query, query_votes in zip(queries, votes, strict=True):
            (distance_1, label_1), (distance_2, label_2) = sorted(
                zip(np.linalg.norm(X[indices] - query, axis=1), y[indices], strict=True)
            )[:2]
            query_votes[label_1] += (
                (distance_2 - distance_1) / distance_2 if weighted and label_1 != label_2 else 1
            )
    assert len(set(map(tuple, classifier.sample_indices_))) == 5
    assert_allclose(classifier.predict_proba(queries), votes / votes.sum(axis=1, keepdims=True))


def test_feature_projection_probabilities_match_naive_implementation():
    (X, y), queries = make_blobs(80), make_blobs(60, seed=1)[0] * 1.5 - 1
    classifier, votes = FeatureProjectionClassifier().fit(X, y), np.zeros((60, 3))
    tie_break_order = [label for label, _ in Counter(y).most_common()]
    for query, query_votes in zip(queries, votes, strict=True):
        for value, column, weight in zip(query, X.T, classifier.feature_weights_, strict=True):
            nearest_labels = y[column == column[abs(column - value).argmin()]].tolist()
            query_votes[max(tie_break_order, key=nearest_labels.count)] += weight
    assert_allclose(classifier.predict_proba(queries), votes / votes.sum(axis=1, keepdims=True))


def test_feature_projection_weights_are_held_out_accuracies():
    y = np.arange(600) % 2
    X = np.c_[y, np.random.default_rng(0).random(600)]
    assert_allclose(FeatureProjectionClassifier().fit(X, y).feature_weights_, [1, 0.5], atol=0.06)


def test_baselines_match_published_thyroid_accuracy(load_split):
    X, y, X_test, y_test = load_split("thyroid")
    projection_classifier = FeatureProjectionClassifier().fit(X, y)
    assert projection_classifier.score(X_test, y_test) == pytest.approx(0.9271, abs=1e-4)
    voting_classifier = VotingCondensedClassifier(random_state=0).fit(X, y)
    assert voting_classifier.score(X_test, y_test) == pytest.approx(0.9223, abs=0.01)
