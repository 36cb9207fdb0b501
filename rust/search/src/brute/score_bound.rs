//! The conversion between distances from one query and thresholds on its scores.
//!
//! A higher *score* means a nearer row. The reduced distance `D` between the codes of a query and
//! of a row is the integer `offset - 2 * score + parity`, where the row's `parity` is 0 or 1: see
//! [`Int8Tiles`].

use ppcrs_core::{Int8Tiles, Metric};

use crate::Collector;

#[derive(Clone, Copy, Default)]
pub struct ScoreBound {
    /// Whether `D` is the square of a Euclidean distance. It is otherwise a Manhattan distance.
    pub is_squared: bool,
    pub offset: i64,
    pub code_radius: CodeRadius,
    /// A heuristic limit on how far a row's true distance exceeds the distance between the codes,
    /// in steps. It is `None` if the codes omit a part of the distance.
    pub typical_error: Option<f64>,
}

/// The guarantee that a row within the true distance `r` of the query has codes within
/// `r * steps_per_unit + max_error` of the query's codes.
#[derive(Clone, Copy, Default)]
pub struct CodeRadius {
    pub steps_per_unit: f64,
    pub max_error: f64,
}

impl CodeRadius {
    /// Returns the guarantee for codes that `self` computes from the output of `inner`.
    pub fn compose(self, inner: Self) -> Self {
        Self {
            steps_per_unit: inner.steps_per_unit * self.steps_per_unit,
            max_error: inner.max_error * self.steps_per_unit + self.max_error,
        }
    }

    /// Returns the radius, in steps, that holds the codes of every row that `collector` could
    /// still retain.
    #[inline]
    pub fn compute(self, metric: Metric, collector: &mut Collector) -> f64 {
        collector.tighten_bound();
        self.add_errors(
            metric.reduced_to_distance(collector.bound().distance) * self.steps_per_unit,
        )
    }

    /// Besides `max_error`, it adds a relative 1e-9 and 1e-6 steps, which far exceed the f64
    /// rounding in the quantizer, in the canonical distance and here.
    #[inline(always)]
    fn add_errors(self, steps: f64) -> f64 {
        (steps + self.max_error) * (1.0 + 1e-9) + 1e-6
    }
}

impl ScoreBound {
    /// Returns a score that is reached by every row that `collector` could still retain.
    #[inline]
    pub fn compute_min_score(&self, collector: &mut Collector) -> i32 {
        let metric = if self.is_squared { Metric::Euclidean } else { Metric::Manhattan };
        self.radius_to_score(self.code_radius.compute(metric, collector))
    }

    /// Codes within `radius` have an integer `D` of at most its reduced form, so their score is at
    /// least `ceil((offset - D) / 2)`. `D` is capped at 1e12, above any real one, to prevent
    /// overflow. The result always excludes padding.
    #[inline(always)]
    fn radius_to_score(&self, radius: f64) -> i32 {
        let reduced = if self.is_squared { radius * radius } else { radius };
        let score = (self.offset - reduced.min(1e12) as i64 + 1) >> 1;
        score.max(Int8Tiles::MIN_SCORE.into()) as i32
    }

    /// Returns the threshold for the case that the `k`-th best score is `kth_score`. It assumes
    /// that the `k`-th true distance exceeds that of the codes by at most `typical_error`, so the
    /// caller must verify it.
    #[inline(always)]
    pub fn estimate_min_score(&self, kth_score: i32, typical_error: f64) -> i32 {
        let reduced = (self.offset - 2 * i64::from(kth_score) + 1) as f64;
        let steps = if self.is_squared { reduced.sqrt() } else { reduced };
        self.radius_to_score(self.code_radius.add_errors(steps + typical_error))
    }
}
