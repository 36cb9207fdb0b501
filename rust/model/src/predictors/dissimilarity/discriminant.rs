//! Linear and quadratic discriminants, which score each class from the distances of a row to the
//! prototypes. The class with the highest score is predicted.

use ppcrs_core::codec::{Codec, Reader, Writer};
use ppcrs_core::memory::Array;
use ppcrs_core::simd::{self, Simd, f64x8, prelude::*};
use ppcrs_core::{
    Error, Job, Result, TILE_ROWS, Table, TieBreakOrder, break_probability_tie,
    compute_weighted_sums, store_lanes,
};

use super::Landmarks;

/// The upper limit of an unnormalized Fisher probability, which keeps their sum finite.
const MAX_UNNORMALIZED_PROBABILITY: f64 = 1e300;

/// The form of the class scores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discriminant {
    /// Fisher's linear discriminant (FLD), fitted to the targets 1 and -1.
    Fisher,
    /// Normal log densities with a shared covariance matrix, which makes them linear (NLC).
    NormalLinear,
    /// Normal log densities with a covariance matrix for each class (NQC).
    NormalQuadratic,
}

impl Discriminant {
    /// Each variant with its name. The index of a variant is its number in a file.
    pub const NAMED: [(Self, &str); 3] =
        [(Self::Fisher, "fld"), (Self::NormalLinear, "nlc"), (Self::NormalQuadratic, "nqc")];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].1
    }
}

/// A discriminant in the dissimilarity space of `landmarks`.
#[derive(Clone, Debug)]
pub struct DissimilarityPredictor {
    landmarks: Landmarks,
    discriminant: Discriminant,
    tie_break_order: TieBreakOrder,
    /// The intercept of each class id. It is negative infinity for a class that is never predicted.
    offsets: Array<f64>,
    /// The parameters of each class id in turn. A linear discriminant has one weight for each
    /// prototype. A quadratic one has the mean distance to each prototype, and then the rows of the
    /// lower triangular matrix that whitens the deviations from those means.
    weights: Array<f64>,
}

/// The buffers that each thread reuses between tiles.
#[derive(Default)]
struct ScoreBuffers {
    /// For each prototype, the distance of each row minus the mean of the current class.
    deviations: Vec<[f64; TILE_ROWS]>,
    /// For each class, the score of each row without the offset.
    tile_scores: Vec<[f64; TILE_ROWS]>,
    /// For each class, the score of the current row with the offset.
    row_scores: Vec<f64>,
}

impl DissimilarityPredictor {
    /// Fails if `offsets` or `weights` has the wrong length, or cannot give finite scores.
    pub fn new(
        landmarks: Landmarks,
        discriminant: Discriminant,
        tie_break_order: TieBreakOrder,
        offsets: Array<f64>,
        weights: Array<f64>,
    ) -> Result<Self> {
        let predictor = Self { landmarks, discriminant, tie_break_order, offsets, weights };
        predictor.check_parameters().map(|()| predictor)
    }

    fn check_parameters(&self) -> Result<()> {
        let Self { offsets, weights, .. } = self;
        let n_classes = self.n_classes();
        let n_weights = n_classes.saturating_mul(self.n_weights_per_class());
        let problem = if offsets.len() != n_classes {
            format!("has {} offsets, expected {n_classes}", offsets.len())
        } else if weights.len() != n_weights {
            format!("has {} weights, expected {n_weights}", weights.len())
        } else if let Some(weight) = weights.iter().find(|weight| !weight.is_finite()) {
            format!("has the weight {weight}, but every weight must be finite")
        } else if let Some(offset) =
            offsets.iter().find(|&&offset| offset.is_nan() || offset == f64::INFINITY)
        {
            format!("has the offset {offset}, but every offset must be finite or -inf")
        } else if !offsets.iter().any(|offset| offset.is_finite()) {
            "has no finite offset, so it can predict no class".into()
        } else {
            return Ok(());
        };
        Err(Error::Invalid(format!("the discriminant {problem}")))
    }

