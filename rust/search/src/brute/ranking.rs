//! Selection among integer scores by counting comparisons, which has no branch to mispredict.

use std::cmp::Reverse;

use ppcrs_core::TILE_ROWS;
use ppcrs_core::simd::{i32x16, prelude::*};

/// Up to this many candidates are sorted by counting. The cost is quadratic.
const MAX_COUNTED_CANDIDATES: usize = 64;

/// A candidate with the score of its codes.
#[derive(Clone, Copy, Default)]
pub struct ScoredRow {
    pub score: i32,
    /// The position of the row in its [`ppcrs_core::Int8Tiles`].
    pub position: u32,
}

/// Returns, for each of `lanes`, the number of `values` that are greater.
#[inline(always)]
fn count_greater<S: Simd>(simd: S, values: &[i32], lanes: i32x16<S>) -> i32x16<S> {
    let mut counts = i32x16::splat(simd, 0);
    for &value in values {
        counts = i32x16::splat(simd, value).simd_gt(lanes).select(counts + 1, counts);
    }
    counts
}

/// Returns the `k`-th largest of `values`, for `k` from 1 to their number.
#[inline(always)]
pub fn select_kth_largest<S: Simd>(simd: S, values: &[[i32; TILE_ROWS]; 2], k: usize) -> i32 {
    let halves = [i32x16::from_slice(simd, &values[0]), i32x16::from_slice(simd, &values[1])];
    if k == 1 {
        return halves[0].max(halves[1]).reduce_max();
    }
    let mut minima = i32x16::splat(simd, i32::MAX);
    for lanes in halves {
        let n_greater = count_greater(simd, values.as_flattened(), lanes);
        minima = n_greater.simd_lt(i32x16::splat(simd, k as i32)).select(minima.min(lanes), minima);
    }
    minima.reduce_min()
}

/// Returns a score that at least `k` values of the two `lists` reach, and not many more. Values
/// below `min_score` are ignored, and the result is `None` if fewer than `k` remain.
#[inline(always)]
pub fn bisect_kth_largest<S: Simd>(
    simd: S,
    lists: [&[[i32; TILE_ROWS]]; 2],
    min_score: i32,
    k: usize,
) -> Option<i32> {
    let (mut minima, mut maxima) = (i32x16::splat(simd, i32::MAX), i32x16::splat(simd, i32::MIN));
    for list in lists {
        for values in list {
            let values = i32x16::from_slice(simd, values);
            let is_ignored = values.simd_lt(i32x16::splat(simd, min_score));
            (minima, maxima) = (is_ignored.select(minima, minima.min(values)), maxima.max(values));
        }
    }
    // The count of `low` is `low_count`, and the result is at most `high`.
    let (mut low, mut high) = (minima.reduce_min(), maxima.reduce_max());
    let mut low_count = count_at_least(simd, lists, low);
    if low_count < k {
        return None;
    }
    while low < high && low_count > k + k / 8 {
        let middle = (low + 1).midpoint(high);
        let count = count_at_least(simd, lists, middle);
        (low, low_count, high) = std::hint::select_unpredictable(
            count >= k,
            (middle, count, high),
            (low, low_count, middle - 1),
        );
    }
    Some(low)
}

#[inline(always)]
fn count_at_least<S: Simd>(simd: S, lists: [&[[i32; TILE_ROWS]]; 2], score: i32) -> usize {
    let (mut counts, limit) = (i32x16::splat(simd, 0), i32x16::splat(simd, score - 1));
    for list in lists {
        for values in list {
            counts = i32x16::from_slice(simd, values).simd_gt(limit).select(counts + 1, counts);
        }
    }
    counts.reduce_sum() as usize
}

/// Moves the `count` best of `candidates` to the front. A short list is also sorted, best first,
/// so that a collector inserts most rows at its end. Scores far below the best may be misordered.
#[inline(always)]
pub fn partition_by_score<S: Simd>(simd: S, candidates: &mut [ScoredRow], count: usize) {
    const INDEX_BITS: u32 = MAX_COUNTED_CANDIDATES.ilog2();
    let len = candidates.len();
    if len > MAX_COUNTED_CANDIDATES {
        if count < len {
            candidates.select_nth_unstable_by_key(count - 1, |row| Reverse(row.score));
        }
        if count <= MAX_COUNTED_CANDIDATES {
            candidates[..count].sort_unstable_by_key(|row| Reverse(row.score));
        }
        return;
    }
    let best_score = candidates.iter().map(|row| row.score).max().unwrap_or(0);
    let mut keys = [0; MAX_COUNTED_CANDIDATES];
    let mut unsorted = [ScoredRow::default(); MAX_COUNTED_CANDIDATES];
    for (index, &row) in candidates.iter().enumerate() {
        // The index makes the keys distinct, so that the ranks are a permutation.
        let difference = row.score.saturating_sub(best_score).max(i32::MIN >> (INDEX_BITS + 1));
        (keys[index], unsorted[index]) = ((difference << INDEX_BITS) - index as i32, row);
    }
    for (lanes, rows) in
        keys.as_chunks::<TILE_ROWS>().0.iter().zip(unsorted[..len].chunks(TILE_ROWS))
    {
        let ranks = count_greater(simd, &keys[..len], i32x16::from_slice(simd, lanes));
        for (&rank, &row) in ranks.as_slice().iter().zip(rows) {
            candidates[rank as usize] = row;
        }
    }
}
