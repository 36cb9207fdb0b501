"""Synthetic data sets: a default one, and variants that each differ from it in one property."""

import os
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

ROW_COUNTS = 3_000, 30_000
N_QUERIES = 3_000
_N_LATENT_FEATURES = 8
_N_CLUSTERS_PER_CLASS = 3


class DatasetSpec(NamedTuple):
    """The properties of a data set, other than its row count."""

    n_features: int = 20
    n_classes: int = 2
    # The dtype of a numpy array, or "frame" for a pandas frame of mixed dtypes.
    input_type: str = "float64"
    has_text_labels: bool = False


# The first entry is the default data set. The keys are the "table" column of benchmarks.csv.
DATASET_SPECS = {
    "float64": DatasetSpec(),
    "float32": DatasetSpec(input_type="float32"),
    "uint8": DatasetSpec(input_type="uint8"),
    "frame": DatasetSpec(input_type="frame"),
    "text labels": DatasetSpec(has_text_labels=True),
    "narrow": DatasetSpec(n_features=4),
    "wide": DatasetSpec(n_features=256),
    "1,000 classes": DatasetSpec(n_classes=1000),
}


class Dataset(NamedTuple):
    """Training rows, their labels and `N_QUERIES` queries, generated according to `spec`."""

    spec: DatasetSpec
    X: Any
    y: Any
    queries: Any

    def get_single_row_queries(self, n_queries: int) -> list[Any]:
        """Return the first `n_queries` queries, each as a table of one row."""
        return [self.queries[index : index + 1] for index in range(n_queries)]


def to_float_array(X: Any) -> NDArray[Any]:
    """Convert `X` for a baseline that accepts only C-contiguous float arrays."""
    values = np.asarray(X)
    return np.ascontiguousarray(values, np.float32 if values.dtype == np.uint8 else None)


def make_dataset(name: str, n_rows: int) -> Dataset:
    """Generate the data set `DATASET_SPECS[name]` with `n_rows` training rows.

    Each class is a mixture of Gaussian clusters in a latent space, which a random nonlinear map
    embeds in the feature space. The environment variable `SEED` sets the random seed.
    """
    n_features, n_classes, input_type, has_text_labels = spec = DATASET_SPECS[name]
    rng = np.random.default_rng(int(os.environ.get("SEED", "2")))
    n_samples = n_rows + N_QUERIES
    y = np.concatenate([rng.permutation(size) % n_classes for size in (n_rows, N_QUERIES)])
    centers = rng.normal(size=(n_classes, _N_CLUSTERS_PER_CLASS, _N_LATENT_FEATURES))
    # Many classes are separable only if their clusters have a smaller variance.
    cluster_std = 0.8 if n_classes == 2 else 0.2
    latent = centers[y, rng.integers(_N_CLUSTERS_PER_CLASS, size=n_samples)]
    latent += cluster_std * rng.normal(size=latent.shape)
    embedded = np.tanh(latent @ rng.normal(scale=0.3, size=(_N_LATENT_FEATURES, n_features)))
    values = (embedded + 0.05 * rng.standard_t(5, embedded.shape)) * rng.uniform(0.5, 2, n_features)
    X = _convert_to_input_type(values, input_type)
    labels = pd.Series(y).map("kind {}".format) if has_text_labels else y
    return Dataset(spec, X[:n_rows], labels[:n_rows], X[n_rows:])


def _convert_to_input_type(values: NDArray[Any], input_type: str) -> Any:
    if input_type == "uint8":
        return (128 + 50 * values).clip(0, 255).astype(np.uint8)
    if input_type == "frame":
        # Like a frame read from a file, this has mixed dtypes and one pandas block per column.
        columns = {f"x{index}": column for index, column in enumerate(values.T)}
        integer_columns = {
            name: (3 * columns[name]).round().astype(int) for name in list(columns)[::5]
        }
        return pd.DataFrame(columns | integer_columns, copy=False)
    return values.astype(input_type)
