//! Exact Euclidean search that scans only some cells of a k-means partition.
//!
//! A query first scans its nearest cells, which gives it a radius. It then scans the other cells
//! that [`Partition::find_cells`] cannot exclude. If the leading principal components hold most of
//! the variance of wide rows, the cells hold their [`Projection`], and a candidate must also pass a
//! test on the 8-bit codes of all its features.

mod code_rows;
mod partition;
mod projection;
#[cfg(test)]
mod tests;

use std::ops::Range;

use code_rows::CodeRows;
use partition::{CellSet, Partition, find_best_score};
use ppcrs_core::{GROUP_ROWS, Int8Tiles, Job, Metric, Result, RowStore, Table, simd};
use projection::{ProjectedQueries, Projection};

use crate::brute::{CodeScan, ScalarQuantizer, ScanBatch, rerank_rows};
use crate::permuted_rows::NO_ROW;
use crate::{Algorithm, Collector, Index};

/// The first cells of a query have this many rows for each neighbor that it needs, unless that
/// takes more than [`MAX_SEED_CELLS`].
const SEED_ROWS_PER_NEIGHBOR: usize = 6;
const MAX_SEED_CELLS: usize = 16;
/// The fixed cost of scanning one cell for one query.
const CELL_CYCLES: usize = 60;

/// It reports [`Algorithm::Brute`].
#[derive(Debug)]
pub struct CellIndex {
    rows: RowStore,
    projection: Option<Projection>,
    partition: Partition,
    cells: Vec<Cell>,
    /// The codes of the rows or of their projections, cell by cell.
    scan: CodeScan,
    /// The row at each position of `scan`, or [`NO_ROW`].
    row_of_position: Vec<u32>,
}

#[derive(Debug)]
struct Cell {
    groups: Range<usize>,
    n_rows: usize,
}

impl CellIndex {
    /// Returns the approximate cost of [`Self::new`], or `None` if it would return that at once.
    pub fn estimate_build_cycles(rows: &dyn Table, is_projected: bool) -> Option<usize> {
        let (n_rows, n_features) = (rows.n_rows(), rows.n_columns());
        let point_len = if is_projected { Projection::choose_point_len(rows)? } else { n_features };
        let routing_cycles =
            Int8Tiles::estimate_scan_cycles(Partition::choose_cell_count(n_rows), point_len);
        let projection_cycles =
            usize::from(is_projected) * (n_rows + 10_000) * n_features * point_len / 10;
        Some(n_rows * (300 + 8 * n_features + 3 * routing_cycles) + projection_cycles)
    }

    /// Indexes `rows`, or their projections if `is_projected` is true. Returns `None` if they
    /// cannot be quantized, or do not suit a projection.
    pub fn new(rows: &RowStore, is_projected: bool, job: &Job) -> Result<Option<Self>> {
        let (projection, points) =
            match is_projected.then(|| Projection::fit(rows, job)).transpose()? {
                None => (None, rows.clone()),
                Some(None) => return Ok(None),
                Some(Some((projection, points))) => (Some(projection), points),
            };
        let max_code = Int8Tiles::get_max_code(Metric::Euclidean);
        let Some(quantizer) = ScalarQuantizer::new(&points, Metric::Euclidean, max_code) else {
            return Ok(None);
        };
        let codes = CodeRows::new(&points, quantizer, job)?;
        drop(points);
        let (partition, members) = Partition::fit(&codes, job)?;
        let (mut cells, mut groups, mut row_of_position) = (Vec::new(), Vec::new(), Vec::new());
        for members in &members {
            let first_group = groups.len();
            groups.extend(members.chunks(GROUP_ROWS));
            cells.push(Cell { groups: first_group..groups.len(), n_rows: members.len() });
            row_of_position.extend_from_slice(members);
            row_of_position.resize(groups.len() * GROUP_ROWS, NO_ROW);
        }
        let tiles = Int8Tiles::from_fn(
            groups.len(),
            codes.n_features(),
            Metric::Euclidean,
            job,
            |group, out| codes.gather_rows(groups[group], out),
        )?;
        let scan =
            CodeScan { quantizer: codes.quantizer, tiles, max_row_error: codes.max_row_error };
        Ok(Some(Self { rows: rows.clone(), projection, partition, cells, scan, row_of_position }))
    }

    /// Returns the home cell of the query with the center `scores`, and its first cells.
    fn find_seed_cells(&self, scores: &[i32], collector: &Collector) -> (usize, CellSet) {
        let (home, mut cells) = (find_best_score(scores), CellSet::default());
        cells[home / 64] = 1 << (home % 64);
        // A radius search has its bound from the start.
        let min_rows = collector.n_expected().checked_mul(SEED_ROWS_PER_NEIGHBOR).unwrap_or(0);
        let (mut cell, mut n_rows) = (home, self.cells[home].n_rows);
        let mut remaining_scores = if n_rows < min_rows { scores.to_vec() } else { Vec::new() };
        for _ in 1..MAX_SEED_CELLS.min(self.cells.len()) {
            if n_rows >= min_rows {
                break;
            }
            remaining_scores[cell] = i32::MIN;
            cell = find_best_score(&remaining_scores);
            cells[cell / 64] |= 1 << (cell % 64);
            n_rows += self.cells[cell].n_rows;
        }
        (home, cells)
    }

