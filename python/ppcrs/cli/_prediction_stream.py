"""Streaming prediction: parses, predicts and formats a table block by block, and scores it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from threading import current_thread, main_thread
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._columns.categorical import CategoricalColumn
from ppcrs._columns.input_stage import FeatureParser, UnknownCategoryCheck
from ppcrs._columns.reader import BatchParser, RecordBatch, TableReader
from ppcrs._columns.type_inference import ColumnValues
from ppcrs._io.label_column import find_class_indices
from ppcrs._io.summary_rows import MAX_FOOTER_ROWS, find_summary_row
from ppcrs._utils.formatting import format_count, format_names
from ppcrs.cli._column_matching import ColumnMapping, get_class_names
from ppcrs.cli._output import (
    escape_csv_field,
    escape_csv_fields,
    escape_json_strings,
    format_json,
    print_stderr,
)
from ppcrs.model import Model

# A block with more probabilities (rows times classes) than this is formatted lazily, in slices.
_MAX_BUFFERED_PROBABILITIES = 1 << 19
_MAX_LISTED_LABELS = 5
# A worker thread predicts with the model's thread count divided by this.
_WORKER_THREAD_DIVISOR = 4


class OutputFormat(NamedTuple):
    """The encoding of the predictions as CSV or JSON.

    `header` comes first. Each row is `row_prefix`, the ids, the label, any probabilities, and
    `row_suffix`.
    """

    header: bytes
    row_prefix: bytes
    # The escaped label of each class id.
    labels: list[bytes]
    row_suffix: bytes
    has_probabilities: bool
    escape_ids: Callable[[list[str]], list[str]]

    @classmethod
    def for_csv(cls, model: Model, proba: bool, id_names: Sequence[str]) -> Self:
        """Return the format of a CSV file with a header row."""
        class_names = get_class_names(model)
        column_names = [*id_names, "prediction", *(f"p({name})" for name in class_names if proba)]
        header = ",".join(map(escape_csv_field, column_names))
        labels = [escape_csv_field(name).encode() for name in class_names]
        return cls(f"{header}\n".encode(), b"", labels, b"\n", proba, escape_csv_fields)

    @classmethod
    def for_json(cls, model: Model, proba: bool, id_names: Sequence[str]) -> Self:
        """Return the format of a JSON object with an array of predictions. The caller closes both.

        With ids or probabilities, each prediction is an array in the order of the CSV columns.
        """
        prefix, suffix = (b",[", b"]") if proba or id_names else (b",", b"")
        labels = [format_json(label).encode() for label in model.classes_.tolist()]
        return cls(b'{"predictions": [', prefix, labels, suffix, proba, escape_json_strings)


class BlockResult(NamedTuple):
    """The formatted predictions of one block, and its contribution to the totals."""

    parse_block: BatchParser
    chunks: Iterable[bytes]
    # One count for each of `UnknownCategoryCheck.feature_indices`.
    unknown_category_counts: NDArray[np.intp]
    n_labeled: int = 0
    n_correct: int = 0
    # The number of rows whose label is not a class of the model, and their distinct labels.
    n_unknown_labels: int = 0
    unknown_labels: Sequence[str] = ()


class _PendingBlock(NamedTuple):
    """A block that is predicted but not yet written, and its offset in the input."""

    result: BlockResult
    n_rows_before: int
    n_lines_before: int


@dataclass
class PredictionStream:
    """Predicts the rows of `reader` with `model`, in bounded memory.

    The counters are totals over the blocks so far, and are final once `iter_chunks` is exhausted.
    """

    model: Model
    reader: TableReader
    mapping: ColumnMapping
    output_format: OutputFormat
    # The columns that are copied to the output.
    id_indices: list[int]
    allow_unknown_categories: bool
    n_rows: int = 0
    n_empty_records: int = 0
    n_labeled: int = 0
    n_correct: int = 0
    n_unknown_labels: int = 0

    def __post_init__(self) -> None:
        columns = self.model._core.columns
        # The keys are used as an insertion-ordered set.
        self._unknown_labels = dict[str, None]()
        self.reader.keeps_empty_records = True
        self.reader.detect_decimal(self.mapping.feature_indices)
        self._feature_parser = FeatureParser(self.reader, self.mapping.feature_indices, columns)
        self._feature_parser.adapt_to_sample(next(self.reader.iter_blocks()))
        self._label_parser = self.reader.make_parser().with_source(
            ".", columns.na_values if columns else []
        )
        self._category_check = UnknownCategoryCheck(
            None if self.allow_unknown_categories else columns
        )
        self._unknown_category_counts = np.zeros(len(self._category_check.feature_indices), np.intp)

    def iter_chunks(self) -> Iterator[bytes]:
        """Yield the formatted output, starting with the header.

        Each block is yielded only after the next has been parsed, so that the last block can be
        checked for summary rows before it is written.
        """
        header, pending, n_lines_before = self.output_format.header, None, 0
        for batch, result in self.reader.map_blocks(self._process_block):
            if len(batch.numeric_values):
                n_rows_before = self.n_rows
                self._update_totals(batch, result)
                if pending:
                    yield from _prepend_header(header, pending.result.chunks)
                    header = b""
                pending = _PendingBlock(result, n_rows_before, n_lines_before)
            n_lines_before += batch.n_lines
        if pending is None:
            raise ValueError(f"{self.reader.source} has no rows of data")
        self._check_summary_rows(pending)
        yield from _prepend_header(header, pending.result.chunks)

    def _update_totals(self, batch: RecordBatch, result: BlockResult) -> None:
        """Add a block's counts to the totals, and raise if too many categories are unknown."""
        self.n_rows += len(batch.numeric_values)
        self.n_empty_records += batch.n_empty_records
        self.n_labeled += result.n_labeled
        self.n_correct += result.n_correct
        self.n_unknown_labels += result.n_unknown_labels
        if len(self._unknown_labels) < _MAX_LISTED_LABELS:
            self._unknown_labels |= dict.fromkeys(result.unknown_labels)
        self._unknown_category_counts += result.unknown_category_counts
        if message := self._category_check.describe_excess(
            self.reader,
            self.mapping.feature_indices,
            result.parse_block,
            batch.numeric_values,
            self._unknown_category_counts,
            self.n_rows,
        ):
            raise ValueError(f"{message}. To predict anyway, give --allow-unknown-categories")

    def _check_summary_rows(self, last_block: _PendingBlock) -> None:
        """Raise `ValueError` if `last_block` has a summary row, such as a row of totals."""
        parse_block = last_block.result.parse_block
        column_indices = range(len(self.reader.column_names))
        batch = parse_block(column_indices, [], self.reader.make_parsers(column_indices))
        # A missing field is parsed as NaN, and a non-numeric one as infinity.
        values = batch.numeric_values
        if not len(nonempty_rows := np.flatnonzero(~np.isnan(values).all(axis=1))):
            return
        columns: dict[int, ColumnValues] = dict(enumerate(values[nonempty_rows].T))
        candidate_values = values[np.r_[nonempty_rows[0], nonempty_rows[-MAX_FOOTER_ROWS:]]]
        if text_indices := np.flatnonzero(np.isinf(candidate_values).any(axis=0)).tolist():
            text_columns = (
                column.take(nonempty_rows) for column in parse_block([], text_indices).text_columns
            )
            columns |= zip(text_indices, text_columns, strict=True)
        categories = (self.model.categories_ or {}).values()
        known_values = set(get_class_names(self.model)).union(*categories)
        is_first_block = last_block.n_rows_before == 0
        if summary_row := find_summary_row(self.reader, columns, is_first_block, known_values):
            row_index = int(nonempty_rows[summary_row.row_index])
            error = batch.make_parse_error(row_index, None, summary_row.reason)
            raise self.reader.add_error_location(
                error, last_block.n_rows_before, last_block.n_lines_before
            )

    def _process_block(self, parse_block: BatchParser) -> tuple[RecordBatch, BlockResult]:
        """Parse, predict and score one block. This may run on a worker thread."""
        label_index = self.mapping.label_index
        batch = self._feature_parser.parse(
            parse_block, [] if label_index is None else [label_index]
        )
        unknown_category_counts = self._category_check.count_unknown(batch.numeric_values)
        result = BlockResult(parse_block, [], unknown_category_counts)
        if not len(batch.numeric_values):
            return batch, result
        # The ids take a second parse: an id column may be a feature too, and one parse cannot
        # return a column both as numbers and as text.
        raw_id_columns = parse_block([], self.id_indices).text_columns if self.id_indices else []
        id_columns = [
            CategoricalColumn(codes.astype(np.uint32), self.output_format.escape_ids(values))
            for codes, values in raw_id_columns
        ]
        try:
            predictions, chunks = self._predict_and_format(batch.numeric_values, id_columns)
        except ValueError as error:
            raise self._make_parse_error(error, batch) from None
        if label_index is None:
            return batch, result._replace(chunks=chunks)
        labels = batch.text_columns[0]
        # These arrays have one element for each distinct label, not for each row.
        class_ids, is_missing = find_class_indices(
            self._label_parser, labels, get_class_names(self.model)
        )
        is_unknown, label_counts = (class_ids < 0) & ~is_missing, labels.count_values()
        return batch, result._replace(
            chunks=chunks,
            n_labeled=int(label_counts[~is_missing].sum()),
            n_correct=int(np.count_nonzero(class_ids.take(labels.codes) == predictions)),
            n_unknown_labels=int(label_counts[is_unknown].sum()),
            unknown_labels=[labels.values[index] for index in np.flatnonzero(is_unknown)],
        )

    def _predict_and_format(
        self, table: NDArray[Any], id_columns: list[CategoricalColumn]
    ) -> tuple[NDArray[np.intp], Iterable[bytes]]:
        """Return the predicted class id of each row of `table`, and the formatted rows."""
        core, output_format = self.model._core, self.output_format

        def format_rows(
            predictions: NDArray[np.intp], probabilities: NDArray[np.float64]
        ) -> list[bytes]:
            return [
                _native.format_rows(
                    predictions,
                    output_format.labels,
                    id_columns,
                    probabilities,
                    output_format.row_prefix,
                    output_format.row_suffix,
                )
            ]

        max_rows = 1 + _MAX_BUFFERED_PROBABILITIES // len(output_format.labels)
        if output_format.has_probabilities and len(table) <= max_rows:
            probabilities = core.predict_proba(table, self._get_n_jobs())
            predictions = probabilities.argmax(axis=1)
            return predictions, format_rows(predictions, probabilities.ravel())
        predictions = core.predict(table, self._get_n_jobs())
        if not output_format.has_probabilities:
            return predictions, format_rows(predictions, np.empty(0))
        # There are too many probabilities to buffer, so a generator computes them slice by slice
        # as the output is written.
        slices = (slice(start, start + max_rows) for start in range(0, len(table), max_rows))
        return predictions, (
            chunk
            for rows in slices
            for chunk in self._predict_and_format(
                table[rows], [column.take(rows) for column in id_columns]
            )[1]
        )

    def _get_n_jobs(self) -> int:
        """Return the thread count for one prediction. Concurrent workers share the cores."""
        n_threads = _native.count_threads(self.model.n_jobs)
        if current_thread() is main_thread():
            return n_threads
        return max(n_threads // _WORKER_THREAD_DIVISOR, 1)

    def _make_parse_error(self, error: ValueError, batch: RecordBatch) -> _native.ParseError:
        """Convert the model's `error` on `batch` to one that the reader can locate in the file."""
        if self.model.categories_ is None and len(
            missing_indices := np.argwhere(np.isnan(batch.numeric_values))
        ):
            row_index, feature_index = missing_indices[0].tolist()
            reason = "the value is missing, and the model has no fill value for this column"
            column_index = self.mapping.feature_indices[feature_index]
            return batch.make_parse_error(row_index, column_index, reason)
        # Any row number in `error` is relative to the block, so the location is the block's start.
        return _native.ParseError(0, None, f"counting this as row 0, {error}")

    def _get_accuracy(self) -> float | None:
        """Return the accuracy on the labeled rows, or None if no label is a class of the model."""
        return self.n_correct / self.n_labeled if self.n_labeled > self.n_unknown_labels else None

    def get_summary(self) -> dict[str, Any]:
        """Return the entries of the `--json` object, other than the predictions."""
        label_index, column_names = self.mapping.label_index, self.reader.column_names
        return {
            "rows": self.n_rows,
            "features": len(self.mapping.feature_indices),
            "label": None if label_index is None else column_names[label_index] or label_index,
            "classes": self.model.classes_.tolist(),
            "empty_rows": self.n_empty_records,
            "labelled_rows": self.n_labeled,
            "unknown_label_rows": self.n_unknown_labels,
            "accuracy": self._get_accuracy(),
        }

    def print_summary(self) -> None:
        """Print the input's shape, the reader's notes and the accuracy to stderr."""
        feature_indices, label_index = self.mapping
        label_text = (
            "no label column"
            if label_index is None
            else f"label {self.reader.describe_column(label_index)}"
        )
        print_stderr(
            f"read {self.reader.source} ({label_text}): {format_count(self.n_rows, 'row')}, "
            f"{format_count(len(feature_indices), 'feature')}"
        )
        for note in self.reader.notes:
            print_stderr(note)
        if self.n_empty_records:
            rows_text = format_count(self.n_empty_records, "empty row")
            print_stderr(f"predicted {rows_text} from missing values alone")
        unknown_text = format_names(list(self._unknown_labels)[:_MAX_LISTED_LABELS])
        if (accuracy := self._get_accuracy()) is not None:
            if self.n_unknown_labels:
                rows_text = format_count(self.n_unknown_labels, "row")
                print_stderr(f"the model has no class for the label of {rows_text}: {unknown_text}")
            rows_text = format_count(self.n_labeled, "row")
            print_stderr(f"accuracy {accuracy:.2%} ({self.n_correct:,} of {rows_text})")
        elif self.n_labeled:
            classes_text = format_names(get_class_names(self.model), _MAX_LISTED_LABELS)
            print_stderr(
                f"accuracy is not measured: none of the file's labels ({unknown_text}) is one of "
                f"the model's classes ({classes_text})"
            )


def _prepend_header(header: bytes, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield `chunks`, with `header` joined to the first.

    If `header` opens a JSON array, the comma that starts the first row is removed.
    """
    for chunk in chunks:
        yield header + (chunk[1:] if header.endswith(b"[") else chunk) if header else chunk
        header = b""
