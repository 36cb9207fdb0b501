//! Parallel iteration over the rows of a table, for predictors that process one tile at a time.

use ppcrs_core::{Error, Job, Result, TILE_ROWS, Table, TieBreakOrder, memory, simd};

/// The approximate number of multiplications in one task.
const COST_PER_TASK: usize = 1 << 19;
/// A tile has at most this many values if reading them is most of its cost. That bounds the memory
/// of a small model that uses a few of very many features.
const MAX_SPARSE_TILE_VALUES: usize = 1 << 16;

/// Computes `outputs_per_row` values for each row of `table`, and returns them in row-major order.
///
/// It calls `process_tile(scratch, first_row, values, out)` for each tile of up to `TILE_ROWS`
/// rows. `scratch` belongs to the calling thread, `values` holds the rows, which are checked to be
/// finite, and `out` receives their outputs. `cost_per_row` is the approximate number of
/// multiplications for one row, and sets the size of a task.
pub fn map_tiles<S: Default, T: Clone + Default + Send>(
    stage_name: &'static str,
    table: &dyn Table,
    outputs_per_row: usize,
    cost_per_row: usize,
    job: &Job,
    process_tile: impl Fn(&mut S, usize, &[f64], &mut [T]) -> Result<()> + Sync,
) -> Result<Vec<T>> {
    let n_features = table.n_columns();
    let tile_rows = match cost_per_row < TILE_ROWS * n_features {
        true => (MAX_SPARSE_TILE_VALUES / n_features).clamp(1, TILE_ROWS),
        false => TILE_ROWS,
    };
    let rows_per_task = (COST_PER_TASK / cost_per_row + 1).next_multiple_of(tile_rows);
    let mut outputs =
        memory::try_filled_vec(table.n_rows().saturating_mul(outputs_per_row), T::default())?;
    let tasks = outputs.chunks_mut(rows_per_task * outputs_per_row).enumerate();
    job.for_each(stage_name, tasks, |(scratch, values): &mut (S, Vec<_>), (task_index, out)| {
        let first_rows = (task_index * rows_per_task..).step_by(tile_rows);
        for (first_row, out) in first_rows.zip(out.chunks_mut(tile_rows * outputs_per_row)) {
            values.resize(out.len() / outputs_per_row * n_features, 0.0);
            table.read_rows(first_row, values);
            simd::dispatch!(simd::get_level(), _ => {
                Error::check_finite(values, first_row, n_features)
            })?;
            process_tile(scratch, first_row, values, out)?;
        }
        Ok(())
    })?;
    Ok(outputs)
}

/// Returns the class with the highest score for each row of a tile. `get_scores(class_id)` has a
/// score for each row. Of tied classes, the first in `tie_break_order` wins.
#[inline(always)]
pub fn argmax_lanes<T: Copy + PartialOrd>(
    tie_break_order: &TieBreakOrder,
    get_scores: impl Fn(usize) -> [T; TILE_ROWS],
) -> [u32; TILE_ROWS] {
    let first_class = tie_break_order.classes()[0];
    let (mut best_classes, mut max_scores) =
        ([first_class as u32; TILE_ROWS], get_scores(first_class));
    for &class_id in &tie_break_order.classes()[1..] {
        for ((best_class, max_score), score) in
            best_classes.iter_mut().zip(&mut max_scores).zip(get_scores(class_id))
        {
            (*best_class, *max_score) = if score > *max_score {
                (class_id as u32, score)
            } else {
                (*best_class, *max_score)
            };
        }
    }
    best_classes
}
