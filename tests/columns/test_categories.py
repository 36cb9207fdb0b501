"""Tests of categorical columns with many categories, rare categories and unknown categories."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import ppcrs
from ppcrs import ColumnEncoder
from tests.helpers import fit_saved_model, read_predictions


def make_shop_table(row_count, shop_count, class_count=2, seed=0):
    """Return `X` and `y`, where the categorical column "shop" determines the label."""
    rng = np.random.default_rng(seed)
    shops = rng.integers(shop_count, size=row_count)
    class_of_shop = np.random.default_rng(99).integers(class_count, size=shop_count)
    X = pd.DataFrame({"shop": [f"shop{shop}" for shop in shops], "x": rng.normal(size=row_count)})
    return X, class_of_shop[shops]


@pytest.mark.parametrize(
    ("row_count", "shop_count", "class_count"),
    [
        (800, 100, 2),
        pytest.param(2000, 200, 5, marks=pytest.mark.slow),
        pytest.param(6000, 500, 30, marks=pytest.mark.slow),
        pytest.param(100_000, 10_000, 2, marks=pytest.mark.slow),
    ],
)
def test_compact_classifier_learns_high_cardinality_column(row_count, shop_count, class_count):
    X, y = make_shop_table(row_count, shop_count, class_count)
    model = ppcrs.CompactClassifier(random_state=0).fit(X, y).model_
    queries, expected = make_shop_table(2000, shop_count, class_count, seed=1)
    assert (model.predict(queries) == expected).mean() >= 0.97
    assert model.nbytes < 4000 + shop_count * (4 + min(class_count, 10) / 2)


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "--method knn", "--method learned --passes"])
def test_cli_fit_learns_high_cardinality_column(run_cli, options):
    for name, seed in ("train", 0), ("test", 1):
        X, y = make_shop_table(1500, 100, seed=seed)
        X.assign(x=X["x"] / 10, label=y).to_csv(f"{name}.csv", index=False)
    run_cli(f"fit train.csv {options} -o model")
    assert (read_predictions(run_cli("predict model test.csv"))["prediction"] == y).mean() >= 0.97


@pytest.mark.slow
def test_stored_categories_are_pruned_to_fit_max_bytes():
    X, y = make_shop_table(20_000, 2000)
    model = ppcrs.CompactClassifier(1024, random_state=0).fit(X, y).model_
    assert model.nbytes <= 1024
    is_stored = X["shop"].isin(model.categories_[0])
    assert len(model.categories_[0]) > 80
    assert (model.predict(X[is_stored]) == y[is_stored]).mean() > 0.99


def test_target_encoding_approximates_class_mean_of_category():
    X, _ = make_shop_table(100_000, 50)
    positive_rates = X["shop"].str[4:].astype(int) / 49
    y = np.random.default_rng(0).random(len(X)) < positive_rates
    means = pd.Series(y == y[0]).groupby(X["shop"]).transform("mean")
    actual = ColumnEncoder().fit(X, y).transform(X)[:, 0]
    assert abs(actual - means).max() < 1 / 30 + 0.005


def test_fit_transform_does_not_leak_row_label_into_target_encoding():
    X, y = make_shop_table(3000, 300)
    y_flipped = y.copy()
    y_flipped[flipped_indices := np.arange(1, 3000, 30)] ^= 1
    encoder = ColumnEncoder()
    features = encoder.fit_transform(X, y_flipped)[:, 0]
    leaked_features = encoder.transform(X)[:, 0]
    is_first_class = y[flipped_indices] == y[0]
    assert (
        abs(features[flipped_indices] - is_first_class).mean()
        < 0.05
        < abs(leaked_features[flipped_indices] - is_first_class).mean()
    )


def test_target_encoding_is_invariant_to_class_names():
    X, y = make_shop_table(3000, 100, 12)
    assert_array_equal(ColumnEncoder().fit_transform(X, y), ColumnEncoder().fit_transform(X, -y))


def test_uninformative_column_is_not_target_encoded():
    X, y = make_shop_table(3000, 300)
    encoder = ColumnEncoder().fit(X, np.random.default_rng(0).permutation(y))
    assert len(encoder.categories_[0]) == 32


@pytest.mark.slow
@pytest.mark.parametrize("repeat_count", [1, 4])
@pytest.mark.parametrize("shop_count", [5, 100])
def test_rare_category_is_not_stored_in_model_file(shop_count, repeat_count):
    X, y = make_shop_table(2000, shop_count)
    X.loc[:2, "shop"] = "once@example.com", "twice@example.org", "twice@example.org"
    X, y = pd.concat([X] * repeat_count), np.tile(y, repeat_count)
    model = ppcrs.CompactClassifier(2048, random_state=0).fit(X, y).model_
    assert b"example" not in model.to_bytes()
    assert len(model.categories_[0]) == shop_count


def test_table_with_only_rare_categories_is_rejected():
    with pytest.raises(ValueError, match="no usable column"):
        ColumnEncoder().fit([[f"user{number}"] for number in range(200)])


@pytest.fixture(scope="module")
def model():
    return fit_saved_model(*make_shop_table(1000, 4))


def test_frequent_unknown_category_fails_in_cli_and_warns_in_python(run_cli, model):
    X = make_shop_table(300, 4, seed=1)[0].replace({"shop2": "Shop Two"})
    with pytest.warns(UserWarning, match=r"column 'shop' .* of 300 rows: 'Shop Two'"):
        expected = model.predict(X)
    model.save("model")
    X.to_csv("new.csv", index=False)
    captured = run_cli("predict model new.csv", 1)
    assert not captured.out
    assert all(
        fragment in captured.err
        for fragment in ("'shop'", "'Shop Two'", "--allow-unknown-categories")
    )
    captured = run_cli("predict model new.csv --allow-unknown-categories")
    assert_array_equal(read_predictions(captured)["prediction"], expected)


@pytest.mark.parametrize(("row_count", "unknown_count"), [(1, 1), (10, 2), (5000, 150)])
def test_cli_predict_accepts_infrequent_unknown_categories(
    run_cli, model, row_count, unknown_count
):
    X, _ = make_shop_table(row_count, 4, seed=1)
    X.loc[: unknown_count - 1, "shop"] = "new"
    model.save("model")
    X.to_csv("new.csv", index=False)
    actual = read_predictions(run_cli("predict model new.csv"))
    assert_array_equal(actual["prediction"], model.predict(X))


def test_long_tailed_column_allows_many_unknown_categories_without_warning():
    train, test = (
        pd.DataFrame({"word": [f"w{n}" for n in np.random.default_rng(seed).zipf(1.2, 3000)]})
        for seed in (0, 1)
    )
    encoder = ColumnEncoder(drop_ids=False).fit(train)
    assert (~encoder.transform(test).any(axis=1)).mean() > 0.3


def test_category_names_shared_by_columns_are_stored_once():
    categories = np.array(["No internet service", "Fibre optic cable", "Digital subscriber line"])
    X = categories[np.random.default_rng(0).integers(3, size=(200, 12))]
    model = fit_saved_model(X, np.arange(200) % 2)
    assert model.to_bytes().count(b"internet service") == 1
    assert all(sorted(names) == sorted(categories) for names in model.categories_.values())


def test_column_encoder_round_trips_through_pickle():
    X, y = make_shop_table(1000, 100)
    encoder = ColumnEncoder().fit(X, y)
    assert_array_equal(pickle.loads(pickle.dumps(encoder)).transform(X), encoder.transform(X))
