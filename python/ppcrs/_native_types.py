"""The typed arguments of `ppcrs._native`. The bindings read each record by attribute name."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppcrs._native import FeaturePlan

# Classes are numbered in two ways. The dtypes differ, so that mypy and the bindings both refuse one
# numbering in place of the other. See "Class numberings" in docs/architecture.md.
type ClassIds = NDArray[np.uint32]
"""Indices into the sorted labels, which are `classes_`."""
type AppearanceIds = NDArray[np.int32]
"""Classes numbered in order of first appearance in `y`, which their labels cannot change."""

# Feature indices, indexed by class and then by block. A single partition applies to every class.
type Partitions = list[list[list[int]]]


class AffineStep(NamedTuple):
    """One arithmetic step of a model's input transform."""

    operation: Literal["add", "multiply", "divide", "at least", "at most", "project"]
    values: list[float]


class WeightedVotes(NamedTuple):
    """The votes of the members of an ensemble."""

    # C-contiguous, of shape (n_rows, n_voters).
    class_ids: ClassIds
    # Flat: one weight for each voter, or one for each element of `class_ids`.
    weights: NDArray[np.float64]
    # Every class id, in the order in which the classes win a tie.
    tie_break_order: list[int]


@dataclass(frozen=True, kw_only=True)
class EnsembleSpec:
    """The feature blocks and the feature orderings of a PPC ensemble."""

    # For each of the `n_estimators` components, the index of its ordering in the stream of `seed`.
    ordering_ids: list[int]
    n_features: int
    partitions: Partitions
    # For each class id, the key of its random stream. By default it is the appearance id.
    class_keys: list[int]
    seed: int


class ModelShape(NamedTuple):
    """The hyperparameters that, with a `FeaturePlan`, determine the size of a learned model."""

    n_prototypes: int
    n_components: int | None
    bits: int
    projection_bits: int


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The hyperparameters of one training run of learned prototypes."""

    shape: ModelShape
    # Indexed by appearance id. The mean weight over the rows is 1.
    class_weights: list[float]
    # The fraction of each mini-batch that the teacher labels.
    distillation: float
    validation_fraction: float
    max_iter: int
    seed: int


class Checkpoint(NamedTuple):
    """The state from which the training of learned prototypes resumes."""

    plan: FeaturePlan
    # The weights and the optimizer state. The mean of several such arrays is also a valid state.
    parameters: NDArray[np.float32]
    # The class of each prototype.
    appearance_ids: AppearanceIds
