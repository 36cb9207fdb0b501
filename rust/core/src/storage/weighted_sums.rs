//! Weighted sums of the features of a tile of rows, with one row per SIMD lane. Each sum runs in
//! feature order, so the result is identical on every machine.

use fearless_simd::{f64x8, prelude::*};

use super::{TILE_ROWS, TileLanes};
use crate::simd;

/// For each `index` in `0..n_sums`, in order, calls `visit(index, sums)` with the dot product of
/// each row and `get_weights(index)`.
///
/// `features[f][lane]` is feature `f` of the row in `lane`. If a weight vector is shorter than
/// `features`, the remaining features are left out of its sum.
#[inline(always)]
pub fn compute_weighted_sums<'a, S: Simd>(
    simd: S,
    features: &[[f64; TILE_ROWS]],
    n_sums: usize,
    get_weights: impl Fn(usize) -> &'a [f64],
    visit: impl FnMut(usize, TileLanes<S>),
) {
    // The other levels have fewer registers than AVX-512, so they use smaller blocks.
    match simd::is_avx512(simd.level()) {
        true => compute_blocks::<S, 4>(simd, features, n_sums, get_weights, visit),
        false => compute_blocks::<S, 2>(simd, features, n_sums, get_weights, visit),
    }
}

/// Accumulates `SUMS_PER_BLOCK` sums in registers together.
#[inline(always)]
fn compute_blocks<'a, S: Simd, const SUMS_PER_BLOCK: usize>(
    simd: S,
    features: &[[f64; TILE_ROWS]],
    n_sums: usize,
    get_weights: impl Fn(usize) -> &'a [f64],
    mut visit: impl FnMut(usize, TileLanes<S>),
) {
    for start in (0..n_sums).step_by(SUMS_PER_BLOCK) {
        let weight_vectors: [_; SUMS_PER_BLOCK] =
            std::array::from_fn(|index| get_weights((start + index).min(n_sums - 1)));
        // The sums advance together over the features that all of them use, then finish one by one.
        let prefix_len =
            weight_vectors.iter().fold(features.len(), |len, weights| len.min(weights.len()));
        let prefixes = weight_vectors.map(|weights| &weights[..prefix_len]);
        let mut sums = [[f64x8::splat(simd, 0.0); 2]; SUMS_PER_BLOCK];
        for (feature, lanes) in features[..prefix_len].iter().enumerate() {
            for (sum, weights) in sums.iter_mut().zip(prefixes) {
                add_weighted(simd, sum, lanes, weights[feature]);
            }
        }
        for ((index, mut sum), weights) in (start..n_sums).zip(sums).zip(weight_vectors) {
            for (lanes, &weight) in features[prefix_len..].iter().zip(&weights[prefix_len..]) {
                add_weighted(simd, &mut sum, lanes, weight);
            }
            visit(index, sum);
        }
    }
}

#[inline(always)]
fn add_weighted<S: Simd>(simd: S, sum: &mut TileLanes<S>, lanes: &[f64; TILE_ROWS], weight: f64) {
    sum[0] += f64x8::from_slice(simd, &lanes[..8]) * weight;
    sum[1] += f64x8::from_slice(simd, &lanes[8..]) * weight;
}
