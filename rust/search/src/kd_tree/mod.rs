//! A k-d tree (Friedman, Bentley and Finkel, 1977) with 16 children per node: four binary levels.
//!
//! Rows are split on the feature with the greatest spread until they fit in a tile: near the
//! median, or at the mean if the feature has tied values. A node holds the tight bounding box of
//! each child, one per SIMD lane, and tests them all at once.
//!
//! The lower bound of a child is the reduced distance from the query to its box, in scaled f32
//! coordinates in which both are rounded outward. The child is pruned if that exceeds
//! [`BoxScaler::compute_prune_threshold`] of the collector's bound, which adds a relative margin of
//! `(n_features + 8) * f32::EPSILON` for the f32 sum (none for Hamming counts, which are exact) and
//! absolute margins for underflow.

mod build;
mod leaf_buffer;
mod split;

use ppcrs_core::simd::{self, prelude::*, u32x16};
use ppcrs_core::{BoundingBoxes, BoxScaler, Job, Metric, Result, RowStore, TILE_ROWS, Table};

use leaf_buffer::LeafBuffer;
pub use split::KdSplitter;

use crate::collector::CHECKPOINT_CYCLES;
use crate::permuted_rows::{LANE_BITS, NO_ROW, PermutedRows, TileDistances, make_lane_keys};
use crate::{Algorithm, Collector, Index, Neighbor};

/// The bit that is set in a child reference if the other bits index a leaf tile and not a node.
const LEAF_FLAG: u32 = 1 << 31;
/// The number of queries whose descents to their first leaf are interleaved, to hide memory
/// latency.
const N_INTERLEAVED: usize = 16;
/// A tree with more values than this is assumed to exceed the caches, so its search prefetches.
const MAX_CACHED_VALUES: usize = 1 << 20;

#[derive(Debug)]
pub struct KdTree {
    metric: Metric,
    /// One tile for each leaf, with its rows in ascending order.
    leaves: PermutedRows,
    /// The nodes in breadth-first order, starting with the root.
    nodes: Vec<Node>,
    /// The maximum number of nodes on a path from the root to a leaf.
    depth: usize,
    scaler: BoxScaler,
    /// For each node, the boxes of its children.
    boxes: BoundingBoxes,
    /// For each node, whether all rows in its subtree are equal.
    has_identical_rows: Vec<bool>,
}

#[derive(Debug)]
#[repr(align(64))]
struct Node {
    /// For each lane, a node index, or a tile index with [`LEAF_FLAG`].
    children: [u32; TILE_ROWS],
    /// The minimum row index under each child, for breaking ties, or [`NO_ROW`] if a lane is
    /// unused.
    min_rows: [u32; TILE_ROWS],
}

/// A node on the path from the root to a query's current position.
#[derive(Clone, Copy)]
struct StackFrame<'a, S: Simd> {
    node: &'a Node,
    /// The lower bound of each child as a key from [`make_lane_keys`], or `u32::MAX` once it is
    /// popped.
    keys: u32x16<S>,
}

/// A child is searched only if its key is at most `key` and its minimum row is less than `row`.
#[derive(Clone, Copy)]
struct PruneThreshold {
    key: u32,
    row: u32,
}

