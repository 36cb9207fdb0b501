"""A KeyboardInterrupt propagates to the caller from every location that checks for signals.

Python ignores one that is raised in a finalizer, and some built-ins replace it with another error.
"""

import gc
import signal
import sys
from _thread import interrupt_main
from contextlib import suppress
from functools import partial
from itertools import count
from threading import Thread

import pytest

import ppcrs
from ppcrs import _native
from ppcrs._utils.blas import run_with_one_blas_thread
from tests.helpers import make_blobs, make_noise, write_digit_csv
from tests.isolated import run_in_subprocess

# ppcrs, and the modules with finalizers that a thread pool of the standard library would run.
INTERRUPTED_MODULES = {"ppcrs", "multiprocessing", "concurrent", "weakref", "_weakrefset"}


class SignalOnDelete:
    """Simulates SIGTERM when it is deleted.

    A signal handler returns an instance, so that the signal is pending at the very next check.
    """

    __del__ = staticmethod(partial(interrupt_main, signal.SIGTERM))


def interrupt_at_each_location(func):
    """Call `func` once for each location that checks for signals, and interrupt it there.

    Return all the locations, and those at which `func` dropped the KeyboardInterrupt.
    """
    locations, dropped_locations, is_calling = {}, [], False

    def handle_signal(_, frame):
        if not is_calling:
            return None
        instruction = frame.f_code, frame.f_lasti
        if (
            instruction in locations
            or frame.f_globals["__name__"].split(".")[0] not in INTERRUPTED_MODULES
        ):
            return SignalOnDelete()
        locations[instruction] = f"{frame.f_code.co_filename}:{frame.f_lineno}"
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, handle_signal)
    # The garbage collector could run an unrelated finalizer at any time.
    gc.disable()
    for n_interrupts in count():
        with suppress(KeyboardInterrupt):
            is_calling = True
            SignalOnDelete()
            func()
            is_calling = False
            if len(locations) == n_interrupts:
                break
            dropped_locations.append(next(reversed(locations.values())))
    return locations, dropped_locations


@pytest.mark.slow
@pytest.mark.parametrize("name", ["reading", "compact"])
@run_in_subprocess
def test_keyboard_interrupt_propagates_from_every_location(name, tmp_path):
    write_digit_csv(tmp_path / "t.csv", *make_noise(30_000, 20))
    compact = ppcrs.CompactClassifier(max_bytes=400, cv=2, random_state=0)
    func = {
        "reading": partial(ppcrs.datasets.read_table, tmp_path / "t.csv"),
        "compact": partial(compact.fit, *make_blobs(30)),
    }[name]
    func()
    locations, dropped_locations = interrupt_at_each_location(func)
    assert len(locations) > 200
    assert not dropped_locations, dropped_locations


@run_in_subprocess
def test_keyboard_interrupt_never_leaves_blas_lock_held():
    func = partial(run_with_one_blas_thread, lambda: None)
    func()
    locations, dropped_locations = interrupt_at_each_location(func)
    assert len(locations) > 3
    assert not dropped_locations, dropped_locations
    (thread := Thread(target=func, daemon=True)).start()
    thread.join(60)
    assert not thread.is_alive()


@run_in_subprocess
def test_first_native_array_is_created_without_running_python_code():
    """The numpy crate panics if its lazy initialization, which runs Python code, is interrupted."""
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    _native.parse_numbers(["1"], ".")
    sys.setprofile(None)
    assert "c_return" in events
    assert "call" not in events
