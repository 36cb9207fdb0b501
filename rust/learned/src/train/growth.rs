//! Adds prototypes at rows that the model predicts badly.

use ppcrs_core::Result;

use super::forward::{BLOCK_ROWS, BlockBuffers, Network};
use super::initialization::{compute_median, compute_squared_distance};
use super::trainer::{LOG2_WEIGHT_CUTOFF, Trainer};
use crate::teacher::argmax;

/// The number of candidate rows that are drawn for each prototype to be added.
const CANDIDATES_PER_PROTOTYPE: usize = 40;
/// A row is *uncovered* if its squared distance to the strongest prototype is over this many times
/// the median. The excess counts up to the given limit.
const MIN_UNCOVERED_DISTANCE_RATIO: f32 = 3.0;
const MAX_EXCESS_DISTANCE_RATIO: f32 = 4.0;

/// A row with a smaller deficit in every class is a candidate for its most probable class.
const MIN_CLASS_DEFICIT: f32 = 0.2;

#[derive(Clone)]
struct GrowthCandidate {
    /// The class whose probability is furthest below its target, and that difference.
    class: usize,
    error: f32,
    /// The squared distance to the prototype with the largest kernel weight.
    squared_distance: f32,
}

impl GrowthCandidate {
    /// Evaluates row `index` of a block whose probabilities have been computed.
    fn new(network: &Network, buffers: &BlockBuffers, index: usize) -> Self {
        let total: f32 = buffers.targets.iter().map(|targets| targets[index]).sum();
        let deficits: Vec<_> = (buffers.targets.iter().zip(&buffers.probabilities))
            .map(|(targets, probabilities)| targets[index] / total - probabilities[index])
            .collect();
        let weights = buffers.kernel_weights[index..].iter().step_by(BLOCK_ROWS);
        let strongest = weights.zip(&buffers.active_prototypes).max_by(|a, b| a.0.total_cmp(b.0));
        let width = network.state.dimensions.padded_outputs;
        let prototype = &network.prototypes[strongest.map_or(0, |(_, index)| index * width)..];
        let embedding = &buffers.embeddings[index * width..][..width];
        let mut class = argmax(&deficits);
        if deficits[class] < MIN_CLASS_DEFICIT {
            class =
                argmax(&buffers.targets.iter().map(|targets| targets[index]).collect::<Vec<_>>());
        }
        let squared_distance = compute_squared_distance(embedding, &prototype[..width]);
        Self { class, error: deficits[class].max(0.0), squared_distance }
    }

    /// Returns the positive sampling weight. It peaks near an error of 1/2, because a row with an
    /// error near 1 is probably noise, unless it is uncovered.
    fn compute_weight(&self, median_squared_distance: f32) -> f32 {
        let excess_ratio =
            self.squared_distance / median_squared_distance - MIN_UNCOVERED_DISTANCE_RATIO;
        self.error * (1.05 - self.error + excess_ratio.clamp(0.0, MAX_EXCESS_DISTANCE_RATIO)) + 1e-5
    }
}

impl Trainer<'_> {
    /// Adds prototypes until there are `n_prototypes`. They are initialized at rows that are sampled
    /// by the error of their prediction, which also allocates them among the classes.
    pub fn grow_prototypes(&mut self, n_prototypes: usize) -> Result<()> {
        let n_new = n_prototypes.saturating_sub(self.state.appearance_ids.len());
        if n_new == 0 {
            return Ok(());
        }
        let mut rows = self.loader.draw_rows(CANDIDATES_PER_PROTOTYPE * n_new.max(BLOCK_ROWS));
        rows.sort_unstable();
        rows.dedup();
        let candidates = self
            .evaluate_blocks(&rows, |network, buffers, rows| {
                network.compute_scores(buffers);
                network.compute_probabilities(buffers, 1.0, LOG2_WEIGHT_CUTOFF);
                (0..rows.len())
                    .map(|index| GrowthCandidate::new(network, buffers, index))
                    .collect::<Vec<_>>()
            })?
            .concat();
        let distances = candidates.iter().map(|candidate| candidate.squared_distance).collect();
        let median_distance = compute_median(distances).max(f32::MIN_POSITIVE);
        // This is weighted sampling without replacement: each row draws an exponential key whose rate
        // is its weight, and the smallest keys win. Non-negative floats are ordered like their bits.
        let draw_key = |(candidate, row): (GrowthCandidate, u32)| {
            let weight = self.loader.class_weights[candidate.class]
                * candidate.compute_weight(median_distance);
            let key = -(1.0 - self.loader.random.next_f64()).ln() / (f64::from(weight) + 1e-30);
            (key.abs().to_bits(), row, candidate.class)
        };
        let mut keyed_rows: Vec<_> = candidates.into_iter().zip(rows).map(draw_key).collect();
        keyed_rows.sort_unstable();
        let selected = keyed_rows.iter().cycle().take(n_new);
        let embeddings =
            self.compute_embeddings(&selected.clone().map(|&(_, row, _)| row).collect::<Vec<_>>())?;
        self.add_prototypes(&embeddings, selected.map(|&(_, _, class)| class));
        Ok(())
    }
}
