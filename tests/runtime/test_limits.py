"""The size limits of docs/rules.md are enforced, and a failed allocation raises MemoryError."""

import io
import os
import pickle
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import ppcrs
from ppcrs import baselines, condensing, editing, trees
from ppcrs.search import ALGORITHMS
from tests.helpers import CLASSIFIERS, make_blobs
from tests.isolated import limit_memory_growth, run_cli_to_stream, run_in_subprocess
from tests.reducers.registry import REDUCERS

MAX_ROWS, MAX_FEATURES, MAX_CLASSES = 2**31 - 1, 65_536, 2**20


def make_supervised_functions():
    """Return each `fit` and `partial_fit` method that needs `y`, and `compare`."""
    factories = [*CLASSIFIERS.values(), *REDUCERS, ppcrs.CompactClassifier]
    factories += [baselines.VotingCondensedClassifier, baselines.FeatureProjectionClassifier]
    return [
        *(make_estimator().fit for make_estimator in factories),
        *(CLASSIFIERS[name]().partial_fit for name in ("ppc", "learned")),
        ppcrs.compare,
    ]


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((MAX_ROWS + 1, 2), f"{MAX_ROWS + 1} rows is over the limit of {MAX_ROWS}"),
        ((10**6, MAX_FEATURES + 1), "65537 features(, but| is over the limit of 65536)"),
    ],
    ids=["rows", "features"],
)
@run_in_subprocess
def test_table_over_size_limit_is_rejected_without_copying(shape, message):
    functions = make_supervised_functions() + [
        cls().fit for cls in (ppcrs.NearestNeighbors, ppcrs.ColumnEncoder, trees.Discretizer)
    ]
    classifier = ppcrs.KNeighborsClassifier().fit(*make_blobs(n_features=2))
    functions += [
        lambda X, _, method=method: method(X)
        for method in (classifier.predict, classifier.kneighbors, classifier.model_.predict)
    ]
    y = np.broadcast_to(0, shape[0])
    X_float64, X_float16 = np.broadcast_to(0.0, shape), np.broadcast_to(np.float16(0), shape)
    tables = [X_float64, X_float16, np.ma.array(X_float64), pd.DataFrame(X_float16, copy=False)]
    with limit_memory_growth(20):
        for func in functions:
            for X in tables:
                with pytest.raises(ValueError, match=message):
                    func(X, y)


@pytest.mark.slow
@run_in_subprocess
def test_too_many_classes_are_rejected():
    y = np.arange(MAX_CLASSES + 1)
    X = np.broadcast_to(np.uint8(0), (len(y), 1))
    with limit_memory_growth(150):
        for func in make_supervised_functions():
            with pytest.raises(ValueError, match=f"{len(y)} classes is over the limit of 1048576"):
                func(X, y)


@pytest.mark.slow
@run_in_subprocess
def test_each_command_rejects_too_many_features(tmp_path):
    os.chdir(tmp_path)
    np.savez("t.npz", X=np.eye(4, MAX_FEATURES + 1, dtype="u1"), y=[0, 1, 0, 1])
    with (tmp_path / "t.csv").open("w") as file:
        file.writelines(f"{row}," * (MAX_FEATURES + 1) + "ab"[row % 2] + "\n" for row in range(4))
    for command_line in [
        "fit t.npz -o m",
        "fit t.csv -o m",
        "fit t.csv --method ppc --passes -o m",
        "reduce t.csv -o m",
        "compare t.csv",
    ]:
        exit_code = run_cli_to_stream(command_line, stream := io.StringIO())
        output = stream.getvalue()
        assert exit_code == 1, output
        assert output.endswith("65537 features is over the limit of 65536\n"), output
    assert not (tmp_path / "m").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["ppc", "knn", "knn-scaled", "ncn", "prototypes", "learned-projected", "nqc"]
)
def test_model_with_max_features_round_trips(name):
    X, y = make_blobs(12, MAX_FEATURES)
    model = CLASSIFIERS[name]().fit(X, y).model_
    assert_array_equal(ppcrs.Model.from_bytes(model.to_bytes()).predict(X), y)


@pytest.mark.slow
@pytest.mark.parametrize(
    "classifier", [ppcrs.KNeighborsClassifier(1), ppcrs.PPCClassifier(1, levels=None)], ids=repr
)
def test_model_with_max_classes_round_trips(classifier):
    y = np.arange(MAX_CLASSES, dtype="u4")
    X = y.view("u1").reshape(-1, 4)
    model = ppcrs.Model.from_bytes(classifier.fit(X, y).model_.to_bytes())
    assert_array_equal(model.predict_proba(X[-2:]).argmax(axis=1), y[-2:])


