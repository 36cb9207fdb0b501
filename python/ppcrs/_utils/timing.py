"""Measures run times after a warm-up, while the process is otherwise idle."""

from collections.abc import Callable
from statistics import median
from time import perf_counter, process_time, sleep
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import _safe_indexing

# A call that takes longer is not repeated, because a warm-up would barely change its time.
WARMUP_THRESHOLD_SECONDS = 0.1
# A measurement is repeated until its runs take this long in total.
_TIME_BUDGET_SECONDS = 0.04
_BATCH_SIZE = 2000
_MIN_SINGLE_ROW_CALLS, _MAX_SINGLE_ROW_CALLS = 5, 200

# The process is idle if it uses less than `_IDLE_CPU_SECONDS` of CPU time in one poll interval.
_IDLE_POLL_SECONDS, _IDLE_CPU_SECONDS = 0.01, 0.003
_MAX_IDLE_POLLS = 30


class PredictionLatency(NamedTuple):
    """The time to predict one row, in microseconds."""

    # The time of the fastest batch, divided by its row count.
    batch_us: float
    # The median time of a call with one row.
    single_row_us: float


def wait_until_idle() -> None:
    """Wait, with a timeout, for OpenMP and BLAS threads to stop busy-waiting after a call."""
    for _ in range(_MAX_IDLE_POLLS):
        start_cpu_time = process_time()
        sleep(_IDLE_POLL_SECONDS)
        if process_time() - start_cpu_time < _IDLE_CPU_SECONDS:
            return


def measure_seconds(func: Callable[..., object], *args: object) -> float:
    """Return the wall-clock time of one call of `func(*args)`."""
    start_time = perf_counter()
    func(*args)
    return perf_counter() - start_time


def measure_prediction_latency(
    predict: Callable[[Any], object], queries: Any, n_rows: int
) -> PredictionLatency:
    """Time `predict` on a batch that cycles through the `n_rows` of `queries`, and on one row."""
    batch = _safe_indexing(queries, np.arange(_BATCH_SIZE) % n_rows)
    wait_until_idle()
    batch_times = [measure_seconds(predict, batch)]
    while sum(batch_times) < _TIME_BUDGET_SECONDS or (
        len(batch_times) == 1 and batch_times[0] < WARMUP_THRESHOLD_SECONDS
    ):
        batch_times.append(measure_seconds(predict, batch))
    row_times: list[float] = []
    for row_index in range(_MAX_SINGLE_ROW_CALLS):
        row = _safe_indexing(batch, slice(row_index, row_index + 1))
        row_times.append(measure_seconds(predict, row))
        if len(row_times) >= _MIN_SINGLE_ROW_CALLS and sum(row_times) > _TIME_BUDGET_SECONDS:
            break
    return PredictionLatency(1e6 * min(batch_times) / _BATCH_SIZE, 1e6 * median(row_times))
