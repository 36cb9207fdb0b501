"""Reducers on specific inputs with known results, and their size limits."""

import sys

import numpy as np
import pytest
from imblearn.under_sampling import EditedNearestNeighbours
from numpy.testing import assert_array_equal
from sklearn.datasets import make_moons

import ppcrs
from ppcrs import condensing, editing
from tests.helpers import run_python


def select_rows(reducer, X, y):
    """Fit `reducer` and return its `sample_indices_`. A 1-D `X` is a single feature."""
    return reducer.fit(np.c_[X], list(y)).sample_indices_.tolist()


def test_ncn_condensers_give_known_prototypes_on_seven_rows():
    X, y = [0, 1, 3, 7, 12, 14, 19], "AAAABBB"
    for reducer_class in (condensing.MaxNCN, condensing.Consistent, condensing.Reconsistent):
        assert select_rows(reducer_class(), X, y) == [0, 5]
    for reducer_class in (condensing.Centroide, condensing.WeightedCentroide):
        assert reducer_class().fit_resample(np.c_[X], list(y))[0].ravel().tolist() == [2.75, 15]


def test_hart_prototypes_classify_all_training_rows_correctly():
    X, y = np.c_[[0, 1, 2, 9, 10, 11, 30, 100]], list("aaaabbbc")
    classifier = ppcrs.KNeighborsClassifier(1).fit(*condensing.Hart().fit_resample(X, y))
    assert classifier.predict(X).tolist() == y


def test_hart_selection_is_independent_of_n_jobs():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=1000)
    X = rng.normal(size=(1000, 20)) + 0.2 * y[:, None]
    assert select_rows(condensing.Hart(n_jobs=1), X, y) == select_rows(
        condensing.Hart(n_jobs=-1), X, y
    )


@pytest.mark.parametrize("reducer", [editing.Wilson(1), editing.TomekLinks()], ids=repr)
def test_editing_removes_both_duplicates_with_conflicting_labels(reducer):
    assert select_rows(reducer, [0, 0, 10, 11, 20, 21], "abaabb") == [2, 3, 4, 5]


def test_min_per_class_restores_rows_nearest_to_class_mean():
    X, y = [0, 1, 2, 3, 4], "ababa"
    assert select_rows(editing.Wilson(1), X, y) == [1, 2]
    assert select_rows(editing.Wilson(1, min_per_class=2), X, y) == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="Wilson: every row was removed"):
        select_rows(editing.Wilson(1, min_per_class=0), X, y)


def test_min_per_class_restores_original_label_of_relabeled_row():
    X, y = np.c_[[0, 1, 2, 3, 4]], list("aabaa")
    assert editing.GeneralizedEditing(min_per_class=0).fit_resample(X, y)[1].tolist() == ["a"] * 5
    assert editing.GeneralizedEditing().fit_resample(X, y)[1].tolist() == y


def test_chen_restores_class_that_is_majority_in_no_region():
    reducer = condensing.Chen(1)
    vectors, labels = reducer.fit_resample(np.c_[[0, 1, 2, 3, 4, 7, 11]], list("abaaabb"))
    assert (vectors.ravel().tolist(), labels.tolist()) == ([4, 7], ["a", "b"])
    assert reducer.weights_.tolist() == [7, 0]


@pytest.mark.parametrize("reducer_class", [condensing.LVQ, condensing.MixtGauss, condensing.Chen])
def test_prototypes_of_identical_rows_are_finite(reducer_class):
    vectors, labels = reducer_class(4).fit_resample(np.zeros((4, 1)), list("aabb"))
    assert (vectors == 0).all()
    assert set(labels) == {"a", "b"}


@pytest.mark.parametrize("reducer_class", [condensing.LVQ, condensing.MixtGauss, condensing.Chen])
@pytest.mark.parametrize(
    ("n_rows", "n_prototypes", "expected_count"),
    [(400, None, 20), (30_000, None, 1000), (200, 0.07, 14), (9, 50, 9)],
)
def test_n_prototypes_accepts_none_fraction_or_count(
    reducer_class, n_rows, n_prototypes, expected_count
):
    X = np.random.default_rng(0).normal(size=(n_rows, 2))
    assert len(reducer_class(n_prototypes).fit_resample(X, X[:, 0] > 0)[0]) == expected_count


