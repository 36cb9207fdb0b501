"""Reads LIBSVM's sparse text format. Features are named by their indices."""

import io
import re
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ppcrs._columns.array_reader import parse_table
from ppcrs._columns.categorical import CategoricalColumn
from ppcrs._columns.reader import (
    NO_PARSERS,
    VALUES_PER_BLOCK,
    BatchParser,
    Parsers,
    RecordBatch,
    TableReader,
)
from ppcrs._io.options import ReadOptions
from ppcrs._native import MAX_FEATURES

_NUMBER = rb"[-+.\deE]++"
_LABELS = rb"%b(?:,%b)*+" % (_NUMBER, _NUMBER)
_PAIR = rb"(?:qid|\d++):(?:[-+]?(?i:nan|inf)|%b)(?=[\s#])" % _NUMBER
# Matches the start of a LIBSVM file. Comments and rows of zeros may come before the first index. A
# row with a word or nothing for its label must be all pairs, and have at least two, to distinguish
# it from a time of day.
START_PATTERN = re.compile(
    rb"(?:\s*(?:#.*|%b[ \t\r]*)\n)*+\s*(?:%b[ \t]+%b|(?:[\w-]+[ \t]+)?(?:%b[ \t]*){2,}+[#\r\n])"
    % (_LABELS, _LABELS, _PAIR, _PAIR)
)
# The patterns of lines that scikit-learn's loader rejects without naming the cause.
_UNSUPPORTED_LINES = {
    rb"[^\s#]*,": "has several labels, and multi-label LIBSVM is not supported",
    _PAIR: "has no label, as in multi-label LIBSVM, which is not supported",
    rb"[A-Za-z]": "has a word for its label, but LIBSVM labels are numbers",
}


def _describe_error(source: str, contents: bytes, error: Exception) -> str:
    """Return why `contents` cannot be loaded: an unsupported line, or else the loader's `error`."""
    for pattern, reason in _UNSUPPORTED_LINES.items():
        if match := re.search(rb"^[ \t]*" + pattern, contents, re.MULTILINE):
            line_number = contents.count(b"\n", 0, match.start()) + 1
            return f"{source} starts as LIBSVM, but line {line_number} {reason}"
    return f"cannot parse {source} as LIBSVM: {error}"


class LibsvmReader(TableReader):
    """Holds the file as a sparse matrix, and makes one block dense at a time.

    Column 0 is the label, and the features follow.
    """

    def __init__(self, source: str, blocks: Iterator[bytes], options: ReadOptions) -> None:
        from sklearn.datasets import load_svmlight_file

        contents = b"".join(blocks)
        try:
            self._matrix = load_svmlight_file(io.BytesIO(contents), zero_based=True)[0]
        except (OverflowError, ValueError) as error:
            raise ValueError(_describe_error(source, contents, error)) from None
        # The labels are read as text, because the loader would turn +1 into 1.0.
        labels = re.findall(rb"^[ \t]*([^\s#]+)", contents, re.MULTILINE)
        self._labels = CategoricalColumn.from_array(np.array(labels))

        # The file omits a feature that is zero in every row, so the model's features may extend the
        # range of indices. The columns have no names if the model's names are not indices.
        n_model_features = options.n_features or 0
        model_indices = [int(name) for name in options.feature_names if name.isdecimal()]
        has_names = len(model_indices) == (len(options.feature_names) or n_model_features)
        start = 0 if 0 in model_indices or (self._matrix.indices == 0).any() else 1
        end = max(
            self._matrix.shape[1],
            max(model_indices, default=0) + 1 if has_names else start + n_model_features,
        )
        if end - start > MAX_FEATURES:
            raise ValueError(
                f"{source} has {end - start} features, over the limit of {MAX_FEATURES}"
            )
        self._matrix.resize(self._matrix.shape[0], end)
        self._first_index = start
        names = ["label", *map(str, range(start, end))]
        super().__init__(source, names if has_names else [""] * len(names), options.option_style)
        self.label_index = 0

    def iter_blocks(self) -> Iterator[BatchParser]:
        rows_per_block = 1 + VALUES_PER_BLOCK // len(self.column_names)
        for start in range(0, self._matrix.shape[0], rows_per_block):
            yield partial(self._parse_rows, slice(start, start + rows_per_block))

    def _parse_rows(
        self,
        rows: slice,
        numeric_indices: Sequence[int],
        text_indices: Sequence[int],
        parsers: Parsers = NO_PARSERS,
    ) -> RecordBatch:
        labels = self._labels.take(rows)
        table = np.c_[labels.parse_numbers(), self._matrix[rows].toarray()[:, self._first_index :]]
        numeric_values = (
            parse_table(table, numeric_indices, [], parsers).numeric_values
            if parsers
            else table[:, numeric_indices]
        )
        text_columns = [
            CategoricalColumn.from_array(table[:, index]) if index else labels
            for index in text_indices
        ]
        return RecordBatch(numeric_values, text_columns)
