//! Parses durations and times of day, as microseconds.

use jiff::{Span, SpanRelativeTo};

pub(crate) const MICROS_PER_SECOND: i64 = 1_000_000;
const MICROS_PER_HOUR: i64 = 3600 * MICROS_PER_SECOND;

/// Splits `text` after its leading ASCII digits.
#[inline(always)]
pub(crate) fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// Returns the value of the ASCII `digits`, or `None` unless there are one to nine of them.
#[inline(always)]
pub(crate) fn parse_digits(digits: &[u8]) -> Option<i64> {
    let compute_value = || digits.iter().fold(0, |sum, digit| 10 * sum + i64::from(digit - b'0'));
    (1..=9).contains(&digits.len()).then(compute_value)
}

/// Parses `:00` to `:59`, and returns its value and the remaining text.
#[inline(always)]
fn parse_sexagesimal(text: &[u8]) -> Option<(i64, &[u8])> {
    let (digits, rest) = split_digits(text.strip_prefix(b":")?);
    Some((parse_digits(digits).filter(|&value| value < 60 && digits.len() == 2)?, rest))
}

/// Parses `H:MM[:SS[.fraction]] [AM|PM]`, and returns its microseconds and the remaining text.
/// The hours may exceed 23, unlike those of `%H`.
#[inline(always)]
pub(crate) fn parse_clock(text: &[u8]) -> Option<(i64, &[u8])> {
    let (digits, rest) = split_digits(text);
    let mut hours = parse_digits(digits)?;
    let (minutes, mut rest) = parse_sexagesimal(rest)?;
    let mut micros = 60 * minutes * MICROS_PER_SECOND;
    if let Some((seconds, after_seconds)) = parse_sexagesimal(rest) {
        (micros, rest) = (micros + seconds * MICROS_PER_SECOND, after_seconds);
        if let [b'.' | b',', fraction @ ..] = rest {
            let digits;
            (digits, rest) = split_digits(fraction);
            let digits = &digits[..digits.len().min(6)];
            micros += parse_digits(digits)? * 10_i64.pow(6 - digits.len() as u32);
        }
    }
    // Recent locale data puts a narrow no-break space before AM and PM.
    rest = rest.strip_prefix("\u{202f}".as_bytes()).unwrap_or(rest).trim_ascii_start();
    if let [meridiem @ (b'a' | b'A' | b'p' | b'P'), after_meridiem @ ..] = rest
        && let [b'm' | b'M', after @ ..] | [b'.', b'm' | b'M', b'.', after @ ..] = after_meridiem
    {
        if !(1..=12).contains(&hours) {
            return None;
        }
        hours = hours % 12 + if meridiem.eq_ignore_ascii_case(&b'p') { 12 } else { 0 };
        rest = after.trim_ascii_start();
    }
    Some((hours * MICROS_PER_HOUR + micros, rest))
}

/// Parses a clock time, the text of a Python or pandas timedelta, ISO 8601 (`PT90M`) or numbers
/// with units (`1h 30m`). Months and years have no fixed length, so they are rejected.
pub(crate) fn parse_duration(field: &[u8]) -> Option<i64> {
    let (sign, unsigned) = field.strip_prefix(b"-").map_or((1, field), |rest| (-1, rest));
    if let Some((micros, [])) = parse_clock(unsigned) {
        return Some(sign * micros);
    }
    let (digits, rest) = split_digits(unsigned);
    if let Some(rest) = rest.strip_prefix(b" day")
        && let Some(start) = rest.iter().position(|byte| !b"s, +".contains(byte))
        && let Some((micros, [])) = parse_clock(&rest[start..])
    {
        // The sign of a timedelta applies to its days only.
        let day_micros = (sign * parse_digits(digits)?).checked_mul(24 * MICROS_PER_HOUR)?;
        return day_micros.checked_add(micros);
    }
    let span: Span = str::from_utf8(field).ok()?.parse().ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.as_micros().try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_parsed() {
        for (field, expected_seconds) in [
            ("14:30", 52_200.0),
            ("2:30 PM", 52_200.0),
            ("12:05:01.5 a.m.", 301.5),
            ("-36:00:00", -129_600.0),
            ("1 day, 2:00:00", 93_600.0),
            ("-1 days +23:00:00", -3600.0),
            ("3 days", 259_200.0),
            ("P1DT1H30M", 91_800.0),
            ("1h 30m", 5400.0),
        ] {
            assert_eq!(parse_duration(field.as_bytes()), Some((expected_seconds * 1e6) as i64));
        }
        for field in ["16:9", "13:00 PM", "1:60", "36 months", "5 kg", "12", "10:00-11:00"] {
            assert_eq!(parse_duration(field.as_bytes()), None, "{field}");
        }
    }
}
