//! LAESA (Micó, Oncina and Vidal, 1994): AESA with stored distances from a few pivots only.
//!
//! The lower bound of a row is the maximum over the pivots of [`TriangleBound::raise_lower_bound`].
//! Exact distances are computed in order of ascending lower bound, until that bound exceeds the
//! search radius. The rows are stored in order of their distance to the first pivot, so lower
//! bounds are computed only for a window of them around the query, which expands as far as the
//! search needs.

use std::array::from_fn;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use ppcrs_core::simd::{self, prelude::*};
use ppcrs_core::{Job, Metric, Result, RowStore, TILE_ROWS, Table, memory, sort_keys};

use crate::aesa_common::{CandidateSet, DistanceComputer};
use crate::permuted_rows::NO_ROW;
use crate::triangle_bounds::TriangleBound;
use crate::{Algorithm, Collector, Index};

/// There are two pivots per feature, up to this limit. Without it, the build time would be
/// quadratic in the feature count.
const MAX_PIVOTS: usize = 256;
/// The maximum number of candidates that are selected one at a time, before the rest go into a
/// heap.
const MAX_INITIAL_CANDIDATES: usize = 16;

#[derive(Debug)]
pub struct Laesa {
    rows: RowStore,
    triangle: TriangleBound,
    /// The row index of each pivot.
    pivots: Vec<u32>,
    /// The other rows by ascending distance to the first pivot, in tiles padded with [`NO_ROW`].
    sorted_rows: Vec<[u32; TILE_ROWS]>,
    /// At `tile * n_pivots + pivot`, the true distances from that pivot to the rows of that tile of
    /// `sorted_rows`. A padding lane repeats the distance of the last row.
    pivot_distances: Vec<[f32; TILE_ROWS]>,
}

/// The range of tiles for whose rows one query has computed lower bounds.
struct TileWindow<'a> {
    laesa: &'a Laesa,
    /// The true distance from the query to each pivot.
    to_pivots: &'a [f32],
    tiles: Range<usize>,
}

impl TileWindow<'_> {
    /// Returns the distances from each pivot to the rows of `tile`.
    fn get_pivot_distances(&self, tile: usize) -> &[[f32; TILE_ROWS]] {
        &self.laesa.pivot_distances[tile * self.to_pivots.len()..][..self.to_pivots.len()]
    }

    /// Adds adjacent tiles to the window, and their rows within `radius` to `candidates`.
    ///
    /// The first pivot's lower bound for the adjacent row on one side also holds for all rows
    /// beyond it. The expansion stops when that bound exceeds `radius`, rounded up to f32, on both
    /// sides. With `stops_at_min_bound`, it stops as soon as that bound exceeds the minimum bound
    /// in `candidates`.
    #[inline(always)]
    fn expand<S: Simd>(
        &mut self,
        simd: S,
        radius: f64,
        stops_at_min_bound: bool,
        candidates: &mut CandidateSet,
    ) {
        let mut threshold = (radius as f32).next_up().min(if stops_at_min_bound {
            candidates.find_min_bound(simd)
        } else {
            f32::INFINITY
        });
        loop {
            // `below`, `above` and `nearer` are pairs of a lower bound and a tile.
            let bound_tile = |tile: usize, lane: usize| {
                (
                    TriangleBound::raise_lower_bound(
                        0.0,
                        self.to_pivots[0],
                        self.get_pivot_distances(tile)[0][lane],
                    ),
                    tile,
                )
            };
            let below = self.tiles.start.checked_sub(1).map(|tile| bound_tile(tile, TILE_ROWS - 1));
            // The first tile above may have rows on both sides of the query, so its bound is 0.
            let above = (self.tiles.end < self.laesa.sorted_rows.len()).then(|| {
                if self.tiles.is_empty() {
                    (0.0, self.tiles.end)
                } else {
                    bound_tile(self.tiles.end, 0)
                }
            });
            let nearer = if above.is_some_and(|above| below.is_none_or(|below| above.0 <= below.0))
            {
                above
            } else {
                below
            };
            let Some((_, tile)) = nearer.filter(|&(bound, _)| bound <= threshold) else { return };
            self.tiles = self.tiles.start.min(tile)..self.tiles.end.max(tile + 1);
            let mut bounds = [0.0; TILE_ROWS];
            for (&to_pivot, to_rows) in self.to_pivots.iter().zip(self.get_pivot_distances(tile)) {
                for (bound, &to_row) in bounds.iter_mut().zip(to_rows) {
                    *bound = TriangleBound::raise_lower_bound(*bound, to_pivot, to_row);
                }
            }
            let min_bound =
                candidates.insert_tile(simd, &bounds, &self.laesa.sorted_rows[tile], radius);
            threshold = if stops_at_min_bound { threshold.min(min_bound) } else { threshold };
        }
    }
}

