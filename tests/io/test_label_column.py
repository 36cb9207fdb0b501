"""Tests of the label column of a training file, read in memory and out of core."""

import pytest

from ppcrs._io.formats import open_for_passes
from ppcrs._io.options import ReadOptions
from ppcrs._io.read_table import read_labeled_table
from ppcrs._io.sampled_reader import SampledReader
from ppcrs.datasets import read_table

pytestmark = pytest.mark.filterwarnings("ignore:left out")


def read_out_of_core(path, **option_values):
    options = ReadOptions(**option_values)
    reader = SampledReader(open_for_passes(str(path), options), options)
    table = read_labeled_table(reader, options)
    return table.X, table.y


@pytest.fixture(params=[read_table, read_out_of_core])
def read_labels(request, tmp_path):
    """Return a function that writes `labels` to a CSV file and returns the parsed labels."""

    def write_and_read_labels(labels, name="label", **options):
        rows = (f"{index % 7}.5;{label}\n" for index, label in enumerate(labels))
        (tmp_path / "t.csv").write_text(f"a;{name}\n" + "".join(rows))
        return request.param(tmp_path / "t.csv", **options)[1].tolist()

    return write_and_read_labels


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("1 1.0 0 0.00", [1, 1, 0, 0]),
        ("+1 1 -1 2.0", [1, 1, -1, 2]),
        ("1,0 1 1.000000e+00 0", [1, 1, 1, 0]),
        ("1 NA 0 null NaN", [1, 0]),
        ("True NA False", ["True", "False"]),
        ("true TRUE TRUE false", ["TRUE", "TRUE", "TRUE", "false"]),
        ("true 1 0 False", [1, 1, 0, 0]),
        ("yes Yes yes no", ["yes", "yes", "yes", "no"]),
        ("1 1.0 other", ["1", "1", "other"]),
        ("9007199254740993 9007199254740992.0 9007199254740992", [2**53 + 1, 2**53, 2**53]),
    ],
)
def test_equivalent_label_spellings_are_merged_into_one_class(read_labels, labels, expected):
    assert read_labels(labels.split()) == expected


@pytest.mark.parametrize("labels", ["007 7 NA", "EU NA", "a A", "1E2 100", "+1 -1", "1,000 1"])
def test_distinct_labels_are_preserved_verbatim(read_labels, labels):
    assert read_labels(labels.split()) == labels.split()


def test_numerically_equal_fractional_labels_require_categorical_parameter(read_labels):
    with pytest.raises(ValueError, match=r"'1\.1', '1\.10'.*the categorical parameter"):
        read_labels(["1.1", "1.10", "2"])
    labels = ["1.1", "1.10", "1", "1.0", "NA"]
    assert read_labels(labels, categorical="label") == labels


@pytest.mark.parametrize(("name", "options"), [("label", {}), ("z", {}), ("z", {"label": "z"})])
def test_label_column_with_unique_value_per_row_is_rejected(read_labels, name, options):
    with pytest.raises(ValueError, match=r"5,000 values in 5,000 rows.*the label parameter"):
        read_labels(range(5000), name, **options)


def test_label_column_with_thousands_of_classes_is_accepted(read_labels):
    assert len(set(read_labels([*range(3000)] * 2))) == 3000
    assert len(set(read_labels(range(1500)))) == 1500
    assert len(set(read_labels(range(3000), categorical="label"))) == 3000
