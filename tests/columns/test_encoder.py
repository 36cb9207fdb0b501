"""Tests of column type inference, of `ColumnEncoder`, and of models that take raw columns."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import ppcrs
from ppcrs import ColumnEncoder
from tests.helpers import CLASSIFIERS, make_mixed_frame, run_python


def test_column_encoder_matches_sklearn_imputer_and_one_hot_encoder():
    (X, _), (queries, _) = make_mixed_frame(), make_mixed_frame(seed=1)
    queries.loc[:5, ["colour", "count"]] = "unseen", np.nan
    encoder = ColumnEncoder().fit(X)
    one_hot = OneHotEncoder(categories=[encoder.categories_[1]], handle_unknown="ignore")
    median_imputer = SimpleImputer(strategy="median")
    reference_transformer = make_column_transformer(
        (median_imputer, ["size"]),
        (one_hot, ["colour"]),
        (median_imputer, ["count"]),
        sparse_threshold=0,
    )
    expected = reference_transformer.fit(X.fillna({"colour": ""})).transform(
        queries.fillna({"colour": ""})
    )
    assert_allclose(encoder.transform(queries), expected, rtol=1e-6)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_saved_pipeline_predicts_on_raw_columns(name, tmp_path):
    (X, y), (queries, _) = make_mixed_frame(), make_mixed_frame(seed=1)
    pipeline = make_pipeline(ColumnEncoder(), StandardScaler(), CLASSIFIERS[name]()).fit(X, y)
    ppcrs.save(pipeline, tmp_path / "m")
    assert_array_equal(
        ppcrs.load(tmp_path / "m").predict_proba(queries), pipeline.predict_proba(queries)
    )


@pytest.fixture(scope="module")
def compact_classifier():
    return ppcrs.CompactClassifier(600, random_state=0).fit(*make_mixed_frame())


def test_compact_classifier_fits_text_columns_within_max_bytes(compact_classifier):
    X, y = make_mixed_frame(seed=1)
    assert compact_classifier.model_.nbytes <= 600
    assert compact_classifier.score(X, y) > 0.9
    assert_array_equal(
        pickle.loads(pickle.dumps(compact_classifier)).predict(X), compact_classifier.predict(X)
    )
    assert compact_classifier.__sklearn_tags__().input_tags.allow_nan
    with pytest.raises(ValueError, match="same order"):
        compact_classifier.predict(X[X.columns[::-1]])


CONVERTERS = {
    "reordered": lambda X: X[X.columns[::-1]].assign(extra="x"),
    "categorical": lambda X: X.astype({"colour": "category"}),
    "nullable": lambda X: X.convert_dtypes(),
    "polars": pl.from_pandas,
    "polars categorical": lambda X: pl.from_pandas(X).cast({"colour": pl.Categorical}),
    "objects": lambda X: X.to_numpy(),
    "lists": lambda X: X.to_numpy(na_value=None).tolist(),
    "unnormalized unicode": lambda X: X.replace(
        {"light blue": "light\u00a0 blue", "grün": "gru\u0308n"}
    ),
    "all text": lambda X: X.map(" {} ".format).mask(X.isna(), " ? "),
}


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
@pytest.mark.parametrize("n_rows", [1, 200])
def test_every_input_container_gives_same_probabilities(compact_classifier, convert, n_rows):
    X = make_mixed_frame(seed=1)[0][:n_rows]
    assert_array_equal(
        compact_classifier.model_.predict_proba(convert(X)), compact_classifier.predict_proba(X)
    )


@pytest.mark.slow
def test_column_without_missing_training_values_is_imputed_with_median():
    X, y = ppcrs.datasets.load("iris")
    model = ppcrs.CompactClassifier(random_state=0).fit(X + 1e9, y).model_
    is_missing = np.random.default_rng(0).random(X.shape) < 0.3
    X_missing, X_imputed = (
        np.where(is_missing, fill_value, X + 1e9)
        for fill_value in (np.nan, np.median(X + 1e9, axis=0))
    )
    assert_array_equal(model.predict_proba(X_missing), model.predict_proba(X_imputed))
    X_missing[7, 3] = np.inf
    with pytest.raises(ValueError, match="infinity at row 7, column 3"):
        model.predict(X_missing)


def test_categories_are_limited_by_max_categories_and_matched_by_value():
    column = pd.Categorical([30] * 5 + [10] * 4 + list(range(100, 104)) * 2)
    encoder = ColumnEncoder(2).fit(pd.DataFrame({0: column}))
    assert encoder.transform(np.array([[10.0], [30], [100], [0]])).tolist() == [
        [0, 1],
        [1, 0],
        [0, 0],
        [0, 0],
    ]


def test_predicting_on_text_imports_no_pandas_scipy_or_sklearn(compact_classifier, tmp_path):
    compact_classifier.save(tmp_path / "m")
    code = """
        import sys, ppcrs
        print(*ppcrs.load(sys.argv[1]).predict([[None, "red", "?"]]))
        assert not {"pandas", "scipy", "sklearn"} & set(sys.modules)
    """
    assert (
        run_python(code, tmp_path / "m")
        == compact_classifier.model_.predict([[None, "red", None]])[0]
    )


def test_non_numeric_value_in_numeric_column_fails_fit_predict_and_compare(compact_classifier):
    X, y = make_mixed_frame()
    X = X.astype({"size": object})
    X.loc[17, "size"] = "big"
    for call in (
        lambda: ppcrs.CompactClassifier().fit(X, y),
        lambda: compact_classifier.predict(X),
        lambda: ppcrs.compare(X, y),
    ):
        with pytest.raises(ValueError, match="row 17, column 'size': 'big' is not a finite number"):
            call()


def make_csv(column, name="a"):
    """Return a CSV with `column` under the heading `name`, a constant column "b", and a label."""
    return pd.DataFrame({name: column, "b": 0.5, "label": np.arange(len(column)) % 2}).to_csv(
        index=False
    )


@pytest.mark.parametrize(
    "fields",
    [
        ["2", "3", "4", "5more"] * 5,
        ["x", "y", "7"],
        ["none", "some"],
        [*"1234567", "9"] * 5 + [f"A/{n}" for n in range(12)],
    ],
)
def test_column_with_non_numeric_values_is_categorical(read_from_text, fields):
    assert read_from_text(make_csv(fields))[0]["a"].tolist() == fields


RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("a", [*range(1, 80), 7]),
        ("id", [*range(1, 40), None]),
        ("a", range(1, 41)),
        ("a", RNG.permutation(200)[:160]),
        ("a", np.sort(RNG.permutation(200)[:40])),
        ("a", [f"P-{number}" for number in range(40)]),
        *[(name, [907, 15, 333]) for name in ("ID", "patient_id", "PassengerId", "")],
    ],
)
def test_row_id_column_is_dropped_with_warning(read_from_text, name, column):
    with pytest.warns(UserWarning, match="looks like a row id"):
        assert list(read_from_text(make_csv(column, name))[0]) == ["b"]


def test_integer_id_in_first_column_of_one_row_table_is_dropped(read_from_text):
    # One row has no differences between consecutive ids, so their minimum is undefined.
    with pytest.warns(UserWarning, match="column 'id', which looks like a row id"):
        X, y = read_from_text("id,a,label\n7,0.5,x\n")
    assert (X.to_dict("list"), y.tolist()) == ({"a": [0.5]}, ["x"])
    with pytest.warns(UserWarning, match="column 'id', which looks like a row id"):
        features = ColumnEncoder().fit_transform(pd.DataFrame({"id": [7], "a": [0.5]}))
    assert features.tolist() == [[0.5]]


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("a", RNG.permutation(10**6)[:100]),
        ("a", np.sort(RNG.permutation(10**6)[:100])),
        ("a", np.arange(40) + 0.5),
        ("a", range(8)),
        ("a", range(100, 300, 5)),
        ("lipid", [907, 15, 333]),
        ("shop_id", [1, 2, 3] * 9),
    ],
)
def test_measurement_column_is_not_detected_as_row_id(read_from_text, name, column):
    assert list(read_from_text(make_csv(column, name))[0]) == [name, "b"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the compact model")
def test_compact_classifier_ignores_row_id_column_of_frame():
    X = pd.DataFrame({"n": range(200), "noise": RNG.random(200)})
    with pytest.warns(UserWarning, match="column 'n', which looks like a row id"):
        classifier = ppcrs.CompactClassifier(random_state=0).fit(X, X["n"] < 100)
    assert_array_equal(classifier.predict_proba(X), classifier.predict_proba(X.assign(n=-1)))


def test_unlabeled_rows_are_dropped_with_warning(read_from_text):
    with pytest.warns(UserWarning, match="left out 2 rows with no label"):
        X, y = read_from_text("a,label\n1,x\n2,\n3,NA\n4,?\n5,x\n")
    assert (X["a"].tolist(), y.tolist()) == ([1, 3, 5], ["x", "NA", "x"])


@pytest.mark.slow
def test_compare_fits_column_encoder_on_training_rows_of_each_fold(monkeypatch):
    (X, y), original_fit, row_counts = make_mixed_frame(), ColumnEncoder._fit, set()

    def record_row_count(self, X, y, rows):
        row_counts.add(len(X if rows is None else rows))
        return original_fit(self, X, y, rows)

    monkeypatch.setattr(ColumnEncoder, "_fit", record_row_count)
    comparison = ppcrs.compare(X, y, ["knn", "wilson+hart", "compact"], cv=2, n_jobs=1)
    # Duplicate rows are grouped, so the two folds differ in size. The counts of at most 90 come
    # from the inner folds of `CompactClassifier`.
    assert {count for count in row_counts if count > 90} == {99, 101}
    assert comparison.table["accuracy"].min() > 80
    assert comparison.command.startswith("ppcrs fit DATA --method")


def test_keep_parameter_overrides_row_id_detection(read_from_text):
    assert list(read_from_text(make_csv(range(1980, 2020), "year"), keep="year")[0]) == [
        "year",
        "b",
    ]


def test_category_lookup_normalizes_numbers_and_letter_case():
    encoder = ColumnEncoder().fit(
        pd.DataFrame({0: pd.Categorical(["07", "TRUE ", "x", "-ve", "2"])})
    )
    rows = pd.DataFrame({0: [7, "true", "X", "'-ve", 2.0, "3"]})
    assert_array_equal(encoder.transform(rows), np.eye(6, 5))
