//! Upper bounds on the scores of a moving query, so that only the groups that may contain its best
//! row are scored again.
//!
//! For each group, the query caches its best score and its *anchor*: its position when that score
//! was computed. A score is linear in the query. So after the query has moved by `step` from the
//! anchor, no score in the group has risen by more than the maximum of `row . step` over the
//! group's bounding box:
//!
//! ```text
//! upper_bound = cached_score + sum(step * center + |step| * half_width) over the features
//! ```
//!
//! This is effective when the groups are compact. A bound that used only the current position of
//! the query would loosen as the query moved away from the rows, and this bound does not.

use fearless_simd::{f32x16, prelude::*};

use super::{
    F32_UNDERFLOW_MARGIN, F32Lanes, F32Query, F32Tiles, GroupLanes, GroupScore, NO_SCORE,
    compute_relative_error_bound, update_max_scores,
};
use crate::simd::iter_set_bits;
use crate::{GROUP_ROWS, TILE_ROWS, simd};

/// Larger tiles are assumed to exceed the L2 cache.
const MAX_CACHED_BYTES: usize = 1 << 20;

/// The extent of the bounding boxes of a set of 16 groups in one feature.
#[derive(Clone, Copy, Debug, Default)]
struct BoxExtents {
    centers: F32Lanes,
    /// These include a margin for rounding.
    half_widths: F32Lanes,
}

/// Rounding adds at most `per_query_norm * |query| + constant` to the bound of a group.
#[derive(Clone, Copy, Debug)]
struct RoundingMargin {
    per_query_norm: f32,
    constant: f32,
}

/// The part of the bounds that does not depend on the query. Group `g` is in lane `g % 16` of set
/// `g / 16`.
#[derive(Debug, Default)]
pub struct GroupBounds {
    /// The index is `set * n_features + feature`.
    boxes: Vec<BoxExtents>,
    /// The index is the group.
    margins: Vec<RoundingMargin>,
    /// The best score of each group for a query at the origin, plus its margin.
    initial_scores: Vec<[f32; TILE_ROWS]>,
}

/// The state of one query, with groups arranged in sets as in [`GroupBounds`].
#[derive(Clone, Default)]
pub struct ScoreCache {
    /// The best score of each group at its anchor, plus its margin.
    scores: Vec<[f32; TILE_ROWS]>,
    /// The coordinates of each group's anchor. The index is `set * n_features + feature`.
    anchors: Vec<F32Lanes>,
}

impl GroupBounds {
    /// Computes the bounds of the `n_rows` in `data`, which has the layout of [`F32Tiles`].
    pub(super) fn new(data: &[GroupLanes], n_rows: usize, n_features: usize) -> Self {
        let n_sets = n_rows.div_ceil(GROUP_ROWS * TILE_ROWS);
        let relative_error = 3.0 * compute_relative_error_bound(n_features);
        let mut boxes = vec![BoxExtents::default(); n_sets * n_features];
        let mut margins = Vec::new();
        let mut initial_scores = vec![[NO_SCORE; TILE_ROWS]; n_sets];
        for (group, group_data) in data.chunks_exact(1 + n_features).enumerate() {
            let compute_range = |tiles: &GroupLanes| {
                let values = tiles
                    .iter()
                    .flat_map(|lanes| lanes.0)
                    .take(n_rows - group * GROUP_ROWS)
                    .map(f64::from);
                values.fold((f64::MAX, f64::MIN), |(low, high), value| {
                    (low.min(value), high.max(value))
                })
            };
            for (tiles, BoxExtents { centers, half_widths }) in
                group_data[1..].iter().zip(&mut boxes[group / TILE_ROWS * n_features..])
            {
                let (low, high) = compute_range(tiles);
                centers.0[group % TILE_ROWS] = low.midpoint(high) as f32;
                let half_width =
                    (high - low) / 2.0 + relative_error * high.max(-low) + F32_UNDERFLOW_MARGIN;
                half_widths.0[group % TILE_ROWS] = half_width as f32;
            }
            // A row's bias is `-|row|^2 / 2`, which is also its score for a query at the origin.
            let (min_bias, max_bias) = compute_range(&group_data[0]);
            let max_norm = (F32_UNDERFLOW_MARGIN - 2.0 * min_bias).sqrt();
            margins.push(RoundingMargin {
                per_query_norm: (relative_error * max_norm) as f32,
                constant: (relative_error * max_norm * max_norm + F32_UNDERFLOW_MARGIN) as f32,
            });
            initial_scores.as_flattened_mut()[group] = max_bias as f32 + margins[group].constant;
        }
        Self { boxes, margins, initial_scores }
    }
}

