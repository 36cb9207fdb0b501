//! Wilson's editing (Wilson, 1972), and repeated Wilson editing (Tomek, 1976).

use ppcrs_core::{Job, Result, VoteCounter};

use crate::neighbor_index::NeighborIndex;
use crate::reduction::filter_by_mask;
use crate::{Dataset, Reduction};

/// Removes each row that the vote of its `n_neighbors` nearest neighbors misclassifies.
pub fn wilson(dataset: &Dataset, n_neighbors: usize, job: &Job) -> Result<Reduction> {
    let all_rows = dataset.list_all_rows();
    let is_correct = NeighborIndex::new(dataset, &all_rows, n_neighbors, job)?
        .evaluate_leave_one_out(&all_rows, n_neighbors)?;
    Ok(Reduction::from_selection(dataset, filter_by_mask(&all_rows, is_correct)))
}

/// Applies [`wilson`] to its own output until a pass removes nothing. A pass after the first
/// reclassifies only the rows that lost a neighbor.
pub fn repeated_wilson(dataset: &Dataset, n_neighbors: usize, job: &Job) -> Result<Reduction> {
    let (mut selected_rows, mut pending_rows) = (dataset.list_all_rows(), dataset.list_all_rows());
    let mut index = NeighborIndex::new(dataset, &selected_rows, n_neighbors, job)?;
    let mut neighbor_lists = index.find_neighbor_lists(&selected_rows, n_neighbors)?;
    let mut votes = VoteCounter::default();
    while !pending_rows.is_empty() {
        pending_rows.retain(|&row| {
            let voters = neighbor_lists[row as usize].iter().copied();
            !dataset.is_correctly_classified(row, voters, &mut votes)
        });
        index.remove_rows(&pending_rows)?;
        selected_rows.retain(|&row| index.contains(row));
        pending_rows =
            index.refresh_neighbor_lists(&selected_rows, n_neighbors, &mut neighbor_lists)?;
    }
    Ok(Reduction::from_selection(dataset, selected_rows))
}
