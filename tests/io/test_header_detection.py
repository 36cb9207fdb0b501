"""Tests of the lines that precede the data: comments, and the headers of numpy and Orange."""

from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.filterwarnings("ignore:passed over")

ROWS = "1.5,2,x\n3,4,y\n5,6,x\n"


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize("line_terminator", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "header",
    [
        "# logger\n# site 4, bench 2, run 9\na,b,kind\n",
        "# it's a 5\" disk; really | yes\n\n#\na,b,kind\n",
        "% one, two, three\na,b,kind\n",
        "// one, two, three\na,b,kind\n",
        "##format=1\n#a,b,kind\n",
        "# one,two,three\n# a,b,kind\n",
        "# a,b,kind\n# 7,8,y\n",
        "# note\n" * 150 + "a,b,kind\n",
    ],
    ids=lambda header: header[:20],
)
def test_comment_lines_before_header_are_skipped(
    read_from_text, header, separator, line_terminator
):
    X, y = read_from_text((header + ROWS).replace(",", separator).replace("\n", line_terminator))
    assert X.to_dict("list") == {"a": [1.5, 3, 5], "b": [2, 4, 6]}
    assert (y.name, y.tolist()) == ("kind", ["x", "y", "x"])


def test_comment_lines_before_headerless_table_are_skipped(read_from_text):
    X, y = read_from_text("# logger\n# 7,8,y\n" + ROWS)
    assert (list(X), len(y)) == ([0, 1], 3)


def test_ambiguous_header_after_comment_raises_error(read_from_text):
    contents = "# one, two\ncolour,kind\nred,x\nblue,y\n"
    with pytest.raises(ValueError, match="header or data"):
        read_from_text(contents)
    assert read_from_text(contents, header=True)[1].tolist() == ["x", "y"]


def test_error_line_numbers_include_comment_lines(read_from_text):
    for header in ("# one\n\na,b,kind\n", "# one\n\n# a,b,kind\n"):
        with pytest.raises(ValueError, match=r"row 4 \(line 7\)"):
            read_from_text(header + ROWS + "1,2\n")


@pytest.mark.parametrize("name", ["#", "# of rooms", "% fat", "%fat"])
def test_column_name_may_start_with_comment_marker(read_from_text, name):
    assert list(read_from_text(f"{name},b,kind\n{ROWS}")[0]) == [name, "b"]


def test_column_name_in_option_keeps_leading_comment_marker(read_from_text):
    assert list(read_from_text(f"#a,b,kind\n{ROWS}", ignore="#a")[0]) == ["b"]


def test_record_may_start_with_comment_marker(read_from_text):
    assert len(read_from_text("#N/A,2,y\n" + ROWS)[1]) == 4
    assert len(read_from_text("#ff0000,1,x\n#00ff00,2,y\n#ff0000,3,x\n")[1]) == 3


@pytest.mark.parametrize(
    ("delimiter", "header_delimiter"), [(",", ","), (" ", " "), (" ", ","), ("\t", ", ")]
)
def test_numpy_savetxt_header_provides_column_names(run_cli, delimiter, header_delimiter):
    X = np.random.default_rng(0).normal(size=(60, 2))
    names = header_delimiter.join(["label", "a", "b"])
    np.savetxt("t.txt", np.c_[X[:, 0] > 0, X], delimiter=delimiter, header=f"Run 1\n{names}")
    assert "label column 'label'" in run_cli("fit t.txt --method knn -o m.ppcrs").out
    assert "60 rows" in run_cli("predict m.ppcrs t.txt").err
    Path("q.csv").write_text("b,a\n0,3\n0,-3\n")
    assert list(map(float, run_cli("predict m.ppcrs q.csv").out.split()[1:])) == [1, 0]


ORANGE_ROWS = "x\tAnn\t1.5\t1\ny\tBob\t3\t2\nx\tCy\t5\t1\n"


@pytest.mark.parametrize(
    "declarations",
    [
        "d\ts\tc\td\nclass\tmeta\t\t\n",
        "discrete\tstring\tcontinuous\tdiscrete\nclass\n",
        "x y\td\tc\t1 2\r\nc\ti\tunit=cm\t\r\n",
    ],
)
def test_orange_header_sets_column_types_and_roles(read_from_text, declarations):
    X, y = read_from_text("kind\twho\tsize\tgrade\n" + declarations + ORANGE_ROWS, "t.tab")
    assert X.to_dict("list") == {"size": [1.5, 3, 5], "grade": ["1", "2", "1"]}
    assert (y.name, y.tolist()) == ("kind", ["x", "y", "x"])


@pytest.mark.parametrize("flags", ["", "\t\t"])
def test_orange_header_with_empty_flags_row_is_detected(read_from_text, flags):
    X, y = read_from_text(f"a,b,kind\nc,c,d\n{flags}\n{ROWS}".replace(",", "\t"), "t.tab")
    assert (X["a"].tolist(), y.tolist()) == ([1.5, 3, 5], ["x", "y", "x"])


def test_orange_header_with_two_class_columns_requires_label_parameter(read_from_text):
    contents = "kind\twho\tsize\tgrade\nd\ts\tc\td\nclass\tmeta\t\tclass\n" + ORANGE_ROWS
    with pytest.raises(ValueError, match=r"multiple outputs.*the label parameter"):
        read_from_text(contents)
    assert list(read_from_text(contents, label="grade")[0]) == ["size"]


def test_single_letter_categories_are_not_orange_header(read_from_text):
    assert len(read_from_text("cap,stem,class\nc,d,s\nc,m,w\n" + "x,d,s\nc,m,w\n" * 5)[1]) == 12
