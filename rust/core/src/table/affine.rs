//! The scaling, clamping and projection that are applied to rows before a predictor reads them.

use crate::codec::{Codec, Reader, Writer, ensure};
use crate::memory::Array;
use crate::{ColumnStats, Error, Job, MAX_FEATURES, Result, Table, simd};

/// The limit on the steps of a transform that is applied to every stored row. Without it, a small
/// file with many steps could take very long to index.
const MAX_FEATUREWISE_STEPS: usize = 16;
/// The approximate number of values that pass through the steps together.
const VALUES_PER_BLOCK: usize = 1 << 14;

/// The operation of one step of an [`Affine`]. All but `Project` have one operand per feature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Add,
    Multiply,
    Divide,
    /// Raises a finite value to the operand, if it is lower.
    ClampMin,
    /// Lowers a finite value to the operand, if it is higher.
    ClampMax,
    /// Multiplies the row by a row-major matrix that has one row per input feature.
    Project,
}

impl Operation {
    /// Each operation with its name. An operation's index here is its code in a model file.
    pub const NAMED: [(Self, &str); 6] = [
        (Self::Add, "add"),
        (Self::Multiply, "multiply"),
        (Self::Divide, "divide"),
        (Self::ClampMin, "at least"),
        (Self::ClampMax, "at most"),
        (Self::Project, "project"),
    ];
}

/// A transform of rows, as a sequence of steps.
///
/// The steps are applied one by one, and not composed into one matrix, so that they round exactly
/// as the scalers that they were converted from.
#[derive(Clone, Debug)]
pub struct Affine {
    n_inputs: usize,
    n_outputs: usize,
    /// The largest number of features that a row has before or after any step.
    max_features: usize,
    /// Each step's operation and operands.
    steps: Vec<(Operation, Array<f64>)>,
}

impl Affine {
    pub fn identity(n_features: usize) -> Self {
        Self {
            n_inputs: n_features,
            n_outputs: n_features,
            max_features: n_features,
            steps: Vec::new(),
        }
    }

    /// Returns the transform that gives each feature of `table` mean 0 and variance 1 if
    /// `standardize` is true, and the identity otherwise.
    pub fn fit_scaler(standardize: bool, table: &dyn Table, job: &Job) -> Result<Self> {
        if !standardize {
            return Ok(Self::identity(table.n_columns()));
        }
        let column_stats = ColumnStats::from_table(table, job)?;
        let collect_operands = |get_operand: fn(&ColumnStats) -> f64| {
            column_stats.iter().map(get_operand).collect::<Vec<_>>().into()
        };
        Self::identity(column_stats.len())
            .with_step(Operation::Add, collect_operands(|stats| -stats.mean()))?
            .with_step(Operation::Divide, collect_operands(ColumnStats::std_dev))
    }

    /// Appends a step. `operands` holds one value per current output feature, or one matrix row per
    /// feature for [`Operation::Project`]. They must be finite, and divisors must be nonzero.
    pub fn with_step(mut self, operation: Operation, operands: Array<f64>) -> Result<Self> {
        let (n_features, n_operands) = (self.n_outputs, operands.len());
        let operands_per_feature = n_operands / n_features.max(1);
        let max_per_feature = if operation == Operation::Project { MAX_FEATURES } else { 1 };
        if !(1..=max_per_feature).contains(&operands_per_feature)
            || operands_per_feature * n_features != n_operands
        {
            return Err(Error::Invalid(format!(
                "the scaling step {operation:?} has {n_operands} operands, which does not match \
                 {n_features} features"
            )));
        }
        if let Some(index) = operands.iter().position(|operand| !operand.is_finite()) {
            return Err(Error::Invalid(format!(
                "the scaling step {operation:?} is not finite: operand {index} is {}",
                operands[index]
            )));
        }
        if operation == Operation::Divide
            && let Some(feature) = operands.iter().position(|&divisor| divisor == 0.0)
        {
            return Err(Error::Invalid(format!(
                "a scaling step divides feature {feature} by zero"
            )));
        }
        self.n_outputs =
            if operation == Operation::Project { operands_per_feature } else { n_features };
        self.max_features = self.max_features.max(self.n_outputs);
        self.steps.push((operation, operands));
        Ok(self)
    }

    /// Returns the transform that applies `self` and then `next`.
    pub fn chain(self, next: &Self) -> Result<Self> {
        if self.n_outputs != next.n_inputs {
            return Err(Error::FeatureCountMismatch {
                expected: next.n_inputs,
                actual: self.n_outputs,
            });
        }
        next.steps
            .iter()
            .cloned()
            .try_fold(self, |affine, (operation, operands)| affine.with_step(operation, operands))
    }

    /// Checks that the transform may be applied to a model's stored rows: it must take `n_features`
    /// inputs, transform each feature independently, and have only a few steps.
    pub fn check_featurewise(&self, n_features: usize) -> Result<()> {
        let (n_inputs, n_steps) = (self.n_inputs, self.steps.len());
        ensure(n_inputs == n_features, || {
            format!("the scaling takes {n_inputs} features, but the stored rows have {n_features}")
        })?;
        ensure(n_steps <= MAX_FEATUREWISE_STEPS, || {
            format!(
                "the scaling of the stored rows has {n_steps} steps, but at most \
                 {MAX_FEATUREWISE_STEPS} are allowed"
            )
        })?;
        ensure(self.steps.iter().all(|(operation, _)| *operation != Operation::Project), || {
            "the scaling of the stored rows contains a projection".into()
        })
    }

