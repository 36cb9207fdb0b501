"""Tests of `PPCClassifier` against a reference implementation of the PPC paper's algorithms.

tests/runtime/test_simd.py repeats them at every SIMD level.
"""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ppcrs import PPCClassifier
from ppcrs.trees import Discretizer
from tests.helpers import make_blobs
from tests.oracles import ppc as oracle

PARTITIONS = [range(6)], [[4, 0], [1, 2, 3, 5]], [[5], [1, 3], [0, 2, 4]], [[2, 3, 4], [0, 1, 5]]


def assert_matches_oracle(X, y, queries, **params):
    """Fit `PPCClassifier(**params)` with each fusion, and compare its outputs with the oracle's."""
    classifiers = {
        fusion: PPCClassifier(fusion=fusion, random_state=1, **params).fit(X, y)
        for fusion in ("vote", "sum")
    }
    if params["levels"] == "paper":
        train_levels = oracle.quantize_to_paper_levels(X, X)
        query_levels = oracle.quantize_to_paper_levels(X, queries)
    elif params["levels"] is None:
        train_levels, query_levels = X, queries
    else:
        discretizer = Discretizer(params["levels"]).fit(X, y)
        train_levels, query_levels = discretizer.transform(X), discretizer.transform(queries)
    reference = oracle.Ensemble(train_levels, y, classifiers["vote"].orderings_)
    # `neighbors` and `distances` are indexed by query, then by component, then by class id.
    neighbors = [reference.find_neighbors(query) for query in query_levels.tolist()]
    distances = np.array(
        [
            [[neighbor.distance for neighbor in component] for component in query_neighbors]
            for query_neighbors in neighbors
        ]
    )

    for fusion, classifier in classifiers.items():
        expected = [reference.predict(query_distances, fusion) for query_distances in distances]
        assert_array_equal(classifier.predict(queries), expected)
        assert [classifier.predict(row[None])[0] for row in queries[:5]] == expected[:5]
        assert_array_equal(reference.classes[classifier.predict_proba(queries).argmax(1)], expected)
        assert_array_equal(classifier.class_distances(queries), distances.mean(axis=1))
    votes = np.array([reference.count_votes(query_distances) for query_distances in distances])
    vote_fractions = votes / distances.shape[1]
    assert_allclose(classifiers["vote"].predict_proba(queries), vote_fractions, rtol=1e-15)

    actual_neighbors = classifiers["sum"].approximate_neighbors(queries)
    for query_neighbors, query_distances, pattern, label, distance in zip(
        neighbors, distances, *actual_neighbors, strict=True
    ):
        class_id = reference.select_class(query_distances.min(axis=0))
        expected_neighbor = query_neighbors[query_distances[:, class_id].argmin()][class_id]
        assert (pattern.tolist(), distance) == expected_neighbor
        assert label == reference.classes[class_id]


@pytest.mark.parametrize("levels", [None, "paper", "auto", 3])
@pytest.mark.parametrize("n_blocks", [1, 2, 3, 7])
@pytest.mark.parametrize("n_estimators", [1, 8])
def test_ppc_matches_oracle_on_data_with_many_ties(n_estimators, n_blocks, levels):
    (X, y), (queries, _) = make_blobs(150, 7, 4), make_blobs(70, 7, 4, seed=1)
    assert_matches_oracle(
        X, y, queries, n_estimators=n_estimators, n_blocks=n_blocks, levels=levels
    )


@pytest.mark.parametrize("levels", [None, "paper", 16])
@pytest.mark.parametrize("n_blocks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_ppc_matches_oracle_when_lower_bounds_prune_traversals(n_blocks, levels):
    (X, y), (queries, _) = make_blobs(1500, 8, 5), make_blobs(100, 8, 5, seed=1)
    assert_matches_oracle(X, y, queries, n_estimators=12, n_blocks=n_blocks, levels=levels)


@pytest.mark.parametrize("levels", [None, "paper", 16])
@pytest.mark.parametrize(
    "partition",
    [
        pytest.param(PARTITIONS[0], id="single_block"),
        pytest.param(PARTITIONS[1], id="shared", marks=pytest.mark.slow),
        pytest.param(
            {label: PARTITIONS[label % len(PARTITIONS)] for label in range(70)}, id="per_class"
        ),
    ],
)
@pytest.mark.parametrize("n_rows", [100, pytest.param(900, marks=pytest.mark.slow)])
def test_ppc_matches_oracle_with_many_class_lower_bounds(n_rows, partition, levels):
    (X, y), (queries, _) = make_blobs(n_rows, 6, 70), make_blobs(25, 6, 70, seed=1)
    assert_matches_oracle(X, y, queries, n_estimators=9, partition=partition, levels=levels)


@pytest.mark.parametrize(
    ("max_level", "n_features"),
    [
        (15, 150),
        pytest.param(15, 600, marks=pytest.mark.slow),
        (255, 40),
        pytest.param(255, 300, marks=pytest.mark.slow),
        (1, 90),
    ],
)
def test_ppc_matches_oracle_on_sparse_rows_with_many_features(max_level, n_features):
    rng = np.random.default_rng(max_level + n_features)
    shape = 330, n_features
    X = rng.integers(max_level + 1, size=shape) * (rng.random(shape) < 0.05)
    assert_matches_oracle(X[:300], rng.integers(2, size=300), X[300:], n_estimators=2, levels=None)


@given(
    seed=st.integers(0, 2**32),
    n_rows=st.integers(1, 40),
    n_features=st.integers(1, 6),
    values=st.sampled_from([(0, 2), (0, 2, 4, 6), (1, 7, 15), (0, 16), (0, 100, 200, 254)]),
    n_estimators=st.integers(1, 5),
)
def test_ppc_matches_oracle_on_random_tables_with_per_class_partitions(
    seed, n_rows, n_features, values, n_estimators
):
    rng = np.random.default_rng(seed)
    X, y = rng.choice(values, (n_rows, n_features)), rng.choice(list("zay"), n_rows)
    # A midpoint is equidistant from two child nodes, and 255 exceeds every training level.
    queries = rng.choice([(a + b) // 2 for a in values for b in values] + [255], (20, n_features))
    partition = [
        np.array_split(rng.permutation(n_features), rng.integers(1, n_features + 1)) for _ in set(y)
    ]
    assert_matches_oracle(
        X, y, queries, n_estimators=n_estimators, partition=partition, levels=None
    )
