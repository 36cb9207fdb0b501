//! Partitions the rows of one k-d tree node among its children, by repeated binary splits.

use std::cell::Cell;

use ppcrs_core::{Job, Result, RowStore, TILE_ROWS, Table, select_nth};

/// The maximum number of rows that are sampled to choose a split.
const MAX_SAMPLE_ROWS: usize = 32;
/// The number of sampled values that are compared to detect ties.
const N_TIE_SAMPLES: usize = 12;
/// The approximate capacity of a node whose children are leaves, if splits must not separate tied
/// values. Such leaves are only partly filled.
const BOTTOM_NODE_ROWS: usize = 112;
/// Splitting more rows than this is followed by a check for an interrupt.
const MAX_UNCHECKED_ROWS: usize = 1 << 12;

/// The scratch buffers for splitting, which one thread reuses.
#[derive(Default)]
pub struct KdSplitter {
    sample: Vec<f64>,
    keys: Vec<u64>,
    above: Vec<u32>,
}

/// The feature on which to split some rows, with its statistics in a sample of them.
struct SplitFeature {
    feature: usize,
    mean: f64,
    has_ties: bool,
}

impl KdSplitter {
    /// Reorders `members`, and returns one subslice for each child of their node. It splits the
    /// largest part in two until there are 16 parts or all are small enough.
    ///
    /// A feature with ties is split at its mean, unless `is_balanced` is set or one side would be
    /// nearly empty. Any other split is near the median, at a multiple of the capacity of a child.
    pub fn split_node<'a>(
        &mut self,
        rows: &RowStore,
        members: &'a mut [u32],
        is_balanced: bool,
        job: &Job,
    ) -> Result<Vec<&'a mut [u32]>> {
        // This is the capacity of a child in a complete tree, which features without ties produce.
        let child_capacity = TILE_ROWS.pow((members.len().max(TILE_ROWS + 1) - 1).ilog(TILE_ROWS));
        let mut max_unsplit_len =
            if members.len() > BOTTOM_NODE_ROWS { BOTTOM_NODE_ROWS } else { TILE_ROWS };
        let mut parts = vec![members];
        while let Some(largest) = (0..parts.len()).max_by_key(|&index| parts[index].len())
            && parts.len() < TILE_ROWS
            && parts[largest].len() > max_unsplit_len
        {
            let part = std::mem::take(&mut parts[largest]);
            let SplitFeature { feature, mean, has_ties } = self.choose_feature(rows, part);
            if parts.len() == 1 && !has_ties {
                max_unsplit_len = child_capacity;
            }
            let n_below = if has_ties && !is_balanced {
                self.partition_by_value(rows, part, feature, mean)
            } else {
                0
            };
            if part.len() > MAX_UNCHECKED_ROWS {
                job.checkpoint()?;
            }
            // Near the leaves, splitting off one or two rows would produce nearly empty tiles.
            let min_side_len = if part.len() > BOTTOM_NODE_ROWS { 1 } else { 3 };
            let n_below = match n_below.min(part.len() - n_below) < min_side_len {
                true => {
                    let alignment =
                        if max_unsplit_len == child_capacity { child_capacity } else { TILE_ROWS };
                    let middle = part.len().div_ceil(alignment).div_ceil(2) * alignment;
                    self.partition_by_count(rows, part, feature, mean, middle, job)
                        .map(|()| middle)?
                }
                false => n_below,
            };
            let (below, above) = part.split_at_mut(n_below);
            parts.splice(largest..=largest, [below, above]);
        }
        Ok(parts)
    }

    /// Reorders `part` by recursive median splits, so that each chunk of `group_size` rows is
    /// spatially compact.
    pub fn sort_into_groups(
        &mut self,
        rows: &RowStore,
        part: &mut [u32],
        group_size: usize,
        job: &Job,
    ) -> Result<()> {
        if part.len() <= group_size {
            return Ok(());
        }
        let (SplitFeature { feature, mean, .. }, middle) = (
            self.choose_feature(rows, part),
            part.len().div_ceil(group_size).div_ceil(2) * group_size,
        );
        self.partition_by_count(rows, part, feature, mean, middle, job)?;
        let (below, above) = part.split_at_mut(middle);
        self.sort_into_groups(rows, below, group_size, job)
            .and_then(|()| self.sort_into_groups(rows, above, group_size, job))
    }

    /// Returns the feature with the greatest mean absolute deviation in an evenly spaced sample of
    /// `part`. That measure is less sensitive to outliers than the variance.
    fn choose_feature(&mut self, rows: &RowStore, part: &[u32]) -> SplitFeature {
        let (n_features, n_sampled) = (rows.n_columns(), MAX_SAMPLE_ROWS.min(part.len() / 4 + 8));
        self.sample.clear();
        self.sample.resize((n_sampled + 2) * n_features, 0.0);
        let (sums, sample) = self.sample.split_at_mut(2 * n_features);
        let (means, deviations) = sums.split_at_mut(n_features);
        for (index, row) in sample.chunks_exact_mut(n_features).enumerate() {
            rows.read_rows(part[index * part.len() / n_sampled] as usize, row);
            means
                .iter_mut()
                .zip(row)
                .for_each(|(mean, value)| *mean += *value * (1.0 / n_sampled as f64));
        }
        for row in sample.chunks_exact(n_features) {
            deviations
                .iter_mut()
                .zip(&*means)
                .zip(row)
                .for_each(|((deviation, mean), value)| *deviation += (value - mean).abs());
        }
        let feature =
            (0..n_features).max_by_key(|&feature| deviations[feature].to_bits()).unwrap_or(0);
        let iter_values = || sample[feature..].iter().step_by(n_features).take(N_TIE_SAMPLES);
        let has_ties = iter_values()
            .enumerate()
            .any(|(index, value)| iter_values().take(index).any(|earlier| earlier == value));
        SplitFeature { feature, mean: means[feature], has_ties }
    }

    /// Moves the rows whose `feature` is at most `threshold` to the start of `part`, and returns
    /// their count. Equal values stay on one side, so the boxes of a discrete feature do not touch.
    fn partition_by_value(
        &mut self,
        rows: &RowStore,
        part: &mut [u32],
        feature: usize,
        threshold: f64,
    ) -> usize {
        self.above.clear();
        self.above.extend(&*part);
        let (mut n_below, mut n_above) = (0, 0);
        let above = Cell::from_mut(&mut self.above[..]).as_slice_of_cells();
        // Each row is written to both sides and only one count advances, which avoids a branch.
        rows.for_each_value(feature, above.iter().map(Cell::get), |row, value| {
            part[n_below] = row;
            above[n_above].set(row);
            n_below += usize::from(value <= threshold);
            n_above += usize::from(value > threshold);
        });
        part[n_below..].copy_from_slice(&self.above[..n_above]);
        n_below
    }

    /// Moves the `n_below` rows with the smallest `feature` to the start of `part`, and breaks ties
    /// by row index. Values are compared as f32 differences from `origin`. That rounding cannot
    /// affect a search result, because the boxes are computed from the rows and not from the
    /// splits.
    fn partition_by_count(
        &mut self,
        rows: &RowStore,
        part: &mut [u32],
        feature: usize,
        origin: f64,
        n_below: usize,
        job: &Job,
    ) -> Result<()> {
        self.keys.clear();
        rows.for_each_value(feature, part.iter().copied(), |row, value| {
            let bits = ((value - origin) as f32).to_bits();
            // Flipping all bits of a negative float, or the sign bit of another, makes them
            // sortable.
            let sortable_bits = bits ^ ((bits as i32 >> 31) as u32 | 1 << 31);
            self.keys.push(u64::from(sortable_bits) << 32 | u64::from(row));
        });
        select_nth(&mut self.keys, n_below, job)?;
        part.iter_mut().zip(&self.keys).for_each(|(row, &key)| *row = key as u32);
        Ok(())
    }
}
