"""Generates the missing files of this directory: `python -m tests.format_1.make`.

Never delete a file to regenerate it. Each one represents model files that users already have.

A model writer is a function that saves a model at `path` and returns the queries to record.
"""

import json
import subprocess
import sys
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import ppcrs
from ppcrs import _native
from ppcrs._columns.pruning import InputPruner
from ppcrs.condensing import RSP3, Chen
from tests import crafted_prototypes as crafted
from tests.format_1 import DIRECTORY, get_model_outputs
from tests.helpers import make_blobs, make_irregular_features, make_mixed_frame

# Transforms of `make_blobs` data that make a model store its rows in each storage type.
STORAGE_TRANSFORMS = {
    "nibbles": lambda X: X - 3,
    "bytes": lambda X: X * 20 + 1000,
    "singles": lambda X: X / 4,
    "doubles": lambda X: X / 7,
}
LABELS = {
    "int8": np.array([-128, 0, 127], np.int8),
    "uint64": np.array([0, 1, 2**64 - 1], np.uint64),
    "float32": np.array([-1.5, 0.1, 3], np.float32),
    "bool": np.array([False, True, True]),
    "unicode": np.array(["", "grün", "猫"]),
    "latin": np.array([b"a", b"b\xff", b"c"]),
    "datetime64": np.array(["1969-12-31", "2000-02-29", "2030-01-01"], "M8[s]"),
    "timedelta64": np.array([-1, 0, 5], "m8[D]"),
} | {
    f"object-{type(labels[0]).__name__.lower()}": np.array(labels, object)
    for labels in [
        ["no", "sí", "x\0"],
        [b"a", b"b\0", b"\xfe"],
        [False, True, True],
        [-1, 2, 10**30],
        [-0.1, 1e-9, 2.0],
        [Decimal("0.10"), Decimal(2), Decimal("1E+3")],
        [datetime(2020, 1, day, 12, 30, 15, 250) for day in (1, 2, 3)],
        [date(2020, 1, day) for day in (1, 2, 3)],
    ]
}


def fit_and_save(estimator, X, y, queries, path):
    ppcrs.save(estimator.fit(X, y), path)
    assert (ppcrs.load(path).predict(queries) == estimator.predict(queries)).all()
    return queries


def make_blobs_writer(estimator, transform=lambda X: X, n_rows=40, labels=None):
    """Return a model writer that fits `estimator` on `transform(X)` and `labels[y]` of blobs."""
    X, y = make_blobs(n_rows)
    queries = transform(make_blobs(10, seed=1)[0])
    return partial(
        fit_and_save, estimator, transform(X), y if labels is None else labels[y], queries
    )


def write_ppc_long_entries(path):
    """Write a PPC model with 5-byte trie entries, in an array that is aligned to a cache line."""
    rng = np.random.default_rng(0)
    X = np.zeros((806, 65))
    X[:, -3:] = rng.integers(16, size=(806, 3))
    partition = [list(range(62)), [62, 63, 64]]
    ppc = ppcrs.PPCClassifier(1, levels=None, partition=partition, random_state=0)
    return fit_and_save(ppc, X[6:], X[6:, -1] > 11, X[:6], path)


def write_knn_many_classes(path):
    rows = np.arange(260.0)[:, None]
    return fit_and_save(ppcrs.KNeighborsClassifier(1), rows, np.arange(260), rows[[3, 258]], path)


def write_ppc_many_classes(path):
    """Write a PPC model with enough classes to use the many-class lower bounds."""
    X, y = make_blobs(102, n_features=3)[0], np.arange(100) % 50
    return fit_and_save(ppcrs.PPCClassifier(4, n_blocks=1, random_state=0), X[2:], y, X[:2], path)


def write_text_file_model(path):
    """Write a model with `ppcrs fit`, which records the label column and an ignored column."""
    X, y = make_mixed_frame(60)
    with TemporaryDirectory() as directory:
        csv_path = Path(directory, "table.csv")
        X.assign(note="x", kind=y).to_csv(csv_path, index=False)
        options = ["--label", "kind", "--ignore", "note", "--method", "knn", "-o", path]
        subprocess.run([sys.executable, "-m", "ppcrs", "fit", csv_path, *options], check=True)
    return make_mixed_queries()


