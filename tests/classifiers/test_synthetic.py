"""Tests of `SyntheticNeighborsClassifier`, or NNC(SP), against 1-NN on all synthetic patterns."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import ppcrs
from ppcrs import SyntheticNeighborsClassifier


def enumerate_synthetic_patterns(rows, partition):
    """Return every pattern that takes each block of `partition` from any of `rows`."""
    patterns = np.empty((len(rows) ** len(partition), rows.shape[1]))
    for pattern, source_rows in zip(patterns, product(rows, repeat=len(partition)), strict=True):
        for block, source_row in zip(partition, source_rows, strict=True):
            pattern[block] = source_row[block]
    return patterns


def predict_by_enumeration(classifier, X, y, queries):
    """Return the 1-NN labels of `queries` among the synthetic patterns of `X` and `y`."""
    sign = 1 if classifier.n_blocks_ > 1 else -1
    partitions = dict(zip(classifier.classes_, classifier.partitions_, strict=True))
    # `argmin` returns the first of equal distances, so the classes are stacked in tie-break order.
    tie_break_order = sorted(
        partitions, key=lambda label: (sign * (y == label).sum(), (y == label).argmax())
    )
    patterns_by_class = [
        enumerate_synthetic_patterns(X[y == label], partitions[label]) for label in tie_break_order
    ]
    squared_distances = ((queries[:, None] - np.concatenate(patterns_by_class)) ** 2).sum(axis=2)
    pattern_labels = np.repeat(tie_break_order, list(map(len, patterns_by_class)))
    return pattern_labels[squared_distances.argmin(axis=1)]


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(0, 3), st.booleans())
def test_synthetic_classifier_equals_1nn_on_enumerated_patterns(
    seed, n_blocks, n_extra_features, has_ties
):
    rng = np.random.default_rng(seed)
    shape = 60, n_blocks + n_extra_features
    table = rng.integers(4, size=shape).astype(float) if has_ties else rng.normal(size=shape)
    n_rows = rng.integers(1, 16)
    X, queries, y = table[:n_rows], table[n_rows:], rng.integers(3, size=n_rows)
    classifier = SyntheticNeighborsClassifier(n_blocks, standardize=not has_ties).fit(X, y)
    std = np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    scaled_table = table if has_ties else (table - X.mean(axis=0)) / std
    expected = predict_by_enumeration(classifier, scaled_table[:n_rows], y, scaled_table[n_rows:])
    assert_array_equal(classifier.predict(queries), expected)
    assert_array_equal(
        classifier.classes_[classifier.predict_proba(queries).argmax(axis=1)], expected
    )
    assert_array_equal(
        ppcrs.Model.from_bytes(classifier.model_.to_bytes()).predict(queries), expected
    )


@pytest.mark.parametrize("n_blocks", [1, 2])
@pytest.mark.parametrize("n_rows", [150, 900])
def test_synthetic_classifier_matches_enumeration_with_many_classes_and_ties(n_rows, n_blocks):
    rng = np.random.default_rng(0)
    X, queries = rng.integers(6, size=(n_rows, 5)), rng.integers(-1, 7, size=(50, 5))
    y = rng.integers(37, size=n_rows)
    classifier = SyntheticNeighborsClassifier(n_blocks, standardize=False).fit(X, y)
    expected = predict_by_enumeration(classifier, X, y, queries)
    assert_array_equal(classifier.predict(queries), expected)
    assert [classifier.predict(row[None])[0] for row in queries[:5]] == expected[:5].tolist()


@pytest.mark.parametrize("n_features", [4, 40])
def test_synthetic_class_distance_is_sum_of_per_block_minima_for_large_classes(n_features):
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=3000)
    X = rng.normal(size=(3000, n_features)) + y[:, None] / 4
    queries = rng.normal(size=(300, n_features))
    classifier = SyntheticNeighborsClassifier(2, standardize=False).fit(X, y)
    squared_distances = [
        sum(
            ((queries[:, None, block] - X[y == label][:, block]) ** 2).sum(axis=2).min(axis=1)
            for block in blocks
        )
        for label, blocks in enumerate(classifier.partitions_)
    ]
    assert_array_equal(classifier.predict(queries), np.argmin(squared_distances, axis=0))
    weights = np.transpose(squared_distances) ** -4.0
    assert_allclose(classifier.predict_proba(queries), weights / weights.sum(axis=1, keepdims=True))


def test_synthetic_classifier_accepts_per_class_partitions():
    X, y = np.array([[0, 0, 0], [9, 9, 9], [1, 8, 5], [5, 1, 8]]), np.array(list("aabb"))
    partition = {"a": [[0], [1, 2]], "b": [[0, 1, 2]]}
    classifier = SyntheticNeighborsClassifier(partition=partition, standardize=False).fit(X, y)
    queries = np.array(list(product(range(0, 10, 3), repeat=3)))
    expected = predict_by_enumeration(classifier, X, y, queries)
    assert_array_equal(classifier.predict(queries), expected)


def test_auto_n_blocks_selects_one_block_for_interacting_features():
    X = np.random.default_rng(0).uniform(-1, 1, size=(400, 2))
    classifier = SyntheticNeighborsClassifier().fit(X, X.prod(axis=1) > 0)
    assert classifier.n_blocks_ == 1
    assert classifier.cv_scores_[1] > 0.9 > 0.6 > classifier.cv_scores_[2]


def test_synthetic_classifier_treats_overflowing_distances_as_tie():
    classifier = SyntheticNeighborsClassifier(2, standardize=False)
    classifier.fit([[0, 0, 0], [1, 2, 3], [2, 1, 0]], list("abb"))
    assert_allclose(classifier.predict_proba([[1e200] * 3]), [[0.5, 0.5]])
    assert classifier.predict([[1e200] * 3]).tolist() == ["a"]


def test_synthetic_classifier_matches_published_thyroid_accuracy(load_split):
    X, y, X_test, y_test = load_split("thyroid")
    classifier = SyntheticNeighborsClassifier().fit(X, y)
    assert classifier.n_blocks_ == 21
    assert classifier.score(X_test, y_test) == pytest.approx(0.9723, abs=0.0005)