/// The collector of a query, and the buffer in front of it if its batch has those.
type Sink<'a, 'r> = (&'a mut Collector<'r>, Option<&'a mut LeafBuffer>);

impl<S: Simd> StackFrame<'_, S> {
    /// Pops the nearest child that `threshold` does not prune, and returns its lane.
    #[inline(always)]
    fn pop_nearest(&mut self, simd: S, threshold: PruneThreshold) -> Option<usize> {
        let (min_rows, excluded) =
            (u32x16::from_slice(simd, &self.node.min_rows), u32x16::splat(simd, u32::MAX));
        let is_candidate = self.keys.simd_le(u32x16::splat(simd, threshold.key))
            & min_rows.simd_lt(u32x16::splat(simd, threshold.row));
        if !is_candidate.any_true() {
            return None;
        }
        Some(self.pop_min_key(simd, is_candidate.select(self.keys, excluded)))
    }

    /// Pops the child with the minimum of `keys`, and returns its lane. `keys` is `self.keys` with
    /// `u32::MAX` in the lanes to ignore.
    #[inline(always)]
    fn pop_min_key(&mut self, simd: S, keys: u32x16<S>) -> usize {
        let min_key = keys.reduce_min();
        self.keys = self
            .keys
            .simd_eq(u32x16::splat(simd, min_key))
            .select(u32x16::splat(simd, u32::MAX), self.keys);
        (min_key & LANE_BITS) as usize
    }
}

impl KdTree {
    /// Returns the cost of computing the distances to one tile. Testing a node costs about the
    /// same.
    pub fn estimate_tile_cycles(n_features: usize) -> usize {
        60 + if simd::is_avx512(simd::get_level()) { 4 } else { 6 } * n_features
    }

    /// Converts the bound of a query. All lane bits of the threshold key are set, so that the
    /// lane in a child's key never causes pruning. That loosens the threshold by at most 15 ulps.
    #[inline(always)]
    fn compute_threshold(&self, (collector, buffer): &Sink) -> PruneThreshold {
        let mut bound = collector.bound();
        if let Some(buffer) = buffer.as_ref().filter(|buffer| buffer.is_active) {
            bound = Neighbor { distance: buffer.get_max_distance(), row: NO_ROW };
        }
        // No distance is less than 0, so at that bound only a row with a lower index can be
        // retained.
        let row = if bound.distance == 0.0 { bound.row } else { NO_ROW };
        PruneThreshold {
            key: self.scaler.compute_prune_threshold(bound.distance).to_bits() | LANE_BITS,
            row,
        }
    }

