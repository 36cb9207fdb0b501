//! The predictor of a `PROT` section: learned prototypes with a floating-point encoder and kernel.
//! Such files are read and saved again, but training does not produce them.
//!
//! An encoder maps a row to 8-bit codes. The score of a class is the sum of the RBF kernel weights
//! of its prototypes at those codes, and the class with the highest score is predicted.

mod encoder;
mod kernel;
mod scaler;

use encoder::{EncoderBuffers, InputEncoder};
use ppcrs_core::codec::{Codec, Reader, Writer, ensure};
use ppcrs_core::memory::Array;
use ppcrs_core::{
    I32Lanes, Job, Packing, PrototypeScorer, Result, TILE_ROWS, Table, TieBreakOrder,
    break_probability_tie, simd,
};

use crate::predictors::tiles::{argmax_lanes, map_tiles};

/// The factor that converts a 4-bit level to an 8-bit code. It maps 15 to 255.
const CODES_PER_NIBBLE_LEVEL: u8 = 17;
/// The exclusive upper limit of `gamma` and `inverse_temperature`.
const MAX_COEFFICIENT: f32 = 1e20;

/// The quantized prototypes and the kernel parameters, as a file stores them.
#[derive(Clone, Debug)]
struct Prototypes {
    /// The number of prototypes of each class id, at least 1. Prototypes are sorted by class id.
    counts_per_class: Vec<usize>,
    /// Whether a level is a byte, or a nibble whose code is 17 times its value.
    packing: Packing,
    /// The packed levels of all prototypes, in row-major order and without padding.
    levels: Array<u8>,
    /// The kernel weight of a prototype is proportional to `2^(-gamma * d)`, where `d` is its
    /// squared distance in 8-bit codes.
    gamma: f32,
    /// The probabilities are proportional to the class scores raised to this power.
    inverse_temperature: f32,
}

/// A classifier of learned prototypes.
#[derive(Clone, Debug)]
pub struct FloatPrototypePredictor {
    encoder: InputEncoder,
    prototypes: Prototypes,
    tie_break_order: TieBreakOrder,
    /// The prototypes as 8-bit codes, in the layout of the SIMD kernel.
    scorer: PrototypeScorer,
}

/// The buffers that each thread reuses between tiles.
#[derive(Default)]
struct TileBuffers {
    encoder: EncoderBuffers,
    kernel_scratch: Vec<I32Lanes>,
    /// For each class, the score of each row of the tile.
    class_scores: Vec<[f32; TILE_ROWS]>,
}

impl FloatPrototypePredictor {
    /// Checks that `prototypes` is consistent with `encoder` and `tie_break_order`, and builds the
    /// kernel.
    fn new(
        encoder: InputEncoder,
        prototypes: Prototypes,
        tie_break_order: TieBreakOrder,
    ) -> Result<Self> {
        let Prototypes { counts_per_class, packing, levels, gamma, inverse_temperature } =
            &prototypes;
        let n_classes = tie_break_order.classes().len();
        ensure(counts_per_class.len() == n_classes, || {
            format!("there are {} prototype counts, expected {n_classes}", counts_per_class.len())
        })?;
        for (class_id, &count) in counts_per_class.iter().enumerate() {
            ensure(count > 0, || format!("class {class_id} has no prototypes"))?;
        }
        let n_levels = counts_per_class
            .iter()
            .fold(0usize, |sum, &count| sum.saturating_add(count))
            .saturating_mul(encoder.n_outputs());
        let expected_bytes = packing.row_bytes(n_levels);
        ensure(levels.len() == expected_bytes, || {
            format!("the prototypes have {} bytes, expected {expected_bytes}", levels.len())
        })?;
        for (name, value) in [("gamma", gamma), ("inverse_temperature", inverse_temperature)] {
            ensure((f32::MIN_POSITIVE..MAX_COEFFICIENT).contains(value), || {
                format!(
                    "{name} must be at least {:e} and less than {MAX_COEFFICIENT:e}, not {value:e}",
                    f32::MIN_POSITIVE
                )
            })?;
        }
        let codes_per_level = if *packing == Packing::Nibbles { CODES_PER_NIBBLE_LEVEL } else { 1 };
        let codes: Vec<_> =
            (0..n_levels).map(|index| codes_per_level * packing.get(levels, index)).collect();
        Ok(Self {
            scorer: PrototypeScorer::from_codes(&codes, encoder.n_outputs(), 1, |_| 0),
            encoder,
            prototypes,
            tie_break_order,
        })
    }

    pub fn n_features(&self) -> usize {
        self.encoder.n_inputs()
    }

