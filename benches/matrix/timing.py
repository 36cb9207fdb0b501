"""Timing of calls of any duration: short calls are repeated, and long calls time out."""

import signal
from collections.abc import Callable, Sequence
from math import nan
from time import perf_counter
from typing import Any, NamedTuple

from benches.measure import measure_added_peak_bytes

# A call is repeated until its total time reaches this value.
_MIN_TOTAL_SECONDS = 0.04


class Timing(NamedTuple):
    """The time and peak memory of a call. The field names are columns of benchmarks.csv."""

    seconds: float
    megabytes: float
    # "stopped" if the call timed out, so that `seconds` is a lower bound. "refused" if the call
    # raised `ValueError`, so that `seconds` is NaN.
    remark: str = ""


class BaselineTiming(NamedTuple):
    """The timing of the baseline called `name`. Instances are ordered by elapsed time."""

    timing: Timing
    name: str


class BenchmarkResult(NamedTuple):
    """The timing of one step of ppcrs, such as "fit", and that of its baseline if it has one."""

    step: str
    timing: Timing
    baseline: BaselineTiming | None = None


def _raise_keyboard_interrupt(*_: object) -> None:
    raise KeyboardInterrupt


def measure_call(func: Callable[[], object], timeout: float = 20) -> Timing:
    """Return the minimum time of repeated calls of `func`, and the memory that the first call adds.

    The first call is interrupted after `timeout` seconds.
    """
    times: list[float] = []

    def record_call() -> None:
        call_start_time = perf_counter()
        func()
        times.append(perf_counter() - call_start_time)

    signal.signal(signal.SIGALRM, _raise_keyboard_interrupt)
    start_time = perf_counter()
    signal.setitimer(signal.ITIMER_REAL, timeout)
    try:
        added_bytes = measure_added_peak_bytes(record_call)
    except KeyboardInterrupt:
        # An interrupt before the timeout comes from Ctrl-C.
        if perf_counter() - start_time < timeout:
            raise
        return Timing(timeout, nan, "stopped")
    except ValueError:
        return Timing(nan, nan, "refused")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    while sum(times) < _MIN_TOTAL_SECONDS or (
        len(times) < 3 and sum(times) < 5 * _MIN_TOTAL_SECONDS
    ):
        record_call()
    return Timing(min(times), nan if added_bytes is None else added_bytes / 1e6)


def measure_single_row(func: Callable[[Any], object], rows: Sequence[Any]) -> Timing:
    """Return the mean time that `func` takes on one of `rows`.

    Successive calls get different rows, because one repeated row would be served from CPU caches.
    """
    timing = measure_call(lambda: list(map(func, rows)))
    return timing._replace(seconds=timing.seconds / len(rows))
