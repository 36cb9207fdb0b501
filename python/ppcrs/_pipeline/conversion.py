"""Converts a fitted scikit-learn pipeline to one `Model`."""

from collections.abc import Iterator
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.utils.validation import check_is_fitted

from ppcrs import _native
from ppcrs._columns.encoder import ColumnEncoder
from ppcrs._columns.pruning import prepend_encoder
from ppcrs._columns.scaled_input import prepend_affine_steps
from ppcrs._native_types import AffineStep
from ppcrs._pipeline.overrides import check_no_overrides
from ppcrs._pipeline.rank_deficiency import find_null_components, generate_probe_rows
from ppcrs.classifiers._base import Classifier
from ppcrs.model import Model

# A name and an estimator, as in `Pipeline.steps`.
type _NamedStep = tuple[str, Any]

# The largest accepted difference between the probabilities of a pipeline and of its model.
_PROBABILITY_TOLERANCE = 1e-3


def save(pipeline: Any, path: str | PathLike[str]) -> None:
    """Save a fitted pipeline that ends in a ppcrs classifier, for :func:`ppcrs.load` to open.

    ``StandardScaler``, ``MinMaxScaler``, ``MaxAbsScaler``, ``RobustScaler`` and ``PCA`` become part
    of the model, as does a ``ColumnEncoder`` that is the first step. Samplers act only in training,
    and are skipped. Any other step raises ``ValueError``. So does a subclass that overrides
    ``predict`` or ``predict_proba``, and a ``PCA`` on collinear columns if the predictions depend
    on its rounding errors, as they do with ``whiten=True``.

    Parameters
    ----------
    pipeline : Pipeline, ppcrs classifier, or a fitted search over either
        The fitted estimator. For a search, such as ``GridSearchCV``, ``best_estimator_`` is saved.
    path : str or path-like
        The file to write.

    Examples
    --------
    >>> import ppcrs
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import MinMaxScaler
    >>> pipeline = make_pipeline(MinMaxScaler(), ppcrs.KNeighborsClassifier(1))
    >>> ppcrs.save(pipeline.fit([[0], [90]], ["low", "high"]), "model.ppcrs")
    >>> ppcrs.load("model.ppcrs").predict([[20]]).tolist()
    ['low']
    """
    pipeline_to_model(pipeline).save(path)


def get_final_step(pipeline: Any) -> Any:
    """Return the last estimator of `pipeline`, looking inside nested pipelines and searches."""
    *_, (_, final_step) = _flatten_steps("", pipeline)
    return final_step


def pipeline_to_model(pipeline: Any) -> Model:
    """Return one model that predicts as `pipeline` does. See `save` for the supported steps."""
    *transformers, (_, classifier) = _flatten_steps("", pipeline)
    if not isinstance(classifier, Classifier):
        raise ValueError(
            f"the last step must be a ppcrs classifier, not {_describe_type(classifier)}"
        )
    _check_containers(pipeline, ("predict", "predict_proba"))
    model = classifier._get_exportable_model()
    transformers = [(name, step) for name, step in transformers if not _is_passthrough(step)]
    has_encoder = transformers and type(transformers[0][1]) is ColumnEncoder
    encoder = transformers.pop(0)[1] if has_encoder else None
    core = model._core
    if transformers:
        core = _prepend_transformers(transformers, core)
        for index, (_, step) in enumerate(transformers):
            if isinstance(step, PCA):
                _check_pca_rounding(transformers[index:], model)
    if encoder is not None:
        check_is_fitted(encoder)
        core = prepend_encoder(encoder, core)
    return model if core is model._core else Model(core, model.n_jobs)


def _prepend_transformers(transformers: list[_NamedStep], core: _native.Model) -> _native.Model:
    """Return the model that applies `transformers` to its input, and then `core`."""
    affine_steps = [
        affine_step for name, step in transformers for affine_step in _iter_affine_steps(name, step)
    ]
    _, first_step = transformers[0]
    feature_names = list(getattr(first_step, "feature_names_in_", ()))
    return prepend_affine_steps(core, first_step.n_features_in_, affine_steps, feature_names)


