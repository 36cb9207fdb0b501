"""Brute-force reference implementations of the condensing methods.

Each takes a `LabeledDataset` and the reducer's parameters. The methods that select rows return
those rows, and the methods that generate prototypes return (vectors, labels).
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from tests.oracles.dataset import LabeledDataset, compute_mean, compute_squared_distances
from tests.oracles.editing import wilson
from tests.oracles.random_stream import RandomStream


def find_ncn_group(data, row, candidates, max_group_size=np.inf, n_neighbors=np.inf):
    """Return the nearest centroid neighbors of `row`, up to the first one of another class.

    Duplicates of `row` count toward `n_neighbors`, but not toward `max_group_size`.
    """
    members, target = [], data.X[row].copy()
    unused_rows = [candidate for candidate in candidates if candidate != row]
    n_duplicates = (data.X[unused_rows] == target).all(axis=1).sum()
    while unused_rows and len(members) < min(max_group_size + n_duplicates, n_neighbors):
        neighbor = unused_rows.pop(compute_squared_distances(data.X[unused_rows], target).argmin())
        if data.y[neighbor] != data.y[row]:
            break
        members.append(neighbor)
        target += data.X[row] - data.X[neighbor]
    return members


def select_greedily(groups):
    """Let the row with the largest group absorb its members, until all `groups` are empty.

    `groups` maps each row to its members. Returns the rows that were not absorbed, and the
    (representative, absorbed rows) pair of each step.
    """
    merges = []
    while any(groups.values()):
        representative = max(groups, key=lambda row: (len(groups[row]), -row))
        absorbed_rows, groups[representative] = groups[representative], []
        merges.append((representative, absorbed_rows))
        groups = {
            row: [member for member in groups[row] if member not in absorbed_rows]
            for row in groups
            if row not in absorbed_rows
        }
    return list(groups), merges


def max_ncn(data, rows=None, **group_limits):
    rows = data.all_rows if rows is None else rows
    groups = {row: find_ncn_group(data, row, rows, **group_limits) for row in rows}
    return select_greedily(groups)[0]


def iterative_max_ncn(data, **group_limits):
    rows = data.all_rows
    while (remaining_rows := max_ncn(data, rows, **group_limits)) != rows:
        rows = remaining_rows
    return rows


def add_misclassified_rows(data, prototypes, row_order):
    """Apply Hart's rule: add each misclassified row to `prototypes`, until a pass adds none."""
    previous_count = 0
    while len(prototypes) > previous_count:
        previous_count = len(prototypes)
        for row in row_order:
            if row not in prototypes and data.is_misclassified(row, prototypes):
                prototypes.append(row)
    return sorted(prototypes)


def consistent(data):
    return add_misclassified_rows(data, max_ncn(data), data.all_rows)


def hart(data, shuffle=False, random_state=None):
    rows = RandomStream(random_state).draw_permutation(data.all_rows) if shuffle else data.all_rows
    return add_misclassified_rows(data, rows[:1], rows)


def reconsistent(data, **group_limits):
    prototypes = max_ncn(data, **group_limits)
    misclassified_rows = [row for row in data.all_rows if data.is_misclassified(row, prototypes)]
    new_prototypes, _ = select_greedily(
        {
            row: find_ncn_group(data, row, data.all_rows, **group_limits)
            for row in misclassified_rows
        }
    )
    return sorted({*prototypes, *new_prototypes})


def centroide(data, iterate=False, is_weighted=False):
    weights = np.ones(len(data.all_rows))
    while True:
        remaining_rows, merges = select_greedily(
            {row: find_ncn_group(data, row, data.all_rows) for row in data.all_rows}
        )
        vectors = data.X.copy()
        for representative, absorbed_rows in merges:
            rows = [representative, *absorbed_rows]
            row_weights = weights[rows] if is_weighted else np.ones(len(rows))
            weighted_sum = np.cumsum(row_weights[:, None] * vectors[rows], 0)[-1]
            vectors[representative] = weighted_sum / row_weights.sum()
            weights[representative] = weights[rows].sum()
        data = LabeledDataset(vectors[remaining_rows], data.y[remaining_rows])
        weights = weights[remaining_rows]
        if not (iterate and merges):
            return data.X, data.y


def weighted_centroide(data, iterate=False):
    return centroide(data, iterate, is_weighted=True)


def compute_squared_diameter(data, region):
    return data.squared_distances[np.ix_(region, region)].max()


def split_region(data, region):
    """Split the rows of `region` in two, by which row of its farthest pair is nearer."""
    distances = data.squared_distances
    farthest_pair = divmod(distances[np.ix_(region, region)].argmax(), len(region))
    first_pivot, second_pivot = (region[index] for index in farthest_pair)
    first_half = [
        row for row in region if distances[row, first_pivot] <= distances[row, second_pivot]
    ]
    return [first_half, [row for row in region if row not in first_half]]


