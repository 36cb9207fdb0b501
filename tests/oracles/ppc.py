"""Reference implementation of Algorithms 1 to 3 and section 2.4 of the PPC paper."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


@dataclass
class Node:
    """A trie node. `count` is the number of patterns whose path passes through it."""

    value: float | None = None
    count: int = 1
    children: list = field(default_factory=list)


class Neighbor(NamedTuple):
    """A synthetic pattern and its Manhattan distance to a query."""

    pattern: list
    distance: float


def add_pattern(root, pattern, block):
    """Insert the values that `pattern` has at the features in `block` into the trie at `root`."""
    node = root
    for feature in block:
        matches = [child for child in node.children if child.value == pattern[feature]]
        if matches:
            node = matches[0]
            node.count += 1
        else:
            node.children.append(Node(pattern[feature]))
            node = node.children[-1]


def build_trees(X, y, classes, partitions):
    """Return the roots of the tries, indexed by class id and then by block."""
    trees = [[Node() for _ in blocks] for blocks in partitions]
    for label, roots, blocks in zip(classes, trees, partitions, strict=True):
        for pattern in X[y == label].tolist():
            for root, block in zip(roots, blocks, strict=True):
                add_pattern(root, pattern, block)
    return trees


def find_greedy_neighbor(roots, blocks, query):
    """Descend the tries of one class, always to the child whose value is nearest to `query`.

    A tie between children goes to the higher count, and then to the lower value.
    """
    pattern, distance = [None] * len(query), 0
    for node, block in zip(roots, blocks, strict=True):
        for feature in block:
            differences = [abs(query[feature] - child.value) for child in node.children]
            nearest_children = [
                child
                for child, difference in zip(node.children, differences, strict=True)
                if difference == min(differences)
            ]
            node = max(nearest_children, key=lambda child: (child.count, -child.value))
            pattern[feature] = node.value
            distance += min(differences)
    return Neighbor(pattern, distance)


class Ensemble:
    """A PPC ensemble with one component for each element of `orderings`.

    Each `distances` argument belongs to one query, and has the shape (n_components, n_classes).
    """

    def __init__(self, X, y, orderings):
        self.classes = np.unique(y)
        self.orderings = orderings
        self.trees = [build_trees(X, y, self.classes, partitions) for partitions in orderings]
        labels_by_size = [label for label, _ in Counter(y.tolist()).most_common()]
        self.tie_break_order = [self.classes.tolist().index(label) for label in labels_by_size]

    def find_neighbors(self, query):
        """Return a `Neighbor` of `query` for each component and each class."""
        return [
            [
                find_greedy_neighbor(roots, blocks, query)
                for roots, blocks in zip(trees, partitions, strict=True)
            ]
            for trees, partitions in zip(self.trees, self.orderings, strict=True)
        ]

    def select_class(self, costs):
        """Return the class id with the minimum cost. Ties follow `tie_break_order`."""
        return min(self.tie_break_order, key=lambda class_id: costs[class_id])

    def count_votes(self, distances):
        """Return, for each class, the number of components in which it is the nearest."""
        class_ids = [self.select_class(row) for row in distances]
        return np.bincount(class_ids, minlength=len(self.classes))

    def predict(self, distances, fusion):
        costs = distances.sum(axis=0) if fusion == "sum" else -self.count_votes(distances)
        return self.classes[self.select_class(costs)]


def quantize_to_paper_levels(X_train, X):
    """Standardize `X` with the statistics of `X_train`, and map it to the paper's five levels."""
    std = np.where(np.ptp(X_train, axis=0) == 0, 1, X_train.std(axis=0))
    z = (X - X_train.mean(axis=0)) / std
    return np.select([z < -0.75, z < -0.25, z < 0.25, z < 0.75], [-1, -0.5, 0, 0.5], 1)


def find_partition(X, n_blocks):
    """Partition the features of `X` into `n_blocks` blocks of correlated features (section 2.4).

    The least correlated features seed the blocks. Each remaining feature joins the block with which
    its mean correlation is highest.
    """
    correlation, features = np.corrcoef(X.T), range(X.shape[1])
    pairs = ((i, j) for i in features for j in features if i < j)
    seed_features = list(min(pairs, key=lambda pair: correlation[pair]))
    while len(seed_features) < n_blocks:
        candidates = (feature for feature in features if feature not in seed_features)
        seed_features.append(
            min(candidates, key=lambda feature: correlation[feature, seed_features].mean())
        )
    blocks = [[feature] for feature in seed_features]
    for feature in features:
        if feature not in seed_features:
            max(blocks, key=lambda block: correlation[feature, block].mean()).append(feature)
    return [sorted(block) for block in blocks]
