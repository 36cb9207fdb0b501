"""Every public estimator, reducer and command on every synthetic data set, against its baseline.

The environment variable `ONLY` is a regular expression that selects cases by name, as in
"Wilson, wide, 30000" (subject, data set, row count). Without it, every case runs, and
docs/benchmarks.csv and docs/pictures/speed.png are overwritten.
"""

import os
import re
import warnings
from collections.abc import Iterator
from math import nan
from pathlib import Path

import pandas as pd

from benches.matrix import chart, commands, estimators, summary
from benches.matrix.baselines import BaselineTimings
from benches.matrix.datasets import DATASET_SPECS, ROW_COUNTS, make_dataset
from benches.matrix.timing import BaselineTiming, BenchmarkResult, Timing

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def run_cases(name_pattern: str) -> Iterator[dict[str, object]]:
    """Run the cases that match `name_pattern`, and yield a benchmarks.csv record for each step."""
    benchmarks = estimators.BENCHMARKS | commands.BENCHMARKS
    for n_rows in ROW_COUNTS:
        for dataset_name in DATASET_SPECS:
            baselines = BaselineTimings(make_dataset(dataset_name, n_rows))
            for subject, run_benchmark in benchmarks.items():
                if re.search(name_pattern, f"{subject}, {dataset_name}, {n_rows}"):
                    case = {"subject": subject, "table": dataset_name, "rows": n_rows}
                    for result in run_benchmark(baselines.dataset, baselines):
                        yield case | flatten_result(result)


def flatten_result(result: BenchmarkResult) -> dict[str, object]:
    """Convert `result` to columns of benchmarks.csv. The "peer" columns describe the baseline."""
    step, ppcrs_timing, baseline = result
    baseline_timing, baseline_name = baseline or BaselineTiming(Timing(nan, nan), "")
    baseline_columns = {f"peer_{key}": value for key, value in baseline_timing._asdict().items()}
    return {"step": step, **ppcrs_timing._asdict(), "peer": baseline_name, **baseline_columns}


def main() -> None:
    name_pattern = os.environ.get("ONLY", "")
    with warnings.catch_warnings(action="ignore"):
        results = pd.DataFrame(run_cases(name_pattern))
    if name_pattern:
        summary.print_all_steps(results)
        return
    results.to_csv(DOCS_DIRECTORY / "benchmarks.csv", index=False, float_format="%.3g")
    summary.print_summary(results)
    chart.plot_speedups(results, DOCS_DIRECTORY / "pictures" / "speed.png")
