//! Parallel execution, with progress reports and cancellation.

mod job;
mod thread_pool;

pub use job::{Job, Observer, Progress, ProgressScope};
