//! Rows in tiles of 16, with one row per SIMD lane, for computing 16 distances at once.
//!
//! ```text
//! |<------------------- tile 0: rows 0..16 ------------------->|<--- tile 1: rows 16..32 ...
//! | feature 0 of rows 0..16 | feature 1 of rows 0..16 |   ...  | feature 0 of rows 16..32 | ...
//!
//! index(row, feature) = (row / 16 * n_features + feature) * 16 + row % 16
//! ```
//!
//! Each lane accumulates the features of its row in order, so the result is the canonical reduced
//! distance at every SIMD level.

use fearless_simd::{f64x8, prelude::*};

use super::values::{Element, StorageType, ValueBuffer, dispatch_elements};
use crate::math::dispatch_metric;
use crate::memory::CACHE_LINE;
use crate::{Job, Metric, Result, simd};

/// The number of rows in a tile.
pub const TILE_ROWS: usize = 16;

/// The maximum number of cache lines that [`TiledRows::prefetch`] requests.
const MAX_PREFETCH_LINES: usize = 8;

/// One `f64` for each row of a tile: rows 0..8 in the first vector, and rows 8..16 in the second.
pub type TileLanes<S> = [f64x8<S>; 2];

/// An immutable set of rows in the tiled layout.
#[derive(Clone, Debug)]
pub struct TiledRows {
    buffer: ValueBuffer,
    n_features: usize,
}

impl TiledRows {
    /// Builds the tiles in parallel. `read_row(row, out)` writes the values of each row in
    /// `0..n_rows`, which must fit `storage_type`. The last row is repeated to pad its tile.
    pub fn from_fn(
        storage_type: StorageType,
        n_rows: usize,
        n_features: usize,
        job: &Job,
        read_row: impl Fn(usize, &mut [f64]) + Sync,
    ) -> Result<Self> {
        let tile_len = TILE_ROWS * n_features;
        let fill_tiles = |start: usize, out: &mut [f64]| {
            let mut row = vec![0.0; n_features];
            for (tile_index, tile) in (start / tile_len..).zip(out.chunks_exact_mut(tile_len)) {
                for lane in 0..TILE_ROWS {
                    read_row((tile_index * TILE_ROWS + lane).min(n_rows - 1), &mut row);
                    tile.as_chunks_mut::<TILE_ROWS>()
                        .0
                        .iter_mut()
                        .zip(&row)
                        .for_each(|(lanes, &value)| lanes[lane] = value);
                }
            }
        };
        let len = n_rows.next_multiple_of(TILE_ROWS) * n_features;
        let buffer = ValueBuffer::from_fn(storage_type, len, tile_len, job, fill_tiles)?;
        Ok(Self { buffer, n_features })
    }

    pub fn storage_type(&self) -> StorageType {
        self.buffer.storage_type()
    }

    pub fn n_features(&self) -> usize {
        self.n_features
    }

