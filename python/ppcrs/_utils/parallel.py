"""A thread-based parallel `map` that neither loses nor delays a KeyboardInterrupt.

The standard library's pools do both. `ThreadPoolExecutor` joins its threads at exit, and both it
and `ThreadPool` run finalizers on the calling thread, where Python ignores a KeyboardInterrupt.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from queue import SimpleQueue
from threading import Thread

from ppcrs._utils.progress import suppress_progress

_MAX_PENDING_PER_THREAD = 2


def parallel_map[Item, Result](
    func: Callable[[Item], Result], items: Iterable[Item], n_threads: int
) -> Iterator[Result]:
    """Yield `func(item)` for each of `items`, in order, computed on `n_threads` worker threads.

    The workers run at most two items per thread ahead of the consumer, and show no progress bars.
    An exception from `func` is raised when its result is due. Closing the iterator does not wait
    for the calls that are still running.
    """
    # A task is an item and the queue that receives its result. None tells a worker to exit.
    tasks: SimpleQueue[tuple[Item, SimpleQueue[Result | BaseException]] | None] = SimpleQueue()
    result_queues: deque[SimpleQueue[Result | BaseException]] = deque()
    is_closed = False

    def run_worker() -> None:
        with suppress_progress():
            while (task := tasks.get()) and not is_closed:
                item, result_queue = task
                try:
                    result_queue.put(func(item))
                except BaseException as error:
                    result_queue.put(error)
        # Pass the exit signal on to the next worker.
        tasks.put(None)

    def pop_result() -> Result:
        if isinstance(result := result_queues.popleft().get(), BaseException):
            raise result
        return result

    try:
        for _ in range(n_threads):
            # No reference to the thread is stored, so that its finalizer runs on that thread.
            Thread(target=run_worker, daemon=True).start()
        for item in items:
            result_queues.append(SimpleQueue())
            tasks.put((item, result_queues[-1]))
            if len(result_queues) > _MAX_PENDING_PER_THREAD * n_threads:
                yield pop_result()
        while result_queues:
            yield pop_result()
    finally:
        is_closed = True
        tasks.put(None)
