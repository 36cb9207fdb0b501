//! The map from one feature's value to an 8-bit *code*.
//!
//! A [`Quantizer`] takes the value to a 10-bit *level*, on a linear or a logarithmic scale. A
//! piecewise-linear function, which need not be monotonic, then takes the level to the code.

use ppcrs_core::Result;
use ppcrs_core::codec::{Codec, Reader, Writer, ensure};

pub const N_LEVELS: usize = 1 << 10;
pub const MAX_LEVEL: u16 = N_LEVELS as u16 - 1;

/// The offset is stored in multiples of this, after multiplication by the scale.
const OFFSET_UNIT: f32 = 1.0 / 256.0;
const MAX_FIXED_POINT_OFFSET: usize = 1 << 21;
/// The magnitude of a scale is from the reciprocal of this to this.
const MAX_SCALE: f32 = (1u64 << 60) as f32;
/// If a value is larger after scaling, its rounding to `f32` would be a noticeable part of a level.
const MAX_SCALED_OFFSET: f64 = 4096.0;
const MAX_PRESCALER_EXPONENT: usize = 1022;

/// Computes `(value - origin) * 2^exponent` in `f64`, for values that an `f32` cannot resolve.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Prescaler {
    origin: f64,
    exponent: i32,
}

/// Computes `(value - offset) * scale` in `f32`, clips it to the octaves that start at 1, and takes
/// the leading bits of the result's representation as the level.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantizer {
    prescaler: Option<Prescaler>,
    /// A bfloat16, which is an `f32` whose lower half is zero.
    scale: f32,
    /// `offset * scale / OFFSET_UNIT`, which is the stored form of `offset`.
    fixed_point_offset: i32,
    offset: f32,
    /// With 0 there is one octave, so the levels are evenly spaced.
    log2_octaves: u32,
}

impl Quantizer {
    pub const MAX_LOG2_OCTAVES: u32 = 4;
    /// Maps 0 to level 0, and 1 to level 512.
    pub const INDICATOR: Self = Self::new(None, 0.5, -256, 0);

    const fn new(
        prescaler: Option<Prescaler>,
        scale: f32,
        fixed_point_offset: i32,
        log2_octaves: u32,
    ) -> Self {
        let offset = fixed_point_offset as f32 * OFFSET_UNIT / scale;
        Self { prescaler, scale, fixed_point_offset, offset, log2_octaves }
    }

    /// Returns the quantizer whose levels increase from `start` to `end`, and are densest at
    /// `start`. A few levels remain at each end, so that values outside the range are distinct from
    /// those inside. `start` may be the larger value, but must not equal `end`.
    pub fn from_range(start: f64, end: f64, log2_octaves: u32) -> Self {
        let (first, last) = (33.0 / 32.0, f64::from(1 << (1 << log2_octaves)) * 63.0 / 64.0);
        let width = (end - start).clamp(f64::MIN, f64::MAX);
        let scale = (last - first) / width;
        let has_valid_scale = is_valid_scale(scale as f32);
        let max_exponent = MAX_PRESCALER_EXPONENT as f64;
        let exponent = match has_valid_scale {
            true => 0,
            false => -width.abs().log2().clamp(-max_exponent, max_exponent) as i32,
        };
        let needs_prescaler = !has_valid_scale || (start * scale).abs() > MAX_SCALED_OFFSET;
        let prescaler = needs_prescaler.then_some(Prescaler { origin: start, exponent });
        let scale = ((last - first) / (width * compute_power_of_two(exponent))) as f32;
        let scale = f32::from_bits(scale.clamp(-MAX_SCALE, MAX_SCALE).to_bits() & 0xffff_0000);
        let scaled_start = if needs_prescaler { 0.0 } else { start * f64::from(scale) };
        let fixed_point_offset = ((scaled_start - first) / f64::from(OFFSET_UNIT)).round() as i32;
        Self::new(prescaler, scale, fixed_point_offset, log2_octaves)
    }

    /// Returns the level of each of `values`, none of which may be NaN.
    #[inline(always)]
    pub fn compute_levels<const N: usize>(&self, mut values: [f64; N]) -> [u32; N] {
        const ONE_BITS: u32 = 1f32.to_bits();
        if let Some(Prescaler { origin, exponent }) = self.prescaler {
            for value in &mut values {
                *value = (*value - origin) * compute_power_of_two(exponent);
            }
        }
        let shift = 13 + self.log2_octaves;
        let max_bits = ONE_BITS + (u32::from(MAX_LEVEL) << shift);
        let mut levels = [0; N];
        for (level, value) in levels.iter_mut().zip(values) {
            // As signed integers, negative floats are below 1 and positive ones are in order.
            let bits = ((value as f32 - self.offset) * self.scale).to_bits() as i32;
            *level = (bits.max(ONE_BITS as i32).min(max_bits as i32) as u32 - ONE_BITS) >> shift;
        }
        levels
    }

