"""`ppcrs.compare`: its metrics, splits, significance tests, parallelism and cache."""

import os
import pickle
import threading
from typing import ClassVar

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    RepeatedKFold,
    ShuffleSplit,
    StratifiedKFold,
    cross_validate,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import ppcrs
from ppcrs.evaluation import _compare, _default_methods, _tuning
from ppcrs.evaluation._cross_validation import CrossValidator
from ppcrs.evaluation._statistics import compute_ideal_distance, compute_p_value, get_pareto_mask
from tests.helpers import make_blobs, make_mixed_frame

METRIC_COLUMNS = """accuracy accuracy_std balanced_accuracy reduction bytes fit_seconds predict_us
single_row_us distances_per_query ideal_distance pareto"""
FOLDS = KFold(4, shuffle=True, random_state=0)


class SpyEstimator(ClassifierMixin, TransformerMixin, BaseEstimator):
    """Records the training rows of each fit, and asserts that it never predicts one of them.

    The first feature must be the row index. `fit` raises `KeyboardInterrupt` once `max_fits` fits
    have been recorded.
    """

    training_rows_per_fit: ClassVar[list] = []
    max_fits = None

    def __init__(self, tag=0):
        self.tag = tag

    def fit(self, X, y):
        if len(SpyEstimator.training_rows_per_fit) == SpyEstimator.max_fits:
            raise KeyboardInterrupt
        self.training_rows_, self.classes_ = set(np.asarray(X)[:, 0]), np.unique(y)
        SpyEstimator.training_rows_per_fit.append(self.training_rows_)
        return self

    def transform(self, X):
        return X

    def predict(self, X):
        assert self.training_rows_.isdisjoint(np.asarray(X)[:, 0])
        return self.classes_[np.asarray(X)[:, 0].astype(int) % 2]


@pytest.fixture
def indexed_dataset(monkeypatch):
    """(X, y) with the row index as the first feature. Also resets the record of `SpyEstimator`."""
    monkeypatch.setattr(SpyEstimator, "training_rows_per_fit", [])
    X, y = make_blobs(120)
    return np.c_[np.arange(120), X], y


@pytest.fixture(scope="module")
def default_comparison():
    return ppcrs.compare(*ppcrs.datasets.load("wine"), cv=3)


def test_compare_metrics_match_scikit_learn_cross_validate():
    (X, y), knn = make_blobs(), KNeighborsClassifier(3)
    result = ppcrs.compare(X, y, {"knn": knn, "dummy": DummyClassifier()}, FOLDS)
    scores = cross_validate(knn, X, y, cv=FOLDS, scoring=["accuracy", "balanced_accuracy"])
    row, folds = result.table.loc["knn"], result.folds.query("method == 'knn'")
    assert_allclose(folds["accuracy"], 100 * scores["test_accuracy"])
    assert row.balanced_accuracy == pytest.approx(100 * scores["test_balanced_accuracy"].mean())
    assert row.accuracy_std == pytest.approx(100 * scores["test_accuracy"].std(ddof=1))
    assert row.bytes == pytest.approx(len(pickle.dumps(knn.fit(X[:225], y[:225]))), rel=0.02)
    assert result.table["verdict"].tolist() == ["baseline", "worse"]
    assert (result.recommendation, result.command) == ("knn", None)


def test_compare_reports_size_reduction_and_distance_count_of_fitted_model():
    X, y = make_blobs()
    pipeline = make_pipeline(StandardScaler(), ppcrs.PrototypeClassifier(algorithm="brute"))
    cv = [(range(200), range(200, 300))]
    row = ppcrs.compare(X, y, {"prototypes": pipeline}, cv).table.iloc[0]
    classifier = pipeline.fit(X[:200], y[:200])[-1]
    assert row.distances_per_query == len(classifier.prototypes_)
    assert row.reduction == pytest.approx(100 - len(classifier.prototypes_) / 2)
    assert 0 < row.bytes - classifier.model_.nbytes < 200


def test_compare_fits_no_pipeline_step_on_test_rows(indexed_dataset):
    X, y = indexed_dataset
    grid_search = GridSearchCV(
        make_pipeline(SpyEstimator(), SpyEstimator()), {"spyestimator-1__tag": [0, 1]}, cv=2
    )
    methods = {"untuned": make_pipeline(SpyEstimator(), SpyEstimator()), "tuned": grid_search}
    assert set(ppcrs.compare(X, y, methods, FOLDS, n_jobs=1).table["status"]) == {"ok"}
    training_folds = [set(train_indices) for train_indices, _ in FOLDS.split(X)]
    assert all(
        any(rows <= fold for fold in training_folds) for rows in SpyEstimator.training_rows_per_fit
    )
    assert all(fold in SpyEstimator.training_rows_per_fit for fold in training_folds)


