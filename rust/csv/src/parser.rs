//! Converts the fields of one column to the numbers that a model's column encoder takes.

use std::sync::Arc;

use crate::amount::{Amount, PERCENT};
use crate::category::CategoryIndex;
use crate::date::{DateFormat, DateOrder};
use crate::duration::{MICROS_PER_SECOND, parse_duration};
use crate::missing::{NaValues, is_missing_number};
use crate::number::{NON_NUMERIC, parse_boolean, parse_dialect_number, trim_field};

/// Percentages and unitless numbers are on the same scale if their medians are within this factor.
/// On different scales they would differ by a factor of 100.
const MAX_SCALE_RATIO: f64 = 10.0;
/// The minimum number of fields whose median is a reliable estimate of their scale.
const MIN_SCALE_SAMPLE: usize = 8;

/// The syntax of a column's fields. Each variant states the number that a field is converted to.
#[derive(Clone, Debug, Default)]
pub enum FieldFormat {
    #[default]
    Number,
    /// 0 for false and 1 for true.
    Boolean,
    /// Money in one currency, or with the unit `%` a percentage, which is parsed as a fraction.
    /// `decimal` is `None` for money with at most two decimals, which may have either separator.
    Amount { unit: String, decimal: Option<u8> },
    /// Seconds. A time of day is the duration since midnight.
    Duration,
    /// Seconds since 1970-01-01.
    Date(DateFormat),
    /// The category's index, or -1 if it is unknown.
    Category(Arc<CategoryIndex>),
    /// NaN for every field.
    Ignored,
}

impl FieldFormat {
    pub fn get_kind(&self) -> &'static str {
        match self {
            Self::Number => "number",
            Self::Boolean => "boolean",
            Self::Amount { .. } => "amount",
            Self::Duration => "duration",
            Self::Date(_) => "date",
            Self::Category(_) => "category",
            Self::Ignored => "ignored",
        }
    }
}

/// Converts the fields of one column to numbers.
#[derive(Clone, Debug, Default)]
pub struct FieldParser {
    pub format: FieldFormat,
    /// Additional markers of a missing value.
    pub na_values: Arc<NaValues>,
    /// The decimal separator of the source, if it is known.
    pub decimal: Option<u8>,
    /// The median of the column in the training data, if it is known.
    pub median: Option<f64>,
}

impl FieldParser {
    /// Returns the value of `field`: NaN if it is missing, and [`NON_NUMERIC`] if it is invalid.
    #[inline]
    pub fn parse(&self, field: &[u8]) -> f64 {
        let field = trim_field(field);
        let is_na_value = self.na_values.contains(field, self.decimal.unwrap_or(b'.'));
        let field = if is_na_value { &[] } else { field };
        let to_seconds = |micros: i64| micros as f64 / MICROS_PER_SECOND as f64;
        let value = match &self.format {
            FieldFormat::Category(index) => return index.encode(&String::from_utf8_lossy(field)),
            FieldFormat::Number => return parse_dialect_number(field, self.decimal),
            FieldFormat::Ignored => return f64::NAN,
            _ if field.is_empty() => return f64::NAN,
            FieldFormat::Boolean => parse_boolean(field).map(f64::from),
            // A leading apostrophe prevents a spreadsheet from evaluating a negative duration.
            FieldFormat::Duration => {
                parse_duration(field.strip_prefix(b"'").unwrap_or(field)).map(to_seconds)
            }
            FieldFormat::Date(format) => format.parse(field).map(to_seconds),
            FieldFormat::Amount { unit, decimal } => match Amount::split(field) {
                Some(amount) => (amount.unit == unit).then(|| amount.parse(*decimal)),
                None => Some(parse_dialect_number(field, self.decimal))
                    .filter(|&number| unit != PERCENT || number == 0.0),
            },
        };
        value.unwrap_or_else(|| if is_missing_number(field) { f64::NAN } else { NON_NUMERIC })
    }

    /// Returns the value of a field that is already a `number`, or `None` if it must be parsed as
    /// text.
    pub fn parse_typed_number(&self, number: f64) -> Option<f64> {
        match self.format {
            _ if number.is_nan() || self.na_values.numbers().contains(&number) => {
                Some(self.parse(b""))
            }
            _ if self.is_percent() && number.abs() > 1.0 => None,
            FieldFormat::Number | FieldFormat::Amount { .. } => Some(number),
            FieldFormat::Ignored => Some(f64::NAN),
            _ => None,
        }
    }

    pub fn with_format(&self, format: FieldFormat) -> Self {
        Self { format, ..self.clone() }
    }

