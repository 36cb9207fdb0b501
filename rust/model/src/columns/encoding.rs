//! The encodings that convert the parsed value of one raw column to features.

use std::sync::Arc;

use ppcrs_core::Result;
use ppcrs_core::codec::ensure;
use ppcrs_csv::{CategoryIndex, FieldFormat, get_month};

const SECONDS_PER_HOUR: f64 = 3600.0;
const SECONDS_PER_DAY: f64 = 86_400.0;
/// The highest quantization level of a category embedding. A level takes four bits.
pub const MAX_LEVEL: u8 = 15;

/// The encoding of a column. A column of unformatted numbers that yields one feature needs none.
#[derive(Clone, Debug)]
pub enum Encoding {
    Numeric(Box<NumericEncoding>),
    Categorical(CategoricalEncoding),
}

/// The encoding of a column of numbers, amounts, durations or dates.
#[derive(Clone, Debug, Default)]
pub struct NumericEncoding {
    pub field_format: FieldFormat,
    /// This is `Some` if and only if `field_format` is a date.
    pub calendar: Option<Calendar>,
    /// Whether to append a feature that is 1 if the value is missing, and otherwise 0.
    pub has_missing_indicator: bool,
}

/// The features of a date: the days since `start`, and then each enabled part, in field order.
#[derive(Clone, Copy, Debug)]
pub struct Calendar {
    /// The start of the training range, in seconds since 1970-01-01.
    pub start: i64,
    /// The length of the training range in seconds. The days since `start` are clamped to it.
    pub span: usize,
    pub has_hour: bool,
    pub has_weekday: bool,
    pub has_month: bool,
}

/// The encoding of a categorical column: one-hot indicators, and then an embedding. A column with
/// no categories is ignored.
#[derive(Clone, Debug)]
pub struct CategoricalEncoding {
    /// The categories. The code of a category is its index.
    pub index: Arc<CategoryIndex>,
    /// The number of leading categories that have a one-hot indicator feature. Python limits it
    /// with `max_categories`.
    pub indicator_count: usize,
    /// The quantized embedding in row-major order: one row for each category, and a last row for
    /// unknown values.
    pub levels: Vec<u8>,
    /// The expected fraction of unknown values, in units of 1/255.
    pub unknown_rate: u8,
}

impl Encoding {
    /// Returns the number of features that the column yields.
    pub fn count_features(&self) -> usize {
        match self {
            Self::Numeric(numeric) => {
                let flags = numeric.calendar.map_or([false; 3], |calendar| calendar.part_flags());
                let n_parts = flags.into_iter().filter(|&is_enabled| is_enabled).count();
                1 + n_parts + usize::from(numeric.has_missing_indicator)
            }
            Self::Categorical(categorical) => {
                categorical.indicator_count + categorical.count_dimensions()
            }
        }
    }

    /// Checks the invariants that [`Self::write_features`] and the file format rely on.
    /// `column_index` is used only in the error message.
    pub(super) fn check_invariants(&self, column_index: usize) -> Result<()> {
        match self {
            Self::Numeric(numeric) => {
                let has_numeric_format = !matches!(
                    numeric.field_format,
                    FieldFormat::Boolean | FieldFormat::Category(_) | FieldFormat::Ignored
                );
                ensure(has_numeric_format, || {
                    format!(
                        "column {column_index} has a numeric encoding with a non-numeric format"
                    )
                })?;
                let is_date = matches!(numeric.field_format, FieldFormat::Date(_));
                ensure(is_date == numeric.calendar.is_some(), || {
                    format!(
                        "column {column_index} must have a calendar if and only if it is a date"
                    )
                })
            }
            Self::Categorical(CategoricalEncoding { index, indicator_count, levels, .. }) => {
                let n_categories = index.names().len();
                ensure(*indicator_count <= n_categories, || {
                    format!(
                        "column {column_index} has {indicator_count} indicators, but only \
                         {n_categories} categories"
                    )
                })?;
                ensure(levels.len().is_multiple_of(n_categories + 1), || {
                    format!(
                        "column {column_index} has {} embedding levels, expected a multiple of {}",
                        levels.len(),
                        n_categories + 1
                    )
                })?;
                let max_level = levels.iter().copied().max().unwrap_or(0);
                ensure(max_level <= MAX_LEVEL, || {
                    format!(
                        "column {column_index} has the embedding level {max_level}, expected at \
                         most {MAX_LEVEL}"
                    )
                })
            }
        }
    }