def test_compare_tunes_knn_on_training_rows_only(indexed_dataset, monkeypatch):
    (X, y), select_knn_params, tuning_rows = indexed_dataset, _tuning._select_knn_params, []

    def record_tuning_rows(X, *args):
        tuning_rows.append(set(X[:, 0]))
        return select_knn_params(X, *args)

    monkeypatch.setattr(_tuning, "_select_knn_params", record_tuning_rows)
    ppcrs.compare(X, y, ["ppc"], FOLDS)
    assert tuning_rows == [set(train_indices) for train_indices, _ in FOLDS.split(X)]


@pytest.mark.slow
def test_compare_scores_shuffled_labels_at_chance_level():
    X, y = ppcrs.datasets.load("wine")
    result = ppcrs.compare(X, np.random.default_rng(0).permutation(y), cv=3, curves=False)
    assert result.table["balanced_accuracy"].between(23, 44).all()
    assert not result.table["significant"].any()


def test_compare_never_splits_groups_in_outer_or_inner_folds():
    rng = np.random.default_rng(0)
    groups = np.arange(400) // 5
    X, y = rng.normal(size=(80, 4))[groups], rng.integers(2, size=80)[groups]
    grid_search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 3]}, cv=GroupKFold(3))
    methods = {
        "nearest": KNeighborsClassifier(1),
        "tuned": make_pipeline(StandardScaler(), grid_search),
    }
    assert ppcrs.compare(X, y, methods, groups=groups).table["accuracy"].between(30, 70).all()
    ungrouped_cv = StratifiedKFold(5, shuffle=True, random_state=0)
    assert ppcrs.compare(X, y, methods, ungrouped_cv).table["accuracy"]["nearest"] == 100
    with pytest.raises(ValueError, match="one group in both"):
        ppcrs.compare(X, y, methods, list(FOLDS.split(X)), groups=groups)


def test_compare_with_default_methods_reports_all_metrics_and_recommendation(default_comparison):
    table = default_comparison.table
    assert set(METRIC_COLUMNS.split()) <= set(table)
    assert set(table["status"]) == {"ok"}
    assert table.drop(default_comparison.baseline)[METRIC_COLUMNS.split()].notna().all(axis=None)
    knn_rows = table.filter(regex="^k-NN", axis=0)
    assert len(knn_rows) == len(ppcrs.search.ALGORITHMS) - 1
    assert knn_rows["accuracy"].nunique() == 1
    assert len(default_comparison.folds) == 3 * len(table)
    assert (
        table["bytes"][default_comparison.recommendation]
        < table["bytes"][default_comparison.baseline]
    )
    assert str(default_comparison).endswith(default_comparison.command)
    assert set(default_comparison.curves["method"]) == {"Chen", "LVQ", "MixtGauss"}


def test_compare_skips_expensive_default_method_with_reason(monkeypatch):
    specs = _default_methods.get_default_methods(800_000, 10_000, 16)
    assert {name for name, spec in specs.items() if not spec.skip_reason} >= {"PPC", "Compact"}
    selected_specs = {name: specs[name] for name in ("k-NN AESA", "Wilson + MaxNCN", "PPC")}
    monkeypatch.setattr(_compare, "get_default_methods", lambda *shape: selected_specs)
    result = ppcrs.compare(*make_blobs())
    assert result.table["status"].tolist() == ["ok", "skipped", "skipped", "ok"]
    assert "Skipped Wilson + MaxNCN: its time grows with the square" in str(result)


