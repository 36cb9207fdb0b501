//! The parts that AESA and LAESA share: computing their distance tables, and the set of candidate
//! rows that a query has not yet pruned.

use ppcrs_core::simd::{self, f32x16, prelude::*, u32x16};
use ppcrs_core::{Job, Metric, Result, RowStore, TILE_ROWS, Table, TiledRows};

use crate::permuted_rows::NO_ROW;
use crate::triangle_bounds::TriangleBound;

/// Computes the distances from one row to many, using a tiled copy of the rows.
pub struct DistanceComputer<'a> {
    rows: &'a RowStore,
    tiles: TiledRows,
    metric: Metric,
}

impl<'a> DistanceComputer<'a> {
    pub fn new(rows: &'a RowStore, metric: Metric, job: &Job) -> Result<Self> {
        let tiles = TiledRows::from_fn(
            rows.storage_type(),
            rows.n_rows(),
            rows.n_columns(),
            job,
            |row, out| rows.read_rows(row, out),
        )?;
        Ok(Self { rows, tiles, metric })
    }

    /// Fills `out` with the true distances, rounded to f32, from `row` to the rows from `first_row`
    /// on. `first_row` must be a multiple of [`TILE_ROWS`].
    pub fn write_distances(&self, row: usize, first_row: usize, out: &mut [f32]) {
        let values = <dyn Table>::copy_row(self.rows, row as u32);
        simd::dispatch!(simd::get_level(), simd => {
            for (tile, out) in (first_row / TILE_ROWS..).zip(out.chunks_mut(TILE_ROWS)) {
                let [low, high] = self.tiles.compute_distances(simd, self.metric, tile, &values);
                let distances = if self.metric == Metric::Euclidean {
                    low.sqrt().narrow(high.sqrt())
                } else {
                    low.narrow(high)
                };
                out.copy_from_slice(&distances.as_slice()[..out.len()]);
            }
        });
    }
}

/// Candidate rows, each with a lower bound on its true distance from the query.
///
/// A candidate is pruned only if its bound exceeds `(radius as f32).next_up()`, which is never less
/// than the f64 `radius`. A popped candidate has the bound NaN until [`Self::prune_beyond`] removes
/// it.
#[derive(Default)]
pub struct CandidateSet {
    /// Parallel to `bounds`.
    rows: Vec<u32>,
    /// The first `len` belong to candidates. One SIMD vector of NaN follows them as padding.
    bounds: Vec<f32>,
    len: usize,
    /// Whether `rows[i] == i`, which holds from [`Self::reset`] until the first pruning.
    is_identity: bool,
}

impl CandidateSet {
    /// Replaces the candidates with the rows `0..n_rows`, each with the bound 0.
    pub fn reset(&mut self, n_rows: usize) {
        self.rows.clear();
        self.rows.extend(0..(n_rows + TILE_ROWS) as u32);
        self.bounds.clear();
        self.bounds.resize(n_rows, 0.0);
        self.bounds.extend([f32::NAN; TILE_ROWS]);
        (self.len, self.is_identity) = (n_rows, true);
    }

    /// Adds each of `rows` that is not [`NO_ROW`] and whose entry in `bounds` is within `radius`.
    /// Returns the minimum bound of the added rows, or infinity if there are none.
    #[inline(always)]
    pub fn insert_tile<S: Simd>(
        &mut self,
        simd: S,
        bounds: &[f32; TILE_ROWS],
        rows: &[u32; TILE_ROWS],
        radius: f64,
    ) -> f32 {
        let (bounds, rows) = (f32x16::from_slice(simd, bounds), u32x16::from_slice(simd, rows));
        let is_candidate = bounds.simd_le(f32x16::splat(simd, (radius as f32).next_up()))
            & rows.simd_lt(u32x16::splat(simd, NO_ROW));
        if self.rows.len().min(self.bounds.len()) < self.len + 2 * TILE_ROWS {
            self.rows.resize(2 * (self.len + TILE_ROWS), 0);
            self.bounds.resize(self.rows.len(), 0.0);
        }
        bounds.compress(is_candidate).store_slice(&mut self.bounds[self.len..][..TILE_ROWS]);
        rows.compress(is_candidate).store_slice(&mut self.rows[self.len..][..TILE_ROWS]);
        self.len += is_candidate.to_bitmask().count_ones() as usize;
        self.bounds[self.len..][..TILE_ROWS].fill(f32::NAN);
        is_candidate.select(bounds, f32x16::splat(simd, f32::INFINITY)).reduce_min()
    }

