"""`PPCClassifier` with the paper's parameters on 10,000 to 1,000,000 rows, against hnswlib."""

from functools import partial

from benches.baselines import build_hnsw_index
from benches.measure import (
    measure_added_peak_bytes,
    print_header,
    print_row,
    time_call,
    time_single_row,
)
from benches.workloads import Workload, make_clustered_workload
from ppcrs import PPCClassifier


def benchmark_ppc(workload: Workload) -> None:
    _, X, y, queries, query_labels = workload
    classifier = PPCClassifier(29, levels="paper", fusion="vote", random_state=0)
    added_bytes = measure_added_peak_bytes(partial(classifier.fit, X, y))
    fit_seconds = time_call(partial(classifier.fit, X, y))
    seconds_per_query = time_call(partial(classifier.predict, queries)) / len(queries)
    single_row_seconds = time_single_row(classifier.model_.predict, queries)
    print_row(
        len(X),
        "ppcrs",
        fit_seconds,
        seconds_per_query * 1e6,
        single_row_seconds * 1e6,
        f"{classifier.score(queries, query_labels):.1%}",
        classifier.model_.nbytes / 1e6,
        round(added_bytes / 1e6) if added_bytes else "",
    )


def benchmark_hnsw(workload: Workload) -> None:
    _, X, y, queries, query_labels = workload
    hnsw_indexes = []
    fit_seconds = time_call(lambda: hnsw_indexes.append(build_hnsw_index(X)))
    search = hnsw_indexes[0].knn_query
    seconds_per_query = time_call(partial(search, queries)) / len(queries)
    accuracy = (y[search(queries)[0][:, 0]] == query_labels).mean()
    single_row_seconds = time_single_row(search, queries)
    print_row(
        len(X),
        "hnswlib",
        fit_seconds,
        seconds_per_query * 1e6,
        single_row_seconds * 1e6,
        f"{accuracy:.1%}",
        hnsw_indexes[0].index_file_size() / 1e6,
        "",
    )


def main() -> None:
    print_header(
        "PPC at scale: the paper's levels, voting, 29 components",
        *("Rows", "Method", "Fit, s", "Batch, us a query", "One row, us", "Accuracy"),
        *("Model, MB", "Memory added in fit, MB"),
    )
    for n_rows in (10_000, 100_000, 1_000_000):
        workload = make_clustered_workload(n_rows, n_features=32)
        benchmark_ppc(workload)
        benchmark_hnsw(workload)
