"""The entry point of out-of-core fitting, which dispatches on the type of the estimator."""

from collections.abc import Callable
from typing import Any

from ppcrs._out_of_core.executor import PartitionedData
from ppcrs._out_of_core.learned import fit_learned
from ppcrs._out_of_core.ppc import fit_ppc
from ppcrs._out_of_core.prototypes import fit_prototypes, split_reducer_chain
from ppcrs._out_of_core.scan import DatasetScanner
from ppcrs.classifiers.learned import LearnedPrototypeClassifier
from ppcrs.classifiers.ppc import PPCClassifier
from ppcrs.classifiers.prototypes import PrototypeClassifier

_FIT_FUNCTIONS: dict[type, Callable[[Any, DatasetScanner], Any]] = {
    PPCClassifier: fit_ppc,
    PrototypeClassifier: fit_prototypes,
    LearnedPrototypeClassifier: fit_learned,
}


def check_supports_out_of_core(estimator: Any) -> None:
    """Raise `ValueError` if the exact type of `estimator`, or its reducers, are not supported."""
    if type(estimator) not in _FIT_FUNCTIONS:
        supported_names = ", ".join(estimator_type.__name__ for estimator_type in _FIT_FUNCTIONS)
        raise ValueError(
            f"{type(estimator).__name__} cannot be fitted out of core. The supported estimators "
            f"are {supported_names}"
        )
    if type(estimator) is PrototypeClassifier:
        split_reducer_chain(estimator._clone_reducers())


def fit_out_of_core(estimator: Any, data: PartitionedData) -> Any:
    """Fit `estimator` in place by several passes over `data`, and return it."""
    check_supports_out_of_core(estimator)
    return _FIT_FUNCTIONS[type(estimator)](estimator, DatasetScanner.from_data(data))
