"""Accuracy of `CompactClassifier` at 1% of a pickled k-NN's size, against that k-NN and an MLP."""

import pickle
import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

import ppcrs
from benches.baselines import make_knn_grid_search
from benches.measure import print_header, print_row
from benches.workloads import LARGE_DATASET_NAMES, Workload, load_workloads


def evaluate_mlp(workload: Workload, n_weights: int) -> float:
    """Return the test accuracy of an MLP with one hidden layer and about `n_weights` weights.

    The weights are not quantized.
    """
    n_hidden_units = n_weights // (workload.X.shape[1] + len(np.unique(workload.y)) + 1)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        mlp = MLPClassifier([n_hidden_units], random_state=0)
        mlp.fit(workload.X.astype("f4"), workload.y)
    return float(mlp.score(workload.queries.astype("f4"), workload.query_labels))


def main() -> None:
    print_header(
        "Accuracy in 1% of the pickle",
        "Data",
        "Budget",
        "File",
        "ppcrs",
        "Tuned k-NN",
        "Neural net",
    )
    accuracies_by_dataset = []
    for standardized, raw in zip(
        load_workloads(LARGE_DATASET_NAMES),
        load_workloads(LARGE_DATASET_NAMES, standardize=False),
        strict=True,
    ):
        knn = make_knn_grid_search().fit(standardized.X, standardized.y).best_estimator_
        max_bytes = len(pickle.dumps(knn)) // 100
        classifier = ppcrs.CompactClassifier(max_bytes, random_state=0).fit(raw.X, raw.y)
        accuracies = [
            classifier.score(raw.queries, raw.query_labels),
            knn.score(standardized.queries, standardized.query_labels),
            # The MLP gets one weight for each byte of the budget.
            evaluate_mlp(standardized, n_weights=max_bytes),
        ]
        accuracies_by_dataset.append(100 * np.array(accuracies))
        print_row(
            standardized.name,
            max_bytes,
            classifier.model_.nbytes,
            *accuracies_by_dataset[-1].tolist(),
        )
    if accuracies_by_dataset:
        means = np.mean(accuracies_by_dataset, axis=0)
        print_row("Mean", "", "", *(f"{mean:.2f}" for mean in means))
