"""Tests of `parallel_map`, which parses file blocks and evaluates candidates on worker threads."""

from itertools import count
from queue import SimpleQueue
from threading import Barrier, Event, current_thread

import pytest

from ppcrs._utils.parallel import parallel_map


def test_parallel_map_preserves_order_when_later_item_finishes_first():
    third_item_started = Event()

    def compute_square(item):
        if item == 0:
            assert third_item_started.wait(60)
        if item == 2:
            third_item_started.set()
        return item * item

    assert list(parallel_map(compute_square, range(20), 2)) == [item * item for item in range(20)]


def test_parallel_map_prefetches_two_items_per_thread():
    items = count()
    results = parallel_map(str, items, 3)
    assert (next(results), next(items)) == ("0", 7)
    results.close()


# A Rust panic is a BaseException, but not an Exception.
@pytest.mark.parametrize("error_class", [ValueError, BaseException])
def test_parallel_map_raises_first_error_after_earlier_results(error_class):
    def process_item(item):
        if item >= 2:
            raise error_class(f"item {item}")
        return item

    results = parallel_map(process_item, range(9), 2)
    assert (next(results), next(results)) == (0, 1)
    with pytest.raises(error_class, match="item 2"):
        next(results)


def test_closing_parallel_map_cancels_pending_items_and_ends_threads():
    busy_threads, all_workers_busy, workers_released = SimpleQueue(), Barrier(3), Event()

    def process_item(item):
        if item:
            busy_threads.put(current_thread())
            all_workers_busy.wait(60)
            workers_released.wait(60)

    results = parallel_map(process_item, count(), 2)
    next(results)
    all_workers_busy.wait(60)
    results.close()
    threads = [busy_threads.get(), busy_threads.get()]
    assert all(thread.is_alive() for thread in threads)
    workers_released.set()
    for thread in threads:
        thread.join(60)
    assert not any(thread.is_alive() for thread in threads)
    assert busy_threads.empty()