def _check_pca_rounding(transformers: list[_NamedStep], model: Model) -> None:
    """Raise `ValueError` if saving `transformers`, which start with a PCA, changes the predictions.

    Whitening, a later scaler or the classifier can scale a null component up to the size of the
    others. Its values are rounding errors, which depend on the BLAS and cannot be reproduced.
    """
    name, pca = transformers[0]
    is_null = find_null_components(pca)
    if not is_null.any():
        return
    transformed_rows = probe_rows = generate_probe_rows(pca)
    for _, step in transformers:
        feature_names = getattr(step, "feature_names_in_", None)
        # The rows are copied, because a step with copy=False transforms them in place.
        table = np.array(transformed_rows)
        transformed_rows = step.transform(
            table if feature_names is None else pd.DataFrame(table, columns=feature_names)
        )
    expected = model.predict_proba(np.asarray(transformed_rows))
    combined_model = Model(_prepend_transformers(transformers, model._core), model.n_jobs)
    actual = combined_model.predict_proba(probe_rows)
    if abs(actual - expected).max() > _PROBABILITY_TOLERANCE:
        raise ValueError(
            f"step {name!r} is a PCA with only rounding error in {is_null.sum()} of its "
            f"{len(is_null)} components, and the predictions depend on that error, which a model "
            f"file cannot reproduce. Fit it with n_components={max((~is_null).sum(), 1)}, or "
            "remove the collinear columns"
        )


def _check_containers(step: Any, method_names: tuple[str, ...]) -> None:
    """Raise `ValueError` if a search or a pipeline, at any depth, overrides a prediction method.

    `method_names` are the methods of `step` that run during prediction.
    """
    if isinstance(step, Classifier):
        return
    if hasattr(step, "best_estimator_"):
        check_no_overrides(step, method_names)
        _check_containers(step.best_estimator_, method_names)
    elif isinstance(step, Pipeline):
        check_no_overrides(step, (*method_names, "_iter"))
        for _, transformer in step.steps[:-1]:
            _check_containers(transformer, ("transform",))
        _check_containers(step.steps[-1][1], method_names)


def _describe_type(step: object) -> str:
    """Return the package and the class of `step`, as in "sklearn's Normalizer"."""
    return f"{type(step).__module__.partition('.')[0]}'s {type(step).__name__}"


def _flatten_steps(name: str, step: Any) -> Iterator[_NamedStep]:
    """Yield the estimators in `step`, in order, expanding nested pipelines and searches."""
    if not isinstance(step, Classifier):
        step = getattr(step, "best_estimator_", step)
    if not isinstance(step, Pipeline):
        yield name, step
        return
    for inner_name, inner_step in step.steps:
        yield from _flatten_steps(inner_name, inner_step)


def _is_passthrough(step: Any) -> bool:
    """Return whether `step` has no effect on prediction: it is None, "passthrough" or a sampler."""
    is_sampler = hasattr(step, "fit_resample") and not hasattr(step, "transform")
    return step is None or isinstance(step, str) or is_sampler


def _iter_affine_steps(name: str, step: Any) -> Iterator[AffineStep]:
    """Yield the equivalent of `step.transform`, or raise `ValueError` if `step` is unsupported."""
    # A subclass may override the transform, so the type must match exactly.
    if type(step) not in (StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler, PCA):
        raise ValueError(
            f"step {name!r} is {_describe_type(step)}, which a model file cannot hold. It can hold "
            "StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler and PCA, after a "
            "ColumnEncoder"
        )
    check_is_fitted(step)
    for operation, operand in _iter_operations(step):
        values = (
            np.full(step.n_features_in_, operand) if np.isscalar(operand) else np.ravel(operand)
        )
        yield AffineStep(operation, values.astype(np.float64).tolist())


def _iter_operations(step: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each `AffineStep.operation` of `step.transform` with its scalar or array operand.

    The order is the same as in scikit-learn, so that a scaler's results are rounded identically.
    """
    match step:
        case StandardScaler():
            yield from [("add", -step.mean_)] if step.with_mean else []
            yield from [("divide", step.scale_)] if step.with_std else []
        case RobustScaler():
            yield from [("add", -step.center_)] if step.with_centering else []
            yield from [("divide", step.scale_)] if step.with_scaling else []
        case MinMaxScaler():
            yield from [("multiply", step.scale_), ("add", step.min_)]
        case MaxAbsScaler():
            yield "divide", step.scale_
        case PCA():
            yield from [("add", -step.mean_), ("project", step.components_.T)]
            if step.whiten:
                component_std = np.sqrt(step.explained_variance_)
                yield "divide", np.maximum(component_std, np.finfo(component_std.dtype).eps)
    if getattr(step, "clip", False):
        # MaxAbsScaler has no `feature_range`, and clips to [-1, 1].
        yield from zip(
            ("at least", "at most"), getattr(step, "feature_range", (-1, 1)), strict=True
        )
