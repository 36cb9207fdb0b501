//! Selection of a class from per-class scores, with ties broken independently of the label names.

use std::cmp::Reverse;

use crate::codec::{Codec, Reader, Writer, ensure};
use crate::{Result, simd};

/// A permutation of the classes, in either numbering, in which an earlier class wins a tie.
///
/// The order is typically by decreasing number of training rows, then by first appearance. Sums
/// over classes also run in this order, so that renaming the labels cannot change their rounding.
#[derive(Clone, Debug)]
pub struct TieBreakOrder(Vec<usize>);

impl TieBreakOrder {
    /// Fails unless `classes` is a non-empty permutation of `0..classes.len()`.
    pub fn new(classes: Vec<usize>) -> Result<Self> {
        let n_classes = classes.len();
        ensure(n_classes > 0, || "the tie-break order has no classes".into())?;
        let mut sorted_classes = classes.clone();
        sorted_classes.sort_unstable();
        ensure(sorted_classes.into_iter().eq(0..n_classes), || {
            format!("the tie-break order is not a permutation of 0..{n_classes}")
        })?;
        Ok(Self(classes))
    }

    /// Orders the classes by decreasing `class_size`, then by increasing `first_appearance`.
    pub fn from_class_sizes<S: Ord, F: Ord>(
        n_classes: usize,
        class_size: impl Fn(usize) -> S,
        first_appearance: impl Fn(usize) -> F,
    ) -> Self {
        let mut classes: Vec<_> = (0..n_classes).collect();
        classes.sort_by_key(|&class| (Reverse(class_size(class)), first_appearance(class)));
        Self(classes)
    }

    /// Returns all classes, starting with the one that wins every tie.
    pub fn classes(&self) -> &[usize] {
        &self.0
    }

    /// Returns the inverse permutation: the position of each class in [`Self::classes`].
    pub fn to_positions(&self) -> Vec<usize> {
        let mut positions = vec![0; self.0.len()];
        self.0.iter().enumerate().for_each(|(position, &class)| positions[class] = position);
        positions
    }

    /// Returns the class with the smallest `get_cost(class)`, breaking ties by this order.
    #[inline(always)]
    pub fn argmin<K: PartialOrd + Copy>(&self, get_cost: impl Fn(usize) -> K) -> usize {
        let (mut best_class, mut min_cost) = (self.0[0], get_cost(self.0[0]));
        for &class in &self.0[1..] {
            let cost = get_cost(class);
            (best_class, min_cost) = std::hint::select_unpredictable(
                cost < min_cost,
                (class, cost),
                (best_class, min_cost),
            );
        }
        best_class
    }

    /// Writes the softmax of `logits` to `probabilities`, and overwrites `logits` as scratch space.
    /// Both are indexed by class, but the sum runs in tie-break order.
    pub fn softmax(&self, logits: &mut [f64], probabilities: &mut [f64]) {
        probabilities.iter_mut().zip(&self.0).for_each(|(out, &class)| *out = logits[class]);
        simd::dispatch!(simd::get_level(), _ => crate::softmax(probabilities));
        probabilities.iter().zip(&self.0).for_each(|(&value, &class)| logits[class] = value);
        probabilities.copy_from_slice(logits);
    }

    /// Writes `probabilities` proportional to `get_distance(class)^-8`. `nearest_class` must have
    /// the smallest distance.
    ///
    /// Only correctly rounded operations are used, so the result is identical on every machine.
    #[inline]
    pub fn distances_to_probabilities(
        &self,
        get_distance: impl Fn(usize) -> f64,
        nearest_class: usize,
        probabilities: &mut [f64],
    ) {
        let min_distance = get_distance(nearest_class);
        for (class, probability) in probabilities.iter_mut().enumerate() {
            let ratio = if get_distance(class) == min_distance {
                1.0
            } else {
                min_distance / get_distance(class)
            };
            *probability = (0..3).fold(ratio, |power, _| power * power);
        }
        self.normalize_weights(probabilities);
    }

    /// Scales the per-class `weights`, which must not all be zero, so that they sum to 1.
    #[inline]
    pub fn normalize_weights(&self, weights: &mut [f64]) {
        let total: f64 = self.0.iter().map(|&class| weights[class]).sum();
        weights.iter_mut().for_each(|weight| *weight /= total);
    }

    /// Converts the per-class `votes`, which must not all be zero, to probabilities in place. The
    /// winner's probability is the unique maximum.
    pub fn votes_to_probabilities(&self, votes: &mut [f64]) {
        let winner = self.argmin(|class| -votes[class]);
        self.normalize_weights(votes);
        break_probability_tie(votes, winner);
    }

    /// Computes [`Self::argmin`] for each query of a batch.
    ///
    /// `min_costs` and `best_classes` receive one entry per query. The cost of a class for a query
    /// is `costs[class * n_queries + query]`.
    pub fn argmin_batch(&self, costs: &[u32], min_costs: &mut [u32], best_classes: &mut [u32]) {
        min_costs.fill(u32::MAX);
        best_classes.fill(self.0[0] as u32);
        simd::dispatch!(simd::get_level(), _ => for &class in &self.0 {
            let class_costs = &costs[class * min_costs.len()..];
            for ((best_class, &cost), min_cost) in
                best_classes.iter_mut().zip(class_costs).zip(&mut *min_costs)
            {
                *best_class = if cost < *min_cost { class as u32 } else { *best_class };
                *min_cost = cost.min(*min_cost);
            }
        });
    }
}

impl Codec for TieBreakOrder {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        writer.write_list(&self.0, |writer, &class| writer.write_varint(class));
        Ok(())
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        Self::new(reader.read_list(Reader::read_varint)?)
    }
}

/// Raises `probabilities[winner]`, if necessary, to one ulp above every other probability, so that
/// an argmax of the probabilities agrees with the predicted class.
pub fn break_probability_tie(probabilities: &mut [f64], winner: usize) {
    let losers = probabilities.iter().enumerate().filter(|&(class, _)| class != winner);
    let runner_up = losers.fold(f64::NEG_INFINITY, |max, (_, &probability)| max.max(probability));
    probabilities[winner] = probabilities[winner].max(runner_up.next_up());
}
