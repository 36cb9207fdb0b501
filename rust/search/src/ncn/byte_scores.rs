//! Scores wide points for a moving target with the byte kernel.
//!
//! A target soon lies far outside the points, so byte codes cannot hold it. They can hold each of
//! its moves. A sequence therefore keeps the running score `x . tracked - |x|^2 / 2` of the
//! centered codes `x` of every point, and adds the product of `x` with the quantized move.
//! `tracked` is the sum of those moves. Each move starts from it, so their rounding errors do not
//! accumulate.
//!
//! All lengths are in quantization steps. If a point is within `radius` of the target, and its
//! codes are within `error` of it, then
//!
//! ```text
//! score >= (|target|^2 - (radius + error)^2) / 2 - |x| * |target - tracked|
//! ```

use ppcrs_core::simd::{self, f32x16, prelude::*};
use ppcrs_core::{
    CandidateGroups, GROUP_ROWS, GroupLanes, Int8Tiles, Job, Metric, PackedQueries, Result,
    RowStore, TILE_ROWS, Table, memory,
};

use crate::brute::ScalarQuantizer;

/// With fewer features, the running scores cost more than the byte kernel saves.
const MIN_FEATURES: usize = 32;
/// With a point farther than this from its codes, a score could overflow an `f32`.
const MAX_ERROR: f64 = 1e6;
const NO_SCORE: f32 = f32::NEG_INFINITY;

type FloatLanes = [f32; TILE_ROWS];

pub struct ByteScorer {
    quantizer: ScalarQuantizer,
    tiles: Int8Tiles,
    /// The kernel's scores and offset for a move of zero. They are subtracted from those of a move.
    zero_scores: Vec<GroupLanes>,
    zero_offset: i64,
    /// `-|x|^2 / 2` for each point, padded to whole groups with [`NO_SCORE`].
    initial_scores: Vec<f32>,
    /// The distance of each point from its codes, with any clipping, rounded up.
    errors: Vec<f32>,
    /// The largest `|x|`.
    max_norm: f64,
}

/// The state of one sequence. It is inactive until [`ByteScorer::activate`] is called.
#[derive(Default)]
pub struct RunningScores {
    /// The score of each point, or [`NO_SCORE`] if it is not eligible. It is empty if inactive.
    scores: Vec<f32>,
    tracked: Vec<f64>,
    /// A bound on the `f32` rounding of the scores so far.
    rounding_error: f64,
    /// `|target|^2` and `|target - tracked|` after the last move.
    squared_norm: f64,
    tracking_error: f64,
    /// The product of `x` with the last move is `(score - zero_score + move_shift) * move_scale`.
    move_shift: i32,
    move_scale: f32,
    /// The best score, and the first group that has it.
    best: (f32, usize),
}

impl RunningScores {
    pub fn deactivate(&mut self) {
        self.scores.clear();
    }

    pub fn exclude_point(&mut self, point: usize) {
        if let Some(score) = self.scores.get_mut(point) {
            *score = NO_SCORE;
        }
    }

    /// Returns an eligible point with the best score. It is not certain to be the nearest.
    pub fn find_best_point(&self) -> usize {
        let (best_score, first_point) = (self.best.0, self.best.1 * GROUP_ROWS);
        let group = &self.scores[first_point..][..GROUP_ROWS];
        first_point + group.iter().position(|&score| score == best_score).unwrap_or(0)
    }
}

