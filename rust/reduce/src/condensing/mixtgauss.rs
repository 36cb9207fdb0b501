//! MixtGauss (Lozano, 2007), whose prototypes are the means of a Gaussian mixture for each class.
//! The stopping rule is a reconstruction.

use ppcrs_core::{
    AppearanceId, Job, Metric, Random, Result, RowSubset, Table, find_first_duplicates,
};
use ppcrs_search::{Algorithm, QueryBatches, Request};

use super::mixture::GaussianMixture;
use crate::{Dataset, Reduction};

/// The initial standard deviation of each component, as a fraction of the range of a feature.
const INITIAL_STD_DEV: f64 = 0.1;
/// With more classes for each thread than this, the classes are fitted in parallel. With fewer,
/// they are fitted in sequence, and the rows of each class are processed in parallel.
const MAX_SEQUENTIAL_CLASSES_PER_THREAD: usize = 8;

/// The parameters of MixtGauss.
#[derive(Clone, Copy, Debug)]
pub struct MixtGauss {
    /// The number of mixture components, at least 1. A class gets at most as many as it has
    /// distinct rows.
    pub n_prototypes_per_class: usize,
    /// The maximum offset of an initial mean from the class mean, as a fraction of the range of
    /// each feature.
    pub jitter: f64,
    /// The number of initial EM steps, which are accepted regardless of the accuracy.
    pub warmup_iter: usize,
    /// The maximum number of EM steps after the warm-up.
    pub max_iter: usize,
    pub seed: u64,
}

impl MixtGauss {
    /// Fits the mixtures, and returns their means.
    ///
    /// After the warm-up, a class accepts an EM step only if 1-NN on the means of all classes then
    /// classifies at least as many of its rows correctly. Fitting stops when no class improves.
    pub fn condense(&self, dataset: &Dataset, job: &Job) -> Result<Reduction> {
        let n_steps = self.warmup_iter.saturating_add(self.max_iter);
        let progress = job.begin_scope("fitting mixtures", n_steps);
        let ranges = dataset.rows.compute_ranges().into_iter().map(|(min, max)| max - min);
        let features: Vec<_> = ranges
            .enumerate()
            .filter(|&(_, range)| range > 0.0)
            .map(|(index, range)| NonconstantFeature { index, range })
            .collect();
        let (mut class_tables, mut mixtures) = (Vec::new(), Vec::new());
        for (class, rows) in dataset.iter_classes() {
            let first_duplicates =
                find_first_duplicates(&RowSubset::new(&dataset.rows, rows), job)?;
            let n_distinct =
                (0..).zip(first_duplicates).filter(|(index, first)| index == first).count();
            let mut random = Random::from_stream(self.seed, [class.index(), 0, 0]);
            let draw_jitter = || self.jitter * (2.0 * random.next_f64() - 1.0);
            mixtures.push(GaussianMixture::new(
                self.n_prototypes_per_class.min(n_distinct),
                features.len(),
                INITIAL_STD_DEV.powi(2),
                draw_jitter,
            ));
            let mean = dataset.compute_mean(rows, job)?;
            class_tables.push(ScaledClassTable { dataset, rows, mean, features: &features });
        }

        if features.is_empty() {
            return Ok(collect_prototypes(&class_tables, &mixtures));
        }
        let run_em_steps = |mixtures: &[GaussianMixture]| -> Result<Vec<_>> {
            let run_em_step = |(mixture, table): (&GaussianMixture, &ScaledClassTable)| {
                mixture.run_em_step(table, job)
            };
            let tasks = mixtures.iter().zip(&class_tables);
            match class_tables.len() > MAX_SEQUENTIAL_CLASSES_PER_THREAD * job.n_threads() {
                true => job.map("fitting mixtures", tasks, run_em_step),
                false => tasks.map(run_em_step).collect(),
            }
        };
        let score_mixtures = |mixtures: &[GaussianMixture]| {
            count_correct_by_class(dataset, &collect_prototypes(&class_tables, mixtures), job)
        };
        for step in 0..self.warmup_iter {
            mixtures = run_em_steps(&mixtures)?;
            progress.set_progress(step + 1)?;
        }
        let mut scores = score_mixtures(&mixtures)?;
        for step in self.warmup_iter..n_steps {
            let new_mixtures = run_em_steps(&mixtures)?;
            let new_scores = score_mixtures(&new_mixtures)?;
            let has_improved = new_scores.iter().zip(&scores).any(|(new, old)| new > old);
            let is_rejected: Vec<_> =
                new_scores.iter().zip(&scores).map(|(new, old)| new < old).collect();
            for ((mixture, new_mixture), &is_rejected) in
                mixtures.iter_mut().zip(new_mixtures).zip(&is_rejected)
            {
                if !is_rejected {
                    *mixture = new_mixture;
                }
            }
            if !has_improved {
                break;
            }
            // A class that rejects its step also changes the scores of the other classes.
            scores = match is_rejected.contains(&true) {
                true => score_mixtures(&mixtures)?,
                false => new_scores,
            };
            progress.set_progress(step + 1)?;
        }
        Ok(collect_prototypes(&class_tables, &mixtures))
    }
}

