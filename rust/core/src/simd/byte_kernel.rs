//! The dot product of bytes, with the best instruction of each processor.
//!
//! A *quad* is four bytes in one `i32` lane. A kernel multiplies unsigned quads by signed ones.

use fearless_simd::{i16x32, i32x16, prelude::*, u16x32};

use super::get_selected_level;

/// The instruction with which a [`ByteKernel`] multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteInstruction {
    /// Portable: it widens the bytes to 16 bits first.
    Widening,
    /// AVX2's `vpmaddubsw`. Its sums have 16 bits, so the caller must limit their magnitude.
    Maddubs,
    /// The 256-bit `vpdpbusd` of AVX-VNNI.
    Vnni256,
    /// The 512-bit `vpdpbusd` of AVX-512.
    Vnni512,
    /// ARM's `sdot`, which multiplies two signed operands.
    Sdot,
}

/// Four signed bytes in the format of a [`ByteInstruction`]:
///
/// ```text
/// Widening   [ i16: b0 b2,      i16: b1 b3 ]
/// others     [ i8: b0 b1 b2 b3, unused     ]
/// ```
pub type SignedQuad = [i32; 2];

impl ByteInstruction {
    /// Returns the instruction that [`dispatch_bytes!`] uses.
    pub fn get() -> Self {
        crate::dispatch_bytes!(kernel => kernel.instruction)
    }

    /// The amount that [`ByteKernel::add_products`] subtracts from each unsigned byte.
    #[inline(always)]
    pub fn unsigned_shift(self) -> i32 {
        if self == Self::Sdot { 128 } else { 0 }
    }

    #[inline(always)]
    pub fn pack_quad(self, bytes: [i8; 4]) -> SignedQuad {
        let pack_pair = |low: i8, high: i8| i32::from(low) & 0xffff | i32::from(high) << 16;
        match self {
            Self::Widening => [pack_pair(bytes[0], bytes[2]), pack_pair(bytes[1], bytes[3])],
            _ => [bytemuck::cast(bytes), 0],
        }
    }
}

/// A SIMD level with a byte instruction that the processor supports. [`dispatch_bytes!`] provides
/// one whose `instruction` is a compile-time constant, so a branch on it costs nothing.
#[derive(Clone, Copy)]
pub struct ByteKernel<S: Simd> {
    pub simd: S,
    instruction: ByteInstruction,
}

/// Evaluates `$body` with `$kernel` bound to the [`ByteKernel`] of the level in use.
#[macro_export]
macro_rules! dispatch_bytes {
    ($kernel:ident => $body:expr) => {
        match $crate::simd::DotExtension::get() {
            Some(extension) => extension.vectorize(
                #[inline(always)]
                |$kernel| $body,
            ),
            None => $crate::simd::dispatch!($crate::simd::get_level(), simd => {
                let $kernel = $crate::simd::ByteKernel::new(simd);
                $body
            }),
        }
    };
}

impl<S: Simd> ByteKernel<S> {
    /// Returns the best kernel that needs no [`DotExtension`].
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        let instruction = cfg_select! {
            target_arch = "x86_64" => {
                match simd.level() {
                    fearless_simd::Level::Avx512(_) => ByteInstruction::Vnni512,
                    fearless_simd::Level::Avx2(_) => ByteInstruction::Maddubs,
                    _ => ByteInstruction::Widening,
                }
            }
            _ => ByteInstruction::Widening,
        };
        Self { simd, instruction }
    }

    #[inline(always)]
    pub fn instruction(self) -> ByteInstruction {
        self.instruction
    }

    /// Returns the portable kernel, which accepts any operands, at the same SIMD level.
    #[inline(always)]
    pub fn to_widening(self) -> Self {
        Self { instruction: ByteInstruction::Widening, ..self }
    }

    /// Copies each word of `quad` to every lane of a vector.
    #[inline(always)]
    pub fn broadcast(self, [low, high]: SignedQuad) -> [i32x16<S>; 2] {
        [i32x16::splat(self.simd, low), i32x16::splat(self.simd, high)]
    }

    /// Returns `sums` plus, in each lane, the dot product of `unsigned` and `signed`, which holds a
    /// [`SignedQuad`]. See also [`ByteInstruction::unsigned_shift`].
    ///
    /// With [`ByteInstruction::Maddubs`], a lane of `sums` is two `i16`: one for the first two
    /// bytes, and one for the last two. The products of two bytes must sum to an `i16`. Additions
    /// wrap, so only the total must be in range when it is passed to [`Self::widen_sums`].
    #[inline(always)]
    pub fn add_products(
        self,
        sums: i32x16<S>,
        unsigned: i32x16<S>,
        signed: [i32x16<S>; 2],
    ) -> i32x16<S> {
        #[cfg(target_arch = "x86_64")]
        use std::arch::x86_64::*;
        let operands = [sums, unsigned, signed[0]];
        /// Applies an intrinsic to each of the `$count` native vectors of `operands`.
        macro_rules! map_vectors {
            ([$vector:ty; $count:literal], |$sums:ident, $unsigned:ident, $signed:ident| $op:expr) => {{
                let to_raw = |index: usize| {
                    bytemuck::cast::<[i32; 16], [$vector; $count]>(operands[index].into())
                };
                let (mut sums, unsigned, signed) = (to_raw(0), to_raw(1), to_raw(2));
                for index in 0..$count {
                    let ($sums, $unsigned, $signed) = (sums[index], unsigned[index], signed[index]);
                    // SAFETY: `instruction` is private, and is set only from the token of a level
                    // or from a `DotExtension`, which prove that the processor supports it.
                    sums[index] = unsafe { $op };
                }
                i32x16::from_slice(self.simd, &bytemuck::cast::<_, [i32; 16]>(sums))
            }};
        }
        match self.instruction {
            #[cfg(target_arch = "x86_64")]
            ByteInstruction::Vnni512 => map_vectors!([__m512i; 1], |sums, unsigned, signed| {
                _mm512_dpbusd_epi32(sums, unsigned, signed)
            }),
            #[cfg(target_arch = "x86_64")]
            ByteInstruction::Vnni256 => map_vectors!([__m256i; 2], |sums, unsigned, signed| {
                _mm256_dpbusd_avx_epi32(sums, unsigned, signed)
            }),
            #[cfg(target_arch = "x86_64")]
            ByteInstruction::Maddubs => map_vectors!([__m256i; 2], |sums, unsigned, signed| {
                _mm256_add_epi16(sums, _mm256_maddubs_epi16(unsigned, signed))
            }),
            #[cfg(target_arch = "aarch64")]
            ByteInstruction::Sdot => {
                map_vectors!([std::arch::aarch64::int32x4_t; 4], |sums, unsigned, signed| {
                    add_shifted_sdot(sums, unsigned, signed)
                })
            }
            _ => {
                let pairs: u16x32<S> = operands[1].bitcast();
                let (even, odd): (i16x32<S>, i16x32<S>) =
                    ((pairs & 0xff).bitcast(), (pairs >> 8).bitcast());
                let [low, high]: [i16x32<S>; 2] = [signed[0].bitcast(), signed[1].bitcast()];
                sums + even.pairwise_dot_product(low) + odd.pairwise_dot_product(high)
            }
        }
    }

    /// Returns `factor` times the sum of the two `i16` in each lane of `sums`.
    #[inline(always)]
    pub fn widen_sums(self, sums: i32x16<S>, factor: i16) -> i32x16<S> {
        sums.bitcast::<i16x32<S>>().pairwise_dot_product(i16x32::splat(self.simd, factor))
    }
}

