//! Encodes and decodes the primitive values in a section of a model file: varints, scalars,
//! strings, lists and aligned arrays. `docs/file-format.md` specifies the format.

use std::fmt::Debug;
use std::ops::RangeBounds;

use bytemuck::Pod;
use bytes::{Buf, Bytes};

use crate::memory::{Array, CACHE_LINE};
use crate::{Error, Result};

/// Arrays and sections of at least this size start on a cache line. This is part of the format.
const MIN_CACHE_ALIGNED_BYTES: usize = 4096;

/// Returns the alignment of an item of `n_bytes` in the file: a cache line for a large item, and
/// `natural_alignment` for a small one, where more padding would be a noticeable overhead.
pub fn choose_alignment(n_bytes: usize, natural_alignment: usize) -> usize {
    if n_bytes >= MIN_CACHE_ALIGNED_BYTES { CACHE_LINE } else { natural_alignment }
}

/// Returns [`Error::Corrupt`] with the result of `make_message` if `condition` is false.
///
/// The message must not quote an unbounded amount of the file's content.
#[inline]
pub fn ensure(condition: bool, make_message: impl FnOnce() -> String) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Corrupt(make_message())) }
}

/// Converts a constructor's validation error to [`Error::Corrupt`], for arguments that were decoded
/// from a file. Other errors, such as a failed allocation, are returned unchanged.
pub fn to_corrupt_error(error: Error) -> Error {
    match error {
        Error::InvalidValue { .. }
        | Error::FeatureCountMismatch { .. }
        | Error::Invalid(_)
        | Error::LimitExceeded { .. } => {
            Error::Corrupt(format!("its contents failed validation: {error}"))
        }
        _ => error,
    }
}

/// A type that is serialized as a section of a model file, or as part of one.
pub trait Codec: Sized {
    fn encode(&self, writer: &mut Writer) -> Result<()>;

    /// Reads a value and validates every invariant of the type, so that no file can cause a later
    /// panic or hang.
    ///
    /// Time and memory must be proportional to the bytes read. A search index must therefore be
    /// built on first use, and not here.
    fn decode(reader: &mut Reader) -> Result<Self>;
}

/// Builds a byte sequence as a list of buffers, so that large arrays are shared and not copied.
#[derive(Default)]
pub struct Writer {
    /// The completed buffers, in order.
    parts: Vec<Bytes>,
    /// The bytes written after the last of `parts`.
    tail: Vec<u8>,
    position: usize,
}

impl Writer {
    /// Returns a writer that holds the encoding of `value`.
    pub fn from_value(value: &impl Codec) -> Result<Self> {
        let mut writer = Self::default();
        value.encode(&mut writer).map(|()| writer)
    }

    /// Returns the number of bytes written so far.
    pub fn position(&self) -> usize {
        self.position
    }

    /// Copies `bytes` to the output, with no length prefix.
    pub fn write_bytes(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
        self.position += bytes.len();
    }

    /// Writes zeros up to the next multiple of `alignment`, which must not exceed [`CACHE_LINE`].
    pub fn write_padding(&mut self, alignment: usize) {
        let padding_len = self.position.next_multiple_of(alignment) - self.position;
        self.write_bytes(&[0; CACHE_LINE][..padding_len]);
    }

    /// Writes `value` as unsigned LEB128: seven bits per byte, least significant first, with the
    /// top bit set in every byte except the last.
    pub fn write_varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.write_bytes(&[value as u8 | 0x80]);
            value >>= 7;
        }
        self.write_bytes(&[value as u8]);
    }

    /// Writes the little-endian bytes of `value`, with no padding.
    pub fn write_scalar<T: Pod>(&mut self, value: T) {
        self.write_bytes(bytemuck::bytes_of(&value));
    }

    /// Writes the length of `text` in bytes, then its UTF-8 encoding.
    pub fn write_string(&mut self, text: &str) {
        self.write_varint(text.len());
        self.write_bytes(text.as_bytes());
    }

    /// Writes the number of `items`, then calls `write_item` on each.
    pub fn write_list<T>(&mut self, items: &[T], mut write_item: impl FnMut(&mut Self, &T)) {
        self.write_varint(items.len());
        items.iter().for_each(|item| write_item(self, item));
    }

    /// Writes the number of elements in `array`, alignment padding, then the elements.
    pub fn write_array<T: Pod + Send>(&mut self, array: &Array<T>) {
        self.write_varint(array.len());
        self.write_padding(choose_alignment(array.bytes().len(), size_of::<T>()));
        self.write_shared_bytes(array.bytes().clone());
    }

    /// Appends `bytes` to the output by reference, with no copy and no length prefix.
    pub fn write_shared_bytes(&mut self, bytes: Bytes) {
        self.position += bytes.len();
        self.parts.extend([std::mem::take(&mut self.tail).into(), bytes]);
    }

    /// Returns the buffers whose concatenation is the output.
    pub fn into_parts(mut self) -> Vec<Bytes> {
        self.parts.push(self.tail.into());
        self.parts
    }
}

/// Decodes the output of a [`Writer`] from untrusted bytes. Each `read_*` method is the inverse of
/// the `write_*` method of the same name.
///
/// Offsets in error messages count from the start of the reader's bytes, which for a section is not
/// the start of the file.
pub struct Reader {
    remaining: Bytes,
    position: usize,
}

impl Reader {
    pub fn new(bytes: Bytes) -> Self {
        Self { remaining: bytes, position: 0 }
    }

