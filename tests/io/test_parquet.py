"""Tests of reading Parquet files and partitioned Parquet directories."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ppcrs._io.formats import open_reader
from ppcrs._io.options import ReadOptions
from ppcrs.datasets import read_table


@pytest.fixture
def frame(monkeypatch):
    """Return a frame of 200 rows, and reduce the block size so that it spans several batches."""
    monkeypatch.setattr("ppcrs._io.parquet.VALUES_PER_BLOCK", 200)
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 200))
    site = rng.choice(["north", "south"], 200)
    return pd.DataFrame({"site": site, "a": a, "b": b, "label": np.where(a > 0, "x", "y")})


@pytest.mark.parametrize("options", [{"append": True}, {"drop": False}, {}])
def test_named_parquet_index_level_is_read_as_column(read_from_text, frame, options):
    X, y = read_from_text(frame.set_index("label", **options).to_parquet(), "t.parquet")
    assert (list(X), y.tolist()) == (["site", "a", "b"], frame["label"].tolist())


def test_named_range_index_continues_across_batches(read_from_text, frame):
    frame.index = pd.RangeIndex(5, 405, 2, name="step")
    X, _ = read_from_text(frame.to_parquet(), "t.parquet", keep="step")
    assert X["step"].tolist() == frame.index.tolist()


@pytest.mark.filterwarnings("ignore:left out 1 row")
@pytest.mark.parametrize("dtype", [pa.int64(), pa.uint64()])
def test_large_integer_labels_with_null_stay_distinct(tmp_path, frame, dtype):
    labels = [2**53, 2**53 + 1] * 100
    table = pa.table({"a": [None, *range(200)], "label": pa.array([*labels, None], dtype)})
    pq.write_table(table, tmp_path / "t.parquet")
    X, y = read_table(tmp_path / "t.parquet")
    assert (y.tolist(), X["a"].isna().sum()) == (labels, 1)


def test_parquet_batches_preserve_pandas_dtypes(tmp_path, frame):
    frame = frame.astype({"site": "category"}).assign(
        time=pd.date_range("2024-01-01", periods=200, tz="UTC"),
        duration=pd.to_timedelta(range(200), "s"),
    )
    frame.to_parquet(tmp_path / "t.parquet")
    first_batch = next(open_reader(tmp_path / "t.parquet", ReadOptions())._read_frames())
    pd.testing.assert_series_equal(
        first_batch.dtypes, pd.read_parquet(tmp_path / "t.parquet").dtypes
    )


@pytest.mark.parametrize(
    "partition_columns",
    [
        pytest.param(["site"], marks=pytest.mark.slow),
        pytest.param(["kind"], marks=pytest.mark.slow),
        ["site", "kind"],
    ],
)
@pytest.mark.parametrize("name", ["parts", "parts.parquet"])
def test_partitioned_parquet_directory_is_read_by_read_table_and_cli(
    run_cli, tmp_path, frame, name, partition_columns
):
    frame.rename(columns={"label": "kind"}).to_parquet(name, partition_cols=partition_columns)
    (tmp_path / name / "_SUCCESS").touch()
    X, y = read_table(name)
    expected = pd.read_parquet(name)
    assert X.to_dict("list") == expected.drop(columns="kind").to_dict("list")
    assert y.tolist() == expected["kind"].tolist()
    run_cli(f"fit {name} --method knn:n_neighbors=1 -o m.ppcrs")
    assert json.loads(run_cli(f"predict m.ppcrs {name} --json").out)["accuracy"] == 1
    run_cli(f"reduce {name} -o reduced.csv")
    assert list(pd.read_csv("reduced.csv")) == ["site", "a", "b", "kind"]


def test_compare_accepts_partitioned_parquet_directory(run_cli, frame):
    frame.to_parquet("parts", partition_cols=["site"])
    assert json.loads(run_cli("compare parts --method hart --cv 2 --json").out)["rows"] == 200
