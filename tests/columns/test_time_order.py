"""Tests that a table that is sorted by a timestamp column is validated forward in time."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold

import ppcrs
from ppcrs import CompactClassifier
from ppcrs._columns.time_order import find_time_order, get_timestamp_columns

pytestmark = pytest.mark.filterwarnings("ignore:the compact model")

START_EPOCH_SECONDS = 1_700_000_000


def make_autocorrelated_table(row_count=1200, seed=0):
    """Return `X` and `y` in time order, in runs of 12 similar rows that share a random label.

    A validation accuracy well above 50% therefore means that a split leaks.
    """
    rng = np.random.default_rng(seed)
    run_ids = np.arange(row_count) // 12
    features = rng.normal(size=(row_count, 3))[run_ids]
    X = pd.DataFrame(features + 0.01 * rng.normal(size=features.shape), columns=list("abc"))
    X["logged_at"] = START_EPOCH_SECONDS + 60.0 * (np.arange(row_count) // 3)
    return X, rng.integers(2, size=row_count)[run_ids]


def make_dates(days):
    return pd.DataFrame({"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")})


def test_timestamp_columns_have_datetime_dtype_or_epoch_values_with_time_name():
    seconds = START_EPOCH_SECONDS + np.array([0, 60, np.nan])
    instants = pd.to_datetime(seconds, unit="s")
    expected = {
        "naive": instants,
        "zoned": instants.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        "timestamp": seconds,
        "eventTime": 1000 * seconds,
        "created_at": pd.array(10**6 * seconds, "Int64"),
    }
    non_timestamp_columns = {
        "revenue": seconds,
        "lifetime": seconds,
        "time": [1, 2, 3],
        "date": list("abc"),
    }
    columns = get_timestamp_columns(pd.DataFrame(expected | non_timestamp_columns))
    assert list(columns) == list(expected)
    for values in columns.values():
        np.testing.assert_array_equal(values, seconds)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("rows_per_day", [1, 7, 40])
def test_forward_splits_test_later_half_and_train_on_strictly_earlier_rows(direction, rows_per_day):
    days, y = (np.arange(200) // rows_per_day)[::direction], np.arange(200) % 2
    splits = find_time_order(make_dates(days), y).split_forward(y)
    for train_indices, test_indices in splits:
        assert train_indices.tolist() == np.flatnonzero(days < days[test_indices].min()).tolist()
    all_test_indices = np.concatenate([test_indices for _, test_indices in splits])
    assert sorted(all_test_indices) == np.flatnonzero(days >= days[all_test_indices].min()).tolist()
    assert 80 <= len(all_test_indices) <= 100


def test_time_order_is_detected_despite_missing_timestamps():
    days = np.where(np.arange(200) % 20 == 0, np.nan, np.arange(200))
    assert find_time_order(make_dates(days), np.arange(200) % 2).column == "day"


@pytest.mark.parametrize(
    ("days", "y"),
    [
        (np.random.default_rng(0).permutation(90), np.arange(90) % 2),
        (np.arange(90) // 30, np.arange(90) // 30),
        (np.arange(90) // 45, np.arange(90) % 2),
        (np.arange(90), np.arange(90) // 30),
        (np.arange(90), np.arange(90) // 4 * 2 + np.arange(90) % 2),
        (np.arange(12), np.arange(12) % 2),
    ],
    ids=["unsorted", "a date per class", "two dates", "class blocks", "new classes", "tiny"],
)
def test_find_time_order_returns_none_without_usable_order(days, y):
    assert find_time_order(make_dates(days), y) is None


@pytest.mark.slow
@pytest.mark.parametrize("scoring", [None, "neg_log_loss", "roc_auc_ovr"])
def test_classes_that_occur_only_early_or_late_are_learned(scoring):
    X, _ = make_autocorrelated_table(400)
    y = np.r_[[2] * 30, X.a[30:-30] > 0, [3] * 30]
    X["b"] = 5.0 * (y == 2) - 5.0 * (y == 3)
    classifier = CompactClassifier(600, scoring=scoring, random_state=0).fit(X, y)
    assert classifier.time_column_ == "logged_at"
    assert np.isfinite(classifier.search_results_.score).all()
    assert (classifier.predict(X) == y)[y > 1].mean() > 0.9


@pytest.mark.slow
def test_compact_search_validates_forward_unless_splitter_or_groups_is_passed():
    X, y = make_autocorrelated_table()
    classifier = CompactClassifier(300, random_state=0).fit(X, y)
    assert classifier.time_column_ == "logged_at"
    assert classifier.search_results_.score.max() < 0.72
    classifier.set_params(cv=KFold(2, shuffle=True, random_state=0)).fit(X, y)
    assert classifier.time_column_ is None
    assert classifier.search_results_.score.max() > 0.95
    assert classifier.set_params(cv=2).fit(X, y, groups=np.arange(1200) % 2).time_column_ is None


@pytest.mark.parametrize("direction", [1, pytest.param(-1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "options",
    [
        "--method hart",
        "--method hart --passes",
        pytest.param("--max-bytes 400", marks=pytest.mark.slow),
    ],
)
def test_cli_fit_validates_forward_and_reports_time_column(run_cli, direction, options):
    X, y = make_autocorrelated_table()
    X.assign(label=y)[::direction].to_csv("t.csv", index=False)
    captured = run_cli(f"fit t.csv {options} -o m.ppcrs --json")
    summary = json.loads(captured.out)
    assert "on 600 rows, validated forward in time by column 'logged_at'" in captured.err
    assert summary["time_column"] == "logged_at"
    assert summary["accuracy"] < 0.72
    if "hart" in options:
        # The saved model is refitted on all rows, including those of the test folds.
        assert (ppcrs.load("m.ppcrs").predict(X) == y).mean() > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("label_rule", ["reading", "office hours", "recent change"])
def test_time_column_is_used_as_feature_only_if_informative(label_rule):
    times = pd.Series(pd.date_range("2024-03-04", periods=1500, freq="37min"))
    readings = np.random.default_rng(0).normal(size=1500)
    y = {
        "reading": readings > 0,
        "office hours": times.dt.hour.between(9, 16),
        "recent change": (readings > 0) ^ (times.index >= 1350),
    }[label_rule]
    X = pd.DataFrame({"reading": readings, "time": times.dt.strftime("%d %b %Y %H:%M")})
    classifier = CompactClassifier(600, random_state=0).fit(X, y)
    assert classifier.time_column_ == "time"
    assert classifier.encoder_.categories_ == ({1: []} if label_rule == "reading" else {})


def test_reported_occupancy_accuracy_matches_accuracy_on_test_week(run_cli, data_directory):
    train_path, test_path = (
        data_directory / f"tables/occupancy_{split}.csv.gz" for split in ("train", "test")
    )
    reported = json.loads(run_cli(f"fit {train_path} -o model --json").out)
    actual = json.loads(run_cli(f"predict model {test_path} -o out.csv --json").out)
    assert reported["time_column"] == "date"
    assert abs(reported["accuracy"] - actual["accuracy"]) < 0.04


def test_cli_fit_does_not_validate_shuffled_table_forward(run_cli):
    X, y = make_autocorrelated_table()
    X.assign(label=y).sample(frac=1, random_state=0).to_csv("t.csv", index=False)
    captured = run_cli("fit t.csv --method knn -o m.ppcrs --json")
    assert json.loads(captured.out)["time_column"] is None
    assert "forward" not in captured.err


def test_compare_validates_forward_and_reports_time_column(run_cli):
    X, y = make_autocorrelated_table()
    X.assign(label=y).to_csv("t.csv", index=False)
    assert "forward in time by column 'logged_at'" in run_cli("compare t.csv --method knn").out
    summary = json.loads(run_cli("compare t.csv --method knn --cv 3 --json").out)
    assert summary["time_column"] == "logged_at"
    assert all(row["accuracy"] < 72 for row in summary["table"])
    shuffled_comparison = ppcrs.compare(
        X, y, {"knn": "knn"}, KFold(3, shuffle=True, random_state=0)
    )
    assert shuffled_comparison.time_column is None
    assert shuffled_comparison.table["accuracy"].item() > 95
    assert ppcrs.compare(X, y, {"knn": "knn"}, groups=np.arange(1200) % 5).time_column is None


@pytest.mark.slow
def test_compact_search_inside_compare_detects_time_order(monkeypatch):
    original_fit, columns = CompactClassifier.fit, set()

    def record_time_column(self, X, y):
        columns.add(original_fit(self, X, y).time_column_)
        return self

    monkeypatch.setattr(CompactClassifier, "fit", record_time_column)
    ppcrs.compare(*make_autocorrelated_table(240), ["compact:max_bytes=300"], 2, n_jobs=1)
    assert columns == {"logged_at"}
