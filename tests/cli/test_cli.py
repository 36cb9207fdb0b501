"""End-to-end tests of the `ppcrs` command line."""

import csv
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ppcrs
from tests.helpers import make_mixed_frame, run_python


@pytest.fixture
def iris_frame(run_cli):
    """Write the iris data to plants.csv, fit m.ppcrs on that file, and return the frame."""
    frame, y = ppcrs.datasets.load("iris", as_frame=True)
    frame = frame.set_axis(list("abcd"), axis=1).assign(kind=np.array(["x", "y", "z"])[y])
    frame.to_csv("plants.csv", index=False)
    assert "label column 'kind'): 150 rows, 4 features" in run_cli("fit plants.csv -o m.ppcrs").out
    return frame


def test_named_dataset_is_fitted_on_train_split_and_predicted_on_test_split(run_cli):
    run_cli(
        "fit digits --method ppc --n-estimators 5 --levels paper --fusion vote --seed 3 -o m.ppcrs"
    )
    captured = run_cli("predict m.ppcrs digits")
    classifier = ppcrs.PPCClassifier(5, levels="paper", fusion="vote", random_state=3)
    classifier.fit(*ppcrs.datasets.load("digits", "train"))
    queries, query_labels = ppcrs.datasets.load("digits", "test")
    assert captured.out.split() == ["prediction", *map(str, classifier.predict(queries))]
    assert f"accuracy {classifier.score(queries, query_labels):.2%}" in captured.err


def test_predict_matches_columns_by_name_or_by_position(run_cli, iris_frame):
    expected = run_cli("predict m.ppcrs plants.csv")
    assert expected.out.split()[1:] == ppcrs.load("m.ppcrs").predict(iris_frame).tolist()
    iris_frame[list("dcba")].rename(columns=str.upper).assign(note="hi").to_csv("new.csv", sep=";")
    reordered = run_cli("predict m.ppcrs new.csv")
    assert reordered == (expected.out, "read new.csv (no label column): 150 rows, 4 features\n")
    iris_frame.to_csv("headerless.csv", header=False, index=False)
    headerless = run_cli("predict m.ppcrs headerless.csv")
    assert (headerless.out, headerless.err.splitlines()[-1]) == (
        expected.out,
        expected.err.splitlines()[-1],
    )
    assert expected.err.endswith(" of 150 rows)\n")


@pytest.fixture
def fit_and_predict(run_cli):
    """Return a function that runs `fit` on `training_csv`, then `predict` on `query_csv`."""

    def run_fit_and_predict(training_csv, query_csv, exit_code=0):
        Path("t.csv").write_text(training_csv)
        Path("q.csv").write_text(query_csv)
        run_cli("fit t.csv -o m.ppcrs")
        return run_cli("predict m.ppcrs q.csv", exit_code)

    return run_fit_and_predict


@pytest.mark.slow
def test_model_feature_names_identify_numeric_header(fit_and_predict):
    captured = fit_and_predict("400,410,label\n0,9,x\n9,0,y", "410,400\n9,0\n0,9")
    assert captured.out.split() == ["prediction", "x", "y"]
    captured = fit_and_predict("0,1,label\n0,1,x\n1,0,y", "0,1\n1,1\n0,0", exit_code=1)
    assert "may be a header or data" in captured.err


def test_row_of_empty_fields_is_predicted_and_reported(fit_and_predict):
    captured = fit_and_predict("a,b,label\n0,0,x\n8,8,y\n9,9,y", "Title\n\na,b\n0,0\n,\n\n9,9\n\n")
    assert captured.out == "prediction\nx\ny\ny\n"
    assert captured.err.endswith("predicted 1 empty row from missing values alone\n")


def test_one_column_does_not_match_two_features_that_differ_in_case(fit_and_predict):
    captured = fit_and_predict("a,A,label\n0,9,x\n9,0,y", "a\n0\n9", exit_code=1)
    assert captured.err.endswith("lacks columns that the model needs: 'A'\n")


