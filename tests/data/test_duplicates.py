"""Tests that duplicate rows are detected, and stay on one side of every default split."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier

import ppcrs
from ppcrs import CompactClassifier, LearnedPrototypeClassifier
from ppcrs._data.duplicates import find_duplicates

pytestmark = pytest.mark.filterwarnings("ignore:the compact model")


def make_noisy_rows(row_count=300, seed=0):
    """Return `X` and `y` with label noise that limits the expected accuracy to 75%."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 4)).round(3)
    return X, (X[:, 0] + rng.normal(size=row_count) > 0).astype(int)


def make_repeated_indices(pattern, row_count=300):
    """Return indices in `range(row_count)` that repeat according to `pattern`."""
    row_indices, rng = np.arange(row_count), np.random.default_rng(1)
    return {
        "tiled": np.tile(row_indices, 4),
        "adjacent": row_indices.repeat(3),
        "one third": rng.permutation(np.r_[row_indices, row_indices[::3].repeat(3)]),
        "resampled": rng.integers(row_count, size=3 * row_count),
    }[pattern]


def make_frame_with_ids(row_indices):
    """Return the noisy rows at `row_indices`, with missing values and a categorical column.

    The id column is unique, so it differs between duplicates.
    """
    X, y = make_noisy_rows(row_indices.max() + 1)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(
        b=lambda frame: frame.b.mask(frame.index % 2 == 0),
        shop=np.resize(np.array(["north", "south", None]), len(X)),
        label=y,
    )
    return frame.take(row_indices).reset_index(drop=True).assign(id=range(len(row_indices)))


REPETITION_PATTERNS = ["tiled", "adjacent", "one third", "resampled"]
# The same patterns for expensive tests: only the first is in the quick tier.
TIERED_PATTERNS = [
    REPETITION_PATTERNS[0],
    *(pytest.param(pattern, marks=pytest.mark.slow) for pattern in REPETITION_PATTERNS[1:]),
]


@pytest.mark.parametrize("pattern", REPETITION_PATTERNS)
def test_find_duplicates_groups_rows_with_nan_and_signed_zero(pattern):
    (X, y), row_indices = make_noisy_rows(), make_repeated_indices(pattern)
    X[::2, 1], X[:, 2] = np.nan, 0
    table = X[row_indices]
    table[::2, 2] = -0.0
    expected = [row_indices.tolist().index(row) for row in row_indices]
    assert find_duplicates(table, y[row_indices]).group_ids.tolist() == expected


@pytest.mark.parametrize("is_one_hot", [False, True])
@pytest.mark.parametrize(
    ("row_count", "level_count", "n_features"),
    [(300, 3, 3), (1000, 4, 4), (1000, 10, 4), (400, 100, 1), (500, 2, 10), (20_000, 40, 3)],
)
def test_coincidentally_equal_low_cardinality_rows_are_not_duplicates(
    row_count, level_count, n_features, is_one_hot
):
    codes = np.random.default_rng(0).integers(level_count, size=(row_count, n_features))
    X = np.eye(level_count)[codes].reshape(row_count, -1) if is_one_hot else codes
    assert len(np.unique(X, axis=0)) < row_count
    assert find_duplicates(X, codes[:, 0] % 2) is None


def test_find_duplicates_distinguishes_balanced_design_from_repeated_sample():
    design = np.indices((4, 5)).reshape(2, -1).T.repeat(30, axis=0)
    assert find_duplicates(design, design[:, 0] % 2) is None
    sample = np.tile(np.random.default_rng(0).integers(5, size=(500, 4)), (2, 1))
    assert find_duplicates(sample, sample[:, 0] % 2) is not None


def test_equal_rows_of_skin_dataset_are_not_duplicates(data_directory):
    X, y = ppcrs.datasets.load("skin")
    assert find_duplicates(X, np.unique(y, return_inverse=True)[1]) is None


