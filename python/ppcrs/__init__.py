"""Small, fast nearest-neighbour classifiers.

Public names are imported on first use, so loading a model and predicting imports only numpy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ppcrs._native import SIMD_LEVEL, __version__

if TYPE_CHECKING:
    from ppcrs import baselines, condensing, datasets, editing, evaluation, search, trees
    from ppcrs import dask as dask
    from ppcrs._columns.encoder import ColumnEncoder
    from ppcrs._pipeline.conversion import save
    from ppcrs.classifiers.compact import CompactClassifier
    from ppcrs.classifiers.dissimilarity import DissimilarityClassifier
    from ppcrs.classifiers.learned import LearnedPrototypeClassifier
    from ppcrs.classifiers.neighbors import KNeighborsClassifier, NCNClassifier
    from ppcrs.classifiers.ppc import PPCClassifier
    from ppcrs.classifiers.ppc_cv import PPCClassifierCV
    from ppcrs.classifiers.prototypes import PrototypeClassifier
    from ppcrs.classifiers.synthetic import SyntheticNeighborsClassifier
    from ppcrs.evaluation import Comparison, compare
    from ppcrs.model import Model, load
    from ppcrs.search import NearestNeighbors

__all__ = [
    "SIMD_LEVEL",
    "ColumnEncoder",
    "CompactClassifier",
    "Comparison",
    "DissimilarityClassifier",
    "KNeighborsClassifier",
    "LearnedPrototypeClassifier",
    "Model",
    "NCNClassifier",
    "NearestNeighbors",
    "PPCClassifier",
    "PPCClassifierCV",
    "PrototypeClassifier",
    "SyntheticNeighborsClassifier",
    "__version__",
    "baselines",
    "compare",
    "condensing",
    "datasets",
    "editing",
    "evaluation",
    "load",
    "save",
    "search",
    "trees",
]

# The submodule that defines each lazily imported class and function.
_MODULE_OF_NAME = {
    "ColumnEncoder": "_columns.encoder",
    "CompactClassifier": "classifiers.compact",
    "Comparison": "evaluation",
    "DissimilarityClassifier": "classifiers.dissimilarity",
    "KNeighborsClassifier": "classifiers.neighbors",
    "LearnedPrototypeClassifier": "classifiers.learned",
    "Model": "model",
    "NCNClassifier": "classifiers.neighbors",
    "NearestNeighbors": "search",
    "PPCClassifier": "classifiers.ppc",
    "PPCClassifierCV": "classifiers.ppc_cv",
    "PrototypeClassifier": "classifiers.prototypes",
    "SyntheticNeighborsClassifier": "classifiers.synthetic",
    "compare": "evaluation",
    "load": "model",
    "save": "_pipeline.conversion",
}


def _import_lazily(name: str) -> Any:
    """Import the public class, function or submodule `name`, and cache it in this module."""
    # "dask" is not in `__all__`, so that `from ppcrs import *` works without the dask extra.
    if name not in __all__ and name != "dask":
        raise AttributeError(f"module 'ppcrs' has no attribute {name!r}")
    module = import_module(f"ppcrs.{_MODULE_OF_NAME.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _MODULE_OF_NAME else module
    return globals()[name]


def __dir__() -> list[str]:
    return __all__


# A type checker that saw a module-level `__getattr__` would accept any misspelled name.
if not TYPE_CHECKING:
    __getattr__ = _import_lazily
