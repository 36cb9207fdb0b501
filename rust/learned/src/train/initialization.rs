//! Initializes the projection, the input noise, the first prototypes and the learning rates.
//!
//! The *spacing* is the median distance from a row's embedding to its nearest initial prototype. It
//! sets the initial kernel bandwidth and the learning rate of the prototypes.

use ppcrs_core::Result;

use super::forward::BLOCK_ROWS;
use super::seeding;
use super::state::{CODES_PER_UNIT, Dimensions, Group};
use super::trainer::Trainer;
use crate::data::{FeatureKind, TrainingData};
use crate::plan::compute_feature_weights;
use crate::teacher::Teacher;
use ppcrs_core::matmul::{add_product, transpose};
use ppcrs_core::pca;

const MAX_SAMPLE_ROWS: usize = 4096;
/// The standard deviation of an input counts as at least this, and as more for an indicator, so
/// that standardization does not amplify rare values.
const MIN_INPUT_STD: f32 = 0.05;
const MIN_INDICATOR_STD: f32 = 0.35;
/// Initially, the cube's radius is this many standard deviations of the widest output.
const CUBE_RADIUS_IN_STDS: f32 = 3.5;
/// The maximum standard deviation of the input noise, relative to the distance between neighboring
/// rows along one input.
const MAX_RELATIVE_NOISE: f32 = 0.6;
/// The input noise reaches its maximum at one model parameter for this many training rows.
const ROWS_PER_PARAMETER_AT_MAX_NOISE: f32 = 4.0;
/// From this number of classes on, all prototypes are initialized at once, and the growth stages
/// only add those that the initialization could not supply.
const MIN_CLASSES_FOR_MEDOID_INIT: usize = 48;
/// The initial `gamma` times the squared spacing: the kernel weight at that distance is 2^-3.
const INITIAL_RELATIVE_GAMMA: f32 = 3.0;
/// The limits of the squared spacing along one output.
const MIN_SQUARED_SPACING: f32 = 1e-4;
const MAX_SQUARED_SPACING: f32 = 1.0;
/// The limit of the squared spacing over all outputs, if there are knots. Under a narrower kernel, a
/// few steps of a knot would carry its rows out of the reach of their prototypes.
const MIN_SQUARED_DISTANCE_WITH_KNOTS: f32 = 0.05;

/// Returns how many root mean squares of the values a grid of `bits` should span on each side of 0.
fn get_grid_radius(bits: u32) -> f32 {
    match bits {
        2 => 1.6,
        4 => 3.0,
        _ => 8.0,
    }
}

