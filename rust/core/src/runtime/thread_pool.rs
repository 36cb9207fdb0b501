//! A fork-safe thread pool. Rayon's global pool would hang in a forked child process, which
//! inherits the pool's state but not its threads.

use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use rayon::{ThreadPool, ThreadPoolBuilder};

/// The worker threads of one process, which all of its jobs share.
pub(crate) struct WorkerPool {
    /// The process that started the threads. It differs from the current process after a fork.
    process_id: u32,
    /// There is one thread fewer than there are cores, because the calling thread also runs tasks.
    /// This is `None` on a single core, or if threads cannot be started.
    pub workers: Option<ThreadPool>,
    /// The number of live [`WorkerPermit`]s.
    n_acquired: AtomicUsize,
}

/// Null, or a leaked box with the most recently started pool. It is not behind a mutex, because a
/// fork could copy a mutex in its locked state.
static CURRENT_POOL: AtomicPtr<WorkerPool> = AtomicPtr::new(std::ptr::null_mut());

/// The right to occupy one worker thread. Dropping the permit releases it.
pub struct WorkerPermit(pub &'static WorkerPool);

impl Drop for WorkerPermit {
    fn drop(&mut self) {
        self.0.n_acquired.fetch_sub(1, Ordering::Relaxed);
    }
}

impl WorkerPool {
    /// Returns permits for up to `max_workers` idle workers, without blocking.
    ///
    /// A call that queued for a busy worker would wait for another thread's call to finish, or
    /// would deadlock if it were made from inside a task.
    pub fn acquire_workers(&'static self, max_workers: usize) -> Vec<WorkerPermit> {
        let increment =
            |n_acquired: usize| (n_acquired < self.n_workers()).then_some(n_acquired + 1);
        let try_acquire = |_| {
            self.n_acquired
                .try_update(Ordering::Relaxed, Ordering::Relaxed, increment)
                .ok()
                .map(|_| WorkerPermit(self))
        };
        (0..max_workers).map_while(try_acquire).collect()
    }

    /// Returns the pool of the current process. The first call in a process starts it.
    pub fn get() -> &'static Self {
        let process_id = std::process::id();
        loop {
            let current = CURRENT_POOL.load(Ordering::Acquire);
            // SAFETY: `current` is null or points to a pool that was initialized before it was
            // published, which the acquire load makes visible. A published pool is never freed or
            // mutably borrowed, so a shared reference to it is valid for `'static`.
            if let Some(pool) = unsafe { current.as_ref() }
                && pool.process_id == process_id
            {
                return pool;
            }
            // A pool inherited from the parent process is leaked, because dropping it would signal
            // threads that do not exist in this process.
            let new_pool = Box::into_raw(Box::new(Self::new(process_id)));
            if CURRENT_POOL
                .compare_exchange(current, new_pool, Ordering::AcqRel, Ordering::Acquire)
                .is_err()
            {
                // SAFETY: `new_pool` came from `Box::into_raw` above. The exchange failed, so it
                // was not published and this thread is still its only owner.
                drop(unsafe { Box::from_raw(new_pool) });
            }
        }
    }

    fn n_workers(&self) -> usize {
        self.workers.as_ref().map_or(0, ThreadPool::current_num_threads)
    }

    fn new(process_id: u32) -> Self {
        let n_cores = std::thread::available_parallelism().map_or(1, usize::from);
        let builder = ThreadPoolBuilder::new().thread_name(|index| format!("ppcrs-{index}"));
        let workers =
            (n_cores > 1).then(|| builder.num_threads(n_cores - 1).build().ok()).flatten();
        Self { process_id, workers, n_acquired: AtomicUsize::new(0) }
    }

    /// Converts `n_jobs`, as [`super::Job::new`] defines it, to a number of threads that includes
    /// the calling thread. Negative values follow scikit-learn's convention.
    pub fn count_threads(&self, n_jobs: Option<isize>) -> usize {
        let n_cores = 1 + self.n_workers();
        let n_requested = match n_jobs {
            None => read_omp_num_threads().unwrap_or(n_cores),
            Some(count @ 0..) => count.unsigned_abs(),
            Some(negative) => (n_cores + 1).saturating_sub(negative.unsigned_abs()),
        };
        n_requested.clamp(1, n_cores)
    }
}

/// Returns the value of `OMP_NUM_THREADS` if it is a positive integer. The variable may list a
/// count for each nesting level, in which case the first (outermost) applies.
fn read_omp_num_threads() -> Option<usize> {
    let counts = std::env::var("OMP_NUM_THREADS").ok()?;
    counts.split(',').next()?.trim().parse().ok().filter(|&count| count > 0)
}
