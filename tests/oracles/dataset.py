"""A labeled data set, with the brute-force queries that the reducer oracles share.

In those oracles, a `row` is a row index, and `rows` is a collection of row indices.
"""

import numpy as np

from tests.oracles.search import compute_reduced_distances, count_votes


def compute_squared_distances(X, point):
    return compute_reduced_distances(X, [point], "euclidean")[0]


def compute_mean(vectors):
    """Return the mean of `vectors`, summed sequentially so that it rounds as the Rust code does."""
    return np.cumsum(vectors, axis=0)[-1] / len(vectors)


class LabeledDataset:
    """Features and labels, with all pairwise squared distances. Ties go to the lowest row index."""

    def __init__(self, X, y):
        self.X, self.y = np.asarray(X, np.float64), np.asarray(y)
        self.all_rows = list(range(len(X)))
        self.squared_distances = compute_reduced_distances(X, X, "euclidean")
        # The labels are in order of first appearance.
        self.rows_by_label = {
            label: np.flatnonzero(self.y == label).tolist() for label in dict.fromkeys(self.y)
        }

    def find_neighbors(self, row, candidates, n_neighbors=None):
        """Return the `n_neighbors` nearest `candidates` other than `row`, nearest first."""
        other_rows = sorted(set(candidates) - {row})
        order = self.squared_distances[row, other_rows].argsort(kind="stable")
        return [other_rows[index] for index in order[:n_neighbors]]

    def is_vote_correct(self, row, neighbors, y=None):
        """Return whether `neighbors` is empty, or its majority vote is the label of `row`.

        `neighbors` is sorted nearest first. `y` overrides the labels of the data set.
        """
        y = self.y if y is None else y
        return not neighbors or count_votes([y[neighbor] for neighbor in neighbors])[0] == y[row]

    def is_misclassified(self, row, prototypes):
        """Return whether 1-NN on the rows `prototypes` misclassifies `row`.

        If `row` is among `prototypes`, it can be its own nearest neighbor.
        """
        nearest = min(
            prototypes, key=lambda prototype: (self.squared_distances[row, prototype], prototype)
        )
        return self.y[nearest] != self.y[row]

    def sort_by_distance_to_mean(self, label):
        """Return the rows of the class `label`, nearest to the class mean first."""
        rows = self.rows_by_label[label]
        distances = compute_squared_distances(self.X[rows], compute_mean(self.X[rows]))
        return [rows[index] for index in distances.argsort(kind="stable")]

    def get_tie_break_key(self, label):
        """Return a sort key that orders the classes by descending size, then first appearance."""
        return -len(self.rows_by_label[label]), self.rows_by_label[label][0]
