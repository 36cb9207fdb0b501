"""Tests of `ppcrs.datasets.load` on bundled data sets and on the files in `PPCRS_DATA`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from ppcrs.datasets import load, names


@pytest.mark.parametrize("name", ["digits", "wine", "iris", "breast_cancer"])
def test_bundled_dataset_has_deterministic_stratified_80_20_split(name, monkeypatch):
    monkeypatch.delenv("PPCRS_DATA", raising=False)
    (X, y), (X_train, _), (X_test, y_test) = load(name), load(name, "train"), load(name, "test")
    assert sorted(X.tolist()) == sorted(X_train.tolist() + X_test.tolist())
    assert np.abs(np.bincount(y_test) - np.bincount(y) / 5).max() <= 1
    assert_array_equal(load(name, "test")[0], X_test)


def test_local_dataset_files_load_with_published_split(data_directory):
    for path in data_directory.glob("*.csv.gz"):
        name, frame = path.name.removesuffix(".csv.gz"), pd.read_csv(path)
        assert name in names()
        split = "test" if "split" in frame else None
        frame = frame[frame.pop("split") == "test"] if split else frame
        X, y = load(name, split)
        assert np.allclose(X, frame.drop(columns="label"))
        assert name == "wine" or y.tolist() == frame["label"].tolist()


def test_load_rejects_unknown_name_and_split():
    with pytest.raises(ValueError, match=r"one of .*'digits'.*not 'mnist'"):
        load("mnist")
    with pytest.raises(ValueError, match="split must be"):
        load("iris", "validation")
