"""Reads a table file into a typed frame of features and a series of labels."""

import warnings
from collections.abc import Collection
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ppcrs._columns.categorical import CategoricalColumn
from ppcrs._columns.reader import ColumnKey, RecordBatch, TableReader
from ppcrs._columns.type_inference import (
    ColumnValues,
    TypedColumns,
    describe_id_column,
    find_id_columns,
    infer_column_types,
    make_data_frame,
)
from ppcrs._io.formats import open_reader
from ppcrs._io.header_detection import check_first_row_is_data
from ppcrs._io.label_column import (
    check_class_count,
    check_guessed_label,
    find_label_column,
    get_labeled_mask,
    has_verbatim_labels,
    make_label_array,
    normalize_labels,
)
from ppcrs._io.options import ReadOptions
from ppcrs._io.summary_rows import find_summary_row
from ppcrs._native import MAX_FEATURES, FileLayout
from ppcrs._utils.formatting import format_count
from ppcrs._utils.param_validation import check_limit

if TYPE_CHECKING:
    import pandas as pd


def read_table(
    path: str | PathLike[str],
    label: ColumnKey | None = None,
    ignore: Collection[ColumnKey] | ColumnKey = (),
    *,
    categorical: Collection[ColumnKey] | ColumnKey = (),
    keep: Collection[ColumnKey] | ColumnKey = (),
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    header: bool | None = None,
    sheet: str | int | None = None,
    na_values: Collection[str | float] | str | float = (),
    date_format: str | None = None,
) -> "tuple[pd.DataFrame, pd.Series[Any]]":  # noqa: UP037 (inspect.signature would need pandas)
    """Read features and labels from delimited text, ARFF, KEEL, LIBSVM, Parquet, Excel or ``.npz``.

    Rows with no label, empty columns and columns that look like row ids are dropped, with a
    warning.

    Parameters
    ----------
    path : str or path-like
        The file, or a directory of Parquet files. Text may be compressed. "-" is standard input.
    label : str or int, optional
        The label column, by name or by index from 0. A negative index counts from the end. By
        default it is the column called label, class or target, or else the last.
    ignore : str, int or list of them, default=()
        The columns to drop, by name or index.
    categorical : str, int or list of them, default=()
        The columns that hold categories although they look like numbers.
    keep : str, int or list of them, default=()
        The columns that are features although they look like row ids.
    sep : str, optional
        The field separator: one character, "tab" or "space". By default it is detected.
    decimal : {".", ","}, optional
        The decimal separator. By default it is detected.
    encoding : str, optional
        The text encoding. By default UTF-8, UTF-16 and Windows-1252 are detected.
    skip_rows : int, optional
        The number of lines to skip above the table. By default title lines are detected.
    header : bool, optional
        Whether the first row holds the column names. By default this is detected.
    sheet : str or int, optional
        The worksheet of a workbook, by name or by index from 0. By default, the first visible one.
    na_values : str, number or list of them, default=()
        Additional markers of a missing value, in any column.
    date_format : str, optional
        A strptime pattern such as ``"%d/%m/%Y"``, for dates whose format is ambiguous or unusual.

    Returns
    -------
    X : DataFrame of shape (n_samples, n_features)
        Floats with NaN for missing values, categoricals, datetimes and timedeltas. Its columns are
        numbered if the file has no header. Its ``attrs`` record the file's units and date order,
        which a model that is fitted on it then accepts.
    y : Series of shape (n_samples,)
        Integers if every label is written as one, and otherwise the text of the labels. Spellings
        of one label, such as 1 and 1.0, are one class.

    Raises
    ------
    ValueError
        If the file is malformed, or if it is ambiguous. The message then names the parameter that
        resolves the ambiguity.

    Examples
    --------
    >>> import pathlib, ppcrs
    >>> _ = pathlib.Path("plants.csv").write_text("height;class\\n1,5;fern\\n?;moss\\n")
    >>> X, y = ppcrs.datasets.read_table("plants.csv")
    >>> X["height"].tolist(), y.tolist()
    ([1.5, nan], ['fern', 'moss'])
    """
    # `ReadOptions` converts the cast arguments to lists.
    options = ReadOptions(
        label=label,
        ignore=cast("Any", ignore),
        categorical=cast("Any", categorical),
        keep=cast("Any", keep),
        sep=sep,
        decimal=decimal,
        encoding=encoding,
        skip_rows=skip_rows,
        header=header,
        sheet=sheet,
        na_values=cast("Any", na_values),
        date_format=date_format,
    )
    table = read_labeled_table(open_reader(path, options), options)
    for note in table.notes:
        warnings.warn(note, stacklevel=2)
    return table.X, table.y


class LabeledTable(NamedTuple):
    """The features and labels of a file."""

    X: pd.DataFrame
    y: pd.Series[Any]
    # The columns of the file that are not features, which a model stores.
    layout: FileLayout
    # Remarks for the user, such as which columns and rows were dropped.
    notes: list[str]


class ColumnSelection(NamedTuple):
    """The columns of a training file that are read."""

    feature_indices: list[int]
    label_index: int
    # True if nothing identifies the label column, so that the last one was taken.
    is_label_guessed: bool


