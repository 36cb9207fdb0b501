"""The transformer that fits the encoding of raw columns as numeric features."""

import math
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import TransformerMixin, clone
from sklearn.utils import Tags

from ppcrs import _native
from ppcrs._base.estimator import Estimator
from ppcrs._columns.array_reader import ArrayReader
from ppcrs._columns.categorical import CategoricalColumn
from ppcrs._columns.categorical_encoding import (
    CategoricalEncoding,
    CategoricalFit,
    fit_categories,
)
from ppcrs._columns.field_format import NUMBER, FieldFormat
from ppcrs._columns.frames import has_only_numeric_dtypes, is_frame
from ppcrs._columns.input_stage import InputStage
from ppcrs._columns.numeric_encoding import (
    SECONDS_PER_DAY,
    NumericEncoding,
    fit_numeric_encoding,
    round_fill_values,
)
from ppcrs._columns.type_inference import (
    DEFAULT_MAX_CATEGORIES,
    TypedColumns,
    describe_id_column,
    find_id_columns,
    infer_column_types,
    make_typed_array,
)
from ppcrs._data.training_set import read_labels
from ppcrs._native_types import AppearanceIds
from ppcrs._utils.param_validation import check_count, check_flag, check_integer
from ppcrs._utils.warnings import warn_unless_validating

# The layout of a model that was not trained on a file.
NO_LAYOUT = _native.FileLayout()


