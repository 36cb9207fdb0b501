"""Reads a worksheet of an Excel or OpenDocument workbook."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ppcrs import _native
from ppcrs._columns.categorical import format_as_text
from ppcrs._columns.reader import TableReader
from ppcrs._io.binary import File, import_optional, wrap_read_errors
from ppcrs._io.delimited import open_delimited
from ppcrs._io.options import ReadOptions
from ppcrs._utils.formatting import format_names

SUFFIXES = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"

# The cell values of a worksheet, row by row. An empty cell is "".
CellRows = list[list[Any]]
# The (row, column) of the first and the last cell, inclusive, as calamine gives them.
CellRange = tuple[tuple[int, int], tuple[int, int]]

# A number, with an optional sign, currency or percent sign. The group has its digits.
_NUMERIC_TEXT = r"(?:[A-Z]{3}|\W{0,3}) ?(\d[\d.,' \u00a0\u202f]*?)\s?(?:[A-Z]{3}|\W{0,2})"
_ODF_TABLE_NAMESPACE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def open_excel(source: str, file: File, options: ReadOptions) -> TableReader:
    """Open the worksheet that `options.sheet` selects.

    It is converted to CSV, because it needs the same detection of titles, headers and empty fields.
    """
    calamine = import_optional("python_calamine", "excel", source)
    with wrap_read_errors(source, "a workbook"):
        workbook = calamine.load_workbook(file)
    with workbook:
        sheet_names = workbook.sheet_names
        sheet_name = _select_worksheet(source, calamine, workbook.sheets_metadata, options)
        with wrap_read_errors(source, "a workbook"):
            try:
                worksheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=True)
                merged_ranges = worksheet.merged_cell_ranges
            except calamine.MergedCellsNotSupported:
                worksheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
                merged_ranges = list(_read_ods_merged_ranges(file, sheet_name))
            rows = worksheet.to_python(skip_empty_area=False)
    _fill_merged_ranges(rows, merged_ranges)
    while rows and not any(map(format_as_text, rows[-1])):
        rows.pop()

    if len(sheet_names) > 1:
        source = f"{source} (sheet {sheet_name!r}, one of {len(sheet_names)})"
    decimal = options.decimal or _detect_decimal(source, rows, options)

    def format_cell(cell: Any) -> str:
        text = format_as_text(cell)
        return text.replace(".", ",") if decimal == "," and isinstance(cell, float) else text

    csv.writer(buffer := io.StringIO()).writerows(map(format_cell, row) for row in rows)
    blocks = iter([buffer.getvalue().encode()])
    reader = open_delimited(source, blocks, replace(options, sep=",", decimal=decimal))
    if len(sheet_names) > 1 and options.sheet is None:
        reader.notes.append(f"took {source}")
    return reader


def _select_worksheet(source: str, calamine: Any, sheets: list[Any], options: ReadOptions) -> str:
    """Return the name of the sheet `options.sheet`, or else of the first visible worksheet."""
    names: list[str] = [sheet.name for sheet in sheets]
    if (key := options.sheet) is None:
        matches = [
            name
            for name, sheet in zip(names, sheets, strict=True)
            if sheet.typ == calamine.SheetTypeEnum.WorkSheet
            and sheet.visible == calamine.SheetVisibleEnum.Visible
        ]
    else:
        # Excel does not allow two names that differ only in letter case.
        matches = [name for name in names if isinstance(key, str) and name.lower() == key.lower()]
        matches += [name for index, name in enumerate(names) if str(index) == str(key)]
    if not matches:
        missing = "visible worksheet" if key is None else f"sheet {key!r}"
        option = options.option_style.render("--sheet")
        raise ValueError(
            f"{source} has no {missing}: {option} must be one of {format_names(names)}"
        )
    return matches[0]


def _read_ods_merged_ranges(file: File, sheet_name: str) -> Iterator[CellRange]:
    """Yield the merged ranges of an OpenDocument sheet, which calamine does not report."""
    from xml.etree.ElementTree import fromstring
    from zipfile import ZipFile

    def get_count(element: Any, attribute: str) -> int:
        return int(element.get(f"{_ODF_TABLE_NAMESPACE}number-{attribute}", 1))

    with ZipFile(file) as archive:
        content = archive.read("content.xml")
    if b"-spanned" not in content:
        return
    tables = fromstring(content).iter(f"{_ODF_TABLE_NAMESPACE}table")
    table = next(node for node in tables if node.get(f"{_ODF_TABLE_NAMESPACE}name") == sheet_name)
    top = 0
    for row in table.iter(f"{_ODF_TABLE_NAMESPACE}table-row"):
        left = 0
        for cell in row:
            n_rows, n_columns = get_count(cell, "rows-spanned"), get_count(cell, "columns-spanned")
            if n_rows * n_columns > 1:
                yield (top, left), (top + n_rows - 1, left + n_columns - 1)
            left += get_count(cell, "columns-repeated")
        top += get_count(row, "rows-repeated")


def _fill_merged_ranges(rows: CellRows, ranges: list[CellRange]) -> None:
    """Copy the value of each merged range to all its cells in `rows`.

    A title or group heading above the table stays one cell, so that it is detected as a title.
    """
    n_columns = len(rows[0]) if rows else 0
    ranges = [
        (start, end) for start, end in ranges if start[0] < len(rows) and start[1] < n_columns
    ]
    title_rows = {
        top
        for (top, left), (_, right) in ranges
        if right > left and isinstance(rows[top][left], str)
    }
    table_rows = (
        index
        for index, row in enumerate(rows)
        if index not in title_rows and sum(cell != "" for cell in row) > 1
    )
    table_start = next(table_rows, 0)
    for (top, left), (bottom, right) in ranges:
        if bottom < table_start and top in title_rows:
            continue
        value, right = rows[top][left], min(right, n_columns - 1)
        if top in title_rows and top < table_start:
            # A column name that spans both rows of a two-row header belongs in the lower one.
            rows[top][left], top = "", table_start
        for row in rows[top : bottom + 1]:
            row[left : right + 1] = [value] * (right + 1 - left)


def _detect_decimal(source: str, rows: CellRows, options: ReadOptions) -> str | None:
    """Return the decimal separator of the numbers that are stored as text.

    Number cells are then written with that separator, and are no evidence for it. If none of them
    has a fractional part, the result is None, and the CSV reader detects the separator.
    """
    if not any(isinstance(cell, float) and cell % 1 for row in rows for cell in row):
        return None
    pattern, numbers = re.compile(_NUMERIC_TEXT), list[str]()
    for column in zip(*rows, strict=True):
        texts = [cell.strip() for cell in column if isinstance(cell, str) and cell]
        column_numbers = [match[1] for match in map(pattern.fullmatch, texts) if match]
        n_number_cells = sum(isinstance(cell, int | float) for cell in column)
        # A column counts if it has at least as many numbers, of either kind, as other texts.
        if 2 * len(column_numbers) + n_number_cells >= len(texts):
            numbers += column_numbers
    with_point, with_comma = (_native.parse_numbers(numbers, decimal) for decimal in ".,")
    if comma_margin := int(np.isfinite(with_comma).sum()) - int(np.isfinite(with_point).sum()):
        return "," if comma_margin > 0 else "."
    if (is_ambiguous := np.isfinite(with_point) & (with_point > with_comma)).any():
        hint = options.option_style.render("give the decimal mark with --decimal")
        raise ValueError(
            f"{source} has the text {numbers[is_ambiguous.argmax()]!r}, which may have decimals or "
            f"thousands: {hint}"
        )
    return "."
