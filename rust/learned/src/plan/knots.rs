//! Allocates knots to the features, and chooses their levels and initial codes.
//!
//! Each feature has a monotonic *target* curve, which rises fastest where the teacher's trees
//! split. Knots are added greedily where the piecewise-linear approximation of an important
//! feature's target is worst, or where a segment has many rows.

use std::collections::BinaryHeap;

use crate::data::{FeatureKind, FeatureRange, TrainingData};
use crate::quantized::{FeatureMap, Knot, MAX_LEVEL};
use crate::teacher::Teacher;

/// The levels of a feature are counted in at most about this many values in total.
const MAX_SAMPLE_VALUES: usize = 1 << 20;
const MIN_SAMPLE_ROWS: usize = 2048;
/// The share of the cumulative gain in the target. The rest is linear in the level.
const GAIN_SHARE: f32 = 0.35;
/// The weight of the fraction of rows that a new knot separates, relative to the target's error.
const ROW_FRACTION_WEIGHT: f32 = 0.2;
/// The initial codes of a feature span at most this.
const MAX_CODE_SPAN: f32 = 240.0;
/// Without a projection, a standard deviation of the most important feature is this many codes.
const CODES_PER_STD: f32 = 42.0;
/// Without a projection, the codes of a feature with two values are at most this far apart.
const MAX_BINARY_CODE_SPAN: f32 = 110.0;
/// The weight of a feature without importance, relative to the most important one.
const MIN_FEATURE_WEIGHT: f32 = 0.1;

/// A level that a feature has in the sample.
struct Point {
    level: u16,
    /// From 0 to 1.
    target: f32,
    /// The fraction of the rows at this level.
    row_fraction: f32,
    /// The fraction of the rows below this level, plus half of those at it.
    rank: f32,
}

struct Curve {
    points: Vec<Point>,
    /// The levels of sentinel values, which are not among `points`.
    sentinel_levels: Vec<u16>,
    /// The indices of the points that have a knot.
    knot_indices: Vec<usize>,
}

/// Returns the weight of each feature at `input_indices` in the initial distance. The largest is 1.
pub fn compute_feature_weights(teacher: Option<&Teacher>, input_indices: &[usize]) -> Vec<f32> {
    let get_importance =
        |&index: &usize| teacher.map_or(1.0, |teacher| teacher.importances[index]) + 1e-9;
    let max_importance = input_indices.iter().map(get_importance).fold(0.0, f32::max);
    let compute_weight =
        |index| (get_importance(index) / max_importance).sqrt().max(MIN_FEATURE_WEIGHT);
    input_indices.iter().map(compute_weight).collect()
}

/// Returns the knots of each feature at `input_indices`. With a projection, a feature needs no knots
/// for a linear map.
pub fn allocate_knots(
    data: &TrainingData,
    teacher: Option<&Teacher>,
    input_indices: &[usize],
    n_knots: usize,
    has_projection: bool,
) -> Vec<Vec<Knot>> {
    let rows = data.get_sample((MAX_SAMPLE_VALUES / input_indices.len()).max(MIN_SAMPLE_ROWS));
    let weights = compute_feature_weights(teacher, input_indices);
    let mut curves: Vec<_> =
        input_indices.iter().map(|&index| Curve::new(data, teacher, rows, index)).collect();
    // An entry has the priority, the feature, and the points of the new knot and of its neighbors.
    let mut queue = BinaryHeap::new();
    let find_candidate = |curve: &Curve, feature: usize, first: usize, last: usize| {
        let (score, index) = curve.find_best_knot(first, last)?;
        Some(((score * weights[feature]).to_bits(), feature, [first, index, last]))
    };
    for (feature, curve) in curves.iter().enumerate() {
        queue.extend(find_candidate(curve, feature, 0, curve.points.len() - 1));
    }
    let mut n_remaining = n_knots.saturating_sub(2).saturating_mul(queue.len());
    while n_remaining > 0
        && let Some((_, feature, [first, index, last])) = queue.pop()
    {
        let curve = &mut curves[feature];
        if curve.knot_indices.len() + curve.sentinel_levels.len() < FeatureMap::MAX_KNOTS {
            curve.knot_indices.push(index);
            queue.extend(find_candidate(curve, feature, first, index));
            queue.extend(find_candidate(curve, feature, index, last));
            n_remaining -= 1;
        }
    }
    let build_knots = |(curve, weight): (&Curve, f32)| match has_projection {
        true if curve.knot_indices.len() + curve.sentinel_levels.len() == 2 => Vec::new(),
        true => curve.build_knots(MAX_CODE_SPAN),
        false => {
            let max_span =
                if curve.points.len() > 2 { MAX_CODE_SPAN } else { MAX_BINARY_CODE_SPAN };
            curve.build_knots(weight * (CODES_PER_STD / curve.compute_std()).min(max_span))
        }
    };
    curves.iter().zip(weights).map(build_knots).collect()
}

