"""Out-of-core training of learned prototypes, by parameter averaging.

The prototypes are first trained on the subsample. In each round, every partition then resumes
training from the shared state, and the resulting states are averaged, weighted by row count.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppcrs._data.sampling import RowBatch, sample_randomly
from ppcrs._out_of_core.protocols import SupportsLearnedFit
from ppcrs._out_of_core.scan import DatasetScanner
from ppcrs._utils.param_validation import check_n_jobs
from ppcrs._utils.progress import ProgressCounter
from ppcrs.classifiers.learned._replay_buffer import get_replay_capacity
from ppcrs.classifiers.learned._training_state import BATCH_SIZE, TrainingState

_N_ROUNDS = 4
# A partition runs at least this many optimizer steps in a round, unless `max_iter` allows fewer.
_MIN_STEPS_PER_ROUND = 32


class _WeightedStateSum(NamedTuple):
    """The training states of some partitions, in a form that can be merged and averaged."""

    # The sum over the partitions of their parameters times their row count.
    parameter_sum: NDArray[np.float64]
    n_rows: int
    # The largest `n_iter` of any partition.
    n_iter: int


def fit_learned(
    estimator: SupportsLearnedFit,
    scanner: DatasetScanner,
    pretrained: SupportsLearnedFit | None = None,
) -> SupportsLearnedFit:
    """Fit `estimator` in place. There are no averaging rounds if it starts from all rows.

    If `pretrained`, a fitted clone, has the same classes, training continues from its state. The
    model then has the same features and the same size.
    """
    training_set, class_stats, sample_rows, _ = scanner.collect_subsample()
    state = None if pretrained is None else pretrained._get_resumable_state(class_stats)
    has_seen_all_rows = state is None and len(sample_rows.row_indices) == class_stats.n_rows
    state = state or estimator._train_from_scratch(training_set)
    # Every task replays these rows, so that a partition with few classes does not forget the rest.
    n_replay_rows = get_replay_capacity(scanner.metadata.n_features) // 2
    replay_rows = sample_rows.subsample(class_stats, n_replay_rows)
    class_weight_totals = estimator._compute_class_weight_totals(class_stats)
    n_jobs = check_n_jobs(estimator.n_jobs)
    # The learning rate decays linearly to zero over all rounds.
    lr_bounds = np.linspace(1, 0, _N_ROUNDS + 1)
    n_rounds = 0 if has_seen_all_rows else _N_ROUNDS
    with ProgressCounter("averaging rounds", n_rounds) as progress:
        for round_index in range(n_rounds):
            lr_range = lr_bounds[round_index : round_index + 2]
            total: _WeightedStateSum = scanner.map_reduce(
                _train_on_partition,
                _merge_state_sums,
                state,
                class_weight_totals,
                replay_rows,
                lr_range,
                n_jobs,
            )
            mean_parameters = (total.parameter_sum / total.n_rows).astype(np.float32)
            checkpoint = state.checkpoint._replace(parameters=mean_parameters)
            state = replace(state, checkpoint=checkpoint, n_iter=total.n_iter)
            progress.advance(1)
    return estimator._finalize_fit(state, class_stats, scanner.make_template_row())


def _train_on_partition(
    partition: RowBatch,
    state: TrainingState,
    class_weight_totals: NDArray[np.float64],
    replay_rows: RowBatch,
    lr_range: NDArray[np.float64],
    n_jobs: int | None,
) -> _WeightedStateSum:
    """Resume training on a random sample of `partition`, together with `replay_rows`.

    The learning-rate multiplier decreases linearly from `lr_range[0]` to `lr_range[1]`.
    """
    n_rows = len(partition.row_indices)
    # The offset differs between partitions and between rounds.
    seed_offset = int(partition.row_indices[0]) + (state.n_iter << 32)
    n_steps = min(
        max(n_rows // BATCH_SIZE, _MIN_STEPS_PER_ROUND), state.config.max_iter // _N_ROUNDS
    )
    random_state = np.random.RandomState([seed_offset % 2**32, state.n_iter])
    sample_indices = sample_randomly(np.arange(n_rows), n_steps * BATCH_SIZE, random_state)
    rows = RowBatch.concatenate([partition.take(sample_indices), replay_rows])
    lr_schedule = np.linspace(lr_range[0], lr_range[1], n_steps, endpoint=False)
    state = state.resume_training(rows, class_weight_totals, lr_schedule, seed_offset, n_jobs)
    parameter_sum = state.checkpoint.parameters.astype(np.float64) * n_rows
    return _WeightedStateSum(parameter_sum, n_rows, state.n_iter)


def _merge_state_sums(state_sums: list[_WeightedStateSum]) -> _WeightedStateSum:
    parameter_sums, row_counts, iteration_counts = zip(*state_sums, strict=True)
    parameter_sum = sum(parameter_sums, start=np.zeros(()))
    return _WeightedStateSum(parameter_sum, sum(row_counts), max(iteration_counts))
