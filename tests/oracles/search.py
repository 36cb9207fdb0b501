"""Brute-force reference implementations of neighbor search and voting."""

import numpy as np


def normalize_rows(X):
    """Scale each row to unit L2 norm, and append a feature that is 1 only for a zero row.

    The appended feature makes a zero row a unit vector that is orthogonal to every nonzero row.
    """
    norms = np.sqrt(np.cumsum(X * X, axis=1)[:, -1:])
    return np.c_[X / np.where(norms == 0, 1, norms), norms == 0]


def compute_reduced_distances(X, queries, metric):
    """Return the distances before the final root or division, of shape (n_queries, n_rows).

    The terms are accumulated in float64 in feature order, so that rounding matches the library's.
    """
    X, queries = np.asarray(X, np.float64), np.asarray(queries, np.float64)
    if metric == "cosine":
        X, queries = normalize_rows(X), normalize_rows(queries)
    total = np.zeros((len(queries), len(X)))
    with np.errstate(over="ignore"):
        for feature in range(X.shape[1]):
            difference = abs(queries[:, feature, None] - X[:, feature])
            if metric == "chebyshev":
                total = np.maximum(total, difference)
            else:
                terms = {"manhattan": difference, "hamming": difference != 0}
                total += terms.get(metric, difference * difference)
    return total


def sort_neighbors(X, queries, metric="euclidean"):
    """Return (distances, indices) of all rows of `X` for each query, by distance and then index.

    If `queries` is None, each row of `X` is a query and is excluded from its neighbors.
    """
    reduced_distances = compute_reduced_distances(X, X if queries is None else queries, metric)
    indices = reduced_distances.argsort(axis=1, kind="stable")
    if queries is None:
        indices = indices[indices != np.arange(len(X))[:, None]].reshape(len(X), -1)
    reduced_distances = np.take_along_axis(reduced_distances, indices, axis=1)
    if metric == "euclidean":
        return np.sqrt(reduced_distances), indices
    if metric == "cosine":
        return np.minimum(reduced_distances / 2, 2), indices
    return reduced_distances / (np.shape(X)[1] if metric == "hamming" else 1), indices


def count_votes(labels, distances=None):
    """Return the winning label and a dict of the total weight of each label.

    `labels` is sorted by distance, and a tie goes to the label that occurs first. The weights are
    uniform if `distances` is None, and otherwise inverse distances. If a distance is zero, only the
    neighbors at distance zero vote.
    """
    if distances is None:
        weights = np.ones(len(labels))
    else:
        weights = 1.0 * (distances == 0) if distances[0] == 0 else 1 / distances
    weight_by_label = {}
    for label, weight in zip(labels, weights, strict=True):
        weight_by_label[label] = weight_by_label.get(label, 0) + weight
    return max(weight_by_label, key=weight_by_label.get), weight_by_label


def find_centroid_neighbors(X, query, n_neighbors, excluded_indices=()):
    """Return the row indices of the nearest centroid neighbors of `query`, in selection order."""
    # A row at `target` would move the centroid of the selected rows exactly to `query`.
    selected_indices, target = [], np.array(query, np.float64)
    for _ in range(n_neighbors):
        sorted_indices = sort_neighbors(X, [target])[1][0]
        selected_indices.append(
            next(
                index
                for index in sorted_indices
                if index not in selected_indices and index not in excluded_indices
            )
        )
        target += query - X[selected_indices[-1]]
    return selected_indices
