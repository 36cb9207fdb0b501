"""Tests of the parsing and encoding of dates, times of day and durations."""

import datetime as dt

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ppcrs
from ppcrs import ColumnEncoder
from tests.helpers import fit_saved_model, read_predictions, run_python


def make_timestamps(row_count=300, seed=0):
    seconds = np.random.default_rng(seed).integers(730 * 86_400, size=row_count)
    return pd.Series(pd.Timestamp("2022-01-01") + pd.to_timedelta(seconds, "s")).astype("M8[us]")


def make_table(row_count=300, seed=0):
    timestamps = make_timestamps(row_count, seed)
    noise = np.random.default_rng(seed + 100).normal(size=row_count).round(2)
    labels = np.where(timestamps > "2023-02-10", "late", "early")
    return pd.DataFrame({"when": timestamps, "x": noise, "label": labels})


def format_timestamps(table, pattern):
    return table.assign(when=table["when"].dt.strftime(pattern))


@pytest.fixture(scope="module")
def model():
    table = make_table()
    return fit_saved_model(table[["when", "x"]], table["label"])


TIMESTAMP_PATTERNS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S.000",
    "%Y/%m/%d %H:%M:%S",
    "%d/%m/%Y %H:%M:%S",
    "%m/%d/%y %I:%M:%S %p",
    "%d.%m.%Y %H:%M:%S",
    "%d-%b-%Y %H:%M:%S",
    "%A, %B %d, %Y %H:%M:%S",
    "%a %b %d %H:%M:%S %Y",
    "%Y%m%dT%H%M%S",
]


@pytest.mark.parametrize("pattern", TIMESTAMP_PATTERNS)
def test_every_timestamp_format_gives_same_values_and_probabilities(
    read_from_text, run_cli, model, pattern
):
    table = make_table(seed=1)
    text_table = format_timestamps(table, pattern)
    assert_array_equal(read_from_text(text_table.to_csv(index=False))[0]["when"], table["when"])
    expected = model.predict_proba(table)
    assert_array_equal(model.predict_proba(text_table), expected)
    model.save("model")
    text_table.to_csv("new.csv", index=False)
    actual = read_predictions(run_cli("predict model new.csv --proba"))
    assert_array_equal(actual.iloc[:, 1:], expected)


@pytest.mark.parametrize("pattern", ["%Y-%m-%d", "%Y%m%d", "%d %B %Y", "%b %d, %Y", "%d%b%Y"])
def test_every_date_format_gives_same_values_and_predictions(read_from_text, model, pattern):
    table = make_table(seed=1)
    table["when"] = table["when"].dt.normalize()
    X, _ = read_from_text(format_timestamps(table, pattern).to_csv(index=False))
    assert_array_equal(X["when"], table["when"])
    assert_array_equal(model.predict(format_timestamps(table, pattern)), model.predict(table))


CONVERTERS = {
    "nanoseconds": lambda X: X.astype({"when": "M8[ns]"}),
    "arrow types": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda X: X.astype(object),
    "polars": pl.from_pandas,
    "pyarrow": pa.Table.from_pandas,
    "record batch": pa.RecordBatch.from_pandas,
    "local time": lambda X: X.assign(when=X["when"].dt.tz_localize("Asia/Kolkata")),
    "polars local time": lambda X: pl.from_pandas(CONVERTERS["local time"](X)),
    "pyarrow local time": lambda X: pa.table(CONVERTERS["local time"](X)),
}


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_datetime_column_gives_same_features_in_every_container(convert):
    X = make_table()[["when", "x"]]
    X.loc[3, "when"] = pd.NaT
    encoder = ColumnEncoder().fit(X)
    expected = encoder.transform(X)
    assert_array_equal(ColumnEncoder().fit_transform(convert(X)), expected)
    for rows in slice(None), slice(1), slice(3, 4):
        assert_array_equal(encoder.transform(convert(X[rows])), expected[rows])


def test_calendar_features_match_pandas():
    train, test = make_timestamps(), make_timestamps(seed=1) + pd.Timedelta(days=200)
    actual = ColumnEncoder().fit(train.to_numpy()[:, None]).transform(test.to_numpy()[:, None])
    days = (test.clip(train.min(), train.max()) - train.min()) / pd.Timedelta(days=1)
    hours = (test - test.dt.normalize()) / pd.Timedelta(hours=1)
    assert_allclose(actual, np.c_[days, hours, test.dt.day_of_week, test.dt.month], rtol=1e-12)


def test_constant_calendar_component_adds_no_feature():
    mondays = [[dt.date(1969, 3, day)] for day in (3, 10, 17)]
    assert ColumnEncoder().fit_transform(mondays).tolist() == [[0], [7], [14]]


