"""Speed, accuracy and size of `PPCClassifier` on real data sets, against exact 1-NN."""

import pickle
from functools import partial
from typing import Any

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from benches.baselines import time_fastest_search
from benches.measure import print_header, print_row, time_call, time_single_row
from benches.workloads import Workload, load_workloads
from ppcrs import PPCClassifier

DATASET_NAMES = ("pendigits", "letter", "satimage", "optdigits", "thyroid", "magic", "shuttle")
PARAMS_BY_PRESET: dict[str, dict[str, Any]] = {
    "paper": {"n_estimators": 29, "levels": "paper", "fusion": "vote"},
    "default": {},
}


def benchmark_speed(workloads: list[Workload]) -> None:
    print_header(
        "PPC speed, in microseconds a query",
        *("Data", "Fastest exact peer", "Settings", "Batch", "Speed-up"),
        *("One row, model", "One row, estimator", "Fit, ms"),
    )
    for name, X, y, queries, _ in (workload.astype(np.float32) for workload in workloads):
        baseline_seconds, baseline_name = time_fastest_search(X, queries)
        # Converts the seconds of a batch to microseconds per query.
        per_query_scale = 1e6 / len(queries)
        for preset, params in PARAMS_BY_PRESET.items():
            classifier = PPCClassifier(random_state=0, **params)
            fit_seconds = time_call(partial(classifier.fit, X, y))
            batch_seconds = time_call(partial(classifier.predict, queries))
            single_row_microseconds = [
                1e6 * time_single_row(predictor.predict, queries)
                for predictor in (classifier.model_, classifier)
            ]
            print_row(
                name,
                f"{baseline_name} {baseline_seconds * per_query_scale:.2f}",
                preset,
                batch_seconds * per_query_scale,
                f"{baseline_seconds / batch_seconds:.1f}x",
                *single_row_microseconds,
                fit_seconds * 1e3,
            )


def benchmark_accuracy_and_size(workloads: list[Workload]) -> None:
    print_header(
        "PPC accuracy and size",
        *("Data", "scikit-learn 1-NN", "Default", "Paper", "Paper, one component"),
    )
    paper_params = PARAMS_BY_PRESET["paper"]
    for name, X, y, queries, query_labels in workloads:
        knn = KNeighborsClassifier(1).fit(X, y)
        results = [(knn.score(queries, query_labels), len(pickle.dumps(knn)))]
        for params in ({}, paper_params, paper_params | {"n_estimators": 1}):
            classifier = PPCClassifier(random_state=0, **params).fit(X, y)
            results.append((classifier.score(queries, query_labels), classifier.model_.nbytes))
        print_row(
            name, *(f"{accuracy:.1%}, {n_bytes / 1000:,.0f} kB" for accuracy, n_bytes in results)
        )


def main() -> None:
    # "digits" is bundled with scikit-learn, so it is the fallback if no data set is installed.
    workloads = list(load_workloads(DATASET_NAMES)) or list(load_workloads(["digits"]))
    benchmark_speed(workloads)
    benchmark_accuracy_and_size(workloads)
