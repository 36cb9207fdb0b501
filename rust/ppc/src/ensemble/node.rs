//! The binary encoding of a trie node, which is called an *entry*.
//!
//! ```text
//! bit 0                              highest bit
//! | thresholds | feature | padding | target |      1 to 8 bytes, the same for all nodes of a model
//! ```
//!
//! In a leaf, `thresholds` is 0 and `target` is a row index within the block. The children of an
//! internal node are adjacent entries, and the first is `target` entries after its parent.
//!
//! The index of the child that Algorithm 3 selects never decreases as the query's level increases.
//! The choice is therefore stored as a set of thresholds, and the child index is the number of
//! thresholds that are less than or equal to the level. With up to [`MAX_NIBBLE_LEVELS`] levels, bit
//! `l - 1` represents a threshold at level `l`. With more, a node has one threshold, stored as an
//! integer, and a node with more than two children becomes a binary subtree.
//!
//! SIMD lanes have 32 bits, so an entry is loaded as its *head*, the first four bytes, and its
//! *tail*, the last four. An entry of up to four bytes needs only the head.

use ppcrs_core::simd::prelude::*;

use crate::quantizer::MAX_NIBBLE_LEVELS;

/// The padding that must follow the last entry, so that a four-byte load stays in bounds.
pub const OVERREAD_BYTES: usize = 4;

/// The limit on the distinct sub-patterns in one block of one class. It keeps a trie under 2 GiB.
pub const MAX_LEAVES: usize = 1 << 27;

/// The sizes of the fields of an entry.
#[derive(Clone, Copy, Debug)]
pub struct EntryFormat {
    /// Whether every internal node has one integer threshold, rather than a bit mask.
    pub is_binary: bool,
    pub entry_bytes: usize,
    threshold_bits: u32,
    feature_bits: u32,
    target_bits: u32,
}

/// Returns the number of bits that can represent every integer up to `max_value`.
fn count_bits(max_value: usize) -> u32 {
    usize::BITS - max_value.leading_zeros()
}

impl EntryFormat {
    pub fn new(n_levels: usize, n_features: usize, max_leaves: usize) -> Self {
        let is_binary = n_levels > MAX_NIBBLE_LEVELS;
        let threshold_bits = if is_binary { 8 } else { n_levels as u32 - 1 };
        let feature_bits = count_bits(n_features - 1);
        let target_bits = count_bits(Self::max_entries(max_leaves));
        let entry_bytes = (threshold_bits + feature_bits + target_bits).div_ceil(8) as usize;
        Self { is_binary, entry_bytes, threshold_bits, feature_bits, target_bits }
    }

    /// Returns the maximum size of a trie with `n_leaves` leaves. The bound holds because every
    /// internal node has at least two children.
    pub fn max_entries(n_leaves: usize) -> usize {
        2 * n_leaves - 1
    }

    /// Returns the `thresholds` field for one threshold at `level`, which must be positive.
    pub fn encode_threshold(&self, level: u8) -> u64 {
        if self.is_binary { level.into() } else { 1 << (level - 1) }
    }

    #[inline(always)]
    pub fn encode_entry(&self, thresholds: u64, feature: usize, target: usize) -> u64 {
        let target_shift = 8 * self.entry_bytes as u32 - self.target_bits;
        thresholds | (feature as u64) << self.threshold_bits | (target as u64) << target_shift
    }

    /// Returns the byte offset of the tail from the start of the entry.
    #[inline(always)]
    pub fn tail_offset(&self) -> usize {
        self.entry_bytes.saturating_sub(4)
    }

    #[inline(always)]
    pub fn decode_thresholds<S: Simd>(&self, head: S::u32s) -> S::u32s {
        head & ((1 << self.threshold_bits) - 1)
    }

    #[inline(always)]
    pub fn decode_feature<S: Simd>(&self, head: S::u32s) -> S::u32s {
        (head >> self.threshold_bits) & ((1 << self.feature_bits) - 1)
    }

    #[inline(always)]
    pub fn decode_target<S: Simd>(&self, tail: S::u32s) -> S::u32s {
        (tail >> (8 * self.entry_bytes.min(4) as u32 - self.target_bits))
            & ((1 << self.target_bits) - 1)
    }

    /// Returns the zero-based index of the child that a query with `level` descends to.
    #[inline(always)]
    pub fn select_child<S: Simd>(&self, simd: S, thresholds: S::u32s, level: S::u32s) -> S::u32s {
        let one = S::u32s::splat(simd, 1);
        if self.is_binary {
            level.simd_ge(thresholds).select(one, S::u32s::splat(simd, 0))
        } else {
            (thresholds & ((one << level) - one)).count_ones()
        }
    }
}
