"""The baseline classifiers in section 5.2 of the PPC paper that scikit-learn does not have.

They exist for comparison, and cannot be saved as model files. For the paper's NNC(BS), use
:class:`ppcrs.editing.HamamotoBootstrap` in a :class:`ppcrs.PrototypeClassifier`.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import check_random_state

from ppcrs import _native
from ppcrs._base.estimator import Estimator, draw_seed
from ppcrs._data.arrays import check_finite, get_feature_names
from ppcrs._data.labels import EncodedLabels
from ppcrs._data.splits import make_stratified_splits
from ppcrs._data.training_set import TrainingSet
from ppcrs._native_types import ClassIds, WeightedVotes
from ppcrs._utils.param_validation import RandomStateLike, check_count, check_flag, check_n_jobs
from ppcrs.classifiers._scaling import FeatureScaler
from ppcrs.condensing import Hart

__all__ = ["FeatureProjectionClassifier", "VotingCondensedClassifier"]

# The number of cross-validation folds that estimate the weight of each feature.
_N_WEIGHT_FOLDS = 3


class _Votes(NamedTuple):
    """The votes of an ensemble, in any memory layout."""

    # Of shape (n_queries, n_voters).
    class_ids: ClassIds
    # Of shape (n_queries, n_voters) or (n_voters,).
    weights: NDArray[np.float64]


class _WeightedVoteClassifier(ClassifierMixin, Estimator):
    """An ensemble that predicts by a weighted vote. A subclass implements `_compute_votes`."""

    def _compute_votes(self, queries: NDArray[Any], feature_names: list[str]) -> _Votes:
        raise NotImplementedError

    def _set_classes_and_features(self, labels: EncodedLabels, X: Any) -> None:
        self._set_feature_names(X)
        self._tie_break_order = _compute_tie_break_order(labels)
        self.classes_ = labels.decode_classes()

    def _collect_votes(self, X: Any) -> WeightedVotes:
        """Validate `X`, and return its votes in the layout that the Rust core reads."""
        votes = self._compute_votes(self._validate_predict_input(X), get_feature_names(X))
        return WeightedVotes(
            np.ascontiguousarray(votes.class_ids), votes.weights.ravel(), self._tie_break_order
        )

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return each class's fraction of the weighted vote, which is uniform if all weights are 0.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            The columns are in the order of ``classes_``.
        """
        return _native.predict_proba_from_votes(self._collect_votes(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the class label of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The label with the largest total vote weight.
        """
        class_ids = _native.predict_from_votes(self._collect_votes(X))
        return self.classes_[class_ids]


def _compute_tie_break_order(labels: EncodedLabels) -> list[int]:
    """Return every class id, in the order in which the classes win a tie."""
    return _native.compute_tie_break_order(labels.class_ids, len(labels.names))


class _Voter(NamedTuple):
    """A 1-NN classifier on one condensed set."""

    search: _native.NeighborSearch
    prototype_class_ids: ClassIds


class VotingCondensedClassifier(_WeightedVoteClassifier):
    """A vote among 1-NN rules on several condensed sets (Alpaydin, 1997): the paper's MCNNC.

    Each voter applies Hart's rule to the rows in a different random order. The weights are a
    reconstruction: a vote has weight 1 if the voter's two nearest prototypes have the same class,
    and otherwise (d2 - d1) / d2, where d1 and d2 are their distances.

    Parameters
    ----------
    n_estimators : int, default=10
        The number of voters.
    weighted : bool, default=True
        If false, every vote has weight 1.
    standardize : bool, default=True
        If true, scale each feature to mean 0 and variance 1 first.
    random_state : int, RandomState or None, default=None
        Determines the row order of each voter.
    n_jobs : int or None, default=None
        The number of threads. None uses the cores available to the process, or ``OMP_NUM_THREADS``.

    Attributes
    ----------
    sample_indices_ : list of ndarray
        For each voter, the row indices of its prototypes.
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.

    Examples
    --------
    >>> import ppcrs
    >>> classifier = ppcrs.baselines.VotingCondensedClassifier(3, random_state=0)
    >>> classifier.fit([[0], [1], [8], [9]], list("aabb")).predict([[2], [7]]).tolist()
    ['a', 'b']
    """

    def __init__(
        self,
        n_estimators: int = 10,
        *,
        weighted: bool = True,
        standardize: bool = True,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.weighted = weighted
        self.standardize = standardize
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        """Condense the training set once for each voter.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        n_estimators = check_count("n_estimators", self.n_estimators)
        n_jobs = check_n_jobs(self.n_jobs)
        check_flag("weighted", self.weighted)
        table, feature_names, labels = TrainingSet.from_xy(X, y)
        scaler = FeatureScaler.from_table(table, feature_names, self.standardize)
        # Each fit draws a new seed from this one generator.
        hart = Hart(shuffle=True, random_state=check_random_state(self.random_state), n_jobs=n_jobs)
        scaled_table = scaler.transform(table)
        indices_by_voter = [
            hart.fit(scaled_table, labels.class_ids).sample_indices_ for _ in range(n_estimators)
        ]
        voters = [
            _Voter(
                _native.NeighborSearch.from_prototypes(
                    table[row_indices], scaler.steps, "auto", n_neighbors=2, n_jobs=n_jobs
                ),
                labels.class_ids[row_indices],
            )
            for row_indices in indices_by_voter
        ]
        self._set_classes_and_features(labels, X)
        self.sample_indices_ = indices_by_voter
        self._voters = voters
        return self

    def _compute_votes(self, queries: NDArray[Any], feature_names: list[str]) -> _Votes:
        n_jobs, shape = check_n_jobs(self.n_jobs), (len(self._voters), len(queries), 2)
        # The last axis holds the nearest and the second-nearest prototype. A search for only one
        # neighbour is broadcast to both, which gives the vote weight 1.
        distances, class_ids = np.empty(shape), np.empty(shape, np.uint32)
        for voter_index, (search, prototype_class_ids) in enumerate(self._voters):
            n_neighbors = min(2 if self.weighted else 1, len(prototype_class_ids))
            distances[voter_index], prototype_indices = search.kneighbors(
                queries, feature_names, n_neighbors, n_jobs
            )
            class_ids[voter_index] = prototype_class_ids[prototype_indices]
        first_distances, second_distances = distances.T
        first_class_ids, second_class_ids = class_ids.T
        ratios = np.divide(
            first_distances,
            second_distances,
            out=np.ones(first_distances.shape),
            where=first_distances < second_distances,
        )
        return _Votes(first_class_ids, np.where(first_class_ids == second_class_ids, 1, 1 - ratios))


class _ColumnProjection(NamedTuple):
    """The sorted distinct values of one feature, with the first row and majority class of each."""

    values: NDArray[Any]
    first_rows: NDArray[np.intp]
    # Positions in the tie-break order.
    majority_priorities: NDArray[np.intp]


class _FeatureProjections(NamedTuple):
    """The `_ColumnProjection` of every feature, concatenated."""

    values: NDArray[np.float64]
    # The entries of feature i are at `starts[i]:starts[i + 1]` in the other fields.
    starts: NDArray[np.uintp]
    first_rows: NDArray[np.uintp]
    majority_class_ids: ClassIds

    @classmethod
    def from_training_set(cls, training_set: TrainingSet) -> Self:
        tie_break_order = np.array(_compute_tie_break_order(training_set.labels), np.uint32)
        row_priorities = tie_break_order.argsort()[training_set.labels.class_ids]
        values, first_rows, majority_priorities = zip(
            *(_project_column(column, row_priorities) for column in training_set.table.T),
            strict=True,
        )
        return cls(
            np.concatenate(values).astype(np.float64),
            np.cumsum([0, *map(len, values)], dtype=np.uintp),
            np.concatenate(first_rows).astype(np.uintp),
            tie_break_order[np.concatenate(majority_priorities)],
        )

    def predict_per_feature(self, queries: NDArray[Any], feature_names: list[str]) -> ClassIds:
        """Return, for each query and feature, the majority class at the nearest training value."""
        value_indices = _native.find_nearest_values(
            queries, feature_names, self.values, self.starts, self.first_rows
        )
        return self.majority_class_ids.take(value_indices.view(np.intp))


def _project_column(column: NDArray[Any], row_priorities: NDArray[np.intp]) -> _ColumnProjection:
    """Find the majority class of each distinct value of `column`.

    `row_priorities` has the position of each row's class in the tie-break order, so the lowest
    priority value wins among equally frequent classes.
    """
    values, first_rows, value_ids = np.unique(column, return_index=True, return_inverse=True)
    if len(values) == len(column):
        return _ColumnProjection(values, first_rows, row_priorities[first_rows])
    n_classes = row_priorities.max() + 1
    pair_keys, pair_counts = np.unique(value_ids * n_classes + row_priorities, return_counts=True)
    pair_value_ids, pair_priorities = np.divmod(pair_keys, n_classes)
    # Sort by value id and then by descending count. The sort is stable, so priority breaks ties.
    pair_order = np.lexsort((-pair_counts, pair_value_ids))
    majority_pairs = pair_order[pair_value_ids.searchsorted(np.arange(len(values)))]
    return _ColumnProjection(values, first_rows, pair_priorities[majority_pairs])


class FeatureProjectionClassifier(_WeightedVoteClassifier):
    """A weighted vote among the features (Kubat and Chen, 1998): the paper's wNNFP.

    Each feature votes for the majority class of the training rows that have the value nearest to
    the query's. Its weight is its own accuracy in three-fold cross-validation. If two values are
    equally near, the one that occurs first in the training set is used.

    Parameters
    ----------
    random_state : int, RandomState or None, default=0
        Determines the assignment of rows to the folds.

    Attributes
    ----------
    feature_weights_ : ndarray of shape (n_features,)
        The vote weight of each feature.
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.

    Examples
    --------
    >>> import ppcrs
    >>> X = [[0, 5], [1, 6], [2, 7], [7, 7], [8, 6], [9, 5]]
    >>> classifier = ppcrs.baselines.FeatureProjectionClassifier().fit(X, list("aaabbb"))
    >>> classifier.predict([[3, 6], [6, 6]]).tolist()
    ['a', 'b']
    """

    def __init__(self, *, random_state: RandomStateLike = 0) -> None:
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Sort the values of each feature, and estimate the feature's weight.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        table, feature_names, labels = training_set = TrainingSet.from_xy(X, y)
        check_finite(table, feature_names)
        seed = draw_seed(self.random_state)
        splits = make_stratified_splits(labels, _N_WEIGHT_FOLDS, _N_WEIGHT_FOLDS, seed)
        accuracies = []
        for train_indices, test_indices in splits:
            subset = training_set.select_rows(train_indices)
            fold_projections = _FeatureProjections.from_training_set(subset.training_set)
            votes = fold_projections.predict_per_feature(table[test_indices], feature_names)
            is_correct = subset.parent_class_ids[votes] == labels.class_ids[test_indices][:, None]
            accuracies.append(np.mean(is_correct, axis=0))
        projections = _FeatureProjections.from_training_set(training_set)
        self._set_classes_and_features(labels, X)
        self._projections, self.feature_weights_ = projections, np.mean(accuracies, axis=0)
        return self

    def _compute_votes(self, queries: NDArray[Any], feature_names: list[str]) -> _Votes:
        class_ids = self._projections.predict_per_feature(queries, feature_names)
        return _Votes(class_ids, self.feature_weights_)
