//! The single-threaded search of an ensemble for one batch of queries.

use std::ops::Range;

use ppcrs_core::{Error, Job, Result, Table, break_probability_tie};

use super::descent::MAX_SLOTS;
use super::lower_bounds_many_classes::QueryClassBounds;
use super::queries::QueryBatch;
use super::traversal::TrieTraverser;
use super::{Ensemble, Fusion};
use crate::quantizer::Quantizer;

/// A batch of queries and the state for searching an ensemble with it. Each method writes one
/// result, or one row of results, for each query.
pub struct EnsembleSearch<'a> {
    pub(super) ensemble: &'a Ensemble,
    pub(super) batch: QueryBatch,
    pub(super) traverser: TrieTraverser<'a>,
    /// The number of selected components. See [`Self::select_components`].
    pub(super) n_components: usize,
    /// The cached result of [`Self::get_lower_bounds`].
    pub(super) lower_bounds: Option<Vec<u32>>,
    /// The cached bounds in query-major order, which sum fusion uses if there are many classes.
    pub(super) many_class_bounds: Option<QueryClassBounds>,
}

impl<'a> EnsembleSearch<'a> {
    /// Quantizes `rows` of `table`. `table` and `quantizer` must have the ensemble's number of
    /// features, and `rows.len()` must not exceed the maximum of [`Ensemble::batch_size_limits`].
    pub fn new(
        ensemble: &'a Ensemble,
        quantizer: &Quantizer,
        table: &dyn Table,
        rows: Range<usize>,
        job: &'a Job<'a>,
    ) -> Result<Self> {
        let batch = QueryBatch::new(ensemble, quantizer, table, rows, job)?;
        Ok(Self {
            ensemble,
            batch,
            traverser: TrieTraverser::new(ensemble, job),
            n_components: ensemble.n_components,
            lower_bounds: None,
            many_class_bounds: None,
        })
    }

    /// Restricts all later calls to `components`. The cached lower bounds hold for any component,
    /// so they are reused.
    pub fn select_components(&mut self, components: &'a [usize]) -> Result<()> {
        let Some(&max_component) = components.iter().max() else {
            return Err(Error::Invalid("components must not be empty".into()));
        };
        if max_component >= self.ensemble.n_components {
            return Err(Error::Invalid(format!(
                "component {max_component} is out of range for an ensemble of {} components",
                self.ensemble.n_components
            )));
        }
        (self.traverser.selected_components, self.n_components) =
            (Some(components), components.len());
        Ok(())
    }

    /// Writes the predicted class of each query to `class_ids`.
    pub fn predict(&mut self, class_ids: &mut [u32]) -> Result<()> {
        match self.ensemble.fusion {
            Fusion::Vote => self.predict_by_vote(class_ids),
            Fusion::Sum => self.predict_by_sum(class_ids),
        }
    }

    /// Writes the class probabilities of each query to `probabilities`, in row-major order.
    pub fn predict_proba(&mut self, probabilities: &mut [f64]) -> Result<()> {
        let winners = match self.ensemble.fusion {
            Fusion::Vote => self.predict_proba_by_vote(probabilities),
            Fusion::Sum => self.predict_proba_by_sum(probabilities),
        }?;
        let rows = probabilities.chunks_exact_mut(self.ensemble.n_classes());
        rows.zip(winners).for_each(|(row, winner)| break_probability_tie(row, winner));
        Ok(())
    }

    /// Writes the distance from each query to each class, in row-major order. A distance is in
    /// codes, and is the mean over the components.
    pub fn compute_class_distances(&mut self, distances: &mut [f64]) -> Result<()> {
        let (n_components, n_classes) = (self.n_components, self.ensemble.n_classes());
        let totals = self.compute_total_distances(0..n_components)?;
        for (query, row) in distances.chunks_exact_mut(n_classes).enumerate() {
            for (class, distance) in row.iter_mut().enumerate() {
                *distance =
                    totals[class * self.batch.n_queries + query] as f64 / n_components as f64;
            }
        }
        Ok(())
    }

    pub(super) fn list_all_queries(&self) -> Vec<u32> {
        (0..self.batch.n_queries as u32).collect()
    }

    /// Returns a lower bound on any one component's distance from each query to each class, indexed
    /// by `class * n_queries + query`.
    pub(super) fn get_lower_bounds(&mut self) -> &[u32] {
        self.lower_bounds.get_or_insert_with(|| {
            self.ensemble.lower_bounds.compute_bounds(&self.ensemble.layout, &self.batch)
        })
    }

    /// Returns the components to evaluate before the next pruning step, from `first_component` on.
    /// At `n_traversals` each, they fill about a quarter of the slots of a descent. The range is
    /// empty only if no components remain.
    pub(super) fn choose_next_round(
        &self,
        first_component: usize,
        n_traversals: usize,
    ) -> Range<usize> {
        let round_len = (MAX_SLOTS / 4 / n_traversals.max(1)).max(1);
        first_component..self.n_components.min(first_component + round_len)
    }
}
