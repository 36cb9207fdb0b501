//! Batched trie traversal. A *traversal* takes one query from the root of one trie to a leaf.
//!
//! The traverser assigns requested traversals to the slots of a [`Descent`], runs it whenever the
//! slots are full, and computes the distance from each query to the row at its leaf.

use std::ops::Range;

use ppcrs_core::{Job, PackedRows, Result, simd};

use super::Ensemble;
use super::descent::{Descent, MAX_SLOTS};
use super::queries::QueryBatch;

/// The number of descents between checks for an interruption.
const DESCENTS_PER_CHECKPOINT: usize = 32;

/// Requests that `queries` traverse the tries of `component` for all blocks of `class`.
pub struct TraversalRequest<'q> {
    pub component: usize,
    pub class: usize,
    /// Indices into the [`QueryBatch`].
    pub queries: &'q [u32],
}

impl<'q> TraversalRequest<'q> {
    /// Iterates over a request for each of `components` and each `(class, queries)` pair of
    /// `queries_by_class` that has any queries.
    pub fn iter_product(
        components: Range<usize>,
        queries_by_class: impl Iterator<Item = (usize, &'q [u32])>,
    ) -> impl Iterator<Item = Self> {
        let classes = queries_by_class.filter(|(_, queries)| !queries.is_empty());
        classes.flat_map(move |(class, queries)| {
            components.clone().map(move |component| Self { component, class, queries })
        })
    }
}

/// The results of several traversals of one trie. The three slices are parallel.
pub struct LeafHits<'a> {
    pub component: usize,
    pub class: usize,
    /// The index into the layout's blocks.
    pub block: usize,
    pub queries: &'a [u32],
    /// The index, within the block, of the sub-pattern that each query reached.
    pub rows: &'a [u32],
    /// The Manhattan distance, in codes, from each query to that sub-pattern.
    pub distances: &'a [u32],
}

impl LeafHits<'_> {
    /// Adds each distance to the element of `totals` that its query indexes.
    #[inline(always)]
    pub fn add_distances_to<T: From<u32> + std::ops::AddAssign>(&self, totals: &mut [T]) {
        for (&query, &distance) in self.queries.iter().zip(self.distances) {
            totals[query as usize] += distance.into();
        }
    }
}

/// Consecutive slots that traverse the same trie, with one slot for each of `queries`.
struct SlotRange<'q> {
    component: usize,
    class: usize,
    block: usize,
    queries: &'q [u32],
}

pub struct TrieTraverser<'a> {
    ensemble: &'a Ensemble,
    job: &'a Job<'a>,
    /// If it is set, the `component` of a request indexes this list of the ensemble's components.
    pub selected_components: Option<&'a [usize]>,
    descent: Box<Descent>,
    slot_queries: [u32; MAX_SLOTS],
    slot_rows: [u32; MAX_SLOTS],
    slot_distances: [u32; MAX_SLOTS],
    n_descents: usize,
}

impl<'a> TrieTraverser<'a> {
    pub fn new(ensemble: &'a Ensemble, job: &'a Job<'a>) -> Self {
        Self {
            ensemble,
            job,
            selected_components: None,
            descent: Box::new(Descent::new()),
            slot_queries: [0; MAX_SLOTS],
            slot_rows: [0; MAX_SLOTS],
            slot_distances: [0; MAX_SLOTS],
            n_descents: 0,
        }
    }

