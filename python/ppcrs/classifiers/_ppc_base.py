"""The base class of the classifiers whose model is a PPC ensemble."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from ppcrs import _native
from ppcrs._data.sampling import TrainingSubsample
from ppcrs._native_types import EnsembleSpec
from ppcrs._ppc.ensemble import EnsembleBuilder
from ppcrs._utils.param_validation import Levels, check_n_jobs
from ppcrs.classifiers._base import Classifier


class SyntheticNeighbors(NamedTuple):
    """The approximate nearest synthetic pattern of each query.

    Attributes
    ----------
    patterns : ndarray of shape (n_samples, n_features)
        The patterns, as the values of their quantization levels.
    labels : ndarray of shape (n_samples,)
        The class label of each pattern.
    distances : ndarray of shape (n_samples,)
        The Manhattan distance from each query to its pattern.
    """

    patterns: NDArray[np.float64]
    labels: NDArray[Any]
    distances: NDArray[np.float64]


class EnsembleClassifier(Classifier):
    """Queries on a fitted PPC ensemble. A subclass provides the `_ensemble_spec` of its model."""

    levels: Levels
    fusion: str
    _ensemble_spec: EnsembleSpec

    def _make_builder(self, subsample: TrainingSubsample, seed: int) -> EnsembleBuilder:
        """Return a builder with this estimator's parameters, and levels fitted on `subsample`."""
        return EnsembleBuilder.from_subsample(
            subsample, self.levels, self.fusion, seed, self.n_jobs
        )

    def _set_model(self, core: _native.Model, X: Any) -> None:
        super()._set_model(core, X)
        self.__dict__.pop("orderings_", None)

    @cached_property
    def orderings_(self) -> list[list[list[list[int]]]]:
        """The feature indices in the order in which they are tested, by component, class, block."""
        # They are regenerated from the seed on demand: as lists, they can be larger than the model.
        check_is_fitted(self)
        return _native.draw_orderings(self._ensemble_spec)

    def class_distances(self, X: Any) -> NDArray[np.float64]:
        """Compute each row's distance to its neighbor in each class, averaged over the components.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The query rows.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_classes)
            Manhattan distances between the values of quantization levels, with the columns in the
            order of ``classes_``. A class that has no training rows yet is at infinity.
        """
        table = self._validate_predict_input(X)
        distances = _native.compute_class_distances(
            self.model_._core, table, check_n_jobs(self.n_jobs)
        )
        return self._expand_to_all_classes(distances, np.inf)

    def approximate_neighbors(self, X: Any) -> SyntheticNeighbors:
        """Return the nearest synthetic pattern that any component finds, its label and distance.

        With one component, the label is the prediction. An ensemble may predict another class.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The query rows.

        Returns
        -------
        patterns : ndarray of shape (n_samples, n_features)
            The patterns, as the values of their quantization levels.
        labels : ndarray of shape (n_samples,)
            The class label of each pattern.
        distances : ndarray of shape (n_samples,)
            The Manhattan distance from each query to its pattern.
        """
        table, n_jobs = self._validate_predict_input(X), check_n_jobs(self.n_jobs)
        nearest = _native.find_approximate_neighbors(self.model_._core, table, n_jobs)
        labels = self.model_.classes_[nearest.class_ids]
        return SyntheticNeighbors(nearest.patterns, labels, nearest.distances)
