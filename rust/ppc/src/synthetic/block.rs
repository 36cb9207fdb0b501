//! Nearest-neighbor search among the distinct sub-patterns of one block of one class.

use ppcrs_core::ndarray::ArrayView2;
use ppcrs_core::simd::{self, f64x8, prelude::*};
use ppcrs_core::{
    Affine, Job, Metric, Result, RowStore, RowSubset, StorageType, TILE_ROWS, Table, TiledRows,
    find_first_duplicates,
};
use ppcrs_search::{Algorithm, Collector, Index, Request, find_adjacent_indices};

/// Up to this many sub-patterns, a linear scan is faster than a call to a general index.
const MAX_SCANNED_ROWS: usize = 4 * TILE_ROWS;

/// The scaled and indexed sub-patterns of one block.
#[derive(Debug)]
pub struct IndexedBlock {
    /// The mean of the scaled sub-patterns.
    pub mean: Vec<f64>,
    index: BlockIndex,
}

#[derive(Debug)]
enum BlockIndex {
    /// The ascending values of a block that has one feature.
    SortedValues(Vec<f64>),
    /// At most [`MAX_SCANNED_ROWS`] sub-patterns.
    LinearScan {
        tiles: TiledRows,
        n_tiles: usize,
    },
    General(Box<dyn Index>),
}

/// Restricts `rows` to `features`, and returns the distinct results in order of first occurrence.
pub fn find_sub_patterns(rows: &RowStore, features: &[usize], job: &Job) -> Result<RowStore> {
    let (n_rows, n_features) = (rows.n_rows(), features.len());
    let mut values = ppcrs_core::memory::try_zeroed_vec(n_rows * n_features)?;
    for (position, &feature) in features.iter().enumerate() {
        let store_value = |row, value| values[row as usize * n_features + position] = value;
        rows.for_each_value(feature, 0..n_rows as u32, store_value);
        job.checkpoint()?;
    }
    let sub_patterns = ArrayView2::<f64>::from_shape((n_rows, n_features), &values)
        .expect("values has n_rows * n_features elements");
    let distinct_rows: Vec<_> = find_first_duplicates(&sub_patterns, job)?
        .into_iter()
        .zip(0..)
        .filter(|(first_duplicate, row)| first_duplicate == row)
        .map(|(row, _)| row)
        .collect();
    RowStore::from_table(&RowSubset::new(&sub_patterns, &distinct_rows), job)
}

impl IndexedBlock {
    /// Applies `scaling` to `sub_patterns` and indexes the result.
    pub fn new(sub_patterns: &RowStore, scaling: &Affine, job: &Job) -> Result<Self> {
        let scaled = scaling.apply(sub_patterns, |table| RowStore::from_table(table, job))?;
        let index = if scaled.n_columns() == 1 {
            let mut values = vec![0.0; scaled.n_rows()];
            scaled.read_rows(0, &mut values);
            values.sort_unstable_by(f64::total_cmp);
            BlockIndex::SortedValues(values)
        } else if scaled.n_rows() <= MAX_SCANNED_ROWS {
            let (n_rows, read_row) =
                (scaled.n_rows(), |row, out: &mut [f64]| scaled.read_rows(row, out));
            let tiles =
                TiledRows::from_fn(StorageType::F64, n_rows, scaled.n_columns(), job, read_row)?;
            BlockIndex::LinearScan { tiles, n_tiles: n_rows.div_ceil(TILE_ROWS) }
        } else {
            BlockIndex::General(Algorithm::Auto.build(&scaled, Metric::Euclidean, 1, job)?)
        };
        Ok(Self { mean: (&scaled as &dyn Table).compute_mean(job)?, index })
    }

    /// Returns the approximate number of CPU cycles that one query takes.
    pub fn estimate_query_cycles(&self) -> usize {
        match &self.index {
            BlockIndex::SortedValues(_) => 40,
            BlockIndex::LinearScan { tiles, n_tiles } => 20 + 2 * tiles.n_features() * n_tiles,
            BlockIndex::General(index) => index.estimate_query_cycles(),
        }
    }

    /// Overwrites each element of `radii`, a squared search radius, with the squared distance from
    /// the corresponding row of `queries` to its nearest sub-pattern. A distance that exceeds the
    /// radius may be reported as infinity. `collectors` is a reusable buffer.
    pub fn compute_nearest_distances(
        &self,
        queries: &[f64],
        radii: &mut [f64],
        collectors: &mut Vec<Collector>,
        job: &Job,
    ) -> Result<()> {
        match &self.index {
            BlockIndex::SortedValues(values) => {
                for (radius, &query) in radii.iter_mut().zip(queries) {
                    let [low, high] = find_adjacent_indices(values, query);
                    let difference = (query - values[low]).abs().min((query - values[high]).abs());
                    *radius = Metric::Euclidean.accumulate(0.0, difference);
                }
            }
            BlockIndex::LinearScan { tiles, n_tiles } => {
                simd::dispatch!(simd::get_level(), simd => {
                    for (radius, query) in radii.iter_mut().zip(queries.chunks_exact(tiles.n_features())) {
                        let mut min_distances = f64x8::splat(simd, f64::INFINITY);
                        for tile in 0..*n_tiles {
                            let [low, high] = tiles.compute_distances(simd, Metric::Euclidean, tile, query);
                            min_distances = min_distances.min(low.min(high));
                        }
                        *radius = min_distances.reduce_min();
                    }
                })
            }
            BlockIndex::General(index) => {
                collectors.resize_with(collectors.len().max(radii.len()), Collector::default);
                let collectors = &mut collectors[..radii.len()];
                for (collector, &radius) in collectors.iter_mut().zip(&*radii) {
                    collector.reset(&Request { radius, ..Request::nearest(1) }, 0);
                }
                index.search(queries, collectors, job)?;
                for (radius, collector) in radii.iter_mut().zip(collectors) {
                    *radius = collector
                        .finish()
                        .first()
                        .map_or(f64::INFINITY, |neighbor| neighbor.distance);
                }
            }
        }
        Ok(())
    }
}