class ColumnEncoder(TransformerMixin, Estimator):
    """Encodes raw columns as features: numbers, money, dates, booleans and categories.

    As the first step of a pipeline, it lets any ppcrs classifier take raw columns, and
    :func:`ppcrs.save` makes it part of the model. :class:`ppcrs.CompactClassifier` has one built
    in.

    A missing number is replaced by the training median. Its column also has an indicator feature if
    missing values are frequent or depend on the label. A date is encoded as days and, where they
    vary, as its hour, weekday and month. A category is one-hot encoded. A non-numeric value in a
    column that is mostly numbers is an error.

    Parameters
    ----------
    max_categories : int, default=32
        The maximum number of one-hot features of a column. A column with more categories is
        target-encoded if ``y`` depends on it. Otherwise its most frequent categories are kept, and
        infrequent and unknown categories are encoded as all zeros.
    max_category_bytes : int or None, default=None
        The approximate size limit for the categories of all target-encoded columns in a model
        file. The categories that are most informative about ``y`` are kept.
    drop_ids : bool, default=True
        Whether to drop, with a warning, the columns of a data frame that look like row ids.
    ignore : list of int, default=()
        The indices of further columns to drop.

    Attributes
    ----------
    fills_ : ndarray of shape (n_features_in_,)
        The value that replaces a missing one in each column. It is 0 for a categorical column, and
        for a date it is the seconds since the earliest training date.
    categories_ : dict of int to list of str
        The stored categories, by column index. "" is the category of missing values, and a dropped
        column has an empty list. A category is not stored if it occurs in only one of 100 or more
        rows, or in only two of 1,000 or more.
    uses_labels_ : bool
        Whether the encoding depends on ``y``.

    Examples
    --------
    >>> import ppcrs
    >>> encoder = ppcrs.ColumnEncoder().fit([[1, "red"], [5, "red"], [9, "blue"]])
    >>> encoder.transform([["?", "blue"], [2, "green"]]).tolist()
    [[5.0, 0.0, 1.0], [2.0, 0.0, 0.0]]
    """

    def __init__(
        self,
        max_categories: int = DEFAULT_MAX_CATEGORIES,
        *,
        max_category_bytes: int | None = None,
        drop_ids: bool = True,
        ignore: Collection[int] = (),
    ) -> None:
        self.max_categories = max_categories
        self.max_category_bytes = max_category_bytes
        self.drop_ids = drop_ids
        self.ignore = ignore

    def fit(self, X: Any, y: Any = None) -> Self:
        """Infer the type of each column, and fit its encoding.

        Parameters
        ----------
        X : {array-like, dataframe} of shape (n_samples, n_features)
            The raw columns, which may hold numbers, text, dates and missing values.
        y : array-like of shape (n_samples,), default=None
            The class labels, for target encodings and missing indicators. A target that is not
            class labels is ignored.

        Returns
        -------
        self : ColumnEncoder
            The fitted encoder.

        Raises
        ------
        ValueError
            If a value is invalid for the type of its column, or if no column gives a feature.
        """
        self._fit(X, y, None)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> NDArray[np.float64]:
        """Fit the encoder, and return the features of the training rows.

        A target encoding is cross-fitted here, so that no row's features depend on its own label.
        The result then differs from ``fit(X, y).transform(X)``.

        Parameters
        ----------
        X : {array-like, dataframe} of shape (n_samples, n_features)
            The raw columns, which may hold numbers, text, dates and missing values.
        y : array-like of shape (n_samples,), default=None
            The class labels, as in :meth:`fit`.

        Returns
        -------
        features : ndarray of shape (n_samples, n_features_out)
            The features, in the order of their columns.
        """
        return self._encode_training_rows(self._fit(X, y, None), self._parse_raw_table(X))

    def transform(self, X: Any) -> NDArray[np.float64]:
        """Encode raw columns as features.

        Parameters
        ----------
        X : {array-like, dataframe} of shape (n_samples, n_features)
            Rows with the columns that were passed to :meth:`fit`.

        Returns
        -------
        features : ndarray of shape (n_samples, n_features_out)
            The features, in the order of their columns.

        Raises
        ------
        ValueError
            If a value is invalid for the type of its column.
        """
        table = self._validate_predict_input(X)
        return self._input_stage.columns.encode(table)

    def _fit(self, X: Any, y: Any, row_indices: NDArray[np.intp] | None) -> CategoricalFit:
        """Fit the encodings on `row_indices`, or on all the rows if that is None.

        The column types are always inferred from all the rows. The result is the argument for
        `_encode_training_rows`.
        """
        max_categories = check_count("max_categories", self.max_categories)
        max_bytes = math.inf
        if self.max_category_bytes is not None:
            max_bytes = check_count("max_category_bytes", self.max_category_bytes, 0)
        drop_ids = check_flag("drop_ids", self.drop_ids)
        reader, columns, dropped_indices = infer_columns(X, drop_ids, warns=row_indices is None)
        n_columns = len(reader.column_names)
        dropped_indices += [check_integer("ignore", i, 0, n_columns - 1) for i in self.ignore]
        columns = columns.drop_columns(dropped_indices)
        columns = columns if row_indices is None else columns.take_rows(row_indices)
        get_appearance_ids = _make_appearance_ids_getter(y, reader.table.shape[0], row_indices)
        numeric_fits = {
            index: fit_numeric_encoding(
                column, columns.formats.get(index, NUMBER), get_appearance_ids
            )
            for index, column in columns.features.items()
            if not isinstance(column, CategoricalColumn)
        }
        # The cache is filled only if a numeric column asked for the labels.
        uses_labels = y is not None and bool(get_appearance_ids.cache_info().currsize)
        encodings: dict[int, NumericEncoding | CategoricalEncoding] = {
            index: fit.encoding
            for index, fit in numeric_fits.items()
            if fit.encoding != NumericEncoding()
        }
        encodings |= dict.fromkeys(dropped_indices, CategoricalEncoding([]))
        categorical_fit = CategoricalFit({}, {}, slice(None), False)
        if len(numeric_fits) < len(columns.features):
            categorical_fit = fit_categories(
                columns, get_appearance_ids(), max_categories, max_bytes
            )
            encodings |= categorical_fit.encodings
        if not numeric_fits and not any(
            encoding.categories for encoding in categorical_fit.encodings.values()
        ):
            raise ValueError("X has no usable column: each is ignored, or has only rare values")

        fill_values = np.zeros(n_columns)
        fill_values[list(numeric_fits)] = round_fill_values(list(numeric_fits.values()))
        native_columns = _native.Columns.from_encodings(
            fill_values.tolist(), dict(sorted(encodings.items())), reader.na_values
        )
        self._set_feature_names(X)
        self._input_stage = InputStage(native_columns)
        self.fills_, self.categories_ = fill_values, native_columns.categories
        self._calendars = {index: fit.encoding.calendar for index, fit in numeric_fits.items()}
        self.uses_labels_ = uses_labels or categorical_fit.uses_labels
        return categorical_fit

    def _encode_training_rows(
        self, categorical_fit: CategoricalFit, table: NDArray[Any]
    ) -> NDArray[np.float64]:
        """Return the features of the parsed training `table`, with cross-fitted embeddings."""
        columns = self._input_stage.columns
        features, feature_ends = columns.encode(table), np.cumsum(columns.feature_counts)
        for index, target_encoding in categorical_fit.target_encodings.items():
            embedding = target_encoding.cross_fit()[categorical_fit.distinct_indices]
            # The embedding follows the column's indicator features.
            features[:, feature_ends[index] - embedding.shape[1] : feature_ends[index]] = embedding
        return features

    def _fit_transform_or_passthrough(self, X: Any, y: Any) -> Any:
        """Do as `fit_transform`, but return the array or frame itself if it needs no encoding.

        That is so for a numeric table with no missing value and no dropped column. It then keeps
        its data type, and is not copied.
        """
        categorical_fit, table = self._fit(X, y, None), self._parse_raw_table(X)
        columns = self._input_stage.columns
        has_default_encodings = not columns.encoded_indices and not columns.na_values
        raw_table = ArrayReader(X).table
        if (
            has_default_encodings
            and has_only_numeric_dtypes(raw_table)
            and not np.isnan(table).any()
        ):
            return raw_table
        return self._encode_training_rows(categorical_fit, table)

    def _encode_split(
        self, X: Any, y: Any, train_indices: NDArray[np.intp], test_indices: NDArray[np.intp]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the training and test features, from a clone that is fitted on `train_indices`."""
        encoder = clone(self)
        categorical_fit, table = encoder._fit(X, y, train_indices), encoder._parse_raw_table(X)
        train_features = encoder._encode_training_rows(categorical_fit, table[train_indices])
        return train_features, encoder._input_stage.columns.encode(table[test_indices])

    def _parse_raw_table(self, X: Any) -> NDArray[Any]:
        """Parse `X`, which must have the training columns, to one number for each value.

        A category becomes its index and a date its seconds, and a missing number stays NaN. Column
        names are not checked, and unknown categories give no warning.
        """
        return self._input_stage.parse(X, warns=False)

    def _transform_unchecked(self, X: Any) -> NDArray[np.float64]:
        """Do as `transform`, for an `X` that is known to have the training columns.

        Column names are not checked, and unknown categories give no warning.
        """
        return self._input_stage.columns.encode(self._parse_raw_table(X))

    def _as_table(self, X: Any) -> NDArray[Any]:
        return self._input_stage.parse(X)

    def _prepend_to_model(
        self, core: _native.Model, layout: _native.FileLayout = NO_LAYOUT
    ) -> _native.Model:
        """Return a model that encodes raw columns as this encoder does, and predicts as `core`.

        `core` was fitted on this encoder's features. `layout` records the label column and the
        unused columns of the training file, for `ppcrs predict`.
        """
        feature_names = list(getattr(self, "feature_names_in_", ()))
        return core.with_column_encoder(self._input_stage.columns, layout, feature_names)

    def _decode_features(self, features: NDArray[Any]) -> list[Any]:
        """Invert the encoding approximately: return one typed array for each input column.

        `features` may be generated prototypes. A mixture of categories becomes the category with
        the nearest features, and a dropped column is filled with "".
        """
        from scipy.spatial import KDTree

        columns, decoded_columns = self._input_stage.columns, []
        feature_ends = np.cumsum(columns.feature_counts)
        for index, column_features in enumerate(np.split(features, feature_ends[:-1], axis=1)):
            if categories := self.categories_.get(index):
                table = np.zeros((len(categories), len(feature_ends)))
                table[:, index] = np.arange(len(categories))
                start, end = feature_ends[index] - column_features.shape[1], feature_ends[index]
                nearest = KDTree(columns.encode(table)[:, start:end]).query(column_features)[1]
                decoded_columns.append(np.array(categories, object)[nearest])
            elif categories is not None:
                decoded_columns.append(np.full(len(features), ""))
            else:
                values = column_features[:, 0]
                if calendar := self._calendars[index]:
                    values = calendar.start + np.rint(values * SECONDS_PER_DAY)
                field_format = FieldFormat.from_parser(columns.make_parser(index))
                decoded_columns.append(make_typed_array(values, field_format))
        return decoded_columns

    def __sklearn_tags__(self) -> Tags:
        return allow_raw_input(super().__sklearn_tags__())


class InferredColumns(NamedTuple):
    """The result of type inference on a table in memory."""

    reader: ArrayReader
    # Every column, including those at `id_indices`.
    columns: TypedColumns
    id_indices: list[int]


def infer_columns(X: Any, drop_ids: bool, warns: bool = True) -> InferredColumns:
    """Infer the column types of `X`.

    Id columns are detected only with `drop_ids`, and only in a data frame. With `warns`, each gives
    a warning.
    """
    reader = ArrayReader(X)
    reader.read_column_types()
    column_indices = range(len(reader.column_names))
    columns = infer_column_types(reader, column_indices, reader.read_columns(column_indices, []))
    id_indices = find_id_columns(reader, columns) if drop_ids and is_frame(reader.table) else []
    for index in id_indices if warns else ():
        message = describe_id_column(reader, index, columns.features[index])
        warn_unless_validating(message, stacklevel=4)
    return InferredColumns(reader, columns, id_indices)


def allow_raw_input(tags: Tags) -> Tags:
    """Declare in scikit-learn's `tags` that an estimator accepts missing values and categories."""
    tags.input_tags.allow_nan = tags.input_tags.categorical = True
    return tags


def _make_appearance_ids_getter(
    y: Any, row_count: int, row_indices: NDArray[np.intp] | None
) -> Any:
    """Return a cached `AppearanceIdsGetter`, so that `y` is read only if a column needs it.

    With `row_indices`, the classes are numbered by their first appearance among those rows.
    """

    def get_appearance_ids() -> AppearanceIds | None:
        # A pipeline may pass a target that is not class labels.
        with suppress(ValueError):
            appearance_ids = read_labels(y, row_count).appearance_ids
            if row_indices is None:
                return appearance_ids
            return read_labels(appearance_ids[row_indices], len(row_indices)).appearance_ids
        return None

    return cache(get_appearance_ids)
