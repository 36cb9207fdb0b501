"""`PrototypeClassifier` and `DissimilarityClassifier`, against their scikit-learn equivalents."""

import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import euclidean_distances
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import ppcrs
from benches.measure import print_header, print_row, time_call, time_single_row
from benches.workloads import Workload, load_workloads
from ppcrs.condensing import LVQ

DATASET_NAMES = ["pendigits", "letter", "satimage", "optdigits", "magic", "shuttle"]


def time_prediction(
    predict: Callable[[NDArray[Any]], object], workload: Workload
) -> tuple[float, float]:
    """Return the microseconds per row that `predict` takes on a batch and on a single row."""
    seconds_per_query = time_call(partial(predict, workload.queries)) / len(workload.queries)
    return 1e6 * seconds_per_query, 1e6 * time_single_row(predict, workload.queries[:100])


def benchmark_models() -> None:
    """Print the accuracy, size and speed of both classifiers and of scikit-learn's 1-NN."""
    columns = "Data", "Model", "Accuracy, %", "Bytes", "Fit, ms", "Batch, us a row", "One row, us"
    print_header("Models", *columns)
    for workload in load_workloads(DATASET_NAMES):
        for name, classifier in {
            "scikit-learn 1-NN": KNeighborsClassifier(1),
            "Wilson, Hart, 8 bits": ppcrs.PrototypeClassifier(bits=8),
            "Wilson, Hart, FLD": ppcrs.DissimilarityClassifier(),
        }.items():
            fit_seconds = time_call(partial(classifier.fit, workload.X, workload.y))
            model = getattr(classifier, "model_", classifier)
            n_bytes = len(pickle.dumps(model)) if model is classifier else model.nbytes
            accuracy = 100 * classifier.score(workload.queries, workload.query_labels)
            predict_times = time_prediction(model.predict, workload)
            print_row(workload.name, name, accuracy, n_bytes, 1e3 * fit_seconds, *predict_times)


def benchmark_discriminants() -> None:
    """Print the speedup of `DissimilarityClassifier` over an equivalent scikit-learn pipeline."""
    title = "Speed-up over scikit-learn's discriminants, on the same 200 prototypes"
    print_header(title, "Data", "Discriminant", "Fit", "Batch", "One row")
    baseline_by_discriminant = {
        "fld": RidgeClassifier(1e-6),
        "nqc": QuadraticDiscriminantAnalysis(reg_param=0.01),
    }
    for workload in load_workloads(["pendigits", "optdigits", "magic"]):
        for discriminant in ("fld", "nqc"):
            classifier = ppcrs.DissimilarityClassifier(
                [LVQ(200)], discriminant=discriminant, random_state=0
            )
            ppcrs_fit_seconds = time_call(partial(classifier.fit, workload.X, workload.y))
            distance_transformer = FunctionTransformer(
                partial(euclidean_distances, Y=classifier.prototypes_)
            )
            baseline = make_pipeline(distance_transformer, baseline_by_discriminant[discriminant])
            # Both fit times include the training of the prototypes.
            baseline_fit_seconds = time_call(partial(LVQ(200).fit, workload.X, workload.y))
            baseline_fit_seconds += time_call(partial(baseline.fit, workload.X, workload.y))
            predict_speedups = np.divide(
                time_prediction(baseline.predict, workload),
                time_prediction(classifier.predict, workload),
            )
            fit_speedup = baseline_fit_seconds / ppcrs_fit_seconds
            print_row(workload.name, discriminant, fit_speedup, *predict_speedups.tolist())


def main() -> None:
    benchmark_models()
    benchmark_discriminants()