impl ByteScorer {
    /// Returns `None` if `points` do not suit byte codes.
    pub fn new(points: &RowStore, job: &Job) -> Result<Option<Self>> {
        let (n_points, n_features) = (points.n_rows(), points.n_columns());
        if !(MIN_FEATURES..=Int8Tiles::MAX_FEATURES).contains(&n_features) {
            return Ok(None);
        }
        let max_code = Int8Tiles::get_max_code(Metric::Euclidean);
        let Some(quantizer) = ScalarQuantizer::new(points, Metric::Euclidean, max_code) else {
            return Ok(None);
        };
        let mut codes = memory::try_zeroed_vec(n_points * n_features)?;
        let n_padded = n_points.next_multiple_of(GROUP_ROWS);
        let (mut initial_scores, mut errors) = (vec![NO_SCORE; n_padded], vec![0.0; n_padded]);
        let (center, mut max_norm) = (f64::from(Int8Tiles::get_center()), 0.0f64);
        <dyn Table>::scan_blocks(points, 0..n_points, job, |first_point, block| {
            let codes = &mut codes[first_point * n_features..][..block.len()];
            quantizer.encode_rows(block, codes, &mut Vec::new(), |_| ());
            let rows = block.chunks_exact(n_features).zip(codes.chunks_exact(n_features));
            for (point, (values, codes)) in (first_point..).zip(rows) {
                let (mut squared_norm, mut squared_error) = (0.0, 0.0);
                for (steps, &code) in quantizer.convert_to_steps(values).zip(codes) {
                    squared_norm += (f64::from(code) - center).powi(2);
                    squared_error += (f64::from(code) - steps).powi(2);
                }
                initial_scores[point] = (-0.5 * squared_norm) as f32;
                errors[point] = (squared_error.sqrt() * (1.0 + 1e-5) + 1e-5) as f32;
                max_norm = max_norm.max(squared_norm.sqrt());
            }
            Ok(())
        })?;
        if !errors.iter().all(|&error| f64::from(error) < MAX_ERROR) {
            return Ok(None);
        }
        let tiles = Int8Tiles::from_codes(&codes, n_features, job)?;
        let (mut zero_move, mut zero_scores) = (PackedQueries::default(), Vec::new());
        zero_move.pack(&tiles, &vec![Int8Tiles::get_center(); n_features], n_features);
        tiles.score_all_groups(&zero_move, |_, output| {
            zero_scores.extend_from_slice(output.scores())
        });
        let zero_offset = zero_move.get_offset(0);
        Ok(Some(Self {
            quantizer,
            tiles,
            zero_scores,
            zero_offset,
            initial_scores,
            errors,
            max_norm,
        }))
    }

    /// Estimates the processor cycles of one move, and of the distances to `n_candidates` points.
    pub fn estimate_cycles(&self, n_candidates: usize) -> usize {
        let (n_points, n_features) = (self.errors.len(), self.quantizer.n_features());
        Int8Tiles::estimate_scan_cycles(n_points, n_features)
            + n_points / 2
            + (12 + n_candidates) * n_features
    }

    /// Starts `state` at the origin, unless it is active. `eligible_masks` has a bit for each
    /// point.
    pub fn activate(&self, state: &mut RunningScores, eligible_masks: &[u64]) {
        if state.scores.is_empty() {
            state.scores.extend_from_slice(&self.initial_scores);
            for (scores, mask) in
                state.scores.as_chunks_mut::<GROUP_ROWS>().0.iter_mut().zip(eligible_masks)
            {
                simd::iter_set_bits(!mask).for_each(|offset| scores[offset] = NO_SCORE);
            }
            (state.tracked, state.rounding_error) = (vec![0.0; self.quantizer.n_features()], 0.0);
        }
    }

    /// Moves each active state of `sequences` to its target, which is in the units of the points.
    pub fn move_targets(&self, sequences: &mut [(&mut RunningScores, &[f64])]) {
        let (mut codes, mut moves) = (Vec::new(), PackedQueries::default());
        let squared_lengths: Vec<_> = sequences
            .iter_mut()
            .map(|(state, target)| self.quantize_move(state, target, &mut codes))
            .collect();
        moves.pack(&self.tiles, &codes, self.quantizer.n_features());
        for (index, (state, _)) in sequences.iter_mut().enumerate() {
            // The squared distances of `x` from the move and from zero differ by
            // `|move|^2 - 2 * x . move`.
            let offset_change = moves.get_offset(index) - self.zero_offset;
            state.move_shift = ((squared_lengths[index] - offset_change) / 2) as i32;
            state.best = (NO_SCORE, 0);
        }
        self.tiles.score_all_groups(&moves, |index, output| {
            let state = &mut *sequences[index].0;
            simd::dispatch!(simd::get_level(), simd => self.add_products(simd, state, output));
        });
    }

