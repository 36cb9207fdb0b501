"""Prints the scores of the ten tables as Markdown tables."""

import pandas as pd

from benches.measure import format_value, print_header, print_row

_DETAILED_BUDGET = 2048


def average_scores(scores: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Average `measure` over folds and seeds, by table and budget, with a column for each method.

    The table "Mean" is added last. Scores without a budget are ignored.
    """
    by_table = scores.pivot_table(measure, ["table", "max_bytes"], "method", sort=False)
    # A method's first row may be for any budget, so `sort=False` does not order the budgets.
    by_table = by_table.sort_index(level="max_bytes").loc[list(scores["table"].unique())]
    means = pd.concat({"Mean": by_table.groupby("max_bytes").mean()}, names=["table"])
    return pd.concat([by_table, means])


def print_report(scores: pd.DataFrame) -> None:
    has_budget = scores["max_bytes"].notna()
    if has_budget.any():
        _print_budgeted_scores(scores[has_budget])
    if not has_budget.all():
        _print_unbudgeted_scores(scores[~has_budget])


def _print_table(title: str, index_name: str, table: pd.DataFrame, decimals: int) -> None:
    print_header(title, index_name, *map(format_value, table.columns))
    for index, *values in table.itertuples():
        entries = ("-" if pd.isna(value) else f"{value:,.{decimals}f}" for value in values)
        print_row(index if isinstance(index, str) else int(index), *entries)


def _print_budgeted_scores(scores: pd.DataFrame) -> None:
    for title, measure, decimals in [
        ("Mean accuracy", "accuracy", 2),
        ("Mean log loss", "log_loss", 3),
        ("Mean fit time, s", "wall_seconds", 2),
        ("Mean fit time, CPU s", "cpu_seconds", 2),
    ]:
        means = average_scores(scores, measure).loc[["Mean"]].droplevel("table")
        _print_table(title, "Budget", means, decimals)
    accuracies = average_scores(scores, "accuracy")
    detail = pd.DataFrame(accuracies.xs(_DETAILED_BUDGET, level="max_bytes"))
    _print_table(f"Accuracy in {_DETAILED_BUDGET:,} bytes", "Data", detail, 2)
    if "ppcrs" in accuracies:
        by_budget = accuracies["ppcrs"].unstack().reindex(detail.index)
        _print_table("Accuracy of ppcrs", "Data", by_budget.rename(columns=int), 2)
    _print_largest_losses(accuracies.drop("Mean", level="table"))


def _print_largest_losses(accuracies: pd.DataFrame) -> None:
    """Print each method's largest decrease in `accuracies` from one budget to the next."""
    title = "Largest loss of accuracy from one budget to the next"
    print_header(title, "Method", "Points", "Data", "Larger budget")
    losses = -accuracies.groupby("table").diff().dropna()
    for method in losses:
        [(table, max_bytes, loss)] = losses[method].nlargest(1).reset_index().to_numpy()
        print_row(method, *((f"{loss:.2f}", table, int(max_bytes)) if loss > 0 else (0, "-", "-")))


def _print_unbudgeted_scores(scores: pd.DataFrame) -> None:
    for title, measure, decimals in [
        ("Accuracy", "accuracy", 2),
        ("Log loss", "log_loss", 3),
        ("Bytes", "size_bytes", 0),
        ("Fit time, s", "wall_seconds", 2),
        ("Fit time, CPU s", "cpu_seconds", 2),
    ]:
        table = scores.pivot_table(measure, "table", "method", sort=False)
        table.loc["Mean"] = table.mean()
        _print_table(f"Without a budget: {title}", "Data", table, decimals)
