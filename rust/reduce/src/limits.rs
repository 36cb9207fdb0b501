//! Input size checks for the methods whose running time is quadratic in the number of rows.

use ppcrs_core::{AppearanceId, Error, Job, Result, find_first_duplicates};

use crate::Dataset;

/// Fails if `n_rows` exceeds `max_rows`. The error recommends the methods named in `alternatives`.
pub fn check_row_count(n_rows: usize, max_rows: usize, alternatives: &str) -> Result<()> {
    check_row_limit(n_rows, max_rows, "", alternatives)
}

/// Fails if `n_rows`² × `n_features` exceeds `max_cost`. The error recommends the methods named in
/// `alternatives`.
pub fn check_quadratic_cost(
    n_rows: usize,
    n_features: usize,
    max_cost: f64,
    alternatives: &str,
) -> Result<()> {
    let max_rows = (max_cost as u64 / n_features as u64).isqrt() as usize;
    check_row_limit(n_rows, max_rows, &format!(" for {n_features} features"), alternatives)
}

/// The class changes along a set of duplicate rows, taken in row order.
#[derive(Clone, Copy)]
struct ClassChanges {
    count: usize,
    last_class: AppearanceId,
}

/// Fails if duplicate rows with different classes would make an iterative NCN method too slow.
///
/// One pass of group selection absorbs only a few of such rows, so a method that repeats the pass
/// needs about one pass for each class change along a set of duplicates.
pub fn check_conflicting_duplicates(dataset: &Dataset, job: &Job) -> Result<()> {
    /// The limit on class changes × rows.
    const MAX_COST: usize = 1_000_000_000;
    let classes = &dataset.appearance_ids;
    // Each set of duplicates uses the entry of its first row.
    let mut changes_by_row: Vec<_> =
        classes.iter().map(|&class| ClassChanges { count: 0, last_class: class }).collect();
    for (first_row, &class) in find_first_duplicates(&dataset.rows, job)?.into_iter().zip(classes) {
        let changes = &mut changes_by_row[first_row as usize];
        changes.count += usize::from(class != changes.last_class);
        changes.last_class = class;
    }
    let max_changes = MAX_COST / dataset.n_rows();
    let counts = changes_by_row.iter().map(|changes| changes.count).enumerate();
    match counts.max_by_key(|&(_, n_changes)| n_changes) {
        Some((row, n_changes)) if n_changes > max_changes => Err(Error::Invalid(format!(
            "the copies of row {row} change class {n_changes} times, which is over the limit of \
             {max_changes} for {} rows, because each change takes a pass. Run Wilson first",
            dataset.n_rows()
        ))),
        _ => Ok(()),
    }
}

/// Fails if `n_rows` exceeds `max_rows`. In the message, `qualifier` directly follows `max_rows`.
fn check_row_limit(
    n_rows: usize,
    max_rows: usize,
    qualifier: &str,
    alternatives: &str,
) -> Result<()> {
    if n_rows <= max_rows {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "{n_rows} rows is over the limit of {max_rows}{qualifier}, because time grows with the \
         square of the rows. Take a sample, or use {alternatives}"
    )))
}
