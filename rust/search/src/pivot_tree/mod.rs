//! Metric trees, which prune by the triangle inequality. The three kinds differ only in how they
//! select pivots and assign rows to children: see [`SplitStrategy`].
//!
//! For each pair of a pivot and a child, a node stores the range `[min, max]` of the distances from
//! the pivot to the child's rows. If the query is at distance `d` from the pivot, those rows are at
//! least `max(min - d, d - max)` from it. A child is pruned if the greatest such bound, over the
//! pivots of all its ancestors, exceeds the search radius.
//!
//! Each child also has one *parent pivot* among the pivots of its parent. A row of a leaf is
//! skipped if its distance to that pivot differs from the query's by more than the radius.
//!
//! All distances here are true distances, and every difference includes the rounding margin of
//! [`TriangleBound::compute_lower_bound`].

mod build;
mod fukunaga_narendra;
mod gnat;
mod vp_tree;

use std::ops::Range;

use build::SplitStrategy;
pub use fukunaga_narendra::FukunagaNarendra;
use fukunaga_narendra::N_CENTERS;
pub use gnat::Gnat;
use ppcrs_core::simd::{self, prelude::*};
use ppcrs_core::{Job, Result, RowStore, TILE_ROWS, Table};
pub use vp_tree::VantagePoint;

use crate::collector::for_each_query;
use crate::permuted_rows::{PermutedRows, TileDistances};
use crate::triangle_bounds::TriangleBound;
use crate::{Algorithm, Collector, Index};

/// The maximum number of pivots of a node, and of its children.
const MAX_FANOUT: usize = 8;

#[derive(Debug)]
pub struct PivotTree {
    algorithm: Algorithm,
    triangle: TriangleBound,
    /// The rows of a subtree are contiguous, and start with its pivots if those are rows.
    rows: PermutedRows,
    /// The pivots of all nodes, if they are not rows.
    centers: Option<RowStore>,
    /// The root is first, and the children of a node are contiguous.
    nodes: Vec<Node>,
    /// At `node.ranges_start + pivot * n_children + child`, the minimum and maximum distance from
    /// that pivot to the rows of that child.
    distance_ranges: Vec<[f64; 2]>,
    /// For each position in `rows`, the distance to the parent pivot of its leaf. These distances
    /// are ascending within a leaf.
    to_parent_pivot: Vec<f64>,
}

#[derive(Clone, Debug, Default)]
struct Node {
    /// For a leaf, the positions of its rows. For an inner node, the positions of its pivots: in
    /// [`PivotTree::centers`] if the tree has centers, and otherwise in [`PivotTree::rows`].
    positions: Range<u32>,
    /// The node indices of the children. The range is empty for a leaf.
    children: Range<u32>,
    /// The index of the node's first entry in [`PivotTree::distance_ranges`].
    ranges_start: usize,
}

/// A subtree on the search stack.
struct PendingNode {
    node: u32,
    /// A lower bound on the distance from the query to every row of the subtree.
    bound: f64,
    /// The distance from the query to the subtree's parent pivot. For the root it is NaN, which
    /// prunes no row.
    to_parent_pivot: f64,
}

impl PivotTree {
    /// Offers the rows at `positions` to `collector`. It also calls `inspect_tile` for each tile
    /// that contains one of them, with the tile's first position and its reduced distances.
    #[inline(always)]
    fn scan_positions<S: Simd>(
        &self,
        simd: S,
        positions: Range<usize>,
        query: &[f64],
        collector: &mut Collector,
        mut inspect_tile: impl FnMut(usize, &TileDistances<S>),
    ) {
        collector.n_distances += positions.len();
        for tile in positions.start / TILE_ROWS..positions.end.div_ceil(TILE_ROWS) {
            let mask_before = |position: usize| {
                (1u64 << position.saturating_sub(tile * TILE_ROWS).min(TILE_ROWS)) - 1
            };
            let distances =
                self.rows.tiles.compute_distances(simd, self.triangle.metric, tile, query);
            let distances = TileDistances::new(distances, self.rows.get_tile_rows(tile));
            inspect_tile(tile * TILE_ROWS, &distances);
            distances.offer_lanes(
                simd,
                mask_before(positions.end) & !mask_before(positions.start),
                collector,
            );
        }
    }

