"""Data generators, classifier factories and utilities that all test packages share."""

import io
import os
import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ppcrs

ROOT = Path(__file__).parent.parent

# Factories of the classifiers on which the tests of the common classifier contract run.
CLASSIFIERS = {
    "ppc": lambda: ppcrs.PPCClassifier(random_state=0),
    "ppc-paper": lambda: ppcrs.PPCClassifier(6, levels="paper", fusion="vote", random_state=0),
    "ppc-cv": lambda: ppcrs.PPCClassifierCV(
        n_orderings=4, max_estimators=5, max_draws=8, random_state=0
    ),
    "synthetic": ppcrs.SyntheticNeighborsClassifier,
    "knn": lambda: ppcrs.KNeighborsClassifier(2),
    "knn-scaled": lambda: ppcrs.KNeighborsClassifier(
        2, weights="distance", algorithm="kd_tree", standardize=True
    ),
    "ncn": lambda: ppcrs.NCNClassifier(2),
    "prototypes": ppcrs.PrototypeClassifier,
    "prototypes-rounded": lambda: ppcrs.PrototypeClassifier(
        [ppcrs.condensing.RSP3()], n_neighbors=2, bits=4
    ),
    "learned": lambda: ppcrs.LearnedPrototypeClassifier(max_iter=200, random_state=0),
    "learned-projected": lambda: ppcrs.LearnedPrototypeClassifier(
        n_components=3, bits=4, max_iter=200, random_state=0
    ),
    "fld": lambda: ppcrs.DissimilarityClassifier([ppcrs.condensing.LVQ(20)], random_state=0),
    "nqc": lambda: ppcrs.DissimilarityClassifier([ppcrs.condensing.Chen(9)], discriminant="nqc"),
}


def make_blobs(n_rows=300, n_features=5, n_classes=3, seed=0):
    """Return `(X, y)` with overlapping classes of small integers, so distance ties are common.

    The class centers do not depend on `seed`, so another seed gives a test set.
    """
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows)
    centers = np.random.default_rng(0).integers(4, size=(n_classes, n_features))
    return (centers[y] + rng.integers(5, size=(n_rows, n_features))).astype(np.float64), y


def make_irregular_features(n_rows, seed=0):
    """Return `(X, y)` with three classes, and features that each need another kind of map.

    The features are: normal, indicator, right-skewed, left-skewed, with the sentinel -9999, a
    timestamp, and constant.
    """
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=n_rows)
    normal = rng.normal(size=(6, n_rows)) + y
    columns = [
        normal[0],
        normal[1] > 1,
        np.exp(2 * normal[2]),
        -np.exp(2 * normal[3]),
        np.where(rng.random(n_rows) < 0.1, -9999, normal[4]),
        1.7e9 + 60 * normal[5],
        np.full(n_rows, 7.0),
    ]
    return np.column_stack(columns), y


def make_noise(n_rows=70_000, n_features=200):
    """Return `(X, y)` with uniform uint8 features below 16, labeled by the parity of each row."""
    X = np.random.default_rng(0).integers(16, size=(n_rows, n_features), dtype="u1")
    return X, X.sum(axis=1, dtype="u1") % 2


def write_digit_csv(path, X, y):
    """Write a CSV file without a header: the last digit of each value, then `y` as a letter."""
    chars = np.full((len(X), 2 * X.shape[1] + 2), ord(","), "u1")
    chars[:, :-2:2], chars[:, -2], chars[:, -1] = X % 10 + ord("0"), y + ord("a"), ord("\n")
    Path(path).write_bytes(chars.tobytes())


def make_mixed_frame(n_rows=200, seed=0):
    """Return a data frame with numeric columns, a text column and missing values, and its labels.

    The label depends on both the text column "colour" and the numeric column "size".
    """
    rng = np.random.default_rng(seed)
    colors = rng.choice(np.array(["red", "grün", "light blue", None]), n_rows)
    sizes = np.where(rng.random(n_rows) < 0.05, np.nan, rng.normal(size=n_rows).round(2))
    X = pd.DataFrame({"size": sizes, "colour": colors, "count": rng.integers(5, size=n_rows) * 1.0})
    return X, np.where(colors == "red", "a", np.where(sizes > 0, "b", "c"))


def fit_saved_model(X, y):
    """Fit, save and load an encoder and k-NN, whose probabilities depend on every feature."""
    classifier = ppcrs.KNeighborsClassifier(min(len(y), 3), weights="distance")
    pipeline = make_pipeline(ppcrs.ColumnEncoder(), StandardScaler(), classifier).fit(X, y)
    with tempfile.TemporaryDirectory() as directory:
        ppcrs.save(pipeline, path := Path(directory, "model"))
        return ppcrs.load(path)


def read_predictions(captured, **options):
    """Parse the standard output in `captured`, a result of `run_cli`, with `pandas.read_csv`."""
    return pd.read_csv(io.StringIO(captured.out), **options)


def extract_code_blocks(page, language):
    """Return the fenced code blocks in `language` of the Markdown file at the path `page`."""
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def run_python(code, *arguments, **environment):
    """Run `code` in a new interpreter, assert that it succeeds, and return its standard output."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)],
        env=os.environ | environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def mark_slow_except(cases, *quick_cases):
    """Return `cases` for `parametrize`, with all but `quick_cases` marked as slow."""
    assert all(case in cases for case in quick_cases), f"{quick_cases} is not a subset of {cases}"
    return [
        case if case in quick_cases else pytest.param(case, marks=pytest.mark.slow)
        for case in cases
    ]
