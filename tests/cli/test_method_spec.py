"""Tests of parsing and formatting method specifications, such as `wilson+hart`."""

import pytest
from sklearn.svm import SVC

import ppcrs
from ppcrs._method_spec import describe_method, parse_last_step_params, parse_method
from ppcrs.condensing import Chen, Hart
from ppcrs.editing import Wilson
from tests.helpers import CLASSIFIERS


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("KNN:n-neighbors=3, standardize=True", ppcrs.KNeighborsClassifier(3, standardize=True)),
        ("Wilson + hart", ppcrs.PrototypeClassifier([Wilson(), Hart()])),
        (
            "chen:n_prototypes=1e-1+NQC",
            ppcrs.DissimilarityClassifier([Chen(0.1)], discriminant="nqc"),
        ),
        (
            "ppc:partition=[[0,2],[1]],levels=none",
            ppcrs.PPCClassifier(partition=[[0, 2], [1]], levels=None),
        ),
        ("PPCClassifierCV:fusion=Vote", ppcrs.PPCClassifierCV(fusion="vote")),
        ("prototypes:reducers=[],bits=4", ppcrs.PrototypeClassifier([], bits=4)),
    ],
)
def test_method_spec_round_trips_through_parse_and_describe(spec, expected):
    assert (
        repr(parse_method(spec)) == repr(expected) == repr(parse_method(describe_method(expected)))
    )


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_every_classifier_round_trips_through_method_spec(name):
    classifier = CLASSIFIERS[name]()
    if "random_state" in classifier.get_params():
        classifier.set_params(random_state=type(classifier)().random_state)
    assert repr(parse_method(describe_method(classifier))) == repr(classifier)


def test_parse_last_step_params_does_not_split_at_plus_in_exponent():
    spec = "wilson:n_neighbors=5+nlc:Standardize=true,identity-shrinkage=0.01e+1"
    assert parse_last_step_params(spec) == {"standardize": True, "identity_shrinkage": 0.1}


def test_describe_method_returns_none_for_unrepresentable_estimator():
    assert describe_method(SVC()) is None
    assert describe_method(ppcrs.CompactClassifier(scoring=len)) is None


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("wilsen+hart", "Did you mean wilson"),
        ("", "is not compact"),
        ("knn:k=3", "n_neighbors.*not 'k=3'"),
        ("knn:n_neighbors", "NAME=VALUE"),
        ("wilson+ppc", "can follow the reducers"),
        ("knn+hart", "can follow the reducers"),
    ],
)
def test_invalid_method_spec_raises_error_with_cause(spec, message):
    with pytest.raises(ValueError, match=message):
        parse_method(spec)
