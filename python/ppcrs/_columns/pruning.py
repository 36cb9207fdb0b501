"""Shrinks a fitted input stage to the columns and categories that a predictor uses."""

from dataclasses import dataclass
from functools import cached_property
from os.path import commonprefix
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._columns.encoder import NO_LAYOUT, ColumnEncoder
from ppcrs._native_types import AffineStep

# A rounded fill value is stored in four bits.
_MAX_FILL_LEVEL = 15
# The maximum rounding error of a fill value, relative to the training range of its column.
_MAX_FILL_ERROR = 1 / 16
# A numeric column accepts spellings such as "yes" only if it has one of these fill values.
_BOOLEAN_FILL_VALUES = 0.0, 0.5, 1.0
_ROWS_PER_BLOCK = 1024
# The longest prefix that a column name and a category can share with the previous one in a file.
_MAX_NAME_PREFIX, _MAX_CATEGORY_PREFIX = 63, 31
# The approximate size of a column's entry in the `CENC` section by the kind of its parser, without
# its unit, pattern, categories and embedding.
_HEADER_BYTES = {"number": 3, "duration": 3, "amount": 5, "date": 14, "category": 6, "ignored": 6}


@dataclass(frozen=True, eq=False)
class PrunedInput:
    """An input stage that outputs a subset of the features of a `ColumnEncoder`."""

    # The ascending indices of its outputs among the encoder's features.
    feature_indices: NDArray[np.intp]
    _columns: _native.Columns
    # The index in the training table of each of `_columns`, and the width of that table.
    _column_indices: list[int]
    _table_width: int
    # The names of all the columns of the training table, or an empty list.
    _table_names: list[str]
    _layout: _native.FileLayout

    def prepend_to_model(self, core: _native.Model) -> _native.Model:
        """Return a model for raw columns, given a `core` that takes exactly `feature_indices`."""
        indices, names = self._column_indices, self._table_names
        if len(indices) == self._table_width:
            return core.with_column_encoder(self._columns, self._layout, names)
        selected_names = [names[index] for index in indices] if names else []
        model = core.with_column_encoder(self._columns, NO_LAYOUT, selected_names)
        return model.with_column_selection(self._table_width, indices, self._layout)