    /// Writes the features of `value` to the start of `output`, and returns their number. A numeric
    /// encoding replaces NaN with `fill_value`, which for a date is relative to the calendar's
    /// start.
    #[inline]
    pub(super) fn write_features(&self, value: f64, fill_value: f64, output: &mut [f64]) -> usize {
        match self {
            Self::Numeric(numeric) => {
                let mut n_written = 1;
                match &numeric.calendar {
                    Some(calendar) if !value.is_infinite() => {
                        let seconds =
                            if value.is_nan() { calendar.start as f64 + fill_value } else { value };
                        n_written = calendar.write_features(seconds, output);
                    }
                    // An infinite value is passed on, so that the predictor reports it.
                    Some(_) => {
                        n_written =
                            self.count_features() - usize::from(numeric.has_missing_indicator);
                        output[..n_written].fill(value);
                    }
                    None => output[0] = if value.is_nan() { fill_value } else { value },
                }
                if numeric.has_missing_indicator {
                    output[n_written] = f64::from(value.is_nan());
                    n_written += 1;
                }
                n_written
            }
            Self::Categorical(categorical) => categorical.write_features(value, output),
        }
    }
}

impl Calendar {
    /// The flags of the hour, the weekday and the month, in the order of their features.
    pub(super) fn part_flags(&self) -> [bool; 3] {
        [self.has_hour, self.has_weekday, self.has_month]
    }

    /// Writes the features of the date `seconds` after 1970-01-01 to the start of `output`, and
    /// returns their number.
    #[inline]
    fn write_features(&self, seconds: f64, output: &mut [f64]) -> usize {
        output[0] = (seconds - self.start as f64).clamp(0.0, self.span as f64) / SECONDS_PER_DAY;
        let day = (seconds / SECONDS_PER_DAY).floor();
        let mut n_written = 1;
        let mut push_feature = |value: f64| {
            output[n_written] = value;
            n_written += 1;
        };
        if self.has_hour {
            push_feature((seconds - day * SECONDS_PER_DAY) / SECONDS_PER_HOUR);
        }
        if self.has_weekday {
            // Monday is 0, and 1970-01-01 was a Thursday.
            push_feature(((day + 3.0) as i64).rem_euclid(7) as f64);
        }
        if self.has_month {
            push_feature(f64::from(get_month(seconds)));
        }
        n_written
    }
}

impl CategoricalEncoding {
    /// Returns the number of dimensions of the embedding, which is 0 if there is none.
    pub fn count_dimensions(&self) -> usize {
        match self.levels.len() {
            0 => 0,
            n_levels => n_levels / (self.index.names().len() + 1),
        }
    }

    /// Writes the features of the category `code` to the start of `output`, and returns their
    /// number. Any `code` that is not the index of a category is an unknown value.
    #[inline]
    fn write_features(&self, code: f64, output: &mut [f64]) -> usize {
        let (n_categories, n_dimensions) = (self.index.names().len(), self.count_dimensions());
        let index = code as usize;
        let index = if index as f64 == code { index.min(n_categories) } else { n_categories };
        let (indicators, embedding) = output.split_at_mut(self.indicator_count);
        indicators.fill(0.0);
        if let Some(indicator) = indicators.get_mut(index) {
            *indicator = 1.0;
        }
        let levels = &self.levels[index * n_dimensions..][..n_dimensions];
        for (feature, &level) in embedding.iter_mut().zip(levels) {
            *feature = f64::from(level) / f64::from(MAX_LEVEL);
        }
        self.indicator_count + n_dimensions
    }
}
