//! One-dimensional nearest-neighbor search, by binary search in the sorted values of a feature.

use ppcrs_core::{Error, Job, Result, Table, memory};

/// A task has up to this many rows, so that it reuses a feature's values while they are in the
/// cache.
const MAX_TASK_ROWS: usize = 512;
const MAX_TASK_VALUES: usize = 1 << 20;

/// Returns the indices of the last value below `query` and of the first value not below it.
/// `values` must be ascending and not empty. If `query` is outside their range, both are the nearer
/// end.
#[inline(always)]
pub fn find_adjacent_indices(values: &[f64], query: f64) -> [usize; 2] {
    let above = values.partition_point(|&value| value < query);
    [above.saturating_sub(1), above.min(values.len() - 1)]
}

/// A one-dimensional index for each feature of a table.
pub struct SortedColumns<'a> {
    /// The distinct values of each feature in ascending order, concatenated.
    pub values: &'a [f64],
    /// Feature `i` has the values `starts[i]..starts[i + 1]`.
    pub starts: &'a [usize],
    /// The first row that has each of `values`. Of two equidistant values, the lower row's is
    /// nearest.
    pub first_rows: &'a [usize],
}

impl SortedColumns<'_> {
    /// For each value of `table`, in row-major order, returns the index in `self.values` of the
    /// nearest value of the same feature.
    pub fn find_nearest_values(&self, table: &dyn Table, job: &Job) -> Result<Vec<usize>> {
        let n_features = self.starts.len() - 1;
        table.check_feature_count(n_features)?;
        let mut nearest = memory::try_filled_vec(table.n_rows().saturating_mul(n_features), 0)?;
        let rows_per_task = (MAX_TASK_VALUES / n_features).clamp(1, MAX_TASK_ROWS);
        let tasks = nearest.chunks_mut(rows_per_task * n_features).enumerate();
        job.for_each("searching", tasks, |queries: &mut Vec<f64>, (task, nearest)| {
            queries.resize(nearest.len(), 0.0);
            table.read_rows(task * rows_per_task, queries);
            Error::check_finite(queries, task * rows_per_task, n_features)?;
            for (feature, &[start, end]) in self.starts.array_windows().enumerate() {
                for offset in (feature..queries.len()).step_by(n_features) {
                    let adjacent = find_adjacent_indices(&self.values[start..end], queries[offset]);
                    let [low, high] = adjacent.map(|index| start + index);
                    let sort_key = |index: usize| {
                        ((self.values[index] - queries[offset]).abs(), self.first_rows[index])
                    };
                    nearest[offset] = if sort_key(high) < sort_key(low) { high } else { low };
                }
            }
            Ok(())
        })?;
        Ok(nearest)
    }
}
