//! Maps levels to codes, the 8-bit coordinates in which distances are measured.

use ppcrs_core::codec::{Codec, Reader, Writer, ensure};
use ppcrs_core::memory::Array;
use ppcrs_core::{MAX_FEATURES, Packing, Result};

/// The largest number of levels for which a level fits in a nibble.
pub const MAX_NIBBLE_LEVELS: usize = 16;

/// Gives each level of each feature a *code* from 0 to 255, which increases with the level.
///
/// A distance is a sum of absolute differences between codes. A code represents the real value
/// `origin + unit * code`.
#[derive(Clone, Debug)]
pub struct LevelCodes {
    n_features: usize,
    n_levels: usize,
    /// Indexed by `feature * n_levels + level`. It is empty if every code equals its level.
    codes: Array<u8>,
    origin: f64,
    unit: f64,
}

impl LevelCodes {
    /// Creates evenly spaced levels: every code equals its level.
    pub fn identity(n_features: usize, n_levels: usize, origin: f64, unit: f64) -> Self {
        Self { n_features, n_levels, codes: Vec::new().into(), origin, unit }
    }

    /// Creates unevenly spaced levels from `codes`, which has `n_levels` elements for each feature.
    pub(super) fn from_codes(codes: Vec<u8>, n_levels: usize, unit: f64) -> Self {
        let n_features = codes.len() / n_levels;
        Self { n_features, n_levels, codes: codes.into(), origin: 0.0, unit }
    }

    pub fn n_features(&self) -> usize {
        self.n_features
    }

    /// Returns the number of levels. The levels of the training rows are less than it, but the
    /// precomputed levels of a query need not be.
    pub fn n_levels(&self) -> usize {
        self.n_levels
    }

    /// Returns the real distance between consecutive codes.
    pub fn unit(&self) -> f64 {
        self.unit
    }

    /// Returns whether every code equals its level.
    pub fn is_identity(&self) -> bool {
        self.codes.is_empty()
    }

    /// Returns the narrowest packing for a row of levels.
    pub fn level_packing(&self) -> Packing {
        Packing::from_max_value((self.n_levels - 1) as u8)
    }

    /// Returns the packing for a row of codes.
    pub fn code_packing(&self) -> Packing {
        if self.is_identity() { self.level_packing() } else { Packing::Bytes }
    }

    #[inline]
    pub fn get_code(&self, feature: usize, level: u8) -> u8 {
        if self.is_identity() {
            level
        } else {
            self.codes[feature * self.n_levels + usize::from(level)]
        }
    }

    /// Replaces each level in `rows`, a row-major matrix with `n_features` columns, with its code.
    pub fn convert_levels_to_codes(&self, rows: &mut [u8]) {
        if self.is_identity() {
            return;
        }
        let codes_by_feature = self.codes.chunks_exact(self.n_levels);
        for row in rows.chunks_exact_mut(self.n_features) {
            for (value, codes) in row.iter_mut().zip(codes_by_feature.clone()) {
                *value = codes[usize::from(*value)];
            }
        }
    }

    /// Returns the real value that `code` represents.
    pub fn get_value(&self, code: u8) -> f64 {
        self.origin + self.unit * f64::from(code)
    }
}

impl Codec for LevelCodes {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        writer.write_varint(self.n_features);
        writer.write_varint(self.n_levels);
        writer.write_scalar(self.origin);
        writer.write_scalar(self.unit);
        writer.write_array(&self.codes);
        Ok(())
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let n_features = reader.read_varint_in(1..=MAX_FEATURES)?;
        let n_levels = reader.read_varint_in(2..=256)?;
        let (origin, unit) = (reader.read_scalar()?, reader.read_scalar()?);
        let codes: Array<u8> = reader.read_array()?;
        if !codes.is_empty() {
            ensure(n_levels <= MAX_NIBBLE_LEVELS, || {
                format!("level codes require at most {MAX_NIBBLE_LEVELS} levels, not {n_levels}")
            })?;
            let (actual, expected) = (codes.len(), n_features * n_levels);
            ensure(actual == expected, || {
                format!("the quantizer has {actual} level codes, expected {expected}")
            })?;
        }
        Ok(Self { n_features, n_levels, codes, origin, unit })
    }
}
