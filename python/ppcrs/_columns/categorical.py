"""A dictionary-encoded column of text, and conversions between text and values."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._columns.field_format import FieldFormat
from ppcrs._data.labels import is_missing

_BOOLEAN_PARSER = _native.FieldParser().with_format(FieldFormat("boolean"))
# A longer pandas series is factorized by pandas, whose fixed cost is too high for a shorter one.
_MAX_PYTHON_FACTORIZE_ROWS = 64
# From this magnitude on, Python writes a float with an exponent.
_MIN_EXPONENT_NOTATION = 1e16


def parse_any_decimal(fields: Sequence[str]) -> NDArray[np.float64]:
    """Parse each field with either decimal separator.

    The result is NaN for a missing field, infinity for one that is not a number with either
    separator, and the smaller value for one that is a number with both.
    """
    numbers: NDArray[np.float64] = np.fmin(
        *(_native.parse_numbers(fields, decimal) for decimal in ".,")
    )
    return numbers


def parse_booleans(fields: Sequence[str]) -> NDArray[np.float64]:
    """Return 0 or 1 for each spelling of a boolean, NaN for a missing field, and else infinity."""
    return _BOOLEAN_PARSER.parse(fields)


class CategoricalColumn(NamedTuple):
    """A column of text, in which the value of row `i` is `values[codes[i]]`."""

    codes: NDArray[np.integer[Any]]
    # The distinct values. After `take`, some may occur in no row.
    values: list[str]

    @classmethod
    def from_array(cls, column: Any) -> Self:
        """Encode an array or a series, with each value converted by `format_as_text`."""
        if hasattr(column, "factorize") and len(column) > _MAX_PYTHON_FACTORIZE_ROWS:
            codes, distinct = column.factorize(use_na_sentinel=False)
        else:
            codes, distinct = _factorize(
                column.to_list() if hasattr(column, "to_list") else column.tolist()
            )
        return cls(codes, []).rename_values(map(format_as_text, distinct))

    @classmethod
    def concatenate(cls, chunks: Sequence[Self]) -> Self:
        """Join the rows of `chunks`, each of which has its own `values`."""
        codes, values = _factorize(value for chunk in chunks for value in chunk.values)
        code_maps = np.split(codes, np.cumsum([len(chunk.values) for chunk in chunks])[:-1])
        pairs = zip(code_maps, chunks, strict=True)
        return cls(np.concatenate([code_map[chunk.codes] for code_map, chunk in pairs]), values)

    def rename_values(self, new_values: Iterable[str]) -> Self:
        """Return the column with `new_values` in place of `values`. Equal ones are merged."""
        codes, values = _factorize(new_values)
        return type(self)(codes[self.codes], values)

    def normalize_categories(self, is_declared: bool = False) -> Self:
        """Merge the values that look the same, and replace every missing marker by "".

        If the source declares the categories (`is_declared`), only "?" is a missing marker.
        """
        categories = _native.normalize_categories(self.values, is_declared)
        return self.rename_values("" if category == "?" else category for category in categories)

    def parse_numbers(self) -> NDArray[np.float64]:
        """Return each row's value as a number with a decimal point."""
        numbers: NDArray[np.float64] = _native.parse_numbers(self.values, ".").take(self.codes)
        return numbers

    def count_values(self) -> NDArray[np.intp]:
        """Return the number of rows that have each of `values`."""
        return np.bincount(self.codes, minlength=len(self.values))

    def get_value(self, row_index: int) -> str:
        return self.values[int(self.codes[row_index])]

    def take(self, rows: Any) -> Self:
        """Select `rows`, which are indices, a mask or a slice. `values` is not changed."""
        return type(self)(self.codes[rows], self.values)

    def drop_unused_values(self) -> Self:
        """Return the column without the `values` that no row has."""
        used_codes, codes = np.unique(self.codes, return_inverse=True)
        return type(self)(codes, [self.values[code] for code in used_codes])

    def lookup_codes(self, categories: Sequence[str]) -> NDArray[np.intp]:
        """Return the index in `categories` of each row's exact value, or -1."""
        index_of_category = {category: index for index, category in enumerate(categories)}
        value_indices = np.array([index_of_category.get(v, -1) for v in self.values], np.intp)
        row_codes: NDArray[np.intp] = value_indices.take(self.codes)
        return row_codes

    def lookup_codes_normalized(self, categories: Sequence[str]) -> NDArray[np.intp]:
        """Return the index in `categories` of each row's value, or -1, as in `match_values`."""
        row_codes: NDArray[np.intp] = self.match_values(categories).take(self.codes)
        return row_codes

    def match_values(self, categories: Sequence[str]) -> NDArray[np.intp]:
        """Return the index in `categories` of each of `values`, or -1.

        A value without an exact match is matched by numeric value, letter case or truth value.
        """
        return np.array(_native.find_categories(categories, self.values), np.intp)


def _factorize(items: Iterable[Any]) -> tuple[NDArray[np.uint32], list[Any]]:
    """Return a code for each item, and the distinct items in order of first appearance."""
    code_of_item: dict[Any, int] = {}
    codes = (code_of_item.setdefault(item, len(code_of_item)) for item in items)
    return np.fromiter(codes, np.uint32), list(code_of_item)


def format_as_text(value: Any) -> str:
    """Return `value` as a text file would have it: 1.0 is "1", and a missing value is ""."""
    if isinstance(value, bytes):
        value = value.decode("latin-1")
    if (
        isinstance(value, float | np.floating)
        and abs(float(value)) < _MIN_EXPONENT_NOTATION
        and value == int(value)
    ):
        value = int(value)
    return "" if is_missing(value) else str(value).strip()
