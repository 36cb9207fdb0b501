//! Uniform scalar quantization of rows and queries, with a lower bound on their distances.
//!
//! All features have the same step size, so distances are only scaled. A value outside
//! the range of its feature's codes is clipped, which never increases a distance. The clipped value
//! is then rounded. By the triangle inequality, in units of steps,
//!
//! ```text
//! distance(x, q) >= distance(codes of x, codes of q) - error(x) - error(q)
//! ```
//!
//! where `error` is the norm of the rounding alone, without the clipping. An outlier
//! therefore loosens only the bounds on its own distances.

use ppcrs_core::{Metric, RowStore, StorageType, Table, select_median, simd};

/// The limits on the number of rows from which the typical range of the features is estimated.
const MIN_SAMPLE_ROWS: usize = 96;
const MAX_SAMPLE_ROWS: usize = 1024;
/// The percentile of the sampled rows' distances from the median that defines the typical range.
const INLIER_PERCENTILE: usize = 97;
const INLIER_RADIUS_FACTOR: f64 = 1.15;
/// 2^52. Adding it to a value from 0 to 255 rounds that value to an integer, which is then the low
/// byte of the sum's bits.
const ROUNDING_BIAS: f64 = 4503599627370496.0;

/// Maps a value to the code `round(clamp((value - origin) * steps_per_unit, 0, max_code))`.
#[derive(Clone, Debug)]
pub struct ScalarQuantizer {
    /// For each feature, the value that the code 0 represents.
    origins: Vec<f64>,
    pub steps_per_unit: f64,
    pub max_code: u8,
    /// Whether the codes represent all rows of the fitted table exactly.
    pub has_exact_codes: bool,
    /// The norm of the errors: Euclidean or Manhattan.
    metric: Metric,
}

impl ScalarQuantizer {
    /// Fits the quantizer to `rows`. Returns `None` if the codes would span less than 1e-100 or at
    /// least 1e100, where underflow or overflow could invalidate the bound.
    pub fn new(rows: &RowStore, metric: Metric, max_code: u8) -> Option<Self> {
        if let StorageType::U8 { offset, max_code: range } = rows.storage_type()
            && range <= max_code
        {
            // The step is a power of two of at most 1, so every stored integer has an exact code.
            // The remaining codes represent query values between and around those integers.
            let half_span = u16::from(max_code).next_power_of_two() / 2;
            let steps_per_unit =
                f64::from((half_span / u16::from(range).next_power_of_two()).max(1));
            let margin = ((f64::from(max_code) / steps_per_unit - f64::from(range)) / 2.0).floor();
            let origins = vec![offset - margin; rows.n_columns()];
            return Some(Self { origins, steps_per_unit, max_code, has_exact_codes: true, metric });
        }
        let (typical_ranges, full_ranges) = (estimate_typical_ranges(rows), rows.compute_ranges());
        let find_max_span =
            |ranges: &[(f64, f64)]| ranges.iter().map(|(low, high)| high - low).fold(0.0, f64::max);
        let (typical_span, full_span) =
            (find_max_span(&typical_ranges) * 1.1, find_max_span(&full_ranges));
        // A step that is up to 1.3 times as large is accepted if it avoids clipping any row.
        let span = if full_span == 0.0 {
            1.0
        } else if full_span < 1.3 * typical_span || typical_span == 0.0 {
            full_span
        } else {
            typical_span
        };
        // The codes are centered on a feature's full range if it fits. Otherwise they are centered
        // on its typical range, and shifted to lie within the full range.
        let choose_origin =
            |(&(low, high), &(min, max)): (&(f64, f64), &(f64, f64))| match max - min <= span {
                true => min.midpoint(max) - span / 2.0,
                false => (low.midpoint(high) - span / 2.0).min(max - span).max(min),
            };
        let origins = typical_ranges.iter().zip(&full_ranges).map(choose_origin).collect();
        let steps_per_unit = f64::from(max_code) / span;
        let quantizer = Self { origins, steps_per_unit, max_code, has_exact_codes: false, metric };
        (1e-100..1e100).contains(&span).then_some(quantizer)
    }

    pub fn n_features(&self) -> usize {
        self.origins.len()
    }

    /// Fills `codes` from the rows of `table` that start at `first_row`. Returns the largest norm
    /// of a row's rounding errors, in steps.
    pub fn encode_range(&self, table: &RowStore, first_row: usize, codes: &mut [u8]) -> f64 {
        const VALUES_PER_BLOCK: usize = 1024;
        let block_rows = VALUES_PER_BLOCK.div_ceil(self.n_features());
        let (mut values, mut errors, mut max_error) = (Vec::new(), Vec::new(), 0.0f64);
        for (block, codes) in codes.chunks_mut(block_rows * self.n_features()).enumerate() {
            values.resize(codes.len(), 0.0);
            table.read_rows(first_row + block * block_rows, &mut values);
            self.encode_rows(&values, codes, &mut errors, |error| max_error = max_error.max(error));
        }
        max_error
    }

