//! ACC editing (Keung and Lam, 2000), which scores each row by how many rows it classifies
//! correctly.

use ppcrs_core::{Job, Result};

use crate::neighbor_index::{NeighborIndex, iter_rows};
use crate::reduction::filter_by_mask;
use crate::{Dataset, Reduction};

/// Selects the rows that are the nearest neighbor of at least `min_points` rows of the same class.
pub fn acc(dataset: &Dataset, min_points: usize, job: &Job) -> Result<Reduction> {
    let (all_rows, mut points_by_row) = (dataset.list_all_rows(), vec![0; dataset.n_rows()]);
    let correct_neighbors = NeighborIndex::new(dataset, &all_rows, 1, job)?.map_neighbors(
        &all_rows,
        1,
        |row, neighbors, _| {
            iter_rows(neighbors).find(|&neighbor| dataset.have_same_class(row, neighbor))
        },
    )?;
    correct_neighbors.into_iter().flatten().for_each(|row| points_by_row[row as usize] += 1);
    let is_selected = points_by_row.into_iter().map(|n_points| n_points >= min_points);
    Ok(Reduction::from_selection(dataset, filter_by_mask(&all_rows, is_selected)))
}
