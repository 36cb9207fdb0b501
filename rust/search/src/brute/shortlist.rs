//! The candidates of one query: the rows whose scores are high enough to need an exact distance.

use ppcrs_core::simd::{self, i32x16, prelude::*};
use ppcrs_core::{CandidateGroups, GROUP_ROWS, GroupLanes, I32Lanes, Int8Tiles, TILE_ROWS};

use super::ranking::{ScoredRow, bisect_kth_largest, select_kth_largest};
use super::score_bound::ScoreBound;

/// Up to this `k`, the threshold is estimated from `Shortlist::lane_maxima`.
const MAX_K_FOR_LANES: usize = 24;
/// The minimum length at which such a shortlist is pruned.
const MIN_PRUNE_LEN: usize = 256;
/// A shortlist that is this long after pruning is discarded, to limit the memory of a batch.
const MAX_LEN: usize = 1 << 14;
/// Longer buffers are freed after use: they are rarely needed, and a shortlist outlives its search.
const MAX_REUSED_BUFFER_LEN: usize = 1 << 11;

/// Contains every row scored since the last [`Self::restart`] whose score is at least `min_score`.
/// It may also contain rows below that threshold until it is next pruned.
#[derive(Default)]
pub struct Shortlist {
    pub bound: ScoreBound,
    k: usize,
    /// The threshold, which never decreases between restarts.
    pub min_score: i32,
    /// The best score so far in each lane, of the even and of the odd groups. Their `k`-th best is
    /// at most the `k`-th best of all rows.
    lane_maxima: [[i32; TILE_ROWS]; 2],
    /// `scores` and `positions` are parallel. They extend beyond `len`, so that full vectors can be
    /// stored.
    scores: Vec<i32>,
    positions: Vec<i32>,
    len: usize,
    next_prune_len: usize,
}

impl Shortlist {
    /// Prepares the list for a new query that needs `k` rows. [`Self::restart`] must follow.
    pub fn reset(&mut self, bound: ScoreBound, k: usize) {
        (self.bound, self.k, self.lane_maxima) = (bound, k, [[Int8Tiles::MIN_SCORE; _]; _]);
    }

    /// Empties the list, and sets its threshold.
    pub fn restart(&mut self, min_score: i32) {
        (self.len, self.min_score) = (0, min_score);
        self.next_prune_len =
            if self.k <= MAX_K_FOR_LANES { MIN_PRUNE_LEN } else { self.k.min(MAX_LEN) };
    }

    /// Raises `min_score` from the scores so far and those of `groups`, which must not have been
    /// appended yet.
    #[inline(always)]
    pub fn raise_min_score<S: Simd>(&mut self, simd: S, groups: &CandidateGroups) {
        if groups.groups().is_empty() {
            return;
        }
        let mut n_pending = 0;
        if self.k > MAX_K_FOR_LANES {
            n_pending = groups.groups().len() * TILE_ROWS;
        } else if let Some(typical_error) = self.bound.typical_error {
            // The halves alternate, also between calls that have one group each.
            let [mut first, mut second] = self.lane_maxima.map(
                #[inline(always)]
                |maxima| i32x16::from_slice(simd, &maxima),
            );
            for maxima in groups.lane_maxima() {
                (first, second) = (second, first.max(maxima.load(simd)));
            }
            self.lane_maxima = [first.into(), second.into()];
            let kth_score = select_kth_largest(simd, &self.lane_maxima, self.k);
            self.min_score =
                self.min_score.max(self.bound.estimate_min_score(kth_score, typical_error));
        }
        if self.len + n_pending >= self.next_prune_len {
            simd.vectorize(
                #[inline(always)]
                || self.prune_rows(simd, groups.lane_maxima()),
            );
        }
    }

    /// Raises `min_score` from the `k`-th best of the listed and the `pending` scores, and removes
    /// the rows below it.
    #[inline(always)]
    fn prune_rows<S: Simd>(&mut self, simd: S, pending: &[I32Lanes]) {
        self.reserve_group();
        if let Some(typical_error) = self.bound.typical_error {
            let padded = &mut self.scores[..self.len.next_multiple_of(TILE_ROWS)];
            padded[self.len..].fill(i32::MIN);
            let lists = [padded.as_chunks().0, bytemuck::cast_slice(pending)];
            if let Some(kth_score) = bisect_kth_largest(simd, lists, self.min_score, self.k) {
                let estimate = self.bound.estimate_min_score(kth_score, typical_error);
                self.min_score = self.min_score.max(estimate);
            }
        }
        let mut new_len = 0;
        for index in 0..self.len {
            self.scores[new_len] = self.scores[index];
            self.positions[new_len] = self.positions[index];
            new_len += usize::from(self.scores[new_len] >= self.min_score);
        }
        self.len = new_len;
        self.next_prune_len = self.next_prune_len.max(2 * new_len);
        if new_len >= MAX_LEN {
            // No row reaches this threshold, so the second pass does the entire search for this
            // query.
            (self.len, self.min_score) = (0, i32::MAX);
        }
    }

