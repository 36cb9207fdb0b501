//! The space partition that Chen's method and RSP3 share. A region is a set of rows, and is split
//! between its two farthest rows.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ppcrs_core::simd::{self, prelude::*};
use ppcrs_core::{
    Job, Metric, Result, StorageType, TILE_ROWS, Table, TiledRows, find_first_duplicates,
};
use ppcrs_search::Neighbor;

use crate::Dataset;
use crate::limits::check_quadratic_cost;

/// The limit on rows² × features.
const MAX_COST: f64 = 1e13;
/// The number of query rows in one task of the farthest-pair search. They share one pass over the
/// tiles.
const ROWS_PER_TASK: usize = 4 * TILE_ROWS;
/// A split is *unbalanced* if it separates at most this fraction of the rows.
const UNBALANCED_FRACTION: usize = 16;
/// After this many unbalanced splits in a row whose searches compared most pairs, the larger region
/// keeps [`Region::pair_bounds`].
const MAX_QUADRATIC_SEARCHES: usize = 3;

/// Two rows and their squared distance. The maximum of several pairs has the largest distance, and
/// of those the lowest row indices.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct RowPair {
    /// The bits of a nonnegative `f64`, which order as its value does.
    distance_bits: u64,
    /// The lower index, then the higher index.
    rows: Reverse<(u32, u32)>,
}

impl RowPair {
    fn new(row: u32, neighbor: Neighbor) -> Self {
        let rows = Reverse((row.min(neighbor.row), row.max(neighbor.row)));
        Self { distance_bits: neighbor.distance.to_bits(), rows }
    }

    fn distance(self) -> f64 {
        f64::from_bits(self.distance_bits)
    }
}

/// One part of the partition. Duplicate rows are always in the same region.
pub struct Region {
    /// The row indices, in ascending order.
    pub rows: Vec<u32>,
    /// Whether the rows have more than one class.
    pub is_mixed: bool,
    /// The result of [`RegionSplitter::compute_squared_diameter`], once that has been called.
    farthest_pair: Option<RowPair>,
    /// See [`MAX_QUADRATIC_SEARCHES`].
    n_quadratic_searches: usize,
    /// If it is not empty, each distinct row that has pairs with higher rows is the lower row of
    /// one entry, which is at least their maximum. A smaller region inherits these bounds, so that
    /// removing a few rows at a time from nearly equidistant ones does not take cubic time.
    pair_bounds: BinaryHeap<RowPair>,
}

/// Measures and splits the regions of a data set.
pub struct RegionSplitter<'a> {
    dataset: &'a Dataset,
    /// The first duplicate of each row. Ties go to the lowest indices, so only a first duplicate
    /// can belong to the farthest pair.
    first_duplicates: Vec<u32>,
    job: &'a Job<'a>,
}

impl<'a> RegionSplitter<'a> {
    pub fn new(dataset: &'a Dataset, job: &'a Job<'a>) -> Result<Self> {
        check_quadratic_cost(dataset.n_rows(), dataset.n_features(), MAX_COST, "MixtGauss or LVQ")?;
        Ok(Self { dataset, first_duplicates: find_first_duplicates(&dataset.rows, job)?, job })
    }

    pub fn make_region(&self, rows: Vec<u32>) -> Region {
        let is_mixed = rows.iter().any(|&row| !self.dataset.have_same_class(row, rows[0]));
        Region {
            rows,
            is_mixed,
            farthest_pair: None,
            n_quadratic_searches: 0,
            pair_bounds: BinaryHeap::new(),
        }
    }

    /// Returns the squared distance of the farthest pair of `region`, and caches that pair in it.
    pub fn compute_squared_diameter(&self, region: &mut Region) -> Result<f64> {
        let pair = match region.farthest_pair {
            Some(pair) => pair,
            None if region.pair_bounds.is_empty() => self.find_farthest_pair(region)?,
            None => self.refine_pair_bounds(region)?,
        };
        Ok(region.farthest_pair.insert(pair).distance())
    }

