//! Learning vector quantization (Kohonen, 1995).

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ppcrs_core::{Codebook, Error, Job, Random, Result, RowSubset, Table};

use super::mixtgauss::count_correct_by_class;
use crate::dataset::MAX_ABS_VALUE;
use crate::neighbor_index::NeighborIndex;
use crate::reduction::filter_by_mask;
use crate::{Dataset, Reduction};

/// The initial prototypes are rows that leave-one-out k-NN with this k classifies correctly.
const N_NEIGHBORS_FOR_INITIALIZATION: usize = 5;
/// The limit on steps × prototypes × features.
const MAX_COST: usize = 10_usize.pow(13);
/// The factors of `learning_rate` at which the safeguard trains again.
const RETRY_RATE_FACTORS: [f64; 3] = [0.25, 0.0625, 0.015625];
const STEPS_PER_PROGRESS_UPDATE: usize = 16;

/// The update rule. A training row attracts a prototype of its class, and repels one of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LvqVariant {
    /// Updates the nearest prototype.
    Lvq1,
    /// Updates the nearest prototype, with an adaptive learning rate for each prototype.
    Olvq1,
    /// Updates the two nearest prototypes, if exactly one has the class of the row and the row is
    /// in the window between them.
    Lvq21,
    /// Updates as `Lvq21` does, and also at a reduced rate if both have the class of the row.
    Lvq3,
}

impl LvqVariant {
    /// Each variant with its value of the `variant` parameter.
    pub const NAMED: [(Self, &str); 4] = [
        (Self::Lvq1, "lvq1"),
        (Self::Olvq1, "olvq1"),
        (Self::Lvq21, "lvq2.1"),
        (Self::Lvq3, "lvq3"),
    ];
}

/// The parameters of learning vector quantization.
#[derive(Clone, Copy, Debug)]
pub struct Lvq {
    pub variant: LvqVariant,
    /// The total number of prototypes. It is raised to satisfy `min_per_class`, and lowered to the
    /// number of rows.
    pub n_prototypes: usize,
    /// The minimum number of prototypes of a class that has enough rows. A value of 0 acts as 1.
    pub min_per_class: usize,
    /// The number of training rows that are drawn, with replacement.
    pub n_steps: usize,
    /// The initial learning rate. It decays linearly to zero, except with [`LvqVariant::Olvq1`].
    pub learning_rate: f64,
    /// A row is in the window if the ratio of its distances to the two nearest prototypes exceeds
    /// `(1 - window) / (1 + window)`.
    pub window: f64,
    /// The factor of the learning rate at which [`LvqVariant::Lvq3`] attracts two prototypes.
    pub epsilon: f64,
    /// Whether to guarantee a training accuracy at least as high as that of the initial codebook.
    pub safeguard: bool,
    pub seed: u64,
}

/// The sort key of a class, compared field by field. The maximum gets the next prototype.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct AllocationPriority {
    /// The proportional number of prototypes minus the allocated number, times the number of rows.
    deficit: i64,
    class_size: usize,
    class_index: Reverse<usize>,
}

impl Lvq {
    /// Initializes a codebook from rows of `dataset`, trains it, and returns its prototypes.
    pub fn condense(&self, dataset: &Dataset, job: &Job) -> Result<Reduction> {
        let prototype_counts = self.allocate_prototypes(dataset);
        let cost_per_step = prototype_counts.iter().sum::<usize>() * dataset.n_features();
        let cost = self.n_steps.saturating_mul(cost_per_step);
        Error::check_limit("steps x prototypes x features", cost, MAX_COST)?;
        let initial_rows = self.select_initial_rows(dataset, &prototype_counts, job)?;
        let trained_codebook = self.train_codebook(dataset, &initial_rows, job)?;
        if self.safeguard {
            return self.apply_safeguard(trained_codebook, dataset, &initial_rows, job);
        }
        trained_codebook.ok_or_else(|| {
            Error::Invalid(format!(
                "the prototypes were pushed to infinity with learning_rate = {}. \
                 Lower learning_rate",
                self.learning_rate
            ))
        })
    }

    /// Returns `trained_codebook` if it classifies at least as many rows correctly as the initial
    /// codebook. Otherwise returns the most accurate of the initial codebook and those that are
    /// trained at lower learning rates.
    fn apply_safeguard(
        &self,
        trained_codebook: Option<Reduction>,
        dataset: &Dataset,
        initial_rows: &[u32],
        job: &Job,
    ) -> Result<Reduction> {
        let count_correct = |codebook: &Reduction| -> Result<usize> {
            Ok(count_correct_by_class(dataset, codebook, job)?.into_iter().sum())
        };
        let mut best_codebook = Reduction::default();
        for &row in initial_rows {
            best_codebook.push_vector(&dataset.copy_row(row), dataset.get_class(row), None);
        }
        let mut max_correct = count_correct(&best_codebook)?;
        if let Some(codebook) = trained_codebook
            && count_correct(&codebook)? >= max_correct
        {
            return Ok(codebook);
        }
        for factor in RETRY_RATE_FACTORS {
            let retry = Self { learning_rate: self.learning_rate * factor, ..*self };
            if let Some(codebook) = retry.train_codebook(dataset, initial_rows, job)? {
                let n_correct = count_correct(&codebook)?;
                if n_correct > max_correct {
                    (best_codebook, max_correct) = (codebook, n_correct);
                }
            }
        }
        Ok(best_codebook)
    }

