"""Out-of-core editing and condensing. Each round adds misclassified rows to the prototypes.

Rows are visited in the order of a hash of their row index, which shuffles them across partitions
without moving them. The result therefore does not depend on the partitioning, and depends little on
the row order. A row is edited only when it is a candidate for the prototypes, and the editor then
sees its nearest neighbors in the entire data set.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from ppcrs import _native
from ppcrs._base.estimator import draw_seed
from ppcrs._data.class_stats import select_first_per_class
from ppcrs._data.sampling import RowBatch, hash_row_indices, isin_sorted
from ppcrs._out_of_core.protocols import SupportsPrototypeFit
from ppcrs._out_of_core.scan import DatasetScanner
from ppcrs._utils.param_validation import check_count, check_n_jobs
from ppcrs._utils.progress import ProgressCounter
from ppcrs.classifiers._reducing import ReductionResult
from ppcrs.classifiers._scaling import FeatureScaler
from ppcrs.condensing import FCNN, Hart
from ppcrs.editing import AllKNN, Wilson

# A round takes up to this many candidates, or as many as there are resolved rows if that is more.
# A row is resolved once it is a prototype or the editor has removed it.
_INITIAL_MAX_CANDIDATES = 4096
_MAX_RESOLVED_ROWS = 4_000_000
# The total of the progress bar.
_TYPICAL_ROUND_COUNT = 12


def split_reducer_chain(reducers: list[Any]) -> tuple[Any, Any]:
    """Return the editor, or None, and the condenser. Raise `ValueError` for any other chain."""
    match reducers:
        case [Hart() | FCNN() as condenser]:
            return None, condenser
        case [Wilson() | AllKNN() as editor, Hart() | FCNN() as condenser]:
            return editor, condenser
    raise ValueError(
        "for an out-of-core fit, reducers must be Hart or FCNN, alone or after Wilson or AllKNN, "
        f"not {reducers}"
    )


class _ScaledSearch(NamedTuple):
    """The settings that all tasks of a fit share."""

    scaler: FeatureScaler
    # The seed of the hash that orders the rows.
    seed: int
    n_jobs: int | None

    def find_neighbors(
        self, rows: RowBatch, queries: NDArray[Any], n_neighbors: int
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the scaled distances to each query's nearest `rows`, and their positions there."""
        search = _native.NeighborSearch.from_prototypes(
            rows.table, self.scaler.steps, "auto", n_neighbors, self.n_jobs
        )
        return search.kneighbors(queries, [], min(n_neighbors, len(rows.table)), self.n_jobs)


def fit_prototypes(
    estimator: SupportsPrototypeFit, scanner: DatasetScanner
) -> SupportsPrototypeFit:
    """Fit `estimator` in place. The condenser is Hart's rule, even if the reducers name FCNN."""
    estimator._check_model_params()
    editor, condenser = split_reducer_chain(reducers := estimator._clone_reducers())
    min_per_class = check_count("min_per_class", condenser.min_per_class, 0)
    subsample = scanner.collect_subsample()
    table, feature_names, _ = subsample.training_set
    if editor is not None:
        # This reports an invalid parameter now, instead of after several passes.
        clone(editor).fit(np.zeros((2, 1)), [0, 0])
    scaler = FeatureScaler.from_table(
        table[subsample.unstratified_rows], feature_names, estimator.standardize
    )
    search = _ScaledSearch(
        scaler, draw_seed(estimator.random_state or 0), check_n_jobs(estimator.n_jobs)
    )

    prototypes, resolved_indices = subsample.rows.take(slice(0)), np.empty(0, np.intp)
    with ProgressCounter("growing the prototypes", _TYPICAL_ROUND_COUNT) as progress:
        while True:
            max_candidates = max(_INITIAL_MAX_CANDIDATES, len(resolved_indices))
            candidates: RowBatch = scanner.map_reduce(
                _find_misclassified,
                partial(_select_first_by_hash, search, max_candidates),
                search,
                prototypes,
                resolved_indices,
                max_candidates,
            )
            if not len(candidates.row_indices):
                break
            is_retained = _get_edit_mask(candidates, editor, search, scanner)
            if is_retained.any():
                prototypes = _add_prototypes(prototypes, candidates.take(is_retained), search)
            removed_indices = candidates.row_indices[~is_retained]
            resolved_indices = np.union1d(
                resolved_indices, np.r_[prototypes.row_indices, removed_indices]
            )
            if len(resolved_indices) > _MAX_RESOLVED_ROWS:
                raise ValueError(
                    f"the kept and removed rows exceed the limit of {_MAX_RESOLVED_ROWS:,}. "
                    "The classes overlap too much for condensing: use LearnedPrototypeClassifier"
                )
            progress.advance(1)

    prototypes = _enforce_min_per_class(prototypes, subsample.rows, min_per_class)
    class_ids = subsample.class_stats.labels.class_ids[prototypes.appearance_ids]
    reduction = ReductionResult(
        prototypes.table, class_ids, scaler, reducers, prototypes.row_indices
    )
    return estimator._finalize_fit(reduction, subsample.training_set, scanner.make_template_row())


