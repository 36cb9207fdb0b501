//! Softmax and exponential functions that give bit-identical results on every machine.

use fearless_simd::{f32x16, i32x16, prelude::*};

use super::F64_ROUNDING_BIAS;

/// Converts the logits in `values` to probabilities, in place. At least one logit must be finite,
/// and none may be positive infinity or NaN.
#[inline(always)]
pub fn softmax(values: &mut [f64]) {
    let max = |a: f64, b: f64| if b > a { b } else { a };
    let max_logit = fold_in_lanes(values, f64::MIN, max);
    for value in &mut *values {
        *value = exp_nonpositive(*value - max_logit);
    }
    let scale = 1.0 / fold_in_lanes(values, 0.0, |a, b| a + b);
    for value in values {
        *value *= scale;
    }
}

/// Reduces `values` with `combine`, whose identity element is `identity`. It always uses eight
/// accumulators, so the order of operations does not depend on the machine's SIMD width.
#[inline(always)]
fn fold_in_lanes(values: &[f64], identity: f64, combine: impl Fn(f64, f64) -> f64) -> f64 {
    let (chunks, remainder) = values.as_chunks::<8>();
    let (mut lanes, mut total) = ([identity; 8], identity);
    for chunk in chunks {
        for lane in 0..8 {
            lanes[lane] = combine(lanes[lane], chunk[lane]);
        }
    }
    for &value in lanes.iter().chain(remainder) {
        total = combine(total, value);
    }
    total
}

/// Returns `exp(x)` for `x <= 0`, to within two ulps. The platform's `exp` is not used, because it
/// differs between machines and does not vectorize.
///
/// It writes `x = exponent * ln 2 + remainder`, and evaluates a Taylor series at `remainder`.
#[inline(always)]
fn exp_nonpositive(x: f64) -> f64 {
    /// The result is 0 below this, so that later products do not become subnormal, which is slow.
    const MIN_ARGUMENT: f64 = -600.0;
    /// ln 2 as a sum of two parts. The first has 32 significant bits, so it multiplies exactly.
    const LN_2: [f64; 2] = [0.6931471803691238, 1.9082149292705877e-10];
    const TAYLOR_COEFFICIENTS: [f64; 14] = {
        let (mut coefficients, mut degree) = ([1.0; 14], 1);
        while degree < 14 {
            coefficients[degree] = coefficients[degree - 1] / degree as f64;
            degree += 1;
        }
        coefficients
    };
    let biased = x * std::f64::consts::LOG2_E + F64_ROUNDING_BIAS;
    let exponent = biased - F64_ROUNDING_BIAS;
    let remainder = x - exponent * LN_2[0] - exponent * LN_2[1];
    let mut polynomial = TAYLOR_COEFFICIENTS[13];
    for degree in (0..13).rev() {
        polynomial = polynomial * remainder + TAYLOR_COEFFICIENTS[degree];
    }
    let power_of_two = f64::from_bits(biased.to_bits().wrapping_add(1023) << 52);
    if x < MIN_ARGUMENT { 0.0 } else { polynomial * power_of_two }
}

/// Returns `2^(scale * x)` in each lane, for `x <= 0 < scale`, with a relative error of at most 1
/// in 5,000. An exponent below -60 is clamped to -60.
///
/// Each fused multiply-add rounds once on every machine, by software emulation if necessary.
#[inline(always)]
pub fn approx_exp2<S: Simd>(simd: S, x: f32x16<S>, scale: f32) -> f32x16<S> {
    /// 2^23 + 2^22, the `f32` counterpart of [`F64_ROUNDING_BIAS`].
    const ROUNDING_BIAS: f32 = 12582912.0;
    const MIN_EXPONENT: f32 = -60.0;
    let x = x.max(f32x16::splat(simd, MIN_EXPONENT / scale));
    let biased = x.mul_add_precise(scale, ROUNDING_BIAS);
    let remainder = x.mul_add_precise(scale, f32x16::splat(simd, ROUNDING_BIAS) - biased);
    // A cubic approximates `2^remainder` on [-0.5, 0.5]. The integer part of the exponent, in the
    // low bits of `biased`, is then added to the exponent field of the result.
    let polynomial = remainder
        .mul_add_precise(0.055_008_93, 0.242_210_96)
        .mul_add_precise(remainder, 0.693_282_9)
        .mul_add_precise(remainder, 1.0);
    (polynomial.bitcast::<i32x16<S>>() + (biased.bitcast::<i32x16<S>>() << 23)).bitcast()
}
