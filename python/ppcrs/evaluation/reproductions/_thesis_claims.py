"""Checks the four claims of the thesis's abstract against the reproduced results.

A `means` parameter is a frame from `average_over_datasets`, with one row per reducer.
"""

from typing import Any, NamedTuple

import pandas as pd

# The thesis's prototype selection methods, and the earlier condensers that it compares them with.
SELECTORS = "MaxNCN", "IterativeMaxNCN", "IterativeKNeighbors", "Consistent", "Reconsistent"
TRADITIONAL_CONDENSERS = "Hart", "Chen", "RSP3"
# Accuracies within this many percentage points count as equal. A different choice of folds changes
# them by about as much.
_ACCURACY_TOLERANCE = 1.5
# Chen's size is set to MixtGauss's, so their reductions differ only by rounding. Reductions within
# this many percentage points count as equal.
_REDUCTION_TOLERANCE = 1


class Claim(NamedTuple):
    """A claim of the thesis, and the result of checking it."""

    statement: str
    # For each part of the claim, whether it holds.
    conditions: list[bool]
    # The measurements that decide it, as text.
    evidence: str

    @property
    def verdict(self) -> str:
        if all(self.conditions):
            return "holds"
        return "holds in part" if any(self.conditions) else "does not hold"


def _format_series(series: Any) -> str:
    return ", ".join(f"{name} {value:.1f}" for name, value in series.items())


def check_selector_claim(means: pd.DataFrame) -> Claim:
    """Check that the two best selectors have a lower ideal distance than each earlier condenser."""
    distances = means["ideal_distance"]
    selector_distances = distances[list(SELECTORS)].nsmallest(2)
    traditional_distances = distances[list(TRADITIONAL_CONDENSERS)]
    return Claim(
        "Two NCN selectors beat the traditional schemes",
        (traditional_distances > selector_distances.max()).tolist(),
        f"Distance from the ideal point: {_format_series(selector_distances)}, against "
        f"{_format_series(traditional_distances)}.",
    )


def check_mixt_gauss_claim(means: pd.DataFrame) -> Claim:
    """Check that MixtGauss dominates Chen and RSP3, and is about as accurate as LVQ or better."""
    generator_means = means.loc[["MixtGauss", "Chen", "RSP3", "LVQ"]]
    margins = generator_means.loc["MixtGauss"] - generator_means
    is_dominated = (margins["accuracy"] > 0) & (margins["reduction"] > -_REDUCTION_TOLERANCE)
    matches_lvq = margins["accuracy"]["LVQ"] > -_ACCURACY_TOLERANCE
    return Claim(
        "MixtGauss beats the traditional generators in accuracy and size, and is like LVQ",
        [is_dominated["Chen"], is_dominated["RSP3"], matches_lvq],
        f"Accuracy: {_format_series(generator_means['accuracy'])}. "
        f"Reduction: {_format_series(generator_means['reduction'])}.",
    )


def check_decision_rule_claim(accuracies: pd.DataFrame) -> Claim:
    """Check that some decision rule is more accurate than 1-NN for over half of the reducers.

    `accuracies` has a row for each reducer, and a column for each rule, including "1-NN".
    """
    win_counts = accuracies.drop(columns="1-NN").gt(accuracies["1-NN"], axis=0).sum()
    wins_text = " and ".join(f"{rule} for {count}" for rule, count in win_counts.items())
    return Claim(
        "Rules other than 1-NN can do better on the same prototypes",
        [win_counts.max() > len(accuracies) / 2],
        f"Of {len(accuracies)} reducers, 1-NN is beaten by {wins_text}. "
        f"Mean accuracy: {_format_series(accuracies.mean())}.",
    )


def check_speed_claim(reducer_times: pd.DataFrame, search_times: pd.DataFrame) -> Claim:
    """Check on how many data sets the median reducer is faster than the fastest search structure.

    Both frames hold microseconds per query, with a row for each data set and a column for each
    method. The claim holds in part for any data set, and fully for over half of them.
    """
    speedups = search_times.min(axis=1) / reducer_times.median(axis=1)
    n_faster = int((speedups > 1).sum())
    return Claim(
        "Scanning a condensed set takes less time than efficient search of the whole set",
        [n_faster > 0, n_faster > len(speedups) / 2],
        f"The median reducer beats the fastest structure on {n_faster} of {len(speedups)} "
        f"sets. The ratios run from {speedups.min():.2g} to {speedups.max():.2g}.",
    )
