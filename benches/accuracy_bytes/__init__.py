"""Accuracy against the size of the model, for ppcrs and for the models that could replace it.

`runner` documents the environment variables. A run of the method "ppcrs" on all tables also redraws
the chart in the manual, if the scores of all baselines are available.
"""

from pathlib import Path

from benches.accuracy_bytes.chart import plot_accuracies
from benches.accuracy_bytes.datasets import DATASET_NAMES, load_splits
from benches.accuracy_bytes.methods import BASELINES, METHODS
from benches.accuracy_bytes.report import average_scores, print_report
from benches.accuracy_bytes.runner import Task, collect_scores, read_selection

BUDGETS = 512, 1024, 2048, 4096, 8192, 16_384, 65_536
_CHART_PATH = Path(__file__).parents[2] / "docs/pictures/accuracy-bytes.png"


def main() -> None:
    selection = read_selection(DATASET_NAMES, default_n_seeds=3)
    tasks = []
    for name in selection.tables:
        try:
            tasks.append(Task(name, load_splits(name), BUDGETS, METHODS))
        except FileNotFoundError as error:
            print(f"Skipped: {error}")
    scores = collect_scores(tasks, selection)
    print_report(scores)
    has_all_scores = len(tasks) == len(DATASET_NAMES) and set(BASELINES) <= set(scores["method"])
    if has_all_scores and "ppcrs" in selection.methods:
        plot_accuracies(average_scores(scores, "accuracy"), _CHART_PATH)
        print(f"\nWrote {_CHART_PATH}")
