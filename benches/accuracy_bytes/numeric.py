"""Accuracy at fixed sizes on numeric arrays: images, embeddings and tables of many classes.

`runner` documents the environment variables. The default is one seed.
"""

import numpy as np
import pandas as pd

from benches.accuracy_bytes.methods import BASELINES
from benches.accuracy_bytes.runner import Task, collect_scores, read_selection
from benches.accuracy_bytes.split import TrainTestSplit
from benches.measure import print_header, print_row
from benches.workloads import Workload, load_clinc150, load_fashion_mnist, load_workloads

BUDGETS_BY_DATASET = {
    "pendigits": [2048],
    "letter": [16_384],
    "clinc150": [20_480],
    "Fashion-MNIST": [12_288, 65_536],
}
# On a wider table, boosted trees take too long to train.
_MAX_BOOSTING_FEATURES = 100
_WIDE_TABLE_BASELINES = "Neural net", "Logistic regression"


def _load_workload(name: str) -> Workload | None:
    if name == "Fashion-MNIST":
        return next(load_fashion_mnist(10_000), None)
    if name == "clinc150":
        return next(load_clinc150(), None)
    return next(load_workloads([name], standardize=False), None)


def _make_task(workload: Workload) -> Task:
    name, X, y, queries, query_labels = workload.astype(np.float32)
    classes, class_ids = np.unique(y, return_inverse=True)
    split = TrainTestSplit(X, class_ids, queries, np.searchsorted(classes, query_labels))
    baselines = BASELINES if X.shape[1] <= _MAX_BOOSTING_FEATURES else _WIDE_TABLE_BASELINES
    return Task(name, [split], BUDGETS_BY_DATASET[name], ["ppcrs", *baselines])


def main() -> None:
    selection = read_selection(BUDGETS_BY_DATASET, default_n_seeds=1)
    workloads = filter(None, map(_load_workload, selection.tables))
    scores = collect_scores(list(map(_make_task, workloads)), selection)
    # A method whose size does not depend on the budget is printed once, without a budget.
    fixed_size_methods = scores.loc[scores["max_bytes"].isna(), "method"]
    scores = scores[scores["max_bytes"].isna() | ~scores["method"].isin(fixed_size_methods)]
    means = scores.groupby(["table", "method", "max_bytes"], sort=False, dropna=False).mean()
    columns = "Bytes", "Accuracy, %", "Log loss", "Fit, s", "Fit, CPU s"
    print_header("Numeric tables", "Data", "Method", "Budget", *columns)
    for row in means.reset_index().to_dict("records"):
        print_row(
            row["table"],
            row["method"],
            *("-" if pd.isna(row[key]) else round(row[key]) for key in ("max_bytes", "size_bytes")),
            f"{row['accuracy']:.2f}",
            *(row[key] for key in ("log_loss", "wall_seconds", "cpu_seconds")),
        )
