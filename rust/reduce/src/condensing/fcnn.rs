//! The fast condensed nearest neighbor rule, FCNN1 (Angiulli, 2007).

use ppcrs_core::{Job, Result};
use ppcrs_search::Neighbor;

use crate::neighbor_index::NeighborIndex;
use crate::progress::ConvergenceProgress;
use crate::reduction::filter_by_mask;
use crate::{Dataset, Reduction};

/// Starts with the row nearest to the mean of each class as a prototype. In each round, every
/// prototype adds the nearest misclassified row of its Voronoi cell, until no unselected row is
/// misclassified.
pub fn fcnn(dataset: &Dataset, job: &Job) -> Result<Reduction> {
    let mut new_prototypes = Vec::new();
    for (_, rows) in dataset.iter_classes() {
        let distances = dataset.compute_distances_to_mean(rows, job)?;
        new_prototypes.push(distances.into_iter().fold(Neighbor::NONE, Neighbor::min).row);
    }
    let (mut selected_rows, mut unselected_rows) = (Vec::new(), dataset.list_all_rows());
    let mut index = NeighborIndex::new(dataset, &[], 1, job)?;
    // Both are indexed by row. A prototype's entry in `nearest_enemies` is the nearest
    // misclassified row of its Voronoi cell in the current round.
    let [mut nearest_prototypes, mut nearest_enemies] =
        [(); 2].map(|()| vec![Neighbor::NONE; dataset.n_rows()]);
    // A prototype adds no row before the round `resume_rounds[prototype]`.
    let (mut round, mut resume_rounds) = (0, vec![0; dataset.n_rows()]);
    let progress = ConvergenceProgress::new("adding misclassified rows", dataset.n_rows(), job);
    loop {
        // Each row stores its nearest prototype, so it is compared only with the new ones.
        index.replace_rows(&new_prototypes)?;
        selected_rows.append(&mut new_prototypes);
        unselected_rows.retain(|&row| !index.contains(row));
        index.update_nearest(&unselected_rows, &mut nearest_prototypes)?;
        let get_prototype = |row: u32| nearest_prototypes[row as usize].row as usize;
        let is_misclassified =
            |row: u32| !dataset.have_same_class(row, nearest_prototypes[row as usize].row);
        let misclassified_rows = filter_by_mask(
            &unselected_rows,
            unselected_rows.iter().map(|&row| is_misclassified(row)),
        );
        for &row in &misclassified_rows {
            let enemy = Neighbor { row, ..nearest_prototypes[row as usize] };
            nearest_enemies[get_prototype(row)] = nearest_enemies[get_prototype(row)].min(enemy);
        }
        let Some(next_active_round) =
            misclassified_rows.iter().map(|&row| resume_rounds[get_prototype(row)]).min()
        else {
            return Ok(Reduction::from_selection(dataset, selected_rows));
        };
        round = next_active_round.max(round + 1);

        // A duplicate of a prototype with a higher index loses every tie to it, so its Voronoi cell
        // is empty. The published rule would add one such misclassified duplicate in each round.
        // Instead, the prototype adds them all now, and then skips the same number of rounds.
        let is_later_duplicate = |row: u32| {
            nearest_prototypes[row as usize].distance == 0.0
                && nearest_enemies[get_prototype(row)].row as usize > get_prototype(row)
        };
        for &row in &misclassified_rows {
            let resume_round = &mut resume_rounds[get_prototype(row)];
            if is_later_duplicate(row) {
                *resume_round = round.max(*resume_round) + 1;
                selected_rows.push(row);
            } else if *resume_round <= round && nearest_enemies[get_prototype(row)].row == row {
                new_prototypes.push(row);
            }
        }
        unselected_rows.retain(|&row| !(is_misclassified(row) && is_later_duplicate(row)));
        for &row in &misclassified_rows {
            nearest_enemies[get_prototype(row)] = Neighbor::NONE;
        }
        progress.set_error_count(misclassified_rows.len())?;
    }
}
