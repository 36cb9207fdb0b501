"""The PPC paper's search for blocks, orderings and the size of the ensemble."""

from ppcrs.classifiers.ppc_cv._classifier import PPCClassifierCV

__all__ = ["PPCClassifierCV"]
