//! The execution context of one call: its threads, progress reports and cancellation.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use super::thread_pool::WorkerPool;
use crate::{Error, Result, memory};

/// The minimum time between two calls of [`Observer::poll`].
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long the calling thread spins before it blocks on the workers. A worker's last task
/// typically ends sooner than a blocked thread would wake.
const SPIN_WAIT: Duration = Duration::from_micros(200);

/// A snapshot of a job's progress.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// The display name of the current stage.
    pub stage: &'static str,
    /// The number of completed steps in the stage.
    pub done: usize,
    /// The number of steps in the stage.
    pub total: usize,
    /// The time since the job was created.
    pub elapsed: Duration,
}

/// Receives the progress of a long call, and can cancel it. It is polled about 20 times per second,
/// on the thread that created the [`Job`].
pub trait Observer: Sync {
    /// Returns false to stop the call with [`Error::Interrupted`].
    fn poll(&self, progress: Progress) -> bool;
}

/// Runs the tasks of one call in parallel, tracks their progress and propagates cancellation.
pub struct Job<'a> {
    n_jobs: Option<isize>,
    /// The thread count for `n_jobs`. It is resolved lazily, because that starts the worker pool.
    n_threads: OnceLock<usize>,
    observer: Option<&'a dyn Observer>,
    /// The thread that created the job. No other thread polls `observer`.
    owner_thread: ThreadId,
    start_time: Instant,
    /// `done` and `elapsed` are those of the last poll. `stage` and `total` are current.
    last_report: Mutex<Progress>,
    n_steps_done: AtomicUsize,
    /// True while a [`ProgressScope`] exists, which suppresses nested stages and their steps.
    is_in_scope: AtomicBool,
    is_interrupted: AtomicBool,
    /// The value of [`memory::get_oom_count`] when the job was created. An increase means that an
    /// allocation failed and consumed the [`memory::OomReserve`], so the job must stop.
    initial_oom_count: usize,
}

/// The guard that [`Job::begin_scope`] returns. Dropping it ends the scope.
pub struct ProgressScope<'a> {
    job: &'a Job<'a>,
    /// False for a scope inside another scope, which reports no progress.
    is_outermost: bool,
}

impl ProgressScope<'_> {
    /// Raises the number of completed steps to `n_steps_done`, then calls [`Job::checkpoint`].
    /// A lower value than before is ignored, so progress never decreases.
    pub fn set_progress(&self, n_steps_done: usize) -> Result<()> {
        if self.is_outermost {
            self.job.n_steps_done.fetch_max(n_steps_done, Relaxed);
        }
        self.job.checkpoint()
    }
}

impl Drop for ProgressScope<'_> {
    fn drop(&mut self) {
        self.job.is_in_scope.fetch_and(!self.is_outermost, Relaxed);
    }
}

impl Default for Job<'_> {
    fn default() -> Self {
        Self::new(None)
    }
}

/// Locks `mutex` and ignores poisoning, because the pool already propagates a task's panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Holds results that complete out of order, until their predecessors have been consumed.
struct ReorderBuffer<R, C> {
    next_index: usize,
    pending: BTreeMap<usize, R>,
    consume: C,
}

impl<'a> Job<'a> {
    /// Creates a job that uses at most `n_jobs` threads: -1 means all cores, -2 all but one, and so
    /// on. `None` means `OMP_NUM_THREADS` if it is set, and otherwise all the process's cores.
    pub fn new(n_jobs: Option<isize>) -> Self {
        let progress = Progress { stage: "", done: 0, total: 0, elapsed: Duration::ZERO };
        Self {
            n_jobs,
            n_threads: OnceLock::new(),
            observer: None,
            owner_thread: thread::current().id(),
            start_time: Instant::now(),
            last_report: Mutex::new(progress),
            n_steps_done: AtomicUsize::new(0),
            is_in_scope: AtomicBool::new(false),
            is_interrupted: AtomicBool::new(false),
            initial_oom_count: memory::get_oom_count(),
        }
    }

