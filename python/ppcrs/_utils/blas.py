"""Limits BLAS to one thread during a fit.

Otherwise the rounding of BLAS routines would depend on the thread count. Also, numpy and scipy each
bundle a thread pool that busy-waits after a call, so code that alternates between the two libraries
can be many times slower than it is on one thread.
"""

import os
from collections.abc import Callable
from functools import cache
from threading import RLock
from typing import Any

from threadpoolctl import ThreadpoolController

# The thread limit may be process-wide, so overlapping fits would not restore its original value.
# There is one lock per process id, because a forked child may inherit a lock that is held.
_locks_by_pid = {os.getpid(): RLock()}


@cache
def _get_controller() -> Any:
    return ThreadpoolController()


def run_with_one_blas_thread[Result](func: Callable[[], Result]) -> Result:
    """Return `func()`, run with BLAS limited to one thread. Concurrent calls are serialized."""
    lock = _locks_by_pid.setdefault(os.getpid(), RLock())
    # `with lock` could leak the lock: a KeyboardInterrupt can arrive after the statement has
    # acquired the lock and before it has installed its exit handler.
    try:
        lock.acquire()
        with _get_controller().limit(limits=1, user_api="blas"):
            return func()
    finally:
        try:  # noqa: SIM105 (`suppress` could be interrupted too)
            lock.release()
        except RuntimeError:
            # `acquire` was interrupted, so this thread does not hold the lock.
            pass
