"""The interface of a partitioned data set, and of the executor that runs map-reduce tasks on it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

# The number of results that one task of the reduction tree merges.
_FAN_IN = 4


class PartitionedData:
    """A re-iterable sequence of partitions, with an executor for tasks on them.

    This class executes tasks eagerly in this process. A subclass may return futures from its tasks
    and from `broadcast`. Tasks accept futures as arguments, and `compute` resolves them.
    """

    # The number of tasks that can run concurrently.
    n_workers = 1
    # Whether each pass compares the checksum of every partition with that of the first pass.
    verifies_checksums = False

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        """Yield the features and the labels of each partition. Every pass must yield the same."""
        raise NotImplementedError

    def make_task(self, func: Callable[..., Any]) -> Callable[..., Any]:
        """Return a function that runs `func` on the executor."""
        return func

    def broadcast(self, value: Any) -> Any:
        """Return a handle to `value` that many tasks can take as an argument without copying it."""
        return value

    def compute(self, *futures: Any) -> tuple[Any, ...]:
        """Return the value of each of `futures`."""
        return futures

    def tree_reduce(self, results: Iterable[Any], merge_func: Callable[[list[Any]], Any]) -> Any:
        """Return a future of `results`, combined by `merge_func` in their original order.

        The shape of the reduction tree depends only on the number of results, so the value does not
        depend on scheduling.
        """
        # `levels[height]` holds the pending subtrees of that height. Higher ones are earlier.
        merge_task, levels = self.make_task(_merge_non_empty), list[list[Any]]()
        for result in results:
            for level in levels:
                level.append(result)
                if len(level) < _FAN_IN:
                    break
                result = merge_task(merge_func, *level)
                level.clear()
            else:
                levels.append([result])
        return merge_task(merge_func, *(result for level in reversed(levels) for result in level))


def _merge_non_empty(merge_func: Callable[[list[Any]], Any], *results: Any) -> Any:
    """Merge `results`, in which None stands for partitions without rows. Return None if all are."""
    non_empty = [result for result in results if result is not None]
    return merge_func(non_empty) if non_empty else None
