"""Makes Dask's disk shuffle deterministic.

The disk shuffle is the default without a client. It appends rows in the order in which its tasks
finish, whereas the other shuffle methods keep the order of the input partitions. This module
rewrites the task graph so that the disk shuffle keeps that order too.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

# A temporary column that holds the index of each row's input partition.
_SOURCE_COLUMN = "_ppcrs_source_partition"
# The name prefixes of the tasks that write a disk shuffle's input, and that read its output.
_WRITE_PREFIX, _READ_PREFIX = "shuffle-partition-", "diskshuffle-"
# This matches the names of the output tasks of every shuffle method.
_SHUFFLE_OUTPUT_PATTERN = re.compile("((disk|p2p|task|simple)shuffle|hashjoinp2p)-")


def has_disk_shuffle(graph: Any) -> bool:
    return any(name.startswith(_WRITE_PREFIX) for name in _iterate_task_names(graph))


def count_shuffle_outputs(graph: Any) -> set[int]:
    """Return the distinct numbers of output partitions of the shuffles in `graph`."""
    return set(Counter(filter(_SHUFFLE_OUTPUT_PATTERN.match, _iterate_task_names(graph))).values())


def order_disk_shuffles(partitions: list[Any], direction: int = 1) -> list[Any]:
    """Order each disk shuffle's output by input partition, descending if `direction` is -1.

    `partitions` are delayed objects that share one graph.
    """
    graph = partitions[0].dask
    if not has_disk_shuffle(graph):
        return partitions
    tasks = {key: _rewrite_task(key, task, direction) for key, task in graph.items()}
    name = _get_task_name(partitions[0].key)
    ordered_graph = HighLevelGraph.from_collections(name, tasks)
    return [Delayed(partition.key, ordered_graph, layer=name) for partition in partitions]


def _get_task_name(key: Any) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


def _iterate_task_names(graph: Any) -> Iterator[str]:
    """Yield the name of each task of `graph`. Symbolic layers hold no shuffle, and are skipped."""
    layers: list[Mapping[Any, Any]] = [graph]
    if isinstance(graph, HighLevelGraph):
        layers = [layer for layer in graph.layers.values() if isinstance(layer, MaterializedLayer)]
    return (_get_task_name(key) for layer in layers for key in layer)


def _rewrite_task(key: Any, task: Any, direction: int) -> Any:
    """Make a write task tag its rows with their partition, and a read task sort by that tag."""
    name = _get_task_name(key)
    if name.startswith(_WRITE_PREFIX):
        write_func, frame, *args = task
        return write_func, (_add_source_column, frame, direction * key[1]), *args
    return (_sort_by_source, task) if name.startswith(_READ_PREFIX) else task


def _add_source_column(frame: Any, source_index: int) -> Any:
    return frame.assign(**{_SOURCE_COLUMN: source_index})


def _sort_by_source(frame: Any) -> Any:
    # An empty output partition is Dask's template, which lacks the column.
    if _SOURCE_COLUMN not in frame.columns:
        return frame
    return frame.sort_values(_SOURCE_COLUMN, kind="stable").drop(columns=_SOURCE_COLUMN)
