//! The read-only ensemble of approximate nearest-neighbor classifiers (sections 4.2 and 4.3).
//!
//! Each *component* of the ensemble has a trie for each block of each class, with the block's
//! features in a random order. A query descends one greedy path in a trie.
//!
//! The distance along a path of a PC-tree is the Manhattan distance to the sub-pattern at its leaf,
//! whatever the order of the features. The sub-patterns are therefore stored once, as *rows* of
//! codes, and a trie keeps only its branching nodes and a row index for each leaf.
//!
//! Classes are numbered by class id, except in [`PatternCounts`].

mod boxes;
mod build_trie;
mod component_prediction;
mod descent;
mod fit;
mod lower_bounds;
mod lower_bounds_many_classes;
mod nearest_pattern;
mod node;
mod pattern_counts;
mod queries;
mod query_lists;
mod row_counts;
mod search;
mod serialization;
mod spec;
mod sum_fusion;
mod traversal;
mod vote_fusion;

use std::ops::Range;

use lower_bounds::LowerBounds;
pub use nearest_pattern::NearestPattern;
use node::EntryFormat;
pub use pattern_counts::PatternCounts;
use ppcrs_core::memory::{self, Array};
use ppcrs_core::{Error, Packing, Result, TieBreakOrder};
pub use search::EnsembleSearch;
pub use spec::{EnsembleSpec, MAX_COMPONENTS};

use crate::Partition;

/// A batch should have at least this many trie traversals, to amortize its setup.
const MIN_BATCH_TRAVERSALS: usize = 8192;
/// The approximate limit on the memory of one batch of queries.
const MAX_BATCH_BYTES: usize = 8 << 20;

/// The rule that combines the components' results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fusion {
    /// Each component votes for its nearest class, as in the paper.
    Vote,
    /// Each class's distances are summed over the components.
    Sum,
}

impl Fusion {
    /// Each variant and its public name. A model file stores the index into this array.
    pub const NAMED: [(Self, &str); 2] = [(Self::Vote, "vote"), (Self::Sum, "sum")];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].1
    }
}

/// The sub-patterns and the tries of all components. [`EnsembleSearch`] runs queries on it.
#[derive(Clone, Debug)]
pub struct Ensemble {
    fusion: Fusion,
    n_components: usize,
    n_levels: usize,
    tie_break_order: TieBreakOrder,
    layout: Layout,
    /// The packed codes of every block's distinct sub-patterns, followed by
    /// [`ppcrs_core::OVERREAD_BYTES`] of padding.
    rows: Array<u8>,
    lower_bounds: LowerBounds,
    entry_format: EntryFormat,
    /// The byte offset in `entries` of each trie, indexed by `block * n_components + component`.
    /// A final element is the end of the last trie.
    trie_offsets: Vec<usize>,
    /// The nodes of every trie, followed by [`node::OVERREAD_BYTES`] of padding.
    entries: Array<u8>,
}

/// Describes the features of each block of each class, and the location of its sub-patterns.
#[derive(Clone, Debug)]
struct Layout {
    n_features: usize,
    /// The packing of the codes in [`Ensemble::rows`].
    packing: Packing,
    /// The distinct partitions. Classes with the same partition use one permuted copy of a query.
    partitions: Vec<Partition>,
    classes: Vec<ClassLayout>,
    /// The blocks of all classes, in class order.
    blocks: Vec<BlockLayout>,
    /// The length of [`Ensemble::rows`] without its padding.
    total_row_bytes: usize,
}

#[derive(Clone, Debug)]
struct ClassLayout {
    /// The index into [`Layout::partitions`].
    partition_index: usize,
    /// The indices into [`Layout::blocks`].
    blocks: Range<usize>,
}

#[derive(Clone, Copy, Debug)]
struct BlockLayout {
    /// The position of the block's first feature in [`Partition::features`] of its class.
    first_position: usize,
    n_features: usize,
    /// The number of distinct sub-patterns.
    n_rows: usize,
    /// The offset of the first sub-pattern in [`Ensemble::rows`].
    byte_offset: usize,
}

impl Layout {
    /// Creates a layout with no classes.
    fn new(n_features: usize, packing: Packing, partitions: Vec<Partition>) -> Self {
        Self {
            n_features,
            packing,
            partitions,
            classes: Vec::new(),
            blocks: Vec::new(),
            total_row_bytes: 0,
        }
    }

    /// Appends a class. `rows_per_block` has the number of distinct sub-patterns in each block.
    fn push_class(&mut self, partition_index: usize, rows_per_block: impl Iterator<Item = usize>) {
        let first_block = self.blocks.len();
        let mut first_position = 0;
        for (features, n_rows) in
            self.partitions[partition_index].blocks().iter().zip(rows_per_block)
        {
            let (n_features, byte_offset) = (features.len(), self.total_row_bytes);
            self.blocks.push(BlockLayout { first_position, n_features, n_rows, byte_offset });
            first_position += n_features;
            self.total_row_bytes =
                byte_offset.saturating_add(n_rows * self.packing.row_bytes(n_features));
        }
        self.classes.push(ClassLayout { partition_index, blocks: first_block..self.blocks.len() });
    }

