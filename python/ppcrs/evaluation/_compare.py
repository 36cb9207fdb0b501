"""`ppcrs.compare`: builds each method's estimators, cross-validates them and collects the results.

A method string is the text form of a classifier, such as "wilson+hart", which `parse_method` reads.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ppcrs._columns.categorical import CategoricalColumn
from ppcrs._columns.encoder import ColumnEncoder, infer_columns
from ppcrs._columns.time_order import get_timestamp_columns
from ppcrs._columns.type_inference import make_data_frame
from ppcrs._data.arrays import get_feature_names
from ppcrs._data.sampling import sample_randomly
from ppcrs._method_spec import describe_method, parse_method
from ppcrs._utils.param_validation import check_integer
from ppcrs.evaluation._aggregation import ResultAggregator, add_method_statuses
from ppcrs.evaluation._comparison import Comparison
from ppcrs.evaluation._cross_validation import CacheDirectory, CrossValidator
from ppcrs.evaluation._curves import make_prototype_grid, measure_curves
from ppcrs.evaluation._default_methods import MethodSpec, get_default_methods
from ppcrs.evaluation._results import DatasetSummary
from ppcrs.evaluation._tuning import KnnParams, tune_knn

DEFAULT_BASELINE = "scikit-learn k-NN"

# More test rows in a fold would dominate the run time, and add little precision.
_MAX_TEST_ROWS = 10_000
_N_CURVE_SIZES = 6
_MAX_CURVE_PROTOTYPES = 1000


def compare(
    X: Any,
    y: Any,
    methods: Mapping[str, Any] | Iterable[str] | None = None,
    cv: Any = 5,
    *,
    groups: Any = None,
    baseline: str | None = None,
    curves: bool = True,
    cache: CacheDirectory = None,
    random_state: int = 0,
    n_jobs: int | None = None,
) -> Comparison:
    """Cross-validate classifiers on the same folds, for accuracy, size and speed.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The features. For a method that is given as a string, raw columns are encoded by a
        :class:`ppcrs.ColumnEncoder` inside each fold.
    y : array-like of shape (n_samples,)
        The class labels.
    methods : dict, list of str or None, default=None
        None selects the default methods: scikit-learn's k-NN, every search structure, the main
        reducers, PPC ensembles and compact models. A list of method strings such as
        ``"wilson+hart"`` compares those with scikit-learn's k-NN. A dict maps names to method
        strings or to scikit-learn classifiers. A classifier receives ``X`` unchanged, so put any
        scaling and tuning in a pipeline or a hyperparameter search.
    cv : int, splitter or iterable of splits, default=5
        An integer is a number of shuffled stratified folds, which keep duplicate rows together. If
        ``X`` is a frame that is sorted by a timestamp column, the folds go forward in time instead.
        With ``groups``, they are those of ``GroupKFold``.
    groups : array-like of shape (n_samples,), optional
        Group labels. The rows of one group are never split between training and testing. The labels
        are also passed to each classifier whose ``fit`` uses groups.
    baseline : str, optional
        The name of the method against which accuracy differences are measured. By default, the
        first method.
    curves : bool, default=True
        Whether to measure accuracy as a function of the number of prototypes. It applies only if
        ``methods`` is None.
    cache : str or path-like, optional
        A directory in which each fold's result is stored. A later call with the same directory
        computes only the missing results.
    random_state : int, default=0
        The seed of the stratified folds, and of the methods that are given as strings.
    n_jobs : int or None, default=None
        The number of fits to run in parallel. None uses joblib's configuration, or else all cores
        if the remaining folds are estimated to take over five seconds.

    Returns
    -------
    Comparison
        The results by method, by fold and by class, and a recommendation. A method that raises an
        exception has the status "failed", and does not stop the others.

    Raises
    ------
    ValueError
        If ``methods`` is empty or invalid, ``baseline`` is not one of the methods, ``y`` has fewer
        than two classes, or a split has a row or a group on both sides.

    Examples
    --------
    >>> import ppcrs
    >>> result = ppcrs.compare(*ppcrs.datasets.load("iris"), ["wilson+hart", "ppc"])
    >>> result.table.index.tolist()
    ['scikit-learn k-NN', 'wilson+hart', 'ppc']
    """
    seed = check_integer("random_state", random_state, 0, 2**32 - 1)
    feature_names = get_feature_names(X)
    if isinstance(methods, Mapping):
        validator = CrossValidator.from_xy(X, y, cv, groups, seed, n_jobs, cache)
        plan = _plan_from_mapping(methods, validator.group_dependent_rows(X, cv, seed), seed)
    else:
        specs = None if methods is None else _make_method_specs(methods)
        validator = CrossValidator.from_xy(_convert_columns(X), y, cv, groups, seed, n_jobs, cache)
        plan = _plan_from_specs(specs, validator.group_dependent_rows(X, cv, seed), seed)
    validator, estimators_by_method, skip_reasons, knn_params, is_subsampled = plan
    if not (method_names := list(estimators_by_method)):
        raise ValueError("methods is empty")
    baseline = method_names[0] if baseline is None else str(baseline)
    if baseline not in method_names:
        raise ValueError(f"the baseline {baseline!r} is not one of the methods: {method_names}")

    estimators_to_run = {
        name: estimators
        for name, estimators in estimators_by_method.items()
        if name not in skip_reasons
    }
    cv_results = validator.evaluate(estimators_to_run, "comparing", is_timed=True)
    curve_table = None
    # The curves include Chen's method, so they are omitted if it was skipped or failed.
    if curves and methods is None and "Wilson + Chen" in cv_results.results:
        sizes = make_prototype_grid(validator, _N_CURVE_SIZES, _MAX_CURVE_PROTOTYPES)
        curve_table = measure_curves(validator, sizes, seed, knn_params)

    aggregator = ResultAggregator(validator, cv_results)
    method_strings: list[Any] = [
        _get_method_string(estimator)
        for name in cv_results.results
        for estimator in estimators_by_method[name]
    ]
    return Comparison(
        table=add_method_statuses(
            aggregator.compare_to_baseline(baseline),
            method_names,
            skip_reasons,
            cv_results.failures,
        ),
        folds=aggregator.by_fold.assign(settings=method_strings),
        recalls=aggregator.by_class,
        curves=curve_table,
        baseline=baseline,
        dataset=DatasetSummary.from_validator(validator, feature_names, is_subsampled),
    )


class _ComparisonPlan(NamedTuple):
    """The folds and the estimators of a comparison, before any method is evaluated."""

    validator: CrossValidator
    # For each method, one unfitted estimator per fold. Skipped methods are included.
    estimators_by_method: dict[str, list[Any]]
    skip_reasons: dict[str, str]
    # The tuned parameters of each fold, which the prototype curves reuse.
    knn_params: Sequence[KnnParams] = ()
    # Whether any test set was cut to `_MAX_TEST_ROWS` rows.
    is_subsampled: bool = False


def _plan_from_mapping(
    methods: Mapping[str, Any], validator: CrossValidator, seed: int
) -> _ComparisonPlan:
    """Plan the comparison of a dict of methods.

    A classifier is used unchanged, on the user's `X`. A method string is tuned, and is fitted on
    the converted columns, as it would be in a list.
    """
    method_by_name = {str(name): _check_method(name, method) for name, method in methods.items()}
    estimators_by_method = {
        name: [method] * len(validator.splits) for name, method in method_by_name.items()
    }
    if method_strings := {
        name: method for name, method in method_by_name.items() if isinstance(method, str)
    }:
        converted_X = _convert_columns(validator.X)
        knn_params = tune_knn(replace(validator, X=converted_X), seed)
        for name, method in method_strings.items():
            estimators_by_method[name] = [
                params.make_classifier(method, seed) for params in knn_params
            ]
        validator = replace(validator, X_by_method=dict.fromkeys(method_strings, converted_X))
    return _ComparisonPlan(validator, estimators_by_method, {})


def _plan_from_specs(
    specs: dict[str, MethodSpec] | None, validator: CrossValidator, seed: int
) -> _ComparisonPlan:
    """Plan the comparison of scikit-learn's k-NN with `specs`, or if None the default methods."""
    is_subsampled = any(len(test_indices) > _MAX_TEST_ROWS for _, test_indices in validator.splits)
    validator = _prepare_validator(validator, seed)
    knn_params = tune_knn(validator, seed)
    n_train, n_test = map(len, validator.splits[0])
    specs = specs or get_default_methods(n_train, n_test, validator.X.shape[1])
    estimators_by_method = {DEFAULT_BASELINE: [params.make_baseline() for params in knn_params]}
    for name, spec in specs.items():
        estimators_by_method[name] = [
            params.make_classifier(spec.method, seed) for params in knn_params
        ]
    skip_reasons = {name: spec.skip_reason for name, spec in specs.items() if spec.skip_reason}
    return _ComparisonPlan(validator, estimators_by_method, skip_reasons, knn_params, is_subsampled)


