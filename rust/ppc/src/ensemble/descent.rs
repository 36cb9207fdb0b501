//! The greedy descent of Algorithm 3, vectorized over hundreds of traversals.
//!
//! A single traversal is a chain of dependent loads whose length is unpredictable. Each iteration
//! therefore advances every active lane by one node, and removes the lanes that have reached a leaf
//! by stream compaction. No branch depends on a single lane's data, the loads overlap, and a deep
//! traversal does not delay the others.

use ppcrs_core::simd::{self, gather, prelude::*};

use super::node::EntryFormat;

/// The maximum number of traversals in one descent.
pub const MAX_SLOTS: usize = 512;

/// A compacting store writes a full vector, so it may extend this many lanes past the active ones.
const PADDING_LANES: usize = 16;

/// One `u32` for each lane.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct LaneBuffer([u32; MAX_SLOTS + PADDING_LANES]);

/// The state of all traversals, as a structure of arrays.
///
/// A *slot* is the initial index of a traversal, and a *lane* is its current index. Compaction moves
/// a traversal to another lane, so each lane carries its slot in its tag.
pub struct Descent {
    /// The byte offset of each lane's current entry.
    entry_offsets: LaneBuffer,
    /// The query index in the low 16 bits, and the slot in the high 16 bits.
    tags: LaneBuffer,
    /// The first and the last four bytes of the current entry.
    heads: LaneBuffer,
    tails: LaneBuffer,
    /// The index, in the queries' levels, of the level that the current entry tests.
    level_indices: LaneBuffer,
    /// The level at that index.
    levels: LaneBuffer,
    /// The tag and the leaf's row index of each finished traversal, in order of completion.
    finished_tags: LaneBuffer,
    finished_rows: LaneBuffer,
}

impl Descent {
    pub fn new() -> Self {
        let zeros = LaneBuffer([0; MAX_SLOTS + PADDING_LANES]);
        Self {
            entry_offsets: zeros,
            tags: zeros,
            heads: zeros,
            tails: zeros,
            level_indices: zeros,
            levels: zeros,
            finished_tags: zeros,
            finished_rows: zeros,
        }
    }

    /// Assigns `queries` to consecutive slots from `first_slot`, at the entry at byte `root_offset`.
    #[inline(always)]
    pub fn init_slots(&mut self, first_slot: usize, root_offset: u32, queries: &[u32]) {
        self.entry_offsets.0[first_slot..][..queries.len()].fill(root_offset);
        for (tag, (&query, slot)) in
            self.tags.0[first_slot..].iter_mut().zip(queries.iter().zip(first_slot as u32..))
        {
            *tag = slot << 16 | query;
        }
    }

    /// Runs the first `rows.len()` slots, and writes the row index of each slot's leaf to `rows`.
    /// `query_levels` is a row-major matrix with `n_features` columns.
    pub fn find_leaf_rows(
        &mut self,
        format: EntryFormat,
        entries: &[u8],
        query_levels: &[u8],
        n_features: u32,
        rows: &mut [u32],
    ) {
        simd::dispatch!(simd::get_level(), simd => self.descend_to_leaves(simd, format, entries, query_levels, n_features, rows.len()));
        for (tag, &row) in self.finished_tags.0[..rows.len()].iter().zip(&self.finished_rows.0) {
            rows[(tag >> 16) as usize] = row;
        }
    }

    #[inline(always)]
    fn descend_to_leaves<S: Simd>(
        &mut self,
        simd: S,
        format: EntryFormat,
        entries: &[u8],
        query_levels: &[u8],
        n_features: u32,
        n_slots: usize,
    ) {
        let mut n_active = n_slots;
        while n_active > 0 {
            gather::load_words(entries, &self.entry_offsets.0[..n_active], &mut self.heads.0);
            if format.tail_offset() > 0 {
                gather::load_words(
                    &entries[format.tail_offset()..],
                    &self.entry_offsets.0[..n_active],
                    &mut self.tails.0,
                );
            }
            n_active = self.compact_lanes(simd, format, n_features, n_active, n_slots - n_active);
            gather::load_bytes(query_levels, &self.level_indices.0[..n_active], &mut self.levels.0);
            self.select_children(simd, format, n_active);
        }
    }

    /// Appends the lanes that are at a leaf to the `n_finished` finished traversals, compacts the
    /// other lanes, and returns their number. For each of those, `entry_offsets` then refers to the
    /// first child, and `level_indices` to the level that selects among the children.
    #[inline(always)]
    fn compact_lanes<S: Simd>(
        &mut self,
        simd: S,
        format: EntryFormat,
        n_features: u32,
        n_active: usize,
        mut n_finished: usize,
    ) -> usize {
        let zero = S::u32s::splat(simd, 0);
        let mut n_remaining = 0;
        for first_lane in (0..n_active).step_by(S::u32s::LEN) {
            let (head, tag) = (self.heads.load(simd, first_lane), self.tags.load(simd, first_lane));
            let tail =
                if format.tail_offset() > 0 { self.tails.load(simd, first_lane) } else { head };
            let (target, thresholds) =
                (format.decode_target::<S>(tail), format.decode_thresholds::<S>(head));
            let is_leaf = thresholds.simd_eq(zero);
            let n_lanes = (n_active - first_lane).min(S::u32s::LEN);
            let n_leaves = (is_leaf.to_bitmask() & ((1 << n_lanes) - 1)).count_ones() as usize;

            self.finished_tags.store::<S>(n_finished, tag.compress(is_leaf));
            self.finished_rows.store::<S>(n_finished, target.compress(is_leaf));
            n_finished += n_leaves;

            let first_child =
                self.entry_offsets.load(simd, first_lane) + target * format.entry_bytes as u32;
            let (head, tag) = (head.compress(!is_leaf), tag.compress(!is_leaf));
            self.entry_offsets.store::<S>(n_remaining, first_child.compress(!is_leaf));
            self.heads.store::<S>(n_remaining, head);
            self.tags.store::<S>(n_remaining, tag);
            self.level_indices.store::<S>(
                n_remaining,
                (tag & 0xffff) * n_features + format.decode_feature::<S>(head),
            );
            n_remaining += n_lanes - n_leaves;
        }
        n_remaining
    }

    /// Advances each active lane from the first child to the child that its level selects.
    #[inline(always)]
    fn select_children<S: Simd>(&mut self, simd: S, format: EntryFormat, n_active: usize) {
        for first_lane in (0..n_active).step_by(S::u32s::LEN) {
            let thresholds = format.decode_thresholds::<S>(self.heads.load(simd, first_lane));
            let child = format.select_child(simd, thresholds, self.levels.load(simd, first_lane));
            self.entry_offsets.store::<S>(
                first_lane,
                self.entry_offsets.load(simd, first_lane) + child * format.entry_bytes as u32,
            );
        }
    }
}

/// `first_lane` never exceeds [`MAX_SLOTS`]. Clamping it lets the compiler omit the bounds checks.
impl LaneBuffer {
    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, first_lane: usize) -> S::u32s {
        S::u32s::from_slice(simd, &self.0[first_lane.min(MAX_SLOTS)..][..S::u32s::LEN])
    }

    #[inline(always)]
    fn store<S: Simd>(&mut self, first_lane: usize, values: S::u32s) {
        values.store_slice(&mut self.0[first_lane.min(MAX_SLOTS)..][..S::u32s::LEN]);
    }
}
