"""The cross-validation driver, which evaluates many classifiers on the same folds."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from joblib.parallel import get_active_backend
from numpy.typing import NDArray
from sklearn.utils import indexable
from sklearn.utils.parallel import Parallel, delayed

from ppcrs import _native
from ppcrs._columns.raw_duplicates import find_raw_duplicates
from ppcrs._columns.time_order import TimeOrder, find_time_order
from ppcrs._data.duplicates import Duplicates
from ppcrs._data.labels import EncodedLabels
from ppcrs._data.splits import Split, make_cv_splits, uses_default_splits
from ppcrs._data.training_set import read_labels
from ppcrs._utils.param_validation import check_integer, check_n_jobs
from ppcrs._utils.progress import ProgressCounter, suppress_progress
from ppcrs.evaluation._cache import ResultCache, pickle_estimator, read_entry, write_entry
from ppcrs.evaluation._fit_and_score import FoldResult, fit_and_score

# Starting worker processes takes about this long, so by default shorter work runs serially.
_WORKER_STARTUP_SECONDS = 5

CacheDirectory = str | PathLike[str] | None


class _FoldTask(NamedTuple):
    """One method on one fold, whose result is not in the cache."""

    method: Hashable
    fold_index: int
    estimator: Any
    # None if the result will not be cached.
    cache_path: Path | None


class _FitArguments(NamedTuple):
    """The leading arguments of `fit_and_score`, in order."""

    estimator: Any
    X: Any
    y: NDArray[Any]
    groups: NDArray[Any] | None
    split: Split


@dataclass
class CVResults:
    """The results of `CrossValidator.evaluate`. Each method is a key of exactly one field."""

    # One result per fold, for each method that completed every fold.
    results: dict[Any, list[FoldResult]] = field(default_factory=dict)
    # The first error message of each other method.
    failures: dict[Any, str] = field(default_factory=dict)


@dataclass
class CrossValidator:
    """A data set and its splits, on which `evaluate` fits and scores any number of methods."""

    X: Any
    labels: EncodedLabels
    groups: NDArray[Any] | None
    splits: list[Split]
    n_jobs: int | None = None
    cache: CacheDirectory = None
    # The groups of duplicate rows, if `group_dependent_rows` found any.
    duplicates: Duplicates | None = None
    # None unless the splits go forward in time.
    time_order: TimeOrder | None = None
    # For each method in this mapping, the version of the features that it gets in place of `X`.
    X_by_method: Mapping[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def from_xy(
        cls,
        X: Any,
        y: Any,
        cv: Any,
        groups: Any,
        seed: int,
        n_jobs: int | None,
        cache: CacheDirectory,
    ) -> Self:
        """Validate the arguments, which are those of `ppcrs.compare`, and make the splits.

        An integer `cv` without `groups` treats the rows as independent, as the published protocols
        do. Call `group_dependent_rows` to account for duplicates and time order.
        """
        n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
        labels = read_labels(y, n_rows)
        if len(labels.names) < 2:
            raise ValueError(f"y must have two classes or more, not {len(labels.names)}")
        if groups is not None and (groups := np.asarray(groups)).shape != (n_rows,):
            raise ValueError(f"X has {n_rows} rows, but groups has the shape {groups.shape}")
        if groups is not None and pd.isna(groups).any():
            raise ValueError(f"groups has no value at row {pd.isna(groups).argmax()}")
        cv = 5 if cv is None else cv
        if groups is None and isinstance(cv, Integral):
            max_class_size = int(np.bincount(labels.class_ids).max())
            check_integer("cv", cv, 2, max_class_size, max_prefix="the rows of the largest class, ")
        splits = make_cv_splits(cv, X, labels.class_ids, groups, seed)
        if any(
            np.isin(test_indices, train_indices).any() for train_indices, test_indices in splits
        ):
            raise ValueError("cv has a split whose training and test indices overlap")
        return cls(indexable(X)[0], labels, groups, splits, check_n_jobs(n_jobs), cache)

    def group_dependent_rows(self, raw_X: Any, cv: Any, seed: int) -> Self:
        """Return a validator that accounts for the duplicate rows and the time order of `raw_X`.

        `raw_X` is the user's table before any conversion. Default splits are replaced by splits
        that go forward in time, or else that keep duplicates together. Splits that the user chose
        with `cv` or `groups` do not change.
        """
        class_ids = self.labels.class_ids
        duplicates = None if self.groups is not None else find_raw_duplicates(raw_X, class_ids)
        if not uses_default_splits(cv, self.groups):
            return replace(self, duplicates=duplicates)
        n_folds, time_order = len(self.splits), find_time_order(raw_X, class_ids)
        if time_order is not None and (splits := time_order.split_forward(class_ids, n_folds)):
            return replace(self, splits=splits, duplicates=duplicates, time_order=time_order)

        # If every class has only one distinct row, no split can keep duplicates together. The
        # ordinary splits then test whether a method reproduces its training labels.
        if duplicates is None or np.bincount(class_ids[duplicates.get_group_rows()]).max() < 2:
            return self
        splits = make_cv_splits(n_folds, self.X, class_ids, None, seed, duplicates)
        return replace(self, splits=splits, duplicates=duplicates)

    def get_sampling_units(self) -> NDArray[Any] | None:
        """Return a key per row that is equal for dependent rows, or None if all are independent."""
        return self.groups if self.duplicates is None else self.duplicates.group_ids

    def evaluate(
        self, estimators_by_method: Mapping[Any, Sequence[Any]], stage: str, is_timed: bool
    ) -> CVResults:
        """Fit and score each method on each fold, unless the result is cached.

        `estimators_by_method` has one estimator per fold for each method. `stage` labels the
        progress bars. The first fold runs in this process, one method at a time, and is timed if
        `is_timed` is true. The other folds then run in parallel, the slowest methods first.
        """
        y = self.labels.decode_classes()[self.labels.class_ids]
        cache = ResultCache(self.cache, self.X, y, self.groups, is_timed)
        # The keys are (method, fold index).
        fold_results: dict[tuple[Hashable, int], FoldResult] = {}
        tasks, cv_results = [], CVResults()
        for method, estimators in estimators_by_method.items():
            for fold_index, (estimator, split) in enumerate(
                zip(estimators, self.splits, strict=True)
            ):
                cache_path = cache.get_entry_path(
                    estimator, split, fold_index == 0, method in self.X_by_method
                )
                if (result := read_entry(cache_path)) is None:
                    tasks.append(_FoldTask(method, fold_index, estimator, cache_path))
                else:
                    fold_results[method, fold_index] = result

        def record_outcome(task: _FoldTask, outcome: FoldResult | str) -> None:
            if isinstance(outcome, str):
                cv_results.failures.setdefault(task.method, outcome)
            else:
                write_entry(task.cache_path, outcome)
                fold_results[task.method, task.fold_index] = outcome

        def get_arguments(task: _FoldTask) -> _FitArguments:
            X = self.X_by_method.get(task.method, self.X)
            return _FitArguments(task.estimator, X, y, self.groups, self.splits[task.fold_index])

        # These cannot be sent to a worker, so all their folds run in this process.
        unpicklable_methods = {
            method
            for method, (first_estimator, *_) in estimators_by_method.items()
            if pickle_estimator(first_estimator) is None
        }
        serial_tasks = [
            task for task in tasks if task.fold_index == 0 or task.method in unpicklable_methods
        ]
        with ProgressCounter(f"{stage}, first fold", len(serial_tasks)) as progress:
            for task in serial_tasks:
                outcome = fit_and_score(*get_arguments(task), is_timed and task.fold_index == 0)
                record_outcome(task, outcome)
                progress.advance(1)

        # A method that failed on the first fold is absent here, so its other folds do not run.
        seconds_by_method = {
            method: result.total_seconds
            for (method, fold_index), result in fold_results.items()
            if fold_index == 0
        }
        parallel_methods = seconds_by_method.keys() - unpicklable_methods
        parallel_tasks = [
            task for task in tasks if task.fold_index and task.method in parallel_methods
        ]
        parallel_tasks.sort(key=lambda task: -seconds_by_method[task.method])
        estimated_ms = [1 + round(1000 * seconds_by_method[task.method]) for task in parallel_tasks]
        with ProgressCounter(f"{stage}, other folds", sum(estimated_ms)) as progress:
            calls = (
                delayed(_run_parallel_task)(task_index, get_arguments(task))
                for task_index, task in enumerate(parallel_tasks)
            )
            for task_index, outcome in self._make_parallel(sum(estimated_ms) / 1000)(calls):
                record_outcome(parallel_tasks[task_index], outcome)
                progress.advance(estimated_ms[task_index])

        for method in estimators_by_method:
            if method not in cv_results.failures:
                cv_results.results[method] = [
                    fold_results[method, fold_index] for fold_index in range(len(self.splits))
                ]
        return cv_results

    def _make_parallel(self, estimated_seconds: float) -> Any:
        """Return a joblib `Parallel` for tasks that would take `estimated_seconds` serially.

        `n_jobs` has priority, then joblib's configuration. If neither is set and the backend's
        default is one job, all cores are used for work that is longer than the workers' start-up.
        """
        backend, configured_n_jobs = get_active_backend()
        n_jobs = self.n_jobs or configured_n_jobs or backend.default_n_jobs
        is_unset = not (self.n_jobs or configured_n_jobs)
        if is_unset and n_jobs == 1 and estimated_seconds > _WORKER_STARTUP_SECONDS:
            n_jobs = _native.count_threads(None)
        return Parallel(
            n_jobs, return_as="generator_unordered" if backend.supports_return_generator else "list"
        )


def _run_parallel_task(task_index: int, arguments: _FitArguments) -> tuple[int, FoldResult | str]:
    """Run an untimed fold. `task_index` is returned too, because results arrive out of order."""
    with suppress_progress():
        return task_index, fit_and_score(*arguments, is_timed=False)