impl F32Tiles {
    /// Moves every anchor of `query` to the origin and discards its cached scores. Call this on a
    /// new query, and after making rows eligible, which invalidates the cached scores.
    pub fn reset_bounds(&self, query: &mut F32Query) {
        query.upper_bounds.clone_from(&self.group_bounds.initial_scores);
        query.score_cache.scores.clone_from(&self.group_bounds.initial_scores);
        query.score_cache.anchors.clear();
    }

    /// Updates the upper bounds and best score of `query`, as [`Self::score_all_groups`] does, but
    /// scores only the groups that may be best. Returns an estimate of the processor cycles spent.
    pub fn score_incrementally(&self, query: &mut F32Query) -> usize {
        let (n_features, boxes) = (self.origins.len(), &self.group_bounds.boxes);
        query.score_cache.anchors.resize(boxes.len(), F32Lanes::default());
        let n_groups_scored = simd::dispatch!(simd::get_level(), simd => {
            let cache = &query.score_cache;
            let cached_sets = cache.scores.iter().zip(cache.anchors.chunks_exact(n_features));
            for ((upper_bounds, boxes), (cached_scores, anchors)) in
                query.upper_bounds.iter_mut().zip(boxes.chunks_exact(n_features)).zip(cached_sets)
            {
                let mut center_scores = f32x16::from_slice(simd, cached_scores);
                let mut max_deviations = f32x16::splat(simd, 0.0);
                for ((extents, anchors), &value) in boxes.iter().zip(anchors).zip(&query.values) {
                    let steps = f32x16::splat(simd, value) - anchors.load(simd);
                    center_scores = steps.mul_add(extents.centers.load(simd), center_scores);
                    max_deviations = steps.abs().mul_add(extents.half_widths.load(simd), max_deviations);
                }
                (center_scores + max_deviations).store_slice(upper_bounds);
            }
            self.tighten_upper_bounds(simd, query)
        });
        // Unlike a scan for several queries, this is limited by the bandwidth of the cache.
        let slowdown = if size_of_val(&self.data[..]) > MAX_CACHED_BYTES { 3 } else { 1 };
        slowdown
            * (query.upper_bounds.len() * (3 * n_features + 6)
                + n_groups_scored * (6 * n_features + 25))
    }

    /// Scores groups until the highest upper bound of `query` is an actual score, which it stores
    /// in `query.best`. Returns the number of groups scored.
    #[inline(always)]
    fn tighten_upper_bounds<S: Simd>(&self, simd: S, query: &mut F32Query) -> usize {
        let (first_group, mut n_groups_scored) = (query.find_max_upper_bound(simd).group, 1);
        let mut best =
            GroupScore { score: self.rescore_group(simd, first_group, query), group: first_group };
        for set in 0..query.upper_bounds.len() {
            let exceeds_best = f32x16::from_slice(simd, &query.upper_bounds[set])
                .simd_gt(f32x16::splat(simd, best.score));
            for lane in iter_set_bits(exceeds_best.to_bitmask()) {
                let group = set * TILE_ROWS + lane;
                let score = self.rescore_group(simd, group, query);
                best = std::hint::select_unpredictable(
                    score > best.score,
                    GroupScore { score, group },
                    best,
                );
                n_groups_scored += 1;
            }
        }
        query.best = best;
        n_groups_scored
    }

    /// Returns the best score of an eligible row in `group`. It also makes that score the group's
    /// upper bound and cached score, and moves the group's anchor to the position of `query`.
    #[inline(always)]
    fn rescore_group<S: Simd>(&self, simd: S, group: usize, query: &mut F32Query) -> f32 {
        let scores = self.compute_group_scores(simd, group, query);
        let no_scores = f32x16::splat(simd, NO_SCORE);
        let max_score =
            update_max_scores(simd, &scores, query.eligible_masks[group], no_scores).reduce_max();
        let RoundingMargin { per_query_norm, constant } = self.group_bounds.margins[group];
        query.upper_bounds.as_flattened_mut()[group] = max_score;
        query.score_cache.scores.as_flattened_mut()[group] =
            max_score + (per_query_norm * query.norm + constant);
        let set_anchors = &mut query.score_cache.anchors[group / TILE_ROWS * query.values.len()..];
        for (anchors, &value) in set_anchors.iter_mut().zip(&query.values) {
            anchors.0[group % TILE_ROWS] = value;
        }
        max_score
    }
}
