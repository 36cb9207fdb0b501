//! Run-time selection of the SIMD level (the instruction set), and helpers for kernels.
//!
//! A kernel is an `#[inline(always)]` function that is generic over [`Simd`] and is called through
//! [`dispatch!`]. Kernels use `for` loops, because an iterator adapter such as `fold` may not be
//! inlined, and would then be compiled without the selected instruction set.

mod byte_kernel;
pub mod gather;

use std::sync::LazyLock;

pub use byte_kernel::{ByteInstruction, ByteKernel, DotExtension, SignedQuad};
pub use fearless_simd::{
    Level, Simd, dispatch, f32x16, f64x8, i16x32, i32x16, mask32x16, prelude, u16x32, u32x16,
};

use crate::{Error, Result};

/// A value of `PPCRS_SIMD`.
#[derive(Clone, Copy, Debug)]
pub struct NamedLevel {
    pub name: &'static str,
    pub level: Level,
    extension: Option<DotExtension>,
}

/// Returns each level that this processor supports, from slowest to fastest.
pub fn get_available_levels() -> Vec<NamedLevel> {
    let (_detected, _extension) = (Level::new(), DotExtension::detect());
    let mut levels = Vec::new();
    let mut add_level = |name, level: Option<Level>, extension| {
        levels.extend(level.map(|level| NamedLevel { name, level, extension }));
    };
    add_level("scalar", Some(Level::fallback()), None);
    #[cfg(target_arch = "x86_64")]
    {
        let avx2 = _detected.as_avx2().map(Level::Avx2);
        add_level("sse2", _detected.as_sse2().map(Level::Sse2), None);
        add_level("avx2", avx2, None);
        add_level("avx_vnni", _extension.and(avx2), _extension);
        add_level("avx512", _detected.as_avx512().map(Level::Avx512), None);
    }
    #[cfg(target_arch = "aarch64")]
    {
        let neon = _detected.as_neon().map(Level::Neon);
        add_level("neon", neon, None);
        add_level("neon_dotprod", _extension.and(neon), _extension);
    }
    levels
}

/// The level in use, or the error message for an invalid `PPCRS_SIMD`.
static SELECTED_LEVEL: LazyLock<std::result::Result<NamedLevel, String>> = LazyLock::new(|| {
    let levels = get_available_levels();
    let requested = std::env::var("PPCRS_SIMD").unwrap_or_default();
    let selected = levels.iter().rfind(|level| requested.is_empty() || requested == level.name);
    selected.copied().ok_or_else(|| {
        let names: Vec<_> = levels.iter().map(|level| level.name).collect();
        format!("PPCRS_SIMD is {requested:?}, but this processor supports {}", names.join(", "))
    })
});

#[inline]
fn get_selected_level() -> Option<&'static NamedLevel> {
    SELECTED_LEVEL.as_ref().ok()
}

/// Returns the name of the level in use: the value of `PPCRS_SIMD` if it is set, and otherwise the
/// fastest available level. Fails if `PPCRS_SIMD` does not name an available level.
pub fn get_level_name() -> Result<&'static str> {
    SELECTED_LEVEL.clone().map(|level| level.name).map_err(Error::Invalid)
}

/// Returns the level in use. If `PPCRS_SIMD` is invalid, it returns the scalar level, and
/// [`get_level_name`] reports the error.
#[inline]
pub fn get_level() -> Level {
    get_selected_level().map_or(Level::fallback(), |selected| selected.level)
}

/// Returns whether `_level` is AVX-512, which has 32 vector registers and VNNI's byte dot product.
#[inline(always)]
pub fn is_avx512(_level: Level) -> bool {
    cfg_select! {
        target_arch = "x86_64" => _level.as_avx512().is_some(),
        _ => false,
    }
}

/// Starts loading the cache line that holds `items[index]`. `index` may be out of bounds.
#[inline(always)]
pub fn prefetch<T>(items: &[T], index: usize) {
    let _address = items.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint that never faults, so `_address` need not be valid. The
    // instruction belongs to SSE, which every x86-64 processor has.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: `prfm` is a hint that never faults, so `_address` need not be valid. It writes no
    // memory, register or flag, as the options declare.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) _address, options(nostack, readonly, preserves_flags));
    }
}

/// Yields the indices of the set bits of `mask`, in ascending order.
#[inline(always)]
pub fn iter_set_bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest_bit = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lowest_bit
    })
}
