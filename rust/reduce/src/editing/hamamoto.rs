//! The bootstrap technique of Hamamoto, Uchimura and Tomita (1997).

use ppcrs_core::{Job, Result, memory};

use crate::neighbor_index::{NeighborIndex, iter_rows};
use crate::{Dataset, Reduction};

/// Replaces each row with the mean of itself and its `n_neighbors - 1` nearest neighbors in the
/// same class. The output has one vector for each input row, in the same order.
pub fn hamamoto_bootstrap(dataset: &Dataset, n_neighbors: usize, job: &Job) -> Result<Reduction> {
    let n_features = dataset.n_features();
    let mut index = NeighborIndex::new(dataset, &[], n_neighbors, job)?;
    let mut vectors = memory::try_zeroed_vec(dataset.n_rows() * n_features)?;
    for (_, rows) in dataset.iter_classes() {
        index.replace_rows(rows)?;
        let means =
            index.map_neighbors(rows, n_neighbors.saturating_sub(1), |row, neighbors, _| {
                let mut sums = dataset.copy_row(row);
                for neighbor in iter_rows(neighbors) {
                    let values = dataset.copy_row(neighbor);
                    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
                }
                sums.into_iter().map(|sum| sum / (neighbors.len() + 1) as f64).collect::<Vec<_>>()
            })?;
        for (&row, mean) in rows.iter().zip(means) {
            vectors[row as usize * n_features..][..n_features].copy_from_slice(&mean);
        }
    }
    let appearance_ids = dataset.appearance_ids.clone();
    Ok(Reduction { vectors, appearance_ids, ..Reduction::default() })
}
