"""Tests of the ARFF, KEEL, LIBSVM, NPZ and ZIP readers, and of raw files from data repositories."""

import io
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_svmlight_file

import ppcrs
from ppcrs._io.formats import open_reader
from ppcrs._io.options import ReadOptions
from ppcrs.datasets import read_table

TABLE = pd.DataFrame(
    {
        "size": [1.5, np.nan, 3, 4],
        "home town": ["a b", "it's", None, "a b"],
        "class": ["007", "7", "NA", "7"],
    }
)
ARFF = """% It's a comment
@RELATION r
@ATTRIBUTE size NUMERIC
@attribute 'home town' {'a b', 'it\\'s'}
@attribute class {007,7,NA}
@data
1.5, 'a b', 007
% So is this
?,'it\\'s',7
3,?,NA % and this
4,"a b",7
"""
KEEL = """@relation r
@attribute kind{007, 7, NA}
@attribute other real
@attribute size real [1.5, 4.0]
@attribute "home town" {a b, it's}
@inputs size, "home town"
@outputs kind
@data
007, 0, 1.5, "a b"
7, 0, <null>, it's
NA, 0, 3, ?
7, 0, 4, a b
"""


def write_to_bytes(write):
    """Return the bytes that the function `write` writes to a binary file object."""
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def write_zip_archive(buffer):
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("t.csv", TABLE.to_csv(index=False))


CONTENT_FACTORIES = {
    "t.arff": lambda: ARFF,
    "t.dat": lambda: KEEL,
    "t.parquet": lambda: TABLE.set_axis([9, 5, 7, 1]).to_parquet(),
    "parquet by content": TABLE.to_parquet,
    "t.XLSX": lambda: write_to_bytes(
        lambda file: TABLE.to_excel(file, index=False, startrow=2, startcol=1)
    ),
    "t.csv.zip": lambda: write_to_bytes(write_zip_archive),
}


@pytest.mark.parametrize("name", CONTENT_FACTORIES)
def test_every_file_format_gives_same_table(read_from_text, name):
    X, y = read_from_text(CONTENT_FACTORIES[name](), name)
    assert list(X) == ["size", "home town"]
    assert_array_equal(X["size"], TABLE["size"])
    assert X["home town"].astype(object).fillna("").tolist() == ["a b", "it's", "", "a b"]
    assert y.tolist() == TABLE["class"].tolist()


def test_arff_nominal_attribute_with_numeric_values_is_categorical(read_from_text):
    X, _ = read_from_text("@relation r\n@attribute a {1,2}\n@attribute c {x,y}\n@data\n1,x\n2,y\n")
    assert X["a"].tolist() == ["1", "2"]


@pytest.mark.parametrize("names", [("X", "y"), ("arr_0", "arr_1")])
def test_npz_arrays_are_read_as_features_and_labels(read_from_text, names):
    arrays = np.array([[1.5, 2], [3, 4]]), np.array(["b", "a"])
    X, y = read_from_text(
        write_to_bytes(lambda file: np.savez(file, **dict(zip(names, arrays, strict=True)))),
        "t.npz",
    )
    assert (X.to_numpy().tolist(), y.tolist()) == ([[1.5, 2], [3, 4]], ["b", "a"])


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        *[
            (f"t.{suffix}", "a,b\n1,2\n", "cannot be read as")
            for suffix in ("parquet", "xlsx", "npz")
        ],
        ("t.npz", write_to_bytes(lambda file: np.savez(file, X=np.array([[{}]]))), "allow_pickle"),
        (
            "t.npz",
            write_to_bytes(lambda file: np.savez(file, a=np.eye(2), b=np.eye(2))),
            "'a', 'b'",
        ),
        ("t.arff", ARFF.replace("@data", ""), "no @data line"),
        ("t.arff", ARFF + "{0 1, 2 7}\n", "sparse ARFF"),
        ("t.arff", ARFF + "x,?,7\n", r"row 5 \(line 12\), column 'size'"),
        ("t", "1 1:2\n0 oops\n", "cannot parse .* as LIBSVM"),
        ("t", "1 1:2\n0 99999999:1\n", "over the limit"),
        ("t", "1,2 1:0.5 2:1\n3 1:2\n", "line 1 has several labels.*multi-label"),
        ("t", "3 1:2\n1,2 1:0.5 2:1\n", "line 2 has several labels"),
        ("t", " 1:0.5 2:1\n3 1:2\n", "line 1 has no label"),
        ("t", "cat 1:0.5 2:1\ndog 1:2 2:3\n", "line 1 has a word for its label"),
        ("t.arff", ARFF + "1,?,7, {2}\n", "instance weights"),
        ("t.arff", ARFF.replace("NUMERIC", "relational"), "'size': relational"),
        ("t.arff", ARFF.replace("NUMERIC", "date yyyy-ww"), "'ww' in the date pattern"),
        ("t.dat", KEEL.replace("@inputs size", "@inputs weight"), "lists 'weight'"),
        ("t.dat", KEEL.replace("@outputs kind", "@outputs kind, other"), "multiple outputs"),
    ],
    ids=lambda value: str(value)[-12:],
)
def test_malformed_or_unsupported_file_raises_error_with_cause(
    read_from_text, name, contents, message
):
    with pytest.raises(ValueError, match=message):
        read_from_text(contents, name)


