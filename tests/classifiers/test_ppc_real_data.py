"""Tests of the accuracy and model size of `PPCClassifier` on the data sets in `PPCRS_DATA`."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ppcrs import PPCClassifier

BENCHMARK_DATASETS = (
    *("pendigits", "vowel", "thyroid", "letter", "satimage", "optdigits"),
    *("texture", "phoneme", "magic", "vehicle", "semeion"),
)


def compute_mean_accuracy(split, n_seeds, **params):
    """Return the test accuracy of `PPCClassifier(**params)` in percent, averaged over the seeds."""
    X, y, X_test, y_test = split
    classifiers = (PPCClassifier(random_state=seed, **params).fit(X, y) for seed in range(n_seeds))
    return 100 * np.mean([classifier.score(X_test, y_test) for classifier in classifiers])


@pytest.mark.parametrize(
    ("dataset_name", "n_blocks", "n_estimators", "reference_accuracy", "tolerance"),
    [("pendigits", 1, 29, 95.5, 0.5), ("thyroid", 2, 49, 93.9, 0.5), ("vowel", 1, 33, 45.6, 1)],
)
def test_ppc_with_paper_params_matches_reference_implementation_accuracy(
    load_split, dataset_name, n_blocks, n_estimators, reference_accuracy, tolerance
):
    split, params = load_split(dataset_name), {"n_blocks": n_blocks, "n_estimators": n_estimators}
    accuracy = compute_mean_accuracy(split, 20, levels="paper", fusion="vote", **params)
    assert accuracy == pytest.approx(reference_accuracy, abs=tolerance)


def test_default_ppc_accuracy_is_close_to_standardized_1nn(load_split):
    ppc_accuracy, knn_accuracy = {}, {}
    for name in (*BENCHMARK_DATASETS, "shuttle"):
        split = load_split(name)
        ppc_accuracy[name] = compute_mean_accuracy(split, 20)
        knn = make_pipeline(StandardScaler(), KNeighborsClassifier(1)).fit(*split[:2])
        knn_accuracy[name] = 100 * knn.score(*split[2:])
        assert 100 - ppc_accuracy[name] <= 2 * (100 - knn_accuracy[name]) + 0.5, name
    assert np.mean([knn_accuracy[name] - ppc_accuracy[name] for name in BENCHMARK_DATASETS]) <= 0.7


def test_ppc_model_size_per_component_is_bounded_on_pendigits(load_split):
    X, y, _, _ = load_split("pendigits")
    nbytes_1, nbytes_2, nbytes_29 = (
        PPCClassifier(n_estimators, levels="paper", random_state=0).fit(X, y).model_.nbytes
        for n_estimators in (1, 2, 29)
    )
    assert nbytes_1 <= X.nbytes / 10
    assert max(nbytes_2 - nbytes_1, (nbytes_29 - nbytes_1) / 28) <= 5 * len(X)
