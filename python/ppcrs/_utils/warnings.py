"""Warnings about the user's model and data, which internal validation fits must not emit."""

import warnings
from contextlib import AbstractContextManager
from contextvars import ContextVar

# Unlike a warning filter, a context variable is local to a thread.
_is_validating = ContextVar("is_validating", default=False)


def suppress_during_validation() -> AbstractContextManager[object]:
    """Disable `warn_unless_validating` in a `with` block, for a model that is only scored."""
    return _is_validating.set(True)


def warn_unless_validating(message: str, stacklevel: int) -> None:
    """Emit a `UserWarning`. `stacklevel` is relative to the caller, as in `warnings.warn`."""
    if not _is_validating.get():
        warnings.warn(message, stacklevel=stacklevel + 1)
