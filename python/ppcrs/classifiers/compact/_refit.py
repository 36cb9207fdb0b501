"""Fits the selected candidate on all rows, and builds the model that takes the raw columns."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from ppcrs import _native
from ppcrs.classifiers._base import Classifier
from ppcrs.classifiers.compact._candidates import CandidateGenerator
from ppcrs.classifiers.compact._evaluator import CandidateResult
from ppcrs.classifiers.learned import LearnedPrototypeClassifier
from ppcrs.classifiers.neighbors import KNeighborsClassifier

_MAX_REFIT_ATTEMPTS = 3
# The training accuracy of a refit is measured on at most this many rows.
_MAX_REFIT_CHECK_ROWS = 50_000


class RefitResult(NamedTuple):
    # The unfitted candidate, and its fitted clone.
    candidate: Classifier
    estimator: Classifier
    model: _native.Model


@dataclass
class Refitter:
    """Fits candidates on `features` and `y`. A model that stores rows gets only `distinct_rows`."""

    generator: CandidateGenerator
    features: Any
    y: NDArray[Any]
    distinct_rows: NDArray[np.intp]
    n_jobs: int | None

    def check_budget(self, max_bytes: int) -> None:
        """Raise `ValueError` with the minimum size if no model fits in `max_bytes`."""
        min_bytes = self.generator.make_smallest_candidate().nbytes or 0
        if max_bytes < min_bytes and self.generator.store_rows:
            min_bytes = min(min_bytes, self._refit_nearest_neighbor().model.nbytes)
        if max_bytes < min_bytes:
            raise ValueError(
                f"no model fits in max_bytes={max_bytes}: the smallest for this table takes "
                f"{min_bytes} bytes"
            )

    def refit_best(self, finalists: list[CandidateResult], max_bytes: int | None) -> RefitResult:
        """Return the first of `finalists` whose model fits. One that stores rows may not."""
        for result in finalists:
            size_limit = max_bytes or result.nbytes
            refitted = self._refit(result.estimator, result.min_refit_accuracy, size_limit)
            if max_bytes is None or refitted.model.nbytes <= max_bytes:
                return refitted
        # The size of a learned model is exact, so `check_budget` has accepted only this one.
        return self._refit_nearest_neighbor()

    def _refit_nearest_neighbor(self) -> RefitResult:
        return self._refit(KNeighborsClassifier(1), 0, None)

    def _refit(
        self, candidate: Classifier, min_accuracy: float, max_bytes: int | None
    ) -> RefitResult:
        estimator = clone(candidate).set_params(n_jobs=self.n_jobs)
        if isinstance(estimator, LearnedPrototypeClassifier):
            estimator = self._fit_with_retries(estimator, min_accuracy)
        elif len(self.distinct_rows) < len(self.y):
            rows = self.distinct_rows
            estimator.fit(_safe_indexing(self.features, rows), self.y[rows])
        else:
            estimator.fit(self.features, self.y)
        model = self.generator.input_stage.build(estimator, max_bytes)
        return RefitResult(candidate, estimator, model)

    def _fit_with_retries(
        self, estimator: LearnedPrototypeClassifier, min_accuracy: float
    ) -> Classifier:
        """Fit clones with successive seeds until the training accuracy reaches `min_accuracy`.

        Learned prototypes occasionally converge to a poor local optimum, which is visible even on
        the training rows. The result is the most accurate clone, and the earliest one in a tie.
        """
        rows = slice(None, None, 1 + len(self.y) // _MAX_REFIT_CHECK_ROWS)
        data = self.generator.prepared_data.get(estimator.standardize)
        feature_costs = self.generator.get_feature_costs(data)
        classifiers: list[Classifier] = []
        accuracies = []
        for attempt in range(_MAX_REFIT_ATTEMPTS):
            seed = (estimator.get_params()["random_state"] + attempt) % 2**32
            classifier = clone(estimator).set_params(random_state=seed)
            classifiers.append(classifier._fit_prepared_data(data, self.features, feature_costs))
            predictions = classifier.model_.predict(self.features[rows])
            accuracies.append(np.mean(predictions == self.y[rows]))
            if accuracies[-1] >= min_accuracy:
                break
        return classifiers[np.argmax(accuracies)]
