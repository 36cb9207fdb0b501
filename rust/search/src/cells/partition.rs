//! A k-means partition of coded rows into cells, and the test that skips a cell for a query.
//!
//! Everything here is in the space of the codes, so the scores are exact integers. For two centers
//! `h` and `c`, the *gap* `f(y) = score(h, y) - score(c, y)` is affine in `y`, with a gradient of
//! length `|h - c|`. The partition stores the largest gap of any row of the cell of `c`. If a
//! query's gap exceeds that by more than `|h - c| * radius`, the cell has no row within `radius`.
//! `h` is the query's *home* center, the nearest one.

use ppcrs_core::simd::{self, f32x16, i32x16, prelude::*};
use ppcrs_core::{
    GROUP_ROWS, Int8Tiles, Job, PackedQueries, QUERY_BLOCK_SIZE, Result, TILE_ROWS,
    group_rows_by_class,
};

use super::code_rows::CodeRows;
use super::{compute_mean_codes, sample_rows};

pub const MAX_CELLS: usize = 1024;
/// Smaller cells would have too many unused lanes in their last group.
const MIN_ROWS_PER_CELL: usize = 160;
/// The centers are fitted on a sample of this many rows per cell.
const SAMPLE_ROWS_PER_CELL: usize = 32;
const N_KMEANS_ITERATIONS: usize = 6;
/// Between iterations, a cell is dissolved in favor of one that is this many times as large.
const MAX_SIZE_RATIO: usize = 3;
const ROWS_PER_TASK: usize = 16 * QUERY_BLOCK_SIZE;

/// A set of cells, with one bit for each.
pub type CellSet = [u64; MAX_CELLS / 64];

#[derive(Debug)]
pub struct Partition {
    centers: Centers,
    /// Both matrices have a row for each home center, and a column for each padded cell.
    max_gaps: Vec<i32>,
    /// These are rounded up.
    center_distances: Vec<f32>,
}

#[derive(Debug)]
struct Centers {
    count: usize,
    tiles: Int8Tiles,
}

/// The buffers for scoring rows against the centers.
#[derive(Default)]
struct Scratch {
    codes: Vec<u8>,
    queries: PackedQueries,
    scores: Vec<i32>,
}

impl Centers {
    fn new(codes: &[u8], n_features: usize, job: &Job) -> Result<Self> {
        let tiles = Int8Tiles::from_codes(codes, n_features, job)?;
        Ok(Self { count: codes.len() / n_features, tiles })
    }

    /// Replaces `out` with a row-major matrix of the score of each center for each of `queries`.
    /// Its rows are padded to whole groups with values below any score.
    fn score_queries(&self, queries: &PackedQueries, out: &mut Vec<i32>) {
        let stride = self.count.next_multiple_of(GROUP_ROWS);
        out.resize(queries.n_queries() * stride, 0);
        self.tiles.score_all_groups(queries, |query, output| {
            let scores: &[i32] = bytemuck::cast_slice(output.scores());
            let start = query * stride + output.groups()[0] as usize * GROUP_ROWS;
            out[start..][..scores.len()].copy_from_slice(scores);
        });
    }

    /// Yields the padded scores of the centers for each of `rows` of `table`.
    fn score_rows<'a>(
        &self,
        table: &CodeRows,
        rows: &[u32],
        scratch: &'a mut Scratch,
    ) -> impl Iterator<Item = &'a [i32]> {
        table.gather_rows(rows, &mut scratch.codes);
        scratch.queries.pack(&self.tiles, &scratch.codes, table.n_features());
        self.score_queries(&scratch.queries, &mut scratch.scores);
        scratch.scores.chunks_exact(self.count.next_multiple_of(GROUP_ROWS))
    }

    /// Returns, for each center, those of `rows` that are nearest to it.
    fn assign_rows(&self, table: &CodeRows, rows: &[u32], job: &Job) -> Result<Vec<Vec<u32>>> {
        let mut cell_of_row = vec![0; rows.len()];
        let tasks = rows.chunks(ROWS_PER_TASK).zip(cell_of_row.chunks_mut(ROWS_PER_TASK));
        job.for_each("partitioning rows", tasks, |scratch, (rows, cells)| {
            for (cell, scores) in cells.iter_mut().zip(self.score_rows(table, rows, scratch)) {
                *cell = find_best_score(scores) as u32;
            }
            Ok(())
        })?;
        let mut members = group_rows_by_class(&cell_of_row, self.count)?;
        members.iter_mut().flatten().for_each(|index| *index = rows[*index as usize]);
        Ok(members)
    }
}

