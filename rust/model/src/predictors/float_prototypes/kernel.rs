//! Per-class sums of the kernel weights `2^(-gamma * |query - prototype|^2)`, in `f32`.
//!
//! Scores are exact and the floating-point operations have a fixed order, so the result is
//! identical on every machine.

use std::ops::Add;

use ppcrs_core::simd::{Simd, f32x16, i32x16, prelude::*};
use ppcrs_core::{I32Lanes, PrototypeScorer, TILE_ROWS, approx_exp2};

use super::Prototypes;

/// Sets `class_scores[c][lane]` to the sum of the kernel weights of class `c` for the query in
/// `lane`, relative to the weight of that query's nearest prototype. If `is_single_row`, it computes
/// only lane 0, with a bit-identical result.
#[inline(always)]
pub fn compute_class_scores<S: Simd>(
    simd: S,
    (scorer, Prototypes { counts_per_class, gamma, .. }): (&PrototypeScorer, &Prototypes),
    queries: &[I32Lanes],
    is_single_row: bool,
    scores: &mut Vec<I32Lanes>,
    class_scores: &mut [[f32; TILE_ROWS]],
) {
    let classes = counts_per_class.iter().zip(class_scores);
    if is_single_row {
        let max_score = scorer.multiply_single(queries, scores).load(simd);
        let mut kernel_weights = vec![[0.0; TILE_ROWS]; scores.len()];
        for (score, out) in scores.iter().zip(&mut kernel_weights) {
            compute_kernel_weights(simd, score, max_score, *gamma).store_slice(out);
        }
        let mut remaining = kernel_weights.as_flattened();
        for (&count, out) in classes {
            let weights = remaining.split_off(..count).unwrap_or_default();
            out[0] = sum_unrolled(0.0, weights, |&weight| weight);
        }
        return;
    }
    let max_score = scorer.multiply_tile(queries, scores).load(simd);
    let mut remaining = &scores[..];
    for (&count, out) in classes {
        sum_unrolled(
            f32x16::splat(simd, 0.0),
            remaining.split_off(..count).unwrap_or_default(),
            #[inline(always)]
            |score| compute_kernel_weights(simd, score, max_score, *gamma),
        )
        .store_slice(out);
    }
}

/// Adds `compute_term(item)` to `sum` for each of `items`. It evaluates four terms per iteration,
/// because each is a long dependency chain, and independent chains overlap in the processor.
#[inline(always)]
fn sum_unrolled<T, V: Add<Output = V>>(
    mut sum: V,
    items: &[T],
    compute_term: impl Fn(&T) -> V,
) -> V {
    let (chunks, remainder) = items.as_chunks::<4>();
    for [a, b, c, d] in chunks {
        sum = sum + ((compute_term(a) + compute_term(b)) + (compute_term(c) + compute_term(d)));
    }
    for item in remainder {
        sum = sum + compute_term(item);
    }
    sum
}

/// Returns `2^(gamma * (score - max_score))` in each lane.
#[inline(always)]
fn compute_kernel_weights<S: Simd>(
    simd: S,
    score: &I32Lanes,
    max_score: i32x16<S>,
    gamma: f32,
) -> f32x16<S> {
    approx_exp2(simd, (score.load(simd) - max_score).to_float(), gamma)
}
