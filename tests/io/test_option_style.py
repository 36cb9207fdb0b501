"""Tests that messages name a parameter for a Python caller, and a flag on the command line."""

from pathlib import Path

import pandas as pd
import pytest

import ppcrs
from ppcrs.datasets import read_table

VALID_CSV = "a,b,label\n1.5,2,x\n3,4,y\n"
AMBIGUOUS_SEPARATOR_CSV = "1,a;b\n2,c;d\n"


@pytest.mark.parametrize(
    ("contents", "parameter_text", "flag_text"),
    [
        (AMBIGUOUS_SEPARATOR_CSV, "with the sep parameter", "with --sep"),
        ("a;label\n1,500;x\n2;y\n", "with the decimal parameter", "with --decimal"),
        ("1,2,x\n3,4,x\n", "with the label parameter", "with --label"),
        ("a,label\n1,1.1\n2,1.10\n", "with the categorical parameter", "with --categorical"),
        ("red,a\nblue,b\n", "header=True or header=False", "--header or --no-header"),
        ("a,label\n03/04/2023,x\n05/06/2023,y\n", "the date_format parameter", "--date-format"),
    ],
    ids=["sep", "decimal", "label", "categorical", "header", "date_format"],
)
def test_ambiguous_file_error_names_parameter_or_flag(run_cli, contents, parameter_text, flag_text):
    Path("t.csv").write_text(contents)
    with pytest.raises(ValueError, match=parameter_text) as exc_info:
        read_table("t.csv")
    assert "--" not in str(exc_info.value)
    for fit_mode in "--in-memory", "--passes":
        error = run_cli(f"fit t.csv --method learned {fit_mode} -o m.ppcrs", 1).err
        assert flag_text in error
        assert "parameter" not in error


@pytest.mark.parametrize(
    ("parameter", "flag", "value"),
    [
        ("sep", "--sep", "::"),
        ("decimal", "--decimal", ";"),
        ("encoding", "--encoding", "klingon"),
        ("skip_rows", "--skip-rows", -1),
        ("sheet", "--sheet", 0),
        ("date_format", "--date-format", "%d/%m"),
    ],
)
def test_invalid_option_error_names_parameter_or_flag(run_cli, parameter, flag, value):
    Path("t.csv").write_text(VALID_CSV)
    with pytest.raises(ValueError, match=f"^the {parameter} parameter "):
        read_table("t.csv", **{parameter: value})
    assert run_cli(f"fit t.csv {flag}={value} -o m.ppcrs", 1).err.startswith(f"error: {flag} ")


@pytest.mark.parametrize(
    "command_line", ["predict m.ppcrs t.csv", "reduce t.csv -o reduced.csv", "compare t.csv"]
)
def test_predict_reduce_and_compare_errors_name_flag(run_cli, command_line):
    ppcrs.KNeighborsClassifier(1).fit([[0], [1]], [0, 1]).save("m.ppcrs")
    Path("t.csv").write_text(AMBIGUOUS_SEPARATOR_CSV)
    assert "with --sep" in run_cli(command_line, 1).err


def test_row_id_warning_names_keep_parameter_or_flag(run_cli):
    Path("t.csv").write_text("id,a,label\n1,0.5,x\n2,1.5,y\n3,2.5,x\n")
    with pytest.warns(UserWarning, match="name it with the keep parameter"):
        read_table("t.csv")
    assert "name it with --keep" in run_cli("fit t.csv --method knn:n_neighbors=1 -o m.ppcrs").err


def test_estimator_error_names_parameter_of_read_table():
    X = pd.DataFrame({"day": ["03/04/2023", "05/06/2023"]})
    with pytest.raises(ValueError, match=r"date_format parameter of ppcrs\.datasets\.read_table"):
        ppcrs.ColumnEncoder().fit(X)


def test_path_and_field_that_resemble_flags_are_quoted_verbatim(read_from_text):
    contents = "a,label\n" + "".join(f"2023-01-{day},{day % 2}\n" for day in range(10, 30))
    with pytest.raises(ValueError, match=r"--sep\.csv.*'--label' is not a date.*the na_values"):
        read_from_text(contents + "--label,0\n", name="--sep.csv")
