//! Rows of `f32` values, laid out for dot products, to find candidates for a query's nearest row.
//!
//! Each group of 64 rows is stored as `1 + n_features` entries of four tiles:
//!
//! ```text
//! group  | biases: tile 0, 1, 2, 3 | feature 0: tile 0, 1, 2, 3 | feature 1: tile 0, 1, 2, 3 | ...
//!
//! feature f of row r = data[r / 64 * (1 + n_features) + 1 + f][r % 64 / 16].0[r % 16]
//! ```
//!
//! The kernel computes a *score* for each row and query, which is higher for a nearer row:
//!
//! ```text
//! bias  = -|row|^2 / 2
//! score = bias + row . query = (|query|^2 - |row - query|^2) / 2
//! ```
//!
//! This costs four times as much as a score of [`super::Int8Tiles`], and is worthwhile for queries
//! that lie far outside the range of the rows.
//!
//! A query holds, for each group, an upper bound on the scores of the group's eligible rows. The
//! bounds come either from scoring every row, or from [`incremental_bounds`] as the query moves.

mod incremental_bounds;

use fearless_simd::{f32x16, mask32x16, prelude::*};

use super::{GROUP_ROWS, QUERY_BLOCK_SIZE, RowStore, TILE_ROWS};
use crate::simd::iter_set_bits;
use crate::{Job, Metric, Result, Table, compute_power_of_two_scale, memory, select_median, simd};
use incremental_bounds::{GroupBounds, ScoreCache};

const TILES_PER_GROUP: usize = GROUP_ROWS / TILE_ROWS;
/// The largest centered value is scaled to between this and twice this. It is large enough that
/// typical rows do not underflow beside outliers, and small enough that no score overflows.
const TARGET_MAGNITUDE: f64 = (1u64 << 32) as f64;
/// The maximum number of rows that are sampled to estimate the median of a feature.
const MAX_MEDIAN_SAMPLE_ROWS: usize = 255;
/// The best score of a group that has no eligible row.
const NO_SCORE: f32 = f32::NEG_INFINITY;
/// An absolute error bound that covers terms that underflow in an `f32` score.
const F32_UNDERFLOW_MARGIN: f64 = 1e-30;
/// An absolute error bound that covers terms that underflow in the canonical `f64` distance.
const F64_UNDERFLOW_MARGIN: f64 = 1e-300;

/// One `f32` for each row of a tile, in one cache line.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
struct F32Lanes([f32; TILE_ROWS]);

impl F32Lanes {
    #[inline(always)]
    fn load<S: Simd>(&self, simd: S) -> f32x16<S> {
        f32x16::from_slice(simd, &self.0)
    }
}

/// One `f32` for each row of a group.
type GroupLanes = [F32Lanes; TILES_PER_GROUP];

/// An immutable set of rows, in the layout that the module documentation shows.
#[derive(Debug)]
pub struct F32Tiles {
    /// Each group has `1 + n_features` entries: the biases, then the features.
    data: Vec<GroupLanes>,
    /// The approximate median of each feature. Rows and queries are stored as
    /// `(value - origin) * scale`.
    origins: Vec<f64>,
    scale: f64,
    /// The largest norm of a stored row.
    max_row_norm: f64,
    group_bounds: GroupBounds,
}

/// A score, or an upper bound on one, and the group that has it.
#[derive(Clone, Copy, Default)]
struct GroupScore {
    score: f32,
    group: usize,
}

/// A query for [`F32Tiles`], with the bounds on its scores.
///
/// Initialize it by setting `eligible_masks` and calling [`F32Tiles::reset_bounds`]. Then, at each
/// position, call [`F32Tiles::set_query_values`] and one of the `score_*` methods, after which the
/// `find_*` methods are valid.
#[derive(Clone, Default)]
pub struct F32Query {
    /// Bit `r % 64` of `eligible_masks[r / 64]` is set if the query may return row `r`.
    pub eligible_masks: Vec<u64>,
    /// The centered and scaled coordinates.
    values: Vec<f32>,
    norm: f32,
    squared_norm: f64,
    /// No eligible row of group `g` scores above `upper_bounds[g / 16][g % 16]`. Each entry thus
    /// covers a *set* of 16 groups.
    upper_bounds: Vec<[f32; TILE_ROWS]>,
    score_cache: ScoreCache,
    /// The highest score of an eligible row.
    best: GroupScore,
}

