"""The base of all estimators. It follows scikit-learn's input conventions with less overhead."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from ppcrs._data.arrays import as_native_frame, as_table, get_column_labels


def draw_seed(random_state: Any) -> int:
    """Draw a 63-bit seed from a scikit-learn `random_state` parameter."""
    return int(check_random_state(random_state).randint(2**63, dtype=np.uint64))


class Estimator(BaseEstimator):
    """An estimator that records its training columns, and validates later input against them."""

    n_features_in_: int

    def _set_feature_names(self, X: Any) -> None:
        """Set `n_features_in_` and `feature_names_in_` from the training input `X`.

        Call this after every other step of `fit` that can fail, and before setting any fitted
        attribute, so that a failed `fit` leaves the estimator unchanged.
        """
        validate_data(self, as_native_frame(X), skip_check_array=True)

    def _as_table(self, X: Any) -> NDArray[Any]:
        """Convert `X` to a numeric table. An estimator that accepts raw columns overrides this."""
        return as_table(X)

    def _validate_predict_input(self, X: Any) -> NDArray[Any]:
        """Check that the estimator is fitted and `X` has the training columns, and convert `X`.

        scikit-learn's checks are slow, so they run only if a cheap comparison fails. They then
        raise or warn with scikit-learn's messages.
        """
        attributes = self.__dict__
        if "n_features_in_" not in attributes:
            check_is_fitted(self)
        feature_names = attributes.get("feature_names_in_")
        if feature_names is None:
            are_names_checked = type(X) in (np.ndarray, list)
        else:
            are_names_checked = get_column_labels(X) == feature_names.tolist()
        if not are_names_checked and hasattr(X, "columns"):
            # The names are checked before the conversion, because the values of a wrong column may
            # have the wrong type, and that error would be less helpful.
            validate_data(self, as_native_frame(X), skip_check_array=True, reset=False)
            are_names_checked = True
        table = self._as_table(X)
        # If a model has a column selection, `table` may have fewer columns than `X`.
        has_training_width = self.n_features_in_ == table.shape[1] or (
            self.n_features_in_ == (len(X[0]) if type(X) is list else np.shape(X)[1])
        )
        if not are_names_checked or not has_training_width:
            validate_data(self, as_native_frame(X), skip_check_array=True, reset=False)
        return table
