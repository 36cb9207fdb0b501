"""Reproduces Tables 2 and 3 of Viswanath, Murty and Bhatnagar (2004), and compares the results."""

from collections.abc import Iterator
from statistics import mode
from typing import NamedTuple, Self

import numpy as np

from ppcrs._utils.formatting import format_table, wrap_paragraph
from ppcrs._utils.progress import ProgressCounter
from ppcrs.evaluation.reproductions._datasets import load_available_datasets
from ppcrs.evaluation.reproductions._paper_experiments import XY, Score, load_runs, score_run

TABLE_2_METHODS = "NNC", "k-NNC", "NBC", "NNC(BS)", "MCNNC", "wNNFP"
TABLE_3_METHODS = "NNC(SP)", "PPC-aNNC", "Ensemble"
# The names under which `score_run` reports 1-NN with each kind of preprocessing.
_PREPROCESSING_VARIANTS = "raw", "standardised", "on levels"
# For the progress bar, the fixed overhead of a run counts as this many training rows.
_RUN_OVERHEAD_ROWS = 500
# A result disagrees with the paper if it differs by more than both of these: percentage points, and
# standard deviations over the runs.
_MAX_AGREEING_POINTS, _MAX_AGREEING_STDS = 1, 2


def _make_scores(table_2_row: list[float], *table_3_row: tuple[float, str]) -> dict[str, Score]:
    scores = [*map(Score, table_2_row), *map(Score._make, table_3_row)]
    return dict(zip(TABLE_2_METHODS + TABLE_3_METHODS, scores, strict=True))


# The paper's scores, by data set and then by method.
PUBLISHED = {
    "wine": _make_scores(
        [94.87, 96.15, 91.03, 97.44, 95.00, 92.30], (96.15, "2"), (89.74, "2"), (94.87, "2, 7")
    ),
    "vowel": _make_scores(
        [56.28, 60.17, 36.80, 57.36, 55.97, 23.38], (56.28, "1"), (43.51, "1"), (46.32, "1, 33")
    ),
    "thyroid": _make_scores(
        [93.14, 94.40, 83.96, 94.57, 92.23, 92.71], (97.23, "d"), (94.16, "2"), (94.66, "2, 49")
    ),
    "glass": _make_scores(
        [71.93, 71.93, 60.53, 71.93, 71.67, 53.50], (71.93, "1"), (60.53, "1"), (67.54, "1, 7")
    ),
    "pendigits": _make_scores(
        [96.08, 97.54, 83.08, 97.57, 97.25, 45.05], (96.08, "1"), (90.19, "1"), (96.34, "1, 29")
    ),
}


class _ScoreSummary(NamedTuple):
    """The scores of one method on one data set, aggregated over the runs."""

    # The mean accuracy, the most frequent number of blocks and the median number of components.
    score: Score
    accuracy_std: float

    @classmethod
    def from_scores(cls, scores: list[Score]) -> Self:
        accuracies, hyperparameters = zip(*scores, strict=True)
        block_counts, _, component_counts = zip(
            *(text.partition(", ") for text in hyperparameters), strict=True
        )
        components_text = (
            f", {np.median(list(map(int, component_counts))):.0f}" if component_counts[0] else ""
        )
        return cls(
            Score(float(np.mean(accuracies)), mode(block_counts) + components_text),
            float(np.std(accuracies, ddof=1)),
        )


# The reproduced scores, by data set and then by method.
type _Results = dict[str, dict[str, _ScoreSummary]]


def run_experiments() -> Iterator[str]:
    """Run the experiments on the available data sets, and yield the sections of the report."""
    runs_by_dataset, notes = load_available_datasets(PUBLISHED, load_runs)
    yield "\n".join(["Left out OCR: it is not public.", *notes])
    results: _Results = {}
    total_cost = sum(
        _estimate_run_cost(train) for runs in runs_by_dataset.values() for train, _ in runs
    )
    with ProgressCounter("the paper's experiments", total_cost) as progress:
        for dataset_name, runs in runs_by_dataset.items():
            scores_by_run = []
            for seed, (train, test) in enumerate(runs):
                scores_by_run.append(score_run(train, test, dataset_name != "vowel", seed))
                progress.advance(_estimate_run_cost(train))
            results[dataset_name] = {
                method: _ScoreSummary.from_scores([scores[method] for scores in scores_by_run])
                for method in scores_by_run[0]
            }

    yield _format_results("Table 2: accuracy in percent", TABLE_2_METHODS, results)
    yield _format_results(
        "Table 3: accuracy in percent (blocks, components)", TABLE_3_METHODS, results
    )
    rows = [
        [
            dataset_name,
            f"{PUBLISHED[dataset_name]['NNC'].accuracy:.2f}",
            *(_format_score(summaries[variant].score) for variant in _PREPROCESSING_VARIANTS),
        ]
        for dataset_name, summaries in results.items()
    ]
    header = ["set", "paper", *_PREPROCESSING_VARIANTS]
    yield "NNC under each preparation\n\n" + format_table([header, *rows])
    yield wrap_paragraph(
        "Ours are means over seeds (20, or 5 on thyroid and pendigits), with the commonest blocks "
        "and the median components. On wine and glass each seed also draws its own 100 training "
        "rows. Distances are on standardised rows, but on vowel raw ones, which give its NNC."
    )
    yield _format_disagreements(results)


def _estimate_run_cost(train: XY) -> int:
    return len(train[1]) + _RUN_OVERHEAD_ROWS


def _format_score(score: Score) -> str:
    suffix = f" ({score.hyperparameters})" if score.hyperparameters else ""
    return f"{score.accuracy:.2f}{suffix}"


def _format_results(title: str, methods: tuple[str, ...], results: _Results) -> str:
    """Format a table of `methods`, with a published and a reproduced row for each data set."""
    rows = [["set", "", *methods]]
    for dataset_name, summaries in results.items():
        published = PUBLISHED[dataset_name]
        rows.append([dataset_name, "paper", *(_format_score(published[name]) for name in methods)])
        rows.append(["", "ours", *(_format_score(summaries[name].score) for name in methods)])
    # The entries of Table 3 have suffixes of different lengths, so its columns are left-aligned.
    left_aligned = range(2 if methods == TABLE_2_METHODS else 5)
    return f"{title}\n\n{format_table(rows, left_aligned=left_aligned)}"


def _format_disagreements(results: _Results) -> str:
    """Format a table of the reproduced accuracies that disagree with the published ones."""
    rows = []
    for dataset_name, summaries in results.items():
        for method, published in PUBLISHED[dataset_name].items():
            score, accuracy_std = summaries[method]
            difference = score.accuracy - published.accuracy
            if abs(difference) > max(_MAX_AGREEING_POINTS, _MAX_AGREEING_STDS * accuracy_std):
                values = published.accuracy, score.accuracy, accuracy_std
                texts = (f"{value:.2f}" for value in values)
                rows.append([dataset_name, method, *texts, f"{difference:+.2f}"])
    n_scores = len(TABLE_2_METHODS + TABLE_3_METHODS) * len(results)
    title = f"Disagreements of over a point and over two deviations: {len(rows)} of {n_scores}"
    header = ["set", "method", "paper", "ours", "deviation", "gap"]
    return f"{title}\n\n{format_table([header, *rows], left_aligned=(0, 1))}" if rows else title