impl Partition {
    /// Returns the number of centers for `n_rows`. Some of them may get no cell.
    pub fn choose_cell_count(n_rows: usize) -> usize {
        (n_rows / MIN_ROWS_PER_CELL).min(3 * n_rows.isqrt() / 2).clamp(1, MAX_CELLS)
    }

    /// Runs Lloyd's algorithm on a sample of `table`. Returns the partition, and the rows of each
    /// cell, of which there is at least one.
    pub fn fit(table: &CodeRows, job: &Job) -> Result<(Self, Vec<Vec<u32>>)> {
        let (n_features, n_cells) = (table.n_features(), Self::choose_cell_count(table.n_rows()));
        let sample = sample_rows(table.n_rows(), n_cells * SAMPLE_ROWS_PER_CELL);
        let (mut center_codes, mut member_codes) = (Vec::new(), Vec::new());
        table.gather_rows(&sample_rows(table.n_rows(), n_cells), &mut center_codes);
        for iteration in 1..=N_KMEANS_ITERATIONS {
            let centers = Centers::new(&center_codes, n_features, job)?;
            center_codes.clear();
            let mut cells = centers.assign_rows(table, &sample, job)?;
            if iteration < N_KMEANS_ITERATIONS {
                balance_cells(table, &mut cells);
            }
            for members in cells {
                if !members.is_empty() {
                    table.gather_rows(&members, &mut member_codes);
                    center_codes.extend(compute_mean_codes(&member_codes, n_features));
                }
            }
        }
        let all_rows = Vec::from_iter(0..table.n_rows() as u32);
        let members =
            Centers::new(&center_codes, n_features, job)?.assign_rows(table, &all_rows, job)?;
        let cells = center_codes.chunks_exact(n_features).zip(members);
        let (center_codes, members): (Vec<_>, Vec<_>) =
            cells.filter(|(_, members)| !members.is_empty()).unzip();
        Ok((Self::new(table, &center_codes.concat(), &members, job)?, members))
    }

    fn new(table: &CodeRows, center_codes: &[u8], members: &[Vec<u32>], job: &Job) -> Result<Self> {
        let centers = Centers::new(center_codes, table.n_features(), job)?;
        let stride = centers.count.next_multiple_of(GROUP_ROWS);
        let mut max_gaps = vec![0; centers.count * stride];
        let mut cell = 0;
        job.for_each_in_order(
            "measuring cells",
            members.iter().enumerate(),
            |scratch, (cell, members)| {
                let mut gaps = vec![i32::MIN; centers.count];
                for rows in members.chunks(ROWS_PER_TASK) {
                    for scores in centers.score_rows(table, rows, scratch) {
                        let own_score = scores[cell];
                        simd::dispatch!(simd::get_level(), _ => for (gap, score) in gaps.iter_mut().zip(scores) {
                            *gap = (*gap).max(score - own_score);
                        })
                    }
                    job.checkpoint()?;
                }
                Ok(gaps)
            },
            |gaps| {
                max_gaps[cell..].iter_mut().step_by(stride).zip(gaps).for_each(|(out, gap)| *out = gap);
                cell += 1;
            },
        )?;
        let (mut queries, mut center_distances) = (PackedQueries::default(), Vec::new());
        queries.pack(&centers.tiles, center_codes, table.n_features());
        let mut all_scores = Vec::new();
        centers.score_queries(&queries, &mut all_scores);
        for (home, scores) in all_scores.chunks_exact(stride).enumerate() {
            // The parity is taken as 1, and the factor covers all rounding in `find_cells`.
            let to_distance = |&score: &i32| {
                ((queries.get_offset(home) - 2 * i64::from(score) + 1) as f32).sqrt() * 1.00001
            };
            center_distances.extend(scores.iter().map(to_distance));
        }
        Ok(Self { centers, max_gaps, center_distances })
    }

