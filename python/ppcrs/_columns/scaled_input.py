"""Prepends a scaler to a model that fills missing values, to convert a pipeline to one model."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppcrs import _native
from ppcrs._native_types import AffineStep

# The relative and absolute error that a fill value may have after unscaling and scaling again.
_ROUND_TRIP_TOLERANCE = 1e-6


class _ElementwiseOperation(NamedTuple):
    apply: Callable[[Any, Any], Any]
    # Clipping has no inverse, so it returns the value unchanged.
    invert: Callable[[Any, Any], Any]
    # The operand that leaves a 0-or-1 feature unchanged.
    identity: float


_OPERATIONS = {
    "add": _ElementwiseOperation(np.add, np.subtract, 0.0),
    "multiply": _ElementwiseOperation(np.multiply, np.divide, 1.0),
    "divide": _ElementwiseOperation(np.divide, np.multiply, 1.0),
    "at least": _ElementwiseOperation(np.maximum, lambda value, _: value, 0.0),
    "at most": _ElementwiseOperation(np.minimum, lambda value, _: value, 1.0),
}


def prepend_affine_steps(
    core: _native.Model, n_inputs: int, steps: Sequence[AffineStep], feature_names: list[str]
) -> _native.Model:
    """Return the model that applies `steps` to its `n_inputs` columns, and then predicts as `core`.

    A scaler passes NaN on to the fill values of `core`. A model file fills first and then scales,
    so it needs the fill values before scaling. A projection rejects NaN, and so does its model.

    The model keeps a column selection of `core`, unless a projection mixes the columns.
    """
    if (selected_indices := core.selected_indices) is None:
        return _prepend_to_all_columns(core, n_inputs, steps, feature_names)
    is_elementwise = all(step.operation in _OPERATIONS for step in steps)
    steps = _select_outputs(steps, n_inputs, core.table_width, selected_indices)
    if not is_elementwise:
        return core.with_input_transform(n_inputs, steps, feature_names)
    selected_names = [feature_names[index] for index in selected_indices] if feature_names else []
    model = _prepend_to_all_columns(core, len(selected_indices), steps, selected_names)
    return model.with_column_selection(n_inputs, selected_indices, _native.FileLayout())


def _select_outputs(
    steps: Sequence[AffineStep], n_inputs: int, n_outputs: int, output_indices: list[int]
) -> list[AffineStep]:
    """Return the steps that compute only `output_indices`, of the `n_outputs` of `steps`.

    If no step is a projection, the result also takes only those of its `n_inputs` columns.
    """
    width, first_changed = n_inputs, 0
    for index, (operation, operands) in enumerate(steps):
        if operation not in _OPERATIONS:
            width, first_changed = len(operands) // width, index
    if width != n_outputs:
        raise ValueError(
            f"the transformers output {width} features, but the classifier was fitted on "
            f"{n_outputs}"
        )
    changed_steps = (
        AffineStep(operation, np.reshape(operands, (-1, width))[:, output_indices].ravel().tolist())
        for operation, operands in steps[first_changed:]
    )
    return [*steps[:first_changed], *changed_steps]


def _prepend_to_all_columns(
    core: _native.Model, n_inputs: int, steps: Sequence[AffineStep], feature_names: list[str]
) -> _native.Model:
    """Do as `prepend_affine_steps`, for `steps` that output exactly the columns of `core`."""
    columns = core.columns
    is_elementwise = all(step.operation in _OPERATIONS for step in steps)
    if columns is None or not is_elementwise or not columns.is_all_numeric:
        return core.with_input_transform(n_inputs, steps, feature_names)
    raw_fill_values = np.array(columns.fill_values)
    for operation, operands in reversed(steps):
        raw_fill_values = _OPERATIONS[operation].invert(raw_fill_values, operands)
    scaled_fill_values = raw_fill_values
    for operation, operands in steps:
        scaled_fill_values = _OPERATIONS[operation].apply(scaled_fill_values, operands)
    tolerance = _ROUND_TRIP_TOLERANCE
    if not np.allclose(scaled_fill_values, columns.fill_values, rtol=tolerance, atol=tolerance):
        raise ValueError(
            "a model file cannot apply this scaler before the classifier imputes missing values: "
            "put a ColumnEncoder first in the pipeline"
        )
    feature_counts = np.array(columns.feature_counts)
    feature_steps = []
    for operation, operands in steps:
        # A column's features are its value, and perhaps a missing indicator that is not scaled.
        feature_operands = np.full(feature_counts.sum(), _OPERATIONS[operation].identity)
        feature_operands[feature_counts.cumsum() - feature_counts] = operands
        feature_steps.append(AffineStep(operation, feature_operands.tolist()))
    scaled_core = core.with_input_transform(int(feature_counts.sum()), feature_steps, [])
    raw_columns = columns.with_fill_values(raw_fill_values.tolist())
    return scaled_core.with_column_encoder(raw_columns, _native.FileLayout(), feature_names)
