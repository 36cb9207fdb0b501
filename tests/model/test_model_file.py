"""Saving, loading and pickling the model of each classifier, and the layout of the file."""

import copy
import pickle
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ppcrs
from tests.helpers import CLASSIFIERS, make_blobs, mark_slow_except, run_python


@pytest.fixture(params=CLASSIFIERS)
def classifier(request):
    return CLASSIFIERS[request.param]().fit(*make_blobs())


@pytest.fixture
def path(classifier, tmp_path):
    classifier.save(tmp_path / "model.ppcrs")
    return tmp_path / "model.ppcrs"


def test_load_from_bytes_pickle_and_deepcopy_reproduce_model(classifier, path):
    queries, data = make_blobs(seed=1)[0], path.read_bytes()
    for model in (
        ppcrs.load(path),
        ppcrs.load(str(path), mmap=True),
        ppcrs.Model.from_bytes(memoryview(b"." + data)[1:]),
        pickle.loads(pickle.dumps(ppcrs.load(path, mmap=True))),
        pickle.loads(pickle.dumps(classifier)).model_,
        copy.deepcopy(classifier.model_),
    ):
        assert (model.to_bytes(), model.nbytes) == (data, len(data))
        assert_array_equal(model.predict_proba(queries), classifier.predict_proba(queries))
        assert_array_equal(model.predict(queries), classifier.predict(queries))


def test_header_section_table_and_checksum_follow_documented_layout(path):
    data = path.read_bytes()
    assert data[:10] == b"\x89PPCRS\r\n\x01\x00"
    assert data[-4:] == zlib.crc32(data[:-4]).to_bytes(4, "little")
    section_table = np.frombuffer(data, [("tag", "S4"), ("length", "<u8")], data[10], offset=12)
    end_offset = 12 + section_table.nbytes
    for length in section_table["length"].tolist():
        end_offset += -end_offset % (64 if length >= 4096 else 8) + length
    assert (section_table["tag"][0], end_offset) == (b"LABL", len(data) - 4)


def test_model_file_overhead_is_at_most_256_bytes(classifier):
    assert classifier.fit([[0], [1]] * 3, [0, 1] * 3).model_.nbytes <= 256


def test_pickled_model_preserves_n_jobs(classifier):
    classifier.model_.n_jobs = 1
    assert pickle.loads(pickle.dumps(classifier.model_)).n_jobs == 1


@pytest.mark.parametrize("mmap", [False, True])
def test_load_rejects_invalid_file_and_reports_path(path, mmap):
    data = path.read_bytes()
    for contents, message in [
        (b"", "not a ppcrs model"),
        (pickle.dumps([1]), "not a ppcrs model"),
        (data[:-1], "damaged"),
        (data + b"\0", "damaged"),
        (data[:99] + bytes([data[99] ^ 1]) + data[100:], "damaged"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=f"model.ppcrs: .*{message}"):
            ppcrs.load(path, mmap=mmap)
    with pytest.raises(FileNotFoundError, match="absent"):
        ppcrs.load(path.with_name("absent"), mmap=mmap)


@pytest.mark.parametrize("label_kind", [b"<M8[s/0]", b"<M8[00s]", b"|O8,<i8,", b"(9,9)<i8"])
def test_unknown_label_dtype_is_reported_as_corruption(label_kind):
    classifier = ppcrs.KNeighborsClassifier(1).fit([[0], [1]], np.array([0, 1], "M8[10s]"))
    body = classifier.model_.to_bytes()[:-4].replace(b"<M8[10s]", label_kind, 1)
    with pytest.raises(ValueError, match="damaged"):
        ppcrs.Model.from_bytes(body + zlib.crc32(body).to_bytes(4, "little"))


def test_unpickled_aesa_classifier_has_same_neighbors_and_distance_counts():
    X, y = make_blobs()
    classifier = ppcrs.KNeighborsClassifier(algorithm="aesa").fit(X, y)
    loaded = pickle.loads(pickle.dumps(classifier))
    assert_array_equal(loaded.kneighbors(X), classifier.kneighbors(X))
    assert_array_equal(loaded.count_distances(X), classifier.count_distances(X))


@pytest.mark.parametrize("classifier", mark_slow_except(CLASSIFIERS, "learned"), indirect=True)
def test_load_and_predict_import_only_numpy(path):
    code = """
        import sys, ppcrs
        ppcrs.load(sys.argv[1]).predict([[0] * 5])
        print({"pandas", "scipy", "sklearn", "tqdm", "clevercsv"} & set(sys.modules))
    """
    assert run_python(code, path) == "set()"
