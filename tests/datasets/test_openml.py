"""Tests of downloading data sets, through the real `fetch_openml` with a fake URL opener."""

import zlib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from ppcrs.datasets import load
from ppcrs.datasets._registry import DATASETS

DOWNLOADABLE_NAMES = [name for name, info in DATASETS.items() if info.openml_id]


@pytest.fixture
def make_frame(monkeypatch, openml_server):
    """Return a function that generates a random frame with the shape of the data set `name`.

    It also patches `order_checksum`, so that the frame's row order counts as the published one.
    """
    monkeypatch.delenv("PPCRS_DATA", raising=False)

    def generate_frame(name):
        info, rng = DATASETS[name], np.random.default_rng(0)
        frame = pd.DataFrame(rng.integers(16, size=(info.n_rows, info.n_features)))
        frame = frame.add_prefix("x").assign(label=rng.choice(list("012"), info.n_rows))
        order_checksum = zlib.crc32(pd.factorize(frame["label"])[0].astype("<u4").tobytes())
        monkeypatch.setitem(DATASETS, name, info._replace(order_checksum=order_checksum))
        return frame

    return generate_frame


@pytest.mark.parametrize(
    "name",
    [
        name if name == "vowel" else pytest.param(name, marks=pytest.mark.slow)
        for name in DOWNLOADABLE_NAMES
    ],
)
def test_openml_dataset_is_downloaded_and_cached(name, make_frame, openml_server):
    frame = make_frame(name)
    openml_server.publish_dataset(DATASETS[name].openml_id, frame)
    for _ in range(2):
        X, y = load(name)
        assert_array_equal(X, frame.drop(columns="label"))
        assert y.tolist() == frame["label"].astype(int).tolist()
        openml_server.responses.clear()


def test_leading_columns_and_incomplete_rows_of_openml_dataset_are_dropped(
    make_frame, openml_server
):
    frame = make_frame("vowel")
    published_frame = pd.concat([frame[:5], frame[:2].assign(x3=np.nan), frame[5:]])
    published_frame.insert(0, "speaker", "someone")
    openml_server.publish_dataset(307, published_frame.astype({"x0": str}))
    assert_array_equal(load("vowel", "test")[0], frame.drop(columns="label")[528:])


@pytest.mark.slow
def test_reordered_letter_dataset_falls_back_to_80_20_split(make_frame, openml_server):
    frame = make_frame("letter").sort_values("label")
    openml_server.publish_dataset(6, frame)
    with pytest.warns(UserWarning, match="differs from the published order"):
        (X_train, _), (X_test, y_test) = load("letter", "train"), load("letter", "test")
    assert (len(X_train), len(X_test), set(y_test)) == (16_000, 4000, {0, 1, 2})
    assert sorted(np.r_[X_train, X_test].tolist()) == sorted(frame.iloc[:, :-1].to_numpy().tolist())


def test_reordered_vowel_dataset_rejects_split_by_speaker(make_frame, openml_server):
    openml_server.publish_dataset(307, make_frame("vowel")[::-1])
    with pytest.raises(ValueError, match="differs from the published order"):
        load("vowel", "test")


def test_openml_dataset_with_unexpected_shape_is_rejected(make_frame, openml_server):
    openml_server.publish_dataset(307, make_frame("vowel")[1:])
    with pytest.raises(ValueError, match="not 990 rows"):
        load("vowel")


@pytest.mark.usefixtures("make_frame")
@pytest.mark.parametrize(("name", "reason"), [("thyroid", "automatically"), ("letter", "offline")])
def test_unavailable_dataset_error_names_source_url(name, reason):
    with pytest.raises(FileNotFoundError, match=rf"{reason}.*archive\.ics\.uci\.edu.*PPCRS_DATA"):
        load(name)
