//! All-kNN editing (Tomek, 1976).

use ppcrs_core::{Job, Result};

use crate::neighbor_index::{NeighborIndex, iter_rows};
use crate::reduction::filter_by_mask;
use crate::{Dataset, Reduction};

/// Removes each row that leave-one-out k-NN misclassifies for any k from 1 to `n_neighbors`.
pub fn all_knn(dataset: &Dataset, n_neighbors: usize, job: &Job) -> Result<Reduction> {
    let all_rows = dataset.list_all_rows();
    let is_selected = NeighborIndex::new(dataset, &all_rows, n_neighbors, job)?.map_neighbors(
        &all_rows,
        n_neighbors,
        |row, neighbors, votes| {
            // A correct vote can become incorrect only when a neighbor of another class joins it,
            // so only the prefixes of `neighbors` that end in such a neighbor are tested.
            let mut prefix_ends = (0..neighbors.len())
                .filter(|&index| !dataset.have_same_class(row, neighbors[index].row));
            prefix_ends.all(|index| {
                dataset.is_correctly_classified(row, iter_rows(&neighbors[..=index]), votes)
            })
        },
    )?;
    Ok(Reduction::from_selection(dataset, filter_by_mask(&all_rows, is_selected)))
}
