"""Tests of the model search of `CompactClassifier`, with and without a byte budget."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.metrics import recall_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

import ppcrs
from ppcrs import CompactClassifier
from tests.helpers import make_blobs
from tests.reducers.registry import make_random_dataset


def find_min_model_bytes(X, y):
    """Return the minimum `max_bytes` for `X` and `y`, as the error for `max_bytes=1` states it."""
    with pytest.raises(ValueError, match="no model fits in max_bytes=1:") as error_info:
        CompactClassifier(1).fit(X, y)
    return int(re.findall(r"takes (\d+)", str(error_info.value))[0])


def make_wide_frame(n_rows=400, seed=0):
    """Return 30 numeric and 30 text columns with long names, of which one each sets the label."""
    rng = np.random.default_rng(seed)
    numbers = pd.DataFrame(rng.normal(size=(n_rows, 30))).add_suffix(" is a numeric column")
    categories = {
        f"{index} is a text column": rng.choice([f"{name}{index}" for name in "abcd"], n_rows)
        for index in range(30)
    }
    X = numbers.assign(**categories)
    return X, (X["7 is a numeric column"] > 0.5) | (X["11 is a text column"] == "c11")


@pytest.mark.parametrize("max_bytes", [400, 3000])
def test_predicted_file_size_is_exact(max_bytes):
    X, y = make_blobs(400, 7)
    classifier = CompactClassifier(max_bytes, cv=2, random_state=0)
    classifier.fit(pd.DataFrame(X).add_prefix("feature "), y)
    assert classifier.best_estimator_.feature_importances_.all()
    chosen_bytes = classifier.search_results_.query("chosen")["bytes"].item()
    assert chosen_bytes == len(classifier.model_.to_bytes()) <= max_bytes


def test_small_budget_drops_unused_columns_and_categories(tmp_path):
    (X, y), (X_test, y_test) = make_wide_frame(), make_wide_frame(seed=1)
    classifier = CompactClassifier(512, cv=2, random_state=0).fit(X, y)
    assert classifier.score(X_test, y_test) > 0.96
    importances = pd.Series(classifier.feature_importances_, X.columns)
    assert set(importances.nlargest(2).index) == {"7 is a numeric column", "11 is a text column"}
    assert importances.sum() == pytest.approx(1)

    classifier.save(tmp_path / "model")
    model = ppcrs.load(tmp_path / "model")
    assert model.nbytes <= 512
    assert list(model.feature_names_in_) == list(importances.index[importances > 0])
    expected = classifier.best_estimator_.predict_proba(classifier.encoder_.transform(X_test))
    for rows in X_test, X_test.to_numpy(), X_test[model.feature_names_in_]:
        assert_array_equal(model.predict_proba(rows), expected)


def test_generous_budget_is_not_filled_and_keeps_every_column():
    X, y = make_wide_frame(200)
    model = CompactClassifier(10**5, cv=2, random_state=0).fit(X, y).model_
    assert model.nbytes < 2 * 10**4
    assert list(model.feature_names_in_) == list(X.columns)


def test_accuracy_loss_counts_from_best_candidate_when_knn_is_weak():
    X = np.random.default_rng(0).uniform(size=(3000, 10))
    y = np.floor(4 * X[:, :2]).sum(axis=1) % 2
    classifier = CompactClassifier(cv=2, random_state=0).fit(X[:2000], y[:2000])
    results = classifier.search_results_
    assert results.query("baseline").score.item() < 0.6
    assert results.query("chosen").score.item() >= results.score.max() - 0.005
    assert classifier.score(X[2000:], y[2000:]) > 0.93


@pytest.mark.slow
@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from([0, 1, 13, 60, 400, 4100]), st.booleans())
def test_model_file_never_exceeds_max_bytes(seed, extra_bytes, has_names):
    X, y = make_random_dataset(seed)
    if has_names:
        X, y = pd.DataFrame(X).add_prefix("a long name "), np.char.add("class ", y.astype(str))
    min_bytes = find_min_model_bytes(X, y)
    classifier = CompactClassifier(min_bytes + extra_bytes, random_state=0).fit(X, y)
    assert len(classifier.model_.to_bytes()) <= min_bytes + extra_bytes
    assert set(classifier.predict(X)) <= set(y)
    with pytest.raises(ValueError, match=f"the smallest for this table takes {min_bytes}"):
        CompactClassifier(min_bytes - 1).fit(X, y)


@pytest.mark.slow
def test_search_without_budget_selects_small_model_near_baseline_accuracy(tmp_path):
    (X, y), (X_test, y_test) = (
        ppcrs.datasets.load("digits", split, as_frame=True) for split in ("train", "test")
    )
    classifier = CompactClassifier(random_state=0).fit(X, y)
    results = classifier.search_results_
    (baseline,), (chosen,) = (
        results[results[column]].itertuples() for column in ("baseline", "chosen")
    )
    assert baseline.score == results[results.method == "KNeighborsClassifier"].score.max()
    assert chosen.score >= baseline.score - 0.005
    assert chosen.params == classifier.best_estimator_.get_params(deep=False)
    assert classifier.model_.nbytes < baseline.bytes / 5
    assert classifier.score(X_test, y_test) > 0.96
    classifier.save(tmp_path / "model")
    for restored in (ppcrs.load(tmp_path / "model"), pickle.loads(pickle.dumps(classifier))):
        assert_array_equal(restored.predict_proba(X_test), classifier.predict_proba(X_test))
    assert CompactClassifier(max_accuracy_loss=0.1).fit(X, y).model_.nbytes < chosen.bytes


def test_large_budget_evaluates_every_method_and_selects_best_score():
    classifier = CompactClassifier(10**6, store_rows=True, random_state=0).fit(*make_blobs())
    results = classifier.search_results_
    expected_methods = {"LearnedPrototype", "Prototype", "PPC", "KNeighbors"}
    assert set(results.method.str.removesuffix("Classifier")) == expected_methods
    assert {params.get("standardize") for params in results.params} >= {True, False}
    assert results[results.chosen].score.item() == results[results.n_splits == 10].score.max()


@pytest.mark.parametrize("max_bytes", [None, pytest.param(400, marks=pytest.mark.slow)])
def test_compact_model_preserves_recall_of_rare_class(max_bytes):
    def make_dataset(seed):
        X = np.random.default_rng(seed).normal(size=(4012, 4))
        X[:12] = 0.02 * X[:12] + [0.5, 2.2, -2.2, 0]
        return X, np.r_[[2] * 12, X[12:, 0] > 0]

    X_test, y_test = make_dataset(1)
    classifier = CompactClassifier(max_bytes, random_state=0).fit(*make_dataset(0))
    assert recall_score(y_test, classifier.predict(X_test), average=None).min() > 0.7


def test_scorer_receives_original_labels_and_one_held_out_group():
    X, y = make_blobs(120)
    # Feature 0 holds the row index, from which the scorer looks up the group.
    X[:, 0], groups, scored_group_sets = np.arange(120), np.arange(120) % 3, set()

    def score_by_size(estimator, X_test, y_test):
        assert set(y_test) <= {"x", "y", "z"}
        scored_group_sets.add(frozenset(groups[X_test[:, 0].astype(int)].tolist()))
        return -estimator.model_.nbytes

    classifier = CompactClassifier(10**5, scoring=score_by_size)
    classifier.fit(X, np.array(list("xyz"))[y], groups=groups)
    assert scored_group_sets == {frozenset([group]) for group in range(3)}
    assert (classifier.search_results_.score < 0).all()


def test_candidates_are_not_scored_on_training_rows():
    X = np.random.default_rng(0).normal(size=(400, 6))
    assert CompactClassifier(10**5).fit(X, np.arange(400) % 2).search_results_.score.max() < 0.62


@pytest.mark.parametrize(
    "scoring", ["neg_log_loss", pytest.param("f1_macro", marks=pytest.mark.slow)]
)
def test_scoring_accepts_sklearn_scorer_names(scoring):
    classifier = CompactClassifier(600, scoring=scoring, cv=3, random_state=0).fit(*make_blobs())
    assert classifier.score(*make_blobs(seed=1)) > 0.7


@pytest.mark.parametrize("n_rare_rows", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_log_loss_scores_are_finite_when_folds_lack_a_rare_class(n_rare_rows):
    X, y = make_blobs(90)
    y[:n_rare_rows] = 3
    classifier = CompactClassifier(400, scoring="neg_log_loss", random_state=0).fit(X, y)
    assert np.isfinite(classifier.search_results_.score).all()
    assert classifier.search_results_.chosen.sum() == 1
    assert classifier.classes_.tolist() == [0, 1, 2, 3]


def test_cv_splits_that_divide_a_group_are_rejected():
    splits = [(np.arange(300) < 150, np.arange(300) >= 150)]
    with pytest.raises(ValueError, match="one group in both"):
        CompactClassifier(cv=splits).fit(*make_blobs(), groups=np.arange(300) % 40)


def test_compact_model_is_invariant_to_n_jobs_and_label_permutation():
    (X, y), permutation = make_blobs(), np.array([2, 0, 1])
    original = CompactClassifier(random_state=0, n_jobs=1).fit(X, y)
    permuted = CompactClassifier(random_state=0, n_jobs=-1).fit(X, permutation[y])
    assert_array_equal(original.predict_proba(X), permuted.predict_proba(X)[:, permutation])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"max_bytes": "4k"}, "max_bytes must be an integer"),
        ({"max_accuracy_loss": 5}, "max_accuracy_loss must be a number from 0 to 1"),
        ({"scoring": "acuracy"}, "acuracy"),
        ({"scoring": lambda *_: np.nan}, "scoring is not defined on any split"),
        ({"cv": []}, "cv must yield at least one split"),
    ],
)
def test_compact_classifier_rejects_invalid_params(params, message):
    with pytest.raises(ValueError, match=message):
        CompactClassifier(**params).fit(*make_blobs())


@pytest.mark.parametrize("scale", [2.0**-560, pytest.param(2.0**560, marks=pytest.mark.slow)])
def test_compact_classifier_fits_scales_that_unstandardized_knn_rejects(scale):
    X, y = make_blobs()
    unscaled_accuracy = CompactClassifier(random_state=0).fit(X, y).score(X, y)
    scaled_accuracy = CompactClassifier(random_state=0).fit(X * scale, y).score(X * scale, y)
    assert scaled_accuracy >= unscaled_accuracy - 0.03


@pytest.mark.parametrize(
    ("dataset_name", "max_bytes", "min_accuracy"),
    [("pendigits", 2048, 0.972), ("letter", 16_384, 0.97)],
)
def test_small_budget_reaches_min_accuracy_on_real_data(
    load_split, dataset_name, max_bytes, min_accuracy
):
    X, y, X_test, y_test = load_split(dataset_name)
    classifier = CompactClassifier(max_bytes, random_state=0).fit(X, y)
    assert classifier.score(X_test, y_test) >= min_accuracy


@pytest.mark.parametrize("dataset_name", ["thyroid", "satimage", "vehicle"])
def test_compact_model_matches_tuned_knn_at_one_percent_of_pickle_size(load_split, dataset_name):
    X, y, X_test, y_test = load_split(dataset_name)
    scaler = StandardScaler().fit(X)
    knn = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 3, 5, 9, 15]})
    knn.fit(scaler.transform(X), y)
    classifier = CompactClassifier(len(pickle.dumps(knn.best_estimator_)) // 100, random_state=0)
    assert classifier.fit(X, y).score(X_test, y_test) >= knn.score(scaler.transform(X_test), y_test)


@pytest.mark.slow
def test_inaccurate_final_refit_is_retried(monkeypatch):
    X, y = ppcrs.datasets.load("digits")
    original_fit, corrupted_labels = ppcrs.LearnedPrototypeClassifier._fit_prepared_data, []

    def corrupt_first_refit(self, data, *args):
        if data.class_stats.n_rows == len(y) and not corrupted_labels:
            corrupted_labels.append(np.where(X[:, 20] > 12, y[::-1], y))
            return self.fit(X, corrupted_labels[0])
        return original_fit(self, data, *args)

    monkeypatch.setattr(ppcrs.LearnedPrototypeClassifier, "_fit_prepared_data", corrupt_first_refit)
    assert CompactClassifier(2048, random_state=0).fit(X, y).score(X, y) > 0.98
    assert corrupted_labels


def test_scoring_error_names_classes_that_are_on_one_side_of_a_split():
    X, y = make_blobs()
    groups = np.where(y == 2, 0, np.arange(len(y)) % 10)
    with pytest.raises(ValueError, match=r"split \d+, in which 1 of the classes occur on one side"):
        CompactClassifier(1000, scoring="neg_log_loss", random_state=0).fit(X, y, groups=groups)
