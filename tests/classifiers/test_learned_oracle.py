"""Tests of learned prototypes against reference decoders of the `IPRO` and `PROT` sections.

tests/runtime/test_simd.py repeats them at every SIMD level.
"""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ppcrs
from tests import crafted_prototypes as crafted
from tests.format_1 import DIRECTORY
from tests.helpers import make_blobs, make_irregular_features
from tests.oracles import integer_prototypes as oracle
from tests.oracles.learned import predict_proba_from_bytes


def assert_matches_oracle(model, queries, model_bytes=None):
    """Assert that batches and single rows give exactly the oracle's classes and probabilities."""
    class_ids, probabilities = oracle.predict_from_bytes(model_bytes or model.to_bytes(), queries)
    for method, expected in [
        (model.predict, model.classes_[class_ids]),
        (model.predict_proba, probabilities),
    ]:
        assert_array_equal(method(queries), expected)
        assert_array_equal(np.concatenate([method(row[None]) for row in queries]), expected)
    assert_array_equal(probabilities.argmax(axis=1), class_ids)


def assert_file_matches_oracle(model_bytes, queries):
    """Check the model of `model_bytes`, and the file that it saves, against the oracle."""
    model = ppcrs.Model.from_bytes(model_bytes)
    assert_matches_oracle(model, queries, model_bytes)
    assert_matches_oracle(model, queries)


def add_extreme_rows(X):
    """Return `X`, a copy in which a fifth of the values are extreme, `-X`, and extreme rows."""
    rng = np.random.default_rng(0)
    mixed = np.where(rng.random(X.shape) < 0.2, rng.choice(crafted.EXTREME_VALUES, X.shape), X)
    return np.vstack([X, mixed, -X, np.outer(crafted.EXTREME_VALUES, np.ones(X.shape[1]))])


def fit_and_check(X, y, **params):
    """Train a model, check it against the oracle, and return its parsed section."""
    params = {"n_prototypes": 21, "max_iter": 24, "random_state": 0} | params
    model = ppcrs.LearnedPrototypeClassifier(**params).fit(X, y).model_
    assert_matches_oracle(model, add_extreme_rows(X[:40]))
    # Constant probabilities would also match if the feature maps were evaluated incorrectly.
    assert len(np.unique(model.predict_proba(X[:40]), axis=0)) > 1
    return oracle.read_section(model.to_bytes())


@pytest.mark.parametrize("bits", [8, 4, 2])
@pytest.mark.parametrize(("n_components", "projection_bits"), [(None, 8), (9, 8), (17, 4), (3, 2)])
def test_trained_model_matches_oracle_at_every_bit_width(n_components, projection_bits, bits):
    X, y = make_blobs(200, 19, 5)
    section = fit_and_check(
        X, y, n_components=n_components, projection_bits=projection_bits, bits=bits
    )
    assert section.coordinates.shape == (21, n_components or 19)
    assert len(np.unique(section.coordinates)) <= 2**bits
    if n_components:
        assert len(np.unique(section.projection.weights)) <= 2**projection_bits


@pytest.mark.parametrize("n_components", [None, 37])
def test_trained_model_with_shared_scale_matches_oracle(n_components):
    X, y = ppcrs.datasets.load("digits", "train")
    section = fit_and_check(X, y, n_prototypes=90, n_components=n_components, standardize=False)
    assert len(set(section.maps.values())) == 1


@pytest.mark.parametrize("n_components", [None, 3])
@pytest.mark.parametrize("n_knots", [2, 6, 32])
def test_trained_model_with_irregular_features_matches_oracle(n_knots, n_components):
    X, y = make_irregular_features(400)
    maps = fit_and_check(X, y, n_knots=n_knots, n_components=n_components).maps
    _, indicator, skewed, negative_skewed, _, timestamp, _ = (maps.get(i) for i in range(7))
    # Without a projection, knots give an indicator its weight in the distance.
    assert (indicator if n_components else indicator._replace(knots=())) == oracle.INDICATOR_MAP
    assert min(skewed.log2_octaves, negative_skewed.log2_octaves) > 0
    assert negative_skewed.scale < 0 < skewed.scale
    assert timestamp.prescaler
    assert n_knots == 2 or max(len(feature_map.knots) for feature_map in maps.values()) > 2


@pytest.mark.parametrize("n_components", [None, 2])
def test_trained_model_with_unused_features_matches_oracle(n_components):
    X, y = make_blobs(200, 40)
    assert len(fit_and_check(X, y, max_features=5, n_components=n_components).maps) == 5


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (1, 1.7e9), (1e4, -1.7e18)])
def test_trained_model_with_prescalers_matches_oracle(scale, offset, standardize):
    X, y = make_blobs(200)
    section = fit_and_check(X * scale + offset, y, standardize=standardize)
    assert all(feature_map.prescaler for feature_map in section.maps.values())


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_random_section_matches_oracle(first_seed):
    for seed in range(first_seed, first_seed + 50):
        assert_file_matches_oracle(*crafted.draw_model(seed))


