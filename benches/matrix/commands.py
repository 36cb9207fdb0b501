"""Benchmarks of each command as a subprocess, against an equivalent scikit-learn script."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from benches.matrix.baselines import BaselineTimings
from benches.matrix.datasets import DATASET_SPECS, ROW_COUNTS, Dataset
from benches.matrix.estimators import Benchmark
from benches.matrix.timing import BaselineTiming, BenchmarkResult, Timing
from benches.measure import run_python

# A process is run `_MAX_RUNS` times, or until the runs have taken `_TIME_BUDGET_SECONDS`.
_MAX_RUNS = 3
_TIME_BUDGET_SECONDS = 0.6

_READ_CSV_PREAMBLE = """
import pickle, sys, pandas as pd
X = pd.read_csv(sys.argv[1])
"""
_FIT_SCRIPT = f"""{_READ_CSV_PREAMBLE}
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
y = X.pop("label")
grid = {{"n_neighbors": [1, 3, 5, 9, 15]}}
search = GridSearchCV(KNeighborsClassifier(), grid, cv=min(5, y.value_counts().min()))
pickle.dump(search.fit(X, y).best_estimator_, open(sys.argv[2], "wb"))
"""
_PREDICT_SCRIPT = f"""{_READ_CSV_PREAMBLE}
pd.Series(pickle.load(open(sys.argv[2], "rb")).predict(X)).to_csv(sys.argv[3])
"""
_INSPECT_SCRIPT = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')))"
# This script only edits, because imbalanced-learn's condensing would take hours.
_REDUCE_SCRIPT = f"""{_READ_CSV_PREAMBLE}
from imblearn.under_sampling import EditedNearestNeighbours
y = X.pop("label").factorize()[0]
X, y = EditedNearestNeighbours(sampling_strategy="all", kind_sel="mode").fit_resample(X, y)
X.assign(label=y).to_csv(sys.argv[2])
"""


def _measure_process(*arguments: object) -> Timing:
    """Return the time and peak memory of the fastest run of Python with `arguments`."""
    runs = [run_python(*arguments)]
    while len(runs) < _MAX_RUNS and sum(run.seconds for run in runs) < _TIME_BUDGET_SECONDS:
        runs.append(run_python(*arguments))
    fastest_run = min(runs)
    return Timing(fastest_run.seconds, fastest_run.peak_megabytes)


_measure_command = partial(_measure_process, "-m", "ppcrs")


def _measure_script(script: str, *arguments: object) -> BaselineTiming:
    return BaselineTiming(_measure_process("-c", script, *arguments), "pandas script")


def _write_csv(X: Any, path: Path, **extra_columns: Any) -> Path:
    """Write `X` and `extra_columns` to `path`, and return `path`."""
    frame = pd.DataFrame(X).add_prefix("x").assign(**extra_columns)
    frame.to_csv(path, index=False, float_format="%.5g")
    return path


def benchmark_file_commands(dataset: Dataset, _: BaselineTimings) -> Iterator[BenchmarkResult]:
    """Measure the commands that read a data file or a model file."""
    # These input types are in-memory representations, which a CSV file does not preserve.
    if dataset.spec.input_type in ("float32", "frame"):
        return
    with TemporaryDirectory() as directory:
        data_path = _write_csv(dataset.X, Path(directory, "data.csv"), label=dataset.y)
        model_path, pickle_path, output_path = (
            Path(directory, name) for name in ("model", "pickle", "output.csv")
        )
        yield BenchmarkResult(
            "fit",
            _measure_command("fit", data_path, "-o", model_path),
            _measure_script(_FIT_SCRIPT, data_path, pickle_path),
        )
        for step, queries in {"predict": dataset.X, "predict one row": dataset.queries[:1]}.items():
            queries_path = _write_csv(queries, Path(directory, "queries.csv"))
            yield BenchmarkResult(
                step,
                _measure_command("predict", model_path, queries_path, "-o", output_path),
                _measure_script(_PREDICT_SCRIPT, queries_path, pickle_path, output_path),
            )
        yield BenchmarkResult(
            "inspect",
            _measure_command("inspect", model_path),
            _measure_script(_INSPECT_SCRIPT, pickle_path),
        )
        yield BenchmarkResult(
            "reduce",
            _measure_command("reduce", data_path, "-o", output_path),
            _measure_script(_REDUCE_SCRIPT, data_path, output_path),
        )
        if dataset.spec == DATASET_SPECS["float64"]:
            yield BenchmarkResult("compare", _measure_command("compare", data_path))


def benchmark_reproduce(dataset: Dataset, _: BaselineTimings) -> Iterator[BenchmarkResult]:
    """Measure `ppcrs reproduce`. It loads fixed data sets, so it runs for only one `dataset`."""
    if dataset.spec == DATASET_SPECS["float64"] and len(dataset.X) == ROW_COUNTS[0]:
        for publication in ("paper", "thesis"):
            yield BenchmarkResult(publication, _measure_command("reproduce", publication))


# The keys are the "subject" column of benchmarks.csv.
BENCHMARKS: dict[str, Benchmark] = {
    "ppcrs": benchmark_file_commands,
    "ppcrs reproduce": benchmark_reproduce,
}
