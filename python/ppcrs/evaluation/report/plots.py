"""The plots of a comparison. Importing this module requires matplotlib.

A `table` parameter is a frame with one row per method and the columns of `Comparison.table`.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, StrMethodFormatter

from ppcrs.evaluation._results import ComparisonData
from ppcrs.evaluation._statistics import get_pareto_mask
from ppcrs.evaluation.report.annotations import LabeledPoint, annotate_points, truncate_label

# A panel draws one plot on the axes, and returns the points to label, highest priority first.
Panel = Callable[[Axes], list[LabeledPoint]]

_PANEL_WIDTH_INCHES, _PANEL_HEIGHT_INCHES = 6.4, 4.8
_PARETO_COLOR, _DOMINATED_COLOR, _BASELINE_COLOR = "#0b6bcb", "#9aa3ad", "#d1495b"
# The y range extends below the best accuracy by at most this multiple of the distance to the lower
# quartile, or by `_MIN_CLIP_RANGE` percentage points if that is more.
_CLIP_RANGE_FACTOR, _MIN_CLIP_RANGE = 2.5, 5
# In percent. Methods that remove fewer rows would compress the others into a corner of the plot.
_MIN_PLOTTED_REDUCTION = 50
# A log axis whose limits have a smaller ratio than this also has ticks at 2 and 5 in each decade.
_MAX_DENSE_TICK_RATIO = 200


def make_panels(comparison: ComparisonData) -> dict[str, Panel]:
    """Return the panels for which `comparison` has data, by title."""
    table = comparison.table[comparison.table["status"] == "ok"]
    baseline, curves = comparison.baseline, comparison.curves
    panels: dict[str, Panel] = {
        "Accuracy against size": partial(_plot_cost_panel, table, baseline, "bytes"),
        "Accuracy against time": partial(_plot_cost_panel, table, baseline, "predict_us"),
    }
    if table["reduction"].notna().any():
        panels["Accuracy against reduction"] = partial(plot_reduction_panel, table)
    if curves is not None:
        baseline_accuracy = table["accuracy"].get(baseline)
        panels["Accuracy over the number of prototypes"] = partial(
            plot_curves_panel, curves, baseline_accuracy
        )
    return panels


def plot_overview(comparison: ComparisonData) -> Figure:
    """Draw all panels of `comparison` on a new pyplot figure, in two columns."""
    from matplotlib import pyplot

    return draw_panels(make_panels(comparison), 2, pyplot.figure())


def draw_panels(panels: dict[str, Panel], n_columns: int, figure: Figure | None = None) -> Figure:
    """Draw `panels`, which are keyed by title, in a grid on `figure` or on a new figure."""
    figure = figure or Figure()
    n_rows = -(-len(panels) // n_columns)
    figure.set_size_inches(_PANEL_WIDTH_INCHES * n_columns, _PANEL_HEIGHT_INCHES * n_rows)
    points_by_axes = []
    for number, (title, panel) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(n_rows, n_columns, number, ylabel="accuracy (%)")
        axes.set_title(title, loc="left", fontweight="bold")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.93")
        axes.set_axisbelow(True)
        points_by_axes.append((axes, panel(axes)))
    figure.tight_layout()
    for axes, points in points_by_axes:
        annotate_points(axes, points)
    return figure


def _plot_markers(axes: Axes, table: pd.DataFrame, x_column: str, color: str) -> list[LabeledPoint]:
    """Draw a marker for each row of `table`, which must come from `_clip_low_accuracies`.

    Methods at the same coordinates share one label. A clipped method is drawn as a triangle, and
    its label gives its accuracy.
    """
    for marker, subset in (("o", table[~table["is_clipped"]]), ("v", table[table["is_clipped"]])):
        axes.plot(subset[x_column], subset["y"], marker, color=color, markersize=5)
    points = []
    for _, group in table.groupby([x_column, "y"], sort=False):
        name, first_row = group.index[0], group.iloc[0]
        suffix = f" and {len(group) - 1} more" if len(group) > 1 else ""
        suffix += f" ({first_row['accuracy']:.0f}%)" if first_row["is_clipped"] else ""
        points.append(
            LabeledPoint(truncate_label(name) + suffix, first_row[x_column], first_row["y"])
        )
    return points


def _clip_low_accuracies(table: pd.DataFrame) -> pd.DataFrame:
    """Add the columns `y`, the accuracy to plot, and `is_clipped`.

    Accuracy is clipped from below, so that an outlier does not compress the other methods' range.
    """
    accuracy = table["accuracy"]
    spread = accuracy.max() - accuracy.quantile(0.25)
    min_y = accuracy.max() - max(_CLIP_RANGE_FACTOR * spread, _MIN_CLIP_RANGE)
    return table.assign(is_clipped=accuracy < min_y, y=accuracy.clip(lower=min_y))


def _plot_cost_panel(
    table: pd.DataFrame, baseline: str, cost_column: str, axes: Axes
) -> list[LabeledPoint]:
    """Plot accuracy against `cost_column`, "bytes" or "predict_us", with their Pareto front."""
    table = _clip_low_accuracies(table.dropna(subset=cost_column))
    is_pareto = get_pareto_mask(table[cost_column], -table["accuracy"])
    is_baseline = table.index == baseline
    pareto_table = table[is_pareto].sort_values(cost_column)
    axes.step(
        pareto_table[cost_column],
        pareto_table["y"],
        where="post",
        color=_PARETO_COLOR,
        label="Pareto front",
    )
    for baseline_y in table.loc[is_baseline, "y"]:
        axes.axhline(
            baseline_y, color=_BASELINE_COLOR, linestyle=":", linewidth=1, label="baseline"
        )
    dominated_points = _plot_markers(
        axes, table[~is_pareto & ~is_baseline], cost_column, _DOMINATED_COLOR
    )
    points = _plot_markers(axes, table[~is_pareto & is_baseline], cost_column, _BASELINE_COLOR)
    points += _plot_markers(axes, pareto_table, cost_column, _PARETO_COLOR)
    axes.set_xscale("log")
    axes.margins(0.12, 0.12)
    is_size = cost_column == "bytes"
    axes.set_xlabel("size of the saved model" if is_size else "microseconds a row, in a batch")
    axes.xaxis.set_major_formatter(EngFormatter("B") if is_size else StrMethodFormatter("{x:g}"))
    _add_log_ticks_and_legend(axes)
    return points + dominated_points


def plot_reduction_panel(table: pd.DataFrame, axes: Axes) -> list[LabeledPoint]:
    """Plot accuracy against reduction, as the thesis does, with arcs of equal ideal distance."""
    table = table.dropna(subset="reduction").sort_values("ideal_distance")
    high_reduction = table[table["reduction"] >= _MIN_PLOTTED_REDUCTION]
    plotted = _clip_low_accuracies(high_reduction if len(high_reduction) > 1 else table)
    points = _plot_markers(axes, plotted, "reduction", _PARETO_COLOR)
    axes.plot(100, 100, "*", color=_BASELINE_COLOR, markersize=11)
    axes.margins(0.12)
    # The limits are fixed here, so that the arcs do not extend them.
    axes.autoscale_view()
    axes.set_autoscale_on(False)
    angles = np.linspace(np.pi, 1.5 * np.pi, 90)
    for radius in np.linspace(0, plotted["ideal_distance"].max(), 6)[1:]:
        arc = 100 + radius * np.cos(angles), 100 + radius * np.sin(angles)
        axes.plot(*arc, color="0.85", linewidth=0.8, zorder=1)
    is_filtered = len(plotted) < len(table)
    note = f"; methods under {_MIN_PLOTTED_REDUCTION}% are left out" if is_filtered else ""
    axes.set_xlabel(f"rows dropped (%){note}")
    return [LabeledPoint("ideal", 100, 100), *points]


def plot_curves_panel(
    curves: pd.DataFrame, baseline_accuracy: float | None, axes: Axes
) -> list[LabeledPoint]:
    """Plot `curves`, a frame from `prototype_curves`. A legend takes the place of point labels."""
    for method, curve in curves.groupby("method", sort=False):
        axes.plot(curve["n_prototypes"], curve["accuracy"], "o-", markersize=4, label=method)
    if baseline_accuracy is not None:
        axes.axhline(baseline_accuracy, color=_BASELINE_COLOR, linestyle=":", label="baseline")
    axes.set(xscale="log", xlabel="prototypes, after Wilson's editing")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    _add_log_ticks_and_legend(axes)
    return []


def _add_log_ticks_and_legend(axes: Axes) -> None:
    min_x, max_x = axes.get_xlim()
    tick_multiples = (1, 2, 5) if max_x < _MAX_DENSE_TICK_RATIO * min_x else (1,)
    axes.xaxis.set_major_locator(LogLocator(subs=tick_multiples))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.legend(loc="best", fontsize=8, frameon=False)
