"""Plots accuracy against the byte budget, with a panel for each table and one for their mean."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

_N_PANEL_COLUMNS = 4
# A panel shows at most this many points below its best accuracy.
_MAX_ACCURACY_RANGE = 12


def plot_accuracies(accuracies: pd.DataFrame, output_path: Path) -> None:
    """Plot `accuracies`, which is indexed by table and budget, and has a column for each method."""
    names = accuracies.index.unique("table")
    n_panel_rows = len(names) // _N_PANEL_COLUMNS + 1
    figure = Figure(figsize=(12, 2.7 * n_panel_rows), layout="constrained")
    panels = figure.subplots(n_panel_rows, _N_PANEL_COLUMNS).ravel()
    for axes, name in zip(panels, names, strict=False):
        table = accuracies.loc[name]
        for method in table.columns:
            if method == "Full-size boosting":
                axes.plot(table[method], "k:", label=method)
            else:
                linewidth = 2.5 if method == "ppcrs" else 1.2
                axes.plot(table[method], marker=".", linewidth=linewidth, label=method)
        axes.set_xscale("log", base=2)
        axes.set_xticks(table.index, [f"{max_bytes / 1024:g}" for max_bytes in table.index])
        axes.set_ylim(bottom=max(axes.get_ylim()[0], table.max(axis=None) - _MAX_ACCURACY_RANGE))
        axes.set_title(name)
        axes.grid(color="0.9")
    for axes in panels[len(names) :]:
        axes.set_axis_off()
    panels[len(names)].legend(*panels[0].get_legend_handles_labels(), loc="center")
    figure.supxlabel("Budget, in kB of 1,024 bytes")
    figure.supylabel("Test accuracy, %")
    figure.savefig(output_path, dpi=90)