    /// Appends the codes of the move of `state` toward `target`, and adds the move to `tracked`.
    /// Returns the squared length of the centered codes.
    fn quantize_move(&self, state: &mut RunningScores, target: &[f64], codes: &mut Vec<u8>) -> i64 {
        let center = Int8Tiles::get_center();
        let target: Vec<_> = self
            .quantizer
            .convert_to_steps(target)
            .map(|steps| steps - f64::from(center))
            .collect();
        let differences = target.iter().zip(&state.tracked).map(|(a, b)| (a - b).abs());
        let limit = f64::from(self.quantizer.max_code - center);
        state.move_scale = (differences.fold(1e-3, f64::max) / limit) as f32;
        let (scale, mut squared_length, mut squared_error) =
            (f64::from(state.move_scale), 0.0, 0.0);
        state.squared_norm = 0.0;
        for (tracked, &value) in state.tracked.iter_mut().zip(&target) {
            let code = (((value - *tracked) / scale).clamp(-limit, limit) + limit + 0.5) as u8;
            let centered = f64::from(code) - limit;
            codes.push((centered + f64::from(center)) as u8);
            *tracked += scale * centered;
            squared_length += centered * centered;
            squared_error += (value - *tracked).powi(2);
            state.squared_norm += value * value;
        }
        state.tracking_error = squared_error.sqrt();
        // This is twice the error of the conversion, the product and the sum in `add_products`.
        let lengths = self.max_norm
            + state.squared_norm.sqrt()
            + state.tracking_error
            + 2.0 * scale * squared_length.sqrt();
        state.rounding_error += f64::from(f32::EPSILON) * self.max_norm * lengths;
        squared_length as i64
    }

    #[inline(always)]
    fn add_products<S: Simd>(&self, simd: S, state: &mut RunningScores, output: &CandidateGroups) {
        let all_scores: &mut [[FloatLanes; 4]] = bytemuck::cast_slice_mut(&mut state.scores);
        for (&group, move_scores) in output.groups().iter().zip(output.scores()) {
            let (group, mut maxima) = (group as usize, f32x16::splat(simd, NO_SCORE));
            let tiles = move_scores.iter().zip(&self.zero_scores[group]);
            for ((move_scores, zero_scores), scores) in tiles.zip(&mut all_scores[group]) {
                let products = move_scores.load(simd) - zero_scores.load(simd) + state.move_shift;
                let sums = products.to_float::<f32x16<S>>() * state.move_scale
                    + f32x16::from_slice(simd, scores);
                sums.store_slice(scores);
                maxima = maxima.max(sums);
            }
            if maxima.simd_gt(f32x16::splat(simd, state.best.0)).any_true() {
                state.best = (maxima.reduce_max(), group);
            }
        }
    }

    /// Replaces `points` with eligible points, including every one whose canonical squared distance
    /// from the last target of `state` is at most `reduced_distance`.
    pub fn find_candidates_within(
        &self,
        state: &RunningScores,
        reduced_distance: f64,
        points: &mut Vec<usize>,
    ) {
        let radius = reduced_distance.sqrt() * self.quantizer.steps_per_unit + 1e-6;
        // The errors of the test below are within a second `rounding_error` and the relative terms.
        let exact_limit = 0.5 * (state.squared_norm - radius * radius);
        let margin = self.max_norm * state.tracking_error * (1.0 + 1e-6)
            + 2.0 * state.rounding_error
            + 1e-9 * (state.squared_norm + radius * radius)
            + 1e-6 * exact_limit.abs();
        let (limit, radius) = ((exact_limit - margin) as f32, radius as f32);
        points.clear();
        let tiles = state
            .scores
            .as_chunks::<TILE_ROWS>()
            .0
            .iter()
            .zip(self.errors.as_chunks::<TILE_ROWS>().0);
        simd::dispatch!(simd::get_level(), simd => for (tile, (scores, errors)) in tiles.enumerate() {
            let errors = f32x16::from_slice(simd, errors);
            let scores = f32x16::from_slice(simd, scores);
            let upper_bounds = errors.mul_add(errors * 0.5 + radius, scores);
            let passes = upper_bounds.simd_ge(f32x16::splat(simd, limit));
            if passes.any_true() {
                let lanes = simd::iter_set_bits(passes.to_bitmask());
                points.extend(lanes.map(|lane| tile * TILE_ROWS + lane));
            }
        });
    }
}
