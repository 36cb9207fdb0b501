"""Out-of-core PPC: one pass counts the patterns, and each worker builds some of the components."""

import numpy as np

from ppcrs import _native
from ppcrs._data.sampling import RowBatch
from ppcrs._out_of_core.protocols import SupportsPpcFit
from ppcrs._out_of_core.scan import DatasetScanner
from ppcrs._ppc.class_partitions import has_multiple_orderings
from ppcrs._ppc.ensemble import EnsembleBuilder
from ppcrs.classifiers.ppc import IncrementalFitState
from ppcrs.model import Model


def fit_ppc(estimator: SupportsPpcFit, scanner: DatasetScanner) -> SupportsPpcFit:
    """Fit `estimator` in place. Its model file is byte-identical to that of an in-memory fit."""
    subsample = scanner.collect_subsample()
    state, data = estimator._init_training(subsample), scanner.data
    counts_future = scanner.submit_map_reduce(_count_patterns, _merge_counts, state.builder)
    n_tasks = (
        min(data.n_workers, state.n_estimators) if has_multiple_orderings(state.partitions) else 1
    )
    ordering_ids_by_task = np.array_split(np.arange(state.n_estimators), n_tasks)
    shared_state = data.broadcast(state)
    model_futures = [
        data.make_task(_build_components)(shared_state, counts_future, ordering_ids.tolist())
        for ordering_ids in ordering_ids_by_task
    ]
    pattern_counts, first_model, *later_models = data.compute(counts_future, *model_futures)
    core = first_model._core
    if later_models:
        core = _native.concatenate_ensembles(core, [model._core for model in later_models])
    return estimator._finalize_fit(
        state, pattern_counts, core, scanner.make_template_row(), subsample
    )


def _count_patterns(rows: RowBatch, builder: EnsembleBuilder) -> _native.PatternCounts:
    return builder.count_patterns(rows.table, rows.appearance_ids)


def _merge_counts(results: list[_native.PatternCounts]) -> _native.PatternCounts:
    # A task may be run again, so it must not modify its inputs.
    total = results[0].copy()
    for pattern_counts in results[1:]:
        total.merge(pattern_counts)
    return total


def _build_components(
    state: IncrementalFitState, pattern_counts: _native.PatternCounts, ordering_ids: list[int]
) -> Model:
    """Build the ensemble of `ordering_ids`, as a `Model` so that it can be pickled."""
    spec = state.builder.make_spec(ordering_ids, state.partitions)
    return Model(state.builder.build_model(pattern_counts, spec))
