//! The leading principal subspace of a sample, in a basis of similar variances.

use super::matmul::{add_product, add_transposed_product, transpose};
use crate::{Job, Random, Result, TILE_ROWS, simd};

const N_POWER_ITERATIONS: usize = 4;
/// This multiple of the mean variance is added to every eigenvalue, so that the basis has full
/// rank.
const RELATIVE_RIDGE: f32 = 1e-3;

/// Returns an orthonormal basis of `n_outputs` vectors, as the columns of a row-major matrix.
///
/// `rows` are centered and have `n_inputs` columns. Their number must be a multiple of
/// [`super::matmul::PANEL_ROWS`]. Zeros pad their columns, and both dimensions of the result, to a
/// multiple of [`TILE_ROWS`].
pub fn compute_principal_basis(
    rows: &[f32],
    n_inputs: usize,
    n_outputs: usize,
    random: &mut Random,
    job: &Job,
) -> Result<Vec<f32>> {
    let [padded_inputs, padded_outputs] =
        [n_inputs, n_outputs].map(|count| count.next_multiple_of(TILE_ROWS));
    let mut draw_matrix = |n_rows: usize, n_padded_rows: usize| {
        let mut matrix = vec![0.0; n_padded_rows * padded_outputs];
        for row in matrix.chunks_exact_mut(padded_outputs).take(n_rows) {
            row[..n_outputs].fill_with(|| random.next_f64() as f32 - 0.5);
        }
        orthonormalize_columns(&mut matrix, n_outputs, job).map(|()| matrix)
    };
    let mut basis = draw_matrix(n_inputs, padded_inputs)?;
    let total_variance: f32 = rows.iter().map(|value| value * value).sum();
    let ridge = (RELATIVE_RIDGE * total_variance / n_inputs as f32).max(1e-6);
    for _ in 0..N_POWER_ITERATIONS {
        let mut outputs = vec![0.0; rows.len() / padded_inputs * padded_outputs];
        add_product(rows, &basis, padded_outputs, &mut outputs);
        basis.iter_mut().for_each(|value| *value *= ridge);
        add_transposed_product(rows, &outputs, padded_outputs, &mut basis);
        orthonormalize_columns(&mut basis, n_outputs, job)?;
    }
    let mut rotated = vec![0.0; basis.len()];
    add_product(&basis, &draw_matrix(n_outputs, padded_outputs)?, padded_outputs, &mut rotated);
    Ok(rotated)
}

/// Applies the modified Gram-Schmidt process to the first `n_outputs` columns of `matrix`, which is
/// padded like the result of [`compute_principal_basis`].
pub fn orthonormalize_columns(matrix: &mut [f32], n_outputs: usize, job: &Job) -> Result<()> {
    let padded_outputs = n_outputs.next_multiple_of(TILE_ROWS);
    let (n_rows, mut columns) = (matrix.len() / padded_outputs, Vec::new());
    transpose(matrix, padded_outputs, n_outputs, n_rows, &mut columns);
    for index in 0..n_outputs {
        let (previous, column) = columns[..(index + 1) * n_rows].split_at_mut(index * n_rows);
        simd::dispatch!(simd::get_level(), _ => for other in previous.chunks_exact(n_rows) {
            let overlap = compute_dot_product(column, other);
            column.iter_mut().zip(other).for_each(|(value, other)| *value -= overlap * other);
        });
        let norm = compute_dot_product(column, column).sqrt().max(1e-12);
        for (value, row) in column.iter_mut().zip(matrix.chunks_exact_mut(padded_outputs)) {
            *value /= norm;
            row[index] = *value;
        }
        job.checkpoint()?;
    }
    Ok(())
}

/// The lengths must be a multiple of 16.
#[inline(always)]
fn compute_dot_product(a: &[f32], b: &[f32]) -> f32 {
    let mut sums = [0.0; 16];
    for (a, b) in a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0) {
        for lane in 0..16 {
            sums[lane] += a[lane] * b[lane];
        }
    }
    sums.iter().sum()
}
