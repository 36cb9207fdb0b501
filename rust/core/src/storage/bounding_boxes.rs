//! Axis-aligned bounding boxes that give lower bounds on distances, computed in `f32`.
//!
//! Boxes are stored in sets of 16, with one box per SIMD lane:
//!
//! ```text
//! set 0   | feature 0: 16 lows, 16 highs | feature 1: 16 lows, 16 highs | ...
//! set 1   | feature 0: 16 lows, 16 highs | ...
//! ```
//!
//! The values of boxes and queries are centered, scaled by a power of two, and rounded outward.
//! A computed gap therefore never exceeds the true scaled gap, for any offset or scale of the data.

use fearless_simd::{f32x16, prelude::*};

use super::TILE_ROWS;
use crate::math::dispatch_metric;
use crate::simd::prefetch;
use crate::{Metric, compute_power_of_two_scale};

/// Rows with fewer features than this are too short to fill a vectorized loop one at a time.
const MIN_FEATURES_PER_LOOP: usize = 64;
/// Scaled values are clamped to this magnitude, so that their differences are finite in `f32`.
const MAX_SCALED_VALUE: f64 = 1e37;
/// The number of features whose bounds [`BoundingBoxes::prefetch`] requests.
const MAX_PREFETCH_FEATURES: usize = 4;

/// Maps values and distances into the range of `f32`, as `(value - origin) / 2 * scale`.
#[derive(Clone, Debug)]
pub struct BoxScaler {
    metric: Metric,
    /// The origin of each feature. For rows with few features the list is repeated, so that one
    /// loop can convert several rows.
    origins: Vec<f64>,
    scale: f64,
    /// The product of these converts a reduced distance to scaled units, and includes a margin for
    /// the rounding of an `f32` sum. They are applied in turn, because the product could overflow.
    distance_factors: [f64; 2],
}

impl BoxScaler {
    /// `origins` is a typical row, and `spread` is a typical distance from it in one feature.
    pub fn new(metric: Metric, origins: Vec<f64>, spread: f64) -> Self {
        let scale = if spread > 0.0 { compute_power_of_two_scale(spread) } else { 1.0 };
        let error_factor = 1.0 + (origins.len() + 8) as f64 * f64::from(f32::EPSILON);
        let distance_factors = match metric {
            Metric::Euclidean => [0.5 * scale, 0.5 * scale * error_factor],
            Metric::Manhattan | Metric::Chebyshev => [0.5 * scale, error_factor],
            Metric::Hamming => [1.0, 1.0],
        };
        let n_repeats = if origins.len() < MIN_FEATURES_PER_LOOP { TILE_ROWS } else { 1 };
        Self { metric, origins: origins.repeat(n_repeats), scale, distance_factors }
    }

    /// Writes to `out`, for each value of the row-major `rows`, an interval `[lower, upper]` that
    /// contains the scaled value.
    #[inline(always)]
    pub fn write_intervals(&self, rows: &[f64], out: &mut [[f32; 2]]) {
        for (rows, out) in rows.chunks(self.origins.len()).zip(out.chunks_mut(self.origins.len())) {
            for ((out, value), origin) in out.iter_mut().zip(rows).zip(&self.origins) {
                *out = self.compute_interval(*value, *origin);
            }
        }
    }

    #[inline(always)]
    fn compute_interval(&self, value: f64, origin: f64) -> [f32; 2] {
        // Both operands are halved first, so that the difference cannot overflow.
        let scaled = ((0.5 * value - 0.5 * origin) * self.scale)
            .clamp(-MAX_SCALED_VALUE, MAX_SCALED_VALUE) as f32;
        // The relative term covers rounding, and the absolute term covers underflow.
        let margin = scaled.abs() * (2.0 * f32::EPSILON) + 1e-18;
        [scaled - margin, scaled + margin]
    }

    /// Converts `reduced_distance` to a threshold for [`BoundingBoxes::compute_lower_bounds`]. A box
    /// whose lower bound exceeds the threshold contains no row within `reduced_distance`.
    #[inline(always)]
    pub fn compute_prune_threshold(&self, reduced_distance: f64) -> f32 {
        // The constants cover squares that underflow: 1e-300 in the canonical `f64` distance, and
        // 1e-30 in the `f32` bound.
        ((reduced_distance + 1e-300) * self.distance_factors[0] * self.distance_factors[1]) as f32
            + 1e-30
    }
}

/// The scaled bounds of 16 boxes in one feature.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
struct BoxBounds {
    low: [f32; TILE_ROWS],
    high: [f32; TILE_ROWS],
}

/// Sets of 16 boxes. All calls on one value must use the same [`BoxScaler`].
#[derive(Clone, Debug)]
pub struct BoundingBoxes {
    /// The index is `set_index * n_features + feature`.
    bounds: Vec<BoxBounds>,
    n_features: usize,
}

impl BoundingBoxes {
    /// Allocates `n_sets` sets, for [`Self::set_box`] to fill.
    pub fn new(n_sets: usize, n_features: usize) -> Self {
        Self { bounds: vec![BoxBounds::default(); n_sets * n_features], n_features }
    }

    /// Stores the box with the unscaled corners `low` and `high` in `lane` of set `set_index`.
    pub fn set_box(
        &mut self,
        scaler: &BoxScaler,
        set_index: usize,
        lane: usize,
        low: &[f64],
        high: &[f64],
    ) {
        let set = &mut self.bounds[set_index * self.n_features..][..self.n_features];
        for (feature, bounds) in set.iter_mut().enumerate() {
            bounds.low[lane] = scaler.compute_interval(low[feature], scaler.origins[feature])[0];
            bounds.high[lane] = scaler.compute_interval(high[feature], scaler.origins[feature])[1];
        }
    }

    /// Starts loading the first features of set `set_index`, which may be out of bounds.
    #[inline(always)]
    pub fn prefetch(&self, set_index: usize) {
        for feature in 0..self.n_features.min(MAX_PREFETCH_FEATURES) {
            if let Some(bounds) = self.bounds.get(set_index * self.n_features + feature) {
                prefetch(&bounds.low, 0);
                prefetch(&bounds.high, 0);
            }
        }
    }

    /// Returns, for each box of set `set_index`, a lower bound on the scaled reduced distance from
    /// `query` to any point in the box. `query` comes from [`BoxScaler::write_intervals`].
    #[inline(always)]
    pub fn compute_lower_bounds<S: Simd>(
        &self,
        simd: S,
        scaler: &BoxScaler,
        set_index: usize,
        query: &[[f32; 2]],
    ) -> f32x16<S> {
        let zero = f32x16::splat(simd, 0.0);
        let mut total = zero;
        dispatch_metric!(scaler.metric, metric => {
            let set = &self.bounds[set_index * self.n_features..][..self.n_features];
            for (bounds, &[query_low, query_high]) in set.iter().zip(query) {
                let low = f32x16::from_slice(simd, &bounds.low);
                let high = f32x16::from_slice(simd, &bounds.high);
                let gap = (low - query_high).max(f32x16::splat(simd, query_low) - high).max(zero);
                total = match metric {
                    Metric::Euclidean => total + gap * gap,
                    Metric::Manhattan => total + gap,
                    Metric::Chebyshev => total.max(gap),
                    Metric::Hamming => gap.simd_gt(zero).select(total + 1.0, total),
                };
            }
        });
        total
    }
}
