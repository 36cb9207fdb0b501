"""`ppcrs.dask.fit` and `ppcrs.dask.predict` on a local cluster of worker processes."""

import os
from contextlib import contextmanager

import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import ppcrs
from ppcrs import LearnedPrototypeClassifier, PPCClassifier, PrototypeClassifier
from ppcrs.condensing import FCNN, LVQ, Hart
from ppcrs.editing import AllKNN, Wilson
from tests.helpers import make_blobs, make_mixed_frame

pytestmark = pytest.mark.slow


@contextmanager
def start_client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module", autouse=True)
def client():
    with start_client() as client:
        yield client


@pytest.fixture
def disposable_client():
    """A separate cluster for a test that kills a worker, which Dask does not always restart."""
    with start_client():
        yield


@pytest.fixture
def small_sample_size(monkeypatch):
    """Lower the subsample size to 500 rows, so that small tables are subsampled too."""
    monkeypatch.setattr("ppcrs._data.sampling._SAMPLE_SIZE_RANGE", (500, 500))


def make_noisy_blobs(n_rows=3000, seed=0):
    X, y = make_blobs(n_rows, 6, 4, seed)
    return X + np.random.default_rng(seed).normal(size=X.shape), y


def fit_on_dask(estimator, X, y, chunks=700):
    """Fit a clone of `estimator`. `X` is also chunked by column, and `y` has other row chunks."""
    return ppcrs.dask.fit(clone(estimator), da.from_array(X, (chunks, 4)), da.from_array(y, 999))


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"levels": "paper", "fusion": "vote", "n_blocks": 2},
        {"levels": 7, "n_blocks": 6},
        {"levels": None},
    ],
    ids=str,
)
@pytest.mark.parametrize("is_sampled", [False, True])
def test_dask_ppc_equals_in_memory_model_for_any_chunking(request, params, is_sampled):
    if is_sampled:
        request.getfixturevalue("small_sample_size")
    X, y = make_noisy_blobs() if params.get("levels", 1) else make_blobs(3000, 6, 4)
    y = np.array(list("dbca"))[np.sort(y)]
    y[2990], X[:, 2] = "e", np.isin(np.arange(3000), [1234, 2500])
    estimator = PPCClassifier(7, random_state=0, **params)
    expected = clone(estimator).fit(X, y).model_.to_bytes()
    for chunks in (3000, (1, 0, 1999, 1000), 170):
        assert fit_on_dask(estimator, X, y, chunks).model_.to_bytes() == expected


@pytest.mark.parametrize("label_source", ["name", "series", "numpy"])
def test_dask_fit_on_parquet_frame_preserves_feature_names_and_labels(tmp_path, label_source):
    X, y = make_noisy_blobs()
    frame = pd.DataFrame(X).add_prefix("x").assign(kind=np.array(list("dbca"))[y])
    dd.from_pandas(frame, 5).to_parquet(tmp_path)
    dask_frame = dd.read_parquet(tmp_path)
    features, y = dask_frame.drop(columns="kind"), frame.pop("kind")
    fit_arguments = {
        "name": (dask_frame, "kind"),
        "series": (features, dask_frame["kind"]),
        "numpy": (features, y.to_numpy()),
    }
    classifier = ppcrs.dask.fit(PPCClassifier(5, random_state=0), *fit_arguments[label_source])
    expected = PPCClassifier(5, random_state=0).fit(frame, y).model_.to_bytes()
    assert classifier.model_.to_bytes() == expected
    predictions = ppcrs.dask.predict(classifier, dask_frame[dask_frame.columns[::-1]]).compute()
    assert predictions.tolist() == classifier.partial_fit(frame[:1], y[:1]).predict(frame).tolist()


@pytest.mark.parametrize("editor", [None, Wilson(), AllKNN()], ids=str)
def test_dask_prototypes_are_consistent_on_edited_rows_for_any_chunking(editor):
    X, y = make_noisy_blobs(6000)
    estimator = PrototypeClassifier([editor, Hart()] if editor else [FCNN()], standardize=False)
    single_chunk_fit, multi_chunk_fit = (
        fit_on_dask(estimator, X, y, chunks) for chunks in (6000, 450)
    )
    edited_rows = editor.fit(X, y).sample_indices_ if editor else np.arange(len(y))
    assert single_chunk_fit.model_.to_bytes() == multi_chunk_fit.model_.to_bytes()
    assert single_chunk_fit.score(X[edited_rows], y[edited_rows]) == 1
    assert set(map(tuple, single_chunk_fit.prototypes_)) <= set(map(tuple, X[edited_rows]))
    assert len(single_chunk_fit.prototypes_) < 1.1 * len(estimator.fit(X, y).prototypes_)


def test_dask_fit_restores_class_that_editing_removes():
    X, y = make_noisy_blobs()
    y[77] = 9
    assert 9 in fit_on_dask(PrototypeClassifier(), X, y).prototype_labels_


