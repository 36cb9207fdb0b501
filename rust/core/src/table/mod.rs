//! Read access to a caller's table, independent of its element type and strides.

mod affine;
mod column_stats;
mod duplicates;

pub use affine::{Affine, Operation};
pub use column_stats::{ColumnStats, compute_power_of_two_scale};
pub use duplicates::find_first_duplicates;

use std::ops::Range;

use ndarray::{ArrayView2, Axis};

use crate::{Error, Job, Metric, Result, memory, simd};

pub const MAX_ROWS: usize = i32::MAX as usize;
pub const MAX_FEATURES: usize = 1 << 16;

/// The number of values that a scan converts at a time. A block of this size fits in the L1 cache.
const VALUES_PER_BLOCK: usize = 2048;
const BLOCKS_PER_CHECKPOINT: usize = 64;
/// A pass over this many values is long enough to amortize the overhead of a task.
const VALUES_PER_TASK: usize = 1 << 16;
/// Squared distances outside these bounds are too close to underflow or overflow.
const MIN_SQUARED_DISTANCE: f64 = 1e-290;
const MAX_SQUARED_DISTANCE: f64 = 1e290;

/// A two-dimensional table of numbers that can be read as rows of `f64`.
pub trait Table: Sync {
    fn n_rows(&self) -> usize;

    fn n_columns(&self) -> usize;

    /// Fills `out` with consecutive rows in row-major order, starting at `first_row`. The length of
    /// `out` is a multiple of [`Self::n_columns`].
    fn read_rows(&self, first_row: usize, out: &mut [f64]);
}

impl dyn Table + '_ {
    /// Reads `rows` in order, in small row-major blocks, and calls `visit(first_row, block)` on
    /// each. It calls [`Job::checkpoint`] periodically.
    #[inline(always)]
    pub fn scan_blocks(
        &self,
        rows: Range<usize>,
        job: &Job,
        mut visit: impl FnMut(usize, &[f64]) -> Result<()>,
    ) -> Result<()> {
        let n_columns = self.n_columns();
        let rows_per_block = (VALUES_PER_BLOCK / n_columns).clamp(1, rows.len().max(1));
        let mut buffer = vec![0.0; rows_per_block * n_columns];
        for (block_index, first_row) in rows.clone().step_by(rows_per_block).enumerate() {
            let block = &mut buffer[..rows_per_block.min(rows.end - first_row) * n_columns];
            self.read_rows(first_row, block);
            visit(first_row, block)?;
            if block_index % BLOCKS_PER_CHECKPOINT == BLOCKS_PER_CHECKPOINT - 1 {
                job.checkpoint()?;
            }
        }
        Ok(())
    }

    /// Returns all values in row-major order.
    pub fn to_vec(&self, job: &Job) -> Result<Vec<f64>> {
        let mut values = memory::try_with_capacity(self.n_rows().saturating_mul(self.n_columns()))?;
        self.scan_blocks(0..self.n_rows(), job, |_, block| {
            values.extend_from_slice(block);
            Ok(())
        })?;
        Ok(values)
    }

    /// Returns [`Error::InvalidValue`] for the first value that is NaN or infinite.
    pub fn check_finite(&self, job: &Job) -> Result<()> {
        let (n_rows, rows_per_task) = (self.n_rows(), self.rows_per_task());
        job.for_each("checking values", (0..n_rows).step_by(rows_per_task), |(), start| {
            self.scan_blocks(start..n_rows.min(start + rows_per_task), job, |first_row, block| {
                simd::dispatch!(simd::get_level(), _ => {
                    Error::check_finite(block, first_row, self.n_columns())
                })
            })
        })
    }

    /// Rejects a table whose scale makes squared distances underflow or overflow, and so all tie.
    ///
    /// The table passes as soon as one pair of consecutive, distinct rows is a safe distance apart,
    /// so outliers do not cause a rejection. It also passes if all rows are equal.
    pub fn check_scale(&self, job: &Job) -> Result<()> {
        let (mut previous, mut current, mut reason) = (self.copy_row(0), self.copy_row(0), None);
        for row in 1..self.n_rows() {
            self.read_rows(row, &mut current);
            if current != previous {
                reason = match Metric::Euclidean.reduced_distance(&current, &previous) {
                    ..MIN_SQUARED_DISTANCE => {
                        Some("under 1e-145 apart, so distances would underflow")
                    }
                    MAX_SQUARED_DISTANCE.. => Some("over 1e145 apart, so distances would overflow"),
                    _ => return Ok(()),
                };
            }
            std::mem::swap(&mut previous, &mut current);
            if row % self.rows_per_task() == 0 {
                job.checkpoint()?;
            }
        }
        reason.map_or(Ok(()), |reason| {
            Err(Error::Invalid(format!("the rows of X are {reason}: standardize the features")))
        })
    }

    /// Returns the mean of each column. The sums run in row order, so the result is deterministic.
    pub fn compute_mean(&self, job: &Job) -> Result<Vec<f64>> {
        let mut sums = vec![0.0; self.n_columns()];
        self.scan_blocks(0..self.n_rows(), job, |_, block| {
            for row in block.chunks_exact(sums.len()) {
                sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
            }
            Ok(())
        })?;
        Ok(sums.into_iter().map(|sum| sum / self.n_rows() as f64).collect())
    }

    /// Returns the values of `row` in a new vector.
    pub fn copy_row(&self, row: u32) -> Vec<f64> {
        let mut values = vec![0.0; self.n_columns()];
        self.read_rows(row as usize, &mut values);
        values
    }

    /// Returns a number of rows for which a single pass amortizes the overhead of a task.
    pub fn rows_per_task(&self) -> usize {
        VALUES_PER_TASK.div_ceil(self.n_columns())
    }

    /// Fails unless `n_labels` equals the number of rows.
    pub fn check_label_count(&self, n_labels: usize) -> Result<()> {
        match self.n_rows() {
            n_rows if n_rows == n_labels => Ok(()),
            n_rows => {
                Err(Error::Invalid(format!("X has {n_rows} rows, but y has {n_labels} labels")))
            }
        }
    }

    /// Fails unless the table has `expected` columns.
    pub fn check_feature_count(&self, expected: usize) -> Result<()> {
        let actual = self.n_columns();
        if actual == expected {
            Ok(())
        } else {
            Err(Error::FeatureCountMismatch { expected, actual })
        }
    }
}