    /// Writes the `codes` of the row-major `rows`, and calls `add_error` with the norm of each
    /// row's rounding errors, in steps. `errors` is scratch space.
    pub fn encode_rows(
        &self,
        rows: &[f64],
        codes: &mut [u8],
        errors: &mut Vec<f64>,
        mut add_error: impl FnMut(f64),
    ) {
        let n_features = self.n_features();
        errors.clear();
        errors.resize(n_features.next_multiple_of(8), 0.0);
        simd::dispatch!(simd::get_level(), _ => {
            for (row, codes) in rows.chunks_exact(n_features).zip(codes.chunks_exact_mut(n_features)) {
                self.encode_row(row, codes, errors);
                add_error(match self.metric {
                    Metric::Euclidean => sum_terms(errors, |error| error * error).sqrt(),
                    _ => sum_terms(errors, f64::abs),
                });
            }
        });
    }

    #[inline(always)]
    fn encode_row(&self, row: &[f64], codes: &mut [u8], errors: &mut [f64]) {
        let max_code = f64::from(self.max_code);
        for ((code, error), steps) in codes.iter_mut().zip(errors).zip(self.convert_to_steps(row)) {
            let raised = if steps > 0.0 { steps } else { 0.0 };
            let clipped = if raised < max_code { raised } else { max_code };
            let biased = clipped + ROUNDING_BIAS;
            (*code, *error) = (biased.to_bits() as u8, clipped - (biased - ROUNDING_BIAS));
        }
    }

    /// Yields the codes that `row` would have without clipping and rounding.
    #[inline(always)]
    pub fn convert_to_steps(&self, row: &[f64]) -> impl Iterator<Item = f64> {
        row.iter().zip(&self.origins).map(|(value, origin)| (value - origin) * self.steps_per_unit)
    }

    /// Returns `(feature, excess)` for each feature in which `row` is clipped by at least one step.
    /// The excess is in steps, positive above the codes' range, and truncated toward zero so that
    /// it is never an overestimate.
    pub fn find_clipped_features(&self, row: &[f64]) -> Vec<(usize, i16)> {
        let excesses = self
            .convert_to_steps(row)
            .map(|steps| (steps - steps.clamp(0.0, self.max_code.into())) as i16);
        excesses.enumerate().filter(|&(_, excess)| excess != 0).collect()
    }

    /// Whether `codes` decode to exactly `row`.
    pub fn is_lossless(&self, row: &[f64], codes: &[u8]) -> bool {
        row.iter().zip(codes).enumerate().fold(true, |all_equal, (feature, (&value, &code))| {
            all_equal & (self.decode(feature, code) == value)
        })
    }

    /// Returns the value that `code` represents in `feature`.
    #[inline(always)]
    pub fn decode(&self, feature: usize, code: u8) -> f64 {
        self.origins[feature] + f64::from(code) * self.steps_per_unit.recip()
    }
}

/// Sums `compute_term` of `values`, whose length is a multiple of 8, in eight lanes.
#[inline(always)]
fn sum_terms(values: &[f64], compute_term: impl Fn(f64) -> f64) -> f64 {
    let mut sums = [0.0; 8];
    for values in values.as_chunks::<8>().0 {
        (0..8).for_each(|lane| sums[lane] += compute_term(values[lane]));
    }
    let halves: [f64; 4] = std::array::from_fn(|lane| sums[lane] + sums[lane + 4]);
    (halves[0] + halves[2]) + (halves[1] + halves[3])
}

/// The statistics of one feature in a sample of the rows.
struct FeatureStats {
    min: f64,
    median: f64,
    max: f64,
}

/// Returns each feature's `(low, high)` range in an evenly spaced sample, without outliers.
///
/// The range is limited to a radius around the feature's median: a multiple of the
/// [`INLIER_PERCENTILE`] of the sampled rows' Chebyshev distances from the medians. It is not
/// limited if that radius is 0.
fn estimate_typical_ranges(rows: &RowStore) -> Vec<(f64, f64)> {
    let (n_rows, n_features) = (rows.n_rows(), rows.n_columns());
    let n_sampled = MIN_SAMPLE_ROWS.max(n_rows / 256).min(n_rows).min(MAX_SAMPLE_ROWS);
    let sample: Vec<_> = (0..n_sampled).map(|index| (index * n_rows / n_sampled) as u32).collect();
    let (mut distances, mut values) = (vec![0.0f64; n_sampled], Vec::new());
    let stats: Vec<_> = (0..n_features)
        .map(|feature| {
            values.clear();
            rows.for_each_value(feature, sample.iter().copied(), |_, value| values.push(value));
            let median = select_median(&mut values.clone());
            distances
                .iter_mut()
                .zip(&values)
                .for_each(|(distance, value)| *distance = distance.max((value - median).abs()));
            let (min, max) = values
                .iter()
                .fold((median, median), |(min, max), &value| (min.min(value), max.max(value)));
            FeatureStats { min, median, max }
        })
        .collect();
    let radius = INLIER_RADIUS_FACTOR
        * *distances.select_nth_unstable_by(n_sampled * INLIER_PERCENTILE / 100, f64::total_cmp).1;
    let radius = if radius > 0.0 { radius } else { f64::MAX };
    stats
        .into_iter()
        .map(|FeatureStats { min, median, max }| {
            (min.max(median - radius), max.min(median + radius))
        })
        .collect()
}