    /// Returns the distances from `query` to the pivots at the positions `pivots`, followed by
    /// unused entries. Pivots that are rows are also offered to `collector`.
    #[inline(always)]
    fn compute_pivot_distances<S: Simd>(
        &self,
        simd: S,
        pivots: Range<usize>,
        query: &[f64],
        collector: &mut Collector,
    ) -> [f64; MAX_FANOUT] {
        let (metric, mut distances) = (self.triangle.metric, [0.0; MAX_FANOUT]);
        if let Some(centers) = &self.centers {
            collector.n_distances += pivots.len();
            let center_indices = std::array::from_fn::<_, N_CENTERS, _>(|offset| {
                (pivots.start + offset).min(pivots.end - 1)
            });
            distances[..N_CENTERS].copy_from_slice(&centers.compute_distances(
                metric,
                center_indices,
                query,
            ));
        } else {
            self.scan_positions(
                simd,
                pivots.clone(),
                query,
                collector,
                #[inline(always)]
                |tile_start, tile| {
                    for position in
                        pivots.start.max(tile_start)..pivots.end.min(tile_start + TILE_ROWS)
                    {
                        distances[position - pivots.start] =
                            tile.get_distance(position - tile_start);
                    }
                },
            );
        }
        distances.map(|distance| metric.reduced_to_distance(distance))
    }

    /// Searches the tree depth first. `stack` is empty on entry and on return.
    #[inline(always)]
    fn search_query<S: Simd>(
        &self,
        simd: S,
        query: &[f64],
        collector: &mut Collector,
        stack: &mut Vec<PendingNode>,
    ) {
        stack.push(PendingNode { node: 0, bound: 0.0, to_parent_pivot: f64::NAN });
        while let Some(PendingNode { node, bound, to_parent_pivot }) = stack.pop() {
            let radius = self.triangle.get_radius(collector);
            if bound > radius {
                continue;
            }
            let Node { positions, children, ranges_start } = &self.nodes[node as usize];
            let positions = positions.start as usize..positions.end as usize;
            if children.is_empty() {
                // The rows that are too near the parent pivot are a prefix, and those too far a
                // suffix.
                let row_distances = &self.to_parent_pivot[positions.clone()];
                let n_too_near = row_distances
                    .iter()
                    .take_while(|&&distance| {
                        self.triangle.compute_lower_bound(to_parent_pivot, distance) > radius
                    })
                    .count();
                let n_too_far = row_distances
                    .iter()
                    .rev()
                    .take_while(|&&distance| {
                        self.triangle.compute_lower_bound(distance, to_parent_pivot) > radius
                    })
                    .count();
                if n_too_near + n_too_far < row_distances.len() {
                    self.scan_positions(
                        simd,
                        positions.start + n_too_near..positions.end - n_too_far,
                        query,
                        collector,
                        |_, _| {},
                    );
                }
                continue;
            }
            let to_pivots =
                &self.compute_pivot_distances(simd, positions.clone(), query, collector)
                    [..positions.len()];
            let mut bounds = [bound; MAX_FANOUT];
            for (&to_pivot, ranges) in to_pivots
                .iter()
                .zip(self.distance_ranges[*ranges_start..].chunks_exact(children.len()))
            {
                for (bound, &[min_distance, max_distance]) in bounds.iter_mut().zip(ranges) {
                    *bound = bound
                        .max(self.triangle.compute_lower_bound(min_distance, to_pivot))
                        .max(self.triangle.compute_lower_bound(to_pivot, max_distance));
                }
            }
            let (first_pushed, radius) = (stack.len(), self.triangle.get_radius(collector));
            for (child, (node, bound)) in
                children.clone().zip(bounds).enumerate().filter(|(_, (_, bound))| *bound <= radius)
            {
                stack.push(PendingNode {
                    node,
                    bound,
                    to_parent_pivot: to_pivots[get_parent_pivot(child, to_pivots.len())],
                });
            }
            // The child with the nearest parent pivot is popped first. The smaller bound breaks a
            // tie, as between the two children of a single pivot.
            stack[first_pushed..].sort_unstable_by_key(|child| {
                std::cmp::Reverse((child.to_parent_pivot.to_bits(), child.bound.to_bits()))
            });
        }
    }
}

/// Returns the parent pivot of `child`: the pivot with the same index, or the node's only pivot.
fn get_parent_pivot(child: usize, n_pivots: usize) -> usize {
    child.min(n_pivots - 1)
}

impl Index for PivotTree {
    fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    fn rows(&self) -> &dyn Table {
        &self.rows
    }

    fn to_rows(&self) -> Result<RowStore> {
        self.rows.to_rows()
    }

    fn search(&self, queries: &[f64], collectors: &mut [Collector], job: &Job) -> Result<()> {
        let mut stack = Vec::new();
        for_each_query(queries, collectors, job, |query, collector| {
            simd::dispatch!(simd::get_level(), simd => {
                self.search_query(simd, query, collector, &mut stack)
            });
        })
    }

    fn estimate_query_cycles(&self) -> usize {
        500 * self.rows.n_columns()
    }
}
