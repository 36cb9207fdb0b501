"""Tests that `ppcrs reduce` writes the selected rows with the exact fields of the input."""

import csv
import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def frame(monkeypatch):
    """Return a frame of strings that parsing would alter, and make it span several blocks."""
    monkeypatch.setattr("ppcrs._io.stream.BLOCK_BYTES", 1024)
    monkeypatch.setattr("ppcrs._io.parquet.VALUES_PER_BLOCK", 200)
    rng = np.random.default_rng(0)
    choices = {
        "zip": ["01234", "00501", "90210"],
        "label": ["0", "1", "1.0", "+1", "NA", ""],
        "count": ["9007199254740993", "9007199254740995", "NA", "?"],
        "day": ["2024-01-31", "2024-02-15"],
        "note": ["a, b", "NA", "null", "x  y"],
    }
    columns = {name: rng.choice(values, 150) for name, values in choices.items()}
    return pd.DataFrame(columns | {"size": [f"{size:.6f}0" for size in rng.random(150)]})


def assert_output_rows_are_in_frame(frame):
    """Assert that reduced.csv has the header of `frame` and over 20 of its labeled rows."""
    header, *rows = csv.reader(Path("reduced.csv").read_text().splitlines())
    labeled_frame = frame[~frame["label"].isin(["NA", ""])]
    assert header == list(frame)
    assert len(rows) > 20
    assert set(map(tuple, rows)) <= set(labeled_frame.itertuples(index=False, name=None))


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.xlsx", "t.parquet", "-"])
def test_reduce_writes_selected_rows_verbatim(run_cli, monkeypatch, frame, name):
    if name == "-":
        contents = io.BufferedReader(io.BytesIO(frame.to_csv(index=False).encode()))
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(contents))
    else:
        writers = {"t.xlsx": frame.to_excel, "t.parquet": frame.to_parquet}
        writers.get(name, frame.to_csv)(name, index=False)
    run_cli(f"reduce {name} --method hart -o reduced.csv")
    assert_output_rows_are_in_frame(frame)


def test_reduce_omits_id_and_ignored_columns(run_cli, frame):
    frame.assign(extra=1).to_csv("t.csv", index_label="id")
    run_cli("reduce t.csv --ignore extra --method hart -o reduced.csv")
    assert_output_rows_are_in_frame(frame)


def test_reduce_preserves_large_parquet_integers(run_cli):
    counts = pd.array([2**53 + 1, None, 5, 2**53 + 1], "Int64")
    pd.DataFrame({"n": counts, "x": [0, 9, 20, 40.5], "label": list("abcd")}).to_parquet("t.pq")
    run_cli("reduce t.pq --method hart -o reduced.csv")
    assert set(Path("reduced.csv").read_text().split()[1:]) == {
        *("9007199254740993,0,a", ",9,b", "5,20,c", "9007199254740993,40.5,d")
    }


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        (
            "@relation r\n@attribute a real\n@attribute c {x,y}\n@data\n01.50,x\n9,y\n",
            "01.50,x 9,y",
        ),
        ("+1 1:0.5\n-1 2:3\n", "+1,0.5,0 -1,0,3"),
    ],
)
def test_reduce_converts_arff_and_libsvm_rows_to_csv(run_cli, contents, expected):
    Path("t").write_text(contents)
    run_cli("reduce t --method hart -o reduced.csv")
    assert set(Path("reduced.csv").read_text().split()[1:]) == set(expected.split())


def test_reduce_preserves_signed_amounts_and_escapes_formulas(run_cli):
    Path("t.csv").write_text('a,label\n-5%,w\n-$3.50,x\n"-1,234.5",y\n-1+A1,z\n')
    run_cli("reduce t.csv --categorical a --method hart -o reduced.csv")
    assert set(pd.read_csv("reduced.csv")["a"]) == {"-5%", "-$3.50", "-1,234.5", "'-1+A1"}
