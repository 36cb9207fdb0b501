//! Sum fusion: the class with the smallest distance, summed over the components, wins.
//!
//! In this file, `totals` holds those sums, indexed by `class * n_queries + query`.

use std::hint::select_unpredictable;
use std::mem::take;
use std::ops::Range;

use ppcrs_core::Result;

use super::EnsembleSearch;
use super::traversal::TraversalRequest;

/// The class-query pairs that have not been pruned, as `(class, queries)` in tie-break order.
type Candidates = Vec<(usize, Vec<u32>)>;

impl EnsembleSearch<'_> {
    /// Returns the `totals` of all classes and queries over `components`.
    pub(super) fn compute_total_distances(&mut self, components: Range<usize>) -> Result<Vec<u64>> {
        let mut totals = vec![0; self.ensemble.n_classes() * self.batch.n_queries];
        self.add_distances(components, &self.list_all_candidates(), &mut totals)?;
        Ok(totals)
    }

    fn list_all_candidates(&self) -> Candidates {
        let classes = self.ensemble.tie_break_order.classes().iter();
        classes.map(|&class| (class, self.list_all_queries())).collect()
    }

    /// Groups the `(class, query)` items of `pairs` by class.
    fn group_candidates(&self, pairs: impl Iterator<Item = (usize, u32)>) -> Candidates {
        let (mut groups, mut group_of_class) =
            (Candidates::new(), vec![u32::MAX; self.ensemble.n_classes()]);
        for (class, query) in pairs {
            if group_of_class[class] == u32::MAX {
                group_of_class[class] = groups.len() as u32;
                groups.push((class, Vec::new()));
            }
            groups[group_of_class[class] as usize].1.push(query);
        }
        let classes = self.ensemble.tie_break_order.classes().iter();
        classes
            .filter_map(|&class| groups.get_mut(group_of_class[class] as usize).map(take))
            .collect()
    }

    /// Adds to `totals` the distance that each of `components` finds for each of `candidates`.
    fn add_distances(
        &mut self,
        components: Range<usize>,
        candidates: &Candidates,
        totals: &mut [u64],
    ) -> Result<()> {
        let n_queries = self.batch.n_queries;
        let queries_by_class = candidates.iter().map(|(class, queries)| (*class, &queries[..]));
        let requests = TraversalRequest::iter_product(components, queries_by_class);
        self.traverser.traverse(&self.batch, requests, |hits| {
            hits.add_distances_to(&mut totals[hits.class * n_queries..]);
        })
    }

    /// Returns, for each query, the class among `candidates` with the smallest total.
    fn argmin_classes(&self, candidates: &Candidates, totals: &[u64]) -> Vec<usize> {
        let n_queries = self.batch.n_queries;
        // Each element is (total, class).
        let mut minima = vec![(u64::MAX, 0); n_queries];
        for &(class, ref queries) in candidates {
            for query in queries.iter().map(|&query| query as usize) {
                let (candidate, best) = ((totals[class * n_queries + query], class), minima[query]);
                minima[query] = select_unpredictable(candidate.0 < best.0, candidate, best);
            }
        }
        minima.into_iter().map(|(_, class)| class).collect()
    }

    /// Adds the distances of `components` to the total of each query's class in `class_of_query`,
    /// and returns those totals.
    fn complete_totals(
        &mut self,
        components: Range<usize>,
        class_of_query: &[usize],
        totals: &mut [u64],
    ) -> Result<Vec<u64>> {
        let candidates = self.group_candidates(class_of_query.iter().copied().zip(0..));
        self.add_distances(components, &candidates, totals)?;
        let get_total =
            |(query, class): (usize, &usize)| totals[class * class_of_query.len() + query];
        Ok((0..).zip(class_of_query).map(get_total).collect())
    }

    /// Returns the initial candidates. `totals` must be all zeros, and is so again on return.
    ///
    /// With many classes, this computes the exact total of the class with the smallest lower bound,
    /// and keeps only the classes whose lower bound, summed over the components, does not exceed it.
    /// Otherwise every class is a candidate.
    fn prune_candidates(&mut self, totals: &mut [u64]) -> Result<Candidates> {
        let (ensemble, n_queries) = (self.ensemble, self.batch.n_queries);
        let cached_bounds = self.many_class_bounds.take();
        let Some(class_bounds) = cached_bounds.or_else(|| {
            ensemble.lower_bounds.compute_many_class_bounds(&ensemble.layout, &self.batch)
        }) else {
            return Ok(self.list_all_candidates());
        };
        let first_classes: Vec<_> =
            (0..n_queries).map(|query| class_bounds.argmin_bound(query)).collect();
        let upper_bounds = self.complete_totals(0..self.n_components, &first_classes, totals)?;
        // Only the candidates' bounds are copied to the class-major cache. The rest stay at 0, which
        // is also a valid lower bound.
        let (mut pairs, lower_bounds) =
            (Vec::new(), self.lower_bounds.get_or_insert_with(|| vec![0; totals.len()]));
        for query in 0..n_queries {
            totals[first_classes[query] * n_queries + query] = 0;
            let max_bound = upper_bounds[query] / self.n_components as u64;
            class_bounds.for_each_class_within(query, max_bound, |class| {
                lower_bounds[class * n_queries + query] = class_bounds.get(class, query);
                pairs.push((class, query as u32));
            });
        }
        self.many_class_bounds = Some(class_bounds);
        Ok(self.group_candidates(pairs.into_iter()))
    }

    /// Writes the class with the smallest total to `class_ids`, by branch and bound.
    ///
    /// The components are evaluated in rounds. The best class after the first round is evaluated on
    /// all components, which gives an upper bound. Any other class is pruned once its partial sum,
    /// plus the lower bound for the remaining components, exceeds that upper bound.
    pub(super) fn predict_by_sum(&mut self, class_ids: &mut [u32]) -> Result<()> {
        let (ensemble, n_queries) = (self.ensemble, self.batch.n_queries);
        let count_pairs = |candidates: &Candidates| {
            candidates.iter().map(|(_, queries)| queries.len()).sum::<usize>()
        };
        let mut totals = vec![0; ensemble.n_classes() * n_queries];
        let mut candidates = self.prune_candidates(&mut totals)?;
        let mut round = self.choose_next_round(
            0,
            count_pairs(&candidates) * ensemble.layout.classes[0].blocks.len(),
        );
        self.add_distances(round.clone(), &candidates, &mut totals)?;

        if round.end < self.n_components {
            let incumbents = self.argmin_classes(&candidates, &totals);
            let upper_bounds =
                self.complete_totals(round.end..self.n_components, &incumbents, &mut totals)?;
            while round.end < self.n_components {
                let (n_remaining, lower_bounds) =
                    ((self.n_components - round.end) as u64, self.get_lower_bounds());
                candidates.retain_mut(|(class, queries)| {
                    let (totals, lower_bounds) =
                        (&totals[*class * n_queries..], &lower_bounds[*class * n_queries..]);
                    retain_branchless(queries, |query| {
                        let min_total =
                            totals[query] + n_remaining * u64::from(lower_bounds[query]);
                        (incumbents[query] != *class) & (min_total <= upper_bounds[query])
                    });
                    !queries.is_empty()
                });
                round = self.choose_next_round(round.end, count_pairs(&candidates));
                self.add_distances(round.clone(), &candidates, &mut totals)?;
            }
            let unpruned_pairs = candidates
                .iter()
                .flat_map(|(class, queries)| queries.iter().map(|&query| (*class, query)));
            candidates =
                self.group_candidates(unpruned_pairs.chain(incumbents.into_iter().zip(0..)));
        }
        let winners = self.argmin_classes(&candidates, &totals);
        class_ids.iter_mut().zip(winners).for_each(|(class_id, winner)| *class_id = winner as u32);
        Ok(())
    }

    /// Writes probabilities that are proportional to a negative power of each class's total, and
    /// returns the predicted class of each query.
    pub(super) fn predict_proba_by_sum(&mut self, probabilities: &mut [f64]) -> Result<Vec<usize>> {
        let (n_components, n_queries) = (self.n_components, self.batch.n_queries);
        let totals = self.compute_total_distances(0..n_components)?;
        let winners = self.argmin_classes(&self.list_all_candidates(), &totals);
        for (query, row) in probabilities.chunks_exact_mut(self.ensemble.n_classes()).enumerate() {
            // Adding 1 to each component's distance keeps the weight of an exact match finite.
            let get_distance =
                |class: usize| (totals[class * n_queries + query] + n_components as u64) as f64;
            self.ensemble.tie_break_order.distances_to_probabilities(
                get_distance,
                winners[query],
                row,
            );
        }
        Ok(winners)
    }
}

/// Does the same as `Vec::retain` without a branch on `predicate`, which is unpredictable here.
fn retain_branchless(queries: &mut Vec<u32>, predicate: impl Fn(usize) -> bool) {
    let mut n_retained = 0;
    for index in 0..queries.len() {
        let query = queries[index];
        queries[n_retained] = query;
        n_retained += usize::from(predicate(query as usize));
    }
    queries.truncate(n_retained);
}
