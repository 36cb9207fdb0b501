//! Holdout editing and Multiedit (Devijver and Kittler, 1982).

use ppcrs_core::{Job, Random, Result};

use crate::neighbor_index::NeighborIndex;
use crate::progress::ConvergenceProgress;
use crate::reduction::filter_by_mask;
use crate::{Dataset, Reduction};

/// Multiedit stops when a block would have fewer rows than this.
const MIN_BLOCK_SIZE: usize = 5;
/// The number of neighbors that Multiedit caches for each row.
const N_CACHED_NEIGHBORS: usize = 15;

/// Shuffles the rows into `n_blocks` blocks, and removes each row that its `n_neighbors` nearest
/// rows in the next block misclassify. Removes nothing if there are fewer rows than blocks.
pub fn holdout(
    dataset: &Dataset,
    n_neighbors: usize,
    n_blocks: usize,
    seed: u64,
    job: &Job,
) -> Result<Reduction> {
    if dataset.n_rows() < n_blocks {
        return Ok(Reduction::from_selection(dataset, dataset.list_all_rows()));
    }
    let mut random = Random::from_stream(seed, [0; 3]);
    let blocks = shuffle_into_blocks(dataset.list_all_rows(), n_blocks, &mut random);
    let mut index = NeighborIndex::new(dataset, &[], n_neighbors, job)?;
    let mut selected_rows = Vec::new();
    for (block, next_block) in blocks.iter().zip(blocks.iter().cycle().skip(1)) {
        index.replace_rows(next_block)?;
        let is_correct = index.evaluate_leave_one_out(block, n_neighbors)?;
        selected_rows.extend(filter_by_mask(block, is_correct));
    }
    Ok(Reduction::from_selection(dataset, selected_rows))
}

/// Repeats [`holdout`] with one neighbor and a new shuffle, until `n_iter_no_change` consecutive
/// passes remove nothing or the blocks become too small.
///
/// That can take thousands of passes. Each row therefore caches its nearest neighbors, and needs a
/// search only in the rare case that none of them is in the next block.
pub fn multiedit(
    dataset: &Dataset,
    n_blocks: usize,
    n_iter_no_change: usize,
    seed: u64,
    job: &Job,
) -> Result<Reduction> {
    let mut selected_rows = dataset.list_all_rows();
    let (mut random, mut n_unchanged_passes) = (Random::from_stream(seed, [0; 3]), 0);
    let mut index = NeighborIndex::new(dataset, &selected_rows, N_CACHED_NEIGHBORS, job)?;
    let mut neighbor_lists = index.find_neighbor_lists(&selected_rows, N_CACHED_NEIGHBORS)?;
    let mut block_of_row = vec![0; selected_rows.len()];
    let progress =
        ConvergenceProgress::new("removing misclassified rows", selected_rows.len(), job);
    while n_unchanged_passes < n_iter_no_change && selected_rows.len() / MIN_BLOCK_SIZE >= n_blocks
    {
        let blocks = shuffle_into_blocks(selected_rows.clone(), n_blocks, &mut random);
        for (block_index, block) in (0..).zip(blocks) {
            block.into_iter().for_each(|row| block_of_row[row as usize] = block_index);
        }
        let is_in_next_block = |row: u32, neighbor: u32| {
            block_of_row[neighbor as usize] == (block_of_row[row as usize] + 1) % n_blocks as u32
        };
        let (mut misclassified_rows, mut cache_misses) = (Vec::new(), Vec::new());
        for &row in &selected_rows {
            match neighbor_lists[row as usize]
                .iter()
                .find(|&&neighbor| is_in_next_block(row, neighbor) && index.contains(neighbor))
            {
                Some(&neighbor) => misclassified_rows
                    .extend((!dataset.have_same_class(row, neighbor)).then_some(row)),
                None => cache_misses.push(row),
            }
        }
        let rows_per_match = n_blocks + N_CACHED_NEIGHBORS / 4;
        let neighbors =
            index.find_nearest_eligible(&cache_misses, rows_per_match, is_in_next_block)?;
        let is_misclassified = cache_misses.iter().zip(neighbors).map(|(&row, neighbor)| {
            neighbor.is_some_and(|neighbor| !dataset.have_same_class(row, neighbor))
        });
        misclassified_rows.extend(filter_by_mask(&cache_misses, is_misclassified));

        index.remove_rows(&misclassified_rows)?;
        selected_rows.retain(|&row| index.contains(row));
        index.refresh_neighbor_lists(&cache_misses, N_CACHED_NEIGHBORS, &mut neighbor_lists)?;
        n_unchanged_passes = if misclassified_rows.is_empty() { n_unchanged_passes + 1 } else { 0 };
        progress.set_error_count(misclassified_rows.len())?;
    }
    Ok(Reduction::from_selection(dataset, selected_rows))
}

/// Shuffles `rows`, and splits them into `n_blocks` blocks whose sizes differ by at most one.
fn shuffle_into_blocks(mut rows: Vec<u32>, n_blocks: usize, random: &mut Random) -> Vec<Vec<u32>> {
    random.shuffle(&mut rows);
    let get_start = |block_index: usize| block_index * rows.len() / n_blocks;
    (0..n_blocks).map(|index| rows[get_start(index)..get_start(index + 1)].to_vec()).collect()
}
