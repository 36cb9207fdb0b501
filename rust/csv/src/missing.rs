//! Recognizes the markers of a missing value. They are compared without regard to ASCII case.

use crate::number::parse_number;

/// The markers that mean a missing value in every column.
const GENERAL_MARKERS: [&str; 8] = ["", "?", "na", "n/a", "#n/a", "nan", "null", "<null>"];
/// The markers that spreadsheets, databases and pandas write. They mean a missing value in every
/// column, except in the categorical columns of a model file's `COLS` section, whose predictions
/// must not change.
const EXPORT_MARKERS: [&str; 14] = [
    "\\n",
    "nat",
    "<na>",
    "#div/0!",
    "#value!",
    "#ref!",
    "#name?",
    "#num!",
    "#null!",
    "#spill!",
    "#calc!",
    "#error!",
    "#getting_data",
    "#field!",
];
/// The markers that mean a missing value among numbers and dates, but are ordinary categories.
const NUMERIC_MARKERS: [&str; 2] = ["none", "."];

fn matches_any(markers: &[&str], field: &[u8]) -> bool {
    markers.iter().any(|marker| field.eq_ignore_ascii_case(marker.as_bytes()))
}

/// Whether the trimmed `field` is one of [`GENERAL_MARKERS`].
pub(crate) fn is_general_marker(field: &[u8]) -> bool {
    matches_any(&GENERAL_MARKERS, field)
}

/// Whether the trimmed `field` is missing in a column of categories.
pub(crate) fn is_missing_category(field: &[u8]) -> bool {
    // "Nat" is a name; only the exact spelling of pandas is a marker here.
    let is_name = field.eq_ignore_ascii_case(b"nat") && field != b"NaT";
    is_general_marker(field) || (matches_any(&EXPORT_MARKERS, field) && !is_name)
}

/// Whether the trimmed `field` is missing in a column of numbers, dates or durations.
pub(crate) fn is_missing_number(field: &[u8]) -> bool {
    is_general_marker(field)
        || matches_any(&EXPORT_MARKERS, field)
        || matches_any(&NUMERIC_MARKERS, field)
}

/// The markers in the `na_values` parameter. A numeric marker matches every spelling of its number.
#[derive(Clone, Debug, Default)]
pub struct NaValues {
    texts: Vec<String>,
    /// The values of those `texts` that are finite numbers.
    numbers: Vec<f64>,
}

impl NaValues {
    pub fn new(texts: Vec<String>) -> Self {
        let numbers = texts.iter().map(|text| parse_number(text.as_bytes(), b'.'));
        Self { numbers: numbers.filter(|number| number.is_finite()).collect(), texts }
    }

    pub fn texts(&self) -> &[String] {
        &self.texts
    }

    pub fn numbers(&self) -> &[f64] {
        &self.numbers
    }

    /// Whether the trimmed `field` is one of the markers. `decimal` is the field's decimal
    /// separator.
    #[inline]
    pub fn contains(&self, field: &[u8], decimal: u8) -> bool {
        self.texts.iter().any(|text| field.eq_ignore_ascii_case(text.as_bytes()))
            || (!self.numbers.is_empty() && self.numbers.contains(&parse_number(field, decimal)))
    }
}
