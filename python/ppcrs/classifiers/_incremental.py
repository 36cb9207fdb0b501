"""The base class of the classifiers with `partial_fit`, which tracks the classes across batches."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppcrs._data.class_stats import ClassStats
from ppcrs._data.sampling import RowBatch
from ppcrs._data.training_set import TrainingSet
from ppcrs._native_types import AppearanceIds
from ppcrs._utils.formatting import format_names
from ppcrs.classifiers._base import Classifier


class ValidatedBatch(NamedTuple):
    """The input of one `partial_fit` call, in the context of the stream of all batches."""

    training_set: TrainingSet
    # The statistics of the stream, including this batch.
    class_stats: ClassStats
    # The class of each row, numbered by first appearance in the stream.
    appearance_ids: AppearanceIds
    # The sorted `classes` argument of this or an earlier call, or None if there was none.
    declared_classes: NDArray[Any] | None

    @property
    def classes(self) -> NDArray[Any]:
        """The value of `classes_` after this batch."""
        if self.declared_classes is None:
            return self.class_stats.labels.decode_classes()
        return self.declared_classes

    def get_rows(self) -> RowBatch:
        """Return the rows of the batch, with their indices in the stream."""
        table, end_index = self.training_set.table, self.class_stats.n_rows
        return RowBatch(np.arange(end_index - len(table), end_index), table, self.appearance_ids)


class IncrementalClassifier(Classifier):
    """A classifier whose `partial_fit` may receive new classes in any batch."""

    _declared_classes: NDArray[Any] | None = None

    def _validate_batch(
        self, X: Any, y: Any, classes: Any, previous_stats: ClassStats | None
    ) -> ValidatedBatch:
        """Validate the arguments of `partial_fit`, without modifying the estimator.

        `previous_stats` describes the earlier batches, and is None for the first batch.
        """
        if previous_stats is not None:
            self._validate_predict_input(X)
        is_full_dataset = previous_stats is None and classes is None
        training_set = TrainingSet.from_xy(X, y, is_full_dataset)
        declared_classes = self._declared_classes
        class_stats = ClassStats.from_labels(training_set.labels)
        class_stats = class_stats if previous_stats is None else previous_stats.merge(class_stats)
        if classes is not None:
            classes = np.array(list(classes))
            if (
                previous_stats is not None
                and declared_classes is not None
                and not np.array_equal(np.unique(classes), declared_classes)
            ):
                raise ValueError(
                    "classes must be the same as in the first call to partial_fit, which had "
                    + format_names(declared_classes.tolist())
                )
            declared_classes = np.unique(classes)
        if declared_classes is not None and (
            undeclared := set(class_stats.classes.tolist()) - set(declared_classes.tolist())
        ):
            raise ValueError(
                f"y has labels that are not in classes: {format_names(sorted(undeclared))}"
            )
        appearance_ids = class_stats.get_row_appearance_ids(training_set.labels)
        return ValidatedBatch(training_set, class_stats, appearance_ids, declared_classes)

    def _set_classes(self, batch: ValidatedBatch) -> None:
        self._declared_classes, self.classes_ = batch.declared_classes, batch.classes
