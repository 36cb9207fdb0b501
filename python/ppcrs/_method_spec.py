"""Parses and formats method specifications, such as `wilson+chen:n_prototypes=50+fld`.

A specification is a chain of steps joined by `+`. A step is the name of a reducer or a classifier,
optionally followed by `:` and comma-separated `NAME=VALUE` parameters.
"""

import json
import re
from difflib import get_close_matches
from typing import Any, NamedTuple

import ppcrs


class _ClassifierAlias(NamedTuple):
    """What the short name of a classifier denotes."""

    # A name in the `ppcrs` package. It is resolved on use, so that the import stays lazy.
    class_name: str
    fixed_params: dict[str, str]


_CLASSIFIER_ALIASES = {
    "compact": _ClassifierAlias("CompactClassifier", {}),
    "learned": _ClassifierAlias("LearnedPrototypeClassifier", {}),
    "knn": _ClassifierAlias("KNeighborsClassifier", {}),
    "ncn": _ClassifierAlias("NCNClassifier", {}),
    "ppc": _ClassifierAlias("PPCClassifier", {}),
    "ppc-cv": _ClassifierAlias("PPCClassifierCV", {}),
    "synthetic": _ClassifierAlias("SyntheticNeighborsClassifier", {}),
    "prototypes": _ClassifierAlias("PrototypeClassifier", {}),
    **{
        discriminant: _ClassifierAlias("DissimilarityClassifier", {"discriminant": discriminant})
        for discriminant in ("fld", "nlc", "nqc")
    },
}


def _get_reducer_classes() -> dict[str, Any]:
    """Return every public reducer class, by its name in lower case."""
    modules = ppcrs.editing, ppcrs.condensing
    return {name.lower(): getattr(module, name) for module in modules for name in module.__all__}


def _normalize_name(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).lower()


def _split_steps(text: str) -> list[str]:
    # A + before a digit is the sign of an exponent, as in 1e+3, and not a separator.
    return [step.strip() for step in re.split(r"\+(?!\d)", text)]


def parse_steps(text: str) -> list[Any]:
    """Return an unfitted estimator for each step of the specification `text`."""
    return list(map(_parse_step, _split_steps(text)))


def parse_method(text: str) -> Any:
    """Return the unfitted classifier that `text` specifies.

    A chain that ends in a reducer denotes 1-NN on that reducer's output.
    """
    steps = parse_steps(text)
    if hasattr(steps[-1], "fit_resample"):
        steps.append(ppcrs.PrototypeClassifier())
    *reducers, classifier = steps
    if not reducers:
        return classifier
    if "reducers" not in classifier.get_params() or any(
        hasattr(reducer, "predict") for reducer in reducers
    ):
        raise ValueError(
            f"in the method {text!r}, only prototypes, fld, nlc or nqc can follow the reducers"
        )
    return classifier.set_params(reducers=reducers)


def parse_last_step_params(text: str) -> dict[str, Any]:
    """Return the parameters that the last step of `text` sets explicitly."""
    return _parse_params(_split_steps(text)[-1])


def _parse_step(step: str) -> Any:
    return _make_estimator(step.partition(":")[0]).set_params(**_parse_params(step))


def _parse_params(step: str) -> dict[str, Any]:
    """Return the `NAME=VALUE` parameters of `step`, checking that its estimator accepts them."""
    name, _, params_text = step.partition(":")
    valid_params, params = _make_estimator(name).get_params(deep=False), {}
    # Only a comma that precedes `NAME=` is a separator, so that a value may be a list.
    for assignment in re.split(r",(?=[^,=\[\]]*=)", params_text) if params_text else ():
        key, equals_sign, value = map(str.strip, assignment.partition("="))
        key = key.lower().replace("-", "_")
        if not equals_sign or key not in valid_params:
            raise ValueError(
                f"{name} takes NAME=VALUE with one of {', '.join(valid_params)}, not {assignment!r}"
            )
        params[key] = parse_value(value)
    return params


def _make_estimator(name: str) -> Any:
    """Return the classifier or reducer called `name`, with its default parameters."""
    for short_name, (class_name, fixed_params) in _CLASSIFIER_ALIASES.items():
        if _normalize_name(name) in (_normalize_name(short_name), class_name.lower()):
            return getattr(ppcrs, class_name)(**fixed_params)
    reducers = _get_reducer_classes()
    if _normalize_name(name) in reducers:
        return reducers[_normalize_name(name)]()
    matches = get_close_matches(name.lower(), [*_CLASSIFIER_ALIASES, *reducers], n=1)
    hint = f"Did you mean {matches[0]}?" if matches else f"The reducers are {', '.join(reducers)}"
    raise ValueError(f"{name!r} is not {', '.join(_CLASSIFIER_ALIASES)} or a reducer. {hint}")


def parse_value(text: str) -> Any:
    """Parse `text` as None, a boolean or JSON. Any other text is returned in lower case."""
    keywords = {"none": None, "true": True, "false": False}
    try:
        return keywords[text.lower()] if text.lower() in keywords else json.loads(text)
    except ValueError:
        return text.lower()


def describe_method(classifier: Any) -> str | None:
    """Return the specification of `classifier`, or None if no specification can express it.

    `random_state` and `n_jobs` are omitted.
    """
    reducers = getattr(classifier, "reducers", None) or []
    steps = [*map(_describe_step, reducers), _describe_step(classifier)]
    if None in steps:
        return None
    # After a reducer, a default `PrototypeClassifier` is implied.
    return "+".join(map(str, steps[:-1] if reducers and steps[-1] == "prototypes" else steps))


def _describe_step(estimator: Any) -> str | None:
    """Return the name and the non-default parameters of `estimator`, or None if that fails."""
    estimator_class = type(estimator)
    if not estimator_class.__module__.startswith("ppcrs."):
        return None
    params = estimator.get_params(deep=False)
    names = [
        short_name
        for short_name, (class_name, fixed_params) in _CLASSIFIER_ALIASES.items()
        if class_name == estimator_class.__name__
        and all(params[key] == fixed_params[key] for key in fixed_params)
    ]
    names = names or [
        name
        for name, reducer_class in _get_reducer_classes().items()
        if reducer_class is estimator_class
    ]
    if not names:
        return None
    default_params = _make_estimator(names[0]).get_params(deep=False)
    assignments = []
    for key, value in params.items():
        # The reducers are described as separate steps.
        is_omitted = key in ("random_state", "n_jobs") or (key == "reducers" and value)
        if not is_omitted and repr(value) != repr(default_params[key]):
            text = repr(value).strip("'").replace(" ", "").lower()
            if repr(parse_value(text)) != repr(value):
                return None
            assignments.append(f"{key}={text}")
    return f"{names[0]}:{','.join(assignments)}" if assignments else names[0]


def set_default_seed(estimator: Any, seed: int) -> Any:
    """Set `random_state` to `seed` if `estimator` has it and it is None. Return `estimator`."""
    if estimator.get_params(deep=False).get("random_state", 0) is None:
        estimator.set_params(random_state=seed)
    return estimator
