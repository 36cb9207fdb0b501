//! The vantage-point tree (Yianilos, 1993): a node has one pivot, and is split at the median
//! distance from it.

use ppcrs_core::Result;

use super::SplitStrategy;
use super::build::{Pivots, Subtree};
use crate::Algorithm;

/// The number of random members that are considered as the pivot.
const N_CANDIDATES: usize = 4;
/// The number of other random members on which the candidates are evaluated.
const N_TEST_ROWS: usize = 16;

pub struct VantagePoint;

impl SplitStrategy for VantagePoint {
    const ALGORITHM: Algorithm = Algorithm::VpTree;

    /// Selects the candidate whose distances to the test rows have the greatest variance.
    fn select_pivots(subtree: &mut Subtree) -> Result<Pivots> {
        let sample = subtree.sample_members(N_CANDIDATES + N_TEST_ROWS);
        let (candidates, test_rows) = sample.split_at(N_CANDIDATES);
        let (mut best_index, mut max_spread) = (0, 0.0);
        for (index, &candidate) in candidates.iter().enumerate() {
            let distances = subtree.compute_distances(&subtree.copy_row(candidate), test_rows)?;
            let mean = distances.iter().sum::<f64>() / test_rows.len() as f64;
            let spread: f64 = distances.iter().map(|distance| (distance - mean).powi(2)).sum();
            (best_index, max_spread) =
                if spread > max_spread { (index, spread) } else { (best_index, max_spread) };
        }
        subtree.members.swap(0, best_index);
        Ok(Pivots::Rows(1))
    }

    /// Assigns the nearer half of the rows to child 0. Ties are broken by index, so the split is
    /// even.
    fn assign_children(distances: &[Vec<f64>]) -> Vec<usize> {
        let keys = distances[0].iter().map(|distance| distance.to_bits()).zip(0usize..);
        let median =
            *keys.clone().collect::<Vec<_>>().select_nth_unstable(distances[0].len() / 2).1;
        keys.map(|key| usize::from(key >= median)).collect()
    }
}
