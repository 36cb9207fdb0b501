"""The quantization step of the PPC classifiers, as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from ppcrs._base.estimator import Estimator
from ppcrs._data.arrays import as_table, get_feature_names
from ppcrs._data.sampling import TrainingSubsample
from ppcrs._data.training_set import TrainingSet, read_labels
from ppcrs._ppc.quantization import fit_quantizer
from ppcrs._utils.param_validation import Levels, check_levels, check_n_jobs


class Discretizer(OneToOneFeatureMixin, TransformerMixin, Estimator):
    """Quantize each feature to a few levels, exactly as :class:`ppcrs.PPCClassifier` does.

    Parameters
    ----------
    levels : int, "auto", "paper" or None, default=16
        - An integer from 2 to 16: the maximum number of levels per feature, with bin edges that are
          fitted to its distribution. The level values increase from 0, on a scale that all features
          share.
        - ``"auto"``: 16, 9 or 5 levels, selected by accuracy on held-out rows. A feature that is
          less informative about the class gets fewer levels, with closer values. This needs ``y``.
        - ``"paper"``: standardize, then bin at -0.75, -0.25, 0.25 and 0.75 into the values -1,
          -0.5, 0, 0.5 and 1. A value on a bin edge belongs to the upper bin.
        - None: the input must consist of integers from 0 to 255, which are not changed.
    n_jobs : int or None, default=None
        The number of threads. None uses the process's cores, or ``OMP_NUM_THREADS``.

    Examples
    --------
    >>> from ppcrs.trees import Discretizer
    >>> Discretizer("paper").fit_transform([[1], [4], [5], [6], [9]]).ravel().tolist()
    [-1.0, -0.5, 0.0, 0.5, 1.0]
    """

    def __init__(self, levels: Levels = 16, *, n_jobs: int | None = None) -> None:
        self.levels = levels
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the quantization levels. Only ``levels="auto"`` uses ``y``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,), optional
            The class labels.

        Returns
        -------
        self : Discretizer
            The fitted transformer.
        """
        levels, n_jobs = check_levels(self.levels), check_n_jobs(self.n_jobs)
        table = as_table(X)
        # The unsupervised modes treat all rows as one class.
        labels = read_labels(y if levels == "auto" else np.zeros(len(table), np.uint8), len(table))
        feature_names = get_feature_names(X)
        subsample = TrainingSubsample.from_training_set(TrainingSet(table, feature_names, labels))
        quantizer = fit_quantizer(subsample, levels, n_jobs)
        if levels is None:
            # Encoding validates the values, which `fit_quantizer` does not read in this mode.
            quantizer.encode(table, feature_names, n_jobs)
        self._set_feature_names(X)
        self._quantizer = quantizer
        return self

    def transform(self, X: Any) -> NDArray[np.float64]:
        """Replace each value of ``X`` with the value of its quantization level.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows to quantize.

        Returns
        -------
        X_quantized : ndarray of shape (n_samples, n_features)
            The level values.
        """
        table = self._validate_predict_input(X)
        codes = self._quantizer.encode(table, get_feature_names(X), check_n_jobs(self.n_jobs))
        return np.array(self._quantizer.get_code_values())[codes]
