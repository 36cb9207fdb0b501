//! Unsigned integers of a fixed bit width, packed without padding, least significant bit first.

use ppcrs_core::codec::{Reader, Writer};
use ppcrs_core::{Result, memory};

#[derive(Clone, Debug)]
pub struct PackedValues {
    bytes: Vec<u8>,
    len: usize,
    /// The width of a value, from 0 to 24.
    bits: u32,
}

impl PackedValues {
    /// Returns `len` zeros.
    pub fn from_zeros(len: usize, bits: u32) -> Result<Self> {
        Ok(Self { bytes: memory::try_zeroed_vec(count_bytes(len, bits))?, len, bits })
    }

    /// Packs `values`, each of which must be below `2^bits`.
    pub fn new(values: &[u32], bits: u32) -> Result<Self> {
        let mut packed = Self::from_zeros(values.len(), bits)?;
        for (index, value) in values.iter().enumerate() {
            let position = index * bits as usize;
            let shifted = (value << (position % 8)).to_le_bytes();
            packed.bytes[position / 8..]
                .iter_mut()
                .zip(shifted)
                .for_each(|(out, byte)| *out |= byte);
        }
        Ok(packed)
    }

    pub fn bits(&self) -> u32 {
        self.bits
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        (0..self.len).map(|index| {
            let position = index * self.bits as usize;
            let bytes = self.bytes[position / 8..].iter().take(4);
            let word = bytes.rfold(0, |word, &byte| word << 8 | u32::from(byte));
            word >> (position % 8) & ((1 << self.bits) - 1)
        })
    }

    /// Writes the values, but not their number or width.
    pub fn encode(&self, writer: &mut Writer) {
        writer.write_bytes(&self.bytes);
    }

    pub fn decode(reader: &mut Reader, len: usize, bits: u32) -> Result<Self> {
        Ok(Self {
            bytes: memory::try_to_vec(&reader.read_bytes(count_bytes(len, bits))?)?,
            len,
            bits,
        })
    }
}

fn count_bytes(len: usize, bits: u32) -> usize {
    len.saturating_mul(bits as usize).div_ceil(8)
}
