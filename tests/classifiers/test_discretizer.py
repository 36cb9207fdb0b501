"""Tests of `Discretizer`, which quantizes features to the levels of a PPC model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from ppcrs import PPCClassifier
from ppcrs.trees import Discretizer
from tests.oracles.ppc import quantize_to_paper_levels


@pytest.mark.parametrize("n_features", [1, 3, 4, 7, 8, 21])
def test_paper_levels_match_oracle(n_features):
    X, queries = np.random.default_rng(0).normal(1e6, 3, size=(2, 500, n_features))
    expected = quantize_to_paper_levels(X, queries)
    assert_array_equal(Discretizer("paper").fit(X).transform(queries), expected)


def test_value_on_bin_edge_maps_to_upper_level():
    discretizer = Discretizer("paper").fit([[-4], [4]])
    bin_edges = np.array([[-3.0], [-1], [1], [3]])
    assert discretizer.transform(bin_edges).ravel().tolist() == [-0.5, 0, 0.5, 1]
    assert discretizer.transform(np.nextafter(bin_edges, -9)).ravel().tolist() == [-1, -0.5, 0, 0.5]


def test_constant_feature_maps_to_middle_paper_level():
    assert not Discretizer("paper").fit_transform(np.full((1001, 1), 0.1)).any()


@pytest.mark.parametrize("levels", ["paper", 7])
@pytest.mark.parametrize("scale", [2.0**-1000, 2.0**1020])
def test_levels_are_invariant_to_feature_scale(levels, scale):
    X = np.random.default_rng(0).normal(size=(200, 2))
    expected = Discretizer(levels).fit_transform(X)
    assert_array_equal(Discretizer(levels).fit_transform(X * scale), expected)


@given(
    arrays(float, st.integers(1, 60), elements=st.floats(allow_nan=False, allow_infinity=False)),
    st.integers(2, 16),
)
def test_fitted_levels_are_monotonic_and_bounded_in_count(column, levels):
    values = Discretizer(levels).fit_transform(np.sort(column)[:, None]).ravel()
    assert (np.diff(values) >= 0).all()
    n_distinct, n_used_levels = len(np.unique(column)), len(set(values))
    assert n_used_levels == n_distinct if n_distinct <= levels else 2 <= n_used_levels <= levels


def test_outlier_does_not_collapse_fitted_levels():
    X = np.append(np.random.default_rng(0).normal(size=999), 1e9)[:, None]
    assert len(np.unique(Discretizer(16).fit_transform(X))) >= 8


def test_levels_preserve_feature_that_is_nonzero_in_one_row_of_large_table():
    X = np.zeros((500_000, 4))
    X[[1, 20, 300, 4000], range(4)] = 1
    assert_array_equal(Discretizer().fit_transform(X) > 0, X > 0)


def test_auto_levels_downweight_noise_but_preserve_interacting_features():
    X = np.random.default_rng(0).normal(size=(3000, 3))
    level_ranges = np.ptp(Discretizer("auto").fit_transform(X, X[:, 0] > 0), axis=0)
    assert level_ranges[0] > 3 * level_ranges[1:].max() > 0
    xor_labels = X[:, 0] * X[:, 1] > 0
    classifier = PPCClassifier(random_state=0).fit(X[:2000], xor_labels[:2000])
    assert classifier.score(X[2000:], xor_labels[2000:]) > 0.93


def test_auto_levels_are_coarse_when_many_features_are_informative():
    rng = np.random.default_rng(0)
    cluster_ids = rng.integers(200, size=8000)
    X = rng.normal(size=(200, 32))[cluster_ids] + rng.normal(0, 0.7, (8000, 32))
    assert len(np.unique(Discretizer("auto").fit_transform(X, cluster_ids % 10)[:, 0])) <= 5


def test_auto_levels_require_labels():
    with pytest.raises(ValueError, match="requires y"):
        Discretizer("auto").fit([[0], [1]])
