//! The teacher: a large, accurate classifier that guides the training of a small one.
//!
//! It blends the logits of boosted trees and of logistic regression. Each is an ensemble whose
//! members hold out one fold each, and the held-out rows determine the number of trees and the
//! blend. Only the teacher's results are kept: which features and thresholds matter, and the class
//! probabilities of augmented rows.

mod augmentation;
mod bins;
mod boosting;
mod logistic;
mod tree;

use bins::BinnedRows;
use boosting::BoostedTrees;
use logistic::LogisticModel;
use ppcrs_core::{Job, Random, Result};

use crate::data::{LevelMatrix, TrainingData};

/// The blend is evaluated at the multiples of the reciprocal of this.
const N_BLEND_STEPS: u8 = 5;
/// It is above 1 because the held-out rows also tuned the two models.
const POSTERIOR_TEMPERATURE: f32 = 3.0;
/// There are enough ensemble members to hold out about this many values in total.
const TARGET_ENSEMBLE_VALUES: usize = 120_000;
const MIN_MEMBERS: usize = 2;
const MAX_MEMBERS: usize = 5;
/// A table has more folds than [`MAX_MEMBERS`] if they would have more than this many rows.
const MAX_FOLD_ROWS: usize = 3000;
/// The class separation of a feature is added to its importance with this weight, so that features
/// that the teacher does not use are ranked too.
const SEPARATION_WEIGHT: f32 = 0.01;
const AUGMENTED_ROWS_PER_TASK: usize = 960;

/// The rows of one ensemble member, as indices into [`BinnedRows`].
struct Fold {
    train_rows: Vec<u32>,
    test_rows: Vec<u32>,
}

pub struct Teacher {
    /// The share of each feature in the reduction of the loss. They sum to about 1.
    pub importances: Vec<f32>,
    /// The misclassification rate on the held-out rows.
    pub error_rate: f32,
    /// For each feature, the gain of the splits above each level, in increasing order of level.
    pub(crate) threshold_gains: Vec<Vec<(u16, f32)>>,
    pub(crate) augmented_rows: LevelMatrix,
    /// The class probabilities of `augmented_rows`, row-major and indexed by appearance id.
    pub(crate) probabilities: Vec<f32>,
}

impl Teacher {
    pub fn fit(data: &TrainingData, seed: u64, job: &Job) -> Result<Self> {
        let (n_classes, _scope) =
            (data.labels.n_classes, job.begin_scope("training the teacher", 1));
        let separations = normalize_sum(data.measure_class_separation(job)?);
        let mut random = Random::from_stream(seed, [3, 0, 0]);
        let rows = BinnedRows::new(data, &separations, &mut random)?;
        let folds = make_folds(&rows);
        let trees = BoostedTrees::fit(&rows, &folds, seed, job)?;
        let test_rows: Vec<_> = folds.iter().flat_map(|fold| fold.test_rows.clone()).collect();
        let tree_loss = rows.sum_losses(&test_rows, &trees.test_logits);
        let linear = LogisticModel::fit(&rows, &folds, tree_loss, seed, job)?;

        let blend_test_logits =
            |share| blend_values(&trees.test_logits, &linear.test_logits, share);
        let linear_share =
            estimate_share(|share| rows.sum_losses(&test_rows, &blend_test_logits(share)));
        let test_logits = blend_test_logits(linear_share);
        let test_results = test_logits.chunks_exact(n_classes).zip(&test_rows);
        let errors = test_results.filter(|&(logits, &row)| argmax(logits) != rows.get_class(row));
        let error_rate = errors.count() as f32 / test_rows.len().max(1) as f32;

        let mut importances: Vec<_> = separations.iter().map(|x| SEPARATION_WEIGHT * x).collect();
        let mut threshold_gains = vec![Vec::new(); importances.len()];
        let blended = blend_values(&trees.importances, &linear.importances, linear_share);
        for (feature, importance) in rows.features.iter().zip(blended) {
            importances[feature.input_index] += importance;
            let gains = trees.bin_gains[feature.get_bin_range()].iter().copied();
            threshold_gains[feature.input_index] =
                feature.max_levels.iter().copied().zip(gains).collect();
        }

        let augmented_rows = augmentation::augment_rows(data, &mut random)?;
        let tasks =
            augmented_rows.values.chunks(AUGMENTED_ROWS_PER_TASK * augmented_rows.n_columns);
        let probabilities = job.map("", tasks, |levels| {
            let bins = rows.compute_bins(levels.chunks_exact(augmented_rows.n_columns));
            let mut logits =
                if linear_share < 1.0 { trees.predict(&bins) } else { linear.predict(&bins) };
            if linear_share.fract() > 0.0 {
                logits = blend_values(&logits, &linear.predict(&bins), linear_share);
            }
            logits.chunks_exact_mut(n_classes).for_each(apply_softmax);
            Ok(logits)
        })?;
        let probabilities = probabilities.concat();
        Ok(Self { importances, error_rate, threshold_gains, augmented_rows, probabilities })
    }
}