def test_usage_error_is_one_line_and_help_has_examples(run_cli):
    assert (
        run_cli("predict --unknown", exit_code=2).err
        == "error: No such option: --unknown See --help.\n"
    )
    for command in ("fit", "predict", "compare", "reduce", "inspect", "reproduce"):
        assert f"  ppcrs {command} " in run_cli(f"{command} --help").out


@pytest.mark.slow
def test_predict_writes_probabilities_to_output_file(run_cli, iris_frame):
    assert run_cli("predict m.ppcrs plants.csv --proba -o out.csv").out == ""
    output_frame = pd.read_csv("out.csv")
    assert list(output_frame) == ["prediction", "p(x)", "p(y)", "p(z)"]
    probabilities = np.loadtxt("out.csv", delimiter=",", skiprows=1, usecols=(1, 2, 3))
    assert (probabilities == ppcrs.load("m.ppcrs").predict_proba(iris_frame)).all()


def test_inspect_prints_model_properties(run_cli, iris_frame):
    assert "prototypes" in run_cli("inspect m.ppcrs").out
    run_cli("fit plants.csv --method ppc -o m.ppcrs")
    output = run_cli("inspect m.ppcrs").out
    for expected_text in ("ppc", "33", "'a', 'b', 'c', 'd'", "'x', 'y', 'z'"):
        assert expected_text in output
    assert f"{ppcrs.load('m.ppcrs').nbytes:,} bytes" in output


def test_inspect_lists_columns_in_use(run_cli):
    values = np.random.default_rng(0).normal(size=(200, 20))
    frame = pd.DataFrame(values).add_suffix(" measured").assign(label=values[:, 13] > 0)
    frame.to_csv("t.csv", index=False)
    run_cli("fit t.csv --method learned:max_features=1 -o single.ppcrs --no-holdout")
    assert json.loads(run_cli("inspect single.ppcrs --json").out)["columns_in_use"] == [
        "13 measured"
    ]
    run_cli("fit t.csv --max-bytes 300 -o m.ppcrs --no-holdout")
    assert re.search(r"columns in use +\d+ of 20 \(.*'13 measured'", run_cli("inspect m.ppcrs").out)


def test_labels_are_escaped_for_spreadsheets_and_terminals(run_cli):
    labels = ["=1+1", "+1", "-1", "@a", 'a,"b"', "\x1b[2J"]
    pd.DataFrame({"x": range(6), "label": labels}).to_csv("t.csv", index=False)
    run_cli("fit t.csv -o m.ppcrs")
    fields = [row[0] for row in csv.reader(io.StringIO(run_cli("predict m.ppcrs t.csv").out))]
    assert fields[1:] == ["'=1+1", "+1", "-1", "'@a", 'a,"b"', "\x1b[2J"]
    assert "\x1b" not in run_cli("inspect m.ppcrs").out


QUICK_ERROR_CASES = [
    ("fit plants.csv -o absent/n.ppcrs", "there is no directory absent"),
    ("predict m.ppcrs plants.csv --label a", "--label names column 'a', a feature"),
]
# These are slow only because `iris_frame` fits a model for each case.
SLOW_ERROR_CASES = [
    ("fit absent.csv -o n.ppcrs", "absent.csv is neither a file nor a data set"),
    ("fit plants.csv --label species -o n.ppcrs", "no column 'species'"),
    ("fit plants.csv --levels 99 -o n.ppcrs", "levels must be"),
    ("fit plants.csv --max-bytes 20 -o n.ppcrs", "the smallest for this table takes"),
    ("fit plants.csv --max-bytes lots -o n.ppcrs", "a size such as 2000, 4k or 1.5m"),
    ("fit plants.csv --max-bytes 4k --method ppc -o n.ppcrs", "requires --method compact"),
    ("fit plants.csv --max-bytes 4k --n-blocks 2 -o n.ppcrs", "--n-blocks requires --method ppc"),
    ("fit plants.csv -o plants.csv", "would replace the input"),
    ("fit iris --label a -o n.ppcrs", "apply to files"),
    ("predict m.ppcrs plants.csv -o m.ppcrs", "would replace the input"),
    ("predict m.ppcrs wine", "lacks columns that the model needs: 'a'"),
    ("predict m.ppcrs plants.csv --ignore a", "--ignore names column 'a', a feature"),
    ("predict plants.csv plants.csv", "plants.csv: not a ppcrs model file"),
    ("fit plants.csv --method wilsen -o n.ppcrs", "Did you mean wilson?"),
    ("fit plants.csv --encoding klingon -o n.ppcrs", "'klingon' is not known"),
    ("fit plants.csv --sep :: -o n.ppcrs", "--sep must be one"),
    ("fit . -o n.ppcrs", "Is a directory"),
    ("reduce plants.csv --method knn -o n.csv", "takes only reducers"),
    ("reduce plants.csv -o n.xlsx", "writes CSV or TSV"),
    ("inspect absent.ppcrs", "absent.ppcrs: No such file"),
]


