"""`DissimilarityClassifier`: a linear or quadratic discriminant on the distances to prototypes."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._data.training_set import TrainingSet
from ppcrs._utils.blas import run_with_one_blas_thread
from ppcrs._utils.param_validation import (
    RandomStateLike,
    check_choice,
    check_fraction,
    check_n_jobs,
)
from ppcrs._utils.progress import ProgressCounter
from ppcrs.classifiers._reducing import ReducingClassifier
from ppcrs.classifiers.dissimilarity._discriminants import (
    Coefficients,
    DistanceBlock,
    Shrinkage,
    fit_fisher_discriminant,
    fit_gaussian_discriminant,
)
from ppcrs.classifiers.dissimilarity._shrinkage_search import DEFAULT_SHRINKAGE, select_shrinkage

# With `reducers=None`, Chen's method reduces any more prototypes to this number.
_DEFAULT_MAX_PROTOTYPES = 1000
_MAX_PROTOTYPES = 5000
_MAX_WEIGHTS = 2**27
# A block of rows takes about this many operations, so that Ctrl-C is handled promptly between
# blocks. Its row count stays between the two limits.
_OPERATIONS_PER_BLOCK = 2**32
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 64, 2048


class DissimilarityClassifier(ReducingClassifier):
    """A discriminant on each row's Euclidean distances to the prototypes (Pękalska and Duin, 2005).

    The reducers produce the prototypes, at most 5,000. The discriminant is then trained on all
    rows, so it is often more accurate than 1-NN on the same prototypes.

    Parameters
    ----------
    reducers : list of samplers, or None, default=None
        As in :class:`ppcrs.PrototypeClassifier`. None means ``[Wilson(), Hart()]``, followed by
        ``Chen(1000)`` if more than 1,000 prototypes remain. A class without a prototype is never
        predicted.
    discriminant : {"fld", "nlc", "nqc"}, default="fld"
        "fld" is Fisher's linear discriminant, fitted one-vs-rest by least squares. Its
        probabilities are its outputs plus 1, clipped at 0 and normalized. "nlc" and "nqc" fit
        normal densities, with a pooled covariance and with one for each class respectively, and
        give posterior probabilities.
    standardize : bool, default=True
        Whether to scale each feature to mean 0 and variance 1. The scaling is part of the model.
    diagonal_shrinkage, identity_shrinkage : float or None, default=None
        For "nlc" and "nqc": the fractions of a covariance matrix that are replaced by its diagonal,
        and by its mean variance times the identity.
    pooled_shrinkage : float or None, default=None
        For "nqc": the fraction of each class's covariance that is first replaced by the pooled one.
        If all three shrinkages are None, "nqc" selects them on held-out rows. Otherwise, and for
        "nlc", None means 0.01 for the first two and 0 for ``pooled_shrinkage``.
    random_state, n_jobs
        As in :class:`ppcrs.PrototypeClassifier`.

    Attributes
    ----------
    prototypes_, prototype_labels_, reducers_, classes_, model_
        As in :class:`ppcrs.PrototypeClassifier`.
    diagonal_shrinkage_, identity_shrinkage_, pooled_shrinkage_ : float
        The effective values: from the parameters, from the selection, or the defaults.

    Examples
    --------
    >>> import ppcrs
    >>> X, y = ppcrs.datasets.load("iris")
    >>> classifier = ppcrs.DissimilarityClassifier([ppcrs.condensing.Chen(8)]).fit(X, y)
    >>> round(classifier.score(X, y), 2)
    0.97
    """

    def __init__(
        self,
        reducers: Sequence[Any] | None = None,
        *,
        discriminant: Literal["fld", "nlc", "nqc"] = "fld",
        standardize: bool = True,
        diagonal_shrinkage: float | None = None,
        identity_shrinkage: float | None = None,
        pooled_shrinkage: float | None = None,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
    ) -> None:
        self.reducers = reducers
        self.discriminant = discriminant
        self.standardize = standardize
        self.diagonal_shrinkage = diagonal_shrinkage
        self.identity_shrinkage = identity_shrinkage
        self.pooled_shrinkage = pooled_shrinkage
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        """Run the reducers, and train the discriminant on the distances to the prototypes.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        self : DissimilarityClassifier
            The fitted classifier.
        """
        discriminant = check_choice("discriminant", self.discriminant, ("fld", "nlc", "nqc"))
        user_shrinkage, n_jobs = self._check_shrinkage(), check_n_jobs(self.n_jobs)
        table, feature_names, labels = training_set = TrainingSet.from_xy(X, y)
        max_prototypes = _DEFAULT_MAX_PROTOTYPES if self.reducers is None else np.inf
        reduction = self._run_reducers(training_set, max_prototypes)
        n_prototypes, n_classes = len(reduction.vectors), len(labels.names)
        _check_model_size(discriminant, n_prototypes, n_classes)
        landmarks = _native.Landmarks(reduction.vectors, reduction.scaler.steps)
        block_size = _OPERATIONS_PER_BLOCK // (n_prototypes + n_classes) ** 2
        block_size = min(max(block_size, _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS)

        def iter_distances(
            row_indices: NDArray[np.intp], progress: ProgressCounter | None = None
        ) -> Iterator[DistanceBlock]:
            for block in np.split(row_indices, range(block_size, len(row_indices), block_size)):
                yield DistanceBlock(block, landmarks.compute_distances(table[block], n_jobs))
                if progress is not None:
                    progress.advance(len(block))

        def fit_discriminant() -> Coefficients:
            iter_with_progress = partial(iter_distances, progress=progress)
            if discriminant == "fld":
                return fit_fisher_discriminant(iter_with_progress, labels.appearance_ids, n_classes)
            return fit_gaussian_discriminant(
                iter_with_progress, labels.appearance_ids, shrinkage, discriminant == "nqc"
            )

        has_prototype = np.bincount(reduction.class_ids, minlength=n_classes) > 0
        shrinkage = user_shrinkage or DEFAULT_SHRINKAGE
        if discriminant == "nqc" and user_shrinkage is None:
            shrinkage = run_with_one_blas_thread(
                lambda: select_shrinkage(iter_distances, training_set, has_prototype)
            )
        with ProgressCounter("training the discriminant", len(table)) as progress:
            offsets, weights = run_with_one_blas_thread(fit_discriminant)
        # The coefficients are indexed by appearance id, and the model by class id.
        appearance_id_of_class = labels.appearance_id_of_class
        core = landmarks.build_model(
            discriminant,
            np.where(has_prototype, offsets[appearance_id_of_class], -np.inf).tolist(),
            weights[appearance_id_of_class].ravel(),
            labels,
        )
        core = core.with_input_transform(table.shape[1], [], feature_names)
        self._set_model_and_prototypes(core, X, reduction)
        self.diagonal_shrinkage_, self.identity_shrinkage_, self.pooled_shrinkage_ = shrinkage
        return self

    def _check_shrinkage(self) -> Shrinkage | None:
        """Return the validated shrinkage parameters, or None if all three are None."""
        params = {
            "diagonal_shrinkage": self.diagonal_shrinkage,
            "identity_shrinkage": self.identity_shrinkage,
            "pooled_shrinkage": self.pooled_shrinkage,
        }
        if all(value is None for value in params.values()):
            return None
        shrinkage = Shrinkage._make(
            default if value is None else check_fraction(name, value)
            for (name, value), default in zip(params.items(), DEFAULT_SHRINKAGE, strict=True)
        )
        if shrinkage.diagonal + shrinkage.identity > 1:
            raise ValueError(
                "diagonal_shrinkage and identity_shrinkage must add up to 1 or less, not "
                f"{shrinkage.diagonal} + {shrinkage.identity}"
            )
        return shrinkage


def _check_model_size(discriminant: str, n_prototypes: int, n_classes: int) -> None:
    """Raise `ValueError` if the discriminant would take too much time or memory."""
    hint = "End the reducers with one that takes n_prototypes, such as Chen"
    if n_prototypes > _MAX_PROTOTYPES:
        raise ValueError(
            f"{n_prototypes} prototypes is over the limit of {_MAX_PROTOTYPES}, because time "
            f"grows with their square. {hint}"
        )
    n_weights = {
        "fld": (n_prototypes + n_classes) ** 2,
        "nlc": n_classes * n_prototypes,
        "nqc": n_classes * n_prototypes * (n_prototypes + 3) // 2,
    }[discriminant]
    if n_weights > _MAX_WEIGHTS:
        raise ValueError(
            f"{discriminant} on {n_prototypes} prototypes and {n_classes} classes needs "
            f"{n_weights} weights, which is over the limit of {_MAX_WEIGHTS}. {hint}"
        )
