//! Converts an allocation failure that would abort the process into an error.
//!
//! Rust aborts when an infallible allocation fails, and an allocator may not unwind. A long call
//! therefore holds an [`OomReserve`]: a large block that it does not use. When an allocation fails,
//! [`RetryingAllocator`] frees the block and retries. Every running [`crate::Job`] then returns
//! [`Error::WorkingMemoryExhausted`] from its next checkpoint.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*};
use std::time::Duration;

use crate::{Error, Result};

const MIN_RESERVE_BYTES: usize = 32 << 20;
/// The limit on the part of a reserve that is proportional to the number of rows.
const MAX_ROW_RESERVE_BYTES: usize = 1 << 30;
/// This is more than any method allocates per row between two checkpoints.
const RESERVE_BYTES_PER_ROW: usize = 48;
/// With fewer rows, allocating a reserve would add measurably to the time of a call.
const MIN_ROWS_FOR_RESERVE: usize = 1 << 15;
/// How long a failed allocation waits for another thread to finish freeing the reserve.
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// Null, or a block from `System` whose first bytes hold the `Layout` that it was allocated with.
/// The thread that swaps a block out of this variable becomes its only owner.
static RESERVE_BLOCK: AtomicPtr<Layout> = AtomicPtr::new(null_mut());
/// The size of the block that was last stored in [`RESERVE_BLOCK`].
static RESERVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static OOM_COUNT: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// True while this thread is in [`run_without_retry`].
    static IS_RETRY_DISABLED: Cell<bool> = const { Cell::new(false) };
}

/// Returns the number of times that a failed allocation has freed the reserve in this process.
pub(crate) fn get_oom_count() -> usize {
    OOM_COUNT.load(Relaxed)
}

/// Runs `allocate`, which handles its own failure, so that a failure does not free the reserve.
pub(super) fn run_without_retry<T>(allocate: impl FnOnce() -> T) -> T {
    IS_RETRY_DISABLED.set(true);
    let result = allocate();
    IS_RETRY_DISABLED.set(false);
    result
}

/// A guard that keeps the process's reserve block allocated until it is dropped. Only the block's
/// header is written, so it costs address space but almost no physical memory.
///
/// The field is the block that this guard allocated, or null. It is only compared, and never
/// dereferenced, because the block may have been freed since.
#[derive(Default)]
pub struct OomReserve(AtomicPtr<Layout>);

impl OomReserve {
    /// Allocates a reserve for a computation that makes small allocations for each of `n_rows`.
    /// The guard is empty if `n_rows` is small.
    pub fn for_rows(n_rows: usize) -> Result<Self> {
        if n_rows < MIN_ROWS_FOR_RESERVE {
            return Ok(Self::default());
        }
        let row_bytes = n_rows.saturating_mul(RESERVE_BYTES_PER_ROW).min(MAX_ROW_RESERVE_BYTES);
        Self::with_size(MIN_RESERVE_BYTES + row_bytes)
    }

    /// Allocates the minimum reserve, for any other computation. The guard is empty if that fails.
    pub fn with_min_size() -> Self {
        Self::with_size(MIN_RESERVE_BYTES).unwrap_or_default()
    }

    /// Replaces the reserve with a block of `n_bytes`, which must be at least `MIN_RESERVE_BYTES`.
    /// If the current block is already that large, it stays, and the guard is empty.
    fn with_size(n_bytes: usize) -> Result<Self> {
        if !RESERVE_BLOCK.load(Relaxed).is_null() && RESERVE_BYTES.load(Relaxed) >= n_bytes {
            return Ok(Self::default());
        }
        let layout = Layout::from_size_align(n_bytes, align_of::<Layout>())
            .map_err(|_| Error::OutOfMemory(n_bytes))?;
        // SAFETY: `alloc` requires a nonzero size, and both callers pass at least
        // `MIN_RESERVE_BYTES`.
        let block = unsafe { System.alloc(layout) }.cast::<Layout>();
        if block.is_null() {
            return Err(Error::OutOfMemory(n_bytes));
        }
        // SAFETY: `block` is not null, is aligned for a `Layout` and is larger than one. It has not
        // been published, so no other thread can access it.
        unsafe { block.write(layout) };
        RESERVE_BYTES.store(n_bytes, Relaxed);
        replace_reserve_block(block);
        Ok(Self(AtomicPtr::new(block)))
    }
}

impl Drop for OomReserve {
    fn drop(&mut self) {
        let block = *self.0.get_mut();
        if !block.is_null() && RESERVE_BLOCK.load(Relaxed) == block {
            replace_reserve_block(null_mut());
        }
    }
}

/// Stores `new_block`, which must keep the invariant of [`RESERVE_BLOCK`], and frees the previous
/// block. Returns whether there was a previous block.
fn replace_reserve_block(new_block: *mut Layout) -> bool {
    let old_block = RESERVE_BLOCK.swap(new_block, AcqRel);
    if !old_block.is_null() {
        // SAFETY: the swap made this thread the only owner of `old_block`, so it is freed once. It
        // came from `System`, and starts with its layout, which the acquiring swap makes visible.
        unsafe { System.dealloc(old_block.cast(), old_block.read()) };
    }
    !old_block.is_null()
}

/// The system allocator, except that it frees the reserve and retries once when an allocation
/// fails. An [`OomReserve`] has an effect only if this is the `#[global_allocator]`.
pub struct RetryingAllocator;

/// Calls `allocate`. If that returns null and retries are enabled, it frees the reserve and calls
/// `allocate` again.
#[inline(always)]
fn allocate_with_retry(allocate: impl Fn() -> *mut u8) -> *mut u8 {
    let pointer = allocate();
    if !pointer.is_null() || IS_RETRY_DISABLED.get() {
        return pointer;
    }
    if replace_reserve_block(null_mut()) {
        OOM_COUNT.fetch_add(1, Relaxed);
    } else {
        // Another thread may have taken the block and be about to free it.
        std::thread::sleep(RETRY_DELAY);
    }
    allocate()
}

// SAFETY: every method forwards its arguments to `System`, which satisfies the `GlobalAlloc`
// contract, and returns its result. A call is repeated only after it returned null, which allocates
// and frees nothing. The retry path does not allocate or unwind.
unsafe impl GlobalAlloc for RetryingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller guarantees that `layout` has a nonzero size.
        allocate_with_retry(|| unsafe { System.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller guarantees that `layout` has a nonzero size.
        allocate_with_retry(|| unsafe { System.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller guarantees that `new_size` is valid, and that `block` was allocated
        // with `layout` by this allocator, and so by `System`. A failed `realloc` leaves `block`
        // allocated, so the same holds for the retry.
        allocate_with_retry(|| unsafe { System.realloc(block, layout, new_size) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller guarantees that `block` was allocated with `layout` by this allocator,
        // and so by `System`.
        unsafe { System.dealloc(block, layout) }
    }
}
