"""Fits the encoding of a categorical column: indicators, or a target encoding for many values."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from itertools import pairwise
from os.path import commonprefix
from typing import NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray
from scipy.special import fdtrc

from ppcrs._columns.categorical import CategoricalColumn, parse_booleans
from ppcrs._columns.numeric_encoding import SIGNIFICANCE_LEVEL
from ppcrs._columns.type_inference import TypedColumns
from ppcrs._data.duplicates import find_duplicates
from ppcrs._native_types import AppearanceIds

# An embedding is stored in four bits for each dimension.
_MAX_LEVEL = 15
# The table sizes from which a category must occur in two rows, and in three, to be stored.
_PRIVACY_ROW_COUNTS = 100, 1000
_MAX_ONE_HOT_CLASSES = 8
# The number of folds for cross-fitting.
_FOLD_COUNT = 10
# The weight, in rows, that shrinks the embedding of unknown categories toward the overall mean.
_DEFAULT_SMOOTHING = 20
# The lower bound on the variance within categories, which is a divisor.
_MIN_VARIANCE = 1e-12
# A model file stores at most this many leading bytes of a category as a shared prefix.
_MAX_SHARED_PREFIX = 31


class CategoricalEncoding(NamedTuple):
    """The features of a categorical column. A column without `categories` is dropped."""

    categories: list[str]
    # The number of leading `categories` that have a 0-or-1 feature each.
    indicator_count: int = 0
    # The quantized embedding, flattened: one row for each category, and a last row for any other
    # value.
    levels: bytes = b""
    # The expected fraction of new rows whose category is unknown.
    unknown_rate: float = 1.0


@dataclass
class CategoryCounts:
    """The values of a column, and how often each occurs in the training rows."""

    column: CategoricalColumn

    def __post_init__(self) -> None:
        self.counts, self.row_count = self.column.count_values(), len(self.column.codes)
        # A rare value, such as an e-mail address, would identify its row in the model file.
        self.min_count = 1 + bisect_right(_PRIVACY_ROW_COUNTS, self.row_count)
        codes_by_frequency = np.argsort(-self.counts, kind="stable")
        # The codes of the values that a model may store, the most frequent first.
        self.storable_codes = codes_by_frequency[self.counts[codes_by_frequency] >= self.min_count]

    def make_encoding(
        self, stored_codes: NDArray[np.intp], indicator_count: int, levels: bytes = b""
    ) -> CategoricalEncoding:
        """Return the encoding whose categories are the values with `stored_codes`."""
        # A Good-Turing estimate: the rows whose value would be unknown without that row.
        is_known = np.zeros(len(self.counts), bool)
        is_known[stored_codes] = self.counts[stored_codes] > self.min_count
        unknown_rate = self.counts[~is_known].sum() / self.row_count
        categories = [self.column.values[code] for code in stored_codes]
        return CategoricalEncoding(categories, indicator_count, levels, float(unknown_rate))


class CategoricalFit(NamedTuple):
    """The encodings of a table's categorical columns, by column index."""

    encodings: dict[int, CategoricalEncoding]
    target_encodings: dict[int, TargetEncoding]
    # For each training row, its index among the distinct rows that the encodings were fitted on.
    distinct_indices: NDArray[np.intp] | slice
    # Whether any column was tested for a target encoding, whatever the result.
    uses_labels: bool


def fit_categories(
    columns: TypedColumns,
    appearance_ids: AppearanceIds | None,
    max_categories: int,
    max_bytes: float,
) -> CategoricalFit:
    """Fit an encoding for each categorical column of `columns`.

    A column with more than `max_categories` storable values is target-encoded if the class depends
    on it. The target-encoded columns have equal parts of `max_bytes`.
    """
    # Duplicate rows would make a rare category look frequent, and leak a label across the folds.
    table, distinct_indices = columns.to_array(), cast("NDArray[np.intp] | slice", slice(None))
    classes = np.zeros(len(table)) if appearance_ids is None else appearance_ids
    if duplicates := find_duplicates(table, classes):
        distinct_rows, distinct_indices = np.unique(duplicates.original_rows, return_inverse=True)
        columns = columns.take_rows(distinct_rows)
        appearance_ids = None if appearance_ids is None else appearance_ids[distinct_rows]
    encodings, target_encodings, uses_labels = {}, {}, False
    for index, column in columns.features.items():
        if isinstance(column, CategoricalColumn):
            counts = CategoryCounts(column)
            encodings[index] = _fit_indicators(counts, max_categories)
            if appearance_ids is not None and len(counts.storable_codes) > max_categories:
                uses_labels = True
                if target_encoding := TargetEncoding.fit(counts, appearance_ids):
                    target_encodings[index] = target_encoding
    for index, target_encoding in target_encodings.items():
        column_bytes = max_bytes / len(target_encodings)
        encodings[index] = target_encoding.make_encoding(max_categories, column_bytes)
    return CategoricalFit(encodings, target_encodings, distinct_indices, uses_labels)


