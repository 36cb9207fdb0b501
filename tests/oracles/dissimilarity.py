"""Reference implementation of the discriminants on the distances to prototypes."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal


def compute_class_scores(
    discriminant,
    prototypes,
    X,
    y,
    queries,
    diagonal_shrinkage=0.01,
    identity_shrinkage=0.01,
    pooled_shrinkage=0,
):
    """Fit `discriminant` to `X` and `y`, and return scores of shape (n_queries, n_classes).

    The columns follow the sorted labels. For "fld", a score is the least-squares estimate of a
    target of 1 or -1. For "nlc" and "nqc", it is the log prior plus the Gaussian log density.
    """
    train_distances, query_distances = cdist(X, prototypes), cdist(queries, prototypes)
    classes = np.unique(y)
    if discriminant == "fld":
        targets = np.where(y[:, None] == classes, 1, -1)
        weights = np.linalg.lstsq(np.c_[np.ones(len(X)), train_distances], targets, rcond=None)[0]
        return np.c_[np.ones(len(queries)), query_distances] @ weights

    identity = np.eye(len(prototypes))
    rows_by_class = [train_distances[y == label] for label in classes]
    priors = [len(rows) / len(X) for rows in rows_by_class]
    covariances = [
        np.atleast_2d(np.cov(rows.T)) if np.ptp(rows, axis=0).any() else np.zeros_like(identity)
        for rows in rows_by_class
    ]
    pooled = sum(prior * covariance for prior, covariance in zip(priors, covariances, strict=True))
    class_scores = []
    for rows, prior, class_covariance in zip(rows_by_class, priors, covariances, strict=True):
        is_quadratic = discriminant == "nqc" and class_covariance.any()
        covariance = class_covariance if is_quadratic else pooled
        covariance = (1 - pooled_shrinkage) * covariance + pooled_shrinkage * pooled
        covariance = (
            (1 - diagonal_shrinkage - identity_shrinkage) * covariance
            + diagonal_shrinkage * np.diag(np.diag(covariance))
            + identity_shrinkage * np.trace(covariance) / len(prototypes) * identity
        )
        density = multivariate_normal(
            rows.mean(axis=0), covariance if covariance.any() else identity
        )
        class_scores.append(np.log(prior) + density.logpdf(query_distances))
    return np.transpose(class_scores)
