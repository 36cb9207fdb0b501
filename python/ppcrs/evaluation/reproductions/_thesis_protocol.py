"""The thesis's protocol: standardize, edit, condense and classify, inside each of five folds."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ppcrs import datasets
from ppcrs._method_spec import parse_method, set_default_seed
from ppcrs.evaluation._aggregation import ResultAggregator
from ppcrs.evaluation._cross_validation import CacheDirectory, CrossValidator
from ppcrs.evaluation._statistics import compute_ideal_distance

DATASET_NAMES = (
    "cancer",
    "diabetes",
    "glass",
    "heart",
    "liver",
    "vehicle",
    "vowel",
    "wine",
    "phoneme",
    "satimage",
    "texture",
)
_N_FOLDS = 5


def load_dataset(name: str) -> tuple[Any, Any]:
    """Return the features and labels of a data set. For vowel, only the training split is used."""
    return datasets.load(name, "train" if name == "vowel" else None)


def make_validator(dataset_name: str, cache: CacheDirectory = None) -> CrossValidator:
    """Load a data set and split it into stratified folds, which treat the rows as independent."""
    X, y = load_dataset(dataset_name)
    return CrossValidator.from_xy(X, y, _N_FOLDS, groups=None, seed=0, n_jobs=None, cache=cache)


def evaluate_methods(
    validators: Mapping[str, CrossValidator], methods: Mapping[str, str], is_timed: bool = False
) -> pd.DataFrame:
    """Cross-validate `methods`, which maps names to method strings, on each data set.

    Returns the columns of `ResultAggregator.by_method`, indexed by "set" and "method". Raises
    `ValueError` if any method fails.
    """
    tables: dict[str, pd.DataFrame] = {}
    for dataset_name, validator in validators.items():
        estimators_by_method = {
            name: [set_default_seed(parse_method(method), 0)] * _N_FOLDS
            for name, method in methods.items()
        }
        cv_results = validator.evaluate(estimators_by_method, dataset_name, is_timed)
        for name, reason in cv_results.failures.items():
            raise ValueError(f"{name} failed on {dataset_name}: {reason}")
        tables[dataset_name] = ResultAggregator(validator, cv_results).by_method
    return pd.concat(tables, names=["set"])


def average_over_datasets(table: pd.DataFrame) -> pd.DataFrame:
    """Return each method's mean accuracy and reduction in `table`, and their ideal distance."""
    means = table.groupby("method", sort=False)[["accuracy", "reduction"]].mean()
    return means.assign(
        ideal_distance=compute_ideal_distance(means["accuracy"], means["reduction"])
    )