    /// Runs all `requests` on `batch` and passes the results to `on_hits`, in request order. The
    /// results for one trie may be split over several calls.
    pub fn traverse<'q>(
        &mut self,
        batch: &QueryBatch,
        requests: impl Iterator<Item = TraversalRequest<'q>>,
        mut on_hits: impl FnMut(LeafHits),
    ) -> Result<()> {
        const MAX_OFFSET: usize = u32::MAX as usize;
        let ensemble = self.ensemble;
        let mut ranges = Vec::with_capacity(MAX_SLOTS);
        // Lanes hold 32-bit byte offsets from `base`, which is non-zero only in a model over 2 GiB.
        let (mut base, mut n_slots) = (0, 0);
        for TraversalRequest { component, class, queries } in
            requests.filter(|request| !request.queries.is_empty())
        {
            let ensemble_component =
                self.selected_components.map_or(component, |selected| selected[component]);
            for block in ensemble.layout.classes[class].blocks.clone() {
                let (trie, mut remaining) =
                    (ensemble.get_trie_range(block, ensemble_component), queries);
                while !remaining.is_empty() {
                    if n_slots == MAX_SLOTS || trie.start < base || trie.end - base > MAX_OFFSET {
                        self.flush_slots(batch, base, n_slots, &ranges, &mut on_hits)?;
                        ranges.clear();
                        (base, n_slots) = (trie.start.saturating_sub(MAX_OFFSET / 2), 0);
                    }
                    let chunk;
                    (chunk, remaining) =
                        remaining.split_at(remaining.len().min(MAX_SLOTS - n_slots));
                    self.descent.init_slots(n_slots, (trie.start - base) as u32, chunk);
                    self.slot_queries[n_slots..]
                        .iter_mut()
                        .zip(chunk)
                        .for_each(|(slot, &query)| *slot = query);
                    ranges.push(SlotRange { component, class, block, queries: chunk });
                    n_slots += chunk.len();
                }
            }
        }
        self.flush_slots(batch, base, n_slots, &ranges, &mut on_hits)
    }

    /// Completes the traversals in the first `n_slots` slots, and calls `on_hits` for each of
    /// `ranges`. The slots' entry offsets are relative to the byte offset `base`.
    fn flush_slots(
        &mut self,
        batch: &QueryBatch,
        base: usize,
        n_slots: usize,
        ranges: &[SlotRange],
        on_hits: &mut impl FnMut(LeafHits),
    ) -> Result<()> {
        let (ensemble, n_features) = (self.ensemble, self.ensemble.n_features() as u32);
        self.descent.find_leaf_rows(
            ensemble.entry_format,
            &ensemble.entries[base..],
            &batch.levels,
            n_features,
            &mut self.slot_rows[..n_slots],
        );
        self.compute_distances(batch, ranges);
        let mut first_slot = 0;
        for &SlotRange { component, class, block, queries } in ranges {
            let slots = first_slot..first_slot + queries.len();
            first_slot = slots.end;
            on_hits(LeafHits {
                component,
                class,
                block,
                queries,
                rows: &self.slot_rows[slots.clone()],
                distances: &self.slot_distances[slots],
            });
        }
        self.n_descents += 1;
        if self.n_descents.is_multiple_of(DESCENTS_PER_CHECKPOINT) {
            self.job.checkpoint()
        } else {
            Ok(())
        }
    }

    /// Writes to `slot_distances` the distance between each slot's query and its row.
    fn compute_distances(&mut self, batch: &QueryBatch, ranges: &[SlotRange]) {
        let (layout, all_rows) = (&self.ensemble.layout, &*self.ensemble.rows);
        let mut first_slot = 0;
        // Consecutive ranges of one block are merged, because with few queries each range is too
        // short for the vectorized distance kernel.
        simd::dispatch!(simd::get_level(), simd => for block_ranges in ranges.chunk_by(|a, b| a.block == b.block) {
            let block = layout.blocks[block_ranges[0].block];
            let sub_patterns = PackedRows { packing: layout.packing, n_features: block.n_features, bytes: &all_rows[block.byte_offset..] };
            let codes = batch.get_permuted_codes(layout.classes[block_ranges[0].class].partition_index, block.first_position);
            let slots = first_slot..first_slot + block_ranges.iter().map(|range| range.queries.len()).sum::<usize>();
            first_slot = slots.end;
            sub_patterns.compute_manhattan_distances(
                simd,
                &self.slot_rows[slots.clone()],
                codes,
                layout.n_features,
                &self.slot_queries[slots.clone()],
                &mut self.slot_distances[slots],
            );
        });
    }
}