impl F32Tiles {
    /// Converts `rows`, in which the difference between any two values of a feature must be finite.
    pub fn new(rows: &RowStore, job: &Job) -> Result<Self> {
        let (table, n_features): (&dyn Table, _) = (rows, rows.n_columns());
        let estimate_median = |feature: usize| {
            let (mut sample, n_rows) = (Vec::new(), rows.n_rows());
            rows.for_each_value(
                feature,
                (0..n_rows as u32).step_by(n_rows.div_ceil(MAX_MEDIAN_SAMPLE_ROWS)),
                |_, value| sample.push(value),
            );
            select_median(&mut sample)
        };
        let origins: Vec<_> = (0..n_features).map(estimate_median).collect();
        let ranges = rows.compute_ranges().into_iter().zip(&origins);
        let max_deviation = ranges
            .fold(0.0, |max, ((low, high), origin)| (origin - low).max(high - origin).max(max));
        let scale = compute_power_of_two_scale(max_deviation / TARGET_MAGNITUDE);
        let data_len = rows.n_rows().div_ceil(GROUP_ROWS) * (1 + n_features);
        let data = memory::try_filled_vec(data_len, GroupLanes::default())?;
        let mut tiles =
            Self { data, origins, scale, max_row_norm: 0.0, group_bounds: GroupBounds::default() };
        // Each row is centered and scaled by the code that does so for a query.
        let mut scaled_row = F32Query::default();
        table.scan_blocks(0..rows.n_rows(), job, |first_row, block| {
            for (row, values) in (first_row..).zip(block.chunks_exact(n_features)) {
                tiles.set_query_values(&mut scaled_row, values);
                let bias = (-0.5 * scaled_row.squared_norm) as f32;
                let group_data = &mut tiles.data[row / GROUP_ROWS * (1 + n_features)..];
                for (entry, &value) in
                    group_data.iter_mut().zip([bias].iter().chain(&scaled_row.values))
                {
                    entry[row % GROUP_ROWS / TILE_ROWS].0[row % TILE_ROWS] = value;
                }
                tiles.max_row_norm = tiles.max_row_norm.max(scaled_row.squared_norm.sqrt());
            }
            Ok(())
        })?;
        tiles.group_bounds = GroupBounds::new(&tiles.data, rows.n_rows(), n_features);
        Ok(tiles)
    }

    pub fn n_groups(&self) -> usize {
        self.data.len() / (1 + self.origins.len())
    }

    /// Estimates the processor cycles that [`Self::score_all_groups`] takes per query, in a block
    /// of [`QUERY_BLOCK_SIZE`] queries.
    pub fn estimate_scan_cycles(&self) -> usize {
        let cycles_per_feature = if simd::is_avx512(simd::get_level()) { 2 } else { 4 };
        self.n_groups() * (cycles_per_feature * self.origins.len() + 10)
    }

    /// Moves `query` to the point `values`, which is in the units of the original rows.
    pub fn set_query_values(&self, query: &mut F32Query, values: &[f64]) {
        query.values.resize(values.len(), 0.0);
        query.squared_norm = 0.0;
        for ((out, value), origin) in query.values.iter_mut().zip(values).zip(&self.origins) {
            let scaled = (value - origin) * self.scale;
            *out = scaled as f32;
            query.squared_norm += scaled * scaled;
        }
        query.norm = query.squared_norm.sqrt() as f32;
    }

    /// Scores every row for each of `queries`, and updates their upper bounds and best scores.
    /// [`Self::reset_bounds`] must have been called on each query at least once.
    pub fn score_all_groups(&self, mut queries: &mut [&mut F32Query]) {
        // Only AVX-512 has enough registers for a block of queries and a full group.
        let is_avx512 = simd::is_avx512(simd::get_level());
        while !queries.is_empty() {
            let n_scored = simd::dispatch!(simd::get_level(), simd => match (is_avx512, queries.len()) {
                (true, QUERY_BLOCK_SIZE..) => {
                    self.score_block::<_, QUERY_BLOCK_SIZE, TILES_PER_GROUP>(simd, queries)
                }
                (false, QUERY_BLOCK_SIZE..) => self.score_block::<_, QUERY_BLOCK_SIZE, 1>(simd, queries),
                _ => self.score_block::<_, 1, TILES_PER_GROUP>(simd, queries),
            });
            queries = &mut queries[n_scored..];
        }
    }

