"""Aggregates cross-validation results into frames by fold, by class and by method."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ppcrs.evaluation._cross_validation import CrossValidator, CVResults
from ppcrs.evaluation._statistics import (
    SIGNIFICANCE_LEVEL,
    compute_ideal_distance,
    compute_p_value,
    get_pareto_mask,
)

# These columns are copied from the fields of `FoldResult` that have the same names.
_COST_COLUMNS = ["bytes", "fit_seconds", "predict_us", "single_row_us", "distances_per_query"]
_METRIC_COLUMNS = ["accuracy", "balanced_accuracy", "reduction", *_COST_COLUMNS]


class ResultAggregator:
    """Builds frames for the methods that completed every fold.

    Accuracies, recalls and reductions are percentages.
    """

    def __init__(self, validator: CrossValidator, cv_results: CVResults) -> None:
        self._validator, self._results = validator, cv_results.results

    @cached_property
    def by_fold(self) -> pd.DataFrame:
        """The metrics, with one row for each method and fold."""
        splits = self._validator.splits
        records = [
            {
                "method": method,
                "fold": fold_index,
                "n_train": len(train_indices),
                "n_test": len(test_indices),
                "accuracy": 100 * result.is_correct.mean(),
                "balanced_accuracy": np.nanmean(
                    self._compute_recalls(test_indices, result.is_correct)
                ),
                "reduction": 100 * (1 - result.n_stored_rows / len(train_indices)),
                **{column: getattr(result, column) for column in _COST_COLUMNS},
            }
            for method, results in self._results.items()
            for fold_index, (result, (train_indices, test_indices)) in enumerate(
                zip(results, splits, strict=True)
            )
        ]
        columns = ["method", "fold", "n_train", "n_test", *_METRIC_COLUMNS]
        return pd.DataFrame(records, columns=columns).astype(dict.fromkeys(_METRIC_COLUMNS, float))

    @cached_property
    def by_class(self) -> pd.DataFrame:
        """The recalls, pooled over the folds, with a row for each method and a column per class."""
        row_indices = np.concatenate([test_indices for _, test_indices in self._validator.splits])
        recalls = [
            self._compute_recalls(row_indices, np.concatenate(self._get_correct_masks(method)))
            for method in self._results
        ]
        methods = pd.Index(list(self._results), name="method")
        return pd.DataFrame(recalls, methods, self._validator.labels.decode_classes())

    @cached_property
    def by_method(self) -> pd.DataFrame:
        """The metrics averaged over the folds, with one row for each method."""
        grouped = self.by_fold.groupby("method", sort=False)
        table = grouped[_METRIC_COLUMNS].mean()
        labels, splits = self._validator.labels, self._validator.splits
        if any(
            len(np.unique(labels.class_ids[test_indices])) < len(labels.names)
            for _, test_indices in splits
        ):
            # A test set lacks a class. The mean over the folds would overweight the classes that
            # occur in more folds, so the pooled recalls are averaged instead.
            table["balanced_accuracy"] = self.by_class.mean(axis=1)
        table.insert(1, "accuracy_std", grouped["accuracy"].std())
        table["ideal_distance"] = compute_ideal_distance(table["accuracy"], table["reduction"])
        table["pareto"] = get_pareto_mask(-table["accuracy"], table["bytes"], table["predict_us"])
        return table

    def compare_to_baseline(self, baseline: Any) -> pd.DataFrame:
        """Return `by_method` with a significance test of each accuracy against that of `baseline`.

        If `baseline` has no results, the differences are NaN and the verdicts are empty.
        """
        table, splits = self.by_method, self._validator.splits
        groups = self._validator.get_sampling_units()
        if baseline not in self._results:
            return table.assign(difference=np.nan, p_value=np.nan, significant=False, verdict="")
        baseline_masks, n_comparisons = self._get_correct_masks(baseline), max(len(table) - 1, 1)
        p_values = np.array(
            [
                compute_p_value(
                    self._get_correct_masks(method), baseline_masks, splits, n_comparisons, groups
                )
                for method in table.index
            ]
        )
        difference = table["accuracy"] - table["accuracy"][baseline]
        is_significant = p_values < SIGNIFICANCE_LEVEL
        verdicts = np.select(
            [table.index == baseline, ~is_significant, difference > 0],
            ["baseline", "noise", "better"],
            "worse",
        )
        return table.assign(
            difference=difference, p_value=p_values, significant=is_significant, verdict=verdicts
        )

    def _get_correct_masks(self, method: Any) -> list[NDArray[np.bool_]]:
        """Return, for each fold, the mask of the test rows that `method` predicted correctly."""
        return [result.is_correct for result in self._results[method]]

    def _compute_recalls(self, row_indices: Any, is_correct: Any) -> Any:
        """Return the recall of each class id in percent, or NaN if `row_indices` lack the class."""
        labels = self._validator.labels
        class_ids, n_classes = labels.class_ids[row_indices], len(labels.names)
        n_correct = np.bincount(class_ids, is_correct, n_classes)
        n_tested = np.bincount(class_ids, None, n_classes)
        with np.errstate(invalid="ignore"):
            return 100 * n_correct / n_tested


def add_method_statuses(
    table: pd.DataFrame, methods: list[Any], skip_reasons: dict[Any, str], failures: dict[Any, str]
) -> pd.DataFrame:
    """Reindex `table` to `methods`, and add the columns `status` and `reason`.

    `skip_reasons` and `failures` give the reasons for the methods that are not in `table`. The
    metrics of those methods are NaN.
    """
    full_table = table.reindex(pd.Index(methods, name="method"))
    for column, fill_value in (("pareto", False), ("significant", False), ("verdict", "")):
        full_table[column] = table[column].reindex(methods, fill_value=fill_value)
    statuses = dict.fromkeys(skip_reasons, "skipped") | dict.fromkeys(failures, "failed")
    full_table["status"] = [statuses.get(method, "ok") for method in methods]
    full_table["reason"] = [(skip_reasons | failures).get(method, "") for method in methods]
    return full_table