    /// Returns the parser for a source that formats the column differently from the training data:
    /// with another order of day and month, decimal separator or boolean spelling, or with or
    /// without a unit. `fields` is a sample of the column. The result is a copy of `self` if no
    /// other format parses the sample.
    pub fn adapt_to_sample(&self, fields: &[&str]) -> Self {
        let decimal = self.decimal.unwrap_or(b'.');
        let fields: Vec<&[u8]> = (fields.iter().map(|field| trim_field(field.as_bytes())))
            .filter(|field| !is_missing_number(field) && !self.na_values.contains(field, decimal))
            .collect();
        let median = self.median.map(f64::abs);
        let mut formats = vec![self.format.clone()];
        match &self.format {
            FieldFormat::Date(format) => {
                return self.with_format(FieldFormat::Date(format.adapt_to_sample(&fields)));
            }
            FieldFormat::Number => {
                if self.median.is_none_or(|median| [0.0, 0.5, 1.0].contains(&median)) {
                    formats.push(FieldFormat::Boolean);
                }
                // Every field must have a unit: one amount among unitless numbers is an invalid
                // value.
                let units: Option<Vec<_>> =
                    fields.iter().map(|field| Some(Amount::split(field)?.unit)).collect();
                if let Some(&[unit, ..]) = units.as_deref() {
                    formats.extend(make_amount_formats(unit, self.decimal));
                }
            }
            FieldFormat::Amount { unit, decimal } => {
                formats.extend(make_amount_formats(unit, *decimal));
                formats.push(FieldFormat::Number);
            }
            _ => {}
        }
        // Returns the absolute log ratio of a parser's median to the training median (0 if either
        // is uninformative), or `None` if a field is invalid or the scale is wrong.
        let compute_distance = |parser: &Self| {
            let mut values: Vec<f64> =
                fields.iter().map(|field| parser.parse(field).abs()).collect();
            values.sort_by(f64::total_cmp);
            let (&max, &sample_median) = values.last().zip(values.get(values.len() / 2))?;
            let has_same_scale = match (median, self.is_percent(), parser.is_percent()) {
                (Some(_), true, false) => !self.exceeds_fraction_scale(sample_median, values.len()),
                (Some(median), false, true) => {
                    0.0 < median && median <= (sample_median * MAX_SCALE_RATIO).min(1.0)
                }
                _ => true,
            };
            let has_evidence = values.len() >= MIN_SCALE_SAMPLE && sample_median > 0.0;
            let median = median.filter(|&median| has_evidence && median > 0.0);
            let distance = median.map_or(0.0, |median| (sample_median / median).ln().abs());
            (max.is_finite() && has_same_scale).then_some(distance)
        };
        let parsers = formats.into_iter().map(|format| self.with_format(format));
        let candidates = parsers.filter_map(|parser| Some((compute_distance(&parser)?, parser)));
        candidates.min_by(|a, b| a.0.total_cmp(&b.0)).map_or_else(|| self.clone(), |best| best.1)
    }

    /// Whether `count` unitless numbers, whose absolute values have the median `sample_median`, are
    /// too large to be the fractions of a column of percentages, so that they probably range from 0
    /// to 100.
    pub fn exceeds_fraction_scale(&self, sample_median: f64, count: usize) -> bool {
        let Some(median) = self.median.map(f64::abs).filter(|_| self.is_percent()) else {
            return false;
        };
        let min_limit = if count >= MIN_SCALE_SAMPLE && median > 0.0 { 0.0 } else { 1.0 };
        sample_median > (median * MAX_SCALE_RATIO).min(2.0 + 2.0 * median).max(min_limit)
    }

    fn is_percent(&self) -> bool {
        matches!(&self.format, FieldFormat::Amount { unit, .. } if unit == PERCENT)
    }

    /// Returns the reason that `field` is invalid, as the predicate of a sentence whose subject is
    /// `field`.
    pub fn describe_invalid(&self, field: &str) -> String {
        let is_date_in_any_order = || {
            let formats =
                DateOrder::NAMED.map(|(order, _)| DateFormat { order, ..Default::default() });
            formats.iter().any(|format| format.parse(field.trim().as_bytes()).is_some())
        };
        match &self.format {
            FieldFormat::Date(_) if is_date_in_any_order() => {
                "is a date, but the order of day and month in its column is ambiguous or \
                 inconsistent: give the format with --date-format, such as %d/%m/%Y or %m/%d/%Y"
                    .into()
            }
            FieldFormat::Date(_) => {
                "is not a date: give its format with --date-format, or declare \
                                    it missing with --na-values"
                    .into()
            }
            FieldFormat::Duration => "is not a time of day or a duration".into(),
            FieldFormat::Boolean => "is not a boolean".into(),
            _ if self.is_percent() => {
                "is not a percentage or a fraction, as the column's values are".into()
            }
            FieldFormat::Amount { unit, .. } => {
                format!("is not an amount in {unit:.16}, as the column's values are")
            }
            _ => "is not a finite number".into(),
        }
    }
}

/// Returns the amount formats for `unit` with each decimal separator, the most likely first.
fn make_amount_formats(unit: &str, decimal: Option<u8>) -> impl Iterator<Item = FieldFormat> {
    let first = if unit == PERCENT { decimal.or(Some(b'.')) } else { None };
    let decimals = [first, Some(b'.'), Some(b',')].into_iter();
    decimals.map(|decimal| FieldFormat::Amount { unit: unit.into(), decimal })
}