    /// Scores every row for the first `N_QUERIES` of `queries`, `N_TILES` tiles at a time. Returns
    /// `N_QUERIES`.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn score_block<S: Simd, const N_QUERIES: usize, const N_TILES: usize>(
        &self,
        simd: S,
        queries: &mut [&mut F32Query],
    ) -> usize {
        let (n_features, queries) = (self.origins.len(), &mut queries[..N_QUERIES]);
        let query_values: Vec<[f32; N_QUERIES]> = (0..n_features)
            .map(|feature| std::array::from_fn(|query| queries[query].values[feature]))
            .collect();
        for (group, group_data) in self.data.chunks_exact(1 + n_features).enumerate() {
            let mut max_scores = [f32x16::splat(simd, NO_SCORE); N_QUERIES];
            for first_tile in (0..TILES_PER_GROUP).step_by(N_TILES) {
                let scores = compute_tile_scores::<S, N_QUERIES, N_TILES>(
                    simd,
                    group_data,
                    first_tile,
                    &query_values,
                );
                for query in 0..N_QUERIES {
                    let eligible_mask =
                        queries[query].eligible_masks[group] >> (first_tile * TILE_ROWS);
                    max_scores[query] =
                        update_max_scores(simd, &scores[query], eligible_mask, max_scores[query]);
                }
            }
            for query in 0..N_QUERIES {
                queries[query].upper_bounds.as_flattened_mut()[group] =
                    max_scores[query].reduce_max();
            }
        }
        for query in queries {
            query.best = query.find_max_upper_bound(simd);
        }
        N_QUERIES
    }

    /// Returns the score of `query` for every row of `group`, whether eligible or not.
    #[inline(always)]
    fn compute_group_scores<S: Simd>(
        &self,
        simd: S,
        group: usize,
        query: &F32Query,
    ) -> [f32x16<S>; TILES_PER_GROUP] {
        let group_len = 1 + self.origins.len();
        let group_data = &self.data[group * group_len..][..group_len];
        compute_tile_scores(simd, group_data, 0, query.values.as_chunks::<1>().0)[0]
    }

    /// Returns an eligible row with the best score for `query`. Scores are approximate, so it is
    /// likely but not certain to be the nearest row.
    pub fn find_best_scoring_row(&self, query: &F32Query) -> usize {
        let GroupScore { score, group } = query.best;
        let best_mask = simd::dispatch!(simd::get_level(), simd => {
            self.compute_candidate_mask(simd, group, query, score)
        });
        // Two instantiations of the kernel may round differently, so that no row reproduces
        // `score`. Any eligible row of the group is then an acceptable result.
        let row_mask = if best_mask == 0 { query.eligible_masks[group] } else { best_mask };
        group * GROUP_ROWS + row_mask.trailing_zeros() as usize
    }

    /// Replaces the contents of `rows` with eligible rows, including every one whose canonical
    /// squared distance from `query` is at most `reduced_distance`.
    pub fn find_candidates_within(
        &self,
        query: &F32Query,
        reduced_distance: f64,
        rows: &mut Vec<usize>,
    ) {
        let min_score = self.compute_min_score(query, reduced_distance);
        rows.clear();
        simd::dispatch!(simd::get_level(), simd => {
            for (set, upper_bounds) in query.upper_bounds.iter().enumerate() {
                let group_mask = f32x16::from_slice(simd, upper_bounds)
                    .simd_ge(f32x16::splat(simd, min_score))
                    .to_bitmask();
                for lane in iter_set_bits(group_mask) {
                    let group = set * TILE_ROWS + lane;
                    let row_mask = self.compute_candidate_mask(simd, group, query, min_score);
                    rows.extend(iter_set_bits(row_mask).map(|bit| group * GROUP_ROWS + bit));
                }
            }
        });
    }

    /// Returns a bit mask of the eligible rows of `group` that score at least `min_score`.
    #[inline(always)]
    fn compute_candidate_mask<S: Simd>(
        &self,
        simd: S,
        group: usize,
        query: &F32Query,
        min_score: f32,
    ) -> u64 {
        let mut row_mask = 0;
        for (tile, scores) in self.compute_group_scores(simd, group, query).into_iter().enumerate()
        {
            row_mask |=
                scores.simd_ge(f32x16::splat(simd, min_score)).to_bitmask() << (tile * TILE_ROWS);
        }
        row_mask & query.eligible_masks[group]
    }

    /// Returns a lower bound on the computed score of every row within `reduced_distance` of
    /// `query`. It holds for any order of summation.
    fn compute_min_score(&self, query: &F32Query, reduced_distance: f64) -> f32 {
        let n_features = self.origins.len();
        let squared_radius = (reduced_distance + F64_UNDERFLOW_MARGIN) * self.scale * self.scale;
        let query_norm = query.squared_norm.sqrt();
        let max_row_norm = self.max_row_norm.min(query_norm + squared_radius.sqrt());
        let f32_error =
            compute_relative_error_bound(n_features) * max_row_norm * (query_norm + max_row_norm);
        let f64_error =
            2.0 * Metric::max_relative_error(n_features) * (query.squared_norm + squared_radius);
        let exact_score = 0.5 * (query.squared_norm - squared_radius);
        ((exact_score - f32_error - f64_error - F32_UNDERFLOW_MARGIN) as f32).max(f32::MIN)
    }
}

