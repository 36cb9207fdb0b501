//! The predictor of learned prototypes, which is a radial basis function (RBF) classifier in integers.

use ppcrs_core::codec::{Codec, Reader, Writer, ensure};
use ppcrs_core::{
    I32Lanes, Job, Result, TILE_ROWS, Table, TieBreakOrder, break_probability_tie, simd,
};
use ppcrs_learned::{Prototypes, QuantizedModel, TileBuffers};

use crate::predictors::tiles::{argmax_lanes, map_tiles};

/// Predicts the class with the largest mass. The probabilities are proportional to the masses.
#[derive(Clone, Debug)]
pub struct LearnedPredictor {
    model: QuantizedModel,
    tie_break_order: TieBreakOrder,
}

impl LearnedPredictor {
    pub fn new(model: QuantizedModel, tie_break_order: TieBreakOrder) -> Result<Self> {
        let (n_classes, n_expected) =
            (model.prototypes.n_classes(), tie_break_order.classes().len());
        ensure(n_classes == n_expected, || {
            format!("the prototypes have {n_classes} classes, expected {n_expected}")
        })?;
        Ok(Self { model, tie_break_order })
    }

    pub fn model(&self) -> &QuantizedModel {
        &self.model
    }

    /// Returns the predictor that takes only the features at `input_indices`, which must be in
    /// increasing order and include every feature that it uses.
    pub fn select_inputs(&self, input_indices: &[usize]) -> Result<Self> {
        let mut predictor = self.clone();
        predictor.model.encoder = self.model.encoder.select_inputs(input_indices)?;
        Ok(predictor)
    }

    /// Returns the predictor with `count` untrained prototypes, to measure a file before training.
    pub fn with_untrained_prototypes(&self, count: usize) -> Result<Self> {
        let (mut predictor, old) = (self.clone(), &self.model.prototypes);
        predictor.model.prototypes =
            Prototypes::from_shape(old.n_classes(), count, old.n_outputs(), old.bits())?;
        Ok(predictor)
    }

    /// Returns the class id of each row of `table`.
    pub fn predict(&self, table: &dyn Table, job: &Job) -> Result<Vec<u32>> {
        self.map_class_masses(table, 1, job, |_, predictions, out| {
            out.copy_from_slice(&predictions[..out.len()])
        })
    }

    /// Returns the probability of each class for each row of `table`, in row-major order.
    pub fn predict_proba(&self, table: &dyn Table, job: &Job) -> Result<Vec<f64>> {
        let n_classes = self.model.prototypes.n_classes();
        self.map_class_masses(table, n_classes, job, |class_masses, predictions, out| {
            for (lane, probabilities) in out.chunks_exact_mut(n_classes).enumerate() {
                let total: i32 = class_masses.iter().map(|masses| masses.0[lane]).sum();
                let (winner, mut n_tied) = (predictions[lane] as usize, 0);
                for (probability, masses) in probabilities.iter_mut().zip(class_masses) {
                    *probability = f64::from(masses.0[lane]) / f64::from(total);
                    n_tied += usize::from(masses.0[lane] == class_masses[winner].0[lane]);
                }
                if n_tied > 1 {
                    break_probability_tie(probabilities, winner);
                }
            }
        })
    }

    /// Returns `outputs_per_row` values for each row of `table`.
    ///
    /// It calls `write_outputs(class_masses, predictions, out)` for each tile of rows.
    /// `class_masses` is indexed by class id and then by row, and `predictions` by row.
    fn map_class_masses<T: Clone + Default + Send>(
        &self,
        table: &dyn Table,
        outputs_per_row: usize,
        job: &Job,
        write_outputs: impl Fn(&[I32Lanes], &[u32; TILE_ROWS], &mut [T]) + Sync,
    ) -> Result<Vec<T>> {
        table.check_feature_count(self.model.encoder.n_inputs())?;
        let process_tile = |buffers: &mut TileBuffers, _, rows: &[f64], out: &mut [T]| {
            self.model.compute_masses(rows, buffers);
            let predictions = simd::dispatch!(simd::get_level(), _ => {
                argmax_lanes(&self.tie_break_order, #[inline(always)] |class_id| buffers.class_masses[class_id].0)
            });
            write_outputs(&buffers.class_masses, &predictions, out);
            Ok(())
        };
        map_tiles(
            "scoring prototypes",
            table,
            outputs_per_row,
            self.model.cost_per_row(),
            job,
            process_tile,
        )
    }
}

/// The `IPRO` section.
impl Codec for LearnedPredictor {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        self.tie_break_order.encode(writer)?;
        self.model.encode(writer)
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let tie_break_order = TieBreakOrder::decode(reader)?;
        Self::new(QuantizedModel::decode(reader, tie_break_order.classes().len())?, tie_break_order)
    }
}
