"""Out-of-core fitting of files with `ppcrs fit`, which `--passes` or a large file selects."""

import gzip
import json
from pathlib import Path
from threading import Thread
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import ppcrs
from ppcrs._out_of_core.learned import _WeightedStateSum
from tests.helpers import make_blobs, make_mixed_frame


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """Lower the size thresholds, so that a small file has several blocks and partitions."""
    monkeypatch.setattr("ppcrs._data.sampling._SAMPLE_SIZE_RANGE", (1000, 1000))
    monkeypatch.setattr("ppcrs.cli._fit_sources._OUT_OF_CORE_THRESHOLD_BYTES", 10_000)
    monkeypatch.setattr("ppcrs._out_of_core.file_source._MIN_PARTITION_VALUES", 5000)
    monkeypatch.setattr("ppcrs._io.stream.BLOCK_BYTES", 8192)


@pytest.fixture
def table(run_cli):
    """Write t.csv and t.parquet, sorted by label, with one unlabeled row and one rare class."""
    X, y = make_mixed_frame(12_000)
    frame = X.assign(label=y).sort_values("label", ignore_index=True)
    frame.loc[[5, 9000], "label"] = None, "rare"
    frame.to_csv("t.csv", header=["size", "colour", "count", "label"], index_label="n")
    frame.to_parquet("t.parquet")
    return frame


@pytest.mark.parametrize(
    "method",
    [
        pytest.param("compact", marks=pytest.mark.slow),
        pytest.param("compact:max_bytes=900", marks=pytest.mark.slow),
        pytest.param("learned", marks=pytest.mark.slow),
        "ppc",
        "wilson+hart",
    ],
)
@pytest.mark.parametrize("file_name", ["t.csv", pytest.param("t.parquet", marks=pytest.mark.slow)])
def test_large_file_with_raw_columns_is_fitted_out_of_core(run_cli, table, file_name, method):
    captured = run_cli(f"fit {file_name} --method {method} -o m.ppcrs --json")
    summary = json.loads(captured.out)
    assert "in passes" in captured.err
    assert "left out 1 row with no label" in captured.err
    assert (summary["rows"], summary["features"]) == (11_999, 3)
    assert summary["classes"] == [*"abc", "rare"]
    # PPC's quantization may have no bin edge at the class boundary.
    min_accuracy = 0.85 if method == "ppc" else 0.95
    assert summary["accuracy"] > min_accuracy
    assert ppcrs.load("m.ppcrs").classes_.tolist() == summary["classes"]
    assert json.loads(run_cli(f"predict m.ppcrs {file_name} --json").out)["accuracy"] > min_accuracy


@pytest.mark.parametrize(
    "command",
    [
        "fit t.csv --method ppc --passes -o m.ppcrs",
        "fit t.csv --method knn --in-memory -o m.ppcrs",
        "reduce t.csv -o few.csv",
    ],
)
def test_jobs_1_starts_no_reader_thread(run_cli, table, monkeypatch, command):
    thread_spy = Mock(wraps=Thread)
    monkeypatch.setattr("ppcrs._utils.parallel.Thread", thread_spy)
    run_cli(f"{command} --jobs 1")
    assert not thread_spy.called
    run_cli(f"{command} --jobs 2")
    assert thread_spy.called == (ppcrs._native.count_threads(2) > 1)


@pytest.mark.slow
def test_compact_keeps_subsample_model_if_out_of_core_training_is_worse(
    run_cli, table, monkeypatch
):
    def zero_parameters(state_sums):
        return _WeightedStateSum(0 * state_sums[0].parameter_sum, n_rows=1, n_iter=1)

    monkeypatch.setattr("ppcrs._out_of_core.learned._merge_state_sums", zero_parameters)
    captured = run_cli("fit t.csv --max-bytes 900 -o m.ppcrs --json")
    assert ppcrs.load("m.ppcrs").describe()["method"] == "learned"
    assert json.loads(captured.out)["accuracy"] > 0.9


def test_compact_continues_training_pruned_model_on_whole_file(run_cli, monkeypatch):
    values = np.random.default_rng(0).normal(size=(6000, 30))
    labels = np.array(["low", "middle", "high"])[np.digitize(values[:, 17], [-0.5, 0.5])]
    frame = pd.DataFrame(values).add_suffix(" measured").assign(label=labels)
    frame.to_csv("t.csv", index=False)
    # This disables the fallback to the sample's model.
    monkeypatch.setattr(
        "ppcrs._out_of_core.file_source._is_worse_than_sample_model", lambda *_: False
    )
    captured = run_cli("fit t.csv --max-bytes 400 --passes -o m.ppcrs --json")
    model = ppcrs.load("m.ppcrs")
    assert model.nbytes <= 400
    assert "17 measured" in model.feature_names_in_
    assert json.loads(captured.out)["accuracy"] > 0.97