def _make_method_specs(methods: Iterable[str]) -> dict[str, MethodSpec]:
    """Validate one or more method strings, and return their specs, each named by its string."""
    method_strings = [methods] if isinstance(methods, str) else list(methods)
    if not method_strings:
        raise ValueError("methods is empty")
    for method in method_strings:
        if not isinstance(method, str):
            raise ValueError(
                f"methods must be a dict from names to classifiers, to hold {method!r}"
            )
        parse_method(method)
    return {str(method): MethodSpec(method) for method in method_strings}


def _check_method(name: str, method: Any) -> Any:
    """Return `method` if it is a valid method string or a classifier instance."""
    if isinstance(method, str):
        parse_method(method)
    elif isinstance(method, type) or not hasattr(method, "fit"):
        raise ValueError(f"the method {name!r} must be a scikit-learn classifier, not {method!r}")
    return method


def _get_method_string(estimator: Any) -> str | None:
    """Return the `--method` value of `estimator`, or None if it has none.

    A leading `ColumnEncoder` is omitted, because `ppcrs fit` always adds one.
    """
    steps = [step for _, step in getattr(estimator, "steps", [])]
    has_encoder = len(steps) == 2 and type(steps[0]) is ColumnEncoder
    return describe_method(steps[1] if has_encoder else estimator)


