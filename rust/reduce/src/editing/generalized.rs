//! Editing methods that also relabel rows: generalized editing (Koplowitz and Brown, 1981) and
//! depuration (Barandela and Gasca, 2000). The schedule of depuration is a reconstruction.

use ppcrs_core::{AppearanceId, Job, Result, VoteCounter};

use crate::neighbor_index::{NeighborIndex, iter_rows};
use crate::reduction::filter_by_mask;
use crate::{Dataset, Reduction};

/// Returns the class that occurs at least `min_votes` times in `voter_classes`, if there is one.
/// `min_votes` must exceed half the number of voters.
fn find_consensus_class(
    voter_classes: impl Iterator<Item = AppearanceId>,
    min_votes: usize,
    dataset: &Dataset,
    votes: &mut VoteCounter,
) -> Option<AppearanceId> {
    let majority_class = dataset.find_majority_class(voter_classes, votes);
    majority_class.filter(|class| votes.count_votes(class.0) >= min_votes)
}

/// Gives each row the class that has at least `min_votes` votes among the row itself and its
/// `n_neighbors - 1` nearest neighbors. Removes the row if no class has that many.
pub fn generalized_editing(
    dataset: &Dataset,
    n_neighbors: usize,
    min_votes: usize,
    job: &Job,
) -> Result<Reduction> {
    let all_rows = dataset.list_all_rows();
    let output_classes = NeighborIndex::new(dataset, &all_rows, n_neighbors, job)?.map_neighbors(
        &all_rows,
        n_neighbors.saturating_sub(1),
        |row, neighbors, votes| {
            let voters = iter_rows(neighbors).chain([row]);
            let voter_classes = voters.map(|voter| dataset.get_class(voter));
            find_consensus_class(voter_classes, min_votes, dataset, votes)
        },
    )?;
    Ok(Reduction::from_output_classes(&output_classes))
}

/// Repeats the rule of [`generalized_editing`], with `n_neighbors` voters that exclude the row
/// itself, until a pass changes nothing or `max_iter` passes are done. Then applies Wilson's rule
/// once to the relabeled rows.
pub fn depuration(
    dataset: &Dataset,
    n_neighbors: usize,
    min_votes: usize,
    max_iter: usize,
    job: &Job,
) -> Result<Reduction> {
    let all_rows = dataset.list_all_rows();
    let mut index = NeighborIndex::new(dataset, &all_rows, n_neighbors, job)?;
    let mut neighbor_lists = index.find_neighbor_lists(&all_rows, n_neighbors)?;
    let mut votes = VoteCounter::default();
    // The current class of each row, or `None` once the row is removed.
    let mut classes: Vec<_> = dataset.appearance_ids.iter().copied().map(Some).collect();
    for _ in 0..max_iter {
        let relabel_row = |(class, neighbors): (&Option<AppearanceId>, &Vec<u32>)| {
            class.and_then(|_| {
                let voter_classes = iter_voter_classes(neighbors, &classes);
                find_consensus_class(voter_classes, min_votes, dataset, &mut votes)
            })
        };
        let new_classes: Vec<_> = classes.iter().zip(&neighbor_lists).map(relabel_row).collect();
        if new_classes == classes {
            break;
        }
        classes = new_classes;
        job.checkpoint()?;
        index.remove_rows(&filter_by_mask(&all_rows, classes.iter().map(Option::is_none)))?;
        index.refresh_neighbor_lists(&all_rows, n_neighbors, &mut neighbor_lists)?;
    }
    let apply_wilson_rule = |(class, neighbors): (&Option<AppearanceId>, &Vec<u32>)| {
        class.filter(|&class| {
            dataset
                .find_majority_class(iter_voter_classes(neighbors, &classes), &mut votes)
                .is_none_or(|majority_class| majority_class == class)
        })
    };
    let output_classes: Vec<_> =
        classes.iter().zip(&neighbor_lists).map(apply_wilson_rule).collect();
    Ok(Reduction::from_output_classes(&output_classes))
}

/// Yields the class of each of `voters` that has not been removed. `classes` is indexed by row.
fn iter_voter_classes(
    voters: &[u32],
    classes: &[Option<AppearanceId>],
) -> impl Iterator<Item = AppearanceId> {
    voters.iter().filter_map(|&voter| classes[voter as usize])
}