@pytest.mark.parametrize(
    ("command_line", "message"),
    QUICK_ERROR_CASES + [pytest.param(*case, marks=pytest.mark.slow) for case in SLOW_ERROR_CASES],
)
def test_invalid_command_prints_one_line_error(run_cli, iris_frame, command_line, message):
    error = run_cli(command_line, exit_code=1).err
    assert error.startswith("error: ")
    assert message in error
    assert error.count("\n") == 1


@pytest.mark.parametrize(
    "size",
    [
        pytest.param("512", marks=pytest.mark.slow),
        "0.5k",
        pytest.param("0.5KiB", marks=pytest.mark.slow),
    ],
)
def test_max_bytes_option_gives_same_model_as_compact_classifier(run_cli, size):
    assert "fitted compact" in run_cli(f"fit wine --max-bytes {size} -o m.ppcrs").out
    X, y = ppcrs.datasets.load("wine", "train", as_frame=True)
    expected = ppcrs.CompactClassifier(512, random_state=0).fit(X, y).model_
    assert ppcrs.load("m.ppcrs").to_bytes() == expected.to_bytes()


@pytest.fixture
def mixed_frame(run_cli):
    """Write a frame with text and missing values to raw.csv, and return it."""
    X, y = make_mixed_frame()
    (frame := X.assign(kind=y)).to_csv("raw.csv", index=False)
    return frame


@pytest.mark.parametrize(
    "method",
    [
        pytest.param("compact", marks=pytest.mark.slow),
        "learned",
        "knn",
        "ncn",
        "ppc",
        "ppc-cv:n_orderings=5",
        "synthetic",
        "wilson+hart",
        "chen:n_prototypes=20+nlc",
    ],
)
def test_every_method_fits_raw_columns_and_reports_holdout_accuracy(run_cli, mixed_frame, method):
    summary = json.loads(run_cli(f"fit raw.csv --method {method} -o m.ppcrs --json").out)
    assert (summary["rows"], summary["categorical_features"], summary["held_out_rows"]) == (
        200,
        1,
        40,
    )
    assert (summary["bytes"], summary["classes"]) == (Path("m.ppcrs").stat().st_size, list("abc"))
    assert 0.7 < summary["accuracy"] <= 1
    assert (
        run_cli("predict m.ppcrs raw.csv").out.split()[1:]
        == ppcrs.load("m.ppcrs").predict(mixed_frame).tolist()
    )


def test_holdout_accuracy_excludes_training_rows(run_cli):
    rng = np.random.default_rng(0)
    np.savez("noise.npz", X=rng.random((500, 3)), y=rng.integers(2, size=500))
    summary = json.loads(run_cli("fit noise.npz --method knn:n_neighbors=1 -o m.ppcrs --json").out)
    assert summary["accuracy"] < 0.65
    assert "accuracy 100.00%" in run_cli("predict m.ppcrs noise.npz").err


TO_CSV_OPTIONS = {
    "german": {"sep": ";", "decimal": ",", "encoding": "cp1252", "lineterminator": "\r\n"},
    "bom": {"encoding": "utf-8-sig", "na_rep": "NA"},
    "unicode text": {"sep": "\t", "encoding": "utf-16", "na_rep": "?"},
    "quoted": {"quoting": csv.QUOTE_ALL},
    "row numbers": {"index": True},
    "no header": {"header": False},
    "compressed": {"compression": "bz2"},
}