impl Laesa {
    /// Builds the index. The first pivot is row 0, and each next pivot is the row with the greatest
    /// sum of distances to the previous pivots.
    pub fn new(rows: &RowStore, metric: Metric, job: &Job) -> Result<Self> {
        const ROWS_PER_TASK: usize = 1 << 13;
        let (n_rows, computer) = (rows.n_rows(), DistanceComputer::new(rows, metric, job)?);
        let n_pivots = (2 * rows.n_columns()).min(MAX_PIVOTS).min(n_rows);
        let (mut pivots, mut sums) = (Vec::new(), vec![0.0f32; n_rows]);
        let mut matrix = memory::try_filled_vec(n_pivots * n_rows, 0.0)?;
        for distances in matrix.chunks_exact_mut(n_rows) {
            let pivot =
                (0..n_rows).fold(0, |best, row| if sums[row] > sums[best] { row } else { best });
            job.for_each(
                "computing pivot distances",
                distances.chunks_mut(ROWS_PER_TASK).enumerate(),
                |(), (task, out)| {
                    computer.write_distances(pivot, task * ROWS_PER_TASK, out);
                    Ok(())
                },
            )?;
            // A pivot's sum is negative infinity. Adding an infinite distance would make it NaN.
            sums.iter_mut()
                .zip(distances)
                .for_each(|(sum, distance)| *sum += distance.min(f32::MAX));
            sums[pivot] = f32::NEG_INFINITY;
            pivots.push(pivot as u32);
        }
        let non_pivots = (0..n_rows).filter(|&row| sums[row] >= 0.0);
        // A key has the distance to the first pivot in its high half, and the row in its low half.
        let mut keys: Vec<_> =
            non_pivots.map(|row| u64::from(matrix[row].to_bits()) << 32 | row as u64).collect();
        sort_keys(&mut keys, job)?;
        let (mut sorted_rows, mut pivot_distances) =
            (Vec::new(), memory::try_with_capacity(keys.len().div_ceil(TILE_ROWS) * n_pivots)?);
        for keys in keys.chunks(TILE_ROWS) {
            sorted_rows.push(from_fn(|lane| keys.get(lane).map_or(NO_ROW, |&key| key as u32)));
            let rows: [usize; TILE_ROWS] =
                from_fn(|lane| keys[lane.min(keys.len() - 1)] as u32 as usize);
            pivot_distances.extend(
                matrix.chunks_exact(n_rows).map(|distances| rows.map(|row| distances[row])),
            );
            job.checkpoint()?;
        }
        let triangle = TriangleBound::new(metric, rows.n_columns());
        Ok(Self { rows: rows.clone(), triangle, pivots, sorted_rows, pivot_distances })
    }

    /// Offers `row` to `collector`, and returns its true distance from `query`.
    fn offer_row(&self, row: u32, query: &[f64], collector: &mut Collector) -> f64 {
        let distance = self.rows.compute_distance(self.triangle.metric, row as usize, query);
        collector.offer(distance, row);
        collector.n_distances += 1;
        self.triangle.metric.reduced_to_distance(distance)
    }

    #[inline(always)]
    fn search_query<S: Simd>(
        &self,
        simd: S,
        query: &[f64],
        collector: &mut Collector,
        candidates: &mut CandidateSet,
    ) {
        let to_pivots: Vec<_> = self
            .pivots
            .iter()
            .map(|&pivot| self.offer_row(pivot, query, collector) as f32)
            .collect();
        // Find the first tile whose last row is at least as far from the first pivot as the query
        // is.
        let (mut start, mut end) = (0, self.sorted_rows.len());
        while start < end {
            let middle = start.midpoint(end);
            (start, end) =
                if self.pivot_distances[middle * to_pivots.len()][TILE_ROWS - 1] < to_pivots[0] {
                    (middle + 1, end)
                } else {
                    (start, middle)
                };
        }
        let mut window = TileWindow { laesa: self, to_pivots: &to_pivots, tiles: start..start };
        candidates.reset(0);
        // The first few candidates shrink the radius, so that few others enter the heap.
        for _ in 0..collector.n_expected().min(MAX_INITIAL_CANDIDATES) {
            window.expand(simd, self.triangle.get_radius(collector), true, candidates);
            let Some(row) = candidates.pop_min(simd) else { return };
            self.offer_row(row, query, collector);
            candidates.prune_beyond(simd, self.triangle.get_radius(collector));
        }
        window.expand(simd, self.triangle.get_radius(collector), false, candidates);
        let mut heap: BinaryHeap<_> = candidates
            .iter()
            .map(|(bound, row)| Reverse(u64::from(bound.to_bits()) << 32 | u64::from(row)))
            .collect();
        while let Some(Reverse(key)) = heap.pop()
            && f64::from(f32::from_bits((key >> 32) as u32)) <= self.triangle.get_radius(collector)
        {
            self.offer_row(key as u32, query, collector);
        }
    }
}

impl Index for Laesa {
    fn algorithm(&self) -> Algorithm {
        Algorithm::Laesa
    }

    fn rows(&self) -> &dyn Table {
        &self.rows
    }

    fn to_rows(&self) -> Result<RowStore> {
        Ok(self.rows.clone())
    }

    fn search(&self, queries: &[f64], collectors: &mut [Collector], job: &Job) -> Result<()> {
        let mut candidates = CandidateSet::default();
        for (query, collector) in queries.chunks_exact(self.rows.n_columns()).zip(collectors) {
            simd::dispatch!(simd::get_level(), simd => {
                self.search_query(simd, query, collector, &mut candidates)
            });
            job.checkpoint()?;
        }
        Ok(())
    }

    fn estimate_query_cycles(&self) -> usize {
        self.pivot_distances.len()
    }
}