    /// Returns the features of `block`, which indexes [`Self::blocks`] and belongs to `class`.
    fn get_block_features(&self, class: usize, block: usize) -> &[usize] {
        let class = &self.classes[class];
        &self.partitions[class.partition_index].blocks()[block - class.blocks.start]
    }

    fn n_sub_patterns(&self) -> usize {
        self.blocks.iter().map(|block| block.n_rows).sum()
    }

    /// Returns the smallest entry format that can represent the tries of every block.
    fn choose_entry_format(&self, n_levels: usize) -> EntryFormat {
        let max_rows = self.blocks.iter().map(|block| block.n_rows).max().unwrap_or(1);
        EntryFormat::new(n_levels, self.n_features, max_rows)
    }
}

impl Ensemble {
    pub fn fusion(&self) -> Fusion {
        self.fusion
    }

    pub fn n_components(&self) -> usize {
        self.n_components
    }

    pub fn n_classes(&self) -> usize {
        self.layout.classes.len()
    }

    pub fn n_features(&self) -> usize {
        self.layout.n_features
    }

    pub fn n_levels(&self) -> usize {
        self.n_levels
    }

    /// Returns the largest number of blocks of any class.
    pub fn n_blocks(&self) -> usize {
        self.layout.classes.iter().map(|class| class.blocks.len()).max().unwrap_or(0)
    }

    /// Returns the number of distinct sub-patterns, summed over all classes and blocks.
    pub fn n_sub_patterns(&self) -> usize {
        self.layout.n_sub_patterns()
    }

    /// Returns an ensemble with the components of `self`, followed by those of `others`. All must
    /// have been built from the same pattern counts and partitions.
    pub fn concatenate(&self, others: &[&Self]) -> Result<Self> {
        let is_compatible = |other: &&Self| {
            (other.n_levels, &other.layout.partitions, &*other.rows)
                == (self.n_levels, &self.layout.partitions, &*self.rows)
                && other.layout.blocks.len() == self.layout.blocks.len()
        };
        if let Some(index) = others.iter().position(|other| !is_compatible(other)) {
            return Err(Error::Invalid(format!(
                "cannot concatenate ensembles: others[{index}] was not built from the same \
                 sub-patterns as the first ensemble"
            )));
        }
        let ensembles = std::iter::once(self).chain(others.iter().copied());
        let components: Vec<_> = ensembles
            .flat_map(|source| (0..source.n_components).map(move |component| (source, component)))
            .collect();
        Error::check_limit("components", components.len(), MAX_COMPONENTS)?;
        let iter_tries = || {
            (0..self.layout.blocks.len()).flat_map(|block| {
                components.iter().map(move |(source, component)| {
                    &source.entries[source.get_trie_range(block, *component)]
                })
            })
        };
        let mut entries = memory::try_with_capacity(
            iter_tries().map(<[u8]>::len).sum::<usize>() + node::OVERREAD_BYTES,
        )?;
        let mut trie_offsets = vec![0];
        for trie in iter_tries() {
            entries.extend_from_slice(trie);
            trie_offsets.push(entries.len());
        }
        entries.extend([0; node::OVERREAD_BYTES]);
        Ok(Self {
            n_components: components.len(),
            tie_break_order: self.tie_break_order.clone(),
            layout: self.layout.clone(),
            rows: self.rows.clone(),
            lower_bounds: LowerBounds::new(&self.layout, &self.rows, components.len()),
            trie_offsets,
            entries: entries.into(),
            ..*self
        })
    }

    /// Returns the byte range in `entries` of the trie that `component` has for `block`.
    fn get_trie_range(&self, block: usize, component: usize) -> Range<usize> {
        let trie_index = block * self.n_components + component;
        self.trie_offsets[trie_index]..self.trie_offsets[trie_index + 1]
    }

    /// Returns the minimum efficient number and the maximum number of queries in one
    /// [`EnsembleSearch`]. The maximum takes precedence if it is the smaller.
    pub fn batch_size_limits(&self) -> (usize, usize) {
        let n_tries = self.layout.blocks.len() * self.n_components;
        // A trie that exceeds the cache is fetched once per batch, so large tries need large batches.
        let rows_for_cache_reuse = (self.entries.len() / n_tries / 32).clamp(512, 1 << 14);
        let bytes_per_query =
            (1 + self.layout.partitions.len()) * self.n_features() + 24 * self.n_classes();
        (
            (MIN_BATCH_TRAVERSALS / n_tries).max(1),
            rows_for_cache_reuse.min(MAX_BATCH_BYTES / bytes_per_query).max(1),
        )
    }
}