def chen(data, n_prototypes):
    def find_majority_label(region):
        counts = Counter(data.y[region])
        return min(counts, key=lambda label: (-counts[label], data.get_tie_break_key(label)))

    regions = [data.all_rows]
    while len(regions) < n_prototypes and (
        splittable_regions := [
            region for region in regions if compute_squared_diameter(data, region) > 0
        ]
    ):
        impure_regions = [region for region in splittable_regions if len(set(data.y[region])) > 1]
        widest_region = max(
            impure_regions or splittable_regions,
            key=lambda region: (compute_squared_diameter(data, region), -region[0]),
        )
        regions = sorted(
            [region for region in regions if region != widest_region]
            + split_region(data, widest_region)
        )
    vectors = [compute_mean(data.X[region]) for region in regions]
    return vectors, list(map(find_majority_label, regions))


def rsp3(data):
    def split_until_pure(region):
        if len(set(data.y[region])) == 1 or compute_squared_diameter(data, region) == 0:
            return [region]
        return [leaf for half in split_region(data, region) for leaf in split_until_pure(half)]

    regions = sorted(split_until_pure(data.all_rows))
    # A region of identical rows can hold several classes, and gives one prototype for each.
    subsets = [
        [row for row in region if data.y[row] == label]
        for region in regions
        for label in data.rows_by_label
    ]
    vectors = [compute_mean(data.X[rows]) for rows in subsets if rows]
    return vectors, [data.y[rows[0]] for rows in subsets if rows]


def fcnn(data):
    prototypes = []
    new_prototypes = [data.sort_by_distance_to_mean(label)[0] for label in data.rows_by_label]
    while new_prototypes:
        prototypes = sorted(prototypes + new_prototypes)
        nearest_prototypes = {
            row: data.find_neighbors(row, prototypes, 1)[0]
            for row in data.all_rows
            if row not in prototypes
        }
        misclassified_rows = {
            prototype: [
                row
                for row in nearest_prototypes
                if nearest_prototypes[row] == prototype and data.y[row] != data.y[prototype]
            ]
            for prototype in prototypes
        }
        new_prototypes = [
            row
            for prototype in prototypes
            for row in data.find_neighbors(prototype, misclassified_rows[prototype], 1)
        ]
    return prototypes


def drop3(data, n_neighbors=3):
    """A row's enemies have another label, and its associates have it among their neighbors."""

    def compute_enemy_distance(row):
        enemies = [prototype for prototype in prototypes if data.y[prototype] != data.y[row]]
        return min((data.squared_distances[row, enemy] for enemy in enemies), default=np.inf)

    def count_correct(rows, candidates):
        return sum(
            data.is_vote_correct(row, data.find_neighbors(row, candidates, n_neighbors))
            for row in rows
        )

    prototypes = wilson(data, n_neighbors)
    for candidate in sorted(prototypes, key=compute_enemy_distance, reverse=True):
        associates = [
            row
            for row in data.all_rows
            if candidate in data.find_neighbors(row, prototypes, n_neighbors + 1)
        ]
        other_prototypes = [prototype for prototype in prototypes if prototype != candidate]
        if len(prototypes) > n_neighbors + 1 and (
            count_correct(associates, other_prototypes) >= count_correct(associates, prototypes)
        ):
            prototypes = other_prototypes
    return prototypes


def select_initial_codebook(data, n_prototypes, random_state):
    """Return the rows at which LVQ's prototypes start.

    Each class gets a quota in proportion to its size, and at least one. It fills the quota at
    random, and prefers the rows that Wilson editing with five neighbors selects.
    """
    quotas, n_rows = dict.fromkeys(data.rows_by_label, 1), len(data.all_rows)
    total = min(n_prototypes, n_rows)
    while sum(quotas.values()) < total:
        deficits = {
            label: len(rows) * total - quotas[label] * n_rows
            for label, rows in data.rows_by_label.items()
        }
        next_label = min(
            deficits, key=lambda label: (-deficits[label], data.get_tie_break_key(label))
        )
        quotas[next_label] += 1
    edited_rows, initial_rows = wilson(data, 5), []
    for appearance_id, (label, rows) in enumerate(data.rows_by_label.items()):
        rows = RandomStream(random_state, (1, appearance_id, 0)).draw_permutation(rows)
        initial_rows += sorted(rows, key=lambda row: row not in edited_rows)[: quotas[label]]
    return initial_rows


def predict_nearest_labels(data, vectors, labels):
    """Classify every row of `data` by 1-NN on the prototypes `vectors` and their `labels`."""
    return labels[[compute_squared_distances(vectors, point).argmin() for point in data.X]]


def lvq(data, safeguard, learning_rate, **params):
    def count_correct(codebook):
        return (predict_nearest_labels(data, *codebook) == data.y).sum()

    initial_codebook, trained_codebook = (
        train_lvq(data, learning_rate=rate, **params) for rate in (0, learning_rate)
    )
    if not safeguard or count_correct(trained_codebook) >= count_correct(initial_codebook):
        return trained_codebook
    retrained_codebooks = [
        train_lvq(data, learning_rate=learning_rate / divisor, **params) for divisor in (4, 16, 64)
    ]
    return max([initial_codebook, *retrained_codebooks], key=count_correct)


