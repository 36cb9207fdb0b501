"""The fast paths for a single row give the same results as the paths for a batch."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from ppcrs import (
    ColumnEncoder,
    DissimilarityClassifier,
    KNeighborsClassifier,
    LearnedPrototypeClassifier,
)
from ppcrs.condensing import Chen
from tests.helpers import make_blobs, make_mixed_frame


def apply_row_by_row(func, X):
    return np.concatenate([func(X[index : index + 1]) for index in range(len(X))])


@pytest.mark.parametrize(
    "dtypes",
    [
        ["f8", "i8", "f4"],
        ["f4", "i2", "u1"],
        ["u8", "i8", "i8"],
        ["bool", "Int64", "category"],
        ["f2", "f2", "i1"],
    ],
)
def test_single_row_matches_batch_for_frame_of_mixed_dtypes(dtypes):
    X, y = make_blobs(60, 3, 3)
    frame = pd.DataFrame(X, columns=list("abc")).astype(dict(zip("abc", dtypes, strict=True)))
    classifier = KNeighborsClassifier(weights="distance").fit(frame[20:], y[20:])
    for method in (classifier.predict_proba, classifier.model_.predict):
        assert_array_equal(apply_row_by_row(method, frame[:20]), method(frame[:20]))


@pytest.mark.parametrize(
    "convert_frame", [lambda X: X, pl.from_pandas, lambda X: X.astype({"colour": "category"})]
)
def test_single_row_matches_batch_for_text_and_missing_values(convert_frame):
    (X, _), (queries, _) = make_mixed_frame(), make_mixed_frame(seed=1)
    known_category = X["colour"].dropna().iloc[0]
    queries.loc[:3, "colour"] = ["unseen", known_category.upper(), f" {known_category} ", "?"]
    queries = convert_frame(queries[:40])
    transform = ColumnEncoder().fit(X).transform
    assert_array_equal(apply_row_by_row(transform, queries), transform(queries))


@pytest.mark.parametrize("value", [np.inf, "twelve", date(2020, 1, 1)])
def test_invalid_value_in_single_row_is_reported_with_location(value):
    X, _ = make_mixed_frame()
    with pytest.raises(ValueError, match="row 0, column 'size'"):
        ColumnEncoder().fit(X).transform(X[:1].assign(size=value))


@pytest.mark.parametrize("n_components", [None, 3, 21])
@pytest.mark.parametrize(("n_classes", "n_prototypes"), [(2, 2), (3, 50), (40, 41)])
def test_single_row_probabilities_of_learned_prototypes_equal_batch_exactly(
    n_classes, n_prototypes, n_components
):
    X, y = make_blobs(400, 23, n_classes)
    classifier = LearnedPrototypeClassifier(
        n_prototypes, n_components=n_components, max_iter=30, random_state=0
    ).fit(X, y)
    queries = X[:30] + np.random.default_rng(0).standard_cauchy((30, 23))
    assert_array_equal(
        apply_row_by_row(classifier.predict_proba, queries), classifier.predict_proba(queries)
    )


@pytest.mark.parametrize("discriminant", ["fld", "nlc", "nqc"])
@pytest.mark.parametrize("n_prototypes", [3, 16, 37])
def test_single_row_probabilities_of_discriminant_equal_batch_exactly(n_prototypes, discriminant):
    X, y = make_blobs(200, 5, 3)
    classifier = DissimilarityClassifier([Chen(n_prototypes)], discriminant=discriminant).fit(X, y)
    queries = X[:20] + np.random.default_rng(0).normal(size=(20, 5))
    assert_array_equal(
        apply_row_by_row(classifier.predict_proba, queries), classifier.predict_proba(queries)
    )
