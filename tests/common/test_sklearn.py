"""The estimators pass scikit-learn's estimator checks, and work in its meta-estimators."""

import pytest
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import ppcrs
from ppcrs.trees import Discretizer
from tests.helpers import CLASSIFIERS, make_blobs

# Many checks fit a few rows of noise. There k-NN can outscore `CompactClassifier` by chance, which
# causes a warning.
pytestmark = pytest.mark.filterwarnings("ignore:the compact model")

QUICK_ESTIMATORS = [
    ppcrs.PPCClassifier(n_blocks=2),
    ppcrs.KNeighborsClassifier(),
    ppcrs.NearestNeighbors(),
    ppcrs.ColumnEncoder(),
    Discretizer(),
]
SLOW_ESTIMATORS = [
    *(make_classifier() for make_classifier in CLASSIFIERS.values()),
    ppcrs.LearnedPrototypeClassifier(
        n_components=4, bits=2, projection_bits=2, max_features=3, distillation=0.5, max_iter=200
    ),
    ppcrs.LearnedPrototypeClassifier(standardize=False, max_iter=200),
    ppcrs.SyntheticNeighborsClassifier(2),
    ppcrs.baselines.VotingCondensedClassifier(3),
    ppcrs.baselines.FeatureProjectionClassifier(),
    ppcrs.NCNClassifier(),
    ppcrs.DissimilarityClassifier(),
    ppcrs.DissimilarityClassifier(discriminant="nlc"),
    ppcrs.CompactClassifier(cv=ShuffleSplit(1, test_size=0.3, random_state=0)),
    Discretizer("paper"),
]


@estimator_checks.parametrize_with_checks(QUICK_ESTIMATORS)
def test_basic_estimator_passes_sklearn_check(estimator, check):
    check(estimator)


@pytest.mark.slow
@estimator_checks.parametrize_with_checks(SLOW_ESTIMATORS)
def test_estimator_passes_sklearn_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", QUICK_ESTIMATORS + SLOW_ESTIMATORS, ids=repr)
def test_estimator_validates_column_names(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_select_from_model_uses_importances_of_learned_prototypes():
    X, _ = make_blobs(n_features=8)
    selector = SelectFromModel(CLASSIFIERS["learned"]()).fit(X, X[:, 5] > X[:, 5].mean())
    assert selector.get_support(indices=True).tolist() == [5]


@pytest.mark.slow
def test_grid_search_over_pipeline_works_in_worker_processes():
    pipeline = make_pipeline(StandardScaler(), ppcrs.PPCClassifier(random_state=0))
    search = GridSearchCV(pipeline, {"ppcclassifier__n_estimators": [1, 29]}, n_jobs=2)
    search.fit(*ppcrs.datasets.load("digits"))
    assert search.best_params_ == {"ppcclassifier__n_estimators": 29}
