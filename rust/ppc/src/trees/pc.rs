//! The pattern-count tree, or PC-tree (section 3.1 and Algorithm 2).

use hashbrown::HashMap;
use ppcrs_core::{Error, Result, memory};

/// A trie node. Nodes are indexed in order of creation, so a parent precedes its children.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    /// The index of the parent. The root has index 0 and is its own parent.
    pub parent: u32,
    /// The value id on the edge from the parent.
    pub value: u32,
    /// The number of patterns that pass through this node, duplicates included.
    pub count: u64,
}

const ROOT: u32 = 0;

/// An arena-allocated trie that counts patterns of a fixed length.
#[derive(Clone, Debug)]
pub struct PcTree {
    /// The length of every pattern.
    depth: usize,
    nodes: Vec<Node>,
    /// Maps (parent index, value id) to the child's index. With sibling lists, insertion would take
    /// quadratic time on a feature with many distinct values.
    children: HashMap<(u32, u32), u32>,
    /// The index of each distinct pattern's last node, in order of first insertion.
    leaves: Vec<u32>,
}

impl PcTree {
    /// Creates an empty trie for patterns of length `depth`.
    pub fn new(depth: usize) -> Self {
        let root = Node { parent: ROOT, value: 0, count: 0 };
        Self { depth, nodes: vec![root], children: HashMap::new(), leaves: Vec::new() }
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn n_distinct_patterns(&self) -> usize {
        self.leaves.len()
    }

    /// Adds `count` copies of `pattern`. An error leaves the tree unchanged.
    pub fn add(&mut self, pattern: &[u32], count: u64) -> Result<()> {
        self.check_insertion(pattern.len(), count)?;
        memory::try_reserve(&mut self.nodes, pattern.len())?;
        memory::try_reserve(&mut self.leaves, 1)?;
        self.children.try_reserve(pattern.len()).map_err(|_| Error::WorkingMemoryExhausted)?;
        let n_nodes_before = self.nodes.len();
        let mut node_index = ROOT;
        self.nodes[ROOT as usize].count += count;
        for &value in pattern {
            let parent = node_index;
            node_index = *self.children.entry((parent, value)).or_insert_with(|| {
                self.nodes.push(Node { parent, value, count: 0 });
                self.nodes.len() as u32 - 1
            });
            self.nodes[node_index as usize].count += count;
        }
        if self.nodes.len() > n_nodes_before {
            self.leaves.push(node_index);
        }
        Ok(())
    }

    /// Checks that `count` copies of a pattern of `pattern_len` values can be added: the length
    /// must match, and neither the total count nor the node indices may overflow.
    pub(super) fn check_insertion(&self, pattern_len: usize, count: u64) -> Result<()> {
        if pattern_len != self.depth {
            return Err(Error::FeatureCountMismatch { expected: self.depth, actual: pattern_len });
        }
        if count == 0 {
            return Err(Error::Invalid("count must be positive, not 0".into()));
        }
        if self.total_count().checked_add(count).is_none() {
            return Err(Error::Invalid(format!(
                "the total count must be less than 2^64: cannot add count={count} to {}",
                self.total_count()
            )));
        }
        Error::check_limit("nodes", self.nodes.len() + pattern_len, u32::MAX as usize)
    }

    /// Returns the number of patterns added, duplicates included.
    pub fn total_count(&self) -> u64 {
        self.nodes[ROOT as usize].count
    }

    /// Iterates over each distinct pattern and its count, in order of first insertion.
    pub fn patterns(&self) -> impl Iterator<Item = (Vec<u32>, u64)> {
        self.leaves.iter().map(|&leaf| {
            let mut pattern = vec![0; self.depth];
            let mut node = self.nodes[leaf as usize];
            for value in pattern.iter_mut().rev() {
                *value = node.value;
                node = self.nodes[node.parent as usize];
            }
            (pattern, self.nodes[leaf as usize].count)
        })
    }

    /// Adds all patterns of `other`. `map_value_id(position, value_id)` converts a value id that
    /// `other` uses at `position` of a pattern to this tree's id for the same value.
    pub fn merge(&mut self, other: &Self, map_value_id: impl Fn(usize, u32) -> u32) -> Result<()> {
        if other.total_count() > 0 {
            self.check_insertion(other.depth, other.total_count())?;
        }
        other.patterns().try_for_each(|(mut pattern, count)| {
            for (position, value) in pattern.iter_mut().enumerate() {
                *value = map_value_id(position, *value);
            }
            self.add(&pattern, count)
        })
    }
}
