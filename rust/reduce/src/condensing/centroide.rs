//! Centroide and WeightedCentroide (Lozano, 2007), which are reconstructions of low confidence.
//!
//! They run the greedy selection of MaxNCN, and move each leader to the centroid of itself and the
//! members that it absorbs.

use ppcrs_core::{Job, Result, Table};

use super::ncn_groups::{GroupSizeLimit, NcnGroups};
use crate::limits::check_conflicting_duplicates;
use crate::reduction::filter_by_mask;
use crate::{Dataset, Reduction};

/// The parameters of Centroide and WeightedCentroide.
#[derive(Clone, Copy, Debug)]
pub struct Centroide {
    /// Whether a centroid weights each position by the number of input rows that it represents.
    pub is_weighted: bool,
    /// Whether to repeat the method on its own output until a pass merges nothing.
    pub iterate: bool,
    pub max_group_size: GroupSizeLimit,
}

impl Centroide {
    /// Returns the final position of each row that is not absorbed. Its weight is the number of
    /// input rows that it represents.
    pub fn condense(&self, dataset: &Dataset, job: &Job) -> Result<Reduction> {
        if self.iterate {
            check_conflicting_duplicates(dataset, job)?;
        }
        let (mut rows, mut appearance_ids) = (dataset.rows.clone(), dataset.appearance_ids.clone());
        let mut weights = vec![1; dataset.n_rows()];
        loop {
            let all_rows: Vec<_> = (0..appearance_ids.len() as u32).collect();
            // The position of each leader that has moved. Groups use the positions in `rows`.
            let mut centroids: Vec<Option<Vec<f64>>> = vec![None; all_rows.len()];
            let take_position = |centroids: &mut [Option<Vec<f64>>], row: u32| {
                centroids[row as usize].take().unwrap_or_else(|| <dyn Table>::copy_row(&rows, row))
            };
            let groups = NcnGroups::new(dataset, &rows, &appearance_ids, self.max_group_size, job)?;
            let is_live = groups.select_greedily(&all_rows, job, |leader, members| {
                let (mut sums, mut denominator, mut total_weight) =
                    (vec![0.0; dataset.n_features()], 0.0, 0);
                for &row in [leader].iter().chain(members) {
                    let coefficient =
                        if self.is_weighted { f64::from(weights[row as usize]) } else { 1.0 };
                    sums.iter_mut()
                        .zip(take_position(&mut centroids, row))
                        .for_each(|(sum, value)| *sum += coefficient * value);
                    denominator += coefficient;
                    total_weight += weights[row as usize];
                }
                centroids[leader as usize] =
                    Some(sums.into_iter().map(|sum| sum / denominator).collect());
                weights[leader as usize] = total_weight;
            })?;

            let mut reduction = Reduction::default();
            for row in filter_by_mask(&all_rows, is_live) {
                let (class, weight) =
                    (appearance_ids[row as usize], weights[row as usize] as usize);
                reduction.push_vector(&take_position(&mut centroids, row), class, Some(weight));
            }
            if !self.iterate || reduction.appearance_ids.len() == all_rows.len() {
                return Ok(reduction);
            }
            (rows, appearance_ids, weights) =
                (reduction.to_row_store(job)?, reduction.appearance_ids, reduction.weights);
        }
    }
}
