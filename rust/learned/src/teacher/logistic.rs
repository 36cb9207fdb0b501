//! An ensemble of multinomial logistic regressions, which is the better teacher for a small or
//! noisy table.

use ppcrs_core::{Job, Random, Result, TILE_ROWS};

use super::bins::{BinMatrix, BinnedRows};
use super::{Fold, apply_softmax, normalize_sum};
use crate::adam::Adam;
use ppcrs_core::matmul::{PANEL_ROWS, add_product, add_transposed_product};

const N_STEPS: usize = 100;
const BATCH_ROWS: usize = 256;
/// The initial learning rate, for one feature. It decays linearly to zero.
const LEARNING_RATE: f32 = 0.25;
/// The precisions of the Gaussian prior of a weight on a standardized feature. They are tried in
/// order, each from the weights of the one before, while the held-out loss falls.
const L2_PENALTIES: [f32; 4] = [20.0, 4.0, 0.8, 0.1];
/// No weaker penalty is tried once the held-out loss is this many times that of the trees.
const MAX_LOSS_RATIO: f32 = 1.6;

#[derive(Clone)]
pub struct LogisticModel<'a> {
    rows: &'a BinnedRows,
    /// The mean of the members' weights: a row for each feature, and then rows of intercepts, which
    /// add up. The columns are padded.
    weights: Vec<f32>,
    /// The logits of each fold's test rows in turn, from the member that held them out.
    pub test_logits: Vec<f32>,
    pub importances: Vec<f32>,
}

impl<'a> LogisticModel<'a> {
    /// `tree_loss` is the loss of the boosted trees on the held-out rows of all `folds`.
    pub fn fit(
        rows: &'a BinnedRows,
        folds: &[Fold],
        tree_loss: f32,
        seed: u64,
        job: &Job,
    ) -> Result<Self> {
        let (mut members, mut best_loss) = (vec![Self::new(rows); folds.len()], f32::MAX);
        for (stage, penalty) in L2_PENALTIES.into_iter().enumerate() {
            let refitted =
                job.map("", members.iter().zip(folds).enumerate(), |(index, (member, fold))| {
                    member.refit(
                        fold,
                        penalty,
                        &mut Random::from_stream(seed, [5, index, stage]),
                        job,
                    )
                })?;
            let losses = refitted
                .iter()
                .zip(folds)
                .map(|(member, fold)| rows.sum_losses(&fold.test_rows, &member.test_logits));
            let loss: f32 = losses.sum();
            if loss >= best_loss {
                break;
            }
            (members, best_loss) = (refitted, loss);
            if loss > MAX_LOSS_RATIO * tree_loss {
                break;
            }
        }
        let mut model = Self::new(rows);
        let compute_mean = |index| {
            members.iter().map(|member| member.weights[index]).sum::<f32>() / folds.len() as f32
        };
        model.weights = (0..model.weights.len()).map(compute_mean).collect();
        model.test_logits = members.into_iter().flat_map(|member| member.test_logits).collect();
        let variances = rows.features.iter().enumerate().map(|(index, feature)| {
            let bins = rows.bins.get_column(index).iter();
            bins.map(|&bin| feature.standardized_values[usize::from(bin)].powi(2)).sum::<f32>()
        });
        let weight_rows = model.weights.chunks_exact(model.get_padded_classes());
        let importances = (weight_rows.zip(variances)).map(|(weights, variance)| {
            variance * weights.iter().map(|weight| weight * weight).sum::<f32>()
        });
        model.importances = normalize_sum(importances.collect());
        Ok(model)
    }

    /// Returns the model that predicts the frequencies of the classes.
    fn new(rows: &'a BinnedRows) -> Self {
        let mut model =
            Self { rows, weights: Vec::new(), test_logits: Vec::new(), importances: Vec::new() };
        let padded_classes = model.get_padded_classes();
        model.weights = vec![0.0; model.get_padded_inputs() * padded_classes];
        let intercepts = &mut model.weights[rows.features.len() * padded_classes..];
        intercepts[..rows.n_classes].copy_from_slice(&rows.compute_prior_logits());
        model
    }

