//! The forward pass.
//!
//! The feature maps, the projection and clipping take a row to its *embedding* in the cube [-1, 1].
//! Each prototype has the RBF kernel weight `2^(bias - gamma * squared_distance)` at that embedding,
//! and a class's probability is its prototypes' fraction of the total kernel weight.
//!
//! Training is quantization-aware: the forward pass uses the parameters as they will be stored.

use ppcrs_core::simd::{self, f32x16, prelude::*};
use ppcrs_core::{TILE_ROWS, approx_exp2};

use super::data_loader::split_position;
use super::state::{Dimensions, Group, State, decode_code, encode_code, reset_to_zeros};
use crate::quantized::Knot;
use ppcrs_core::matmul::{PANEL_ROWS, add_product, transpose};

/// The number of rows in a *block*, the part of a mini-batch that is processed at once.
pub const BLOCK_ROWS: usize = 64;
pub const TILES_PER_BLOCK: usize = BLOCK_ROWS / TILE_ROWS;
/// A value for each row of a block.
pub type BlockValues = [f32; BLOCK_ROWS];

/// The score bias of a padding prototype, which makes its score lower than any real one.
const PADDING_SCORE_BIAS: f32 = -1e20;

/// A snapshot of the weights, quantized as in the final model.
///
/// The *score* of prototype `p` at embedding `z` is `z . p - |p|^2 / 2 + bias / score_scale`.
pub struct Network<'a> {
    pub state: &'a State<'a>,
    /// The index of each input that has knots, and of its first knot.
    pub mapped_inputs: Vec<(usize, usize)>,
    /// The code of each knot, and its difference to the next.
    segments: Vec<[f32; 2]>,
    /// The quantized projection, multiplied by the gains.
    pub projection: Vec<f32>,
    /// `projection` with a row for each output. It is empty unless input gradients are needed.
    pub projection_transposed: Vec<f32>,
    /// The quantized coordinates, padded to a multiple of [`PANEL_ROWS`] prototypes.
    pub prototypes: Vec<f32>,
    /// The part of each score that does not depend on the row, padded with [`PADDING_SCORE_BIAS`].
    score_biases: Vec<f32>,
    /// `2 * gamma`. A kernel weight is proportional to `2^(score_scale * score)`.
    pub score_scale: f32,
}

/// The activations and gradients of one block of [`BLOCK_ROWS`] rows. All matrices are row-major.
#[derive(Default)]
pub struct BlockBuffers {
    /// The rows as the data loader stores them, of shape (BLOCK_ROWS, n_inputs).
    pub positions: Vec<u16>,
    /// For each class, its weight in each row's loss. A row with a hard label has only one.
    pub targets: Vec<BlockValues>,
    /// The outputs of the feature maps, of shape (BLOCK_ROWS, padded_inputs).
    pub inputs: Vec<f32>,
    /// The shape is (BLOCK_ROWS, padded_outputs).
    pub embeddings: Vec<f32>,
    embeddings_transposed: Vec<f32>,
    /// One row of [`BLOCK_ROWS`] scores for each prototype.
    pub scores: Vec<f32>,
    /// The indices of the prototypes whose kernel weight is significant in any row. In a large
    /// model, they are a small fraction.
    pub active_prototypes: Vec<usize>,
    /// One row of [`BLOCK_ROWS`] kernel weights for each active prototype, relative to the largest.
    /// The backward pass overwrites them with the loss gradient in each score.
    pub kernel_weights: Vec<f32>,
    /// The reciprocal of the sum of each row's kernel weights.
    pub normalizers: Vec<f32>,
    /// For each class, its probability in each row. The backward pass overwrites them.
    pub probabilities: Vec<BlockValues>,
    /// The quantized coordinates of each active prototype.
    pub active_coordinates: Vec<f32>,
    /// The loss gradients in `active_coordinates`, in `embeddings` and in `inputs`.
    pub prototype_gradients: Vec<f32>,
    pub embedding_gradients: Vec<f32>,
    pub input_gradients: Vec<f32>,
}

