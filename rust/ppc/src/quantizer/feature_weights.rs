//! Weights each feature by its univariate association with the class.

use ppcrs_core::AppearanceId;

/// Features that are informative only jointly, as in a checkerboard, must keep a positive weight.
const MIN_WEIGHT: f64 = 0.25;

/// Returns Pearson's chi-squared statistic between the class and the level of `column` under
/// `bin_edges`, minus its expected value under independence.
pub(super) fn compute_association(
    column: &[f64],
    bin_edges: &[f64],
    appearance_ids: &[AppearanceId],
) -> f64 {
    let n_levels = bin_edges.len() + 1;
    let n_classes = appearance_ids.iter().max().map_or(1, |max_id| max_id.index() + 1);
    let (mut contingency_table, mut level_counts) =
        (vec![0u32; n_classes * n_levels], vec![0u32; n_levels]);
    for (value, appearance_id) in column.iter().zip(appearance_ids) {
        let level = bin_edges.iter().filter(|&edge| value >= edge).count();
        contingency_table[appearance_id.index() * n_levels + level] += 1;
        level_counts[level] += 1;
    }
    let mut chi_squared = 0.0;
    for counts in contingency_table.chunks_exact(n_levels) {
        let class_fraction = f64::from(counts.iter().sum::<u32>()) / column.len() as f64;
        for (&count, &level_count) in
            counts.iter().zip(&level_counts).filter(|(_, level_count)| **level_count > 0)
        {
            let expected = class_fraction * f64::from(level_count);
            let residual = f64::from(count) - expected;
            chi_squared += residual * residual / expected;
        }
    }
    let degrees_of_freedom = ((n_levels - 1) * (n_classes - 1)) as f64;
    // The floor is two standard deviations of the null distribution, so that sampling noise does
    // not give uninformative features different weights.
    (chi_squared - degrees_of_freedom).max(2.0 * (2.0 * degrees_of_freedom).sqrt())
}

/// Returns the square root of each association relative to the largest, and at least [`MIN_WEIGHT`].
pub(super) fn compute_feature_weights(associations: impl Iterator<Item = f64> + Clone) -> Vec<f64> {
    let max_association = associations.clone().fold(0.0, f64::max);
    let normalize =
        |association: f64| if max_association > 0.0 { association / max_association } else { 1.0 };
    associations.map(|association| normalize(association).sqrt().max(MIN_WEIGHT)).collect()
}
