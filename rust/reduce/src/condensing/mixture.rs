//! A Gaussian mixture with diagonal covariances, fitted by expectation-maximization (EM).
//!
//! Components are stored in groups of `N_LANES`, with one component in each SIMD lane. The loops
//! therefore vectorize across components, and each sum still has one fixed order.

use std::array::from_fn;

use ppcrs_core::simd::{self, f64x8, prelude::*};
use ppcrs_core::{Job, Result, Table};

const MIN_VARIANCE: f64 = 1e-9;
/// This is a constant so that the sums do not depend on the number of threads.
const ROWS_PER_TASK: usize = 128;
/// The number of rows that a task reads and processes at once.
const ROWS_PER_BLOCK: usize = 32;
const N_LANES: usize = 8;
/// The number of rows, or of features, whose sums an inner loop keeps in registers together.
const UNROLL_FACTOR: usize = 4;

/// One value for each component of a group.
type Lanes = [f64; N_LANES];

/// The parameters of a mixture. The features must be scaled to a range of 1, to which
/// `MIN_VARIANCE` is relative.
#[derive(Clone)]
pub struct GaussianMixture {
    n_features: usize,
    /// The mixing weight of each component.
    weights: Vec<f64>,
    /// Indexed by `group * n_features + feature`, as is `variances`.
    means: Vec<Lanes>,
    variances: Vec<Lanes>,
}

/// The sums over rows that the E-step computes. A deviation is measured from the current mean.
struct SufficientStats {
    /// The sum of the responsibilities, indexed by group.
    responsibility_sums: Vec<Lanes>,
    /// The sum of responsibility × deviation, indexed as [`GaussianMixture::means`].
    first_moments: Vec<Lanes>,
    /// The sum of responsibility × deviation², indexed as [`GaussianMixture::means`].
    second_moments: Vec<Lanes>,
}

impl SufficientStats {
    /// Adds `addend` element by element.
    fn merge(&mut self, addend: &Self) {
        for (totals, sums) in [
            (&mut self.responsibility_sums, &addend.responsibility_sums),
            (&mut self.first_moments, &addend.first_moments),
            (&mut self.second_moments, &addend.second_moments),
        ] {
            let pairs = totals.as_flattened_mut().iter_mut().zip(sums.as_flattened());
            pairs.for_each(|(total, sum)| *total += sum);
        }
    }
}

impl GaussianMixture {
    /// Creates a mixture with equal weights, and with `variance` in every feature. `draw_mean` is
    /// called for each feature of the first component, then for each of the second, and so on.
    pub fn new(
        n_components: usize,
        n_features: usize,
        variance: f64,
        mut draw_mean: impl FnMut() -> f64,
    ) -> Self {
        let mut means = vec![[0.0; N_LANES]; n_components.div_ceil(N_LANES) * n_features];
        for component in 0..n_components {
            for lanes in &mut means[component / N_LANES * n_features..][..n_features] {
                lanes[component % N_LANES] = draw_mean();
            }
        }
        let weights = vec![1.0 / n_components as f64; n_components];
        Self { n_features, weights, variances: vec![[variance; N_LANES]; means.len()], means }
    }

    /// Yields the mean vector of each component.
    pub fn iter_means(&self) -> impl Iterator<Item = impl Iterator<Item = f64>> {
        (0..self.weights.len()).map(|component| self.iter_component(component, &self.means))
    }

    /// Yields the value of `component` for each feature. `values` is `means` or `variances`.
    fn iter_component(&self, component: usize, values: &[Lanes]) -> impl Iterator<Item = f64> {
        let group = &values[component / N_LANES * self.n_features..][..self.n_features];
        group.iter().map(move |lanes| lanes[component % N_LANES])
    }

    fn n_groups(&self) -> usize {
        self.weights.len().div_ceil(N_LANES)
    }

    /// Returns the mixture after one EM step on the rows of `table`. A component whose total
    /// responsibility is zero keeps its mean and variance.
    pub fn run_em_step(&self, table: &dyn Table, job: &Job) -> Result<Self> {
        let (n_components, n_groups) = (self.weights.len(), self.n_groups());
        let mut log_coefficients = vec![[0.0; N_LANES]; n_groups];
        for (component, &weight) in self.weights.iter().enumerate() {
            log_coefficients.as_flattened_mut()[component] = self
                .iter_component(component, &self.variances)
                .fold(libm::log(weight), |sum, variance| sum - 0.5 * libm::log(variance));
        }
        let half_precisions: Vec<_> =
            self.variances.iter().map(|lanes| lanes.map(|variance| 0.5 / variance)).collect();

        let mut total_stats = self.make_zero_stats();
        let run_e_step = |(block, responsibilities): &mut (Vec<f64>, Vec<Lanes>), start: usize| {
            let (mut stats, end) =
                (self.make_zero_stats(), table.n_rows().min(start + ROWS_PER_TASK));
            for first_row in (start..end).step_by(ROWS_PER_BLOCK) {
                let n_rows = ROWS_PER_BLOCK.min(table.n_rows() - first_row);
                block.resize(n_rows * self.n_features, 0.0);
                responsibilities.resize(n_rows * n_groups, [0.0; N_LANES]);
                table.read_rows(first_row, block);
                simd::dispatch!(simd::get_level(), simd => {
                    self.compute_log_densities(
                        simd, block, &log_coefficients, &half_precisions, responsibilities,
                    );
                    for row_lanes in responsibilities.chunks_exact_mut(n_groups) {
                        let (scores, padding) =
                            row_lanes.as_flattened_mut().split_at_mut(n_components);
                        ppcrs_core::softmax(scores);
                        padding.fill(0.0);
                    }
                    self.accumulate_stats(simd, block, responsibilities, &mut stats);
                });
                job.checkpoint()?;
            }
            Ok(stats)
        };
        let task_starts = (0..table.n_rows()).step_by(ROWS_PER_TASK);
        job.for_each_in_order("fitting mixtures", task_starts, run_e_step, |stats| {
            total_stats.merge(&stats)
        })?;

        let SufficientStats { responsibility_sums, first_moments, second_moments } = total_stats;
        let mut updated_mixture = self.clone();
        for (component, &responsibility) in
            responsibility_sums.as_flattened()[..n_components].iter().enumerate()
        {
            updated_mixture.weights[component] = responsibility / table.n_rows() as f64;
            let (start, lane) = (component / N_LANES * self.n_features, component % N_LANES);
            for index in (start..start + self.n_features).filter(|_| responsibility > 0.0) {
                let shift = first_moments[index][lane] / responsibility;
                updated_mixture.means[index][lane] += shift;
                updated_mixture.variances[index][lane] =
                    (second_moments[index][lane] / responsibility - shift * shift)
                        .max(MIN_VARIANCE);
            }
        }
        Ok(updated_mixture)
    }