def test_timestamp_features_are_independent_of_utc_offset(read_from_text):
    instants = make_timestamps().dt.tz_localize("UTC")
    encoder = ColumnEncoder().fit(instants.dt.strftime("%Y-%m-%dT%H:%M:%SZ").to_frame("t"))
    for time_zone in "Asia/Kolkata", "America/New_York":
        local_frame = instants.dt.tz_convert(time_zone).to_frame("t")
        for X in local_frame, local_frame.astype(str), pl.from_pandas(local_frame):
            assert_array_equal(encoder.transform(X), encoder.transform(instants.to_frame("t")))
        X, _ = read_from_text(local_frame.assign(label=np.arange(300) % 2).to_csv(index=False))
        assert (X["t"] == instants).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "make_labels",
    [
        lambda when: when > "2023-02-10",
        lambda when: when.dt.day_of_week >= 5,
        lambda when: when.dt.hour.between(9, 16),
        lambda when: when.dt.month.isin([6, 7, 8]),
    ],
    ids=["cutoff", "weekend", "office hours", "summer"],
)
def test_cli_fit_learns_label_from_date_column(run_cli, make_labels):
    for name, seed in ("train", 0), ("test", 1):
        table = make_table(1000, seed)
        table.assign(label=make_labels(table["when"])).to_csv(f"{name}.csv", index=False)
    assert "dates or times in 'when'" in run_cli("fit train.csv --no-holdout -o model").out
    predictions = read_predictions(run_cli("predict model test.csv"))["prediction"]
    assert (predictions == make_labels(table["when"])).mean() >= 0.97


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "arff"])
def test_dates_are_read_from_parquet_excel_and_arff(run_cli, model, suffix):
    table, path = make_table(seed=1), f"new.{suffix}"
    if suffix == "arff":
        rows = format_timestamps(table, "%Hh%Mm%S_%d_%m_%Y").to_csv(index=False, header=False)
        with open(path, "w") as file:  # noqa: PTH123
            file.write("@relation r\n@attribute when date \"HH'h'mm'm'ss_dd_MM_yyyy\"\n")
            file.write("@attribute x real\n@attribute label {early,late}\n@data\n" + rows)
    else:
        (table.to_parquet if suffix == "parquet" else table.to_excel)(path, index=False)
    assert_array_equal(ppcrs.datasets.read_table(path)[0]["when"], table["when"])
    model.save("model")
    actual = read_predictions(run_cli(f"predict model {path} --proba"))
    assert_array_equal(actual.iloc[:, 1:], model.predict_proba(table))


def test_ambiguous_day_month_order_requires_date_format(read_from_text, run_cli, model):
    table = make_table(seed=1).query("when.dt.day <= 12")
    contents = format_timestamps(table, "%d/%m/%Y %H:%M:%S").to_csv(index=False)
    with pytest.raises(
        ValueError, match=r"column 'when'.*day and month.*the date_format parameter"
    ):
        read_from_text(contents, name="new.csv")
    for date_format in "%d/%m/%Y %H:%M:%S", "%d/%m/%Y":
        assert_array_equal(
            read_from_text(contents, date_format=date_format)[0]["when"], table["when"]
        )
    model.save("model")
    assert "--date-format" in run_cli("predict model new.csv", 1).err
    actual = read_predictions(run_cli("predict model new.csv --date-format %d/%m/%Y"))
    assert_array_equal(actual["prediction"], model.predict(table))


def test_model_stores_day_month_order_of_training_file(read_from_text, model):
    X, y = read_from_text(format_timestamps(make_table(), "%m/%d/%Y %H:%M:%S").to_csv(index=False))
    month_first_model = fit_saved_model(X, y)
    for field, iso_date in ("03/04/2023", "2023-03-04"), ("23/04/2023", "2023-04-23"):
        assert_array_equal(
            month_first_model.predict_proba([[field, 0]]), model.predict_proba([[iso_date, 0]])
        )


def test_predict_rejects_day_month_order_that_changes_in_later_block(run_cli, model, monkeypatch):
    monkeypatch.setattr("ppcrs._io.stream.BLOCK_BYTES", 4096)
    model.save("model")
    rows = ["25/01/2023,0"] * 2000 + ["01/25/2023,0"]
    pd.DataFrame([row.split(",") for row in rows], columns=["when", "x"]).to_csv("new.csv")
    assert "row 2001 (line 2002), column 'when'" in run_cli("predict model new.csv -o out", 1).err


@pytest.mark.parametrize("pattern", ["%d%m%Y", "%m%d%y", "%y%m%d"])
def test_all_digit_date_format_preserves_leading_zeros(read_from_text, pattern):
    dates = make_timestamps().dt.normalize() - pd.DateOffset(years=20)
    table = make_table().assign(when=dates)
    X, y = read_from_text(
        format_timestamps(table, pattern).to_csv(index=False), date_format=pattern
    )
    assert_array_equal(X["when"], dates)
    model, integer_table = (
        fit_saved_model(X, y),
        format_timestamps(table, pattern).astype({"when": int}),
    )
    assert_array_equal(model.predict_proba(integer_table), model.predict_proba(X))