    /// Continues to train one member on `fold`.
    fn refit(&self, fold: &Fold, penalty: f32, random: &mut Random, job: &Job) -> Result<Self> {
        let (rows, mut model, mut order) = (self.rows, self.clone(), fold.train_rows.clone());
        let (padded_classes, n_features) = (model.get_padded_classes(), rows.features.len());
        let learning_rate = LEARNING_RATE / (n_features as f32).sqrt().sqrt();
        let mut adam = Adam::new(model.weights.len(), learning_rate, f32::MAX);
        random.shuffle(&mut order);
        let (mut epochs, mut gradient) = (order.iter().copied().cycle(), model.weights.clone());
        let batch_size = BATCH_ROWS.min(order.len());
        let penalty = penalty * batch_size as f32 / order.len() as f32;
        for step in 0..N_STEPS {
            let batch: Vec<_> = epochs.by_ref().take(batch_size).collect();
            let (inputs, mut residuals) = model.compute_logits(&rows.bins, &batch);
            residuals.truncate(batch.len() * padded_classes);
            for (values, &row) in residuals.chunks_exact_mut(padded_classes).zip(&batch) {
                apply_softmax(&mut values[..rows.n_classes]);
                values[rows.get_class(row)] -= 1.0;
                values.iter_mut().for_each(|value| *value *= rows.weights[row as usize]);
            }
            gradient
                .iter_mut()
                .zip(&model.weights)
                .for_each(|(out, weight)| *out = penalty * weight);
            gradient[n_features * padded_classes..].fill(0.0);
            add_transposed_product(&inputs, &residuals, padded_classes, &mut gradient);
            adam.update_weights(&mut model.weights, &gradient, 1.0 - step as f32 / N_STEPS as f32);
            job.checkpoint()?;
        }
        model.test_logits = model.predict_rows(&rows.bins, &fold.test_rows);
        Ok(model)
    }

    fn get_padded_inputs(&self) -> usize {
        (self.rows.features.len() + 1).next_multiple_of(PANEL_ROWS)
    }

    fn get_padded_classes(&self) -> usize {
        self.rows.n_classes.next_multiple_of(TILE_ROWS)
    }

    /// Returns the inputs and the logits of `rows`, as matrices that are padded in both dimensions.
    fn compute_logits(&self, bins: &BinMatrix, rows: &[u32]) -> (Vec<f32>, Vec<f32>) {
        let (n_rows, padded_inputs) =
            (rows.len().next_multiple_of(PANEL_ROWS), self.get_padded_inputs());
        let mut inputs = vec![1.0; n_rows * padded_inputs];
        for (index, feature) in self.rows.features.iter().enumerate() {
            let column = bins.get_column(index);
            for (out, &row) in inputs.chunks_exact_mut(padded_inputs).zip(rows) {
                out[index] = feature.standardized_values[usize::from(column[row as usize])];
            }
        }
        let mut logits = vec![0.0; n_rows * self.get_padded_classes()];
        add_product(&inputs, &self.weights, self.get_padded_classes(), &mut logits);
        (inputs, logits)
    }

    /// Returns the row-major logits of the rows in `bins`.
    pub fn predict(&self, bins: &BinMatrix) -> Vec<f32> {
        self.predict_rows(bins, &Vec::from_iter(0..bins.n_rows as u32))
    }

    fn predict_rows(&self, bins: &BinMatrix, rows: &[u32]) -> Vec<f32> {
        let logits = self.compute_logits(bins, rows).1;
        let padded_rows = logits.chunks_exact(self.get_padded_classes()).take(rows.len());
        padded_rows.flat_map(|row| &row[..self.rows.n_classes]).copied().collect()
    }
}