def _find_misclassified(
    rows: RowBatch,
    search: _ScaledSearch,
    prototypes: RowBatch,
    resolved_indices: NDArray[np.intp],
    max_candidates: int,
) -> RowBatch:
    """Return the first `max_candidates` unresolved `rows` that 1-NN on `prototypes` misclassifies.

    Without prototypes, every row counts as misclassified.
    """
    is_candidate = ~isin_sorted(rows.row_indices, resolved_indices)
    if len(prototypes.row_indices):
        nearest_positions = search.find_neighbors(prototypes, rows.table, 1)[1][:, 0]
        is_candidate &= prototypes.appearance_ids[nearest_positions] != rows.appearance_ids
    return _select_first_by_hash(search, max_candidates, [rows.take(is_candidate)])


def _select_first_by_hash(
    search: _ScaledSearch, max_count: int, batches: list[RowBatch]
) -> RowBatch:
    """Return the `max_count` rows of `batches` with the smallest hash, in hash order."""
    rows = RowBatch.concatenate(batches)
    hashes = hash_row_indices(rows.row_indices, search.seed)
    return rows.take(hashes.argsort(kind="stable")[:max_count])


def _add_prototypes(prototypes: RowBatch, candidates: RowBatch, search: _ScaledSearch) -> RowBatch:
    """Run Hart's rule on `candidates`, starting from `prototypes`, and return the enlarged set."""
    rows = RowBatch.concatenate([prototypes, candidates])
    hart = _native.Reducer.hart(
        shuffle=False, random_state=0, n_initial_rows=len(prototypes.row_indices)
    )
    # `reduce` renumbers the classes itself, so appearance ids can serve as its class ids.
    reduction = hart.reduce(
        search.scaler.transform(rows.table),
        feature_names=[],
        class_ids=rows.appearance_ids.astype(np.uint32),
        min_per_class=0,
        n_jobs=search.n_jobs,
    )
    return rows.take(reduction.sample_indices).sort_unique()


class _PartialNeighbors(NamedTuple):
    """The nearest rows to each query within some consecutive partitions."""

    # Both have the shape (n_queries, n_neighbors), or fewer columns if there are fewer rows.
    distances: NDArray[np.float64]
    row_indices: NDArray[np.intp]
    # Every row that `row_indices` refers to.
    rows: RowBatch


def _get_edit_mask(
    candidates: RowBatch, editor: Any, search: _ScaledSearch, scanner: DatasetScanner
) -> NDArray[np.bool_]:
    """Return which of `candidates` the editor retains. With an editor, this takes one pass.

    The editor runs only on the candidates and their nearest neighbors, which gives the same
    decision for each candidate as running it on the entire data set.
    """
    if editor is None:
        return np.ones(len(candidates.row_indices), bool)
    # The search also returns each candidate itself.
    n_neighbors = 1 + check_count("n_neighbors", editor.n_neighbors)
    neighbors: _PartialNeighbors = scanner.map_reduce(
        _find_partition_neighbors,
        partial(_merge_neighbors, n_neighbors),
        search,
        candidates.table,
        n_neighbors,
    )
    neighborhood = RowBatch.concatenate([neighbors.rows, candidates]).sort_unique()
    editor = clone(editor).set_params(min_per_class=0)
    try:
        editor.fit(search.scaler.transform(neighborhood.table), neighborhood.appearance_ids)
    except _native.AllRowsRemovedError:
        return np.zeros(len(candidates.row_indices), bool)
    return np.isin(candidates.row_indices, neighborhood.row_indices[editor.sample_indices_])


def _find_partition_neighbors(
    rows: RowBatch, search: _ScaledSearch, queries: NDArray[Any], n_neighbors: int
) -> _PartialNeighbors:
    distances, positions = search.find_neighbors(rows, queries, n_neighbors)
    return _PartialNeighbors(
        distances, rows.row_indices[positions], rows.take(np.unique(positions))
    )


def _merge_neighbors(n_neighbors: int, results: list[_PartialNeighbors]) -> _PartialNeighbors:
    distances = np.hstack([result.distances for result in results])
    row_indices = np.hstack([result.row_indices for result in results])
    # `results` are in partition order, so a stable sort breaks ties by row index.
    order = distances.argsort(axis=1, kind="stable")[:, :n_neighbors]
    distances = np.take_along_axis(distances, order, 1)
    row_indices = np.take_along_axis(row_indices, order, 1)
    rows = RowBatch.concatenate([result.rows for result in results])
    return _PartialNeighbors(
        distances, row_indices, rows.take(np.isin(rows.row_indices, row_indices))
    )


def _enforce_min_per_class(
    prototypes: RowBatch, sample_rows: RowBatch, min_per_class: int
) -> RowBatch:
    """Add the first `min_per_class` of `sample_rows` of each class that has fewer prototypes.

    This differs from the in-memory reducers, which restore the rows nearest the class mean.
    """
    n_classes = sample_rows.appearance_ids.max() + 1
    prototype_counts = np.bincount(prototypes.appearance_ids, minlength=n_classes)
    first_rows = sample_rows.take(select_first_per_class(sample_rows.appearance_ids, min_per_class))
    restored_rows = first_rows.take(prototype_counts[first_rows.appearance_ids] < min_per_class)
    prototypes = RowBatch.concatenate([prototypes, restored_rows]).sort_unique()
    if not len(prototypes.row_indices):
        raise ValueError(f"editing left no rows, and min_per_class={min_per_class} restores none")
    return prototypes
