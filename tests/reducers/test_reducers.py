"""The contract that all reducers share: input and output types, validation and `min_per_class`."""

import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from imblearn.pipeline import make_pipeline
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import ppcrs
from ppcrs import editing
from tests.helpers import ROOT, make_blobs
from tests.reducers.registry import REDUCERS, make_seeded_reducer

pytestmark = pytest.mark.parametrize("reducer_class", REDUCERS)


def resample(reducer_class, X, y, **params):
    """Return the (vectors, labels) of a new reducer with a fixed seed."""
    return make_seeded_reducer(reducer_class, **params).fit_resample(X, y)


def assert_outputs_equal(actual, expected):
    assert_array_equal(actual[0], expected[0])
    assert_array_equal(actual[1], expected[1])


def test_reducer_accepts_any_layout_and_dtype_without_modifying_input(reducer_class):
    X, y = make_blobs(120)
    X.flags.writeable = y.flags.writeable = False
    expected = resample(reducer_class, X, y)
    assert not np.shares_memory(expected[0], X)
    for table in (np.asfortranarray(X), X.repeat(2, axis=1)[:, ::2], X.astype("u1"), X.tolist()):
        assert_outputs_equal(resample(reducer_class, table, y.tolist()), expected)
    assert resample(reducer_class, X.astype("f4"), y)[0].dtype == np.float32


def test_reducer_output_is_invariant_to_renaming_classes(reducer_class):
    (X, y), class_names = make_blobs(120), np.array(["z", "NA", "m"], object)
    vectors, labels = resample(reducer_class, X, y)
    assert_outputs_equal(resample(reducer_class, X, class_names[y]), (vectors, class_names[labels]))

    X, y = np.c_[[0, 1, 2, 3, 4, 2.4]], np.array(list("aaaaab"))
    vectors, labels = resample(reducer_class, X, y)
    assert_outputs_equal(resample(reducer_class, X, 1 * (y == "b")), (vectors, labels == "b"))


def test_reducer_preserves_pandas_columns_and_index(reducer_class):
    X, y = make_blobs(120)
    index = pd.Index([f"row {row % 100}" for row in range(120)], name="id")
    frame = pd.DataFrame(X, index, list("abcde")).astype({"a": "i4"})
    series = pd.Series(pd.Categorical.from_codes(y, ["x", "y", "z", "unused"]), index, name="kind")
    reducer = make_seeded_reducer(reducer_class)
    vectors, labels = reducer.fit_resample(frame, series)
    assert_outputs_equal((vectors, labels.cat.codes), resample(reducer_class, X, y))
    assert reducer.feature_names_in_.tolist() == vectors.columns.tolist() == list("abcde")
    assert (labels.name, labels.dtype) == (series.name, series.dtype)
    assert labels.index.equals(vectors.index)
    if hasattr(reducer, "sample_indices_"):
        assert (np.diff(reducer.sample_indices_) > 0).all()
        assert_frame_equal(vectors, frame.iloc[reducer.sample_indices_])
    elif reducer_class is editing.HamamotoBootstrap:
        assert_series_equal(labels, series)
    else:
        assert vectors.index.equals(pd.RangeIndex(len(vectors)))


def test_reducer_returns_polars_output_for_polars_input(reducer_class):
    X, y = make_blobs(120)
    vectors, labels = resample(reducer_class, pl.DataFrame(X, list("abcde")), pl.Series("kind", y))
    assert (vectors.columns, labels.name) == (list("abcde"), "kind")
    assert_outputs_equal((vectors.to_numpy(), labels.to_numpy()), resample(reducer_class, X, y))


def test_imbalanced_learn_pipeline_with_reducer_fits_and_saves(reducer_class, tmp_path):
    X, y = ppcrs.datasets.load("iris", as_frame=True)
    pipeline = make_pipeline(
        StandardScaler(), make_seeded_reducer(reducer_class), ppcrs.KNeighborsClassifier(1)
    )
    assert cross_val_score(pipeline, X, y, cv=3).mean() > 0.6
    ppcrs.save(pipeline.fit(X, y), tmp_path / "model")
    X_scaled = StandardScaler().fit_transform(X)
    reference = ppcrs.KNeighborsClassifier(1).fit(*resample(reducer_class, X_scaled, y))
    assert_array_equal(ppcrs.load(tmp_path / "model").predict(X), reference.predict(X_scaled))


