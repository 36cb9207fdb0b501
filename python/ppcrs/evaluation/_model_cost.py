"""Measures the size and the query cost of a fitted classifier. An unknown value is NaN."""

import math
import pickle
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np

from ppcrs import _native
from ppcrs._pipeline.conversion import get_final_step, pipeline_to_model
from ppcrs.model import Model


def try_convert_to_model(classifier: Any) -> Model | None:
    """Return the `Model` of `classifier`, or None if it cannot be saved as a model file."""
    with suppress(ValueError):
        return pipeline_to_model(classifier)
    return None


def count_bytes(classifier: Any, model: Model | None) -> float:
    """Return the file size of `model`, or if it is None, the size of the pickle of `classifier`."""
    if model is not None:
        return model.nbytes
    with suppress(pickle.PicklingError, TypeError):
        return len(cloudpickle.dumps(getattr(classifier, "best_estimator_", classifier)))
    return math.nan


def count_stored_rows(classifier: Any) -> float:
    """Return the number of rows or prototypes in `classifier`, averaged over its feature blocks."""
    final_step = get_final_step(classifier)
    if not isinstance(model := getattr(final_step, "model_", None), Model):
        return getattr(final_step, "n_samples_fit_", math.nan)
    return model._core.n_stored_vectors / model._core.n_blocks


def count_distances_per_query(model: Model | None, queries: Any) -> float:
    """Return the mean number of distances that `model` computes for a row of `queries`.

    A PPC ensemble counts one for each component and class, although it prunes most of them.
    """
    if model is None:
        return math.nan
    core = model._core
    if core.method == "knn":
        return float(np.mean(_native.count_distances(core, model._validate_input(queries))))
    return math.nan if core.n_distances_per_query is None else core.n_distances_per_query
