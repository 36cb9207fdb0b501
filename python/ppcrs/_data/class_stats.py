"""The classes of a data set, their sizes and their first rows, mergeable over partitions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ppcrs._data.labels import EncodedLabels, encode_labels
from ppcrs._data.training_set import TrainingSet
from ppcrs._native_types import AppearanceIds

# Every subsample includes this many of the first rows of each class, so that it has all classes.
N_FIRST_ROWS_PER_CLASS = 32


def select_first_per_class(
    classes: NDArray[Any], max_per_class: int | NDArray[np.intp] = N_FIRST_ROWS_PER_CLASS
) -> NDArray[np.intp]:
    """Return the sorted indices of the first `max_per_class` rows of each class.

    `classes` holds the class of each row, in either numbering. `max_per_class` is one limit for all
    classes, or an array of limits in the same numbering.
    """
    class_sizes = np.bincount(classes, minlength=np.size(max_per_class))
    # numpy uses radix sort for small integer types.
    rows_by_class = classes.astype(np.min_scalar_type(len(class_sizes) - 1)).argsort(kind="stable")
    n_selected = np.minimum(class_sizes, max_per_class)
    n_skipped = class_sizes - n_selected
    n_skipped_before = n_skipped.cumsum() - n_skipped
    return np.sort(rows_by_class[np.arange(n_selected.sum()) + n_skipped_before.repeat(n_selected)])


@dataclass(frozen=True)
class ClassStats:
    """The class statistics of a data set."""

    # The distinct labels and their row counts, both indexed by appearance id.
    classes: NDArray[Any]
    class_sizes: NDArray[np.intp]
    # The sorted indices of the first `N_FIRST_ROWS_PER_CLASS` rows of each class.
    first_rows_per_class: NDArray[np.intp]
    # The class of each row in `first_rows_per_class`.
    first_row_appearance_ids: AppearanceIds

    @classmethod
    def from_labels(cls, labels: EncodedLabels) -> Self:
        appearance_ids = labels.appearance_ids
        first_rows = select_first_per_class(appearance_ids)
        classes = labels.decode_classes()[labels.first_rows.argsort()]
        return cls(classes, np.bincount(appearance_ids), first_rows, appearance_ids[first_rows])

    def merge(self, other: Self) -> Self:
        """Return the statistics of this data set's rows followed by the rows of `other`."""
        dtype_kinds = {self.classes.dtype.kind, other.classes.dtype.kind}
        if "O" not in dtype_kinds and len(dtype_kinds) > 1 and not dtype_kinds <= set("iuf"):
            raise ValueError(
                f"y has labels of two types: {self.classes.dtype} and {other.classes.dtype}"
            )
        # For each appearance id of `other`, the appearance id in the merged data set.
        merged_ids = self.lookup_appearance_ids(other.classes)
        is_new = merged_ids == len(self.classes)
        merged_ids[is_new] += np.arange(is_new.sum(), dtype=np.int32)
        classes = (
            np.concatenate([self.classes, other.classes[is_new]]) if is_new.any() else self.classes
        )
        class_sizes = np.pad(self.class_sizes, (0, int(is_new.sum())))
        class_sizes[merged_ids] += other.class_sizes
        row_indices = np.r_[self.first_rows_per_class, self.n_rows + other.first_rows_per_class]
        appearance_ids = np.r_[
            self.first_row_appearance_ids, merged_ids[other.first_row_appearance_ids]
        ]
        selection = select_first_per_class(appearance_ids)
        return type(self)(classes, class_sizes, row_indices[selection], appearance_ids[selection])

    @property
    def n_rows(self) -> int:
        return int(self.class_sizes.sum())

    @cached_property
    def labels(self) -> EncodedLabels:
        """The encoding of `classes`, whose `class_ids` maps each appearance id to its class id."""
        return encode_labels(self.classes, is_full_dataset=False)

    def lookup_appearance_ids(self, classes: NDArray[Any]) -> AppearanceIds:
        """Return the appearance id of each label in `classes`, or the class count if it is new."""
        # Concatenation converts datetimes of two different units to a common unit.
        all_labels = np.concatenate([self.classes, classes]).tolist()
        n_classes = len(self.classes)
        id_of_label = {label: index for index, label in enumerate(all_labels[:n_classes])}
        return np.array(
            [id_of_label.get(label, len(id_of_label)) for label in all_labels[n_classes:]], np.int32
        )

    def get_row_appearance_ids(self, labels: EncodedLabels) -> AppearanceIds:
        """Return each row's appearance id in this data set, given the `labels` of one partition."""
        return self.lookup_appearance_ids(labels.decode_classes()).take(labels.class_ids)

    def make_training_set(
        self, table: NDArray[Any], feature_names: list[str], appearance_ids: AppearanceIds
    ) -> TrainingSet:
        """Build a `TrainingSet` from a subset of the rows.

        The subset must include `first_rows_per_class`, so that every class is present.
        """
        first_row_by_appearance_id = np.unique(appearance_ids, return_index=True)[1]
        labels = self.labels._replace(
            class_ids=self.labels.class_ids[appearance_ids],
            first_rows=first_row_by_appearance_id[self.labels.appearance_id_of_class],
        )
        return TrainingSet(table, feature_names, labels)
