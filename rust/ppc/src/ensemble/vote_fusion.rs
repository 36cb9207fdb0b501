//! Vote fusion: each component votes for its nearest class, and the plurality wins (section 4.3).

use std::cmp::Reverse;

use ppcrs_core::Result;

use super::EnsembleSearch;

impl EnsembleSearch<'_> {
    /// Writes the class with the most votes to `class_ids`. The components are evaluated in rounds,
    /// and a query is dropped once the remaining components cannot change its result.
    pub(super) fn predict_by_vote(&mut self, class_ids: &mut [u32]) -> Result<()> {
        let ensemble = self.ensemble;
        let (n_components, n_classes) = (self.n_components, ensemble.n_classes());
        let mut votes = vec![0u32; self.batch.n_queries * n_classes];
        let mut undecided = self.list_all_queries();
        // No query can be decided before a majority of the components has voted.
        let mut round = 0..n_components / 2 + 1;
        while !round.is_empty() && !undecided.is_empty() {
            self.predict_per_component(round.clone(), &undecided, |prediction| {
                votes[prediction.query * n_classes + prediction.class] += 1;
            })?;
            let n_remaining = (n_components - round.end) as u32;
            undecided.retain(|&query| {
                let votes = &votes[query as usize * n_classes..][..n_classes];
                let best_class = self.argmax_votes(votes);
                class_ids[query as usize] = best_class as u32;
                votes.iter().filter(|&&count| count + n_remaining >= votes[best_class]).count() > 1
            });
            round =
                self.choose_next_round(round.end, undecided.len() * ensemble.layout.blocks.len());
        }
        Ok(())
    }

    /// Writes each class's fraction of the votes, and returns the predicted class of each query.
    pub(super) fn predict_proba_by_vote(
        &mut self,
        probabilities: &mut [f64],
    ) -> Result<Vec<usize>> {
        let (n_components, n_classes) = (self.n_components, self.ensemble.n_classes());
        let mut votes = vec![0u32; probabilities.len()];
        self.predict_per_component(0..n_components, &self.list_all_queries(), |prediction| {
            votes[prediction.query * n_classes + prediction.class] += 1;
        })?;
        for (probability, &count) in probabilities.iter_mut().zip(&votes) {
            *probability = f64::from(count) / n_components as f64;
        }
        Ok(votes.chunks_exact(n_classes).map(|votes| self.argmax_votes(votes)).collect())
    }

    fn argmax_votes(&self, votes: &[u32]) -> usize {
        self.ensemble.tie_break_order.argmin(|class| Reverse(votes[class]))
    }
}
