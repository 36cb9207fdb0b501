//! DROP3, the third decremental reduction optimization procedure (Wilson and Martinez, 2000).

use ppcrs_core::{Job, Result, VoteCounter};

use crate::editing::wilson;
use crate::limits::check_row_count;
use crate::nearest_enemy::find_nearest_enemies;
use crate::neighbor_index::NeighborIndex;
use crate::{Dataset, Reduction};

/// The running time is quadratic: as the interior of a class empties, each removal changes the
/// neighbor lists of more and more of its rows.
const MAX_ROWS: usize = 100_000;
/// The number of neighbors that each row caches beyond the `n_neighbors + 1` in use, so that few
/// removals need a search.
const N_EXTRA_NEIGHBORS: usize = 12;

/// Applies Wilson's rule, and then visits the remaining rows in descending order of distance to
/// their nearest enemy. Removes a row if k-NN classifies at least as many of its associates
/// correctly without it as with it.
///
/// The *associates* of a row are the input rows that have it among their `n_neighbors + 1` nearest
/// selected rows. Removal stops once only `n_neighbors + 1` rows are selected.
pub fn drop3(dataset: &Dataset, n_neighbors: usize, job: &Job) -> Result<Reduction> {
    check_row_count(dataset.n_rows(), MAX_ROWS, "FCNN or Hart")?;
    let mut candidates = wilson(dataset, n_neighbors, job)?.sample_indices;
    let n_neighbors = n_neighbors.min(dataset.n_rows());
    let enemies = find_nearest_enemies(dataset, &candidates, &candidates, job)?;
    candidates
        .sort_by(|&a, &b| enemies[b as usize].distance.total_cmp(&enemies[a as usize].distance));

    let list_length = n_neighbors + 1 + N_EXTRA_NEIGHBORS;
    let mut index = NeighborIndex::new(dataset, &candidates, list_length, job)?;
    let mut neighbor_lists = index.find_neighbor_lists(&dataset.list_all_rows(), list_length)?;
    let mut associates = vec![Vec::new(); dataset.n_rows()];
    for (row, neighbors) in (0..).zip(&neighbor_lists) {
        for &neighbor in neighbors.iter().take(n_neighbors + 1) {
            associates[neighbor as usize].push(row);
        }
    }
    let progress = job.begin_scope("dropping rows", candidates.len());
    let (mut n_selected, mut votes) = (candidates.len(), VoteCounter::default());
    for (n_visited, &candidate) in candidates.iter().enumerate() {
        progress.set_progress(n_visited)?;
        let mut count_correct_associates = |excluded_row: Option<u32>| {
            let correct_associates = associates[candidate as usize].iter().filter(|&&row| {
                let neighbors = neighbor_lists[row as usize].iter().copied();
                let voters = neighbors.filter(|&neighbor| Some(neighbor) != excluded_row);
                dataset.is_correctly_classified(row, voters.take(n_neighbors), &mut votes)
            });
            correct_associates.count()
        };
        if n_selected <= n_neighbors + 1
            || count_correct_associates(Some(candidate)) < count_correct_associates(None)
        {
            continue;
        }
        n_selected -= 1;
        index.remove_rows(&[candidate])?;
        let affected_rows = std::mem::take(&mut associates[candidate as usize]);
        for &row in &affected_rows {
            neighbor_lists[row as usize].retain(|&neighbor| index.contains(neighbor));
        }
        let rows_to_refill: Vec<_> = affected_rows
            .iter()
            .copied()
            .filter(|&row| neighbor_lists[row as usize].len() <= n_neighbors)
            .collect();
        let new_lists = index.find_neighbor_lists(&rows_to_refill, list_length)?;
        for (&row, list) in rows_to_refill.iter().zip(new_lists) {
            neighbor_lists[row as usize] = list;
        }
        // Each affected row becomes an associate of the row that moved into its nearest
        // `n_neighbors + 1`.
        for row in affected_rows {
            if let Some(&neighbor) = neighbor_lists[row as usize].get(n_neighbors) {
                associates[neighbor as usize].push(row);
            }
        }
    }
    candidates.retain(|&row| index.contains(row));
    Ok(Reduction::from_selection(dataset, candidates))
}
