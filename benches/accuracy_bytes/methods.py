"""ppcrs and its baselines. Each yields a result for every budget that it fits in."""

import math
import pickle
import warnings
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import Any, NamedTuple

import hessboost
import numpy as np
from numpy.typing import NDArray
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import ppcrs
from benches.accuracy_bytes.split import TrainTestSplit

_MAX_BOOSTING_ROUNDS = 400
_EARLY_STOPPING_ROUNDS = 40
_MAX_HIDDEN_UNITS = 256
_SCALER_BYTES_PER_FEATURE = 4


class FitTime(NamedTuple):
    wall_seconds: float
    # The sum over all threads. Other processes affect it less than they do `wall_seconds`.
    cpu_seconds: float


class FitResult(NamedTuple):
    # None is the result without a budget.
    max_bytes: int | None
    # Of shape (n_test_rows, n_classes).
    probabilities: NDArray[Any]
    size_bytes: int
    fit_time: FitTime


type Budgets = Sequence[int]
# Takes a split, the budgets in ascending order, and a seed.
type Method = Callable[[TrainTestSplit, Budgets, int], Iterator[FitResult]]


def _time_fit[T](fit: Callable[..., T], *args: Any) -> tuple[T, FitTime]:
    """Return `fit(*args)` and its duration. Accuracy and convergence warnings are suppressed."""
    start_time, start_cpu_time = perf_counter(), process_time()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model = fit(*args)
    return model, FitTime(perf_counter() - start_time, process_time() - start_cpu_time)


