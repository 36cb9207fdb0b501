"""Pattern-count trees over any hashable values, which can be extended, merged and inspected.

They are the PC-tree and the partitioned PC-tree (PPC-tree) of Viswanath, Murty and Bhatnagar
(Information Fusion 5, 2004). :class:`ppcrs.PPCClassifier` stores the same trees in immutable form.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, product
from math import prod
from typing import Any, Self

import numpy as np

from ppcrs import _native
from ppcrs._ppc.discretizer import Discretizer
from ppcrs._ppc.partition import find_partition
from ppcrs._utils.param_validation import check_blocks, check_integer

__all__ = ["Discretizer", "PCTree", "PPCTree", "find_partition"]

type Pattern = tuple[Hashable, ...]
# The pickled state: the blocks, and the count of each sub-pattern of each block.
type _State = tuple[list[list[int]], list[dict[Pattern, int]]]

_DOT_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "&": "&amp;"})


class _ValueEncoder(dict[Hashable, int]):
    """Maps the values of one feature to ids. Looking up a new value assigns it the next id."""

    def __missing__(self, value: Hashable) -> int:
        if isinstance(value, float | np.floating) and np.isnan(value):
            raise ValueError("a pattern must not contain NaN, which is not equal to itself")
        self[value] = len(self)
        return self[value]


@dataclass(slots=True)
class _PendingPattern:
    """A sub-pattern that is being unpickled, and how many of its occurrences are not yet added."""

    sub_pattern: Pattern
    remaining_count: int


def _as_rows(patterns: Any) -> list[Sequence[Hashable]]:
    """Convert a pandas or Polars frame, an array or an iterable of sequences to tuples."""
    if hasattr(patterns, "itertuples"):
        return list(patterns.itertuples(index=False, name=None))
    if hasattr(patterns, "iter_rows"):
        return list(patterns.iter_rows())
    return [tuple(row.tolist() if isinstance(row, np.ndarray) else row) for row in patterns]


class _Tree:
    """One PC-tree for each block of features. The Rust core stores value ids instead of values.

    Until the blocks are known, `_core` is None and the tree consists of one root.
    """

    def __init__(self) -> None:
        self._core: _native.PpcTree | None = None
        self._blocks: list[list[int]] = []
        # One encoder for each feature.
        self._encoders: list[_ValueEncoder] = []

    def _init_core(self, blocks: list[list[int]], n_features: int) -> _native.PpcTree:
        self._core = _native.PpcTree(blocks, n_features)
        self._blocks = blocks
        self._encoders = [_ValueEncoder() for _ in range(n_features)]
        return self._core

    def _add_rows(self, rows: list[Sequence[Hashable]], count: int) -> None:
        """Add each of `rows` `count` times. A tree without blocks gets one with every feature."""
        if not rows:
            return
        n_features = len(self._encoders) or len(rows[0])
        for row_index, row in enumerate(rows):
            if len(row) != n_features or not n_features:
                raise ValueError(
                    f"pattern {row_index} has {len(row)} values, not {n_features or '1+'}"
                )
        # The rows are encoded first, so that an invalid value leaves a tree without blocks as is.
        encoders = self._encoders or [_ValueEncoder() for _ in range(n_features)]
        id_iterator = chain.from_iterable(
            map(_ValueEncoder.__getitem__, encoders, row, strict=True) for row in rows
        )
        value_ids = np.fromiter(id_iterator, np.uint32, len(rows) * n_features)
        core = self._core or self._init_core([list(range(n_features))], n_features)
        self._encoders = encoders
        core.add(value_ids, count)

    def add(self, pattern: Iterable[Hashable], count: int = 1) -> None:
        """Add ``count`` occurrences of one pattern.

        Parameters
        ----------
        pattern : iterable of length n_features
            One hashable value for each feature. NaN is not allowed.
        count : int, default=1
            The number of occurrences.
        """
        self._add_rows(_as_rows([pattern]), check_integer("count", count, 1, 2**63))

    def merge(self, other: Self) -> Self:
        """Add all the patterns of ``other`` to this tree, and return this tree.

        Parameters
        ----------
        other : PCTree or PPCTree
            A tree of the same type, with the same features and partition.

        Returns
        -------
        self : object
            This tree, modified in place.
        """
        if not isinstance(other, type(self)):
            raise TypeError(f"cannot merge a {type(other).__name__} into a {type(self).__name__}")
        if other._core is None:
            return self
        core = self._core or self._init_core(other._blocks, len(other._encoders))
        if self._blocks != other._blocks:
            raise ValueError("only trees with the same features and partition can be merged")
        # For each feature, this maps the value ids of `other` to those of this tree.
        value_id_map = [
            [encoder[value] for value in other_encoder]
            for encoder, other_encoder in zip(self._encoders, other._encoders, strict=True)
        ]
        core.merge(core.copy() if other is self else other._core, value_id_map)
        return self

    @property
    def n_nodes(self) -> int:
        """The number of nodes, including the roots."""
        return self._core.count_nodes() if self._core else 1

    def to_dot(self) -> str:
        """Return the tree in Graphviz's DOT language, with each node labelled ``value : count``.

        Returns
        -------
        source : str
            A directed graph with one root for each block.
        """
        lines = ["digraph {", "  rankdir=LR;"]
        nodes_by_block = self._core.list_nodes() if self._core else [[(0, 0, 0)]]
        for block_index, nodes in enumerate(nodes_by_block):
            values_by_depth, node_depths = self._get_block_values(block_index), [0]
            root_label = "T" if len(nodes_by_block) == 1 else f"T{block_index + 1}"
            prefix = f"n{block_index}"
            lines.append(f'  {prefix}_0 [label="{root_label}", shape=box];')
            for node_index, (parent_index, value_id, count) in enumerate(nodes[1:], 1):
                parent_depth = node_depths[parent_index]
                text = str(values_by_depth[parent_depth][value_id]).translate(_DOT_ESCAPES)
                node_depths.append(parent_depth + 1)
                lines.append(f'  {prefix}_{node_index} [label="{text} : {count}"];')
                lines.append(f"  {prefix}_{parent_index} -> {prefix}_{node_index};")
        return "\n".join([*lines, "}", ""])

    def _get_block_values(self, block_index: int) -> list[list[Hashable]]:
        """Return, for each feature of the block, its values indexed by value id."""
        feature_indices = self._blocks[block_index] if self._blocks else []
        return [list(self._encoders[feature_index]) for feature_index in feature_indices]

    def _count_sub_patterns(self) -> list[dict[Pattern, int]]:
        """Return, for each block, the count of each distinct sub-pattern."""
        counts_by_block = []
        for block_index, patterns in enumerate(self._core.list_patterns() if self._core else [[]]):
            values = self._get_block_values(block_index)
            counts_by_block.append(
                {
                    tuple(map(list.__getitem__, values, value_ids, strict=True)): count
                    for value_ids, count in patterns
                }
            )
        return counts_by_block

    def __getstate__(self) -> _State:
        return self._blocks, self._count_sub_patterns()

    def __setstate__(self, state: _State) -> None:
        _Tree.__init__(self)
        blocks, counts_by_block = state
        if not blocks:
            return
        self._init_core(blocks, sum(map(len, blocks)))
        # The state does not say which sub-patterns came from the same row, but every pairing gives
        # the same trees. They are paired in order, and the counts of all blocks have the same sum.
        stacks = [
            [_PendingPattern(*item) for item in reversed(counts.items())]
            for counts in counts_by_block
        ]
        join_sub_patterns = _make_pattern_joiner(blocks)
        while stacks[0]:
            top_entries = [stack[-1] for stack in stacks]
            count = min(entry.remaining_count for entry in top_entries)
            self.add(join_sub_patterns([entry.sub_pattern for entry in top_entries]), count)
            for stack, entry in zip(stacks, top_entries, strict=True):
                entry.remaining_count -= count
                if not entry.remaining_count:
                    stack.pop()


def _make_pattern_joiner(blocks: list[list[int]]) -> Callable[[Iterable[Pattern]], Pattern]:
    """Return a function that joins one sub-pattern per block into a pattern in feature order."""
    position_of_feature = np.argsort(list(chain.from_iterable(blocks))).tolist()

    def join_sub_patterns(sub_patterns: Iterable[Pattern]) -> Pattern:
        values = tuple(chain.from_iterable(sub_patterns))
        return tuple(map(values.__getitem__, position_of_feature))

    return join_sub_patterns


class PCTree(_Tree):
    """A pattern-count tree: a trie of equal-length patterns, with a count in each node.

    Parameters
    ----------
    patterns : iterable of sequences, array or frame, optional
        The initial patterns, one per row. The values may be of any hashable type.

    Examples
    --------
    >>> from ppcrs.trees import PCTree
    >>> tree = PCTree(["abc", "abd", "abc"])
    >>> tree.n_nodes
    5
    >>> tree.patterns()
    {('a', 'b', 'c'): 2, ('a', 'b', 'd'): 1}
    """

    def __init__(self, patterns: Any = ()) -> None:
        super().__init__()
        self._add_rows(_as_rows(patterns), 1)

    def patterns(self) -> dict[Pattern, int]:
        """Return each distinct pattern with its count, in order of first insertion.

        Returns
        -------
        counts : dict
            The count of each pattern, which is a tuple of n_features values.
        """
        return self._count_sub_patterns()[0]


class PPCTree(_Tree):
    """A partitioned pattern-count tree, which has one PC-tree for each block of features.

    Any combination of one sub-pattern from each block is a synthetic pattern.

    Parameters
    ----------
    patterns : iterable of sequences, array or frame
        The initial patterns, one per row. The values may be of any hashable type.
    partition : list of lists of int
        The feature indices of each block, in the order of its tree's levels. Every feature must be
        in exactly one block.

    Examples
    --------
    >>> from ppcrs.trees import PPCTree
    >>> tree = PPCTree([("red", 3), ("green", 2)], [[0], [1]])
    >>> list(tree.synthetic_patterns())
    [('red', 3), ('red', 2), ('green', 3), ('green', 2)]
    """

    def __init__(self, patterns: Any, partition: Iterable[Iterable[int]]) -> None:
        super().__init__()
        rows, blocks = _as_rows(patterns), check_blocks(partition, 2**32)
        self._init_core(blocks, len(rows[0]) if rows else sum(map(len, blocks)))
        self._add_rows(rows, 1)

    @property
    def partition(self) -> list[list[int]]:
        """A copy of the feature indices of each block."""
        return [list(block) for block in self._blocks]

    def patterns(self) -> list[dict[Pattern, int]]:
        """Return the distinct sub-patterns of each block, with their counts.

        Returns
        -------
        counts : list of dict
            For each block, the count of each sub-pattern, which is a tuple in the block's order.
        """
        return self._count_sub_patterns()

    @property
    def n_synthetic(self) -> int:
        """The number of synthetic patterns, computed without generating them."""
        return prod(self._core.count_distinct_patterns()) if self._core else 0

    def synthetic_patterns(self) -> Iterator[Pattern]:
        """Generate every synthetic pattern once, lazily.

        Returns
        -------
        patterns : iterator of tuple
            Each pattern has its values in the original feature order.
        """
        return map(_make_pattern_joiner(self._blocks), product(*self._count_sub_patterns()))
