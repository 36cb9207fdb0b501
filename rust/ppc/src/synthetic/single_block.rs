//! The fast path for one block per class. The synthetic patterns are then the training rows, so a
//! single 1-NN search over all classes gives the prediction.

use ppcrs_core::ndarray::ArrayView2;
use ppcrs_core::{Job, Metric, Result, RowStore, Table, memory};
use ppcrs_search::{Algorithm, Index, QueryBatches, Request};

use super::SyntheticClassifier;

/// One index over the scaled, distinct rows of all classes.
#[derive(Debug)]
pub struct SingleBlockIndex {
    index: Box<dyn Index>,
    /// The class of each indexed row.
    class_ids: Vec<u32>,
}

impl SingleBlockIndex {
    /// Returns whether every class has a single block, with the features in ascending order.
    pub fn is_applicable(classifier: &SyntheticClassifier) -> bool {
        classifier.classes.iter().all(|class| {
            class.sub_patterns.len() == 1
                && class.partition.features().eq(0..classifier.n_features())
        })
    }

    /// Indexes the classes in tie-break order, because the search resolves a tie to the lowest row.
    pub fn new(classifier: &SyntheticClassifier, job: &Job) -> Result<Self> {
        let (n_rows, n_features) = (classifier.n_sub_patterns(), classifier.n_features());
        let (mut values, mut class_ids) =
            (memory::try_zeroed_vec(n_rows * n_features)?, Vec::new());
        for &class in classifier.tie_break_order.classes() {
            let rows = &classifier.classes[class].sub_patterns[0];
            let out = &mut values[class_ids.len() * n_features..][..rows.n_rows() * n_features];
            rows.read_rows(0, out);
            class_ids.resize(class_ids.len() + rows.n_rows(), class as u32);
            job.checkpoint()?;
        }
        let unscaled = ArrayView2::<f64>::from_shape((n_rows, n_features), &values)
            .expect("values has n_rows * n_features elements");
        let scaled =
            classifier.scaling.apply(&unscaled, |table| RowStore::from_table(table, job))?;
        drop(values);
        Ok(Self { index: Algorithm::Auto.build(&scaled, Metric::Euclidean, 1, job)?, class_ids })
    }

    /// Returns the class id of the indexed row that is nearest to each row of `scaled_queries`.
    pub fn predict(&self, scaled_queries: &dyn Table, job: &Job) -> Result<Vec<u32>> {
        let batches = QueryBatches::new(&*self.index, scaled_queries, 1, job)?;
        batches.map(&Request::nearest(1), 1, |collector, out| {
            out[0] = self.class_ids[collector.finish()[0].row as usize];
        })
    }
}