def _convert_columns(X: Any) -> Any:
    """Infer the column types of `X`, and drop its row id columns.

    The result is an array if every value is an ordinary number, and otherwise a typed frame.
    """
    reader, columns, id_indices = infer_columns(X, drop_ids=True)
    columns = columns.drop_columns(id_indices)
    features: dict[int, Any] = columns.features
    needs_encoding = any(
        isinstance(values, CategoricalColumn) or np.isnan(values).any()
        for values in features.values()
    )
    # Timestamps need a frame too, in which a method with internal splits finds the time order.
    if needs_encoding or columns.formats or get_timestamp_columns(X):
        return make_data_frame(reader, columns, reader.has_header)
    return np.column_stack(list(features.values()))


def _prepare_validator(validator: CrossValidator, seed: int) -> CrossValidator:
    """Subsample each test set to `_MAX_TEST_ROWS`, and make the labels valid for scikit-learn."""
    random_state, labels = np.random.RandomState(seed), validator.labels
    splits = [
        (train_indices, np.sort(sample_randomly(test_indices, _MAX_TEST_ROWS, random_state)))
        for train_indices, test_indices in validator.splits
    ]
    # scikit-learn accepts fewer label types than ppcrs, so any other type is converted to strings.
    is_integer_or_bool = labels.decode_classes().dtype.kind in "iub"
    return replace(
        validator, splits=splits, labels=labels if is_integer_or_bool else labels._replace(kind="U")
    )
