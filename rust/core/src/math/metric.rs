//! The distance metrics, and the canonical way to compute them, which defines every exact result.
//!
//! The *canonical* distance accumulates `f64` differences from the first feature to the last, with
//! no fused multiply-add. It is *reduced*: no root is taken, so a Euclidean distance is squared.

use fearless_simd::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Euclidean,
    Manhattan,
    Chebyshev,
    /// The number of features that differ.
    Hamming,
}

/// Evaluates `$body` with `$constant` bound to `$metric`. The body is compiled once per metric, so
/// that its inner loops do not branch on the metric.
macro_rules! dispatch_metric {
    ($metric:expr, $constant:ident => $body:expr) => {
        dispatch_metric!($metric, $constant => $body; Euclidean, Manhattan, Chebyshev, Hamming)
    };
    ($metric:expr, $constant:ident => $body:expr; $($variant:ident),*) => {
        match $metric {
            $(Metric::$variant => {
                let $constant = Metric::$variant;
                $body
            })*
        }
    };
}
pub(crate) use dispatch_metric;

impl Metric {
    /// Converts a reduced distance to the true distance, which satisfies the triangle inequality.
    #[inline]
    pub fn reduced_to_distance(self, reduced: f64) -> f64 {
        if self == Self::Euclidean { reduced.sqrt() } else { reduced }
    }

    /// Returns an upper bound on the relative rounding error of a distance over `n_features`.
    pub fn max_relative_error(n_features: usize) -> f64 {
        (n_features + 8) as f64 * f64::EPSILON
    }

    /// Returns the partial reduced distance `total`, extended by one feature's `difference`.
    #[inline(always)]
    pub fn accumulate(self, total: f64, difference: f64) -> f64 {
        match self {
            Self::Euclidean => total + difference * difference,
            Self::Manhattan => total + difference.abs(),
            Self::Chebyshev => total.max(difference.abs()),
            Self::Hamming => total + f64::from(u8::from(difference != 0.0)),
        }
    }

    /// Applies [`Self::accumulate`] in each SIMD lane.
    #[inline(always)]
    pub(crate) fn accumulate_lanes<S: Simd, V: SimdFloat<S, Element = f64>>(
        self,
        simd: S,
        total: V,
        difference: V,
    ) -> V {
        match self {
            Self::Euclidean => total + difference * difference,
            Self::Manhattan => total + difference.abs(),
            Self::Chebyshev => total.max(difference.abs()),
            Self::Hamming => difference.simd_eq(V::splat(simd, 0.0)).select(total, total + 1.0),
        }
    }

    /// Returns the canonical reduced distance between the vectors `left` and `right`.
    pub fn reduced_distance(self, left: &[f64], right: &[f64]) -> f64 {
        dispatch_metric!(self, metric => {
            left.iter().zip(right).fold(0.0, |total, (a, b)| metric.accumulate(total, a - b))
        })
    }
}
