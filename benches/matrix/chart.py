"""A strip plot of every speedup, with one row for each subject and one panel for each step."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from benches.matrix.datasets import ROW_COUNTS
from benches.matrix.summary import add_speedups

_PANEL_TITLE_BY_STEP = {"fit": "Fit, or a whole command", "batch": "A batch", "one row": "One row"}


def plot_speedups(results: pd.DataFrame, output_path: Path) -> None:
    """Plot `results`, which has the columns of benchmarks.csv, and save it to `output_path`."""
    points = add_speedups(results).dropna(subset="speedup")
    # Each command has a separate row, in the "fit" panel.
    is_command = points["subject"] == "ppcrs"
    points["subject"] = points["subject"].mask(is_command, "ppcrs " + points["step"])
    points["base_step"] = points["base_step"].mask(is_command, "fit")
    points["y"], subjects = points["subject"].factorize()

    figure = Figure(figsize=(11, 1.3 + 0.24 * len(subjects)), layout="constrained")
    panels = figure.subplots(1, len(_PANEL_TITLE_BY_STEP), sharex=True, sharey=True)
    for axes, (step, title) in zip(panels, _PANEL_TITLE_BY_STEP.items(), strict=True):
        axes.axvspan(1e-3, 1, color="0.93")
        axes.axvline(3, color="0.5", linestyle=":", linewidth=1)
        for n_rows, y_offset in zip(ROW_COUNTS, (-0.17, 0.17), strict=True):
            series = points[(points["base_step"] == step) & (points["rows"] == n_rows)]
            axes.scatter(
                series["speedup"], series["y"] + y_offset, 11, alpha=0.6, label=f"{n_rows:,} rows"
            )
        axes.set(title=title, xscale="log", xlim=(1e-3, 3e3), xticks=[0.01, 0.1, 1, 10, 100, 1000])
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.grid(axis="y", color="0.88", linewidth=0.5)
        axes.set_axisbelow(True)
    panels[0].set_yticks(range(len(subjects)), subjects)
    panels[0].set_ylim(len(subjects) - 0.4, -0.6)
    panels[-1].legend(loc="lower right")
    figure.supxlabel(
        "Speed-up over the best peer, a dot for each table. In the grey, the peer wins"
    )
    figure.savefig(output_path, dpi=90)
