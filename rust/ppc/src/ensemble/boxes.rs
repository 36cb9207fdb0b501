//! Axis-aligned bounding boxes around the sub-patterns of a block, with one box in each SIMD lane.

use ppcrs_core::simd::{prelude::*, u16x32};

use super::{BlockLayout, Layout};

/// The number of boxes that are processed together.
pub const BOX_LANES: usize = 32;

/// The minimum and the maximum code of one feature in each of [`BOX_LANES`] boxes.
#[derive(Clone, Copy, Debug)]
#[repr(align(64))]
pub struct BoxBounds {
    low: [u16; BOX_LANES],
    high: [u16; BOX_LANES],
}

impl BoxBounds {
    /// Boxes that contain no rows. They are farther from every code than any non-empty box is.
    pub const EMPTY: Self = Self { low: [512; BOX_LANES], high: [0; BOX_LANES] };

    /// Extends the box in `lane` to contain `code`.
    pub fn include_code(&mut self, lane: usize, code: u8) {
        self.low[lane] = self.low[lane].min(code.into());
        self.high[lane] = self.high[lane].max(code.into());
    }
}

/// Returns the Manhattan distance from `codes` to the box in each lane. `box_bounds` has an element
/// for each feature, and any further `codes` are ignored. A saturated sum is still a lower bound.
#[inline(always)]
pub fn compute_box_distances<S: Simd>(
    simd: S,
    box_bounds: &[BoxBounds],
    codes: &[u8],
) -> u16x32<S> {
    let mut sums = u16x32::splat(simd, 0);
    for (bounds, &code) in box_bounds.iter().zip(codes) {
        let code = u16x32::splat(simd, code.into());
        let (low, high) =
            (u16x32::from_slice(simd, &bounds.low), u16x32::from_slice(simd, &bounds.high));
        sums = sums.saturating_add(low.saturating_sub(code) | code.saturating_sub(high));
    }
    sums
}

/// Splits the rows of `block` recursively into `n_boxes` groups, which must be a power of two, and
/// calls `visit(box_index, codes)` for each row. `all_rows` is the ensemble's packed sub-patterns.
pub fn assign_rows_to_boxes(
    layout: &Layout,
    all_rows: &[u8],
    block: &BlockLayout,
    n_boxes: usize,
    mut visit: impl FnMut(usize, &[u8]),
) {
    let packed_rows =
        all_rows[block.byte_offset..].chunks_exact(layout.packing.row_bytes(block.n_features));
    let codes: Vec<u8> = packed_rows
        .take(block.n_rows)
        .flat_map(|row| (0..block.n_features).map(|position| layout.packing.get(row, position)))
        .collect();
    let mut rows_by_box = vec![codes.chunks_exact(block.n_features).collect::<Vec<_>>()];
    while rows_by_box.len() < n_boxes {
        rows_by_box = rows_by_box.into_iter().flat_map(split_rows).collect();
    }
    for (box_index, rows) in rows_by_box.iter().enumerate() {
        rows.iter().for_each(|row| visit(box_index, row));
    }
}

/// Splits `rows` in two at the mean of the feature with the largest variance.
fn split_rows(rows: Vec<&[u8]>) -> [Vec<&[u8]>; 2] {
    if rows.len() < 2 {
        return [rows, Vec::new()];
    }
    let (n_rows, mut moments) = (rows.len() as u64, vec![(0, 0); rows[0].len()]);
    for row in &rows {
        for ((sum, sum_of_squares), &code) in moments.iter_mut().zip(*row) {
            (*sum, *sum_of_squares) =
                (*sum + u64::from(code), *sum_of_squares + u64::from(code).pow(2));
        }
    }
    // This is the variance times `n_rows` squared. It only selects the feature, so it may be inexact.
    let compute_scaled_variance = |&position: &usize| {
        let (sum, sum_of_squares) = moments[position];
        (n_rows as f64 * sum_of_squares as f64 - (sum as f64).powi(2)) as u64
    };
    let split_position = (0..moments.len()).max_by_key(compute_scaled_variance).unwrap_or(0);
    let (above, below) = rows
        .into_iter()
        .partition(|row| u64::from(row[split_position]) * n_rows > moments[split_position].0);
    [below, above]
}
