"""Accuracy as a function of the number of prototypes, as in chapter 6 of Lozano's thesis."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ppcrs.evaluation._aggregation import ResultAggregator
from ppcrs.evaluation._cross_validation import CacheDirectory, CrossValidator
from ppcrs.evaluation._tuning import KnnParams

# The prototype generators that take the parameter `n_prototypes`.
_GENERATORS = ("Chen", "LVQ", "MixtGauss")


def prototype_curves(
    X: Any,
    y: Any,
    cv: Any = 5,
    *,
    sizes: Iterable[int] | None = None,
    groups: Any = None,
    random_state: int = 0,
    n_jobs: int | None = None,
    cache: CacheDirectory = None,
) -> pd.DataFrame:
    """Cross-validate 1-NN on several numbers of prototypes from Chen, LVQ and MixtGauss.

    Inside each training fold, the rows are first standardised and edited by Wilson's rule.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The numeric features.
    y : array-like of shape (n_samples,)
        The class labels.
    sizes : iterable of int, optional
        The numbers of prototypes to request. By default, up to eight numbers that are spaced
        geometrically from the number of classes to half the number of training rows.
    cv, groups, random_state, n_jobs, cache
        As in :func:`ppcrs.compare`.

    Returns
    -------
    DataFrame
        One row for each method and size, with the columns ``method``, ``n_asked`` (the requested
        size), ``n_prototypes`` (the mean actual size) and ``accuracy`` (in percent). A size at
        which a method fails is omitted.

    Raises
    ------
    ValueError
        If ``sizes`` is empty, or every method fails at every size.

    Examples
    --------
    >>> import ppcrs
    >>> ppcrs.evaluation.prototype_curves(*ppcrs.datasets.load("iris"), sizes=[3, 9]).shape
    (6, 4)
    """
    validator = CrossValidator.from_xy(X, y, cv, groups, random_state, n_jobs, cache)
    validator = validator.group_dependent_rows(X, cv, random_state)
    sizes = make_prototype_grid(validator) if sizes is None else list(sizes)
    return measure_curves(validator, sizes, random_state)


def make_prototype_grid(
    validator: CrossValidator, n_sizes: int = 8, max_prototypes: float = np.inf
) -> list[int]:
    """Return up to `n_sizes` distinct prototype counts, spaced geometrically.

    They run from the number of classes to half the training rows, or to `max_prototypes` if that
    is smaller.
    """
    min_size, n_train = len(validator.labels.names), len(validator.splits[0][0])
    max_size = max(min(n_train // 2, max_prototypes), min_size)
    return sorted(set(np.geomspace(min_size, max_size, n_sizes).round().astype(int).tolist()))


def measure_curves(
    validator: CrossValidator, sizes: list[int], seed: int, knn_params: Sequence[KnnParams] = ()
) -> pd.DataFrame:
    """Return the frame of `prototype_curves` for the folds of `validator`.

    `knn_params` has one element per fold, or is empty to use the defaults of `KnnParams`.
    """
    knn_params = knn_params or [KnnParams()] * len(validator.splits)
    points = [(generator, size) for generator in _GENERATORS for size in sizes]
    estimators_by_point = {
        point_index: [
            params.make_classifier(f"wilson+{generator}:n_prototypes={size}", seed)
            for params in knn_params
        ]
        for point_index, (generator, size) in enumerate(points)
    }
    cv_results = validator.evaluate(estimators_by_point, "sizing prototypes", is_timed=False)
    if not cv_results.results:
        raise ValueError(next(iter(cv_results.failures.values()), "sizes is empty"))
    accuracies = ResultAggregator(validator, cv_results).by_method["accuracy"]
    records = [
        (
            *points[point_index],
            np.mean([result.n_stored_rows for result in results]),
            accuracies[point_index],
        )
        for point_index, results in cv_results.results.items()
    ]
    return pd.DataFrame(records, columns=["method", "n_asked", "n_prototypes", "accuracy"])
