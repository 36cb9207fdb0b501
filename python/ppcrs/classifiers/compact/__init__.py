"""The search for the best model at a size, or the smallest at an accuracy."""

from ppcrs.classifiers.compact._classifier import CompactClassifier

__all__ = ["CompactClassifier"]
