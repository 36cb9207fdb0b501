"""Finds the label column of a file, normalizes the spellings of its labels, and validates it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._columns.categorical import CategoricalColumn, parse_any_decimal
from ppcrs._columns.reader import ColumnKey, TableReader
from ppcrs._io.header_detection import LABEL_NAMES
from ppcrs._io.options import ReadOptions
from ppcrs._utils.formatting import format_names

# The labels of an unlabeled row. Other missing markers, such as NA, may be the names of classes.
MISSING_LABELS = "", "?"
# A guessed label column may have this many classes, or more if they have two rows each on average.
_MAX_GUESSED_CLASSES = 20
# The limit for a guessed label column whose values are numbers, some with a fractional part.
_MAX_GUESSED_FRACTIONAL_CLASSES = 10
# Trying `int` instead could drop Ctrl-C, which it turns into a ValueError as it rejects a string.
_CANONICAL_INTEGER = re.compile("0|-?[1-9][0-9]{0,18}")
# This excludes codes such as 007 and 1E2, and 1,000, which may be a thousand.
_NUMBER = re.compile(
    r"[-+]?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*|,(?![0-9]{3}$)[0-9]+)?|\.[0-9]+)(?:[eE][-+][0-9]{1,2})?"
)
_BOOLEANS = {"false": 0, "true": 1}
_CASE_INSENSITIVE_LABELS = {*_BOOLEANS, "no", "yes"}
# A table with more classes than this needs two rows for each, on average.
_MAX_SINGLE_ROW_CLASSES = 2000


def find_label_column(
    reader: TableReader, label: ColumnKey | None, candidate_indices: list[int], *names: str
) -> int | None:
    """Return the index of the label column, or None if nothing identifies it.

    That is the column `label` if it is not None. Otherwise it is the one of `candidate_indices`
    that the file format declares, or else that has one of `names` or `LABEL_NAMES`.
    """
    if label is not None:
        return reader.resolve_column(label)
    indices = reader.label_index, *map(reader.find_column, (*names, *LABEL_NAMES))
    return next((index for index in indices if index in candidate_indices), None)


def declare_labels(reader: TableReader, column_indices: list[int], options: ReadOptions) -> None:
    """Record in `reader` the label columns that a file format declares.

    Of several, `options.label` must select one for training, and the others are unused.
    """
    if len(column_indices) == 1:
        reader.label_index = column_indices[0]
    elif column_indices:
        if options.label is None and options.n_features is None:
            names = format_names([reader.column_names[index] for index in column_indices])
            hint = reader.option_style.render("choose one with --label")
            raise ValueError(f"{reader.source} declares multiple outputs, {names}: {hint}")
        reader.unused_indices |= set(column_indices)
        if options.label is not None:
            reader.unused_indices.discard(reader.resolve_column(options.label))


def has_verbatim_labels(reader: TableReader, label_index: int, options: ReadOptions) -> bool:
    """Return whether the file or `options.categorical` declares each spelling to be a class."""
    is_declared = label_index in reader.declared_values
    return is_declared or label_index in map(reader.resolve_column, options.categorical)


def normalize_labels(
    reader: TableReader, label_index: int, labels: CategoricalColumn, options: ReadOptions
) -> CategoricalColumn:
    """Return `labels`, the entire column at `label_index`, with one spelling for each class."""
    if has_verbatim_labels(reader, label_index, options):
        return labels
    counts = dict(zip(labels.values, labels.count_values().tolist(), strict=True))
    return rename_labels(labels, resolve_spellings(reader, label_index, counts))


def rename_labels(labels: CategoricalColumn, renames: Mapping[str, str]) -> CategoricalColumn:
    """Apply `renames`, which is a result of `resolve_spellings`, to `labels`."""
    if not renames:
        return labels
    return labels.rename_values(renames.get(label, label) for label in labels.values)


def resolve_spellings(
    reader: TableReader, label_index: int, counts: Mapping[str, int]
) -> dict[str, str]:
    """Map each alternative spelling of a class to the class's name, and missing markers to "".

    `counts` has the row count of each spelling in the entire column. A marker such as NA is missing
    only if all the other labels are numbers or booleans. The reader's `na_values` always are.
    """
    labels = [label for label, count in counts.items() if count and label not in MISSING_LABELS]
    na_values = set(compress(labels, reader.make_parser().find_na_values(labels)))
    labels = [label for label in labels if label not in na_values]
    numbers = {
        label: Decimal(label.replace(",", ".")) for label in labels if _NUMBER.fullmatch(label)
    }
    non_numbers = [label for label in labels if label not in numbers]
    markers = {non_numbers[i] for i in np.flatnonzero(np.isnan(parse_any_decimal(non_numbers)))}
    booleans = {
        label: _BOOLEANS[label.lower()] for label in non_numbers if label.lower() in _BOOLEANS
    }
    is_numeric = len(markers) + len(booleans) == len(non_numbers) and len(markers) < len(labels)
    renames = dict.fromkeys(na_values | markers if is_numeric else na_values, "")
    if is_numeric and numbers and set(numbers.values()) <= {0, 1}:
        numbers |= {label: Decimal(value) for label, value in booleans.items()}

    spellings_of_value = defaultdict[Decimal | str, list[str]](list)
    for label in labels:
        if label in numbers or label.lower() in _CASE_INSENSITIVE_LABELS:
            spellings_of_value[numbers.get(label, label.lower())].append(label)
    has_duplicate_numbers = len(set(numbers.values())) < len(numbers)
    for value, spellings in spellings_of_value.items():
        if isinstance(value, str):
            renames |= dict.fromkeys(spellings, max(spellings, key=counts.__getitem__))
        elif has_duplicate_numbers and value == value.to_integral_value():
            renames |= dict.fromkeys(spellings, str(int(value)))
        elif len(spellings) > 1:
            # Like the versions 1.1 and 1.10, they may be different classes.
            hint = reader.option_style.render(
                "use one spelling, or name the column with --categorical if they are different "
                "classes"
            )
            raise ValueError(
                f"{reader.describe_column(label_index)} of {reader.source} has the labels "
                f"{format_names(spellings)}, which are the same number: {hint}"
            )
    return {label: name for label, name in renames.items() if label != name}


def check_class_count(
    reader: TableReader, label_index: int, class_count: int, row_count: int
) -> None:
    """Raise ValueError for a label column of ids or measurements, which would take hours to fit."""
    if class_count > max(_MAX_SINGLE_ROW_CLASSES, row_count // 2):
        hint = reader.option_style.render(
            "choose the column with --label, or name it with --categorical if its values are "
            "classes"
        )
        raise ValueError(
            f"{reader.describe_column(label_index)} of {reader.source} has {class_count:,} values "
            f"in {row_count:,} rows, so it is unlikely to be the label: {hint}"
        )


def find_class_indices(
    parser: _native.FieldParser, labels: CategoricalColumn, class_names: list[str]
) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """For each of `labels.values`, return its index in `class_names` or -1, and if it is missing.

    A value is missing if `parser` takes it for a missing marker and it is not a class name.
    """
    class_indices = labels.match_values(class_names)
    is_marker = np.isnan(parser.parse(labels.values))
    return class_indices, is_marker & (class_indices < 0)


def get_labeled_mask(labels: CategoricalColumn) -> NDArray[np.bool_]:
    """Return for each row whether its label is not one of `MISSING_LABELS`."""
    return labels.lookup_codes(MISSING_LABELS) < 0


def check_guessed_label(reader: TableReader, label_index: int, labels: CategoricalColumn) -> None:
    """Raise ValueError if the last column, taken for the label, has one value or too many."""
    n_rows, n_values = len(labels.codes), np.count_nonzero(labels.count_values())
    numbers = parse_any_decimal(labels.values)[labels.count_values() > 0]
    is_fractional = np.isfinite(numbers).all() and (numbers % 1).any()
    max_classes = (
        _MAX_GUESSED_FRACTIONAL_CLASSES if is_fractional else max(_MAX_GUESSED_CLASSES, n_rows // 2)
    )
    if n_values > max_classes or (n_values == 1 and n_rows > 1):
        values = "one value" if n_values == 1 else f"{n_values:,} values"
        hint = reader.option_style.render("choose the column with --label")
        raise ValueError(
            f"{reader.describe_column(label_index)}, the last of {reader.source}, has {values} in "
            f"{n_rows:,} rows, so it is unlikely to be the label: {hint}"
        )


def make_label_array(labels: Iterable[str]) -> NDArray[Any]:
    """Return `labels` as int64 if that is lossless, and else as objects: 007 and +1 stay text."""
    array = np.array(labels, dtype=object)
    if all(_CANONICAL_INTEGER.fullmatch(str(label)) for label in set(array)):
        with suppress(OverflowError):
            return array.astype(np.int64)
    return array