def _predict_proba(estimator: Any, X: Any) -> NDArray[Any]:
    """Return the class probabilities, without warnings about unknown categories."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return np.asarray(estimator.predict_proba(X))


def _run_compact_classifier(split: TrainTestSplit, max_bytes: int | None, seed: int) -> FitResult:
    classifier = ppcrs.CompactClassifier(max_bytes, random_state=seed)
    _, fit_time = _time_fit(classifier.fit, split.X_train, split.y_train)
    probabilities = _predict_proba(classifier, split.X_test)
    return FitResult(max_bytes, probabilities, classifier.model_.nbytes, fit_time)


def run_ppcrs(split: TrainTestSplit, budgets: Budgets, seed: int) -> Iterator[FitResult]:
    for max_bytes in budgets:
        try:
            yield _run_compact_classifier(split, max_bytes, seed)
        except ValueError as error:
            if not str(error).startswith("no model fits"):
                raise
            print(f"Refused: {error}")


def run_ppcrs_default(split: TrainTestSplit, budgets: Budgets, seed: int) -> Iterator[FitResult]:
    yield _run_compact_classifier(split, None, seed)


def run_learned_prototypes(
    split: TrainTestSplit, budgets: Budgets, seed: int
) -> Iterator[FitResult]:
    """Fit with default parameters. The size is that of the model file, with the encoder."""
    pipeline = make_pipeline(
        ppcrs.ColumnEncoder(), ppcrs.LearnedPrototypeClassifier(random_state=seed)
    )
    _, fit_time = _time_fit(pipeline.fit, split.X_train, split.y_train)
    with TemporaryDirectory() as directory:
        model_path = Path(directory, "model.ppcrs")
        ppcrs.save(pipeline, model_path)
        size_bytes = model_path.stat().st_size
    yield FitResult(None, _predict_proba(pipeline, split.X_test), size_bytes, fit_time)


class _TreeParams(NamedTuple):
    max_depth: int
    toad_penalty_feature: int
    eta: float


class _TreeCandidate(NamedTuple):
    """Instances are ordered by `validation_loss`."""

    validation_loss: float
    n_rounds: int
    params: _TreeParams


def _train_trees(
    split: TrainTestSplit, rows: Any, params: _TreeParams, n_rounds: int, **options: Any
) -> hessboost.Booster:
    """Train on the training `rows` of `split`. `options` are passed to `hessboost.train`."""
    objective: dict[str, Any] = {"objective": "binary:logistic", "eval_metric": "logloss"}
    if split.n_classes > 2:
        objective = {
            "objective": "multi:softprob",
            "eval_metric": "mlogloss",
            "num_class": split.n_classes,
        }
    # Splits on sets of categories would fill a small budget, and overfit a column of many values.
    matrix = hessboost.DMatrix(split.one_hot_features[0][rows], label=split.y_train[rows])
    return hessboost.train(objective | params._asdict(), matrix, n_rounds, **options)


def _count_rounds_within(booster: hessboost.Booster, max_rounds: int, max_bytes: int) -> int:
    """Return the most rounds, up to `max_rounds`, whose compact model fits in `max_bytes`."""
    return bisect_right(
        range(1, max_rounds + 1),
        max_bytes,
        key=lambda n_rounds: booster[:n_rounds].to_compact().size_bytes,
    )


def _select_trees(
    split: TrainTestSplit, budgets: Budgets, seed: int, etas: Sequence[float]
) -> dict[int, _TreeCandidate]:
    """Return the candidate with the least log loss on a held-out fifth, by budget."""
    X, y = split.one_hot_features[0], split.y_train
    train, validation = train_test_split(
        np.arange(len(y)), test_size=0.2, stratify=y, random_state=seed
    )
    best_by_budget: dict[int, _TreeCandidate] = {}
    for params in map(_TreeParams._make, product((2, 4), (1, 8), etas)):
        history: dict[str, Any] = {}
        booster = _train_trees(
            split,
            train,
            params,
            _MAX_BOOSTING_ROUNDS,
            evals=[(hessboost.DMatrix(X[validation], label=y[validation]), "validation")],
            evals_result=history,
            early_stopping_rounds=_EARLY_STOPPING_ROUNDS,
            verbose_eval=False,
        )
        [losses] = history["validation"].values()
        for max_bytes in budgets:
            if max_rounds := _count_rounds_within(booster, len(losses), max_bytes):
                best_index = int(np.argmin(losses[:max_rounds]))
                candidate = _TreeCandidate(losses[best_index], best_index + 1, params)
                best_by_budget[max_bytes] = min(candidate, best_by_budget.get(max_bytes, candidate))
    return best_by_budget


def run_compact_trees(
    split: TrainTestSplit, budgets: Budgets, seed: int, etas: Sequence[float] = (0.4,)
) -> Iterator[FitResult]:
    """Select among boosted trees in hessboost's compact format, and refit on all training rows.

    The budgets share one selection, and one refit for each parameter setting. The fit time of a
    budget includes the whole of both.
    """
    _, X_test = split.one_hot_features
    best_by_budget, selection_time = _time_fit(_select_trees, split, budgets, seed, etas)

    @cache
    def refit_trees(params: _TreeParams) -> tuple[hessboost.Booster, FitTime]:
        n_rounds = max(best.n_rounds for best in best_by_budget.values() if best.params == params)
        return _time_fit(_train_trees, split, slice(None), params, n_rounds)

    for max_bytes, best in best_by_budget.items():
        booster, refit_time = refit_trees(best.params)
        # The refitted trees can be larger, so fewer rounds may fit.
        if n_rounds := _count_rounds_within(booster, best.n_rounds, max_bytes):
            model = booster[:n_rounds].to_compact()
            output = np.asarray(model.predict(X_test))
            probabilities = output if split.n_classes > 2 else np.column_stack([1 - output, output])
            fit_time = FitTime(*np.add(selection_time, refit_time).tolist())
            yield FitResult(max_bytes, probabilities, model.size_bytes, fit_time)


def run_mlp(split: TrainTestSplit, budgets: Budgets, seed: int) -> Iterator[FitResult]:
    """Fit the widest hidden layer that fits at one byte for each weight. No weight is rounded."""
    X, X_test = split.one_hot_features
    n_features, n_outputs = X.shape[1], _count_outputs(split)
    base_bytes = _SCALER_BYTES_PER_FEATURE * n_features + n_outputs
    bytes_per_unit = n_features + 1 + n_outputs

    @cache
    def fit_mlp(n_hidden_units: int) -> tuple[MLPClassifier, FitTime]:
        # The default rate and stopping rule end the training of a small table far too early.
        mlp = MLPClassifier(
            [n_hidden_units],
            learning_rate_init=0.01,
            early_stopping=True,
            n_iter_no_change=20,
            random_state=seed,
        )
        return _time_fit(mlp.fit, X, split.y_train)

    for max_bytes in budgets:
        n_hidden_units = min((max_bytes - base_bytes) // bytes_per_unit, _MAX_HIDDEN_UNITS)
        if n_hidden_units > 0:
            mlp, fit_time = fit_mlp(n_hidden_units)
            size_bytes = base_bytes + n_hidden_units * bytes_per_unit
            yield FitResult(max_bytes, mlp.predict_proba(X_test), size_bytes, fit_time)


def run_logistic_regression(
    split: TrainTestSplit, budgets: Budgets, seed: int
) -> Iterator[FitResult]:
    """Count one byte for each weight. No weight is rounded."""
    X, X_test = split.one_hot_features
    model, fit_time = _time_fit(LogisticRegression(max_iter=1000).fit, X, split.y_train)
    probabilities = model.predict_proba(X_test)
    size_bytes = (X.shape[1] + 1) * _count_outputs(split)
    for max_bytes in (None, *budgets):
        if max_bytes is None or size_bytes <= max_bytes:
            yield FitResult(max_bytes, probabilities, size_bytes, fit_time)


def run_full_size_boosting(
    split: TrainTestSplit, budgets: Budgets, seed: int
) -> Iterator[FitResult]:
    """Fit scikit-learn's default boosted trees, and ignore the budget. The size is the pickle's."""
    X, X_test = split.to_frames()
    categorical_names = list(X.select_dtypes("category"))
    # The booster takes at most 255 categories in a column.
    encoder = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=math.nan, max_categories=255
    )
    pipeline = make_pipeline(
        make_column_transformer((encoder, categorical_names), remainder="passthrough"),
        HistGradientBoostingClassifier(
            categorical_features=np.arange(X.shape[1]) < len(categorical_names), random_state=seed
        ),
    )
    _, fit_time = _time_fit(pipeline.fit, X, split.y_train)
    probabilities, size_bytes = pipeline.predict_proba(X_test), len(pickle.dumps(pipeline))
    for max_bytes in (None, *budgets):
        yield FitResult(max_bytes, probabilities, size_bytes, fit_time)


def _count_outputs(split: TrainTestSplit) -> int:
    return 1 if split.n_classes == 2 else split.n_classes


# These methods yield only a result without a budget.
UNBUDGETED_METHODS: dict[str, Method] = {
    "ppcrs default": run_ppcrs_default,
    "Learned prototypes": run_learned_prototypes,
}
BASELINES: dict[str, Method] = {
    "Compact trees": run_compact_trees,
    # A small budget holds few rounds of a multi-class model, which underfit with an `eta` of 0.4.
    "Tuned compact trees": partial(run_compact_trees, etas=(0.4, 1.0)),
    "Neural net": run_mlp,
    "Logistic regression": run_logistic_regression,
    "Full-size boosting": run_full_size_boosting,
}
METHODS: dict[str, Method] = {"ppcrs": run_ppcrs, **UNBUDGETED_METHODS, **BASELINES}
