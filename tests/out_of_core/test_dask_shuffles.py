"""Features and labels stay aligned when Dask reorders the rows."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from sklearn.base import clone

import ppcrs

FEATURE_NAMES = ["a", "b", "c"]
ROW_COUNT = 2000
RNG = np.random.default_rng(0)
LABELS = RNG.integers(4, size=ROW_COUNT)
TABLE = pd.DataFrame(RNG.normal(size=(ROW_COUNT, 3)) + 20 * LABELS[:, None], columns=FEATURE_NAMES)
TABLE = TABLE.assign(key=RNG.permutation(ROW_COUNT), group=np.arange(ROW_COUNT) % 9, label=LABELS)
ESTIMATOR = ppcrs.PPCClassifier(3, levels=8, random_state=0)


@pytest.fixture(
    scope="module", params=["threads", pytest.param("distributed", marks=pytest.mark.slow)]
)
def scheduler(request):
    if request.param == "threads":
        with dask.config.set(num_workers=4):
            yield request.param
        return
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster, Client(cluster):
        yield request.param


def merge_tables(**options):
    features = dd.from_pandas(TABLE.drop(columns="label"), 5)
    return features.merge(dd.from_pandas(TABLE[["key", "label"]][::-1], 4), on="key", **options)


def permute_partitions():
    """Permute each partition without a seed, so that the row order differs on every computation."""
    return dd.from_pandas(TABLE, 4).map_partitions(lambda partition: partition.sample(frac=1))


SHUFFLES = {
    "merge": merge_tables,
    "disk": lambda: dd.from_pandas(TABLE, 5).shuffle("group", shuffle_method="disk"),
    "index_with_ties": lambda: dd.from_pandas(TABLE, 4).set_index("group"),
}
# Each function returns the `X` and `y` arguments of `ppcrs.dask.fit`.
SELECTIONS = {
    "name": lambda frame: (frame[[*FEATURE_NAMES, "label"]], "label"),
    "series": lambda frame: (frame[FEATURE_NAMES], frame.label),
    "repartitioned": lambda frame: (frame[FEATURE_NAMES], frame.label.repartition(npartitions=2)),
    "arrays": lambda frame: (frame[FEATURE_NAMES].to_dask_array(), frame.label.to_dask_array()),
    "mixed": lambda frame: (frame[FEATURE_NAMES], frame.label.to_dask_array(lengths=True)),
}


def fit_model(X, y, estimator=ESTIMATOR):
    """Fit on Dask, assert that the model classifies `TABLE` correctly, and return its bytes."""
    model = ppcrs.dask.fit(clone(estimator), X, y).model_
    assert (model.predict(TABLE[FEATURE_NAMES]) == LABELS).all()
    return model.to_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("select_xy", SELECTIONS.values(), ids=SELECTIONS)
@pytest.mark.parametrize("shuffle", SHUFFLES.values(), ids=SHUFFLES)
def test_dask_fit_after_shuffle_is_correct_and_deterministic(scheduler, shuffle, select_xy):
    assert fit_model(*select_xy(shuffle())) == fit_model(*select_xy(shuffle()))


@pytest.mark.parametrize(
    "estimator",
    [ESTIMATOR, ppcrs.PrototypeClassifier(), ppcrs.LearnedPrototypeClassifier(8, random_state=0)],
    ids=repr,
)
def test_dask_fit_allows_different_row_order_in_each_pass(scheduler, estimator):
    frame = permute_partitions()
    name_arguments, series_arguments = (SELECTIONS[name](frame) for name in ("name", "series"))
    assert fit_model(*name_arguments, estimator) == fit_model(*series_arguments, estimator)


def test_dask_fit_keeps_slices_of_permuted_array_aligned(scheduler):
    array = da.from_array(TABLE[[*FEATURE_NAMES, "label"]].to_numpy(), (500, -1))
    array = array.map_blocks(lambda block: np.random.default_rng().permutation(block))
    fit_model(array[:, :-1], array[:, -1].astype(int))


def test_dask_fit_rejects_separate_labels_when_row_order_changes_between_passes(scheduler):
    with pytest.raises(ValueError, match="changed between passes"):
        fit_model(permute_partitions()[FEATURE_NAMES], LABELS)


@pytest.mark.slow
def test_dask_fit_rejects_labels_from_separate_computation_of_shuffle():
    frame = merge_tables(shuffle_method="disk")
    with dask.config.set(scheduler="threads"):
        with pytest.raises(ValueError, match="X comes from a shuffle"):
            fit_model(frame[FEATURE_NAMES], frame.label.compute())
        with pytest.raises(ValueError, match="y comes from a shuffle"):
            fit_model(frame[FEATURE_NAMES].persist(), frame.label)


@pytest.mark.slow
def test_dask_fit_accepts_separate_labels_after_sort_by_unique_key(scheduler):
    frame = merge_tables().set_index("key")
    fit_model(frame[FEATURE_NAMES], TABLE.sort_values("key")["label"].to_numpy())


@pytest.mark.slow
def test_dask_fit_stays_aligned_when_column_projection_repartitions_parquet(scheduler, tmp_path):
    dd.from_pandas(TABLE.drop(columns="label"), 12).to_parquet(tmp_path / "features")
    dd.from_pandas(TABLE[["key", "label"]][::-1], 4).to_parquet(tmp_path / "labels")
    features, labels = (dd.read_parquet(tmp_path / name) for name in ("features", "labels"))
    frame = features.merge(labels, on="key", broadcast=False)
    fit_model(*SELECTIONS["series"](frame))
    try:
        fit_model(*SELECTIONS["arrays"](frame))
    except ValueError as error:
        assert "not in the same order" in str(error)  # noqa: PT017 (either outcome is correct)


@pytest.mark.parametrize(
    "shuffle",
    [
        pytest.param(shuffle, id=name, marks=[] if name == "merge" else [pytest.mark.slow])
        for name, shuffle in SHUFFLES.items()
    ],
)
def test_dask_predictions_align_with_rows_of_shuffled_frame(scheduler, shuffle):
    classifier, frame = clone(ESTIMATOR).fit(TABLE[FEATURE_NAMES], LABELS), shuffle()
    for X in (frame, frame[FEATURE_NAMES]):
        predictions = ppcrs.dask.predict(classifier, X)
        assert (predictions == frame.label).mean().compute() == 1
        assert frame.assign(predicted=predictions).compute().eval("predicted == label").all()
