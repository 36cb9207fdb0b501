//! The Adam optimizer (Kingma and Ba, 2015) for one group of parameters.
//!
//! The decay rates are 0.9 and 0.99. Only the second moment is bias-corrected.

use ppcrs_core::simd;

/// It is added to each decaying average so that none becomes subnormal, which would be slow.
const SUBNORMAL_GUARD: f32 = 1e-20;
/// It is added to the denominator of each update.
const EPSILON: f32 = 1e-3;

#[derive(Clone)]
pub struct Adam {
    pub learning_rate: f32,
    /// The weights are clipped to this magnitude.
    pub max_magnitude: f32,
    /// The moving average of the gradient.
    first_moments: Vec<f32>,
    /// The moving average of the squared gradient.
    second_moments: Vec<f32>,
    /// `0.99^t` after `t` steps: the weight of the initial zeros in `second_moments`.
    beta2_power: f32,
}

impl Adam {
    /// Creates an optimizer for `len` weights.
    pub fn new(len: usize, learning_rate: f32, max_magnitude: f32) -> Self {
        let (first_moments, second_moments) = (vec![0.0; len], vec![0.0; len]);
        Self { learning_rate, max_magnitude, first_moments, second_moments, beta2_power: 1.0 }
    }

    /// Iterates over the entire optimizer state, in the order in which a checkpoint stores it.
    pub fn iter_state_mut(&mut self) -> impl Iterator<Item = &mut f32> {
        let scalars = [&mut self.learning_rate, &mut self.max_magnitude, &mut self.beta2_power];
        self.first_moments.iter_mut().chain(&mut self.second_moments).chain(scalars)
    }

    /// Applies one update to `weights`, with the learning rate multiplied by `lr_scale`.
    pub fn update_weights(&mut self, weights: &mut [f32], gradient: &[f32], lr_scale: f32) {
        self.beta2_power = 0.99 * self.beta2_power + SUBNORMAL_GUARD;
        let step_size = self.learning_rate * lr_scale * (1.0 - self.beta2_power).sqrt();
        let limit = self.max_magnitude;
        let moments = self.first_moments.iter_mut().zip(&mut self.second_moments);
        simd::dispatch!(simd::get_level(), _ => for ((weight, derivative), (first_moment, second_moment)) in weights.iter_mut().zip(gradient).zip(moments) {
            *first_moment = 0.9 * *first_moment + 0.1 * derivative + SUBNORMAL_GUARD;
            *second_moment = 0.99 * *second_moment + 0.01 * derivative * derivative + SUBNORMAL_GUARD;
            *weight = (*weight - step_size * *first_moment / (second_moment.sqrt() + EPSILON)).max(-limit).min(limit);
        });
    }
}