def test_every_level_of_random_feature_maps_matches_oracle():
    """With one feature and prototypes at 0 and 255, each code has its own probabilities."""
    rng = np.random.default_rng(0)
    prototypes = crafted.encode_prototypes([1, 1], 8, 1, 2**12, 0, [0, 0], [0, 255])
    for _ in range(200):
        feature_map = crafted.draw_feature_map(rng)
        runs = bytes([1, crafted.NEW_MAP_RUN]) + crafted.encode_feature_map(feature_map)
        model_bytes = crafted.build_model_file([0, 1], runs + b"\0" + prototypes)
        queries = crafted.draw_values(rng, feature_map, 3000)[:, None]
        masses = oracle.compute_masses(oracle.read_section(model_bytes), queries)
        actual = ppcrs.Model.from_bytes(model_bytes).predict_proba(queries)
        assert_array_equal(actual[:, 1], masses[:, 1] / masses.sum(axis=1))


def encode_indicators(count):
    return crafted.encode_varints(count, (count - 1) << 2 | crafted.INDICATOR_RUN)


def make_saturating_queries(n_features):
    """Return rows whose indicator codes are all 0, all 255, and half of each."""
    return np.array([[0.0, 0.0], [9.0, 9.0], [0.0, 9.0]]).repeat(n_features // 2, axis=1)


@pytest.mark.parametrize("gamma", [1, 2, 2**26, 2**31 - 1])
def test_largest_distances_and_penalties_do_not_overflow(gamma):
    stored = np.repeat([0, 255, 0, 255], 8192)
    prototypes = crafted.encode_prototypes([1] * 4, 8, 1, gamma, 2**21, [0, 255, 255, 0], stored)
    model_bytes = crafted.build_model_file(
        [2, 0, 3, 1], encode_indicators(8192) + b"\0" + prototypes
    )
    queries = make_saturating_queries(8192)
    assert_matches_oracle(ppcrs.Model.from_bytes(model_bytes), queries)


@pytest.mark.parametrize("packed_multiplier", [0, 1, 0xFFFF])
def test_largest_dot_products_and_centers_do_not_overflow(packed_multiplier):
    centers, stored = [2**30, -(2**30)] * 2, np.repeat([0, 0, 255, 255], 32_768)
    projection = crafted.encode_projection(8, centers, [packed_multiplier] * 4, stored)
    prototypes = crafted.encode_prototypes(
        [1] * 4, 8, 1, 2**10, 0, [0] * 4, 255 * np.eye(4, dtype=int)
    )
    model_bytes = crafted.build_model_file(
        range(4), encode_indicators(32_768) + projection + prototypes
    )
    queries = make_saturating_queries(32_768)
    assert_matches_oracle(ppcrs.Model.from_bytes(model_bytes), queries)


@pytest.mark.parametrize("n_prototypes", [2, 16, 17, 2**20])
def test_masses_of_identical_prototypes_do_not_overflow(n_prototypes):
    zeros, counts = np.zeros(n_prototypes, int), [n_prototypes // 2, (n_prototypes + 1) // 2]
    prototypes = crafted.encode_prototypes(counts, 2, 85, 1, 0, zeros, zeros)
    model_bytes = crafted.build_model_file([1, 0], encode_indicators(1) + b"\0" + prototypes)
    model, queries = ppcrs.Model.from_bytes(model_bytes), np.array([[0.0], [1.0]])
    assert_matches_oracle(model, queries)
    assert model.predict(queries).tolist() == [1, 1]


def read_record(name):
    """Return the bytes of a file in tests/format_1, its queries and its recorded outputs."""
    record = json.loads((DIRECTORY / f"{name}.json").read_text())
    model_bytes = (DIRECTORY / f"{name}.ppcrs").read_bytes()
    return model_bytes, np.array(record["queries"]), record["answers"]


@pytest.mark.parametrize("name", sorted(path.stem for path in DIRECTORY.glob("ipro-*.ppcrs")))
def test_recorded_outputs_of_ipro_file_equal_oracle(name):
    model_bytes, queries, answers = read_record(name)
    class_ids, probabilities = oracle.predict_from_bytes(model_bytes, queries)
    assert class_ids.tolist() == answers["predictions"]
    assert probabilities.tolist() == answers["probabilities"]
    assert_file_matches_oracle(model_bytes, queries)


@pytest.mark.parametrize("name", ["learned", "learned-projected"])
def test_prot_file_matches_oracle(name):
    model_bytes, X = read_record(name)[0], make_blobs(200, seed=1)[0]
    model = ppcrs.Model.from_bytes(model_bytes)
    # The scaled rows exercise tail compression and clipping.
    queries = np.vstack([X, 50 * X[:9], -1e6 * X[:9]])
    expected = predict_proba_from_bytes(model_bytes, queries)
    assert_allclose(model.predict_proba(queries), expected, atol=5e-4)
    single_row_predictions = [model.predict(row[None])[0] for row in queries]
    assert (
        single_row_predictions
        == model.predict(queries).tolist()
        == model.predict_proba(queries).argmax(1).tolist()
    )
