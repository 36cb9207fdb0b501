"""Thread safety, fork safety, memory leaks, the default thread count and the progress bar."""

import gc
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from threading import Barrier
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import ppcrs
from tests.helpers import CLASSIFIERS, make_blobs, make_mixed_frame, mark_slow_except, run_python
from tests.isolated import get_memory_usage, linux_only, run_in_subprocess
from tests.reducers.registry import REDUCERS, make_seeded_reducer

N_THREADS = 8
BATCH_SIZES = [2000, 1, 30] * N_THREADS

# The start of a script in which `ensemble.predict(huge_view)` runs for longer than any test waits.
SETUP_CODE = """
import numpy as np, ppcrs
X = np.random.default_rng(0).integers(16, size=(40_000, 12), dtype="u1")
huge_view = np.broadcast_to(X[0], (50_000_000, 12))
ensemble = ppcrs.PPCClassifier(500, levels=None).fit(X[:2000], np.arange(2000) % 50)
"""


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_results_do_not_depend_on_n_jobs_or_batch_size(name):
    (X, y), (queries, _) = make_blobs(3000), make_blobs(5000, seed=1)
    serial, parallel = (CLASSIFIERS[name]().set_params(n_jobs=n).fit(X, y) for n in (1, -1))
    assert serial.model_.to_bytes() == parallel.model_.to_bytes()
    for method in ("predict", "predict_proba"):
        batch_results = map(getattr(serial, method), np.split(queries, [1, 2, 19, 700]))
        assert_array_equal(getattr(parallel, method)(queries), np.concatenate(list(batch_results)))


def assert_concurrent_calls_match(func, reference_func, batches):
    """Assert that `func`, called from `N_THREADS` threads, equals `reference_func` on `batches`.

    The threads start together, so that they also race on any lazy initialization.
    """
    start_barrier = Barrier(N_THREADS)

    def process_batches(thread_index):
        start_barrier.wait()
        return [func(batch) for batch in batches[thread_index::N_THREADS]]

    with ThreadPoolExecutor(N_THREADS) as executor:
        for index, actual in enumerate(executor.map(process_batches, range(N_THREADS))):
            assert_equal(actual, [reference_func(batch) for batch in batches[index::N_THREADS]])


def assert_thread_safe(classifier, path, batches):
    """Check concurrent predictions of `classifier`, and of its model as read and as mapped."""
    classifier.save(path)
    for model in (classifier, ppcrs.load(path), ppcrs.load(path, mmap=True)):
        for method in ("predict_proba", "predict"):
            assert_concurrent_calls_match(
                getattr(model, method), getattr(classifier, method), batches
            )


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_prediction_is_thread_safe(name, tmp_path):
    batches = [make_blobs(size, seed=seed)[0] for seed, size in enumerate(BATCH_SIZES)]
    assert_thread_safe(CLASSIFIERS[name]().fit(*make_blobs(2000)), tmp_path / "m", batches)


@pytest.mark.slow
def test_prediction_with_text_columns_is_thread_safe(tmp_path):
    classifier = ppcrs.CompactClassifier(max_bytes=600, cv=2, random_state=0)
    batches = [make_mixed_frame(size, seed)[0] for seed, size in enumerate(BATCH_SIZES)]
    assert_thread_safe(classifier.fit(*make_mixed_frame()), tmp_path / "m", batches)


@pytest.mark.parametrize("algorithm", ppcrs.search.ALGORITHMS)
def test_neighbor_search_is_thread_safe(algorithm):
    X, _ = make_blobs()
    index, reference = (ppcrs.NearestNeighbors(algorithm=algorithm).fit(X) for _ in range(2))
    batches = [make_blobs(size, seed=seed)[0] for seed, size in enumerate(BATCH_SIZES)]
    assert_concurrent_calls_match(index.kneighbors, reference.kneighbors, batches)


def test_lazy_model_build_after_partial_fit_is_thread_safe():
    classifier, reference = (CLASSIFIERS["ppc"]().partial_fit(*make_blobs(2000)) for _ in range(2))
    batches = np.split(make_blobs(800)[0], N_THREADS)
    assert_concurrent_calls_match(classifier.predict, reference.predict, batches)


def assert_same_result_after_fork(func):
    """Call `func` in this process and then in a forked child, and assert equal results."""
    expected = func()
    if os.fork() == 0:
        signal.alarm(120)
        try:
            assert_equal(func(), expected)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.wait()[1] == 0


@pytest.mark.parametrize("name", mark_slow_except(CLASSIFIERS, "ppc"))
@run_in_subprocess
def test_fit_and_predict_work_in_forked_child(name):
    X, y = make_blobs(20_000)
    inherited = CLASSIFIERS[name]().fit(*make_blobs())
    assert_same_result_after_fork(
        lambda: [inherited.predict(X), CLASSIFIERS[name]().fit(X, y).predict(X)]
    )


