//! Many short lists of query indices, stored in one buffer.

use ppcrs_core::simd::{self, prelude::*};

/// The largest number of `u32` lanes in a vector, and a multiple of every smaller number.
const MAX_VECTOR_LANES: usize = 16;

#[derive(Default)]
pub struct QueryLists {
    /// The concatenated lists. The buffer is longer, so that a full vector can be stored at their end.
    items: Vec<u32>,
    /// The end of each list in `items`.
    ends: Vec<usize>,
}

impl QueryLists {
    pub fn clear(&mut self) {
        self.ends.clear();
    }

    fn n_items(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    pub fn get(&self, list_index: usize) -> &[u32] {
        let start = list_index.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.items[start..self.ends[list_index]]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u32]> {
        (0..self.ends.len()).map(|list_index| self.get(list_index))
    }

    /// Appends a list of the indices at which `values` equals `target`.
    #[inline]
    pub fn push_matching_indices(&mut self, target: u32, values: &[u32]) {
        let mut end = self.n_items();
        if self.items.len() < end + values.len() {
            self.items.resize(2 * (end + values.len()), 0);
        }
        let (vectors, remainder) =
            values.split_at(values.len() / MAX_VECTOR_LANES * MAX_VECTOR_LANES);
        if !vectors.is_empty() {
            end += simd::dispatch!(simd::get_level(), simd => write_matching_indices(simd, target, vectors, &mut self.items[end..]));
        }
        for (index, &value) in (vectors.len() as u32..).zip(remainder) {
            self.items[end] = index;
            end += usize::from(value == target);
        }
        self.ends.push(end);
    }
}

/// Writes to `out` the indices at which `values` equals `target`, and returns their number. The
/// length of `values` must be a multiple of the vector length, and `out` must be at least as long.
#[inline(always)]
fn write_matching_indices<S: Simd>(simd: S, target: u32, values: &[u32], out: &mut [u32]) -> usize {
    let mut indices = S::u32s::from_fn(simd, |lane| lane as u32);
    let mut n_matches = 0;
    for vector in values.chunks_exact(S::u32s::LEN) {
        let is_match = S::u32s::from_slice(simd, vector).simd_eq(S::u32s::splat(simd, target));
        indices.compress(is_match).store_slice(&mut out[n_matches..][..S::u32s::LEN]);
        n_matches += is_match.to_bitmask().count_ones() as usize;
        indices += S::u32s::LEN as u32;
    }
    n_matches
}