    #[inline(always)]
    fn reserve_group(&mut self) {
        if self.scores.len() < self.len + GROUP_ROWS {
            self.scores.resize(2 * (self.len + GROUP_ROWS), 0);
            self.positions.resize(self.scores.len(), 0);
        }
    }

    /// Appends the rows of `groups` that reach `min_score`.
    #[inline(always)]
    pub fn append_groups<S: Simd>(&mut self, simd: S, groups: &CandidateGroups) {
        // Few groups still reach the raised threshold. They are listed without a branch, which
        // would often be mispredicted.
        let (limit, mut passing_mask) = (i32x16::splat(simd, self.min_score - 1), 0);
        for (index, maxima) in groups.lane_maxima().iter().enumerate() {
            passing_mask |= u64::from(maxima.load(simd).simd_gt(limit).any_true()) << index;
        }
        for index in simd::iter_set_bits(passing_mask) {
            self.reserve_group();
            let first_position = groups.groups()[index] as usize * GROUP_ROWS;
            self.append_rows(simd, first_position as i32, &groups.scores()[index], limit);
        }
    }

    /// Appends the rows of one group that score more than `limit`. There must be at least one.
    #[inline(always)]
    fn append_rows<S: Simd>(
        &mut self,
        simd: S,
        first_position: i32,
        tiles: &GroupLanes,
        limit: i32x16<S>,
    ) {
        let scores = &mut self.scores[self.len..][..GROUP_ROWS];
        let positions = &mut self.positions[self.len..][..GROUP_ROWS];
        // Only AVX-512 has an instruction that compresses a vector.
        if simd::is_avx512(simd.level()) {
            let mut tile_positions = i32x16::from_fn(simd, |lane| lane as i32) + first_position;
            let mut count = 0;
            for tile in tiles {
                let passes = tile.load(simd).simd_gt(limit);
                tile.load(simd).compress(passes).store_slice(&mut scores[count..][..TILE_ROWS]);
                tile_positions.compress(passes).store_slice(&mut positions[count..][..TILE_ROWS]);
                count += passes.to_bitmask().count_ones() as usize;
                tile_positions += TILE_ROWS as i32;
            }
            self.len += count;
            return;
        }
        let mut row_mask = find_rows_above(simd, tiles, limit);
        self.len += row_mask.count_ones() as usize;
        let group_scores: &[i32; GROUP_ROWS] = bytemuck::cast_ref(tiles);
        // Most groups need only the first round, whose surplus entries lie beyond `len`.
        for (scores, positions) in
            scores.as_chunks_mut::<4>().0.iter_mut().zip(positions.as_chunks_mut::<4>().0)
        {
            for slot in 0..4 {
                let offset = row_mask.trailing_zeros() as usize % GROUP_ROWS;
                scores[slot] = group_scores[offset];
                positions[slot] = first_position + offset as i32;
                row_mask &= row_mask.wrapping_sub(1);
            }
            if row_mask == 0 {
                break;
            }
        }
    }

    /// Replaces `out` with the rows that reach `min_score`.
    #[inline(always)]
    pub fn write_candidates(&mut self, out: &mut Vec<ScoredRow>) {
        out.resize(self.len, ScoredRow::default());
        let mut n_candidates = 0;
        for (&score, &position) in self.scores[..self.len].iter().zip(&self.positions) {
            out[n_candidates] = ScoredRow { score, position: position as u32 };
            n_candidates += usize::from(score >= self.min_score);
        }
        out.truncate(n_candidates);
        if self.scores.len() > MAX_REUSED_BUFFER_LEN {
            (self.scores, self.positions, self.len) = (Vec::new(), Vec::new(), 0);
        }
    }
}

/// Returns a bit mask of the rows of a group whose score in `tiles` exceeds `limit`.
#[inline(always)]
pub fn find_rows_above<S: Simd>(simd: S, tiles: &GroupLanes, limit: i32x16<S>) -> u64 {
    let mut row_mask = 0;
    for (index, tile) in tiles.iter().enumerate() {
        row_mask |= tile.load(simd).simd_gt(limit).to_bitmask() << (index * TILE_ROWS);
    }
    row_mask
}