def test_abbreviated_month_and_year_are_parsed_as_date(read_from_text):
    table = make_table()
    X, _ = read_from_text(format_timestamps(table, "%b-%y").to_csv(index=False))
    assert_array_equal(X["when"], table["when"].to_numpy().astype("M8[M]"))


def test_invalid_value_among_integer_dates_is_named_in_error(read_from_text):
    table = format_timestamps(make_table(), "%Y%m%d")
    table.loc[:1, "when"] = "99991231", "0"
    with pytest.raises(ValueError, match=r"row 2 .*'0' is not a date.*the na_values parameter"):
        read_from_text(table.to_csv(index=False))


def test_row_id_warning_for_unparsed_timestamps_names_date_format(read_from_text):
    with pytest.warns(UserWarning, match="the date_format parameter"):
        read_from_text(
            format_timestamps(make_table(), "%d. Okt. %Y, %H:%M Uhr").to_csv(index=False)
        )


def test_durations_with_two_and_three_components_are_ambiguous(read_from_text):
    with pytest.raises(ValueError, match="'59:30' may be hours and minutes"):
        read_from_text("time,label\n59:30,a\n1:00:30,b\n")


def test_dask_predict_rejects_inconsistent_day_month_order_across_partitions(read_from_text):
    model = fit_saved_model(
        *read_from_text(format_timestamps(make_table(), "%d/%m/%Y").to_csv(index=False))
    )
    frame = dd.from_pandas(
        format_timestamps(make_table().sort_values("when"), "%m/%d/%Y"), 40, sort=False
    )
    with pytest.raises(ValueError, match="order of day and month"):
        ppcrs.dask.predict(model, frame).compute()


def test_non_date_in_date_column_raises_error_unless_in_na_values(read_from_text):
    table = format_timestamps(make_table(), "%Y-%m-%d")
    table.loc[7, "when"] = "never"
    with pytest.raises(ValueError, match=r"row 8 .*'never' is not a date.*the na_values parameter"):
        read_from_text(table.to_csv(index=False))
    assert read_from_text(table.to_csv(index=False), na_values="never")[0]["when"].isna().sum() == 1


@pytest.mark.parametrize("date_format", ["dd/mm/yyyy", "%d.%m.%Y"])
def test_invalid_or_unmatched_date_format_raises_error(read_from_text, date_format):
    with pytest.raises(ValueError, match="the date_format parameter"):
        read_from_text("a,label\n1,x\n2,y\n", date_format=date_format)


@pytest.mark.parametrize("field", [45_000, "1672531200", "soon"])
def test_date_column_rejects_numbers_and_text_at_prediction(model, field):
    with pytest.raises(ValueError, match=r"column 0: .* is not a date"):
        model.predict([[field, 0.5]])


@pytest.mark.parametrize(
    "format_duration",
    [
        lambda duration: duration,
        str,
        lambda duration: str(duration.to_pytimedelta()),
        pd.Timedelta.isoformat,
        lambda duration: (
            f"{duration.seconds // 3600 + 24 * duration.days}h {duration.seconds % 3600}s"
        ),
    ],
)
def test_durations_are_encoded_as_seconds(format_duration):
    seconds = np.random.default_rng(0).integers(1, 300_000, size=100)
    X = pd.Series(pd.to_timedelta(seconds, "s")).map(format_duration).to_frame("wait")
    assert_array_equal(ColumnEncoder().fit_transform(X)[:, 0], seconds)


@pytest.mark.parametrize("pattern", ["%H:%M:%S", "%I:%M:%S %p"])
def test_time_of_day_is_parsed_as_duration_since_midnight(read_from_text, pattern):
    table = make_table()
    X, _ = read_from_text(format_timestamps(table, pattern).to_csv(index=False))
    assert_array_equal(X["when"], table["when"] - table["when"].dt.normalize())
    encoder, times = ColumnEncoder().fit(X), X.assign(when=table["when"].dt.time)
    assert_array_equal(encoder.transform(pl.from_pandas(times)), encoder.transform(X))


@pytest.mark.parametrize(
    "fields",
    [
        ["1.2.10", "1.3.11"],
        ["5m", "10m"],
        ["36 months", "60 months"],
        ["May", "June"],
        ["4:3", "16:9"],
    ],
)
def test_text_resembling_dates_or_durations_is_categorical(fields):
    assert ColumnEncoder().fit([[field] for field in fields * 3]).categories_ == {0: fields}


def test_predicting_on_dates_imports_no_dataframe_library_scipy_or_sklearn(model, tmp_path):
    model.save(tmp_path / "model")
    code = """
        import datetime, sys, ppcrs
        rows = [["5 Mar 2022", 0.1], [datetime.date(2023, 12, 1), None]]
        print(*ppcrs.load(sys.argv[1]).predict(rows))
        assert not {"narwhals", "pandas", "scipy", "sklearn"} & set(sys.modules)
    """
    assert run_python(code, tmp_path / "model") == " ".join(
        model.predict([["2022-03-05", 0.1], ["2023-12-01", np.nan]])
    )
