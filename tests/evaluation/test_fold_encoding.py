"""Target encoding is fitted inside each training fold, so that test labels do not leak."""

import numpy as np
import pandas as pd
import pytest

import ppcrs
from ppcrs import ColumnEncoder, CompactClassifier


def make_table(copy_count):
    """Return `copy_count` copies of 1500 rows. The label is random in 290 of the 300 shops."""
    rng = np.random.default_rng(0)
    shops = np.r_[np.arange(1200) % 290, 290 + np.arange(300) % 10]
    y = np.where(shops < 290, rng.integers(2, size=1500), shops % 2)
    X = pd.DataFrame({"shop": [f"shop{shop}" for shop in shops], "x": rng.normal(size=1500)})
    return pd.concat([X] * copy_count), np.tile(y, copy_count)


# Without leakage, a classifier gets at best half of the 1200 random labels and the 300 other labels
# right. The margin is three standard errors.
MAX_ACCURACY = 0.6 + 3 * 0.013


@pytest.mark.slow
@pytest.mark.parametrize("copy_count", [1, 3])
def test_compact_search_does_not_leak_labels_through_target_encoding(copy_count):
    X, y = make_table(copy_count)
    leaked_predictions = ColumnEncoder().fit(X, y).transform(X)[:, 0] > 0.5
    assert (leaked_predictions == (y == y[0])).mean() > 0.7
    classifier = CompactClassifier(4096, random_state=0).fit(X, y)
    assert classifier.encoder_.uses_labels_
    assert 0.55 < classifier.search_results_.score.max() < MAX_ACCURACY


@pytest.mark.slow
@pytest.mark.parametrize("copy_count", [1, 3])
def test_compare_does_not_leak_labels_through_target_encoding(copy_count):
    accuracies = ppcrs.compare(*make_table(copy_count), ["knn", "learned"], n_jobs=1).table.accuracy
    assert accuracies.between(55, 100 * MAX_ACCURACY).all()


def test_split_encoding_is_independent_of_test_labels():
    X, y = make_table(1)
    train_indices, test_indices = np.arange(0, 1500, 2), np.arange(1, 1500, 2)
    y_flipped = y ^ np.isin(np.arange(1500), test_indices)
    expected, actual = (
        ColumnEncoder()._encode_split(X, labels, train_indices, test_indices)
        for labels in (y, y_flipped)
    )
    for expected_part, actual_part in zip(expected, actual, strict=True):
        np.testing.assert_array_equal(actual_part, expected_part)
