//! Fallible allocation of large buffers, and read-only arrays that may be views of a model file.
//!
//! The allocating functions return [`Error::OutOfMemory`] where `Vec` would abort the process.

mod oom_reserve;

use std::marker::PhantomData;
use std::ops::Deref;

use bytemuck::Pod;
use bytes::Bytes;

use crate::{Error, Result};
pub(crate) use oom_reserve::get_oom_count;
use oom_reserve::run_without_retry;
pub use oom_reserve::{OomReserve, RetryingAllocator};

/// The size of a cache line in bytes.
pub const CACHE_LINE: usize = 64;

/// Returns an empty vector with space for `capacity` items.
pub fn try_with_capacity<T>(capacity: usize) -> Result<Vec<T>> {
    let n_bytes = capacity.saturating_mul(size_of::<T>());
    let mut items = Vec::<T>::new();
    run_without_retry(|| items.try_reserve_exact(capacity))
        .map_err(|_| Error::OutOfMemory(n_bytes))?;
    advise_huge_pages(items.as_mut_ptr().cast(), n_bytes);
    Ok(items)
}

/// Reserves space for `additional` more items, with amortized growth. Use it for a vector whose
/// length the input controls.
#[inline]
pub fn try_reserve<T>(items: &mut Vec<T>, additional: usize) -> Result<()> {
    if items.capacity() - items.len() >= additional {
        return Ok(());
    }
    let n_bytes = items.len().saturating_add(additional).saturating_mul(size_of::<T>());
    run_without_retry(|| items.try_reserve(additional)).map_err(|_| Error::OutOfMemory(n_bytes))
}

/// Returns a copy of `items`.
pub fn try_to_vec<T: Clone>(items: &[T]) -> Result<Vec<T>> {
    let mut copy = try_with_capacity(items.len())?;
    copy.extend_from_slice(items);
    Ok(copy)
}

/// Checks that `n_lists * list_len` items can be allocated, by allocating and freeing them. Call it
/// before making that many in small infallible allocations, where a failure would abort.
pub fn check_allocatable<T>(n_lists: usize, list_len: usize) -> Result<()> {
    try_with_capacity::<T>(n_lists.saturating_mul(list_len))
        .map(|buffer| drop(std::hint::black_box(buffer)))
}

/// Returns a vector of `len` copies of `value`.
pub fn try_filled_vec<T: Clone>(len: usize, value: T) -> Result<Vec<T>> {
    let mut items = try_with_capacity(len)?;
    items.resize(len, value);
    Ok(items)
}

/// Returns a vector of `len` zeros. Unlike [`try_filled_vec`], it does not write to the memory, so
/// each page is first touched by the thread that fills it.
pub fn try_zeroed_vec<T: Pod>(len: usize) -> Result<Vec<T>> {
    let n_bytes = len.saturating_mul(size_of::<T>());
    let mut items: Vec<T> = run_without_retry(|| bytemuck::allocation::try_zeroed_vec(len))
        .map_err(|()| Error::OutOfMemory(n_bytes))?;
    advise_huge_pages(items.as_mut_ptr().cast(), n_bytes);
    Ok(items)
}

/// Asks Linux to back a large buffer with huge pages, which makes both filling it and random reads
/// faster. `_start` must point to an allocation of at least `_n_bytes`.
fn advise_huge_pages(_start: *mut u8, _n_bytes: usize) {
    #[cfg(target_os = "linux")]
    {
        const MIN_BUFFER_BYTES: usize = 3 << 20;
        /// `madvise` needs a page-aligned address, and pages are at most 64 KiB.
        const PAGE_ALIGNMENT: usize = 1 << 16;
        if _n_bytes >= MIN_BUFFER_BYTES {
            let offset = _start.align_offset(PAGE_ALIGNMENT);
            // SAFETY: `offset < PAGE_ALIGNMENT < _n_bytes`, so the pointer and the range stay
            // inside the caller's allocation. `MADV_HUGEPAGE` does not change its contents.
            unsafe {
                libc::madvise(_start.add(offset).cast(), _n_bytes - offset, libc::MADV_HUGEPAGE)
            };
        }
    }
}

/// Returns the bytes that `fill` appends to a vector, starting on a cache line. `fill` must append
/// at most `capacity` bytes, because a reallocation would lose the alignment.
pub fn build_aligned_bytes(
    capacity: usize,
    fill: impl FnOnce(&mut Vec<u8>) -> Result<()>,
) -> Result<Bytes> {
    let mut buffer = try_with_capacity::<u8>(capacity.saturating_add(CACHE_LINE))?;
    let start = buffer.as_ptr().align_offset(CACHE_LINE);
    buffer.resize(start, 0);
    fill(&mut buffer)?;
    Ok(Bytes::from(buffer).slice(start..))
}

/// Returns an array of `len` items that starts on a cache line. `fill` receives the items zeroed,
/// and initializes them.
pub fn build_aligned_array<T: Pod + Send>(
    len: usize,
    fill: impl FnOnce(&mut [T]) -> Result<()>,
) -> Result<Array<T>> {
    let n_bytes = len.saturating_mul(size_of::<T>());
    let mut buffer = try_zeroed_vec::<u8>(n_bytes.saturating_add(CACHE_LINE))?;
    let start = buffer.as_ptr().align_offset(CACHE_LINE);
    fill(bytemuck::cast_slice_mut(&mut buffer[start..start + n_bytes]))?;
    Ok(Array::from_bytes(Bytes::from(buffer).slice(start..start + n_bytes)))
}

/// An immutable, reference-counted slice of [`Pod`] items, which is cheap to clone.
#[derive(Clone, Debug)]
pub struct Array<T> {
    /// Invariant: the address is aligned for `T`, and the length is a multiple of its size.
    bytes: Bytes,
    item_type: PhantomData<T>,
}

/// Lets a [`Bytes`] own a `Vec<T>` without copying it.
struct VecOwner<T>(Vec<T>);

impl<T: Pod> AsRef<[u8]> for VecOwner<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl<T: Pod + Send> From<Vec<T>> for Array<T> {
    fn from(mut items: Vec<T>) -> Self {
        items.shrink_to_fit();
        Self { bytes: Bytes::from_owner(VecOwner(items)), item_type: PhantomData }
    }
}

impl<T: Pod + Send> Array<T> {
    /// Shares `bytes` if they are aligned for `T`, and copies them otherwise.
    pub fn from_bytes(bytes: Bytes) -> Self {
        // An empty `Bytes` is never shared, because its clone may have another, unaligned address.
        if !bytes.is_empty() && bytemuck::try_cast_slice::<u8, T>(&bytes).is_ok() {
            return Self { bytes, item_type: PhantomData };
        }
        let items = bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned);
        items.collect::<Vec<T>>().into()
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }
}

impl<T: Pod> Deref for Array<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // A checked cast is not used, because it would run in every step of a tree search.
        // SAFETY: both constructors leave `bytes` aligned for `T`, and the slice covers no more than
        // `bytes`. Every bit pattern is a valid `T`, because `T: Pod`. The memory is immutable, and
        // `self` keeps it alive for the lifetime of the slice.
        unsafe {
            std::slice::from_raw_parts(
                self.bytes.as_ptr().cast(),
                self.bytes.len() / size_of::<T>(),
            )
        }
    }
}
