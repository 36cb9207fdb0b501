"""Fits discriminants to the distances from rows to prototypes, one block of rows at a time.

Classes are numbered by appearance id, so that renaming them cannot change any rounding error.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from ppcrs._native_types import AppearanceIds

type FloatArray = NDArray[np.float64]

# A large matrix is factorized in strips of this many rows, so that Ctrl-C is handled between them.
_FIRST_STRIP_ROWS, _STRIP_ROWS = 2048, 128
# The ridge penalty, relative to the largest singular value. Singular values far below it are
# treated as rounding errors.
_RELATIVE_RIDGE = 1e-11
_N_FILTER_PASSES = 3
# The block size of LAPACK's QR update.
_QR_BLOCK_SIZE = 32
# Distances are rescaled by a power of 2 ** this, so that ordinary magnitudes are left unchanged.
_RESCALING_EXPONENT_STEP = 20


class DistanceBlock(NamedTuple):
    """The distances from some training rows to the prototypes."""

    row_indices: NDArray[np.intp]
    # Of shape (len(row_indices), n_prototypes).
    distances: FloatArray


# A function that takes row indices, and yields their distances in blocks.
type DistanceSource = Callable[[NDArray[np.intp]], Iterator[DistanceBlock]]


class Coefficients(NamedTuple):
    """A fitted discriminant, with one offset and one row of weights for each appearance id."""

    offsets: FloatArray
    weights: FloatArray


class Shrinkage(NamedTuple):
    """The fraction of a covariance matrix that each shrinkage target replaces."""

    diagonal: float
    identity: float
    # The pooled covariance replaces this fraction of a class's covariance first (Friedman, 1989).
    pooled: float = 0.0

    def compute_whitener(self, covariance: FloatArray) -> FloatArray:
        """Return the lower triangular W with W C W' = I, where C is `covariance` after shrinkage.

        W is the inverse of the Cholesky factor of C, computed in strips. `pooled` is not applied.
        """
        variances = covariance.diagonal()
        regularized = (1 - self.diagonal - self.identity) * covariance
        regularized += np.diag(self.diagonal * variances + self.identity * variances.mean())
        whitener, size = np.zeros_like(regularized), len(regularized)
        for start, end in pairwise([0, *range(_FIRST_STRIP_ROWS, size, _STRIP_ROWS), size]):
            leading_block = whitener[:start, :start]
            off_diagonal = regularized[start:end, :start] @ leading_block.T
            schur_complement = regularized[start:end, start:end] - off_diagonal @ off_diagonal.T
            factor, error_code = linalg.lapack.dpotrf(schur_complement, lower=True)
            if error_code:
                raise ValueError(
                    "a covariance of the distances is singular. Raise identity_shrinkage"
                )
            inverse_factor = linalg.lapack.dtrtri(factor, lower=True)[0]
            whitener[start:end, start:end] = inverse_factor
            whitener[start:end, :start] = -(inverse_factor @ off_diagonal) @ leading_block
        return whitener


def fit_fisher_discriminant(
    iter_distances: DistanceSource, appearance_ids: AppearanceIds, n_classes: int
) -> Coefficients:
    """Fit one-vs-rest least squares, with the target 1 for a row's class and -1 for the others.

    The distances are nearly collinear, so this updates a QR factorization instead of forming the
    normal equations. Its columns are the intercept, the distances and the targets.
    """
    factor = None
    for row_indices, distances in iter_distances(np.arange(len(appearance_ids))):
        n_inputs = distances.shape[1] + 1
        block = np.full((len(row_indices), n_inputs + n_classes), -1.0, order="F")
        block[:, 0], block[:, 1:n_inputs] = 1, distances
        block[np.arange(len(row_indices)), n_inputs + appearance_ids[row_indices]] = 1
        if factor is None:
            factor = np.zeros((block.shape[1],) * 2, order="F")
        factor = _update_qr_factor(factor, block)
    assert factor is not None
    # With very large or very small distances, the ridge would suppress either the intercept or the
    # distances, so the distances are rescaled to be comparable to the intercept.
    typical_distance = abs(factor[0, 1:n_inputs]).max() / abs(factor[0, 0]) or 1.0
    n_exponent_steps = round(np.log2(typical_distance) / _RESCALING_EXPONENT_STEP)
    distance_scale = 2.0 ** (-_RESCALING_EXPONENT_STEP * n_exponent_steps)
    column_scales = np.r_[1, np.full(n_inputs - 1, distance_scale)]
    factor[:, :n_inputs] *= column_scales
    solution = _solve_min_norm(factor, n_inputs)
    return Coefficients(solution[0], solution[1:].T * column_scales[1:])


def _update_qr_factor(factor: FloatArray, rows: FloatArray) -> FloatArray:
    """Return the triangular QR factor of `factor` stacked on `rows`. Both are overwritten."""
    block_size = min(_QR_BLOCK_SIZE, len(factor))
    updated_factor: FloatArray = linalg.lapack.dtpqrt(
        0, block_size, factor, rows, overwrite_a=1, overwrite_b=1
    )[0]
    return updated_factor


def _solve_min_norm(factor: FloatArray, n_inputs: int) -> FloatArray:
    """Return the minimum-norm least-squares solution from the triangular QR `factor`.

    The first `n_inputs` columns are the inputs, which may be linearly dependent, and the others are
    the targets. An SVD could take a minute and cannot be interrupted, so this adds a tiny ridge
    penalty, and then filters out the directions that are determined only by the penalty.
    """
    ridge = _RELATIVE_RIDGE * np.linalg.norm(factor[:n_inputs, :n_inputs])
    for start in range(0, n_inputs, _STRIP_ROWS):
        identity_strip = np.eye(min(_STRIP_ROWS, n_inputs - start), len(factor), start, order="F")
        factor = _update_qr_factor(factor, ridge * identity_strip)
    input_factor = np.asfortranarray(factor[:n_inputs, :n_inputs])
    solution: FloatArray = linalg.solve_triangular(input_factor, factor[:n_inputs, n_inputs:])
    for _ in range(_N_FILTER_PASSES):
        solution -= ridge**2 * linalg.cho_solve((input_factor, False), solution)
    return solution


def _compute_mean_and_covariance(
    iter_distances: DistanceSource, row_indices: NDArray[np.intp]
) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the unbiased covariance of the distances of `row_indices`.

    The sums are relative to the first row, so the covariance of equal rows is exactly zero.
    """
    blocks = (distances for _, distances in iter_distances(row_indices))
    first_block = next(blocks)
    origin = first_block[0].copy()
    first_block -= origin
    sums, scatter = first_block.sum(axis=0), first_block.T @ first_block
    for block in blocks:
        block -= origin
        sums += block.sum(axis=0)
        scatter += block.T @ block
    n_rows = len(row_indices)
    scatter -= np.outer(sums, sums / n_rows)
    return origin + sums / n_rows, scatter / max(n_rows - 1, 1)


