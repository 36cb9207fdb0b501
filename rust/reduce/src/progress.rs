//! Progress reporting for methods that iterate until no row is misclassified.

use ppcrs_core::{Job, ProgressScope, Result};

/// Estimates progress from the number of misclassified rows. That number falls by a roughly
/// constant fraction in each iteration, so its logarithm falls linearly.
pub struct ConvergenceProgress<'a> {
    scope: ProgressScope<'a>,
    total_steps: usize,
}

/// Converts `n_errors` to the number of progress steps that remain.
fn estimate_remaining_steps(n_errors: usize) -> usize {
    (100.0 * (n_errors as f64).ln_1p()) as usize
}

impl<'a> ConvergenceProgress<'a> {
    /// Begins the stage `stage_name`, which is at 0% with `max_errors` misclassified rows.
    pub fn new(stage_name: &'static str, max_errors: usize, job: &'a Job<'a>) -> Self {
        let total_steps = estimate_remaining_steps(max_errors);
        Self { scope: job.begin_scope(stage_name, total_steps), total_steps }
    }

    /// Reports that the latest iteration misclassified `n_errors` rows.
    pub fn set_error_count(&self, n_errors: usize) -> Result<()> {
        self.scope.set_progress(self.total_steps.saturating_sub(estimate_remaining_steps(n_errors)))
    }
}
