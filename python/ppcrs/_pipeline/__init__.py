"""Combines preprocessing steps and a classifier into one `Model`."""
