"""The state of learned prototypes, from which training resumes on a batch or on a partition."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._data.class_stats import ClassStats
from ppcrs._data.sampling import RowBatch
from ppcrs._native_types import Checkpoint, TrainConfig
from ppcrs.classifiers.learned._prepared_data import PreparedData

# The number of rows in a mini-batch of the native trainer.
BATCH_SIZE = 256


@dataclass(frozen=True)
class TrainingState:
    """Trained prototypes, with everything that is needed to resume training or to build a model."""

    config: TrainConfig
    # The ascending indices of the features that the model uses.
    feature_indices: NDArray[np.intp]
    checkpoint: Checkpoint
    # The effect of each feature on the loss, summed over all optimizer steps so far.
    importance_sums: NDArray[np.float64]
    # The number of optimizer steps so far.
    n_iter: int

    @classmethod
    def train(
        cls,
        data: PreparedData,
        feature_indices: NDArray[np.intp],
        plan: _native.FeaturePlan,
        config: TrainConfig,
        may_drop_teacher: bool,
        n_jobs: int | None,
    ) -> Self:
        """Train new prototypes, with early stopping and calibration on validation rows.

        If `may_drop_teacher`, a model that outperforms its teacher is trained again without it.
        """
        result = data.native.train(config, plan, data.has_teacher, n_jobs)
        if may_drop_teacher and config.distillation and result.outperforms_teacher:
            config = replace(config, distillation=0.0)
            result = data.native.train(config, plan, data.has_teacher, n_jobs)
        checkpoint = Checkpoint(plan, result.parameters, result.appearance_ids)
        return cls(config, feature_indices, checkpoint, _weight_importances(result), result.n_iter)

    @property
    def feature_importances(self) -> NDArray[np.float64]:
        """The share of each feature in the effect on the loss. All are 0 if there is no effect."""
        return self.importance_sums / (self.importance_sums.sum() or 1.0)

    def resume_training(
        self,
        rows: RowBatch,
        class_weight_totals: NDArray[np.float64],
        lr_schedule: NDArray[np.floating],
        seed_offset: int,
        n_jobs: int | None,
    ) -> Self:
        """Run one optimizer step for each learning-rate multiplier, and return the new state.

        `rows` are reweighted so that each class's total weight is proportional to
        `class_weight_totals`, which is indexed by appearance id. `seed_offset` selects the random
        stream, and should differ between calls.
        """
        class_sizes = np.bincount(rows.appearance_ids, minlength=len(class_weight_totals))
        fractions = class_sizes / len(rows.appearance_ids)
        target_fractions = class_weight_totals / class_weight_totals.sum()
        class_weights = target_fractions / np.where(fractions, fractions, 1)
        config = replace(
            self.config,
            class_weights=class_weights.tolist(),
            seed=(self.config.seed + 1 + seed_offset) % 2**64,
        )
        result = _native.resume_prototypes(
            config, self.checkpoint, rows.table, rows.appearance_ids, list(lr_schedule), n_jobs
        )
        return replace(
            self,
            checkpoint=self.checkpoint._replace(parameters=result.parameters),
            importance_sums=self.importance_sums + _weight_importances(result),
            n_iter=self.n_iter + result.n_iter,
        )

    def rescale_constant_features(self, rows: RowBatch) -> Self:
        """Derive a scale from `rows` for each feature that was constant so far and now varies."""
        plan = self.checkpoint.plan.rescale_constant_features(rows.table)
        return replace(self, checkpoint=self.checkpoint._replace(plan=plan))

    def build_model(self, class_stats: ClassStats, feature_names: list[str]) -> _native.Model:
        """Quantize the current parameters into a model."""
        labels = class_stats.labels
        class_sizes = class_stats.class_sizes[labels.appearance_id_of_class].tolist()
        core = _native.build_learned_model(self.config.shape, self.checkpoint, labels, class_sizes)
        return core.with_input_transform(len(self.importance_sums), [], feature_names)


def _weight_importances(result: _native.TrainedPrototypes) -> NDArray[np.float64]:
    """Scale the importances of `result` so that they sum to its number of steps."""
    importances = result.importances.astype(np.float64)
    scaled: NDArray[np.float64] = importances * (result.n_iter / (importances.sum() or 1.0))
    return scaled
