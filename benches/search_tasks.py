"""Speed of large k, radius and Manhattan queries, of neighbor graphs, and of editing."""

from collections.abc import Callable
from functools import partial
from typing import Any

import faiss
import numpy as np
from imblearn.under_sampling import EditedNearestNeighbours
from numpy.typing import NDArray
from sklearn.neighbors import NearestNeighbors

import ppcrs
from benches.baselines import SearchBuilder, get_search_builders
from benches.measure import Comparison, compare_calls, print_header, print_row
from benches.workloads import Workload, load_fashion_mnist, load_workloads, make_clustered_workload
from ppcrs.editing import Wilson

type Baselines = dict[str, Callable[[], object]]

# The radius is the median distance of this neighbor.
RADIUS_NEIGHBORS = 20
# The baselines are slow with the Manhattan metric, so it gets at most this many multiplications.
MAX_MANHATTAN_COST = 1e10
# These are always far slower than the others on the tables of this benchmark.
SLOW_BASELINES = "kd_tree", "cKDTree", "pykdtree"


def get_brute_force_builders(X: NDArray[Any], k: int) -> dict[str, SearchBuilder]:
    builders = get_search_builders(X, k).items()
    return {name: build for name, build in builders if not name.endswith(SLOW_BASELINES)}


def compare_large_k(X: NDArray[Any], queries: NDArray[Any]) -> Comparison:
    builders = get_brute_force_builders(X, 100).items()
    baselines: Baselines = {name: partial(build(X, 100), queries) for name, build in builders}
    return compare_calls(partial(ppcrs.NearestNeighbors(100).fit(X).kneighbors, queries), baselines)


def compare_radius(X: NDArray[Any], queries: NDArray[Any]) -> Comparison:
    index = ppcrs.NearestNeighbors(RADIUS_NEIGHBORS).fit(X)
    radius = float(np.median(index.kneighbors(queries)[0][:, -1]))
    faiss_index = faiss.IndexFlatL2(X.shape[1])
    faiss_index.add(X)
    sklearn_index = NearestNeighbors(algorithm="brute", n_jobs=-1).fit(X)
    baselines: Baselines = {
        "faiss": partial(faiss_index.range_search, queries, radius**2),
        "scikit-learn": partial(sklearn_index.radius_neighbors, queries, radius),
    }
    return compare_calls(partial(index.radius_neighbors, queries, radius), baselines)


def compare_manhattan(X: NDArray[Any], queries: NDArray[Any]) -> Comparison:
    faiss_index = faiss.IndexFlat(X.shape[1], faiss.METRIC_L1)
    faiss_index.add(X)
    sklearn_index = NearestNeighbors(n_neighbors=10, algorithm="brute", p=1, n_jobs=-1).fit(X)
    baselines: Baselines = {
        "faiss": partial(faiss_index.search, queries, 10),
        "scikit-learn": partial(sklearn_index.kneighbors, queries),
    }
    return compare_calls(
        partial(ppcrs.NearestNeighbors(10, p=1).fit(X).kneighbors, queries), baselines
    )


def compare_with_fit(X: NDArray[Any], queries: NDArray[Any] | None, k: int) -> Comparison:
    """Time the build and the search together. Without `queries`, each row is a query."""

    def run_baseline(build: SearchBuilder) -> object:
        # A row finds itself, so a graph needs one more neighbor.
        return build(X, k + 1)(X) if queries is None else build(X, k)(queries)

    baselines: Baselines = {
        name: partial(run_baseline, build)
        for name, build in get_brute_force_builders(X, k).items()
        if not name.startswith("scikit-learn")
    }
    return compare_calls(lambda: ppcrs.NearestNeighbors(k).fit(X).kneighbors(queries), baselines)


def compare_editing(workload: Workload) -> Comparison:
    editor = EditedNearestNeighbours(sampling_strategy="all", kind_sel="mode", n_jobs=-1)
    baselines: Baselines = {
        "imbalanced-learn": partial(editor.fit_resample, workload.X, workload.y)
    }
    return compare_calls(partial(Wilson().fit_resample, workload.X, workload.y), baselines)


def main() -> None:
    tables = [workload.astype(np.float32) for workload in load_workloads(["optdigits"])]
    tables.append(make_clustered_workload(20_000, 64, n_queries=2000))
    images = [workload.astype(np.float32) for workload in load_fashion_mnist(n_queries=10_000)]
    title = "Other queries in float32: microseconds a query, and speed-up over the fastest peer"
    print_header(title, "Data", "k = 100", "Radius", "Manhattan, k = 10")
    for name, X, _, all_queries, _ in tables + images:
        queries = all_queries[:2000]
        few_queries = queries[: int(MAX_MANHATTAN_COST / X.size)]
        print_row(
            name,
            compare_large_k(X, queries).format(1e6 / len(queries)),
            compare_radius(X, queries).format(1e6 / len(queries)),
            compare_manhattan(X, few_queries).format(1e6 / len(few_queries)),
        )

    print_header("With the fit counted", "Task", "Milliseconds, and speed-up")
    for name, X, _, queries, _ in images:
        print_row(f"{name}, 10,000 queries, k = 1", compare_with_fit(X, queries, 1).format(1e3))
    clustered = make_clustered_workload(100_000, 50)
    print_row(
        f"15-NN graph of {clustered.name}", compare_with_fit(clustered.X, None, 15).format(1e3)
    )
    for workload in tables:
        print_row(f"Wilson on {workload.name}", compare_editing(workload).format(1e3))