def list_columns_except(reader: TableReader, ignore: Collection[ColumnKey]) -> list[int]:
    """Return the indices of the columns that are neither in `ignore` nor declared as unused."""
    ignored_indices = set(map(reader.resolve_column, ignore)) | reader.unused_indices
    if len(ignored_indices) == len(reader.column_names):
        raise ValueError(f"every column of {reader.source} is ignored")
    return [index for index in range(len(reader.column_names)) if index not in ignored_indices]


def select_columns(reader: TableReader, options: ReadOptions) -> ColumnSelection:
    """Select the feature columns and the label column, without reading any row."""
    column_indices = list_columns_except(reader, options.ignore)
    named_index = find_label_column(reader, options.label, column_indices)
    label_index = column_indices[-1] if named_index is None else named_index
    if not (feature_indices := [index for index in column_indices if index != label_index]):
        hint = reader.option_style.render("try --sep")
        raise ValueError(f"{reader.source} needs features and a label, but has one column: {hint}")
    check_limit("features", len(feature_indices), MAX_FEATURES)
    reader.check_unique_names([*feature_indices, label_index])
    return ColumnSelection(feature_indices, label_index, named_index is None)


def read_labeled_table(reader: TableReader, options: ReadOptions) -> LabeledTable:
    """Read the labeled rows of `reader`, infer the column types, and drop the unusable columns.

    If `reader` returns a sample, the index of `X` and `y` has each row's index in the file.
    """
    import pandas as pd

    feature_indices, label_index, is_label_guessed = select_columns(reader, options)
    render, label_column = reader.option_style.render, reader.describe_column(label_index)
    reader.cache_blocks()
    batch = reader.read_columns(feature_indices, [label_index])
    labels = normalize_labels(reader, label_index, batch.text_columns[0], options)
    is_labeled = get_labeled_mask(labels)
    if not is_labeled.any():
        reason = f"no labels in {label_column}" if len(is_labeled) else "no rows of data"
        raise ValueError(f"{reader.source} has {reason}")
    rows = slice(None) if is_labeled.all() else is_labeled
    labels = labels.take(rows)
    class_count = int(np.count_nonzero(labels.count_values()))
    if reader.na_values and class_count == 1 and not is_labeled.all():
        raise ValueError(f"{render('--na-values')} leaves only one class in {label_column}")
    if is_label_guessed:
        check_guessed_label(reader, label_index, labels)
    # `SampledReader` has checked the class count of the entire file.
    if batch.row_indices is None and not has_verbatim_labels(reader, label_index, options):
        check_class_count(reader, label_index, class_count, len(labels.codes))
    is_delimited = batch.line_indices is not None
    if is_delimited and options.header is None and not reader.has_header:
        check_first_row_is_data(reader.source, batch.numeric_values[rows], labels, options)

    columns = infer_column_types(reader, feature_indices, batch, rows)
    has_dates = any(field_format.kind == "date" for field_format in columns.formats.values())
    if reader.date_format and not has_dates:
        raise ValueError(
            f"{render('--date-format')} {reader.date_format!r} fits no column of {reader.source}"
        )
    _check_summary_rows(reader, batch, is_labeled, columns.features | {label_index: labels})
    columns, notes = _drop_empty_and_id_columns(reader, columns)
    if batch.row_indices is None:
        notes += describe_unlabeled_rows(len(is_labeled) - int(is_labeled.sum()))
    X = make_data_frame(reader, columns, reader.has_header)
    label_name = reader.column_names[label_index]
    codes, values = labels.drop_unused_values()
    y = pd.Series(make_label_array(values)[codes], name=label_name or label_index)
    if batch.row_indices is not None:
        X.index = y.index = pd.Index(batch.row_indices[rows])
    unused_indices = [
        index
        for index in range(len(reader.column_names))
        if index not in columns.features and index != label_index
    ]
    return LabeledTable(X, y, FileLayout(label_index, unused_indices, label_name), notes)


def describe_unlabeled_rows(n_rows: int) -> list[str]:
    """Return the note that `n_rows` rows were dropped, or no note if that is 0."""
    return [f"left out {format_count(n_rows, 'row')} with no label"] if n_rows else []


def _drop_empty_and_id_columns(
    reader: TableReader, columns: TypedColumns
) -> tuple[TypedColumns, list[str]]:
    """Return the remaining columns, and the reader's notes followed by those on dropped columns."""
    empty_indices = [
        index
        for index, column in columns.features.items()
        if not isinstance(column, CategoricalColumn)
        and np.isnan(column[0])
        and np.isnan(column).all()
    ]
    columns = columns.drop_columns(empty_indices)
    if not columns.features:
        raise ValueError(f"every feature of {reader.source} is empty")
    id_indices = find_id_columns(reader, columns)
    notes = reader.notes + [
        describe_id_column(reader, index, columns.features[index]) for index in id_indices
    ]
    notes += [
        f"left out {reader.describe_column(index)}, which is empty"
        for index in empty_indices
        if reader.column_names[index]
    ]
    return columns.drop_columns(id_indices), notes


def _check_summary_rows(
    reader: TableReader,
    batch: RecordBatch,
    is_labeled: NDArray[np.bool_],
    columns: dict[int, ColumnValues],
) -> None:
    """Raise ValueError if `columns`, which have the labeled rows of `batch`, include a summary."""
    if summary := find_summary_row(reader, columns, checks_first_row=True):
        row_index = int(np.flatnonzero(is_labeled)[summary.row_index])
        raise reader.add_error_location(batch.make_parse_error(row_index, None, summary.reason))