    pub fn n_components(&self) -> usize {
        self.encoder.n_outputs()
    }

    pub fn n_prototypes(&self) -> usize {
        self.prototypes.counts_per_class.iter().sum()
    }

    /// The number of bits in each value of a prototype.
    pub fn bits(&self) -> usize {
        self.prototypes.packing.row_bytes(8)
    }

    pub fn n_classes(&self) -> usize {
        self.prototypes.counts_per_class.len()
    }

    /// Returns the class id of each row of `table`.
    pub fn predict(&self, table: &dyn Table, job: &Job) -> Result<Vec<u32>> {
        self.map_class_scores(table, 1, job, |_, predictions, out| {
            out.copy_from_slice(&predictions[..out.len()])
        })
    }

    /// Returns the probability of each class for each row of `table`, in row-major order.
    pub fn predict_proba(&self, table: &dyn Table, job: &Job) -> Result<Vec<f64>> {
        let inverse_temperature = self.prototypes.inverse_temperature;
        self.map_class_scores(table, self.n_classes(), job, |class_scores, predictions, out| {
            let mut logits = vec![0.0; class_scores.len()];
            for (lane, probabilities) in out.chunks_exact_mut(class_scores.len()).enumerate() {
                for (logit, scores) in logits.iter_mut().zip(class_scores) {
                    *logit = f64::from(inverse_temperature * libm::logf(scores[lane]));
                }
                self.tie_break_order.softmax(&mut logits, probabilities);
                break_probability_tie(probabilities, predictions[lane] as usize);
            }
        })
    }

    /// Scores the rows of `table`, and returns `outputs_per_row` values for each.
    ///
    /// It calls `write_outputs(class_scores, predictions, out)` for each tile of rows.
    /// `class_scores` is indexed by class id and then by row, and `predictions` by row.
    fn map_class_scores<T: Clone + Default + Send>(
        &self,
        table: &dyn Table,
        outputs_per_row: usize,
        job: &Job,
        write_outputs: impl Fn(&[[f32; TILE_ROWS]], &[u32; TILE_ROWS], &mut [T]) + Sync,
    ) -> Result<Vec<T>> {
        table.check_feature_count(self.encoder.n_inputs())?;
        let process_tile = |buffers: &mut TileBuffers, _, values: &[f64], out: &mut [T]| {
            let predictions = self.score_tile(values, buffers);
            write_outputs(&buffers.class_scores, &predictions, out);
            Ok(())
        };
        let cost_per_row = self.encoder.cost_per_row() + self.prototypes.levels.len() / 2;
        map_tiles("scoring prototypes", table, outputs_per_row, cost_per_row, job, process_tile)
    }

    /// Computes `buffers.class_scores` for a tile of rows, and returns the class id of each row.
    fn score_tile(&self, rows: &[f64], buffers: &mut TileBuffers) -> [u32; TILE_ROWS] {
        let TileBuffers { encoder: encoder_buffers, kernel_scratch, class_scores } = buffers;
        class_scores.resize(self.n_classes(), [0.0; TILE_ROWS]);
        let (model, is_single_row) =
            ((&self.scorer, &self.prototypes), rows.len() == self.n_features());
        simd::dispatch!(simd::get_level(), simd => {
            self.encoder.encode_tile(simd, rows, encoder_buffers);
            let codes = &encoder_buffers.codes;
            kernel::compute_class_scores(simd, model, codes, is_single_row, kernel_scratch, class_scores);
            argmax_lanes(&self.tie_break_order, #[inline(always)] |class_id| class_scores[class_id])
        })
    }
}

/// The `PROT` section.
impl Codec for FloatPrototypePredictor {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        let Prototypes { counts_per_class, packing, levels, gamma, inverse_temperature } =
            &self.prototypes;
        writer.write_varint(*packing as usize);
        writer.write_list(counts_per_class, |writer, &count| writer.write_varint(count));
        writer.write_scalar([*gamma, *inverse_temperature]);
        self.tie_break_order.encode(writer)?;
        self.encoder.encode(writer)?;
        writer.write_array(levels);
        Ok(())
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let packing = reader.read_enum("packing", &Packing::NAMED)?;
        let counts_per_class = reader.read_list(Reader::read_varint)?;
        let [gamma, inverse_temperature] = reader.read_scalar()?;
        let (tie_break_order, encoder) =
            (TieBreakOrder::decode(reader)?, InputEncoder::decode(reader)?);
        let levels = reader.read_owned_array()?;
        let prototypes =
            Prototypes { counts_per_class, packing, levels, gamma, inverse_temperature };
        Self::new(encoder, prototypes, tie_break_order)
    }
}
