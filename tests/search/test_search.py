"""Tests of `NearestNeighbors`, `KNeighborsClassifier` and `NCNClassifier`."""

import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, neighbors

import ppcrs
from ppcrs import KNeighborsClassifier, NCNClassifier, NearestNeighbors
from ppcrs.search import ALGORITHMS, METRICS
from tests.helpers import make_blobs, run_python
from tests.oracles import search as oracle

parametrize_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)


def make_column(values, dtype=np.float64):
    return np.array(values, dtype)[:, None]


@parametrize_algorithm
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
class TestSearchEdgeCases:
    """Ties, duplicates and rounding hazards, for every algorithm and Minkowski metric."""

    @pytest.fixture
    def build_index(self, algorithm, metric):
        def fit_index(X, n_neighbors=1):
            return NearestNeighbors(n_neighbors, algorithm=algorithm, metric=metric).fit(X)

        return fit_index

    def test_distance_tie_is_broken_by_lower_row_index(self, build_index):
        index = build_index(make_column(range(99, -1, -1)))
        assert index.kneighbors([[49.5]])[1].tolist() == [[49]]

    def test_large_offset_causes_no_catastrophic_cancellation(self, build_index):
        index = build_index(make_column([1.7e9, 1.7e9 + 3]), 2)
        distances, indices = index.kneighbors([[1.7e9 + 2]])
        assert (indices.tolist(), distances.tolist()) == ([[1, 0]], [[1, 2]])

    def test_large_float32_batch_finds_exact_neighbors(self, build_index):
        queries = np.full((130_000, 1), 1e5 + 2, "f4")
        assert build_index(make_column([1e5, 1e5 + 3], "f4")).kneighbors(queries)[1].min() == 1

    def test_leave_one_out_excludes_query_row_but_not_its_duplicate(self, build_index):
        assert build_index(make_column([0, 0, 5])).kneighbors()[1].ravel().tolist() == [1, 0, 0]

    def test_n_neighbors_above_row_count_is_rejected(self, build_index):
        with pytest.raises(ValueError, match=r"n_neighbors = 3 .* n_samples = 2"):
            build_index(make_column([0, 1]), 3).kneighbors([[0]])
        with pytest.raises(ValueError, match="each leaves itself out"):
            build_index(make_column([0, 1]), 2).kneighbors()

    def test_index_supports_100000_duplicates_of_each_point(self, build_index, algorithm):
        X = make_column([3, 4]).repeat(100_000, axis=0)
        if algorithm == "aesa":
            with pytest.raises(ValueError, match=r"aesa needs 160\.0 GB .* use laesa"):
                build_index(X)
            return
        distances, indices = build_index(X, 2).kneighbors([[3.2], [3.9]])
        assert indices.tolist() == [[0, 1], [100_000, 100_001]]
        assert_allclose(distances[:, 0], [0.2, 0.1])

    def test_zero_radius_finds_all_duplicates_beyond_leaf_capacity(self, build_index):
        X = [(7, value) for value in range(40)] + [(7, 0)] * 40
        assert build_index(X).radius_neighbors([[7, 0]], 0)[1][0].tolist() == [0, *range(40, 80)]

    def test_neighbor_at_zero_distance_receives_all_weight(self, algorithm, metric):
        classifier = KNeighborsClassifier(3, weights="distance", algorithm=algorithm, metric=metric)
        classifier.fit(make_column([0, 0.1, 0.2]), list("abb"))
        assert classifier.predict_proba([[0]]).tolist() == [[1, 0]]


@parametrize_algorithm
@pytest.mark.parametrize(
    "X",
    [
        pytest.param(np.eye(300), id="identity", marks=pytest.mark.slow),
        pytest.param(make_column(2.0 ** np.arange(-500, 500)), id="powers_of_two"),
    ],
)
def test_search_matches_oracle_on_tables_with_unbalanced_splits(algorithm, X):
    indices = NearestNeighbors(2, algorithm=algorithm).fit(X).kneighbors()[1]
    assert_array_equal(indices, oracle.sort_neighbors(X, None)[1][:, :2])


