"""The data of a comparison, which the reports render."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from ppcrs._columns.time_order import describe_time_order
from ppcrs.evaluation._cross_validation import CrossValidator
from ppcrs.evaluation._recommendation import format_fit_command, recommend_method


@dataclass
class DatasetSummary:
    """The description of a comparison's data set and folds, for the reports."""

    # None if `X` has no second dimension.
    n_features: int | None
    feature_names: list[str]
    # The number of rows of each class, by its label as a string.
    class_sizes: dict[str, int]
    n_folds: int
    # Whether any fold was tested on a sample of its test rows.
    is_subsampled: bool
    # None unless the folds go forward in time.
    time_column: Hashable | None = None
    name: str = "your table"
    # DATA and its reading options, for the recommended command.
    cli_arguments: list[str] = field(default_factory=lambda: ["DATA"])

    @classmethod
    def from_validator(
        cls, validator: CrossValidator, feature_names: list[str], is_subsampled: bool
    ) -> Self:
        shape: tuple[int, ...] = getattr(validator.X, "shape", ())
        sizes = np.bincount(validator.labels.class_ids).tolist()
        class_sizes = dict(zip(map(str, validator.labels.decode_classes()), sizes, strict=True))
        return cls(
            shape[1] if len(shape) > 1 else None,
            feature_names,
            class_sizes,
            len(validator.splits),
            is_subsampled,
            None if validator.time_order is None else validator.time_order.column,
        )

    def __str__(self) -> str:
        parts = [
            f"{sum(self.class_sizes.values()):,} rows",
            *([f"{self.n_features:,} features"] if self.n_features else []),
            f"{len(self.class_sizes):,} classes",
            f"{self.n_folds} {'fold' if self.n_folds == 1 else 'folds'}",
            *([] if self.time_column is None else [describe_time_order(self.time_column)]),
            *(["each tested on a sample of its rows"] if self.is_subsampled else []),
        ]
        return ", ".join(parts)


@dataclass(repr=False, eq=False)
class ComparisonData:
    """The fields of :class:`ppcrs.Comparison`, and the properties that are derived from them."""

    table: pd.DataFrame
    folds: pd.DataFrame
    recalls: pd.DataFrame
    curves: pd.DataFrame | None
    baseline: str
    dataset: DatasetSummary

    @property
    def time_column(self) -> Hashable | None:
        """The timestamp column by which the folds go forward in time, or None if they do not."""
        return self.dataset.time_column

    @property
    def recommendation(self) -> Any:
        """The name of the smallest method whose accuracy is within one percentage point of the
        baseline and of every significantly better method. None if no method completed.
        """
        return recommend_method(self.table)

    @property
    def command(self) -> str | None:
        """The ``ppcrs fit`` command for the recommended method, or None if there is none."""
        return format_fit_command(self.folds, self.recommendation, self.dataset.cli_arguments)
