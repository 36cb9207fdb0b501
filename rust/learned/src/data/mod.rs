//! The training rows as 10-bit levels, which every later stage reads in place of the table.

mod ranges;

pub use ranges::{FeatureKind, FeatureRange, build_centered_quantizer};

use ppcrs_core::{
    AppearanceId, Error, Job, Random, Result, Table, check_training_shape, group_rows_by_class,
    memory, simd,
};

use crate::quantized::{N_LEVELS, Quantizer};

/// The quantizers are fitted to at most this many rows, and to each feature's extreme values.
const MAX_SAMPLE_ROWS: usize = 4096;

/// The class and the multiplicity of each training row.
#[derive(Clone)]
pub struct RowLabels {
    pub appearance_ids: Vec<AppearanceId>,
    /// It is empty if every row occurs once. Unlike explicit duplicates, a row with a count cannot
    /// be in both a training set and a validation set.
    pub row_counts: Vec<u32>,
    pub n_classes: usize,
}

impl RowLabels {
    pub(crate) fn validate(&self, table: &dyn Table) -> Result<()> {
        let Self { appearance_ids, row_counts, n_classes } = self;
        check_training_shape(table)?;
        table.check_label_count(appearance_ids.len())?;
        let message = if ![0, table.n_rows()].contains(&row_counts.len()) {
            format!(
                "row_counts has {} elements, expected 0 or {}",
                row_counts.len(),
                table.n_rows()
            )
        } else if let Some(row) = row_counts.iter().position(|&count| count == 0) {
            format!("row_counts[{row}] must be positive, not 0")
        } else if let Some(id) = appearance_ids.iter().find(|id| id.index() >= *n_classes) {
            format!("a row has appearance id {}, but there are {n_classes} classes", id.0)
        } else {
            return Ok(());
        };
        Err(Error::Invalid(message))
    }

    pub(crate) fn get_class(&self, row: u32) -> usize {
        self.appearance_ids[row as usize].index()
    }

    pub(crate) fn get_row_count(&self, row: u32) -> usize {
        self.row_counts.get(row as usize).map_or(1, |&count| count as usize)
    }

    /// Returns the rows of each class, in random order.
    pub(crate) fn shuffle_by_class(&self, random: &mut Random) -> Result<Vec<Vec<u32>>> {
        let raw_ids = AppearanceId::as_raw(&self.appearance_ids);
        let mut rows_by_class = group_rows_by_class(raw_ids, self.n_classes)?;
        rows_by_class.iter_mut().for_each(|rows| random.shuffle(rows));
        Ok(rows_by_class)
    }
}

/// A row-major matrix of levels.
pub struct LevelMatrix {
    pub values: Vec<u16>,
    pub n_columns: usize,
}

impl LevelMatrix {
    /// Quantizes the given columns of `table`, and fails if any value of the table is not finite.
    pub fn from_table(
        table: &dyn Table,
        columns: &[(usize, Quantizer)],
        job: &Job,
    ) -> Result<Self> {
        let (n_inputs, n_columns) = (table.n_columns(), columns.len());
        let mut values = memory::try_zeroed_vec::<u16>(table.n_rows() * n_columns)?;
        let rows_per_task = table.rows_per_task();
        let tasks = values.chunks_mut(rows_per_task * n_columns).enumerate();
        job.for_each("quantizing rows", tasks, |rows: &mut Vec<f64>, (task, out)| {
            rows.resize(out.len() / n_columns * n_inputs, 0.0);
            table.read_rows(task * rows_per_task, rows);
            Error::check_finite(rows, task * rows_per_task, n_inputs)?;
            for (out, row) in out.chunks_exact_mut(n_columns).zip(rows.chunks_exact(n_inputs)) {
                for (level, (input_index, quantizer)) in out.iter_mut().zip(columns) {
                    *level = quantizer.compute_level(row[*input_index]);
                }
            }
            Ok(())
        })?;
        Ok(Self { values, n_columns })
    }

