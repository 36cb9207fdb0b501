"""The ten tables, as raw columns, and their train-test splits."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold, train_test_split

import ppcrs
from benches.accuracy_bytes.split import TrainTestSplit

# For each table in the `tables` directory of `PPCRS_DATA`: its label, and its training file
# followed by its test file if it has one. The other tables are named data sets.
_FILES_BY_NAME = {
    "adult": ("target", "adult_train.csv.gz", "adult_test.csv.gz"),
    "telco": ("Churn", "telco.csv.gz"),
    "credit_g": ("class", "credit_g.arff.gz"),
    "cylinder_bands": ("band_type", "cylinder_bands.arff.gz"),
}
DATASET_NAMES = (*_FILES_BY_NAME, "magic", "thyroid", "phoneme", "diabetes", "connect4", "satimage")
# A smaller table is cross-validated, because one test set would be too noisy.
_MIN_HOLDOUT_TABLE_ROWS = 2000


def load_splits(name: str) -> list[TrainTestSplit]:
    """Return five stratified folds of a small table, or else its published or an 80/20 split."""
    frames, labels = zip(*_read_parts(name), strict=True)
    X: pd.DataFrame = pd.concat(frames, ignore_index=True)
    # `concat` loses the categorical type of a column whose parts have different categories.
    X = X.astype(dict.fromkeys(frames[0].select_dtypes("category"), "category"))
    # The test labels of adult end in a full stop.
    y = pd.factorize(np.char.rstrip(np.concatenate(labels).astype(str), "."), sort=True)[0]
    row_indices = np.arange(len(y))
    if len(y) < _MIN_HOLDOUT_TABLE_ROWS:
        splits = list(StratifiedKFold(5, shuffle=True, random_state=0).split(X, y))
    elif len(frames) == 2:
        splits = [np.split(row_indices, [len(frames[0])])]
    else:
        splits = [train_test_split(row_indices, test_size=0.2, stratify=y, random_state=0)]
    return [
        TrainTestSplit(X.take(train), y[train], X.take(test), y[test]) for train, test in splits
    ]


def _read_parts(name: str) -> list[tuple[pd.DataFrame, Any]]:
    """Return the features and labels of the training and test rows, or of all rows as one part."""
    if name not in _FILES_BY_NAME:
        return [ppcrs.datasets.load(name, split, as_frame=True) for split in ("train", "test")]
    label, *file_names = _FILES_BY_NAME[name]
    directory = Path(os.environ.get("PPCRS_DATA", ""), "tables")
    # The reader warns of the id columns that it drops.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return [ppcrs.datasets.read_table(directory / file, label=label) for file in file_names]