def test_lvq_allocates_prototypes_in_proportion_to_class_size():
    y = np.repeat([0, 1, 2], [1, 33, 66])
    assert np.bincount(condensing.LVQ(10).fit_resample(np.c_[y], y)[1]).tolist() == [1, 3, 6]


def test_iterative_k_neighbors_defaults_to_one_percent_of_rows():
    X = np.random.default_rng(0).normal(size=(301, 2))
    actual = select_rows(condensing.IterativeKNeighbors(), X, X[:, 0] > 0)
    assert actual == select_rows(condensing.IterativeKNeighbors(4), X, X[:, 0] > 0)


@pytest.mark.parametrize(
    ("reducer", "expected_count"),
    [
        (editing.HattoriTakahashi(), 200_000),
        # Every row is adjacent to all other rows, so its class loses by one vote.
        (editing.GabrielEditing(order=2), 2),
        (condensing.Reconsistent(), 2),
        (condensing.RSP3(), 2),
        (condensing.FCNN(), 2),
    ],
    ids=repr,
)
def test_reducer_handles_100_000_duplicates_per_class(reducer, expected_count):
    y = np.arange(200_000) // 100_000
    vectors, labels = reducer.fit_resample(np.c_[y + 3], y)
    assert len(vectors) == expected_count
    assert_array_equal(vectors.ravel(), labels + 3)


@pytest.mark.parametrize(
    ("reducer", "max_rows"),
    [
        (editing.GabrielEditing(), 79_056),
        (editing.RNGEditing(), 79_056),
        (condensing.MaxNCN(), 250_000),
        (condensing.IterativeKNeighbors(), 250_000),
        (condensing.Reconsistent(), 250_000),
        (condensing.Centroide(), 250_000),
        (condensing.Chen(), 790_569),
        (condensing.RSP3(), 790_569),
        (condensing.DROP3(), 100_000),
    ],
    ids=repr,
)
def test_quadratic_reducer_rejects_input_over_row_limit(reducer, max_rows):
    X = np.random.default_rng(0).integers(256, size=(max_rows + 1, 16), dtype="u1")
    name = type(reducer).__name__
    message = f"{name}: {max_rows + 1} rows is over the limit of {max_rows}.*Take a sample"
    with pytest.raises(ValueError, match=message):
        reducer.fit(X, X[:, 0] % 2)


@pytest.mark.slow
def test_gabriel_editing_rejects_graph_over_edge_limit():
    X = np.random.default_rng(0).normal(size=(16_000, 100))
    with pytest.raises(ValueError, match=r"would have about \d+ edges, which is over the limit"):
        editing.GabrielEditing().fit(X, X[:, 0] > 0)


@pytest.mark.parametrize(
    "reducer", [condensing.IterativeMaxNCN(), condensing.Centroide(iterate=True)], ids=repr
)
def test_iterative_condenser_rejects_duplicates_that_need_one_pass_each(reducer):
    with pytest.raises(ValueError, match=r"copies of row 0 change class 39999 times.*Run Wilson"):
        reducer.fit(np.zeros((40_000, 1)), np.arange(40_000) % 2)


def test_fcnn_selects_every_duplicate_that_first_row_misclassifies():
    y = np.random.default_rng(0).integers(2, size=300_000)
    assert select_rows(condensing.FCNN(), 0 * y, y) == [0, *np.flatnonzero(y != y[0])]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs an address space limit (RLIMIT_AS)")
@pytest.mark.parametrize(
    "reducer_code", ["RepeatedWilson(10**6)", "GeneticEditing(population_size=10**4)"]
)
def test_reducer_allocation_failure_raises_memory_error(reducer_code):
    code = f"""
        import resource, numpy as np
        from ppcrs.editing import *
        X = np.random.default_rng(0).random((600_000, 2))
        resource.setrlimit(resource.RLIMIT_AS, (2**33, 2**33))
        try:
            {reducer_code}.fit(X, X[:, 0] > 0.5)
        except MemoryError as error:
            print(error)
    """
    assert run_python(code).startswith("could not allocate")


