//! Supplies the training rows: the validation split and shuffled mini-batches.
//!
//! The labeled rows come first, and the teacher's augmented rows follow them. A cell is stored as a
//! *position*: the code of a feature without knots, and otherwise the index of the knot below it,
//! with the fraction of the way to the next in the low bits.

use std::iter::repeat_n;
use std::ops::Range;

use ppcrs_core::{Job, Random, Result, memory};

use super::TrainConfig;
use super::forward::{BLOCK_ROWS, BlockBuffers};
use crate::data::{LevelMatrix, RowLabels};
use crate::plan::FeaturePlan;
use crate::quantized::Knot;
use crate::teacher::Teacher;

const MAX_VALIDATION_ROWS: usize = 4096;
/// A smaller validation set is too noisy to be useful, so its rows are used for training.
const MIN_VALIDATION_ROWS: usize = 16;
/// One in this many augmented rows is held out for validation, up to the given number.
const AUGMENTED_VALIDATION_DIVISOR: usize = 8;
const MAX_AUGMENTED_VALIDATION_ROWS: usize = 1024;
const FRACTION_BITS: u32 = 11;
const POSITIONS_PER_TASK: usize = 1 << 16;

/// The rows from which a [`DataLoader`] is built.
#[derive(Clone, Copy)]
pub struct RowSource<'a> {
    pub labels: &'a RowLabels,
    pub levels: &'a LevelMatrix,
    /// The column of `levels` for each feature of the plan.
    pub columns: &'a [usize],
    pub teacher: Option<&'a Teacher>,
}

/// Holds the rows and samples mini-batches. Per-class vectors are indexed by appearance id.
pub struct DataLoader<'a> {
    positions: LevelMatrix,
    pub labels: &'a RowLabels,
    /// The class probabilities of the augmented rows.
    soft_labels: &'a [f32],
    /// The fraction of each mini-batch that consists of augmented rows.
    pub augmented_share: f32,
    augmented_train_rows: Range<u32>,
    pub augmented_validation_rows: Vec<u32>,
    /// For each class, how often its rows are repeated in an epoch. Rare classes are oversampled,
    /// and their weights are divided by the same factor.
    oversampling_factors: Vec<usize>,
    /// It suspends that division.
    pub favors_rare_classes: bool,
    pub class_weights: &'a [f32],
    /// The mean of the row counts in each class.
    mean_row_counts: Vec<f32>,
    /// The labeled training rows of each class, shuffled.
    pub train_rows: Vec<Vec<u32>>,
    pub validation_rows: Vec<u32>,
    /// See [`ValidationSplit::needs_refit`].
    pub needs_refit: bool,
    /// The rows of the current epoch that have not been drawn yet.
    epoch_rows: Vec<u32>,
    pub random: Random,
}

impl<'a> DataLoader<'a> {
    /// Converts the rows of `source` to positions, and splits off the validation rows.
    pub fn new(
        config: &'a TrainConfig,
        plan: &FeaturePlan,
        source: RowSource<'a>,
        job: &Job,
    ) -> Result<Self> {
        let (labels, teacher) =
            (source.labels, source.teacher.filter(|_| config.distillation > 0.0));
        let positions = compute_positions(plan, RowSource { teacher, ..source }, job)?;
        let (n_labeled, n_rows) = (source.levels.n_rows(), positions.n_rows());
        let n_augmented_validation = ((n_rows - n_labeled) / AUGMENTED_VALIDATION_DIVISOR)
            .min(if config.validation_fraction > 0.0 { MAX_AUGMENTED_VALIDATION_ROWS } else { 0 });
        let augmented_train_rows = n_labeled as u32..(n_rows - n_augmented_validation) as u32;

        let mut random = Random::from_stream(config.seed, [0; 3]);
        let mut train_rows = labels.shuffle_by_class(&mut random)?;
        let sum_row_counts =
            |rows: &Vec<u32>| -> usize { rows.iter().map(|&row| labels.get_row_count(row)).sum() };
        let mean_row_counts = train_rows
            .iter()
            .map(|rows| sum_row_counts(rows) as f32 / rows.len().max(1) as f32)
            .collect();
        let ValidationSplit { validation_rows, needs_refit } =
            split_validation_rows(&mut train_rows, config.validation_fraction);
        let max_class_size = train_rows.iter().map(sum_row_counts).max().unwrap_or(1);
        let oversampling_factors = train_rows
            .iter()
            .map(|rows| (max_class_size / sum_row_counts(rows).max(1)).isqrt())
            .collect();
        let mut loader = Self {
            positions,
            labels,
            soft_labels: teacher.map_or(&[], |teacher| &teacher.probabilities),
            augmented_share: teacher.map_or(0.0, |_| config.distillation),
            augmented_validation_rows: (augmented_train_rows.end..n_rows as u32).collect(),
            augmented_train_rows,
            oversampling_factors,
            favors_rare_classes: false,
            class_weights: &config.class_weights,
            mean_row_counts,
            train_rows,
            validation_rows,
            needs_refit,
            epoch_rows: Vec::new(),
            random,
        };
        if loader.validation_rows.len() < MIN_VALIDATION_ROWS {
            loader.merge_validation_rows(false);
            loader.needs_refit = false;
        }
        Ok(loader)
    }

