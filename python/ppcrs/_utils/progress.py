"""Progress bars for calls that run longer than `PROGRESS_DELAY_SECONDS`.

The Rust bindings import this module by name, and call `ProgressBar()`, `update(stage, done, total)`
and `close()` by name. Static tools do not see those calls, so any rename must also be made in
`rust/bindings/src/runtime.rs`.
"""

import os
import sys
from contextlib import AbstractContextManager
from contextvars import ContextVar
from importlib.util import find_spec
from time import monotonic
from typing import Any, Self

from ppcrs._native import PROGRESS_DELAY_SECONDS

_BAR_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {remaining} left"

_is_suppressed = ContextVar("is_suppressed", default=False)


def suppress_progress() -> AbstractContextManager[object]:
    """Disable new progress bars in a `with` block, for a task that an outer bar already covers."""
    return _is_suppressed.set(True)


def _should_show_progress() -> bool:
    """Return whether progress is enabled and stderr is a terminal or a notebook."""
    if _is_suppressed.get() or os.environ.get("PPCRS_PROGRESS") == "0" or sys.stderr is None:
        return False
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    # tqdm is missing if ppcrs was installed without its dependencies.
    return (is_notebook or sys.stderr.isatty()) and find_spec("tqdm") is not None


class ProgressBar:
    """A tqdm bar on stderr, which appears at the first `update`. The caller applies the delay."""

    def __init__(self) -> None:
        self._is_enabled = _should_show_progress()
        self._stage = ""
        self._bar: Any = None

    def update(self, stage: str, done: int, total: int) -> None:
        """Show that `done` of the `total` steps of `stage` are complete.

        The bar restarts if `stage` or `total` changes, or if `done` decreases.
        """
        if not self._is_enabled:
            return
        if stage != self._stage or total != self._bar.total or done < self._bar.n:
            from tqdm import tqdm

            self.close()
            self._stage = stage
            self._bar = tqdm(
                desc=stage, total=total, initial=done, leave=False, bar_format=_BAR_FORMAT
            )
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class ProgressCounter:
    """A context manager that counts the steps of a Python loop, and shows them after the delay."""

    def __init__(self, stage: str, total: int) -> None:
        self._stage, self._done, self._total = stage, 0, total
        self._bar, self._first_display_time = ProgressBar(), monotonic() + PROGRESS_DELAY_SECONDS

    def advance(self, n_steps: int) -> None:
        """Record that `n_steps` more steps are complete. The count saturates at the total."""
        self._done = min(self._done + n_steps, self._total)
        if monotonic() >= self._first_display_time:
            self._bar.update(self._stage, self._done, self._total)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()
