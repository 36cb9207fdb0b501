//! The byte codes of a table in row-major order.

use ppcrs_core::simd::{self, i16x32, i32x16, prelude::*};
use ppcrs_core::{Job, Result, RowStore, Table, memory};

use crate::brute::ScalarQuantizer;

#[derive(Debug)]
pub struct CodeRows {
    pub quantizer: ScalarQuantizer,
    codes: Vec<u8>,
    /// The maximum Euclidean quantization error of any row, in steps.
    pub max_row_error: f64,
}

impl CodeRows {
    /// Encodes `rows` with the Euclidean `quantizer`.
    pub fn new(rows: &RowStore, quantizer: ScalarQuantizer, job: &Job) -> Result<Self> {
        let (n_features, rows_per_task) = (rows.n_columns(), <dyn Table>::rows_per_task(rows));
        let mut codes = memory::try_zeroed_vec(rows.n_rows() * n_features)?;
        let tasks = codes.chunks_mut(rows_per_task * n_features).enumerate();
        let errors = job.map("encoding rows", tasks, |(task, codes)| {
            Ok(quantizer.encode_range(rows, task * rows_per_task, codes))
        })?;
        Ok(Self { quantizer, codes, max_row_error: errors.into_iter().fold(0.0, f64::max) })
    }

    pub fn n_features(&self) -> usize {
        self.quantizer.n_features()
    }

    pub fn n_rows(&self) -> usize {
        self.codes.len() / self.n_features()
    }

    /// The codes of all rows.
    pub fn codes(&self) -> &[u8] {
        &self.codes
    }

    #[inline(always)]
    pub fn get_row(&self, row: u32) -> &[u8] {
        &self.codes[row as usize * self.n_features()..][..self.n_features()]
    }

    /// Replaces `out` with the codes of `rows`.
    pub fn gather_rows(&self, rows: &[u32], out: &mut Vec<u8>) {
        out.clear();
        rows.iter().for_each(|&row| out.extend_from_slice(self.get_row(row)));
    }

    /// Sorts `rows` by their distance from the first of them.
    pub fn sort_by_distance(&self, rows: &mut [u32]) {
        let first = self.get_row(rows[0]);
        rows.sort_by_cached_key(|&row| {
            simd::dispatch!(simd::get_level(), simd => {
                compute_squared_distance(simd, self.get_row(row), first)
            })
        });
    }

    /// Appends to `out` those of `rows` whose codes are within `radius` of `query`.
    pub fn filter_rows(&self, rows: &[u32], query: &[u8], radius: f64, out: &mut Vec<u32>) {
        /// The number of rows by which prefetches precede the computation.
        const PREFETCH_ROWS: usize = 4;
        let prefetch_row = |&row: &u32| {
            let codes = self.get_row(row);
            (0..codes.len())
                .step_by(memory::CACHE_LINE)
                .for_each(|offset| simd::prefetch(codes, offset));
        };
        rows.iter().take(PREFETCH_ROWS).for_each(prefetch_row);
        simd::dispatch!(simd::get_level(), simd => for (index, &row) in rows.iter().enumerate() {
            rows.get(index + PREFETCH_ROWS).map(prefetch_row);
            let squared_distance = compute_squared_distance(simd, self.get_row(row), query);
            if f64::from(squared_distance) <= radius * radius {
                out.push(row);
            }
        });
    }
}

/// The result fits an `i32` for up to [`ppcrs_core::Int8Tiles::MAX_FEATURES`] codes.
#[inline(always)]
fn compute_squared_distance<S: Simd>(simd: S, left: &[u8], right: &[u8]) -> i32 {
    let ((left_chunks, left_tail), (right_chunks, right_tail)) =
        (left.as_chunks::<32>(), right.as_chunks::<32>());
    let mut sums = i32x16::splat(simd, 0);
    for (left, right) in left_chunks.iter().zip(right_chunks) {
        let differences = i16x32::from_fn(
            simd,
            #[inline(always)]
            |lane| i16::from(left[lane]) - i16::from(right[lane]),
        );
        sums += differences.pairwise_dot_product(differences);
    }
    let tail = left_tail.iter().zip(right_tail).map(|(&a, &b)| i32::from(a.abs_diff(b)).pow(2));
    sums.reduce_sum() + tail.sum::<i32>()
}