class ClassMoments(NamedTuple):
    """The statistics of each class's distances, indexed by appearance id."""

    priors: FloatArray
    means: list[FloatArray]
    # This is empty for the linear discriminant.
    covariances: list[FloatArray]
    pooled_covariance: FloatArray

    def compute_whiteners(self, shrinkage: Shrinkage) -> Iterator[FloatArray]:
        """Yield each class's whitener. A class with zero covariance uses the pooled covariance."""
        fraction = shrinkage.pooled
        get_pooled_whitener = cache(lambda: self.compute_pooled_whitener(shrinkage))
        for covariance in self.covariances:
            if fraction == 1 or not covariance.any():
                yield get_pooled_whitener()
            else:
                yield shrinkage.compute_whitener(
                    (1 - fraction) * covariance + fraction * self.pooled_covariance
                )

    def compute_pooled_whitener(self, shrinkage: Shrinkage) -> FloatArray:
        """Return the whitener of the pooled covariance, or the identity if that is zero."""
        covariance = self.pooled_covariance
        return (
            shrinkage.compute_whitener(covariance) if covariance.any() else np.eye(len(covariance))
        )


def compute_class_moments(
    iter_distances: DistanceSource,
    appearance_ids: AppearanceIds,
    row_indices: NDArray[np.intp],
    is_quadratic: bool,
) -> ClassMoments:
    """Compute the class statistics over `row_indices`, which must include every class."""
    subset_ids = appearance_ids[row_indices]
    class_sizes = np.bincount(subset_ids)
    priors = class_sizes / len(row_indices)
    sorted_indices = row_indices[subset_ids.argsort(kind="stable")]
    rows_by_class = np.split(sorted_indices, class_sizes.cumsum()[:-1])
    means, covariances, pooled_covariance = [], [], np.zeros(())
    for class_rows, prior in zip(rows_by_class, priors, strict=True):
        mean, covariance = _compute_mean_and_covariance(iter_distances, class_rows)
        means.append(mean)
        pooled_covariance = pooled_covariance + prior * covariance
        if is_quadratic:
            covariances.append(covariance)
    return ClassMoments(priors, means, covariances, pooled_covariance)


def fit_gaussian_discriminant(
    iter_distances: DistanceSource,
    appearance_ids: AppearanceIds,
    shrinkage: Shrinkage,
    is_quadratic: bool,
) -> Coefficients:
    """Fit a normal density to each class, and return the coefficients of the log densities.

    If `is_quadratic`, the weights of a class are its mean followed by its packed whitener, which is
    the layout that the native model expects.
    """
    row_indices = np.arange(len(appearance_ids))
    moments = compute_class_moments(iter_distances, appearance_ids, row_indices, is_quadratic)
    log_priors = np.log(moments.priors)
    if not is_quadratic:
        whitener = moments.compute_pooled_whitener(shrinkage)
        whitened_means = np.array(moments.means) @ whitener.T
        offsets = log_priors - 0.5 * (whitened_means * whitened_means).sum(axis=1)
        return Coefficients(offsets, whitened_means @ whitener)
    log_determinants, packed_whiteners = zip(
        *map(_pack_whitener, moments.compute_whiteners(shrinkage)), strict=True
    )
    # This frees the covariances before the weights are copied into one array.
    moments.covariances.clear()
    return Coefficients(log_priors + log_determinants, np.hstack([moments.means, packed_whiteners]))


def _pack_whitener(whitener: FloatArray) -> tuple[float, FloatArray]:
    """Return the log determinant of `whitener`, and its lower triangle in row-major order.

    That log determinant is -1/2 times the log determinant of the covariance.
    """
    return np.log(whitener.diagonal()).sum(), whitener[np.tri(len(whitener), dtype=bool)]
