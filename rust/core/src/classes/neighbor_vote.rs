//! The vote of a query's nearest neighbors.

use crate::break_probability_tie;

/// Below this, a sum of inverse distances cannot overflow.
const MAX_INVERSE_DISTANCE: f64 = 1e290;

/// Counts the votes of one query's neighbors, in either class numbering. One counter is reused for
/// many queries.
#[derive(Default)]
pub struct VoteCounter {
    /// The `(class, weight)` of each neighbor, nearest first.
    pub votes: Vec<(u32, f64)>,
    /// The total weight of each class. All entries are zero between queries, so a query costs
    /// nothing for the classes that get no vote.
    class_totals: Vec<f64>,
}

impl VoteCounter {
    /// Treats each weight in `votes` as a distance, and replaces it with its inverse.
    ///
    /// If the sum of the inverses could overflow or be zero, as when the nearest distance is zero,
    /// the neighbors at the nearest distance get weight 1 and the others get 0.
    pub fn distances_to_weights(&mut self) {
        let max_inverse = 1.0 / self.votes[0].1;
        for (_, weight) in &mut self.votes {
            let inverse = 1.0 / *weight;
            *weight = if (f64::MIN_POSITIVE..MAX_INVERSE_DISTANCE).contains(&max_inverse) {
                inverse
            } else {
                f64::from(u8::from(inverse == max_inverse))
            };
        }
    }

    /// Replaces `votes` with one vote of weight 1 for each item of `classes`. Returns the result of
    /// [`Self::find_winner`], or `None` if `classes` is empty.
    pub fn majority_vote(
        &mut self,
        classes: impl Iterator<Item = u32>,
        n_classes: usize,
    ) -> Option<u32> {
        self.votes.clear();
        self.votes.extend(classes.map(|class| (class, 1.0)));
        (!self.votes.is_empty()).then(|| self.find_winner(n_classes))
    }

    /// Returns the number of votes for `class`, ignoring their weights.
    pub fn count_votes(&self, class: u32) -> usize {
        self.votes.iter().filter(|vote| vote.0 == class).count()
    }

    /// Returns the class with the greatest total weight. Among tied classes, the one that occurs
    /// first in `votes` wins.
    pub fn find_winner(&mut self, n_classes: usize) -> u32 {
        if let [(class, _)] = self.votes[..] {
            return class;
        }
        self.class_totals.resize(n_classes, 0.0);
        self.votes.iter().for_each(|&(class, weight)| self.class_totals[class as usize] += weight);
        let (mut winner, mut max_total) = (0, -1.0);
        for &(class, _) in &self.votes {
            let total = std::mem::take(&mut self.class_totals[class as usize]);
            (winner, max_total) = std::hint::select_unpredictable(
                total > max_total,
                (class, total),
                (winner, max_total),
            );
        }
        winner
    }

    /// Writes each class's fraction of the total weight to `probabilities`, which must hold one
    /// zero per class. The winner's probability is the unique maximum.
    pub fn write_probabilities(&mut self, probabilities: &mut [f64]) {
        let total: f64 = self.votes.iter().map(|(_, weight)| weight).sum();
        self.votes.iter().for_each(|&(class, weight)| probabilities[class as usize] += weight);
        probabilities.iter_mut().for_each(|probability| *probability /= total);
        break_probability_tie(probabilities, self.find_winner(probabilities.len()) as usize);
    }
}
