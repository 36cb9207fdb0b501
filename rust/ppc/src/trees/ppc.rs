//! The partitioned pattern-count tree, or PPC-tree (section 3.2 and Algorithm 1).

use ppcrs_core::{Error, Result};

use crate::{Partition, PcTree};

/// One PC-tree for each block of a partition. Each tree has its features in the block's order.
#[derive(Clone, Debug)]
pub struct PpcTree {
    partition: Partition,
    trees: Vec<PcTree>,
}

impl PpcTree {
    pub fn new(partition: Partition) -> Self {
        let trees = partition.blocks().iter().map(|block| PcTree::new(block.len())).collect();
        Self { partition, trees }
    }

    pub fn trees(&self) -> &[PcTree] {
        &self.trees
    }

    /// Adds `count` copies of `pattern`. The arguments are checked against every block before any
    /// block is modified, so an invalid call leaves the tree unchanged.
    pub fn add(&mut self, pattern: &[u32], count: u64) -> Result<()> {
        let (expected, actual) = (self.partition.n_features(), pattern.len());
        if actual != expected {
            return Err(Error::FeatureCountMismatch { expected, actual });
        }
        let blocks = self.partition.blocks();
        self.trees
            .iter()
            .zip(blocks)
            .try_for_each(|(tree, block)| tree.check_insertion(block.len(), count))?;
        let mut sub_pattern = Vec::with_capacity(actual);
        self.trees.iter_mut().zip(blocks).try_for_each(|(tree, block)| {
            sub_pattern.clear();
            sub_pattern.extend(block.iter().map(|&feature| pattern[feature]));
            tree.add(&sub_pattern, count)
        })
    }

    /// Adds all sub-patterns of `other`. `map_value_id(feature, value_id)` converts a value id that
    /// `other` uses for `feature` to this tree's id for the same value.
    pub fn merge(&mut self, other: &Self, map_value_id: impl Fn(usize, u32) -> u32) -> Result<()> {
        if self.partition != other.partition {
            return Err(Error::Invalid("only trees with the same partition can be merged".into()));
        }
        let mut tree_pairs = self.trees.iter_mut().zip(&other.trees).zip(self.partition.blocks());
        tree_pairs.try_for_each(|((target, source), block)| {
            target.merge(source, |position, value| map_value_id(block[position], value))
        })
    }
}
