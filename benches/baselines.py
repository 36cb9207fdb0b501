"""Nearest-neighbor search and k-NN in other libraries, each in its fastest configuration."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import faiss
import hnswlib
import numpy as np
from numpy.typing import NDArray
from pykdtree.kdtree import KDTree
from scipy.spatial import cKDTree
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from benches.measure import time_call

# Finds the neighbors of each query. The type of the result depends on the library.
SearchFunction = Callable[[NDArray[Any]], object]
# Takes the training rows `X` and the neighbor count `k`, and builds an index.
SearchBuilder = Callable[[NDArray[Any], int], SearchFunction]

_MATMUL_BLOCK_ROWS = 256


def build_sklearn_search(algorithm: str, X: NDArray[Any], k: int) -> SearchFunction:
    index = NearestNeighbors(n_neighbors=k, algorithm=algorithm, n_jobs=-1).fit(X)
    return lambda queries: index.kneighbors(queries)


def build_intelex_search(algorithm: str, X: NDArray[Any], k: int) -> SearchFunction:
    from sklearnex.neighbors import NearestNeighbors as IntelexNearestNeighbors

    index = IntelexNearestNeighbors(n_neighbors=k, algorithm=algorithm).fit(X)
    return lambda queries: index.kneighbors(queries)


def build_ckdtree_search(X: NDArray[Any], k: int) -> SearchFunction:
    tree = cKDTree(X)
    return lambda queries: tree.query(queries, k, workers=-1 if len(queries) > 1 else 1)


def build_pykdtree_search(X: NDArray[Any], k: int) -> SearchFunction:
    return partial(KDTree(X).query, k=k)


def build_faiss_search(X: NDArray[Any], k: int) -> SearchFunction:
    index = faiss.IndexFlatL2(X.shape[1])
    index.add(X)
    return partial(index.search, k=k)


def build_matmul_search(X: NDArray[Any], k: int) -> SearchFunction:
    """Build a 1-NN search from blocked matrix products. `k` is ignored."""
    # The nearest row x to a query q maximizes q.x - |x|^2 / 2. An extra feature holds the second
    # term, and each query gets a 1 for that feature.
    augmented_rows = np.c_[X, -(X * X).sum(axis=1) / 2].T.copy()

    def find_nearest(queries: NDArray[Any]) -> object:
        augmented_queries = np.c_[queries, np.ones(len(queries), queries.dtype)]
        return [
            (augmented_queries[start : start + _MATMUL_BLOCK_ROWS] @ augmented_rows).argmax(axis=1)
            for start in range(0, len(augmented_queries), _MATMUL_BLOCK_ROWS)
        ]

    return find_nearest


def build_hnsw_index(X: NDArray[Any]) -> hnswlib.Index:
    """Build an HNSW graph for approximate search, with M = 16 and ef = 10."""
    index = hnswlib.Index("l2", X.shape[1])
    index.init_index(len(X), M=16)
    index.add_items(X)
    index.set_ef(10)
    return index


def make_knn_grid_search() -> GridSearchCV:
    """Return an unfitted five-fold grid search over `n_neighbors` for scikit-learn's k-NN."""
    return GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 3, 5, 9, 15]}, cv=5)


def get_search_builders(X: NDArray[Any], k: int) -> dict[str, SearchBuilder]:
    """Return the builders of the exact searches that support `X` and `k`, by display name.

    K-d trees are omitted for high-dimensional `X`, and brute force for large low-dimensional `X`,
    because they would take minutes.
    """
    n_rows, n_features = X.shape
    builders: dict[str, SearchBuilder] = {}
    algorithms = ["kd_tree"] * (n_features <= 64) + ["brute"] * (n_features > 4 or n_rows < 100_000)
    for algorithm in algorithms:
        builders[f"scikit-learn {algorithm}"] = partial(build_sklearn_search, algorithm)
        if find_spec("sklearnex"):
            builders[f"intelex {algorithm}"] = partial(build_intelex_search, algorithm)
    if "kd_tree" in algorithms:
        builders |= {"cKDTree": build_ckdtree_search, "pykdtree": build_pykdtree_search}
    if "brute" in algorithms and X.dtype == np.float32:
        builders["faiss"] = build_faiss_search
    if "brute" in algorithms and k == 1:
        builders["numpy"] = build_matmul_search
    return builders


def time_fastest_search(X: NDArray[Any], queries: NDArray[Any], k: int = 1) -> tuple[float, str]:
    """Return the seconds that the fastest exact search takes on all `queries`, and its name."""
    searches = ((name, build(X, k)) for name, build in get_search_builders(X, k).items())
    return min((time_call(partial(search, queries)), name) for name, search in searches)
