"""The greedy partition of features into correlated blocks (section 2.4 of the PPC paper)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppcrs._data.arrays import as_table
from ppcrs._utils.param_validation import check_integer

# The correlation matrix of this many features takes half a gigabyte.
_MAX_FEATURES = 8192
# Rows are converted to float64 in chunks of about this many values.
_VALUES_PER_CHUNK = 1 << 22
# The correlation matrix is computed in strips of this many rows, with Ctrl-C handled between them.
_STRIP_ROWS = 512
# Correlations are rounded to multiples of the inverse of this number. Their last bits depend on the
# BLAS and its thread count, and must not break a tie.
_ROUNDING_SCALE = 2**30


def check_n_blocks(n_blocks: Any, n_features: int) -> int:
    return check_integer("n_blocks", n_blocks, 1, n_features, max_prefix="n_features=")


def find_partition(X: Any, n_blocks: int) -> list[list[int]]:
    """Partition the features into blocks, with high correlation within and low correlation between.

    The least correlated features seed the blocks. Each remaining feature, in index order, joins the
    block with which its mean correlation is highest. The correlation is signed, a constant feature
    has correlation 0, and a tie goes to the lower index.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The rows of one class.
    n_blocks : int
        The number of blocks, from 1 to ``n_features``.

    Returns
    -------
    partition : list of lists of int
        The feature indices of each block, in ascending order.

    Examples
    --------
    >>> from ppcrs.trees import find_partition
    >>> find_partition([[0, 9, 1], [1, 5, 2], [2, 1, 4]], 2)
    [[0, 2], [1]]
    """
    table = as_table(X)
    n_features = table.shape[1]
    n_blocks = check_n_blocks(n_blocks, n_features)
    if not (is_finite := np.isfinite(table)).all():
        row_index, column_index = np.unravel_index(is_finite.argmin(), table.shape)
        raise ValueError(f"X contains NaN or infinity at row {row_index}, column {column_index}")
    if n_blocks == 1:
        return [list(range(n_features))]
    if n_blocks == n_features:
        return [[feature] for feature in range(n_features)]
    if n_features > _MAX_FEATURES:
        raise ValueError(
            f"blocks can be found for at most {_MAX_FEATURES} features, not {n_features}: "
            "give your own partition"
        )

    correlation = _compute_correlation(table)
    blocks = [[feature] for feature in _select_seed_features(correlation, n_blocks)]
    seed_features = [block[0] for block in blocks]
    correlation_sums, block_sizes = correlation[seed_features], np.ones(n_blocks)
    for feature in sorted(set(range(n_features)) - set(seed_features)):
        block_index = int((correlation_sums[:, feature] / block_sizes).argmax())
        blocks[block_index].append(feature)
        correlation_sums[block_index] += correlation[feature]
        block_sizes[block_index] += 1
    return [sorted(block) for block in blocks]


def _select_seed_features(correlation: NDArray[np.float64], n_blocks: int) -> list[int]:
    """Return the first feature of each block. This overwrites the diagonal of `correlation`.

    The first two are the least correlated pair. Each further one has the smallest total correlation
    with the previous ones.
    """
    np.fill_diagonal(correlation, np.inf)
    seed_features = sorted(divmod(int(correlation.argmin()), len(correlation)))
    correlation_sums = correlation[seed_features].sum(axis=0)
    while len(seed_features) < n_blocks:
        seed_features.append(int(correlation_sums.argmin()))
        correlation_sums += correlation[seed_features[-1]]
    return seed_features


def _compute_correlation(table: NDArray[Any]) -> NDArray[np.float64]:
    """Return the rounded Pearson correlation matrix of the columns, with 0 for a constant one."""
    n_rows, n_features = table.shape
    minima, maxima = table.min(axis=0).astype(np.float64), table.max(axis=0).astype(np.float64)
    # Scaling by a power of two is exact, and prevents overflow and underflow in the products.
    exponent = -np.frexp(np.maximum(maxima, -minima))[1]
    chunks = np.array_split(table, 1 + table.size // _VALUES_PER_CHUNK)
    sums = sum(np.ldexp(chunk, exponent, dtype=np.float64).sum(axis=0) for chunk in chunks)
    mean = sums / n_rows
    # This holds the scatter matrix first, and is then normalized in place.
    matrix = np.zeros((n_features, n_features))
    # The row and column ranges of the strips that cover the upper triangle.
    strips = [
        (slice(start, start + _STRIP_ROWS), slice(start, None))
        for start in range(0, n_features, _STRIP_ROWS)
    ]
    for chunk in chunks:
        centered = np.ldexp(chunk, exponent, dtype=np.float64) - mean
        for rows, columns in strips:
            matrix[rows, columns] += centered[:, rows].T @ centered[:, columns]
    norms = np.sqrt(np.where(minima < maxima, matrix.diagonal(), np.inf))
    for rows, columns in strips:
        strip = np.round(
            matrix[rows, columns] / np.outer(norms[rows], norms[columns]) * _ROUNDING_SCALE
        )
        matrix[rows, columns] = strip / _ROUNDING_SCALE
        matrix[columns, rows] = strip.T / _ROUNDING_SCALE
    return matrix
