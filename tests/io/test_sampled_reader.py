"""Tests of out-of-core reading: the size threshold, and files that change between passes."""

import gzip
import lzma
import os
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from ppcrs._io.formats import exceeds_size, open_for_passes
from ppcrs._io.options import ReadOptions

FRAME = pd.DataFrame({"a": np.arange(100) / 7, "label": [0, 1] * 50})


@pytest.mark.parametrize("module", [gzip, lzma])
def test_exceeds_size_measures_decompressed_size_in_bounded_memory(tmp_path, module):
    path = tmp_path / "t.csv"
    path.write_bytes(module.compress(b"1,2,x\n" * 200_000) * 40)
    tracemalloc.start()
    try:
        assert exceeds_size(path, 47_999_999)
        assert not exceeds_size(path, 48_000_000)
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


def test_exceeds_size_estimates_parquet_size_from_value_count(tmp_path):
    pd.DataFrame(np.zeros((200_000, 2))).rename(columns=str).to_parquet(path := tmp_path / "t.pq")
    assert path.stat().st_size < 100_000
    assert exceeds_size(path, 1_000_000)
    assert not exceeds_size(path, 10_000_000)


def write_table(frame, path):
    frame.to_csv(path, index=False) if path.suffix == ".csv" else frame.to_parquet(path)


def replace_file(path):
    """Rename a new file with inverted labels over `path`."""
    write_table(FRAME.assign(label=1 - FRAME["label"]), new_path := path.with_stem("new"))
    new_path.replace(path)


def overwrite_file(path):
    """Invert the labels of `path` in place, and restore its modification time."""
    original_stat = path.stat()
    write_table(FRAME.assign(label=1 - FRAME["label"]), path)
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))


@pytest.mark.parametrize("modify_file", [replace_file, overwrite_file, os.remove])
@pytest.mark.parametrize(
    ("name", "input_name"), [("t.csv", "t.csv"), ("t.pq", "t.pq"), ("parts/t.pq", "parts")]
)
def test_file_modified_between_passes_raises_error_with_path(
    tmp_path, modify_file, name, input_name
):
    (tmp_path / "parts").mkdir()
    write_table(FRAME, tmp_path / name)
    readers = open_for_passes(str(tmp_path / input_name), ReadOptions())
    for _ in range(2):
        next(readers).read_columns([0], [1])
    modify_file(tmp_path / name)
    with pytest.raises(ValueError, match=f"{input_name} changed while"):
        next(readers)


def test_file_modified_during_last_pass_raises_error(tmp_path):
    write_table(FRAME, path := tmp_path / "t.csv")
    reader = next(open_for_passes(str(path), ReadOptions()))
    overwrite_file(path)
    with pytest.raises(ValueError, match=r"t\.csv changed while"):
        reader.read_columns([0], [1])
