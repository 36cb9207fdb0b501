//! A deterministic row sample that is large enough to estimate each column's distribution.

use ppcrs_core::{AppearanceId, Job, Random, Result, Table, encode_by_first_appearance, memory};

/// The target number of sampled values. The limits on the number of rows take precedence.
const MAX_SAMPLE_VALUES: usize = 1 << 22;
const MIN_SAMPLE_ROWS: usize = 1 << 10;
const MAX_SAMPLE_ROWS: usize = 1 << 16;

pub(super) struct RowSample {
    row_indices: Vec<usize>,
    /// The sampled rows, in column-major order.
    values: Vec<f64>,
}

impl RowSample {
    /// Splits `table` into contiguous strata of nearly equal size and draws one row from each. A
    /// small table has one row per stratum, so all of it is sampled.
    pub fn from_table(table: &dyn Table, job: &Job) -> Result<Self> {
        let (n_rows, n_features) = (table.n_rows(), table.n_columns());
        let n_sampled =
            (MAX_SAMPLE_VALUES / n_features).clamp(MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS).min(n_rows);
        let mut random = Random::from_stream(0, [0; 3]);
        let get_start = |stratum: usize| stratum * n_rows / n_sampled;
        let draw_row = |stratum| {
            get_start(stratum) + random.next_below(get_start(stratum + 1) - get_start(stratum))
        };
        let row_indices: Vec<_> = (0..n_sampled).map(draw_row).collect();

        let (mut values, mut row_values) =
            (memory::try_filled_vec(n_sampled * n_features, 0.0)?, vec![0.0; n_features]);
        for (sample_index, &row) in row_indices.iter().enumerate() {
            table.read_rows(row, &mut row_values);
            values[sample_index..]
                .iter_mut()
                .step_by(n_sampled)
                .zip(&row_values)
                .for_each(|(out, &value)| *out = value);
            if sample_index % 64 == 63 {
                job.checkpoint()?;
            }
        }
        Ok(Self { row_indices, values })
    }

    pub fn column(&self, feature: usize) -> &[f64] {
        &self.values[feature * self.row_indices.len()..][..self.row_indices.len()]
    }

    /// Returns the class of each sampled row, numbered by first appearance in the sample.
    /// `class_ids` has an element for each row of the table.
    pub fn encode_classes(&self, class_ids: &[u32]) -> Vec<AppearanceId> {
        encode_by_first_appearance(self.row_indices.iter().map(|&row| class_ids[row])).0
    }
}
