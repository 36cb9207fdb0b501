"""Encodes class labels as integer ids and strings, and decodes them to their original type.

The Rust core works with the ids. A model file stores each label as a string, together with one
"kind" for all labels: a key of `_OBJECT_KINDS` for an object array, "U" or "S" for a numpy string
array, or else a numpy dtype string such as "<i8".
"""

import re
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._native_types import AppearanceIds, ClassIds
from ppcrs._utils.formatting import format_names
from ppcrs._utils.param_validation import check_limit


class _ObjectKind(NamedTuple):
    """The Python types of one kind of label, and the parser of its string form."""

    types: type | tuple[type, ...]
    parse: Callable[[str], object]


# The kinds of label that an object array may hold. A subclass precedes its base class.
_OBJECT_KINDS = {
    "str": _ObjectKind(str, str),
    "bytes": _ObjectKind(bytes, lambda text: text.encode("latin-1")),
    "bool": _ObjectKind((bool, np.bool_), "True".__eq__),
    "int": _ObjectKind((int, np.integer), int),
    "float": _ObjectKind((float, np.floating), float),
    "decimal": _ObjectKind(Decimal, Decimal),
    "datetime": _ObjectKind(datetime, datetime.fromisoformat),
    "date": _ObjectKind(date, date.fromisoformat),
}
# The dtype strings that a model file may contain. numpy's dtype parser is not safe on arbitrary
# input: "M8[s/0]" crashes the process.
_DTYPE_PATTERN = re.compile(r"[<>|]([biuf][0-9]+|[mM]8\[([1-9][0-9]*)?[a-zA-Z]{1,2}\])")
# For each value of `dtype.kind`, the object kind whose parser reads such labels.
_OBJECT_KIND_OF_DTYPE_KIND = {
    "U": "str",
    "S": "bytes",
    "b": "bool",
    "f": "float",
    **dict.fromkeys("iumM", "int"),
}
# A fixed-width string array may be this many times the size of its text, plus the allowance.
_MAX_PADDING_RATIO, _PADDING_ALLOWANCE_CHARS = 16, 2**18


class EncodedLabels(NamedTuple):
    """A label-encoded `y`.

    The bindings read `kind`, `names`, `class_ids` and `appearance_id_of_class` by name.
    """

    # The type of the labels. See the module docstring.
    kind: str
    # The sorted distinct labels as strings. A class id is an index into this list.
    names: list[str]
    # The class id of each row.
    class_ids: ClassIds
    # For each class id, the index of the first row of that class.
    first_rows: NDArray[np.intp]

    def decode_classes(self) -> NDArray[Any]:
        """Return the sorted distinct labels in their original type."""
        return decode_labels(self.kind, self.names)

    @property
    def appearance_id_of_class(self) -> AppearanceIds:
        """For each class id, the number of classes that first appear in an earlier row."""
        return self.first_rows.argsort().argsort().astype(np.int32)

    @property
    def appearance_ids(self) -> AppearanceIds:
        """The class of each row, numbered in order of first appearance."""
        return self.appearance_id_of_class.take(self.class_ids)


def check_discrete(classes: NDArray[Any], n_rows: int) -> None:
    """Raise `ValueError` if the distinct labels `classes` look like a regression target.

    They do if one of them is fractional and there are more than `n_rows / 2` of them.
    """
    if classes.dtype.kind == "f" and 2 * len(classes) > n_rows and (classes % 1).any():
        raise ValueError("Unknown label type: continuous. y must hold classes, not measurements")


def encode_labels(y: NDArray[Any], is_full_dataset: bool = True) -> EncodedLabels:
    """Validate and encode the one-dimensional array `y`.

    If `is_full_dataset` is false, `check_discrete` is skipped: a batch or a partition may have too
    few rows to distinguish classes from a regression target.
    """
    classes, class_ids = _factorize_objects(y) if y.dtype.kind in "OT" else _factorize_values(y)
    if is_full_dataset:
        check_discrete(classes, len(y))
    check_limit("classes", len(classes), _native.MAX_CLASSES)
    if classes.dtype.kind == "m" and np.datetime_data(classes.dtype)[0] == "generic":
        raise ValueError("the labels are durations without a unit: give one, as in 'm8[s]'")
    values = classes.astype(np.int64) if classes.dtype.kind in "mM" else classes
    format_label = str if classes.dtype.kind in "biufUmM" else _format_object_label
    return _make_encoded_labels(
        _get_label_kind(classes), list(map(format_label, values.tolist())), class_ids
    )


def is_text_series(y: Any) -> bool:
    """Return whether `y` is a pandas container with a string dtype."""
    return hasattr(y, "factorize") and y.dtype in ("string", "str")


def encode_series(y: Any) -> EncodedLabels:
    """Encode a pandas string series, without creating a Python object for each row."""
    codes, unique_values = y.factorize()
    if codes.min() < 0:
        raise _make_missing_label_error(int(codes.argmin()))
    labels = encode_labels(np.asarray(unique_values, object))
    return _make_encoded_labels(labels.kind, labels.names, labels.class_ids.take(codes))


