"""A table that a command has read, and its summary as text and for `--json`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ppcrs._io.read_table import LabeledTable
from ppcrs._utils.formatting import format_count, format_names
from ppcrs.cli._output import print_stderr

_MAX_LISTED_COLUMNS = 4
_MAX_LISTED_CLASSES = 6


class LoadedData(NamedTuple):
    """A table in memory, or the in-memory sample of a file that is read out of core."""

    # The DATA argument.
    name: str
    # What was read, such as "training rows" or "label column 'species'".
    description: str
    table: LabeledTable
    # The row count and the sorted labels of the whole file. Both are None unless `table` is a
    # sample.
    n_rows: int | None = None
    classes: list[Any] | None = None

    def print_summary(self, print_message: Callable[[object], None]) -> None:
        """Print the reader's notes to stderr, and then one summary line with `print_message`."""
        for note in self.table.notes:
            print_stderr(note)
        print_message(self)

    def get_summary(self) -> dict[str, Any]:
        """Return the entries of the `--json` object that describe the data."""
        X, y, _, notes = self.table
        return {
            "data": self.name,
            "rows": self.n_rows or len(X),
            "features": X.shape[1],
            "categorical_features": X.select_dtypes("category").shape[1],
            "missing_cells": None if self.n_rows else int(X.isna().to_numpy().sum()),
            "label": y.name,
            "classes": self.classes or sorted(y.unique().tolist()),
            "notes": notes,
        }

    def __str__(self) -> str:
        summary, X = self.get_summary(), self.table.X
        details = []
        if categorical_names := list(X.select_dtypes("category")):
            details.append(f"categories in {format_names(categorical_names, _MAX_LISTED_COLUMNS)}")
        if temporal_names := [name for name, dtype in X.dtypes.items() if dtype.kind in "mM"]:
            details.append(f"dates or times in {format_names(temporal_names, _MAX_LISTED_COLUMNS)}")
        if n_missing := summary["missing_cells"]:
            details.append(format_count(n_missing, "missing cell"))
        rows_text = format_count(summary["rows"], "row")
        features_text = format_count(summary["features"], "feature")
        features_text += f" ({', '.join(details)})" if details else ""
        classes = summary["classes"]
        classes_text = format_count(len(classes), "class", "classes")
        classes_text += f" ({format_names(classes, _MAX_LISTED_CLASSES)})"
        return (
            f"read {self.name} ({self.description}): {rows_text}, {features_text}, {classes_text}"
        )
