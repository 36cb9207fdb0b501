"""The PPC paper's NNC(SP): the exact nearest neighbor among synthetic patterns."""

from typing import Any, Literal, Self

import numpy as np

from ppcrs import _native
from ppcrs._base.estimator import draw_seed
from ppcrs._data.arrays import check_finite
from ppcrs._data.sampling import sample_by_stride
from ppcrs._data.splits import make_stratified_splits
from ppcrs._data.training_set import TrainingSet
from ppcrs._native_types import Partitions
from ppcrs._ppc.class_partitions import get_default_block_counts, make_class_partitions
from ppcrs._utils.param_validation import RandomStateLike, check_flag, check_n_jobs
from ppcrs.classifiers._base import Classifier

# The cross-validation for `n_blocks="auto"`.
_N_FOLDS = 3
_MAX_TEST_ROWS_PER_FOLD = 10_000


class SyntheticNeighborsClassifier(Classifier):
    """1-NN on synthetic patterns, which take each block of features from any row of one class.

    A class of n rows represents up to n ** n_blocks patterns. They are never materialized, because
    the nearest pattern consists of the nearest sub-pattern in each block. The distance is
    Euclidean. The probabilities are not calibrated, and decrease with the eighth power of each
    class's distance.

    With more than one block, a tie goes to the class with *fewer* training rows, because a large
    class can match nearly any query.

    Parameters
    ----------
    n_blocks : int or "auto", default="auto"
        The number of blocks of correlated features, which :func:`ppcrs.trees.find_partition`
        computes for each class. 1 gives ordinary 1-NN. "auto" selects among 1, 2, 3 and
        ``n_features`` by three-fold cross-validation.
    partition : list or dict, optional
        Explicit blocks, as in :class:`ppcrs.PPCClassifier`.
    standardize : bool, default=True
        Whether to scale each feature to mean 0 and variance 1. The scaling is part of the model.
    random_state : int, RandomState or None, default=0
        Seeds the folds for ``n_blocks="auto"``.
    n_jobs : int or None, default=None
        The number of threads. None uses the process's cores, or ``OMP_NUM_THREADS``.

    Attributes
    ----------
    n_blocks_ : int
        The largest number of blocks of any class.
    partitions_ : list
        ``partitions_[class][block]`` lists feature indices, with classes in ``classes_`` order.
    cv_scores_ : dict
        The cross-validated accuracy of each number of blocks that "auto" evaluated.
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    model_ : ppcrs.Model
        The fitted model.

    Examples
    --------
    >>> from ppcrs import SyntheticNeighborsClassifier
    >>> X, y = [[0, 0], [9, 9], [2, 6]], ["a", "a", "b"]
    >>> [SyntheticNeighborsClassifier(n).fit(X, y).predict([[0, 9]]).item() for n in (1, 2)]
    ['b', 'a']
    """

    def __init__(
        self,
        n_blocks: int | Literal["auto"] = "auto",
        *,
        partition: Any = None,
        standardize: bool = True,
        random_state: RandomStateLike = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_blocks = n_blocks
        self.partition = partition
        self.standardize = standardize
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        """Select the feature blocks, and index the distinct sub-patterns of each class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        self : SyntheticNeighborsClassifier
            The fitted classifier.
        """
        training_set, n_blocks, cv_scores = TrainingSet.from_xy(X, y), self.n_blocks, {}
        if self.partition is None and isinstance(n_blocks, str) and n_blocks == "auto":
            cv_scores = self._cross_validate(training_set)
            n_blocks = max(cv_scores, key=cv_scores.__getitem__)
        partitions = make_class_partitions(training_set, n_blocks, self.partition)
        self._set_model(self._build_model(training_set, partitions), X)
        self.partitions_, self.cv_scores_ = partitions, cv_scores
        self.n_blocks_ = max(map(len, partitions))
        return self

    def _build_model(self, training_set: TrainingSet, partitions: Partitions) -> _native.Model:
        table, feature_names, labels = training_set
        standardize, n_jobs = check_flag("standardize", self.standardize), check_n_jobs(self.n_jobs)
        return _native.fit_synthetic(table, feature_names, labels, partitions, standardize, n_jobs)

    def _cross_validate(self, training_set: TrainingSet) -> dict[int, float]:
        """Return the mean accuracy over the folds for each candidate value of `n_blocks`."""
        table, feature_names, labels = training_set
        check_finite(table, feature_names)
        fold_scores: dict[int, list[float]] = {
            n_blocks: [] for n_blocks in get_default_block_counts(table.shape[1])
        }
        seed = draw_seed(self.random_state)
        for train_indices, test_indices in make_stratified_splits(labels, _N_FOLDS, _N_FOLDS, seed):
            subset, parent_class_ids = training_set.select_rows(train_indices)
            test_indices = sample_by_stride(test_indices, _MAX_TEST_ROWS_PER_FOLD)
            for n_blocks, scores in fold_scores.items():
                model = self._build_model(subset, make_class_partitions(subset, n_blocks))
                predicted = parent_class_ids[model.predict(table[test_indices], self.n_jobs)]
                scores.append(np.mean(predicted == labels.class_ids[test_indices]))
        return {n_blocks: float(np.mean(scores)) for n_blocks, scores in fold_scores.items()}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        has_fixed_blocks = str(self.n_blocks) not in ("auto", "1") or self.partition is not None
        tags.classifier_tags.poor_score = has_fixed_blocks
        return tags
