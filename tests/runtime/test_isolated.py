"""Tests of `tests.isolated`, on which the other tests of this package depend."""

from importlib import import_module

import pytest

from tests.isolated import PRELOADED_MODULES


@pytest.mark.parametrize("module_name", PRELOADED_MODULES)
def test_preloaded_module_is_importable(module_name):
    """The fork server ignores an ImportError, so a wrong name would only slow the tests down."""
    import_module(module_name)