/// Returns `sums` plus the dot products of the bytes `unsigned - 128` and `signed`.
#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "neon,dotprod")]
#[inline]
fn add_shifted_sdot(
    mut sums: std::arch::aarch64::int32x4_t,
    unsigned: std::arch::aarch64::int32x4_t,
    signed: std::arch::aarch64::int32x4_t,
) -> std::arch::aarch64::int32x4_t {
    use std::arch::aarch64::{vdupq_n_s32, veorq_s32};
    let shifted = veorq_s32(unsigned, vdupq_n_s32(i32::from_le_bytes([0x80; 4])));
    // SAFETY: this function enables `dotprod`, and the instruction writes only `sums`.
    unsafe {
        std::arch::asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums,
            in(vreg) shifted,
            in(vreg) signed,
            options(pure, nomem, nostack, preserves_flags)
        );
    }
    sums
}

/// The token of the level that a [`DotExtension`] extends.
type BaseToken = cfg_select! {
    target_arch = "x86_64" => fearless_simd::Avx2,
    target_arch = "aarch64" => fearless_simd::Neon,
    _ => fearless_simd::Fallback,
};

/// Proof that the processor has a byte dot product beyond its SIMD level: AVX-VNNI beside AVX2, or
/// `sdot` beside NEON.
#[derive(Clone, Copy, Debug)]
pub struct DotExtension(BaseToken);

impl DotExtension {
    pub(super) fn detect() -> Option<Self> {
        let _level = fearless_simd::Level::new();
        let token = cfg_select! {
            target_arch = "x86_64" => {
                _level.as_avx2().filter(|_| is_x86_feature_detected!("avxvnni"))
            }
            target_arch = "aarch64" => {
                _level.as_neon().filter(|_| std::arch::is_aarch64_feature_detected!("dotprod"))
            }
            _ => None,
        };
        token.map(Self)
    }

    /// Returns the extension of the level in use.
    #[inline]
    pub fn get() -> Option<Self> {
        get_selected_level()?.extension
    }

    /// Calls `body`, which must be inlined, in a function that is compiled for the extension.
    #[inline]
    pub fn vectorize<R>(self, body: impl FnOnce(ByteKernel<BaseToken>) -> R) -> R {
        #[cfg_attr(
            target_arch = "x86_64",
            target_feature(
                enable = "avxvnni,avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,fxsr,lzcnt,movbe,popcnt,xsave"
            )
        )]
        #[cfg_attr(target_arch = "aarch64", target_feature(enable = "neon,dotprod"))]
        unsafe fn call_body<R>(
            simd: BaseToken,
            body: impl FnOnce(ByteKernel<BaseToken>) -> R,
        ) -> R {
            let instruction = match cfg!(target_arch = "aarch64") {
                true => ByteInstruction::Sdot,
                false => ByteInstruction::Vnni256,
            };
            body(ByteKernel { simd, instruction })
        }
        // SAFETY: `detect` found the extension, and the token proves the other features.
        unsafe { call_body(self.0, body) }
    }
}