    /// Returns tile `tile_index` of `elements`, as one array of lanes per feature.
    #[inline(always)]
    fn get_tile<'a, T>(&self, elements: &'a [T], tile_index: usize) -> &'a [[T; TILE_ROWS]] {
        &elements.as_chunks().0[tile_index * self.n_features..][..self.n_features]
    }

    /// Writes the values of `row` to `out`.
    pub fn read_row(&self, row: usize, out: &mut [f64]) {
        dispatch_elements!(&self.buffer, (elements, offset) => {
            for (out, lanes) in out.iter_mut().zip(self.get_tile(elements, row / TILE_ROWS)) {
                *out = lanes[row % TILE_ROWS].decode(offset);
            }
        });
    }

    /// Returns `2 * n_features` values per tile: the minimum of each feature over the tile's rows,
    /// followed by the maximum of each feature.
    pub fn compute_bounding_boxes(&self) -> Vec<f64> {
        let mut boxes = Vec::new();
        simd::dispatch!(simd::get_level(), simd => dispatch_elements!(&self.buffer, (elements, offset) => {
            boxes.resize(2 * elements.len() / TILE_ROWS, 0.0);
            for (tile_index, bounds) in boxes.chunks_exact_mut(2 * self.n_features).enumerate() {
                for (feature, lanes) in self.get_tile(elements, tile_index).iter().enumerate() {
                    let [first_half, second_half] = decode_tile_lanes(simd, lanes, offset);
                    bounds[feature] = first_half.min(second_half).reduce_min();
                    bounds[self.n_features + feature] = first_half.max(second_half).reduce_max();
                }
            }
        }));
        boxes
    }

    /// Starts loading the first cache lines of tile `tile_index`.
    #[inline(always)]
    pub fn prefetch(&self, tile_index: usize) {
        dispatch_elements!(&self.buffer, (elements, _) => {
            let elements_per_line = CACHE_LINE / size_of_val(&elements[0]);
            let tile_len = TILE_ROWS * self.n_features;
            (0..tile_len.min(MAX_PREFETCH_LINES * elements_per_line))
                .step_by(elements_per_line)
                .for_each(|index| simd::prefetch(elements, tile_index * tile_len + index));
        });
    }

    /// Returns the canonical reduced distance from `query` to each row of tile `tile_index`.
    #[inline(always)]
    pub fn compute_distances<S: Simd>(
        &self,
        simd: S,
        metric: Metric,
        tile_index: usize,
        query: &[f64],
    ) -> TileLanes<S> {
        dispatch_elements!(&self.buffer, (elements, offset) => {
            compute_lane_distances(simd, metric, self.get_tile(elements, tile_index), offset, query)
        })
    }
}

/// Returns the canonical reduced distance from `query` to the row in each lane of `tile`, whose
/// elements are decoded with `offset`.
#[inline(always)]
pub(super) fn compute_lane_distances<S: Simd, T: Element>(
    simd: S,
    metric: Metric,
    tile: &[[T; TILE_ROWS]],
    offset: f64,
    query: &[f64],
) -> TileLanes<S> {
    dispatch_metric!(metric, metric => {
        let mut totals = [f64x8::splat(simd, 0.0); 2];
        for (lanes, &query_value) in tile.iter().zip(query) {
            let query_value = f64x8::splat(simd, query_value);
            let row_values = decode_tile_lanes(simd, lanes, offset);
            totals[0] = metric.accumulate_lanes(simd, totals[0], query_value - row_values[0]);
            totals[1] = metric.accumulate_lanes(simd, totals[1], query_value - row_values[1]);
        }
        totals
    })
}

#[inline(always)]
fn decode_tile_lanes<S: Simd, T: Element>(
    simd: S,
    lanes: &[T; TILE_ROWS],
    offset: f64,
) -> TileLanes<S> {
    let halves = lanes.as_chunks().0;
    [T::decode_lanes(simd, &halves[0], offset), T::decode_lanes(simd, &halves[1], offset)]
}

/// Copies the 16 lanes to `out`.
#[inline(always)]
pub fn store_lanes<S: Simd>([low, high]: TileLanes<S>, out: &mut [f64; TILE_ROWS]) {
    low.store_slice(&mut out[..8]);
    high.store_slice(&mut out[8..]);
}

/// Sets `out[p][r]` to the canonical squared Euclidean distance between point `p` and row `r`.
///
/// `rows` and `points` are row-major with `n_features` columns. `rows` has 1 to [`TILE_ROWS`] rows,
/// and the unused lanes repeat the distance to the last one.
pub fn compute_tile_distances(
    rows: &[f64],
    points: &[f64],
    n_features: usize,
    out: &mut [[f64; TILE_ROWS]],
) {
    let last_row = rows.len() / n_features - 1;
    let tile: Vec<[f64; TILE_ROWS]> = (0..n_features)
        .map(|feature| std::array::from_fn(|lane| rows[lane.min(last_row) * n_features + feature]))
        .collect();
    simd::dispatch!(simd::get_level(), simd => {
        for (out, point) in out.iter_mut().zip(points.chunks_exact(n_features)) {
            store_lanes(compute_lane_distances(simd, Metric::Euclidean, &tile, 0.0, point), out);
        }
    });
}
