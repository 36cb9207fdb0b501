"""Pruned input stages, with the unpruned encoder as the oracle."""

import itertools
import pickle
import struct
import zlib

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import ppcrs
import ppcrs.dask
from ppcrs import _native
from ppcrs._columns.categorical_encoding import CategoricalEncoding
from ppcrs._columns.encoder import NO_LAYOUT
from ppcrs._columns.pruning import InputPruner
from tests.format_1 import DIRECTORY
from tests.helpers import make_blobs, read_predictions

FLAG_NAMES = "drops_columns", "drops_categories", "rounds_fill_values"


def make_table(n_rows=240):
    """Return a frame with a column of each encoding, and its labels."""
    rng = np.random.default_rng(0)
    shops = np.where(rng.random(n_rows) < 0.2, 0, rng.integers(40, size=n_rows))
    visits = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(10**8, size=n_rows), "s")
    X = pd.DataFrame(
        {
            "size": np.where(rng.random(n_rows) < 0.3, np.nan, rng.normal(size=n_rows)),
            "colour": rng.choice(np.array(["red", "green", "light blue", None]), n_rows),
            "visit": visits.strftime("%Y-%m-%d %H:%M"),
            "member": rng.choice(["yes", "no"], n_rows),
            "shop": [f"shop{shop}" for shop in shops],
            "weight": rng.normal(size=n_rows),
        }
    )
    return X, np.array(["a", "b", "c"])[shops % 3]


def prune(pruner, is_used, **flags):
    defaults = {"drops_columns": True, "drops_categories": True, "rounds_fill_values": False}
    return pruner.prune(is_used, **defaults | flags)


class PrunedFit:
    """A k-NN model with a pruned input stage. By default it uses all features of `used_columns`."""

    def __init__(self, X, y, used_columns=(), *, is_used=None, layout=NO_LAYOUT, **flags):
        self.encoder = ppcrs.ColumnEncoder().fit(X, y)
        self.pruner = InputPruner(self.encoder, X, layout)
        if is_used is None:
            is_used = np.isin(self.pruner.column_of_feature, used_columns)
        self.pruned = prune(self.pruner, is_used, **flags)
        self.knn = ppcrs.KNeighborsClassifier(3, weights="distance").fit(self.encode(X), y)
        core = self.pruned.prepend_to_model(self.knn.model_._core)
        self.model = ppcrs.Model.from_bytes(core.to_bytes())

    def encode(self, X):
        return self.encoder._transform_unchecked(X)[:, self.pruned.feature_indices]

    def predict_proba(self, X):
        return self.knn.predict_proba(self.encode(X))


def compute_features(model, X):
    return model._core.columns.encode(model._input_stage.parse(X, warns=False))


def test_no_flags_give_the_unpruned_file():
    X, y = make_table()
    layout = _native.FileLayout(7, [0], "label")
    fit = PrunedFit(X, y, [0], layout=layout, **dict.fromkeys(FLAG_NAMES, False))
    expected = fit.encoder._prepend_to_model(fit.knn.model_._core, layout)
    assert fit.model.to_bytes() == expected.to_bytes()
    assert fit.model.column_indices_.tolist() == list(range(6))