class InputPruner:
    """Builds smaller versions of the input stage of the fitted `encoder`.

    `X` is the raw training table. It is parsed at most once, by the first call of `prune` that
    needs its statistics, and must not be modified before that. `layout` describes its file.
    """

    def __init__(self, encoder: ColumnEncoder, X: Any, layout: _native.FileLayout) -> None:
        self._encoder, self._X, self._layout = encoder, X, layout
        self._columns = columns = encoder._input_stage.columns
        self._names: list[str] = list(getattr(encoder, "feature_names_in_", ()))
        self._fill_values, self._categories = np.array(columns.fill_values), columns.categories
        self._is_categorical = np.zeros(len(self._fill_values), bool)
        self._is_categorical[list(self._categories)] = True
        # The column index of each output feature of `encoder`.
        self.column_of_feature: NDArray[np.intp] = np.repeat(
            np.arange(len(self._fill_values)), columns.feature_counts
        )
        # The approximate file bytes that dropping only a feature saves, and the further bytes that
        # dropping a column saves once none of its features is used.
        self.feature_bytes, self.column_bytes = self._estimate_bytes()

    def prune(
        self,
        is_used: NDArray[np.bool_],
        *,
        drops_columns: bool,
        drops_categories: bool,
        rounds_fill_values: bool,
    ) -> PrunedInput:
        """Return an input stage that outputs at least the features for which `is_used` is true.

        `drops_columns` removes the columns that have no used feature. `drops_categories` removes
        the unused features of categorical columns, and the categories that no used feature depends
        on. Neither changes the value of an output for any input.

        `rounds_fill_values` rounds the fill values to 16 equally spaced levels. It has no effect if
        that saves no space, moves a value by over 1/16 of the training range of its column, or
        moves the value of a column of zeros and ones. For a column with missing cells, the limit is
        1/16 of its interquartile range.
        """
        if is_used.shape != self.column_of_feature.shape or not is_used.any():
            raise ValueError(
                f"is_used must have shape {self.column_of_feature.shape} and a true element, but "
                f"has shape {is_used.shape} and {np.count_nonzero(is_used)} true elements"
            )
        columns, is_output = self._columns, np.ones(len(is_used), bool)
        column_indices = np.arange(table_width := len(self._fill_values))
        if drops_categories and self._categories:
            columns = columns.drop_categorical_features(is_used.tolist(), self._frequencies)
            is_output &= is_used | ~self._is_categorical[self.column_of_feature]
        if drops_columns:
            is_kept = np.zeros(table_width, bool)
            is_kept[self.column_of_feature[is_used]] = True
            column_indices = np.flatnonzero(is_kept)
            columns = columns.select_columns(column_indices.tolist())
            is_output &= is_kept[self.column_of_feature]
        if rounds_fill_values:
            columns = self._round_fill_values(columns, column_indices)
        return PrunedInput(
            np.flatnonzero(is_output),
            columns,
            column_indices.tolist(),
            table_width,
            self._names,
            self._layout,
        )

    def _round_fill_values(
        self, columns: _native.Columns, column_indices: NDArray[np.intp]
    ) -> _native.Columns:
        """Round the fill values of `columns`, the encoder's `column_indices`, if that is valid."""
        fill_values = self._fill_values[column_indices]
        numeric_values = fill_values[~self._is_categorical[column_indices]]
        if not len(numeric_values):
            return columns
        low, high = float(numeric_values.min()), float(numeric_values.max())
        step = (high - low) / _MAX_FILL_LEVEL
        # Only the origin is sure to be exact, and a constant column at either end must not move.
        for origin, signed_step in (low, step), (high, -step):
            if (rounded := columns.round_fill_values(origin, signed_step)) is None:
                break
            errors = abs(np.array(rounded.fill_values) - fill_values)
            if (errors <= self._max_fill_errors[column_indices]).all():
                return rounded
        return columns

    @cached_property
    def _table(self) -> NDArray[Any]:
        """The parsed training table. An all-numeric array is not copied."""
        return self._encoder._parse_raw_table(self._X)

    @cached_property
    def _frequencies(self) -> dict[int, list[float]]:
        """The fraction of the training rows that have each category, by column index."""
        frequencies = {}
        for index, categories in self._categories.items():
            codes = self._table[:, index]
            counts = np.bincount(codes[codes >= 0].astype(np.intp), minlength=len(categories))
            frequencies[index] = (counts / len(codes)).tolist()
        return frequencies

    @cached_property
    def _max_fill_errors(self) -> NDArray[np.float64]:
        """The distance by which the fill value of each column may move."""
        table = self._table
        # The bounds are scaled first, so that their difference cannot overflow.
        minima = np.fmin.reduce(table, axis=0).astype(np.float64) * _MAX_FILL_ERROR
        maxima = np.fmax.reduce(table, axis=0).astype(np.float64) * _MAX_FILL_ERROR
        max_errors: NDArray[np.float64] = np.nan_to_num(maxima - minima)
        # The model was trained on the exact fill value of a column that has missing cells.
        for index in np.flatnonzero(np.isnan(np.minimum.reduce(table, axis=0)) & (max_errors > 0)):
            lower, upper = np.nanquantile(table[:, index] * _MAX_FILL_ERROR, [0.25, 0.75])
            max_errors[index] = upper - lower
        binary_indices = np.flatnonzero(np.isin(self._fill_values, _BOOLEAN_FILL_VALUES))
        for start in range(0, len(table), _ROWS_PER_BLOCK):
            block = table[start : start + _ROWS_PER_BLOCK, binary_indices]
            is_binary = ((block == 0) | (block == 1) | np.isnan(block)).all(axis=0)
            binary_indices = binary_indices[is_binary]
        max_errors[binary_indices] = 0
        return max_errors

    def _estimate_bytes(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return `feature_bytes` and `column_bytes`."""
        columns, is_numeric = self._columns, ~self._is_categorical
        feature_bytes = np.zeros(len(self.column_of_feature))
        column_bytes = is_numeric * _estimate_fill_bytes(self._fill_values[is_numeric])
        if self._names:
            column_bytes += _estimate_name_bytes(self._names, _MAX_NAME_PREFIX)
        for index in columns.encoded_indices:
            parser = columns.make_parser(index)
            column_bytes[index] += _HEADER_BYTES[parser.kind]
            if is_numeric[index]:
                column_bytes[index] += len((parser.format.unit + parser.format.pattern).encode())

        # A category that an earlier column has is stored as a back-reference of about one byte.
        distinct_names = list(
            dict.fromkeys(name for names in self._categories.values() for name in names)
        )
        distinct_bytes = _estimate_name_bytes(distinct_names, _MAX_CATEGORY_PREFIX)
        first_use_bytes = dict(zip(distinct_names, distinct_bytes, strict=True))
        feature_counts, indicator_counts = columns.feature_counts, columns.indicator_counts
        feature_starts = np.cumsum(feature_counts) - feature_counts
        for index, categories in self._categories.items():
            name_bytes = [first_use_bytes.pop(name, 1) for name in categories]
            if dimension_count := feature_counts[index] - indicator_counts[index]:
                # The embedding needs every name, including those that have an indicator.
                column_bytes[index] += sum(name_bytes) + (len(categories) + 1) * dimension_count / 2
            else:
                start = feature_starts[index]
                feature_bytes[start : start + len(categories)] = name_bytes
        return feature_bytes, column_bytes


def _estimate_fill_bytes(fill_values: NDArray[np.float64]) -> float:
    """Return the size of each of `fill_values` in the narrowest exact storage type."""
    with np.errstate(over="ignore"):
        if len(fill_values) and not (fill_values % 1).any() and (span := np.ptp(fill_values)) < 256:
            return 0.5 if span < 16 else 1.0
        return 4.0 if (fill_values.astype(np.float32) == fill_values).all() else 8.0


def _estimate_name_bytes(names: list[str], max_prefix: int) -> list[int]:
    """Return the size of each of `names`, if it shares a prefix with the previous one."""
    sizes, previous = [], b""
    for name in map(str.encode, names):
        prefix = commonprefix([previous, name])  # noqa: RUF071
        # The prefix and the suffix each have a length of about one byte.
        sizes.append(2 + len(name) - min(len(prefix), max_prefix))
        previous = name
    return sizes


def prepend_encoder(encoder: ColumnEncoder, core: _native.Model) -> _native.Model:
    """Do as `encoder._prepend_to_model`, for a `core` that may have a column selection.

    That selection is among the features of `encoder`, but a model file can select only raw columns.
    The encoder therefore loses the other features, and a projection removes those that it must
    keep, such as the unused parts of a date.
    """
    if (selected_indices := core.selected_indices) is None:
        return encoder._prepend_to_model(core)
    pruner = InputPruner(encoder, None, NO_LAYOUT)
    if (feature_count := len(pruner.column_of_feature)) != core.table_width:
        raise ValueError(
            f"the ColumnEncoder outputs {feature_count} features, but the classifier was fitted on "
            f"{core.table_width}"
        )
    # Without the training table there are no frequencies, so no category name is dropped.
    pruner._frequencies = {}
    is_used = np.zeros(feature_count, bool)
    is_used[selected_indices] = True
    pruned = pruner.prune(
        is_used, drops_columns=True, drops_categories=True, rounds_fill_values=False
    )
    if len(pruned.feature_indices) > len(selected_indices):
        matrix = np.equal.outer(pruned.feature_indices, selected_indices).astype(np.float64)
        core = core.with_input_transform(
            len(matrix), [AffineStep("project", matrix.ravel().tolist())], []
        )
    return pruned.prepend_to_model(core)
