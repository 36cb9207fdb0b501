"""Runs a test in a subprocess, where it can fork, receive signals and lower resource limits."""

import faulthandler
import multiprocessing
import os
import signal
import sys
import traceback
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import pytest
from threadpoolctl import threadpool_limits

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals and /proc")

# The fork server imports these modules once, so that each subprocess starts quickly. It ignores
# an ImportError, so tests/runtime/test_isolated.py checks the names.
PRELOADED_MODULES = [
    "pytest",
    "ppcrs.baselines",
    "ppcrs.classifiers.compact",
    "ppcrs.cli._fit_sources",
    "ppcrs.evaluation",
    "ppcrs.trees",
]
_MAX_CPU_SECONDS = 100
_TIMEOUT_SECONDS = 600
# The parent reads only after the subprocess exits, so the traceback must fit in the pipe's buffer.
_MAX_TRACEBACK_CHARS = 4000


def run_in_subprocess(test):
    """Decorate `test` so that it runs in a subprocess. Its arguments must be picklable.

    The test fails if it raises, aborts, or exceeds `_MAX_CPU_SECONDS` or `_TIMEOUT_SECONDS`.
    """

    @wraps(test)
    def start_and_wait(**arguments):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(PRELOADED_MODULES)
        receiver, sender = context.Pipe()
        process = context.Process(
            target=_run_test, args=(test.__module__, test.__name__, arguments, sender)
        )
        process.start()
        process.join(_TIMEOUT_SECONDS)
        process.kill()
        assert process.exitcode == 0, (
            receiver.recv() if receiver.poll() else f"exit code {process.exitcode}"
        )

    return linux_only(start_and_wait)


def _run_test(module_name, test_name, arguments, sender):
    """Run the undecorated test in this process, and send the traceback of a failure to `sender`."""
    import resource

    # The soft limit dumps the stack of each thread, and the hard limit kills the process.
    faulthandler.register(signal.SIGXCPU)
    resource.setrlimit(resource.RLIMIT_CPU, (_MAX_CPU_SECONDS - 1, _MAX_CPU_SECONDS))
    os.environ["OMP_NUM_THREADS"] = "2"
    threadpool_limits(1, "blas")
    try:
        getattr(import_module(module_name), test_name).__wrapped__(**arguments)
    except BaseException:
        sender.send(traceback.format_exc()[-_MAX_TRACEBACK_CHARS:])
        sys.exit(1)


class MemoryUsage(NamedTuple):
    virtual_bytes: int
    resident_bytes: int


def get_memory_usage():
    """Return the `MemoryUsage` of this process."""
    page_counts = Path("/proc/self/statm").read_text().split()
    return MemoryUsage(*(int(count) * os.sysconf("SC_PAGE_SIZE") for count in page_counts[:2]))


@contextmanager
def limit_memory_growth(megabytes):
    """Limit the address space of this process to its current size plus `megabytes` MiB."""
    import resource

    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_AS)
    max_bytes = get_memory_usage().virtual_bytes + (megabytes << 20)
    resource.setrlimit(resource.RLIMIT_AS, (max_bytes, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft_limit, hard_limit))


def run_cli_to_stream(command_line, stream):
    """Run `ppcrs` with stdout and stderr redirected to `stream`, and return the exit code.

    Tests under `run_in_subprocess` use this, because the fixture `run_cli` is not picklable.
    """
    from ppcrs.cli import main

    sys.argv = ["ppcrs", *command_line.split()]
    with redirect_stdout(stream), redirect_stderr(stream), pytest.raises(SystemExit) as exc_info:
        main()
    return exc_info.value.code
