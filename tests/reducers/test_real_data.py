"""Reducers on the eleven data sets of Lozano's thesis, under its cross-validation protocol."""

import pytest
from numpy.testing import assert_array_equal
from sklearn.preprocessing import scale

from ppcrs import condensing
from ppcrs.evaluation.reproductions._thesis_protocol import (
    DATASET_NAMES,
    average_over_datasets,
    evaluate_methods,
    load_dataset,
    make_validator,
)

pytestmark = pytest.mark.usefixtures("data_directory")

# Mean accuracy and reduction, in percent, from a reference implementation of the same methods.
REFERENCE_RESULTS = [
    ("prototypes:reducers=[]", 83.9, 0),
    ("wilson", 83.7, 16.3),
    ("wilson+hart", 81.6, 86.7),
    ("wilson+maxncn", 79.2, 87.7),
    ("wilson+iterativemaxncn", 68.1, 96.4),
    ("wilson+consistent", 81.7, 84.4),
    ("wilson+reconsistent", 81.1, 84.9),
    ("wilson+centroide", 80.4, 87.7),
    ("wilson+mixtgauss", 76.8, 95.2),
]


@pytest.mark.parametrize(("method", "accuracy", "reduction"), REFERENCE_RESULTS)
def test_mean_accuracy_and_reduction_on_thesis_datasets_match_reference(
    method, accuracy, reduction
):
    validators = {name: make_validator(name) for name in DATASET_NAMES}
    actual = average_over_datasets(evaluate_methods(validators, {method: method})).loc[method]
    assert (actual.accuracy, actual.reduction) == pytest.approx((accuracy, reduction), abs=1.5)


@pytest.mark.parametrize("dataset_name", DATASET_NAMES)
def test_default_max_group_size_has_no_effect_on_thesis_datasets(dataset_name):
    X, y = load_dataset(dataset_name)
    default_reducer = condensing.Reconsistent()
    unlimited_reducer = condensing.Reconsistent(max_group_size=None)
    assert max(map(list(y).count, set(y))) <= default_reducer.max_group_size
    assert_array_equal(
        default_reducer.fit(scale(X), y).sample_indices_,
        unlimited_reducer.fit(scale(X), y).sample_indices_,
    )
