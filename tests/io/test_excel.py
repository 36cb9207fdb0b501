"""Tests of `read_table` on Excel and OpenDocument workbooks."""

import zipfile
from datetime import datetime

import pytest
from openpyxl import Workbook

from ppcrs.datasets import read_table

pytestmark = pytest.mark.filterwarnings("ignore:passed over", "ignore:took")

ROWS = [["a", "b", "label"], [1.5, 2, "x"], [3, 4, "y"], [5, 6, "x"]]


@pytest.fixture
def write_workbook(tmp_path):
    """Return a function that writes `rows` to t.xlsx and returns its path."""

    def write_rows(rows, merged_ranges=()):
        workbook = Workbook()
        for row in rows:
            workbook.active.append(row)
        for cell_range in merged_ranges:
            workbook.active.merge_cells(cell_range)
        workbook.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return write_rows


def test_sheet_selects_worksheet_and_defaults_to_first_visible(run_cli):
    workbook = Workbook()
    workbook.remove(workbook.active)
    for index, (name, state) in enumerate(
        [("old", "hidden"), ("older", "veryHidden"), ("Data", "visible"), ("0", "visible")]
    ):
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = state
        for row in [[f"a{index}", "b", "label"], *ROWS[1:]]:
            sheet.append(row)
    workbook.active = 2
    workbook.save("t.xlsx")
    for selector, expected in [(None, 2), ("OLD", 0), (0, 0), ("0", 3), ("1", 1)]:
        assert read_table("t.xlsx", sheet=selector)[0].columns[0] == f"a{expected}"
    assert "'old', 'older', 'Data'" in run_cli("fit t.xlsx --sheet new -o m.ppcrs", 1).err


def test_sheet_parameter_is_rejected_for_csv(read_from_text):
    with pytest.raises(ValueError, match=r"the sheet parameter is 0, but .* is not a workbook"):
        read_from_text("a,label\n1,x\n2,y\n", sheet=0)


@pytest.mark.parametrize(
    ("text_values", "options", "expected"),
    [
        (["2,5", "3,75"], {}, [2.5, 3.75]),
        (["2.5", "1,234.5"], {}, [2.5, 1234.5]),
        (["2,5", "1.234,5"], {}, [2.5, 1234.5]),
        (["1,250", "7"], {"decimal": ","}, [1.25, 7]),
        (["1,250", "7"], {"decimal": "."}, [1250, 7]),
    ],
)
def test_numeric_cells_are_independent_of_decimal_separator(
    write_workbook, text_values, options, expected
):
    rows = [ROWS[0], [1.125, 2.375, "x"], *([text, 0.5, "y"] for text in text_values)]
    X, _ = read_table(write_workbook(rows), **options)
    assert X.to_dict("list") == {"a": [1.125, *expected], "b": [2.375, 0.5, 0.5]}


def test_numeric_cells_do_not_resolve_ambiguous_decimal_in_text_cell(write_workbook):
    with pytest.raises(ValueError, match=r"'1,250'.*the decimal parameter"):
        read_table(write_workbook([*ROWS, ["1,250", 1, "y"]]))


def test_merged_cell_value_fills_merged_range(write_workbook):
    rows = [ROWS[0], [1.5, 2, "x"], [3, None, None], [5, None, "y"], [None, None, None]]
    X, y = read_table(write_workbook([*rows, [7, 8, "y"]], ["C2:C3", "B2:B3", "A4:B5", "C4:C5"]))
    assert X.to_dict("list") == {"a": [1.5, 3, 5, 5, 7], "b": [2, 2, 5, 5, 8]}
    assert y.tolist() == list("xxyyy")


def test_merged_title_and_group_heading_rows_are_not_header(write_workbook):
    rows = [["Survey"], ["Sizes", None, "label"], ["a", "b"], *ROWS[1:]]
    X, y = read_table(write_workbook(rows, ["A1:C1", "A2:B2", "C2:C3"]))
    assert (list(X), y.name, len(y)) == (["a", "b"], "label", 3)


def test_merged_cell_value_fills_merged_range_in_opendocument(tmp_path):
    def format_cell(text, attributes=""):
        return (
            f'<table:table-cell office:value-type="string" {attributes}>'
            f"<text:p>{text}</text:p></table:table-cell>"
        )

    rows = [
        format_cell("a") + format_cell("label"),
        format_cell(1) + format_cell("x", 'table:number-rows-spanned="2"'),
        format_cell(2) + "<table:covered-table-cell/>",
        format_cell(3) + format_cell("y"),
    ]
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            '<table:table table:name="s">'
            + "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
            + "</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    assert read_table(tmp_path / "t.ods")[1].tolist() == ["x", "x", "y"]


def test_error_cells_are_missing_and_trailing_empty_rows_are_dropped(run_cli, write_workbook):
    path = write_workbook([*ROWS, ["#DIV/0!", 1, "y"], [" ", "#REF!"]])
    assert read_table(path)[0]["a"].isna().tolist() == [False, False, False, True]
    run_cli("fit t.xlsx --method knn:n_neighbors=1 -o m.ppcrs")
    captured = run_cli("predict m.ppcrs t.xlsx")
    assert (len(captured.out.split()), "empty row" in captured.err) == (5, False)


def test_date_cells_are_converted_to_iso_strings(write_workbook):
    date = datetime.fromisoformat("2024-02-01T03:04:05")
    _, y = read_table(write_workbook([["a", "label"], [1, date], [2, "x"]]))
    assert y.tolist() == ["2024-02-01 03:04:05", "x"]
