"""Tests of `PrototypeClassifier`, which runs k-NN on the output of a chain of reducers."""

import pickle

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import RandomUnderSampler
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler

import ppcrs
from ppcrs import PrototypeClassifier
from ppcrs.condensing import LVQ, RSP3, Centroide, Hart, MixtGauss
from ppcrs.editing import Depuration, Wilson
from tests.helpers import make_blobs

REDUCER_CHAINS = [[], [Wilson(), Hart()], [Depuration(), Centroide()], [RSP3(), Wilson(1)]]


@pytest.fixture(scope="module")
def breast_cancer():
    """Return (X_train, y_train, X_test)."""
    X_test, _ = ppcrs.datasets.load("breast_cancer", "test")
    return *ppcrs.datasets.load("breast_cancer", "train"), X_test


@pytest.mark.parametrize("reducers", REDUCER_CHAINS, ids=str)
@pytest.mark.parametrize("standardize", [True, False])
def test_prototype_classifier_equals_scaler_reducers_and_knn(breast_cancer, reducers, standardize):
    X, y, queries = breast_cancer
    classifier = PrototypeClassifier(reducers, n_neighbors=3, standardize=standardize).fit(X, y)
    assert not any(hasattr(reducer, "n_features_in_") for reducer in reducers)
    scaler = StandardScaler(with_mean=standardize, with_std=standardize).fit(X)
    prototypes, labels = scaler.transform(X), y
    for reducer in classifier.reducers_:
        prototypes, labels = reducer.fit_resample(prototypes, labels)
    assert_allclose(classifier.prototypes_, scaler.inverse_transform(prototypes), atol=1e-10)
    assert_array_equal(classifier.prototype_labels_, labels)
    knn = ppcrs.KNeighborsClassifier(3).fit(prototypes, labels)
    expected = knn.predict_proba(scaler.transform(queries))
    assert_array_equal(classifier.predict_proba(queries), expected)
    restored = ppcrs.Model.from_bytes(classifier.model_.to_bytes())
    assert_array_equal(restored.predict_proba(queries), expected)


def test_selected_prototypes_are_exact_copies_and_stored_compactly():
    X, y = make_blobs(3000, 16)
    classifier = PrototypeClassifier().fit(X, y)
    edited_indices, condensed_indices = (
        reducer.sample_indices_ for reducer in classifier.reducers_
    )
    assert_array_equal(classifier.prototypes_, X[edited_indices[condensed_indices]])
    assert not np.shares_memory(PrototypeClassifier([]).fit(X, y).prototypes_, X)
    assert classifier.model_.nbytes < 9 * len(condensed_indices) + 16 * 16 + 256


@pytest.mark.parametrize("bits", [1, 4, 5, 8])
@pytest.mark.parametrize("standardize", [True, False])
def test_bits_quantizes_prototypes_with_bounded_error_and_size(breast_cancer, bits, standardize):
    X, y, queries = breast_cancer
    X, queries = np.c_[X, np.full(len(X), 0.3)], np.c_[queries, np.ones(len(queries))]
    exact = PrototypeClassifier([RSP3()], standardize=standardize, bits=None).fit(X, y)
    quantized = PrototypeClassifier([RSP3()], standardize=standardize, bits=bits).fit(X, y)
    step = np.ptp(exact.prototypes_, axis=0) / (2**bits - 1)
    assert (abs(quantized.prototypes_ - exact.prototypes_) <= step / 2 + 1e-9).all()
    assert max(len(set(column)) for column in quantized.prototypes_.T) <= 2**bits

    scaler = StandardScaler(with_std=standardize).fit(X)
    knn = ppcrs.KNeighborsClassifier(1).fit(
        scaler.transform(quantized.prototypes_), quantized.prototype_labels_
    )
    assert_array_equal(quantized.predict(queries), knn.predict(scaler.transform(queries)))
    n_bytes = quantized.prototypes_.size * (1 if bits > 4 else 0.5) + len(quantized.prototypes_)
    assert quantized.model_.nbytes <= n_bytes + 24 * 31 + 256


def test_integer_prototypes_that_fit_in_bits_are_stored_exactly():
    exact, quantized = (PrototypeClassifier(bits=bits).fit(*make_blobs()) for bits in (None, 4))
    assert_array_equal(quantized.prototypes_, exact.prototypes_)


def test_n_neighbors_is_clamped_to_prototype_count():
    classifier = PrototypeClassifier([MixtGauss(3)], n_neighbors=50).fit(*make_blobs())
    assert classifier.model_.describe()["neighbors"] == 3
    assert classifier.score(*make_blobs(seed=1)) > 0.7


def test_class_removed_by_reducer_has_zero_probability_column():
    classifier = PrototypeClassifier([Wilson(min_per_class=0)])
    classifier.fit(np.c_[[0, 1, 2, 3, 4]], list("aabaa"))
    assert classifier.predict_proba([[2]]).tolist() == [[1, 0]]


def test_random_state_seeds_only_unseeded_reducers():
    def fit_prototypes(reducer_seed, classifier_seed):
        reducers = [LVQ(random_state=reducer_seed)]
        classifier = PrototypeClassifier(reducers, random_state=classifier_seed)
        return classifier.fit(*make_blobs()).prototypes_

    assert_array_equal(fit_prototypes(None, 1), fit_prototypes(1, 2))
    assert not np.array_equal(fit_prototypes(None, 1), fit_prototypes(None, 2))


def test_random_state_seeds_reducers_nested_in_pipeline():
    classifier = PrototypeClassifier([make_pipeline(Wilson(), LVQ())], random_state=0)
    assert_array_equal(
        classifier.fit(*make_blobs()).prototypes_, classifier.fit(*make_blobs()).prototypes_
    )


def test_imblearn_samplers_receive_original_labels():
    X, y = make_blobs()
    string_labels = np.array(["z", "y", "x"])[y]
    reducers = [
        RandomUnderSampler(sampling_strategy={"z": 7, "y": 8, "x": 9}),
        SMOTE(sampling_strategy={"z": 20}),
    ]
    classifier = PrototypeClassifier(reducers, random_state=0).fit(X, string_labels)
    assert np.unique(classifier.prototype_labels_, return_counts=True)[1].tolist() == [9, 8, 20]


def test_grid_search_selects_among_reducer_chains():
    search = GridSearchCV(PrototypeClassifier(), {"reducers": [[MixtGauss(10)], [RSP3()]]}, cv=3)
    search.fit(*ppcrs.datasets.load("digits"))
    restored = pickle.loads(pickle.dumps(search.best_estimator_))
    assert isinstance(restored.reducers_[0], RSP3)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"reducers": Wilson()}, "reducers must be a list of objects that have fit_resample"),
        ({"reducers": [Wilson]}, "reducers must be a list"),
        ({"reducers": ["hart"]}, "reducers must be a list"),
        ({"bits": 9}, "bits must be an integer from 1 to 8"),
        ({"n_neighbors": 0}, "n_neighbors must be"),
        ({"standardize": "yes"}, "standardize must be True or False"),
    ],
)
def test_prototype_classifier_rejects_invalid_params(params, message):
    with pytest.raises(ValueError, match=message):
        PrototypeClassifier(**params).fit(*make_blobs())
