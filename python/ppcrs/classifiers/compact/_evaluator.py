"""Cross-validates candidate classifiers on one set of splits, and caches the results."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from ppcrs import _native
from ppcrs._data.duplicates import Duplicates, drop_duplicates
from ppcrs._data.splits import Split
from ppcrs._data.training_set import TrainingSet
from ppcrs._native_types import ClassIds
from ppcrs._utils.parallel import parallel_map
from ppcrs._utils.progress import ProgressCounter
from ppcrs.classifiers._base import Classifier
from ppcrs.classifiers.compact._candidates import Candidate, CandidateGenerator
from ppcrs.classifiers.learned import LearnedPrototypeClassifier
from ppcrs.classifiers.learned._prepared_data import PreparedDataCache

# During the search, `max_iter` is one for every `_ROWS_PER_ITER` training rows, clipped to
# `_MAX_ITER_RANGE`. The final fit trains for longer, so a candidate's score is conservative.
_ROWS_PER_ITER = 16
_MAX_ITER_RANGE = (600, 1600)
# A candidate is pruned if, on its first splits, it scores below the incumbent by more than
# the tolerance plus two standard errors.
_N_SPLITS_BEFORE_PRUNING = 2
# The weight of the Brier score when learned candidates are ranked by accuracy. It has far less
# sampling noise, and it also rewards calibration.
_BRIER_WEIGHT = 0.5
# Fits run in parallel up to this table size. On a larger table, one fit uses all threads, and it
# must run on the calling thread to be interrupted by Ctrl-C.
_MAX_VALUES_FOR_PARALLEL_SPLITS = 1_000_000
# A refit may be this much less accurate than the candidate was, beyond two standard errors.
_REFIT_ACCURACY_TOLERANCE = 0.005
# A model recognizes a class if it reaches both this recall and this number of correct rows.
_MIN_RECOGNIZED_RECALL, _MIN_RECOGNIZED_ROWS = 0.3, 2


class SplitFeatures(NamedTuple):
    """The feature tables of the two sides of a split."""

    train_table: NDArray[Any]
    test_table: NDArray[Any]


class _SplitResult(NamedTuple):
    """The result of one candidate on one split. The fields are as in `CandidateResult`."""

    nbytes: int
    score: float
    brier_score: float
    test_counts: NDArray[np.intp]
    correct_counts: NDArray[np.intp]


@dataclass
class CandidateResult:
    """The cross-validation result of one candidate."""

    # The candidate, unfitted.
    estimator: Classifier
    # The size of the model file after a refit on all rows. It is an estimate if the file has rows.
    nbytes: int
    # The score on each split that was evaluated.
    scores: list[float]
    # The same for the mean squared error of the probabilities, or zeros with a custom scorer.
    brier_scores: list[float]
    # By class id, summed over those splits: the test rows, and the correctly classified ones.
    test_counts: NDArray[np.intp]
    correct_counts: NDArray[np.intp]
    # False if the candidate was pruned before the last split.
    is_complete: bool

    @property
    def score(self) -> float:
        """The mean of the scores that are not NaN, or -inf if there is none."""
        defined_scores = [score for score in self.scores if not np.isnan(score)]
        return float(np.mean(defined_scores)) if defined_scores else -np.inf

    @property
    def smoothed_score(self) -> float:
        """`score`, minus a multiple of the Brier score. It compares learned candidates only."""
        return self.score - _BRIER_WEIGHT * float(np.mean(self.brier_scores))

    @property
    def stores_rows(self) -> bool:
        return not isinstance(self.estimator, LearnedPrototypeClassifier)

    @property
    def recalls(self) -> NDArray[np.float64]:
        return self.correct_counts / np.maximum(self.test_counts, 1)

    @property
    def balanced_accuracy(self) -> float:
        return float(self.recalls[self.test_counts > 0].mean())

    @property
    def min_refit_accuracy(self) -> float:
        """The accuracy below which a refit is worse than sampling error can explain."""
        margin = _REFIT_ACCURACY_TOLERANCE + 2 * self.estimate_standard_error()
        return self.accuracy - margin

    @property
    def accuracy(self) -> float:
        return int(self.correct_counts.sum()) / int(self.test_counts.sum())

    def estimate_standard_error(self, n_distinct_rows: float = np.inf) -> float:
        """Return the standard error of `accuracy`. Repeated splits test a distinct row again."""
        n_rows = min(int(self.test_counts.sum()), n_distinct_rows)
        return float(np.sqrt(self.accuracy * (1 - self.accuracy) / n_rows))

    def add_split(self, split_result: _SplitResult) -> None:
        self.nbytes = max(self.nbytes, split_result.nbytes)
        self.scores.append(split_result.score)
        self.brier_scores.append(split_result.brier_score)
        self.test_counts += split_result.test_counts
        self.correct_counts += split_result.correct_counts

    def keeps_classes_of(self, baseline: CandidateResult) -> bool:
        """Return whether each class that `baseline` recognizes keeps at least half its recall."""
        is_recognized = (baseline.recalls >= _MIN_RECOGNIZED_RECALL) & (
            baseline.correct_counts >= _MIN_RECOGNIZED_ROWS
        )
        return bool((self.recalls >= baseline.recalls / 2)[is_recognized].all())


@dataclass(kw_only=True)
class CandidateEvaluator:
    """Scores every candidate on the same `splits`, and records each in `results`."""

    table: NDArray[Any]
    class_ids: ClassIds
    # For each class id, the label on which the candidates are trained.
    classes: NDArray[Any]
    splits: list[Split]
    # None means accuracy.
    scorer: Callable[..., float] | None
    # A candidate that may be within this of the best score is evaluated on all splits.
    tolerance: float
    generator: CandidateGenerator
    # The bytes that the original labels, the column names and the encoder add to a model file.
    metadata_bytes: int
    n_jobs: int | None
    progress: ProgressCounter
    duplicates: Duplicates | None
    # The features of each split, if the encoder was refitted on it. They replace `table`.
    split_features: list[SplitFeatures] | None

    def __post_init__(self) -> None:
        # The key is the candidate's class and parameters.
        self.results: dict[str, CandidateResult] = {}
        self.n_distinct_rows = len(drop_duplicates(np.arange(len(self.table)), self.duplicates))
        self.distinct_train_indices = [
            drop_duplicates(train_indices, self.duplicates) for train_indices, _ in self.splits
        ]
        self._prepared_splits: dict[int, PreparedDataCache] = {}

    def evaluate(
        self, estimator: Classifier, incumbent: CandidateResult | None = None
    ) -> CandidateResult:
        """Do as `evaluate_all`, for one classifier that stores rows."""
        return self.evaluate_all([Candidate(estimator)], incumbent)[0]

    def evaluate_all(
        self, candidates: list[Candidate], incumbent: CandidateResult | None = None
    ) -> list[CandidateResult]:
        """Cross-validate each of `candidates`, or return its cached result.

        A candidate skips the remaining splits if, on the first ones, it scores far below
        `incumbent` or another of `candidates`.
        """
        keys = [f"{type(model).__name__}{model.get_params(deep=False)}" for model, _ in candidates]
        new_results = {}
        for key, (estimator, nbytes) in zip(keys, candidates, strict=True):
            if key not in self.results:
                test_counts, correct_counts = np.zeros((2, len(self.classes)), np.intp)
                new_results[key] = CandidateResult(
                    estimator, nbytes or 0, [], [], test_counts, correct_counts, is_complete=False
                )
        self._score_splits(new_results.values(), _N_SPLITS_BEFORE_PRUNING)
        references = [*new_results.values(), *filter(None, [incumbent])]
        remaining = [
            result
            for result in new_results.values()
            if not any(self._should_prune(result.scores, reference) for reference in references)
        ]
        self._score_splits(remaining, len(self.splits))
        self.results |= new_results
        self.progress.advance(len(new_results))
        return [self.results[key] for key in keys]

    def complete_evaluation(self, result: CandidateResult) -> None:
        """Score a pruned candidate on the remaining splits, and update `result` in place."""
        self._score_splits([result], len(self.splits))

    def _should_prune(self, scores: list[float], incumbent: CandidateResult) -> bool:
        """Return whether `scores`, of the first splits, are far below those of `incumbent`."""
        n_rows = sum(len(test_indices) for _, test_indices in self.splits[: len(scores)])
        # The error rate approximates the variance of the difference between two classifiers on one
        # row. The variance of another score is unknown.
        variance = 1 - min(np.mean(scores), 0.99) if self.scorer is None else 0.5
        margin = self.tolerance + 2 * np.sqrt(min(variance, 0.5) / n_rows)
        return bool(np.mean(scores) < np.mean(incumbent.scores[: len(scores)]) - margin)

    def _score_splits(self, results: Iterable[CandidateResult], n_splits: int) -> None:
        """Extend each of `results` to the first `n_splits` splits."""
        indices = range(min(n_splits, len(self.splits)))
        tasks = [(result, index) for result in results for index in indices[len(result.scores) :]]
        # The candidates of a split share its teacher, so that is fitted before them.
        preparations = dict.fromkeys(
            (index, result.estimator.get_params()["standardize"])
            for result, index in tasks
            if not result.stores_rows
        )
        for index, _ in preparations:
            self._prepare_split(index)
        self._map_tasks(
            lambda key, _: self._prepared_splits[key[0]].get(key[1]).feature_scores, [*preparations]
        )
        split_results = self._map_tasks(
            lambda task, n_jobs: self._score_split(task[0].estimator, n_jobs, task[1]), tasks
        )
        for (result, _), split_result in zip(tasks, split_results, strict=True):
            result.add_split(split_result)
            result.is_complete = len(result.scores) == len(self.splits)

    def _map_tasks[Task, Result](
        self, run_task: Callable[[Task, int | None], Result], tasks: list[Task]
    ) -> list[Result]:
        """Return `run_task(task, n_jobs)` for each of `tasks`."""
        n_threads = min(_native.count_threads(self.n_jobs), len(tasks))
        if n_threads < 2 or self.table.size > _MAX_VALUES_FOR_PARALLEL_SPLITS:
            return [run_task(task, self.n_jobs) for task in tasks]
        return list(parallel_map(lambda task: run_task(task, 1), tasks, n_threads))

    def _get_table(self, split_index: int, side: int) -> NDArray[Any]:
        """Return the features of the training rows, which are side 0, or of the test rows."""
        if self.split_features is None:
            return np.asarray(self.table[self.splits[split_index][side]])
        return np.asarray(self.split_features[split_index][side])

    def _prepare_split(self, split_index: int) -> None:
        if split_index not in self._prepared_splits:
            y = self.classes[self.class_ids[self.splits[split_index][0]]]
            training_set = TrainingSet.from_xy(self._get_table(split_index, 0), y)
            is_parallel = (
                len(self.splits) > 1 and self.table.size <= _MAX_VALUES_FOR_PARALLEL_SPLITS
            )
            n_jobs = 1 if is_parallel else self.n_jobs
            self._prepared_splits[split_index] = PreparedDataCache(
                training_set, self.generator.seed, n_jobs
            )

    def _score_split(
        self, estimator: Classifier, n_jobs: int | None, split_index: int
    ) -> _SplitResult:
        """Fit a clone of `estimator` on one split, and score it."""
        test_table = self._get_table(split_index, 1)
        classifier = clone(estimator).set_params(n_jobs=n_jobs)
        test_class_ids = self.class_ids[self.splits[split_index][1]]
        expected, nbytes, brier_score = self.classes[test_class_ids], 0, 0.0
        if isinstance(classifier, LearnedPrototypeClassifier):
            data = self._prepared_splits[split_index].get(classifier.standardize)
            classifier.max_iter = int(np.clip(data.n_rows // _ROWS_PER_ITER, *_MAX_ITER_RANGE))
            classifier._fit_prepared_data(data, test_table, self.generator.get_feature_costs(data))
            if self.scorer is None:
                brier_score = _compute_brier_score(classifier, test_table, expected)
        else:
            nbytes = self._fit_row_storing_model(classifier, split_index)
        is_correct = classifier.predict(test_table) == expected
        try:
            score = (
                self.scorer(classifier, test_table, expected) if self.scorer else is_correct.mean()
            )
        except ValueError as error:
            if (n_differing := len(np.setxor1d(classifier.classes_, expected))) == 0:
                raise
            raise ValueError(
                f"scoring failed on split {split_index}, in which {n_differing} of the classes "
                "occur on one side only: use other groups or cv, merge the rare classes, or "
                f"choose a scorer that allows this ({error})"
            ) from error
        return _SplitResult(
            nbytes=nbytes,
            score=float(score),
            brier_score=brier_score,
            test_counts=np.bincount(test_class_ids, minlength=len(self.classes)),
            correct_counts=np.bincount(test_class_ids[is_correct], minlength=len(self.classes)),
        )

    def _fit_row_storing_model(self, classifier: Classifier, split_index: int) -> int:
        """Fit `classifier` on one split, and estimate its file size after a refit on all rows."""
        table, row_indices = self._get_table(split_index, 0), self.splits[split_index][0]
        distinct_indices = self.distinct_train_indices[split_index]
        # Duplicates would fill the k nearest neighbors, and enlarge the file.
        if self.duplicates is not None:
            is_distinct = np.isin(row_indices, distinct_indices)
            table, row_indices = table[is_distinct], row_indices[is_distinct]
        nbytes: int = classifier.fit(table, self.classes[self.class_ids[row_indices]]).model_.nbytes
        growth = self.n_distinct_rows / len(distinct_indices) - 1
        return (
            nbytes
            + round(growth * max(nbytes - self.generator.base_bytes, 0))
            + self.metadata_bytes
        )


def _compute_brier_score(classifier: Classifier, table: NDArray[Any], y: NDArray[Any]) -> float:
    errors = classifier.predict_proba(table) - (y[:, None] == classifier.classes_)
    return float((errors * errors).sum() / len(y))