@pytest.mark.parametrize("drops_categories", [False, True])
@pytest.mark.parametrize("drops_columns", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_pruned_features_equal_those_of_the_encoder(seed, drops_columns, drops_categories):
    X, y = make_table()
    feature_count = ppcrs.ColumnEncoder().fit_transform(X, y).shape[1]
    is_used = np.random.default_rng(seed).permutation(feature_count) <= 2 * seed
    flags = {"drops_columns": drops_columns, "drops_categories": drops_categories}
    fit = PrunedFit(X, y, is_used=is_used, **flags)
    assert set(np.flatnonzero(is_used)) <= set(fit.pruned.feature_indices)
    queries = X.astype(object)
    queries.iloc[0], queries.iloc[1] = None, [1, "RED", "2031-01-01", "TRUE", "unseen", 2]
    np.testing.assert_array_equal(compute_features(fit.model, queries), fit.encode(queries))
    # pytest turns a warning about unknown categories into an error.
    np.testing.assert_array_equal(fit.model.predict_proba(queries), fit.predict_proba(queries))


def test_dropping_a_category_never_changes_a_used_indicator():
    names = ["", "NA", "Red", "RED", "N", "no", "yes", "Yes", "Y", "1", "01", "true", "a  b", "a b"]
    fields = [*names, "red", "YES", "n", "false", "0", "on", "1.0", "TRUE", "?", "A B", "other"]

    def encode(columns):
        return columns.encode(columns.make_parser(0).parse(fields)[:, None])

    for size in range(2, 5):
        for categories in itertools.combinations(names, size):
            encodings = {0: CategoricalEncoding(list(categories), size)}
            columns = _native.Columns.from_encodings([0.0], encodings, [])
            expected = encode(columns)
            for is_used in itertools.product([False, True], repeat=size):
                if any(is_used):
                    pruned = columns.drop_categorical_features(list(is_used), {0: [0.0] * size})
                    assert (encode(pruned) == expected[:, is_used]).all(), (categories, is_used)


@pytest.mark.parametrize(
    ("categories", "expected"),
    [
        (["red", "green", "blue"], ["red"]),
        (["Red", "green", "RED"], ["Red", "RED"]),
        (["N", "East", "S"], ["N", "S"]),
        (["yes", "maybe", "no"], ["yes"]),
    ],
)
def test_only_required_categories_are_kept(categories, expected):
    encodings = {0: CategoricalEncoding(categories, 3, b"", 0.0)}
    columns = _native.Columns.from_encodings([0.0], encodings, [])
    pruned = columns.drop_categorical_features([True, False, False], {0: [0.6, 0.2, 0.2]})
    assert (pruned.categories, pruned.feature_counts) == ({0: expected}, [1])
    assert pruned.unknown_rates[0] == pytest.approx(0.2 * (3 - len(expected)), abs=1 / 200)


def test_byte_estimates_are_close_to_the_actual_savings():
    X, y = make_table()
    full = PrunedFit(X, y, range(6))
    pruner = full.pruner

    def measure_input_bytes(fit):
        # The section table starts at offset 12, and byte 10 is its number of entries.
        data = fit.model.to_bytes()
        sizes = dict(struct.iter_unpack("<4sQ", data[12 : 12 + 12 * data[10]]))
        return sizes[b"NAME"] + sizes[b"CENC"]

    for column_index in range(1, 5):
        fit = PrunedFit(X, y, [index for index in range(6) if index != column_index])
        is_dropped = pruner.column_of_feature == column_index
        estimate = pruner.column_bytes[column_index] + pruner.feature_bytes[is_dropped].sum()
        saving = measure_input_bytes(full) - measure_input_bytes(fit)
        assert estimate == pytest.approx(saving, abs=8)


def test_model_describes_the_selected_columns_and_accepts_both_widths():
    X, y = make_table()
    fit = PrunedFit(X, y, [1, 5])
    model, expected = pickle.loads(pickle.dumps(fit.model)), fit.predict_proba(X)
    assert (model.n_features_in_, model.column_indices_.tolist()) == (2, [1, 5])
    assert model.feature_names_in_.tolist() == ["colour", "weight"]
    assert list(model.categories_) == [0]
    invalid = X.assign(size="text", visit=np.inf)
    for frame in invalid, X[["colour", "weight"]]:
        rows = frame.astype(object).where(frame.notna(), None).to_numpy()
        tables = frame, frame.iloc[:, ::-1], pd.DataFrame(rows), rows, rows.tolist()
        for table in *tables, pl.from_pandas(frame), pa.table(frame):
            np.testing.assert_array_equal(model.predict_proba(table), expected)
            np.testing.assert_array_equal(model.predict_proba(table[:1]), expected[:1])
    with pytest.raises(ValueError, match="lacks columns that the model needs: 'weight'"):
        model.predict(X.drop(columns="weight"))
    with pytest.raises(ValueError, match="expecting 2 features as input, or all 6 columns"):
        model.predict(X.to_numpy()[:, :3])
    with pytest.raises(ValueError, match="row 0, column 5"):
        model.predict(X.assign(weight="text").to_numpy())


def test_numeric_model_ignores_the_values_of_dropped_columns():
    X, y = make_blobs(500, n_features=30)
    fit = PrunedFit(X, y, [3, 17, 29])
    model, expected = fit.model, fit.knn.predict(fit.encode(X))
    X[:, 0] = np.inf
    for table in X, X[:, [3, 17, 29]]:
        assert model._core.try_predict(table[:1], None) is not None
        assert (model.predict(table) == expected).all()
        assert (model.predict(pd.DataFrame(table)) == expected).all()
        assert (
            ppcrs.dask.predict(model, da.from_array(table, (200, 2))).compute() == expected
        ).all()
    assert (model.predict([["text", *row[1:]] for row in X.tolist()]) == expected).all()
    X[7, 17] = np.inf
    with pytest.raises(ValueError, match="row 7, column 17"):
        model.predict(X)


def test_dask_predicts_a_frame_by_name():
    X, y = make_table()
    model = PrunedFit(X, y, [1, 5]).model
    assert (ppcrs.dask.predict(model, dd.from_pandas(X, 2)).compute() == model.predict(X)).all()


@pytest.mark.parametrize("background", [-0.4242, 0.0, 1.7])
def test_rounded_fill_values_take_half_a_byte(background):
    rng = np.random.default_rng(0)
    X, y = rng.random((21, 200)), np.arange(21) % 2
    X[:, 0] = background
    exact, rounded = (
        PrunedFit(X, y, range(200), rounds_fill_values=flag) for flag in (False, True)
    )
    fill_values = np.array(rounded.model._core.columns.fill_values)
    if background == 0:
        assert len(set(fill_values)) <= 16
        assert exact.model.nbytes - rounded.model.nbytes >= 200 * 3.5 - 24
    assert (abs(fill_values - exact.encoder.fills_) <= np.ptp(X, axis=0) / 16).all()
    assert (compute_features(rounded.model, np.full((1, 200), np.nan)) == fill_values).all()
    np.testing.assert_array_equal(rounded.model.predict_proba(X), exact.predict_proba(X))


def test_fill_values_are_not_rounded_if_that_is_inaccurate_or_no_smaller():
    rng = np.random.default_rng(0)
    uniform, y = rng.random((21, 20)), np.arange(21) % 2
    # Moving the median of the binary column would make it reject "yes" and "no".
    with_binary = np.column_stack([uniform, uniform[:, 0] * 0.3, uniform[:, 1] + 0.7, 1 - y])
    for X in uniform * np.geomspace(1, 1e6, 20), uniform[:, :2], np.floor(uniform * 9), with_binary:
        exact, rounded = (
            PrunedFit(X, y, range(X.shape[1]), rounds_fill_values=flag) for flag in (False, True)
        )
        assert rounded.model.to_bytes() == exact.model.to_bytes()


def test_rounded_fill_values_combine_with_categories_and_a_selection():
    X, y = make_blobs(60, n_features=20)
    frame = pd.DataFrame(X / 8).add_prefix("x").assign(x3=np.array(["p", "q", "r"])[y])
    fit = PrunedFit(frame, y, range(1, 20), rounds_fill_values=True)
    assert all(tag in fit.model.to_bytes() for tag in (b"SELC", b"CGRD"))
    np.testing.assert_array_equal(fit.model.predict_proba(frame), fit.predict_proba(frame))


@pytest.mark.parametrize("label_index", [0, 7])
def test_cli_predicts_by_name_and_by_position(label_index, run_cli):
    X, y = make_table()
    table = X.copy()
    table.insert(2, "note", "n")
    table.insert(label_index, "kind", y)
    layout = _native.FileLayout(label_index, [table.columns.get_loc("note")], "kind")
    fit = PrunedFit(X, y, [1, 5], layout=layout)
    fit.model.save("model")
    table = table.assign(size="invalid")
    selected = table[[name for name in table if name in ("kind", "colour", "weight")]]
    for frame, has_header in itertools.product(
        [table, table.drop(columns=["kind", "note"]), table.drop(columns="kind"), selected],
        [False, True],
    ):
        frame.to_csv("data.csv", index=False, header=has_header)
        captured = run_cli("predict model data.csv")
        assert (read_predictions(captured)["prediction"] == fit.model.predict(X)).all()
        assert ("accuracy 100.00%" in captured.err) == ("kind" in frame)
    table.iloc[:, 1:6].to_csv("data.csv", index=False, header=False)
    captured = run_cli("predict model data.csv --no-header", exit_code=1)
    assert "2 features or its 6 training columns" in captured.err


def test_cli_prefers_the_training_columns_if_both_widths_fit(run_cli):
    X, y = make_blobs(60, n_features=3)
    X[:, 2] = y
    model = PrunedFit(X, y, [1, 2]).model
    model.save("model")
    np.savetxt("data.csv", X, "%d", ",")
    captured = run_cli("predict model data.csv --no-header")
    assert (read_predictions(captured)["prediction"] == model.predict(X)).all()
    assert "is read as having all 3 training columns" in captured.err
    captured = run_cli("predict model data.csv --no-header --label 2")
    assert (read_predictions(captured)["prediction"] == model.predict(X[:, :2])).all()


def test_cli_pads_a_libsvm_file_to_the_training_width(run_cli, tmp_path):
    model = PrunedFit(*make_blobs(60), [1, 4]).model
    model.save("model")
    (tmp_path / "data.libsvm").write_text("0 1:3 2:7\n1 1:7 2:1\n")
    expected = model.predict([[7, 0], [1, 0]])
    assert (read_predictions(run_cli("predict model data.libsvm"))["prediction"] == expected).all()


def make_pruned_classifier(X, y, used_columns):
    """Return a `CompactClassifier` in the state that fitting a pruned model leaves it in."""
    classifier, model = ppcrs.CompactClassifier(), PrunedFit(X, y, used_columns).model
    classifier._set_feature_names(X)
    classifier.model_, classifier.classes_ = model, model.classes_
    return classifier


def test_compact_classifier_requires_the_training_columns():
    for X, y in make_table(), make_blobs(n_features=6):
        classifier = make_pruned_classifier(X, y, [1, 5])
        assert (classifier.predict(X) == classifier.model_.predict(X)).all()
        assert (classifier.predict(X[:1]) == classifier.model_.predict(X[:1])).all()
        selected = X.iloc[:, [1, 5]] if hasattr(X, "iloc") else X[:, [1, 5]]
        with pytest.raises(ValueError, match=r"feature names|expecting 6 features"):
            classifier.predict(selected)


@pytest.mark.parametrize(
    ("transformers", "keeps_selection"),
    [
        ([StandardScaler(), MinMaxScaler()], True),
        ([StandardScaler(), PCA(4), MinMaxScaler()], False),
        ([ppcrs.ColumnEncoder()], True),
        ([ppcrs.ColumnEncoder(), StandardScaler()], True),
        ([ppcrs.ColumnEncoder(), StandardScaler(), PCA(8)], False),
    ],
)
def test_pipeline_before_a_pruned_model_is_saved(transformers, keeps_selection, tmp_path):
    X, y = make_table()
    if not isinstance(transformers[0], ppcrs.ColumnEncoder):
        X = pd.DataFrame(np.random.default_rng(0).normal(size=(len(y), 6)), columns=X.columns)
    features = make_pipeline(*transformers).fit(X[40:], y[40:]).transform(X[40:])
    used_columns = [1, 3, 7] if features.shape[1] > 7 else [1, 3]
    pipeline = make_pipeline(*transformers, make_pruned_classifier(features, y[40:], used_columns))
    ppcrs.save(pipeline, tmp_path / "model")
    model, expected = ppcrs.load(tmp_path / "model"), pipeline.predict_proba(X[:40])
    assert (model.n_features_in_ < 6) == keeps_selection
    for table in X[:40], X[:40].to_numpy():
        np.testing.assert_allclose(model.predict_proba(table), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "section", "corrupt_section", "message"),
    [
        ("bitmap", b"\3\0\6", b"\3\0\0", "0 of 3 columns are selected"),
        ("bitmap", b"\3\0\6", b"\3\0\7", "3 of 3 columns are selected"),
        ("bitmap", b"\3\0\6", b"\3\0\4", "1 columns are selected, but the column encoder has 2"),
        ("bitmap", b"\3\0\6", b"\3\0\x0a", "out of range for 3 columns"),
        ("bitmap", b"\3\0\6", b"\3\2\6", "newer"),
        ("gaps", b"\x28\1\2\2\x24", b"\x28\1\2\2\x25", "outside the range"),
        ("gaps", b"\x28\1\2\2\x24", b"\x27\1\2\2\x20", "non-feature column index 40"),
    ],
)
def test_corrupt_selection_is_rejected(name, section, corrupt_section, message):
    body = (DIRECTORY / f"input-selection-{name}.ppcrs").read_bytes()[:-4]
    assert section in body
    body = body.replace(section, corrupt_section, 1)
    with pytest.raises(ValueError, match=message):
        ppcrs.Model.from_bytes(body + zlib.crc32(body).to_bytes(4, "little"))


def test_fill_grid_with_an_infinite_origin_is_rejected():
    model = ppcrs.load(DIRECTORY / "input-fill-grid.ppcrs")
    body, origin = model.to_bytes()[:-4], np.float64(min(model._core.columns.fill_values))
    assert b"CGRD" in body
    body = body.replace(origin.tobytes(), np.float64(np.inf).tobytes(), 1)
    with pytest.raises(ValueError, match="must be finite"):
        ppcrs.Model.from_bytes(body + zlib.crc32(body).to_bytes(4, "little"))


@pytest.mark.parametrize("is_used", [np.zeros(5, bool), np.ones(4, bool)])
def test_invalid_mask_is_rejected(is_used):
    X, y = make_blobs()
    with pytest.raises(ValueError, match="is_used must have shape"):
        prune(InputPruner(ppcrs.ColumnEncoder().fit(X, y), X, NO_LAYOUT), is_used)