    /// Returns the factor from the targets of the labeled `row` to its weight in the validation loss.
    /// It has the class's mean count rather than the row's, so that no single row dominates the loss.
    pub fn get_validation_factor(&self, row: u32) -> f32 {
        let class = self.labels.get_class(row);
        self.oversampling_factors[class] as f32 * self.mean_row_counts[class]
    }

    /// Moves the validation rows to the training set and starts a new epoch. If
    /// `keep_calibration_rows`, every fourth row stays in the validation set.
    pub fn merge_validation_rows(&mut self, keep_calibration_rows: bool) {
        for (index, row) in std::mem::take(&mut self.validation_rows).into_iter().enumerate() {
            match keep_calibration_rows && index % 4 == 0 {
                true => self.validation_rows.push(row),
                false => self.train_rows[self.labels.get_class(row)].push(row),
            }
        }
        self.epoch_rows.clear();
    }

    /// Returns the indices of `count` training rows, of which `augmented_share` are augmented.
    pub fn draw_rows(&mut self, count: usize) -> Vec<u32> {
        let n_augmented = (self.augmented_share * count as f32) as usize;
        let mut rows = self.draw_labeled_rows(count - n_augmented);
        let pool = &self.augmented_train_rows;
        rows.extend(
            (0..n_augmented).map(|_| pool.start + self.random.next_below(pool.len()) as u32),
        );
        rows
    }

    /// Returns the indices of the next `count` labeled rows, and shuffles in new epochs as needed.
    pub fn draw_labeled_rows(&mut self, count: usize) -> Vec<u32> {
        while self.epoch_rows.len() < count {
            let start = self.epoch_rows.len();
            for (rows, &factor) in self.train_rows.iter().zip(&self.oversampling_factors) {
                let repeat_row = |&row: &u32| repeat_n(row, self.labels.get_row_count(row));
                (0..factor).for_each(|_| self.epoch_rows.extend(rows.iter().flat_map(repeat_row)));
            }
            self.random.shuffle(&mut self.epoch_rows[start..]);
        }
        self.epoch_rows.split_off(self.epoch_rows.len() - count)
    }

    /// Copies the positions and the targets of up to [`BLOCK_ROWS`] `rows` to `buffers`. Fewer rows
    /// are repeated to fill the block.
    pub fn load_block(
        &self,
        BlockBuffers { positions, targets, .. }: &mut BlockBuffers,
        rows: &[u32],
    ) {
        let n_classes = self.class_weights.len();
        positions.clear();
        targets.clear();
        targets.resize(n_classes, [0.0; BLOCK_ROWS]);
        for (index, &row) in (0..BLOCK_ROWS).zip(rows.iter().cycle()) {
            positions.extend_from_slice(self.positions.get_row(row));
            if let Some(augmented_index) = row.checked_sub(self.augmented_train_rows.start) {
                let probabilities = &self.soft_labels[augmented_index as usize * n_classes..];
                for ((targets, weight), probability) in
                    targets.iter_mut().zip(self.class_weights).zip(probabilities)
                {
                    targets[index] = weight * probability;
                }
            } else {
                let class = self.labels.get_class(row);
                let divisor =
                    if self.favors_rare_classes { 1 } else { self.oversampling_factors[class] };
                targets[class][index] = self.class_weights[class] / divisor as f32;
            }
        }
    }
}

