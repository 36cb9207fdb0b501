//! Buffers that store `f64` values losslessly in the narrowest of `u8`, `f32` and `f64`.

use fearless_simd::{f32x8, f64x8, prelude::*};

use crate::math::F64_ROUNDING_BIAS;
use crate::memory::{self, Array};
use crate::{Error, Job, Result, Table, simd};

/// The approximate number of values that are converted at a time. They fit in the L1 cache.
const VALUES_PER_BLOCK: usize = 2048;
const BLOCKS_PER_TASK: usize = 32;

/// The element type in which the values of a table are stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StorageType {
    /// Integers in `offset..=offset + max_code`, each stored as the code `value - offset`.
    U8 {
        offset: f64,
        max_code: u8,
    },
    F32,
    F64,
}

/// The properties of a set of values that determine its [`StorageType`].
#[derive(Clone, Copy)]
struct ValueStats {
    /// `min` and `max` are valid only if `are_integers` is true.
    min: f64,
    max: f64,
    are_integers: bool,
    /// Whether every value is exactly representable as an `f32`.
    are_exact_in_f32: bool,
}

impl ValueStats {
    /// The identity element of [`Self::merge`].
    const EMPTY: Self =
        Self { min: f64::MAX, max: f64::MIN, are_integers: true, are_exact_in_f32: true };

    #[inline(always)]
    fn from_values(values: &[f64]) -> Self {
        let all = |predicate: fn(f64) -> bool| {
            values.iter().fold(true, |all_true, &value| all_true & predicate(value))
        };
        let are_exact_in_f32 = all(|value| f64::from(value as f32) == value);
        let are_integers = all(|value| (value + F64_ROUNDING_BIAS) - F64_ROUNDING_BIAS == value);
        let (mut minima, mut maxima) = ([f64::MAX; 8], [f64::MIN; 8]);
        for chunk in values.chunks(8).take_while(|_| are_integers) {
            for (lane, &value) in chunk.iter().enumerate() {
                minima[lane] = if value < minima[lane] { value } else { minima[lane] };
                maxima[lane] = if value > maxima[lane] { value } else { maxima[lane] };
            }
        }
        let min = minima.into_iter().fold(f64::MAX, f64::min);
        let max = maxima.into_iter().fold(f64::MIN, f64::max);
        Self { min, max, are_integers, are_exact_in_f32 }
    }

    fn merge(self, other: Self) -> Self {
        Self {
            min: self.min.min(other.min),
            max: self.max.max(other.max),
            are_integers: self.are_integers && other.are_integers,
            are_exact_in_f32: self.are_exact_in_f32 && other.are_exact_in_f32,
        }
    }
}

impl StorageType {
    /// Returns the narrowest type that represents every value of `table` exactly. Fails if a value
    /// is not finite.
    pub fn find_narrowest(table: &dyn Table, job: &Job) -> Result<Self> {
        let (n_rows, n_columns) = (table.n_rows(), table.n_columns());
        let rows_per_task = table.rows_per_task();
        let task_stats = job.map("checking rows", (0..n_rows).step_by(rows_per_task), |start| {
            let mut stats = ValueStats::EMPTY;
            let rows = start..n_rows.min(start + rows_per_task);
            table.scan_blocks(rows, job, |first_row, block| {
                simd::dispatch!(simd::get_level(), _ => {
                    if stats.are_integers || stats.are_exact_in_f32 {
                        stats = stats.merge(ValueStats::from_values(block));
                    }
                    Error::check_finite(block, first_row, n_columns)
                })
            })?;
            Ok(stats)
        })?;
        let ValueStats { min, max, are_integers, are_exact_in_f32 } =
            task_stats.into_iter().fold(ValueStats::EMPTY, ValueStats::merge);
        Ok(if are_integers && max - min <= 255.0 && min.abs() <= Self::MAX_OFFSET {
            Self::U8 { offset: min, max_code: (max - min) as u8 }
        } else if are_exact_in_f32 {
            Self::F32
        } else {
            Self::F64
        })
    }

    /// The largest magnitude of a `U8` offset. At this size, an `f64` still resolves small
    /// fractions of the step between two codes.
    pub(super) const MAX_OFFSET: f64 = 1e12;
}

/// An element type of a [`ValueBuffer`]. Only `u8` uses the `offset` arguments.
pub(super) trait Element: bytemuck::Pod + Send + Sync {
    /// Converts `value`, which must be exactly representable, to its stored form.
    fn encode(value: f64, offset: f64) -> Self;

    fn decode(self, offset: f64) -> f64;

    /// Decodes eight `elements` into one SIMD vector.
    #[inline(always)]
    fn decode_lanes<S: Simd>(simd: S, elements: &[Self; 8], offset: f64) -> f64x8<S> {
        f64x8::from_fn(
            simd,
            #[inline(always)]
            |lane| elements[lane].decode(offset),
        )
    }
}

