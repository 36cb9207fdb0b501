"""All classifiers accept the same forms of `X` and `y`, and reject the same invalid input."""

from datetime import date
from decimal import Decimal
from enum import Enum

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import ppcrs
from tests.helpers import CLASSIFIERS, make_blobs

pytestmark = pytest.mark.parametrize("make_classifier", CLASSIFIERS.values(), ids=CLASSIFIERS)


def make_read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def make_unaligned(X):
    records = np.zeros(len(X), [("tag", "u1"), ("row", "f8", X.shape[1])])
    records["row"] = X
    return records["row"]


DTYPES = ["f2", "f4", "g", ">f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "O"]
TABLE_CONVERSIONS = {dtype: lambda X, dtype=dtype: X.astype(dtype) for dtype in DTYPES} | {
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": make_read_only,
    "unaligned": make_unaligned,
    "lists": np.ndarray.tolist,
    "unmasked": np.ma.array,
    "pandas": pd.DataFrame,
    "pandas, mixed": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "f4", 2: "category"}),
    "polars": lambda X: pl.DataFrame(X).cast({"column_0": pl.Int8}),
}


@pytest.mark.parametrize("convert", TABLE_CONVERSIONS.values(), ids=TABLE_CONVERSIONS)
def test_probabilities_do_not_depend_on_dtype_layout_or_container_of_table(
    make_classifier, convert
):
    (X, y), (queries, _) = make_blobs(), make_blobs(seed=1)
    expected = make_classifier().fit(X, y).predict_proba(queries)
    classifier = make_classifier().fit(convert(X), y)
    assert_array_equal(classifier.predict_proba(convert(queries)), expected)
    assert_array_equal(classifier.model_.predict_proba(convert(queries)), expected)


def test_boolean_features_are_treated_as_zero_and_one(make_classifier):
    X, y = make_blobs()
    expected = make_classifier().fit(1.0 * (X > 3), y).predict(1.0 * (X > 2))
    assert_array_equal(make_classifier().fit(X > 3, y).predict(X > 2), expected)


CLASS_ARRAYS = [
    np.array([7, -1, 3], "i1"),
    np.array([2**64 - 1, 0, 2**64 - 2], "u8"),
    np.array([0.1, 2.0, -1.5], "f4"),
    np.array(["007", "", "é\n,"]),
    np.array([b"\xff", b"a", b"bc"]),
    np.array(["2020-01-03", "1999-12-31", "2020-01-01"], "M8[D]"),
    np.array([3, 1, 2], "m8[s]"),
    np.array(["NA", "nan", "None"], object),
    np.array([10**30, 2, 1], object),
    np.array([Decimal("1.10"), Decimal(0), Decimal(5)]),
    np.array([date(2020, 1, day) for day in (3, 1, 2)]),
]


@pytest.mark.parametrize(
    "classes", CLASS_ARRAYS, ids=lambda classes: f"{classes.dtype}-{classes[0]}"
)
def test_label_dtype_is_preserved_and_does_not_affect_predictions(make_classifier, classes):
    (X, y), (queries, _) = make_blobs(), make_blobs(seed=1)
    reference, classifier = make_classifier().fit(X, y), make_classifier().fit(X, classes[y])
    for model in (classifier, ppcrs.Model.from_bytes(classifier.model_.to_bytes())):
        assert_array_equal(model.predict(queries), classes[reference.predict(queries)], strict=True)
        assert_array_equal(
            model.predict_proba(queries), reference.predict_proba(queries)[:, classes.argsort()]
        )


@pytest.mark.parametrize(
    "container", [list, pd.Series, pd.Categorical, pl.Series, lambda y: pd.array(y)]
)
@pytest.mark.parametrize("classes", [["b", "a"], [5, 4], [True, False]], ids=str)
def test_label_type_is_preserved_for_any_container(make_classifier, container, classes):
    y = classes[:1] * 5 + classes[1:] * 5
    actual = make_classifier().fit([[0]] * 5 + [[9]] * 5, container(y)).predict([[0], [9]]).tolist()
    assert [(label, type(label)) for label in actual] == [(label, type(label)) for label in classes]


def test_enum_labels_are_predicted_as_their_values(make_classifier):
    size_enum = Enum("Size", ["SMALL", "LARGE"], type=int)
    y = np.array([size_enum.SMALL, size_enum.LARGE], object).repeat(5)
    classifier = make_classifier().fit([[0]] * 5 + [[9]] * 5, y)
    assert classifier.predict([[9]]).tolist() == [size_enum.LARGE]


