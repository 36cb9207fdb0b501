//! Lower bounds from the triangle inequality, with margins that keep them valid after rounding.
//!
//! For a query `q`, a row `x` and a pivot `p`, `d(q, x) >= |d(q, p) - d(p, x)|`. All distances here
//! are true distances, not reduced ones.

use ppcrs_core::Metric;

use crate::Collector;

/// Covers squared differences that underflow in f64. They change a Euclidean distance by about
/// `sqrt(n_features) * 1e-162` at most.
const F64_UNDERFLOW_MARGIN: f64 = 1e-150;
/// Covers distances below the smallest normal f32 (1.2e-38), whose relative error is unbounded.
const F32_UNDERFLOW_MARGIN: f32 = 1e-37;

/// Computes lower bounds on the canonical distance for one metric and feature count.
#[derive(Clone, Copy, Debug)]
pub struct TriangleBound {
    pub metric: Metric,
    /// `4 * r`, where `r = (n_features + 8) * f64::EPSILON` bounds the relative error of a
    /// distance.
    relative_margin: f64,
}

impl TriangleBound {
    pub fn new(metric: Metric, n_features: usize) -> Self {
        Self { metric, relative_margin: 4.0 * Metric::max_relative_error(n_features) }
    }

    /// Returns `far - near - 4 * r * (far + near) - 1e-150`, a lower bound on the computed distance
    /// between two points whose computed distances from a pivot are `far` and `near`.
    ///
    /// The errors of `far` and `near` total at most `r * (far + near)`. So does the error of the
    /// bounded distance, which is at most `far + near`. The rest of the margin covers this
    /// expression. The result is negative if `far < near`. If a distance overflowed, it is NaN or
    /// negative infinity, so callers must prune on `bound > radius`, which is then false.
    #[inline(always)]
    pub fn compute_lower_bound(&self, far: f64, near: f64) -> f64 {
        far - near - self.relative_margin * (far + near) - F64_UNDERFLOW_MARGIN
    }

    /// Returns the greater of `bound` and `|a - b| - 4 * f32::EPSILON * (a + b) - 1e-37`, where `a`
    /// and `b` are `pivot_to_query` and `pivot_to_row`, both rounded to f32.
    ///
    /// The conversions to f32 account for `f32::EPSILON / 2 * (a + b)` of the margin. The rest
    /// covers this expression and the far smaller f64 errors. `bound` is returned unchanged if it
    /// is NaN, or if a distance overflowed.
    #[inline(always)]
    pub fn raise_lower_bound(bound: f32, pivot_to_query: f32, pivot_to_row: f32) -> f32 {
        let new_bound = (pivot_to_query - pivot_to_row).abs()
            - 4.0 * f32::EPSILON * (pivot_to_query + pivot_to_row)
            - F32_UNDERFLOW_MARGIN;
        if new_bound > bound { new_bound } else { bound }
    }

    /// Returns the bound of `collector` as a true distance. A row whose lower bound is strictly
    /// greater cannot be a neighbor.
    #[inline(always)]
    pub fn get_radius(&self, collector: &Collector) -> f64 {
        self.metric.reduced_to_distance(collector.bound().distance)
    }
}
