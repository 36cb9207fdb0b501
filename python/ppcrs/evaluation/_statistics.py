"""Statistics that compare methods: the ideal distance, the Pareto front and significance tests."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from ppcrs._data.splits import Split

SIGNIFICANCE_LEVEL = 0.05


def compute_ideal_distance(accuracy: Any, reduction: Any) -> Any:
    """Return the Euclidean distance from (`accuracy`, `reduction`), in percent, to (100, 100)."""
    return np.hypot(100 - accuracy, 100 - reduction)


def get_pareto_mask(*costs: Any) -> NDArray[np.bool_]:
    """Return the mask of the methods on the Pareto front of `costs`.

    Each of `costs` has one value per method. Lower is better, and NaN counts as infinity. A method
    is on the front unless another is at least as good in every cost and better in one.
    """
    points = np.column_stack(costs).astype(np.float64)
    points[np.isnan(points)] = np.inf
    is_dominated = [
        ((points <= point).all(axis=1) & (points < point).any(axis=1)).any() for point in points
    ]
    return ~np.array(is_dominated, dtype=bool)


def compute_p_value(
    correct_masks: list[NDArray[np.bool_]],
    baseline_masks: list[NDArray[np.bool_]],
    splits: list[Split],
    n_comparisons: int,
    groups: NDArray[Any] | None = None,
) -> float:
    """Return the p-value of the null hypothesis that a method is as accurate as the baseline.

    For each of `splits`, `correct_masks` and `baseline_masks` mark the test rows that the two
    predicted correctly. The result is the larger of two p-values. One accounts for the sampling of
    the test rows, with a Bonferroni correction for `n_comparisons`. The other, which needs several
    splits, accounts for the variation between folds.
    """
    differences = [
        is_correct.astype(np.int8) - is_baseline_correct
        for is_correct, is_baseline_correct in zip(correct_masks, baseline_masks, strict=True)
    ]
    row_indices = np.concatenate([test_indices for _, test_indices in splits])
    # A group, or a row that is tested in several folds, is a single observation.
    unit_ids = (
        row_indices if groups is None else np.unique(groups, return_inverse=True)[1][row_indices]
    )
    unit_differences = np.bincount(unit_ids, np.concatenate(differences))
    row_p_value = min(n_comparisons * _compute_sign_test_p_value(unit_differences), 1.0)
    if len(splits) > 1:
        return max(row_p_value, _compute_fold_test_p_value(differences, splits))
    return row_p_value


def _compute_sign_test_p_value(differences: NDArray[Any]) -> float:
    """Run McNemar's exact test, which is a sign test on the nonzero paired `differences`."""
    n_positive, n_nonzero = int((differences > 0).sum()), int((differences != 0).sum())
    return float(stats.binomtest(n_positive, n_nonzero).pvalue) if n_nonzero else 1.0


def _compute_fold_test_p_value(differences: list[NDArray[np.int8]], splits: list[Split]) -> float:
    """Run a two-sided z-test on the mean of `differences` in each fold.

    The standard error has Nadeau and Bengio's correction for overlapping training sets. The normal
    distribution is used because, with a few folds, Student's t would find almost no difference
    significant.
    """
    fold_means = np.array([fold_differences.mean() for fold_differences in differences])
    test_train_ratio = np.mean(
        [len(test_indices) / len(train_indices) for train_indices, test_indices in splits]
    )
    std_error = np.sqrt(fold_means.var(ddof=1) * (1 / len(fold_means) + test_train_ratio))
    mean = fold_means.mean()
    return float(2 * stats.norm.sf(abs(mean) / std_error) if std_error else mean == 0)