def test_learned_prototypes_have_at_most_8192_dimensions():
    X, y = make_blobs(6, 8193, 2)
    classifier = ppcrs.LearnedPrototypeClassifier(2, max_iter=8, random_state=0)
    with pytest.raises(ValueError, match=r"n_components must be set.* 8192"):
        classifier.fit(X, y)
    classifier.set_params(max_features=8192).fit(X, y)
    model = ppcrs.Model.from_bytes(classifier.model_.to_bytes())
    assert model.describe()["components"] == 8192
    assert_array_equal(model.predict(X), y)
    with pytest.raises(ValueError, match="from 1 to 8192"):
        classifier.set_params(n_components=8193).fit(X, y)


@pytest.mark.slow
def test_learned_prototypes_use_at_most_32768_features():
    classifier = ppcrs.LearnedPrototypeClassifier(2, n_components=1, max_iter=8, random_state=0)
    model_bytes = classifier.fit(*make_blobs(6, 32_769, 2)).model_.to_bytes()
    assert ppcrs.Model.from_bytes(model_bytes).describe()["features used"] == 32_768


def test_ppc_accepts_max_levels_and_estimators_and_rejects_more():
    X, y = np.c_[0:256, 0:256], np.arange(256) % 2
    assert len(np.unique(trees.Discretizer(16).fit_transform(X))) == 16
    assert ppcrs.PPCClassifier(levels=None).fit(X, y).score(X, y) == 1
    assert ppcrs.PPCClassifier(10_000).fit(X[:2], y[:2]).score(X[:2], y[:2]) == 1
    for params, message in [
        ({"levels": 17}, "from 2 to 16"),
        ({"levels": None}, "from 0 to 255"),
        ({"n_estimators": 10_001}, "from 1 to 10000"),
    ]:
        with pytest.raises(ValueError, match=message):
            ppcrs.PPCClassifier(**params).fit(X + 1, y)


@pytest.mark.slow
@run_in_subprocess
def test_oversized_prediction_output_raises_memory_error():
    X, y = make_blobs(600, n_classes=300)
    queries = np.broadcast_to(X[0], (MAX_ROWS, 5))
    classifiers = [CLASSIFIERS[name]().fit(X, y) for name in CLASSIFIERS if name != "ppc-cv"]
    methods = [
        method
        for classifier in classifiers
        for method in (classifier.predict, classifier.model_.predict_proba)
    ]
    methods += [classifiers[0].class_distances, classifiers[0].approximate_neighbors]
    with limit_memory_growth(200):
        for method in methods:
            with pytest.raises(MemoryError):
                method(queries)
    assert len(classifiers[0].predict(X)) == len(X)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@run_in_subprocess
def test_oversized_neighbor_output_raises_memory_error(algorithm):
    X = np.random.default_rng(0).random((300 if algorithm == "aesa" else 30_000, 3))
    index = ppcrs.NearestNeighbors(algorithm=algorithm).fit(X)
    queries = np.broadcast_to(X[0], (10**6, 3))
    with limit_memory_growth(100):
        for radius in (9, 0.3):
            with pytest.raises(MemoryError):
                index.radius_neighbors(queries, radius)
        with pytest.raises(MemoryError):
            index.kneighbors(queries, len(X))
    assert index.kneighbors(X[:1])[1][0, 0] == 0


ESTIMATORS = {
    **{name: ppcrs.NearestNeighbors(algorithm=name) for name in ("kd_tree", "gnat", "laesa")},
    "ppc": ppcrs.PPCClassifier(3, levels=16),
    "synthetic": ppcrs.SyntheticNeighborsClassifier(2),
    "learned": ppcrs.LearnedPrototypeClassifier(4, max_iter=8),
    "repeated wilson": editing.RepeatedWilson(),
    "fcnn": condensing.FCNN(),
    "mixtgauss": condensing.MixtGauss(2, max_iter=1),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ESTIMATORS)
@run_in_subprocess
def test_fit_raises_memory_error_or_succeeds_under_any_memory_limit(name):
    X = np.random.default_rng(0).random((500_000, 2))
    y, estimator = X[:, 0] > 0.5, ESTIMATORS[name]
    # This starts the worker threads, and BLAS, which aborts if it cannot allocate its buffers.
    estimator.fit(X[:20_000], y[:20_000])
    for megabytes in range(4, 1000, 6):
        with suppress(MemoryError), limit_memory_growth(megabytes):
            estimator.fit(X, y)
            break
    assert 4 < megabytes < 400


@run_in_subprocess
def test_pickling_index_under_memory_limit_raises_memory_error():
    index = ppcrs.NearestNeighbors(algorithm="brute").fit(
        np.random.default_rng(0).random((10**6, 8))
    )
    pickled = pickle.dumps(index)
    for megabytes, func, argument in [(20, pickle.dumps, index), (90, pickle.loads, pickled)]:
        with limit_memory_growth(megabytes), pytest.raises(MemoryError):
            func(argument)
