"""Runs the methods on the tables, and caches the scores of each table, method and seed.

These environment variables configure a run:

- `ONLY`: a comma-separated list of the tables and methods to run. "baselines" selects every method
  that is not part of ppcrs. The cached scores of the other methods are still reported.
- `N_SEEDS`: the number of seeds.
- `BENCH_CACHE`: the cache directory. Without it, nothing is cached.
- `REFRESH=1`: rerun the selected methods even if they are cached. The cache does not detect a
  change of the code or of the data.
"""

import json
import math
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from itertools import product
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

from benches.accuracy_bytes.methods import BASELINES, METHODS, UNBUDGETED_METHODS, Budgets
from benches.accuracy_bytes.split import TrainTestSplit


class Task(NamedTuple):
    """A table, and the budgets and methods that it is benchmarked with."""

    table: str
    splits: Sequence[TrainTestSplit]
    budgets: Budgets
    methods: Collection[str]


class Selection(NamedTuple):
    """The tables, methods and seeds to run."""

    tables: list[str]
    methods: list[str]
    seeds: range


class Score(NamedTuple):
    """The test results on one split. Size and times are NaN if no model fits in `max_bytes`."""

    table: str
    method: str
    seed: int
    max_bytes: int | None
    accuracy: float
    log_loss: float
    size_bytes: float = math.nan
    wall_seconds: float = math.nan
    cpu_seconds: float = math.nan


def read_selection(tables: Collection[str], default_n_seeds: int) -> Selection:
    """Read `ONLY` and `N_SEEDS`. If `ONLY` lists no table, or no method, all are selected."""
    requested = {name.strip() for name in os.environ.get("ONLY", "").split(",")} - {""}
    valid_names = [*tables, *METHODS, "baselines"]
    if unknown_names := requested.difference(valid_names):
        sys.exit(f"unknown name {min(unknown_names)!r} in ONLY; expected one of {valid_names}")
    if "baselines" in requested:
        requested.update(BASELINES)
    return Selection(
        [name for name in tables if name in requested] or list(tables),
        [name for name in METHODS if name in requested] or list(METHODS),
        range(int(os.environ.get("N_SEEDS", default_n_seeds))),
    )


def collect_scores(tasks: Sequence[Task], selection: Selection) -> pd.DataFrame:
    """Return a row for each `Score`, from the cache or from a run of a selected method.

    A method is omitted if it lacks any table or seed, so that all means are over the same runs.
    """
    scores: list[Score] = []
    incomplete_methods = set()
    for seed, task in product(selection.seeds, tasks):
        for method in task.methods:
            is_selected = method in selection.methods
            is_stale = is_selected and os.environ.get("REFRESH") == "1"
            cache_path = _get_cache_path(task, method, seed)
            if cache_path and cache_path.exists() and not is_stale:
                scores += map(Score._make, json.loads(cache_path.read_text()))
            elif is_selected:
                scores += _run_and_cache(task, method, seed, cache_path)
            else:
                incomplete_methods.add(method)
    if incomplete_methods:
        print(f"Omitted, because not fully cached: {', '.join(sorted(incomplete_methods))}")
    complete_scores = [score for score in scores if score.method not in incomplete_methods]
    return pd.DataFrame(complete_scores, columns=Score._fields).astype({"max_bytes": "Int64"})


def _get_cache_path(task: Task, method: str, seed: int) -> Path | None:
    if not (cache_directory := os.environ.get("BENCH_CACHE")):
        return None
    table_key = "-".join(map(str, [task.table, *task.budgets]))
    return Path(cache_directory, method.lower().replace(" ", "-"), f"{table_key}.seed{seed}.json")


def _run_and_cache(task: Task, method: str, seed: int, cache_path: Path | None) -> list[Score]:
    start_time = perf_counter()
    scores = [score for split in task.splits for score in _score_split(task, split, method, seed)]
    if cache_path:
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        # The rename is atomic, so that a concurrent run cannot read a partial file.
        temporary_path = cache_path.with_suffix(f".{os.getpid()}.tmp")
        temporary_path.write_text(json.dumps(scores))
        temporary_path.replace(cache_path)
    seconds = perf_counter() - start_time
    print(f"Seed {seed}, {task.table}, {method}: {seconds:.1f} s", file=sys.stderr)
    return scores


def _score_split(task: Task, split: TrainTestSplit, method: str, seed: int) -> Iterator[Score]:
    """Yield a score for each result of `method`, and that of the class priors for other budgets."""

    def make_score(max_bytes: int | None, probabilities: np.ndarray, *costs: float) -> Score:
        accuracy = 100 * float(np.mean(probabilities.argmax(axis=1) == split.y_test))
        loss = float(log_loss(split.y_test, probabilities, labels=np.arange(split.n_classes)))
        return Score(task.table, method, seed, max_bytes, accuracy, loss, *costs)

    results = {result.max_bytes: result for result in METHODS[method](split, task.budgets, seed)}
    for max_bytes, probabilities, size_bytes, fit_time in results.values():
        yield make_score(max_bytes, probabilities, size_bytes, *fit_time)
    if method not in UNBUDGETED_METHODS:
        priors = np.tile(np.bincount(split.y_train) / len(split.y_train), (len(split.y_test), 1))
        yield from (make_score(budget, priors) for budget in task.budgets if budget not in results)
