"""Reducers that have dedicated SIMD kernels match their oracles on numerically extreme data.

`tests/runtime/test_simd.py` runs this file again at each SIMD level.
"""

import numpy as np
import pytest

from ppcrs import condensing, editing
from tests.reducers.registry import LVQ_PARAM_SETS, assert_matches_oracle

pytestmark = pytest.mark.slow

REDUCER_CASES = [
    (condensing.Reconsistent, {}),
    (condensing.Centroide, {"iterate": True}),
    (condensing.RSP3, {}),
    (condensing.LVQ, LVQ_PARAM_SETS[3]),
    (editing.GabrielEditing, {}),
    (editing.RNGEditing, {"condense": True}),
]

TRANSFORMS = {
    "identity": lambda X: X,
    "ties": lambda X: X.round(),
    "large offset": lambda X: X + 1.7e13,
    "large scale": lambda X: X * 1e130,
    "small scale": lambda X: X * 1e-130,
    "underflow": lambda X: np.vstack([X[1:] * 3e-162, [1e-144, 0, 0]]),
    "unequal scales": lambda X: X * [1e9, 1e-9, 1],
    "heavy tails": lambda X: X**15,
    "outlier": lambda X: np.vstack([X[1:], [1e60, 0, -1e60]]),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize(("reducer_class", "params"), REDUCER_CASES)
def test_reducer_matches_oracle_on_extreme_values(reducer_class, params, transform):
    X = np.random.default_rng(0).normal(size=(150, 3))
    y = (X[:, 0] + X[:, 1] ** 2 > 1).astype(int)
    assert_matches_oracle(reducer_class, params, transform(X), y)


def test_maxncn_matches_oracle_when_pruning_falls_back_to_full_scan():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    assert_matches_oracle(condensing.MaxNCN, {}, rng.normal(size=(400, 12)) + 1.4 * y[:, None], y)


def test_maxncn_matches_oracle_when_rows_span_several_blocks_of_bounds():
    X = np.random.default_rng(0).normal(size=(1300, 2)).round(1)
    y = (X[:, 0] * X[:, 1] > 0).astype(int)
    assert_matches_oracle(condensing.MaxNCN, {"max_group_size": 4}, X, y)


@pytest.mark.parametrize("name", ["identity", "ties", "large offset", "heavy tails"])
def test_maxncn_matches_oracle_when_wide_rows_use_the_byte_scan(name):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=160)
    X = rng.normal(size=(160, 64)) + 1.5 * y[:, None]
    assert_matches_oracle(condensing.MaxNCN, {}, TRANSFORMS[name](X), y)


@pytest.mark.parametrize("noise", [0, 1e-3, 0.1])
@pytest.mark.parametrize(
    ("reducer_class", "params"), [(condensing.RSP3, {}), (condensing.Chen, {"n_prototypes": 50})]
)
def test_space_partition_matches_oracle_on_nearly_equidistant_rows(reducer_class, params, noise):
    rng = np.random.default_rng(0)
    X = np.diag(1 + noise * rng.random(70))[rng.permutation(80) % 70]
    assert_matches_oracle(reducer_class, params, X, rng.integers(2, size=80))


@pytest.mark.parametrize("n_neighbors", [1, 3, 20])
@pytest.mark.parametrize("seed", range(3))
def test_iterative_k_neighbors_matches_oracle_on_many_duplicates(seed, n_neighbors):
    rng = np.random.default_rng(seed)
    X = rng.integers(2, size=(160, 2)).astype(float)
    y = (X[:, 0] != (rng.random(160) < 0.03 * seed)).astype(int)
    assert_matches_oracle(condensing.IterativeKNeighbors, {"n_neighbors": n_neighbors}, X, y)
