//! Parses amounts: numbers with a currency or a percent sign.

use crate::number::parse_number;

/// The unit of a percentage.
pub const PERCENT: &str = "%";

/// The units that have several spellings, and the percent sign. The canonical spelling is first.
const SYMBOL_UNITS: [&[&str]; 17] = [
    &[PERCENT],
    &["$", "USD", "US$"],
    &["€", "EUR"],
    &["£", "GBP"],
    &["¥", "JPY", "￥", "円"],
    &["₹", "INR", "Rs", "Rs."],
    &["₩", "KRW"],
    &["₽", "RUB"],
    &["₺", "TRY"],
    &["₪", "ILS"],
    &["R$", "BRL"],
    &["A$", "AUD", "AU$"],
    &["C$", "CAD", "CA$"],
    &["zł", "PLN"],
    &["Kč", "CZK"],
    &["kr", "kr."],
    &["CHF", "Fr."],
];
/// The currencies that have a single spelling.
const SINGLE_SPELLING_UNITS: [&str; 39] = [
    "₫", "฿", "₴", "₦", "₱", "元", "HK$", "NZ$", "S$", "MX$", "RM", "Rp", "AED", "ARS", "BDT",
    "CLP", "CNY", "COP", "DKK", "EGP", "HKD", "HUF", "IDR", "KES", "MXN", "MYR", "NGN", "NOK",
    "NZD", "PHP", "PKR", "RON", "SAR", "SEK", "SGD", "THB", "TWD", "UAH", "ZAR",
];
/// The currency codes that may directly precede the digits. Other letters in that position, as in
/// `PHP5`, are more likely to be a product code.
const UNSPACED_CODES: [&str; 6] = ["RM", "Rp", "USD", "EUR", "GBP", "CHF"];
const MINUS_SIGNS: [char; 2] = ['-', '\u{2212}'];

/// Returns the canonical spelling of the unit `spelling`, if it is known.
fn find_unit(spelling: &str) -> Option<&'static str> {
    let symbol = SYMBOL_UNITS.iter().find(|spellings| spellings.contains(&spelling));
    symbol
        .map(|spellings| spellings[0])
        .or_else(|| SINGLE_SPELLING_UNITS.into_iter().find(|&unit| unit == spelling))
}

/// A field that is split into its unit, its sign and its unparsed number.
pub(crate) struct Amount<'a> {
    /// The canonical spelling.
    pub unit: &'static str,
    /// The unsigned number, with its decimal and thousands separators.
    digits: &'a str,
    is_negative: bool,
}

impl<'a> Amount<'a> {
    /// Splits a field such as `-$1,200.50`, `(5 €)` or `18%`. Returns `None` if it has no known
    /// unit.
    pub fn split(field: &'a [u8]) -> Option<Self> {
        let text = str::from_utf8(field).ok()?;
        let Some(last_digit) = text.rfind(|character: char| character.is_ascii_digit()) else {
            // A spreadsheet's accounting format writes zero as a dash.
            let unit = text.strip_suffix('-').or_else(|| text.strip_prefix('-'))?;
            return Some(Self { unit: find_unit(unit.trim())?, digits: "0", is_negative: false });
        };
        let mut start = text.find(|character: char| character.is_ascii_digit())?;
        if let Some(before) = text[..start].strip_suffix(['.', ','])
            && !before.ends_with(char::is_alphabetic)
        {
            start -= 1;
        }
        let (prefix, suffix) = (&text[..start], &text[last_digit + 1..]);
        let is_parenthesized = prefix.contains('(');
        let is_padding =
            |character: char| character.is_whitespace() || "()+-\u{2212}".contains(character);
        let spelling = match [prefix, suffix].map(|part| part.trim_matches(is_padding)) {
            [spelling, ""] | ["", spelling] => spelling,
            // The dollar sign is shared by several currencies, as in `$5 CAD`.
            [symbol, code] if symbol == "$" || find_unit(symbol) == find_unit(code) => code,
            _ => return None,
        };
        let is_code = prefix.bytes().any(|byte| byte.is_ascii_alphabetic())
            && prefix.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-')
            && !UNSPACED_CODES.contains(&spelling);
        if is_code || is_parenthesized != suffix.contains(')') || suffix.contains(['+', '(']) {
            return None;
        }
        let is_negative =
            is_parenthesized || [prefix, suffix].iter().any(|part| part.contains(MINUS_SIGNS));
        Some(Self { unit: find_unit(spelling)?, digits: &text[start..=last_digit], is_negative })
    }

    /// Returns the amount, or the fraction for a percentage. It is infinite if `digits` is
    /// malformed.
    ///
    /// If `decimal` is `None`, both the point and the comma are accepted, and a separator before
    /// three digits is read as a thousands separator.
    pub fn parse(&self, decimal: Option<u8>) -> f64 {
        let parse_with = |decimal| parse_number(self.digits.as_bytes(), decimal);
        let number = match decimal {
            Some(decimal) => parse_with(decimal),
            None => match b".,".map(parse_with) {
                [point, comma] if point.is_finite() && comma.is_finite() => point.max(comma),
                [point, comma] => point.min(comma),
            },
        };
        let number = if self.unit == PERCENT { number / 100.0 } else { number };
        if self.is_negative && number.is_finite() { -number } else { number }
    }
}

/// Returns the canonical currency or percent sign of `field`, if it has one.
pub fn get_unit(field: &str) -> Option<&'static str> {
    Amount::split(field.trim().as_bytes()).map(|amount| amount.unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_and_signs_are_parsed() {
        for (field, decimal, expected) in [
            ("$316.00", b'.', ("$", 316.0)),
            ("$250.00 USD", b'.', ("$", 250.0)),
            ("USD 120", b'.', ("$", 120.0)),
            ("-$1,200.5", b'.', ("$", -1200.5)),
            ("$-.5", b'.', ("$", -0.5)),
            ("($5.25)", b'.', ("$", -5.25)),
            ("$ -", b'.', ("$", 0.0)),
            ("1.234,5\u{a0}€", b',', ("€", 1234.5)),
            ("Rs.50", b'.', ("₹", 50.0)),
            ("\u{2212}12,5 %", b',', ("%", -0.125)),
        ] {
            let amount = Amount::split(field.as_bytes()).expect(field);
            assert_eq!((amount.unit, amount.parse(Some(decimal))), expected, "{field}");
        }
    }

    #[test]
    fn codes_and_other_units_are_not_amounts() {
        for field in ["shop52", "PHP5", "CAD-12", "ABC 120", "5 kg", "12", "$5k", "($5", "$", "-"] {
            assert_eq!(get_unit(field), None, "{field}");
        }
    }
}
