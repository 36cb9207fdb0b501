"""Classifiers that store every training row, and find a query's neighbors by exact search."""

from contextlib import suppress
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from ppcrs import _native
from ppcrs._data.training_set import TrainingSet
from ppcrs._utils.param_validation import check_choice, check_flag, check_n_jobs
from ppcrs.classifiers._base import Classifier
from ppcrs.model import Model
from ppcrs.search import NeighborsMixin, check_algorithm, check_n_neighbors

# The values of `n_neighbors` that `compare` and `CompactClassifier` try for their k-NN baseline.
N_NEIGHBORS_GRID = 1, 3, 5, 9, 15


class _VotingClassifier(Classifier):
    """A classifier that predicts by a vote among `n_neighbors` training rows.

    As in scikit-learn, the parameters of the vote may be changed after `fit`, and `X=None` selects
    leave-one-out prediction.
    """

    n_neighbors: int | None

    def _check_vote(self) -> str:
        """Validate the parameters that select the voting rule, and return its native name."""
        raise NotImplementedError

    def _check_vote_params(self) -> tuple[int, str]:
        """Return the validated `n_neighbors` and the name of the voting rule."""
        return check_n_neighbors(self.n_neighbors), self._check_vote()

    def _set_model_from_search(
        self, search: _native.NeighborSearch, training_set: TrainingSet, X: Any
    ) -> None:
        labels, vote_params = training_set.labels, self._check_vote_params()
        core = _native.build_knn_model(
            search, training_set.feature_names, labels.class_ids, labels, *vote_params
        )
        self._set_model(core, X)
        self._model_vote_params = vote_params

    def _get_current_model(self) -> Model:
        if self._model_vote_params != (self.n_neighbors, self._check_vote()):
            vote_params = self._check_vote_params()
            self.model_ = Model(_native.replace_vote(self.model_._core, *vote_params), self.n_jobs)
            self._model_vote_params = vote_params
        return self.model_

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A change of the voting rule updates ``model_`` without a refit.

        Parameters
        ----------
        **params : dict
            The estimator parameters.

        Returns
        -------
        self : object
            The estimator.
        """
        super().set_params(**params)
        # An unfitted estimator has no model. The next `fit` or `predict` reports an invalid value.
        with suppress(AttributeError, ValueError):
            self._get_current_model()
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the class label of each row. ``X=None`` gives leave-one-out predictions.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or None
            The rows to classify. If None, each training row is classified by the other ones.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            The predicted labels, from ``classes_``.
        """
        if X is not None:
            return super().predict(X)
        check_is_fitted(self)
        core = self._get_current_model()._core
        return self.classes_.take(_native.predict_leave_one_out(core, check_n_jobs(self.n_jobs)))

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return each class's fraction of the vote. ``X=None`` gives leave-one-out votes.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or None
            The rows to classify. If None, each training row is classified by the other ones.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            The columns are in the order of ``classes_``.
        """
        if X is not None:
            return super().predict_proba(X)
        check_is_fitted(self)
        core = self._get_current_model()._core
        return _native.predict_proba_leave_one_out(core, check_n_jobs(self.n_jobs))


class KNeighborsClassifier(_VotingClassifier, NeighborsMixin):
    """The k-nearest-neighbor classifier, a replacement for scikit-learn's class of this name.

    A tied vote goes to the tied class with the nearest neighbor, whereas scikit-learn predicts the
    lowest label.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbors that vote.
    weights : {"uniform", "distance"}, default="uniform"
        "distance" weights each vote by the inverse of the distance. If any neighbors are at
        distance zero, only they vote, with equal weights.
    algorithm, leaf_size, metric, p, metric_params, n_jobs
        As in :class:`ppcrs.NearestNeighbors`.
    standardize : bool, default=False
        Whether to scale each feature to mean 0 and variance 1. The scaling is part of the model.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    model_ : ppcrs.Model
        The fitted model.

    Examples
    --------
    >>> from ppcrs import KNeighborsClassifier
    >>> classifier = KNeighborsClassifier(3).fit([[0], [1], [2], [9]], list("aabb"))
    >>> classifier.predict([[1.8], [8]]).tolist()
    ['a', 'b']
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Literal["uniform", "distance"] | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        standardize: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.standardize = standardize
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        """Build a search index on a copy of the training rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        self : KNeighborsClassifier
            The fitted classifier.
        """
        self._check_vote()
        table, feature_names, _ = training_set = TrainingSet.from_xy(X, y)
        standardize = check_flag("standardize", self.standardize)
        search = self._build_search(table, feature_names, standardize)
        self._set_model_from_search(search, training_set, X)
        self._set_search_attributes(len(table))
        return self

    @property
    def _search(self) -> _native.NeighborSearch:  # type: ignore[override]
        # This is a property because a pickle would store the rows twice if it were an attribute.
        return _native.NeighborSearch.from_model(self.model_._core)

    def _check_vote(self) -> str:
        weights = "uniform" if self.weights is None else self.weights
        return check_choice("weights", weights, ("uniform", "distance"))


class NCNClassifier(_VotingClassifier):
    """The k-nearest-centroid-neighbor (NCN) classifier (Sánchez, Pla and Ferri, 1997).

    The first neighbor is the nearest training row. Each further neighbor is the row that moves the
    centroid of the selected neighbors nearest to the query, so the neighbors surround the query.
    The distance is Euclidean, and a tied vote goes to the tied class that was selected first.

    Parameters
    ----------
    n_neighbors : int, default=3
        The number of centroid neighbors that vote.
    algorithm, n_jobs
        As in :class:`ppcrs.NearestNeighbors`.
    standardize : bool, default=False
        Whether to scale each feature to mean 0 and variance 1. The scaling is part of the model.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    model_ : ppcrs.Model
        The fitted model.

    Examples
    --------
    >>> from ppcrs import NCNClassifier
    >>> NCNClassifier(3).fit([[1], [2], [3], [-4], [-5]], list("abbab")).predict([[0]]).tolist()
    ['a']
    """

    def __init__(
        self,
        n_neighbors: int = 3,
        *,
        algorithm: str = "auto",
        standardize: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.standardize = standardize
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        """Build a search index on a copy of the training rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        self : NCNClassifier
            The fitted classifier.
        """
        standardize = check_flag("standardize", self.standardize)
        algorithm = check_algorithm(self.algorithm)
        n_neighbors, n_jobs = check_n_neighbors(self.n_neighbors), check_n_jobs(self.n_jobs)
        table, feature_names, _ = training_set = TrainingSet.from_xy(X, y)
        search = _native.NeighborSearch.fit(
            table, feature_names, standardize, "euclidean", algorithm, n_neighbors, n_jobs
        )
        self._set_model_from_search(search, training_set, X)
        return self

    def _check_vote(self) -> str:
        return "centroid"
