"""Loads named data sets, and reads tables from files."""

from ppcrs._io.read_table import read_table
from ppcrs.datasets._loaders import load, names

__all__ = ["load", "names", "read_table"]
