"""A per-feature affine scaler that converts to the steps of a model's input transform."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ppcrs import _native
from ppcrs._native_types import AffineStep
from ppcrs._utils.param_validation import check_flag


class FeatureScaler(NamedTuple):
    """Computes `(x - offset) / scale`, with the same rounding as a model that runs `steps`."""

    offset: NDArray[np.float64]
    scale: NDArray[np.float64]

    @classmethod
    def from_table(cls, table: NDArray[Any], feature_names: list[str], standardize: object) -> Self:
        """Return the standard scaler of `table`, or the identity if `standardize` is false.

        In both cases, raise `ValueError` if `table` has a value that is not finite.
        """
        means, stds = map(np.array, _native.compute_mean_and_std(table, feature_names))
        if check_flag("standardize", standardize):
            return cls(means, stds)
        return cls(np.zeros_like(means), np.ones_like(stds))

    def transform(self, table: NDArray[Any]) -> NDArray[Any]:
        """Return the scaled rows. The identity returns `table` itself, in its original dtype."""
        if not self.steps:
            return table
        # The native code rejects a value that overflows.
        with np.errstate(over="ignore"):
            scaled: NDArray[np.float64] = table - self.offset
            return np.divide(scaled, self.scale, out=scaled)

    def inverse_transform(self, table: NDArray[Any]) -> NDArray[Any]:
        return table * self.scale + self.offset if self.steps else table

    @property
    def steps(self) -> list[AffineStep]:
        """The steps that are equivalent to `transform`, without those that have no effect."""
        steps = []
        if (self.offset != 0).any():
            steps.append(AffineStep("add", (-self.offset).tolist()))
        if (self.scale != 1).any():
            steps.append(AffineStep("divide", self.scale.tolist()))
        return steps
