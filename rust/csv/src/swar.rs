//! Parses short numbers with SWAR (SIMD within a register): up to eight characters are read from
//! one `u64`, with no branch on the length of the number.

/// `0x0101..01`. Multiplying a byte by it repeats that byte in all eight positions.
const EACH_BYTE: u64 = u64::MAX / 255;
const POWERS_OF_TEN: [f64; 8] = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7];

/// Returns the index of the first `byte` in `text`, or 16 if there is none.
#[inline(always)]
pub fn find_byte(text: &[u8; 16], byte: u8) -> usize {
    let differences = u128::from_le_bytes(*text) ^ u128::from_le_bytes([byte; 16]);
    // In each half, the lowest bit that remains set is the top bit of the first zero byte.
    let [low, high] = [differences as u64, (differences >> 64) as u64]
        .map(|word| word.wrapping_sub(EACH_BYTE) & !word & (EACH_BYTE * 0x80));
    (if low == 0 { 64 + high.trailing_zeros() } else { low.trailing_zeros() }) as usize / 8
}

/// Parses the longest prefix of `text` that is an optional minus sign and at most eight characters:
/// digits and at most one `decimal` separator. Returns its value and its length in bytes, or `None`
/// if it has no digit. More digits may follow, so the caller must check that the field ends there.
#[inline(always)]
pub fn parse_short_number(text: &[u8; 16], decimal: u8) -> Option<(f64, usize)> {
    let start = usize::from(text[0] == b'-');
    let word = u64::from_le_bytes(*text[start..].first_chunk()?);
    let digits = word ^ (EACH_BYTE * u64::from(b'0'));
    // This sets the top bit of each byte that exceeds 9.
    let non_digits = (digits.wrapping_add(EACH_BYTE * 0x76) | digits) & (EACH_BYTE * 0x80);
    let n_integer_digits = non_digits.trailing_zeros() as usize / 8;
    let apply_sign = |magnitude: f64| f64::from_bits(magnitude.to_bits() | (start as u64) << 63);
    if n_integer_digits == 8 || text[start + n_integer_digits] != decimal {
        return (n_integer_digits > 0).then(|| {
            (apply_sign(combine_digits(digits, n_integer_digits)), start + n_integer_digits)
        });
    }
    let n_digits = (non_digits & (non_digits - 1)).trailing_zeros() as usize / 8 - 1;
    let integer_mask = (1 << (8 * n_integer_digits)) - 1;
    let significand = digits & integer_mask | digits >> 8 & !integer_mask;
    // The dividend and the divisor are exact in f64, so the quotient is correctly rounded.
    let compute_magnitude =
        || combine_digits(significand, n_digits) / POWERS_OF_TEN[(n_digits - n_integer_digits) % 8];
    (n_digits > 0).then(|| (apply_sign(compute_magnitude()), start + n_digits + 1))
}

/// Returns the integer whose decimal digits are the low `len` bytes of `digits`, the most
/// significant first. It pads them to eight with leading zeros, then combines groups of two, four
/// and eight.
#[inline(always)]
fn combine_digits(digits: u64, len: usize) -> f64 {
    let pairs = (digits << (8 * (8 - len))).wrapping_mul(10 << 8 | 1) >> 8 & 0x00ff_00ff_00ff_00ff;
    let quads = pairs.wrapping_mul(100 << 16 | 1) >> 16 & 0x0000_ffff_0000_ffff;
    f64::from((quads.wrapping_mul(10_000 << 32 | 1) >> 32) as u32)
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        cases: 20_000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(0),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn parse_short_number_matches_the_standard_library(text in "-?[0-9]{0,9}\\.?[0-9]{0,9}[-.,/:é\n][0-9.]{16}") {
        let actual = parse_short_number(text.as_bytes().first_chunk().unwrap(), b'.');
        let max_len = 8 + usize::from(text.starts_with('-'));
        let mut prefixes = (1..=max_len).rev().filter_map(|len| Some((text.get(..len)?.parse().ok()?, len)));
        let to_bits = |(number, len): (f64, usize)| (number.to_bits(), len);
        assert_eq!(actual.map(to_bits), prefixes.next().map(to_bits));
    }
}
