//! The predictor of a partitioned pattern-count (PPC) ensemble. It quantizes a row to levels, and
//! then searches the tries of the ensemble.

use ppcrs_core::codec::ensure;
use ppcrs_core::{Job, Result, Table, memory};
use ppcrs_ppc::quantizer::Quantizer;
use ppcrs_ppc::{Ensemble, EnsembleSearch, NearestPattern};

/// The approximately nearest synthetic pattern of each query.
#[derive(Clone, Debug, PartialEq)]
pub struct NearestPatterns {
    /// The dequantized feature values of the patterns, in row-major order.
    pub patterns: Vec<f64>,
    pub class_ids: Vec<u32>,
    pub distances: Vec<f64>,
}

/// A PPC ensemble with the quantizer of its input.
#[derive(Clone, Debug)]
pub struct PpcPredictor {
    quantizer: Quantizer,
    ensemble: Ensemble,
}

impl PpcPredictor {
    /// Fails unless `quantizer` and `ensemble` have the same numbers of features and levels.
    pub fn new(quantizer: Quantizer, ensemble: Ensemble) -> Result<Self> {
        let level_codes = quantizer.level_codes();
        for (quantity, quantizer_count, ensemble_count) in [
            ("features", level_codes.n_features(), ensemble.n_features()),
            ("levels", level_codes.n_levels(), ensemble.n_levels()),
        ] {
            ensure(quantizer_count == ensemble_count, || {
                format!(
                    "the quantizer has {quantizer_count} {quantity}, but the ensemble has \
                     {ensemble_count}"
                )
            })?;
        }
        Ok(Self { quantizer, ensemble })
    }

    pub fn quantizer(&self) -> &Quantizer {
        &self.quantizer
    }

    pub fn ensemble(&self) -> &Ensemble {
        &self.ensemble
    }

    pub(crate) fn predict(&self, table: &dyn Table, job: &Job) -> Result<Vec<u32>> {
        self.map_batches(table, 1, job, |search, out| search.predict(out))
    }

    pub(crate) fn predict_proba(&self, table: &dyn Table, job: &Job) -> Result<Vec<f64>> {
        let n_classes = self.ensemble.n_classes();
        self.map_batches(table, n_classes, job, |search, out| search.predict_proba(out))
    }

    /// Returns the distance from each row of `table` to each class, averaged over the components,
    /// in row-major order.
    pub fn compute_class_distances(&self, table: &dyn Table, job: &Job) -> Result<Vec<f64>> {
        let unit = self.quantizer.level_codes().unit();
        self.map_batches(table, self.ensemble.n_classes(), job, |search, out| {
            search.compute_class_distances(out)?;
            out.iter_mut().for_each(|distance| *distance *= unit);
            Ok(())
        })
    }

    /// Returns, for each row of `table`, the nearest synthetic pattern that the ensemble finds.
    pub fn find_approximate_neighbors(
        &self,
        table: &dyn Table,
        job: &Job,
    ) -> Result<NearestPatterns> {
        let neighbors: Vec<NearestPattern> =
            self.map_batches(table, 1, job, |search, out| search.find_approximate_neighbors(out))?;
        let level_codes = self.quantizer.level_codes();
        let mut patterns = memory::try_with_capacity(neighbors.len() * level_codes.n_features())?;
        let codes = neighbors.iter().flat_map(|neighbor| &neighbor.codes);
        patterns.extend(codes.map(|&code| level_codes.get_value(code)));
        Ok(NearestPatterns {
            patterns,
            class_ids: neighbors.iter().map(|neighbor| neighbor.class_id as u32).collect(),
            distances: neighbors
                .iter()
                .map(|neighbor| f64::from(neighbor.distance) * level_codes.unit())
                .collect(),
        })
    }

    /// Returns, for each of `ensembles`, the number of rows of `table` for which it predicts the
    /// true class in `class_ids`. Each of `ensembles` is a list of component indices.
    pub fn count_correct(
        &self,
        ensembles: &[Vec<usize>],
        table: &dyn Table,
        class_ids: &[u32],
        job: &Job,
    ) -> Result<Vec<usize>> {
        table.check_label_count(class_ids.len())?;
        let (_progress, n_ensembles) =
            (job.begin_scope("evaluating ensembles", 1), ensembles.len().max(1));
        // Indexed by `row * n_ensembles + ensemble_index`.
        let predictions: Vec<u32> = self.map_batches(table, n_ensembles, job, |search, out| {
            let mut batch_predictions = vec![0; out.len() / n_ensembles];
            for (ensemble_index, components) in ensembles.iter().enumerate() {
                search.select_components(components)?;
                search.predict(&mut batch_predictions)?;
                out[ensemble_index..]
                    .iter_mut()
                    .step_by(n_ensembles)
                    .zip(&batch_predictions)
                    .for_each(|(out, &class_id)| *out = class_id);
            }
            Ok(())
        })?;
        let count_matches = |ensemble_index| {
            let column = predictions.iter().skip(ensemble_index).step_by(n_ensembles);
            column.zip(class_ids).filter(|(actual, expected)| actual == expected).count()
        };
        Ok((0..ensembles.len()).map(count_matches).collect())
    }

    /// Splits the rows of `table` into batches, which run in parallel, and returns
    /// `outputs_per_row` values for each row. `write_outputs(search, out)` writes those of one
    /// batch.
    fn map_batches<'a, T: Clone + Default + Send>(
        &'a self,
        table: &dyn Table,
        outputs_per_row: usize,
        job: &'a Job,
        write_outputs: impl Fn(&mut EnsembleSearch<'a>, &mut [T]) -> Result<()> + Sync,
    ) -> Result<Vec<T>> {
        table.check_feature_count(self.ensemble.n_features())?;
        let mut outputs =
            memory::try_filled_vec(table.n_rows().saturating_mul(outputs_per_row), T::default())?;
        let (min_batch_size, max_batch_size) = self.ensemble.batch_size_limits();
        let batch_size = job.choose_rows_per_task(table.n_rows(), min_batch_size, max_batch_size);
        let tasks = outputs.chunks_mut(batch_size * outputs_per_row).enumerate();
        job.for_each("searching", tasks, |(), (batch_index, out)| {
            let first_row = batch_index * batch_size;
            let rows = first_row..first_row + out.len() / outputs_per_row;
            let mut search =
                EnsembleSearch::new(&self.ensemble, &self.quantizer, table, rows, job)?;
            write_outputs(&mut search, out)
        })?;
        Ok(outputs)
    }
}