    /// Returns the length of the scores of one query.
    pub fn n_padded_cells(&self) -> usize {
        self.centers.count.next_multiple_of(GROUP_ROWS)
    }

    /// Returns a row-major matrix with the score of each padded cell's center for each query.
    pub fn score_centers(&self, queries: &PackedQueries) -> Vec<i32> {
        let mut all_scores = Vec::new();
        self.centers.score_queries(queries, &mut all_scores);
        all_scores
    }

    /// Returns the cells that may have a row within `radius` of the query with the center `scores`.
    pub fn find_cells(&self, scores: &[i32], home: usize, radius: f64) -> CellSet {
        let (mut cells, offset) = (CellSet::default(), home * scores.len());
        let (max_gaps, distances) = (&self.max_gaps[offset..], &self.center_distances[offset..]);
        simd::dispatch!(simd::get_level(), simd => for first in (0..scores.len()).step_by(TILE_ROWS) {
            let lanes = first..first + TILE_ROWS;
            let cell_scores = i32x16::from_slice(simd, &scores[lanes.clone()]);
            let excess = i32x16::splat(simd, scores[home])
                - cell_scores
                - i32x16::from_slice(simd, &max_gaps[lanes.clone()]);
            let limit = f32x16::from_slice(simd, &distances[lanes]) * radius.min(1e9) as f32;
            let is_cell = cell_scores.simd_gt(i32x16::splat(simd, Int8Tiles::MIN_SCORE));
            let may_intersect = excess.to_float::<f32x16<_>>().simd_le(limit) & is_cell;
            cells[first / 64] |= may_intersect.to_bitmask() << (first % 64);
        });
        cells
    }
}

/// Replaces the smallest of `cells` with halves of the largest. Lloyd's algorithm alone rarely
/// moves a center from a cluster that has several to one that has none.
fn balance_cells(table: &CodeRows, cells: &mut [Vec<u32>]) {
    cells.sort_by_key(Vec::len);
    let (small_cells, large_cells) = cells.split_at_mut(cells.len() / 2);
    for (small, large) in small_cells.iter_mut().zip(large_cells.iter_mut().rev()) {
        if large.len() > MAX_SIZE_RATIO * small.len().max(1) {
            table.sort_by_distance(large);
            *small = large.split_off(large.len() / 2);
        }
    }
}

/// Returns the index of the first maximum of `scores`, whose length is a multiple of [`TILE_ROWS`].
pub fn find_best_score(scores: &[i32]) -> usize {
    simd::dispatch!(simd::get_level(), simd => {
        let (mut maxima, mut indices) = (i32x16::splat(simd, i32::MIN), i32x16::splat(simd, 0));
        let mut lane_indices = i32x16::from_fn(simd, |lane| lane as i32);
        for lanes in scores.as_chunks::<TILE_ROWS>().0 {
            let lanes = i32x16::from_slice(simd, lanes);
            indices = lanes.simd_gt(maxima).select(lane_indices, indices);
            (maxima, lane_indices) = (maxima.max(lanes), lane_indices + TILE_ROWS as i32);
        }
        let is_best = maxima.simd_eq(i32x16::splat(simd, maxima.reduce_max()));
        is_best.select(indices, lane_indices).reduce_min() as usize
    })
}