def write_typed_columns_model(path):
    """Write a model with a column of each kind that the CENC section can hold."""
    rng, n_rows = np.random.default_rng(0), 240
    shops = rng.integers(40, size=n_rows)
    seconds = pd.to_timedelta(rng.integers(10**8, size=n_rows), "s")
    table = pd.DataFrame(
        {
            "visit": (pd.Timestamp("1968-06-01") + seconds).strftime("%d/%m/%Y %H:%M+01:00"),
            "price": [f"{cents / 100:.2f} €".replace(".", ",") for cents in shops * 37 + 5],
            "use": [f"{value}%" if value % 4 else "" for value in shops],
            "wait": (seconds / 1000).round("s").astype(str),
            "member": rng.choice(["yes", "no"], n_rows),
            "paid": rng.choice(["yes", "no", "partly"], n_rows),
            "shop": [f"shop{shop}" for shop in shops],
            "count": rng.choice([1, 2, 3, -99], n_rows),
        }
    )
    with TemporaryDirectory() as directory:
        table.assign(label=shops % 3).to_csv(csv_path := Path(directory, "table.csv"), index=False)
        options = ["--na-values", "-99", "--method", "learned:n_prototypes=6", "-o", path]
        subprocess.run([sys.executable, "-m", "ppcrs", "fit", csv_path, *options], check=True)
    reformatted_row = [
        "5 Mar 1970 2:30 PM",
        "EUR 3,5",
        "7.5%",
        "1h 30m",
        "True",
        "NO",
        "shop99",
        "-99.0",
    ]
    return [*table[:12].to_numpy(), reformatted_row, [None] * 8]


def write_pruned_model(X, y, queries, used_features, rounds_fill_values, path):
    """Write a k-NN model whose input stage is pruned to `used_features`."""
    encoder = ppcrs.ColumnEncoder().fit(X, y)
    features = encoder.transform(X)
    layout = _native.FileLayout(X.shape[1], [], "label")
    pruned = InputPruner(encoder, X, layout).prune(
        np.isin(np.arange(features.shape[1]), used_features),
        drops_columns=True,
        drops_categories=True,
        rounds_fill_values=rounds_fill_values,
    )
    knn = ppcrs.KNeighborsClassifier(3, weights="distance")
    pruned.prepend_to_model(knn.fit(features[:, pruned.feature_indices], y).model_._core).save(path)
    return queries


def iter_pruned_model_writers():
    """Yield the writers of a `SELC` section in each format, and of a `CGRD` section."""
    X, y = make_mixed_frame(30)
    yield (
        "input-selection-bitmap",
        partial(write_pruned_model, X, y, make_mixed_queries(), [1, 3, 5], False),
    )
    X, y = make_blobs(12, n_features=40)
    queries = make_blobs(3, n_features=40, seed=1)[0]
    yield "input-selection-gaps", partial(write_pruned_model, X, y, queries, [2, 39], False)
    X, y = make_blobs(12, n_features=9)
    queries = np.where(np.eye(9), np.nan, make_blobs(9, n_features=9, seed=1)[0] / 8)
    yield "input-fill-grid", partial(write_pruned_model, X / 8, y, queries, range(9), True)


def write_crafted_model(seed, overrides, path):
    """Write a model whose `IPRO` section has random fields, except for `overrides`."""
    model_bytes, queries = crafted.draw_model(seed, n_rows=17, **overrides)
    ppcrs.Model.from_bytes(model_bytes).save(path)
    return queries


def iter_ipro_writers():
    """Yield the writers of trained `IPRO` sections, and of crafted ones with extreme fields."""
    learned = partial(ppcrs.LearnedPrototypeClassifier, 9, max_iter=200, random_state=0)
    data = *make_irregular_features(300), make_irregular_features(17, seed=1)[0]
    for name, params in {
        "feature-maps": {"n_knots": 6},
        "projected-8": {"n_components": 3, "projection_bits": 8, "bits": 4},
        "projected-4": {"n_components": 3, "projection_bits": 4, "bits": 2},
        "projected-2": {"n_components": 5, "projection_bits": 2, "bits": 8},
        "unused-features": {"max_features": 3, "bits": 4},
    }.items():
        yield f"ipro-{name}", partial(fit_and_save, learned(**params), *data)
    yield "ipro-shared-scale", make_blobs_writer(learned(standardize=False, bits=2), n_rows=200)
    yield "ipro-tiny-scale", make_blobs_writer(learned(), lambda X: X * 1e-200, n_rows=200)
    new, shared = crafted.NEW_MAP_RUN, crafted.SHARED_MAP_RUN
    indicator, unused = crafted.INDICATOR_RUN, crafted.UNUSED_RUN
    kinds = [unused, new, shared, indicator, shared, new, unused, shared, new, unused]
    typical = {"kinds": kinds, "counts_per_class": [3, 1, 14], "gamma": 9000, "penalty_unit": 50}
    few_features = {"kinds": [new], "n_outputs": 0}
    for seed, (name, overrides) in enumerate(
        {
            "runs": {"n_outputs": 0, "bits": 4},
            "projection": {"n_outputs": 21, "weight_bits": 4, "bits": 2},
            "min-gamma": few_features | {"gamma": 1, "penalty_unit": 2**21},
            # The clipping of the cost difference gives distant prototypes a weight above 0.
            "large-gamma": few_features | {"gamma": 2**30, "penalty_unit": 0, "bits": 8},
            # Every prototype has the same weight, so the classes tie.
            "ties": few_features | {"gamma": 2**31 - 1, "counts_per_class": [1] * 5},
            "one-prototype": few_features | {"counts_per_class": [1]},
        }.items()
    ):
        yield f"ipro-crafted-{name}", partial(write_crafted_model, seed, typical | overrides)