def train_lvq(
    data, n_prototypes, random_state, variant, n_steps, learning_rate, window=0.3, epsilon=0.1
):
    """Return the (vectors, labels) that Kohonen's update rule gives, without the safeguard."""
    initial_rows = select_initial_codebook(data, n_prototypes, random_state)
    stream = RandomStream(random_state)
    vectors, labels = data.X[initial_rows], data.y[initial_rows]
    prototype_rates = np.full(len(initial_rows), learning_rate)
    for step in range(n_steps):
        row = stream.draw_index(len(data.all_rows))
        distances = compute_squared_distances(vectors, data.X[row])
        nearest_two = distances.argsort(kind="stable")[:2]
        signs, nearest = np.where(labels == data.y[row], 1, -1), nearest_two[0]
        # `step_sizes` maps each prototype that moves to its signed step toward the row.
        rate, step_sizes = learning_rate * (1 - step / n_steps), {}
        if variant == "lvq1":
            step_sizes = {nearest: signs[nearest] * rate}
        elif variant == "olvq1":
            step_sizes = {nearest: signs[nearest] * prototype_rates[nearest]}
            prototype_rates[nearest] = min(
                learning_rate, prototype_rates[nearest] / (1 + step_sizes[nearest])
            )
        elif signs[nearest_two].sum() == 0:
            first_distance, second_distance = np.sqrt(distances[nearest_two])
            distance_ratio = first_distance / second_distance if second_distance else 1
            if distance_ratio > (1 - window) / (1 + window):
                step_sizes = {index: signs[index] * rate for index in nearest_two}
        elif signs[nearest_two].sum() == 2 and variant == "lvq3":
            step_sizes = dict.fromkeys(nearest_two, epsilon * rate)
        for index, step_size in step_sizes.items():
            vectors[index] += step_size * (data.X[row] - vectors[index])
    return vectors, labels


class GaussianMixture(NamedTuple):
    """A mixture with diagonal covariances. Each array has one row per component."""

    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray


def run_em_step(X, mixture, feature_ranges):
    """Return `mixture` after one expectation-maximization step on `X`."""
    weights, means, variances = mixture
    deviations = X[:, None] - means
    log_densities = -0.5 * (deviations**2 / variances + np.log(variances)).sum(axis=2)
    responsibilities = softmax(np.log(weights) + log_densities, axis=1)
    totals = responsibilities.sum(axis=0)[:, None]
    means = responsibilities.T @ X / totals
    variances = (responsibilities[..., None] * (X[:, None] - means) ** 2).sum(axis=0) / totals
    return GaussianMixture(
        responsibilities.mean(axis=0), means, np.maximum(variances, 1e-9 * feature_ranges**2)
    )


def mixt_gauss(data, n_prototypes_per_class, random_state):
    """Requires that no feature is constant, and that each class has enough distinct rows."""

    def get_prototypes(mixtures):
        vectors = np.vstack([mixture.means for mixture in mixtures])
        return vectors, np.repeat(list(data.rows_by_label), n_prototypes_per_class)

    def count_correct_by_class(mixtures):
        predictions = predict_nearest_labels(data, *get_prototypes(mixtures))
        return np.array(
            [(predictions[rows] == label).sum() for label, rows in data.rows_by_label.items()]
        )

    feature_ranges, mixtures = np.ptp(data.X, axis=0), []
    class_tables = [data.X[rows] for rows in data.rows_by_label.values()]
    for appearance_id, X in enumerate(class_tables):
        stream = RandomStream(random_state, (appearance_id, 0, 0))
        jitter = [
            [2 * stream.draw_fraction() - 1 for _ in feature_ranges]
            for _ in range(n_prototypes_per_class)
        ]
        variances = np.tile((0.1 * feature_ranges) ** 2, (n_prototypes_per_class, 1))
        weights = np.full(n_prototypes_per_class, 1 / n_prototypes_per_class)
        means = compute_mean(X) + 0.01 * feature_ranges * jitter
        mixtures.append(GaussianMixture(weights, means, variances))
    old_counts = count_correct_by_class(mixtures)
    while True:
        new_mixtures = [
            run_em_step(X, mixture, feature_ranges)
            for X, mixture in zip(class_tables, mixtures, strict=True)
        ]
        new_counts = count_correct_by_class(new_mixtures)
        # A class whose count decreases keeps its old mixture.
        mixtures = [
            (mixtures if new_counts[index] < old_counts[index] else new_mixtures)[index]
            for index in range(len(class_tables))
        ]
        if (new_counts <= old_counts).all():
            return get_prototypes(mixtures)
        old_counts = count_correct_by_class(mixtures)
