//! Formats predictions as lines of text.

/// A dictionary-encoded column that is copied from the input to the output, such as a row id.
pub struct IdColumn<'a> {
    /// For each row, the index of its value in `values`.
    pub codes: &'a [u32],
    /// The distinct values, already escaped for the output.
    pub values: Vec<&'a str>,
}

/// Formats one output row for each of `predictions`, which are indices into `labels`.
///
/// A row consists of `row_prefix`, the value of each of `id_columns` followed by a comma, the
/// label, each of the row's `probabilities` preceded by a comma, and `row_suffix`. `probabilities`
/// is row-major and may be empty. Each is written with the fewest digits that round-trip.
pub fn format_rows(
    predictions: impl ExactSizeIterator<Item = usize>,
    labels: &[Vec<u8>],
    id_columns: &[IdColumn],
    probabilities: &[f64],
    [row_prefix, row_suffix]: [&[u8]; 2],
) -> Vec<u8> {
    let (mut text, mut digits) = (Vec::new(), zmij::Buffer::new());
    let n_per_row = probabilities.len() / predictions.len().max(1);
    for (row, class_id) in predictions.enumerate() {
        if !row_prefix.is_empty() {
            text.extend_from_slice(row_prefix);
        }
        for column in id_columns {
            text.extend_from_slice(column.values[column.codes[row] as usize].as_bytes());
            text.push(b',');
        }
        text.extend_from_slice(&labels[class_id]);
        for &probability in &probabilities[row * n_per_row..][..n_per_row] {
            text.push(b',');
            text.extend_from_slice(digits.format(probability).as_bytes());
        }
        text.extend_from_slice(row_suffix);
    }
    text
}