    pub fn with_observer(self, observer: &'a dyn Observer) -> Self {
        Self { observer: Some(observer), ..self }
    }

    /// Returns the maximum number of threads that the job uses, including the calling thread.
    pub fn n_threads(&self) -> usize {
        match self.n_jobs {
            Some(1) => 1,
            n_jobs => *self.n_threads.get_or_init(|| WorkerPool::get().count_threads(n_jobs)),
        }
    }

    /// Returns a task size that divides `n_rows` into the same number of tasks for every thread,
    /// clamped to `min_rows..=max_rows`. If `n_rows` is below both bounds, it is a single task.
    pub fn choose_rows_per_task(&self, n_rows: usize, min_rows: usize, max_rows: usize) -> usize {
        if n_rows <= min_rows.min(max_rows) {
            return n_rows.max(1);
        }
        let n_tasks = n_rows.div_ceil(max_rows).next_multiple_of(self.n_threads());
        n_rows.div_ceil(n_tasks).max(min_rows).min(max_rows)
    }

    /// Polls the observer if that is due, and fails if the job was interrupted or ran out of
    /// memory. Long loops must call this regularly, on whichever thread they run.
    pub fn checkpoint(&self) -> Result<()> {
        if let Some(observer) = self.observer
            && !self.is_interrupted.load(Relaxed)
            && thread::current().id() == self.owner_thread
        {
            let elapsed = self.start_time.elapsed();
            let mut report = lock(&self.last_report);
            if elapsed >= report.elapsed + POLL_INTERVAL {
                *report = Progress { done: self.n_steps_done.load(Relaxed), elapsed, ..*report };
                self.is_interrupted.store(!observer.poll(*report), Relaxed);
            }
        }
        self.check_status()
    }

    /// Fails if the job was interrupted or ran out of memory. It does not poll the observer.
    fn check_status(&self) -> Result<()> {
        if self.is_interrupted.load(Relaxed) {
            return Err(Error::Interrupted);
        }
        if memory::get_oom_count() == self.initial_oom_count {
            Ok(())
        } else {
            Err(Error::WorkingMemoryExhausted)
        }
    }

    /// Starts a progress stage named `stage`, with `total` steps. Inside a [`ProgressScope`] it
    /// does nothing.
    pub fn begin_stage(&self, stage: &'static str, total: usize) {
        if self.is_in_scope.load(Relaxed) {
            return;
        }
        let mut report = lock(&self.last_report);
        *report = Progress { stage, total, ..*report };
        self.n_steps_done.store(0, Relaxed);
    }

    /// Records `n_steps` more completed steps, unless inside a [`ProgressScope`], then calls
    /// [`Self::checkpoint`].
    pub fn advance_progress(&self, n_steps: usize) -> Result<()> {
        if !self.is_in_scope.load(Relaxed) {
            self.n_steps_done.fetch_add(n_steps, Relaxed);
        }
        self.checkpoint()
    }

