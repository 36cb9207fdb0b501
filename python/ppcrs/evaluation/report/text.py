"""Formats a comparison as text, for the terminal and for the HTML report.

A `row` parameter is a named tuple from `Comparison.table.itertuples()`.
"""

from collections.abc import Callable
from shutil import get_terminal_size
from typing import Any

from ppcrs._utils.formatting import (
    escape_unprintable,
    format_bytes,
    format_duration,
    format_number,
    format_percent,
    format_table,
    wrap_paragraph,
)
from ppcrs.evaluation._recommendation import explain_recommendation
from ppcrs.evaluation._results import ComparisonData


def _format_accuracy(row: Any) -> str:
    std_text = format_percent(row.accuracy_std)
    return format_percent(row.accuracy) + ("" if std_text == "-" else f" +-{std_text}")


def _format_difference(row: Any) -> str:
    if row.verdict in ("baseline", ""):
        return str(row.verdict)
    # Adding 0.0 turns -0.0 into 0.0.
    return f"{round(row.difference, 1) + 0.0:+.1f} {row.verdict:<6}"


# For each column heading, the function that formats a row's value.
COLUMN_FORMATTERS: dict[str, Callable[[Any], str]] = {
    "accuracy %": _format_accuracy,
    "difference": _format_difference,
    "balanced": lambda row: format_percent(row.balanced_accuracy),
    "reduction": lambda row: format_percent(row.reduction),
    "size": lambda row: format_bytes(row.bytes),
    "fit": lambda row: format_duration(row.fit_seconds),
    "batch us": lambda row: format_number(row.predict_us),
    "1 row us": lambda row: format_number(row.single_row_us),
    "distances": lambda row: format_number(row.distances_per_query),
}
# The columns that a narrow terminal may omit, least important first.
_OPTIONAL_COLUMNS = "balanced", "fit", "reduction", "distances", "1 row us"


def get_completed_rows(comparison: ComparisonData) -> list[Any]:
    """Return the rows of the methods that were not skipped and did not fail."""
    return [row for row in comparison.table.itertuples() if row.status == "ok"]


def describe_incomplete_methods(comparison: ComparisonData) -> list[str]:
    """List the skipped and failed methods, with one line for each distinct status and reason."""
    incomplete = comparison.table[comparison.table["status"] != "ok"]
    return [
        f"{str(status).capitalize()} {', '.join(map(str, group.index))}: {reason}"
        for (status, reason), group in incomplete.groupby(["status", "reason"], sort=False)
    ]


def format_recommendation(comparison: ComparisonData) -> str:
    if (recommended := comparison.recommendation) is None:
        return "No method ran, so there is nothing to recommend."
    explanation = explain_recommendation(comparison.table, recommended, comparison.baseline)
    return f"Recommended: {recommended}. {explanation}"


def _format_results_table(rows: list[Any]) -> str:
    """Format `rows` as a table, and drop `_OPTIONAL_COLUMNS` in turn until it fits the terminal."""
    names = [f"{'*' if row.pareto else ' '} {row.Index}" for row in rows]
    formatters = dict(COLUMN_FORMATTERS)
    terminal_width = get_terminal_size((200, 0)).columns
    # The final "" gives one more iteration, which formats the table without any optional column.
    for heading_to_drop in (*_OPTIONAL_COLUMNS, ""):
        body = zip(names, *(map(formatter, rows) for formatter in formatters.values()), strict=True)
        text = format_table([["  method", *formatters], *body])
        # The second line is the rule under the headings, which spans the table.
        if len(text.split("\n")[1]) <= terminal_width:
            break
        formatters.pop(heading_to_drop, None)
    return text


def format_summary(comparison: ComparisonData) -> str:
    """Return the printed form of `comparison`: the data set, the table and the recommendation."""
    legend = (
        "* No other method is as accurate, small and fast. Reduction is the percentage of rows "
        "dropped; times in microseconds, and distances, are for each row predicted."
    )
    sections = [
        escape_unprintable(f"{comparison.dataset.name}: {comparison.dataset}"),
        _format_results_table(get_completed_rows(comparison)),
        wrap_paragraph(legend),
        "\n".join(map(wrap_paragraph, describe_incomplete_methods(comparison))),
        wrap_paragraph(format_recommendation(comparison)),
        f"  {escape_unprintable(command)}" if (command := comparison.command) else "",
    ]
    return "\n\n".join(filter(None, sections))
