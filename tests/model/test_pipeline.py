"""`ppcrs.save` converts a pipeline to an equivalent model file, or raises ValueError."""

import numpy as np
import pandas as pd
import pytest
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from numpy.testing import assert_array_equal
from sklearn import neighbors
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    RobustScaler,
    StandardScaler,
)

import ppcrs
from tests.helpers import CLASSIFIERS

X, y = ppcrs.datasets.load("wine", as_frame=True)
QUERIES = X * np.random.default_rng(0).uniform(0.5, 1.5, X.shape)

# Sequences of preprocessing steps that a model file can hold.
PREPROCESSING_STEPS = [
    [],
    ["passthrough"],
    [StandardScaler()],
    [StandardScaler(with_mean=False)],
    [StandardScaler(with_std=False)],
    [MinMaxScaler((-2, 3), clip=True)],
    [MaxAbsScaler()],
    [RobustScaler()],
    [RobustScaler(with_centering=False, unit_variance=True)],
    [StandardScaler().set_output(transform="pandas"), PCA(4)],
    [make_pipeline(MinMaxScaler(), PCA(5, whiten=True)), MaxAbsScaler()],
]


@pytest.fixture
def save_and_load(tmp_path):
    """A function that saves `pipeline` under `tmp_path`, and returns the loaded model."""

    def round_trip(pipeline):
        ppcrs.save(pipeline, tmp_path / "model.ppcrs")
        return ppcrs.load(tmp_path / "model.ppcrs")

    return round_trip


@pytest.mark.parametrize("make_classifier", CLASSIFIERS.values(), ids=CLASSIFIERS)
@pytest.mark.parametrize("steps", PREPROCESSING_STEPS, ids=str)
def test_saved_model_predicts_same_as_pipeline(save_and_load, steps, make_classifier):
    pipeline = make_pipeline(*steps, make_classifier()).fit(X, y)
    model = save_and_load(pipeline)
    assert model.feature_names_in_.tolist() == list(X)
    assert_array_equal(model.predict(QUERIES.iloc[:, ::-1]), pipeline.predict(QUERIES))
    assert np.allclose(model.predict_proba(QUERIES), pipeline.predict_proba(QUERIES))


def test_saved_scaler_preserves_distance_ties(save_and_load):
    X_train, queries = np.random.default_rng(0).integers(4, size=(2, 500, 6))
    for scaler in (StandardScaler(), MinMaxScaler(), RobustScaler()):
        pipeline = make_pipeline(scaler, ppcrs.KNeighborsClassifier(1)).fit(
            X_train, np.arange(500) // 3
        )
        assert_array_equal(save_and_load(pipeline).predict(queries), pipeline.predict(queries))


def test_save_skips_samplers_and_uses_best_estimator_of_grid_search(save_and_load):
    steps = RandomUnderSampler(random_state=0), StandardScaler(), ppcrs.KNeighborsClassifier()
    grid = {"kneighborsclassifier__n_neighbors": [1, 7]}
    search = GridSearchCV(make_sampling_pipeline(*steps), grid).fit(X, y)
    assert_array_equal(save_and_load(search).predict(QUERIES), search.predict(QUERIES))


def test_saved_pipeline_reports_errors_in_terms_of_untransformed_input(save_and_load):
    model = save_and_load(
        make_pipeline(MinMaxScaler(clip=True), PCA(2), ppcrs.NCNClassifier()).fit(X, y)
    )
    invalid_queries = pd.DataFrame(QUERIES, copy=True)
    invalid_queries.loc[70, "hue"] = np.inf
    with pytest.raises(ValueError, match='infinity at row 70, column "hue"'):
        model.predict(invalid_queries)
    with pytest.raises(ValueError, match=r"X has 2 features, but .* expecting 13"):
        model.predict([[0, 0]])