def _make_encoded_labels(
    kind: str, names: list[str], class_ids: NDArray[np.integer[Any]]
) -> EncodedLabels:
    first_rows = np.full(len(names), len(class_ids))
    np.minimum.at(first_rows, class_ids, np.arange(len(class_ids)))
    return EncodedLabels(kind, names, class_ids.astype(np.uint32), first_rows)


def decode_labels(kind: str, names: list[str]) -> NDArray[Any]:
    """Parse the label strings `names` into an array of the type that `kind` identifies.

    Both arguments may come from an untrusted model file. Raises `ValueError` if they are invalid.
    """
    dtype_kind = kind[1] if _DTYPE_PATTERN.fullmatch(kind) else {"U": "U", "S": "S"}.get(kind)
    try:
        object_kind = _OBJECT_KIND_OF_DTYPE_KIND[dtype_kind] if dtype_kind else kind
        values = list(map(_OBJECT_KINDS[object_kind].parse, names))
        is_object = not dtype_kind or (dtype_kind in "US" and _has_excessive_padding(names))
        with np.errstate(over="raise"):
            return np.array(values, dtype=object if is_object else kind)
    except ArithmeticError, KeyError, TypeError, ValueError:
        raise ValueError(f"the model file is damaged: its labels are not {kind[:40]!r}") from None


def _has_excessive_padding(names: list[str]) -> bool:
    """Return whether a fixed-width array of `names` would be far larger than their text.

    numpy pads every string to the longest, so a small model file could allocate gigabytes.
    """
    lengths = list(map(len, names))
    padded_size = len(names) * max(lengths, default=0)
    return padded_size > _MAX_PADDING_RATIO * (sum(lengths) + len(names)) + _PADDING_ALLOWANCE_CHARS


def _format_object_label(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode("latin-1")
    return str(value.value if isinstance(value, Enum) else value)


def _factorize_values(y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Return the sorted distinct labels and each row's class id, for a fixed-size dtype."""
    if y.dtype.kind not in "biufUSmM":
        raise ValueError(f"Unknown label type: {y.dtype}")
    if y.dtype.kind in "fmM" and not (is_finite := np.isfinite(y)).all():
        raise _make_missing_label_error(int(is_finite.argmin()))
    # `return_counts` makes numpy sort instead of hash. It takes seconds to hash a million distinct
    # integers.
    classes = np.unique(y) if y.dtype.kind in "US" else np.unique(y, return_counts=True)[0]
    return classes, classes.searchsorted(y)


def _factorize_objects(y: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Return the sorted distinct labels and each row's class id, for an array of objects.

    The rows are hashed and only the classes are sorted: sorting a million objects takes seconds.
    """
    values = y.tolist()
    try:
        unique_values = list(dict.fromkeys(values))
    except TypeError as error:
        raise ValueError(f"Unknown label type: {error}") from None
    # A missing value may not equal itself, so its row is located by object identity.
    if missing_object_ids := {id(value) for value in unique_values if is_missing(value)}:
        raise _make_missing_label_error(
            next(index for index, value in enumerate(values) if id(value) in missing_object_ids)
        )
    # This rejects mixed and unsupported types, which `sorted` may be unable to compare.
    _infer_object_kind(unique_values)
    class_id_of_label = {value: class_id for class_id, value in enumerate(sorted(unique_values))}
    classes = np.array(list(class_id_of_label), dtype=object)
    return classes, np.fromiter(map(class_id_of_label.get, values), np.intp)


def is_missing(value: Any) -> bool:
    """Return whether `value` is None or does not equal itself, as NaN and NaT do not."""
    equals_itself = value == value
    # For `pandas.NA`, the comparison returns NA instead of a boolean.
    return value is None or not (isinstance(equals_itself, bool | np.bool_) and equals_itself)


def _make_missing_label_error(row_index: int) -> ValueError:
    return ValueError(f"Input y contains NaN, infinity or no label at row {row_index}")


def _get_label_kind(classes: NDArray[Any]) -> str:
    if classes.dtype.kind == "O":
        return _infer_object_kind(classes.tolist())
    return classes.dtype.kind if classes.dtype.kind in "US" else classes.dtype.str


def _infer_object_kind(unique_values: list[Any]) -> str:
    """Return the key of `_OBJECT_KINDS` that all of `unique_values` have, or raise `ValueError`."""

    def find_kind(value: object) -> str:
        matches = (name for name, kind in _OBJECT_KINDS.items() if isinstance(value, kind.types))
        return next(matches, "")

    kinds = set(map(find_kind, unique_values))
    if len(kinds) > 1 or "" in kinds:
        type_names = sorted({type(value).__name__ for value in unique_values})
        raise ValueError(
            f"Unknown label type: y holds {format_names(type_names)}, but labels must all be text, "
            "numbers, booleans or dates of one type"
        )
    if kinds == {"datetime"} and any(getattr(value, "nanosecond", 0) for value in unique_values):
        raise ValueError("Unknown label type: datetime objects cannot keep nanoseconds. Round them")
    return kinds.pop()