impl<'a> Network<'a> {
    /// Quantizes the weights of `state`. Without `needs_input_gradients`, the backward pass computes
    /// them only if there are knots.
    pub fn new(state: &'a State<'a>, needs_input_gradients: bool) -> Self {
        let State { weights, dimensions, appearance_ids, .. } = state;
        let Dimensions { n_inputs, n_outputs, padded_inputs, padded_outputs, has_projection } =
            *dimensions;
        let (mut mapped_inputs, mut n_knots) = (Vec::new(), 0);
        for (input, feature) in state.plan.features.iter().enumerate() {
            mapped_inputs.extend((!feature.map.knots.is_empty()).then_some((input, n_knots)));
            n_knots += feature.map.knots.len();
        }
        let round_knot = |&value| decode_code(Knot::new(0, encode_code(value)).code().into());
        let knots: Vec<_> = weights[Group::Knots].iter().map(round_knot).chain([0.0]).collect();

        let n_padded = appearance_ids.len().next_multiple_of(PANEL_ROWS);
        let mut prototypes = weights[Group::Prototypes][..n_padded * padded_outputs].to_vec();
        let mut projection = weights[Group::Projection].clone();
        let (mut score_biases, score_scale) =
            (vec![PADDING_SCORE_BIAS; n_padded], 2.0 * state.get_gamma());
        // Zero need not be on a grid, so these factors reset the padding columns.
        let output_mask: Vec<_> =
            (0..padded_outputs).map(|output| f32::from(output < n_outputs)).collect();
        let gains: Vec<_> = (weights[Group::LogGains].iter().zip(&output_mask))
            .map(|(log_gain, mask)| if has_projection { mask * log_gain.exp() } else { 0.0 })
            .collect();
        let (prototype_grid, projection_grid) =
            (state.get_prototype_grid(), state.get_projection_grid());
        simd::dispatch!(simd::get_level(), simd => {
            let biases = score_biases.iter_mut().zip(&weights[Group::PrototypeBiases][..appearance_ids.len()]);
            for (prototype, (score_bias, bias)) in prototypes.chunks_exact_mut(padded_outputs).zip(biases) {
                let mut squares = f32x16::splat(simd, 0.0);
                for (tile, values) in prototype.as_chunks_mut::<TILE_ROWS>().0.iter_mut().enumerate() {
                    for value in &mut *values {
                        *value = prototype_grid.round_value(*value);
                    }
                    let masked = f32x16::from_slice(simd, values) * load_tile(simd, &output_mask, tile);
                    masked.store_slice(values);
                    squares += masked * masked;
                }
                *score_bias = bias / score_scale - 0.5 * squares.reduce_sum();
            }
            for row in projection.chunks_exact_mut(padded_outputs) {
                for (values, gains) in row.as_chunks_mut::<TILE_ROWS>().0.iter_mut().zip(gains.as_chunks::<TILE_ROWS>().0) {
                    for (value, gain) in values.iter_mut().zip(gains) {
                        *value = projection_grid.round_value(*value) * gain;
                    }
                }
            }
        });
        projection.truncate(n_inputs * padded_outputs);
        let mut projection_transposed = Vec::new();
        if has_projection && (needs_input_gradients || n_knots > 0) {
            transpose(
                &projection,
                padded_outputs,
                n_outputs,
                padded_inputs,
                &mut projection_transposed,
            );
        }
        let segments = knots.array_windows().map(|[code, next]| [*code, next - code]).collect();
        Self {
            state,
            mapped_inputs,
            segments,
            projection,
            projection_transposed,
            prototypes,
            score_biases,
            score_scale,
        }
    }

    /// Computes `inputs` from `positions`.
    pub fn map_inputs(&self, BlockBuffers { positions, inputs, .. }: &mut BlockBuffers) {
        let (Dimensions { n_inputs, padded_inputs, .. }, means) =
            (self.state.dimensions, &self.state.input_means);
        inputs.resize(BLOCK_ROWS * padded_inputs, 0.0);
        simd::dispatch!(simd::get_level(), _ => for (out, row) in inputs.chunks_exact_mut(padded_inputs).zip(positions.chunks_exact(n_inputs)) {
            if self.mapped_inputs.len() < n_inputs {
                for ((out, &code), mean) in out.iter_mut().zip(row).zip(means) {
                    *out = decode_code(code.into()) - mean;
                }
            }
            for &(input, first_knot) in &self.mapped_inputs {
                let (knot, fraction) = split_position(row[input]);
                let [code, difference] = self.segments[first_knot + knot];
                out[input] = code + fraction * difference - means[input];
            }
        });
    }

    /// Computes `embeddings` from `inputs`.
    pub fn project_inputs(&self, BlockBuffers { inputs, embeddings, .. }: &mut BlockBuffers) {
        let Dimensions { padded_outputs, has_projection, .. } = self.state.dimensions;
        if !has_projection {
            return embeddings.clone_from(inputs);
        }
        embeddings.clear();
        (0..BLOCK_ROWS).for_each(|_| embeddings.extend(&self.state.weights[Group::OutputBiases]));
        add_product(inputs, &self.projection, padded_outputs, embeddings);
        simd::dispatch!(simd::get_level(), _ => for value in embeddings {
            *value = value.clamp(-1.0, 1.0);
        });
    }

