//! The teacher's training set: a bounded sample of the rows and features, with levels grouped into
//! at most 255 *bins* for each feature.

use std::ops::Range;

use ppcrs_core::{Random, Result};

use super::apply_softmax;
use crate::data::{FeatureKind, TrainingData};
use crate::quantized::{MAX_LEVEL, N_LEVELS};

/// With more features, the teacher uses those that separate the classes best.
const MAX_FEATURES: usize = 256;
/// It also uses at most one feature for every two rows, unless that is fewer than this.
const MIN_FEATURE_LIMIT: usize = 24;
const MAX_ROWS: usize = 1 << 16;
/// The sample has at most about this many values that differ from their feature's mode.
const MAX_ENTRIES: usize = 1 << 20;
/// The sample has at most about this many logits.
const MAX_LOGITS: usize = 1 << 18;
/// The sample includes this many rows of each class, if it has them.
const MIN_ROWS_PER_CLASS: usize = 32;
const ROWS_PER_BIN: usize = 32;
const MIN_BINS: usize = 16;
/// It is below 255 by the number of bins that gaps between levels can add.
const MAX_BINS: usize = 190;
const MIN_SEPARATING_GAP: usize = 16;
/// The standardized value of an indicator changes by at most this from 0 to 1.
const MAX_INDICATOR_STEP: f32 = 2.5;

pub struct BinnedFeature {
    pub input_index: usize,
    /// The largest level in each bin.
    pub max_levels: Vec<u16>,
    /// The standardized mean level of each bin.
    pub standardized_values: Vec<f32>,
    /// The index of its first bin among the bins of all features.
    pub first_bin: usize,
    /// The bin with the most rows.
    pub mode_bin: usize,
    /// The fraction of the rows that are outside `mode_bin`.
    density: f32,
    bin_of_level: Vec<u8>,
}

impl BinnedFeature {
    fn new(data: &TrainingData, rows: &[u32], input_index: usize, first_bin: usize) -> Self {
        let n_bins = (rows.len() / ROWS_PER_BIN).clamp(MIN_BINS, MAX_BINS);
        let level_counts = data.levels.count_levels(rows, input_index);
        // A frequent level fills one bin, and leaves the other bins to the remaining rows.
        let mut capacity = rows.len().div_ceil(n_bins);
        for _ in 0..3 {
            let capped_counts = level_counts.iter().map(|&(_, count)| capacity.min(count as usize));
            capacity = capped_counts.sum::<usize>().div_ceil(n_bins);
        }
        // A wide gap also ends a bin, because the few rows beyond it may be a rare class.
        let max_gap = (N_LEVELS / n_bins).max(MIN_SEPARATING_GAP) as u16;
        // Each bin has its largest level, its number of rows, and the sum of their levels.
        let mut bins: Vec<(u16, f32, f32)> = Vec::new();
        for &(level, count) in &level_counts {
            let is_last_bin = bins.len() >= usize::from(u8::MAX);
            match bins.last_mut() {
                Some(bin)
                    if is_last_bin
                        || bin.1.max(count as f32) < capacity as f32
                            && level - bin.0 <= max_gap =>
                {
                    *bin = (level, bin.1 + count as f32, bin.2 + count as f32 * f32::from(level));
                }
                previous => {
                    previous.into_iter().for_each(|bin| bin.0 = bin.0.midpoint(level));
                    bins.push((level, count as f32, count as f32 * f32::from(level)));
                }
            }
        }
        let n_rows = rows.len() as f32;
        let mean = bins.iter().map(|bin| bin.2).sum::<f32>() / n_rows;
        let squares = bins.iter().map(|&(_, count, sum)| count * (sum / count - mean).powi(2));
        let min_std = match data.ranges[input_index].kind {
            FeatureKind::Indicator => (N_LEVELS / 2) as f32 / MAX_INDICATOR_STEP,
            _ => 1.0,
        };
        let std = (squares.sum::<f32>() / n_rows).sqrt().max(min_std);
        let max_levels: Vec<_> = bins.iter().map(|bin| bin.0).collect();
        let find_bin =
            |level| max_levels[..bins.len() - 1].partition_point(|&max| max < level) as u8;
        let mode_bin = super::argmax(&bins.iter().map(|bin| bin.1).collect::<Vec<_>>());
        Self {
            input_index,
            standardized_values: bins.iter().map(|bin| (bin.2 / bin.1 - mean) / std).collect(),
            first_bin,
            mode_bin,
            density: 1.0 - bins[mode_bin].1 / n_rows,
            bin_of_level: (0..=MAX_LEVEL).map(find_bin).collect(),
            max_levels,
        }
    }

    /// Returns the indices of its bins among the bins of all features.
    pub fn get_bin_range(&self) -> Range<usize> {
        self.first_bin..self.first_bin + self.max_levels.len()
    }
}

/// The bin of each feature of some rows, in column-major order.
#[derive(Default)]
pub struct BinMatrix {
    values: Vec<u8>,
    pub n_rows: usize,
}

impl BinMatrix {
    #[inline(always)]
    pub fn get_column(&self, feature: usize) -> &[u8] {
        &self.values[feature * self.n_rows..][..self.n_rows]
    }
}