    /// Searches the cells of `cell_sets`, which has a set for each query.
    fn search_cells(
        &self,
        batch: &mut ScanBatch,
        cell_sets: &[CellSet],
        (queries, projected): (&[f64], Option<&ProjectedQueries>),
        collectors: &mut [Collector],
    ) -> Result<()> {
        let capacity = collectors.len();
        let mut queries_of_cell = vec![0; self.cells.len() * capacity];
        let mut counts = vec![0; self.cells.len()];
        let group_cycles =
            Int8Tiles::estimate_scan_cycles(GROUP_ROWS, self.scan.quantizer.n_features());
        for (query, (cells, collector)) in cell_sets.iter().zip(&mut *collectors).enumerate() {
            for cell in iter_cells(cells) {
                queries_of_cell[cell * capacity + counts[cell]] = query as u32;
                counts[cell] += 1;
                collector.n_distances += self.cells[cell].n_rows;
                collector.cycles += CELL_CYCLES + self.cells[cell].groups.len() * group_cycles;
            }
        }
        for (index, (cell, count)) in self.cells.iter().zip(counts).enumerate() {
            if count > 0 {
                batch.score_groups(
                    cell.groups.clone(),
                    &queries_of_cell[index * capacity..][..count],
                )?;
            }
        }
        let (n_features, mut rows, mut survivors) = (self.rows.n_columns(), Vec::new(), Vec::new());
        for (index, (cells, collector)) in cell_sets.iter().zip(collectors).enumerate() {
            let features = index * n_features..(index + 1) * n_features;
            let scored_groups = iter_cells(cells).map(|cell| self.cells[cell].groups.clone());
            batch.rerank(index, scored_groups, collector, |candidates, collector| {
                rows.clear();
                rows.extend(
                    candidates.iter().map(|row| self.row_of_position[row.position as usize]),
                );
                if let Some((projection, projected)) = self.projection.as_ref().zip(projected) {
                    let radius = projected.code_radii[index].compute(Metric::Euclidean, collector);
                    collector.cycles += rows.len() * (40 + n_features / 4);
                    survivors.clear();
                    let query_codes = &projected.codes[features.clone()];
                    projection.codes.filter_rows(&rows, query_codes, radius, &mut survivors);
                    std::mem::swap(&mut rows, &mut survivors);
                }
                let query = &queries[features.clone()];
                rerank_rows(&self.rows, Metric::Euclidean, rows.iter().copied(), query, collector);
            })?;
        }
        Ok(())
    }
}

fn iter_cells(cells: &CellSet) -> impl Iterator<Item = usize> {
    let words = cells.iter().enumerate();
    words.flat_map(|(word, &bits)| simd::iter_set_bits(bits).map(move |bit| 64 * word + bit))
}

/// Returns up to `max_count` evenly spaced rows of `n_rows`.
fn sample_rows(n_rows: usize, max_count: usize) -> Vec<u32> {
    let count = max_count.min(n_rows);
    (0..count).map(|index| (index * n_rows / count) as u32).collect()
}

/// Returns the rounded mean of each feature of the row-major `codes`, which has at least one row.
fn compute_mean_codes(codes: &[u8], n_features: usize) -> Vec<u8> {
    let (mut sums, n_rows) = (vec![0u32; n_features], (codes.len() / n_features) as u32);
    for row in codes.chunks_exact(n_features) {
        sums.iter_mut().zip(row).for_each(|(sum, &code)| *sum += u32::from(code));
    }
    sums.into_iter().map(|sum| ((sum + n_rows / 2) / n_rows) as u8).collect()
}

impl Index for CellIndex {
    fn algorithm(&self) -> Algorithm {
        Algorithm::Brute
    }

    fn rows(&self) -> &dyn Table {
        &self.rows
    }

    fn to_rows(&self) -> Result<RowStore> {
        Ok(self.rows.clone())
    }

    fn search(&self, queries: &[f64], collectors: &mut [Collector], job: &Job) -> Result<()> {
        let projected =
            self.projection.as_ref().map(|projection| projection.project_queries(queries));
        let (points, point_radii) = match &projected {
            Some(projected) => (&projected.points[..], &projected.point_radii[..]),
            None => (queries, &[][..]),
        };
        let mut batch = ScanBatch::new(&self.scan, points, point_radii, collectors, job);
        let all_scores = self.partition.score_centers(batch.packed_queries());
        let query_scores = all_scores.chunks_exact(self.partition.n_padded_cells());
        let seeds = query_scores.clone().zip(&*collectors);
        let (homes, mut cell_sets): (Vec<_>, Vec<_>) =
            seeds.map(|(scores, collector)| self.find_seed_cells(scores, collector)).unzip();
        self.search_cells(&mut batch, &cell_sets, (queries, projected.as_ref()), collectors)?;

        let n_coordinates = self.scan.quantizer.n_features();
        let fixed_cycles = 700
            + self.cells.len()
            + Int8Tiles::estimate_scan_cycles(self.cells.len(), n_coordinates)
            + projected.as_ref().map_or(0, |_| self.rows.n_columns() * n_coordinates / 10);
        for (query, (scores, collector)) in query_scores.zip(&mut *collectors).enumerate() {
            let radius = batch.get_bound(query).code_radius.compute(Metric::Euclidean, collector);
            let cells = self.partition.find_cells(scores, homes[query], radius);
            cell_sets[query]
                .iter_mut()
                .zip(cells)
                .for_each(|(seeds, cells)| *seeds = cells & !*seeds);
            batch.restart(query, collector);
            collector.cycles += fixed_cycles;
        }
        self.search_cells(&mut batch, &cell_sets, (queries, projected.as_ref()), collectors)?;
        batch.release();
        Ok(())
    }

    /// Returns the cost of scanning all cells. The overestimate selects long batches, which this
    /// index needs because each cell receives only some queries of a batch.
    fn estimate_query_cycles(&self) -> usize {
        Int8Tiles::estimate_scan_cycles(self.rows.n_rows(), self.rows.n_columns())
    }
}