@pytest.mark.slow
@pytest.mark.parametrize("to_csv_options", TO_CSV_OPTIONS.values(), ids=TO_CSV_OPTIONS)
def test_csv_write_options_do_not_change_predictions(run_cli, mixed_frame, to_csv_options):
    mixed_frame.to_csv("other.csv", **{"index": False} | to_csv_options)
    outputs = set()
    for training_file in ("raw.csv", "other.csv"):
        run_cli(f"fit {training_file} --method knn:weights=distance -o m.ppcrs --no-holdout")
        outputs |= {
            run_cli(f"predict m.ppcrs {name} --proba").out for name in ("raw.csv", training_file)
        }
    assert len(outputs) == 1


@pytest.mark.parametrize("columns", ["n a b y", "n a b", "a b y", "a b"])
def test_model_stores_layout_of_headerless_training_file(run_cli, columns):
    frame = pd.DataFrame(
        {"n": range(100, 140), "a": [0.5, 9.5] * 20, "b": 3.5, "y": ["u", "v"] * 20}
    )
    frame.to_csv("t.csv", header=False, index=False)
    frame[columns.split()].to_csv("q.csv", header=False, index=False)
    assert "column 0, which looks like a row id" in run_cli("fit t.csv --method knn -o m.ppcrs").err
    captured = run_cli("predict m.ppcrs q.csv")
    assert captured.out.split()[1:] == frame["y"].tolist()
    assert ("accuracy 100" in captured.err) == ("y" in columns)


def test_predict_rejects_column_that_may_be_feature_or_label(fit_and_predict):
    training_csv = "".join(f"{row},{row % 2},{row % 2}\n" for row in range(40))
    assert "--label and --ignore" in fit_and_predict(training_csv, "1,0\n0,1\n", exit_code=1).err


@pytest.mark.slow
def test_predict_preserves_row_order_and_late_parse_error_keeps_previous_output(
    run_cli, mixed_frame
):
    run_cli("fit raw.csv --method knn -o m.ppcrs")
    long_frame = mixed_frame.sample(200_000, replace=True, random_state=0)
    long_frame.to_csv("long.csv", index=False)
    run_cli("predict m.ppcrs long.csv -o out.csv")
    previous_output = Path("out.csv").read_text()
    assert previous_output.split()[1:] == ppcrs.load("m.ppcrs").predict(long_frame).tolist()
    with Path("long.csv").open("a") as file:
        file.write("1,red,many,a\n")
    error = run_cli("predict m.ppcrs long.csv -o out.csv", exit_code=1).err
    assert "row 200001 (line 200002), column 'count': 'many' is not" in error
    assert (Path("out.csv").read_text(), list(Path().glob(".ppcrs*"))) == (previous_output, [])


def test_predict_reports_location_of_missing_value_if_model_has_no_fill_values(run_cli):
    ppcrs.KNeighborsClassifier(1).fit([[0, 0], [1, 1]], [0, 1]).save("m.ppcrs")
    Path("q.csv").write_text("0,0\n1,?\n")
    assert (
        "row 2 (line 2), column 1: the value is missing" in run_cli("predict m.ppcrs q.csv", 1).err
    )


@pytest.mark.slow
def test_predict_writes_output_before_standard_input_ends(run_cli, mixed_frame):
    run_cli("fit raw.csv --method learned -o m.ppcrs")
    header, rows = Path("raw.csv").read_bytes().split(b"\n", 1)
    command = [sys.executable, "-m", "ppcrs", "predict", "m.ppcrs", "-", "--jobs", "1"]
    with (
        Path("out").open("wb") as output_file,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output_file) as process,
    ):
        process.stdin.write(header + b"\n" + rows * 3000)
        assert Path("out").stat().st_size > 0
    assert (process.returncode, len(Path("out").read_bytes().split())) == (0, 600_001)


