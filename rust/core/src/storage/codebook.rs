//! The mutable prototype vectors of learning vector quantization. They move between queries, so
//! they cannot be indexed and are searched by brute force.

use fearless_simd::{f64x8, prelude::*};

use super::TILE_ROWS;
use super::tiles::compute_lane_distances;
use crate::{Metric, Table, simd};

/// Vectors in the layout of [`super::TiledRows`], with a two-nearest-neighbor search.
pub struct Codebook {
    /// Feature `f` of vector `v` is `tiles[v / TILE_ROWS * n_features + f][v % TILE_ROWS]`. The
    /// unused lanes of the last tile hold infinity.
    tiles: Vec<[f64; TILE_ROWS]>,
    n_vectors: usize,
    n_features: usize,
    /// Scratch space for the distance from the current query to each vector.
    distances: Vec<[f64; 8]>,
}

impl Codebook {
    /// Copies the vectors from `rows`, which must not be empty.
    pub fn new(rows: &dyn Table) -> Self {
        let (n_vectors, n_features) = (rows.n_rows(), rows.n_columns());
        let n_tiles = n_vectors.div_ceil(TILE_ROWS);
        let mut tiles = vec![[f64::INFINITY; TILE_ROWS]; n_tiles * n_features];
        for index in 0..n_vectors {
            let tile = &mut tiles[index / TILE_ROWS * n_features..];
            for (lanes, value) in tile.iter_mut().zip(rows.copy_row(index as u32)) {
                lanes[index % TILE_ROWS] = value;
            }
        }
        Self { tiles, n_vectors, n_features, distances: vec![[0.0; 8]; 2 * n_tiles] }
    }

    /// Returns the index and canonical squared Euclidean distance of the two vectors nearest to
    /// `point`, nearest first. If there is only one vector, it is also the second, at an infinite
    /// distance.
    pub fn find_two_nearest(&mut self, point: &[f64]) -> [(usize, f64); 2] {
        simd::dispatch!(simd::get_level(), simd => {
            let tiles = self.tiles.chunks_exact(self.n_features);
            for (tile, out) in tiles.zip(self.distances.as_chunks_mut::<2>().0) {
                let [low, high] = compute_lane_distances(simd, Metric::Euclidean, tile, 0.0, point);
                low.store_slice(&mut out[0]);
                high.store_slice(&mut out[1]);
            }
            [self.pop_nearest(simd), self.pop_nearest(simd)]
        })
    }

    /// Returns the index and value of the first minimum in `distances`, and replaces that entry
    /// with infinity.
    #[inline(always)]
    fn pop_nearest<S: Simd>(&mut self, simd: S) -> (usize, f64) {
        let mut minima = f64x8::splat(simd, f64::INFINITY);
        for chunk in &self.distances {
            minima = minima.min(f64x8::from_slice(simd, chunk));
        }
        let min_distance = f64x8::splat(simd, minima.reduce_min());
        for (chunk_index, chunk) in self.distances.iter_mut().enumerate() {
            let min_mask = f64x8::from_slice(simd, chunk).simd_eq(min_distance).to_bitmask();
            let lane = min_mask.trailing_zeros() as usize;
            if let Some(distance) =
                chunk.get_mut(lane).filter(|_| 8 * chunk_index + lane < self.n_vectors)
            {
                return (8 * chunk_index + lane, std::mem::replace(distance, f64::INFINITY));
            }
        }
        (0, f64::INFINITY)
    }

    /// Adds `learning_rate * (point - vector)` to the vector at `vector_index`. A negative
    /// `learning_rate` moves the vector away from `point`.
    pub fn move_toward(&mut self, vector_index: usize, point: &[f64], learning_rate: f64) {
        let tile = &mut self.tiles[vector_index / TILE_ROWS * self.n_features..];
        let lane = vector_index % TILE_ROWS;
        for (lanes, value) in tile.iter_mut().zip(point) {
            lanes[lane] += learning_rate * (value - lanes[lane]);
        }
    }

    /// Returns the vectors as a row-major matrix.
    pub fn into_rows(self) -> Vec<f64> {
        let iter_values = |index: usize| {
            self.tiles[index / TILE_ROWS * self.n_features..][..self.n_features]
                .iter()
                .map(move |lanes| lanes[index % TILE_ROWS])
        };
        (0..self.n_vectors).flat_map(iter_values).collect()
    }
}
