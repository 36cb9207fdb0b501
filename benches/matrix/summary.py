"""Markdown summaries of the results, which are a frame with the columns of benchmarks.csv."""

from statistics import geometric_mean

import pandas as pd

from benches.matrix.datasets import DATASET_SPECS, N_QUERIES, ROW_COUNTS
from benches.matrix.estimators import REDUCER_CLASSES
from benches.measure import format_value, print_header, print_row

_SMALL_ROW_COUNT, _LARGE_ROW_COUNT = ROW_COUNTS
_DEFAULT_DATASET_NAME = next(iter(DATASET_SPECS))
# Converts seconds to milliseconds for "fit", and to microseconds per row for the other steps.
_TIME_SCALE_BY_STEP = {"fit": 1e3, "batch": 1e6 / N_QUERIES, "one row": 1e6}


def add_speedups(results: pd.DataFrame) -> pd.DataFrame:
    """Return `results` with the columns "speedup" and "base_step".

    "base_step" is "step" without the prefix "loaded, ", so that the steps of a loaded model are
    aggregated with those of its estimator.
    """
    speedups = results["peer_seconds"] / results["seconds"]
    # If the baseline timed out, the speedup is a lower bound, which is inconclusive below 1.
    is_inconclusive = (results["peer_remark"] == "stopped") & (speedups < 1)
    base_steps = results["step"].str.removeprefix("loaded, ")
    return results.assign(speedup=speedups.mask(is_inconclusive), base_step=base_steps)


def print_all_steps(results: pd.DataFrame) -> None:
    """Print one row for each measurement, without aggregation."""
    columns = ["subject", "table", "rows", "step", "seconds", "megabytes", "peer", "speedup"]
    print_header("Each step", *columns)
    for values in add_speedups(results)[columns].itertuples(index=False):
        print_row(*values)


def print_summary(results: pd.DataFrame) -> None:
    """Print the aggregated tables of a complete run, and the overall speedup."""
    results = add_speedups(results)
    is_command = results["subject"].str.startswith("ppcrs")
    is_reducer = results["subject"].isin(list(REDUCER_CLASSES))
    _print_estimators(results[~is_command & ~is_reducer])
    _print_call_times("Reducers, in seconds", results[is_reducer], group_column="subject")
    _print_call_times("Commands, in seconds", results[is_command], group_column="step")
    _print_slowdowns(results)
    speedups = results["speedup"].dropna()
    print(
        f"\n{len(results):,} timings, {len(speedups):,} with a peer. Geometric mean "
        f"{geometric_mean(speedups):.1f}x; {(speedups >= 3).sum():,} at 3x or more; "
        f"{(speedups < 1).sum():,} under 1x."
    )


def _format_default_time(results: pd.DataFrame, n_rows: int, scale: float = 1) -> str:
    """Format `scale` times the seconds on the default data set with `n_rows` rows, if measured."""
    is_default = (results["table"] == _DEFAULT_DATASET_NAME) & (results["rows"] == n_rows)
    times = results[is_default]["seconds"]
    return format_value(scale * times.iloc[0]) if len(times) else ""


def _format_speedups(results: pd.DataFrame) -> str:
    """Format the geometric mean of the speedups, followed by their minimum in parentheses."""
    speedups = results["speedup"].dropna()
    if speedups.empty:
        return ""
    return f"{_format_ratio(geometric_mean(speedups))} ({_format_ratio(speedups.min())})"


def _format_ratio(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:#.2g}x"


def _print_estimators(results: pd.DataFrame) -> None:
    step_columns = "Fit, ms", "Batch, us a row", "One row, us"
    columns = [name for step_column in step_columns for name in (step_column, "Speed-up")]
    print_header("Estimators", "Estimator", *columns, "Peak, MB")
    for name, group in results.groupby("subject", sort=False):
        entries = []
        for step, scale in _TIME_SCALE_BY_STEP.items():
            step_results = group[group["base_step"] == step]
            entries.append(_format_default_time(step_results, _LARGE_ROW_COUNT, scale))
            entries.append(_format_speedups(step_results))
        print_row(name, *entries, round(group["megabytes"].max()))


def _print_call_times(title: str, results: pd.DataFrame, group_column: str) -> None:
    """Print one row for each value of `group_column`, which names a reducer or a command."""
    size_columns = f"{_SMALL_ROW_COUNT:,} rows", f"{_LARGE_ROW_COUNT:,} rows"
    print_header(title, "Name", *size_columns, "Slowest", "Peak, MB", "Speed-up")
    for name, group in results.groupby(group_column, sort=False):
        slowest = group.sort_values("seconds", ascending=False).iloc[0]
        timeout_prefix = "over " if slowest.remark == "stopped" else ""
        print_row(
            name,
            *(_format_default_time(group, n_rows) for n_rows in ROW_COUNTS),
            f"{timeout_prefix}{format_value(slowest.seconds)} ({slowest.table})",
            round(group["megabytes"].max()),
            _format_speedups(group),
        )


def _print_slowdowns(results: pd.DataFrame) -> None:
    """Print each step that is slower than its baseline on any data set."""
    size_columns = f"At {_SMALL_ROW_COUNT:,} rows", f"At {_LARGE_ROW_COUNT:,} rows"
    print_header("Where a peer wins", "Name", "Step", *size_columns, "Worst", "Its peer")
    slowdowns = results[results["speedup"] < 1]
    for (name, step), group in slowdowns.groupby(["subject", "base_step"], sort=False):
        worst = group.sort_values("speedup").iloc[0]
        dataset_lists = (
            _format_dataset_names(set(group[group["rows"] == n_rows]["table"]))
            for n_rows in ROW_COUNTS
        )
        print_row(name, step, *dataset_lists, _format_ratio(worst.speedup), worst.peer)


def _format_dataset_names(names: set[str]) -> str:
    """Format `names` as a list, or as "all but ..." if at most two data sets are excluded."""
    excluded_names = [name for name in DATASET_SPECS if name not in names]
    if len(excluded_names) < 3:
        return "all" + (f" but {' and '.join(excluded_names)}" if excluded_names else "")
    return ", ".join(name for name in DATASET_SPECS if name in names)
