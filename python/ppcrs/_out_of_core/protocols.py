"""The private estimator methods that out-of-core fitting calls.

Each estimator implements its in-memory `fit` with the same methods, so both paths validate the same
parameters and set the same attributes. An out-of-core fit replaces only the step that reads all
rows. In every `_finalize_fit`, `X` supplies only the column count and the column names.
"""

from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._columns.encoder import ColumnEncoder
from ppcrs._data.class_stats import ClassStats
from ppcrs._data.sampling import TrainingSubsample
from ppcrs._data.training_set import TrainingSet
from ppcrs._utils.param_validation import RandomStateLike
from ppcrs.classifiers._base import Classifier
from ppcrs.classifiers._reducing import ReductionResult
from ppcrs.classifiers.learned._training_state import TrainingState
from ppcrs.classifiers.ppc import IncrementalFitState
from ppcrs.classifiers.prototypes import ModelParams
from ppcrs.model import Model


class SupportsPpcFit(Protocol):
    """The methods of `PPCClassifier` that `fit_ppc` calls."""

    def _init_training(self, subsample: TrainingSubsample) -> IncrementalFitState:
        """Validate the parameters, and fit the levels and the feature blocks on `subsample`.

        The estimator is not modified. The result is picklable, so that it can be sent to workers.
        """

    def _finalize_fit(
        self,
        state: IncrementalFitState,
        pattern_counts: _native.PatternCounts,
        core: _native.Model,
        X: Any,
        subsample: TrainingSubsample,
    ) -> Self:
        """Set the fitted attributes. `core` was built from the `pattern_counts` of all rows."""


class SupportsLearnedFit(Protocol):
    """The members of `LearnedPrototypeClassifier` that `fit_learned` uses."""

    n_jobs: int | None

    def _train_from_scratch(self, training_set: TrainingSet) -> TrainingState:
        """Validate the parameters, and train new prototypes on rows that include every class.

        The estimator is not modified. The result is picklable, so that it can be sent to workers.
        """

    def _get_resumable_state(self, class_stats: ClassStats) -> TrainingState | None:
        """Return the fitted state, renumbered for `class_stats`, or None if the classes differ."""

    def _compute_class_weight_totals(self, class_stats: ClassStats) -> NDArray[np.float64]:
        """Return each class's `class_weight` times its row count, indexed by appearance id."""

    def _finalize_fit(self, state: TrainingState, class_stats: ClassStats, X: Any) -> Self:
        """Build the model from `state`, and set the attributes. `class_stats` covers all rows."""


class SupportsPrototypeFit(Protocol):
    """The members of `PrototypeClassifier` that `fit_prototypes` uses."""

    standardize: bool
    random_state: RandomStateLike
    n_jobs: int | None

    def _check_model_params(self) -> ModelParams:
        """Validate the parameters that `_finalize_fit` uses, so that errors precede the passes."""

    def _clone_reducers(self) -> list[Any]:
        """Validate `reducers`, and return clones that inherit `random_state` and `n_jobs`."""

    def _finalize_fit(self, reduction: ReductionResult, training_set: TrainingSet, X: Any) -> Self:
        """Build the k-NN model on the prototypes of `reduction`, and set the fitted attributes.

        `training_set` supplies the labels and the feature names. It may be a subsample, but it must
        include every class.
        """


class SupportsCompactSearch(Protocol):
    """The members of `CompactClassifier` that `OutOfCoreSource` uses to search on its sample."""

    max_bytes: int | None
    scoring: Any
    encoder_: ColumnEncoder
    best_estimator_: Classifier
    search_results_: pd.DataFrame
    model_: Model

    def _fit_with_encoder(
        self, X: Any, y: Any, groups: Any, encoder: ColumnEncoder, layout: _native.FileLayout
    ) -> Self:
        """Run `fit` with the caller's `encoder`, which is configured and fitted in place.

        The model stores `encoder` and `layout`, so both count toward `max_bytes`. This method does
        not warn about the accuracy.
        """

    def _warn_on_accuracy_shortfall(self) -> None:
        """Warn if the fitted model misses `max_accuracy_loss`, or loses the recall of a class."""