    /// Assigns each row of `region` to the nearer row of its farthest pair. A tie goes to the row
    /// with the lower index. [`Self::compute_squared_diameter`] must have returned a positive value
    /// for `region`.
    pub fn split_region(&self, region: Region) -> [Region; 2] {
        let (first_row, second_row) = region.farthest_pair.unwrap_or_default().rows.0;
        let dataset = self.dataset;
        let (first_point, second_point) =
            (dataset.copy_row(first_row), dataset.copy_row(second_row));
        let is_nearer_to_first = |&row: &u32| {
            dataset.compute_distance(row, &first_point).distance
                <= dataset.compute_distance(row, &second_point).distance
        };
        let (first_part, second_part) = region.rows.into_iter().partition(is_nearer_to_first);
        let mut parts = [self.make_region(first_part), self.make_region(second_part)];
        let is_second_larger = parts[1].rows.len() > parts[0].rows.len();
        let n_separated = parts[usize::from(!is_second_larger)].rows.len();
        let larger = &mut parts[usize::from(is_second_larger)];
        if n_separated * UNBALANCED_FRACTION <= larger.rows.len() {
            larger.n_quadratic_searches = region.n_quadratic_searches;
            larger.pair_bounds = region.pair_bounds;
            if larger.pair_bounds.is_empty()
                && larger.n_quadratic_searches >= MAX_QUADRATIC_SEARCHES
            {
                // A pair of a row with itself is no real pair, so it is refined before it is used.
                let distance = region.farthest_pair.unwrap_or_default().distance();
                let to_bound = |row| RowPair::new(row, Neighbor { distance, row });
                larger.pair_bounds =
                    self.list_distinct_rows(&larger.rows).into_iter().map(to_bound).collect();
            }
        }
        parts
    }

    fn list_distinct_rows(&self, rows: &[u32]) -> Vec<u32> {
        rows.iter().copied().filter(|&row| self.first_duplicates[row as usize] == row).collect()
    }

    /// Returns the farthest pair of `region`. It recomputes the largest of `pair_bounds` until that
    /// is a pair of the region.
    fn refine_pair_bounds(&self, region: &mut Region) -> Result<RowPair> {
        let rows = self.list_distinct_rows(&region.rows);
        while let Some(&bound) = region.pair_bounds.peek() {
            let (lower_row, higher_row) = bound.rows.0;
            let lower_index = rows.binary_search(&lower_row);
            if lower_index.is_ok()
                && lower_row < higher_row
                && rows.binary_search(&higher_row).is_ok()
            {
                return Ok(bound);
            }
            region.pair_bounds.pop();
            if let Ok(index) = lower_index {
                let (point, mut best_pair) = (self.dataset.copy_row(lower_row), None);
                simd::dispatch!(simd::get_level(), simd => for chunk in rows[index + 1..].chunks(4) {
                    let distances = self.dataset.rows.compute_four_distances(
                        simd, Metric::Euclidean, chunk, |row| row as usize, &point,
                    );
                    for (&row, distance) in chunk.iter().zip(distances) {
                        let pair = RowPair::new(lower_row, Neighbor { distance, row });
                        best_pair = best_pair.max(Some(pair));
                    }
                });
                region.pair_bounds.extend(best_pair);
                self.job.checkpoint()?;
            }
        }
        Ok(RowPair::default())
    }

