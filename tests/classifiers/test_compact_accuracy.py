"""Tests of the accuracy of compact models on noisy, skewed and wide tables, beside other models."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ppcrs
from ppcrs import ColumnEncoder, CompactClassifier, LearnedPrototypeClassifier

pytestmark = pytest.mark.slow


def test_sentinels_cost_little_more_than_missing_cells(load_split):
    X, y, X_test, y_test = load_split("pendigits")

    def score_with_marker(marker):
        rng = np.random.default_rng(0)
        train, test = (
            np.where(rng.random(rows.shape) < 0.05, marker, rows) for rows in (X, X_test)
        )
        return CompactClassifier(1024, random_state=0).fit(train, y).score(test, y_test)

    assert score_with_marker(-9999.0) > score_with_marker(np.nan) - 0.02


def test_larger_budget_does_not_overfit_small_table(load_split):
    X, y, X_test, y_test = load_split("magic")
    rows = np.random.default_rng(0).permutation(len(y))[:1000]

    def compute_mean_score(max_bytes):
        classifiers = (CompactClassifier(max_bytes, random_state=seed) for seed in range(3))
        return np.mean([model.fit(X[rows], y[rows]).score(X_test, y_test) for model in classifiers])

    assert compute_mean_score(4096) > compute_mean_score(512) - 0.005


@pytest.mark.filterwarnings("ignore:left out column:UserWarning")
@pytest.mark.parametrize(
    ("file_name", "label"), [("telco.csv.gz", "Churn"), ("credit_g.arff.gz", "class")]
)
def test_default_prototypes_match_logistic_regression_on_noisy_labels(
    data_directory, file_name, label
):
    X, y = ppcrs.datasets.read_table(data_directory / "tables" / file_name, label=label)

    def compute_mean_score(*steps):
        folds = StratifiedKFold(5, shuffle=True, random_state=0)
        return cross_val_score(make_pipeline(ColumnEncoder(), *steps), X, y, cv=folds).mean()

    expected = compute_mean_score(StandardScaler(), LogisticRegression())
    assert compute_mean_score(LearnedPrototypeClassifier(random_state=0)) > expected - 0.01


def test_2048_byte_model_matches_gradient_boosting_on_adult(data_directory):
    (X, y), (X_test, y_test) = (
        ppcrs.datasets.read_table(data_directory / "tables" / name, label="target")
        for name in ("adult_train.csv.gz", "adult_test.csv.gz")
    )
    y_test = np.char.rstrip(np.asarray(y_test, str), ".")
    compact = CompactClassifier(2048, random_state=0).fit(X, y)
    boosting = make_pipeline(ColumnEncoder(), HistGradientBoostingClassifier(random_state=0))
    boosting.fit(X, y)
    assert compact.score(X_test, y_test) > boosting.score(X_test, y_test) - 0.006
    compact_loss, boosting_loss = (
        log_loss(y_test, model.predict_proba(X_test)) for model in (compact, boosting)
    )
    assert compact_loss < 1.05 * boosting_loss


@pytest.mark.parametrize("random_state", range(3))
def test_checkerboard_is_found_among_noise_columns(random_state):
    X = np.random.default_rng(random_state).uniform(size=(6000, 10))
    y = np.floor(4 * X[:, :2]).sum(axis=1) % 2
    classifier = CompactClassifier(1024, random_state=random_state).fit(X[:3000], y[:3000])
    assert classifier.score(X[3000:], y[3000:]) > 0.93
    assert classifier.feature_importances_[:2].sum() > 0.9


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_threshold_on_skewed_feature_is_learned(quantile):
    X = np.random.default_rng(0).lognormal(sigma=2, size=(6000, 10))
    y = X[:, 3] > np.quantile(X[:, 3], quantile)
    classifier = CompactClassifier(random_state=0).fit(X[:3000], y[:3000])
    assert classifier.score(X[3000:], y[3000:]) > 0.98


def test_table_with_far_more_columns_than_bytes_is_fitted():
    X = np.random.default_rng(0).normal(size=(380, 5000))
    y = X[:, 4321] > 0
    classifier = CompactClassifier(2048, cv=3, random_state=0).fit(X[:80], y[:80])
    assert classifier.model_.nbytes <= 2048
    assert classifier.feature_importances_.argmax() == 4321
    assert classifier.score(X[80:], y[80:]) > 0.85