impl F32Query {
    /// Returns the highest of `upper_bounds`, and the first group that has it.
    #[inline(always)]
    fn find_max_upper_bound<S: Simd>(&self, simd: S) -> GroupScore {
        let mut maxima = f32x16::splat(simd, NO_SCORE);
        for upper_bounds in &self.upper_bounds {
            maxima = maxima.max(f32x16::from_slice(simd, upper_bounds));
        }
        let score = maxima.reduce_max();
        for (set, upper_bounds) in self.upper_bounds.iter().enumerate() {
            let is_max = f32x16::from_slice(simd, upper_bounds).simd_eq(f32x16::splat(simd, score));
            if is_max.any_true() {
                let group = set * TILE_ROWS + is_max.to_bitmask().trailing_zeros() as usize;
                return GroupScore { score, group };
            }
        }
        GroupScore { score: NO_SCORE, group: 0 }
    }
}

/// Returns twice the maximum rounding error of an `f32` sum over `n_features`, relative to the sum
/// of the magnitudes of its terms.
fn compute_relative_error_bound(n_features: usize) -> f64 {
    (n_features + 8) as f64 * f64::from(f32::EPSILON)
}

/// Returns the scores of `N_QUERIES` queries for the `N_TILES` tiles of `group_data` that start at
/// `first_tile`, and keeps the accumulators in registers. `query_values[f][q]` is feature `f` of
/// query `q`.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn compute_tile_scores<S: Simd, const N_QUERIES: usize, const N_TILES: usize>(
    simd: S,
    group_data: &[GroupLanes],
    first_tile: usize,
    query_values: &[[f32; N_QUERIES]],
) -> [[f32x16<S>; N_TILES]; N_QUERIES] {
    let mut sums = [[f32x16::splat(simd, 0.0); N_TILES]; N_QUERIES];
    for query in 0..N_QUERIES {
        for tile in 0..N_TILES {
            sums[query][tile] = group_data[0][first_tile + tile].load(simd);
        }
    }
    for (tiles, values) in group_data[1..].iter().zip(query_values) {
        for query in 0..N_QUERIES {
            for tile in 0..N_TILES {
                sums[query][tile] =
                    tiles[first_tile + tile].load(simd).mul_add(values[query], sums[query][tile]);
            }
        }
    }
    sums
}

/// Returns the lane-wise maximum of `max_scores` and the eligible lanes of `tile_scores`. Bit
/// `16 * tile + lane` of `eligible_mask` is set for an eligible lane.
#[inline(always)]
fn update_max_scores<S: Simd>(
    simd: S,
    tile_scores: &[f32x16<S>],
    eligible_mask: u64,
    mut max_scores: f32x16<S>,
) -> f32x16<S> {
    for (tile, &scores) in tile_scores.iter().enumerate() {
        max_scores = mask32x16::from_bitmask(simd, eligible_mask >> (tile * TILE_ROWS) & 0xffff)
            .select(max_scores.max(scores), max_scores);
    }
    max_scores
}
