"""Numeric input, labels, samples and splits.

This file imports nothing, so that `ppcrs.model` depends only on numpy.
"""
