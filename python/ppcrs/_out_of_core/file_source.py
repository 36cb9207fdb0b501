"""Fits a classifier on a file that may be larger than memory, by reading it once for each pass."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.metrics import check_scoring

from ppcrs._columns.encoder import ColumnEncoder
from ppcrs._columns.input_stage import FeatureParser
from ppcrs._columns.raw_duplicates import find_raw_duplicates
from ppcrs._columns.reader import BatchParser, RecordBatch
from ppcrs._columns.time_order import find_time_order
from ppcrs._data.duplicates import drop_duplicates, isin_rows
from ppcrs._data.sampling import isin_sorted
from ppcrs._data.splits import select_strided_holdout
from ppcrs._data.training_set import read_labels
from ppcrs._io.formats import open_for_passes
from ppcrs._io.label_column import MISSING_LABELS, make_label_array
from ppcrs._io.options import ReadOptions
from ppcrs._io.read_table import describe_unlabeled_rows, read_labeled_table
from ppcrs._io.sampled_reader import SampledReader
from ppcrs._out_of_core.executor import PartitionedData
from ppcrs._out_of_core.fit import fit_out_of_core
from ppcrs._out_of_core.learned import fit_learned
from ppcrs._out_of_core.protocols import SupportsCompactSearch
from ppcrs._out_of_core.scan import DatasetScanner
from ppcrs._pipeline.training import (
    MAX_HOLDOUT_ROWS,
    Score,
    prepend_column_encoder,
    score_by_refitting,
    score_model,
)
from ppcrs.classifiers.compact import CompactClassifier
from ppcrs.classifiers.compact._input_stage import InputStageBuilder
from ppcrs.classifiers.learned import LearnedPrototypeClassifier
from ppcrs.model import Model

# The blocks of the file are concatenated until a partition has this many feature values.
_MIN_PARTITION_VALUES = 1 << 21


class _EncodedBlock(NamedTuple):
    """The encoded features and labels of one block of the file."""

    table: NDArray[Any]
    # For each row, an index into the file's distinct labels, or a negative number if it has none.
    label_codes: NDArray[np.intp]


class OutOfCoreSource(PartitionedData):
    """The labeled rows of the file at `path`, as partitions of encoded features.

    The constructor reads a sample of the rows, from which the column types and the encoder are
    fitted. If `use_holdout` is true, some rows of the sample are held out for `score_model`, and
    the model is never trained on them or on their duplicates. A file that is sorted by a timestamp
    holds out no rows, and is scored by forward folds on the sample instead.

    Attributes
    ----------
    table : LabeledTable
        The sample, including the held-out rows. Its index holds the row indices in the file.
    n_rows : int
        The number of labeled rows in the file.
    classes : list
        The sorted labels of the file.
    """

    def __init__(self, path: str, options: ReadOptions, use_holdout: bool, seed: int) -> None:
        # Each `next` opens a reader for one more pass.
        self._readers = open_for_passes(path, options)
        sample_reader = SampledReader(self._readers, options)
        self._normalize_labels = sample_reader.normalize_labels
        X, y, layout, notes = table = read_labeled_table(sample_reader, options)
        assert layout.label_index is not None
        self._layout, self._label_index = layout, layout.label_index
        non_feature_indices = {layout.label_index, *layout.unused_indices}
        n_columns = len(sample_reader.column_names)
        self._feature_indices = [
            index for index in range(n_columns) if index not in non_feature_indices
        ]

        # The distinct labels of the file: as text, and with the type that the model predicts.
        label_counts = sample_reader.label_counts
        self._label_texts = [label for label in label_counts if label not in MISSING_LABELS]
        self._label_values = make_label_array(self._label_texts)
        n_rows = sum(label_counts[label] for label in self._label_texts)
        y = y.astype(str).map(dict(zip(self._label_texts, self._label_values, strict=True)))

        class_ids = read_labels(y, len(y)).class_ids
        self._uses_forward_folds = use_holdout and find_time_order(X, class_ids) is not None
        self._seed, self._is_held_out = seed, np.zeros(len(y), bool)
        duplicates = None
        if use_holdout and not self._uses_forward_folds:
            duplicates = find_raw_duplicates(X, class_ids, drop_ids=False)
            self._is_held_out = select_strided_holdout(
                y.index.isin(sample_reader.first_rows_per_class), duplicates, MAX_HOLDOUT_ROWS
            )
        test_indices = drop_duplicates(np.flatnonzero(self._is_held_out), duplicates)
        self._X_test, self._y_test = X.take(test_indices), y.take(test_indices)
        self._has_duplicates = duplicates is not None

        # `fit_model` fits the encoder before any pass iterates over the partitions. If the encoder
        # uses the labels, it also stores the cross-fitted features of the sample's training rows.
        self._encoder = ColumnEncoder(drop_ids=False)
        self._cross_fitted_features: NDArray[Any] | None = None

        notes += describe_unlabeled_rows(sample_reader.n_source_rows - n_rows)
        self.table = table._replace(y=y)
        self.n_rows, self.classes = n_rows, sorted(self._label_values.tolist())

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        """Read the file, and yield the encoded features and the labels of its training rows."""
        reader, columns = next(self._readers), self._encoder._input_stage.columns
        reader.detect_decimal(self._feature_indices)
        parser = FeatureParser(reader, self._feature_indices, columns)
        parser.adapt_to_sample(next(reader.iter_blocks()))

        def encode_block(parse_block: BatchParser) -> tuple[RecordBatch, _EncodedBlock]:
            batch = parser.parse(parse_block, [self._label_index])
            table = columns.encode(batch.numeric_values)
            label_column = self._normalize_labels(batch.text_columns[0])
            return batch, _EncodedBlock(table, label_column.lookup_codes(self._label_texts))

        test_indices = self._X_test.index.to_numpy()
        # The duplicates of a held-out row may be anywhere in the file.
        has_duplicates = self._has_duplicates and len(test_indices) > 0
        test_values = self._encoder._parse_raw_table(self._X_test) if has_duplicates else None
        sample_indices = self.table.X.index.to_numpy()[~self._is_held_out]
        first_row_index, tables, label_arrays = 0, [], []
        for batch, (table, label_codes) in reader.map_blocks(encode_block):
            row_indices = first_row_index + np.arange(len(table))
            is_training = (label_codes >= 0) & ~isin_sorted(row_indices, test_indices)
            if test_values is not None:
                is_training &= ~isin_rows(batch.numeric_values, test_values)
            if self._cross_fitted_features is not None:
                # The encoder was fitted on these rows' labels, which its output would leak.
                is_in_sample = isin_sorted(row_indices, sample_indices)
                table[is_in_sample] = self._cross_fitted_features[
                    sample_indices.searchsorted(row_indices[is_in_sample])
                ]
            first_row_index += len(table)
            tables.append(table[is_training])
            label_arrays.append(self._label_values[label_codes[is_training]])
            if sum(block.size for block in tables) >= _MIN_PARTITION_VALUES:
                yield np.concatenate(tables), np.concatenate(label_arrays)
                tables, label_arrays = [], []
        if tables:
            yield np.concatenate(tables), np.concatenate(label_arrays)

    def fit_model(self, classifier: Any) -> Model:
        """Fit a clone of `classifier`, and return a model that takes the file's raw columns.

        A `CompactClassifier` searches on the sample. If it selects learned prototypes, they are
        trained further on the file. That model is returned unless it is too large or scores lower.
        """
        X, y = self.table.X[~self._is_held_out], self.table.y[~self._is_held_out]
        if not isinstance(classifier, CompactClassifier):
            self._fit_encoder(X, y)
            fitted = fit_out_of_core(clone(classifier), self)
            return prepend_column_encoder(fitted, self._encoder, self._layout)
        search: SupportsCompactSearch = clone(classifier)
        search._fit_with_encoder(X, y, None, self._encoder, self._layout)
        search._warn_on_accuracy_shortfall()
        if not isinstance(sample_classifier := search.best_estimator_, LearnedPrototypeClassifier):
            return search.model_
        self._fit_encoder(X, y)
        file_classifier = clone(sample_classifier)
        fit_learned(file_classifier, DatasetScanner.from_data(self), sample_classifier)
        input_stage = InputStageBuilder(self._encoder, X, self._layout)
        model = Model(input_stage.build(file_classifier, search.model_.nbytes), classifier.n_jobs)
        is_too_large = model.nbytes > (search.max_bytes or np.inf)
        if is_too_large or _is_worse_than_sample_model(file_classifier, search, X, y):
            return search.model_
        return model

    def _fit_encoder(self, X: Any, y: Any) -> None:
        """Fit the encoder, which the partitions pass through, on the sample `X` and `y`."""
        features = self._encoder._fit_transform_or_passthrough(X, y)
        self._cross_fitted_features = np.asarray(features) if self._encoder.uses_labels_ else None

    def score_model(self, classifier: Any, model: Model) -> Score | None:
        """Score `model` on the held-out rows, or return None if there are none.

        For a file in time order, clones of `classifier` are scored on forward folds instead.
        """
        if self._uses_forward_folds:
            return score_by_refitting(classifier, self.table, self._seed)
        return score_model(model, self._X_test, self._y_test) if self._is_held_out.any() else None


def _is_worse_than_sample_model(
    classifier: Any, search: SupportsCompactSearch, X: Any, y: Any
) -> bool:
    """Return whether `classifier` scores lower on the sample `X` and `y` than `search`'s model.

    That model was trained on the sample, so its score there is optimistic. `classifier` therefore
    counts as worse only if it also scores below that model's validation score.
    """
    scorer = check_scoring(classifier, search.scoring)
    table = search.encoder_._transform_unchecked(X)
    validation_scores = search.search_results_.query("chosen")["score"].tolist()
    threshold = min([scorer(search.best_estimator_, table, y), *validation_scores])
    return bool(scorer(classifier, table, y) < threshold)