@pytest.mark.slow
@run_in_subprocess
def test_reducers_and_compact_search_work_in_forked_child():
    (X, y), (queries, _) = make_blobs(1500, 8), make_blobs(100_000, 8)
    compact = ppcrs.CompactClassifier(max_bytes=400, cv=2, random_state=0)
    assert_same_result_after_fork(
        lambda: (
            [compact.fit(X[:200], y[:200]).predict(queries)]
            + [make_seeded_reducer(cls).fit_resample(X, y) for cls in REDUCERS]
        )
    )


class MemorySnapshot(NamedTuple):
    reference_counts: list[int]
    n_allocated_blocks: int
    resident_bytes: int


@pytest.mark.slow
@run_in_subprocess
def test_single_row_prediction_leaks_no_references_or_memory():
    X, y = make_blobs()
    classifiers = [make_classifier().fit(X, y) for make_classifier in CLASSIFIERS.values()]
    models = classifiers + [
        ppcrs.Model.from_bytes(classifier.model_.to_bytes()) for classifier in classifiers
    ]
    methods = [method for model in models for method in (model.predict, model.predict_proba)]
    row = X[:1].copy()
    tracked_objects = [row, row.dtype, *models, *(model.classes_ for model in models)]

    def take_snapshot_after(n_calls):
        for method in islice(cycle(methods), n_calls):
            method(row)
        gc.collect()
        return MemorySnapshot(
            list(map(sys.getrefcount, tracked_objects)),
            sys.getallocatedblocks(),
            get_memory_usage().resident_bytes,
        )

    before, after = take_snapshot_after(20_000), take_snapshot_after(1_000_000)
    assert after.reference_counts == before.reference_counts
    assert after.n_allocated_blocks - before.n_allocated_blocks < 1000
    # One minimal allocation that leaked in each call of one of `methods` would total 600 kB.
    assert after.resident_bytes - before.resident_bytes < 400_000


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize(
    ("omp_num_threads", "n_jobs", "uses_workers"),
    [("1", None, False), ("", None, True), ("1", 2, True)],
)
def test_omp_num_threads_sets_default_thread_count(omp_num_threads, n_jobs, uses_workers):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    # Fields 1 and 13 of a task's stat file are its thread name and its user time in clock ticks.
    code = f"""
        import pathlib, ppcrs
        from tests.helpers import make_blobs
        X, y = make_blobs(200_000, 12)
        ppcrs.PPCClassifier(n_jobs={n_jobs}).fit(X, y).predict(X)
        tasks = pathlib.Path("/proc/self/task")
        stats = [path.read_text().split() for path in tasks.glob("*/stat")]
        print(sum(int(stat[13]) for stat in stats if "ppcrs-" in stat[1]) > 2)
    """
    assert run_python(code, OMP_NUM_THREADS=omp_num_threads) == str(uses_workers)


@pytest.mark.slow
@linux_only
def test_predict_releases_gil_and_is_interrupted_by_sigint_from_another_thread():
    code = f"""{SETUP_CODE}
import os, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.alarm(20)
threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    ensemble.predict(huge_view)
except KeyboardInterrupt:
    print("interrupted", len(ensemble.predict(X[:2000])))
"""
    assert run_python(code) == "interrupted 2000"


@pytest.mark.slow
@linux_only
def test_predict_is_not_blocked_by_predict_on_another_thread():
    code = f"""{SETUP_CODE}
import os, signal, threading, time
signal.alarm(20)
threading.Thread(target=ensemble.predict, args=[huge_view], daemon=True).start()
time.sleep(0.5)
print(len(ensemble.predict(X[:5000])), flush=True)
os._exit(0)
"""
    assert run_python(code) == "5000"


@linux_only
@pytest.mark.parametrize(
    ("is_terminal", "ppcrs_progress", "is_shown"),
    [
        (True, "", True),
        pytest.param(True, "0", False, marks=pytest.mark.slow),
        pytest.param(False, "", False, marks=pytest.mark.slow),
    ],
)
def test_progress_bar_is_shown_only_on_terminal(is_terminal, ppcrs_progress, is_shown):
    code = f"""{SETUP_CODE}
import signal, sys
signal.signal(signal.SIGALRM, lambda *_: sys.exit())
ensemble.predict(X[:100])
print("short call done", file=sys.stderr, flush=True)
signal.alarm(3)
ensemble.predict(huge_view)
"""
    read_fd, write_fd = os.openpty() if is_terminal else os.pipe()
    if is_terminal:
        pytest.importorskip("termios").tcsetwinsize(write_fd, (24, 80))
    environment = os.environ | {"PPCRS_PROGRESS": ppcrs_progress}
    subprocess.run([sys.executable, "-c", code], stderr=write_fd, env=environment, check=True)
    stderr = os.read(read_fd, 1 << 16).decode(errors="replace")
    os.close(read_fd)
    os.close(write_fd)
    assert stderr.startswith("short call done")
    assert "searching" in stderr if is_shown else stderr.strip() == "short call done"