@pytest.mark.slow
def test_reducer_passes_estimator_checks_and_pickles(reducer_class):
    check_estimator(make_seeded_reducer(reducer_class), on_skip=None)
    unpickled_reducer = pickle.loads(pickle.dumps(clone(make_seeded_reducer(reducer_class))))
    assert_outputs_equal(
        unpickled_reducer.fit_resample(*make_blobs(60)), resample(reducer_class, *make_blobs(60))
    )


@pytest.mark.slow
def test_reducer_output_is_independent_of_n_jobs(reducer_class):
    X, y = make_blobs(2500, 9)
    X += np.random.default_rng(0).integers(3, size=X.shape) / 10
    assert_outputs_equal(*(resample(reducer_class, X, y, n_jobs=n_jobs) for n_jobs in (1, -1)))


@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([0, 1, 2, 3, 4], "ababa"),
        ([0, 0, 0, 0], "aabb"),
        ([0, 1, 2, 3], "abcd"),
        ([5], "a"),
        ([*range(40), 20.5], "a" * 40 + "b"),
    ],
    ids=["alternating", "identical rows", "all singletons", "one row", "enclosed singleton"],
)
def test_reducer_keeps_every_class(reducer_class, X, y):
    vectors, labels = resample(reducer_class, np.c_[X], list(y))
    assert set(labels) == set(y)
    assert np.isfinite(vectors).all()


def test_reducer_keeps_min_per_class_rows_or_entire_class(reducer_class):
    X, y = make_blobs(90, n_classes=4)
    X, y = X + np.random.default_rng(0).random(X.shape), np.r_[4, 4, y[2:]]
    _, labels = resample(reducer_class, X, y, min_per_class=9)
    assert (np.bincount(labels) >= [9, 9, 9, 9, 2]).all()


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[np.nan], [0], [5]], "aab", "NaN at row 0, column 0"),
        (pd.DataFrame({"u": [0, np.inf]}), "ab", 'infinity at row 1, column "u"'),
        ([[0], [-1e200]], "ab", "-1e200 at row 1, column 0; distances would overflow"),
        ([[0], [1e-170]], "ab", "under 1e-145 apart, so distances would underflow"),
        (np.empty((0, 2)), "", "X is empty"),
        ([[0], [1]], "abc", "X has 2 rows, but y has 3 labels"),
        ([[0], [1]], ["a", None], "no label at row 1"),
        ([[0], ["one"]], "ab", "not at row 1, column 0"),
    ],
)
def test_reducer_rejects_invalid_input_without_changing_state(reducer_class, X, y, message):
    reducer = make_seeded_reducer(reducer_class).fit(*make_blobs(30))
    original_state = pickle.dumps(reducer)
    with pytest.raises(ValueError, match=message):
        reducer.fit_resample(X, list(y))
    assert pickle.dumps(reducer) == original_state


def test_reducer_rejects_sparse_input(reducer_class):
    with pytest.raises(TypeError, match="Sparse input is not supported"):
        make_seeded_reducer(reducer_class).fit(sparse.eye(4, format="csr"), list("aabb"))


def test_reducer_error_names_invalid_parameter(reducer_class):
    for name in reducer_class().get_params().keys() - {"random_state"}:
        for value in ("seven", -0.5, np.nan, [1]):
            with pytest.raises(ValueError, match=f"^{name} must be"):
                make_seeded_reducer(reducer_class, **{name: value}).fit(*make_blobs(30))


def test_reducer_parameters_have_same_names_in_rust_bindings(reducer_class):
    """A text search for a public parameter must find its implementation."""
    source = (ROOT / "rust/bindings/src/reduce.rs").read_text(encoding="utf-8")
    identifiers = set(re.findall(r"\w+", re.sub(r"//.*", "", source)))
    assert reducer_class().get_params().keys() - {"n_jobs"} <= identifiers
