//! Parses the text of a field as a number or a boolean.
//!
//! [`parse_number`] defines which fields are numbers. The patterns `_DECORATED_NUMBER` and
//! `_NUMBER_WITH_UNIT` in `python/ppcrs/_columns/type_inference.py` are deliberately looser: they
//! recognize text that resembles a number (with a unit, in parentheses, or with the other decimal
//! separator) when a column's type is inferred, and never produce a value. When the syntax here
//! changes, check that those patterns still cover it.

use crate::missing::is_missing_number;

/// The sentinel for a field that is neither a finite number nor missing. A missing field is NaN.
pub const NON_NUMERIC: f64 = f64::INFINITY;

/// The spellings of false and of true. Only `false` and `true` are accepted in every numeric
/// column.
pub(crate) const BOOLEANS: [[&str; 7]; 2] =
    [["false", "f", "no", "n", "off", "0", "0.0"], ["true", "t", "yes", "y", "on", "1", "1.0"]];
const THOUSANDS_SEPARATORS: [char; 6] = [',', '.', '\'', ' ', '\u{a0}', '\u{202f}'];

/// Removes ASCII white space and no-break spaces (U+00A0) from both ends of `field`.
#[inline]
pub(crate) fn trim_field(field: &[u8]) -> &[u8] {
    let mut field = field.trim_ascii();
    while let [0xc2, 0xa0, rest @ ..] | [rest @ .., 0xc2, 0xa0] = field {
        field = rest.trim_ascii();
    }
    field
}

/// Parses `field` as a finite number. Returns NaN if it is missing, and otherwise [`NON_NUMERIC`].
///
/// `decimal` is the point or the comma. The other of the two may separate thousands, as may a space
/// or an apostrophe. The words `false` and `true` are 0 and 1.
#[inline]
pub fn parse_number(field: &[u8], decimal: u8) -> f64 {
    match parse_finite(field) {
        Some(number) if decimal == b'.' || !field.contains(&b'.') => number,
        _ => parse_localized_number(trim_field(field), decimal),
    }
}

/// Like [`parse_number`], for a `decimal` separator that may be unknown. The point is then assumed,
/// and a field with a comma is ambiguous, so it gives [`NON_NUMERIC`].
#[inline]
pub(crate) fn parse_dialect_number(field: &[u8], decimal: Option<u8>) -> f64 {
    match decimal {
        None if field.contains(&b',') => NON_NUMERIC,
        _ => parse_number(field, decimal.unwrap_or(b'.')),
    }
}

/// Parses a spelling of false or true, such as `no`, `Y` or `1`, ignoring ASCII case.
pub fn parse_boolean(field: &[u8]) -> Option<bool> {
    let matches = |spelling: &&str| field.eq_ignore_ascii_case(spelling.as_bytes());
    BOOLEANS.iter().position(|spellings| spellings.iter().any(matches)).map(|index| index == 1)
}

/// Parses all of `text` as a finite number in standard float syntax.
#[inline]
fn parse_finite(text: &[u8]) -> Option<f64> {
    fast_float2::parse(text).ok().filter(|number: &f64| number.is_finite())
}

/// The slow path of [`parse_number`], for a trimmed `field`. It handles the Unicode minus sign, the
/// decimal comma, thousands separators, `false` and `true`, and missing markers.
fn parse_localized_number(field: &[u8], decimal: u8) -> f64 {
    if let Some(magnitude @ [b'0'..=b'9' | b'.' | b',', ..]) =
        field.strip_prefix("\u{2212}".as_bytes())
    {
        return Some(-parse_localized_number(magnitude, decimal))
            .filter(|number| number.is_finite())
            .unwrap_or(NON_NUMERIC);
    }
    let (integer_part, fraction) = match field.iter().position(|&byte| byte == decimal) {
        Some(index) => (&field[..index], &field[index + 1..]),
        None => (field, &[][..]),
    };
    let mut buffer = [0; 64];
    let ungrouped = match buffer.get_mut(..field.len()) {
        _ if decimal == b'.' => parse_finite(field),
        Some(copy) if !integer_part.contains(&b'.') => {
            copy.copy_from_slice(field);
            copy.get_mut(integer_part.len()).into_iter().for_each(|separator| *separator = b'.');
            parse_finite(copy).filter(|_| !fraction.contains(&b'.'))
        }
        _ => None,
    };
    let parse_keyword = || {
        let value = BOOLEANS
            .iter()
            .position(|spellings| field.eq_ignore_ascii_case(spellings[0].as_bytes()));
        value.map(|value| value as f64).or_else(|| is_missing_number(field).then_some(f64::NAN))
    };
    ungrouped
        .or_else(|| parse_grouped(integer_part, fraction))
        .or_else(parse_keyword)
        .unwrap_or(NON_NUMERIC)
}

/// Parses a number whose `integer_part` has thousands separators of one kind. The first group must
/// have one to three digits and no leading zero, and every other group exactly three digits.
fn parse_grouped(integer_part: &[u8], fraction: &[u8]) -> Option<f64> {
    let integer_part = str::from_utf8(integer_part).ok()?;
    let separator =
        integer_part.chars().find(|character| THOUSANDS_SEPARATORS.contains(character))?;
    let mut groups = integer_part.trim_start_matches(['-', '+']).split(separator);
    let first = groups.next()?;
    let is_grouped = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && groups.all(|group| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit()));
    is_grouped.then(|| {
        parse_finite(&[integer_part.replace(separator, "").as_bytes(), b".", fraction].concat())
    })?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn value_depends_on_the_decimal_separator() {
        let cases = [
            ("12", 12.0, 12.0),
            (" -.5\u{a0}", -0.5, NON_NUMERIC),
            ("+1,5e1", NON_NUMERIC, 15.0),
            ("1,234", 1234.0, 1.234),
            ("0.234", 0.234, NON_NUMERIC),
            ("-1.234.567,5", NON_NUMERIC, -1234567.5),
            ("1 234.5", 1234.5, NON_NUMERIC),
            ("\u{2212}2,5", NON_NUMERIC, -2.5),
            ("TRUE", 1.0, 1.0),
        ];
        for (field, with_point, with_comma) in cases {
            let actual = b".,".map(|decimal| parse_number(field.as_bytes(), decimal));
            assert_eq!(actual, [with_point, with_comma], "{field}");
        }
    }

    #[test]
    fn non_numeric_fields_are_distinct_from_missing_fields() {
        for decimal in *b".," {
            for field in ["inf", "-1e999", "1_0", "1,2,3", "1.2.3", "12 34", "5%", "-", "1e", "0x1"]
            {
                assert_eq!(parse_number(field.as_bytes(), decimal), NON_NUMERIC, "{field}");
            }
            for field in ["", " ", "?", "NA", "NaN", "#N/A", "None", ".", "\\N", "#DIV/0!"] {
                assert!(parse_number(field.as_bytes(), decimal).is_nan(), "{field}");
            }
        }
    }
}
