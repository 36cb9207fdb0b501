//! The prediction of each component separately: its nearest class (the last step of Algorithm 3).

use std::ops::Range;

use ppcrs_core::Result;

use super::EnsembleSearch;
use super::descent::MAX_SLOTS;
use super::query_lists::QueryLists;
use super::traversal::TraversalRequest;

/// The sentinel, in place of a distance, a bound or a class, for tries that are not traversed.
const SKIPPED: u32 = u32::MAX;
/// Limits the distances, one for each component, class and query, that a round holds.
const MAX_ROUND_DISTANCES: usize = 16 * MAX_SLOTS;

/// The class that one component finds nearest to one query.
pub(super) struct ComponentPrediction {
    pub component: usize,
    pub query: usize,
    pub class: usize,
    /// The distance to that class, in codes.
    pub distance: u32,
}

impl EnsembleSearch<'_> {
    /// Calls `on_prediction` once for each of `components` and each of `queries`.
    ///
    /// A query first traverses the class with the smallest lower bound, which gives an upper bound.
    /// It then traverses only the classes whose lower bound does not exceed that upper bound.
    pub(super) fn predict_per_component(
        &mut self,
        components: Range<usize>,
        queries: &[u32],
        mut on_prediction: impl FnMut(ComponentPrediction),
    ) -> Result<()> {
        let (ensemble, n_queries) = (self.ensemble, self.batch.n_queries);
        let n_classes = ensemble.n_classes();
        let (first_pass, second_pass_bounds) = self.select_first_classes(queries);
        let round_len =
            (MAX_ROUND_DISTANCES / (n_classes * n_queries)).clamp(1, components.len().max(1));
        // Indexed by the component within the round, then by class, and then by query.
        let mut distances = vec![0; round_len * n_classes * n_queries];
        // Indexed by the component within the round, and then by query.
        let mut upper_bounds = vec![0; round_len * n_queries];
        let (mut second_pass, mut min_distances, mut nearest_classes) =
            (QueryLists::default(), vec![0; n_queries], vec![0; n_queries]);

        for round_start in components.clone().step_by(round_len) {
            let round = round_start..components.end.min(round_start + round_len);
            upper_bounds.fill(0);
            let requests =
                TraversalRequest::iter_product(round.clone(), first_pass.iter().enumerate());
            self.traverser.traverse(&self.batch, requests, |hits| {
                let row = hits.component - round_start;
                hits.add_distances_to(&mut upper_bounds[row * n_queries..]);
            })?;

            second_pass.clear();
            for (distances, upper_bounds) in distances
                .chunks_exact_mut(n_classes * n_queries)
                .zip(upper_bounds.chunks_exact(n_queries))
                .take(round.len())
            {
                for (class, distances) in distances.chunks_exact_mut(n_queries).enumerate() {
                    let lower_bounds = &second_pass_bounds[class * n_queries..][..n_queries];
                    for ((distance, lower_bound), upper_bound) in
                        distances.iter_mut().zip(lower_bounds).zip(upper_bounds)
                    {
                        *distance = if lower_bound <= upper_bound { 0 } else { SKIPPED };
                    }
                    second_pass.push_matching_indices(0, distances);
                    first_pass.get(class).iter().for_each(|&query| {
                        distances[query as usize] = upper_bounds[query as usize];
                    });
                }
            }
            let requests = second_pass.iter().enumerate().map(|(row, queries)| TraversalRequest {
                component: round_start + row / n_classes,
                class: row % n_classes,
                queries,
            });
            self.traverser.traverse(&self.batch, requests, |hits| {
                let row = (hits.component - round_start) * n_classes + hits.class;
                hits.add_distances_to(&mut distances[row * n_queries..]);
            })?;

            for (component, distances) in round.zip(distances.chunks_exact(n_classes * n_queries)) {
                ensemble.tie_break_order.argmin_batch(
                    distances,
                    &mut min_distances,
                    &mut nearest_classes,
                );
                for query in queries.iter().map(|&query| query as usize) {
                    on_prediction(ComponentPrediction {
                        component,
                        query,
                        class: nearest_classes[query] as usize,
                        distance: min_distances[query],
                    });
                }
            }
        }
        Ok(())
    }

    /// Assigns each of `queries` to the class with its smallest lower bound, and returns the list of
    /// queries of each class. It also returns a copy of the lower bounds, in which those pairs and
    /// all queries outside `queries` are [`SKIPPED`].
    fn select_first_classes(&mut self, queries: &[u32]) -> (QueryLists, Vec<u32>) {
        let (ensemble, n_queries) = (self.ensemble, self.batch.n_queries);
        let lower_bounds = self.get_lower_bounds();
        let (mut min_bounds, mut best_classes) = (vec![0; n_queries], vec![0; n_queries]);
        ensemble.tie_break_order.argmin_batch(lower_bounds, &mut min_bounds, &mut best_classes);
        let mut first_classes = vec![SKIPPED; n_queries];
        queries
            .iter()
            .for_each(|&query| first_classes[query as usize] = best_classes[query as usize]);

        let (mut first_pass, mut second_pass_bounds) =
            (QueryLists::default(), lower_bounds.to_vec());
        for (class, bounds) in (0..).zip(second_pass_bounds.chunks_exact_mut(n_queries)) {
            first_pass.push_matching_indices(class, &first_classes);
            for (bound, &first_class) in bounds.iter_mut().zip(&first_classes) {
                *bound =
                    if first_class == class || first_class == SKIPPED { SKIPPED } else { *bound };
            }
        }
        (first_pass, second_pass_bounds)
    }
}