def test_single_class_is_predicted_with_probability_one(make_classifier):
    classifier = make_classifier().fit(make_blobs()[0], ["only"] * 300)
    assert classifier.predict(np.ones((1, 5))).tolist() == ["only"]
    assert classifier.predict_proba(np.ones((1, 5))).tolist() == [[1.0]]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, np.nan, 1], "NaN, infinity or no label at row 1"),
        (["a", "b", None], "no label at row 2"),
        (["a", np.nan, "b"], "no label at row 1"),
        (pd.array(["a", pd.NA, "b"]), "no label at row 1"),
        ([1, "a", "b"], "y holds 'int', 'str'"),
        ([True, 2, 3], "y holds 'bool', 'int'"),
        ([0.1, 0.2, 0.3], "continuous"),
        (pd.Series(pd.to_datetime([0, 1, 2], utc=True)), "cannot keep nanoseconds"),
        ([0, 1], "X has 3 rows, but y has 2 labels"),
        ([[0, 1]] * 3, "1d array"),
    ],
)
def test_fit_rejects_invalid_labels(make_classifier, y, message):
    with pytest.raises(ValueError, match=message):
        make_classifier().fit([[0], [1], [2]], y)


@pytest.mark.filterwarnings("ignore:The 'generic' unit:DeprecationWarning")
def test_fit_rejects_timedelta_labels_without_unit(make_classifier):
    with pytest.raises(ValueError, match="without a unit"):
        make_classifier().fit([[0], [1]], np.array([0, 1], "m8"))


@pytest.mark.parametrize(
    ("X", "error_class", "message"),
    [
        ([[0, 1], [2, np.nan]], ValueError, "NaN at row 1, column 1"),
        ([[0, 1], [-np.inf, np.nan]], ValueError, "-infinity at row 1, column 0"),
        ([[0, None], [2, 3]], ValueError, "NaN at row 0, column 1"),
        (np.ma.masked_equal([[0, 1], [2, 3]], 2), ValueError, "NaN at row 1, column 0"),
        (pd.DataFrame([[0, 1], [pd.NA, 2]], dtype="Int8"), ValueError, "NaN at row 1, column 0"),
        ([[0, 1], [2, "x"]], ValueError, "row 1, column 1"),
        (pd.DataFrame([[0.5, date(2020, 1, 1)]] * 2), ValueError, "row 0, column 1"),
        (np.zeros((0, 2)), ValueError, "X is empty"),
        ("plants.csv", ValueError, "not a path: read it with"),
        (np.zeros(2), ValueError, "Expected a 2D array"),
        ([[0, 1], [2]], ValueError, "same length"),
        (np.zeros((2, 2), complex), ValueError, "Complex"),
        (np.zeros((2, 2), "M8[D]"), ValueError, "real numbers"),
        (sparse.csr_array(np.eye(2)), TypeError, "Sparse input is not supported"),
    ],
)
def test_invalid_table_is_rejected_with_location_and_fitted_model_is_unchanged(
    make_classifier, X, error_class, message
):
    classifier = make_classifier().fit(*make_blobs(n_features=2))
    original_model = classifier.model_
    for func in (
        lambda X: classifier.fit(X, [0, 1]),
        classifier.predict,
        original_model.predict_proba,
    ):
        with pytest.raises(error_class, match=message):
            func(X)
    assert (classifier.model_, classifier.n_features_in_) == (original_model, 2)


def test_error_reports_first_invalid_value_of_large_batch(make_classifier):
    X, y = make_blobs(20_000)
    frame = pd.DataFrame(X, columns=list("abcde"))
    classifier = make_classifier().fit(frame[:500], y[:500])
    frame.iloc[12_345:, 3] = np.inf
    for func in (classifier.predict, lambda frame: make_classifier().fit(frame, y)):
        with pytest.raises(ValueError, match='infinity at row 12345, column "d"'):
            func(frame)


def test_predict_rejects_wrong_feature_count(make_classifier):
    classifier = make_classifier().fit(*make_blobs())
    for model in (classifier, classifier.model_):
        with pytest.raises(ValueError, match=r"X has 4 features, but .* expecting 5"):
            model.predict(np.zeros((1, 4)))


@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame])
def test_model_matches_reordered_columns_by_name_but_estimator_rejects_them(
    make_classifier, frame_class
):
    classifier = make_classifier().fit(
        frame_class({"u": [0, 9] * 5, "v": [9, 0] * 5}), list("ab") * 5
    )
    model = ppcrs.Model.from_bytes(classifier.model_.to_bytes())
    assert model.feature_names_in_.tolist() == ["u", "v"]
    swapped = frame_class({"v": [9, 0], "note": ["x", "y"], "u": [0, 9]})
    assert model.predict(swapped).tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="feature names should match"):
        classifier.predict(swapped[["v", "u"]])
    with pytest.raises(ValueError, match="lacks columns that the model needs: 'u'"):
        model.predict(swapped[["v", "note"]])


def test_duplicate_column_names_are_rejected(make_classifier):
    frame = pd.DataFrame(np.eye(10, 3), columns=["u", "v", "u"])
    with pytest.raises(ValueError, match="more than one column named 'u'"):
        make_classifier().fit(frame, [0, 1] * 5)
    with pytest.raises(ValueError, match="more than one column named 'u'"):
        make_classifier().fit(frame.iloc[:, :2], [0, 1] * 5).model_.predict(frame)


def test_fitted_model_does_not_alias_training_data(make_classifier):
    X, y = make_blobs()
    classifier, queries = make_classifier().fit(X, y), X.copy()
    expected = classifier.predict(queries)
    X[:], y[:] = 0, 9
    assert_array_equal(classifier.predict(queries), expected)
