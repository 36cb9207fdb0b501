"""Real and synthetic data sets for the benchmarks."""

import gzip
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.preprocessing import StandardScaler

import ppcrs

LARGE_DATASET_NAMES = (
    "pendigits",
    "letter",
    "satimage",
    "optdigits",
    "thyroid",
    "texture",
    "phoneme",
    "magic",
)


class Workload(NamedTuple):
    """A data set, split into training rows (`X`, `y`) and test rows (`queries`, `query_labels`)."""

    name: str
    X: NDArray[Any]
    y: NDArray[Any]
    queries: NDArray[Any]
    query_labels: NDArray[Any]

    def astype(self, dtype: type) -> Workload:
        """Return a copy in which `X` and `queries` have `dtype`."""
        return self._replace(X=self.X.astype(dtype), queries=self.queries.astype(dtype))


class UnsplitDataset(NamedTuple):
    """All rows of a data set."""

    name: str
    X: NDArray[Any]
    y: NDArray[Any]


def load_workloads(names: Iterable[str], standardize: bool = True) -> Iterator[Workload]:
    """Yield each named data set with its predefined split. A missing file is reported and skipped.

    If `standardize` is true, both splits are scaled with the statistics of the training rows.
    """
    for name in names:
        try:
            X, y = ppcrs.datasets.load(name, "train")
            queries, query_labels = ppcrs.datasets.load(name, "test")
        except FileNotFoundError as error:
            print(f"Skipped: {error}")
            continue
        scaler = StandardScaler(with_mean=standardize, with_std=standardize).fit(X)
        yield Workload(name, scaler.transform(X), y, scaler.transform(queries), query_labels)


def load_unsplit_datasets(names: Iterable[str]) -> Iterator[UnsplitDataset]:
    """Yield each named data set, standardized. A missing file is reported and skipped."""
    for name in names:
        try:
            X, y = ppcrs.datasets.load(name)
        except FileNotFoundError as error:
            print(f"Skipped: {error}")
            continue
        yield UnsplitDataset(name, StandardScaler().fit_transform(X), y)


def make_clustered_workload(n_rows: int, n_features: int, n_queries: int = 10_000) -> Workload:
    """Sample float32 rows from 200 clusters, with centers from N(0, 1) and noise from N(0, 0.7^2).

    The label of a row is its cluster index modulo 10.
    """
    rng = np.random.default_rng(0)
    centers = rng.standard_normal((200, n_features), np.float32)

    def sample_rows(n_samples: int) -> tuple[NDArray[Any], NDArray[Any]]:
        cluster_ids = rng.integers(200, size=n_samples)
        X = centers[cluster_ids] + 0.7 * rng.standard_normal((n_samples, n_features), np.float32)
        return X, cluster_ids % 10

    queries, query_labels = sample_rows(n_queries)
    name = f"clustered {n_rows:,} x {n_features}"
    return Workload(name, *sample_rows(n_rows), queries, query_labels)


def make_iid_workload(distribution: str, n_rows: int, n_features: int, n_queries: int) -> Workload:
    """Sample independent features from `distribution`, "normal" or "uniform". All labels are 0."""
    sample_values = getattr(np.random.default_rng(0), distribution)
    X = sample_values(size=(n_rows, n_features))
    queries = sample_values(size=(n_queries, n_features))
    name = f"{distribution} {n_rows:,} x {n_features}"
    return Workload(name, X, np.zeros(n_rows, int), queries, np.zeros(n_queries, int))


def load_fashion_mnist(n_queries: int) -> Iterator[Workload]:
    """Yield Fashion-MNIST with pixels scaled to [0, 1], or nothing if it is not installed.

    The environment variable `FASHION_MNIST` names its directory. The default is that of Debian's
    package.
    """
    directory = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    if not directory.is_dir():
        print("Skipped: Fashion-MNIST. Install dataset-fashion-mnist, or set FASHION_MNIST")
        return

    def read_split(split: str) -> tuple[NDArray[Any], NDArray[Any]]:
        images = gzip.decompress((directory / f"{split}-images-idx3-ubyte.gz").read_bytes())
        labels = gzip.decompress((directory / f"{split}-labels-idx1-ubyte.gz").read_bytes())
        # The offsets skip the IDX headers.
        pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784)
        return pixels / 255, np.frombuffer(labels, np.uint8, offset=8)

    queries, query_labels = read_split("t10k")
    yield Workload(
        "Fashion-MNIST", *read_split("train"), queries[:n_queries], query_labels[:n_queries]
    )


def load_clinc150() -> Iterator[Workload]:
    """Yield the in-scope sentence embeddings of CLINC150, or nothing if `PPCRS_DATA` lacks them."""
    path = Path(os.environ.get("PPCRS_DATA", ""), "clinc150.npz")
    if not path.is_file():
        print(f"Skipped: clinc150. {path} does not exist")
        return
    with np.load(path) as arrays:
        X, y, is_training_row = arrays["X"], arrays["y"], arrays["split"] == "train"
    train, test = is_training_row & (y != "oos"), ~is_training_row & (y != "oos")
    yield Workload("clinc150", X[train], y[train], X[test], y[test])