@pytest.mark.parametrize(
    "params",
    [{}, {"p": 1}, {"p": np.inf}, {"metric": "cosine"}, {"metric": "l1", "algorithm": "ball_tree"}],
    ids=str,
)
def test_neighbors_graphs_and_probabilities_match_sklearn(params):
    X, X_test = np.random.default_rng(0).normal(size=(2, 200, 4))
    index, sklearn_index = (
        estimator_class(radius=0.9, leaf_size=9, **params).fit(X)
        for estimator_class in (NearestNeighbors, neighbors.NearestNeighbors)
    )
    for queries in (X_test, None):
        assert_array_equal(
            index.kneighbors(queries, 3, False),
            sklearn_index.kneighbors(queries, 3, False),
            strict=True,
        )
        for mode in ("connectivity", "distance"):
            for method_name in ("kneighbors_graph", "radius_neighbors_graph"):
                graphs = (
                    getattr(estimator, method_name)(queries, mode=mode).toarray()
                    for estimator in (index, sklearn_index)
                )
                assert_allclose(*graphs, atol=1e-12)
        radius_results = (
            estimator.radius_neighbors(queries, sort_results=True)
            for estimator in (index, sklearn_index)
        )
        for actual, expected in zip(*radius_results, strict=True):
            assert actual.shape == expected.shape == (200,)
            assert_allclose(np.concatenate(actual), np.concatenate(expected), atol=1e-12)

    y = X[:, 0] > X[:, 1]
    classifier, sklearn_classifier = (
        estimator_class(weights="distance", **params).fit(X, y)
        for estimator_class in (KNeighborsClassifier, neighbors.KNeighborsClassifier)
    )
    assert_allclose(classifier.predict_proba(X_test), sklearn_classifier.predict_proba(X_test))
    assert classifier.score(None, y) == sklearn_classifier.score(None, y)


def test_hamming_distance_is_fraction_of_differing_features():
    index = NearestNeighbors(2, metric="hamming").fit([[1, 2, 3, 4], [1, 9, 9, 9]])
    assert index.kneighbors([[1, 2, 3, 0]])[0].tolist() == [[0.25, 0.75]]


def test_cosine_distance_ignores_scale_and_treats_zero_vector_as_orthogonal():
    index = NearestNeighbors(3, metric="cosine").fit([[3e300, 0], [0, 0], [-1e-300, 0]])
    distances, indices = index.kneighbors([[5, 0], [0, 0]])
    assert distances.tolist() == [[0, 1, 2], [0, 1, 1]]
    assert indices.tolist() == [[0, 1, 2], [1, 0, 2]]
    with pytest.raises(ValueError, match="infinity at row 0, column 1"):
        index.kneighbors([[1, np.inf]])


