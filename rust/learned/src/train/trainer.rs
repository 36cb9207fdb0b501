//! The operations of one training run: optimizer steps, evaluation, and the growth of the model.

use ppcrs_core::{AppearanceId, Job, Random, Result};

use super::data_loader::DataLoader;
use super::forward::{BLOCK_ROWS, BlockBuffers, Network};
use super::noise::NoiseTable;
use super::state::{Group, State, Weights, reset_to_zeros};

/// The number of rows in the mini-batch of one optimizer step.
const BATCH_ROWS: usize = 4 * BLOCK_ROWS;
/// A training step skips a prototype whose kernel weight, relative to the largest, is below 2^-14
/// for all rows of the block. That is just below [`super::backward::PROBABILITY_EPSILON`].
pub const LOG2_WEIGHT_CUTOFF: f32 = 14.0;

/// The state for one parallel part of each mini-batch. The number of shards depends only on the size
/// of the model, so the result does not depend on the number of threads.
struct Shard {
    buffers: BlockBuffers,
    gradient: Weights,
    /// The stream for the input noise.
    random: Random,
}

pub struct Trainer<'a> {
    pub loader: DataLoader<'a>,
    pub state: State<'a>,
    noise: NoiseTable,
    shards: Vec<Shard>,
    pub job: &'a Job<'a>,
}

impl<'a> Trainer<'a> {
    pub fn new(state: State<'a>, loader: DataLoader<'a>, seed: u64, job: &'a Job<'a>) -> Self {
        let n_shards = match state.weights.0.iter().map(Vec::len).sum() {
            ..200_000 => 2,
            _ => 4,
        };
        let make_shard = |shard_index| Shard {
            buffers: BlockBuffers::default(),
            gradient: Weights::default(),
            random: Random::from_stream(seed, [1, shard_index, 0]),
        };
        let noise =
            NoiseTable::new(state.dimensions.n_inputs, &mut Random::from_stream(seed, [6, 0, 0]));
        Self { loader, state, noise, shards: (0..n_shards).map(make_shard).collect(), job }
    }

    /// Computes the inputs and the embeddings of each block of `rows`, without noise, and returns
    /// `evaluate(network, buffers, block_rows)` for each block.
    pub fn evaluate_blocks<T: Send>(
        &self,
        rows: &[u32],
        evaluate: impl Fn(&Network, &mut BlockBuffers, &[u32]) -> T + Sync,
    ) -> Result<Vec<T>> {
        let (network, mut results) = (Network::new(&self.state, true), Vec::new());
        let evaluate_block = |buffers: &mut BlockBuffers, rows: &[u32]| {
            self.loader.load_block(buffers, rows);
            network.map_inputs(buffers);
            network.project_inputs(buffers);
            Ok(evaluate(&network, buffers, rows))
        };
        self.job.for_each_in_order("", rows.chunks(BLOCK_ROWS), evaluate_block, |result| {
            results.push(result)
        })?;
        Ok(results)
    }

    /// Returns the embedding of each of `rows`, with `padded_outputs` coordinates.
    pub fn compute_embeddings(&self, rows: &[u32]) -> Result<Vec<f32>> {
        let padded_outputs = self.state.dimensions.padded_outputs;
        let blocks = self.evaluate_blocks(rows, |_, buffers, rows| {
            buffers.embeddings[..rows.len() * padded_outputs].to_vec()
        })?;
        Ok(blocks.concat())
    }

    /// Appends a prototype at each of `embeddings`, with the class in `classes`.
    pub fn add_prototypes(&mut self, embeddings: &[f32], classes: impl Iterator<Item = usize>) {
        let State { weights, appearance_ids, dimensions, .. } = &mut self.state;
        let start = appearance_ids.len() * dimensions.padded_outputs;
        weights[Group::Prototypes][start..][..embeddings.len()].copy_from_slice(embeddings);
        appearance_ids.extend(classes.map(|class| AppearanceId(class as u32)));
    }

    /// Runs one optimizer step on a mini-batch, with each group's learning rate multiplied by
    /// `get_lr_scale(group)`.
    pub fn run_step(&mut self, get_lr_scale: impl Fn(Group) -> f32) -> Result<()> {
        let rows = self.loader.draw_rows(BATCH_ROWS);
        let Self { loader, state, noise, shards, job } = self;
        let (network, rows_by_shard) =
            (Network::new(state, false), rows.chunks(BATCH_ROWS / shards.len()));
        job.for_each(
            "",
            shards.iter_mut().zip(rows_by_shard),
            |(), (Shard { buffers, gradient, random }, shard_rows)| {
                reset_gradient(gradient, &state.weights);
                for block_rows in shard_rows.chunks(BLOCK_ROWS) {
                    loader.load_block(buffers, block_rows);
                    network.map_inputs(buffers);
                    noise.add_noise(&mut buffers.inputs, &state.noise_stds, random);
                    network.project_inputs(buffers);
                    network.compute_scores(buffers);
                    network.compute_probabilities(buffers, 1.0, LOG2_WEIGHT_CUTOFF);
                    network.add_gradient(buffers, gradient);
                }
                Ok(())
            },
        )?;
        let (first, remaining) = shards.split_at_mut(1);
        let gradient = &mut first[0].gradient;
        for shard in remaining {
            for (sums, terms) in gradient.0.iter_mut().zip(&shard.gradient.0) {
                sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            }
        }
        network.derive_gain_gradient(gradient);
        for group in Group::ALL {
            state.optimizers[group].update_weights(
                &mut state.weights[group],
                &gradient[group],
                get_lr_scale(group),
            );
        }
        Ok(())
    }

    /// Returns each input's effect on the loss of `n_rows` labeled rows: the sum of the absolute
    /// first-order changes of the loss when the input is replaced with its mean.
    pub fn measure_importances(&mut self, n_rows: usize) -> Result<Vec<f32>> {
        let (rows, dimensions) = (self.loader.draw_labeled_rows(n_rows), self.state.dimensions);
        let blocks = self.evaluate_blocks(&rows, |network, buffers, _| {
            let mut gradient = Weights::default();
            reset_gradient(&mut gradient, &self.state.weights);
            network.compute_scores(buffers);
            network.compute_probabilities(buffers, 1.0, LOG2_WEIGHT_CUTOFF);
            network.add_gradient(buffers, &mut gradient);
            [buffers.inputs.clone(), buffers.input_gradients.clone()]
        })?;
        let measure_input = |input: usize| {
            let iter_pairs = || {
                blocks.iter().flat_map(|[values, derivatives]| {
                    values.iter().zip(derivatives).skip(input).step_by(dimensions.padded_inputs)
                })
            };
            let mean = iter_pairs().map(|(&value, _)| f64::from(value)).sum::<f64>()
                / iter_pairs().count() as f64;
            iter_pairs().map(|(value, derivative)| ((value - mean as f32) * derivative).abs()).sum()
        };
        Ok((0..dimensions.n_inputs).map(measure_input).collect())
    }
}

/// Sets `gradient` to zeros with the shape of `weights`, and reuses its allocations.
fn reset_gradient(gradient: &mut Weights, weights: &Weights) {
    gradient
        .0
        .iter_mut()
        .zip(&weights.0)
        .for_each(|(values, weights)| reset_to_zeros(values, weights.len()));
}
