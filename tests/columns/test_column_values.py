"""Tests of currency amounts, percentages, booleans and missing values in columns."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

import ppcrs
from ppcrs import ColumnEncoder
from tests.helpers import fit_saved_model, make_blobs, make_mixed_frame, read_predictions

AMOUNTS = np.random.default_rng(0).integers(-50_000, 500_000, size=200) / 100
IS_TRUE = np.random.default_rng(0).random(200) < 0.4


def make_table(fields, labels=AMOUNTS > 2000):
    """Return a frame with `fields` in column "a", noise in "x", and boolean `labels` as text."""
    noise = np.random.default_rng(1).normal(size=len(labels)).round(2)
    return pd.DataFrame({"a": fields, "x": noise, "label": np.where(labels, "go", "stop")})


def swap_separators(text):
    return text.translate(str.maketrans(".,", ",."))


CURRENCY_FORMATTERS = {
    "symbol": lambda value: f"${value:,.2f}",
    "sign first": lambda value: f"{'-' * (value < 0)}£{abs(value):.2f}",
    "accounting": lambda value: f"(${-value:,.2f})" if value < 0 else f" $ {value:,.2f} ",
    "code": lambda value: f"USD {value}",
    "code last": lambda value: f"{value} SEK",
    "decimal comma": lambda value: swap_separators(f"{value:,.2f}\u00a0€"),
}


@pytest.mark.parametrize("format_field", CURRENCY_FORMATTERS.values(), ids=CURRENCY_FORMATTERS)
def test_currency_amounts_are_numeric_in_read_table_model_and_cli(
    read_from_text, run_cli, format_field
):
    table, numeric_table = (
        make_table(list(map(format_field, AMOUNTS.tolist()))),
        make_table(AMOUNTS),
    )
    X, y = read_from_text(table.to_csv(index=False), name="money.csv")
    assert_array_equal(X["a"], AMOUNTS)
    for X_train in X, table[["a", "x"]], numeric_table[["a", "x"]]:
        model = fit_saved_model(X_train, y)
        expected = model.predict_proba(numeric_table)
        assert_array_equal(model.predict_proba(table), expected)
        assert_array_equal(model.predict_proba(table[:1]), expected[:1])
        model.save("model")
        actual = read_predictions(run_cli("predict model money.csv --proba"))
        assert_array_equal(actual.iloc[:, 1:], expected)


def test_percentage_is_parsed_as_fraction_and_not_mixed_with_unitless_numbers(read_from_text):
    percentages = np.arange(200) % 97
    table = make_table([f"{value}%" for value in percentages], percentages > 50)
    X, y = read_from_text(table.to_csv(index=False))
    assert_array_equal(X["a"], percentages / 100)
    model, unitless_table = fit_saved_model(X, y), table.assign(a=percentages)
    for queries in table, X.astype(str):
        assert_array_equal(model.predict_proba(queries), model.predict_proba(X))
    for queries in unitless_table.astype(str), unitless_table, unitless_table[47:48], [[47, 0]] * 2:
        with pytest.raises(ValueError, match="is not a percentage"):
            model.predict(queries)
    with pytest.raises(ValueError, match="'0%' is not a finite number"):
        fit_saved_model(unitless_table[["a", "x"]], y).predict(table)


@pytest.mark.parametrize("inconsistent_field", ["€5", "5%", "7"])
def test_amount_column_rejects_other_units_but_accepts_unitless_number(
    read_from_text, inconsistent_field
):
    fields = [f"${value}" for value in AMOUNTS]
    model = fit_saved_model(*read_from_text(make_table(fields).to_csv(index=False)))
    fields[5] = inconsistent_field
    if inconsistent_field == "7":
        assert read_from_text(make_table(fields).to_csv(index=False))[0]["a"][5] == 7
        return
    with pytest.raises(ValueError, match=rf"row 6 .*'{inconsistent_field}' is not an amount in \$"):
        read_from_text(make_table(fields).to_csv(index=False))
    with pytest.raises(ValueError, match=r"row 0, column 0: .* is not an amount in \$"):
        model.predict([[inconsistent_field, 0]])


def test_ambiguous_separator_in_amount_requires_decimal_parameter(read_from_text):
    assert read_from_text('a,label\n"$1,234",x\n$5,y\n')[0]["a"].tolist() == [1234, 5]
    with pytest.raises(ValueError, match="the decimal parameter"):
        read_from_text("a;label\n1.234 €;x\n5 €;y\n")
    assert read_from_text("a;label\n1.234 €;x\n5 €;y\n", decimal=",")[0]["a"].tolist() == [1234, 5]


@pytest.mark.parametrize("training_format", ["{}", "€{}", "{},50 €"])
def test_single_separator_before_three_digits_in_amount_is_thousands_separator(training_format):
    values = np.arange(100, 9000, 50)
    table = make_table(list(map(training_format.format, values)), values > 4000)
    model = fit_saved_model(table[["a", "x"]], table["label"])
    expected = model.predict_proba(table.assign(a=values))
    for fields in (
        [f"€{value:,}" for value in values],
        [swap_separators(f"{value:,} €") for value in values],
    ):
        assert_array_equal(model.predict_proba(table.assign(a=fields)), expected)
        assert_array_equal(model.predict_proba(table.assign(a=fields)[-1:]), expected[-1:])


def test_amount_with_three_decimal_digits_requires_unambiguous_context(read_from_text):
    for rows in "R$ 1.250,x\nR$ 950,y\n", "1.250 kr,x\n950 kr,y\n":
        with pytest.raises(ValueError, match="the decimal parameter"):
            read_from_text("a,label\n" + rows)
    X, y = read_from_text("a,label\n$3.459,x\n$2.999,y\n")
    assert X["a"].tolist() == [3.459, 2.999]
    assert fit_saved_model(X, y).predict([["$3.000"], ["$3.400"]]).tolist() == ["y", "x"]
    assert read_from_text("a;b;label\n$950;1,5;x\n$1,250;2,5;y\n")[0]["a"].tolist() == [950, 1250]


def test_zero_without_unit_is_accepted_in_amount_and_percentage_columns(read_from_text):
    X, _ = read_from_text("price,discount,label\n0,5%,x\n$0.99,0,y\n")
    assert X.to_numpy().tolist() == [[0, 0.05], [0.99, 0]]


@pytest.mark.parametrize("prefix", ["shop", "PHP", "ABC "])
def test_alphanumeric_codes_are_categorical(prefix):
    fields = [f"{prefix}{number}" for number in range(20)]
    assert ColumnEncoder().fit([[field] for field in fields * 2]).categories_ == {0: fields}


BOOLEAN_SPELLINGS = [("no", "yes"), ("N", "Y"), ("FALSE", "TRUE"), (0, 1), (False, True), "ft"]


@pytest.mark.parametrize("training_spelling", BOOLEAN_SPELLINGS, ids=str)
@pytest.mark.parametrize("query_spelling", BOOLEAN_SPELLINGS, ids=str)
def test_boolean_column_accepts_any_spelling_at_prediction(
    run_cli, training_spelling, query_spelling
):
    train, test = (
        make_table([spelling[flag] for flag in IS_TRUE.tolist()], IS_TRUE)
        for spelling in (training_spelling, query_spelling)
    )
    encoder = ColumnEncoder().fit(train[["a"]])
    assert_array_equal(encoder.transform(test[["a"]]), IS_TRUE[:, None])
    assert_array_equal(encoder.transform(test[["a"]][:1]), IS_TRUE[:1, None])
    fit_saved_model(train[["a", "x"]], train["label"]).save("model")
    test.to_csv("test.csv", index=False)
    assert "accuracy 100.00%" in run_cli("predict model test.csv").err


def test_mixed_boolean_spellings_are_merged():
    rows = [[field] for field in ["yes", "Y", "true", "1", "no", "N", "0", "yes", "no"]]
    assert ColumnEncoder().fit_transform(rows)[:, 0].tolist() == [1, 1, 1, 1, 0, 0, 0, 1, 0]


def test_letter_among_non_boolean_categories_is_not_boolean():
    encoder = ColumnEncoder().fit([[direction] for direction in "NESW"])
    assert not encoder.transform([["false"]]).any()


@pytest.mark.parametrize("missing_fraction", [0.05, pytest.param(0.5, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("checkbox", marks=pytest.mark.slow),
        pytest.param("constant", marks=pytest.mark.slow),
        "measurement",
        pytest.param("date", marks=pytest.mark.slow),
    ],
)
def test_informative_missing_values_are_learned(run_cli, kind, missing_fraction):
    for name, seed in ("train", 0), ("test", 1):
        rng = np.random.default_rng(seed)
        is_missing, values = rng.random(500) < missing_fraction, rng.integers(300, size=500)
        dates = np.datetime64("2024-01-01") + values.astype("m8[D]")
        fields = {"checkbox": 1, "constant": 7, "measurement": values / 10, "date": dates}[kind]
        table = make_table(fields, is_missing)
        table.assign(a=table["a"].mask(is_missing)).to_csv(f"{name}.csv", index=False)
    run_cli("fit train.csv --no-holdout -o model")
    predictions = read_predictions(run_cli("predict model test.csv"))["prediction"]
    assert (predictions == table["label"]).mean() >= 0.99


def test_checkbox_column_encodes_missing_value_as_false():
    encoder = ColumnEncoder().fit([[1], [None], [1]])
    assert encoder.transform([[None], [0], [1]]).tolist() == [[0], [0], [1]]


def test_uninformative_missing_values_add_no_indicator_feature():
    X, y = make_blobs(1000)
    X[np.random.default_rng(1).random(X.shape) < 0.05] = np.nan
    assert ColumnEncoder().fit_transform(X, y).shape == X.shape


@pytest.mark.parametrize("marker", ["#DIV/0!", "#VALUE!", "None", ".", "\\N", "<NA>"])
@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_missing_value_markers_are_consistent_across_file_formats(tmp_path, marker, suffix):
    table = make_table(AMOUNTS.astype(str).astype(object)).assign(word=["u", "v"] * 100)
    table.loc[9, ["a", "word"]] = marker
    write_table = {"csv": table.to_csv, "parquet": table.to_parquet, "xlsx": table.to_excel}[suffix]
    write_table(path := tmp_path / f"table.{suffix}", index=False)
    X, _ = ppcrs.datasets.read_table(path)
    assert np.flatnonzero(X["a"].isna()).tolist() == [9]
    assert X["word"].isna().sum() == (marker not in ("None", "."))


@pytest.mark.parametrize("fit_mode", ["--in-memory", "--passes"])
def test_na_values_are_stored_in_model(read_from_text, run_cli, fit_mode):
    table = make_table(AMOUNTS.astype(object)).assign(word=["u", "v"] * 100)
    table.loc[:2, "a"] = -9999, "-9999.0", "Unknown"
    table.loc[3, "word"] = table.loc[4, "label"] = "unknown"
    with pytest.warns(UserWarning, match="left out 1 row with no label"):
        X, _ = read_from_text(
            table.to_csv(index=False), name="table.csv", na_values=[-9999, "unknown"]
        )
    assert X.isna().sum().tolist() == [3, 0, 1]
    run_cli(
        f"fit table.csv --na-values -9999 --na-values unknown --method learned {fit_mode} -o model"
    )
    model = ppcrs.load("model")
    expected = model.predict_proba([[None, 0, None]])
    for field in -9999, "-9999.00", "UNKNOWN":
        for row_count in 1, 2:
            assert (model.predict_proba([[field, 0, "unknown"]] * row_count) == expected).all()
    actual = read_predictions(captured := run_cli("predict model table.csv --proba"))
    assert "of 199 rows)" in captured.err
    assert_array_equal(actual.iloc[:4, 1:], model.predict_proba(X[:4]))


def test_na_values_that_leave_one_class_are_rejected(read_from_text):
    with pytest.raises(ValueError, match="the na_values parameter leaves only one class"):
        read_from_text("a,label\n0,0\n2,1\n3,1\n", na_values=0)


def test_numeric_na_value_is_missing_in_array_input(read_from_text):
    X, y = read_from_text("a,label\n1,x\n-1,x\n2,x\n9,y\n", na_values=-1)
    model = fit_saved_model(X, y)
    assert_array_equal(model.predict_proba(np.array([[-1.0]])), model.predict_proba([[None]]))


def test_declared_arff_category_na_is_not_missing(read_from_text):
    header = "@relation r\n@attribute region {NA,EU,'a\\tb'}\n@attribute class {x,y,z}\n@data\n"
    X, y = read_from_text(header + "NA,x\nEU,y\n?,z\n'a\\tb',y\n" * 3)
    assert X["region"].cat.categories.tolist() == ["NA", "EU", "a b"]
    assert fit_saved_model(X, y).predict([["NA"], ["?"], [None]]).tolist() == ["x", "z", "z"]


@pytest.mark.slow
def test_row_id_warning_names_keep_parameter_and_kept_column_is_used_in_fit(read_from_text):
    permutation = np.random.default_rng(0).permutation(200)
    contents = make_table(permutation, permutation < 80).to_csv(index=False)
    with pytest.warns(UserWarning, match="looks like a row id.*the keep parameter"):
        read_from_text(contents)
    X, y = read_from_text(contents, keep="a")
    assert ppcrs.CompactClassifier(512, random_state=0).fit(X, y).score(X, y) > 0.95


@pytest.mark.parametrize("convert", [pa.Table.from_pandas, pa.RecordBatch.from_pandas])
def test_pyarrow_table_columns_are_matched_by_name(convert):
    X, y = make_blobs()
    numeric_frame = pd.DataFrame(X, columns=list("abcde"))
    knn = ppcrs.KNeighborsClassifier().fit(numeric_frame, y)
    for model, frame in (
        (knn.model_, numeric_frame),
        (fit_saved_model(*make_mixed_frame()), make_mixed_frame()[0]),
    ):
        for rows in frame, frame[:1]:
            assert_array_equal(model.predict(convert(rows.iloc[:, ::-1])), model.predict(rows))
        with pytest.raises(ValueError, match="lacks columns"):
            model.predict(convert(frame.iloc[:, 1:]))
    with pytest.raises(ValueError, match="same order"):
        knn.predict(convert(numeric_frame.iloc[:, ::-1]))
    fitted = ppcrs.KNeighborsClassifier().fit(convert(numeric_frame), y)
    assert fitted.model_.to_bytes() == knn.model_.to_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("scaler", [StandardScaler(), RobustScaler(), MinMaxScaler(clip=True)])
def test_pipeline_of_scaler_and_compact_classifier_round_trips_with_missing_values(
    scaler, tmp_path
):
    X, y = make_blobs()
    X[np.random.default_rng(0).random(X.shape) < [0, 0.05, 0.3, 0, 0]] = np.nan
    pipeline = make_pipeline(scaler, ppcrs.CompactClassifier(600, random_state=0)).fit(X, y)
    ppcrs.save(pipeline, tmp_path / "model")
    X[:5] = np.nan
    assert_array_equal(ppcrs.load(tmp_path / "model").predict_proba(X), pipeline.predict_proba(X))