@pytest.mark.parametrize("pattern", ["tiled", pytest.param("adjacent", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "classifier",
    [
        LearnedPrototypeClassifier(random_state=0),
        pytest.param(CompactClassifier(random_state=0), marks=pytest.mark.slow),
        pytest.param(
            CompactClassifier(10**5, store_rows=True, cv=3, random_state=0), marks=pytest.mark.slow
        ),
    ],
    ids=repr,
)
def test_duplicating_every_row_gives_same_model(classifier, pattern):
    (X, y), row_indices = make_noisy_rows(), make_repeated_indices(pattern)
    expected = classifier.fit(X, y).predict_proba(X)
    assert_array_equal(classifier.fit(X[row_indices], y[row_indices]).predict_proba(X), expected)


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["one third", "resampled"])
def test_partial_duplication_does_not_inflate_scores_or_probabilities(pattern):
    (X, y), row_indices = make_noisy_rows(), make_repeated_indices(pattern)
    queries, query_labels = make_noisy_rows(4000, seed=1)
    compact = CompactClassifier(random_state=0).fit(X[row_indices], y[row_indices])
    assert compact.search_results_.score.max() < 0.82
    assert compact.score(queries, query_labels) > 0.7
    learned = LearnedPrototypeClassifier(random_state=0).fit(X[row_indices], y[row_indices])
    assert learned.predict_proba(queries).max(axis=1).mean() < 0.85


def test_oversampling_class_is_equivalent_to_class_weight():
    X, y = make_noisy_rows(600)
    row_indices = np.r_[np.flatnonzero(y == 0), np.flatnonzero(y == 1).repeat(6)]
    queries, _ = make_noisy_rows(2000, seed=1)
    oversampled = LearnedPrototypeClassifier(4, random_state=0).fit(X[row_indices], y[row_indices])
    weighted = LearnedPrototypeClassifier(4, class_weight={1: 6}, random_state=0).fit(X, y)
    expected = weighted.predict(queries).mean()
    assert expected > 0.75
    assert oversampled.predict(queries).mean() == pytest.approx(expected, abs=0.05)


def test_invalid_value_error_reports_row_index_before_deduplication():
    (X, y), row_indices = make_noisy_rows(), make_repeated_indices("adjacent")
    X[100, 2] = np.nan
    with pytest.raises(ValueError, match="row 300"):
        LearnedPrototypeClassifier().fit(X[row_indices], y[row_indices])


@pytest.mark.parametrize("pattern", TIERED_PATTERNS)
@pytest.mark.parametrize("options", ["", "--passes", "--method hart", "--method hart --passes"])
def test_fit_holdout_accuracy_with_duplicates_matches_accuracy_on_new_rows(
    run_cli, monkeypatch, pattern, options
):
    # With this limit, most duplicates of a sampled row are outside the out-of-core sample.
    monkeypatch.setattr("ppcrs._data.sampling._SAMPLE_SIZE_RANGE", (1200, 1200))
    monkeypatch.setattr("ppcrs._data.sampling._MAX_SAMPLE_VALUES", 1)
    make_frame_with_ids(make_repeated_indices(pattern, 1000)).to_csv("t.csv", index=False)
    summary = json.loads(run_cli(f"fit t.csv {options} -o m.ppcrs --json").out)
    new_rows = make_frame_with_ids(np.arange(1000, 6000))
    expected = np.mean(ppcrs.load("m.ppcrs").predict(new_rows) == new_rows["label"])
    assert abs(summary["accuracy"] - expected) < 3 * np.sqrt(0.22 / summary["held_out_rows"])


@pytest.mark.parametrize("pattern", TIERED_PATTERNS)
@pytest.mark.parametrize("methods", [["knn:n_neighbors=1"], {"a": "knn:n_neighbors=1"}])
def test_compare_groups_duplicates_with_different_ids(pattern, methods):
    X = make_frame_with_ids(make_repeated_indices(pattern))
    y = X.pop("label")
    with pytest.warns(UserWarning, match="row id"):
        assert ppcrs.compare(X, y, methods).table["accuracy"].between(55, 80).all()


@pytest.mark.slow
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_compare_groups_duplicates_for_any_classifier_unless_cv_is_splitter(convert):
    (X, y), row_indices = make_noisy_rows(), make_repeated_indices("tiled")
    methods = {"nearest": KNeighborsClassifier(1)}
    expected = ppcrs.compare(X, y, methods).folds["accuracy"].tolist()
    assert (
        ppcrs.compare(convert(X[row_indices]), y[row_indices], methods).folds["accuracy"].tolist()
        == expected
    )
    ungrouped_comparison = ppcrs.compare(X[row_indices], y[row_indices], methods, KFold(4))
    assert ungrouped_comparison.table["accuracy"].item() == 100


@pytest.mark.slow
def test_duplicates_do_not_change_compare_accuracies_or_p_values():
    (X, y), row_indices = make_noisy_rows(), make_repeated_indices("tiled")
    original_table, duplicated_table = (
        ppcrs.compare(X[indices], y[indices], ["knn", "knn:n_neighbors=1"]).table
        for indices in (slice(None), row_indices)
    )
    assert duplicated_table["accuracy"].tolist() == pytest.approx(
        original_table["accuracy"].tolist()
    )
    assert duplicated_table["p_value"].tolist() == pytest.approx(original_table["p_value"].tolist())


def test_ppc_cv_score_is_not_inflated_by_duplicates():
    (X, y), row_indices = make_noisy_rows(), make_repeated_indices("tiled")
    search = ppcrs.PPCClassifierCV(n_orderings=4, max_estimators=5, max_draws=8, random_state=0)
    assert search.fit(X[row_indices], y[row_indices]).best_score_ < 0.8
