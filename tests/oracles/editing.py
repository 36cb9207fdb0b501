"""Brute-force reference implementations of the editing methods.

Each takes a `LabeledDataset` and the reducer's parameters, and returns the selected rows. The
methods that relabel return {row: label}, and `hamamoto_bootstrap` returns (vectors, labels).
"""

import math
from collections import Counter
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tests.oracles.dataset import compute_mean
from tests.oracles.random_stream import RandomStream


def wilson(data, n_neighbors=3, rows=None):
    rows = data.all_rows if rows is None else rows
    return [
        row
        for row in rows
        if data.is_vote_correct(row, data.find_neighbors(row, rows, n_neighbors))
    ]


def repeated_wilson(data, n_neighbors=3):
    rows = data.all_rows
    while (remaining_rows := wilson(data, n_neighbors, rows)) != rows:
        rows = remaining_rows
    return rows


def all_knn(data, n_neighbors=3):
    return sorted(set.intersection(*(set(wilson(data, k + 1)) for k in range(n_neighbors))))


def hattori_takahashi(data, n_neighbors=3):
    def is_selected(row):
        neighbors = data.find_neighbors(row, data.all_rows)
        radius = max(data.squared_distances[row, neighbors[:n_neighbors]], default=0)
        return all(
            data.y[neighbor] == data.y[row]
            for neighbor in neighbors
            if data.squared_distances[row, neighbor] <= radius
        )

    return list(filter(is_selected, data.all_rows))


def relabel_rows(labels, find_voters, min_votes):
    """Give each row of `labels` the label that `min_votes` of its voters have, or remove it."""
    votes = {row: Counter(labels[voter] for voter in find_voters(row)) for row in labels}
    return {
        row: label for row in labels for label, count in votes[row].items() if count >= min_votes
    }


def generalized_editing(data, n_neighbors=5, min_votes=3):
    def find_voters(row):
        return [row, *data.find_neighbors(row, data.all_rows, n_neighbors - 1)]

    return relabel_rows(dict(enumerate(data.y)), find_voters, min_votes)


def depuration(data, n_neighbors=3, min_votes=2, max_iter=5):
    def find_voters(row):
        return data.find_neighbors(row, labels, n_neighbors)

    labels = dict(enumerate(data.y))
    for _ in range(max_iter):
        labels = relabel_rows(labels, find_voters, min_votes)
    return {
        row: label
        for row, label in labels.items()
        if data.is_vote_correct(row, find_voters(row), labels)
    }


