//! The prototypes, and the sum of their radial basis function (RBF) kernels for each class.
//!
//! The kernel weight of a prototype is about `2^(-gamma * (squared_distance + penalty))`, relative
//! to the largest. It is computed in integers, so it is identical on every machine.

use std::sync::OnceLock;

use ppcrs_core::codec::{Reader, Writer, ensure};
use ppcrs_core::simd::{Simd, i32x16, prelude::*};
use ppcrs_core::{I32Lanes, PrototypeScorer, Result, TILE_ROWS};

use super::{PackedValues, read_bits};

/// `2^-x` on [0, 1] is about `1 - x * (LINEAR_TERM - x * QUADRATIC_TERM)`, to within 0.4%. The terms
/// have 15 fractional bits, and the result is exact at both ends.
const LINEAR_TERM: i32 = 21_944;
const QUADRATIC_TERM: i32 = LINEAR_TERM - (1 << 14);

#[derive(Clone, Debug)]
pub struct Prototypes {
    /// The number of prototypes of each class id, at least 1. Prototypes are sorted by class id.
    counts_per_class: Vec<usize>,
    n_outputs: usize,
    /// The coordinates, with a row for each prototype.
    levels: PackedValues,
    /// The distance between the codes of consecutive levels, which are centered on code 127.5.
    level_step: u8,
    /// It has [`Self::GAMMA_SHIFT`] fractional bits.
    gamma: i32,
    /// The penalty of each prototype, in multiples of `penalty_unit`.
    penalties: Vec<u8>,
    penalty_unit: u32,
    /// It is built on first use.
    scorer: OnceLock<PrototypeScorer>,
}

impl Prototypes {
    pub const MAX_COUNT: usize = 1 << 20;
    pub const GAMMA_SHIFT: u32 = 26;
    /// With a larger unit, the difference of two scores could overflow an `i32`.
    pub const MAX_PENALTY_UNIT: u32 = 1 << 21;

    /// Checks that the parts are consistent. `levels` has `n_outputs` values for each prototype,
    /// and `penalties` has one.
    pub fn new(
        counts_per_class: Vec<usize>,
        n_outputs: usize,
        (levels, level_step): (PackedValues, u8),
        gamma: i32,
        (penalties, penalty_unit): (Vec<u8>, u32),
    ) -> Result<Self> {
        let (n_prototypes, max_outputs) = (penalties.len(), PrototypeScorer::MAX_FEATURES);
        let total_count: usize = counts_per_class.iter().sum();
        ensure(total_count == n_prototypes, || {
            format!("the classes have {total_count} prototypes, expected {n_prototypes}")
        })?;
        ensure(n_outputs <= max_outputs, || {
            format!("a prototype has {n_outputs} values, expected at most {max_outputs}")
        })?;
        let max_step = 255 / ((1 << levels.bits()) - 1);
        ensure((1..=max_step).contains(&u32::from(level_step)), || {
            format!("the level step is {level_step}, expected 1 to {max_step}")
        })?;
        ensure(gamma > 0, || format!("gamma must be positive, not {gamma}"))?;
        ensure(penalty_unit <= Self::MAX_PENALTY_UNIT, || {
            format!("the penalty unit is {penalty_unit}, expected at most 2^21")
        })?;
        let scorer = OnceLock::new();
        Ok(Self {
            counts_per_class,
            n_outputs,
            levels,
            level_step,
            gamma,
            penalties,
            penalty_unit,
            scorer,
        })
    }

    /// Returns untrained prototypes, which take as many bytes as trained ones of the same shape.
    pub fn from_shape(n_classes: usize, count: usize, n_outputs: usize, bits: u32) -> Result<Self> {
        ensure((n_classes..=Self::MAX_COUNT).contains(&count), || {
            format!("there are {count} prototypes, expected {n_classes} to 2^20")
        })?;
        let mut counts_per_class = vec![1; n_classes];
        counts_per_class[0] += count - n_classes;
        let levels = PackedValues::from_zeros(count * n_outputs, bits)?;
        Self::new(counts_per_class, n_outputs, (levels, 1), 1, (vec![0; count], 0))
    }

    #[expect(clippy::len_without_is_empty, reason = "there is always a prototype")]
    pub fn len(&self) -> usize {
        self.penalties.len()
    }

    pub fn n_classes(&self) -> usize {
        self.counts_per_class.len()
    }

    pub fn n_outputs(&self) -> usize {
        self.n_outputs
    }

    pub fn bits(&self) -> u32 {
        self.levels.bits()
    }

    /// Returns the code of level 0.
    pub fn compute_first_code(bits: u32, level_step: u8) -> u32 {
        (255 - u32::from(level_step) * ((1 << bits) - 1)) / 2
    }

    fn build_scorer(&self) -> PrototypeScorer {
        let first_code = Self::compute_first_code(self.bits(), self.level_step);
        let to_code = |level| (first_code + level * u32::from(self.level_step)) as u8;
        let codes: Vec<_> = self.levels.iter().map(to_code).collect();
        let get_penalty = |index| (u32::from(self.penalties[index]) * self.penalty_unit) as i32;
        PrototypeScorer::from_codes(&codes, self.n_outputs, self.level_step, get_penalty)
    }

