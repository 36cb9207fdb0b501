"""Maps the columns of the input of `ppcrs predict` to a model's features and to the label."""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ppcrs import _native
from ppcrs._columns.categorical import parse_any_decimal
from ppcrs._columns.reader import TableReader
from ppcrs._io.label_column import find_label_column, get_labeled_mask
from ppcrs._io.options import ReadOptions
from ppcrs._io.read_table import list_columns_except
from ppcrs._utils.formatting import format_names
from ppcrs.model import Model

# A column is inferred to be the label if at least this fraction of its values are class names.
_MIN_CLASS_NAME_FRACTION = 0.8


class ColumnMapping(NamedTuple):
    """The roles of a file's columns."""

    # The column index of each of the model's features, in the model's order.
    feature_indices: list[int]
    # None if the file has no label column.
    label_index: int | None


class _TableFormat(NamedTuple):
    """A table that a model accepts by position."""

    width: int
    # The index in the table of each of the model's features.
    feature_indices: list[int]
    # The other columns that a file of the table may have.
    layout: _native.FileLayout


def match_columns(
    reader: TableReader, model: Model, options: ReadOptions, id_indices: list[int]
) -> ColumnMapping:
    """Match columns by name if both `reader` and `model` have names, and otherwise by position.

    `id_indices` are the columns given by `--id-column`. Matching by position appends the trailing
    blank columns to `reader.column_names`. Raises `ValueError` if no mapping fits, or several do.
    """
    column_indices = list_columns_except(reader, options.ignore)
    if reader.has_header and model.feature_names_in_ is not None:
        return _match_by_name(reader, model, options, column_indices)
    # An id column may or may not be a feature too, so both cases are tried.
    non_id_indices = [index for index in column_indices if index not in id_indices]
    reader.column_names += [""] * reader.n_blank_columns
    mappings, errors = [], []
    for candidate_indices in [non_id_indices, column_indices] if id_indices else [column_indices]:
        try:
            mappings.append(_match_by_position(reader, model, options, candidate_indices))
        except ValueError as error:
            errors.append(error)
    if not mappings:
        raise errors[0]
    if mappings[0].feature_indices != mappings[-1].feature_indices:
        raise ValueError(
            f"{reader.describe_column(id_indices[0])} of {reader.source} may be a feature or an "
            "extra column: name the columns that are not features with --label and --ignore"
        )
    return mappings[0]


def _match_by_name(
    reader: TableReader, model: Model, options: ReadOptions, column_indices: list[int]
) -> ColumnMapping:
    """Look up each feature name in the header, and the label in the rest of `column_indices`."""
    feature_names = list(options.feature_names)
    index_by_name = {
        name: index for name in feature_names if (index := reader.find_column(name)) is not None
    }
    # The lookup ignores case. If several names match one column, only the exact match is valid.
    match_counts = Counter(index_by_name.values())
    index_by_name = {
        name: index
        for name, index in index_by_name.items()
        if match_counts[index] == 1 or reader.column_names[index] == name
    }
    if missing_names := [name for name in feature_names if name not in index_by_name]:
        raise ValueError(
            f"{reader.source} lacks columns that the model needs: {format_names(missing_names)}"
        )
    reader.check_unique_names(feature_indices := list(index_by_name.values()))
    for flag, key in [("--label", options.label), *(("--ignore", key) for key in options.ignore)]:
        if key is not None and (column_index := reader.resolve_column(key)) in feature_indices:
            raise ValueError(
                f"{flag} names {reader.describe_column(column_index)}, a feature of the model"
            )
    extra_indices = sorted(set(column_indices) - set(feature_indices))
    training_label_name = model._core.layout.label_name
    label_index = find_label_column(reader, options.label, extra_indices, training_label_name)
    # The extra columns may include the training columns that the model does not use.
    n_dropped = model._core.table_width - model.n_features_in_
    if len(extra_indices) == n_dropped + 1:
        may_have_label = not n_dropped or extra_indices[-1] == column_indices[-1]
    else:
        may_have_label = len(extra_indices) == 1 and n_dropped > 1
    if (
        label_index is None
        and not training_label_name
        and may_have_label
        and _contains_class_names(reader, extra_indices[-1], model)
    ):
        label_index = extra_indices[-1]
    return ColumnMapping(feature_indices, label_index)