impl Curve {
    fn new(
        data: &TrainingData,
        teacher: Option<&Teacher>,
        rows: &[u32],
        input_index: usize,
    ) -> Self {
        let FeatureRange { kind, quantizer, extremes } = data.ranges[input_index];
        let is_sentinel = |&mut (level, _): &mut (u16, u32)| {
            kind == FeatureKind::Numeric { has_sentinel: true } && [0, MAX_LEVEL].contains(&level)
        };
        let mut level_counts = data.levels.count_levels(rows, input_index);
        // The sample may lack the extreme values, which can be all that sets a rare class apart.
        level_counts.extend(extremes.map(|value| (quantizer.compute_level(value), 0)));
        level_counts.sort_by_key(|&(level, _)| level);
        level_counts.dedup_by_key(|&mut (level, _)| level);
        let mut sentinel_levels: Vec<_> =
            level_counts.extract_if(.., is_sentinel).map(|(level, _)| level).collect();
        if level_counts.len() < 2 {
            let max_level =
                if kind == FeatureKind::Indicator { MAX_LEVEL.div_ceil(2) } else { MAX_LEVEL };
            (level_counts, sentinel_levels) = (vec![(0, 1), (max_level, 1)], Vec::new());
        }
        let gains = teacher.map_or(&[][..], |teacher| &teacher.threshold_gains[input_index]);
        let (first_level, last_level) = (level_counts[0].0, level_counts[level_counts.len() - 1].0);
        let mut gains = gains
            .iter()
            .filter(|(level, _)| (first_level..last_level).contains(level))
            .copied()
            .peekable();
        let total_gain: f32 = gains.clone().map(|(_, gain)| gain).sum();
        let gain_share = if total_gain > 0.0 { GAIN_SHARE } else { 0.0 };
        let n_rows: u32 = level_counts.iter().map(|(_, count)| count).sum();
        let (mut gain_below, mut fraction_below) = (0.0, 0.0);
        let make_point = |&(level, count): &(u16, u32)| {
            while let Some((_, gain)) = gains.next_if(|&(threshold, _)| threshold < level) {
                gain_below += gain / total_gain.max(f32::MIN_POSITIVE);
            }
            let linear = f32::from(level - first_level) / f32::from(last_level - first_level);
            let row_fraction = count as f32 / n_rows.max(1) as f32;
            fraction_below += row_fraction;
            let target = linear + gain_share * (gain_below - linear);
            Point { level, target, row_fraction, rank: fraction_below - row_fraction / 2.0 }
        };
        let points: Vec<_> = level_counts.iter().map(make_point).collect();
        Self { knot_indices: vec![0, points.len() - 1], points, sentinel_levels }
    }

    /// Returns the score and the index of the best knot between the points `first` and `last`.
    fn find_best_knot(&self, first: usize, last: usize) -> Option<(f32, usize)> {
        let (left, right) = (&self.points[first], &self.points[last]);
        let slope = (right.target - left.target) / f32::from(right.level - left.level);
        let compute_score = |point: &Point| {
            let error = point.target - left.target - slope * f32::from(point.level - left.level);
            error.abs()
                + ROW_FRACTION_WEIGHT * (point.rank - left.rank).min(right.rank - point.rank)
        };
        let scores = (first + 1..last).map(|index| (compute_score(&self.points[index]), index));
        scores.max_by(|a, b| a.0.total_cmp(&b.0))
    }

    fn compute_mean(&self) -> f32 {
        self.points.iter().map(|point| point.row_fraction * point.target).sum()
    }

    fn compute_std(&self) -> f32 {
        let mean = self.compute_mean();
        self.points
            .iter()
            .map(|point| point.row_fraction * (point.target - mean).powi(2))
            .sum::<f32>()
            .sqrt()
    }

    /// Returns knots whose codes follow the target over `code_span`. A sentinel starts at the mean,
    /// as a missing value would.
    fn build_knots(&self, code_span: f32) -> Vec<Knot> {
        let mean = self.compute_mean();
        let inliers = self
            .knot_indices
            .iter()
            .map(|&index| (self.points[index].level, self.points[index].target));
        let mut knots: Vec<_> = (inliers
            .chain(self.sentinel_levels.iter().map(|&level| (level, mean))))
        .map(|(level, target)| Knot::new(level, 128.0 + code_span * (target - 0.5)))
        .collect();
        knots.sort_unstable_by_key(|knot| knot.level());
        knots
    }
}