@pytest.mark.slow
def test_predict_imports_no_pandas_scipy_or_sklearn(run_cli, iris_frame):
    code = """
        import atexit, sys
        from ppcrs.cli import main
        atexit.register(lambda: print({"pandas", "scipy", "sklearn"} & set(sys.modules)))
        main()
    """
    assert run_python(
        code, "predict", Path("m.ppcrs").resolve(), Path("plants.csv").resolve()
    ).endswith("set()")


def test_json_output_of_predict_inspect_and_compare_has_expected_values(run_cli, iris_frame):
    model = ppcrs.load("m.ppcrs")
    label_output, proba_output = (
        json.loads(run_cli(f"predict m.ppcrs plants.csv --json {flag}").out)
        for flag in ("", "--proba")
    )
    assert (
        label_output["predictions"]
        == model.predict(iris_frame).tolist()
        == [row[0] for row in proba_output["predictions"]]
    )
    assert [row[1:] for row in proba_output["predictions"]] == model.predict_proba(
        iris_frame
    ).tolist()
    summary = json.loads(run_cli("predict m.ppcrs plants.csv --json -o out.csv").out)
    assert summary["accuracy"] == np.mean(model.predict(iris_frame) == iris_frame["kind"])
    assert json.loads(run_cli("inspect m.ppcrs --json").out)["feature_names"] == list("abcd")
    table = json.loads(run_cli("compare plants.csv --method ppc --json").out)["table"]
    assert [(row["method"], row["distances_per_query"]) for row in table] == [
        ("scikit-learn k-NN", None),
        ("ppc", 99),
    ]


@pytest.mark.parametrize("name", ["reduced.csv", "reduced.tsv.gz"])
def test_reduce_writes_rows_selected_by_reducer(run_cli, mixed_frame, name):
    frame = mixed_frame[["size", "kind", "colour", "count"]].replace({"a": "=a"})
    frame.to_csv("raw.csv", index=False)
    summary = json.loads(run_cli(f"reduce raw.csv --label kind --method hart -o {name} --json").out)
    features = make_pipeline(ppcrs.ColumnEncoder(), StandardScaler()).fit_transform(
        frame.drop(columns="kind")
    )
    selected_indices = ppcrs.condensing.Hart().fit(features, frame["kind"]).sample_indices_
    output_frame = pd.read_csv(name, sep="\t" if "tsv" in name else ",")
    assert summary["rows_kept"] == len(selected_indices) < 100
    expected = frame.take(selected_indices).replace({"=a": "'=a"}).reset_index(drop=True)
    pd.testing.assert_frame_equal(output_frame, expected.mask(expected.isna()), check_dtype=False)


def test_reduce_decodes_generated_prototypes_to_input_columns(run_cli, mixed_frame):
    run_cli("reduce raw.csv --method chen:n_prototypes=30 -o reduced.csv")
    X, y = ppcrs.datasets.read_table("reduced.csv")
    assert (list(X), len(y)) == (["size", "colour", "count"], 30)
    assert set(X["colour"].dropna()) == set(mixed_frame["colour"].dropna())
    assert (y == "a").tolist() == (X["colour"] == "red").tolist()


def test_empty_last_field_does_not_shift_columns(run_cli):
    Path("t.csv").write_text("0,0.5,1.5\n1,5.5,1.5\n" * 9)
    run_cli("fit t.csv --label 0 --method knn -o m.ppcrs")
    Path("q.csv").write_text("1,5.2,\n0,0.2,\n")
    assert "name the others" in run_cli("predict m.ppcrs q.csv", 1).err
    assert run_cli("predict m.ppcrs q.csv --label 0").out.split()[1:] == ["1", "0"]
    Path("q.csv").write_text("5.2,1.5,1\n")
    assert "name the others" in run_cli("predict m.ppcrs q.csv", 1).err


@pytest.mark.slow
def test_predict_keeps_first_row_with_missing_value_and_reports_skipped_title(fit_and_predict):
    training_csv = "g,p,label\nred,1,x\nblue,4,y\n"
    assert len(fit_and_predict(training_csv, "pink,\nblue,4\nred,3\n").out.split()) == 4
    assert "passed over 'May'" in fit_and_predict(training_csv, "May\ng,p,x,x\nred,3,,\n").err