    /// Computes the lower bounds of the children of `node`. `intervals` is the query, as written by
    /// [`BoxScaler::write_intervals`].
    #[inline(always)]
    fn visit_node<S: Simd>(&self, simd: S, node: u32, intervals: &[[f32; 2]]) -> StackFrame<'_, S> {
        let bounds = self.boxes.compute_lower_bounds(simd, &self.scaler, node as usize, intervals);
        StackFrame { node: &self.nodes[node as usize], keys: make_lane_keys(simd, bounds) }
    }

    #[inline(always)]
    fn prefetch_child(&self, child: u32) {
        if child & LEAF_FLAG == 0 {
            simd::prefetch(&self.nodes[child as usize].children, 0);
            simd::prefetch(&self.nodes[child as usize].min_rows, 0);
            self.boxes.prefetch(child as usize);
        } else {
            self.leaves.prefetch((child ^ LEAF_FLAG) as usize);
        }
    }

    /// Offers the rows of `leaf`, a child reference with [`LEAF_FLAG`], to a query.
    #[inline(always)]
    fn scan_leaf<S: Simd>(
        &self,
        simd: S,
        leaf: u32,
        query: &[f64],
        (collector, buffer): &mut Sink,
    ) {
        let tile = (leaf ^ LEAF_FLAG) as usize;
        let distances = TileDistances::new(
            self.leaves.tiles.compute_distances(simd, self.metric, tile, query),
            self.leaves.get_tile_rows(tile),
        );
        let lane_mask = distances.find_occupied_lanes(simd);
        if let Some(buffer) = buffer.as_mut().filter(|buffer| buffer.is_active) {
            buffer.add_leaf(simd, &distances, lane_mask, collector);
        } else if collector.needs_only_nearest() {
            distances.offer_nearest(simd, collector);
        } else {
            distances.offer_lanes(simd, lane_mask, collector);
        }
        collector.n_distances += lane_mask.count_ones() as usize;
    }

    /// Prefetches the children of the last two frames of `stack` that backtracking will visit
    /// first, so that they load while other queries are processed.
    #[inline(always)]
    fn prefetch_backtracking<S: Simd>(&self, simd: S, stack: &[StackFrame<S>], sink: &Sink) {
        let (threshold, n_siblings) =
            (self.compute_threshold(sink), if sink.0.n_expected() > 3 { 6 } else { 1 });
        for (frame, max_children) in stack.iter().rev().zip([n_siblings, 1]) {
            let mut frame = *frame;
            for _ in 0..max_children {
                let Some(lane) = frame.pop_nearest(simd, threshold) else { break };
                self.prefetch_child(frame.node.children[lane]);
            }
        }
    }

    /// Whether the subtree `child`, whose rows are all equal and have indices from `min_row` on, is
    /// ordered after the collector's bound. This uses the exact distance, because the margins of a
    /// box test prevent it from pruning a subtree that ties with the bound.
    #[inline(never)]
    fn can_prune_identical_rows(
        &self,
        mut child: u32,
        min_row: u32,
        query: &[f64],
        collector: &Collector,
    ) -> bool {
        while child & LEAF_FLAG == 0 {
            child = self.nodes[child as usize].children[0];
        }
        let (mut point, bound) = (vec![0.0; query.len()], collector.bound());
        self.leaves.tiles.read_row((child ^ LEAF_FLAG) as usize * TILE_ROWS, &mut point);
        (self.metric.reduced_distance(query, &point), min_row) > (bound.distance, bound.row)
    }

    /// Searches the remaining children of the frames in `stack[..len]` depth first, nearest first.
    /// Returns the number of nodes and leaves that it visited.
    #[inline(always)]
    fn backtrack<'a, S: Simd>(
        &'a self,
        simd: S,
        stack: &mut [StackFrame<'a, S>],
        mut len: usize,
        query: &[f64],
        intervals: &[[f32; 2]],
        sink: &mut Sink,
    ) -> usize {
        let (mut threshold, mut n_visited) = (self.compute_threshold(sink), 0);
        while let Some(frame) = stack.get_mut(len.wrapping_sub(1)) {
            let Some(lane) = frame.pop_nearest(simd, threshold) else {
                len -= 1;
                continue;
            };
            let (child, min_row) = (frame.node.children[lane], frame.node.min_rows[lane]);
            n_visited += 1;
            if child & LEAF_FLAG != 0 {
                self.scan_leaf(simd, child, query, sink);
                threshold = self.compute_threshold(sink);
            } else if !(self.has_identical_rows[child as usize]
                && self.can_prune_identical_rows(child, min_row, query, sink.0))
            {
                stack[len] = self.visit_node(simd, child, intervals);
                len += 1;
            }
        }
        if let (collector, Some(buffer)) = sink
            && buffer.is_active
        {
            buffer.flush(collector);
        }
        n_visited
    }

    /// Searches groups of [`N_INTERLEAVED`] queries in three phases: all queries descend to their
    /// nearest leaf one level at a time, then each scans that leaf, and then each backtracks.
    #[inline(always)]
    fn search_batch<S: Simd>(
        &self,
        simd: S,
        queries: &[f64],
        collectors: &mut [Collector],
        job: &Job,
    ) -> Result<()> {
        let (n_features, depth, n_slots) =
            (self.leaves.n_columns(), self.depth, N_INTERLEAVED.min(collectors.len()));
        let (tile_cycles, mut unchecked_cycles) = (Self::estimate_tile_cycles(n_features), 0);
        let exceeds_cache = self.leaves.n_rows() * n_features > MAX_CACHED_VALUES;
        let mut intervals = vec![[0.0; 2]; n_slots * n_features];
        let n_buffers = if collectors.first().is_some_and(LeafBuffer::suits) { n_slots } else { 0 };
        let mut buffers = vec![LeafBuffer::default(); n_buffers];
        let mut stacks = vec![
            StackFrame { node: &self.nodes[0], keys: u32x16::splat(simd, 0) };
            n_slots * depth
        ];
        for (queries, collectors) in
            queries.chunks(N_INTERLEAVED * n_features).zip(collectors.chunks_mut(N_INTERLEAVED))
        {
            self.scaler.write_intervals(queries, &mut intervals);
            // Each query of the group has a slot, with a cursor (a child reference) and a stack.
            let (mut cursors, mut stack_lens) = ([0; N_INTERLEAVED], [0; N_INTERLEAVED]);
            let (mut descending_mask, mut level) = ((1u32 << collectors.len()) - 1, 0);
            while descending_mask != 0 {
                let mut remaining_mask = descending_mask;
                while remaining_mask != 0 {
                    let slot = remaining_mask.trailing_zeros() as usize % N_INTERLEAVED;
                    remaining_mask &= remaining_mask - 1;
                    let mut frame = self.visit_node(
                        simd,
                        cursors[slot],
                        &intervals[slot * n_features..][..n_features],
                    );
                    let no_row = u32x16::splat(simd, NO_ROW);
                    let is_unused = u32x16::from_slice(simd, &frame.node.min_rows).simd_eq(no_row);
                    let lane = frame.pop_min_key(simd, is_unused.select(no_row, frame.keys));
                    (cursors[slot], stack_lens[slot], stacks[slot * depth + level]) =
                        (frame.node.children[lane], level + 1, frame);
                    // This clears the slot's bit, without a branch, if its cursor has `LEAF_FLAG`.
                    descending_mask &= !(cursors[slot] >> 31 << slot);
                }
                if exceeds_cache && level >= 2 {
                    cursors[..collectors.len()]
                        .iter()
                        .for_each(|&child| self.prefetch_child(child));
                }
                level += 1;
            }
            for (slot, collector) in collectors.iter_mut().enumerate() {
                let buffer = buffers.get_mut(slot).map(|buffer| buffer.reset(collector));
                let sink = &mut (collector, buffer);
                self.scan_leaf(
                    simd,
                    cursors[slot],
                    &queries[slot * n_features..][..n_features],
                    sink,
                );
                if exceeds_cache {
                    self.prefetch_backtracking(
                        simd,
                        &stacks[slot * depth..][..stack_lens[slot]],
                        sink,
                    );
                }
            }
            for (slot, collector) in collectors.iter_mut().enumerate() {
                let (stack, value_range) = (
                    &mut stacks[slot * depth..][..depth],
                    slot * n_features..(slot + 1) * n_features,
                );
                let n_visited = stack_lens[slot]
                    + self.backtrack(
                        simd,
                        stack,
                        stack_lens[slot],
                        &queries[value_range.clone()],
                        &intervals[value_range],
                        &mut (&mut *collector, buffers.get_mut(slot)),
                    );
                collector.cycles += n_visited * tile_cycles;
                unchecked_cycles += n_visited * tile_cycles;
                if unchecked_cycles > CHECKPOINT_CYCLES {
                    job.checkpoint()?;
                    unchecked_cycles = 0;
                }
            }
        }
        Ok(())
    }
}

impl Index for KdTree {
    fn algorithm(&self) -> Algorithm {
        Algorithm::KdTree
    }

    fn rows(&self) -> &dyn Table {
        &self.leaves
    }

    fn to_rows(&self) -> Result<RowStore> {
        self.leaves.to_rows()
    }

    fn search(&self, queries: &[f64], collectors: &mut [Collector], job: &Job) -> Result<()> {
        simd::dispatch!(simd::get_level(), simd => {
            self.search_batch(simd, queries, collectors, job)
        })
    }

    fn estimate_query_cycles(&self) -> usize {
        let n_features = self.leaves.n_columns();
        Self::estimate_tile_cycles(n_features)
            * (n_features * n_features).min(self.leaves.n_rows() / TILE_ROWS).max(1)
    }
}
