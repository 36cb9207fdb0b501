"""Mean accuracy of `PPCClassifier` over seeds, against the paper's results and against 1-NN."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

from benches.measure import print_header, print_row
from benches.workloads import Workload, load_workloads
from ppcrs import PPCClassifier


class PublishedResult(NamedTuple):
    """A row of the paper's Table 3. `accuracy` is in percent."""

    n_blocks: int
    n_estimators: int
    accuracy: float


PUBLISHED_RESULTS = {
    "pendigits": PublishedResult(1, 29, 96.34),
    "thyroid": PublishedResult(2, 49, 94.66),
    "vowel": PublishedResult(1, 33, 46.32),
}
# "shuttle" must be last, because the mean excludes the last data set.
DATASET_NAMES = (
    *("pendigits", "vowel", "thyroid", "letter", "satimage", "optdigits"),
    *("texture", "phoneme", "magic", "vehicle", "semeion", "shuttle"),
)
PAPER_PARAMS = {"levels": "paper", "fusion": "vote"}
N_SEEDS = 20


def compute_mean_accuracy(workload: Workload, **params: Any) -> float:
    """Return the test accuracy of `PPCClassifier(**params)` in percent, averaged over seeds."""
    _, X, y, queries, query_labels = workload
    classifiers = (PPCClassifier(random_state=seed, **params).fit(X, y) for seed in range(N_SEEDS))
    accuracies = [classifier.score(queries, query_labels) for classifier in classifiers]
    return 100 * float(np.mean(accuracies))


def main() -> None:
    print_header("The paper's settings", "Data", "Blocks", "Components", "Published", "Ours")
    for workload in load_workloads(PUBLISHED_RESULTS):
        n_blocks, n_estimators, published_accuracy = PUBLISHED_RESULTS[workload.name]
        accuracy = compute_mean_accuracy(
            workload, n_blocks=n_blocks, n_estimators=n_estimators, **PAPER_PARAMS
        )
        print_row(
            workload.name, n_blocks, n_estimators, f"{published_accuracy:.2f}", f"{accuracy:.2f}"
        )

    print_header("The defaults", "Data", "Standardised 1-NN", "Default", "Paper's levels and vote")
    accuracies_by_dataset = []
    for workload in load_workloads(DATASET_NAMES):
        _, X, y, queries, query_labels = workload
        accuracies = [
            100 * KNeighborsClassifier(1).fit(X, y).score(queries, query_labels),
            compute_mean_accuracy(workload),
            compute_mean_accuracy(workload, **PAPER_PARAMS),
        ]
        accuracies_by_dataset.append(accuracies)
        print_row(workload.name, *(f"{accuracy:.2f}" for accuracy in accuracies))
    if len(accuracies_by_dataset) == len(DATASET_NAMES):
        means = np.mean(accuracies_by_dataset[:-1], axis=0)
        print_row("mean, without shuttle", *(f"{mean:.2f}" for mean in means))