@pytest.mark.parametrize("y", ["abab", "baba"])
def test_vote_tie_is_broken_by_nearest_neighbor(y):
    classifier = KNeighborsClassifier(4).fit(make_column([1, 2, 4, 3]), list(y))
    assert classifier.predict([[0]])[0] == y[0]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_neighbors": 0}, "n_neighbors must be an integer"),
        ({"n_neighbors": 301}, "n_samples = 300"),
        ({"weights": np.exp}, "weights must be one of 'uniform', 'distance'"),
        ({"algorithm": "lsh"}, "algorithm must be one of .*'gnat'"),
        ({"metric": "precomputed"}, "metric must be one of .* not 'precomputed'"),
        ({"metric": min}, "metric must be one of"),
        ({"p": 3}, "p must be 1, 2 or infinity, not 3"),
        ({"metric_params": {"w": [1] * 5}}, "metric_params 'w' is not supported"),
        ({"metric_params": 2}, "metric_params must be a dict or None"),
        ({"standardize": "yes"}, "standardize must be True or False"),
    ],
)
def test_knn_classifier_rejects_invalid_params(params, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifier(**params).fit(*make_blobs())


@pytest.mark.parametrize("radius", [-1, np.nan, "near"])
def test_radius_neighbors_rejects_invalid_radius(radius):
    with pytest.raises(ValueError, match="radius must be"):
        NearestNeighbors().fit([[0]]).radius_neighbors([[0]], radius)


def test_n_neighbors_and_weights_can_change_without_refit(tmp_path):
    (X, y), (queries, _) = make_blobs(), make_blobs(seed=1)
    classifier = KNeighborsClassifier(1).fit(X, y).set_params(n_neighbors=9, weights="distance")
    assert classifier.model_.describe()["neighbors"] == 9
    classifier.save(tmp_path / "m")
    expected = KNeighborsClassifier(9, weights="distance").fit(X, y).predict_proba(queries)
    assert_array_equal(classifier.predict_proba(queries), expected)
    assert_array_equal(ppcrs.load(tmp_path / "m").predict_proba(queries), expected)


@pytest.mark.parametrize("classifier_class", [KNeighborsClassifier, NCNClassifier])
def test_standardize_equals_fitting_on_standardized_input(classifier_class):
    (X, y), (queries, _) = make_blobs(), make_blobs(seed=1)
    X[:, 0], X[:, 1] = X[:, 0] * 100, 4
    mean, std = X.mean(axis=0), np.where(X.std(axis=0) == 0, 1, X.std(axis=0))
    expected = classifier_class().fit((X - mean) / std, y).predict_proba((queries - mean) / std)
    actual = classifier_class(standardize=True).fit(X, y).predict_proba(queries)
    assert_array_equal(actual, expected)


@pytest.mark.parametrize("classifier_class", [KNeighborsClassifier, NCNClassifier])
@pytest.mark.parametrize(
    ("scale", "error_kind"),
    [(2.0**-560, "underflow"), (2.0**560, "overflow"), (2.0**1015, "overflow")],
)
def test_scale_that_underflows_or_overflows_distances_requires_standardize(
    classifier_class, scale, error_kind
):
    X, y = make_blobs(200)
    with pytest.raises(ValueError, match=f"distances would {error_kind}: standardize"):
        classifier_class().fit(X * scale, y)
    expected = classifier_class(standardize=True).fit(X, y).predict(X)
    actual = classifier_class(standardize=True).fit(X * scale, y).predict(X * scale)
    assert_array_equal(actual, expected)


@pytest.mark.parametrize(("scale", "first_row_value"), [(2.0**-470, 0), (2.0**470, 0), (1, 1e300)])
def test_knn_accepts_scales_near_float_limits_and_single_outlier(scale, first_row_value):
    X, y = make_blobs(200)
    X[0] = first_row_value
    expected = KNeighborsClassifier().fit(X.clip(max=1e9), y).predict(X[1:])
    assert_array_equal(KNeighborsClassifier().fit(X * scale, y).predict(X[1:] * scale), expected)


def test_count_distances_reflects_pruning_of_each_algorithm():
    X, queries = np.random.default_rng(0).uniform(size=(2, 4000, 3))
    counts = {
        algorithm: NearestNeighbors(1, algorithm=algorithm).fit(X).count_distances(queries[:100])
        for algorithm in ALGORITHMS
    }
    assert counts.pop("brute").tolist() == [4000] * 100
    assert all(count.min() >= 1 and count.mean() < 200 for count in counts.values())
    assert counts["aesa"].mean() < counts["laesa"].mean() < 20
    index = NearestNeighbors(algorithm="vp_tree").fit(X[:500])
    assert index.count_distances(queries[:3], 500).tolist() == [500] * 3


def test_auto_algorithm_depends_on_intrinsic_dimension():
    rng = np.random.default_rng(0)
    X_full_rank = rng.normal(size=(100_000, 24))
    X_planar = X_full_rank[:, :2] @ rng.normal(size=(2, 24))
    algorithms = [NearestNeighbors().fit(X).algorithm_ for X in (X_full_rank, X_planar)]
    assert algorithms == ["brute", "kd_tree"]


@parametrize_algorithm
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("scale", [1, 30, 0.5, 0.1], ids=["4_bit", "8_bit", "float32", "float64"])
def test_index_round_trips_through_pickle_for_each_storage_type(algorithm, metric, scale):
    (X, y), (queries, _) = make_blobs(151), make_blobs(30, seed=1)
    classifier = KNeighborsClassifier(algorithm=algorithm, metric=metric).fit(X * scale - 7, y)
    restored = pickle.loads(pickle.dumps(classifier))
    assert restored.algorithm_ == classifier.algorithm_
    expected_distances = oracle.sort_neighbors(X * scale - 7, queries, metric)[0][:, :5]
    assert_array_equal(restored.kneighbors(queries)[0], expected_distances)
    assert_array_equal(restored.predict(queries), classifier.predict(queries))


@pytest.mark.parametrize("params", [{}, {"standardize": True}, {"metric": "cosine"}], ids=str)
@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_knn_stores_small_integers_compactly(dtype, params):
    X = np.random.default_rng(0).integers(16, size=(2000, 8)).astype(dtype)
    classifier = KNeighborsClassifier(**params).fit(X, np.arange(2000) % 10)
    assert classifier.model_.nbytes < len(pickle.dumps(classifier)) < 12_000


def test_knn_model_round_trips_more_than_65536_classes():
    X = make_column(range(70_000))
    model = ppcrs.Model.from_bytes(KNeighborsClassifier(1).fit(X, X[:, 0]).model_.to_bytes())
    assert_array_equal(model.predict(X), X[:, 0])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS and /proc/self/statm")
@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_batch_query_does_not_allocate_full_distance_matrix(algorithm):
    code = """
        import resource, sys, numpy as np, ppcrs
        X = np.random.default_rng(0).normal(size=(60_000, 5))
        index = ppcrs.NearestNeighbors(1, algorithm=sys.argv[1]).fit(X)
        virtual_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (virtual_bytes + (100 << 20), -1))
        print((index.kneighbors(X)[1].ravel() == np.arange(len(X))).all())
    """
    assert run_python(code, algorithm) == "True"


@pytest.mark.parametrize("dataset_name", ["pendigits", "optdigits", "thyroid", "shuttle", "skin"])
def test_search_algorithms_match_oracle_on_real_data(load_split, dataset_name):
    X, _, queries, _ = load_split(dataset_name)
    std = np.where(X.std(axis=0) == 0, 1, X.std(axis=0))
    X, queries = X / std, queries / std
    results = [
        NearestNeighbors(10, algorithm=algorithm).fit(X).kneighbors(queries[:3000])
        for algorithm in ("brute", "kd_tree", "gnat")
    ]
    expected = oracle.sort_neighbors(X, queries[:40])
    for distances, indices in results:
        assert_array_equal(indices, results[0][1])
        assert_array_equal((distances[:40], indices[:40]), [array[:, :10] for array in expected])


def test_cosine_radius_of_two_includes_opposite_vector():
    index = NearestNeighbors(None, radius=2, metric="cosine").fit([[1, 1, 1]])
    assert index.radius_neighbors([[-1, -1, -1]])[0][0].tolist() == [2]


@pytest.mark.slow
def test_kneighbors_matches_oracle_for_17000_neighbors():
    X, queries = np.random.default_rng(0).normal(size=(2, 20_000, 3))
    for algorithm in ("brute", "kd_tree"):
        indices = NearestNeighbors(17_000, algorithm=algorithm).fit(X).kneighbors(queries[:70])[1]
        assert_array_equal(indices, oracle.sort_neighbors(X, queries[:70])[1][:, :17_000])


@pytest.mark.parametrize("interface", ["sparray", "spmatrix"])
def test_graph_type_follows_sklearn_sparse_interface_config(interface):
    X, y = make_blobs()
    with config_context(sparse_interface=interface):
        expected_type = type(neighbors.NearestNeighbors().fit(X).kneighbors_graph())
        index = NearestNeighbors().fit(X)
        graphs = (
            index.kneighbors_graph(),
            index.radius_neighbors_graph(X, mode="distance"),
            KNeighborsClassifier().fit(X, y).kneighbors_graph(X),
        )
    assert {type(graph) for graph in graphs} == {expected_type}