def make_mixed_queries():
    """Return queries for `make_mixed_frame` data, with missing values and an unseen category."""
    edge_cases = pd.DataFrame(
        {"size": [None, -1.0], "colour": ["unseen", None], "count": [1.0, None]}
    )
    return pd.concat([make_mixed_frame(8, seed=1)[0].astype(object), edge_cases.astype(object)])


def iter_model_writers():
    """Yield the name and the model writer of each file."""
    knn, ncn = ppcrs.KNeighborsClassifier, ppcrs.NCNClassifier
    ppc = partial(ppcrs.PPCClassifier, 4, n_blocks=2, random_state=0)
    learned = partial(ppcrs.LearnedPrototypeClassifier, 9, max_iter=200, random_state=0)
    for name, transform in STORAGE_TRANSFORMS.items():
        yield f"knn-{name}", make_blobs_writer(knn(3), transform)
        yield f"ncn-{name}", make_blobs_writer(ncn(3, standardize=name == "bytes"), transform)
    for metric, algorithm in [
        ("euclidean", "brute"),
        ("manhattan", "kd_tree"),
        ("chebyshev", "vp_tree"),
        ("cosine", "fukunaga_narendra"),
        ("hamming", "gnat"),
        ("euclidean", "aesa"),
        ("manhattan", "laesa"),
    ]:
        weighted = knn(4, weights="distance", metric=metric, algorithm=algorithm)
        yield f"knn-{metric}-{algorithm}", make_blobs_writer(weighted)
    yield "knn-many-classes", write_knn_many_classes
    for fusion in ("vote", "sum"):
        yield f"ppc-{fusion}", make_blobs_writer(ppc(fusion=fusion), STORAGE_TRANSFORMS["doubles"])
    yield "ppc-paper", make_blobs_writer(ppc(levels="paper", fusion="vote"))
    yield "ppc-few-levels", make_blobs_writer(ppc(levels=None))
    yield "ppc-many-levels", make_blobs_writer(ppc(levels=None), lambda X: X * 30)
    yield "ppc-long-entries", write_ppc_long_entries
    yield "ppc-many-classes", write_ppc_many_classes
    for name, standardize in [("nibbles", True), ("doubles", False)]:
        partition = [[0, 3], [1], [2, 4]]
        synthetic = ppcrs.SyntheticNeighborsClassifier(partition=partition, standardize=standardize)
        yield f"synthetic-{name}", make_blobs_writer(synthetic, STORAGE_TRANSFORMS[name])
    yield "prototypes", make_blobs_writer(ppcrs.PrototypeClassifier([RSP3()]))
    yield "prototypes-rounded", make_blobs_writer(ppcrs.PrototypeClassifier([RSP3()], bits=4))
    # These two and "input-typed-columns" have a `PROT` section, which training no longer writes.
    yield "learned", make_blobs_writer(learned(), n_rows=200)
    yield "learned-projected", make_blobs_writer(learned(n_components=3, bits=4), n_rows=200)
    yield from iter_ipro_writers()
    for discriminant in ("fld", "nlc", "nqc"):
        classifier = ppcrs.DissimilarityClassifier([Chen(5)], discriminant=discriminant)
        yield f"dissimilarity-{discriminant}", make_blobs_writer(classifier, n_rows=200)
    affine_pipeline = make_pipeline(
        MinMaxScaler((0, 0.9), clip=True), StandardScaler(), PCA(3), knn(3)
    )
    feature_names = ["größe", "grün", "grünlich", "x" * 70, "x" * 71]
    make_frame = partial(pd.DataFrame, columns=feature_names)
    yield "input-affine", make_blobs_writer(affine_pipeline, make_frame)
    encoder_pipeline = make_pipeline(ppcrs.ColumnEncoder(), StandardScaler(), knn(3))
    X, y = make_mixed_frame(60)
    yield "input-columns", partial(fit_and_save, encoder_pipeline, X, y, make_mixed_queries())
    yield "input-text-file", write_text_file_model
    yield "input-typed-columns", write_typed_columns_model
    yield from iter_pruned_model_writers()
    for name, labels in LABELS.items():
        yield f"labels-{name}", make_blobs_writer(knn(1), n_rows=12, labels=labels)


def main():
    for name, write_model in iter_model_writers():
        if not (path := DIRECTORY / f"{name}.ppcrs").exists():
            queries = pd.DataFrame(write_model(path)).astype(object)
            rows = queries.where(queries.notna(), None).to_numpy().tolist()
            record = {"queries": rows, "answers": get_model_outputs(ppcrs.load(path), rows)}
            path.with_suffix(".json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    main()