/// The rows are sorted by class, and are in random order within a class.
pub struct BinnedRows {
    pub features: Vec<BinnedFeature>,
    pub n_classes: usize,
    pub class_sizes: Vec<usize>,
    classes: Vec<u32>,
    /// The weight of each row, from its multiplicity and its class's sampling rate. The mean is 1.
    pub weights: Vec<f32>,
    pub bins: BinMatrix,
    /// A sparse form of `bins`: for each row, the indices of its bins among those of all features,
    /// without the modes.
    entries: Vec<u16>,
    entry_starts: Vec<u32>,
}

impl BinnedRows {
    pub fn new(data: &TrainingData, separations: &[f32], random: &mut Random) -> Result<Self> {
        let mut input_indices: Vec<_> = (0..separations.len()).collect();
        input_indices.sort_by(|&a, &b| separations[b].total_cmp(&separations[a]));
        input_indices.truncate((data.levels.n_rows() / 2).clamp(MIN_FEATURE_LIMIT, MAX_FEATURES));
        input_indices.sort_unstable();
        let (n_classes, mut features) = (data.labels.n_classes, Vec::<BinnedFeature>::new());
        let sample = data.get_sample(MAX_ROWS.min(4 * MAX_ENTRIES / input_indices.len()));
        for input_index in input_indices {
            let first_bin = features.last().map_or(0, |last| last.get_bin_range().end);
            features.push(BinnedFeature::new(data, sample, input_index, first_bin));
        }

        let entries_per_row: f32 = features.iter().map(|feature| feature.density).sum();
        let max_rows =
            ((MAX_ENTRIES as f32 / entries_per_row) as usize).min(MAX_LOGITS / n_classes);
        let sampling_rate = max_rows.min(MAX_ROWS) as f32 / data.levels.n_rows() as f32;
        let (mut rows, mut weights, mut class_sizes) = (Vec::new(), Vec::new(), Vec::new());
        for class_rows in data.labels.shuffle_by_class(random)? {
            let class_size = (sampling_rate * class_rows.len() as f32) as usize;
            let sampled = &class_rows[..class_size.max(MIN_ROWS_PER_CLASS).min(class_rows.len())];
            let factor = class_rows.len() as f32 / sampled.len() as f32;
            weights
                .extend(sampled.iter().map(|&row| factor * data.labels.get_row_count(row) as f32));
            rows.extend_from_slice(sampled);
            class_sizes.push(sampled.len());
        }
        let mean_weight = weights.iter().sum::<f32>() / weights.len() as f32;
        weights.iter_mut().for_each(|weight| *weight /= mean_weight);
        let classes = rows.iter().map(|&row| data.labels.get_class(row) as u32).collect();
        let (bins, entries, entry_starts) = (BinMatrix::default(), Vec::new(), vec![0]);
        let mut binned = Self {
            features,
            n_classes,
            class_sizes,
            classes,
            weights,
            bins,
            entries,
            entry_starts,
        };
        binned.bins = binned.compute_bins(rows.iter().map(|&row| data.levels.get_row(row)));
        for row in 0..rows.len() {
            let bins = binned.bins.values[row..].iter().step_by(rows.len());
            let pairs = binned.features.iter().zip(bins.map(|&bin| usize::from(bin)));
            let non_modes = pairs.filter(|&(feature, bin)| bin != feature.mode_bin);
            binned.entries.extend(non_modes.map(|(feature, bin)| (feature.first_bin + bin) as u16));
            binned.entry_starts.push(binned.entries.len() as u32);
        }
        Ok(binned)
    }

    /// Converts rows with the level of every input feature to bins.
    pub fn compute_bins<'a>(&self, rows: impl ExactSizeIterator<Item = &'a [u16]>) -> BinMatrix {
        let n_rows = rows.len();
        let mut values = vec![0; n_rows * self.features.len()];
        for (row, levels) in rows.enumerate() {
            for (column, feature) in values.chunks_exact_mut(n_rows).zip(&self.features) {
                column[row] = feature.bin_of_level[usize::from(levels[feature.input_index])];
            }
        }
        BinMatrix { values, n_rows }
    }

    pub fn n_rows(&self) -> usize {
        self.classes.len()
    }

    pub fn n_entries(&self) -> usize {
        self.entries.len()
    }

    /// Returns the number of bins of all features together.
    pub fn n_bins(&self) -> usize {
        self.features.last().map_or(0, |last| last.get_bin_range().end)
    }

    #[inline(always)]
    pub fn get_class(&self, row: u32) -> usize {
        self.classes[row as usize] as usize
    }

    #[inline(always)]
    pub fn get_entries(&self, row: u32) -> &[u16] {
        let starts = &self.entry_starts[row as usize..][..2];
        &self.entries[starts[0] as usize..starts[1] as usize]
    }

    /// Returns the logarithm of each class's smoothed frequency.
    pub fn compute_prior_logits(&self) -> Vec<f32> {
        let mut totals = vec![0.5; self.n_classes];
        self.classes
            .iter()
            .zip(&self.weights)
            .for_each(|(&class, weight)| totals[class as usize] += weight);
        totals.into_iter().map(f32::ln).collect()
    }

    /// Returns the weighted log loss of `rows`, whose `logits` are row-major.
    pub fn sum_losses(&self, rows: &[u32], logits: &[f32]) -> f32 {
        let mut probabilities = logits.to_vec();
        let losses =
            probabilities.chunks_exact_mut(self.n_classes).zip(rows).map(|(values, &row)| {
                apply_softmax(values);
                -self.weights[row as usize] * values[self.get_class(row)].ln()
            });
        losses.sum()
    }
}
