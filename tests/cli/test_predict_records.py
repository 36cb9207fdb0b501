"""Tests that `ppcrs predict` writes one row for each record, in order, with its id columns."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import ppcrs
from tests.helpers import fit_saved_model, read_predictions


@pytest.fixture
def run_predict(run_cli):
    """Save two models, and return a function that runs `ppcrs predict` on the CSV `contents`."""
    X = pd.DataFrame({"a": [1, 2, 3, 9, 8], "b": [2, 1, 3, 8, 9]})
    y = ["low", "low", "low", "high", "high"]
    fit_saved_model(X, y).save("model")
    fit_saved_model(X[["a"]], y).save("one_column")

    def write_and_predict(contents, options="", model="model", exit_code=0):
        Path("new.csv").write_text(contents, encoding="utf-8", newline="")
        return run_cli(f"predict {model} new.csv {options}", exit_code)

    return write_and_predict


@pytest.mark.parametrize(
    "contents",
    [
        "a,b\n1,2\n,\n9,8\n",
        "a,b\r\n1,2\r\n\r\n,\r\n9,8\r\n\r\n",
        'a,b\n1,2\n"",""\n  \n9,8',
        "a\tb\n1\t2\n\t\n9\t8\n",
        "1;2\n;\n9;8\n",
    ],
)
def test_row_of_empty_fields_is_record_but_blank_line_is_not(run_predict, contents):
    captured = run_predict(contents)
    assert captured.out.split() == ["prediction", "low", "low", "high"]
    assert "1 empty row" in captured.err


@pytest.mark.parametrize("blank_line", ["", '""'])
def test_blank_line_is_record_in_single_column_file(run_predict, blank_line):
    captured = run_predict(f"a\n9\n{blank_line}\n8\n", model="one_column")
    assert captured.out.split() == ["prediction", "high", "low", "high"]


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_empty_row_is_record_in_excel_and_parquet(run_predict, run_cli, suffix):
    table = pd.DataFrame({"a": [1, None, 9], "b": [2, None, 8]})
    (table.to_parquet if suffix == "parquet" else table.to_excel)(f"new.{suffix}", index=False)
    assert run_cli(f"predict model new.{suffix}").out.split() == [
        "prediction",
        "low",
        "low",
        "high",
    ]


IDS = ["007", "9007199254740993", "NA", "1.50", 'say "hi", twice', "", "é\nx", "-5"]


def test_id_columns_are_copied_verbatim_before_prediction(run_predict):
    table = pd.DataFrame({"b": 1, "Key": IDS, "a": ["01.0"] * 7 + ["30"]})
    options = "--id-column key --id-column a"
    captured = run_predict(table.to_csv(index=False), options)
    actual = read_predictions(captured, dtype=str, keep_default_na=False)
    assert list(actual) == ["Key", "a", "prediction"]
    assert_array_equal(actual[["Key", "a"]], table[["Key", "a"]])
    assert_array_equal(actual["prediction"], ppcrs.load("model").predict(table))
    summary = json.loads(run_predict(table.to_csv(index=False), f"{options} --json --proba").out)
    assert [row[:3] for row in summary["predictions"]] == actual.to_numpy().tolist()


def test_formula_in_id_column_is_escaped(run_predict):
    assert run_predict("id,a,b\n=1+1,1,2\n", "--id-column id").out == "id,prediction\n'=1+1,low\n"


def test_ids_stay_aligned_with_rows_across_blocks(run_predict, monkeypatch):
    monkeypatch.setattr("ppcrs._io.stream.BLOCK_BYTES", 4096)
    monkeypatch.setattr("ppcrs.cli._prediction_stream._MAX_BUFFERED_PROBABILITIES", 100)
    values = np.random.default_rng(0).integers(10, size=(5000, 2))
    table = pd.DataFrame(values, columns=["a", "b"]).assign(id=np.arange(5000))
    actual = read_predictions(run_predict(table.to_csv(index=False), "--id-column id --proba"))
    assert_array_equal(actual["id"], table["id"])
    assert_array_equal(actual.iloc[:, 2:], ppcrs.load("model").predict_proba(table))


def test_id_column_is_selected_by_index_and_unknown_name_is_rejected(run_predict):
    captured = run_predict("77,1,2\n78,9,8\n", "--id-column 0")
    assert captured.out.split() == ["column0,prediction", "77,low", "78,high"]
    assert run_predict("1,2\n9,8\n", "--id-column 0").out.split()[1:] == ["1,low", "9,high"]
    assert "has no column 'id'" in run_predict("a,b\n1,2\n", "--id-column id", exit_code=1).err


def test_predict_with_keep_option_suggests_id_column_option(run_predict):
    assert "--id-column" in run_predict("id,a,b\nx,1,2\n", "--keep id").err


ROWS = "".join(f"r{number},{number % 7},{number % 5}\n" for number in range(3000))


@pytest.mark.parametrize("row_count", [30, 3000])
@pytest.mark.parametrize("name", ["Total", "GRAND TOTAL:", "Average"])
def test_predict_rejects_summary_row_and_writes_no_output(
    run_predict, monkeypatch, name, row_count
):
    monkeypatch.setattr("ppcrs._io.stream.BLOCK_BYTES", 4096)
    rows = "".join(ROWS.splitlines(keepends=True)[:row_count])
    captured = run_predict(f"name,a,b\n{rows}{name},5,5\n,,\n", "-o out.csv", exit_code=1)
    assert f"(line {row_count + 2}): this row has {name!r}" in captured.err
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("footer", ["", "Source: a survey,,\n", ",,\nMaximum,6,4\n"])
def test_summary_row_is_detected_before_footer_and_before_data(run_predict, footer):
    rows = "".join(ROWS.splitlines(keepends=True)[:12])
    assert (
        "(line 14): this row"
        in run_predict(f"name,a,b\n{rows}Total,5,5\n{footer}", exit_code=1).err
    )
    assert (
        "(line 2): this row" in run_predict(f"name,a,b\nTotal,5,5\n{rows}{footer}", exit_code=1).err
    )
    run_predict(f"name,a,b\nTotal,5,5\n{rows}Total,5,5\n")


def test_row_of_column_sums_is_detected_as_unnamed_summary_row(run_predict, read_from_text):
    table = pd.DataFrame({"a": np.arange(30) % 7, "b": 0.1, "label": np.arange(30) % 2})
    contents = pd.concat([table, table.sum().to_frame().T]).to_csv(index=False)
    assert "(line 32): this row has the sum" in run_predict(contents, exit_code=1).err
    with pytest.raises(ValueError, match=r"\(line 32\): this row has the sum"):
        read_from_text(contents)


def test_predict_reports_labels_unknown_to_model(run_predict):
    captured = run_predict("a,b,label\n1,2,low.\n9,8,high.\n", "--json")
    assert "none of the file's labels ('low.', 'high.')" in captured.err
    assert "0.00%" not in captured.err
    assert json.loads(captured.out)["accuracy"] is None
    captured = run_predict("a,b,label\n1,2,LOW\n9,8,middle\n")
    assert "no class for the label of 1 row: 'middle'" in captured.err
    assert "accuracy 50.00%" in captured.err


def test_missing_marker_among_numeric_labels_is_excluded_from_accuracy(run_predict):
    fit_saved_model(np.array([[1, 2], [9, 8]]), [0, 1]).save("numbers")
    captured = run_predict("a,b,label\n1,2,0.0\n9,8,+1\n9,8,NA\n", model="numbers")
    assert "accuracy 100.00% (2 of 2 rows)" in captured.err
