//! Row-major storage, for computing the distances to a few arbitrary rows.

use fearless_simd::{f64x4, f64x8, prelude::*};

use super::Packing;
use super::values::{Element, StorageType, ValueBuffer, dispatch_elements};
use crate::codec::{Codec, Reader, Writer, ensure};
use crate::math::dispatch_metric;
use crate::memory::{Array, CACHE_LINE};
use crate::{
    Error, Job, MAX_FEATURES, MAX_ROWS, Metric, Result, RowSubset, Table, check_training_shape,
    simd,
};

/// The maximum number of cache lines that [`RowStore::prefetch`] requests.
const MAX_PREFETCH_LINES: usize = 16;

// The code of each storage type in a model file is the size of its elements in bytes.
const U8_TYPE_CODE: usize = 1;
const F32_TYPE_CODE: usize = 4;
const F64_TYPE_CODE: usize = 8;

/// An immutable, non-empty, row-major table of finite values. Clones share the buffer.
#[derive(Clone, Debug)]
pub struct RowStore {
    buffer: ValueBuffer,
    n_rows: usize,
    n_features: usize,
}

impl RowStore {
    /// Copies `table` into the narrowest lossless storage type. Fails if `table` is empty, is too
    /// large or has a non-finite value.
    pub fn from_table(table: &dyn Table, job: &Job) -> Result<Self> {
        check_training_shape(table)?;
        Self::from_table_as(table, StorageType::find_narrowest(table, job)?, job)
    }

    /// Copies `table` without validating it. Every value must be finite and fit `storage_type`.
    pub fn from_table_as(table: &dyn Table, storage_type: StorageType, job: &Job) -> Result<Self> {
        let (n_rows, n_features) = (table.n_rows(), table.n_columns());
        let fill = |start: usize, out: &mut [f64]| table.read_rows(start / n_features, out);
        Ok(Self {
            buffer: ValueBuffer::from_fn(storage_type, n_rows * n_features, n_features, job, fill)?,
            n_rows,
            n_features,
        })
    }

    /// Returns a store with the rows at `row_indices`, which must not be empty.
    pub fn select_rows(&self, row_indices: &[u32], job: &Job) -> Result<Self> {
        if row_indices.iter().copied().eq(0..self.n_rows as u32) {
            return Ok(self.clone());
        }
        Self::from_table_as(&RowSubset::new(self, row_indices), self.storage_type(), job)
    }

    pub fn storage_type(&self) -> StorageType {
        self.buffer.storage_type()
    }

    /// Calls `visit(row, value)` with the value of `feature` in each of `rows`.
    #[inline(always)]
    pub fn for_each_value(
        &self,
        feature: usize,
        rows: impl Iterator<Item = u32>,
        mut visit: impl FnMut(u32, f64),
    ) {
        dispatch_elements!(&self.buffer, (elements, offset) => for row in rows {
            visit(row, elements[row as usize * self.n_features + feature].decode(offset));
        });
    }

    /// Returns the `(min, max)` of each feature.
    pub fn compute_ranges(&self) -> Vec<(f64, f64)> {
        let mut minima = vec![f64::MAX; self.n_features];
        let mut maxima = vec![f64::MIN; self.n_features];
        simd::dispatch!(simd::get_level(), _ => dispatch_elements!(&self.buffer, (elements, offset) => {
            for row in elements.chunks_exact(self.n_features) {
                for ((min, max), element) in minima.iter_mut().zip(&mut maxima).zip(row) {
                    let value = element.decode(offset);
                    (*min, *max) = (
                        if value < *min { value } else { *min },
                        if value > *max { value } else { *max },
                    );
                }
            }
        }));
        minima.into_iter().zip(maxima).collect()
    }

    /// Starts loading the first cache lines of `row`.
    #[inline]
    pub fn prefetch(&self, row: usize) {
        dispatch_elements!(&self.buffer, (elements, _) => {
            let elements_per_line = CACHE_LINE / size_of_val(&elements[0]);
            (0..self.n_features.min(MAX_PREFETCH_LINES * elements_per_line))
                .step_by(elements_per_line)
                .for_each(|feature| simd::prefetch(elements, row * self.n_features + feature));
        });
    }