    /// Sets the first `N_LANES` lanes of `class_masses` to one plus the sum of each class's kernel
    /// weights at `codes`. `N_LANES` is 1 or [`TILE_ROWS`], and `scores` is scratch space.
    #[inline(always)]
    pub(super) fn compute_masses<S: Simd, const N_LANES: usize>(
        &self,
        simd: S,
        codes: &[I32Lanes],
        scores: &mut Vec<I32Lanes>,
        class_masses: &mut Vec<I32Lanes>,
    ) {
        let scorer = self.scorer.get_or_init(|| self.build_scorer());
        class_masses.resize(self.n_classes(), I32Lanes::default());
        let classes = self.counts_per_class.iter().zip(class_masses);
        if N_LANES == 1 {
            let kernel = Kernel::new(self, scorer.multiply_single(codes, scores).load(simd));
            for lanes in &mut *scores {
                kernel.compute_weights(simd, lanes).store_slice(&mut lanes.0);
            }
            let mut remaining: &[i32] = bytemuck::cast_slice(scores);
            for (&count, mass) in classes {
                let weights = remaining.split_off(..count).unwrap_or_default();
                mass.0[0] = 1 + weights.iter().sum::<i32>();
            }
            return;
        }
        let kernel = Kernel::new(self, scorer.multiply_tile(codes, scores).load(simd));
        let mut remaining = &scores[..];
        for (&count, mass) in classes {
            let mut sum = i32x16::splat(simd, 1);
            for lanes in remaining.split_off(..count).unwrap_or_default() {
                sum += kernel.compute_weights(simd, lanes);
            }
            sum.store_slice(&mut mass.0[..TILE_ROWS]);
        }
    }

    pub(super) fn encode(&self, writer: &mut Writer) {
        let n_extra = self.len() - self.n_classes();
        writer.write_varint(n_extra);
        writer.write_scalar([self.bits() as u8, self.level_step]);
        writer.write_scalar(self.gamma);
        writer.write_scalar(self.penalty_unit);
        let extra_counts: Vec<_> =
            self.counts_per_class.iter().map(|&count| count as u32 - 1).collect();
        PackedValues::new(&extra_counts, n_extra.bit_width()).unwrap().encode(writer);
        writer.write_bytes(&self.penalties);
        self.levels.encode(writer);
    }

    pub(super) fn decode(reader: &mut Reader, n_classes: usize, n_outputs: usize) -> Result<Self> {
        let n_extra = reader.read_varint_in(..(Self::MAX_COUNT + 1).saturating_sub(n_classes))?;
        let (bits, level_step) = (read_bits(reader)?, reader.read_scalar()?);
        let (gamma, penalty_unit) = (reader.read_scalar()?, reader.read_scalar()?);
        let extra_counts = PackedValues::decode(reader, n_classes, n_extra.bit_width())?;
        let penalties = reader.read_bytes(n_classes + n_extra)?.to_vec();
        let levels = PackedValues::decode(reader, penalties.len() * n_outputs, bits)?;
        let counts_per_class = extra_counts.iter().map(|count| count as usize + 1).collect();
        Self::new(
            counts_per_class,
            n_outputs,
            (levels, level_step),
            gamma,
            (penalties, penalty_unit),
        )
    }
}

/// Converts the scores of one tile to kernel weights.
struct Kernel<S: Simd> {
    max_score: i32x16<S>,
    gamma: i32,
    /// The exponent of the best score. It keeps the sum of all weights from exceeding 2^30.
    min_exponent: i32,
    /// The largest difference from `max_score` whose exponent fits an `i32`.
    max_difference: i32,
}

impl<S: Simd> Kernel<S> {
    #[inline(always)]
    fn new(prototypes: &Prototypes, max_score: i32x16<S>) -> Self {
        let min_exponent = ((prototypes.len() - 1).bit_width() << Prototypes::GAMMA_SHIFT) as i32;
        let max_difference = (i32::MAX - min_exponent) / prototypes.gamma;
        Self { max_score, gamma: prototypes.gamma, min_exponent, max_difference }
    }

    /// Returns about `2^(30 - exponent)`, where the exponent grows linearly as the score falls.
    #[inline(always)]
    fn compute_weights(&self, simd: S, scores: &I32Lanes) -> i32x16<S> {
        let difference = self.max_score - scores.load(simd);
        let clipped = difference.min(i32x16::splat(simd, self.max_difference));
        let exponent = clipped * self.gamma + self.min_exponent;
        let fraction = (exponent >> (Prototypes::GAMMA_SHIFT - 15)) & 0x7fff;
        let slope = i32x16::splat(simd, LINEAR_TERM) - ((fraction * QUADRATIC_TERM) >> 15);
        (i32x16::splat(simd, 1 << 30) - fraction * slope) >> (exponent >> Prototypes::GAMMA_SHIFT)
    }
}
