"""Tests of the accuracy, calibration and parameters of `LearnedPrototypeClassifier`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import recall_score

import ppcrs
from ppcrs import LearnedPrototypeClassifier
from tests.helpers import make_blobs, make_irregular_features
from tests.oracles.integer_prototypes import read_section


def make_overlapping_gaussians(n_rows, seed, positive_fraction=0.5):
    """Return two unit-variance classes with four features, and means of -1 and 1 in feature 0."""
    rng = np.random.default_rng(seed)
    y = (rng.random(n_rows) < positive_fraction).astype(int)
    return rng.normal(size=(n_rows, 4)) + np.outer(2 * y - 1, [1, 0, 0, 0]), y


@pytest.mark.parametrize("n_rows", [3000, 20_000])
def test_learned_probabilities_approximate_true_posterior(n_rows):
    (X, y), (queries, _) = (
        make_overlapping_gaussians(n_rows, 0),
        make_overlapping_gaussians(4000, 1),
    )
    classifier = LearnedPrototypeClassifier(8, random_state=0).fit(X, y)
    posterior = 1 / (1 + np.exp(-2 * queries[:, 0]))
    assert abs(classifier.predict_proba(queries)[:, 1] - posterior).mean() < 0.03


def test_projection_learns_discriminative_direction():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 40))
    y = abs(X[:, :8].sum(axis=1)) > 2
    classifier = LearnedPrototypeClassifier(8, n_components=3, random_state=0)
    assert classifier.fit(X[:5000], y[:5000]).score(X[5000:], y[5000:]) > 0.93


def test_well_separated_class_is_allocated_fewer_prototypes():
    X = np.random.default_rng(0).random((6000, 2))
    y = np.where(X[:, 0] > 0.6, 2, (X * [8, 5]).astype(int).sum(axis=1) % 2)
    X[y == 2] += 1
    counts = LearnedPrototypeClassifier(80, random_state=0).fit(X, y).n_prototypes_per_class_
    assert counts[2] < counts[:2].min() / 2


def test_rare_class_has_high_recall_despite_outliers():
    def make_dataset(seed):
        rng = np.random.default_rng(seed)
        y = np.repeat([0, 1, 2], [5000, 5000, 15])
        X = rng.normal(size=(len(y), 3)) * 0.25 + np.eye(3)[y] * 2
        return np.where(rng.random(X.shape) < 0.003, 1e7 * rng.normal(size=X.shape), X), y

    X_test, y_test = make_dataset(1)
    classifier = LearnedPrototypeClassifier(12, random_state=0).fit(*make_dataset(0))
    assert recall_score(y_test, classifier.predict(X_test), average=None).min() > 0.9


@pytest.mark.parametrize("random_state", range(4))
def test_separable_cluster_gets_prototype_among_noisy_rows(random_state):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(4500, 4)), rng.integers(2, size=4500)
    X[:, 0] = np.r_[np.zeros(4000), y[4000:] + 1]
    classifier = LearnedPrototypeClassifier(16, max_iter=800, random_state=random_state).fit(X, y)
    assert classifier.score(X[4000:], y[4000:]) > 0.97


def test_class_weight_shifts_decision_boundary():
    X, y = make_overlapping_gaussians(5000, 0, positive_fraction=0.05)
    X_test, y_test = make_overlapping_gaussians(5000, 1)

    def compute_recall(class_weight):
        classifier = LearnedPrototypeClassifier(4, class_weight=class_weight, random_state=0)
        return recall_score(y_test, classifier.fit(X, y).predict(X_test))

    assert compute_recall(None) < 0.5
    assert 0.75 < compute_recall("balanced") < 0.92
    assert compute_recall({1: 200}) > 0.92


def test_training_stops_early_only_with_validation_rows():
    X, y = make_overlapping_gaussians(2000, 0)
    with_validation = LearnedPrototypeClassifier(200, max_iter=20_000, random_state=0)
    assert with_validation.fit(X, y).n_iter_ < 5000
    without_validation = LearnedPrototypeClassifier(4, max_iter=2000, validation_fraction=0)
    assert without_validation.fit(X, y).n_iter_ == 2000


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(("scale", "offset"), [(1, 1.7e9), (1e-200, 0), (1e200, 0), (1e-3, 7)])
def test_learned_classifier_fits_extreme_scales_and_offsets(scale, offset, standardize):
    X, y = make_overlapping_gaussians(1000, 0)
    X_test, y_test = make_overlapping_gaussians(1000, 1)
    classifier = LearnedPrototypeClassifier(4, standardize=standardize, random_state=0)
    assert classifier.fit(X * scale + offset, y).score(X_test * scale + offset, y_test) > 0.8


def test_identical_rows_yield_class_priors_and_finite_probabilities():
    classifier = LearnedPrototypeClassifier(4, random_state=0).fit(np.zeros((4, 1)), list("aabb"))
    assert_allclose(classifier.predict_proba([[0]]), [[0.5, 0.5]], atol=0.05)
    assert np.isfinite(classifier.predict_proba([[1e308], [-1e308]])).all()


@pytest.mark.parametrize(
    "params",
    [{}, {"n_components": 20, "projection_bits": 2, "max_features": 50, "distillation": 0.5}],
    ids=["default", "projected-distilled"],
)
def test_learned_model_is_invariant_to_n_jobs_when_batches_run_in_parallel(params):
    X, y = ppcrs.datasets.load("digits")
    serial, parallel = (
        LearnedPrototypeClassifier(300, max_iter=80, random_state=0, n_jobs=n, **params).fit(X, y)
        for n in (1, -1)
    )
    assert_array_equal(serial.model_.to_bytes(), parallel.model_.to_bytes())
    assert_array_equal(serial.feature_importances_, parallel.feature_importances_)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"bits": 6}, "^bits must be 8, 4 or 2, not 6"),
        ({"bits": 1}, "^bits must be"),
        ({"projection_bits": 3}, "projection_bits must be 8, 4 or 2, not 3"),
        ({"projection_bits": "8"}, "projection_bits must be"),
        ({"max_features": 0}, "max_features must be"),
        ({"max_features": 0.5}, "max_features must be"),
        ({"n_knots": 1}, "n_knots must be .*from 2 to 32"),
        ({"n_knots": 33}, "n_knots must be .*from 2 to 32"),
        ({"distillation": -0.1}, "distillation must be"),
        ({"distillation": 1.1}, "distillation must be"),
        ({"distillation": np.nan}, "distillation must be"),
        ({"distillation": None}, "distillation must be"),
        ({"distillation": "teacher"}, "distillation must be 'auto' or from 0 to 1, not 'teacher'"),
        ({"n_prototypes": 0}, "n_prototypes must be"),
        ({"n_components": 0.5}, "n_components must be"),
        ({"max_iter": 1}, "max_iter must be"),
        ({"validation_fraction": 1}, "validation_fraction must be"),
        ({"class_weight": "equal"}, "class_weight must be a dict"),
        ({"class_weight": {"0": 2}}, "class_weight has labels that are not in y: '0'"),
        ({"class_weight": {0: 0}}, "class_weight must be finite"),
    ],
)
def test_learned_classifier_rejects_invalid_params(params, message):
    with pytest.raises(ValueError, match=message):
        LearnedPrototypeClassifier(**params).fit(*make_blobs())


@pytest.mark.parametrize("is_skewed", [False, True])
def test_prototypes_cover_every_cluster_of_many_classes(is_skewed):
    rng = np.random.default_rng(0)
    cluster_labels = np.r_[np.arange(60), rng.integers(3 if is_skewed else 60, size=90)]
    n_clusters = len(cluster_labels)
    cluster_ids = rng.integers(n_clusters, size=3000)
    X = rng.normal(size=(n_clusters, 8))[cluster_ids] + 0.1 * rng.normal(size=(3000, 8))
    y = cluster_labels[cluster_ids]
    classifier = LearnedPrototypeClassifier(n_clusters, max_iter=200, random_state=0)
    assert classifier.fit(X[:2000], y[:2000]).score(X[2000:], y[2000:]) > 0.98


@pytest.mark.slow
def test_probabilities_are_calibrated_when_classes_are_too_small_for_validation():
    rng = np.random.default_rng(0)
    y = np.arange(3600) % 100
    X = rng.normal(size=(100, 8))[y] + 0.8 * rng.normal(size=(3600, 8))
    classifier = LearnedPrototypeClassifier(random_state=0).fit(X[:600], y[:600])
    accuracy = classifier.score(X[600:], y[600:])
    knn_accuracy = ppcrs.KNeighborsClassifier(1).fit(X[:600], y[:600]).score(X[600:], y[600:])
    assert accuracy > knn_accuracy - 0.03
    assert abs(classifier.predict_proba(X[600:]).max(axis=1).mean() - accuracy) < 0.15


def fit_briefly(X, y, n_prototypes=8, **params):
    params = {"max_iter": 400, "random_state": 0} | params
    return LearnedPrototypeClassifier(n_prototypes, **params).fit(X, y)


def measure_holdout_accuracy(X, y, **params):
    """Train on the first half of the rows, and return the accuracy on the second half."""
    n_train = len(y) // 2
    return fit_briefly(X[:n_train], y[:n_train], **params).score(X[n_train:], y[n_train:])


def make_sparse_signal(n_rows, n_features=30):
    """Return normal features, and labels that depend on feature 4 and, less, on feature 17."""
    X = np.random.default_rng(0).normal(size=(n_rows, n_features))
    return X, 2 * X[:, 4] + X[:, 17] > 0


@pytest.mark.parametrize("bits", [8, 4, 2])
@pytest.mark.parametrize(
    ("n_components", "projection_bits"), [(None, 8), (16, 8), (16, 4), (16, 2)]
)
def test_every_bit_width_is_accurate_on_digits(n_components, projection_bits, bits):
    train, test = (ppcrs.datasets.load("digits", split) for split in ("train", "test"))
    params = {"n_components": n_components, "projection_bits": projection_bits, "bits": bits}
    classifier = fit_briefly(*train, n_prototypes=21, **params)
    assert classifier.score(*test) > 0.88
    assert classifier.n_prototypes_per_class_.sum() == 21
    description = classifier.model_.describe()
    assert description["bits"] == bits
    assert description.get("projection bits") == (n_components and projection_bits)


@pytest.mark.parametrize(("name", "n_values"), [("bits", 40 * 16), ("projection_bits", 16 * 24)])
def test_file_size_is_linear_in_bit_width(name, n_values):
    X, y = make_blobs(200, 24)
    sizes = [
        fit_briefly(X, y, 40, n_components=16, max_iter=8, **{name: bits}).model_.nbytes
        for bits in (2, 4, 8)
    ]
    assert np.diff(sizes).tolist() == [n_values * 2 // 8, n_values * 4 // 8]


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("n_components", [None, 5])
def test_max_features_selects_informative_features_and_ignores_others(n_components, standardize):
    X, y = make_sparse_signal(2000)
    params = {"max_features": 2, "n_components": n_components, "standardize": standardize}
    classifier = fit_briefly(X[:1000], y[:1000], **params)
    assert np.flatnonzero(classifier.feature_importances_).tolist() == [4, 17]
    description = classifier.model_.describe()
    assert (description["features used"], description["components"]) == (2, 2)
    assert classifier.score(X[1000:], y[1000:]) > 0.95
    masked = np.where(classifier.feature_importances_ > 0, X, 1e300)
    assert_array_equal(classifier.predict_proba(masked), classifier.predict_proba(X))
    masked[3, 0] = np.nan
    with pytest.raises(ValueError, match="NaN at row 3"):
        classifier.predict(masked)


def test_max_features_selects_feature_whose_class_means_are_equal():
    X = make_sparse_signal(1000)[0]
    classifier = fit_briefly(X, abs(X[:, 9]) > 0.7, max_features=1)
    assert np.flatnonzero(classifier.feature_importances_).tolist() == [9]


def test_max_features_above_feature_count_uses_all_features():
    all_features, capped = (
        fit_briefly(*make_blobs(), max_iter=8, max_features=count) for count in (None, 99)
    )
    assert all_features.model_.to_bytes() == capped.model_.to_bytes()


@pytest.mark.parametrize("n_components", [None, 2])
def test_feature_importances_sum_to_one_and_rank_informative_features_first(n_components):
    X, y = make_sparse_signal(1000)
    X[:, 0] = 3
    importances = fit_briefly(X, y, n_components=n_components).feature_importances_
    assert (importances.shape, importances.sum()) == ((30,), pytest.approx(1))
    assert importances.min() >= 0
    assert importances[0] < 1e-4
    assert np.argsort(-importances)[:2].tolist() == [4, 17]


@pytest.mark.parametrize("n_knots", [2, 3, 8, 32])
def test_n_knots_is_mean_knot_count_of_numeric_features(n_knots):
    classifier = fit_briefly(*make_sparse_signal(1000, 20), n_knots=n_knots, max_iter=8)
    maps = read_section(classifier.model_.to_bytes()).maps
    knot_counts = [len(feature_map.knots) for feature_map in maps.values()]
    assert np.mean(knot_counts) == n_knots
    assert knot_counts[4] >= n_knots


def test_knots_let_two_prototypes_fit_non_monotonic_feature():
    X = np.random.default_rng(0).random((4000, 1))
    y = (5 * X[:, 0]).astype(int) % 2
    linear, piecewise = (
        measure_holdout_accuracy(X, y, n_prototypes=2, n_knots=n_knots, max_iter=2000)
        for n_knots in (2, 16)
    )
    assert linear < 0.7
    assert piecewise > 0.9


def test_distillation_changes_model_and_is_accurate_at_both_extremes():
    X, y = make_sparse_signal(2000, 20)
    classifiers = [fit_briefly(X[:1000], y[:1000], distillation=value) for value in (0, 0.5, 1)]
    assert len({classifier.model_.to_bytes() for classifier in classifiers}) == 3
    assert min(classifier.score(X[1000:], y[1000:]) for classifier in classifiers) > 0.93


@pytest.mark.parametrize(
    ("n_rows", "n_classes", "standardize"), [(39, 3, True), (650, 65, True), (300, 3, False)]
)
def test_distillation_has_no_effect_without_teacher(n_rows, n_classes, standardize):
    X, y = np.random.default_rng(0).normal(size=(n_rows, 3)), np.arange(n_rows) % n_classes
    params = {"standardize": standardize, "max_iter": 16}
    files = {fit_briefly(X, y, distillation=value, **params).model_.to_bytes() for value in (0, 1)}
    assert len(files) == 1


@pytest.mark.parametrize("n_components", [None, 2])
@pytest.mark.parametrize("sentinel", [-9999, 1e30])
def test_sentinel_is_distinct_from_adjacent_values_and_keeps_their_resolution(
    sentinel, n_components
):
    rng = np.random.default_rng(0)
    X, is_missing = rng.normal(size=(3000, 3)), rng.random(3000) < 0.2
    y = np.where(is_missing, 2, X[:, 0] > 0.5)
    X[is_missing, 0] = sentinel
    assert measure_holdout_accuracy(X, y, n_components=n_components) > 0.97


@pytest.mark.parametrize("n_components", [None, 2])
@pytest.mark.parametrize("sign", [1, -1])
def test_skewed_features_are_resolved_near_their_median(sign, n_components):
    logarithms = np.random.default_rng(0).normal(size=(3000, 3))
    X, y = sign * np.exp(2.5 * logarithms), logarithms[:, 0] > logarithms[:, 1]
    assert measure_holdout_accuracy(X, y, n_components=n_components) > 0.93


@pytest.mark.parametrize("n_components", [None, 2])
def test_irregular_features_give_nearly_optimal_accuracy(n_components):
    """The optimal accuracy is about 0.83."""
    assert (
        measure_holdout_accuracy(*make_irregular_features(4000), n_components=n_components) > 0.78
    )


@pytest.mark.parametrize("seed", range(10))
def test_discrete_feature_that_decides_class_is_learned(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(3, size=2000)
    X, y = np.c_[values, rng.normal(size=(2000, 3))], (values == 2) ^ (rng.random(2000) < 0.02)
    classifier = LearnedPrototypeClassifier(max_iter=1000, random_state=seed).fit(X, y)
    assert classifier.score(X, y) > 0.96


@pytest.mark.parametrize("outliers", [(1000, 5000), (-9999, -99)])
def test_distinct_frequent_outliers_stay_distinct(outliers):
    rng = np.random.default_rng(0)
    values = np.where(rng.random(600) < 0.3, rng.choice(outliers, 600), rng.uniform(0, 100, 600))
    X, y = np.c_[values, rng.normal(size=600)], values == outliers[1]
    assert LearnedPrototypeClassifier(random_state=0).fit(X, y).score(X, y) > 0.98


def test_threshold_within_long_tail_is_learned():
    rng = np.random.default_rng(0)
    is_tail = rng.random(6000) < 0.04
    X = np.where(is_tail, rng.uniform(100, 1000, 6000), rng.uniform(0, 10, 6000))[:, None]
    y = X[:, 0] > 500
    classifier = LearnedPrototypeClassifier(random_state=0).fit(X[:3000], y[:3000])
    assert classifier.score(X[3000:][is_tail[3000:]], y[3000:][is_tail[3000:]]) > 0.93