    /// Decodes one value, which must occupy all of `bytes`.
    pub fn decode_exact<T: Codec>(bytes: Bytes) -> Result<T> {
        let mut reader = Self::new(bytes);
        let value = T::decode(&mut reader)?;
        reader.finish().map(|()| value)
    }

    /// Returns the number of bytes read so far.
    pub fn position(&self) -> usize {
        self.position
    }

    /// Fails if any bytes are unread.
    pub fn finish(self) -> Result<()> {
        ensure(self.remaining.is_empty(), || {
            let (n_trailing, offset) = (self.remaining.len(), self.position);
            format!("{n_trailing} trailing bytes after the last field, at offset {offset}")
        })
    }

    /// Fails unless at least `n_bytes` are unread.
    pub fn ensure_remaining(&self, n_bytes: usize) -> Result<()> {
        ensure(n_bytes <= self.remaining.len(), || {
            let (n_remaining, offset) = (self.remaining.len(), self.position);
            format!("expected {n_bytes} bytes at offset {offset}, but only {n_remaining} remain")
        })
    }

    /// Adds `n_bytes` to `position` if they are available. The caller must then remove them from
    /// `remaining`.
    fn advance_position(&mut self, n_bytes: usize) -> Result<()> {
        self.ensure_remaining(n_bytes)?;
        self.position += n_bytes;
        Ok(())
    }

    /// Returns the next `n_bytes` as a view of the input.
    pub fn read_bytes(&mut self, n_bytes: usize) -> Result<Bytes> {
        self.advance_position(n_bytes).map(|()| self.remaining.split_to(n_bytes))
    }

    /// Skips to the next multiple of `alignment`, and fails unless the skipped bytes are zeros.
    pub fn read_padding(&mut self, alignment: usize) -> Result<()> {
        let offset = self.position;
        let padding = self.read_bytes(offset.next_multiple_of(alignment) - offset)?;
        ensure(padding.iter().all(|&byte| byte == 0), || {
            format!("the padding at offset {offset} contains a nonzero byte")
        })
    }

    pub fn read_scalar<T: Pod>(&mut self) -> Result<T> {
        self.advance_position(size_of::<T>())?;
        let value = bytemuck::pod_read_unaligned(&self.remaining[..size_of::<T>()]);
        self.remaining.advance(size_of::<T>());
        Ok(value)
    }

    /// Reads a varint of at most 63 bits. Only the shortest encoding of a value is accepted.
    pub fn read_varint(&mut self) -> Result<usize> {
        let offset = self.position;
        let mut value = 0u64;
        for shift in (0..63).step_by(7) {
            let byte = self.read_scalar::<u8>()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                ensure(byte > 0 || shift == 0, || {
                    format!("the varint at offset {offset} ends in a redundant zero byte")
                })?;
                return usize::try_from(value).map_err(|_| {
                    Error::Corrupt(format!("the varint {value} at offset {offset} overflows usize"))
                });
            }
        }
        Err(Error::Corrupt(format!("the varint at offset {offset} is longer than 9 bytes")))
    }

    /// Reads a varint, and fails unless it is in `range`.
    pub fn read_varint_in(&mut self, range: impl RangeBounds<usize> + Debug) -> Result<usize> {
        let offset = self.position;
        let value = self.read_varint()?;
        ensure(range.contains(&value), || {
            format!("the count or index {value} at offset {offset} is outside the range {range:?}")
        })?;
        Ok(value)
    }

    /// Reads a varint, and returns the entry of `variants` at that index.
    ///
    /// A later release may append variants, so an unknown index is an
    /// [`Error::UnsupportedVersion`], in which `description` names the enum.
    pub fn read_enum<T: Copy>(&mut self, description: &str, variants: &[(T, &str)]) -> Result<T> {
        let index = self.read_varint()?;
        let variant = variants.get(index).map(|&(variant, _)| variant);
        variant.ok_or_else(|| Error::UnsupportedVersion(format!("{description} number {index}")))
    }

    pub fn read_string(&mut self) -> Result<String> {
        let offset = self.position;
        let n_bytes = self.read_varint()?;
        String::from_utf8(self.read_bytes(n_bytes)?.to_vec())
            .map_err(|_| Error::Corrupt(format!("the string at offset {offset} is not UTF-8")))
    }

    /// Reads a length, then calls `read_item` that many times. `read_item` must consume at least
    /// one byte, so that the size of the file bounds the length of the list.
    pub fn read_list<T>(
        &mut self,
        mut read_item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        const MIN_GROWTH: usize = 16;
        let len = self.read_varint_in(..self.remaining.len())?;
        let mut items = Vec::new();
        for n_read in 0..len {
            // The capacity doubles up to `len`, so a corrupt length allocates little and a valid
            // one leaves no excess capacity.
            if n_read == items.capacity() {
                items.reserve_exact(n_read.max(MIN_GROWTH).min(len - n_read));
            }
            items.push(read_item(self)?);
        }
        Ok(items)
    }

    /// Reads an array into a new allocation, so that it does not keep the file's buffer alive.
    pub fn read_owned_array<T: Pod + Send>(&mut self) -> Result<Array<T>> {
        Ok(self.read_array::<T>()?.to_vec().into())
    }

    /// Reads an array, as a view of the input if its address is aligned for `T`.
    pub fn read_array<T: Pod + Send>(&mut self) -> Result<Array<T>> {
        let n_bytes = self.read_varint()?.saturating_mul(size_of::<T>());
        self.read_padding(choose_alignment(n_bytes, size_of::<T>()))?;
        self.read_bytes(n_bytes).map(Array::from_bytes)
    }
}