@pytest.mark.parametrize("n_jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_compare_reports_failed_methods_and_continues(n_jobs):
    methods = {
        "first fold": ppcrs.PPCClassifier(0),
        "second fold": ppcrs.KNeighborsClassifier(150),
        "ppc": "ppc",
    }
    cv = [(range(200), range(200, 300)), (range(100), range(100, 300))]
    result = ppcrs.compare(*make_blobs(), methods, cv, n_jobs=n_jobs)
    assert result.table["status"].tolist() == ["failed", "failed", "ok"]
    assert "n_estimators must be" in result.table["reason"]["first fold"]
    assert "Failed second fold: ValueError" in str(result)
    assert result.command == "ppcrs fit DATA --method ppc -o model.ppcrs"


def test_compare_fits_later_folds_in_workers_with_same_accuracy(tmp_path):
    pid_recorder = FunctionTransformer(lambda X: (tmp_path / str(os.getpid())).touch() or X)
    methods = {"ppc": make_pipeline(pid_recorder, ppcrs.PPCClassifier(random_state=0))}
    serial_folds, parallel_folds = (
        ppcrs.compare(*make_blobs(), methods, n_jobs=n_jobs).folds for n_jobs in (1, 2)
    )
    assert len(list(tmp_path.iterdir())) > 1
    assert serial_folds["accuracy"].tolist() == parallel_folds["accuracy"].tolist()
    assert parallel_folds["predict_us"].notna().tolist() == [True, False, False, False, False]


def test_interrupted_compare_resumes_from_cache(indexed_dataset, tmp_path, monkeypatch):
    def run_compare(X=indexed_dataset[0], tag=1):
        SpyEstimator.training_rows_per_fit.clear()
        methods = {"a": SpyEstimator(), "b": SpyEstimator(tag)}
        return ppcrs.compare(
            X, indexed_dataset[1], methods, FOLDS, cache=tmp_path / "cache", n_jobs=1
        )

    with monkeypatch.context() as patch:
        patch.setattr(SpyEstimator, "max_fits", 6)
        with pytest.raises(KeyboardInterrupt):
            run_compare()
    n_cached = len(list(tmp_path.glob("cache/*")))
    resumed_result = run_compare()
    assert 2 <= n_cached == 8 - len(SpyEstimator.training_rows_per_fit)
    pd.testing.assert_frame_equal(run_compare().table, resumed_result.table)
    assert not SpyEstimator.training_rows_per_fit

    # Truncated cache entries are computed again.
    for entry in tmp_path.glob("cache/*"):
        entry.write_text(entry.read_text()[:-9])
    assert run_compare().table["accuracy"].equals(resumed_result.table["accuracy"])
    for overrides, n_folds in (({"tag": 2}, 4), ({"X": indexed_dataset[0] * 3}, 8)):
        run_compare(**overrides)
        assert len(SpyEstimator.training_rows_per_fit) >= n_folds


@pytest.mark.parametrize("convert_table", [pd.DataFrame, sparse.coo_matrix, np.ndarray.tolist])
@pytest.mark.parametrize(
    "cv",
    [3, ShuffleSplit(1, random_state=0), RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)],
)
def test_compare_accepts_any_table_type_and_splitter(convert_table, cv):
    X, y = ppcrs.datasets.load("iris")
    result = ppcrs.compare(
        convert_table(X), np.array(list("cab"))[y], {"knn": KNeighborsClassifier()}, cv
    )
    assert result.table["accuracy"]["knn"] > 90
    assert result.recalls.columns.tolist() == list("abc")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"methods": {}}, "methods is empty"),
        ({"methods": {"a": 3}}, "must be a scikit-learn classifier"),
        ({"methods": [DummyClassifier()]}, "must be a dict"),
        ({"methods": ["ppc"], "baseline": "b"}, "not one of the methods"),
        ({"methods": []}, "methods is empty"),
        ({"cv": 500}, "rows of the largest class"),
        ({"cv": [(range(200), range(199, 300))]}, "training and test indices overlap"),
        ({"groups": [None] * 300}, "no value at row 0"),
        ({"cv": 1}, "cv must be"),
        ({"groups": [1, 2]}, "groups has the shape"),
        ({"y": np.zeros(300)}, "two classes"),
        ({"X": np.full((300, 2), np.inf)}, "row 0, column 0: infinity"),
    ],
)
def test_compare_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        ppcrs.compare(**dict(zip("Xy", make_blobs(), strict=True)) | arguments)


def test_ideal_distance_and_pareto_mask_match_known_values():
    assert (compute_ideal_distance(100, 100), compute_ideal_distance(97, 96)) == (0, 5)
    pareto_mask = get_pareto_mask([1, 1, 2, 3, 0, 1], [5, 5, 4, 4, np.nan, 6])
    assert pareto_mask.tolist() == [True, True, True, False, True, False]


