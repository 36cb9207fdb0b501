//! Grows one regression tree on histograms of gradient statistics.
//!
//! The statistics of a row are `WIDTH` numbers: a Hessian, and then a gradient for each output.

use ppcrs_core::{Random, simd};

use super::bins::{BinMatrix, BinnedRows};

/// It is added to the Hessian of each node.
pub const L2_PENALTY: f32 = 3.0;
/// Each side of a split needs this sum of Hessians.
const MIN_CHILD_HESSIAN: f32 = 0.05;
const MIN_SPLIT_GAIN: f32 = 0.01;
/// Each node considers a feature with this probability.
const FEATURE_SAMPLING_RATE: f64 = 0.7;

/// Rows whose `feature` is in a bin above `bin` go to the right child.
#[derive(Clone, Copy, PartialEq)]
pub struct Split {
    pub feature: u8,
    pub bin: u8,
}

impl Split {
    /// It sends every row to the left child.
    pub const NONE: Self = Self { feature: 0, bin: u8::MAX };
}

/// A complete binary tree. The root is node 1, and the children of node `i` are `2i` and `2i + 1`.
pub struct Tree {
    /// One for each inner node. The number of leaves is its length.
    pub splits: Vec<Split>,
}

impl Tree {
    /// Replaces `leaves` with the leaf of each row of `bins`.
    ///
    /// Each row starts at leaf 0, and the splits, from the root down, move it to the first leaf of
    /// their right subtree. That is more work than descending, but it vectorizes.
    pub fn find_leaves(&self, bins: &BinMatrix, leaves: &mut Vec<u8>) {
        leaves.clear();
        leaves.resize(bins.n_rows, 0);
        let n_leaves = self.splits.len();
        simd::dispatch!(simd::get_level(), _ => for (node, &split) in self.splits.iter().enumerate() {
            if split == Split::NONE {
                continue;
            }
            let subtree_leaves = n_leaves >> node.ilog2();
            let (first_leaf, step) = ((node * subtree_leaves - n_leaves) as u8, (subtree_leaves / 2) as u8);
            for (leaf, &bin) in leaves.iter_mut().zip(bins.get_column(split.feature.into())) {
                *leaf += u8::from((*leaf == first_leaf) & (bin > split.bin)) * step;
            }
        });
    }
}

pub struct TreeBuilder<'a, const WIDTH: usize> {
    rows: &'a BinnedRows,
    statistics: &'a [[f32; WIDTH]],
    random: &'a mut Random,
    pub tree: Tree,
    /// The sum of the statistics of each node's rows.
    pub node_sums: Vec<[f32; WIDTH]>,
    /// The reduction of the loss by each inner node.
    pub gains: Vec<f32>,
}

impl<'a, const WIDTH: usize> TreeBuilder<'a, WIDTH> {
    /// Grows a tree of `depth` on the rows in `sample`, and reorders `sample`.
    pub fn grow(
        rows: &'a BinnedRows,
        statistics: &'a [[f32; WIDTH]],
        sample: &mut [u32],
        depth: u32,
        random: &'a mut Random,
    ) -> Self {
        let (tree, gains) = (Tree { splits: vec![Split::NONE; 1 << depth] }, vec![0.0; 1 << depth]);
        let node_sums = vec![[0.0; WIDTH]; 2 << depth];
        let mut builder = Self { rows, statistics, random, tree, node_sums, gains };
        let (histogram, sum) = builder.build_histogram(sample);
        builder.node_sums[1] = sum;
        builder.split_node(1, sample, histogram);
        builder
    }

    /// Returns the sum of the statistics of `sample` in each bin, and in total.
    fn build_histogram(&self, sample: &[u32]) -> (Vec<[f32; WIDTH]>, [f32; WIDTH]) {
        let (mut histogram, mut total) = (vec![[0.0; WIDTH]; self.rows.n_bins()], [0.0; WIDTH]);
        for &row in sample {
            let values = self.statistics[row as usize];
            total = add(total, values);
            for &bin in self.rows.get_entries(row) {
                let sum = &mut histogram[usize::from(bin)];
                *sum = add(*sum, values);
            }
        }
        for feature in &self.rows.features {
            let bins = &mut histogram[feature.get_bin_range()];
            bins[feature.mode_bin] = bins.iter().copied().fold(total, subtract);
        }
        (histogram, total)
    }

    fn split_node(&mut self, node: usize, sample: &mut [u32], mut histogram: Vec<[f32; WIDTH]>) {
        let Some((split, left_sum)) = self.find_best_split(node, &histogram) else { return };
        self.tree.splits[node] = split;
        self.node_sums[2 * node] = left_sum;
        self.node_sums[2 * node + 1] = subtract(self.node_sums[node], left_sum);
        if 2 * node >= self.tree.splits.len() {
            return;
        }
        let (bins, mut n_left) = (self.rows.bins.get_column(split.feature.into()), 0);
        for index in 0..sample.len() {
            let is_left = bins[sample[index] as usize] <= split.bin;
            sample.swap(index, n_left);
            n_left += usize::from(is_left);
        }
        let (left, right) = sample.split_at_mut(n_left);
        let mut children = [(2 * node, left), (2 * node + 1, right)];
        children.sort_by_key(|(_, rows)| rows.len());
        // The histogram of the larger child is the difference of the other two.
        let [(smaller_node, smaller), (larger_node, larger)] = children;
        let smaller_histogram = self.build_histogram(smaller).0;
        histogram
            .iter_mut()
            .zip(&smaller_histogram)
            .for_each(|(sum, &part)| *sum = subtract(*sum, part));
        self.split_node(smaller_node, smaller, smaller_histogram);
        self.split_node(larger_node, larger, histogram);
    }

    /// Returns the split with the largest gain and the sum of its left side, and records the gain.
    fn find_best_split(
        &mut self,
        node: usize,
        histogram: &[[f32; WIDTH]],
    ) -> Option<(Split, [f32; WIDTH])> {
        let total = self.node_sums[node];
        let (mut best, mut best_score) = (None, compute_score(total) + MIN_SPLIT_GAIN);
        for (index, feature) in self.rows.features.iter().enumerate() {
            if self.random.next_f64() > FEATURE_SAMPLING_RATE {
                continue;
            }
            let mut left = [0.0; WIDTH];
            let Some((_, bins)) = histogram[feature.get_bin_range()].split_last() else { continue };
            for (bin, &sum) in bins.iter().enumerate() {
                left = add(left, sum);
                let right = subtract(total, left);
                let score = compute_score(left) + compute_score(right);
                if score > best_score && left[0].min(right[0]) >= MIN_CHILD_HESSIAN {
                    (best, best_score) =
                        (Some((Split { feature: index as u8, bin: bin as u8 }, left)), score);
                }
            }
        }
        self.gains[node] = best_score - compute_score(total);
        best
    }
}

/// Returns twice the reduction of the loss by a Newton step on a node with this `sum`.
#[inline(always)]
fn compute_score<const WIDTH: usize>(sum: [f32; WIDTH]) -> f32 {
    sum[1..].iter().map(|gradient| gradient * gradient).sum::<f32>() / (sum[0] + L2_PENALTY)
}

#[inline(always)]
fn add<const WIDTH: usize>(a: [f32; WIDTH], b: [f32; WIDTH]) -> [f32; WIDTH] {
    std::array::from_fn(|index| a[index] + b[index])
}

#[inline(always)]
fn subtract<const WIDTH: usize>(a: [f32; WIDTH], b: [f32; WIDTH]) -> [f32; WIDTH] {
    std::array::from_fn(|index| a[index] - b[index])
}
