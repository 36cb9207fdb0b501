"""Reproduces the experiments of chapters 5 to 7 of Lozano (2007).

The thesis's results were not available, so the report checks the claims of its abstract instead.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from ppcrs._utils.formatting import format_number, format_percent, format_table, wrap_paragraph
from ppcrs.evaluation._cross_validation import CacheDirectory
from ppcrs.evaluation._curves import make_prototype_grid, measure_curves
from ppcrs.evaluation._tuning import KnnParams
from ppcrs.evaluation.reproductions import _thesis_claims
from ppcrs.evaluation.reproductions._datasets import load_available_datasets
from ppcrs.evaluation.reproductions._thesis_protocol import (
    DATASET_NAMES,
    average_over_datasets,
    evaluate_methods,
    make_validator,
)

# Chapter 5 evaluates these with 1-NN.
_CONDENSERS = (
    *_thesis_claims.TRADITIONAL_CONDENSERS,
    *_thesis_claims.SELECTORS,
    "Centroide",
    "WeightedCentroide",
    "MixtGauss",
    "LVQ",
)
# Chapter 6 trains dissimilarity classifiers on the prototypes of these.
_DISSIMILARITY_CONDENSERS = "Hart", "Chen", "RSP3", "MaxNCN", "Reconsistent", "MixtGauss", "LVQ"
# Chapter 7 times a linear scan of these condensers' prototypes against the search structures.
_TIMED_CONDENSERS = "MaxNCN", "Reconsistent", "MixtGauss"
_SEARCH_STRUCTURES = "kd_tree", "vp_tree", "fukunaga_narendra", "gnat", "aesa", "laesa"
# The parameters that give the published methods, where the defaults of ppcrs differ from them.
_PUBLISHED_SETTINGS = {
    "LVQ": "safeguard=false",
    "NQC": "diagonal_shrinkage=0.01,identity_shrinkage=0.01",
}


def apply_published_settings(method: str) -> str:
    """Add the published parameters to each step of the method string `method` that has any."""
    steps = []
    for step in method.split("+"):
        name, colon, _ = step.partition(":")
        settings = _PUBLISHED_SETTINGS.get(name.upper())
        steps.append(step if settings is None else f"{step}{',' if colon else ':'}{settings}")
    return "+".join(steps)


class _PublishedKnnParams(KnnParams):
    """`KnnParams` whose classifiers have the published settings, for `measure_curves`."""

    def make_classifier(self, method: str, seed: int) -> Any:
        return super().make_classifier(apply_published_settings(method), seed)


def run_experiments(cache: CacheDirectory = None, plot_path: Path | None = None) -> Iterator[str]:
    """Run the experiments on the available data sets, and yield each section of the report.

    If `plot_path` is given, the plots are saved there after the last section.
    """
    validators, notes = load_available_datasets(DATASET_NAMES, partial(make_validator, cache=cache))
    yield from notes
    nn_methods = {"no reduction": "prototypes:reducers=[]", "Wilson": "wilson"}
    nn_methods |= {name: apply_published_settings(f"wilson+{name}") for name in _CONDENSERS}
    nn_results = evaluate_methods(validators, nn_methods)
    nn_means = average_over_datasets(nn_results)
    yield _format_section(
        "Chapter 5: accuracy of 1-NN after Wilson's editing and each condenser, in percent",
        _pivot_by_dataset(nn_results, "accuracy"),
    )
    yield _format_section(
        "Chapter 5: reduction, in percent", _pivot_by_dataset(nn_results, "reduction")
    )
    yield _format_section(
        "Chapter 5: means over the sets",
        nn_means.rename(columns=lambda name: name.replace("_", " ")),
    )

    accuracies_by_rule = {"1-NN": nn_means["accuracy"][list(_DISSIMILARITY_CONDENSERS)]}
    for rule in ("FLD", "NQC"):
        rule_methods = {
            name: apply_published_settings(f"wilson+{name}+{rule}")
            for name in _DISSIMILARITY_CONDENSERS
        }
        rule_results = evaluate_methods(validators, rule_methods)
        accuracies_by_rule[rule] = average_over_datasets(rule_results)["accuracy"]
        yield _format_section(
            f"Chapter 6: accuracy of {rule} on the distances to the prototypes",
            _pivot_by_dataset(rule_results, "accuracy"),
        )
    yield _format_section("Chapter 6: means over the sets", pd.DataFrame(accuracies_by_rule))
    curves_by_dataset = {
        name: measure_curves(
            validator,
            make_prototype_grid(validator),
            seed=0,
            knn_params=[_PublishedKnnParams()] * len(validator.splits),
        )
        for name, validator in validators.items()
    }
    yield _format_section(
        "Chapter 6: mean accuracy of 1-NN at eight sizes, from one a class to half the rows",
        _average_curves(curves_by_dataset),
    )

    scan_methods = {name: f"wilson+{name}+prototypes:algorithm=brute" for name in _TIMED_CONDENSERS}
    search_methods = {
        name: f"knn:n_neighbors=1,standardize=true,algorithm={name}"
        for name in (*_SEARCH_STRUCTURES, "brute")
    }
    timed_results = evaluate_methods(validators, scan_methods | search_methods, is_timed=True)
    times = _pivot_by_dataset(timed_results, "predict_us")
    yield _format_section(
        "Chapter 7: microseconds a row. The structures have the accuracy of no reduction",
        times,
        format_number,
    )
    yield _format_section(
        "Chapter 7: distances computed for each row",
        _pivot_by_dataset(timed_results, "distances_per_query"),
        "{:.0f}".format,
    )

    claims = [
        _thesis_claims.check_selector_claim(nn_means),
        _thesis_claims.check_mixt_gauss_claim(nn_means),
        _thesis_claims.check_decision_rule_claim(pd.DataFrame(accuracies_by_rule)),
        _thesis_claims.check_speed_claim(
            times.T[list(_TIMED_CONDENSERS)], times.T[list(_SEARCH_STRUCTURES)]
        ),
    ]
    yield f"The four claims, on {len(validators)} of the {len(DATASET_NAMES)} sets"
    for number, claim in enumerate(claims, start=1):
        yield wrap_paragraph(
            f"{number}. {claim.statement}: {claim.verdict.upper()}. {claim.evidence}", "   "
        )
    yield wrap_paragraph(
        "Several of the NCN methods are reconstructions, so the results apply to this version."
    )
    if plot_path is not None:
        baseline_accuracies = nn_results["accuracy"].xs("no reduction", level="method")
        _save_plots(nn_means, curves_by_dataset, baseline_accuracies, plot_path)


def _pivot_by_dataset(results: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return `column` of `results` with a row for each method and a column for each data set."""
    return results[column].unstack("set", sort=False)