impl Trainer<'_> {
    /// Prepares the first step, with about `n_prototypes` prototypes.
    pub fn initialize(
        &mut self,
        data: &TrainingData,
        teacher: Option<&Teacher>,
        n_prototypes: usize,
    ) -> Result<()> {
        let sample = self.standardize_sample(data)?;
        let overfitting_risk = self.estimate_overfitting_risk(data.levels.n_rows());
        self.initialize_noise(&sample, overfitting_risk);
        if self.state.dimensions.has_projection {
            self.initialize_projection(sample, teacher.filter(|_| data.standardize))?;
        }
        self.seed_prototypes(n_prototypes)?;
        self.initialize_optimizers(overfitting_risk)
    }

    /// Returns a sample of the inputs, and sets `input_means` if there is a projection.
    fn standardize_sample(&mut self, data: &TrainingData) -> Result<Sample> {
        let Dimensions { n_inputs, padded_inputs, has_projection, .. } = self.state.dimensions;
        let rows = data.get_sample(MAX_SAMPLE_ROWS);
        let blocks = self.evaluate_blocks(rows, |_, buffers, rows| {
            buffers.inputs[..rows.len() * padded_inputs].to_vec()
        })?;
        let mut values = blocks.concat();
        let means = compute_column_means(&values, padded_inputs);
        values
            .chunks_exact_mut(padded_inputs)
            .for_each(|row| row.iter_mut().zip(&means).for_each(|(value, mean)| *value -= mean));
        let squares: Vec<_> = values.iter().map(|value| value * value).collect();
        let mut stds = vec![1.0; n_inputs];
        if has_projection {
            self.state.input_means = means[..n_inputs].to_vec();
        }
        // Without a projection, the feature maps have already set the scales.
        if has_projection && data.standardize {
            let features =
                self.state.plan.features.iter().zip(compute_column_means(&squares, padded_inputs));
            for (std, (feature, variance)) in stds.iter_mut().zip(features) {
                let is_numeric =
                    matches!(data.ranges[feature.input_index].kind, FeatureKind::Numeric { .. });
                *std =
                    variance.sqrt().max(if is_numeric { MIN_INPUT_STD } else { MIN_INDICATOR_STD });
            }
        }
        values
            .chunks_exact_mut(padded_inputs)
            .for_each(|row| row.iter_mut().zip(&stds).for_each(|(value, std)| *value /= std));
        values.resize(rows.len().next_multiple_of(BLOCK_ROWS) * padded_inputs, 0.0);
        Ok(Sample { values, n_rows: rows.len(), stds })
    }

    /// Returns a number from 0 to 1. It is small if the model has far fewer parameters than there are
    /// rows, or learns mostly from the teacher. Regularization would then only cost accuracy.
    fn estimate_overfitting_risk(&self, n_rows: usize) -> f32 {
        let Dimensions { n_inputs, n_outputs, has_projection, .. } = self.state.dimensions;
        let n_parameters =
            (self.state.shape.n_prototypes + usize::from(has_projection) * n_inputs) * n_outputs;
        let relative_size = ROWS_PER_PARAMETER_AT_MAX_NOISE * n_parameters as f32 / n_rows as f32;
        relative_size.min(1.0).sqrt() * (1.0 - self.loader.augmented_share)
    }

    fn initialize_noise(&mut self, sample: &Sample, overfitting_risk: f32) {
        let Dimensions { n_inputs, padded_inputs, .. } = self.state.dimensions;
        let spacing = (sample.measure_squared_spacing(padded_inputs) / n_inputs as f32).sqrt();
        let noise = MAX_RELATIVE_NOISE * spacing * overfitting_risk;
        self.state.noise_stds = sample.stds.iter().map(|std| noise * std).collect();
    }

    fn initialize_projection(
        &mut self,
        mut sample: Sample,
        teacher: Option<&Teacher>,
    ) -> Result<()> {
        let dimensions @ Dimensions { n_inputs, n_outputs, padded_inputs, padded_outputs, .. } =
            self.state.dimensions;
        let input_indices: Vec<_> =
            self.state.plan.features.iter().map(|feature| feature.input_index).collect();
        let weights = compute_feature_weights(teacher, &input_indices);
        for row in sample.values.chunks_exact_mut(padded_inputs) {
            row.iter_mut().zip(&weights).for_each(|(value, weight)| *value *= weight);
        }
        let mut projection = pca::compute_principal_basis(
            &sample.values,
            dimensions.n_inputs,
            dimensions.n_outputs,
            &mut self.loader.random,
            self.job,
        )?;
        let mut outputs = vec![0.0; sample.values.len() / padded_inputs * padded_outputs];
        add_product(&sample.values, &projection, padded_outputs, &mut outputs);
        let squares: Vec<_> =
            outputs[..sample.n_rows * padded_outputs].iter().map(|value| value * value).collect();
        let max_std =
            compute_column_means(&squares, padded_outputs).into_iter().fold(0.0, f32::max).sqrt();
        let radius = CUBE_RADIUS_IN_STDS * max_std.max(MIN_INPUT_STD);
        for ((row, weight), std) in
            projection.chunks_exact_mut(padded_outputs).zip(weights).zip(sample.stds)
        {
            row.iter_mut().for_each(|value| *value *= weight / (std * radius));
        }
        let rms = compute_rms(&projection, n_inputs * n_outputs);
        let max_weight = projection.iter().fold(0.0, |max: f32, value| max.max(value.abs()));
        let bits = self.state.shape.projection_bits;
        let gain = (get_grid_radius(bits) * rms).min(max_weight * bits as f32 / 4.0).max(rms);
        self.state.weights[Group::Projection] =
            projection.iter().map(|value| (value / gain).clamp(-1.0, 1.0)).collect();
        self.state.weights[Group::LogGains].fill(gain.ln());
        Ok(())
    }

    fn seed_prototypes(&mut self, n_prototypes: usize) -> Result<()> {
        let (n_classes, n_final) = (self.loader.train_rows.len(), self.state.shape.n_prototypes);
        if n_final < 2 * n_classes {
            let means = seeding::compute_class_means(self)?;
            self.add_prototypes(&means, 0..n_classes);
            return Ok(());
        }
        let rows = match n_classes {
            ..MIN_CLASSES_FOR_MEDOID_INIT => {
                seeding::select_round_robin(&self.loader.train_rows, n_prototypes)
            }
            _ => seeding::select_medoids(self, n_final)?,
        };
        let (embeddings, labels) = (self.compute_embeddings(&rows)?, self.loader.labels);
        self.add_prototypes(&embeddings, rows.iter().map(|&row| labels.get_class(row)));
        Ok(())
    }

    fn initialize_optimizers(&mut self, overfitting_risk: f32) -> Result<()> {
        let mut squared_spacing = self.estimate_squared_spacing()?;
        let state = &mut self.state;
        let Dimensions { n_inputs, n_outputs, has_projection, .. } = state.dimensions;
        if !state.weights[Group::Knots].is_empty() {
            squared_spacing =
                squared_spacing.max(MIN_SQUARED_DISTANCE_WITH_KNOTS / n_outputs as f32);
        }
        state.weights[Group::LogGamma] =
            vec![(INITIAL_RELATIVE_GAMMA / (squared_spacing * n_outputs as f32)).ln()];
        // The grid of the prototypes may be narrower than the cube, which makes it finer.
        let rms =
            compute_rms(&state.weights[Group::Prototypes], state.appearance_ids.len() * n_outputs);
        if state.shape.bits == 2 || !has_projection && state.plan.features[0].map.knots.is_empty() {
            let radius = (get_grid_radius(state.shape.bits) * rms).min(1.0);
            state.level_step = (state.level_step * radius).ceil().max(1.0);
        }
        let grid_radius =
            state.level_step * state.get_prototype_grid().max_level / (2.0 * CODES_PER_UNIT);
        let projection_rms = compute_rms(&state.weights[Group::Projection], n_inputs * n_outputs);
        let spacing = squared_spacing.sqrt();
        // Only the limits of the quantized groups matter. The others keep the arithmetic in range.
        for group in Group::ALL {
            let optimizer = &mut state.optimizers[group];
            (optimizer.learning_rate, optimizer.max_magnitude) = match group {
                Group::Prototypes => (0.1 * spacing, grid_radius),
                Group::PrototypeBiases => (0.025, 16.0),
                Group::Projection => (0.02 * projection_rms, 1.0),
                Group::LogGains => (0.002, 12.0),
                Group::OutputBiases => (0.01 * spacing, 2.0),
                Group::Knots => (0.008 * (1.0 - 0.9 * overfitting_risk), 1.0),
                Group::LogGamma => (0.001, 12.0),
            };
        }
        Ok(())
    }

    /// Returns the median, over a sample of rows, of the squared distance to the nearest prototype
    /// that does not coincide with the row, divided by the number of outputs.
    fn estimate_squared_spacing(&mut self) -> Result<f32> {
        let rows = self.loader.draw_labeled_rows(2 * BLOCK_ROWS);
        let Dimensions { n_outputs, padded_outputs, .. } = self.state.dimensions;
        let prototypes = self.state.weights[Group::Prototypes]
            .chunks_exact(padded_outputs)
            .take(self.state.appearance_ids.len());
        let compute_min_distance = |embedding: &[f32]| {
            let distances = prototypes
                .clone()
                .map(|prototype| compute_squared_distance(embedding, prototype) / n_outputs as f32);
            distances.filter(|&distance| distance > 0.0).fold(MAX_SQUARED_SPACING, f32::min)
        };
        let embeddings = self.compute_embeddings(&rows)?;
        let distances = embeddings.chunks_exact(padded_outputs).map(compute_min_distance).collect();
        Ok(compute_median(distances).max(MIN_SQUARED_SPACING))
    }
}

