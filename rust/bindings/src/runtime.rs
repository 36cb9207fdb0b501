//! Runs Rust code for Python: without the GIL, with Ctrl-C and with a progress bar.

use std::sync::OnceLock;
use std::time::Duration;

use ppcrs_core::memory::{OomReserve, RetryingAllocator};
use ppcrs_core::{Job, Observer, Progress, Result, simd};
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::errors::to_py_error;

#[global_allocator]
static ALLOCATOR: RetryingAllocator = RetryingAllocator;

/// A call shows a progress bar once it has run for this long.
pub const PROGRESS_DELAY: Duration = Duration::from_secs(2);

/// The names of the SIMD levels that this processor supports, the fastest last.
#[pyfunction]
pub fn get_simd_levels() -> Vec<&'static str> {
    simd::get_available_levels().into_iter().map(|level| level.name).collect()
}

#[pyfunction]
pub fn count_threads(n_jobs: Option<isize>) -> usize {
    Job::new(n_jobs).n_threads()
}

/// Runs `task` on up to `n_jobs` threads without the GIL.
///
/// An exception from a signal handler or the progress bar cancels the job, and is raised in place
/// of its result.
pub fn run_job<T: Send>(
    py: Python<'_>,
    n_jobs: Option<isize>,
    task: impl FnOnce(&Job) -> Result<T> + Send,
) -> PyResult<T> {
    let observer = PyObserver::default();
    let result = py.detach(|| task(&Job::new(n_jobs).with_observer(&observer)));
    if let Some(progress_bar) = observer.progress_bar.get() {
        progress_bar.call_method0(py, "close")?;
    }
    observer.exception.into_inner().map_or_else(|| result.map_err(to_py_error), Err)
}

/// Collects `items` into a list, and checks for Ctrl-C before each one.
pub fn collect_interruptibly<'py>(
    py: Python<'py>,
    mut items: impl Iterator<Item = impl IntoPyObject<'py>>,
) -> PyResult<Bound<'py, PyList>> {
    let list = PyList::empty(py);
    items.try_for_each(|item| py.check_signals().and_then(|()| list.append(item)))?;
    Ok(list)
}

/// Runs Python's signal handlers and updates the progress bar whenever a job polls.
#[derive(Default)]
struct PyObserver {
    /// A `ProgressBar` of `python/ppcrs/_utils/progress.py`.
    progress_bar: OnceLock<Py<PyAny>>,
    exception: OnceLock<PyErr>,
    /// Allocated at the first poll, so that a short call does not pay for it.
    oom_reserve: OnceLock<OomReserve>,
}

impl PyObserver {
    fn poll_python(&self, py: Python<'_>, progress: Progress) -> PyResult<()> {
        py.check_signals()?;
        if progress.elapsed < PROGRESS_DELAY {
            return Ok(());
        }
        let progress_bar = match self.progress_bar.get() {
            Some(progress_bar) => progress_bar,
            None => {
                let module = py.import("ppcrs._utils.progress")?;
                let progress_bar = module.call_method0("ProgressBar")?.unbind();
                self.progress_bar.get_or_init(|| progress_bar)
            }
        };
        let Progress { stage, done, total, .. } = progress;
        progress_bar.call_method1(py, "update", (stage, done, total)).map(drop)
    }
}

impl Observer for PyObserver {
    fn poll(&self, progress: Progress) -> bool {
        self.oom_reserve.get_or_init(OomReserve::with_min_size);
        // `try_attach` returns `None` on a daemon thread that has outlived the interpreter.
        match Python::try_attach(|py| self.poll_python(py, progress)) {
            Some(Err(exception)) => {
                self.exception.get_or_init(|| exception);
                false
            }
            _ => true,
        }
    }
}
