//! Finds the class of each query's nearest synthetic pattern. All distances are squared.

use ppcrs_core::codec::to_corrupt_error;
use ppcrs_core::{
    Error, Job, Metric, Result, TILE_ROWS, Table, break_probability_tie, memory, simd, store_lanes,
};
use ppcrs_search::Collector;

use super::{ClassIndexes, SingleBlockIndex, SyntheticClassifier};

/// A task should take at least this many CPU cycles, to amortize its scheduling.
const MIN_TASK_CYCLES: usize = 200_000;
/// Limits the length of [`QueryBatch::values`] and of [`QueryBatch::distances`].
const MAX_BATCH_VALUES: usize = 1 << 18;
const MAX_BATCH_ROWS: usize = 768;

/// The queries of one task, and the buffers for searching them.
#[derive(Default)]
struct QueryBatch {
    /// The scaled queries, in row-major order.
    values: Vec<f64>,
    /// Indexed by `query * n_classes + class`. A pruned class has an infinite distance.
    distances: Vec<f64>,
    collectors: Vec<Collector<'static>>,
    active: ActiveQueries,
}

/// The queries for which the class that is being searched has not been pruned.
#[derive(Default)]
struct ActiveQueries {
    /// Each query's index in the batch, and its distance summed over the blocks searched so far.
    partial_sums: Vec<(usize, f64)>,
    /// Each query's values in the features of the next block.
    values: Vec<f64>,
    /// Each query's search radius in the next block.
    radii: Vec<f64>,
}

impl SyntheticClassifier {
    /// Returns the class id of each row of `table`. The class with the nearest mean is searched
    /// first, and any other class is pruned once its partial sum exceeds the best distance.
    pub fn predict(&self, table: &dyn Table, job: &Job) -> Result<Vec<u32>> {
        if let Some(index) = &self.single_block_index {
            let index = index
                .get_or_build(job, || SingleBlockIndex::new(self, job).map_err(to_corrupt_error))?;
            return self.scaling.apply(table, |scaled| index.predict(scaled, job));
        }
        let (n_features, n_classes) = (self.n_features(), self.n_classes());
        let indexes = self.get_or_build_indexes(job)?;
        self.map_batches(table, 1, job, |batch, class_ids: &mut [u32]| {
            let first_classes: Vec<_> = batch
                .values
                .chunks_exact(n_features)
                .map(|query| indexes.find_nearest_mean(query))
                .collect();
            let mut upper_bounds = vec![f64::INFINITY; class_ids.len()];
            for is_first_pass in [true, false] {
                for class in 0..n_classes {
                    let queries = (0..class_ids.len())
                        .filter(|&query| (first_classes[query] == class) == is_first_pass);
                    self.search_class(class, queries, &mut upper_bounds, batch, job)?;
                }
            }
            for (class_id, distances) in class_ids.iter_mut().zip(batch.distances.chunks(n_classes))
            {
                *class_id = self.tie_break_order.argmin(|class| distances[class]) as u32;
            }
            Ok(())
        })
    }

    /// Returns the class probabilities of each row of `table`, in row-major order. They depend on
    /// the distance to every class, so no class is pruned.
    pub fn predict_proba(&self, table: &dyn Table, job: &Job) -> Result<Vec<f64>> {
        let n_classes = self.n_classes();
        self.map_batches(table, n_classes, job, |batch, probabilities: &mut [f64]| {
            let mut upper_bounds = vec![0.0; probabilities.len() / n_classes];
            for class in 0..n_classes {
                upper_bounds.fill(f64::INFINITY);
                self.search_class(class, 0..upper_bounds.len(), &mut upper_bounds, batch, job)?;
            }
            for (probabilities, squared_distances) in
                probabilities.chunks_mut(n_classes).zip(batch.distances.chunks(n_classes))
            {
                let winner = self.tie_break_order.argmin(|class| squared_distances[class]);
                self.tie_break_order.distances_to_probabilities(
                    |class| squared_distances[class].sqrt(),
                    winner,
                    probabilities,
                );
                break_probability_tie(probabilities, winner);
            }
            Ok(())
        })
    }