impl Element for u8 {
    #[inline(always)]
    fn encode(value: f64, offset: f64) -> Self {
        // Adding 2^52 leaves the integer in the low bits of the sum. A float-to-integer cast would
        // saturate, which does not vectorize.
        const TWO_POW_52: f64 = 4503599627370496.0;
        (value - offset + TWO_POW_52).to_bits() as u8
    }

    #[inline(always)]
    fn decode(self, offset: f64) -> f64 {
        f64::from(self) + offset
    }
}

impl Element for f32 {
    #[inline(always)]
    fn encode(value: f64, _: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn decode(self, _: f64) -> f64 {
        self.into()
    }

    #[inline(always)]
    fn decode_lanes<S: Simd>(simd: S, elements: &[Self; 8], _: f64) -> f64x8<S> {
        let lanes = f32x8::from_slice(simd, elements);
        lanes.combine(lanes).widen().0
    }
}

impl Element for f64 {
    #[inline(always)]
    fn encode(value: f64, _: f64) -> Self {
        value
    }

    #[inline(always)]
    fn decode(self, _: f64) -> f64 {
        self
    }

    #[inline(always)]
    fn decode_lanes<S: Simd>(simd: S, elements: &[Self; 8], _: f64) -> f64x8<S> {
        f64x8::from_slice(simd, elements)
    }
}

/// A flat array of values, with one variant for each [`StorageType`].
#[derive(Clone, Debug)]
pub(super) enum ValueBuffer {
    U8 { codes: Array<u8>, offset: f64, max_code: u8 },
    F32(Array<f32>),
    F64(Array<f64>),
}

/// Evaluates `$body` with `$elements` bound to the typed slice in `$buffer`, and `$offset` to the
/// argument for [`Element::decode`]. The body is compiled once per element type.
macro_rules! dispatch_elements {
    ($buffer:expr, ($elements:ident, $offset:pat) => $body:expr) => {
        match $buffer {
            ValueBuffer::U8 { codes, offset, .. } => {
                let ($elements, $offset) = (&**codes, *offset);
                $body
            }
            ValueBuffer::F32(array) => {
                let ($elements, $offset) = (&**array, 0.0);
                $body
            }
            ValueBuffer::F64(array) => {
                let ($elements, $offset) = (&**array, 0.0);
                $body
            }
        }
    };
}
pub(super) use dispatch_elements;

impl ValueBuffer {
    /// Builds a buffer of `len` values, in parallel. Every value must fit `storage_type`.
    ///
    /// `fill(start, out)` writes the values from index `start` on to `out`, and may run on any
    /// thread. `start` and the length of `out` are multiples of `granularity`, as `len` must be.
    pub fn from_fn(
        storage_type: StorageType,
        len: usize,
        granularity: usize,
        job: &Job,
        fill: impl Fn(usize, &mut [f64]) + Sync,
    ) -> Result<Self> {
        Ok(match storage_type {
            StorageType::U8 { offset, max_code } => {
                let codes = encode_values(len, granularity, offset, job, &fill)?;
                Self::U8 { codes, offset, max_code }
            }
            StorageType::F32 => Self::F32(encode_values(len, granularity, 0.0, job, &fill)?),
            StorageType::F64 => Self::F64(encode_values(len, granularity, 0.0, job, &fill)?),
        })
    }

    pub fn storage_type(&self) -> StorageType {
        match *self {
            Self::U8 { offset, max_code, .. } => StorageType::U8 { offset, max_code },
            Self::F32(_) => StorageType::F32,
            Self::F64(_) => StorageType::F64,
        }
    }
}

/// Implements [`ValueBuffer::from_fn`] for the element type `T`.
fn encode_values<T: Element>(
    len: usize,
    granularity: usize,
    offset: f64,
    job: &Job,
    fill: &(dyn Fn(usize, &mut [f64]) + Sync),
) -> Result<Array<T>> {
    let block_len = (VALUES_PER_BLOCK / granularity).max(1) * granularity;
    let task_len = BLOCKS_PER_TASK * block_len;
    memory::build_aligned_array(len, |elements: &mut [T]| {
        let tasks = elements.chunks_mut(task_len).enumerate();
        job.for_each("storing rows", tasks, |values: &mut Vec<f64>, (task_index, elements)| {
            for (block_index, block) in elements.chunks_mut(block_len).enumerate() {
                values.resize(block.len(), 0.0);
                fill(task_index * task_len + block_index * block_len, values);
                simd::dispatch!(simd::get_level(), _ => {
                    block.iter_mut().zip(&*values).for_each(|(out, &value)| *out = T::encode(value, offset));
                });
            }
            Ok(())
        })
    })
}
