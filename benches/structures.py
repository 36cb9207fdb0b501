"""Query time and distance evaluations of each `algorithm` of `ppcrs.NearestNeighbors`."""

from functools import partial

from benches.measure import print_header, print_row, time_call
from benches.search import iter_search_workloads
from ppcrs import NearestNeighbors
from ppcrs.search import ALGORITHMS

N_WARMUP_QUERIES = 48


def main() -> None:
    for k in (1, 10):
        print_header(
            f"Structures, k = {k}: microseconds (and distances) a query",
            "Data",
            *ALGORITHMS,
            "auto / best",
        )
        for name, X, _, queries, _ in iter_search_workloads():
            query_times, entries = [], []
            for algorithm in ALGORITHMS:
                try:
                    index = NearestNeighbors(k, algorithm=algorithm).fit(X)
                except ValueError:
                    entries.append("too large")
                    continue
                # A slow index gets only as many queries as it can process in about one second.
                warmup_seconds = time_call(
                    partial(index.kneighbors, queries[:N_WARMUP_QUERIES]), budget_seconds=0.01
                )
                batch = queries[: max(N_WARMUP_QUERIES, int(N_WARMUP_QUERIES / warmup_seconds))]
                query_times.append(time_call(partial(index.kneighbors, batch)) / len(batch))
                annotation = (
                    index.algorithm_
                    if algorithm == "auto"
                    else f"{index.count_distances(batch).mean():,.0f}"
                )
                entries.append(f"{query_times[-1] * 1e6:,.2f} ({annotation})")
            # "auto" is the first of `ALGORITHMS`.
            print_row(name, *entries, f"{query_times[0] / min(query_times):.2f}")
