"""Accuracy, fit time and prediction time of `CompactClassifier` at fixed model file sizes."""

from functools import partial
from time import perf_counter

import numpy as np

import ppcrs
from benches.baselines import make_knn_grid_search, time_fastest_search
from benches.measure import print_header, print_row, time_call, time_single_row
from benches.workloads import load_fashion_mnist, load_workloads

MAX_BYTES_BY_DATASET = {"pendigits": 2048, "letter": 16_384, "Fashion-MNIST": 65_536}


def main() -> None:
    time_columns = "Fit, s", "Grid search, s", "Batch, us a row", "Speed-up", "One row, us"
    print_header("Whole files", "Data", "Bytes", "Accuracy, %", "Mean confidence, %", *time_columns)
    for workload in [*load_workloads(["pendigits", "letter"]), *load_fashion_mnist(10_000)]:
        name, X, y, queries, query_labels = workload.astype(np.float32)
        start_time = perf_counter()
        classifier = ppcrs.CompactClassifier(MAX_BYTES_BY_DATASET[name], random_state=0).fit(X, y)
        fit_end_time = perf_counter()
        make_knn_grid_search().fit(X, y)
        fit_seconds, grid_search_seconds = fit_end_time - start_time, perf_counter() - fit_end_time
        # Exact search is slow in high dimensions, so only a subset of those queries is timed.
        timed_queries = queries[: 1536 if X.shape[1] > 100 else None]
        batch_seconds = time_call(partial(classifier.predict, timed_queries))
        baseline_seconds, baseline_name = time_fastest_search(X, timed_queries)
        print_row(
            name,
            classifier.model_.nbytes,
            100 * classifier.score(queries, query_labels),
            float(100 * classifier.predict_proba(queries).max(axis=1).mean()),
            fit_seconds,
            grid_search_seconds,
            1e6 * batch_seconds / len(timed_queries),
            f"{baseline_seconds / batch_seconds:.0f}x {baseline_name}",
            1e6 * time_single_row(classifier.model_.predict, timed_queries),
        )
