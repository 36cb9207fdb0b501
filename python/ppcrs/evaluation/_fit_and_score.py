"""Fits, scores and measures one classifier on one fold."""

import math
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from ppcrs._data.sampling import sample_by_stride
from ppcrs._data.splits import Split
from ppcrs._utils import timing
from ppcrs._utils.warnings import suppress_during_validation
from ppcrs.evaluation import _model_cost

# Distance computations are counted on at most this many test rows.
_MAX_COUNTED_QUERIES = 500


@dataclass
class FoldResult:
    """The measurements of one classifier on one fold. An unknown value is NaN.

    The field names are also the keys of a cache entry.
    """

    # For each test row, whether its prediction equals its label.
    is_correct: NDArray[np.bool_]
    n_stored_rows: float
    bytes: float
    distances_per_query: float
    # The wall time to fit and score, under any system load. It is used only for scheduling.
    total_seconds: float
    # These three are measured only on a timed fold. The last two are microseconds per row.
    fit_seconds: float = math.nan
    predict_us: float = math.nan
    single_row_us: float = math.nan


def fit_and_score(
    estimator: Any, X: Any, y: NDArray[Any], groups: Any, split: Split, is_timed: bool
) -> FoldResult | str:
    """Evaluate a clone of `estimator` on `split`. If it raises, return a one-line error message."""
    try:
        with suppress_during_validation():
            return _fit_and_score_or_raise(estimator, X, y, groups, split, is_timed)
    except Exception as error:
        return " ".join(f"{type(error).__name__}: {error}".split())


def _fit_and_score_or_raise(
    estimator: Any, X: Any, y: NDArray[Any], groups: Any, split: Split, is_timed: bool
) -> FoldResult:
    train_indices, test_indices = split
    fit_params = (
        {}
        if groups is None
        else dict.fromkeys(_get_group_param_names(estimator), groups[train_indices])
    )

    def fit_clone() -> tuple[Any, float]:
        # Each fit gets a new copy of the rows, because a pipeline step may modify its input.
        classifier = clone(estimator)
        X_train, y_train = _safe_indexing(X, train_indices), y[train_indices]
        seconds = timing.measure_seconds(lambda: classifier.fit(X_train, y_train, **fit_params))
        return classifier, seconds

    if is_timed:
        timing.wait_until_idle()
    classifier, fit_seconds = fit_clone()
    # A short fit is repeated, so that its time excludes warm-up.
    if is_timed and fit_seconds < timing.WARMUP_THRESHOLD_SECONDS:
        fit_seconds = min(fit_seconds, fit_clone()[1])

    start_time, n_test = perf_counter(), len(test_indices)
    predictions = np.asarray(classifier.predict(_safe_indexing(X, test_indices))).reshape(n_test)
    model = _model_cost.try_convert_to_model(classifier)
    result = FoldResult(
        is_correct=predictions == y[test_indices],
        n_stored_rows=_model_cost.count_stored_rows(classifier),
        bytes=_model_cost.count_bytes(classifier, model),
        distances_per_query=_model_cost.count_distances_per_query(
            model, _safe_indexing(X, sample_by_stride(test_indices, _MAX_COUNTED_QUERIES))
        ),
        total_seconds=fit_seconds + perf_counter() - start_time,
    )
    if is_timed:
        result.fit_seconds = fit_seconds
        result.predict_us, result.single_row_us = timing.measure_prediction_latency(
            (model or classifier).predict, _safe_indexing(X, test_indices), n_test
        )
    return result


def _get_group_param_names(estimator: Any) -> list[str]:
    """Return the keyword arguments of `estimator.fit` through which to pass the group labels.

    The list is empty unless `estimator`, or a step of it, uses groups for its internal splits.
    """
    if isinstance(estimator, Pipeline):
        param_names = [
            f"{step_name}__{param_name}"
            for step_name, step in estimator.steps
            for param_name in _get_group_param_names(step)
        ]
        uses_routing = param_names and get_config()["enable_metadata_routing"]
        return ["groups"] if uses_routing else param_names
    if not hasattr(estimator, "fit"):
        return []
    routing = get_routing_for_object(getattr(estimator, "cv", None))
    uses_groups = has_fit_parameter(estimator, "groups") or routing.consumes("split", ["groups"])
    return ["groups"] if uses_groups else []
