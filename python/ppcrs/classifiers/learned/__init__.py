"""Quantized prototypes, trained by gradient descent."""

from ppcrs.classifiers.learned._classifier import LearnedPrototypeClassifier

__all__ = ["LearnedPrototypeClassifier"]
