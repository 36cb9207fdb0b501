"""Checks whether matplotlib, an optional dependency, is installed, without importing it."""

from importlib.util import find_spec


def can_plot() -> bool:
    return find_spec("matplotlib") is not None


def check_can_plot() -> None:
    if not can_plot():
        raise ImportError("plots need matplotlib, which comes with ppcrs's extra [plots]")
