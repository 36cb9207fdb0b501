//! The weighted vote of an ensemble's members.

use crate::{Result, TieBreakOrder, memory};

/// The votes of `n_voters` ensemble members for each row of a table, in either class numbering.
pub struct WeightedVotes<'a> {
    /// The class that each voter predicts for each row, at index `row * n_voters + voter`.
    pub classes: &'a [u32],
    /// Non-negative weights: either one per entry of `classes`, or one per voter for all rows.
    pub weights: &'a [f64],
    pub n_voters: usize,
    pub tie_break_order: &'a TieBreakOrder,
}

impl WeightedVotes<'_> {
    /// Yields, for each row, an iterator over its `(class, weight)` votes.
    fn iter_rows(
        &self,
    ) -> impl ExactSizeIterator<Item = impl Iterator<Item = (usize, f64)> + Clone> {
        self.classes.chunks_exact(self.n_voters).enumerate().map(|(row, classes)| {
            let weights = &self.weights[row * self.n_voters % self.weights.len()..];
            classes.iter().zip(weights).map(|(&class, &weight)| (class as usize, weight))
        })
    }

    /// Returns the class with the greatest total weight in each row. The cost of a row does not
    /// depend on the number of classes.
    pub fn find_winners(&self) -> Vec<u32> {
        let positions = self.tie_break_order.to_positions();
        let mut class_totals = vec![0.0; positions.len()];
        // This also resets the totals that it reads to zero, for the next row.
        let take_winner = |classes: &mut dyn Iterator<Item = usize>, class_totals: &mut [f64]| {
            let (mut winner, mut max_total) = (self.tie_break_order.classes()[0], 0.0);
            for class in classes {
                let total = std::mem::take(&mut class_totals[class]);
                if total > max_total || (total == max_total && positions[class] < positions[winner])
                {
                    (winner, max_total) = (class, total);
                }
            }
            winner as u32
        };
        let winners = self.iter_rows().map(|votes| {
            votes.clone().for_each(|(class, weight)| class_totals[class] += weight);
            take_winner(&mut votes.map(|(class, _)| class), &mut class_totals)
        });
        winners.collect()
    }

    /// Returns each class's fraction of each row's total weight, as a row-major matrix. A row whose
    /// weights are all zero gets uniform probabilities.
    pub fn compute_probabilities(&self) -> Result<Vec<f64>> {
        let n_classes = self.tie_break_order.classes().len();
        let mut probabilities =
            memory::try_zeroed_vec(self.iter_rows().len().saturating_mul(n_classes))?;
        for (votes, class_totals) in self.iter_rows().zip(probabilities.chunks_exact_mut(n_classes))
        {
            votes.for_each(|(class, weight)| class_totals[class] += weight);
            if class_totals.iter().all(|&total| total == 0.0) {
                class_totals.fill(1.0);
            }
            self.tie_break_order.votes_to_probabilities(class_totals);
        }
        Ok(probabilities)
    }
}