def test_lvq3_requires_at_least_two_prototypes():
    X, y = np.c_[0:5], [0] * 5
    assert len(condensing.LVQ(variant="lvq3").fit_resample(X, y)[0]) == 2
    assert len(condensing.LVQ(1.0, variant="lvq3").fit_resample(X, y)[0]) == 5
    with pytest.raises(ValueError, match="n_prototypes must be 2 or more"):
        condensing.LVQ(1, variant="lvq3").fit(X, y)


def test_diverging_lvq_returns_finite_prototypes_or_raises():
    X, y = np.random.default_rng(0).normal(size=(200, 2)).astype("f4"), np.arange(200) % 5 == 0
    reducer = condensing.LVQ(2, variant="lvq2.1", learning_rate=0.9, window=1, random_state=0)
    assert np.isfinite(reducer.set_params(n_steps=100_000).fit_resample(X, y)[0]).all()
    reducer.set_params(safeguard=False)
    assert np.isfinite(reducer.set_params(n_steps=1000).fit_resample(X, y)[0]).all()
    with pytest.raises(ValueError, match="pushed to infinity"):
        reducer.set_params(n_steps=100_000).fit(X, y)


def test_mixtgauss_with_warmup_fits_curved_classes():
    X, y = make_moons(400, noise=0.1, random_state=0)
    classifier = ppcrs.PrototypeClassifier([condensing.MixtGauss(warmup_iter=30)], random_state=0)
    assert classifier.fit(X, y).score(X, y) > 0.98


def test_lvq_rejects_n_steps_over_cost_limit():
    with pytest.raises(ValueError, match="steps x prototypes x features is over the limit"):
        condensing.LVQ(2, n_steps=10**13).fit([[0], [1]], [0, 1])


def test_wilson_matches_imbalanced_learn_without_tied_votes():
    X, y = ppcrs.datasets.load("breast_cancer")
    reference = EditedNearestNeighbours(kind_sel="mode", sampling_strategy="all").fit(X, y)
    reference.fit_resample(X, y)
    assert select_rows(editing.Wilson(), X, y) == sorted(reference.sample_indices_)


@pytest.mark.slow
def test_wilson_with_k_means_partition_index_matches_brute_force():
    # The table is large and clustered, so the search chooses the k-means partition.
    rng = np.random.default_rng(0)
    cluster_ids = rng.integers(40, size=140_000)
    X = 3 * rng.normal(size=(40, 24))[cluster_ids] + rng.normal(size=(140_000, 24))
    y = (cluster_ids + (rng.random(140_000) < 0.3)) % 3
    is_correct = ppcrs.KNeighborsClassifier(3, algorithm="brute").fit(X, y).predict(None) == y
    assert select_rows(editing.Wilson(), X, y) == np.flatnonzero(is_correct).tolist()


@pytest.mark.slow
def test_reducers_do_not_import_imbalanced_learn():
    code = """
        import sys, ppcrs
        ppcrs.PrototypeClassifier().fit(*ppcrs.datasets.load("iris"))
        print("imblearn" in sys.modules)
    """
    assert run_python(code) == "False"


@pytest.mark.parametrize("variant", ["olvq1", "lvq1", "lvq2.1", "lvq3"])
@pytest.mark.parametrize("seed", range(3))
def test_lvq_is_never_less_accurate_than_its_initial_codebook(variant, seed):
    rng, y = np.random.default_rng(seed), np.arange(3000) % 30
    X = rng.normal(size=(30, 6))[y] + 1.5 * rng.normal(size=(3000, 6))

    def score_codebook(**params):
        reducer = condensing.LVQ(30, variant=variant, random_state=seed, **params)
        return ppcrs.PrototypeClassifier([reducer], standardize=False).fit(X, y).score(X, y)

    initial_accuracy = score_codebook(n_steps=0)
    assert score_codebook() >= initial_accuracy
    assert score_codebook(learning_rate=0.9) >= initial_accuracy
    if variant == "olvq1":
        assert score_codebook(safeguard=False) < initial_accuracy < score_codebook()