@pytest.mark.parametrize("dataset_name", ["letter", "shuttle"])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_dask_reduction_is_as_accurate_as_in_memory(load_split, dataset_name, is_sorted):
    X, y, X_test, y_test = load_split(dataset_name)
    order = (
        np.argsort(y, kind="stable") if is_sorted else np.random.default_rng(0).permutation(len(y))
    )
    classifier = fit_on_dask(PrototypeClassifier(), X[order], y[order].astype(str), len(y) // 8)
    expected = PrototypeClassifier().fit(X, y).score(X_test, y_test)
    assert classifier.score(X_test, y_test.astype(str)) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_parameter_averaging_improves_on_subsample_model(small_sample_size, monkeypatch, is_sorted):
    rng = np.random.default_rng(0)
    centers, cluster_ids = rng.normal(size=(60, 8)), rng.integers(60, size=24_000)
    X, y = centers[cluster_ids] + 0.6 * rng.normal(size=(24_000, 8)), cluster_ids % 3
    order = np.argsort(y[:20_000]) if is_sorted else np.arange(20_000)
    estimator = LearnedPrototypeClassifier(80, random_state=0)

    def fit_and_score():
        return fit_on_dask(estimator, X[order], y[order], 5000).score(X[20_000:], y[20_000:])

    averaged_accuracy = fit_and_score()
    monkeypatch.setattr("ppcrs._out_of_core.learned._N_ROUNDS", 0)
    subsample_accuracy = fit_and_score()
    assert averaged_accuracy > subsample_accuracy + 0.02


@pytest.mark.parametrize(
    "estimator",
    [
        PPCClassifier(random_state=0),
        PrototypeClassifier(),
        LearnedPrototypeClassifier(random_state=0),
    ],
    ids=repr,
)
def test_worker_crash_during_dask_fit_does_not_change_model(
    disposable_client, small_sample_size, tmp_path, estimator
):
    read_log, crash_marker = tmp_path / "reads", tmp_path / "crashed"

    def read_chunk_or_crash(chunk):
        with read_log.open("a") as log:
            log.write(".")
        # The 13th read is in the third pass over the five chunks.
        if read_log.stat().st_size >= 13 and not crash_marker.exists():
            crash_marker.touch()
            os._exit(1)
        return chunk

    X, y = make_noisy_blobs()
    expected = fit_on_dask(estimator, X, y).model_.to_bytes()
    crashing_array = da.from_array(X, (700, -1)).map_blocks(read_chunk_or_crash, meta=X[:0])
    assert ppcrs.dask.fit(clone(estimator), crashing_array, y).model_.to_bytes() == expected
    assert crash_marker.exists()


def test_dask_predict_is_lazy_and_adds_model_to_graph_once(tmp_path):
    X, y = make_noisy_blobs()
    classifier = PPCClassifier(random_state=0).fit(X, np.array(list("abcd"))[y])
    array = da.from_array(X, ((1000, 0, 2000), 4)).map_blocks(
        lambda chunk: (tmp_path / "read").touch() or chunk, meta=X[:0]
    )
    lazy_predictions = ppcrs.dask.predict(classifier, array)
    assert not (tmp_path / "read").exists()
    assert sum("load_for_partitions" in str(key) for key in lazy_predictions.dask) == 1
    assert_array_equal(lazy_predictions.compute(), classifier.predict(X))


def test_dask_predict_accepts_raw_columns_and_preserves_index():
    X, y = make_mixed_frame()
    pipeline = make_pipeline(ppcrs.ColumnEncoder(), ppcrs.KNeighborsClassifier()).fit(X, y)
    predictions = ppcrs.dask.predict(pipeline, dd.from_pandas(X, 3).loc[50:]).compute()
    assert predictions.to_dict() == dict(enumerate(pipeline.predict(X)[50:], start=50))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"estimator": ppcrs.KNeighborsClassifier()}, "cannot be fitted out of core"),
        ({"estimator": PrototypeClassifier([LVQ()])}, "must be Hart or FCNN"),
        ({"X": np.zeros((9, 2))}, "must be a Dask"),
        ({"estimator": PrototypeClassifier([Wilson(n_jobs="x"), Hart()])}, "n_jobs must be"),
        (
            {
                "estimator": PrototypeClassifier(standardize=False),
                "X": da.full((9, 2), 1e150, chunks=3),
            },
            "distances would overflow",
        ),
        ({"y": "label"}, "a label for each row"),
        ({"y": np.zeros(8)}, "9 rows, but y"),
        (
            {"X": da.from_array(np.where(np.eye(9, 2, -7), np.nan, 0), 3)},
            "partition 2: .*NaN at row 1",
        ),
    ],
)
def test_dask_fit_rejects_invalid_arguments(overrides, message):
    defaults = {
        "estimator": PPCClassifier(),
        "X": da.zeros((9, 2), chunks=3),
        "y": np.arange(9) % 2,
    }
    with pytest.raises(ValueError, match=message):
        ppcrs.dask.fit(**defaults | overrides)


def test_compare_runs_folds_on_dask_workers(client, tmp_path):
    pid_recorder = FunctionTransformer(lambda X: (tmp_path / str(os.getpid())).touch() or X)
    methods = {"ppc": make_pipeline(pid_recorder, PPCClassifier(random_state=0)), "hart": "hart"}
    with joblib.parallel_config(backend="dask"):
        dask_folds = ppcrs.compare(*make_noisy_blobs(), methods).folds
    recorded_pids = {int(path.name) for path in tmp_path.iterdir()} - {os.getpid()}
    assert recorded_pids & set(client.run(os.getpid).values())
    local_folds = ppcrs.compare(*make_noisy_blobs(), methods).folds
    assert dask_folds["accuracy"].tolist() == local_folds["accuracy"].tolist()


@pytest.mark.parametrize("dtype", ["str", "category", "Int64"])
def test_dask_fit_aligns_labels_by_position_and_ignores_index(tmp_path, dtype):
    X, y = make_noisy_blobs()
    pd.DataFrame(X).to_csv(tmp_path / "x.csv", index=False)
    labels = pd.Series(y, np.arange(len(y))[::-1]).astype(dtype)
    classifier = ppcrs.dask.fit(
        PPCClassifier(3),
        dd.read_csv(tmp_path / "x.csv", blocksize=50_000),
        dd.from_pandas(labels, 2, sort=False),
    )
    assert (classifier.model_.predict(X).astype(int) == y).mean() > 0.99