    /// Returns the canonical reduced distance from `query` to `row`.
    #[inline]
    pub fn compute_distance(&self, metric: Metric, row: usize, query: &[f64]) -> f64 {
        self.compute_distances(metric, [row], query)[0]
    }

    /// Returns the canonical reduced distance from `query` to each of `rows`. Interleaving `N` sums
    /// hides the latency of each addition, which limits the speed of a single sum.
    #[inline]
    pub fn compute_distances<const N: usize>(
        &self,
        metric: Metric,
        rows: [usize; N],
        query: &[f64],
    ) -> [f64; N] {
        let query = &query[..self.n_features];
        dispatch_elements!(&self.buffer, (elements, offset) => dispatch_metric!(metric, metric => {
            let rows = rows.map(|row| &elements[row * self.n_features..][..self.n_features]);
            let mut totals = [0.0; N];
            for (feature, query_value) in query.iter().enumerate() {
                for (total, row) in totals.iter_mut().zip(rows) {
                    *total = metric.accumulate(*total, query_value - row[feature].decode(offset));
                }
            }
            totals
        }))
    }

    /// Does as [`Self::compute_distances`] for the rows of one to four `items`. It subtracts four
    /// features of a row at a time, and transposes the differences, so that each lane accumulates
    /// one row in order. The unused lanes repeat the last row.
    #[inline(always)]
    pub fn compute_four_distances<S: Simd, T: Copy>(
        &self,
        simd: S,
        metric: Metric,
        items: &[T],
        get_row: impl Fn(T) -> usize,
        query: &[f64],
    ) -> [f64; 4] {
        let rows: [_; 4] = std::array::from_fn(|lane| get_row(items[lane.min(items.len() - 1)]));
        let (query_chunks, query_tail) = query[..self.n_features].as_chunks::<4>();
        let mut totals = f64x4::splat(simd, 0.0);
        dispatch_elements!(&self.buffer, (elements, offset) => dispatch_metric!(metric, metric => {
            let rows = rows.map(#[inline(always)] |row| &elements[row * self.n_features..][..self.n_features]);
            for (index, query_chunk) in query_chunks.iter().enumerate() {
                let mut differences = [f64x4::from_slice(simd, query_chunk); 4];
                for (difference, row) in differences.iter_mut().zip(rows) {
                    let chunk = &row.as_chunks::<4>().0[index];
                    *difference -= f64x4::from_fn(simd, #[inline(always)] |lane| chunk[lane].decode(offset));
                }
                let [a, b, c, d] = differences;
                let ((ac_low, ac_high), (bd_low, bd_high)) = (a.interleave(c), b.interleave(d));
                for (first, second) in [ac_low.interleave(bd_low), ac_high.interleave(bd_high)] {
                    totals = metric.accumulate_lanes(simd, totals, first);
                    totals = metric.accumulate_lanes(simd, totals, second);
                }
            }
            for (feature, &query_value) in (4 * query_chunks.len()..).zip(query_tail) {
                let values = f64x4::from_fn(simd, #[inline(always)] |lane| rows[lane][feature].decode(offset));
                totals = metric.accumulate_lanes(simd, totals, f64x4::splat(simd, query_value) - values);
            }
        }));
        totals.into()
    }

    /// Returns a tight lower bound on [`Self::compute_distance`].
    ///
    /// It is much faster for a row with many features, because it accumulates in eight lanes and
    /// not in order. It omits the last `n_features % 8` features, and subtracts the rounding error.
    #[inline(always)]
    pub fn compute_lower_bound<S: Simd>(
        &self,
        simd: S,
        metric: Metric,
        row: usize,
        query: &[f64],
    ) -> f64 {
        let mut totals = f64x8::splat(simd, 0.0);
        dispatch_elements!(&self.buffer, (elements, offset) => dispatch_metric!(metric, metric => {
            let row_chunks = elements[row * self.n_features..][..self.n_features].as_chunks().0;
            for (row_chunk, query_chunk) in row_chunks.iter().zip(query.as_chunks::<8>().0) {
                let difference = f64x8::from_slice(simd, query_chunk)
                    - Element::decode_lanes(simd, row_chunk, offset);
                totals = metric.accumulate_lanes(simd, totals, difference);
            }
        }));
        let total =
            if metric == Metric::Chebyshev { totals.reduce_max() } else { totals.reduce_sum() };
        total.min(f64::MAX) * (1.0 - 2.0 * Metric::max_relative_error(self.n_features))
    }
}

impl Table for RowStore {
    fn n_rows(&self) -> usize {
        self.n_rows
    }

    fn n_columns(&self) -> usize {
        self.n_features
    }

    fn read_rows(&self, first_row: usize, out: &mut [f64]) {
        simd::dispatch!(simd::get_level(), _ => dispatch_elements!(&self.buffer, (elements, offset) => {
            out.iter_mut()
                .zip(&elements[first_row * self.n_features..])
                .for_each(|(out, element)| *out = element.decode(offset));
        }));
    }
}

impl Codec for RowStore {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        writer.write_varint(self.n_rows);
        writer.write_varint(self.n_features);
        match &self.buffer {
            ValueBuffer::U8 { codes, offset, max_code } => {
                writer.write_varint(U8_TYPE_CODE);
                writer.write_scalar(*offset);
                writer.write_scalar(*max_code);
                let mut packed = Vec::new();
                Packing::from_max_value(*max_code).pack(codes, &mut packed);
                writer.write_array(&Array::from(packed));
            }
            ValueBuffer::F32(values) => {
                writer.write_varint(F32_TYPE_CODE);
                writer.write_array(values);
            }
            ValueBuffer::F64(values) => {
                writer.write_varint(F64_TYPE_CODE);
                writer.write_array(values);
            }
        }
        Ok(())
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let n_rows = reader.read_varint_in(1..=MAX_ROWS)?;
        let n_features = reader.read_varint_in(1..=MAX_FEATURES)?;
        let n_values = n_rows.saturating_mul(n_features);
        let buffer = match reader.read_varint()? {
            U8_TYPE_CODE => decode_u8_buffer(reader, n_values)?,
            F32_TYPE_CODE => ValueBuffer::F32(reader.read_array()?),
            F64_TYPE_CODE => ValueBuffer::F64(reader.read_array()?),
            type_code => {
                return Err(Error::Corrupt(format!(
                    "the stored rows have element size {type_code}, expected 1, 4 or 8"
                )));
            }
        };
        dispatch_elements!(&buffer, (elements, offset) => {
            ensure(elements.len() == n_values, || {
                format!("the stored rows have {} values, expected {n_values}", elements.len())
            })?;
            let are_finite = elements
                .iter()
                .fold(true, |are_finite, element| are_finite & element.decode(offset).is_finite());
            ensure(are_finite, || "the stored rows contain NaN or infinity".into())?;
        });
        Ok(Self { buffer, n_rows, n_features })
    }
}

/// Decodes and validates a [`ValueBuffer::U8`] of `n_values`. The file packs all the codes as one
/// sequence, with two per byte if `max_code` allows. In memory, each code takes one byte.
fn decode_u8_buffer(reader: &mut Reader, n_values: usize) -> Result<ValueBuffer> {
    let offset: f64 = reader.read_scalar()?;
    let max_code: u8 = reader.read_scalar()?;
    let packed: Array<u8> = reader.read_array()?;
    let packing = Packing::from_max_value(max_code);
    let expected_bytes = packing.row_bytes(n_values);
    ensure(packed.len() == expected_bytes, || {
        format!("the stored rows have {} bytes, expected {expected_bytes}", packed.len())
    })?;
    let codes = match packing {
        Packing::Bytes => packed,
        Packing::Nibbles => {
            (0..n_values).map(|index| packing.get(&packed, index)).collect::<Vec<_>>().into()
        }
    };
    ensure(offset.fract() == 0.0 && offset.abs() <= StorageType::MAX_OFFSET, || {
        format!(
            "the stored rows have the value offset {offset:?}, expected an integer of magnitude at \
             most {:e}",
            StorageType::MAX_OFFSET
        )
    })?;
    let actual_max = codes.iter().max().copied().unwrap_or(0);
    ensure(actual_max <= max_code, || {
        format!("the stored rows contain the code {actual_max}, but their maximum is {max_code}")
    })?;
    Ok(ValueBuffer::U8 { codes, offset, max_code })
}
