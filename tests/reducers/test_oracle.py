"""Each reducer matches its brute-force oracle, on data with distance ties and duplicate rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ppcrs
from ppcrs import condensing, editing
from tests.helpers import make_blobs
from tests.oracles.condensing import mixt_gauss
from tests.oracles.dataset import LabeledDataset
from tests.reducers.registry import REDUCERS, assert_matches_oracle, make_random_dataset

# Only the first parameter set of each reducer is in the quick tier.
REDUCER_CASES = [
    pytest.param(
        reducer_class,
        params,
        id=repr(reducer_class(**params)),
        marks=[pytest.mark.slow] if index > 0 else [],
    )
    for reducer_class, spec in REDUCERS.items()
    for index, params in enumerate(spec.param_sets)
]


def test_registry_lists_every_public_reducer():
    registered_names = {reducer_class.__name__ for reducer_class in REDUCERS}
    assert registered_names == {*editing.__all__, *condensing.__all__}


@pytest.mark.parametrize(("reducer_class", "params"), REDUCER_CASES)
def test_reducer_matches_oracle_on_small_datasets(reducer_class, params):
    for seed in range(20):
        assert_matches_oracle(reducer_class, params, *make_random_dataset(seed))


@pytest.mark.slow
@pytest.mark.parametrize(
    "reducer_class", [condensing.FCNN, condensing.Reconsistent, editing.RNGEditing]
)
def test_reducer_matches_oracle_on_many_duplicates_with_conflicting_labels(reducer_class):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        X = rng.geometric(rng.choice([0.15, 0.5]), size=(60, 1 + seed % 2))
        y = np.where(rng.random(60) < 0.3, rng.integers(3, size=60), X[:, 0] // 3)
        assert_matches_oracle(reducer_class, {}, X, y)


def iter_indexed_datasets():
    """Yield data sets with enough rows for the dynamic index to build and merge segments.

    The first has few features and is searched with a tree. The second is searched with a scan.
    """
    rng = np.random.default_rng(0)
    X = rng.integers(24, size=(400, 2)) / 10
    yield X, (X.sum(axis=1) + rng.normal(0, 0.25, 400) > 2.3).astype(int)
    X, y = make_blobs(260, 24)
    yield X * 0.7 + y[:, None] % 2, np.where(rng.random(260) < 0.1, 3, y)


@pytest.mark.slow
@pytest.mark.parametrize(("reducer_class", "params"), REDUCER_CASES)
def test_reducer_matches_oracle_on_datasets_large_enough_to_index(reducer_class, params):
    for X, y in iter_indexed_datasets():
        n_rows = 200 if reducer_class in (condensing.DROP3, editing.GeneticEditing) else len(X)
        assert_matches_oracle(reducer_class, params, X[:n_rows], y[:n_rows])


@pytest.mark.parametrize("dataset_name", ["iris", "wine"])
@pytest.mark.parametrize("n_prototypes_per_class", [1, 4, 11])
def test_mixtgauss_matches_oracle_up_to_rounding(dataset_name, n_prototypes_per_class):
    X, y = ppcrs.datasets.load(dataset_name)
    actual = condensing.MixtGauss(3 * n_prototypes_per_class, random_state=1).fit_resample(X, y)
    expected = mixt_gauss(LabeledDataset(X, y), n_prototypes_per_class, 1)
    assert_allclose(actual[0], expected[0], rtol=1e-7)
    assert_array_equal(actual[1], expected[1])
