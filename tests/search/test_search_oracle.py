"""Tests of every search algorithm against a brute-force oracle.

tests/runtime/test_simd.py repeats them at every SIMD level.
"""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ppcrs import KNeighborsClassifier, NCNClassifier, NearestNeighbors
from ppcrs.search import ALGORITHMS, METRICS
from tests.helpers import make_blobs
from tests.oracles import search as oracle


def sample_with_outliers(rng, shape):
    return rng.normal(size=shape) * np.where(rng.random(shape) < 0.01, 1e6, 1)


def sample_with_constant_columns(rng, shape):
    return np.where(np.arange(shape[1]) % 2, rng.normal(size=shape), 7.25)


# Each function draws a table of the requested shape.
DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "float32": lambda rng, shape: rng.normal(size=shape).astype("f4"),
    "ties": lambda rng, shape: rng.integers(-1, 2, shape),
    "uint8": lambda rng, shape: rng.integers(256, size=shape, dtype="u1"),
    "tenths": lambda rng, shape: rng.integers(4, size=shape) / 10,
    "duplicates": lambda rng, shape: rng.choice(rng.normal(size=(5, shape[1])), shape[0]),
    "offset": lambda rng, shape: 1.7e9 + rng.normal(size=shape),
    "offset_integers": lambda rng, shape: 1.7e9 + rng.integers(9, size=shape),
    "outliers": sample_with_outliers,
    "heavy_tails": lambda rng, shape: rng.standard_cauchy(shape),
    "mixed_scales": lambda rng, shape: rng.normal(size=shape) * 10.0 ** -np.arange(shape[1]),
    "constant_columns": sample_with_constant_columns,
    "identical_rows": lambda rng, shape: np.full(shape, 0.1),
}
EXTREME_SCALES = [1e-320, 1e-162, 1e-99, 1e-40, 1e38, 1e99, 1e154, 5e307]


def assert_matches_oracle(X, queries, metric, n_neighbors, n_jobs=None):
    """Compare the batch, single-row and radius queries of every algorithm with the oracle's."""
    distances, indices = oracle.sort_neighbors(X, queries, metric)
    # The radius equals a distance of the first query, which tests that the boundary is inclusive.
    radius = np.median(distances[:, n_neighbors - 1 : n_neighbors][:1])
    for algorithm in ALGORITHMS:
        index = NearestNeighbors(n_neighbors, algorithm=algorithm, metric=metric, n_jobs=n_jobs)
        actual_distances, actual_indices = index.fit(X).kneighbors(queries)
        assert_array_equal(actual_indices, indices[:, :n_neighbors], err_msg=algorithm)
        assert_array_equal(actual_distances, distances[:, :n_neighbors], err_msg=algorithm)
        if queries is not None:
            single_row_indices = index.kneighbors(queries[-1:])[1]
            assert_array_equal(single_row_indices, indices[-1:, :n_neighbors], err_msg=algorithm)
        graph = index.radius_neighbors_graph(queries, radius, mode="distance")
        assert_array_equal(graph.indices, indices[distances <= radius], err_msg=algorithm)
        assert_array_equal(np.diff(graph.indptr), (distances <= radius).sum(axis=1))


def make_table_and_queries(distribution, n_rows, n_features, seed=0):
    """Return (X, queries). The queries are new samples, rows of X, midpoints and outliers."""
    table = DISTRIBUTIONS[distribution](np.random.default_rng(seed), (n_rows + 14, n_features))
    X, samples = table[:n_rows], table[n_rows:].astype(float)
    midpoints = (samples[:4] + samples[4:8]) / 2
    return X, np.r_[samples, X[:3], midpoints, samples[:2] * 50 + 1000, -samples[:1]]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_neighbors"),
    [
        pytest.param(700, 3, 1, marks=pytest.mark.slow),
        (500, 9, 10),
        pytest.param(300, 41, 60, marks=pytest.mark.slow),
    ],
)
def test_search_matches_oracle_for_each_distribution_and_metric(
    n_rows, n_features, n_neighbors, distribution, metric
):
    X, queries = make_table_and_queries(distribution, n_rows, n_features)
    assert_matches_oracle(X, queries, metric, n_neighbors)


@pytest.mark.parametrize(
    "distribution",
    [
        pytest.param(name, marks=() if name in ("normal", "uint8") else pytest.mark.slow)
        for name in DISTRIBUTIONS
    ],
)
@pytest.mark.parametrize(("n_neighbors", "n_jobs"), [(1, 1), (20, -1)])
def test_search_matches_oracle_across_several_chunks_and_tree_levels(
    distribution, n_neighbors, n_jobs
):
    X, queries = make_table_and_queries(distribution, 4500, 6)
    assert_matches_oracle(X, queries, "euclidean", n_neighbors, n_jobs)


@pytest.mark.parametrize("distribution", ["ties", "duplicates", "heavy_tails", "uint8"])
@pytest.mark.parametrize("metric", METRICS)
def test_leave_one_out_search_matches_oracle(distribution, metric):
    assert_matches_oracle(make_table_and_queries(distribution, 400, 4)[0], None, metric, 3)


