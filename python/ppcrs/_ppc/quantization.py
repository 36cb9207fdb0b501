"""Fits the quantizer. For `levels="auto"`, this includes selecting the number of levels.

Fine levels distinguish nearby rows. But a tree node then holds a single row after a few features,
and the greedy descent ignores the remaining features. The better trade-off depends on the data, so
each candidate is scored with a small ensemble on held-out rows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._data.labels import EncodedLabels, encode_labels
from ppcrs._data.sampling import TrainingSubsample
from ppcrs._data.splits import split_randomly
from ppcrs._native_types import EnsembleSpec

# The candidates for `levels="auto"`, from fine to coarse. The first is the default.
_LEVEL_COUNTS = (16, 9, 5)
_SELECTION_N_ESTIMATORS = 15
# A smaller table gets the default number of levels, without a selection.
_MIN_SELECTION_ROWS = 100
_MAX_SELECTION_ROWS = 30_000
# This limits both rows times features, and test rows times classes.
_MAX_SELECTION_VALUES = 1 << 21
# `_MAX_SELECTION_VALUES` never lowers the total rows and the test rows below these numbers.
_MIN_ROW_LIMIT, _MIN_TEST_ROW_LIMIT = 2000, 200


def fit_quantizer(
    subsample: TrainingSubsample, levels: int | str | None, n_jobs: int | None
) -> _native.Quantizer:
    """Fit a quantizer for the validated `levels` on the unstratified rows of `subsample`."""
    table, feature_names, labels = subsample.training_set
    if levels is None:
        # There are no parameters to fit. Encoding reports an invalid value, with its row index.
        return _native.Quantizer.fit(np.zeros((1, table.shape[1])), [], None, None, n_jobs)
    table = table[subsample.unstratified_rows]
    labels = labels._replace(class_ids=labels.class_ids[subsample.unstratified_rows])
    if levels != "auto":
        return _native.Quantizer.fit(table, feature_names, levels, None, n_jobs)
    # This precedes the selection, so that an error gives a row index in `table`, not in a split.
    finest = _native.Quantizer.fit(table, feature_names, _LEVEL_COUNTS[0], labels.class_ids, n_jobs)
    n_levels = _select_level_count(table, labels, n_jobs)
    if n_levels == _LEVEL_COUNTS[0]:
        return finest
    return _native.Quantizer.fit(table, feature_names, n_levels, labels.class_ids, n_jobs)


def _select_level_count(table: NDArray[Any], labels: EncodedLabels, n_jobs: int | None) -> int:
    """Select one of `_LEVEL_COUNTS` by accuracy on a random hold-out split of `table`."""
    n_rows, n_features = table.shape
    if n_rows < _MIN_SELECTION_ROWS:
        return _LEVEL_COUNTS[0]
    n_used = min(
        n_rows, _MAX_SELECTION_ROWS, max(_MIN_ROW_LIMIT, _MAX_SELECTION_VALUES // n_features)
    )
    n_test = min(n_used // 4, max(_MIN_TEST_ROW_LIMIT, _MAX_SELECTION_VALUES // len(labels.names)))
    train_indices, test_indices = split_randomly(n_rows, n_used - n_test, n_test, seed=0)
    test_table, train_table = table[test_indices], table[train_indices]
    expected, train_class_ids = labels.class_ids[test_indices], labels.class_ids[train_indices]
    # The training rows may lack a class, so their classes are renumbered.
    train_labels = encode_labels(train_class_ids)
    parent_class_ids = train_class_ids[train_labels.first_rows]
    spec = EnsembleSpec(
        ordering_ids=list(range(_SELECTION_N_ESTIMATORS)),
        n_features=n_features,
        partitions=[[list(range(n_features))]],
        class_keys=train_labels.appearance_id_of_class.tolist(),
        seed=0,
    )

    def compute_correct_mask(n_levels: int) -> NDArray[np.bool_]:
        quantizer = _native.Quantizer.fit(train_table, [], n_levels, train_labels.class_ids, n_jobs)
        pattern_counts = _native.PatternCounts.from_table(
            train_table, [], train_labels.appearance_ids, quantizer, n_jobs
        )
        model = pattern_counts.build_model([], train_labels, quantizer, spec, "sum", n_jobs)
        return np.asarray(parent_class_ids[model.predict(test_table, n_jobs)] == expected)

    best_n_levels, best_mask = _LEVEL_COUNTS[0], compute_correct_mask(_LEVEL_COUNTS[0])
    for n_levels in _LEVEL_COUNTS[1:]:
        mask = compute_correct_mask(n_levels)
        # This is a sign test: coarser levels must gain more than one standard error.
        if mask.sum() - best_mask.sum() > np.sqrt((mask != best_mask).sum()):
            best_n_levels, best_mask = n_levels, mask
    return best_n_levels
