"""Fit and prediction times of a 2,048-byte model, against boosted trees with default parameters."""

import os
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

import ppcrs
from benches.measure import print_header, print_row, time_call, time_single_row
from benches.workloads import Workload, load_workloads

DATASET_NAMES = "magic", "phoneme", "satimage", "pendigits"
MAX_BYTES = 2048
N_BATCH_ROWS = 20_000
N_SINGLE_ROW_QUERIES = 100

type PredictFunction = Callable[[NDArray[Any]], object]


def make_predict_function(classifier: Any, n_threads: int) -> PredictFunction:
    """Return the fastest public prediction call of the fitted `classifier`.

    scikit-learn has no parameter for `n_threads`, so the caller must limit OpenMP.
    """
    if isinstance(classifier, ppcrs.CompactClassifier):
        model = ppcrs.Model.from_bytes(classifier.model_.to_bytes())
        model.n_jobs = n_threads
        return model.predict
    if isinstance(classifier, LGBMClassifier):
        # The booster returns probabilities, without the wrapper's validation and label lookup.
        return partial(classifier.booster_.predict, num_threads=n_threads)
    predict: PredictFunction = classifier.predict
    return predict


def benchmark_workload(workload: Workload, n_cores: int) -> None:
    """Fit each classifier on `n_cores` threads, and time it on one thread and on `n_cores`."""
    name, X, y, queries, query_labels = workload.astype(np.float32)
    batch = queries[np.random.default_rng(0).integers(len(queries), size=N_BATCH_ROWS)]
    classifiers: dict[str, Any] = {
        "ppcrs": ppcrs.CompactClassifier(MAX_BYTES, random_state=0, n_jobs=n_cores),
        "LightGBM": LGBMClassifier(random_state=0, n_jobs=n_cores, verbose=-1),
        "scikit-learn": HistGradientBoostingClassifier(random_state=0),
    }
    ppcrs_batch_seconds: dict[int, float] = {}
    for method, classifier in classifiers.items():
        with threadpool_limits(n_cores):
            start_time = perf_counter()
            classifier.fit(X, y)
            fit_seconds = perf_counter() - start_time
        accuracy = 100 * classifier.score(queries, query_labels)
        for n_threads in sorted({1, n_cores}):
            predict = make_predict_function(classifier, n_threads)
            with threadpool_limits(n_threads):
                batch_seconds = time_call(partial(predict, batch))
                row_seconds = time_single_row(predict, batch[:N_SINGLE_ROW_QUERIES])
            time_ratio = batch_seconds / ppcrs_batch_seconds.setdefault(n_threads, batch_seconds)
            print_row(
                name,
                method,
                accuracy,
                fit_seconds,
                n_threads,
                1e6 * batch_seconds / N_BATCH_ROWS,
                f"{time_ratio:.1f}x",
                1e6 * row_seconds,
            )


def main() -> None:
    n_cores = os.process_cpu_count() or 1
    print_header(
        f"A model of {MAX_BYTES:,} bytes and boosted trees",
        "Data",
        "Method",
        "Accuracy, %",
        f"Fit on {n_cores} threads, s",
        "Threads",
        "Batch, us a row",
        "Relative to ppcrs",
        "One row, us",
    )
    for workload in load_workloads(DATASET_NAMES, standardize=False):
        benchmark_workload(workload, n_cores)
