"""Every reducer class with its oracle, and the helpers that compare the two."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ppcrs import condensing, editing
from ppcrs._native import AllRowsRemovedError
from tests.oracles import condensing as condensing_oracle
from tests.oracles import editing as editing_oracle
from tests.oracles.dataset import LabeledDataset


class ReducerSpec(NamedTuple):
    """The reference implementation of a reducer, and the parameters at which to compare them."""

    oracle: Callable | None
    param_sets: list[dict]


NEIGHBOR_PARAM_SETS = [{}, {"n_neighbors": 1}, {"n_neighbors": 4}]
GRAPH_PARAM_SETS = [{}, {"order": 2}, {"condense": True}]
SEED_PARAMS = {"random_state": 3}
GENETIC_PARAMS = {**SEED_PARAMS, "population_size": 5, "n_generations": 4}
LVQ_PARAM_SETS = [
    {**SEED_PARAMS, "n_prototypes": 19, "variant": variant, "n_steps": 150, "learning_rate": 0.25}
    | {"safeguard": safeguard}
    for safeguard in (False, True)
    for variant in ("lvq1", "olvq1", "lvq2.1", "lvq3")
]

REDUCERS = {
    editing.Wilson: ReducerSpec(editing_oracle.wilson, NEIGHBOR_PARAM_SETS),
    editing.RepeatedWilson: ReducerSpec(editing_oracle.repeated_wilson, NEIGHBOR_PARAM_SETS),
    editing.AllKNN: ReducerSpec(editing_oracle.all_knn, NEIGHBOR_PARAM_SETS),
    editing.HattoriTakahashi: ReducerSpec(editing_oracle.hattori_takahashi, NEIGHBOR_PARAM_SETS),
    editing.GeneralizedEditing: ReducerSpec(
        editing_oracle.generalized_editing, [{}, {"n_neighbors": 4, "min_votes": 4}]
    ),
    editing.Depuration: ReducerSpec(
        editing_oracle.depuration, [{}, {"min_votes": 3, "max_iter": 2}]
    ),
    editing.Holdout: ReducerSpec(
        editing_oracle.holdout, [SEED_PARAMS, {**SEED_PARAMS, "n_neighbors": 3, "n_blocks": 5}]
    ),
    editing.Multiedit: ReducerSpec(
        editing_oracle.multiedit, [SEED_PARAMS, {**SEED_PARAMS, "n_iter_no_change": 1}]
    ),
    editing.GabrielEditing: ReducerSpec(editing_oracle.gabriel_editing, GRAPH_PARAM_SETS),
    editing.RNGEditing: ReducerSpec(editing_oracle.rng_editing, GRAPH_PARAM_SETS),
    editing.ACC: ReducerSpec(editing_oracle.acc, [{}, {"min_points": 2}]),
    editing.GeneticEditing: ReducerSpec(
        editing_oracle.genetic_editing,
        [GENETIC_PARAMS, {**GENETIC_PARAMS, "n_neighbors": 3, "fitness": "certainty"}],
    ),
    editing.TomekLinks: ReducerSpec(editing_oracle.tomek_links, [{}, {"remove": "majority"}]),
    editing.HamamotoBootstrap: ReducerSpec(editing_oracle.hamamoto_bootstrap, NEIGHBOR_PARAM_SETS),
    condensing.MaxNCN: ReducerSpec(condensing_oracle.max_ncn, [{}, {"max_group_size": 3}]),
    condensing.IterativeMaxNCN: ReducerSpec(condensing_oracle.iterative_max_ncn, [{}]),
    condensing.IterativeKNeighbors: ReducerSpec(
        condensing_oracle.iterative_max_ncn, [{"n_neighbors": 2}]
    ),
    condensing.Consistent: ReducerSpec(condensing_oracle.consistent, [{}]),
    condensing.Reconsistent: ReducerSpec(
        condensing_oracle.reconsistent, [{}, {"max_group_size": 3}]
    ),
    condensing.Centroide: ReducerSpec(condensing_oracle.centroide, [{}, {"iterate": True}]),
    condensing.WeightedCentroide: ReducerSpec(
        condensing_oracle.weighted_centroide, [{}, {"iterate": True}]
    ),
    # MixtGauss equals its oracle only up to rounding, so `test_oracle.py` tests it separately.
    condensing.MixtGauss: ReducerSpec(None, []),
    condensing.Hart: ReducerSpec(condensing_oracle.hart, [{}, {**SEED_PARAMS, "shuffle": True}]),
    condensing.Chen: ReducerSpec(
        condensing_oracle.chen, [{"n_prototypes": 5}, {"n_prototypes": 40}]
    ),
    condensing.RSP3: ReducerSpec(condensing_oracle.rsp3, [{}]),
    condensing.LVQ: ReducerSpec(condensing_oracle.lvq, LVQ_PARAM_SETS),
    condensing.FCNN: ReducerSpec(condensing_oracle.fcnn, [{}]),
    condensing.DROP3: ReducerSpec(condensing_oracle.drop3, NEIGHBOR_PARAM_SETS),
}


def make_seeded_reducer(reducer_class, **params):
    """Build a reducer from `params`. Its `random_state`, if any, defaults to a fixed seed."""
    seed_params = SEED_PARAMS if "random_state" in reducer_class().get_params() else {}
    return reducer_class(**seed_params | params)


def make_random_dataset(seed, n_rows=None, has_conflicts=True):
    """Return (X, y) of partly overlapping classes, with distance ties and duplicate rows.

    The scale and offset of `X` vary with `seed`, to cover every storage type. If `has_conflicts`
    is false, duplicate rows have the same label.
    """
    rng = np.random.default_rng(seed)
    n_rows = n_rows or int(rng.choice([1, 2, 3, 5, 9, 20, 45, 45, 90, 90]))
    n_features, n_classes = rng.choice([1, 2, 2, 3, 7, 30]), rng.choice([1, 2, 2, 3, 3, 6])
    y = rng.integers(n_classes, size=n_rows)
    centers = rng.integers(rng.choice([2, 6, 15]), size=(n_classes, n_features))
    X = centers[y] + rng.integers(rng.choice([2, 5, 40]), size=(n_rows, n_features))
    X = X * rng.choice([1, 0.5, 0.1]) + rng.choice([0, 0, -3, 1.7e9])
    X[rng.integers(n_rows, size=n_rows // 6)] = X[rng.integers(n_rows, size=n_rows // 6)]
    if not has_conflicts:
        _, first_rows, group_ids = np.unique(X, axis=0, return_index=True, return_inverse=True)
        y = y[first_rows[group_ids.ravel()]]
    return X, y


def assert_matches_oracle(reducer_class, params, X, y):
    """Assert that the reducer's output equals its oracle's exactly, with `min_per_class=0`."""
    oracle = REDUCERS[reducer_class].oracle
    expected = oracle(LabeledDataset(X, y), **params)
    reducer = reducer_class(**params, min_per_class=0)
    if not len(expected):
        message = f"{reducer_class.__name__}: every row was removed"
        with pytest.raises(AllRowsRemovedError, match=message):
            reducer.fit(X, y)
        return
    actual = reducer.fit_resample(X, y)
    # An oracle returns (vectors, labels), {row index: label} or a list of row indices.
    if not isinstance(expected, tuple):
        row_indices = list(expected)
        assert reducer.sample_indices_.tolist() == row_indices
        labels = list(expected.values()) if isinstance(expected, dict) else y[row_indices]
        expected = X[row_indices], labels
    assert_array_equal(actual[0], expected[0])
    assert_array_equal(actual[1], expected[1])