    /// Trains a codebook that starts at `initial_rows`. Returns `None` if a prototype diverges
    /// beyond `MAX_ABS_VALUE`.
    fn train_codebook(
        &self,
        dataset: &Dataset,
        initial_rows: &[u32],
        job: &Job,
    ) -> Result<Option<Reduction>> {
        let appearance_ids: Vec<_> =
            initial_rows.iter().map(|&row| dataset.get_class(row)).collect();
        let mut codebook = Codebook::new(&RowSubset::new(&dataset.rows, initial_rows));
        let (mut adaptive_rates, mut point) =
            (vec![self.learning_rate; initial_rows.len()], vec![0.0; dataset.n_features()]);
        let mut random = Random::from_stream(self.seed, [0; 3]);
        job.begin_stage("training prototypes", self.n_steps);
        for step in 0..self.n_steps {
            let row = random.next_below(dataset.n_rows());
            dataset.rows.read_rows(row, &mut point);
            let rate = self.learning_rate * (1.0 - step as f64 / self.n_steps as f64);
            let get_sign = |prototype: usize| {
                if appearance_ids[prototype] == dataset.get_class(row as u32) { 1.0 } else { -1.0 }
            };
            let [(first, first_distance), (second, second_distance)] =
                codebook.find_two_nearest(&point);
            let distance_ratio = if second_distance == 0.0 {
                1.0
            } else {
                first_distance.sqrt() / second_distance.sqrt()
            };
            let is_in_window = distance_ratio > (1.0 - self.window) / (1.0 + self.window);
            let mut update_prototypes = |prototypes: &[usize], rate: f64| {
                prototypes.iter().for_each(|&prototype| {
                    codebook.move_toward(prototype, &point, get_sign(prototype) * rate)
                });
            };
            match self.variant {
                LvqVariant::Lvq1 => update_prototypes(&[first], rate),
                LvqVariant::Olvq1 => {
                    let rate = adaptive_rates[first];
                    update_prototypes(&[first], rate);
                    adaptive_rates[first] =
                        self.learning_rate.min(rate / (1.0 + get_sign(first) * rate));
                }
                _ if get_sign(first) != get_sign(second) && is_in_window => {
                    update_prototypes(&[first, second], rate)
                }
                LvqVariant::Lvq3
                    if first != second && get_sign(first) + get_sign(second) == 2.0 =>
                {
                    update_prototypes(&[first, second], self.epsilon * rate);
                }
                _ => {}
            }
            if step % STEPS_PER_PROGRESS_UPDATE == STEPS_PER_PROGRESS_UPDATE - 1 {
                job.advance_progress(STEPS_PER_PROGRESS_UPDATE)?;
            }
        }
        let vectors = codebook.into_rows();
        let is_bounded = vectors.iter().all(|value| value.abs() <= MAX_ABS_VALUE);
        Ok(is_bounded.then(|| Reduction { vectors, appearance_ids, ..Reduction::default() }))
    }

    /// Returns the number of prototypes of each class. Every class starts with `min_per_class`, and
    /// each further prototype goes to the class that is furthest below its proportional number.
    fn allocate_prototypes(&self, dataset: &Dataset) -> Vec<usize> {
        let n_prototypes = self.n_prototypes.min(dataset.n_rows());
        let mut counts: Vec<_> = dataset
            .iter_classes()
            .map(|(_, rows)| self.min_per_class.max(1).min(rows.len()))
            .collect();
        let compute_priority = |class_index: usize, count: usize| {
            let class_size = dataset.rows_by_class.rows(class_index).len();
            let deficit = (class_size * n_prototypes) as i64 - (count * dataset.n_rows()) as i64;
            AllocationPriority { deficit, class_size, class_index: Reverse(class_index) }
        };
        let mut queue: BinaryHeap<_> = counts
            .iter()
            .enumerate()
            .map(|(class_index, &count)| compute_priority(class_index, count))
            .collect();
        for _ in counts.iter().sum()..n_prototypes {
            let Reverse(class_index) = queue.pop().unwrap_or_default().class_index;
            counts[class_index] += 1;
            queue.push(compute_priority(class_index, counts[class_index]));
        }
        counts
    }

    /// Draws `prototype_counts[class]` rows of each class. It prefers rows that leave-one-out k-NN
    /// classifies correctly, and uses misclassified rows only if there are too few of those.
    ///
    /// The rows of a class are tested in batches, in a shuffled order, until enough are correct.
    fn select_initial_rows(
        &self,
        dataset: &Dataset,
        prototype_counts: &[usize],
        job: &Job,
    ) -> Result<Vec<u32>> {
        let n_neighbors = N_NEIGHBORS_FOR_INITIALIZATION;
        let index = NeighborIndex::new(dataset, &dataset.list_all_rows(), n_neighbors, job)?;
        let mut initial_rows = Vec::new();
        for ((class, rows), &count) in dataset.iter_classes().zip(prototype_counts) {
            let (mut rows, mut correct_rows, mut misclassified_rows) =
                (rows.to_vec(), Vec::new(), Vec::new());
            Random::from_stream(self.seed, [1, class.index(), 0]).shuffle(&mut rows);
            let mut untested_rows = &rows[..];
            while correct_rows.len() < count && !untested_rows.is_empty() {
                let batch_size = (2 * count + misclassified_rows.len()).min(untested_rows.len());
                let batch;
                (batch, untested_rows) = untested_rows.split_at(batch_size);
                let is_correct = index.evaluate_leave_one_out(batch, n_neighbors)?;
                let is_misclassified = is_correct.iter().map(|is_correct| !is_correct);
                misclassified_rows.extend(filter_by_mask(batch, is_misclassified));
                correct_rows.extend(filter_by_mask(batch, is_correct));
            }
            initial_rows.extend(correct_rows.into_iter().chain(misclassified_rows).take(count));
        }
        Ok(initial_rows)
    }
}
