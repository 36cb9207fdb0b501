"""Accuracy and size of `CompactClassifier` with default parameters, against tuned k-NN."""

import pickle
import warnings
from collections.abc import Iterator
from time import perf_counter
from typing import NamedTuple

import numpy as np
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ppcrs
from benches.baselines import make_knn_grid_search
from benches.measure import print_header, print_row
from benches.workloads import LARGE_DATASET_NAMES, Workload, load_workloads
from ppcrs.evaluation.reproductions import _thesis_protocol


class SplitResult(NamedTuple):
    """The results of both classifiers on one train-test split. Accuracies are in percent."""

    ppcrs_accuracy: float
    knn_accuracy: float
    ppcrs_balanced_accuracy: float
    knn_balanced_accuracy: float
    ppcrs_bytes: int
    knn_bytes: int
    ppcrs_fit_seconds: float


def iter_dataset_splits() -> Iterator[list[Workload]]:
    """Yield a list of train-test splits for each data set.

    A large data set has its predefined split, and a small data set of the thesis has five folds.
    Nothing is yielded if no large data set is installed.
    """
    large_dataset_splits = [
        [workload]
        for workload in load_workloads([*LARGE_DATASET_NAMES, "shuttle"], standardize=False)
    ]
    yield from large_dataset_splits
    for name in _thesis_protocol.DATASET_NAMES:
        if large_dataset_splits and name not in LARGE_DATASET_NAMES:
            X, y = _thesis_protocol.load_dataset(name)
            folds = StratifiedKFold(5, shuffle=True, random_state=0).split(X, y)
            yield [Workload(name, X[train], y[train], X[test], y[test]) for train, test in folds]


def evaluate_split(workload: Workload) -> SplitResult:
    start_time = perf_counter()
    # The classifier warns if it is less accurate than k-NN, which the output shows anyway.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        classifier = ppcrs.CompactClassifier(random_state=0).fit(workload.X, workload.y)
    fit_seconds = perf_counter() - start_time
    # scikit-learn warns about classes that have fewer rows than there are folds.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        knn = make_pipeline(StandardScaler(), make_knn_grid_search()).fit(workload.X, workload.y)
        y_true = workload.query_labels
        ppcrs_predictions = classifier.predict(workload.queries)
        knn_predictions = knn.predict(workload.queries)
        return SplitResult(
            ppcrs_accuracy=100 * accuracy_score(y_true, ppcrs_predictions),
            knn_accuracy=100 * accuracy_score(y_true, knn_predictions),
            ppcrs_balanced_accuracy=100 * balanced_accuracy_score(y_true, ppcrs_predictions),
            knn_balanced_accuracy=100 * balanced_accuracy_score(y_true, knn_predictions),
            ppcrs_bytes=classifier.model_.nbytes,
            knn_bytes=len(pickle.dumps(knn[-1].best_estimator_)),
            ppcrs_fit_seconds=fit_seconds,
        )


def main() -> None:
    score_columns = "Accuracy", "k-NN", "Balanced", "k-NN"
    print_header("With no arguments", "Data", *score_columns, "Bytes", "k-NN's pickle", "Fit, s")
    accuracies_by_dataset = []
    for splits in iter_dataset_splits():
        split_means = np.mean(list(map(evaluate_split, splits)), axis=0).tolist()
        *accuracies, ppcrs_bytes, knn_bytes, fit_seconds = split_means
        accuracies_by_dataset.append(accuracies)
        print_row(
            splits[0].name,
            *(f"{accuracy:.1f}" for accuracy in accuracies),
            round(ppcrs_bytes),
            round(knn_bytes),
            fit_seconds,
        )
    if accuracies_by_dataset:
        means = np.mean(accuracies_by_dataset, axis=0)
        print_row("Mean", *(f"{mean:.2f}" for mean in means), "", "", "")
