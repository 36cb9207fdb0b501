//! The backward pass: the gradient of the log loss on one block of rows.
//!
//! All rounding uses the straight-through estimator. Adam does not depend on the scale of a
//! parameter's gradient, so positive constant factors are omitted.

use ppcrs_core::TILE_ROWS;
use ppcrs_core::simd::{self, f32x16, prelude::*};

use super::data_loader::split_position;
use super::forward::{BLOCK_ROWS, BlockBuffers, Network, TILES_PER_BLOCK, load_tile, store_tile};
use super::state::{Dimensions, Group, Weights, reset_to_zeros};
use ppcrs_core::matmul::{PANEL_ROWS, add_product, add_transposed_product};

/// It is added to the probability in the log loss, so the gradient of a row vanishes once the
/// probability of its class is below this value.
pub const PROBABILITY_EPSILON: f32 = 1e-4;

impl Network<'_> {
    /// Adds to `gradient` the gradient of the loss `-sum(target * log(probability + epsilon))`.
    /// `buffers` must hold the result of [`Self::compute_probabilities`].
    ///
    /// The gradient of the gains is left to [`Self::derive_gain_gradient`].
    pub fn add_gradient(&self, buffers: &mut BlockBuffers, gradient: &mut Weights) {
        let Dimensions { n_inputs, padded_inputs, padded_outputs, has_projection, .. } =
            self.state.dimensions;
        self.compute_score_gradients(buffers, gradient);
        let BlockBuffers {
            positions,
            inputs,
            embeddings,
            active_prototypes,
            kernel_weights,
            active_coordinates,
            prototype_gradients,
            embedding_gradients,
            input_gradients,
            ..
        } = buffers;
        let score_gradients =
            &kernel_weights[..prototype_gradients.len() / padded_outputs * BLOCK_ROWS];
        add_product(score_gradients, embeddings, padded_outputs, prototype_gradients);
        reset_to_zeros(embedding_gradients, embeddings.len());
        let coordinates = &active_coordinates[..active_prototypes.len() * padded_outputs];
        add_transposed_product(score_gradients, coordinates, padded_outputs, embedding_gradients);
        simd::dispatch!(simd::get_level(), simd => {
            for (prototype, derivatives) in active_prototypes.iter().zip(prototype_gradients.chunks_exact(padded_outputs)) {
                add_tiles(simd, derivatives, &mut gradient[Group::Prototypes][prototype * padded_outputs..]);
            }
            if has_projection {
                // A clipped coordinate propagates no gradient.
                for (derivative, coordinate) in embedding_gradients.iter_mut().zip(&*embeddings) {
                    *derivative = if coordinate.abs() < 1.0 { *derivative } else { 0.0 };
                }
                for derivatives in embedding_gradients.chunks_exact(padded_outputs) {
                    add_tiles(simd, derivatives, &mut gradient[Group::OutputBiases]);
                }
            }
        });
        if !has_projection {
            std::mem::swap(input_gradients, embedding_gradients);
        } else {
            add_transposed_product(
                inputs,
                embedding_gradients,
                padded_outputs,
                &mut gradient[Group::Projection],
            );
            if self.projection_transposed.is_empty() {
                return;
            }
            reset_to_zeros(input_gradients, inputs.len());
            add_product(
                embedding_gradients,
                &self.projection_transposed,
                padded_inputs,
                input_gradients,
            );
        }
        let knot_gradients = &mut gradient[Group::Knots][..];
        for (derivatives, row) in
            input_gradients.chunks_exact(padded_inputs).zip(positions.chunks_exact(n_inputs))
        {
            for &(input, first_knot) in &self.mapped_inputs {
                let ((knot, fraction), derivative) =
                    (split_position(row[input]), derivatives[input]);
                knot_gradients[first_knot + knot] += (1.0 - fraction) * derivative;
                knot_gradients[first_knot + knot + 1] += fraction * derivative;
            }
        }
    }

    /// Sets the gradient of the gains from that of the projection, which is summed over all blocks.
    pub fn derive_gain_gradient(&self, gradient: &mut Weights) {
        let mut sums = std::mem::take(&mut gradient[Group::LogGains]);
        let rows = self
            .projection
            .chunks_exact(sums.len())
            .zip(gradient[Group::Projection].chunks_exact(sums.len()));
        simd::dispatch!(simd::get_level(), simd => for (weights, derivatives) in rows {
            for tile in 0..weights.len() / TILE_ROWS {
                let product = load_tile(simd, weights, tile) * load_tile(simd, derivatives, tile);
                store_tile(product + load_tile(simd, &sums, tile), &mut sums, tile);
            }
        });
        gradient[Group::LogGains] = sums;
    }

    /// Overwrites `buffers.kernel_weights` with the derivative of the loss in each score, and adds
    /// to the gradients of `gamma` and of the prototypes' biases.
    ///
    /// It also fills `active_coordinates`, and initializes `prototype_gradients` with the gradient
    /// through the term `-|p|^2 / 2` of the scores.
    fn compute_score_gradients(&self, buffers: &mut BlockBuffers, gradient: &mut Weights) {
        let BlockBuffers {
            scores,
            active_prototypes,
            kernel_weights,
            active_coordinates,
            prototype_gradients,
            normalizers,
            probabilities,
            targets,
            ..
        } = buffers;
        let padded_outputs = self.state.dimensions.padded_outputs;
        let n_padded = active_prototypes.len().next_multiple_of(PANEL_ROWS);
        active_coordinates.resize(n_padded * padded_outputs, 0.0);
        prototype_gradients.resize(n_padded * padded_outputs, 0.0);
        let weight_rows =
            active_prototypes.iter().zip(kernel_weights.as_chunks_mut::<BLOCK_ROWS>().0);
        let output_rows = (active_coordinates.chunks_exact_mut(padded_outputs))
            .zip(prototype_gradients.chunks_exact_mut(padded_outputs));
        simd::dispatch!(simd::get_level(), simd => {
            // A score's derivative is its kernel weight times a factor of the row and the class.
            // The factors replace the probabilities.
            let (zero, factors) = (f32x16::splat(simd, 0.0), probabilities);
            for tile in 0..TILES_PER_BLOCK {
                let mut mean_ratio = zero;
                for (values, targets) in factors.iter_mut().zip(&*targets) {
                    let probability = load_tile(simd, values, tile);
                    let ratio = load_tile(simd, targets, tile) / (probability + PROBABILITY_EPSILON);
                    mean_ratio += ratio * probability;
                    store_tile(ratio, values, tile);
                }
                let scale = load_tile(simd, normalizers, tile) * self.score_scale;
                for values in &mut *factors {
                    store_tile(scale * (mean_ratio - load_tile(simd, values, tile)), values, tile);
                }
            }
            let (mut score_products, mut bias_products) = (zero, 0.0);
            for ((&prototype, weights), (coordinates, prototype_gradient)) in weight_rows.zip(output_rows) {
                let (scores, mut derivative_sum) = (&scores[prototype * BLOCK_ROWS..][..BLOCK_ROWS], zero);
                let factors = &factors[self.state.appearance_ids[prototype].index()];
                for tile in 0..TILES_PER_BLOCK {
                    let derivative = load_tile(simd, weights, tile) * load_tile(simd, factors, tile);
                    store_tile(derivative, weights, tile);
                    derivative_sum += derivative;
                    score_products = derivative.mul_add(load_tile(simd, scores, tile), score_products);
                }
                let derivative_sum = derivative_sum.reduce_sum();
                gradient[Group::PrototypeBiases][prototype] += derivative_sum;
                bias_products += derivative_sum * self.state.weights[Group::PrototypeBiases][prototype];
                for tile in 0..padded_outputs / TILE_ROWS {
                    let values = load_tile(simd, &self.prototypes[prototype * padded_outputs..], tile);
                    store_tile(values, coordinates, tile);
                    store_tile(values * -derivative_sum, prototype_gradient, tile);
                }
            }
            // `gamma` does not scale the biases, although they are part of the scores.
            gradient[Group::LogGamma][0] += score_products.reduce_sum() - bias_products / self.score_scale;
        });
    }
}

/// Adds `terms`, whose length is a multiple of [`TILE_ROWS`], to the start of `sums`.
#[inline(always)]
fn add_tiles<S: Simd>(simd: S, terms: &[f32], sums: &mut [f32]) {
    for tile in 0..terms.len() / TILE_ROWS {
        store_tile(load_tile(simd, sums, tile) + load_tile(simd, terms, tile), sums, tile);
    }
}