    /// Returns the farthest pair of `region`, and updates its `n_quadratic_searches`.
    ///
    /// By the triangle inequality, two rows are no farther apart than the sum of their distances to
    /// the mean. The rows are sorted by descending distance to the mean, so each has to be compared
    /// only with a prefix of them.
    fn find_farthest_pair(&self, region: &mut Region) -> Result<RowPair> {
        let dataset = self.dataset;
        let distinct_rows = self.list_distinct_rows(&region.rows);
        let mut candidates = dataset.compute_distances_to_mean(&distinct_rows, self.job)?;
        let outermost = candidates.iter().copied().max_by(Neighbor::compare).unwrap_or_default();
        let outermost_point = dataset.copy_row(outermost.row);
        let mut best_pair = distinct_rows
            .iter()
            .map(|&row| {
                RowPair::new(outermost.row, dataset.compute_distance(row, &outermost_point))
            })
            .max()
            .unwrap_or_default();

        // The distances of `a` and `b` are to the mean. The margins cover rounding errors.
        let may_improve = |a: &Neighbor, b: &Neighbor, best_pair: RowPair| {
            (a.distance.sqrt() + b.distance.sqrt()) * (1.0 + 1e-9) + 1e-150
                >= best_pair.distance().sqrt()
        };
        candidates.retain(|candidate| may_improve(candidate, &outermost, best_pair));
        candidates.sort_unstable_by(|a, b| b.compare(a));
        let read_candidate = |index: usize, out: &mut [f64]| {
            dataset.rows.read_rows(candidates[index].row as usize, out)
        };
        let tiles = TiledRows::from_fn(
            StorageType::F64,
            candidates.len(),
            dataset.n_features(),
            self.job,
            read_candidate,
        )?;
        let task_starts: Vec<_> = (0..candidates.len()).step_by(ROWS_PER_TASK).collect();
        // The tasks run in rounds of growing size, so that a good bound is known before most of
        // them start.
        let (mut remaining_starts, mut round_size) = (&task_starts[..], 1);
        while let Some(round_starts) = remaining_starts
            .split_off(..round_size.min(remaining_starts.len()))
            .filter(|round_starts| !round_starts.is_empty())
        {
            let pairs =
                self.job.map("finding the farthest pair", round_starts.iter(), |&start| {
                    let end = candidates.len().min(start + ROWS_PER_TASK);
                    let n_targets = candidates[..end].partition_point(|target| {
                        may_improve(target, &candidates[start], best_pair)
                    });
                    let (targets, queries) = (&candidates[..n_targets], &candidates[start..end]);
                    Ok(self.scan_pairs(&tiles, targets, queries, best_pair))
                })?;
            (best_pair, round_size) =
                (pairs.into_iter().fold(best_pair, RowPair::max), 8 * round_size);
        }
        let median = candidates.get(distinct_rows.len() / 2);
        let is_quadratic = median.is_some_and(|median| may_improve(median, median, best_pair));
        region.n_quadratic_searches =
            if is_quadratic { region.n_quadratic_searches + 1 } else { 0 };
        Ok(best_pair)
    }

    /// Returns the maximum of `best_pair` and all pairs of one of `targets` and one of `queries`.
    /// `tiles` must begin with the rows of `targets`.
    fn scan_pairs(
        &self,
        tiles: &TiledRows,
        targets: &[Neighbor],
        queries: &[Neighbor],
        mut best_pair: RowPair,
    ) -> RowPair {
        let points: Vec<_> = queries.iter().map(|query| self.dataset.copy_row(query.row)).collect();
        simd::dispatch!(simd::get_level(), simd => {
            for (tile_index, targets) in targets.chunks(TILE_ROWS).enumerate() {
                for (query, point) in queries.iter().zip(&points) {
                    let [low, high] =
                        tiles.compute_distances(simd, Metric::Euclidean, tile_index, point);
                    let threshold = simd::f64x8::splat(simd, best_pair.distance());
                    if low.max(high).simd_ge(threshold).any_true() {
                        let distances = low.as_slice().iter().chain(high.as_slice());
                        for (target, &distance) in targets.iter().zip(distances) {
                            let neighbor = Neighbor { distance, row: target.row };
                            best_pair = best_pair.max(RowPair::new(query.row, neighbor));
                        }
                    }
                }
            }
        });
        best_pair
    }
}