def test_out_of_core_ppc_matches_in_memory_probabilities(run_cli):
    X, y = make_blobs(9000)
    np.savetxt("t.csv", np.c_[X, y], "%d", ",")
    for flag in ("passes", "in-memory"):
        run_cli(f"fit t.csv --method ppc --{flag} --no-holdout -o {flag}")
    assert (ppcrs.load("passes").predict_proba(X) == ppcrs.load("in-memory").predict_proba(X)).all()


def test_out_of_core_fit_excludes_holdout_rows_from_training(run_cli):
    rng = np.random.default_rng(0)
    np.savetxt("t.csv", np.c_[rng.random((4000, 3)), rng.integers(2, size=4000)], "%g", ",")
    assert json.loads(run_cli("fit t.csv --method hart -o m.ppcrs --json").out)["accuracy"] < 0.62


def test_knn_is_fitted_only_in_memory_and_parse_error_outside_subsample_is_located(run_cli, table):
    assert "in passes" not in run_cli("fit t.csv --method knn -o m.ppcrs").out
    captured = run_cli("fit t.csv --method knn --passes -o m.ppcrs", exit_code=1)
    assert "cannot be fitted out of core" in captured.err
    with Path("t.csv").open("a") as file:
        file.write("12000,big,red,1,a\n")
    captured = run_cli("fit t.csv --method ppc -o m.ppcrs", exit_code=1)
    assert "row 12001 (line 12002), column 'size'" in captured.err


def test_out_of_core_model_is_independent_of_block_size(run_cli, monkeypatch):
    X, y = make_blobs(6000)
    # Class 3 is so sparse that its first rows span several blocks.
    y[::60] = 3
    np.savetxt("t.csv", np.c_[X, y], "%d", ",")
    for block_bytes in (8192, 1 << 20):
        monkeypatch.setattr("ppcrs._io.stream.BLOCK_BYTES", block_bytes)
        run_cli(f"fit t.csv --method ppc -o {block_bytes}")
    assert Path("8192").read_bytes() == Path(str(1 << 20)).read_bytes()


def test_out_of_core_fit_rejects_ambiguous_header(run_cli):
    Path("t.csv").write_text("400,410,species\n" + ".1,.2,a\n.3,.4,b\n" * 2000)
    captured = run_cli("fit t.csv --method ppc --passes -o m.ppcrs", exit_code=1)
    assert "may be a header or data" in captured.err


def test_out_of_core_fit_parses_libsvm_file_once(run_cli, monkeypatch):
    dump_svmlight_file(*make_blobs(3000), "t")
    monkeypatch.setattr(
        "sklearn.datasets.load_svmlight_file", load_spy := Mock(wraps=load_svmlight_file)
    )
    assert (
        json.loads(run_cli("fit t --method ppc --passes -o m.ppcrs --json").out)["accuracy"] > 0.7
    )
    assert load_spy.call_count == 1


def test_small_compressed_file_of_large_table_is_fitted_out_of_core(run_cli):
    Path("t.gz").write_bytes(gzip.compress(b"1,2,x\n3,4,y\n" * 5000))
    assert "in passes" in run_cli("fit t.gz --method ppc -o m.ppcrs").out


def test_partitioned_parquet_directory_is_fitted_out_of_core(run_cli, table):
    table.dropna(subset="label").to_parquet("parts", partition_cols=["label"])
    summary = json.loads(run_cli("fit parts --method ppc --passes -o m.ppcrs --json").out)
    assert (summary["rows"], summary["classes"]) == (11_999, [*"abc", "rare"])


def test_out_of_core_fit_merges_equivalent_numeric_labels(run_cli):
    rows = "0.5,0\n5.5,1.0\n9.5,2\n9.25,+2\n7,NA\n" * 1000
    Path("t.csv").write_text("a,label\n" + rows)
    summary = json.loads(run_cli("fit t.csv --method hart --passes -o m.ppcrs --json").out)
    assert (summary["rows"], summary["classes"]) == (4000, [0, 1, 2])
    assert ppcrs.load("m.ppcrs").predict([[0.5], [5.5], [9.25]]).tolist() == [0, 1, 2]
