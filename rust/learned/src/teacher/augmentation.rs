//! Makes the rows that the teacher labels: copies of training rows with some cells taken from others.

use std::ops::Range;

use ppcrs_core::{Random, Result, memory};

use crate::data::{FeatureKind, LevelMatrix, TrainingData};

const ROWS_PER_TRAINING_ROW: usize = 32;
const MIN_ROWS: usize = 1 << 10;
const MAX_ROWS: usize = 1 << 15;
/// The number of rows is limited so that their levels and probabilities have about this many values.
const MAX_VALUES: usize = 1 << 22;
/// Each row has a probability of replacing a cell that is uniform from 0 to this.
const MAX_SWAP_RATE: f64 = 0.35;
/// The one-hot groups are detected on this many rows.
const MAX_GROUPING_ROWS: usize = 4096;

pub fn augment_rows(data: &TrainingData, random: &mut Random) -> Result<LevelMatrix> {
    let (n_training_rows, n_columns) = (data.levels.n_rows(), data.levels.n_columns);
    let max_rows = MAX_ROWS.min(MAX_VALUES / (n_columns + 4 * data.labels.n_classes));
    let n_rows = (ROWS_PER_TRAINING_ROW * n_training_rows).min(max_rows).max(MIN_ROWS);
    let mut total_count = 0;
    let cumulative_counts: Vec<_> = (0..n_training_rows as u32)
        .map(|row| {
            total_count += data.labels.get_row_count(row);
            total_count
        })
        .collect();
    let (groups, mut values) =
        (find_one_hot_groups(data), memory::try_zeroed_vec(n_rows * n_columns)?);
    for out in values.chunks_exact_mut(n_columns) {
        let position = random.next_below(total_count);
        out.copy_from_slice(
            data.levels.get_row(cumulative_counts.partition_point(|&end| end <= position) as u32),
        );
        // The replaced groups are drawn with replacement, and their number is rounded at random.
        let n_swaps = MAX_SWAP_RATE * random.next_f64() * groups.len() as f64 + random.next_f64();
        for _ in 0..n_swaps as usize {
            let group = groups[random.next_below(groups.len())].clone();
            let donor = data.levels.get_row(random.next_below(n_training_rows) as u32);
            out[group.clone()].copy_from_slice(&donor[group]);
        }
    }
    Ok(LevelMatrix { values, n_columns })
}

/// Partitions the features into ranges that are replaced together. A range is a single feature, or
/// consecutive indicators of which no row has two set.
fn find_one_hot_groups(data: &TrainingData) -> Vec<Range<usize>> {
    let rows = data.get_sample(MAX_GROUPING_ROWS);
    // `is_group_set` has an element for each of `rows` if the last group consists of indicators.
    let (mut groups, mut is_group_set) = (Vec::<Range<usize>>::new(), Vec::new());
    for (feature, range) in data.ranges.iter().enumerate() {
        let is_set: Vec<_> = match range.kind {
            FeatureKind::Indicator => {
                rows.iter().map(|&row| data.levels.get_row(row)[feature] > 0).collect()
            }
            _ => Vec::new(),
        };
        let is_exclusive = !is_set.is_empty()
            && !is_group_set.is_empty()
            && !is_set.iter().zip(&is_group_set).any(|(&new, &old): (_, &bool)| new && old);
        match groups.last_mut().filter(|_| is_exclusive) {
            Some(group) => {
                group.end += 1;
                is_group_set.iter_mut().zip(is_set).for_each(|(old, new)| *old |= new);
            }
            None => {
                groups.push(feature..feature + 1);
                is_group_set = is_set;
            }
        }
    }
    groups
}
