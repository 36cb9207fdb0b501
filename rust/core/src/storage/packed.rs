//! Rows of packed 4-bit or 8-bit integers, and their Manhattan distance to unpacked queries.
//!
//! ```text
//! Nibbles   | v1 v0 | v3 v2 | -- v4 |      an even index is in the low four bits of its byte
//! Bytes     |  v0   |  v1   |  v2   | ...
//! ```
//!
//! Row `r` starts at byte `r * row_bytes(n_features)`, with no padding between rows. The kernel
//! loads full SIMD vectors, and masks out the lanes that lie past the end of a row.

use fearless_simd::{Simd, prelude::*, u8x16, u8x32, u8x64};

/// The number of bytes that must be readable after the last row, and after each query.
pub const OVERREAD_BYTES: usize = 16;

/// The size of a stored value: four bits or eight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    Nibbles,
    Bytes,
}

impl Packing {
    /// Each packing with its name. A packing's index here is its code in a model file.
    pub const NAMED: [(Self, &str); 2] = [(Self::Nibbles, "nibbles"), (Self::Bytes, "bytes")];

    /// Returns the smallest packing that can represent `0..=max_value`.
    pub fn from_max_value(max_value: u8) -> Self {
        if max_value < 16 { Self::Nibbles } else { Self::Bytes }
    }

    /// Returns the size in bytes of a packed row of `n_values`.
    #[inline(always)]
    pub fn row_bytes(self, n_values: usize) -> usize {
        match self {
            Self::Nibbles => n_values.div_ceil(2),
            Self::Bytes => n_values,
        }
    }

    /// Appends `values` to `out` as one packed row. Every value must fit this packing.
    pub fn pack(self, values: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Nibbles => {
                let (pairs, remainder) = values.as_chunks();
                out.extend(pairs.iter().map(|[low, high]| low | high << 4));
                out.extend(remainder);
            }
            Self::Bytes => out.extend(values),
        }
    }

    /// Returns the value at `index` in the packed `row`.
    #[inline(always)]
    pub fn get(self, row: &[u8], index: usize) -> u8 {
        match self {
            Self::Nibbles => row[index / 2] >> (index % 2 * 4) & 15,
            Self::Bytes => row[index],
        }
    }
}

/// A view of consecutive packed rows.
#[derive(Clone, Copy)]
pub struct PackedRows<'a> {
    pub packing: Packing,
    pub n_features: usize,
    /// The rows, followed by at least [`OVERREAD_BYTES`] arbitrary bytes.
    pub bytes: &'a [u8],
}

impl PackedRows<'_> {
    /// Sets `out[i]` to the Manhattan distance between row `row_indices[i]` and query
    /// `query_indices[i]`.
    ///
    /// Query `q` has one byte per feature, starts at `query_values[q * query_stride]`, and must be
    /// followed by [`OVERREAD_BYTES`] readable bytes.
    #[inline(always)]
    pub fn compute_manhattan_distances<S: Simd>(
        self,
        simd: S,
        row_indices: &[u32],
        query_values: &[u8],
        query_stride: usize,
        query_indices: &[u32],
        out: &mut [u32],
    ) {
        let pairs = RowQueryPairs { row_indices, query_values, query_stride, query_indices };
        // Each arm is specialized for its constants, so a short row needs no inner loop or branch.
        match (self.packing, self.n_features.div_ceil(16)) {
            (Packing::Nibbles, 1) => self.compute_unrolled(simd, Packing::Nibbles, 1, pairs, out),
            (Packing::Nibbles, 2) => self.compute_unrolled(simd, Packing::Nibbles, 2, pairs, out),
            (Packing::Nibbles, n) => self.compute_unrolled(simd, Packing::Nibbles, n, pairs, out),
            (Packing::Bytes, 1) => self.compute_unrolled(simd, Packing::Bytes, 1, pairs, out),
            (Packing::Bytes, 2) => self.compute_unrolled(simd, Packing::Bytes, 2, pairs, out),
            (Packing::Bytes, n) => self.compute_unrolled(simd, Packing::Bytes, n, pairs, out),
        }
    }

    /// Implements [`Self::compute_manhattan_distances`] for rows that unpack to `n_vectors` vectors
    /// of 16 values. Only the last vector can be partial, so only it is masked.
    #[inline(always)]
    fn compute_unrolled<S: Simd>(
        self,
        simd: S,
        packing: Packing,
        n_vectors: usize,
        pairs: RowQueryPairs,
        out: &mut [u32],
    ) {
        /// The 16 bytes at offset `16 - n` of this table are a mask of the first `n` lanes.
        const MASK_TABLE: [[u8; 16]; 2] = [[0xff; 16], [0; 16]];
        let (row_bytes, tail_start) = (packing.row_bytes(self.n_features), 16 * (n_vectors - 1));
        let tail_len = self.n_features - tail_start;
        let tail_mask = u8x16::from_slice(simd, &MASK_TABLE.as_flattened()[16 - tail_len..][..16]);
        for ((out, &row), &query) in out.iter_mut().zip(pairs.row_indices).zip(pairs.query_indices)
        {
            let row = &self.bytes[row as usize * row_bytes..][..packing.row_bytes(tail_start) + 16];
            let query =
                &pairs.query_values[query as usize * pairs.query_stride..][..tail_start + 16];
            let (mut feature, mut total) = (0, 0);
            while feature + 64 <= tail_start {
                let packed = match packing {
                    Packing::Nibbles => {
                        let half = u8x32::from_slice(simd, &row[feature / 2..][..32]);
                        half.combine(half)
                    }
                    Packing::Bytes => u8x64::from_slice(simd, &row[feature..][..64]),
                };
                total += sum_absolute_differences(
                    unpack_vector(packing, packed).as_slice(),
                    &query[feature..][..64],
                );
                feature += 64;
            }
            let load_vector = |feature: usize| {
                let packed = u8x16::from_slice(simd, &row[packing.row_bytes(feature)..][..16]);
                unpack_vector(packing, packed)
            };
            while feature < tail_start {
                total += sum_absolute_differences(
                    load_vector(feature).as_slice(),
                    &query[feature..][..16],
                );
                feature += 16;
            }
            let query_tail = u8x16::from_slice(simd, &query[tail_start..]) & tail_mask;
            let row_tail = load_vector(tail_start) & tail_mask;
            *out = total + sum_absolute_differences(row_tail.as_slice(), query_tail.as_slice());
        }
    }
}

/// The input arguments of [`PackedRows::compute_manhattan_distances`].
#[derive(Clone, Copy)]
struct RowQueryPairs<'a> {
    row_indices: &'a [u32],
    query_values: &'a [u8],
    query_stride: usize,
    query_indices: &'a [u32],
}

/// Returns one value per lane. Nibbles are taken from the low half of the lanes of `packed`.
#[inline(always)]
fn unpack_vector<S: Simd, V: SimdInt<S, Element = u8>>(packing: Packing, packed: V) -> V {
    match packing {
        Packing::Nibbles => (packed & 15).zip_low(packed >> 4),
        Packing::Bytes => packed,
    }
}

/// The compiler vectorizes this to `psadbw` on x86-64, and to `uabd` and `uaddlv` on AArch64.
#[inline(always)]
fn sum_absolute_differences(left: &[u8], right: &[u8]) -> u32 {
    left.iter().zip(right).map(|(&a, &b)| (i32::from(a) - i32::from(b)).unsigned_abs()).sum()
}