def _match_by_position(
    reader: TableReader, model: Model, options: ReadOptions, column_indices: list[int]
) -> ColumnMapping:
    """Return the only mapping that takes its features from `column_indices`, in file order.

    A trailing blank column may hold missing values or come from a trailing separator, so every
    number of them is tried. If the model has a column selection, the file may have all the columns
    of the training table or only the selected ones. The former takes precedence if both fit.
    """
    label_index = find_label_column(reader, options.label, column_indices)
    min_columns = len(reader.column_names) - reader.n_blank_columns
    non_label_indices = [index for index in column_indices if index != label_index]
    n_features, table_width = model.n_features_in_, model._core.table_width

    def list_mappings(table_format: _TableFormat) -> list[ColumnMapping]:
        return [
            mapping
            for n_columns in range(min_columns, len(reader.column_names) + 1)
            for mapping in _list_positional_mappings(
                reader,
                model,
                table_format,
                [*non_label_indices, *range(min_columns, n_columns)],
                label_index,
                n_columns,
            )
        ]

    layout = model._core.layout
    mappings = list_mappings(_TableFormat(table_width, model.column_indices_.tolist(), layout))
    if n_features < table_width:
        selected_format = _TableFormat(n_features, list(range(n_features)), _native.FileLayout())
        selected_mappings = list_mappings(selected_format)
        if not mappings or reader.n_blank_columns:
            mappings += selected_mappings
        elif any(
            other.feature_indices != mappings[0].feature_indices for other in selected_mappings
        ):
            reader.notes.append(
                f"{reader.source} is read as having all {table_width} training columns: if it has "
                f"only the model's {n_features}, name the other with --label or --ignore"
            )
    if len({tuple(mapping.feature_indices) for mapping in mappings}) != 1:
        has_extra_columns = bool(mappings) or len(non_label_indices) > n_features
        raise ValueError(
            f"{reader.source} has {len(non_label_indices) + reader.n_blank_columns} columns for "
            f"the model's {n_features} features"
            + (f" or its {table_width} training columns" if n_features < table_width else "")
            + (": name the others with --label and --ignore" if has_extra_columns else "")
        )
    return mappings[0]


def _list_positional_mappings(
    reader: TableReader,
    model: Model,
    table_format: _TableFormat,
    candidate_indices: list[int],
    label_index: int | None,
    n_columns: int,
) -> list[ColumnMapping]:
    """List the possible mappings of a file of `n_columns` columns.

    The file may have only the table of `table_format`, or all the columns of its layout, and in
    either case it may have the label or not. `candidate_indices` are the columns that may be
    features. `label_index` is the label column if an option, the format or the header identifies
    it.
    """
    table_width, layout = table_format.width, table_format.layout

    def select_features(table_indices: list[int]) -> list[int]:
        return [table_indices[index] for index in table_format.feature_indices]

    if len(candidate_indices) == table_width:
        return [ColumnMapping(select_features(candidate_indices), label_index)]

    def exclude_columns(excluded: list[int], label_column: int | None) -> list[ColumnMapping]:
        feature_indices = select_features([i for i in range(n_columns) if i not in excluded])
        is_valid = set(feature_indices) <= set(candidate_indices)
        return [ColumnMapping(feature_indices, label_column)] if is_valid else []

    mappings = []
    if (training_label_index := layout.label_index) is not None:
        non_feature_indices = [training_label_index, *layout.unused_indices]
        n_training_columns = table_width + len(non_feature_indices)
        if n_columns == n_training_columns:
            if training_label_index not in candidate_indices:
                return exclude_columns(non_feature_indices, label_index)
            if _contains_class_names(reader, training_label_index, model):
                return exclude_columns(non_feature_indices, training_label_index)
        elif n_columns == n_training_columns - 1:
            # Without the label, the columns after it have moved one to the left.
            shifted = [index - (index > training_label_index) for index in layout.unused_indices]
            mappings = exclude_columns(shifted, label_index)
    if label_index is None and len(candidate_indices) == table_width + 1:
        extra_index = candidate_indices[0 if model._core.layout.label_index == 0 else -1]
        if _contains_class_names(reader, extra_index, model):
            # Non-numeric class names cannot be a feature of an all-numeric model.
            is_all_numeric = (columns := model._core.columns) is None or columns.is_all_numeric
            must_be_label = (
                is_all_numeric and np.isinf(parse_any_decimal(get_class_names(model))).all()
            )
            table_indices = [index for index in candidate_indices if index != extra_index]
            labeled_mapping = ColumnMapping(select_features(table_indices), extra_index)
            mappings = [labeled_mapping] if must_be_label else [*mappings, labeled_mapping]
    return mappings


def get_class_names(model: Model) -> list[str]:
    return list(map(str, model.classes_.tolist()))


def _contains_class_names(reader: TableReader, column_index: int, model: Model) -> bool:
    """Return whether the column's values in the first block are mostly classes of `model`."""
    # A malformed block counts as a match. Prediction reports the parse error, with its location.
    with suppress(_native.ParseError):
        (labels,) = next(reader.iter_blocks())([], [column_index]).text_columns
        is_class = labels.lookup_codes_normalized(get_class_names(model)) >= 0
        return bool(is_class.sum() >= _MIN_CLASS_NAME_FRACTION * get_labeled_mask(labels).sum())
    return True