    pub fn n_rows(&self) -> usize {
        self.values.len() / self.n_columns
    }

    #[inline(always)]
    pub fn get_row(&self, row: u32) -> &[u16] {
        &self.values[row as usize * self.n_columns..][..self.n_columns]
    }

    /// Returns each level that `column` has in `rows`, in increasing order, with its frequency.
    pub fn count_levels(&self, rows: &[u32], column: usize) -> Vec<(u16, u32)> {
        let mut counts = [0; N_LEVELS];
        rows.iter().for_each(|&row| counts[usize::from(self.get_row(row)[column])] += 1);
        (0..).zip(counts).filter(|&(_, count)| count > 0).collect()
    }
}

/// The quantized training rows, with their labels.
pub struct TrainingData {
    pub(crate) ranges: Vec<FeatureRange>,
    pub(crate) levels: LevelMatrix,
    pub(crate) labels: RowLabels,
    /// Whether each feature has its own scale.
    pub(crate) standardize: bool,
    /// All rows, in a random order that does not depend on the seed.
    shuffled_rows: Vec<u32>,
}

impl TrainingData {
    /// Fits a quantizer to each feature of `table`. Every class must occur in `labels`.
    pub fn new(table: &dyn Table, labels: RowLabels, standardize: bool, job: &Job) -> Result<Self> {
        labels.validate(table)?;
        let mut shuffled_rows: Vec<_> = (0..table.n_rows() as u32).collect();
        Random::from_stream(0, [2, 0, 0]).shuffle(&mut shuffled_rows);
        let sample_rows = &shuffled_rows[..table.n_rows().min(MAX_SAMPLE_ROWS)];
        let ranges = ranges::fit_ranges(table, sample_rows, standardize, job)?;
        let columns: Vec<_> = ranges.iter().map(|range| range.quantizer).enumerate().collect();
        let levels = LevelMatrix::from_table(table, &columns, job)?;
        Ok(Self { ranges, levels, labels, standardize, shuffled_rows })
    }

    /// Returns whether each feature has its own scale, and only the values 0 and 1.
    pub fn find_indicators(&self) -> Vec<bool> {
        self.ranges.iter().map(|range| range.kind == FeatureKind::Indicator).collect()
    }

    /// Returns a random sample of at most `max_rows` rows.
    pub(crate) fn get_sample(&self, max_rows: usize) -> &[u32] {
        &self.shuffled_rows[..self.shuffled_rows.len().min(max_rows)]
    }

    /// Returns the variance of each feature's class means. With `standardize`, it is relative to
    /// the feature's variance.
    pub fn measure_class_separation(&self, job: &Job) -> Result<Vec<f32>> {
        let (n_rows, zeros) = (self.levels.n_rows() as f64, vec![0.0; self.ranges.len()]);
        let [mut sums, mut squares, mut class_squares] = [zeros.clone(), zeros.clone(), zeros];
        let raw_ids = AppearanceId::as_raw(&self.labels.appearance_ids);
        for rows in group_rows_by_class(raw_ids, self.labels.n_classes)? {
            let mut class_sums = vec![0.0; sums.len()];
            simd::dispatch!(simd::get_level(), _ => for &row in &rows {
                for ((sum, square), &level) in class_sums.iter_mut().zip(&mut squares).zip(self.levels.get_row(row)) {
                    *sum += f64::from(level);
                    *square += f64::from(level) * f64::from(level);
                }
            });
            for (feature, class_sum) in class_sums.into_iter().enumerate() {
                sums[feature] += class_sum;
                class_squares[feature] += class_sum * class_sum / rows.len().max(1) as f64;
            }
            job.checkpoint()?;
        }
        let compute_separation = |feature: usize| {
            let mean_square = sums[feature] * sums[feature] / n_rows;
            let total =
                if self.standardize { squares[feature] - mean_square + 1.0 } else { n_rows };
            ((class_squares[feature] - mean_square).max(0.0) / total) as f32
        };
        Ok((0..sums.len()).map(compute_separation).collect())
    }
}
