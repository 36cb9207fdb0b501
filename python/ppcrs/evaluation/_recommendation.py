"""Selects the recommended method of a comparison, and explains the choice.

`table` and `folds` are the frames of `Comparison` that have those names.
"""

from collections import Counter
from shlex import quote
from typing import Any

import pandas as pd

from ppcrs._utils.formatting import format_bytes, format_number

# The recommended method may be this many percentage points below the reference method.
ACCURACY_TOLERANCE, BALANCED_ACCURACY_TOLERANCE = 1.0, 3.0
# Sizes up to this multiple of the smallest count as tied.
_SIZE_TIE_RATIO = 1.1


def recommend_method(table: pd.DataFrame) -> Any:
    """Return the name of the smallest method that is about as accurate as the reference method.

    The reference is the most accurate of the baseline and the methods that are significantly
    better. A method whose balanced accuracy is far below the baseline's is never the reference or
    the result. Prediction time breaks ties in size. Returns None if no method completed.
    """
    completed = table[table["status"] == "ok"]
    if completed.empty:
        return None
    # If the baseline did not complete, the sum is 0 and every verdict is "".
    baseline_balanced = completed.loc[completed["verdict"] == "baseline", "balanced_accuracy"].sum()
    eligible = completed[
        completed["balanced_accuracy"] >= baseline_balanced - BALANCED_ACCURACY_TOLERANCE
    ]
    reference_candidates = eligible[eligible["verdict"].isin(["baseline", "better", ""])]
    reference = reference_candidates.nlargest(1, "accuracy").iloc[0]
    min_accuracy = reference["accuracy"] - ACCURACY_TOLERANCE
    min_balanced_accuracy = reference["balanced_accuracy"] - BALANCED_ACCURACY_TOLERANCE
    candidates = eligible[
        (eligible["verdict"] != "worse")
        & (eligible["accuracy"] >= min_accuracy)
        & (eligible["balanced_accuracy"] >= min_balanced_accuracy)
    ]
    sizes = candidates["bytes"].fillna(float("inf"))
    return candidates.loc[sizes <= _SIZE_TIE_RATIO * sizes.min(), "predict_us"].idxmin()


def explain_recommendation(table: pd.DataFrame, recommended: Any, baseline: Any) -> str:
    """Describe the accuracy, size and speed of the method `recommended` relative to `baseline`."""
    row, baseline_row = table.loc[recommended], table.loc[baseline]
    summary = f"{row['accuracy']:.1f}% accurate in {format_bytes(row['bytes'])}."
    best_row = table.nlargest(1, "accuracy").iloc[0]
    accuracy_gap = best_row["accuracy"] - row["accuracy"]
    note = (
        f" The most accurate, by {accuracy_gap:.1f} points, is {best_row.name}."
        if accuracy_gap > ACCURACY_TOLERANCE
        else ""
    )
    if recommended == baseline or baseline_row["status"] != "ok":
        return f"{summary} No smaller method is as accurate.{note}"
    significance = "within noise" if row["verdict"] == "noise" else "more than noise"
    ratios = [
        _format_ratio(baseline_row["bytes"] / row["bytes"], "smaller", "larger"),
        _format_ratio(
            baseline_row["predict_us"] / row["predict_us"], "faster in a batch", "slower in a batch"
        ),
        _format_ratio(
            baseline_row["single_row_us"] / row["single_row_us"],
            "faster on one row",
            "slower on one row",
        ),
    ]
    difference = f"{row['difference']:+.1f} points ({significance})"
    return f"{summary} Against {baseline}: {difference}, {', '.join(ratios)}.{note}"


def _format_ratio(ratio: float, better_text: str, worse_text: str) -> str:
    """Format `ratio` with `better_text` if it is at least 1, or else its inverse with the other."""
    if ratio >= 1:
        return f"{format_number(ratio)}x {better_text}"
    return f"{format_number(1 / ratio)}x {worse_text}"


def format_fit_command(folds: pd.DataFrame, method: Any, data_arguments: list[str]) -> str | None:
    """Return the `ppcrs fit` command for `method`, with the settings that the most folds used.

    `data_arguments` are DATA and its reading options. Returns None if no `--method` value
    describes `method`.
    """
    settings_counts = Counter(folds.loc[folds["method"] == method, "settings"].dropna())
    if not settings_counts:
        return None
    method_string = settings_counts.most_common(1)[0][0]
    arguments = ["ppcrs", "fit", *data_arguments, "--method", method_string, "-o", "model.ppcrs"]
    return " ".join(map(quote, arguments))
