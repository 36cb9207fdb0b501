"""The selection of feature orderings on one fold (section 5.3 of the PPC paper)."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from ppcrs import _native
from ppcrs._data.sampling import TrainingSubsample
from ppcrs._data.splits import Split
from ppcrs._data.training_set import TrainingSet
from ppcrs._native_types import Partitions
from ppcrs._ppc.class_partitions import has_multiple_orderings
from ppcrs.classifiers._ppc_base import EnsembleClassifier

# Orderings are scored in batches of this size. Each batch is built as one model.
_ORDERINGS_PER_BATCH = 50


class SearchBudget(NamedTuple):
    """The validated parameters of `PPCClassifierCV` that set the size of the search."""

    n_orderings: int
    max_estimators: int


class FoldResult(NamedTuple):
    """The result of one fold for one number of blocks. Scores are accuracies on its test rows."""

    # The individual score of each of the `n_orderings` orderings that all folds evaluate.
    single_scores: list[float]
    # The minimum score at which an ordering is selected.
    threshold: float
    # The number of orderings that were scored.
    n_draws: int
    # The individual score of each selected ordering, by ordering id.
    selected_scores: dict[int, float]
    # The scores of random ensembles of 1, 2, ... of the selected orderings.
    ensemble_scores: list[float]


class FoldEvaluator:
    """Builds ensembles on the training rows of one split, and scores them on its test rows.

    `estimator` provides the parameters. `extra_ordering_ids` are the orderings that the fold may
    draw after those that all folds evaluate.
    """

    def __init__(
        self,
        estimator: EnsembleClassifier,
        training_set: TrainingSet,
        seed: int,
        split: Split,
        extra_ordering_ids: range,
    ) -> None:
        (train_indices, test_indices), labels = split, training_set.labels
        subset, self._parent_class_ids = training_set.select_rows(train_indices)
        self._builder = estimator._make_builder(TrainingSubsample.from_training_set(subset), seed)
        self._pattern_counts = self._builder.count_patterns(
            subset.table, subset.labels.appearance_ids
        )
        # An ordering id must give a class the same ordering in every fold, so the keys are the
        # appearance ids in the full training set.
        self._class_keys = labels.appearance_id_of_class[self._parent_class_ids].tolist()
        # A class that is absent from the training rows gets an id that is never predicted.
        n_fold_classes = len(self._class_keys)
        fold_class_ids = np.full(len(labels.names), n_fold_classes, np.uint32)
        fold_class_ids[self._parent_class_ids] = range(n_fold_classes)
        self._test_table = training_set.table[test_indices]
        self._test_class_ids = fold_class_ids[labels.class_ids[test_indices]]
        self._extra_ordering_ids = extra_ordering_ids

    def select_orderings(self, partitions: Partitions, budget: SearchBudget) -> FoldResult:
        """Select `max_estimators` orderings, and score ensembles of each size from them.

        `partitions` is indexed by the class ids of the full training set.
        """
        partitions = [partitions[class_id] for class_id in self._parent_class_ids]
        n_orderings, max_estimators = budget
        if not has_multiple_orderings(partitions):
            (score,) = self._score_orderings([0], partitions).values()
            return FoldResult([score] * n_orderings, score, 1, {0: score}, [score] * max_estimators)

        scores = self._score_orderings(range(n_orderings), partitions)
        single_scores = list(scores.values())
        best_score = max(single_scores)
        # If all scores are equal, rounding could put their mean above the best one.
        threshold = min((float(np.mean(single_scores)) + best_score) / 2, best_score)
        extra_ids = iter(self._extra_ordering_ids)
        while (
            len(accepted_ids := [key for key in scores if scores[key] >= threshold])
            < max_estimators
        ):
            if not (batch_ids := list(islice(extra_ids, _ORDERINGS_PER_BATCH))):
                accepted_ids = sorted(scores, key=scores.__getitem__, reverse=True)
                break
            scores |= self._score_orderings(batch_ids, partitions)
        selected_ids = accepted_ids[:max_estimators]

        random_state = np.random.RandomState(self._builder.seed % 2**32)
        ensembles = [
            random_state.permutation(len(selected_ids))[:size].tolist()
            for size in range(1, len(selected_ids) + 1)
        ]
        ensemble_scores = self._score_ensembles(selected_ids, partitions, ensembles)
        selected_scores = {ordering_id: scores[ordering_id] for ordering_id in selected_ids}
        return FoldResult(single_scores, threshold, len(scores), selected_scores, ensemble_scores)

    def _score_orderings(
        self, ordering_ids: Sequence[int], partitions: Partitions
    ) -> dict[int, float]:
        """Return the accuracy of each ordering as a single classifier, by ordering id."""
        accuracies = []
        for start in range(0, len(ordering_ids), _ORDERINGS_PER_BATCH):
            batch_ids = ordering_ids[start : start + _ORDERINGS_PER_BATCH]
            singletons = [[index] for index in range(len(batch_ids))]
            accuracies += self._score_ensembles(batch_ids, partitions, singletons)
        return dict(zip(ordering_ids, accuracies, strict=True))

    def _score_ensembles(
        self, ordering_ids: Sequence[int], partitions: Partitions, ensembles: list[list[int]]
    ) -> list[float]:
        """Return the accuracy of each of `ensembles`, which list indices into `ordering_ids`."""
        spec = self._builder.make_spec(ordering_ids, partitions, self._class_keys)
        model = self._builder.build_model(self._pattern_counts, spec)
        correct_counts = _native.count_correct(
            model, ensembles, self._test_table, self._test_class_ids, self._builder.n_jobs
        )
        return [n_correct / len(self._test_table) for n_correct in correct_counts]
