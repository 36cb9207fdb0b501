"""The PPC-tree ensemble of Viswanath, Murty and Bhatnagar (Information Fusion 5, 2004)."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

from sklearn.utils.validation import check_is_fitted

from ppcrs import _native
from ppcrs._base.estimator import draw_seed
from ppcrs._data.sampling import RowBatch, TrainingSubsample
from ppcrs._data.training_set import TrainingSet
from ppcrs._native_types import EnsembleSpec, Partitions
from ppcrs._ppc.class_partitions import index_partitions_by_label, make_class_partitions
from ppcrs._ppc.ensemble import MAX_ESTIMATORS, EnsembleBuilder
from ppcrs._ppc.refit_buffer import NEAR_CONSTANT_FRACTION, RefitBuffer
from ppcrs._utils.param_validation import Levels, RandomStateLike, check_integer
from ppcrs.classifiers._incremental import IncrementalClassifier, ValidatedBatch
from ppcrs.classifiers._ppc_base import EnsembleClassifier
from ppcrs.model import Model


@dataclass
class IncrementalFitState:
    """The state, other than the pattern counts, that is needed to add rows to an ensemble."""

    builder: EnsembleBuilder
    # The feature blocks of each class, indexed by class id.
    partitions: Partitions
    n_estimators: int

    def __post_init__(self) -> None:
        self.spec = self.builder.make_spec(range(self.n_estimators), self.partitions)


class PPCClassifier(EnsembleClassifier, IncrementalClassifier):
    """Approximate nearest neighbors by greedy descent of partitioned pattern-count (PPC) trees.

    Each component of the ensemble has one tree for each class and block of features, built on a
    random ordering of the features. A query follows one path in each tree, so its cost is nearly
    independent of the size of the training set.

    Parameters
    ----------
    n_estimators : int, default=33
        The number of components, at most 10,000. With 1, this is the paper's PPC-aNNC.
    n_blocks : int, default=1
        The number of blocks of correlated features, which :func:`ppcrs.trees.find_partition`
        computes for each class. With more than one, a neighbor may take each block from a different
        row of its class.
    partition : list or dict, optional
        Explicit blocks, which override ``n_blocks``. Either a list of lists of feature indices for
        all classes, or one such list for each class, in the order of ``classes_`` or in a dict
        keyed by label.
    levels : "auto", "paper", int or None, default="auto"
        How the features are quantized. See :class:`ppcrs.trees.Discretizer`.
    fusion : {"sum", "vote"}, default="sum"
        "sum" adds each class's distances over the components, and its probabilities decrease
        steeply with the distance. "vote" is the paper's majority vote, and its probabilities are
        fractions of the vote. Neither is calibrated.
    random_state : int, RandomState or None, default=None
        Seeds the feature orderings.
    n_jobs : int or None, default=None
        The number of threads. None uses the process's cores, or ``OMP_NUM_THREADS``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    model_ : ppcrs.Model
        The fitted model.
    orderings_ : list
        ``orderings_[component][class][block]`` lists the features in the order they are tested.

    Examples
    --------
    >>> import ppcrs
    >>> X, y = ppcrs.datasets.load("digits", split="train")
    >>> classifier = ppcrs.PPCClassifier(random_state=0).fit(X, y)
    >>> classifier.score(*ppcrs.datasets.load("digits", split="test")) > 0.95
    True
    """

    _refit_buffer: RefitBuffer | None = None

    def __init__(
        self,
        n_estimators: int = 33,
        *,
        n_blocks: int = 1,
        partition: Any = None,
        levels: Levels = "auto",
        fusion: Literal["sum", "vote"] = "sum",
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.n_blocks = n_blocks
        self.partition = partition
        self.levels = levels
        self.fusion = fusion
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        """Build the trees. The estimator keeps the distinct quantized rows for :meth:`partial_fit`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        self : PPCClassifier
            The fitted classifier.
        """
        table, _, labels = training_set = TrainingSet.from_xy(X, y)
        subsample = TrainingSubsample.from_training_set(training_set)
        state = self._init_training(subsample)
        pattern_counts = state.builder.count_patterns(table, labels.appearance_ids)
        core = state.builder.build_model(pattern_counts, state.spec)
        return self._finalize_fit(state, pattern_counts, core, X, subsample)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Add a batch of rows, in time proportional to its size. The trees are rebuilt lazily.

        The quantization levels are fitted on the first batch, and a class's blocks on the first
        batch that contains the class. If a feature that was constant in the first batch starts to
        vary, both are refitted on a buffer of the earlier rows, which is a sample in a long stream.
        With ``levels=None``, and either one block or an explicit ``partition``, the result equals
        that of ``fit`` on all rows.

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
        self : PPCClassifier
            The updated classifier.
        """
        previous_state: IncrementalFitState | None = getattr(self, "_fit_state", None)
        previous_stats = None if previous_state is None else previous_state.builder.class_stats
        batch = self._validate_batch(X, y, classes, previous_stats)
        state = self._make_next_state(previous_state, batch)
        batch_counts = state.builder.count_patterns(batch.training_set.table, batch.appearance_ids)
        if previous_state is None:
            subsample = TrainingSubsample.from_training_set(batch.training_set)
            buffer = self._create_refit_buffer(subsample, NEAR_CONSTANT_FRACTION)
            self._set_feature_names(X)
            self._pattern_counts, self._refit_buffer = batch_counts, buffer
        else:
            self._pattern_counts.merge(batch_counts)
        self._fit_state = state
        self._set_classes(batch)
        for cached_attribute in ("model_", "orderings_"):
            self.__dict__.pop(cached_attribute, None)
        if previous_state is not None and self._refit_buffer is not None:
            self._update_levels(self._refit_buffer, batch)
        return self

    def _create_refit_buffer(
        self, subsample: TrainingSubsample, max_varied_fraction: float
    ) -> RefitBuffer | None:
        return None if self.levels is None else RefitBuffer.create(subsample, max_varied_fraction)

    def _update_levels(self, buffer: RefitBuffer, batch: ValidatedBatch) -> None:
        """Append `batch` to `buffer`, and refit on the buffer if the levels are outdated."""
        class_stats, old_builder = batch.class_stats, self._fit_state.builder
        buffer.append_batch(batch.get_rows(), class_stats)
        if not buffer.needs_refit(class_stats.n_rows):
            return
        rows = RowBatch.concatenate(buffer.batches)
        subsample = TrainingSubsample.from_training_set(
            class_stats.make_training_set(
                rows.table, old_builder.feature_names, rows.appearance_ids
            )
        )
        builder = replace(self._make_builder(subsample, old_builder.seed), class_stats=class_stats)
        user_partition = index_partitions_by_label(self.partition, batch.classes.tolist())
        partitions = make_class_partitions(subsample.training_set, self.n_blocks, user_partition)
        state = self._make_state(builder, partitions)
        pattern_counts = builder.count_patterns(rows.table, rows.appearance_ids)
        self._fit_state, self._pattern_counts = state, pattern_counts
        self._refit_buffer = buffer.record_refit(class_stats.n_rows)

    @cached_property
    def model_(self) -> Model:  # type: ignore[override]
        """The fitted model. After :meth:`partial_fit`, it is built on first access."""
        check_is_fitted(self)
        core = self._fit_state.builder.build_model(self._pattern_counts, self._ensemble_spec)
        return Model(core, self.n_jobs)

    @property
    def _ensemble_spec(self) -> EnsembleSpec:  # type: ignore[override]
        return self._fit_state.spec

    def __copy__(self) -> Self:
        """Also copy the pattern counts and the refit buffer, which `partial_fit` mutates."""
        copied = type(self)()
        copied.__dict__ = vars(self).copy()
        if hasattr(self, "_pattern_counts"):
            copied._pattern_counts = self._pattern_counts.copy()
        if self._refit_buffer is not None:
            copied._refit_buffer = self._refit_buffer.copy()
        return copied

    def _init_training(self, subsample: TrainingSubsample) -> IncrementalFitState:
        """Validate the parameters, and fit the levels and the feature blocks on `subsample`."""
        builder = self._make_builder(subsample, draw_seed(self.random_state))
        partitions = make_class_partitions(subsample.training_set, self.n_blocks, self.partition)
        return self._make_state(builder, partitions)

    def _make_next_state(
        self, previous_state: IncrementalFitState | None, batch: ValidatedBatch
    ) -> IncrementalFitState:
        """Return the state after `batch`: a new class gets blocks, and the others keep theirs."""
        class_stats, (table, _, labels) = batch.class_stats, batch.training_set
        # The keys are appearance ids, because a new class can change the class ids.
        known_partitions: dict[int, list[list[int]]] = {}
        if previous_state is not None:
            builder = replace(previous_state.builder, class_stats=class_stats)
            known_ids = previous_state.builder.class_stats.labels.appearance_id_of_class.tolist()
            known_partitions = dict(zip(known_ids, previous_state.partitions, strict=True))
        elif self.levels is not None and (table == table[0]).all():
            raise ValueError(
                "levels are fitted on the first batch, but its rows are all equal (n_samples = "
                f"{len(table)}): pass a larger first batch, or levels=None"
            )
        if len(known_partitions) < len(class_stats.class_sizes):
            subsample = TrainingSubsample.from_training_set(batch.training_set)
            if previous_state is None:
                builder = self._make_builder(subsample, draw_seed(self.random_state))
            user_partition = index_partitions_by_label(self.partition, batch.classes.tolist())
            batch_partitions = make_class_partitions(
                subsample.training_set, self.n_blocks, user_partition
            )
            batch_ids = class_stats.lookup_appearance_ids(labels.decode_classes()).tolist()
            known_partitions = (
                dict(zip(batch_ids, batch_partitions, strict=True)) | known_partitions
            )
        all_ids = class_stats.labels.appearance_id_of_class.tolist()
        partitions = [known_partitions[appearance_id] for appearance_id in all_ids]
        return self._make_state(builder, partitions)

    def _make_state(self, builder: EnsembleBuilder, partitions: Partitions) -> IncrementalFitState:
        n_estimators = check_integer("n_estimators", self.n_estimators, 1, MAX_ESTIMATORS)
        return IncrementalFitState(builder, partitions, n_estimators)

    def _finalize_fit(
        self,
        state: IncrementalFitState,
        pattern_counts: _native.PatternCounts,
        core: _native.Model,
        X: Any,
        subsample: TrainingSubsample,
    ) -> Self:
        """Set the fitted attributes, and the state from which `partial_fit` continues."""
        # Most fits are never continued, so only an exactly constant feature justifies the memory.
        buffer = self._create_refit_buffer(subsample, 0.0)
        self._set_model(core, X)
        self._refit_buffer = buffer
        self._fit_state, self._pattern_counts, self._declared_classes = state, pattern_counts, None
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # scikit-learn's accuracy check has two features, too few for coarse levels or for blocks.
        is_coarse = str(self.levels) not in ("auto", "16") or str(self.n_blocks) != "1"
        tags.classifier_tags.poor_score = is_coarse or self.partition is not None
        return tags
