"""Measurement of time and memory, and output of the results as Markdown tables."""

import ctypes
import platform
import re
import subprocess
import sys
from collections.abc import Callable, Mapping
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from time import perf_counter, process_time, sleep
from typing import Any, NamedTuple

from numpy.typing import NDArray
from threadpoolctl import threadpool_info

import ppcrs

_REPORTED_PACKAGES = (
    "numpy",
    "scipy",
    "scikit-learn",
    "scikit-learn-intelex",
    "pykdtree",
    "faiss-cpu",
    "hnswlib",
    "hessboost",
    "lightgbm",
    "imbalanced-learn",
)
# Runs a command, then prints its elapsed seconds and peak resident megabytes. The peak of a child
# process includes memory inherited from its parent, so the parent must be a small process.
# On Linux, `ru_maxrss` is in kilobytes.
_LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
seconds = time.perf_counter() - start_time
print(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1000)
"""
# The process is idle if it uses less than `_MAX_IDLE_CPU_SECONDS` in one polling interval.
_IDLE_POLL_SECONDS = 0.05
_MAX_IDLE_CPU_SECONDS = 0.005
_MAX_SINGLE_ROW_QUERIES = 1000
# The time budgets of `compare_calls`. A baseline within `_FINALIST_FACTOR` of the best is timed
# again in each round. A slow one gets a single round.
_SCREENING_SECONDS, _ROUND_SECONDS, _N_ROUNDS = 0.02, 0.04, 4
_FINALIST_FACTOR, _MAX_FINALIST_SECONDS = 1.5, 2.0


class ProcessResult(NamedTuple):
    """The measurements of one subprocess. Results are ordered by `seconds`."""

    seconds: float
    peak_megabytes: int
    # Standard output, with all whitespace removed.
    stdout: bytes


def wait_until_idle() -> None:
    """Block until the threads of this process stop using the CPU.

    OpenMP and BLAS workers busy-wait after a call, and the workers of a call that timed out keep
    running. Either would slow the next measurement.
    """
    while True:
        start_cpu_time = process_time()
        sleep(_IDLE_POLL_SECONDS)
        if process_time() - start_cpu_time < _MAX_IDLE_CPU_SECONDS:
            return


def time_call(func: Callable[[], object], budget_seconds: float = 0.4) -> float:
    """Call `func` until `budget_seconds` have elapsed, and return the minimum seconds per call.

    There are at least two calls, unless the first takes five times `budget_seconds` or more.
    """
    wait_until_idle()
    times: list[float] = []
    while sum(times) < budget_seconds or (len(times) < 2 and sum(times) < 5 * budget_seconds):
        start_time = perf_counter()
        func()
        times.append(perf_counter() - start_time)
    return min(times)


class Comparison(NamedTuple):
    """The seconds of ppcrs, and those of the fastest baseline."""

    seconds: float
    baseline_seconds: float
    baseline_name: str

    @property
    def speedup(self) -> float:
        return self.baseline_seconds / self.seconds

    def format(self, scale: float) -> str:
        """Return a table entry with `scale` times the seconds of ppcrs."""
        return f"{format_value(self.seconds * scale)}, **{self.speedup:.1f}x** {self.baseline_name}"


def compare_calls(
    func: Callable[[], object], baselines: Mapping[str, Callable[[], object]]
) -> Comparison:
    """Time `func` against the fastest of `baselines`.

    Each baseline is timed briefly. Those near the best then alternate with `func`, so that a change
    in the load of the host affects both sides.
    """
    times = {name: time_call(call, _SCREENING_SECONDS) for name, call in baselines.items()}
    max_seconds = _FINALIST_FACTOR * min(times.values())
    finalists = [name for name, seconds in times.items() if seconds <= max_seconds]
    seconds = time_call(func, _ROUND_SECONDS)
    for _ in range(_N_ROUNDS if max_seconds < _MAX_FINALIST_SECONDS else 1):
        for name in finalists:
            times[name] = min(times[name], time_call(baselines[name], _ROUND_SECONDS))
        seconds = min(seconds, time_call(func, _ROUND_SECONDS))
    best_name = min(times, key=times.__getitem__)
    return Comparison(seconds, times[best_name], best_name)


def time_single_row(func: Callable[[NDArray[Any]], object], queries: NDArray[Any]) -> float:
    """Return the mean seconds that `func` takes on one row of `queries`.

    Successive calls get different rows, because one repeated row would be served from CPU caches.
    """
    rows = list(queries[:_MAX_SINGLE_ROW_QUERIES, None])
    return time_call(lambda: list(map(func, rows))) / len(rows)


def measure_added_peak_bytes(func: Callable[[], object]) -> int | None:
    """Call `func`, and return the peak increase in resident memory, or None except on Linux."""
    status_path = Path("/proc/self/status")
    if not status_path.exists():
        func()
        return None

    def read_status_bytes(field_name: str) -> int:
        return 1024 * int(re.findall(rf"{field_name}:\s+(\d+)", status_path.read_text())[0])

    # Release free heap pages, which `func` could otherwise reuse without raising the peak.
    ctypes.CDLL(None).malloc_trim(0)
    # Writing "5" resets the peak resident size, VmHWM.
    Path("/proc/self/clear_refs").write_text("5")
    initial_bytes = read_status_bytes("VmRSS")
    func()
    return read_status_bytes("VmHWM") - initial_bytes


def measure_long_call(func: Callable[[], object]) -> tuple[float, int | str]:
    """Call `func` once, and return its seconds and its added peak megabytes ("-" if unknown)."""
    start_time = perf_counter()
    added_bytes = measure_added_peak_bytes(func)
    return perf_counter() - start_time, "-" if added_bytes is None else round(added_bytes / 1e6)


def run_python(*arguments: object) -> ProcessResult:
    """Run and measure a Python subprocess with the command-line `arguments`."""
    command = [sys.executable, "-c", _LAUNCHER_SCRIPT, sys.executable, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, check=True)
    *output_tokens, seconds, peak_megabytes = process.stdout.split()
    return ProcessResult(float(seconds), int(peak_megabytes), b"".join(output_tokens))


def format_value(value: object) -> str:
    """Format a table entry. A float below 100 has three significant digits."""
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def print_header(title: str, *column_names: str) -> None:
    """Print a section title and the header of a Markdown table."""
    print(f"\n### {title}\n")
    print_row(*column_names)
    print_row(*["---"] * len(column_names))


def print_row(*values: object) -> None:
    print("|", " | ".join(map(format_value, values)), "|", flush=True)


def print_environment() -> None:
    """Print the CPU model, the package versions and the loaded BLAS and OpenMP thread pools."""
    cpuinfo_path = Path("/proc/cpuinfo")
    cpu_models = (
        re.findall(r"model name\s*: (.*)", cpuinfo_path.read_text())
        if cpuinfo_path.exists()
        else []
    )
    processor = f"{len(cpu_models)} x {cpu_models[0]}" if cpu_models else platform.processor()
    print(f"{processor}; ppcrs {ppcrs.__version__} on {ppcrs.SIMD_LEVEL}")
    for package in _REPORTED_PACKAGES:
        try:
            print(f"- {package} {version(package)}")
        except PackageNotFoundError:
            print(f"- {package} is not installed")
    for pool in threadpool_info():
        kernel = pool.get("architecture", pool["internal_api"])
        print(f"- {pool['prefix']}: {kernel}, {pool['num_threads']} threads")