/// Returns the means of `mixtures` in the original feature space. Both slices are indexed by
/// appearance id.
fn collect_prototypes(
    class_tables: &[ScaledClassTable],
    mixtures: &[GaussianMixture],
) -> Reduction {
    let mut reduction = Reduction::default();
    for ((class, table), mixture) in (0..).map(AppearanceId).zip(class_tables).zip(mixtures) {
        for mean in mixture.iter_means() {
            reduction.push_vector(&table.inverse_transform(mean), class, None);
        }
    }
    reduction
}

/// Returns, for each class, the number of its rows that 1-NN on the vectors of `prototypes`
/// classifies correctly.
pub(super) fn count_correct_by_class(
    dataset: &Dataset,
    prototypes: &Reduction,
    job: &Job,
) -> Result<Vec<usize>> {
    let index = Algorithm::Auto.build(&prototypes.to_row_store(job)?, Metric::Euclidean, 1, job)?;
    let predictions = QueryBatches::new(&*index, &dataset.rows, 1, job)?.map(
        &Request::nearest(1),
        1,
        |collector, out| out[0] = prototypes.appearance_ids[collector.finish()[0].row as usize],
    )?;
    let count_correct = |(class, rows): (AppearanceId, &[u32])| {
        rows.iter().filter(|&&row| predictions[row as usize] == class).count()
    };
    Ok(dataset.iter_classes().map(count_correct).collect())
}

/// A feature that has more than one value in the data set.
struct NonconstantFeature {
    index: usize,
    /// The maximum minus the minimum, over all classes.
    range: f64,
}

/// A view of the rows of one class. It has only the nonconstant features, each centered on the
/// class mean and divided by its range.
struct ScaledClassTable<'a> {
    dataset: &'a Dataset,
    rows: &'a [u32],
    /// The class mean of every feature of `dataset`.
    mean: Vec<f64>,
    features: &'a [NonconstantFeature],
}

impl ScaledClassTable<'_> {
    /// Maps a point of this table back to the feature space of the data set.
    fn inverse_transform(&self, scaled_values: impl Iterator<Item = f64>) -> Vec<f64> {
        // Constant features are copied from a row, because their mean can have a rounding error.
        let mut vector = self.dataset.copy_row(self.rows[0]);
        for (value, feature) in scaled_values.zip(self.features) {
            vector[feature.index] = self.mean[feature.index] + value * feature.range;
        }
        vector
    }
}

impl Table for ScaledClassTable<'_> {
    fn n_rows(&self) -> usize {
        self.rows.len()
    }

    fn n_columns(&self) -> usize {
        self.features.len()
    }

    fn read_rows(&self, first_row: usize, out: &mut [f64]) {
        let mut values = vec![0.0; self.mean.len()];
        for (out, &row) in out.chunks_exact_mut(self.features.len()).zip(&self.rows[first_row..]) {
            self.dataset.rows.read_rows(row as usize, &mut values);
            for (out, &NonconstantFeature { index, range }) in out.iter_mut().zip(self.features) {
                *out = (values[index] - self.mean[index]) / range;
            }
        }
    }
}