    /// Computes the distance from each of `queries` to `class`. A distance that does not exceed
    /// `upper_bounds[query]` is written to `batch.distances`, and becomes the new upper bound.
    fn search_class(
        &self,
        class: usize,
        queries: impl Iterator<Item = usize>,
        upper_bounds: &mut [f64],
        batch: &mut QueryBatch,
        job: &Job,
    ) -> Result<()> {
        let ActiveQueries { partial_sums, values, radii } = &mut batch.active;
        partial_sums.clear();
        partial_sums.extend(queries.map(|query| (query, 0.0)));
        let blocks = &self.get_or_build_indexes(job)?.blocks[class];
        for (features, block) in self.classes[class].partition.blocks().iter().zip(blocks) {
            if partial_sums.is_empty() {
                break;
            }
            values.clear();
            radii.clear();
            for &(query, sum) in &*partial_sums {
                let row = &batch.values[query * self.n_features()..];
                values.extend(features.iter().map(|&feature| row[feature]));
                // The radius slightly exceeds `upper_bound - sum`, to allow for the sum's rounding.
                radii.push(
                    upper_bounds[query] * (1.0 + 4.0 * f64::EPSILON) - f64::min(sum, f64::MAX),
                );
            }
            block.compute_nearest_distances(values, radii, &mut batch.collectors, job)?;
            partial_sums.iter_mut().zip(&*radii).for_each(|((_, sum), distance)| *sum += distance);
            partial_sums.retain(|&(query, sum)| sum <= upper_bounds[query]);
        }
        for &(query, sum) in &*partial_sums {
            (batch.distances[query * self.n_classes() + class], upper_bounds[query]) = (sum, sum);
        }
        // A checkpoint reads the clock, which takes longer than one query on a small class.
        if upper_bounds.len() > 1 || class.is_multiple_of(64) { job.checkpoint() } else { Ok(()) }
    }

    /// Scales and validates the rows of `table` in parallel batches. `process_batch` writes
    /// `outputs_per_row` values for each row of a batch, and the result concatenates them.
    fn map_batches<T: Clone + Default + Send>(
        &self,
        table: &dyn Table,
        outputs_per_row: usize,
        job: &Job,
        process_batch: impl Fn(&mut QueryBatch, &mut [T]) -> Result<()> + Sync,
    ) -> Result<Vec<T>> {
        let (n_features, n_classes) = (self.n_features(), self.n_classes());
        let mut outputs =
            memory::try_filled_vec(table.n_rows().saturating_mul(outputs_per_row), T::default())?;
        let query_cycles = self.get_or_build_indexes(job)?.query_cycles;
        let max_rows = (MAX_BATCH_VALUES / n_features.max(n_classes)).clamp(1, MAX_BATCH_ROWS);
        let rows_per_task =
            job.choose_rows_per_task(table.n_rows(), MIN_TASK_CYCLES / query_cycles + 1, max_rows);
        self.scaling.apply(table, |scaled| {
            let tasks = outputs.chunks_mut(rows_per_task * outputs_per_row).enumerate();
            job.for_each("searching", tasks, |batch: &mut QueryBatch, (task, out)| {
                let (first_row, n_queries) = (task * rows_per_task, out.len() / outputs_per_row);
                batch.values.resize(n_queries * n_features, 0.0);
                scaled.read_rows(first_row, &mut batch.values);
                Error::check_finite(&batch.values, first_row, n_features)?;
                batch.distances.clear();
                batch.distances.resize(n_queries * n_classes, f64::INFINITY);
                process_batch(batch, out)
            })
        })?;
        Ok(outputs)
    }
}

impl ClassIndexes {
    /// Returns the class whose mean is nearest to `query`.
    fn find_nearest_mean(&self, query: &[f64]) -> usize {
        let (mut nearest_class, mut min_distance, mut distances) =
            (0, f64::INFINITY, [0.0; TILE_ROWS]);
        simd::dispatch!(simd::get_level(), simd => for tile in 0..self.blocks.len().div_ceil(TILE_ROWS) {
            store_lanes(self.class_means.compute_distances(simd, Metric::Euclidean, tile, query), &mut distances);
            // Padding lanes repeat the last class, so the strict comparison never selects them.
            for (class, &distance) in (tile * TILE_ROWS..).zip(&distances) {
                if distance < min_distance {
                    (nearest_class, min_distance) = (class, distance);
                }
            }
        });
        nearest_class
    }
}
