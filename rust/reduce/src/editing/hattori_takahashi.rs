//! Editing by a unanimous vote (Hattori and Takahashi, 2000).

use ppcrs_core::{Job, Result};

use crate::nearest_enemy::find_nearest_enemies;
use crate::neighbor_index::NeighborIndex;
use crate::reduction::filter_by_mask;
use crate::{Dataset, Reduction};

/// A summary of the `n_neighbors` nearest neighbors of one row.
#[derive(Clone, Copy, Default)]
struct Neighborhood {
    /// Whether all the neighbors have the class of the row.
    is_unanimous: bool,
    /// The squared distance to the farthest neighbor.
    radius: f64,
    /// Whether the neighborhood is unanimous, but a further row lies exactly at `radius`.
    needs_tie_check: bool,
}

/// Selects a row only if its `n_neighbors` nearest neighbors, and all rows at the same distance as
/// the farthest of them, have its class.
pub fn hattori_takahashi(dataset: &Dataset, n_neighbors: usize, job: &Job) -> Result<Reduction> {
    let all_rows = dataset.list_all_rows();
    let neighborhoods = NeighborIndex::new(dataset, &all_rows, n_neighbors, job)?.map_neighbors(
        &all_rows,
        n_neighbors.saturating_add(1),
        |row, neighbors, _| {
            let (voters, next_neighbor) = neighbors.split_at(n_neighbors.min(neighbors.len()));
            let is_unanimous = voters.iter().all(|voter| dataset.have_same_class(row, voter.row));
            let radius = voters.last().map_or(0.0, |voter| voter.distance);
            let needs_tie_check =
                is_unanimous && next_neighbor.iter().any(|neighbor| neighbor.distance == radius);
            Neighborhood { is_unanimous, radius, needs_tie_check }
        },
    )?;
    // Any number of rows can lie at `radius`. Instead of listing them, test whether the nearest row
    // of another class is among them.
    let is_tied = neighborhoods.iter().map(|neighborhood| neighborhood.needs_tie_check);
    let tied_rows = filter_by_mask(&all_rows, is_tied);
    let enemies = find_nearest_enemies(dataset, &all_rows, &tied_rows, job)?;
    let is_selected = neighborhoods.iter().zip(enemies).map(|(neighborhood, enemy)| {
        neighborhood.is_unanimous && enemy.distance > neighborhood.radius
    });
    Ok(Reduction::from_selection(dataset, filter_by_mask(&all_rows, is_selected)))
}
