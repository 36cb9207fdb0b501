"""Selects the shrinkage of the quadratic discriminant by its accuracy on held-out rows."""

from itertools import product

import numpy as np
from numpy.typing import NDArray

from ppcrs._data.duplicates import find_duplicates
from ppcrs._data.sampling import sample_randomly
from ppcrs._data.splits import make_stratified_splits
from ppcrs._data.training_set import TrainingSet
from ppcrs._utils.progress import ProgressCounter
from ppcrs.classifiers.dissimilarity._discriminants import (
    ClassMoments,
    DistanceSource,
    FloatArray,
    Shrinkage,
    compute_class_moments,
)

DEFAULT_SHRINKAGE = Shrinkage(0.01, 0.01, 0.0)
# A tie goes to the earlier candidate, and the first is `DEFAULT_SHRINKAGE`.
_CANDIDATES = [
    Shrinkage(ridge, ridge, pooled_fraction)
    for ridge, pooled_fraction in product((0.01, 0.1, 1e-4, 1e-6), (0.0, 0.1, 0.5, 1.0))
]
_N_FOLDS = 5
# Splits are added until this many rows have been held out, and each split scores at most as many.
_VALIDATION_ROW_COUNT = 2000
# Rows are scored in blocks of this size, so that Ctrl-C is handled between them.
_BLOCK_ROW_COUNT = 256


def select_shrinkage(
    iter_distances: DistanceSource, training_set: TrainingSet, has_prototype: NDArray[np.bool_]
) -> Shrinkage:
    """Return the candidate that classifies the most held-out rows correctly.

    `has_prototype` is indexed by class id. A class for which it is false is never predicted.
    """
    labels = training_set.labels
    appearance_ids = labels.appearance_ids
    predictable_ids = np.sort(labels.appearance_id_of_class[has_prototype])
    n_splits = min(-(-_VALIDATION_ROW_COUNT * _N_FOLDS // len(appearance_ids)), _N_FOLDS)
    duplicates = find_duplicates(training_set.table, labels.class_ids)
    splits = make_stratified_splits(labels, _N_FOLDS, n_splits, 0, duplicates)
    correct_counts = np.zeros(len(_CANDIDATES), np.intp)
    with ProgressCounter("selecting the shrinkage", len(splits) * len(_CANDIDATES)) as progress:
        for train_indices, test_indices in splits:
            moments = compute_class_moments(
                iter_distances, appearance_ids, train_indices, is_quadratic=True
            )
            test_indices = sample_randomly(
                test_indices, _VALIDATION_ROW_COUNT, np.random.RandomState(0)
            )
            distances = np.vstack([block.distances for block in iter_distances(test_indices)])
            for index, shrinkage in enumerate(_CANDIDATES):
                log_densities = _compute_log_densities(moments, shrinkage, distances)
                predicted = predictable_ids[log_densities[predictable_ids].argmax(axis=0)]
                correct_counts[index] += np.count_nonzero(predicted == appearance_ids[test_indices])
                progress.advance(1)
    return _CANDIDATES[correct_counts.argmax()]


def _compute_log_densities(
    moments: ClassMoments, shrinkage: Shrinkage, distances: FloatArray
) -> FloatArray:
    """Return the joint log densities up to a constant, with the shape (n_classes, n_rows)."""
    blocks = np.split(distances, range(_BLOCK_ROW_COUNT, len(distances), _BLOCK_ROW_COUNT))
    log_densities = []
    for prior, mean, whitener in zip(
        moments.priors, moments.means, moments.compute_whiteners(shrinkage), strict=True
    ):
        squared_norms = [np.square((block - mean) @ whitener.T).sum(axis=1) for block in blocks]
        offset = np.log(prior) + np.log(whitener.diagonal()).sum()
        log_densities.append(offset - 0.5 * np.concatenate(squared_norms))
    return np.array(log_densities)
