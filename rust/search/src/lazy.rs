//! A lazily initialized value. A loaded model uses it to build its index at the first query, so
//! that loading costs no more than reading the file.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use ppcrs_core::{Job, Result};

/// A value that is built at most once. Unlike with `OnceLock::get_or_init`, the build may fail, a
/// waiting thread can be interrupted, and a fork during the build does not deadlock the child.
#[derive(Debug)]
pub struct FallibleOnce<T> {
    value: OnceLock<T>,
    /// The id of the process in which a thread is building `value`, or 0. A mutex would stay locked
    /// in a forked child, whereas the child treats its parent's id as unlocked.
    builder_pid: AtomicU32,
}

impl<T> Default for FallibleOnce<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), builder_pid: AtomicU32::new(0) }
    }
}

/// Clears `builder_pid` when a build returns or panics.
struct InitGuard<'a>(&'a AtomicU32);

impl Drop for InitGuard<'_> {
    fn drop(&mut self) {
        self.0.store(0, SeqCst);
    }
}

impl<T> FallibleOnce<T> {
    /// Returns the value if it has been built.
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// Returns the value, and calls `build` first if there is none. One thread builds while the
    /// others wait and poll `job` for an interrupt. If that build fails, the next thread runs its
    /// own `build`.
    pub fn get_or_build(&self, job: &Job, build: impl FnOnce() -> Result<T>) -> Result<&T> {
        if let Some(value) = self.get() {
            return Ok(value);
        }
        let pid = std::process::id();
        while self.builder_pid.swap(pid, SeqCst) == pid {
            std::thread::sleep(Duration::from_millis(1));
            job.checkpoint()?;
        }
        let _guard = InitGuard(&self.builder_pid);
        match self.get() {
            Some(value) => Ok(value),
            None => build().map(|value| self.value.get_or_init(|| value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use ppcrs_core::Error;

    use super::*;

    #[test]
    fn value_is_built_once_after_a_failed_build_and_a_fork() {
        let (once, n_builds) = (FallibleOnce::default(), AtomicU32::new(0));
        assert!(once.get_or_build(&Job::default(), || Err(Error::Interrupted)).is_err());
        // This is the state of a child process that was forked while its parent was building.
        once.builder_pid.store(std::process::id() + 1, SeqCst);
        let build = || {
            std::thread::sleep(Duration::from_millis(20));
            Ok(n_builds.fetch_add(1, SeqCst))
        };
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| once.get_or_build(&Job::default(), build).unwrap());
            }
        });
        assert_eq!((once.get(), n_builds.into_inner()), (Some(&0), 1));
    }
}
