//! The condensed nearest neighbor rule (Hart, 1968).

use ppcrs_core::{Job, Random, Result, Table};
use ppcrs_search::Neighbor;

use crate::neighbor_index::NeighborIndex;
use crate::{Dataset, Reduction};

/// A batch of rows is searched at once, and each of its rows is then compared one by one with the
/// rows that the batch itself has added. The batch size adapts so that a batch adds about this
/// many.
const TARGET_ADDITIONS_PER_BATCH: usize = 32;
/// A batch ends early after it has added this many rows.
const MAX_ADDITIONS_PER_BATCH: usize = 4 * TARGET_ADDITIONS_PER_BATCH;
const MAX_BATCH_SIZE: usize = 1 << 14;

/// Selects the first `n_initial_rows` rows, and then adds each row that 1-NN on the selected rows
/// misclassifies, until a pass adds none.
///
/// The rows are visited in index order if `shuffle_seed` is `None`, and otherwise in a shuffled
/// order. The initial rows are the first in that order.
pub fn hart(
    dataset: &Dataset,
    shuffle_seed: Option<u64>,
    n_initial_rows: usize,
    job: &Job,
) -> Result<Reduction> {
    let mut visit_order = dataset.list_all_rows();
    if let Some(seed) = shuffle_seed {
        Random::from_stream(seed, [0; 3]).shuffle(&mut visit_order);
    }
    let initial_rows = visit_order[..n_initial_rows.clamp(1, visit_order.len())].to_vec();
    let selected_rows = make_consistent(dataset, initial_rows, visit_order, job)?;
    Ok(Reduction::from_selection(dataset, selected_rows))
}

/// Makes passes over `visit_order`, and immediately adds each row that 1-NN on `selected_rows`
/// misclassifies to `selected_rows`. Returns `selected_rows` after a pass that adds none.
pub(super) fn make_consistent(
    dataset: &Dataset,
    mut selected_rows: Vec<u32>,
    mut visit_order: Vec<u32>,
    job: &Job,
) -> Result<Vec<u32>> {
    let (mut nearest_by_row, mut point) =
        (vec![Neighbor::NONE; dataset.n_rows()], vec![0.0; dataset.n_features()]);
    // `nearest_by_row` persists between passes, so the index holds only the rows that were selected
    // since the previous pass began.
    let mut index = NeighborIndex::new(dataset, &selected_rows, 1, job)?;
    loop {
        visit_order.retain(|&row| !index.contains(row));
        let progress = job.begin_scope("adding misclassified rows", visit_order.len());
        let n_before_pass = selected_rows.len();
        let (mut remaining_rows, mut batch_size) =
            (&visit_order[..], 2 * TARGET_ADDITIONS_PER_BATCH);
        while !remaining_rows.is_empty() {
            let batch = &remaining_rows[..batch_size.min(remaining_rows.len())];
            let n_before_batch = selected_rows.len();
            index.update_nearest(batch, &mut nearest_by_row)?;
            for &row in batch {
                dataset.rows.read_rows(row as usize, &mut point);
                let nearest = selected_rows[n_before_batch..]
                    .iter()
                    .map(|&added_row| dataset.compute_distance(added_row, &point))
                    .fold(nearest_by_row[row as usize], Neighbor::min);
                if !dataset.have_same_class(row, nearest.row) {
                    selected_rows.push(row);
                }
                remaining_rows = &remaining_rows[1..];
                if selected_rows.len() - n_before_batch == MAX_ADDITIONS_PER_BATCH {
                    break;
                }
            }
            let added_rows = &selected_rows[n_before_batch..];
            index.insert_rows(added_rows)?;
            // The lower limit on the divisor lets the batch size at most double.
            let divisor = added_rows.len().max(TARGET_ADDITIONS_PER_BATCH / 2);
            batch_size = (batch.len() * TARGET_ADDITIONS_PER_BATCH / divisor)
                .clamp(TARGET_ADDITIONS_PER_BATCH, MAX_BATCH_SIZE);
            progress.set_progress(visit_order.len() - remaining_rows.len())?;
        }
        if selected_rows.len() == n_before_pass {
            return Ok(selected_rows);
        }
        index.replace_rows(&selected_rows[n_before_pass..])?;
    }
}
