//! Fits the quantizer of each feature, so that skew, outliers and sentinel values such as -9999 do
//! not take the resolution from the typical values.

use ppcrs_core::{Error, Job, Result, Table, memory};

use crate::quantized::{N_LEVELS, Quantizer};

/// The *core* of a feature excludes one in this many of its distinct values at each end.
const CORE_TRIM_DIVISOR: usize = 20;
/// A value outside the core is an outlier if its gap to the other values is this many times their
/// range.
const MIN_OUTLIER_GAP: f64 = 4.0;
/// An outlier that occurs this often in the sample is a sentinel.
const MIN_SENTINEL_COUNT: usize = 3;
/// The margins of the clipped ranges that are tried, in multiples of the core's range.
const CLIPPING_MARGINS: [f64; 2] = [4.0, 0.5];
/// A quantizer is scored by the entropy of this many distinct values over this many bins.
const MAX_ENTROPY_VALUES: usize = 256;
const N_ENTROPY_BINS: usize = 32;
/// Logarithmic levels, and clipping other than of outliers, must each gain this many bits of entropy.
const COMPLEXITY_PENALTY: f32 = 0.6;
/// Clipping must also gain this many bits times the fraction of the rows that it merges with rows of
/// another value, up to the given limit.
const MERGING_PENALTY: f32 = 200.0;
const MAX_MERGING_PENALTY: f32 = 2.6;
/// Features share an offset as well as a scale if their union is at most this many times as wide
/// as the widest.
const MAX_SHARED_WIDTH_RATIO: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FeatureKind {
    /// Every row has this value, so the scale is arbitrary.
    Constant(f64),
    /// The values are 0 and 1.
    Indicator,
    /// `has_sentinel` is whether the first or the last level belongs to a frequent outlier.
    Numeric { has_sentinel: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct FeatureRange {
    pub kind: FeatureKind,
    pub quantizer: Quantizer,
    /// The smallest and the largest value in all rows. With a shared scale, outliers are excluded.
    pub extremes: [f64; 2],
}

/// Fits every feature of `table` to its values in `sample_rows` and its two extreme values. Without
/// `standardize`, all features have linear levels of one size.
pub fn fit_ranges(
    table: &dyn Table,
    sample_rows: &[u32],
    standardize: bool,
    job: &Job,
) -> Result<Vec<FeatureRange>> {
    let (n_features, column_len) = (table.n_columns(), sample_rows.len());
    let mut extremes = [vec![f64::MAX; n_features], vec![f64::MIN; n_features]];
    table.scan_blocks(0..table.n_rows(), job, |first_row, block| {
        let [minimums, maximums] = &mut extremes;
        for row in block.chunks_exact(n_features) {
            for ((min, max), &value) in minimums.iter_mut().zip(&mut *maximums).zip(row) {
                *min = if value < *min { value } else { *min };
                *max = if value > *max { value } else { *max };
            }
        }
        Error::check_finite(block, first_row, n_features)
    })?;
    let mut columns = memory::try_zeroed_vec::<f64>(n_features * column_len)?;
    for (index, &row) in sample_rows.iter().enumerate() {
        let outputs = columns[index..].iter_mut().step_by(column_len);
        outputs.zip(table.copy_row(row)).for_each(|(out, value)| *out = value);
    }
    let tasks = columns.chunks_exact_mut(column_len).enumerate();
    let fitted = job.map("fitting feature ranges", tasks, |(feature, sample)| {
        let values = FeatureValues::new(sample, extremes.each_ref().map(|values| values[feature]));
        Ok((standardize.then(|| values.fit_range()), values.get_shared_bounds()))
    })?;
    let (ranges, bounds): (Vec<_>, Vec<_>) = fitted.into_iter().unzip();
    Ok(ranges.into_iter().collect::<Option<_>>().unwrap_or_else(|| fit_shared_ranges(&bounds)))
}

/// Returns ranges of equal width that contain the given lower and upper `bounds`.
fn fit_shared_ranges(bounds: &[[f64; 2]]) -> Vec<FeatureRange> {
    let compute_radius = |&[low, high]: &[f64; 2]| high / 2.0 - low / 2.0;
    let max_radius = bounds.iter().map(compute_radius).fold(0.0, f64::max);
    let union = bounds.iter().fold(bounds[0], |a, b| [a[0].min(b[0]), a[1].max(b[1])]);
    let shares_offset = compute_radius(&union) <= MAX_SHARED_WIDTH_RATIO * max_radius;
    let fit_range = |&[low, high]: &[f64; 2]| FeatureRange {
        kind: FeatureKind::Numeric { has_sentinel: false },
        extremes: [low, high],
        quantizer: match shares_offset {
            true => build_centered_quantizer(union[0].midpoint(union[1]), compute_radius(&union)),
            false => build_centered_quantizer(low.midpoint(high), max_radius),
        },
    };
    bounds.iter().map(fit_range).collect()
}

/// Returns the linear quantizer of the values within `radius` of `center`. A radius of 0 means 1.
pub fn build_centered_quantizer(center: f64, radius: f64) -> Quantizer {
    // The radius must not vanish when it is added to `center`.
    let radius = (if radius > 0.0 { radius } else { 1.0 }).max(center.abs() * f64::EPSILON);
    Quantizer::from_range((center - radius).max(f64::MIN), (center + radius).min(f64::MAX), 0)
}

/// The distinct values of one feature.
struct FeatureValues<'a> {
    /// The values of the sampled rows, in increasing order.
    sample: &'a [f64],
    /// The values that are not outliers, in increasing order.
    inliers: Vec<f64>,
    /// The smallest and the largest value of the core.
    core: [f64; 2],
    extremes: [f64; 2],
    has_outlier: bool,
    has_sentinel: bool,
}

impl<'a> FeatureValues<'a> {
    fn new(sample: &'a mut [f64], [min, max]: [f64; 2]) -> Self {
        sample.sort_unstable_by(f64::total_cmp);
        let mut values = [&[min], &*sample, &[max]].concat();
        values.dedup();
        let n_trimmed = (values.len() / CORE_TRIM_DIVISOR).max(usize::from(values.len() > 3));
        let (mut first, mut last) = (n_trimmed, values.len() - 1 - n_trimmed);
        let core = [values[first], values[last]];
        loop {
            let max_gap = MIN_OUTLIER_GAP * (values[last] - values[first]);
            if first > 0 && values[first] - values[first - 1] <= max_gap {
                first -= 1;
            } else if values.get(last + 1).is_some_and(|next| next - values[last] <= max_gap) {
                last += 1;
            } else {
                break;
            }
        }
        let is_sentinel = |run: &[f64]| {
            run.len() >= MIN_SENTINEL_COUNT && !(values[first]..=values[last]).contains(&run[0])
        };
        let has_sentinel = sample.chunk_by(f64::eq).any(is_sentinel);
        Self {
            sample,
            inliers: values[first..=last].to_vec(),
            core,
            extremes: [min, max],
            has_outlier: last + 1 - first < values.len(),
            has_sentinel,
        }
    }

    /// Returns the range of the inliers, clipped to `margin` times the core's range around the core.
    fn get_bounds(&self, margin: f64) -> [f64; 2] {
        let [low, high] = self.core;
        let max_distance = margin * (high - low);
        // `max` and `min` ignore the NaN that an infinite margin gives for a constant.
        [
            self.inliers[0].max(low - max_distance),
            self.inliers[self.inliers.len() - 1].min(high + max_distance),
        ]
    }

    fn get_shared_bounds(&self) -> [f64; 2] {
        self.get_bounds(CLIPPING_MARGINS[0])
    }

    fn fit_range(&self) -> FeatureRange {
        let (kind, quantizer) = match self.inliers[..] {
            [value] => (FeatureKind::Constant(value), build_centered_quantizer(value, 0.0)),
            [0.0, 1.0] if !self.has_outlier => (FeatureKind::Indicator, Quantizer::INDICATOR),
            _ => {
                (FeatureKind::Numeric { has_sentinel: self.has_sentinel }, self.select_quantizer())
            }
        };
        FeatureRange { kind, quantizer, extremes: self.extremes }
    }

    /// Returns the quantizer that spreads the distinct values most evenly over its levels.
    fn select_quantizer(&self) -> Quantizer {
        let inlier_bounds = self.get_bounds(f64::INFINITY);
        let mut candidates = vec![inlier_bounds, self.extremes];
        candidates.dedup();
        let n_unclipped = candidates.len();
        let clipped = CLIPPING_MARGINS.map(|margin| self.get_bounds(margin));
        candidates.extend(clipped.into_iter().filter(|&bounds| bounds != inlier_bounds));
        let max_entropy = (self.inliers.len().min(N_ENTROPY_BINS) as f32).log2();
        let (mut best, mut best_score) = (Quantizer::INDICATOR, f32::MIN);
        for (index, bounds @ [low, high]) in candidates.into_iter().enumerate() {
            let merging_penalty =
                (MERGING_PENALTY * self.measure_merged_fraction(bounds)).min(MAX_MERGING_PENALTY);
            for log2_octaves in 0..=Quantizer::MAX_LOG2_OCTAVES {
                let n_penalties = u8::from(index >= n_unclipped) + u8::from(log2_octaves > 0);
                let penalty = merging_penalty + COMPLEXITY_PENALTY * f32::from(n_penalties);
                // Linear levels are the same in both directions.
                for &(start, end) in &[(low, high), (high, low)][..=usize::from(log2_octaves > 0)] {
                    if max_entropy - penalty <= best_score {
                        continue;
                    }
                    let quantizer = Quantizer::from_range(start, end, log2_octaves);
                    let score = self.compute_entropy(&quantizer) - penalty;
                    if score > best_score {
                        (best, best_score) = (quantizer, score);
                    }
                }
            }
        }
        best
    }

    /// Returns the fraction of the sample that is outside `bounds`, without the most frequent value
    /// on each side.
    fn measure_merged_fraction(&self, [low, high]: [f64; 2]) -> f32 {
        let below = &self.sample[..self.sample.partition_point(|&value| value < low)];
        let above = &self.sample[self.sample.partition_point(|&value| value <= high)..];
        let count_merged =
            |side: &[f64]| side.len() - side.chunk_by(f64::eq).map(<[f64]>::len).max().unwrap_or(0);
        (count_merged(below) + count_merged(above)) as f32 / self.sample.len() as f32
    }

    fn compute_entropy(&self, quantizer: &Quantizer) -> f32 {
        let mut counts = [0.0f32; N_ENTROPY_BINS];
        for &value in self.inliers.iter().step_by(self.inliers.len().div_ceil(MAX_ENTROPY_VALUES)) {
            counts[usize::from(quantizer.compute_level(value)) * N_ENTROPY_BINS / N_LEVELS] += 1.0;
        }
        let total: f32 = counts.iter().sum();
        let terms = counts.iter().filter(|&&count| count > 1.0).map(|count| count * count.log2());
        total.log2() - terms.sum::<f32>() / total
    }
}
