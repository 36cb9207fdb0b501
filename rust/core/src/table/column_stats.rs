//! The range, mean and standard deviation of each column of a table.

use crate::{Error, Job, Result, Table, check_training_shape};

/// The statistics of one column. Its sums run in row order, as numpy's do on a C-ordered array.
#[derive(Clone, Copy, Debug)]
pub struct ColumnStats {
    pub min: f64,
    pub max: f64,
    /// A power of two that brings the column's largest magnitude near 1, so that no sum overflows
    /// or underflows. Multiplying by a power of two does not change any rounding.
    scale: f64,
    /// The mean of the column multiplied by `scale`.
    scaled_mean: f64,
    /// The population standard deviation of the column multiplied by `scale`.
    scaled_std_dev: f64,
}

impl ColumnStats {
    /// Returns the statistics of each column of `table`, in three passes. Fails if `table` is
    /// empty, is too large or has a non-finite value.
    pub fn from_table(table: &dyn Table, job: &Job) -> Result<Vec<Self>> {
        check_training_shape(table)?;
        let (n_rows, n_columns) = (table.n_rows(), table.n_columns());
        job.begin_stage("measuring columns", 3 * n_rows);
        let for_each_row = |visit: &mut dyn FnMut(&[f64])| {
            table.scan_blocks(0..n_rows, job, |first_row, block| {
                Error::check_finite(block, first_row, n_columns)?;
                block.chunks_exact(n_columns).for_each(&mut *visit);
                job.advance_progress(block.len() / n_columns)
            })
        };

        let (mut minima, mut maxima) = (vec![f64::MAX; n_columns], vec![f64::MIN; n_columns]);
        for_each_row(&mut |row| {
            for ((min, max), &value) in minima.iter_mut().zip(&mut maxima).zip(row) {
                *min = if value < *min { value } else { *min };
                *max = if value > *max { value } else { *max };
            }
        })?;
        let ranges = minima.iter().zip(&maxima);
        let scales: Vec<_> =
            ranges.map(|(min, max)| compute_power_of_two_scale(max.max(-min))).collect();

        let mut means = vec![0.0; n_columns];
        for_each_row(&mut |row| {
            for ((sum, scale), value) in means.iter_mut().zip(&scales).zip(row) {
                *sum += value * scale;
            }
        })?;
        means.iter_mut().for_each(|sum| *sum /= n_rows as f64);

        let mut sums_of_squares = vec![0.0; n_columns];
        for_each_row(&mut |row| {
            for (((sum, scale), mean), value) in
                sums_of_squares.iter_mut().zip(&scales).zip(&means).zip(row)
            {
                let difference = value * scale - mean;
                *sum += difference * difference;
            }
        })?;

        let make_stats = |column: usize| {
            let (min, max) = (minima[column], maxima[column]);
            if min == max {
                // The computed mean of a constant column may differ from the constant by rounding,
                // so the constant is used. Standardizing the column only centers it.
                return Self { min, max, scale: 1.0, scaled_mean: min, scaled_std_dev: 1.0 };
            }
            let scaled_std_dev = (sums_of_squares[column] / n_rows as f64).sqrt();
            Self { min, max, scale: scales[column], scaled_mean: means[column], scaled_std_dev }
        };
        Ok((0..n_columns).map(make_stats).collect())
    }

    pub fn mean(&self) -> f64 {
        self.scaled_mean / self.scale
    }

    /// Returns the population standard deviation, or 1 for a constant column. It is never zero.
    pub fn std_dev(&self) -> f64 {
        (self.scaled_std_dev / self.scale).max(f64::MIN_POSITIVE)
    }

    /// Returns the z-score of `value`. It is non-decreasing in `value`, even after rounding.
    pub fn standardize(&self, value: f64) -> f64 {
        (value * self.scale - self.scaled_mean) / self.scaled_std_dev
    }

    /// Returns the smallest value for which [`Self::standardize`] is at least `z_score`, or infinity
    /// if there is none. It bisects the ordered set of all floats, so the result is exact.
    pub fn find_threshold(&self, z_score: f64) -> f64 {
        // Flipping the magnitude bits of a negative float gives an integer key that sorts as the
        // floats do. The map is its own inverse.
        let flip_if_negative = |bits: i64| bits ^ ((bits >> 63) & i64::MAX);
        let from_key = |key: i64| f64::from_bits(flip_if_negative(key) as u64);
        let to_key = |value: f64| flip_if_negative(value.to_bits() as i64);
        let (mut low, mut high) = (to_key(f64::NEG_INFINITY), to_key(f64::INFINITY));
        while low + 1 < high {
            let middle = low.midpoint(high);
            if self.standardize(from_key(middle)) >= z_score {
                high = middle;
            } else {
                low = middle;
            }
        }
        from_key(high)
    }
}

/// Returns the power of two that scales `magnitude` into `[1, 2)`. For a zero, subnormal or very
/// large `magnitude`, the exponent is clamped so that the result is a normal number.
pub fn compute_power_of_two_scale(magnitude: f64) -> f64 {
    let biased_exponent = (magnitude.abs().to_bits() >> 52).clamp(1, 2045);
    f64::from_bits((2046 - biased_exponent) << 52)
}
