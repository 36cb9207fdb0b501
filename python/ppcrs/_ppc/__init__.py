"""Quantization, feature partitions and ensemble construction for the PPC estimators."""