/// Returns stratified folds. The rows of a class with a single row are never held out.
fn make_folds(rows: &BinnedRows) -> Vec<Fold> {
    let n_folds = (rows.n_rows() / MAX_FOLD_ROWS).max(MAX_MEMBERS);
    let n_members =
        (TARGET_ENSEMBLE_VALUES / (rows.n_entries() + 1)).clamp(MIN_MEMBERS, MAX_MEMBERS);
    let make_fold = |fold_index| {
        let is_held_out = |&row: &u32| {
            row as usize % n_folds == fold_index && rows.class_sizes[rows.get_class(row)] > 1
        };
        let (test_rows, train_rows) = (0..rows.n_rows() as u32).partition(is_held_out);
        Fold { train_rows, test_rows }
    };
    (0..n_members).map(make_fold).collect()
}

/// Returns the posterior mean of the share of logistic regression, given its negative log-likelihood.
fn estimate_share(compute_loss: impl Fn(f32) -> f32) -> f32 {
    let shares = (0..=N_BLEND_STEPS).map(|step| f32::from(step) / f32::from(N_BLEND_STEPS));
    let mut weights: Vec<_> =
        shares.clone().map(|share| -compute_loss(share) / POSTERIOR_TEMPERATURE).collect();
    apply_softmax(&mut weights);
    // Rounding skips the prediction of a model whose share is negligible.
    (shares.zip(weights).map(|(share, weight)| share * weight).sum::<f32>() * 16.0).round() / 16.0
}

fn blend_values(first: &[f32], second: &[f32], second_share: f32) -> Vec<f32> {
    first.iter().zip(second).map(|(a, b)| a + second_share * (b - a)).collect()
}

/// Scales the non-negative `values` so that they sum to 1, unless all are 0.
fn normalize_sum(mut values: Vec<f32>) -> Vec<f32> {
    let total = values.iter().sum::<f32>().max(f32::MIN_POSITIVE);
    values.iter_mut().for_each(|value| *value /= total);
    values
}

/// Returns the index of the first of the largest `values`.
pub fn argmax(values: &[f32]) -> usize {
    (1..values.len()).fold(0, |best, index| if values[index] > values[best] { index } else { best })
}

/// Converts `logits` to probabilities in place.
#[inline]
fn apply_softmax(logits: &mut [f32]) {
    /// The logits are clipped to this below the largest, so that no probability is subnormal.
    const MAX_LOGIT_RANGE: f32 = 30.0;
    if let [first, second] = logits {
        let odds = (*second - *first).clamp(-MAX_LOGIT_RANGE, MAX_LOGIT_RANGE).exp();
        (*first, *second) = (1.0 / (1.0 + odds), odds / (1.0 + odds));
        return;
    }
    let max_logit = logits.iter().copied().fold(f32::MIN, f32::max);
    logits.iter_mut().for_each(|logit| *logit = (*logit - max_logit).max(-MAX_LOGIT_RANGE).exp());
    let scale = 1.0 / logits.iter().sum::<f32>();
    logits.iter_mut().for_each(|value| *value *= scale);
}
