"""Cross-validated comparison of classifiers, and reproductions of the two publications."""

from ppcrs.evaluation._compare import compare
from ppcrs.evaluation._comparison import Comparison
from ppcrs.evaluation._curves import prototype_curves

__all__ = ["Comparison", "compare", "prototype_curves"]