    /// Starts a stage that consists of many short stages, and hides those until the returned guard
    /// is dropped. Progress is reported through [`ProgressScope::set_progress`].
    pub fn begin_scope(&self, stage: &'static str, total: usize) -> ProgressScope<'_> {
        self.begin_stage(stage, total);
        ProgressScope { job: self, is_outermost: !self.is_in_scope.swap(true, Relaxed) }
    }

    /// Calls `run_task(scratch, task)` on each of `tasks` in parallel, as the progress stage
    /// `stage`. Each thread has one scratch value, which it reuses between tasks.
    ///
    /// If several tasks fail, the error is that of the first in `tasks`, for any number of threads.
    pub fn for_each<T, S: Default>(
        &self,
        stage: &'static str,
        tasks: impl ExactSizeIterator<Item = T> + Send,
        run_task: impl Fn(&mut S, T) -> Result<()> + Sync,
    ) -> Result<()> {
        let n_tasks = tasks.len();
        self.begin_stage(stage, n_tasks);
        let queue = Mutex::new(tasks.enumerate());
        let first_failure: Mutex<Option<(usize, Error)>> = Mutex::new(None);
        let pop_task = || if lock(&first_failure).is_none() { lock(&queue).next() } else { None };
        let drain_queue = || {
            let mut scratch = S::default();
            while let Some((index, task)) = pop_task() {
                if let Err(error) =
                    run_task(&mut scratch, task).and_then(|()| self.advance_progress(1))
                {
                    let mut failure = lock(&first_failure);
                    if failure.as_ref().is_none_or(|(failed_index, _)| index < *failed_index) {
                        *failure = Some((index, error));
                    }
                }
            }
        };
        let n_threads = if n_tasks > 1 { self.n_threads().min(n_tasks) } else { 1 };
        self.run_on_threads(n_threads, &drain_queue);
        lock(&first_failure).take().map_or_else(|| self.check_status(), |(_, error)| Err(error))
    }

    /// Runs `tasks` as [`Self::for_each`] does, and passes their results to `consume` in task
    /// order. Each result is consumed as soon as all earlier tasks have finished.
    pub fn for_each_in_order<T, S: Default, R: Send>(
        &self,
        stage: &'static str,
        tasks: impl ExactSizeIterator<Item = T> + Send,
        run_task: impl Fn(&mut S, T) -> Result<R> + Sync,
        consume: impl FnMut(R) + Send,
    ) -> Result<()> {
        let buffer = Mutex::new(ReorderBuffer { next_index: 0, pending: BTreeMap::new(), consume });
        self.for_each(stage, tasks.enumerate(), |scratch, (index, task)| {
            let result = run_task(scratch, task)?;
            let ReorderBuffer { next_index, pending, consume } = &mut *lock(&buffer);
            pending.insert(index, result);
            while let Some(result) = pending.remove(next_index) {
                consume(result);
                *next_index += 1;
            }
            Ok(())
        })
    }

    /// Calls `run_task` on each of `tasks` in parallel, and returns the results in task order.
    pub fn map<T, R: Send>(
        &self,
        stage: &'static str,
        tasks: impl ExactSizeIterator<Item = T> + Send,
        run_task: impl Fn(T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let mut results = memory::try_with_capacity(tasks.len())?;
        let push_result = |result| results.push(result);
        self.for_each_in_order(stage, tasks, |(), task| run_task(task), push_result)?;
        Ok(results)
    }

    /// Runs `drain_queue` on the calling thread and on up to `n_threads - 1` idle workers, and
    /// returns when all of them have finished.
    fn run_on_threads(&self, n_threads: usize, drain_queue: &(dyn Fn() + Sync)) {
        let permits = if n_threads > 1 {
            WorkerPool::get().acquire_workers(n_threads - 1)
        } else {
            Vec::new()
        };
        let Some(workers) = permits.first().and_then(|permit| permit.0.workers.as_ref()) else {
            return drain_queue();
        };
        workers.in_place_scope(|scope| {
            // No message is sent. The channel disconnects when the last worker drops its sender.
            let (sender, receiver) = mpsc::channel::<()>();
            for (sender, permit) in std::iter::repeat_n(sender, permits.len()).zip(permits) {
                scope.spawn(move |_| {
                    drain_queue();
                    drop((permit, sender));
                });
            }
            drain_queue();
            let spin_start = Instant::now();
            while receiver.try_recv() == Err(TryRecvError::Empty)
                && spin_start.elapsed() < SPIN_WAIT
            {
                thread::yield_now();
            }
            // Only this thread can detect a signal, so it polls on behalf of the workers. They see
            // an interruption at their next checkpoint.
            while receiver.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let _ = self.checkpoint();
            }
        });
    }
}