def test_save_rejects_unsupported_or_unfitted_pipeline_and_writes_nothing(save_and_load, tmp_path):
    with pytest.raises(ValueError, match="step 'normalizer' is sklearn's Normalizer"):
        save_and_load(make_pipeline(Normalizer(), ppcrs.KNeighborsClassifier()).fit(X, y))
    with pytest.raises(ValueError, match="not sklearn's KNeighborsClassifier"):
        save_and_load(make_pipeline(StandardScaler(), neighbors.KNeighborsClassifier()).fit(X, y))
    with pytest.raises(NotFittedError):
        save_and_load(make_pipeline(StandardScaler(), ppcrs.KNeighborsClassifier()))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("make_classifier", CLASSIFIERS.values(), ids=CLASSIFIERS)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "steps",
    [
        [PCA(whiten=True)],
        [StandardScaler(), PCA(whiten=True, svd_solver="full")],
        [PCA(svd_solver="full"), MinMaxScaler()],
        [StandardScaler().set_output(transform="pandas"), PCA(svd_solver="full")],
    ],
    ids=str,
)
def test_pca_on_collinear_columns_is_saved_equivalently_or_rejected(
    save_and_load, steps, dtype, make_classifier
):
    collinear = X.assign(doubled=2 * X["hue"], total=X["ash"] + X["alcohol"]).astype(dtype)
    pipeline = make_pipeline(*steps, make_classifier()).fit(collinear, y)
    try:
        model = save_and_load(pipeline)
    except ValueError as error:
        assert "rounding error" in str(error)  # noqa: PT017 (either outcome is correct)
    else:
        assert_array_equal(model.predict(collinear), pipeline.predict(collinear))


def test_rank_deficient_whitened_pca_error_suggests_valid_n_components(save_and_load):
    collinear = X.assign(doubled=2 * X["hue"])
    pca = PCA(whiten=True, svd_solver="full")
    pipeline = make_pipeline(pca, ppcrs.KNeighborsClassifier())
    with pytest.raises(ValueError, match=r"step 'pca' .* 1 of its 14 .* n_components=13"):
        save_and_load(pipeline.fit(collinear, y))
    for params in ({"n_components": 13}, {"n_components": None, "whiten": False}):
        pca.set_params(**params)
        pipeline.fit(collinear, y)
        assert_array_equal(save_and_load(pipeline).predict(collinear), pipeline.predict(collinear))


def override_method(base_class, name):
    """Return a subclass "Custom" of `base_class` whose mixin reverses the result of `name`."""

    def call_parent(self, *arguments):
        return getattr(base_class, name)(self, *arguments)[::-1]

    return type("Custom", (type("Mixin", (), {name: call_parent}), base_class), {})


@pytest.mark.parametrize("name", ["predict", "predict_proba", "_validate_predict_input"])
@pytest.mark.parametrize("base_class", [ppcrs.KNeighborsClassifier, ppcrs.PPCClassifier])
def test_save_rejects_classifier_that_overrides_prediction(
    save_and_load, tmp_path, base_class, name
):
    classifier = override_method(base_class, name)().fit(X, y)
    patched = base_class().fit(X, y)
    setattr(patched, name, getattr(classifier, name))
    for estimator in (classifier, patched, make_pipeline("passthrough", classifier)):
        with pytest.raises(ValueError, match=f"overrides {name}"):
            save_and_load(estimator)
    with pytest.raises(ValueError, match=f"Custom overrides {name}"):
        classifier.save(tmp_path / "model.ppcrs")
    assert not list(tmp_path.iterdir())


def test_save_rejects_pipeline_or_grid_search_that_overrides_prediction(save_and_load):
    knn, scaler_steps = ppcrs.KNeighborsClassifier(), [("scaler", StandardScaler())]
    custom = override_method(Pipeline, "predict")([*scaler_steps, ("knn", knn)])
    for estimator in (
        custom,
        GridSearchCV(custom, {"knn__n_neighbors": [1]}),
        override_method(GridSearchCV, "predict_proba")(knn, {"n_neighbors": [1]}),
        make_pipeline(override_method(Pipeline, "transform")(scaler_steps), knn),
    ):
        with pytest.raises(ValueError, match="Custom overrides"):
            save_and_load(estimator.fit(X, y))


def test_save_accepts_subclasses_that_do_not_override_prediction(save_and_load):
    class LoggingClassifier(ppcrs.KNeighborsClassifier):
        def fit(self, X, y):
            self.row_count_ = len(X)
            return super().fit(X, y)

    class NamedPipeline(Pipeline):
        def get_name(self):
            return "wine"

    pipeline = NamedPipeline([("scaler", StandardScaler()), ("knn", LoggingClassifier())]).fit(X, y)
    assert_array_equal(save_and_load(pipeline).predict(QUERIES), pipeline.predict(QUERIES))


def test_save_does_not_skip_transformer_that_has_fit_resample(save_and_load):
    class ResamplingNormalizer(Normalizer):
        def fit_resample(self, X, y):
            return X, y

    with pytest.raises(ValueError, match="ResamplingNormalizer, which a model file cannot hold"):
        save_and_load(make_pipeline(ResamplingNormalizer(), ppcrs.KNeighborsClassifier()).fit(X, y))