/// Centered and standardized inputs.
struct Sample {
    /// The rows, followed by rows of zeros that complete the last block.
    values: Vec<f32>,
    n_rows: usize,
    /// The divisor of each input.
    stds: Vec<f32>,
}

impl Sample {
    /// Returns the median squared distance from one of the first rows to its nearest other row.
    fn measure_squared_spacing(&self, padded_inputs: usize) -> f32 {
        const N_QUERIES: usize = 2 * BLOCK_ROWS;
        let (mut queries, mut dots) =
            (Vec::new(), vec![0.0; self.values.len() / padded_inputs * N_QUERIES]);
        transpose(&self.values, padded_inputs, padded_inputs, N_QUERIES, &mut queries);
        add_product(&self.values, &queries, N_QUERIES, &mut dots);
        let rows = self.values.chunks_exact(padded_inputs).take(self.n_rows);
        let norms: Vec<f32> = rows.map(|row| row.iter().map(|value| value * value).sum()).collect();
        let mut min_distances = vec![f32::MAX; N_QUERIES.min(self.n_rows)];
        for (row, (dots, norm)) in dots.as_chunks::<N_QUERIES>().0.iter().zip(&norms).enumerate() {
            for (query, ((min, dot), query_norm)) in
                min_distances.iter_mut().zip(dots).zip(&norms).enumerate()
            {
                *min = min.min(if query == row { f32::MAX } else { norm + query_norm - 2.0 * dot });
            }
        }
        if self.n_rows < 2 { 0.0 } else { compute_median(min_distances).max(0.0) }
    }
}

pub fn compute_median(mut values: Vec<f32>) -> f32 {
    let middle = values.len() / 2;
    *values.select_nth_unstable_by(middle, f32::total_cmp).1
}

/// Returns the root mean square of `count` values that are padded with zeros.
fn compute_rms(padded_values: &[f32], count: usize) -> f32 {
    (padded_values.iter().map(|value| value * value).sum::<f32>() / count as f32).sqrt()
}

pub fn compute_column_means(matrix: &[f32], n_columns: usize) -> Vec<f32> {
    let mut sums = vec![0.0; n_columns];
    for row in matrix.chunks_exact(n_columns) {
        sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
    }
    sums.into_iter().map(|sum| sum * n_columns as f32 / matrix.len() as f32).collect()
}

/// The lengths must be a multiple of 16.
pub fn compute_squared_distance(a: &[f32], b: &[f32]) -> f32 {
    let mut sums = [0.0; 16];
    for (a, b) in a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0) {
        for lane in 0..16 {
            sums[lane] += (a[lane] - b[lane]) * (a[lane] - b[lane]);
        }
    }
    sums.iter().sum()
}
