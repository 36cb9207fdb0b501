"""k-NN on a reduced training set."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._data.training_set import TrainingSet
from ppcrs._native_types import AffineStep
from ppcrs._utils.param_validation import RandomStateLike, check_integer, check_n_jobs
from ppcrs.classifiers._reducing import ReducingClassifier, ReductionResult
from ppcrs.classifiers._scaling import FeatureScaler
from ppcrs.search import check_algorithm, check_n_neighbors


class ModelParams(NamedTuple):
    """The validated parameters of `PrototypeClassifier` that apply after the reduction."""

    n_neighbors: int
    algorithm: str
    bits: int | None


class PrototypeClassifier(ReducingClassifier):
    """Standardize the training set, reduce it to prototypes, and classify by k-NN on those.

    The probabilities are fractions of the vote, and a tied vote goes to the tied class with the
    nearest prototype. The model stores the scaling and the prototypes, and no other training row.

    Parameters
    ----------
    reducers : list of samplers, or None, default=None
        The reducers, which run in order on the standardized rows. Any object with ``fit_resample``
        is accepted. None means ``[Wilson(), Hart()]``. To tune them, search over complete lists.
    n_neighbors : int, default=1
        The number of prototypes that vote. It is capped at the number of prototypes.
    standardize : bool, default=True
        Whether to scale each feature to mean 0 and variance 1, over all training rows.
    bits : int from 1 to 8, or None, default=None
        If set, each feature of the prototypes is quantized to ``2**bits`` evenly spaced levels. A
        value then takes one byte in the model file, or half a byte if ``bits`` is at most 4.
        Queries are not quantized.
    algorithm : str, default="auto"
        The search algorithm for the prototypes, as in :class:`ppcrs.NearestNeighbors`.
    random_state : int, RandomState or None, default=None
        Passed to each reducer whose ``random_state`` is None.
    n_jobs : int or None, default=None
        The number of threads. It is also passed to each reducer whose ``n_jobs`` is None.

    Attributes
    ----------
    prototypes_ : ndarray of shape (n_prototypes, n_features)
        The prototypes in the units of ``X``, after any quantization.
    prototype_labels_ : ndarray of shape (n_prototypes,)
        The class label of each prototype.
    reducers_ : list
        The fitted clones of ``reducers``.
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    model_ : ppcrs.Model
        The fitted model.

    Examples
    --------
    >>> import ppcrs
    >>> X, y = ppcrs.datasets.load("iris")
    >>> reducers = [ppcrs.editing.Wilson(), ppcrs.condensing.Reconsistent()]
    >>> classifier = ppcrs.PrototypeClassifier(reducers, bits=8).fit(X, y)
    >>> len(classifier.prototypes_), round(classifier.score(X, y), 2)
    (10, 0.95)
    """

    def __init__(
        self,
        reducers: Sequence[Any] | None = None,
        *,
        n_neighbors: int = 1,
        standardize: bool = True,
        bits: int | None = None,
        algorithm: str = "auto",
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
    ) -> None:
        self.reducers = reducers
        self.n_neighbors = n_neighbors
        self.standardize = standardize
        self.bits = bits
        self.algorithm = algorithm
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        """Run the reducers, and build a search index on the prototypes.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        self : PrototypeClassifier
            The fitted classifier.
        """
        self._check_model_params()
        training_set = TrainingSet.from_xy(X, y)
        return self._finalize_fit(self._run_reducers(training_set), training_set, X)

    def _check_model_params(self) -> ModelParams:
        bits = None if self.bits is None else check_integer("bits", self.bits, 1, 8)
        return ModelParams(
            check_n_neighbors(self.n_neighbors), check_algorithm(self.algorithm), bits
        )

    def _finalize_fit(self, reduction: ReductionResult, training_set: TrainingSet, X: Any) -> Self:
        """Quantize the prototypes if `bits` is set, and set the fitted attributes."""
        n_neighbors, algorithm, bits = self._check_model_params()
        table, feature_names, labels = training_set
        stored_vectors, scaler = reduction.vectors, reduction.scaler
        # `search_steps` apply to stored vectors and queries. Queries first pass `input_steps`.
        search_steps, input_steps = scaler.steps, []
        if bits is not None:
            grid = _fit_quantization_grid(reduction.vectors.astype(np.float64), 2**bits - 1, scaler)
            stored_vectors = np.rint(grid.transform(reduction.vectors)).astype(np.uint8)
            search_steps = [AffineStep("multiply", (grid.scale / scaler.scale).tolist())]
            input_steps = grid.steps
            dequantized = grid.inverse_transform(stored_vectors.astype(np.float64))
            reduction = reduction._replace(vectors=dequantized)

        n_neighbors = min(n_neighbors, len(stored_vectors))
        search = _native.NeighborSearch.from_prototypes(
            stored_vectors, search_steps, algorithm, n_neighbors, check_n_jobs(self.n_jobs)
        )
        core = _native.build_knn_model(
            search, [], reduction.class_ids, labels, n_neighbors, "uniform"
        )
        core = core.with_input_transform(table.shape[1], input_steps, feature_names)
        self._set_model_and_prototypes(core, X, reduction)
        return self


def _fit_quantization_grid(
    vectors: NDArray[np.float64], max_level: int, scaler: FeatureScaler
) -> FeatureScaler:
    """Return a scaler that maps each feature of `vectors` to the range from 0 to `max_level`.

    An integer feature whose range is at most `max_level` is only shifted, so it is stored exactly.
    A constant feature takes its scale from `scaler`.
    """
    minima, ranges = vectors.min(axis=0), np.ptp(vectors, axis=0)
    is_lossless = (ranges <= max_level) & (vectors == np.rint(vectors)).all(axis=0)
    step_sizes = np.where(is_lossless, 1.0, np.maximum(ranges / max_level, np.finfo(float).tiny))
    return FeatureScaler(minima, np.where(ranges == 0, scaler.scale, step_sizes))