def test_significance_test_has_low_false_positive_rate_and_high_power():
    rng, splits = np.random.default_rng(0), list(KFold(5).split(range(1000)))

    def estimate_rejection_rate(accuracy_gap):
        mask_pairs = (
            rng.random((2, 5, 200)) < [[[0.8]], [[0.8 + accuracy_gap]]] for _ in range(200)
        )
        return np.mean(
            [
                compute_p_value(list(is_correct), list(is_baseline_correct), splits, 1) < 0.05
                for is_correct, is_baseline_correct in mask_pairs
            ]
        )

    assert estimate_rejection_rate(0) < 0.05 < 0.8 < estimate_rejection_rate(0.12)
    p_value = compute_p_value([np.arange(200) < 9], [np.arange(200) == 9], splits[:1], 3)
    assert p_value == pytest.approx(3 * stats.binomtest(9, 10).pvalue)


def test_compare_does_not_recommend_majority_classifier_on_imbalanced_data():
    X, y = make_classification(
        2000, weights=[0.95], n_clusters_per_class=1, class_sep=0.5, random_state=0
    )
    methods = {"weighted": LogisticRegression(class_weight="balanced"), "dummy": DummyClassifier()}
    result = ppcrs.compare(X, y, methods)
    assert (result.table["verdict"]["dummy"], result.recommendation) == ("better", "weighted")


def test_compare_detects_large_accuracy_difference_with_two_folds():
    methods = {"dummy": DummyClassifier(), "knn": KNeighborsClassifier()}
    assert ppcrs.compare(*ppcrs.datasets.load("wine"), methods, 2).recommendation == "knn"


def test_balanced_accuracy_is_correct_when_test_folds_lack_classes():
    result = ppcrs.compare(
        np.zeros((20, 1)), np.arange(20) < 3, {"dummy": DummyClassifier()}, LeaveOneOut()
    )
    assert result.table[["accuracy", "balanced_accuracy"]].iloc[0].tolist() == [85, 50]


def test_method_strings_share_baseline_tuning_and_accept_float_labels():
    X, y = ppcrs.datasets.load("wine")
    result = ppcrs.compare(X, y + 0.5, ["knn", "knn:standardize=false"])
    assert result.table["verdict"].tolist() == ["baseline", "noise", "worse"]


class UnpicklableEstimator(SpyEstimator):
    """Can be cloned without copying `tag`, which may be an object that cannot be pickled."""

    def __sklearn_clone__(self):
        return UnpicklableEstimator(self.tag)


def test_compare_runs_unpicklable_estimator_locally_and_passes_sklearn_config_to_workers(
    indexed_dataset, tmp_path
):
    by_name_pipeline = make_pipeline(
        StandardScaler(), FunctionTransformer(lambda X: X[["x1"]]), DummyClassifier()
    )
    methods = {("k", 1): UnpicklableEstimator(threading.Lock()), None: by_name_pipeline}
    with config_context(transform_output="pandas"):
        result = ppcrs.compare(*indexed_dataset, methods, n_jobs=2, cache=tmp_path)
    assert result.table["status"].to_dict() == {"('k', 1)": "ok", "None": "ok"}


@pytest.mark.parametrize(
    ("config", "n_jobs"), [({"n_jobs": 1}, 1), ({"backend": "multiprocessing", "n_jobs": 2}, 2)]
)
def test_cross_validator_follows_joblib_parallel_config(config, n_jobs):
    with joblib.parallel_config(**config):
        validator = CrossValidator.from_xy(*make_blobs(), 2, None, 0, None, None)
        assert validator._make_parallel(estimated_seconds=99).n_jobs == n_jobs


def test_knn_tuning_standardizes_features_whose_distances_underflow():
    X, y = make_blobs()
    assert _tuning._select_knn_params(X * 2.0**-560, y, None, 0).standardize


@pytest.mark.slow
@pytest.mark.parametrize("make_table", [make_mixed_frame, lambda: ppcrs.datasets.load("wine")])
def test_method_string_gives_same_result_in_list_and_dict(make_table):
    (X, y), methods = make_table(), ["knn", "wilson+hart", "knn:standardize=false"]
    list_folds = ppcrs.compare(X, y, methods, 3).folds.set_index("method").loc[methods]
    methods_by_name = {method: method for method in methods}
    dict_folds = ppcrs.compare(X, y, methods_by_name, 3).folds.set_index("method")
    columns = ["accuracy", "bytes", "settings"]
    pd.testing.assert_frame_equal(dict_folds[columns], list_folds[columns])


def test_compare_passes_raw_frame_to_estimator_listed_with_method_string():
    X, y = make_mixed_frame()
    by_name_pipeline = make_pipeline(FunctionTransformer(lambda X: X[["count"]]), DummyClassifier())
    result = ppcrs.compare(X, y, {"by name": by_name_pipeline, "string": "knn"}, 2)
    assert result.table["status"].tolist() == ["ok", "ok"]
