//! The `min_per_class` rule, which restores input rows so that a reduction loses no class.

use ppcrs_core::{Error, Job, Result};
use ppcrs_search::Neighbor;

use crate::{Dataset, Reduction};

impl Reduction {
    /// Gives each class at least `min_per_class` prototypes, or as many as it has rows if that is
    /// fewer, by restoring the rows of `dataset` that are nearest to the class mean.
    ///
    /// A restored row has its original class, and the weight 0 if the reduction has weights. Fails
    /// with [`Error::AllRowsRemoved`] if the result is empty.
    pub fn enforce_min_per_class(
        mut self,
        dataset: &Dataset,
        min_per_class: usize,
        job: &Job,
    ) -> Result<Self> {
        let mut class_counts = vec![0; dataset.n_classes()];
        self.appearance_ids.iter().for_each(|class| class_counts[class.index()] += 1);
        if self.vectors.is_empty() {
            self = self.restore_selected_rows(dataset, min_per_class, class_counts, job)?;
        } else {
            for ((class, rows), count) in dataset.iter_classes().zip(class_counts) {
                let n_missing = min_per_class.min(rows.len()).saturating_sub(count);
                if n_missing == 0 {
                    continue;
                }
                let candidates = sort_by_distance_to_mean(dataset, rows, job)?;
                for row in candidates.into_iter().take(n_missing) {
                    let weight = (!self.weights.is_empty()).then_some(0);
                    self.push_vector(&dataset.copy_row(row), class, weight);
                }
            }
        }
        if self.appearance_ids.is_empty() { Err(Error::AllRowsRemoved) } else { Ok(self) }
    }

    /// Applies the rule to a reduction that selects rows, and may have relabeled them.
    /// `class_counts` is its number of rows in each class.
    fn restore_selected_rows(
        self,
        dataset: &Dataset,
        min_per_class: usize,
        mut class_counts: Vec<usize>,
        job: &Job,
    ) -> Result<Self> {
        let mut output_classes = vec![None; dataset.n_rows()];
        for (&row, class) in self.sample_indices.iter().zip(self.appearance_ids) {
            output_classes[row as usize] = Some(class);
        }
        // Restoring the class of a relabeled row can take the class that it leaves below the
        // minimum, so repeat until a pass restores no such row.
        let mut has_converged = false;
        while !std::mem::replace(&mut has_converged, true) {
            for (class, rows) in dataset.iter_classes() {
                let n_missing =
                    min_per_class.min(rows.len()).saturating_sub(class_counts[class.index()]);
                if n_missing == 0 {
                    continue;
                }
                let mut candidates = sort_by_distance_to_mean(dataset, rows, job)?;
                candidates.retain(|&row| output_classes[row as usize] != Some(class));
                for &row in &candidates[..n_missing] {
                    class_counts[class.index()] += 1;
                    if let Some(previous_class) = output_classes[row as usize].replace(class) {
                        class_counts[previous_class.index()] -= 1;
                        has_converged = false;
                    }
                }
            }
        }
        Ok(Self::from_output_classes(&output_classes))
    }
}

/// Returns `rows` in ascending order of their distance to the mean of `rows`.
fn sort_by_distance_to_mean(dataset: &Dataset, rows: &[u32], job: &Job) -> Result<Vec<u32>> {
    let mut neighbors = dataset.compute_distances_to_mean(rows, job)?;
    neighbors.sort_unstable_by(Neighbor::compare);
    Ok(neighbors.into_iter().map(|neighbor| neighbor.row).collect())
}