    /// Returns the transform restricted to `features`. `self` must pass [`Self::check_featurewise`].
    pub fn select_features(&self, features: &[usize]) -> Result<Self> {
        let identity = Self::identity(features.len());
        self.steps.iter().try_fold(identity, |affine, (operation, operands)| {
            let selected: Vec<_> = features.iter().map(|&feature| operands[feature]).collect();
            affine.with_step(*operation, selected.into())
        })
    }

    pub fn is_identity(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn n_inputs(&self) -> usize {
        self.n_inputs
    }

    pub fn n_outputs(&self) -> usize {
        self.n_outputs
    }

    /// Calls `func` on a lazily transformed view of `table`. If `func` reports an invalid value, the
    /// error is restated in terms of the untransformed `table`.
    pub fn apply<T>(
        &self,
        table: &dyn Table,
        func: impl FnOnce(&dyn Table) -> Result<T>,
    ) -> Result<T> {
        table.check_feature_count(self.n_inputs)?;
        if self.is_identity() {
            return func(table);
        }
        func(&TransformedTable { affine: self, table })
            .map_err(|error| error.trace_to_source(table))
    }
}

/// A view of `table` that applies `affine` to rows as they are read.
struct TransformedTable<'a> {
    affine: &'a Affine,
    table: &'a dyn Table,
}

impl Table for TransformedTable<'_> {
    fn n_rows(&self) -> usize {
        self.table.n_rows()
    }

    fn n_columns(&self) -> usize {
        self.affine.n_outputs
    }

    fn read_rows(&self, first_row: usize, out: &mut [f64]) {
        let rows_per_block = VALUES_PER_BLOCK.div_ceil(self.affine.max_features);
        let blocks = out.chunks_mut(rows_per_block * self.affine.n_outputs);
        for (block_index, out) in blocks.enumerate() {
            self.read_block(first_row + block_index * rows_per_block, out);
        }
    }
}

impl TransformedTable<'_> {
    fn read_block(&self, first_row: usize, out: &mut [f64]) {
        let n_rows = out.len() / self.affine.n_outputs;
        let mut rows = vec![0.0; n_rows * self.affine.n_inputs];
        self.table.read_rows(first_row, &mut rows);
        simd::dispatch!(simd::get_level(), _ => for (operation, operands) in &self.affine.steps {
            // Clamping leaves a non-finite value unchanged, so that a later check still rejects it.
            match operation {
                Operation::Add => apply_featurewise(&mut rows, operands, |x, addend| x + addend),
                Operation::Multiply => apply_featurewise(&mut rows, operands, |x, factor| x * factor),
                Operation::Divide => apply_featurewise(&mut rows, operands, |x, divisor| x / divisor),
                Operation::ClampMin => apply_featurewise(&mut rows, operands, |x, bound| {
                    if x.is_finite() { x.max(bound) } else { x }
                }),
                Operation::ClampMax => apply_featurewise(&mut rows, operands, |x, bound| {
                    if x.is_finite() { x.min(bound) } else { x }
                }),
                Operation::Project => rows = project_rows(&rows, rows.len() / n_rows, operands),
            }
        });
        out.copy_from_slice(&rows);
    }
}

/// Replaces each value in the row-major `rows` with `func(value, operands[feature])`.
#[inline(always)]
fn apply_featurewise(rows: &mut [f64], operands: &[f64], func: impl Fn(f64, f64) -> f64) {
    for row in rows.chunks_exact_mut(operands.len()) {
        row.iter_mut().zip(operands).for_each(|(value, &operand)| *value = func(*value, operand));
    }
}

/// Returns the product of `rows`, which has `n_features` columns, and `matrix`, which has
/// `n_features` rows. All three matrices are row-major.
#[inline(always)]
fn project_rows(rows: &[f64], n_features: usize, matrix: &[f64]) -> Vec<f64> {
    let n_outputs = matrix.len() / n_features;
    let mut product = vec![0.0; rows.len() / n_features * n_outputs];
    for (row, sums) in rows.chunks_exact(n_features).zip(product.chunks_exact_mut(n_outputs)) {
        for (value, weights) in row.iter().zip(matrix.chunks_exact(n_outputs)) {
            sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += value * weight);
        }
    }
    product
}

impl Codec for Affine {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        writer.write_varint(self.n_inputs);
        writer.write_list(&self.steps, |writer, (operation, operands)| {
            writer.write_varint(*operation as usize);
            writer.write_array(operands);
        });
        Ok(())
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let identity = Self::identity(reader.read_varint_in(1..=MAX_FEATURES)?);
        (0..reader.read_varint()?).try_fold(identity, |affine, _| {
            let operation = reader.read_enum("scaling step", &Operation::NAMED)?;
            affine.with_step(operation, reader.read_owned_array()?)
        })
    }
}