    /// Computes `scores` from `embeddings`, as one matrix product.
    pub fn compute_scores(
        &self,
        BlockBuffers { embeddings, embeddings_transposed, scores, .. }: &mut BlockBuffers,
    ) {
        let Dimensions { n_outputs, padded_outputs, .. } = self.state.dimensions;
        transpose(embeddings, padded_outputs, n_outputs, BLOCK_ROWS, embeddings_transposed);
        scores.clear();
        self.score_biases.iter().for_each(|&bias| scores.extend([bias; BLOCK_ROWS]));
        add_product(&self.prototypes, embeddings_transposed, BLOCK_ROWS, scores);
    }

    /// Computes the kernel weights and the probabilities from `scores`, with `gamma` multiplied by
    /// `gamma_factor`. A prototype is inactive if its kernel weight, relative to the largest, is
    /// below `2^-log2_weight_cutoff` in every row.
    pub fn compute_probabilities(
        &self,
        buffers: &mut BlockBuffers,
        gamma_factor: f32,
        log2_weight_cutoff: f32,
    ) {
        let BlockBuffers {
            scores,
            active_prototypes,
            kernel_weights,
            normalizers,
            probabilities,
            targets,
            ..
        } = buffers;
        active_prototypes.clear();
        kernel_weights.resize(scores.len(), 0.0);
        reset_to_zeros(normalizers, BLOCK_ROWS);
        probabilities.clear();
        probabilities.resize(targets.len(), [0.0; BLOCK_ROWS]);
        let (scores, kernel_weights) =
            (scores.as_chunks::<BLOCK_ROWS>().0, kernel_weights.as_chunks_mut::<BLOCK_ROWS>().0);
        let score_scale = gamma_factor * self.score_scale;
        simd::dispatch!(simd::get_level(), simd => {
            let (zero, lowest) = (f32x16::splat(simd, 0.0), f32x16::splat(simd, f32::MIN));
            let (mut max_scores, mut sums) = ([lowest; TILES_PER_BLOCK], [zero; TILES_PER_BLOCK]);
            for scores in scores {
                for (tile, max_score) in max_scores.iter_mut().enumerate() {
                    *max_score = max_score.max(load_tile(simd, scores, tile));
                }
            }
            let cutoff = f32x16::splat(simd, -log2_weight_cutoff / score_scale);
            for (prototype, (scores, class)) in scores.iter().zip(&self.state.appearance_ids).enumerate() {
                let (mut relative_scores, mut max_relative_score) = ([zero; TILES_PER_BLOCK], lowest);
                for tile in 0..TILES_PER_BLOCK {
                    relative_scores[tile] = load_tile(simd, scores, tile) - max_scores[tile];
                    max_relative_score = max_relative_score.max(relative_scores[tile]);
                }
                if max_relative_score.simd_lt(cutoff).all_true() {
                    continue;
                }
                let class_sums = &mut probabilities[class.index()];
                for tile in 0..TILES_PER_BLOCK {
                    let weight = approx_exp2(simd, relative_scores[tile], score_scale);
                    store_tile(weight, &mut kernel_weights[active_prototypes.len()], tile);
                    store_tile(weight + load_tile(simd, class_sums, tile), class_sums, tile);
                    sums[tile] += weight;
                }
                active_prototypes.push(prototype);
            }
            for (tile, sum) in sums.into_iter().enumerate() {
                let normalizer = f32x16::splat(simd, 1.0) / sum;
                store_tile(normalizer, normalizers, tile);
                for class_sums in &mut *probabilities {
                    store_tile(normalizer * load_tile(simd, class_sums, tile), class_sums, tile);
                }
            }
        });
    }
}

/// Loads the [`TILE_ROWS`] elements of `values` that start at `tile * TILE_ROWS`.
#[inline(always)]
pub fn load_tile<S: Simd>(simd: S, values: &[f32], tile: usize) -> f32x16<S> {
    f32x16::from_slice(simd, &values[tile * TILE_ROWS..][..TILE_ROWS])
}

/// The inverse of [`load_tile`].
#[inline(always)]
pub fn store_tile<S: Simd>(lanes: f32x16<S>, values: &mut [f32], tile: usize) {
    lanes.store_slice(&mut values[tile * TILE_ROWS..][..TILE_ROWS]);
}
