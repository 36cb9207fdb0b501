//! Prototype selection by groups of nearest centroid neighbors (Lozano, 2007).
//!
//! Iterative MaxNCN, Iterative k-Neighbors and Consistent are reconstructions. The module
//! `ncn_groups` defines groups and the greedy selection.

use ppcrs_core::{Job, Result};
use ppcrs_search::Neighbor;

use super::hart::make_consistent;
use super::ncn_groups::{GroupSizeLimit, NcnGroups};
use crate::limits::check_conflicting_duplicates;
use crate::neighbor_index::NeighborIndex;
use crate::reduction::filter_by_mask;
use crate::{Dataset, Reduction};

/// Repeatedly removes the members of the largest group, and selects the rows that remain.
pub fn max_ncn(dataset: &Dataset, max_group_size: GroupSizeLimit, job: &Job) -> Result<Reduction> {
    let selected_rows = condense_subset(dataset, &dataset.list_all_rows(), max_group_size, job)?;
    Ok(Reduction::from_selection(dataset, selected_rows))
}

/// Applies [`max_ncn`] to its own output until a pass removes nothing.
pub fn iterative_max_ncn(
    dataset: &Dataset,
    max_group_size: GroupSizeLimit,
    job: &Job,
) -> Result<Reduction> {
    check_conflicting_duplicates(dataset, job)?;
    let mut selected_rows = dataset.list_all_rows();
    loop {
        let remaining_rows = condense_subset(dataset, &selected_rows, max_group_size, job)?;
        if remaining_rows.len() == selected_rows.len() {
            return Ok(Reduction::from_selection(dataset, selected_rows));
        }
        selected_rows = remaining_rows;
    }
}

/// Runs [`iterative_max_ncn`] with groups of at most `n_neighbors` members, including duplicates.
pub fn iterative_k_neighbors(
    dataset: &Dataset,
    n_neighbors: usize,
    job: &Job,
) -> Result<Reduction> {
    iterative_max_ncn(dataset, GroupSizeLimit::IncludingDuplicates(n_neighbors), job)
}

/// Runs [`max_ncn`], and then adds rows by Hart's rule until 1-NN classifies every unselected row
/// correctly.
pub fn consistent(
    dataset: &Dataset,
    max_group_size: GroupSizeLimit,
    job: &Job,
) -> Result<Reduction> {
    let all_rows = dataset.list_all_rows();
    let selected_rows = condense_subset(dataset, &all_rows, max_group_size, job)?;
    Ok(Reduction::from_selection(dataset, make_consistent(dataset, selected_rows, all_rows, job)?))
}

/// Runs [`max_ncn`], and finds the rows that 1-NN on its output misclassifies. Adds those of them
/// that remain after a second greedy selection, in which only they have groups.
pub fn reconsistent(
    dataset: &Dataset,
    max_group_size: GroupSizeLimit,
    job: &Job,
) -> Result<Reduction> {
    let (all_rows, mut nearest) = (dataset.list_all_rows(), vec![Neighbor::NONE; dataset.n_rows()]);
    let groups =
        NcnGroups::new(dataset, &dataset.rows, &dataset.appearance_ids, max_group_size, job)?;
    let mut selected_rows =
        filter_by_mask(&all_rows, groups.select_greedily(&all_rows, job, |_, _| ())?);

    NeighborIndex::new(dataset, &selected_rows, 1, job)?.update_nearest(&all_rows, &mut nearest)?;
    let is_misclassified =
        all_rows.iter().map(|&row| !dataset.have_same_class(row, nearest[row as usize].row));
    let misclassified_rows = filter_by_mask(&all_rows, is_misclassified);
    let is_live = groups.select_greedily(&misclassified_rows, job, |_, _| ())?;
    selected_rows.extend(misclassified_rows.into_iter().filter(|&row| is_live[row as usize]));
    Ok(Reduction::from_selection(dataset, selected_rows))
}

/// Returns the rows of `subset` that remain after one greedy selection. Groups contain only rows of
/// `subset`.
fn condense_subset(
    dataset: &Dataset,
    subset: &[u32],
    max_group_size: GroupSizeLimit,
    job: &Job,
) -> Result<Vec<u32>> {
    let rows = dataset.rows.select_rows(subset, job)?;
    let appearance_ids: Vec<_> = subset.iter().map(|&row| dataset.get_class(row)).collect();
    let leaders: Vec<_> = (0..subset.len() as u32).collect();
    let groups = NcnGroups::new(dataset, &rows, &appearance_ids, max_group_size, job)?;
    Ok(filter_by_mask(subset, groups.select_greedily(&leaders, job, |_, _| ())?))
}
