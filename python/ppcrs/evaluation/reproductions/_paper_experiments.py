"""The experiments of section 5 of the PPC paper: its splits, its methods and its baselines."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.naive_bayes import CategoricalNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import ppcrs
from ppcrs._base.estimator import draw_seed
from ppcrs._data.labels import encode_labels
from ppcrs._data.splits import make_stratified_splits
from ppcrs.baselines import FeatureProjectionClassifier, VotingCondensedClassifier
from ppcrs.editing import HamamotoBootstrap
from ppcrs.trees import Discretizer

# The paper trains on 100 unspecified rows of these data sets, so each run draws a new split.
_RANDOM_SPLIT_DATASETS, _N_TRAINING_ROWS = ("wine", "glass"), 100
# The number of runs of each data set. Each run has a different seed.
_N_RUNS = {"wine": 20, "glass": 20, "vowel": 20, "thyroid": 5, "pendigits": 5}
_N_NEIGHBORS_GRID = range(1, 16)
# Hyperparameters are selected by cross-validation on the training rows, with this many folds.
_N_FOLDS = 3

# The features and the labels of a training set or a test set.
XY = tuple[NDArray[Any], NDArray[Any]]


class Score(NamedTuple):
    """One entry of the paper's tables."""

    # In percent.
    accuracy: float
    # The selected "blocks" or "blocks, components", or "" if the method has neither. As in the
    # paper, "d" means one block per feature.
    hyperparameters: str = ""


def load_runs(dataset_name: str) -> list[tuple[XY, XY]]:
    """Return the training set and the test set of each run."""
    if dataset_name not in _RANDOM_SPLIT_DATASETS:
        train = ppcrs.datasets.load(dataset_name, "train")
        test = ppcrs.datasets.load(dataset_name, "test")
        return [(train, test)] * _N_RUNS[dataset_name]
    X, y = ppcrs.datasets.load(dataset_name)
    row_indices = np.arange(len(y))
    splits = (
        train_test_split(row_indices, train_size=_N_TRAINING_ROWS, stratify=y, random_state=seed)
        for seed in range(_N_RUNS[dataset_name])
    )
    return [
        ((X[train_indices], y[train_indices]), (X[test_indices], y[test_indices]))
        for train_indices, test_indices in splits
    ]


def _make_baselines(y: NDArray[Any], standardize: bool, seed: int) -> dict[str, Any]:
    """Return the classifiers of Table 2, and 1-NN with each kind of preprocessing, by name."""
    splits = make_stratified_splits(encode_labels(y), _N_FOLDS, _N_FOLDS, seed)
    knn = ppcrs.KNeighborsClassifier(1, standardize=standardize)
    bootstrap_grid = {"reducers": [[HamamotoBootstrap(k)] for k in _N_NEIGHBORS_GRID]}
    # This maps the paper's five levels, -1 to 1 in steps of 0.5, to the categories 0 to 4.
    level_encoder = FunctionTransformer(lambda levels: 2 * levels + 2)
    return {
        "NNC": knn,
        "k-NNC": GridSearchCV(knn, {"n_neighbors": _N_NEIGHBORS_GRID}, cv=splits),
        "NBC": make_pipeline(
            Discretizer("paper"), level_encoder, CategoricalNB(alpha=0, min_categories=5)
        ),
        "NNC(BS)": GridSearchCV(
            ppcrs.PrototypeClassifier(standardize=standardize), bootstrap_grid, cv=splits
        ),
        "MCNNC": VotingCondensedClassifier(standardize=standardize, random_state=seed),
        "wNNFP": FeatureProjectionClassifier(random_state=seed),
        "raw": ppcrs.KNeighborsClassifier(1),
        "standardised": ppcrs.KNeighborsClassifier(1, standardize=True),
        "on levels": make_pipeline(Discretizer("paper"), ppcrs.KNeighborsClassifier(1)),
    }


def score_run(train: XY, test: XY, standardize: bool, seed: int) -> dict[str, Score]:
    """Fit every method on `train`, and return its score on `test`, by name."""

    def compute_accuracy(classifier: Any) -> float:
        return 100 * float(np.mean(classifier.predict(test[0]) == test[1]))

    def format_n_blocks(model: ppcrs.Model) -> str:
        n_blocks = model._core.n_blocks
        return "d" if n_blocks == model.n_features_in_ else str(n_blocks)

    # Naive Bayes without smoothing takes the logarithm of zero.
    with np.errstate(divide="ignore"):
        scores = {
            name: Score(compute_accuracy(baseline.fit(*train)))
            for name, baseline in _make_baselines(train[1], standardize, seed).items()
        }
    synthetic = ppcrs.SyntheticNeighborsClassifier(standardize=standardize, random_state=seed)
    synthetic.fit(*train)
    # The splits are explicit, because the paper's folds do not keep duplicate rows together.
    splits = make_stratified_splits(encode_labels(train[1]), _N_FOLDS, _N_FOLDS, draw_seed(seed))
    ensemble = ppcrs.PPCClassifierCV(levels="paper", fusion="vote", cv=splits, random_state=seed)
    ensemble.fit(*train)
    single_model = ensemble.single_model_
    return scores | {
        "NNC(SP)": Score(compute_accuracy(synthetic), format_n_blocks(synthetic.model_)),
        "PPC-aNNC": Score(compute_accuracy(single_model), format_n_blocks(single_model)),
        "Ensemble": Score(
            compute_accuracy(ensemble),
            f"{format_n_blocks(ensemble.model_)}, {ensemble.n_estimators_}",
        ),
    }