    fn make_zero_stats(&self) -> SufficientStats {
        let make_zeros = |len| vec![[0.0; N_LANES]; len];
        SufficientStats {
            responsibility_sums: make_zeros(self.n_groups()),
            first_moments: make_zeros(self.means.len()),
            second_moments: make_zeros(self.means.len()),
        }
    }

    /// Writes the weighted log density of each row of `block` under each component, up to a common
    /// constant, to `log_densities[row * n_groups + group]`.
    ///
    /// The value is `log_coefficients`, minus the sum over the features of the squared deviation
    /// times `half_precisions`.
    #[inline(always)]
    fn compute_log_densities<S: Simd>(
        &self,
        simd: S,
        block: &[f64],
        log_coefficients: &[Lanes],
        half_precisions: &[Lanes],
        log_densities: &mut [Lanes],
    ) {
        let (n_features, n_rows) = (self.n_features, block.len() / self.n_features);
        for (group, log_coefficient) in log_coefficients.iter().enumerate() {
            let means = &self.means[group * n_features..][..n_features];
            let half_precisions = &half_precisions[group * n_features..];
            for first_row in (0..n_rows).step_by(UNROLL_FACTOR) {
                // An incomplete set of rows repeats the last row. Its extra sums are not stored.
                let rows: [_; UNROLL_FACTOR] = from_fn(|offset| {
                    &block[(first_row + offset).min(n_rows - 1) * n_features..][..n_features]
                });
                let mut sums = [f64x8::from_slice(simd, log_coefficient); UNROLL_FACTOR];
                for (feature, (mean, half_precision)) in
                    means.iter().zip(half_precisions).enumerate()
                {
                    for (sum, row) in sums.iter_mut().zip(rows) {
                        let deviation =
                            f64x8::splat(simd, row[feature]) - f64x8::from_slice(simd, mean);
                        *sum -= deviation * deviation * f64x8::from_slice(simd, half_precision);
                    }
                }
                for (row, sum) in (first_row..n_rows).zip(sums) {
                    sum.store_slice(&mut log_densities[row * log_coefficients.len() + group]);
                }
            }
        }
    }

    /// Adds the rows of `block` to `stats`. `responsibilities` is indexed by
    /// `row * n_groups + group`.
    #[inline(always)]
    fn accumulate_stats<S: Simd>(
        &self,
        simd: S,
        block: &[f64],
        responsibilities: &[Lanes],
        stats: &mut SufficientStats,
    ) {
        let SufficientStats { responsibility_sums, first_moments, second_moments } = stats;
        let (n_features, n_groups) = (self.n_features, responsibility_sums.len());
        for (group, responsibility) in (0..n_groups).cycle().zip(responsibilities) {
            let sum = f64x8::from_slice(simd, &responsibility_sums[group])
                + f64x8::from_slice(simd, responsibility);
            sum.store_slice(&mut responsibility_sums[group]);
        }
        for group in 0..n_groups {
            for first_feature in (0..n_features).step_by(UNROLL_FACTOR) {
                // An incomplete set of features repeats the last one, and stores equal sums for it.
                let features: [_; UNROLL_FACTOR] =
                    from_fn(|offset| (first_feature + offset).min(n_features - 1));
                // Each feature has a register for its mean and for each of its two moments.
                let mut registers = [[f64x8::splat(simd, 0.0); 3]; UNROLL_FACTOR];
                for (feature_registers, feature) in registers.iter_mut().zip(features) {
                    let sources = [&self.means, &*first_moments, &*second_moments];
                    for (register, source) in feature_registers.iter_mut().zip(sources) {
                        *register = f64x8::from_slice(simd, &source[group * n_features + feature]);
                    }
                }
                for row in 0..responsibilities.len() / n_groups {
                    let responsibility =
                        f64x8::from_slice(simd, &responsibilities[row * n_groups + group]);
                    let values = &block[row * n_features..][..n_features];
                    for ([mean, first_moment, second_moment], feature) in
                        registers.iter_mut().zip(features)
                    {
                        let deviation = f64x8::splat(simd, values[feature]) - *mean;
                        let weighted_deviation = responsibility * deviation;
                        *first_moment += weighted_deviation;
                        *second_moment += weighted_deviation * deviation;
                    }
                }
                for ([_, first_moment, second_moment], feature) in
                    registers.into_iter().zip(features)
                {
                    first_moment.store_slice(&mut first_moments[group * n_features + feature]);
                    second_moment.store_slice(&mut second_moments[group * n_features + feature]);
                }
            }
        }
    }
}
