"""`LearnedPrototypeClassifier`: a few quantized prototypes, trained by gradient descent."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from ppcrs._base.estimator import draw_seed
from ppcrs._data.arrays import check_finite
from ppcrs._data.class_stats import ClassStats
from ppcrs._data.sampling import RowBatch
from ppcrs._data.training_set import TrainingSet
from ppcrs._native_types import ModelShape, TrainConfig
from ppcrs._utils.formatting import format_names
from ppcrs._utils.param_validation import (
    RandomStateLike,
    check_count,
    check_flag,
    check_fraction,
    check_integer,
    check_n_jobs,
)
from ppcrs.classifiers._incremental import IncrementalClassifier
from ppcrs.classifiers.learned._prepared_data import PreparedData
from ppcrs.classifiers.learned._replay_buffer import ReplayBuffer
from ppcrs.classifiers.learned._training_state import BATCH_SIZE, TrainingState
from ppcrs.model import Model

# The maximum dimension of the prototypes: `n_components`, or `n_features` without a projection.
MAX_OUTPUTS = 8192
# The maximum number of features that a model uses.
MAX_FEATURES = 32_768
_MAX_KNOTS = 32
# The smallest valid `max_iter`.
MIN_ITER = 8
_MIN_STEPS_PER_PARTIAL_FIT = 4


class LearnedPrototypeClassifier(IncrementalClassifier):
    """Prototypes, feature maps and a projection, learned jointly by quantization-aware training.

    Each feature passes through a learned piecewise-linear map, and then through an optional linear
    projection. Each prototype has a radial basis function (RBF) kernel, whose weight decreases with
    the squared distance from the result. The class with the largest sum of kernel weights is
    predicted. A teacher of boosted trees and logistic regression ranks the features, places the
    knots of the maps, and labels augmented rows. It is not part of the model.

    The model file takes about ``n_prototypes * (n_components * bits / 8 + 1)`` bytes, plus
    ``n_components * projection_bits / 8 + 2 * n_knots + 5`` for each numeric feature that it uses.

    Parameters
    ----------
    n_prototypes : int or None, default=None
        The total number of prototypes. Training allocates them to the classes that need them. There
        is at least one for each class, and at most one for each row. None means
        ``max(2 * sqrt(n_samples), 4 * n_classes)``.
    n_components : int or None, default=None
        The dimension of the projection, capped at the number of features. None scales each feature
        without a projection.
    bits : {8, 4, 2}, default=8
        The number of bits for each value of a prototype.
    projection_bits : {8, 4, 2}, default=8
        The number of bits for each weight of the projection.
    max_features : int or None, default=None
        The number of features that the model uses, the most useful first. None uses all, up to
        32,768.
    n_knots : int, default=4
        The mean number of knots in the map of a numeric feature, from 2 to 32. Important features
        get more than others. With 2, every map is linear or logarithmic.
    standardize : bool, default=True
        Whether each feature has its own map. False gives all features one linear scale, which suits
        pixels and embeddings, and trains without a teacher.
    distillation : float or "auto", default="auto"
        The fraction of each mini-batch that consists of augmented rows with the teacher's class
        probabilities. "auto" chooses it by how the teacher's accuracy compares with that of 1-NN
        and of the model itself.
        There is no teacher for more than 64 classes or fewer than 40 rows.
    class_weight : dict, "balanced" or None, default=None
        The weight of a row of each class. The probabilities then refer to the weighted classes.
    max_iter : int, default=4000
        The maximum number of optimizer steps, each on a mini-batch of 256 rows.
    validation_fraction : float, default=0.1
        The fraction of each class, up to 4,096 rows in total, that is held out for early stopping
        and calibration. These rows join the training set for the second half of training, except
        that a quarter stays held out if there are many. Duplicates of a row are held out together,
        and count as one row for ``n_prototypes``.
    random_state : int, RandomState or None, default=None
        Seeds the initialization, the validation split, the mini-batches and the input noise.
    n_jobs : int or None, default=None
        The number of threads. None uses the process's cores, or ``OMP_NUM_THREADS``.

    Attributes
    ----------
    n_prototypes_per_class_ : ndarray of shape (n_classes,)
        The number of prototypes of each class that occurs in the training rows.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's share of the first-order change in the training loss when a feature is
        replaced with its mean. They sum to 1, and an unused feature has 0.
    n_iter_ : int
        The number of optimizer steps that were run.
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    model_ : ppcrs.Model
        The fitted model.

    Examples
    --------
    >>> import ppcrs
    >>> train, test = (ppcrs.datasets.load("digits", split) for split in ("train", "test"))
    >>> classifier = ppcrs.LearnedPrototypeClassifier(
    ...     100, n_components=16, bits=4, standardize=False, random_state=0
    ... ).fit(*train)
    >>> classifier.model_.nbytes < 2400, classifier.score(*test) > 0.96
    (True, True)
    """

    _class_stats: ClassStats | None = None
    # This is None after `fit`, which stores no rows.
    _replay_buffer: ReplayBuffer | None = None

    def __init__(
        self,
        n_prototypes: int | None = None,
        *,
        n_components: int | None = None,
        bits: Literal[8, 4, 2] = 8,
        projection_bits: Literal[8, 4, 2] = 8,
        max_features: int | None = None,
        n_knots: int = 4,
        standardize: bool = True,
        distillation: float | Literal["auto"] = "auto",
        class_weight: Mapping[Any, float] | Literal["balanced"] | None = None,
        max_iter: int = 4000,
        validation_fraction: float = 0.1,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_prototypes = n_prototypes
        self.n_components = n_components
        self.bits = bits
        self.projection_bits = projection_bits
        self.max_features = max_features
        self.n_knots = n_knots
        self.standardize = standardize
        self.distillation = distillation
        self.class_weight = class_weight
        self.max_iter = max_iter
        self.validation_fraction = validation_fraction
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        """Train the feature maps, the projection and the prototypes.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        self : LearnedPrototypeClassifier
            The fitted classifier.
        """
        training_set = TrainingSet.from_xy(X, y)
        state = self._train_from_scratch(training_set)
        return self._finalize_fit(state, ClassStats.from_labels(training_set.labels), X)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Train on a batch, mixed with earlier rows from a replay buffer that the estimator keeps.

        Until the buffer is full, training restarts from it each time the number of rows has
        doubled. It also restarts when a new class appears, and when the spread of a feature has
        changed by a factor of three.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows of the batch.
        y : array-like of shape (n_samples,)
            The class labels.
        classes : array-like of shape (n_classes,), optional
            All class labels, including those of later batches. Without it, any batch may introduce
            a new class.

        Returns
        -------
        self : LearnedPrototypeClassifier
            The updated classifier.

        Raises
        ------
        ValueError
            If ``y`` has a new class after :meth:`fit`, which leaves no replay buffer.
        """
        previous_stats, buffer = self._class_stats, self._replay_buffer
        batch = self._validate_batch(X, y, classes, previous_stats)
        (table, feature_names, _), class_stats = batch.training_set, batch.class_stats
        check_finite(table, feature_names)
        rows = batch.get_rows()
        if previous_stats is None or (
            buffer is not None
            and (buffer.needs_restart(class_stats) or buffer.has_scale_drift(rows))
        ):
            buffer = ReplayBuffer.create(
                rows if buffer is None else buffer.with_batch(rows).rows, class_stats
            )
            training_set = class_stats.make_training_set(
                buffer.rows.table, feature_names, buffer.rows.appearance_ids
            )
            state = self._train_from_scratch(training_set, has_all_classes=False)
        elif buffer is not None:
            state = self._resume_training(buffer.mix_with_batch(rows), class_stats)
            buffer = buffer.with_batch(rows)
        elif len(class_stats.class_sizes) > len(previous_stats.class_sizes):
            raise ValueError(
                "after fit, partial_fit cannot learn a new class: use partial_fit for every batch"
            )
        else:
            state = self._resume_training(rows, class_stats)
        if previous_stats is None:
            self._set_feature_names(X)
        self._set_training_state(state, class_stats, buffer and buffer.subsample(class_stats))
        self._set_classes(batch)
        return self

    def _train_from_scratch(
        self, training_set: TrainingSet, has_all_classes: bool = True
    ) -> TrainingState:
        """Validate the parameters, initialize new prototypes, and train them on `training_set`.

        If `has_all_classes` is false, `class_weight` may name labels that have not occurred yet.
        """
        standardize, n_jobs = check_flag("standardize", self.standardize), check_n_jobs(self.n_jobs)
        seed = draw_seed(self.random_state)
        data = PreparedData(training_set, standardize, seed, n_jobs)
        if has_all_classes:
            _check_class_weight_labels(self.class_weight, data.class_stats.classes)
        return self._train_on_prepared_data(data, seed)

    def _fit_prepared_data(
        self, data: PreparedData, X: Any, feature_costs: NDArray[Any] | None
    ) -> Self:
        """Fit to `data`, which was prepared from `X`. Features are ranked by score per cost."""
        state = self._train_on_prepared_data(data, draw_seed(self.random_state), feature_costs)
        return self._finalize_fit(state, data.class_stats, X)

    def _train_on_prepared_data(
        self, data: PreparedData, seed: int, feature_costs: NDArray[Any] | None = None
    ) -> TrainingState:
        n_used = min(data.n_features, MAX_FEATURES)
        if self.max_features is not None:
            n_used = min(n_used, check_count("max_features", self.max_features))
        shape = ModelShape(
            _check_n_prototypes(self.n_prototypes, data.n_rows, data.n_classes),
            _check_n_components(self.n_components, n_used),
            _check_bits("bits", self.bits),
            _check_bits("projection_bits", self.projection_bits),
        )
        n_knots = check_integer("n_knots", self.n_knots, 2, _MAX_KNOTS)
        config = TrainConfig(
            shape=shape,
            class_weights=_compute_class_weights(self.class_weight, data.class_stats).tolist(),
            validation_fraction=check_fraction(
                "validation_fraction", self.validation_fraction, allow_one=False
            ),
            max_iter=check_integer("max_iter", self.max_iter, MIN_ITER, 10**9),
            seed=seed,
            distillation=_check_distillation(self.distillation, data),
        )
        feature_indices = data.select_features(n_used, feature_costs)
        plan = data.plan_features(feature_indices, n_knots, shape.n_components is not None)
        return TrainingState.train(
            data,
            feature_indices,
            plan,
            config,
            self.distillation == "auto",
            check_n_jobs(self.n_jobs),
        )

    def _get_resumable_state(self, class_stats: ClassStats) -> TrainingState | None:
        """Return the fitted state, renumbered for `class_stats`, or None if the classes differ."""
        assert self._class_stats is not None
        new_ids = class_stats.lookup_appearance_ids(self._class_stats.classes)
        if not np.array_equal(np.sort(new_ids), np.arange(len(class_stats.classes))):
            return None
        state = self._training_state
        appearance_ids = new_ids[state.checkpoint.appearance_ids]
        return replace(state, checkpoint=state.checkpoint._replace(appearance_ids=appearance_ids))

    def _compute_class_weight_totals(self, class_stats: ClassStats) -> NDArray[np.float64]:
        """Return the total weight of each class's rows, indexed by appearance id."""
        return _compute_class_weights(self.class_weight, class_stats) * class_stats.class_sizes

    def _resume_training(self, rows: RowBatch, class_stats: ClassStats) -> TrainingState:
        """Train for about one epoch on `rows`, with a linearly decaying learning rate."""
        n_steps = max(len(rows.appearance_ids) // BATCH_SIZE, _MIN_STEPS_PER_PARTIAL_FIT)
        lr_schedule, n_jobs = np.linspace(1, 0, n_steps, endpoint=False), check_n_jobs(self.n_jobs)
        state = self._training_state
        if self._replay_buffer is None:
            # After `fit` there are no stored rows from which to restart with another scaling.
            state = state.rescale_constant_features(rows)
        class_weight_totals = self._compute_class_weight_totals(class_stats)
        return state.resume_training(
            rows, class_weight_totals, lr_schedule, class_stats.n_rows, n_jobs
        )

    def _finalize_fit(self, state: TrainingState, class_stats: ClassStats, X: Any) -> Self:
        """Set the fitted attributes, and discard the state of any earlier `partial_fit`."""
        self._set_feature_names(X)
        self._set_training_state(state, class_stats, None)
        self._declared_classes, self.classes_ = None, self.model_.classes_
        return self

    def _set_training_state(
        self, state: TrainingState, class_stats: ClassStats, buffer: ReplayBuffer | None
    ) -> None:
        """Build `model_` from `state`, and store what `partial_fit` needs to continue."""
        feature_names = list(getattr(self, "feature_names_in_", ()))
        self.model_ = Model(state.build_model(class_stats, feature_names), self.n_jobs)
        self._training_state, self._class_stats, self._replay_buffer = state, class_stats, buffer
        prototype_counts = np.bincount(state.checkpoint.appearance_ids)
        self.n_prototypes_per_class_ = prototype_counts[class_stats.labels.appearance_id_of_class]
        self.feature_importances_, self.n_iter_ = state.feature_importances, state.n_iter


def _check_bits(name: str, bits: int) -> int:
    if check_integer(name, bits, 2, 8) not in (2, 4, 8):
        raise ValueError(f"{name} must be 8, 4 or 2, not {bits!r}")
    return int(bits)


def _check_distillation(distillation: Any, data: PreparedData) -> float:
    if not isinstance(distillation, str):
        return check_fraction("distillation", distillation)
    if distillation != "auto":
        raise ValueError(f"distillation must be 'auto' or from 0 to 1, not {distillation!r}")
    return data.choose_distillation()


def _check_n_prototypes(n_prototypes: int | None, n_rows: int, n_classes: int) -> int:
    """Return `n_prototypes` or its default, clipped to the range from `n_classes` to `n_rows`."""
    if n_prototypes is None:
        n_prototypes = max(round(2 * math.sqrt(n_rows)), 4 * n_classes)
    return min(max(check_count("n_prototypes", n_prototypes), n_classes), n_rows)


def _check_n_components(n_components: int | None, n_features: int) -> int | None:
    """Return `n_components`, capped at `n_features`."""
    if n_components is not None:
        return min(check_integer("n_components", n_components, 1, MAX_OUTPUTS), n_features)
    if n_features > MAX_OUTPUTS:
        raise ValueError(
            f"n_components must be set, because X has {n_features} features and the limit "
            f"without a projection is {MAX_OUTPUTS}"
        )
    return None


def _check_class_weight_labels(class_weight: Any, classes: NDArray[Any]) -> None:
    """Raise `ValueError` if a dict both names an unknown label and omits one of `classes`.

    An unknown label alone is valid, because a cross-validation fold may lack a class. A mistyped
    label also leaves its class without a weight.
    """
    if isinstance(class_weight, Mapping):
        unknown_labels = [key for key in class_weight if not any(key == label for label in classes)]
        if unknown_labels and len(class_weight) - len(unknown_labels) < len(classes):
            raise ValueError(
                f"class_weight has labels that are not in y: {format_names(unknown_labels)}"
            )


def _compute_class_weights(class_weight: Any, class_stats: ClassStats) -> NDArray[np.float64]:
    """Return the weights by appearance id, normalized so that their mean over the rows is 1."""
    class_sizes, classes = class_stats.class_sizes, class_stats.classes
    if isinstance(class_weight, Mapping):
        weights = np.array([class_weight.get(label, 1) for label in classes], dtype=np.float64)
    elif class_weight is None or (isinstance(class_weight, str) and class_weight == "balanced"):
        weights = np.ones(len(class_sizes)) if class_weight is None else 1 / class_sizes
    else:
        raise ValueError(f"class_weight must be a dict, 'balanced' or None, not {class_weight!r}")
    if not (np.isfinite(weights).all() and weights.min() > 0):
        raise ValueError(
            f"class_weight must be finite and above 0, not {class_weight!r}. To drop a class, "
            "drop its rows"
        )
    weights /= weights.max()
    normalized: NDArray[np.float64] = weights / np.average(weights, weights=class_sizes)
    return normalized