@pytest.mark.parametrize("scale", EXTREME_SCALES)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_search_matches_oracle_when_distances_underflow_or_overflow(scale, metric):
    X = np.random.default_rng(0).uniform(-3, 3, (320, 3)) * scale
    assert_matches_oracle(X[:300], X[300:], metric, 4)


def make_low_rank_table(distribution, n_rows, n_features):
    """Return (X, queries) that are near a 4-dimensional subspace, which suits the cell index."""
    rng = np.random.default_rng(0)
    latent, latent_queries = make_table_and_queries(distribution, n_rows, 4)
    mixing = rng.integers(-1, 2, (4, n_features))
    X, queries = latent @ mixing, latent_queries @ mixing
    return X + (rng.random(X.shape) < 0.02), queries


@pytest.mark.parametrize("n_features", [24, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.parametrize("distribution", ["float32", "ties", "offset", "outliers", "heavy_tails"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_auto_matches_oracle_after_many_queries(metric, distribution, n_features):
    """The queries before the checked ones are enough for `auto` to build its cells."""
    X, queries = make_low_rank_table(distribution, 3000, n_features)
    distances, indices = oracle.sort_neighbors(X, queries, metric)
    index = NearestNeighbors(3, metric=metric).fit(X)
    initial_counts = index.count_distances(queries)
    for _ in range(4):
        index.kneighbors()
    for n_neighbors in 1, 10, 100:
        actual_distances, actual_indices = index.kneighbors(queries, n_neighbors)
        assert_array_equal(actual_indices, indices[:, :n_neighbors])
        assert_array_equal(actual_distances, distances[:, :n_neighbors])
    graph = index.radius_neighbors_graph(queries, radius := distances[0, 20])
    assert_array_equal(graph.indices, indices[distances <= radius])
    assert_array_equal(index.count_distances(queries), initial_counts)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("max_value", [1, 126, 127, 255])
def test_brute_force_is_exact_for_wide_rows_at_the_limits_of_the_codes(metric, max_value):
    rng = np.random.default_rng(0)
    table = max_value * (rng.random((230, 530)) < rng.choice([0, 0.05, 0.5, 0.95, 1], (230, 1)))
    distances, indices = oracle.sort_neighbors(table[:200], table[200:], metric)
    index = NearestNeighbors(200, algorithm="brute", metric=metric).fit(table[:200])
    actual_distances, actual_indices = index.kneighbors(table[200:])
    assert_array_equal(actual_indices, indices)
    assert_array_equal(actual_distances, distances)


def test_brute_force_is_exact_when_ties_exceed_candidate_buffer():
    X = np.tile([[0.5, 1], [0.5, 2], [0.7, 1]], (20_000, 1))
    indices = NearestNeighbors(3, algorithm="brute").fit(X).kneighbors(X[:7] + 0.01)[1]
    assert_array_equal(indices, np.arange(7)[:, None] % 3 + [0, 3, 6])


@settings(max_examples=150)
@given(
    seed=st.integers(0, 2**32),
    distribution=st.sampled_from(list(DISTRIBUTIONS)),
    metric=st.sampled_from(METRICS),
    n_rows=st.integers(1, 280),
    n_features=st.sampled_from([1, 2, 3, 4, 5, 8, 15, 16, 17, 25, 70]),
    n_neighbors=st.integers(1, 70),
)
def test_search_matches_oracle_for_random_shapes(
    seed, distribution, metric, n_rows, n_features, n_neighbors
):
    X, queries = make_table_and_queries(distribution, n_rows, n_features, seed)
    assert_matches_oracle(X, queries, metric, min(n_neighbors, n_rows))


@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    "queries", [make_blobs(80, 3, 4, seed=1)[0], None], ids=["test_rows", "leave_one_out"]
)
def test_knn_votes_match_oracle(weights, metric, queries):
    X, y = make_blobs(200, 3, 4)
    classifier = KNeighborsClassifier(6, weights=weights, metric=metric).fit(X, y)
    outputs = classifier.predict(queries), classifier.predict_proba(queries)
    for distances, indices, prediction, probabilities in zip(
        *oracle.sort_neighbors(X, queries, metric), *outputs, strict=True
    ):
        expected_label, weight_by_label = oracle.count_votes(
            y[indices[:6]], distances[:6] if weights == "distance" else None
        )
        assert prediction == expected_label == probabilities.argmax()
        expected_weights = [weight_by_label.get(label, 0) for label in range(4)]
        assert_allclose(probabilities * sum(weight_by_label.values()), expected_weights)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("distribution", ["ties", "normal", "duplicates"])
def test_centroid_neighbors_match_oracle(algorithm, distribution):
    X, queries = make_table_and_queries(distribution, 120, 3)
    # With one class per row, the nonzero probabilities identify the selected rows.
    classifier = NCNClassifier(5, algorithm=algorithm).fit(X, np.arange(120))
    cases = [(query, ()) for query in queries] + [(X[index], [index]) for index in range(10)]
    outputs = np.r_[classifier.predict_proba(queries), classifier.predict_proba(None)[:10]]
    for (query, excluded_indices), probabilities in zip(cases, outputs, strict=True):
        expected_indices = oracle.find_centroid_neighbors(X, query, 5, excluded_indices)
        assert probabilities.argmax() == expected_indices[0]
        assert probabilities.nonzero()[0].tolist() == sorted(expected_indices)
