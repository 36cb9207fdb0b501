"""Tests of `PCTree`, `PPCTree` and `find_partition`. Sections and figures are the PPC paper's."""

import copy
import pickle
import re
from collections import Counter
from itertools import islice, product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppcrs.trees import PCTree, PPCTree, find_partition
from tests.oracles import ppc as oracle

FIGURE_PATTERNS = ["abcxyz", "abdxyz", "aecxyu", "fbcxyv"]
PATTERN_LISTS = st.lists(st.tuples(*[st.sampled_from([0, 1, "a", None, (2, 3)])] * 4), max_size=25)
BLOCKS = [[3, 0], [1], [2]]


def count_node_labels(tree):
    """Count the "value : count" node labels in the Graphviz output of `tree`."""
    return Counter(re.findall(r'label="(\w : \d)"', tree.to_dot()))


def test_ppc_tree_generates_synthetic_patterns_of_paper_section_2_3():
    tree = PPCTree([("red", 3, "big", 1.75), ("green", 2, "small", 1.75)], [[0, 2], [1, 3]])
    assert tree.n_synthetic == 4
    assert list(tree.synthetic_patterns()) == [
        ("red", 3, "big", 1.75),
        ("red", 2, "big", 1.75),
        ("green", 3, "small", 1.75),
        ("green", 2, "small", 1.75),
    ]


def test_pc_tree_matches_paper_figure_1():
    tree = PCTree(FIGURE_PATTERNS)
    assert tree.n_nodes == 22
    singleton_labels = [f"{value} : 1" for value in "febcdccxxxxyyyyzzuv"]
    assert count_node_labels(tree) == Counter(["a : 3", "b : 2", *singleton_labels])


def test_ppc_tree_matches_paper_figure_2():
    tree = PPCTree(FIGURE_PATTERNS, [[0, 1, 2], [3, 4, 5]])
    assert (tree.n_nodes, tree.n_synthetic, tree.to_dot().count("->")) == (16, 12, 14)
    singleton_labels = [f"{value} : 1" for value in "febcdccuv"]
    expected = Counter(["a : 3", "b : 2", "x : 4", "y : 4", "z : 2", *singleton_labels])
    assert count_node_labels(tree) == expected


@given(PATTERN_LISTS)
def test_pc_tree_has_one_node_per_prefix_and_round_trips_patterns(patterns):
    tree = PCTree(iter(patterns))
    assert tree.patterns() == Counter(patterns)
    assert tree.n_nodes == 1 + len({pattern[:end] for pattern in patterns for end in range(1, 5)})


@given(PATTERN_LISTS)
def test_synthetic_patterns_are_cartesian_product_of_blocks(patterns):
    tree = PPCTree(patterns, BLOCKS)
    expected = {(a[0], b[1], c[2], a[3]) for a, b, c in product(patterns, repeat=3)}
    assert Counter(tree.synthetic_patterns()) == Counter(expected)
    assert tree.n_synthetic == len(expected)


@pytest.mark.parametrize(
    "build_tree", [PCTree, lambda patterns: PPCTree(patterns, BLOCKS)], ids=["PCTree", "PPCTree"]
)
@given(PATTERN_LISTS, PATTERN_LISTS)
def test_tree_add_merge_and_copy_equal_bulk_construction(build_tree, left_patterns, right_patterns):
    expected = build_tree(left_patterns + right_patterns)
    incremental_tree, right_tree = build_tree(left_patterns), build_tree(right_patterns)
    for pattern, count in Counter(right_patterns).items():
        incremental_tree.add(pattern, count)
    copies = pickle.loads(pickle.dumps(expected)), copy.deepcopy(expected)
    for tree in (incremental_tree, build_tree(left_patterns).merge(right_tree), *copies):
        assert (tree.patterns(), tree.n_nodes) == (expected.patterns(), expected.n_nodes)
    assert right_tree.patterns() == build_tree(right_patterns).patterns()
    assert right_tree.merge(right_tree).patterns() == build_tree(right_patterns * 2).patterns()


def test_synthetic_patterns_are_generated_lazily():
    tree = PPCTree([[value] * 40 for value in range(10)], [[feature] for feature in range(40)])
    assert tree.n_synthetic == 10**40
    assert len(set(islice(tree.synthetic_patterns(), 25))) == 25


@pytest.mark.parametrize(
    "make_table",
    [np.array, pd.DataFrame, lambda rows: pl.DataFrame(rows, orient="row")],
    ids=["numpy", "pandas", "polars"],
)
def test_pc_tree_reads_arrays_and_data_frames_by_row(make_table):
    assert PCTree(make_table([[1, 2], [1, 3], [1, 2]])).patterns() == {(1, 2): 2, (1, 3): 1}


@pytest.mark.slow
def test_pc_tree_supports_large_depth_and_fan_out():
    assert PCTree([range(100_000)]).to_dot().count("->") == 100_000
    assert PCTree([value] for value in range(200_000)).n_nodes == 200_001


def test_to_dot_escapes_special_characters():
    assert r'label="\"]; \\N\n&amp;lt; : 1"' in PCTree([['"]; \\N\n&lt;']]).to_dot()


def test_rejected_add_or_merge_leaves_tree_unchanged():
    tree = PPCTree(["ab"], [[0], [1]])
    for modify_tree, error_type, message in [
        (lambda: tree.add("abc"), ValueError, "has 3 values, not 2"),
        (lambda: tree.add(["c", []]), TypeError, "unhashable"),
        (lambda: tree.add(["c", float("nan")]), ValueError, "NaN"),
        (lambda: tree.add("cd", 0), ValueError, "count"),
        (
            lambda: tree.merge(PPCTree(["cd"], [[1], [0]])),
            ValueError,
            "same features and partition",
        ),
        (lambda: tree.merge(PCTree(["cd"])), TypeError, "cannot merge a PCTree"),
    ]:
        with pytest.raises(error_type, match=message):
            modify_tree()
    assert tree.patterns() == [{("a",): 1}, {("b",): 1}]


@pytest.mark.parametrize("n_blocks", [2, 3, 5])
@pytest.mark.parametrize("seed", range(5))
def test_find_partition_matches_oracle_at_any_offset_and_scale(seed, n_blocks):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 4)) @ rng.normal(size=(4, 11)) + rng.normal(size=(60, 11))
    for X_transformed in (X, X + 1e7, X * 1e300):
        assert find_partition(X_transformed, n_blocks) == oracle.find_partition(X, n_blocks)


def test_find_partition_is_correct_when_correlation_matrix_spans_several_strips():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))[:, np.arange(1100) % 2] + rng.normal(size=(200, 1100)) / 2
    assert sorted(find_partition(X, 2)) == [list(range(start, 1100, 2)) for start in (0, 1)]


def test_find_partition_uses_signed_correlation_and_zero_for_constant_features():
    x = np.arange(7.0)
    assert find_partition(np.c_[np.full(7, 0.1), x, -x, x, -x], 3) == [[1, 3], [2, 4], [0]]
    assert find_partition([[1, 2, 3]], 2) == [[0, 2], [1]]
    with pytest.raises(ValueError, match="NaN or infinity at row 1, column 0"):
        find_partition([[0, 1], [np.nan, 2]], 2)
