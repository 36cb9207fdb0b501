"""Tests that a compact model stores training rows only if `store_rows` is set."""

import json
import warnings

import numpy as np
import pytest

import ppcrs
from ppcrs import CompactClassifier, LearnedPrototypeClassifier
from tests.helpers import make_blobs


def make_clusters(n_clusters=40):
    """Return randomly labeled clusters of three rows, over a range that 8 bits cannot resolve."""
    rng = np.random.default_rng(0)
    cluster_ids = np.arange(3 * n_clusters) // 3
    X = np.exp(6 * rng.normal(size=(n_clusters, 1)))[cluster_ids]
    X *= 1 + 1e-6 * rng.normal(size=X.shape)
    return X, rng.integers(2, size=n_clusters)[cluster_ids]


@pytest.mark.parametrize(
    "max_bytes",
    [None, pytest.param(200, marks=pytest.mark.slow), pytest.param(10**6, marks=pytest.mark.slow)],
)
def test_knn_is_baseline_but_never_selected_without_store_rows(max_bytes):
    X, y = make_clusters()
    with warnings.catch_warnings(record=True) as warning_records:
        warnings.simplefilter("always")
        classifier = CompactClassifier(max_bytes, random_state=0).fit(X, y)
    assert len(warning_records) == (max_bytes is None)
    assert classifier.model_.describe()["method"] == "learned"
    results = classifier.search_results_
    assert set(results.method) == {"KNeighborsClassifier", "LearnedPrototypeClassifier"}
    assert results[results.baseline].score.item() == results.score.max()


def test_accuracy_shortfall_warns_and_selects_smallest_model_near_best_learned_score():
    classifier = CompactClassifier(max_accuracy_loss=0.01, random_state=0)
    message = "short of max_accuracy_loss=0.01.*store_rows"
    with pytest.warns(UserWarning, match=message) as warning_records:
        classifier.fit(*make_clusters())
    results = classifier.search_results_
    baseline, chosen = (results[results[column]].iloc[0] for column in ("baseline", "chosen"))
    assert classifier.accuracy_shortfall_ == pytest.approx(baseline.score - 0.01 - chosen.score)
    assert f"{classifier.accuracy_shortfall_:.2g} short" in str(warning_records[0].message)
    assert warning_records[0].filename == __file__
    learned_results = results.query("method == 'LearnedPrototypeClassifier' and n_splits == 10")
    eligible_results = learned_results[learned_results.score >= learned_results.score.max() - 0.01]
    assert chosen.bytes == eligible_results.bytes.min()


def test_store_rows_eliminates_accuracy_shortfall():
    classifier = CompactClassifier(store_rows=True, random_state=0).fit(*make_clusters())
    assert not isinstance(classifier.best_estimator_, LearnedPrototypeClassifier)
    assert classifier.accuracy_shortfall_ == 0


def test_two_row_table_does_not_fall_back_to_stored_rows():
    X, y = [[0, 1], [3, 2]], [0, 1]
    nbytes = CompactClassifier(store_rows=True).fit(X, y).model_.nbytes
    assert CompactClassifier().fit(X, y).model_.describe()["method"] == "learned"
    assert CompactClassifier(nbytes, store_rows=True).fit(X, y).model_.nbytes <= nbytes
    with pytest.raises(ValueError, match="no model fits"):
        CompactClassifier(nbytes - 1).fit(X, y)


@pytest.mark.parametrize(
    ("n_rows", "max_prototypes"), [(8, 2), (20, 4), pytest.param(60, 12, marks=pytest.mark.slow)]
)
def test_candidates_are_limited_to_one_prototype_per_five_rows(n_rows, max_prototypes):
    X, y = np.random.default_rng(0).normal(size=(n_rows, 6)), np.arange(n_rows) % 2
    results = CompactClassifier(10**6, cv=2, random_state=0).fit(X, y).search_results_
    assert max(params.get("n_prototypes", 0) for params in results.params) == max_prototypes


def test_store_rows_must_be_boolean():
    with pytest.raises(ValueError, match="store_rows must be"):
        CompactClassifier(store_rows="no").fit(*make_blobs())


@pytest.mark.filterwarnings("always:the compact model")
@pytest.mark.parametrize("mode", ["--in-memory", pytest.param("--passes", marks=pytest.mark.slow)])
def test_cli_fit_warns_once_about_shortfall_and_accepts_store_rows(run_cli, mode):
    np.savetxt("t.csv", np.column_stack(make_clusters(80)), "%.12g", ",")
    assert run_cli(f"fit t.csv {mode} -o m.ppcrs").err.count("short of max_accuracy_loss") == 1
    assert ppcrs.load("m.ppcrs").describe()["method"] == "learned"
    assert "warning" not in run_cli(f"fit t.csv {mode} --store-rows -o m.ppcrs").err
    assert ppcrs.load("m.ppcrs").describe()["method"] != "learned"
    captured = run_cli("fit t.csv --method knn --store-rows -o m", exit_code=1)
    assert "requires --method compact" in captured.err


@pytest.mark.slow
def test_cli_compare_suppresses_shortfall_warning_in_folds(run_cli):
    # pytest turns warnings into errors, so a warning would give its method another status.
    np.savetxt("t.csv", np.column_stack(make_clusters()), "%.12g", ",")
    captured = run_cli("compare t.csv --method compact --cv 2 --json")
    assert [row["status"] for row in json.loads(captured.out)["table"]] == ["ok", "ok"]
