"""Selects how `ppcrs fit` reads its data: in memory or out of core.

Both source classes have the attribute `data` and the methods `fit_model` and `score_model`.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ppcrs import datasets
from ppcrs._io.formats import exceeds_size, is_streamable
from ppcrs._out_of_core.file_source import OutOfCoreSource
from ppcrs._out_of_core.fit import check_supports_out_of_core
from ppcrs._pipeline.training import Score, fit_model, score_by_refitting, score_model
from ppcrs._utils.timing import PredictionLatency, measure_prediction_latency
from ppcrs.classifiers.compact import CompactClassifier
from ppcrs.cli._data_options import DataOptions
from ppcrs.cli._data_summary import LoadedData
from ppcrs.model import Model

_MAX_TIMED_ROWS = 2000
# A larger file is fitted out of core by default. A parsed table takes several times the size of
# its text.
_OUT_OF_CORE_THRESHOLD_BYTES = 128 << 20


class InMemorySource:
    """A file, or the training split of a named data set, that is read into memory."""

    def __init__(
        self, data_options: DataOptions, use_holdout: bool, seed: int, n_jobs: int | None
    ) -> None:
        self._data_options, self._use_holdout, self._seed = data_options, use_holdout, seed
        self.data = data_options.load_data("train", n_jobs)

    def fit_model(self, classifier: Any) -> Model:
        """Fit a clone of `classifier` on all rows, and return its model for the raw columns."""
        table = self.data.table
        return fit_model(classifier, table.X, table.y, table.layout)

    def score_model(self, classifier: Any, model: Model) -> Score | None:
        """Score `model` on a named data set's test split, or else refit `classifier` to score it.

        For a file, the result is None if `use_holdout` is false or there are too few rows.
        """
        if self._data_options.is_named_dataset():
            return score_model(model, *datasets.load(self._data_options.data, "test"))
        if not self._use_holdout:
            return None
        return score_by_refitting(classifier, self.data.table, self._seed)


class LargeFileSource(OutOfCoreSource):
    """An `OutOfCoreSource` that is built from command-line options, and has a summary to print."""

    def __init__(
        self, data_options: DataOptions, use_holdout: bool, seed: int, n_jobs: int | None
    ) -> None:
        path = data_options.data
        super().__init__(path, data_options.to_read_options(n_jobs=n_jobs), use_holdout, seed)
        description = f"label column {self.table.y.name!r}, in passes"
        self.data = LoadedData(path, description, self.table, self.n_rows, self.classes)


def measure_model_latency(model: Model, X: Any) -> PredictionLatency:
    """Time `model` on a strided sample of `X`, excluding the conversion of values to numbers."""
    queries = np.ascontiguousarray(model._validate_input(X[:: 1 + len(X) // _MAX_TIMED_ROWS]))
    return measure_prediction_latency(
        lambda batch: model._core.predict(batch, model.n_jobs), queries, len(queries)
    )


def should_fit_out_of_core(data_options: DataOptions, classifier: Any, passes: bool | None) -> bool:
    """Resolve `passes`, the value of `--passes/--in-memory`.

    None selects out-of-core fitting for a large file, if its format and `classifier` support it.
    True raises `ValueError` if they do not.
    """
    path = Path(data_options.data)
    if passes:
        _check_can_fit_out_of_core(path, classifier)
    elif passes is None:
        with suppress(ValueError):
            _check_can_fit_out_of_core(path, classifier)
            return exceeds_size(path, _OUT_OF_CORE_THRESHOLD_BYTES)
    return bool(passes)


def _check_can_fit_out_of_core(path: Path, classifier: Any) -> None:
    if not is_streamable(path):
        raise ValueError("--passes needs a text or Parquet file, which can be read again")
    if not isinstance(classifier, CompactClassifier):
        check_supports_out_of_core(classifier)