    pub fn compute_level(&self, value: f64) -> u16 {
        self.compute_levels([value])[0] as u16
    }
}

fn is_valid_scale(scale: f32) -> bool {
    (1.0 / MAX_SCALE..=MAX_SCALE).contains(&scale.abs())
}

#[inline(always)]
fn compute_power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

/// A vertex of a piecewise-linear function: a level in the upper 10 bits, and a code in the lower 6.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Knot(u16);

impl Knot {
    /// Rounds `code` to the nearest that a knot can have: 2, 6, ..., 254.
    #[inline(always)]
    pub fn new(level: u16, code: f32) -> Self {
        Self(level << 6 | ((code / 4.0) as u16).min(63))
    }

    pub fn level(self) -> u16 {
        self.0 >> 6
    }

    #[inline(always)]
    pub fn code(self) -> u8 {
        (self.0 & 63) as u8 * 4 + 2
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct FeatureMap {
    pub quantizer: Quantizer,
    /// They are in strictly increasing order of level. The code is constant beyond the first and
    /// the last. Without knots, it is a quarter of the level.
    pub knots: Vec<Knot>,
}

impl FeatureMap {
    pub const INDICATOR: Self = Self { quantizer: Quantizer::INDICATOR, knots: Vec::new() };
    pub const MAX_KNOTS: usize = 32;

    /// Returns the code of each level.
    pub fn build_lookup_table(&self) -> Box<[u8; N_LEVELS]> {
        let mut codes = Box::new(std::array::from_fn(|level| (level / 4) as u8));
        if let (Some(first), Some(last)) = (self.knots.first(), self.knots.last()) {
            codes.fill(first.code());
            codes[last.level().into()..].fill(last.code());
        }
        for &[left, right] in self.knots.array_windows() {
            let (start, end) = (usize::from(left.level()), usize::from(right.level()));
            for level in start..end {
                let weighted_sum = usize::from(left.code()) * (end - level)
                    + usize::from(right.code()) * (level - start);
                codes[level] = ((weighted_sum + (end - start) / 2) / (end - start)) as u8;
            }
        }
        codes
    }
}

impl Codec for FeatureMap {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        let Quantizer { prescaler, scale, fixed_point_offset, log2_octaves, .. } = self.quantizer;
        let flags = usize::from(prescaler.is_some()) << 3 | log2_octaves as usize;
        writer.write_varint(self.knots.len() << 4 | flags);
        if let Some(Prescaler { origin, exponent }) = prescaler {
            writer.write_scalar(origin);
            write_signed(writer, exponent);
        }
        writer.write_scalar((scale.to_bits() >> 16) as u16);
        write_signed(writer, fixed_point_offset);
        self.knots.iter().for_each(|knot| writer.write_scalar(knot.0));
        Ok(())
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let header = reader.read_varint_in(..(Self::MAX_KNOTS + 1) << 4)?;
        let log2_octaves = header as u32 & 7;
        ensure(log2_octaves <= Quantizer::MAX_LOG2_OCTAVES, || {
            format!("a feature map has 2^{log2_octaves} octaves, expected at most 16")
        })?;
        let mut prescaler = None;
        if header & 8 != 0 {
            let origin: f64 = reader.read_scalar()?;
            ensure(origin.is_finite(), || format!("a feature map has the origin {origin}"))?;
            let exponent = read_signed(reader, MAX_PRESCALER_EXPONENT)?;
            prescaler = Some(Prescaler { origin, exponent });
        }
        let scale = f32::from_bits(u32::from(reader.read_scalar::<u16>()?) << 16);
        ensure(is_valid_scale(scale), || {
            format!("a feature map has the scale {scale:e}, expected a magnitude of 2^-60 to 2^60")
        })?;
        let fixed_point_offset = read_signed(reader, MAX_FIXED_POINT_OFFSET)?;
        let knots: Vec<_> =
            (0..header >> 4).map(|_| reader.read_scalar().map(Knot)).collect::<Result<_>>()?;
        ensure(knots.is_sorted_by(|left, right| left.level() < right.level()), || {
            "the levels of a feature map's knots are not strictly increasing".into()
        })?;
        let quantizer = Quantizer::new(prescaler, scale, fixed_point_offset, log2_octaves);
        Ok(Self { quantizer, knots })
    }
}

/// Writes the zigzag encoding of `value` as a varint: 0, -1, 1, -2 are written as 0, 1, 2, 3.
fn write_signed(writer: &mut Writer, value: i32) {
    writer.write_varint((value << 1 ^ value >> 31) as usize);
}

fn read_signed(reader: &mut Reader, max_magnitude: usize) -> Result<i32> {
    let zigzag = reader.read_varint_in(..=2 * max_magnitude)? as i32;
    Ok(zigzag >> 1 ^ -(zigzag & 1))
}