/// A view of a table in which row `i` is row `row_indices[i]` of the underlying table.
pub struct RowSubset<'a> {
    table: &'a dyn Table,
    row_indices: &'a [u32],
}

impl<'a> RowSubset<'a> {
    #[inline]
    pub fn new(table: &'a dyn Table, row_indices: &'a [u32]) -> Self {
        Self { table, row_indices }
    }
}

impl Table for RowSubset<'_> {
    fn n_rows(&self) -> usize {
        self.row_indices.len()
    }

    fn n_columns(&self) -> usize {
        self.table.n_columns()
    }

    fn read_rows(&self, first_row: usize, out: &mut [f64]) {
        let out_rows = out.chunks_exact_mut(self.n_columns());
        for (out, &row) in out_rows.zip(&self.row_indices[first_row..]) {
            self.table.read_rows(row as usize, out);
        }
    }
}

/// An element type of an array that can be read as a [`Table`].
pub trait Real: Copy + Sync {
    fn to_f64(self) -> f64;
}

macro_rules! impl_real {
    ($($real:ty),*) => {$(
        impl Real for $real {
            #[inline(always)]
            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    )*};
}
impl_real!(f64, f32, u8, u16, u32, u64, i8, i16, i32, i64);

impl<T: Real> Table for ArrayView2<'_, T> {
    fn n_rows(&self) -> usize {
        self.nrows()
    }

    fn n_columns(&self) -> usize {
        self.ncols()
    }

    fn read_rows(&self, first_row: usize, out: &mut [f64]) {
        let n_columns = self.ncols();
        if let Some(values) = self.as_slice() {
            let values = &values[first_row * n_columns..];
            return simd::dispatch!(simd::get_level(), _ => {
                out.iter_mut().zip(values).for_each(|(out, &value)| *out = value.to_f64())
            });
        }
        let rows = self.slice_axis(Axis(0), (first_row..first_row + out.len() / n_columns).into());
        for (out, row) in out.chunks_exact_mut(n_columns).zip(rows.rows()) {
            out.iter_mut().zip(row).for_each(|(out, &value)| *out = value.to_f64());
        }
    }
}

/// Fails if `table` is empty, or exceeds [`MAX_ROWS`] or [`MAX_FEATURES`].
pub fn check_training_shape(table: &dyn Table) -> Result<()> {
    let (n_rows, n_features) = (table.n_rows(), table.n_columns());
    if n_rows == 0 || n_features == 0 {
        return Err(Error::Invalid(format!("X is empty: {n_rows} rows and {n_features} features")));
    }
    Error::check_limit("rows", n_rows, MAX_ROWS)?;
    Error::check_limit("features", n_features, MAX_FEATURES)
}
