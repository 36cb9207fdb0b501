"""Detects an estimator whose predictions depend on user code, which a model file cannot store."""

from collections.abc import Iterable

_SUPPORTED_PACKAGES = "ppcrs", "sklearn", "imblearn"


def check_no_overrides(estimator: object, method_names: Iterable[str]) -> None:
    """Raise `ValueError` if a subclass, a mixin or the instance overrides a library method.

    A library method is one of `method_names` that a class from `_SUPPORTED_PACKAGES` defines.
    """
    for name in method_names:
        # One flag for each class that defines the method, in method resolution order.
        is_library_definition = [
            base.__module__.partition(".")[0] in _SUPPORTED_PACKAGES
            for base in type(estimator).__mro__
            if name in vars(base)
        ]
        if any(is_library_definition) and (name in vars(estimator) or not is_library_definition[0]):
            raise ValueError(
                f"{type(estimator).__name__} overrides {name}. A model file holds no code, so it "
                "would predict differently: pickle the estimator instead"
            )
