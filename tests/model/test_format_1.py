"""The committed model files of format 1 give their recorded outputs, and corruption is detected."""

import json
import tracemalloc
import zlib

import numpy as np
import pytest

import ppcrs
from ppcrs import _native
from ppcrs._data.labels import EncodedLabels
from tests.format_1 import DIRECTORY, get_model_outputs
from tests.format_1.make import iter_model_writers
from tests.helpers import mark_slow_except

NAMES = [name for name, _ in iter_model_writers()]
# One file for each kind of predictor and of column encoder.
REPRESENTATIVE_NAMES = [
    "knn-nibbles",
    "ncn-bytes",
    "ppc-sum",
    "synthetic-nibbles",
    "prototypes-rounded",
    "learned-projected",
    "ipro-projected-4",
    "dissimilarity-nqc",
    "input-columns",
    "input-typed-columns",
    "input-selection-bitmap",
    "input-fill-grid",
]
parametrize_mmap = pytest.mark.parametrize("mmap", [False, True])


@parametrize_mmap
@pytest.mark.parametrize("name", NAMES)
def test_format_1_file_gives_recorded_outputs(name, mmap):
    path = DIRECTORY / f"{name}.ppcrs"
    model, record = ppcrs.load(path, mmap=mmap), json.loads(path.with_suffix(".json").read_text())
    state_before_predict = model.describe(), model.to_bytes()
    assert get_model_outputs(model, record["queries"]) == record["answers"]
    assert (model.describe(), path.read_bytes()) == state_before_predict
    assert model.to_bytes() == path.read_bytes()


@parametrize_mmap
@pytest.mark.parametrize("name", mark_slow_except(REPRESENTATIVE_NAMES, "knn-nibbles"))
def test_load_rejects_every_flipped_byte_and_every_truncation(name, mmap, tmp_path):
    data, path = (DIRECTORY / f"{name}.ppcrs").read_bytes(), tmp_path / "model"

    def assert_load_fails():
        with pytest.raises(ValueError, match=r"is damaged|not a ppcrs model"):
            ppcrs.load(path, mmap=mmap)

    with path.open("wb", buffering=0) as file:
        file.write(data)
        for offset, byte in enumerate(data):
            for corrupt_byte in (byte ^ 0xFF, byte ^ (1 << offset % 8)):
                file.seek(offset)
                file.write(bytes([corrupt_byte]))
                assert_load_fails()
            file.seek(offset)
            file.write(bytes([byte]))
        assert ppcrs.load(path).to_bytes() == data
        for length in reversed(range(len(data))):
            file.truncate(length)
            assert_load_fails()


def test_format_1_one_hot_section_treats_spreadsheet_error_as_unknown_category():
    model = ppcrs.load(DIRECTORY / "input-columns.ppcrs")
    unknown, missing = (model.predict_proba([[0, category, 1]]) for category in ("unseen", "NA"))
    assert (unknown != missing).any()
    assert (model.predict_proba([[0, "#DIV/0!", 1]] * 9) == unknown).all()


def append_checksum(body):
    return body + zlib.crc32(body).to_bytes(4, "little")


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("labels")])
def test_corrupt_labels_with_valid_checksum_are_rejected_or_give_usable_model(name):
    body, n_rejected = (DIRECTORY / f"{name}.ppcrs").read_bytes()[:-4], 0
    # The label section starts at offset 40, and byte 16 is its length in the section table.
    for offset in range(40, 40 + body[16]):
        for byte in b"\0\1\x7f,(-.09<>?MOSUVabcefm|":
            data = append_checksum(body[:offset] + bytes([byte]) + body[offset + 1 :])
            try:
                model = ppcrs.Model.from_bytes(data)
            except ValueError:
                n_rejected += 1
            else:
                assert model.predict(np.zeros((1, 5))).shape == (1,)
    assert n_rejected > 100


@pytest.mark.parametrize("kind", ["U", "S"])
def test_loading_one_long_label_does_not_pad_all_labels_to_its_length(kind):
    names = [str(number) for number in range(2000)] + ["x" * 20_000]
    search = _native.NeighborSearch.fit(np.zeros((1, 1)), [], False, "euclidean", "auto", 1, 1)
    class_ids = np.uint32([2000])
    labels = EncodedLabels(kind, names, class_ids, first_rows=np.arange(len(names)))
    data = _native.build_knn_model(search, [], class_ids, labels, 1, "uniform").to_bytes()
    tracemalloc.start()
    model = ppcrs.Model.from_bytes(data)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 64 * len(data)
    assert model.predict([[0]]).tolist() == [names[-1] if kind == "U" else names[-1].encode()]
