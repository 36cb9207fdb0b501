//! Linear scans that compute canonical distances, for all rows or for selected ones.

use ppcrs_core::{Job, Metric, Result, RowStore, StorageType, TILE_ROWS, Table, TiledRows, simd};

use crate::Collector;
use crate::collector::for_each_query;
use crate::kd_tree::KdTree;
use crate::permuted_rows::{NO_ROW, TileDistances};

/// From this feature count on, [`offer_rows`] tests a lower bound before it computes a distance.
const MIN_LOWER_BOUND_FEATURES: usize = 96;
/// [`offer_rows`] tests this many rows against the same bound.
const BLOCK_ROWS: usize = 32;
/// A batch of this many queries amortizes the conversion of the rows to tiles.
const MIN_TILED_QUERIES: usize = 8;
/// The approximate number of values that are converted to tiles at once, so that they stay in the
/// cache.
const TILED_CHUNK_VALUES: usize = 4096;

/// A table with more values than this is assumed to exceed the caches, so candidates are
/// prefetched.
const MAX_CACHED_VALUES: usize = 1 << 18;
const MAX_PREFETCHED_ROWS: usize = 64;

/// Returns the cost of one query in [`scan_rows`].
pub fn estimate_cycles(rows: &dyn Table) -> usize {
    rows.n_rows().div_ceil(TILE_ROWS) * (KdTree::estimate_tile_cycles(rows.n_columns()) - 50) / 2
}

/// Implements [`crate::Index::search`] by a scan of all `rows`.
pub fn scan_rows(
    rows: &RowStore,
    metric: Metric,
    queries: &[f64],
    collectors: &mut [Collector],
    job: &Job,
) -> Result<()> {
    let (n_rows, n_features) = (rows.n_rows(), rows.n_columns());
    collectors.iter_mut().for_each(|collector| collector.cycles += estimate_cycles(rows));
    if collectors.len() < MIN_TILED_QUERIES {
        return for_each_query(queries, collectors, job, |query, collector| {
            offer_rows(rows, metric, 0..n_rows as u32, query, collector)
        });
    }
    let (chunk_rows, serial_job) =
        ((TILED_CHUNK_VALUES / n_features).max(1).next_multiple_of(TILE_ROWS), Job::new(Some(1)));
    for first_row in (0..n_rows).step_by(chunk_rows) {
        let len = chunk_rows.min(n_rows - first_row);
        let tiles =
            TiledRows::from_fn(StorageType::F64, len, n_features, &serial_job, |offset, out| {
                rows.read_rows(first_row + offset, out)
            })?;
        let to_row_index =
            |offset: usize| if offset < len { (first_row + offset) as u32 } else { NO_ROW };
        let row_indices: Vec<_> = (0..len.next_multiple_of(TILE_ROWS)).map(to_row_index).collect();
        simd::dispatch!(simd::get_level(), simd => {
            for (query, collector) in queries.chunks_exact(n_features).zip(&mut *collectors) {
                for (tile, tile_rows) in row_indices.as_chunks().0.iter().enumerate() {
                    let distances = tiles.compute_distances(simd, metric, tile, query);
                    let distances = TileDistances::new(distances, tile_rows);
                    distances.offer_lanes(simd, distances.find_occupied_lanes(simd), collector);
                }
            }
        });
        job.checkpoint()?;
    }
    Ok(())
}

/// Offers the `rows` at `row_indices` to `collector`, with their distances from `query`.
///
/// With many features, a row is skipped if [`RowStore::compute_lower_bound`], which is faster than
/// the canonical order of summation, exceeds the collector's bound.
pub fn offer_rows(
    rows: &RowStore,
    metric: Metric,
    mut row_indices: impl Iterator<Item = u32>,
    query: &[f64],
    collector: &mut Collector,
) {
    let (mut block, mut len) = ([0; BLOCK_ROWS], BLOCK_ROWS);
    while len == BLOCK_ROWS {
        len = 0;
        for (slot, row) in block.iter_mut().zip(&mut row_indices) {
            (*slot, len) = (row, len + 1);
        }
        offer_block(rows, metric, &mut block[..len], query, collector);
    }
}

/// Does as [`offer_rows`] for scattered candidates, which it prefetches, and counts the cost.
#[inline]
pub fn rerank_rows(
    rows: &RowStore,
    metric: Metric,
    row_indices: impl ExactSizeIterator<Item = u32> + Clone,
    query: &[f64],
    collector: &mut Collector,
) {
    collector.cycles += row_indices.len() * (25 + query.len() * 3 / 4);
    if rows.n_rows() * query.len() > MAX_CACHED_VALUES {
        row_indices.clone().take(MAX_PREFETCHED_ROWS).for_each(|row| rows.prefetch(row as usize));
    }
    offer_rows(rows, metric, row_indices, query, collector);
}

/// Computes four distances at a time, because a single sum is limited by the latency of its
/// additions. It offers them afterwards, so that a misprediction discards no arithmetic.
fn offer_block(
    rows: &RowStore,
    metric: Metric,
    mut block: &mut [u32],
    query: &[f64],
    collector: &mut Collector,
) {
    let (mut distances, bound) = ([0.0; BLOCK_ROWS], collector.bound().distance);
    if query.len() >= MIN_LOWER_BOUND_FEATURES && bound < f64::INFINITY {
        let mut len = 0;
        simd::dispatch!(simd::get_level(), simd => for index in 0..block.len() {
            block[len] = block[index];
            let lower_bound = rows.compute_lower_bound(simd, metric, block[len] as usize, query);
            len += usize::from(lower_bound <= bound);
        });
        block = &mut block[..len];
    }
    simd::dispatch!(simd::get_level(), simd => {
        for (chunk, out) in block.chunks(4).zip(distances.as_chunks_mut::<4>().0) {
            *out = rows.compute_four_distances(simd, metric, chunk, |row| row as usize, query);
        }
    });
    block.iter().zip(distances).for_each(|(&row, distance)| collector.offer(distance, row));
}
