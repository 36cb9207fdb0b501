//! Small single-precision matrix products. They use fused multiply-add where the
//! processor has it, so their last bits differ between machines.

use crate::TILE_ROWS;
use crate::simd::{self, f32x16, prelude::*};

/// The number of rows of the product that are computed together. The product's number of rows must
/// be a multiple of this, and its number of columns a multiple of [`TILE_ROWS`].
pub const PANEL_ROWS: usize = 8;

/// Computes `out += left * right`. All three matrices are row-major, and `right` and `out` have
/// `n_columns` columns. Columns of `left` beyond the number of rows of `right` are ignored.
pub fn add_product(left: &[f32], right: &[f32], n_columns: usize, out: &mut [f32]) {
    let (inner_len, left_stride) =
        (right.len() / n_columns, left.len() / (out.len() / n_columns).max(1));
    simd::dispatch!(simd::get_level(), simd => for (panel, out) in out.chunks_exact_mut(PANEL_ROWS * n_columns).enumerate() {
        let rows: [_; PANEL_ROWS] = std::array::from_fn(|row| &left[(panel * PANEL_ROWS + row) * left_stride..][..inner_len]);
        add_panel(simd, #[inline(always)] |inner| [0, 1, 2, 3, 4, 5, 6, 7].map(#[inline(always)] |row| rows[row][inner]), inner_len, right, out);
    });
}

/// Computes `out += transpose(left) * right`. All three matrices are row-major, `right` and `out`
/// have `n_columns` columns, and `left` has one column for each row of `out`.
pub fn add_transposed_product(left: &[f32], right: &[f32], n_columns: usize, out: &mut [f32]) {
    let (inner_len, n_panels) = (right.len() / n_columns, out.len() / n_columns / PANEL_ROWS);
    simd::dispatch!(simd::get_level(), simd => for (panel, out) in out.chunks_exact_mut(PANEL_ROWS * n_columns).enumerate() {
        add_panel(simd, #[inline(always)] |inner| left.as_chunks().0[inner * n_panels + panel], inner_len, right, out);
    });
}

/// Adds [`PANEL_ROWS`] rows of the product to `out`. `get_left_column(inner)` returns column
/// `inner` of those rows of the left operand, for `inner` in `0..inner_len`.
#[inline(always)]
fn add_panel<S: Simd>(
    simd: S,
    get_left_column: impl Fn(usize) -> [f32; PANEL_ROWS],
    inner_len: usize,
    right: &[f32],
    out: &mut [f32],
) {
    let (right, out) = (right.as_chunks::<TILE_ROWS>().0, out.as_chunks_mut::<TILE_ROWS>().0);
    let n_tiles = out.len() / PANEL_ROWS;
    // The other levels have too few registers for the sums of a whole panel.
    if !simd::is_avx512(simd.level()) {
        for tile in 0..n_tiles {
            let (right, out) = (&right[tile..], &mut out[tile..]);
            add_tiles::<S, 0, 4, 1>(simd, &get_left_column, inner_len, right, n_tiles, out);
            add_tiles::<S, 4, 4, 1>(simd, &get_left_column, inner_len, right, n_tiles, out);
        }
        return;
    }
    for first_tile in (0..n_tiles).step_by(2) {
        let (right, out) = (&right[first_tile..], &mut out[first_tile..]);
        match n_tiles - first_tile {
            1 => add_tiles::<S, 0, PANEL_ROWS, 1>(
                simd,
                &get_left_column,
                inner_len,
                right,
                n_tiles,
                out,
            ),
            _ => add_tiles::<S, 0, PANEL_ROWS, 2>(
                simd,
                &get_left_column,
                inner_len,
                right,
                n_tiles,
                out,
            ),
        }
    }
}

/// The microkernel of [`add_panel`]. It accumulates the first `N_TILES` vectors of `N_ROWS`
/// rows in registers. Successive rows of `right` and of `out` are `stride` vectors apart.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn add_tiles<S: Simd, const FIRST_ROW: usize, const N_ROWS: usize, const N_TILES: usize>(
    simd: S,
    get_left_column: &impl Fn(usize) -> [f32; PANEL_ROWS],
    inner_len: usize,
    right: &[[f32; TILE_ROWS]],
    stride: usize,
    out: &mut [[f32; TILE_ROWS]],
) {
    let mut sums = [[f32x16::splat(simd, 0.0); N_TILES]; N_ROWS];
    for inner in 0..inner_len {
        let (factors, tiles) = (get_left_column(inner), &right[inner * stride..][..N_TILES]);
        for row in 0..N_ROWS {
            for tile in 0..N_TILES {
                sums[row][tile] = f32x16::from_slice(simd, &tiles[tile])
                    .mul_add(factors[FIRST_ROW + row], sums[row][tile]);
            }
        }
    }
    for row in 0..N_ROWS {
        for tile in 0..N_TILES {
            let out = &mut out[(FIRST_ROW + row) * stride + tile];
            (f32x16::from_slice(simd, out) + sums[row][tile]).store_slice(out);
        }
    }
}

/// Replaces `out` with the transpose of the first `n_columns` columns of `matrix`, whose rows are
/// `stride` apart. The rows of `out` are padded with zeros to `out_stride`.
#[inline(always)]
pub fn transpose(
    matrix: &[f32],
    stride: usize,
    n_columns: usize,
    out_stride: usize,
    out: &mut Vec<f32>,
) {
    out.resize(n_columns * out_stride, 0.0);
    for (column, out) in out.chunks_exact_mut(out_stride).enumerate() {
        for (out, row) in out.iter_mut().zip(matrix.chunks_exact(stride)) {
            *out = row[column];
        }
    }
}
