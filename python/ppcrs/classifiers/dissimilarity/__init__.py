"""Linear and quadratic classifiers on the distances to prototypes."""

from ppcrs.classifiers.dissimilarity._classifier import DissimilarityClassifier

__all__ = ["DissimilarityClassifier"]