    pub fn landmarks(&self) -> &Landmarks {
        &self.landmarks
    }

    pub fn discriminant(&self) -> Discriminant {
        self.discriminant
    }

    pub fn n_classes(&self) -> usize {
        self.tie_break_order.classes().len()
    }

    fn n_weights_per_class(&self) -> usize {
        let n_prototypes = self.landmarks.n_prototypes();
        if self.discriminant == Discriminant::NormalQuadratic {
            // There are n means, and n (n + 1) / 2 elements of the triangular matrix.
            n_prototypes.saturating_mul(n_prototypes + 3) / 2
        } else {
            n_prototypes
        }
    }

    /// Returns the class id of each row of `table`.
    pub fn predict(&self, table: &dyn Table, job: &Job) -> Result<Vec<u32>> {
        self.map_class_scores(table, 1, job, |_, prediction, out| out[0] = prediction as u32)
    }

    /// Returns the probability of each class for each row of `table`, in row-major order.
    pub fn predict_proba(&self, table: &dyn Table, job: &Job) -> Result<Vec<f64>> {
        self.map_class_scores(table, self.n_classes(), job, |scores, prediction, probabilities| {
            probabilities.copy_from_slice(scores);
            if self.discriminant == Discriminant::Fisher {
                // A score estimates `2 * probability - 1`.
                for probability in probabilities.iter_mut() {
                    *probability = (*probability + 1.0).clamp(0.0, MAX_UNNORMALIZED_PROBABILITY);
                }
                probabilities[prediction] = probabilities[prediction].max(f64::MIN_POSITIVE);
                let classes = self.tie_break_order.classes().iter();
                let total = classes.map(|&class_id| probabilities[class_id]).sum::<f64>();
                probabilities.iter_mut().for_each(|probability| *probability /= total);
            } else {
                self.tie_break_order.softmax(scores, probabilities);
            }
            break_probability_tie(probabilities, prediction);
        })
    }

    /// Scores the rows of `table`, and returns `outputs_per_row` values for each.
    ///
    /// It calls `write_outputs(scores, prediction, out)` for each row. `scores` is indexed by class
    /// id, and may be overwritten.
    fn map_class_scores<T: Clone + Default + Send>(
        &self,
        table: &dyn Table,
        outputs_per_row: usize,
        job: &Job,
        write_outputs: impl Fn(&mut [f64], usize, &mut [T]) + Sync,
    ) -> Result<Vec<T>> {
        self.landmarks.map_distances(
            table,
            outputs_per_row,
            self.weights.len(),
            job,
            |buffers: &mut ScoreBuffers, first_row, distances, out| {
                buffers.tile_scores.resize(self.n_classes(), [0.0; TILE_ROWS]);
                if out.len() == outputs_per_row
                    && self.discriminant != Discriminant::NormalQuadratic
                {
                    self.score_single_row(distances, &mut buffers.tile_scores);
                } else {
                    simd::dispatch!(simd::get_level(), simd => {
                        self.score_tile(simd, distances, buffers)
                    });
                }
                for (lane, out) in out.chunks_exact_mut(outputs_per_row).enumerate() {
                    let scores = &mut buffers.row_scores;
                    scores.clear();
                    scores.extend(
                        buffers
                            .tile_scores
                            .iter()
                            .zip(&*self.offsets)
                            .map(|(lanes, offset)| lanes[lane] + offset),
                    );
                    let prediction = self.tie_break_order.argmin(|class_id| -scores[class_id]);
                    if !scores[prediction].is_finite() || scores.iter().any(|score| score.is_nan())
                    {
                        let row = first_row + lane;
                        return Err(Error::Invalid(format!(
                            "row {row} of X is too far from the prototypes to be scored"
                        )));
                    }
                    write_outputs(scores, prediction, out);
                }
                Ok(())
            },
        )
    }

