//! The validation loss, and the factor of `gamma` that minimizes it, which calibrates the model.

use ppcrs_core::Result;

use super::forward::{BLOCK_ROWS, BlockBuffers, Network};
use super::trainer::Trainer;

/// The natural logarithms of the factors that are evaluated. They are evenly spaced.
const LOG_FACTORS: [f32; 5] = [-1.2, -0.8, -0.4, 0.0, 0.4];
/// The weight of the penalty on the squared logarithm of the factor, relative to the loss of one
/// row. It keeps a few easy rows from making the model overconfident.
const L2_PENALTY: f32 = 4.0;
/// It is added to each probability, which bounds the loss of one row.
const PROBABILITY_EPSILON: f32 = 1e-5;
const LOG2_WEIGHT_CUTOFF: f32 = 18.0;

type Losses = [f32; LOG_FACTORS.len()];

pub struct Calibration {
    /// The penalized mean log loss at `gamma_factor`.
    pub loss: f32,
    pub gamma_factor: f32,
}

impl Trainer<'_> {
    /// Evaluates the labeled and the augmented validation rows, weighted as in a mini-batch. Returns
    /// `None` if there are none.
    pub fn calibrate(&self) -> Result<Option<Calibration>> {
        let loader = &self.loader;
        let row_sets = [
            (&loader.validation_rows, 1.0 - loader.augmented_share, true),
            (&loader.augmented_validation_rows, loader.augmented_share, false),
        ];
        let (mut losses, mut n_rows) = (Losses::default(), 0);
        for (rows, share, is_labeled) in row_sets {
            let get_factor =
                |&row: &u32| if is_labeled { loader.get_validation_factor(row) } else { 1.0 };
            let block_losses = self.evaluate_blocks(rows, |network, buffers, rows| {
                sum_losses(network, buffers, &rows.iter().map(get_factor).collect::<Vec<_>>())
            })?;
            for block_losses in block_losses {
                losses
                    .iter_mut()
                    .zip(block_losses)
                    .for_each(|(sum, loss)| *sum += share * loss / rows.len() as f32);
            }
            n_rows += rows.len();
        }
        for (loss, log_factor) in losses.iter_mut().zip(LOG_FACTORS) {
            *loss += L2_PENALTY * log_factor * log_factor / n_rows as f32;
        }
        Ok((n_rows > 0).then(|| interpolate_minimum(losses)))
    }

    /// Returns whether the error rate on the labeled validation rows is below `threshold` by at
    /// least three standard errors.
    pub fn is_error_rate_below(&self, threshold: f32) -> Result<bool> {
        let validation_rows = &self.loader.validation_rows;
        let error_counts = self.evaluate_blocks(validation_rows, |network, buffers, rows| {
            network.compute_scores(buffers);
            network.compute_probabilities(buffers, 1.0, LOG2_WEIGHT_CUTOFF);
            let is_error = |&(index, &row): &(usize, &u32)| {
                let probability = buffers.probabilities[self.loader.labels.get_class(row)][index];
                buffers.probabilities.iter().any(|others| others[index] > probability)
            };
            rows.iter().enumerate().filter(is_error).count() as f32
        })?;
        let expected_count = threshold * validation_rows.len() as f32;
        Ok(error_counts.iter().sum::<f32>()
            < expected_count - 3.0 * (expected_count * (1.0 - threshold)).sqrt())
    }
}

/// Returns the loss of a block at each of [`LOG_FACTORS`], with each row's multiplied by its factor.
fn sum_losses(network: &Network, buffers: &mut BlockBuffers, row_factors: &[f32]) -> Losses {
    network.compute_scores(buffers);
    LOG_FACTORS.map(|log_factor| {
        network.compute_probabilities(buffers, log_factor.exp(), LOG2_WEIGHT_CUTOFF);
        let mut loss = 0.0;
        for (targets, probabilities) in buffers.targets.iter().zip(&buffers.probabilities) {
            for (row, factor) in (0..BLOCK_ROWS)
                .zip(row_factors)
                .filter(|&(row, _)| targets[row] > PROBABILITY_EPSILON)
            {
                loss -= factor * targets[row] * (probabilities[row] + PROBABILITY_EPSILON).ln();
            }
        }
        loss
    })
}

/// Refines the smallest of `losses` with the parabola through it and its neighbors.
fn interpolate_minimum(losses: Losses) -> Calibration {
    let best = (0..losses.len()).min_by(|&a, &b| losses[a].total_cmp(&losses[b])).unwrap_or(0);
    let (mut loss, mut log_factor) = (losses[best], LOG_FACTORS[best]);
    if let Some(&[left, _, right]) = losses.get(best.wrapping_sub(1)..best + 2) {
        let shift = (left - right) / (2.0 * (left + right - 2.0 * loss)).max(f32::MIN_POSITIVE);
        loss -= (left - right) * shift / 4.0;
        log_factor += shift * (LOG_FACTORS[1] - LOG_FACTORS[0]);
    }
    Calibration { loss, gamma_factor: log_factor.exp() }
}
