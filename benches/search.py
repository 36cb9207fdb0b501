"""Speed of exact search with `algorithm="auto"`, against the fastest baseline.

The environment variable `ONLY` is a comma-separated list of the names of the data sets to run.
"""

import os
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean
from time import perf_counter

import numpy as np
from sklearn import neighbors

import ppcrs
from benches.baselines import get_search_builders
from benches.measure import Comparison, compare_calls, print_header, print_row, time_single_row
from benches.workloads import (
    Workload,
    load_clinc150,
    load_fashion_mnist,
    load_workloads,
    make_clustered_workload,
    make_iid_workload,
)

DATASET_NAMES = (
    *("pendigits", "letter", "satimage", "optdigits"),
    *("shuttle", "magic", "skin", "connect4"),
)
OTHER_DATASET_NAMES = (
    *("texture", "thyroid", "phoneme", "semeion", "vehicle", "vowel"),
    *("diabetes", "cancer", "liver", "heart", "glass", "wine"),
)
SUBSET_SIZES = 2000, 10_000
SUBSET_QUERIES = 1000


def iter_search_workloads() -> Iterator[Workload]:
    for workload in load_workloads(DATASET_NAMES):
        # The baselines are too slow to search for all test rows of connect4.
        yield workload._replace(
            queries=workload.queries[: 3000 if workload.name == "connect4" else None]
        )
    yield make_iid_workload("normal", n_rows=100_000, n_features=128, n_queries=1536)
    yield from load_fashion_mnist(n_queries=1536)
    yield make_iid_workload("uniform", n_rows=1_000_000, n_features=3, n_queries=100_000)


def iter_all_workloads() -> Iterator[Workload]:
    yield from iter_search_workloads()
    yield make_clustered_workload(100_000, 50, n_queries=1536)
    for workload in load_clinc150():
        yield workload._replace(queries=workload.queries[:1536])
    yield from load_workloads(OTHER_DATASET_NAMES)


def iter_subsets(workload: Workload) -> Iterator[Workload]:
    """Yield `workload`, and then random subsets of its rows and queries that are much smaller."""
    yield workload
    rng = np.random.default_rng(0)
    for n_rows in (size for size in SUBSET_SIZES if 1.5 * size <= len(workload.X)):
        rows = rng.choice(len(workload.X), n_rows, replace=False)
        queries = rng.permutation(workload.queries)[:SUBSET_QUERIES]
        name = f"{workload.name}, {n_rows:,} rows"
        yield workload._replace(name=name, X=workload.X[rows], queries=queries)


def compare_search(workload: Workload, k: int) -> tuple[Comparison, float]:
    """Return the comparison of repeated calls, and the seconds of the first call after `fit`."""
    _, X, _, queries, _ = workload
    baselines = {
        name: partial(build(X, k), queries) for name, build in get_search_builders(X, k).items()
    }
    first_times = []
    for _ in range(3):
        search = partial(ppcrs.NearestNeighbors(k).fit(X).kneighbors, queries)
        start_time = perf_counter()
        search()
        first_times.append(perf_counter() - start_time)
    # The next calls would otherwise include the one that builds the cells.
    search(), search()
    return compare_calls(search, baselines), min(first_times)


def benchmark_batch_queries() -> None:
    title = "Exact search in float32: microseconds a query, and speed-up over the fastest peer"
    print_header(title, "Data", "k = 1", "k = 10", "First call")
    selected_names = set(filter(None, os.environ.get("ONLY", "").split(",")))
    # By whether the table is small: the speed-ups of repeated calls and of the first call.
    speedups: dict[bool, list[tuple[float, float]]] = {}
    for full_workload in iter_all_workloads():
        if selected_names and full_workload.name.split()[0] not in selected_names:
            continue
        for workload in iter_subsets(full_workload.astype(np.float32)):
            entries, group = [], speedups.setdefault(len(workload.X) < min(SUBSET_SIZES), [])
            for k in 1, 10:
                comparison, first_seconds = compare_search(workload, k)
                group.append((comparison.speedup, comparison.baseline_seconds / first_seconds))
                entries.append(comparison.format(1e6 / len(workload.queries)))
            print_row(
                workload.name, *entries, ", ".join(f"{first:.1f}x" for _, first in group[-2:])
            )
    print_header("Geometric mean, and minimum", "Rows", "Cases", "Repeated calls", "First call")
    for is_small, group in speedups.items():
        label = f"{'Under' if is_small else 'At least'} {min(SUBSET_SIZES):,}"
        columns = zip(*group, strict=True)
        summaries = (f"{geometric_mean(values):.1f}x, {min(values):.1f}x" for values in columns)
        print_row(label, len(group), *summaries)


def benchmark_single_row_queries() -> None:
    print_header(
        "One row at a time, k = 1, in microseconds",
        "Data",
        "Loaded model",
        "Fastest peer's query",
        "Estimator",
        "scikit-learn's predict",
    )
    for workload in load_workloads(DATASET_NAMES[:2]):
        dataset_name, X, y, queries, _ = workload.astype(np.float32)
        classifier = ppcrs.KNeighborsClassifier(1).fit(X, y)
        searches = ((name, build(X, 1)) for name, build in get_search_builders(X, 1).items())
        baseline_seconds, baseline_name = min(
            (time_single_row(search, queries), name) for name, search in searches
        )
        predictors = (
            ppcrs.Model.from_bytes(classifier.model_.to_bytes()),
            classifier,
            neighbors.KNeighborsClassifier(1).fit(X, y),
        )
        model_microseconds, estimator_microseconds, sklearn_microseconds = (
            1e6 * time_single_row(predictor.predict, queries) for predictor in predictors
        )
        print_row(
            dataset_name,
            model_microseconds,
            f"{baseline_name} {baseline_seconds * 1e6:.1f}",
            estimator_microseconds,
            sklearn_microseconds,
        )


def main() -> None:
    benchmark_batch_queries()
    benchmark_single_row_queries()
