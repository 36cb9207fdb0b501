"""`PPCClassifierCV`, which evaluates orderings on each fold and selects the best ensemble."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from ppcrs._base.estimator import draw_seed
from ppcrs._data.duplicates import find_duplicates
from ppcrs._data.sampling import TrainingSubsample
from ppcrs._data.splits import make_cv_splits
from ppcrs._data.training_set import TrainingSet
from ppcrs._ppc.class_partitions import get_default_block_counts, make_class_partitions
from ppcrs._ppc.ensemble import MAX_ESTIMATORS
from ppcrs._ppc.partition import check_n_blocks
from ppcrs._utils.param_validation import Levels, RandomStateLike, check_integer
from ppcrs._utils.progress import ProgressCounter
from ppcrs.classifiers._ppc_base import EnsembleClassifier
from ppcrs.classifiers.ppc_cv._ordering_search import FoldEvaluator, FoldResult, SearchBudget
from ppcrs.model import Model

_MAX_ORDERINGS = 10_000


class PPCClassifierCV(EnsembleClassifier):
    """A PPC ensemble whose blocks, feature orderings and size are selected by cross-validation.

    This implements section 5.3 of the paper. For each number of blocks, ``n_orderings`` random
    orderings are scored individually on every fold. Each fold then draws further orderings until
    ``max_estimators`` of them reach its threshold, the midpoint of its mean and best scores. Random
    subsets of those give a score for each ensemble size. The final model has the number of blocks
    and the size with the best score, and uses the best orderings.

    Parameters
    ----------
    n_blocks : list of int, optional
        The numbers of blocks to evaluate. The default is 1, 2, 3 and ``n_features``.
    levels, fusion
        As in :class:`ppcrs.PPCClassifier`. The paper uses ``"paper"`` and ``"vote"``.
    cv : int, splitter or iterable of splits, default=3
        An integer gives shuffled stratified folds that keep duplicate rows in one fold, as in
        :func:`ppcrs.compare`. With ``groups``, it gives folds that keep each group in one fold.
    n_orderings : int, default=100
        The number of orderings that are scored on every fold.
    max_estimators : int, default=50
        The largest ensemble size to evaluate.
    max_draws : int, default=1000
        The maximum number of orderings that a fold scores. If too few of them reach the threshold,
        the fold selects the best ones.
    random_state : int, RandomState or None, default=None
        Seeds the folds, the orderings and the subsets.
    n_jobs : int or None, default=None
        The number of threads. None uses the process's cores, or ``OMP_NUM_THREADS``.

    Attributes
    ----------
    cv_results_ : dict of arrays
        One entry for each number of blocks and ensemble size, under scikit-learn's keys:
        ``param_n_blocks``, ``param_n_estimators``, ``mean_test_score``, ``std_test_score`` and so
        on. The orderings are selected and scored on the same rows, so the scores are optimistic.
    block_results_ : dict of arrays
        For each number of blocks: the score of the best single ordering, and each fold's threshold
        and number of scored orderings.
    best_params_ : dict
        The selected ``n_blocks`` and ``n_estimators``.
    best_score_ : float
        The mean test score of ``best_params_``.
    n_blocks_, n_estimators_ : int
        The values in ``best_params_``.
    single_model_ : ppcrs.Model
        The model of the best single ordering, trained on all rows: the paper's PPC-aNNC.
    classes_, model_, orderings_
        As in :class:`ppcrs.PPCClassifier`.

    Examples
    --------
    >>> import pandas as pd, ppcrs
    >>> X, y = ppcrs.datasets.load("wine")
    >>> search = ppcrs.PPCClassifierCV(levels="paper", fusion="vote", random_state=0).fit(X, y)
    >>> pd.DataFrame(search.cv_results_).pivot(
    ...     index="param_n_estimators", columns="param_n_blocks", values="mean_test_score"
    ... ).shape
    (50, 4)
    """

    def __init__(
        self,
        *,
        n_blocks: Sequence[int] | None = None,
        levels: Levels = "auto",
        fusion: Literal["sum", "vote"] = "sum",
        cv: Any = 3,
        n_orderings: int = 100,
        max_estimators: int = 50,
        max_draws: int = 1000,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_blocks = n_blocks
        self.levels = levels
        self.fusion = fusion
        self.cv = cv
        self.n_orderings = n_orderings
        self.max_estimators = max_estimators
        self.max_draws = max_draws
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Run the search, and build the selected ensemble on all rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            The class labels.
        groups : array-like of shape (n_samples,), optional
            Group labels. The rows of one group are never split between training and validation.

        Returns
        -------
        self : PPCClassifierCV
            The fitted classifier.
        """
        budget = SearchBudget(
            check_integer("n_orderings", self.n_orderings, 1, _MAX_ORDERINGS),
            check_integer("max_estimators", self.max_estimators, 1, MAX_ESTIMATORS),
        )
        max_draws = check_integer("max_draws", self.max_draws, max(budget), 10**9)
        n_extra_orderings = max_draws - budget.n_orderings
        table, _, labels = training_set = TrainingSet.from_xy(X, y)
        block_counts = self._check_block_counts(table.shape[1])
        subsample = TrainingSubsample.from_training_set(training_set)
        builder = self._make_builder(subsample, draw_seed(self.random_state))
        pattern_counts = builder.count_patterns(table, labels.appearance_ids)
        partitions = {
            n_blocks: make_class_partitions(subsample.training_set, n_blocks)
            for n_blocks in block_counts
        }
        duplicates = find_duplicates(table, labels.class_ids)
        splits = make_cv_splits(
            self.cv, table, labels.appearance_ids, groups, self.random_state, duplicates
        )

        fold_results: dict[int, list[FoldResult]] = {n_blocks: [] for n_blocks in block_counts}
        with ProgressCounter("trying orderings", len(splits) * len(block_counts)) as progress:
            for split_index, split in enumerate(splits):
                # All folds score the first `n_orderings` ids, and then disjoint ranges of ids.
                first_id = budget.n_orderings + split_index * n_extra_orderings
                extra_ids = range(first_id, first_id + n_extra_orderings)
                evaluator = FoldEvaluator(self, training_set, builder.seed, split, extra_ids)
                for n_blocks in block_counts:
                    result = evaluator.select_orderings(partitions[n_blocks], budget)
                    fold_results[n_blocks].append(result)
                    progress.advance(1)

        result_grid = list(fold_results.values())
        single_scores = np.array([[fold.single_scores for fold in folds] for folds in result_grid])
        size_scores = np.array([[fold.ensemble_scores for fold in folds] for folds in result_grid])
        mean_single_scores = single_scores.mean(axis=1)
        cv_results = _make_cv_results(block_counts, size_scores)
        best_index = int(cv_results["mean_test_score"].argmax())
        n_blocks, n_estimators = cv_results["params"][best_index].values()
        count_index, single_id = divmod(int(mean_single_scores.argmax()), budget.n_orderings)
        ordering_ids = _sort_selected_orderings(fold_results[n_blocks])[:n_estimators]
        spec = builder.make_spec(ordering_ids, partitions[n_blocks])
        single_spec = builder.make_spec([single_id], partitions[block_counts[count_index]])
        single_model = Model(builder.build_model(pattern_counts, single_spec), self.n_jobs)

        self._set_model(builder.build_model(pattern_counts, spec), X)
        self._ensemble_spec = spec
        self.single_model_ = single_model
        self.n_blocks_, self.n_estimators_ = n_blocks, n_estimators
        self.cv_results_, self.best_index_ = cv_results, best_index
        self.best_params_ = cv_results["params"][best_index]
        self.best_score_ = float(cv_results["mean_test_score"][best_index])
        self.block_results_ = {
            "n_blocks": block_counts,
            "best_single_score": mean_single_scores.max(axis=1),
            "thresholds": [[fold.threshold for fold in folds] for folds in result_grid],
            "n_draws": [[fold.n_draws for fold in folds] for folds in result_grid],
        }
        return self

    def _check_block_counts(self, n_features: int) -> list[int]:
        """Validate `n_blocks`, and return its distinct values in ascending order."""
        if self.n_blocks is None:
            return get_default_block_counts(n_features)
        is_iterable = isinstance(self.n_blocks, Iterable) and not isinstance(self.n_blocks, str)
        values: Any = self.n_blocks if is_iterable else [self.n_blocks]
        if not (block_counts := sorted({check_n_blocks(value, n_features) for value in values})):
            raise ValueError("n_blocks must list at least one number of blocks")
        return block_counts

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = str(self.levels) not in ("auto", "16")
        return tags


def _sort_selected_orderings(folds: list[FoldResult]) -> list[int]:
    """Return the distinct ordering ids that `folds` selected, by descending best score."""
    ids_and_scores = [item for fold in folds for item in fold.selected_scores.items()]
    return list(dict(sorted(ids_and_scores, key=lambda item: -item[1])))


def _make_cv_results(block_counts: list[int], size_scores: NDArray[np.float64]) -> dict[str, Any]:
    """Build `cv_results_`. `size_scores` has the shape (len(block_counts), n_splits, n_sizes)."""
    sizes = range(1, size_scores.shape[2] + 1)
    params = [
        {"n_blocks": n_blocks, "n_estimators": size} for n_blocks in block_counts for size in sizes
    ]
    scores = np.concatenate(list(size_scores), axis=1)
    means = scores.mean(axis=0)
    return {
        **{f"param_{name}": np.array([entry[name] for entry in params]) for name in params[0]},
        "params": params,
        **{f"split{index}_test_score": split_scores for index, split_scores in enumerate(scores)},
        "mean_test_score": means,
        "std_test_score": scores.std(axis=0),
        "rank_test_score": 1 + np.sort(-means).searchsorted(-means),
    }
