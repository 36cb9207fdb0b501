"""The base class of the classifiers: `fit` builds an immutable `Model`, which makes predictions."""

from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from ppcrs import _native
from ppcrs._base.estimator import Estimator
from ppcrs._pipeline.overrides import check_no_overrides
from ppcrs._utils.param_validation import check_n_jobs
from ppcrs.model import Model

# The methods that run between the input and the model, or between the model and the output. A model
# file cannot reproduce an override of one of them.
_PREDICTION_METHODS = (
    "predict",
    "predict_proba",
    "_validate_predict_input",
    "_as_table",
    "_expand_to_all_classes",
)


class Classifier(ClassifierMixin, Estimator):
    """Prediction and export through `model_`, which a subclass sets with `_set_model`."""

    n_jobs: int | None

    def _set_model(self, core: _native.Model, X: Any) -> None:
        """Store `core` as the fitted model, and record the columns of the training data `X`."""
        model = Model(core, self.n_jobs)
        self._set_feature_names(X)
        self.model_ = model
        self.classes_ = model.classes_

    def _get_current_model(self) -> Model:
        """Return `model_`. A subclass may first update it for parameters changed since `fit`."""
        return self.model_

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the class label of each row of ``X``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            The predicted labels, from ``classes_``.
        """
        attributes, n_jobs = self.__dict__, check_n_jobs(self.n_jobs)
        # The fast path skips validation in Python, so it applies only without names to check.
        if "model_" in attributes and "feature_names_in_" not in attributes:
            model = self._get_current_model()
            class_ids = model._core.try_predict(X, n_jobs)
            # A model with a column selection also accepts a table of only the selected columns.
            if class_ids is not None and X.shape[1] == self.n_features_in_:
                return model.classes_[class_ids]
        table = self._validate_predict_input(X)
        model = self._get_current_model()
        return model.classes_[model._core.predict(table, n_jobs)]

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Estimate the class probabilities of each row. The predicted class has the highest.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            The columns are in the order of ``classes_``.
        """
        table = self._validate_predict_input(X)
        core = self._get_current_model()._core
        return self._expand_to_all_classes(core.predict_proba(table, check_n_jobs(self.n_jobs)), 0)

    def _expand_to_all_classes(
        self, columns: NDArray[np.float64], fill_value: float
    ) -> NDArray[np.float64]:
        """Add a column of `fill_value` for each label of `classes_` that the model does not have.

        The `classes` parameter of `partial_fit` can declare labels that no batch has contained yet.
        """
        if columns.shape[1] == len(self.classes_):
            return columns
        expanded = np.full((len(columns), len(self.classes_)), fill_value, np.float64)
        expanded[:, self.classes_.searchsorted(self.model_.classes_)] = columns
        return expanded

    def save(self, path: str | PathLike[str]) -> None:
        """Write ``model_`` to a file, which :func:`ppcrs.load` opens.

        Parameters
        ----------
        path : str or path-like
            The model file. An existing file is replaced atomically.

        Raises
        ------
        ValueError
            If the estimator is not fitted, or if a subclass overrides a prediction method.
        """
        self._get_exportable_model().save(path)

    def _get_exportable_model(self) -> Model:
        """Return the model, or raise `ValueError` if it could predict differently from `self`."""
        check_is_fitted(self)
        check_no_overrides(self, _PREDICTION_METHODS)
        return self._get_current_model()
