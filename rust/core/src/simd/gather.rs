//! Indexed loads into a contiguous array, which SIMD code then reads.
//!
//! The loads are scalar. A tight scalar loop is faster than a gather instruction on Zen 5, keeps as
//! many cache misses in flight as the processor allows, and is the same for every instruction set.

/// Returns the little-endian `u32` that starts at byte `offset` of `bytes`.
#[inline(always)]
pub fn load_word(bytes: &[u8], offset: usize) -> u32 {
    bytemuck::pod_read_unaligned(&bytes[offset..offset + 4])
}

/// Sets `out[i]` to the little-endian `u32` that starts at byte `offsets[i]` of `bytes`.
#[inline(always)]
pub fn load_words(bytes: &[u8], offsets: &[u32], out: &mut [u32]) {
    gather_unrolled(offsets, out, |offset| load_word(bytes, offset));
}

/// Sets `out[i]` to `bytes[offsets[i]]`.
#[inline(always)]
pub fn load_bytes(bytes: &[u8], offsets: &[u32], out: &mut [u32]) {
    gather_unrolled(offsets, out, |offset| bytes[offset].into());
}

/// Sets `out[i]` to `load(offsets[i])`, in a loop that is unrolled eight times.
#[inline(always)]
fn gather_unrolled(offsets: &[u32], out: &mut [u32], load: impl Fn(usize) -> u32) {
    let (offset_chunks, offset_tail) = offsets.as_chunks::<8>();
    let (out_chunks, out_tail) = out[..offsets.len()].as_chunks_mut::<8>();
    for (out, offset_chunk) in out_chunks.iter_mut().zip(offset_chunks) {
        (0..8).for_each(|lane| out[lane] = load(offset_chunk[lane] as usize));
    }
    out_tail.iter_mut().zip(offset_tail).for_each(|(out, &offset)| *out = load(offset as usize));
}
