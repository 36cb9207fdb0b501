"""`LearnedPrototypeClassifier` on 20,000,000 rows of Parquet, on a local Dask cluster."""

import resource
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from sklearn.base import clone

import ppcrs
from benches.measure import print_header, print_row

N_FILES = 40
N_ROWS_PER_FILE = 500_000
N_FEATURES = 16


def make_partition(file_index: int) -> pd.DataFrame:
    """Sample the rows of one file. All files have the same 200 cluster centers and 10 classes."""
    centers = np.random.default_rng(0).normal(size=(200, N_FEATURES))
    rng = np.random.default_rng(file_index + 1)
    cluster_ids = rng.integers(200, size=N_ROWS_PER_FILE)
    X = centers[cluster_ids] + 0.7 * rng.normal(size=(N_ROWS_PER_FILE, N_FEATURES))
    return pd.DataFrame(X, dtype=np.float32).add_prefix("x").assign(label=cluster_ids % 10)


def get_peak_megabytes() -> int:
    """Return the peak resident memory of this process. On Linux, `ru_maxrss` is in kilobytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000


def start_cluster(n_workers: int) -> Any:
    """Start `n_workers` local worker processes, each with one thread and 1 GB of memory."""
    options: dict[str, Any] = {"host": "127.0.0.1", "dashboard_address": None}
    return LocalCluster(n_workers=n_workers, threads_per_worker=1, memory_limit="1GB", **options)


def time_compute(collection: Any) -> float:
    """Return the seconds taken to compute the lazy Dask `collection`."""
    start_time = perf_counter()
    collection.compute()
    return perf_counter() - start_time


def main() -> None:
    X_test = make_partition(N_FILES)
    y_test = X_test.pop("label")
    with TemporaryDirectory() as directory:
        for file_index in range(N_FILES):
            path = Path(directory, f"{file_index:02}.parquet")
            make_partition(file_index).to_parquet(path, use_dictionary=False)
        print_header(
            "Fitting",
            "Rows",
            "Seconds",
            "A worker's peak, MB",
            "Bytes",
            "Accuracy, %",
            "Of one file alone",
        )
        with start_cluster(2) as cluster, Client(cluster) as client:
            frame, start_time = dd.read_parquet(directory), perf_counter()
            classifier = ppcrs.dask.fit(
                ppcrs.LearnedPrototypeClassifier(random_state=0), frame, "label"
            )
            fit_seconds = perf_counter() - start_time
            peak_megabytes = max(client.run(get_peak_megabytes).values())
        first_partition = make_partition(0)
        single_file_classifier = clone(classifier).set_params(
            n_prototypes=classifier.n_prototypes_per_class_.sum()
        )
        single_file_classifier.fit(first_partition.drop(columns="label"), first_partition["label"])
        print_row(
            N_FILES * N_ROWS_PER_FILE,
            fit_seconds,
            peak_megabytes,
            classifier.model_.nbytes,
            *(
                f"{100 * estimator.score(X_test, y_test):.2f}"
                for estimator in (classifier, single_file_classifier)
            ),
        )

        predict_times = []
        for n_workers in (1, 2):
            with start_cluster(n_workers) as cluster, Client(cluster):
                predictions = ppcrs.dask.predict(classifier, dd.read_parquet(directory))
                # Each repetition counts a different label, so that no cached result is reused.
                predict_times.append(
                    min(time_compute((predictions == label).sum()) for label in range(4))
                )
        print_header("Predicting", "One worker, s", "Two workers, s", "Speed-up")
        print_row(*predict_times, predict_times[0] / predict_times[1])