def test_numerically_equal_libsvm_labels_are_one_class(read_from_text):
    assert read_from_text("+1 1:nan\n1 1:2\n1.0 2:1\n-1 1:3\n")[1].tolist() == [1, 1, 1, -1]


@pytest.mark.parametrize(
    "declarations",
    [
        "@INPUTS SIZE,'Home Town'\n@OUTPUTS Kind",
        '@input size,\n  "home town" % a comment\n@output kind',
    ],
)
def test_keel_inputs_and_outputs_are_case_insensitive(read_from_text, declarations):
    X, y = read_from_text(KEEL.replace('@inputs size, "home town"\n@outputs kind', declarations))
    assert (list(X), y.name) == (["size", "home town"], "kind")


def test_arff_attribute_names_nominal_values_and_date_patterns_are_parsed(tmp_path):
    (tmp_path / "t.arff").write_text(r"""@relation r
@attribute 'a\tb\\' {'x\ty', "q\"}", NA, % a comment
    'a,b'}
@attribute "it's \%" string
@attribute plain DATE
@attribute day date "EEE, d MMM yy 'at' hh:mm a" % a comment
@attribute stamp date 'yyyy-MM-dd\'T\'HH:mm:ss.SSSZ'
@attribute bare date dd/MM/yyyy
@data
?,?,?,?,?,?
""")
    reader = open_reader(tmp_path / "t.arff", ReadOptions())
    assert reader.column_names[:2] == ["a\tb\\", "it's %"]
    assert reader.categorical_indices == {0, 1}
    assert reader.declared_values == {0: ["x\ty", 'q"}', "NA", "a,b"]}
    assert reader.date_formats == {
        2: "%Y-%m-%dT%H:%M:%S",
        3: "%a, %d %b %y at %I:%M %p",
        4: "%Y-%m-%dT%H:%M:%S.%f%z",
        5: "%d/%m/%Y",
    }


def test_declared_arff_label_na_is_not_missing(read_from_text):
    contents = "@relation r\n@attribute a real\n@attribute c {0,1,NA}\n@data\n1,0\n2,1\n3,NA\n"
    assert read_from_text(contents)[1].tolist() == ["0", "1", "NA"]


def test_missing_excel_dependency_error_names_package_extra(read_from_text, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(ImportError, match=r"extra \[excel\]"):
        read_from_text("", "t.xlsx")


@pytest.mark.parametrize("first_index", [0, 1])
def test_libsvm_feature_indices_are_preserved_when_query_file_omits_features(
    run_cli, tmp_path, first_index
):
    a, b, c = range(first_index, first_index + 3)
    (tmp_path / "train").write_text(f"# note\n0\n+1 {a}:9\n-1 {b}:9\n2 {c}:9\n")
    (tmp_path / "test").write_text(f"-1 {b}:8\n")
    run_cli("fit train --method knn:n_neighbors=1 -o m.ppcrs")
    assert run_cli("predict m.ppcrs train").out.split()[1:] == ["0", "+1", "-1", "2"]
    assert run_cli("predict m.ppcrs test").out.split()[1:] == ["-1"]


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("wine.data", "--label 0", (178, 13, 3)),
        ("breast-cancer-wisconsin.data", "--ignore 0", (699, 9, 2)),
        ("glass.data", "--ignore 0", (214, 9, 6)),
        ("glass.data", "", (214, 9, 6)),
        ("pendigits.tes", "", (3498, 16, 10)),
        ("sat.tst", "", (2000, 36, 6)),
        ("bupa.dat", "", (345, 6, 2)),
        ("diabetes.arff", "", (768, 8, 2)),
        ("heart_scale", "", (270, 13, 2)),
    ],
)
def test_cli_fits_and_predicts_raw_repository_files(run_cli, data_directory, name, options, shape):
    path = data_directory / "raw" / name
    fit_output = run_cli(f"fit '{path}' {options} --method knn:n_neighbors=1 -o m.ppcrs").out
    assert all(
        f"{count:,} {noun}" in fit_output
        for count, noun in zip(shape, ("rows", "features", "classes"), strict=True)
    )
    for predict_options in (options, ""):
        assert (
            f"accuracy 100.00% ({shape[0]:,} of"
            in run_cli(f"predict m.ppcrs '{path}' {predict_options}").err
        )


def test_raw_repository_files_match_reference_loaders(data_directory):
    raw_directory = data_directory / "raw"
    for file_name, dataset_name in (("pendigits.tes", "pendigits"), ("sat.tst", "satimage")):
        for actual, expected in zip(
            read_table(raw_directory / file_name),
            ppcrs.datasets.load(dataset_name, "test"),
            strict=True,
        ):
            assert_array_equal(actual, expected)
    assert_array_equal(
        read_table(raw_directory / "diabetes.arff")[0], ppcrs.datasets.load("diabetes")[0]
    )
    assert_array_equal(
        read_table(raw_directory / "heart_scale")[0],
        load_svmlight_file(raw_directory / "heart_scale")[0].toarray(),
    )
    with pytest.raises(ValueError, match=r"121 values in 178 rows.*the label parameter"):
        read_table(raw_directory / "wine.data")
