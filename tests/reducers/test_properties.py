"""The defining properties of each reducer, on random data sets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ppcrs
from ppcrs import condensing, editing
from ppcrs._native import AllRowsRemovedError
from tests.oracles.dataset import LabeledDataset
from tests.oracles.editing import compute_fitness
from tests.oracles.random_stream import RandomStream
from tests.reducers.registry import make_random_dataset

pytestmark = pytest.mark.parametrize("seed", range(100, 112))


@pytest.fixture
def dataset(seed):
    return make_random_dataset(seed, 70)


@pytest.fixture
def conflict_free_dataset(seed):
    return make_random_dataset(seed, 70, has_conflicts=False)


def select_rows(reducer, X, y):
    """Return the set of row indices that `reducer` selects with `min_per_class=0`."""
    try:
        return set(reducer.set_params(min_per_class=0).fit(X, y).sample_indices_.tolist())
    except AllRowsRemovedError:
        return set()


def is_fixed_point(reducer, row_indices, X, y):
    """Return whether `reducer` removes nothing from the subset `row_indices`."""
    rows = sorted(row_indices)
    return not rows or len(select_rows(reducer, X[rows], y[rows])) == len(rows)


def find_misclassified_rows(prototype_indices, X, y):
    rows = sorted(prototype_indices)
    predictions = ppcrs.KNeighborsClassifier(1).fit(X[rows], y[rows]).predict(X)
    return set(np.flatnonzero(predictions != y).tolist())


def find_leave_one_out_correct_rows(n_neighbors, X, y):
    predictions = ppcrs.KNeighborsClassifier(n_neighbors).fit(X, y).predict(None)
    return set(np.flatnonzero(predictions == y).tolist())


def assert_preserves_class_means(reducer, X, y):
    vectors, labels = reducer.fit_resample(X, y)
    for label in set(y):
        weights = reducer.weights_[labels == label]
        assert weights.sum() == (y == label).sum()
        weighted_mean = np.average(vectors[labels == label], axis=0, weights=weights)
        assert_allclose(weighted_mean, X[y == label].mean(axis=0), rtol=1e-12, atol=1e-12)


def test_wilson_removes_leave_one_out_errors(dataset):
    assert select_rows(editing.Wilson(), *dataset) == find_leave_one_out_correct_rows(3, *dataset)


def test_repeated_wilson_is_subset_and_fixed_point_of_wilson(dataset):
    selected_rows = select_rows(editing.RepeatedWilson(), *dataset)
    assert selected_rows <= select_rows(editing.Wilson(), *dataset)
    assert is_fixed_point(editing.Wilson(), selected_rows, *dataset)


def test_all_knn_is_superset_of_hattori_takahashi_and_subset_of_wilson(dataset):
    selected_rows = select_rows(editing.AllKNN(5), *dataset)
    assert select_rows(editing.HattoriTakahashi(5), *dataset) <= selected_rows
    assert all(selected_rows <= select_rows(editing.Wilson(k), *dataset) for k in range(1, 6))


def test_generalized_editing_of_two_classes_removes_nothing(dataset):
    X, y = dataset
    assert len(select_rows(editing.GeneralizedEditing(7), X, y % 2)) == len(X)


def test_depuration_preserves_feature_values_and_set_of_classes(dataset):
    reducer = editing.Depuration()
    vectors, labels = reducer.fit_resample(*dataset)
    assert_array_equal(vectors, dataset[0][reducer.sample_indices_])
    assert set(labels) == set(dataset[1])


def test_holdout_selects_rows_that_next_block_classifies_correctly(dataset, seed):
    data, order = LabeledDataset(*dataset), RandomStream(seed).draw_permutation(range(70))
    blocks = [order[:23], order[23:46], order[46:], order[:23]]
    selected_rows = select_rows(editing.Holdout(random_state=seed), *dataset)
    assert not any(
        data.is_misclassified(row, blocks[index + 1])
        for index in range(3)
        for row in selected_rows & {*blocks[index]}
    )
    assert select_rows(editing.Multiedit(random_state=seed), *dataset) <= selected_rows


def test_acc_points_sum_to_leave_one_out_correct_count(dataset):
    n_points = sum(
        len(select_rows(editing.ACC(min_points), *dataset)) for min_points in range(1, 71)
    )
    assert n_points == len(find_leave_one_out_correct_rows(1, *dataset))


def test_wilson_with_one_neighbor_removes_every_tomek_link(dataset):
    assert select_rows(editing.Wilson(1), *dataset) <= select_rows(editing.TomekLinks(), *dataset)


@pytest.mark.parametrize("fitness_params", [{}, {"n_neighbors": 3, "fitness": "certainty"}])
def test_genetic_editing_fitness_never_decreases_with_generations(dataset, fitness_params):
    reducers = [
        editing.GeneticEditing(n_generations=n_generations, random_state=0, **fitness_params)
        for n_generations in (0, 1, 2, 9, 60)
    ]
    fitness_values = [
        compute_fitness(LabeledDataset(*dataset), select_rows(reducer, *dataset), **fitness_params)
        for reducer in reducers
    ]
    assert fitness_values == sorted(fitness_values)


def test_hamamoto_bootstrap_ranges_from_input_rows_to_class_means(dataset):
    X, y = dataset
    assert_array_equal(editing.HamamotoBootstrap(1).fit_resample(X, y)[0], X)
    class_means = [X[y == label].mean(axis=0) for label in y]
    assert_allclose(editing.HamamotoBootstrap(70).fit_resample(X, y)[0], class_means, atol=1e-12)


def test_maxncn_keeps_every_class_and_reduces_single_class_to_one_row(dataset):
    X, y = dataset
    assert set(y[list(select_rows(condensing.MaxNCN(), X, y))]) == set(y)
    assert len(select_rows(condensing.MaxNCN(), X, 0 * y)) == 1


def test_iterative_maxncn_is_subset_and_fixed_point_of_maxncn(dataset):
    selected_rows = select_rows(condensing.IterativeMaxNCN(), *dataset)
    assert selected_rows <= select_rows(condensing.MaxNCN(), *dataset)
    assert is_fixed_point(condensing.MaxNCN(), selected_rows, *dataset)
    assert select_rows(condensing.IterativeKNeighbors(69), *dataset) == selected_rows


@pytest.mark.parametrize(
    "reducer",
    [
        condensing.Hart(),
        condensing.Hart(shuffle=True, random_state=0),
        condensing.Consistent(),
        condensing.FCNN(),
    ],
    ids=repr,
)
def test_consistent_condenser_misclassifies_no_training_row(conflict_free_dataset, reducer):
    X, y = conflict_free_dataset
    assert not find_misclassified_rows(select_rows(reducer, X, y), X, y)


def test_consistent_and_reconsistent_are_supersets_of_maxncn(dataset):
    maxncn_rows = select_rows(condensing.MaxNCN(), *dataset)
    assert maxncn_rows <= select_rows(condensing.Consistent(), *dataset)
    candidate_rows = maxncn_rows | find_misclassified_rows(maxncn_rows, *dataset)
    assert maxncn_rows <= select_rows(condensing.Reconsistent(), *dataset) <= candidate_rows


@pytest.mark.parametrize("reducer_class", [condensing.Centroide, condensing.WeightedCentroide])
def test_single_pass_centroide_has_same_labels_as_maxncn(dataset, reducer_class):
    assert_array_equal(
        reducer_class().fit_resample(*dataset)[1], condensing.MaxNCN().fit_resample(*dataset)[1]
    )


@pytest.mark.parametrize(
    "reducer",
    [condensing.WeightedCentroide(), condensing.WeightedCentroide(iterate=True), condensing.RSP3()],
    ids=repr,
)
def test_weighted_mean_of_prototypes_equals_class_mean(dataset, reducer):
    assert_preserves_class_means(reducer, *dataset)


@pytest.mark.parametrize("n_prototypes", [1, 9, 70])
def test_chen_returns_n_prototypes_and_preserves_overall_mean(dataset, n_prototypes):
    reducer = condensing.Chen(n_prototypes, min_per_class=0)
    vectors, _ = reducer.fit_resample(*dataset)
    assert len(vectors) == min(n_prototypes, len(np.unique(dataset[0], axis=0)))
    weighted_mean = np.average(vectors, axis=0, weights=reducer.weights_)
    assert_allclose(weighted_mean, dataset[0].mean(axis=0), rtol=1e-12, atol=1e-12)


def test_mixtgauss_divides_prototypes_equally_and_single_component_is_class_mean(dataset):
    X, y = dataset
    classes = sorted(set(y))
    vectors, labels = condensing.MixtGauss(12 * len(classes), random_state=0).fit_resample(X, y)
    assert np.isfinite(vectors).all()
    for label in classes:
        assert (labels == label).sum() == min(12, len(np.unique(X[y == label], axis=0)))
    vectors, labels = condensing.MixtGauss(len(classes), jitter=0).fit_resample(X, y)
    assert_allclose(vectors, [X[y == label].mean(axis=0) for label in labels], atol=1e-12)


@pytest.mark.parametrize("variant", ["lvq1", "olvq1", "lvq2.1", "lvq3"])
def test_lvq_preserves_labels_and_moves_no_prototype_at_zero_learning_rate(dataset, variant):
    def fit_codebook(**params):
        return condensing.LVQ(11, variant=variant, random_state=0, **params).fit_resample(*dataset)

    initial_vectors, initial_labels = fit_codebook(n_steps=0)
    zero_rate_vectors, _ = fit_codebook(learning_rate=0)
    _, trained_labels = fit_codebook()
    assert len(initial_labels) == 11
    assert_array_equal(trained_labels, initial_labels)
    assert_array_equal(zero_rate_vectors, initial_vectors)
    assert {*map(tuple, initial_vectors)} <= {*map(tuple, dataset[0])}


def test_drop3_is_subset_of_wilson_and_at_least_as_accurate(dataset):
    data = LabeledDataset(*dataset)
    edited_rows = select_rows(editing.Wilson(), *dataset)
    selected_rows = select_rows(condensing.DROP3(), *dataset)

    def count_correct(prototypes):
        return sum(
            data.is_vote_correct(row, data.find_neighbors(row, prototypes, 3))
            for row in data.all_rows
        )

    assert selected_rows <= edited_rows
    assert count_correct(selected_rows) >= count_correct(edited_rows)