    /// Does as [`Self::score_tile`] for a linear discriminant and lane 0 alone. It interleaves the
    /// sums of several classes, because one is limited by the latency of its additions.
    fn score_single_row(&self, distances: &[[f64; TILE_ROWS]], scores: &mut [[f64; TILE_ROWS]]) {
        const BLOCK_CLASSES: usize = 8;
        let distances: Vec<_> = distances.iter().map(|lanes| lanes[0]).collect();
        let n_prototypes = distances.len();
        for (scores, weights) in
            scores.chunks_mut(BLOCK_CLASSES).zip(self.weights.chunks(BLOCK_CLASSES * n_prototypes))
        {
            let weights: [_; BLOCK_CLASSES] = std::array::from_fn(|slot| {
                &weights[slot.min(scores.len() - 1) * n_prototypes..][..n_prototypes]
            });
            let mut sums = [0.0; BLOCK_CLASSES];
            for (prototype, distance) in distances.iter().enumerate() {
                for (sum, weights) in sums.iter_mut().zip(weights) {
                    *sum += distance * weights[prototype];
                }
            }
            scores.iter_mut().zip(sums).for_each(|(lanes, sum)| lanes[0] = sum);
        }
    }

    /// Writes the class scores of a tile, without the offsets, to `buffers.tile_scores`.
    /// `distances` is indexed by prototype and then by row.
    #[inline(always)]
    fn score_tile<S: Simd>(
        &self,
        simd: S,
        distances: &[[f64; TILE_ROWS]],
        buffers: &mut ScoreBuffers,
    ) {
        let (n_prototypes, ScoreBuffers { deviations, tile_scores, .. }) =
            (distances.len(), buffers);
        if self.discriminant != Discriminant::NormalQuadratic {
            let get_weights =
                |class_id: usize| &self.weights[class_id * n_prototypes..][..n_prototypes];
            return compute_weighted_sums(
                simd,
                distances,
                tile_scores.len(),
                get_weights,
                #[inline(always)]
                |class_id, sums| store_lanes(sums, &mut tile_scores[class_id]),
            );
        }
        // The score is minus half the squared norm of the whitened deviations.
        deviations.resize(n_prototypes, [0.0; TILE_ROWS]);
        for (weights, scores) in
            self.weights.chunks_exact(self.n_weights_per_class()).zip(tile_scores)
        {
            let (means, whitening_matrix) = weights.split_at(n_prototypes);
            for ((deviations, distances), mean) in deviations.iter_mut().zip(distances).zip(means) {
                for lane in 0..TILE_ROWS {
                    deviations[lane] = distances[lane] - mean;
                }
            }
            let mut squared_norms = [f64x8::splat(simd, 0.0); 2];
            let get_matrix_row = |row: usize| &whitening_matrix[row * (row + 1) / 2..][..=row];
            compute_weighted_sums(
                simd,
                deviations,
                n_prototypes,
                get_matrix_row,
                #[inline(always)]
                |_, [low, high]| {
                    squared_norms = [squared_norms[0] + low * low, squared_norms[1] + high * high];
                },
            );
            store_lanes([squared_norms[0] * -0.5, squared_norms[1] * -0.5], scores);
        }
    }
}

/// The `DISS` section.
impl Codec for DissimilarityPredictor {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        writer.write_varint(self.discriminant as usize);
        self.tie_break_order.encode(writer)?;
        self.landmarks.encode(writer)?;
        writer.write_array(&self.offsets);
        writer.write_array(&self.weights);
        Ok(())
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let (discriminant, tie_break_order) = (
            reader.read_enum("discriminant", &Discriminant::NAMED)?,
            TieBreakOrder::decode(reader)?,
        );
        let (landmarks, offsets, weights) =
            (Landmarks::decode(reader)?, reader.read_array()?, reader.read_array()?);
        Self::new(landmarks, discriminant, tie_break_order, offsets, weights)
    }
}