/// Returns the index of the knot below `position`, and the fraction of the way to the next.
#[inline(always)]
pub fn split_position(position: u16) -> (usize, f32) {
    const MAX_FRACTION: u16 = (1 << FRACTION_BITS) - 1;
    let fraction = f32::from(position & MAX_FRACTION) * f32::from(MAX_FRACTION).recip();
    ((position >> FRACTION_BITS).into(), fraction)
}

/// Returns the position of `level` among `knots`, of which there are none or at least two.
#[inline]
fn compute_position(knots: &[Knot], level: u16) -> u16 {
    let [_, inner_knots @ .., _] = knots else { return level / 4 };
    let index = inner_knots.partition_point(|knot| knot.level() <= level);
    let (start, end) = (knots[index].level(), knots[index + 1].level());
    let fraction = f32::from(level.clamp(start, end) - start) / f32::from(end - start);
    (index as u16) << FRACTION_BITS | (fraction * ((1 << FRACTION_BITS) - 1) as f32) as u16
}

fn compute_positions(plan: &FeaturePlan, source: RowSource, job: &Job) -> Result<LevelMatrix> {
    let matrices = [Some(source.levels), source.teacher.map(|teacher| &teacher.augmented_rows)];
    let (n_columns, matrices) = (source.columns.len(), matrices.into_iter().flatten());
    let n_rows: usize = matrices.clone().map(LevelMatrix::n_rows).sum();
    let mut values = memory::try_zeroed_vec::<u16>(n_rows * n_columns)?;
    let (mut remaining, rows_per_task) = (&mut values[..], POSITIONS_PER_TASK.div_ceil(n_columns));
    for levels in matrices {
        let out = remaining.split_off_mut(..levels.n_rows() * n_columns).unwrap_or_default();
        let tasks = out
            .chunks_mut(rows_per_task * n_columns)
            .zip(levels.values.chunks(rows_per_task * levels.n_columns));
        job.for_each("", tasks, |(), (out, rows)| {
            for (out, row) in
                out.chunks_exact_mut(n_columns).zip(rows.chunks_exact(levels.n_columns))
            {
                for ((out, &column), feature) in
                    out.iter_mut().zip(source.columns).zip(&plan.features)
                {
                    *out = compute_position(&feature.map.knots, row[column]);
                }
            }
            Ok(())
        })?;
    }
    Ok(LevelMatrix { values, n_columns })
}

struct ValidationSplit {
    validation_rows: Vec<u32>,
    /// Whether rows were taken from small classes, which need all their rows for training. The run
    /// then only determines the number of steps and the temperature, and is repeated on all rows.
    needs_refit: bool,
}

/// Removes a stratified `validation_fraction` of the rows from `rows_by_class`, up to
/// [`MAX_VALIDATION_ROWS`], and leaves at least one row in each class.
///
/// A class is *small* if its fraction is less than one row. Small classes contribute no rows, unless
/// they contain more than half of all rows.
fn split_validation_rows(
    rows_by_class: &mut [Vec<u32>],
    validation_fraction: f64,
) -> ValidationSplit {
    let is_small = |class_size: usize| validation_fraction * (class_size as f64) < 1.0;
    let class_sizes = rows_by_class.iter().map(Vec::len);
    let n_rows: usize = class_sizes.clone().sum();
    let needs_refit = 2 * class_sizes.filter(|&size| is_small(size)).sum::<usize>() > n_rows;
    // The fractional part of `quota` carries over to the next class.
    let (mut validation_rows, mut quota) = (Vec::new(), 0.0);
    for rows in rows_by_class.iter_mut().filter(|rows| needs_refit || !is_small(rows.len())) {
        quota +=
            validation_fraction.min(MAX_VALIDATION_ROWS as f64 / n_rows as f64) * rows.len() as f64;
        validation_rows.extend(rows.drain(..(quota as usize).min(rows.len().saturating_sub(1))));
        quota = quota.fract();
    }
    ValidationSplit { validation_rows, needs_refit }
}
