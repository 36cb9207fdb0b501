"""`Comparison`, the result of `ppcrs.compare`, which adds the reports to `ComparisonData`."""

from os import PathLike
from typing import TYPE_CHECKING

from ppcrs import _native
from ppcrs.evaluation._results import ComparisonData
from ppcrs.evaluation.report.availability import check_can_plot
from ppcrs.evaluation.report.html import render_html
from ppcrs.evaluation.report.text import format_summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Comparison(ComparisonData):
    """The results of :func:`ppcrs.compare`. Printing it shows a table and a recommendation.

    Accuracies, recalls and reductions are percentages.

    Attributes
    ----------
    table : DataFrame
        One row for each method, indexed by name. ``verdict`` says whether its ``difference`` in
        accuracy from the baseline is "better", "worse" or "noise" (not significant). ``status`` is
        "ok", "skipped" or "failed", and ``reason`` explains the last two.
    folds : DataFrame
        One row for each method and fold. Only the first fold is timed.
    recalls : DataFrame
        The recall of each method (rows) on each class (columns).
    curves : DataFrame or None
        Accuracy by number of prototypes, as :func:`ppcrs.evaluation.prototype_curves` returns it.
        None if it was not measured.
    baseline : str
        The name of the method against which accuracy differences are measured.

    Examples
    --------
    >>> import ppcrs
    >>> result = ppcrs.compare(*ppcrs.datasets.load("iris"), {"exact": "knn"}, cv=2)
    >>> result.recommendation, len(result.folds)
    ('exact', 2)
    """

    def plot(self) -> "Figure":  # noqa: UP037 (inspect.signature would need matplotlib)
        """Plot accuracy against model size, prediction time, reduction and number of prototypes.

        Returns
        -------
        matplotlib.figure.Figure
            A pyplot figure with one panel for each of these that was measured.

        Raises
        ------
        ImportError
            If matplotlib is not installed.
        """
        check_can_plot()
        from ppcrs.evaluation.report.plots import plot_overview

        return plot_overview(self)

    def to_html(self, path: str | PathLike[str]) -> None:
        """Write a self-contained HTML report. It includes plots if matplotlib is installed.

        Parameters
        ----------
        path : str or path-like
            The file to write. An existing file is replaced atomically.
        """
        _native.write_atomically(path, [render_html(self).encode()])

    def __repr__(self) -> str:
        return format_summary(self)
