//! Fits each feature's bin edges and level codes. `docs/ppc.md` gives the rule and its reasons.
//!
//! Equal-width bins waste levels on a heavy tail, and quantile bins discard the distances between
//! values. Both the edges and the codes therefore blend a value's z-score with its quantile.

use ppcrs_core::{ColumnStats, Job, Result, Table};

use super::feature_weights::{compute_association, compute_feature_weights};
use super::sample::RowSample;
use super::{LevelCodes, Quantizer};

/// The magnitude to which z-scores are clipped when bin edges are computed.
const MAX_EDGE_Z_SCORE: f64 = 3.0;
/// The magnitude to which z-scores are clipped when bin centers, and thus codes, are computed.
const MAX_CENTER_Z_SCORE: f64 = 4.0;
/// The weight of the quantile in a bin center. For bin edges, both terms have the same weight.
const CENTER_QUANTILE_WEIGHT: f64 = 0.35;
/// Codes per standard deviation. With the constants above, a feature spans at most 205 codes.
const CODES_PER_STD: f64 = 32.0;

/// One distinct value of a feature in the sample.
struct DistinctValue {
    value: f64,
    z_score: f64,
    /// The fraction of rows with a smaller value, plus half the fraction with this value.
    quantile: f64,
    count: f64,
}

/// The bins of one feature, one for each level. There is one more center than there are edges.
struct FeatureBins {
    /// The boundaries between adjacent bins, in the feature's units.
    edges: Vec<f64>,
    /// The position of each bin on the blended scale of [`compute_bin_center`].
    centers: Vec<f64>,
}

/// Fits at most `max_levels` bins to each column of `table`. With `class_ids`, each feature's codes
/// are scaled by its weight, and its number of levels by the square root of that weight.
pub(super) fn fit_quantizer(
    table: &dyn Table,
    max_levels: usize,
    class_ids: Option<&[u32]>,
    job: &Job,
) -> Result<Quantizer> {
    let column_stats = ColumnStats::from_table(table, job)?;
    let sample = RowSample::from_table(table, job)?;
    let appearance_ids = class_ids.map(|class_ids| sample.encode_classes(class_ids));
    let fit_feature = |feature: usize, n_levels: usize| {
        fit_bins(&find_distinct_values(sample.column(feature), &column_stats[feature]), n_levels)
    };
    let unweighted = job.map("fitting levels", 0..column_stats.len(), |feature| {
        let bins = fit_feature(feature, max_levels);
        let association = appearance_ids.as_deref().map_or(1.0, |appearance_ids| {
            compute_association(sample.column(feature), &bins.edges, appearance_ids)
        });
        Ok((bins, association))
    })?;
    let weights = compute_feature_weights(unweighted.iter().map(|(_, association)| *association));
    let feature_bins =
        job.map("fitting levels", unweighted.into_iter().enumerate(), |(feature, (bins, _))| {
            let n_levels = (max_levels as f64 * weights[feature].sqrt()).round() as usize;
            Ok(if n_levels == max_levels { bins } else { fit_feature(feature, n_levels) })
        })?;

    let n_levels = feature_bins.iter().map(|bins| bins.centers.len()).fold(2, usize::max);
    let bin_edges = (0..n_levels - 1).flat_map(|edge| {
        feature_bins.iter().map(move |bins| bins.edges.get(edge).copied().unwrap_or(f64::INFINITY))
    });
    let codes = feature_bins
        .iter()
        .zip(weights)
        .flat_map(|(bins, weight)| compute_codes(&bins.centers, weight, n_levels));
    let level_codes = LevelCodes::from_codes(codes.collect(), n_levels, 1.0 / CODES_PER_STD);
    Ok(Quantizer { bin_edges: bin_edges.collect::<Vec<_>>().into(), level_codes })
}

/// Returns the distinct values of the sampled `column` in ascending order. `stats` describes the
/// full column.
fn find_distinct_values(column: &[f64], stats: &ColumnStats) -> Vec<DistinctValue> {
    let mut sorted = column.to_vec();
    // The extremes are added because the sample may miss the only rows in which a feature varies.
    sorted.extend([stats.min, stats.max].iter().filter(|extreme| !column.contains(extreme)));
    sorted.sort_unstable_by(f64::total_cmp);
    let (n_rows, mut cumulative_count) = (sorted.len() as f64, 0.0);
    let distinct_values = sorted.chunk_by(|a, b| a == b).map(|duplicates| {
        let (value, count) = (duplicates[0], duplicates.len() as f64);
        cumulative_count += count;
        DistinctValue {
            value,
            z_score: stats.standardize(value),
            quantile: (cumulative_count - count / 2.0) / n_rows,
            count,
        }
    });
    distinct_values.collect()
}

/// Groups the ascending `values` into at most `n_levels` non-empty bins, which have equal width on
/// the blended scale. If there are no more than `n_levels` values, each gets a separate bin.
fn fit_bins(values: &[DistinctValue], n_levels: usize) -> FeatureBins {
    let (first, last) = (&values[0], &values[values.len() - 1]);
    let clip_z = |value: &DistinctValue| value.z_score.clamp(-MAX_EDGE_Z_SCORE, MAX_EDGE_Z_SCORE);
    let z_span = (clip_z(last) - clip_z(first)).max(f64::MIN_POSITIVE);
    let blend = |value: &DistinctValue| {
        (clip_z(value) - clip_z(first)) / z_span + (value.quantile - first.quantile)
    };
    let bins_per_unit = n_levels as f64 / blend(last);
    let get_bin =
        |value: &DistinctValue| ((blend(value) * bins_per_unit) as usize).min(n_levels - 1);
    let bins: Vec<_> =
        values.chunk_by(|a, b| values.len() > n_levels && get_bin(a) == get_bin(b)).collect();

    // A value on an edge belongs to the upper bin, so the edge must exceed `below`.
    let compute_edge = |pair: &[&[DistinctValue]]| {
        let (below, above) = (pair[0][pair[0].len() - 1].value, pair[1][0].value);
        below.midpoint(above).max(below.next_up())
    };
    FeatureBins {
        edges: bins.windows(2).map(compute_edge).collect(),
        centers: bins.into_iter().map(compute_bin_center).collect(),
    }
}

/// Returns the mean, over a bin's rows, of a blend of the clipped z-score and the scaled quantile.
fn compute_bin_center(values: &[DistinctValue]) -> f64 {
    let blend = |value: &DistinctValue| {
        let z_score = value.z_score.clamp(-MAX_CENTER_Z_SCORE, MAX_CENTER_Z_SCORE);
        // Quantiles are uniform, so they have variance 1/12.
        (1.0 - CENTER_QUANTILE_WEIGHT) * z_score
            + CENTER_QUANTILE_WEIGHT * value.quantile * 12f64.sqrt()
    };
    let total: f64 = values.iter().map(|value| value.count * blend(value)).sum();
    total / values.iter().map(|value| value.count).sum::<f64>()
}

/// Rounds `centers`, scaled by `weight`, to codes that increase strictly from 0. The last code is
/// repeated to pad the result to `n_levels`.
fn compute_codes(centers: &[f64], weight: f64, n_levels: usize) -> Vec<u8> {
    let mut codes = vec![0u8];
    for center in &centers[1..] {
        let code = ((center - centers[0]) * weight * CODES_PER_STD).round() as u8;
        codes.push(code.max(codes[codes.len() - 1] + 1));
    }
    codes.resize(n_levels, codes[codes.len() - 1]);
    codes
}