    /// Returns the minimum bound, or NaN if no candidate is left.
    #[inline(always)]
    pub fn find_min_bound<S: Simd>(&self, simd: S) -> f32 {
        // Bounds are not negative, so their bits have the same order as their values, with NaN
        // last.
        let mut min_bits = u32x16::splat(simd, u32::MAX);
        for bounds in self.bounds[..self.len.next_multiple_of(TILE_ROWS)].as_chunks::<TILE_ROWS>().0
        {
            min_bits = min_bits.min(f32x16::from_slice(simd, bounds).bitcast::<u32x16<S>>());
        }
        f32::from_bits(min_bits.reduce_min())
    }

    /// Pops the first candidate that has the minimum bound, and returns its row.
    #[inline(always)]
    pub fn pop_min<S: Simd>(&mut self, simd: S) -> Option<u32> {
        let min_bound = f32x16::splat(simd, self.find_min_bound(simd));
        for (chunk, bounds) in self.bounds[..self.len.next_multiple_of(TILE_ROWS)]
            .as_chunks::<TILE_ROWS>()
            .0
            .iter()
            .enumerate()
        {
            let lane_mask = f32x16::from_slice(simd, bounds).simd_eq(min_bound).to_bitmask();
            if lane_mask != 0 {
                let index = chunk * TILE_ROWS + lane_mask.trailing_zeros() as usize;
                self.bounds[index] = f32::NAN;
                return Some(self.rows[index]);
            }
        }
        None
    }

    /// Raises the bounds using a pivot whose true distances are `to_query` from the query and
    /// `to_rows[row]` from each row.
    #[inline(always)]
    pub fn raise_bounds(&mut self, to_query: f32, to_rows: &[f32]) {
        let bounds = self.bounds[..self.len].iter_mut();
        if self.is_identity {
            bounds.zip(to_rows).for_each(|(bound, &to_row)| {
                *bound = TriangleBound::raise_lower_bound(*bound, to_query, to_row)
            });
        } else {
            bounds.zip(&self.rows).for_each(|(bound, &row)| {
                *bound = TriangleBound::raise_lower_bound(*bound, to_query, to_rows[row as usize])
            });
        }
    }

    /// Removes the candidates that were popped, and those whose bound exceeds `radius`.
    #[inline(always)]
    pub fn prune_beyond<S: Simd>(&mut self, simd: S, radius: f64) {
        let (threshold, mut new_len) = (f32x16::splat(simd, (radius as f32).next_up()), 0);
        for start in (0..self.len).step_by(TILE_ROWS) {
            let bounds = f32x16::from_slice(simd, &self.bounds[start..][..TILE_ROWS]);
            let is_candidate = bounds.simd_le(threshold);
            bounds.compress(is_candidate).store_slice(&mut self.bounds[new_len..][..TILE_ROWS]);
            u32x16::from_slice(simd, &self.rows[start..][..TILE_ROWS])
                .compress(is_candidate)
                .store_slice(&mut self.rows[new_len..][..TILE_ROWS]);
            new_len += is_candidate.to_bitmask().count_ones() as usize;
        }
        self.bounds[new_len..][..TILE_ROWS].fill(f32::NAN);
        (self.len, self.is_identity) = (new_len, false);
    }

    /// Iterates over `(bound, row)`. No candidate may have been popped since the last pruning.
    pub fn iter(&self) -> impl Iterator<Item = (f32, u32)> {
        self.bounds[..self.len].iter().copied().zip(self.rows.iter().copied())
    }
}
