//! Sorting and selection. The functions that take a [`Job`] can be interrupted.

use crate::{Job, Result};

/// A shorter slice sorts in well under a second, so it needs no checkpoint.
const MIN_INTERRUPTIBLE_SORT_LEN: usize = 1 << 21;
/// Selection in a shorter slice is too fast to be worth a checkpoint.
const MIN_CHECKPOINT_SELECT_LEN: usize = 1 << 12;

/// Reorders `values`, which must not be empty, and returns their median. If the length is even, it
/// returns the greater of the two middle values.
pub fn select_median(values: &mut [f64]) -> f64 {
    *values.select_nth_unstable_by(values.len() / 2, f64::total_cmp).1
}

/// Partitions `keys` around the key that belongs at `index` in sorted order.
pub fn select_nth(keys: &mut [u64], index: usize, job: &Job) -> Result<()> {
    keys.select_nth_unstable(index);
    if keys.len() < MIN_CHECKPOINT_SELECT_LEN { Ok(()) } else { job.checkpoint() }
}

/// Sorts `keys` in ascending order. A long slice is split recursively at its median, with a
/// checkpoint after each split.
pub fn sort_keys(keys: &mut [u64], job: &Job) -> Result<()> {
    if keys.len() < MIN_INTERRUPTIBLE_SORT_LEN {
        keys.sort_unstable();
        return Ok(());
    }
    let middle = keys.len() / 2;
    select_nth(keys, middle, job)?;
    sort_keys(&mut keys[..middle], job).and_then(|()| sort_keys(&mut keys[middle..], job))
}
