"""Generates rows that test whether a model depends on the rounding errors of a PCA."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_PROBE_ROW_COUNT = 1024


def find_null_components(pca: Any) -> NDArray[np.bool_]:
    """Return a mask of the components whose variance is indistinguishable from rounding error."""
    component_std = np.sqrt(pca.explained_variance_)
    magnitude = max(component_std.max(), abs(pca.mean_).max())
    # The covariance solver's relative error is about eps in a variance, and so about sqrt(eps) in a
    # standard deviation.
    tolerance = 10 * np.sqrt(np.finfo(pca.components_.dtype).eps) * magnitude
    return np.asarray(component_std <= tolerance)


def generate_probe_rows(pca: Any) -> NDArray[Any]:
    """Draw rows with the training mean and covariance, but no variance in the null components."""
    component_std = np.where(find_null_components(pca), 0.0, np.sqrt(pca.explained_variance_))
    scores = np.random.RandomState(0).normal(size=(_PROBE_ROW_COUNT, len(component_std)))
    return np.asarray(pca.mean_ + (scores * component_std) @ pca.components_, pca.components_.dtype)
