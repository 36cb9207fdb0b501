"""Reads a sample of the rows of a file that may be larger than memory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ppcrs._columns.categorical import CategoricalColumn
from ppcrs._columns.reader import RecordBatch, TableReader
from ppcrs._data.class_stats import N_FIRST_ROWS_PER_CLASS, select_first_per_class
from ppcrs._data.sampling import get_sample_mask, get_sample_size
from ppcrs._io.label_column import (
    MISSING_LABELS,
    check_class_count,
    has_verbatim_labels,
    rename_labels,
    resolve_spellings,
)
from ppcrs._io.options import ReadOptions
from ppcrs._io.read_table import select_columns
from ppcrs._native import MAX_CLASSES

# The limit on the length of `first_rows_per_class`, for a file with very many classes.
_MAX_FIRST_ROWS = 1 << 16


class SampledReader(TableReader):
    """Reads a hash sample of a file's rows, together with the first rows of each class.

    `passes` yields a reader of the entire file for each pass. The constructor makes one pass, and
    each call of `read_columns` another. `iter_blocks` is not supported.

    `label_counts` has the row count of each label in the entire file, including `MISSING_LABELS`.
    `first_rows_per_class` has the ascending indices of the rows that are always in the sample.
    """

    def __init__(self, passes: Iterator[TableReader], options: ReadOptions) -> None:
        self._passes, reader = passes, next(passes)
        super().__init__(reader.source, reader.column_names, reader.option_style)
        self.label_index, self.unused_indices = reader.label_index, reader.unused_indices
        self.first_line_number, self.notes = reader.first_line_number, reader.notes
        self.describe_non_numeric = reader.describe_non_numeric  # type: ignore[method-assign]
        self.copy_column_types(reader)
        label_index = select_columns(reader, options).label_index
        self.label_counts, first_rows = Counter[str](), list[int]()
        for batch, _ in reader.map_blocks(
            lambda parse_block: (parse_block([], [label_index]), None)
        ):
            (labels,) = batch.text_columns
            if len(labels.codes) and len(first_rows) < _MAX_FIRST_ROWS:
                n_seen = np.array([self.label_counts[label] for label in labels.values])
                n_needed = (N_FIRST_ROWS_PER_CLASS - n_seen).clip(0)
                block_rows = select_first_per_class(labels.codes, n_needed)
                first_rows += (self.n_source_rows + block_rows).tolist()
            block_counts = zip(labels.values, labels.count_values().tolist(), strict=True)
            self.label_counts.update(dict(block_counts))
            self.n_source_rows += len(labels.codes)
            if len(self.label_counts) > MAX_CLASSES:
                hint = self.option_style.render("choose the label with --label")
                raise ValueError(
                    f"{reader.describe_column(label_index)} has over {MAX_CLASSES:,} values: {hint}"
                )
        self.first_rows_per_class = np.array(first_rows[:_MAX_FIRST_ROWS], np.intp)
        # `self.label_index` is what the file format declares, which may be None or another column.
        self._selected_label_index, self._renames = label_index, dict[str, str]()
        if not has_verbatim_labels(reader, label_index, options):
            self._renames = resolve_spellings(reader, label_index, self.label_counts)
            for spelling, name in self._renames.items():
                self.label_counts[name] += self.label_counts.pop(spelling)
            class_sizes = [
                count for label, count in self.label_counts.items() if label not in MISSING_LABELS
            ]
            check_class_count(reader, label_index, len(class_sizes), sum(class_sizes))

    def normalize_labels(self, labels: CategoricalColumn) -> CategoricalColumn:
        """Return the `labels` of any rows of the file, spelled as the keys of `label_counts`."""
        return rename_labels(labels, self._renames)

    def read_columns(
        self, numeric_indices: Sequence[int], text_indices: Sequence[int]
    ) -> RecordBatch:
        """Parse these columns of the sampled rows, which are the same in every call."""
        reader, batches, sampled_rows, n_rows_before = next(self._passes), [], [], 0
        n_rows, sample_size = max(self.n_source_rows, 1), get_sample_size(len(self.column_names))
        reader.detect_decimal(numeric_indices)
        if numeric_indices:
            self.separator, self.decimal = reader.separator, reader.decimal
            self.has_detected_decimal = reader.has_detected_decimal
        parsers = reader.make_parsers(numeric_indices)
        for batch, _ in reader.map_blocks(
            lambda parse_block: (parse_block(numeric_indices, text_indices, parsers), None)
        ):
            row_indices = n_rows_before + np.arange(len(batch.numeric_values))
            is_sampled = get_sample_mask(
                row_indices, n_rows, sample_size, self.first_rows_per_class
            )
            batches.append(batch.take(is_sampled))
            sampled_rows.append(row_indices[is_sampled])
            n_rows_before += len(row_indices)
        sample = RecordBatch.concatenate(batches)
        text_columns = [
            self.normalize_labels(column) if index == self._selected_label_index else column
            for index, column in zip(text_indices, sample.text_columns, strict=True)
        ]
        return replace(sample, text_columns=text_columns, row_indices=np.concatenate(sampled_rows))
