//! The noise that is added to the outputs of the feature maps, which regularizes training.

use ppcrs_core::{Random, simd};

use super::forward::BLOCK_ROWS;

/// A row's noise is a slice of the table, at one of this many random offsets.
const N_OFFSETS: usize = 1 << 12;

/// Precomputed samples of the standard normal distribution.
pub struct NoiseTable(Vec<f32>);

impl NoiseTable {
    pub fn new(n_inputs: usize, random: &mut Random) -> Self {
        // The sum of three uniform values is approximately normal. It is scaled to variance 1.
        let draw_normal = |_| 2.0 * ((0..3).map(|_| random.next_f64()).sum::<f64>() as f32 - 1.5);
        Self((0..N_OFFSETS + n_inputs).map(draw_normal).collect())
    }

    /// Adds noise with the standard deviations `stds` to each row of the block `inputs`.
    pub fn add_noise(&self, inputs: &mut [f32], stds: &[f32], random: &mut Random) {
        let padded_inputs = inputs.len() / BLOCK_ROWS;
        simd::dispatch!(simd::get_level(), _ => for row in inputs.chunks_exact_mut(padded_inputs) {
            let noise = &self.0[random.next_below(N_OFFSETS)..];
            for ((value, noise), std) in row.iter_mut().zip(noise).zip(stds) {
                *value += noise * std;
            }
        });
    }
}
