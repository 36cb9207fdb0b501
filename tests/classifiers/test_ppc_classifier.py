"""Tests of the tie-breaking, feature orderings and parameters of `PPCClassifier`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

from ppcrs import PPCClassifier
from ppcrs.trees import PPCTree, find_partition
from tests.helpers import make_blobs


def test_approximate_neighbor_of_training_row_is_exact():
    X, y = make_blobs()
    neighbors = PPCClassifier(1, levels=None).fit(X, y).approximate_neighbors(X)
    assert_array_equal(neighbors.patterns, X)
    assert not neighbors.distances.any()


def test_single_feature_blocks_give_exact_distance_to_synthetic_patterns():
    (X, y), (queries, _) = make_blobs(12, 3), make_blobs(40, 3, seed=1)
    distances = PPCClassifier(n_blocks=3, levels=None).fit(X, y).class_distances(queries)
    for label in range(3):
        patterns = np.array(list(PPCTree(X[y == label], [[0], [1], [2]]).synthetic_patterns()))
        assert_array_equal(distances[:, label], abs(queries[:, None] - patterns).sum(2).min(1))


@pytest.mark.parametrize("fusion", ["vote", "sum"])
@pytest.mark.parametrize(
    ("y", "expected"), [("abb", "b"), ("baa", "a"), ("bac", "b"), ("cab", "c")]
)
def test_ppc_breaks_ties_by_class_size_then_first_appearance(y, expected, fusion):
    classifier = PPCClassifier(levels=None, fusion=fusion).fit([[0], [2], [2]], list(y))
    assert classifier.predict([[1]]).tolist() == [expected]


def test_orderings_permute_features_within_blocks_of_each_class():
    X, y = make_blobs(n_features=9)
    orderings = PPCClassifier(20, n_blocks=2, random_state=0).fit(X, y).orderings_
    assert len(orderings) == 20
    for label in range(3):
        for component in orderings:
            assert list(map(sorted, component[label])) == find_partition(X[y == label], 2)
        assert len({str(component[label]) for component in orderings}) > 15


def test_orderings_depend_on_random_state_across_refit_and_pickle():
    X, y = make_blobs()
    classifier = PPCClassifier(5, random_state=0)
    with pytest.raises(NotFittedError):
        _ = classifier.orderings_
    restored = pickle.loads(pickle.dumps(classifier.fit(X, y)))
    orderings = classifier.orderings_
    larger_ensemble = PPCClassifier(9, random_state=0).fit(X, y)
    assert restored.orderings_ == orderings == larger_ensemble.orderings_[:5]
    assert classifier.set_params(random_state=1).fit(X, y).orderings_ != orderings


def test_shared_list_and_dict_partitions_produce_same_model():
    X, y = make_blobs(n_features=3)
    blocks = [[2, 0], [1]]
    serialized_models = {
        PPCClassifier(partition=partition, random_state=0).fit(X, y).model_.to_bytes()
        for partition in (blocks, [blocks] * 3, dict.fromkeys(range(3), blocks), ((0, 2), {1}))
    }
    assert len(serialized_models) == 1


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_estimators": 0}, "n_estimators must be an integer from 1"),
        ({"n_estimators": 10**30}, "n_estimators"),
        ({"n_estimators": True}, "n_estimators"),
        ({"n_blocks": 4}, "n_blocks must be an integer from 1 to n_features=3, not 4"),
        ({"levels": 17}, "levels must be"),
        ({"levels": "five"}, "levels must be"),
        ({"fusion": "mean"}, "fusion must be one of 'sum', 'vote'"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"partition": [[0, 1]]}, "omits feature 2"),
        ({"partition": [[0, 1], [1, 2]]}, "names feature 1 twice"),
        ({"partition": [[0, 1, 2], []]}, "empty block"),
        ({"partition": []}, "empty block"),
        ({"partition": [[0, 1], [-1]]}, "from 0 to 2, not -1"),
        ({"partition": [0, 1, 2]}, "list of blocks"),
        ({"partition": [[[0, 1, 2]]] * 2}, "2 lists of blocks for 3 classes"),
        ({"partition": {0: [[0, 1, 2]]}}, "no blocks for class 1, 2"),
    ],
)
def test_ppc_classifier_rejects_invalid_params(params, message):
    with pytest.raises(ValueError, match=message):
        PPCClassifier(**params).fit(*make_blobs(n_features=3))


@pytest.mark.parametrize("value", [-1, 0.5, 256])
def test_levels_none_rejects_values_outside_uint8(value):
    message = r"row 1, column 0; with levels=None every value must be an integer from 0 to 255"
    with pytest.raises(ValueError, match=message):
        PPCClassifier(levels=None).fit([[0], [value]], [0, 1])
    with pytest.raises(ValueError, match=message):
        PPCClassifier(levels=None).fit([[0], [1]], [0, 1]).predict([[0], [value]])


def test_ppc_model_stores_duplicate_rows_once():
    X, y = np.repeat([[3], [4]], 100_000, axis=0), np.repeat(["a", "b"], 100_000)
    classifier = PPCClassifier().fit(X, y)
    assert classifier.predict([[3.2], [3.8]]).tolist() == ["a", "b"]
    assert classifier.model_.nbytes < 256


def test_ppc_classifier_rejects_feature_count_over_limit():
    with pytest.raises(ValueError, match="65537 features is over the limit of 65536"):
        PPCClassifier().fit(np.zeros((2, 65537)), [0, 1])