def _fit_indicators(counts: CategoryCounts, max_categories: int) -> CategoricalEncoding:
    """Give each of the `max_categories` most frequent categories a 0-or-1 feature.

    A pair of booleans has a single feature, in which an unknown value lies halfway.
    """
    stored_codes = counts.storable_codes[:max_categories]
    truth_values = parse_booleans([counts.column.values[code] for code in stored_codes]).tolist()
    if sorted(truth_values) == [0, 1]:
        levels = [_MAX_LEVEL * round(value) for value in truth_values]
        return counts.make_encoding(stored_codes, 0, bytes([*levels, (_MAX_LEVEL + 1) // 2]))
    return counts.make_encoding(stored_codes, len(stored_codes))


@dataclass
class TargetEncoding:
    """Encodes a category as the mean of its rows' class vectors, shrunk toward the overall mean.

    Call `make_encoding` before `cross_fit`: it selects the categories and the quantization range.
    """

    counts: CategoryCounts
    # Each row's class vector minus the mean, of shape (n_rows, n_dimensions).
    targets: NDArray[np.float32]
    # The weight of the overall mean, in rows.
    smoothing: float

    @classmethod
    def fit(cls, counts: CategoryCounts, appearance_ids: AppearanceIds) -> Self | None:
        """Return the encoding, or None unless an analysis of variance finds a class dependence.

        `smoothing` is the estimated variance within categories over that of their true means.
        """
        class_count = int(appearance_ids.max()) + 1
        targets = _make_class_vectors(class_count)[appearance_ids]
        targets -= targets.mean(axis=0, dtype=np.float64)
        sizes, row_count = counts.counts[counts.counts > 0], counts.row_count
        sums = _sum_by_code(counts.column.codes, targets, len(counts.counts))[counts.counts > 0]
        # The sums of squares, degrees of freedom and mean squares, between and within categories.
        between_sum = float((sums**2 / sizes[:, None]).sum())
        within_sum = float(np.square(targets).sum(dtype=np.float64)) - between_sum
        between_df, within_df = len(sizes) - 1, row_count - len(sizes)
        between, within = between_sum / between_df, max(within_sum / within_df, _MIN_VARIANCE)
        dimension_count = min(class_count - 1, targets.shape[1])
        p_value = fdtrc(dimension_count * between_df, dimension_count * within_df, between / within)
        if not p_value < SIGNIFICANCE_LEVEL:
            return None
        typical_size = (row_count - (sizes.astype(np.float64) ** 2).sum() / row_count) / between_df
        return cls(counts, targets, within * typical_size / (between - within))

    def make_encoding(self, max_categories: int, max_bytes: float) -> CategoricalEncoding:
        """Return the encoding with the most informative categories that fit in about `max_bytes`.

        A category with at least `2 / max_categories` of the rows is always stored. It also has an
        indicator feature, so that it can interact with other columns.
        """
        counts, values = self.counts, self.counts.column.values
        storable_codes = counts.storable_codes
        embedding = self._compute_embedding(slice(None), storable_codes)
        is_frequent = counts.counts[storable_codes] * max_categories >= 2 * counts.row_count
        frequent_codes, optional_codes = storable_codes[is_frequent], storable_codes[~is_frequent]
        # The gain of a category is the squared error of giving its rows the default embedding.
        squared_errors = np.square(embedding[optional_codes] - embedding[-1]).sum(axis=1)
        gains = counts.counts[optional_codes] * squared_errors
        optional_codes = optional_codes[np.argsort(-gains, kind="stable")]

        def select_codes(n_optional: int) -> NDArray[np.intp]:
            # Sorted categories share prefixes, which the file stores once.
            selected = sorted(optional_codes[:n_optional].tolist(), key=values.__getitem__)
            return np.concatenate([frequent_codes, np.array(selected, np.intp)])

        def estimate_bytes(n_optional: int) -> float:
            names = [values[code].encode() for code in select_codes(n_optional)]
            prefixes = (commonprefix(pair) for pair in pairwise(names))  # noqa: RUF071
            shared_bytes = sum(min(len(prefix), _MAX_SHARED_PREFIX) for prefix in prefixes)
            overhead: float = 2 + self.targets.shape[1] / 2
            return sum(map(len, names)) - shared_bytes + len(names) * overhead

        n_optional = len(optional_codes)
        if math.isfinite(max_bytes):
            n_optional = bisect_right(range(1, n_optional + 1), max_bytes, key=estimate_bytes)
        stored_codes = self._stored_codes = select_codes(max(n_optional, 1))
        embedding = self._compute_embedding(slice(None), stored_codes)[[*stored_codes, -1]]
        self._minimum, self._range = embedding.min(axis=0), np.ptp(embedding, axis=0)
        return counts.make_encoding(
            stored_codes, len(frequent_codes), self._quantize(embedding).tobytes()
        )

    def cross_fit(self) -> NDArray[np.float64]:
        """Return each row's embedding, computed from the labels of the other folds only."""
        fold_ids = np.random.RandomState(0).permutation(len(self.targets)) % _FOLD_COUNT
        features = np.empty(self.targets.shape)
        for fold_id in range(_FOLD_COUNT):
            is_in_fold = fold_ids == fold_id
            embedding = self._compute_embedding(~is_in_fold, self._stored_codes)
            levels = self._quantize(embedding[self.counts.column.codes[is_in_fold]])
            features[is_in_fold] = levels / _MAX_LEVEL
        return features

    def _compute_embedding(
        self, rows: NDArray[np.bool_] | slice, stored_codes: NDArray[np.intp]
    ) -> NDArray[np.float64]:
        """Return the embedding of each value from the training `rows`, and last the default.

        A value that is not in `stored_codes`, or is too rare in `rows`, gets the default.
        """
        codes, value_count = self.counts.column.codes[rows], len(self.counts.counts)
        sizes = np.bincount(codes, minlength=value_count)
        sums = _sum_by_code(codes, self.targets[rows], value_count)
        is_rare = sizes < self.counts.min_count
        default = sums[is_rare].sum(axis=0) / (sizes[is_rare].sum() + _DEFAULT_SMOOTHING)
        embedding = np.tile(default, (value_count + 1, 1))
        stored_codes = stored_codes[~is_rare[stored_codes]]
        embedding[stored_codes] = sums[stored_codes] / (sizes[stored_codes, None] + self.smoothing)
        return embedding

    def _quantize(self, embedding: NDArray[np.float64]) -> NDArray[np.uint8]:
        scaled = (embedding - self._minimum) / np.where(self._range > 0, self._range, 1)
        return np.array(np.rint(scaled.clip(0, 1) * _MAX_LEVEL), np.uint8)


def _make_class_vectors(class_count: int) -> NDArray[np.float32]:
    """Return a vector for each class: one bit, one-hot, or for many an error-correcting code."""
    if class_count <= _MAX_ONE_HOT_CLASSES:
        return np.eye(class_count, 1 if class_count <= 2 else class_count, dtype=np.float32)
    bit_count = (class_count - 1).bit_length()
    bits = np.arange(class_count)[:, None] >> np.arange(bit_count) & 1
    random_bits = np.random.RandomState(0).randint(2, size=bits.shape)
    return np.hstack([bits, random_bits]).astype(np.float32)


def _sum_by_code(
    codes: NDArray[np.integer], targets: NDArray[np.float32], code_count: int
) -> NDArray[np.float64]:
    """Return the sum of the rows of `targets` that have each code."""
    return np.column_stack([np.bincount(codes, column, code_count) for column in targets.T])
