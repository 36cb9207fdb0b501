"""Tests of `PPCClassifierCV`, the model selection of section 5.3 of the PPC paper."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold, LeaveOneGroupOut, StratifiedKFold, StratifiedShuffleSplit

import ppcrs
from ppcrs import PPCClassifier, PPCClassifierCV
from tests.helpers import make_blobs

PAPER_PARAMS = {"levels": "paper", "fusion": "vote"}


def test_cv_results_cover_paper_grid_and_best_params_are_refitted():
    X, y = ppcrs.datasets.load("wine")
    search = PPCClassifierCV(**PAPER_PARAMS, random_state=0).fit(X, y)
    results = pd.DataFrame(search.cv_results_)
    scores = results.pivot(
        index="param_n_estimators", columns="param_n_blocks", values="mean_test_score"
    )
    assert (scores.index.tolist(), scores.columns.tolist()) == (list(range(1, 51)), [1, 2, 3, 13])
    # With one feature per block, all orderings are equal.
    assert scores[13].nunique() == 1
    assert (
        scores.loc[search.n_estimators_, search.n_blocks_]
        == scores.max(axis=None)
        == search.best_score_
    )
    fold_scores = results.filter(like="split")
    assert_allclose(results["std_test_score"], fold_scores.std(axis=1, ddof=0), atol=1e-12)
    assert len(search.orderings_) == search.model_.describe()["components"] == search.n_estimators_
    assert len(search.orderings_[0][0]) == search.n_blocks_
    assert search.single_model_.describe()["components"] == 1


@pytest.mark.parametrize("fusion", ["vote", "sum"])
@pytest.mark.parametrize("n_classes", [3, 55])
def test_cv_score_equals_ppc_classifier_score_on_same_fold(n_classes, fusion):
    X, y = make_blobs(400, 6, n_classes)
    params = {"levels": "paper", "fusion": fusion, "random_state": 3}
    train_indices, test_indices = np.arange(300), np.arange(300, 400)
    # With max_draws equal to max_estimators, the components are the first orderings of the seed.
    search = PPCClassifierCV(
        n_blocks=[1],
        cv=[(train_indices, test_indices)],
        n_orderings=7,
        max_estimators=7,
        max_draws=7,
        **params,
    ).fit(X, y)
    reference = PPCClassifier(7, **params).fit(X[train_indices], y[train_indices])
    expected_score = reference.score(X[test_indices], y[test_indices])
    assert search.cv_results_["mean_test_score"][-1] == expected_score
    assert all(ordering in reference.orderings_ for ordering in search.orderings_)


def test_selected_ordering_reaches_threshold_midway_between_mean_and_best_score():
    X, y = ppcrs.datasets.load("digits")
    cv = [(np.arange(600), np.arange(600, 1200))]
    search = PPCClassifierCV(n_blocks=[1], cv=cv, max_estimators=1, **PAPER_PARAMS, random_state=0)
    search.fit(X, y)
    ((threshold,),), (best_single_score,) = (
        search.block_results_[key] for key in ("thresholds", "best_single_score")
    )
    random_ordering_scores = [
        PPCClassifier(1, **PAPER_PARAMS, random_state=seed)
        .fit(X[:600], y[:600])
        .score(X[600:1200], y[600:1200])
        for seed in range(100)
    ]
    expected_threshold = (np.mean(random_ordering_scores) + best_single_score) / 2
    assert threshold == pytest.approx(expected_threshold, abs=0.01)
    assert threshold <= search.best_score_ <= best_single_score


def test_integer_cv_equals_shuffled_stratified_k_fold():
    X, y = ppcrs.datasets.load("wine")
    search = PPCClassifierCV(n_orderings=4, max_estimators=5, max_draws=8, random_state=7)
    actual = search.set_params(cv=4).fit(X, y).cv_results_
    splitter = StratifiedKFold(4, shuffle=True, random_state=7)
    expected = search.set_params(cv=splitter).fit(X, y).cv_results_
    for fold in range(4):
        assert_array_equal(actual[f"split{fold}_test_score"], expected[f"split{fold}_test_score"])


@pytest.mark.parametrize(
    "cv", [3, StratifiedShuffleSplit(3, random_state=0)], ids=["int", "splitter"]
)
def test_cv_results_do_not_depend_on_class_names(cv):
    X, y = ppcrs.datasets.load("wine")
    search = PPCClassifierCV(cv=cv, n_orderings=4, max_estimators=5, max_draws=8, random_state=0)
    expected = search.fit(X, y).cv_results_["mean_test_score"]
    assert_array_equal(search.fit(X, y.max() - y).cv_results_["mean_test_score"], expected)


def test_ordering_search_terminates_when_all_scores_are_equal():
    X, y = np.repeat([[0, 0, 0], [9, 9, 9]], 30, axis=0), np.repeat([0, 1], 30)
    search = PPCClassifierCV(random_state=0).fit(X, y)
    assert search.best_params_ == {"n_blocks": 1, "n_estimators": 1}
    assert search.block_results_["n_draws"][0] == [100] * 3


def test_ppc_cv_accepts_folds_missing_a_class_and_rejects_divided_groups():
    X, y = make_blobs(120)
    groups = np.where(y == 2, 0, np.arange(120) % 3)
    search = PPCClassifierCV(cv=LeaveOneGroupOut(), n_orderings=5, max_estimators=5, random_state=0)
    assert_array_equal(search.fit(X, y, groups).classes_, [0, 1, 2])
    assert search.cv_results_["split0_test_score"].max() <= np.mean(y[groups == 0] != 2)
    with pytest.raises(ValueError, match="one group in both"):
        search.set_params(cv=list(KFold(3).split(X))).fit(X, y, groups)


@pytest.mark.parametrize(
    ("dataset_name", "published_accuracy", "tolerance", "n_seeds"),
    [("pendigits", 96.34, 1, 1), ("thyroid", 94.66, 1, 3), ("vowel", 46.32, 2, 20)],
)
def test_ppc_cv_reaches_published_accuracy(
    load_split, dataset_name, published_accuracy, tolerance, n_seeds
):
    X, y, X_test, y_test = load_split(dataset_name)
    scores = [
        PPCClassifierCV(**PAPER_PARAMS, random_state=seed).fit(X, y).score(X_test, y_test)
        for seed in range(n_seeds)
    ]
    assert 100 * np.mean(scores) >= published_accuracy - tolerance
