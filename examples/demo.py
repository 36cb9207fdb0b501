"""Fit, save and load a model of the digits data set, and compare it with scikit-learn's k-NN."""

import pickle
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat
from typing import Any

from sklearn.neighbors import KNeighborsClassifier

import ppcrs

X_train, y_train = ppcrs.datasets.load("digits", split="train")
X_test, y_test = ppcrs.datasets.load("digits", split="test")


def print_result(name: str, model: Any, n_bytes: int) -> None:
    """Print the test accuracy of `model`, its size, and its microseconds per predicted row."""
    accuracy = (model.predict(X_test) == y_test).mean()
    batch_us = 1e6 * min(repeat(lambda: model.predict(X_test), number=1, repeat=20)) / len(X_test)
    single_row_us = 1e6 * min(repeat(lambda: model.predict(X_test[:1]), number=10, repeat=20)) / 10
    print(f"{name:<22}{accuracy:>9.1%}{n_bytes:>10,}{batch_us:>16.2f}{single_row_us:>14.1f}")


print(f"digits: {len(X_train):,} training rows, {len(X_test)} test rows, SIMD {ppcrs.SIMD_LEVEL}\n")
print(f"{'':<22}{'accuracy':>9}{'bytes':>10}{'us/row, batch':>16}{'us, one row':>14}")
with TemporaryDirectory() as directory:
    path = Path(directory, "digits.ppcrs")
    ppcrs.CompactClassifier(max_bytes=4096, random_state=0).fit(X_train, y_train).save(path)
    print_result("ppcrs, from its file", ppcrs.load(path), path.stat().st_size)
baseline = KNeighborsClassifier(n_neighbors=1).fit(X_train, y_train)
print_result("scikit-learn 1-NN", baseline, len(pickle.dumps(baseline)))