def run_holdout_pass(data, rows, n_blocks, n_neighbors, stream):
    """Shuffle `rows` into blocks, and return those that the next block classifies correctly."""
    rows = stream.draw_permutation(rows)
    bounds = [index * len(rows) // n_blocks for index in range(n_blocks + 1)]
    blocks = [rows[bounds[index] : bounds[index + 1]] for index in range(n_blocks)]
    block_pairs = zip(blocks, blocks[1:] + blocks[:1], strict=True)
    return sorted(
        row
        for block, next_block in block_pairs
        for row in block
        if data.is_vote_correct(row, data.find_neighbors(row, next_block, n_neighbors))
    )


def holdout(data, random_state, n_neighbors=1, n_blocks=3):
    if len(data.all_rows) < n_blocks:
        return data.all_rows
    return run_holdout_pass(data, data.all_rows, n_blocks, n_neighbors, RandomStream(random_state))


def multiedit(data, random_state, n_blocks=3, n_iter_no_change=5):
    rows, stream, n_unchanged_passes = data.all_rows, RandomStream(random_state), 0
    while n_unchanged_passes < n_iter_no_change and len(rows) >= 5 * n_blocks:
        remaining_rows = run_holdout_pass(data, rows, n_blocks, 1, stream)
        n_unchanged_passes = n_unchanged_passes + 1 if remaining_rows == rows else 0
        rows = remaining_rows
    return rows


def build_proximity_graph(data, rows, combine_distances):
    """Return {row: set of adjacent rows}.

    `combine_distances` is `np.add` for the Gabriel graph, and `np.maximum` for the relative
    neighborhood graph.
    """
    distances = data.squared_distances[np.ix_(rows, rows)]
    is_adjacent = [
        ~(combine_distances(distances[index], distances) < distances[index, :, None]).any(axis=1)
        for index in range(len(rows))
    ]
    return {
        row: set(np.array(rows)[is_adjacent[index]].tolist()) - {row}
        for index, row in enumerate(rows)
    }


def graph_editing(data, combine_distances, order=1, condense=False):
    graph = build_proximity_graph(data, data.all_rows, combine_distances)

    def is_selected(row):
        second_order_neighbors = graph[row].union(
            *(graph[neighbor] for neighbor in graph[row] if data.y[neighbor] == data.y[row])
        )
        return any(
            data.is_vote_correct(row, data.find_neighbors(row, voters))
            for voters in [graph[row], second_order_neighbors][:order]
        )

    rows = list(filter(is_selected, data.all_rows))
    if not condense:
        return rows
    graph = build_proximity_graph(data, rows, combine_distances)
    return [row for row in rows if any(data.y[neighbor] != data.y[row] for neighbor in graph[row])]


def gabriel_editing(data, **params):
    return graph_editing(data, np.add, **params)


def rng_editing(data, **params):
    return graph_editing(data, np.maximum, **params)


def acc(data, min_points=1):
    pairs = [
        (row, neighbor)
        for row in data.all_rows
        for neighbor in data.find_neighbors(row, data.all_rows, 1)
    ]
    points = Counter(neighbor for row, neighbor in pairs if data.y[row] == data.y[neighbor])
    return [row for row in data.all_rows if points[row] >= min_points]


def tomek_links(data, remove="both"):
    def is_removed(row):
        return any(
            data.find_neighbors(neighbor, data.all_rows, 1) == [row]
            and data.y[neighbor] != data.y[row]
            and (
                remove == "both"
                or data.get_tie_break_key(data.y[row]) < data.get_tie_break_key(data.y[neighbor])
            )
            for neighbor in data.find_neighbors(row, data.all_rows, 1)
        )

    return [row for row in data.all_rows if not is_removed(row)]


def hamamoto_bootstrap(data, n_neighbors=3):
    neighbors = [
        data.find_neighbors(row, data.rows_by_label[data.y[row]], n_neighbors - 1)
        for row in data.all_rows
    ]
    return [compute_mean(data.X[[row, *neighbors[row]]]) for row in data.all_rows], data.y


def compute_fitness(data, selected_rows, n_neighbors=1, fitness="accuracy"):
    """Return the exact leave-one-out score of all rows, with `selected_rows` as the prototypes."""
    total = Fraction(0)
    for row in data.all_rows:
        neighbors = data.find_neighbors(row, selected_rows, n_neighbors)
        if neighbors and data.is_vote_correct(row, neighbors):
            n_correct_votes = int((data.y[neighbors] == data.y[row]).sum())
            total += 1 if fitness == "accuracy" else Fraction(n_correct_votes, len(neighbors))
    return total / len(data.all_rows)


class Individual(NamedTuple):
    """A member of the population of `genetic_editing`."""

    fitness: Fraction
    n_selected_rows: int
    # For each row, whether it is selected.
    genes: list[bool]


def genetic_editing(data, random_state, population_size, n_generations, **fitness_params):
    n_rows = len(data.all_rows)

    def evaluate_genes(genes):
        rows = np.flatnonzero(genes).tolist()
        return Individual(compute_fitness(data, rows, **fitness_params), len(rows), genes)

    def mutate_genes(genes, stream):
        """Flip each gene with probability 1 / n_rows, by drawing geometric gaps between flips."""

        def draw_gap():
            return int(math.log1p(-stream.draw_fraction()) / math.log1p(-1 / n_rows))

        index = -1
        while (index := index + 1 + draw_gap()) < n_rows:
            genes[index] = not genes[index]
        return genes

    def select_fittest(individuals):
        return sorted(
            individuals, key=lambda individual: (-individual.fitness, individual.n_selected_rows)
        )[:population_size]

    streams = [RandomStream(random_state, (0, 1, index)) for index in range(population_size)]
    population = select_fittest(
        evaluate_genes([stream.draw_fraction() < 0.8 for _ in range(n_rows)]) for stream in streams
    )
    for generation in range(1, n_generations + 1):
        if population[0].fitness == 1 or n_rows == 1:
            break
        stream = RandomStream(random_state, (generation, 0, 0))
        parents = stream.draw_permutation(individual.genes for individual in population)
        children = []
        for first_parent, second_parent in zip(parents[::2], parents[1::2], strict=False):
            crossover_index = 1 + stream.draw_index(n_rows - 1)
            children += [
                first_parent[:crossover_index] + second_parent[crossover_index:],
                second_parent[:crossover_index] + first_parent[crossover_index:],
            ]
        streams = [
            RandomStream(random_state, (generation, 1, index)) for index in range(len(children))
        ]
        population = select_fittest(
            [*population, *map(evaluate_genes, map(mutate_genes, children, streams, strict=True))]
        )
    return np.flatnonzero(population[0].genes).tolist()