def _format_section(
    title: str, table: pd.DataFrame, format_value: Callable[[float], str] = format_percent
) -> str:
    """Format `table`, which is indexed by method, under `title`."""
    rows = [[method, *map(format_value, values)] for method, *values in table.itertuples()]
    return f"{title}\n\n{format_table([['method', *table.columns], *rows])}"


def _average_curves(curves_by_dataset: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Average the curves' accuracies by position, since each data set has different sizes."""
    points = pd.concat(curves_by_dataset.values(), keys=list(curves_by_dataset), names=["set"])
    steps = points.groupby(["set", "method"]).cumcount() + 1
    return points.assign(step=steps).pivot_table("accuracy", "method", "step")


def _save_plots(
    means: pd.DataFrame,
    curves_by_dataset: dict[str, pd.DataFrame],
    baseline_accuracies: Any,
    path: Path,
) -> None:
    """Save one figure with the mean accuracies and reductions, and each data set's curves."""
    from ppcrs.evaluation.report import plots

    panels: dict[str, plots.Panel] = {
        "Means over the sets": partial(plots.plot_reduction_panel, means)
    }
    panels |= {
        name: partial(plots.plot_curves_panel, curves, baseline_accuracies[name])
        for name, curves in curves_by_dataset.items()
    }
    plots.draw_panels(panels, min(len(panels), 3)).savefig(path, dpi=80)
