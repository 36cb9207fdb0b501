//! An ensemble of gradient-boosted trees whose leaves have a logit for every class.
//!
//! With many classes, the splits are chosen on a random projection of the gradients, as in
//! SketchBoost (Iosipoi and Vakhrushev, 2022), so their cost does not depend on the classes.

use ppcrs_core::{Job, Random, Result, simd};

use super::bins::{BinMatrix, BinnedRows};
use super::tree::{L2_PENALTY, Split, Tree, TreeBuilder};
use super::{Fold, apply_softmax, normalize_sum};

/// The held-out loss is measured after each *stage* of this many trees.
const TREES_PER_STAGE: usize = 8;
/// Boosting stops after this many stages that reduce the mean loss by [`MIN_IMPROVEMENT`].
const N_ITER_NO_CHANGE: usize = 3;
const MIN_IMPROVEMENT: f32 = 0.001;
/// The number of stages is limited to this, divided by the cost of one tree for each member.
const TOTAL_COST: usize = 10_000_000;
const MIN_STAGES: usize = 6;
const MAX_STAGES: usize = 24;
/// The learning rate is this divided by the largest number of stages.
const TOTAL_LEARNING_RATE: f32 = 4.0;
const MAX_LEARNING_RATE: f32 = 0.5;
/// The largest change of a logit by one tree, before the learning rate.
const MAX_NEWTON_STEP: f32 = 4.0;
/// The depth grows by one with every fourfold increase of the rows, within these limits.
const MIN_DEPTH: u32 = 4;
const MAX_DEPTH: u32 = 7;
/// Each tree is grown on this many in four of the training rows.
const SAMPLED_QUARTERS: usize = 3;
/// The gain on the training rows favors features with many bins, but is less noisy than the gain on
/// the held-out rows. An importance is the latter plus this multiple of the former.
const TRAINING_GAIN_WEIGHT: f32 = 0.15;

/// A tree, and the logits that it adds, with a row for each leaf.
type LogitTree = (Tree, Vec<f32>);

pub struct BoostedTrees {
    /// The trees of all members, with their logits divided by the number of members.
    trees: Vec<LogitTree>,
    prior_logits: Vec<f32>,
    /// The logits of each fold's test rows in turn, from the member that held them out.
    pub test_logits: Vec<f32>,
    pub importances: Vec<f32>,
    /// The gain of the splits above each bin, on the training rows.
    pub bin_gains: Vec<f32>,
}

impl BoostedTrees {
    pub fn fit(rows: &BinnedRows, folds: &[Fold], seed: u64, job: &Job) -> Result<Self> {
        let cost = folds.len()
            * (rows.n_entries() + 2 * rows.n_rows() * rows.n_classes + 8 * rows.n_bins());
        let max_stages = (TOTAL_COST / cost).clamp(MIN_STAGES, MAX_STAGES);
        let learning_rate = (TOTAL_LEARNING_RATE / max_stages as f32).min(MAX_LEARNING_RATE);
        let mut members: Vec<_> = (folds.iter().enumerate())
            .map(|(index, fold)| Member::new(rows, fold, Random::from_stream(seed, [4, index, 0])))
            .collect();
        let (mut best, mut best_loss, mut n_stages_no_change) =
            (Self::from_members(rows, &members), f32::MAX, 0);
        let (n_test_rows, mut n_best_trees) =
            (folds.iter().map(|fold| fold.test_rows.len()).sum::<usize>(), 0);
        for stage in 1..=max_stages {
            let losses = job.map("", members.iter_mut(), |member| {
                for _ in 0..TREES_PER_STAGE {
                    match rows.n_classes {
                        ..=2 => member.add_tree::<2>(learning_rate),
                        3 => member.add_tree::<4>(learning_rate),
                        _ => member.add_tree::<8>(learning_rate),
                    }
                    job.checkpoint()?;
                }
                Ok(rows.sum_losses(&member.fold.test_rows, &member.get_test_logits()))
            })?;
            let loss = losses.iter().sum::<f32>() / n_test_rows.max(1) as f32;
            n_stages_no_change =
                if loss < best_loss - MIN_IMPROVEMENT { 0 } else { n_stages_no_change + 1 };
            if loss < best_loss {
                (best, best_loss, n_best_trees) =
                    (Self::from_members(rows, &members), loss, stage * TREES_PER_STAGE);
            }
            if n_stages_no_change == N_ITER_NO_CHANGE {
                break;
            }
        }
        best.trees = members
            .into_iter()
            .flat_map(|member| member.trees.into_iter().take(n_best_trees))
            .collect();
        best.trees
            .iter_mut()
            .flat_map(|(_, logits)| logits)
            .for_each(|logit| *logit /= folds.len() as f32);
        Ok(best)
    }

    /// Summarizes the current state of `members`, without their trees.
    fn from_members(rows: &BinnedRows, members: &[Member]) -> Self {
        let bin_gains: Vec<f32> = (0..rows.n_bins())
            .map(|bin| members.iter().map(|member| member.bin_gains[bin]).sum())
            .collect();
        let importances = rows.features.iter().enumerate().map(|(index, feature)| {
            let test_gain: f32 = members.iter().map(|member| member.test_gains[index]).sum();
            test_gain.max(0.0)
                + TRAINING_GAIN_WEIGHT * bin_gains[feature.get_bin_range()].iter().sum::<f32>()
        });
        Self {
            trees: Vec::new(),
            prior_logits: rows.compute_prior_logits(),
            test_logits: members.iter().flat_map(Member::get_test_logits).collect(),
            importances: normalize_sum(importances.collect()),
            bin_gains,
        }
    }

    /// Returns the row-major logits of the rows in `bins`.
    pub fn predict(&self, bins: &BinMatrix) -> Vec<f32> {
        let (mut logits, mut leaves) = (self.prior_logits.repeat(bins.n_rows), Vec::new());
        for (tree, leaf_logits) in &self.trees {
            tree.find_leaves(bins, &mut leaves);
            add_leaf_logits(&leaves, leaf_logits, &mut logits);
        }
        logits
    }
}

fn add_leaf_logits(leaves: &[u8], leaf_logits: &[f32], logits: &mut [f32]) {
    #[inline(always)]
    fn add_rows(leaves: &[u8], leaf_logits: &[f32], logits: &mut [f32], n_classes: usize) {
        for (logits, &leaf) in logits.chunks_exact_mut(n_classes).zip(leaves) {
            let terms = &leaf_logits[usize::from(leaf) * n_classes..][..n_classes];
            logits.iter_mut().zip(terms).for_each(|(logit, term)| *logit += term);
        }
    }
    // The compiler unrolls the inner loop for a constant number of classes.
    match logits.len() / leaves.len() {
        2 => add_rows(leaves, leaf_logits, logits, 2),
        3 => add_rows(leaves, leaf_logits, logits, 3),
        n_classes => {
            simd::dispatch!(simd::get_level(), _ => add_rows(leaves, leaf_logits, logits, n_classes))
        }
    }
}

/// The boosting of one ensemble member.
struct Member<'a> {
    rows: &'a BinnedRows,
    fold: &'a Fold,
    random: Random,
    trees: Vec<LogitTree>,
    /// The logits of all rows, row-major.
    logits: Vec<f32>,
    bin_gains: Vec<f32>,
    /// The gain of each feature on the held-out rows, scaled to the number of training rows.
    test_gains: Vec<f32>,
}

impl<'a> Member<'a> {
    fn new(rows: &'a BinnedRows, fold: &'a Fold, random: Random) -> Self {
        let logits = rows.compute_prior_logits().repeat(rows.n_rows());
        let (bin_gains, test_gains) = (vec![0.0; rows.n_bins()], vec![0.0; rows.features.len()]);
        Self { rows, fold, random, trees: Vec::new(), logits, bin_gains, test_gains }
    }

    fn get_test_logits(&self) -> Vec<f32> {
        let n_classes = self.rows.n_classes;
        let test_rows = self.fold.test_rows.iter();
        test_rows
            .flat_map(|&row| &self.logits[row as usize * n_classes..][..n_classes])
            .copied()
            .collect()
    }

    fn add_tree<const WIDTH: usize>(&mut self, learning_rate: f32) {
        let Self { rows, fold, .. } = *self;
        let n_classes = rows.n_classes;
        let mut probabilities = self.logits.clone();
        probabilities.chunks_exact_mut(n_classes).for_each(apply_softmax);
        let statistics = self.compute_statistics::<WIDTH>(&probabilities);
        let mut sample = Vec::with_capacity(fold.train_rows.len());
        for chunk in fold.train_rows.chunks(16) {
            let draws = self.random.next_below(1 << 31) * 2;
            let is_sampled =
                |&(index, _): &(usize, &u32)| draws >> (2 * index) & 3 < SAMPLED_QUARTERS;
            sample.extend(chunk.iter().enumerate().filter(is_sampled).map(|(_, &row)| row));
        }
        let depth = (rows.n_rows().ilog2().saturating_sub(1) / 2).clamp(MIN_DEPTH, MAX_DEPTH);
        let TreeBuilder { tree, node_sums, gains, .. } =
            TreeBuilder::grow(rows, &statistics, &mut sample, depth, &mut self.random);

        let mut leaves = Vec::new();
        tree.find_leaves(&rows.bins, &mut leaves);
        self.record_gains(&tree, &node_sums, &gains, &leaves, &statistics);
        // Each class of each leaf has the sum of its gradients, and then of its Hessians.
        let mut leaf_sums = vec![[0.0; 2]; tree.splits.len() * n_classes];
        for &row in &fold.train_rows {
            let sums = &mut leaf_sums[usize::from(leaves[row as usize]) * n_classes..][..n_classes];
            let weight = rows.weights[row as usize];
            for (sum, probability) in
                sums.iter_mut().zip(&probabilities[row as usize * n_classes..])
            {
                *sum = [
                    sum[0] + weight * probability,
                    sum[1] + weight * probability * (1.0 - probability),
                ];
            }
            sums[rows.get_class(row)][0] -= weight;
        }
        // The logits of a softmax are redundant, so each takes a fraction of its Newton step.
        let step_size = learning_rate * (1.0 - 1.0 / n_classes as f32);
        let compute_logit = |[gradient, hessian]: [f32; 2]| {
            -step_size
                * (gradient / (hessian + L2_PENALTY)).clamp(-MAX_NEWTON_STEP, MAX_NEWTON_STEP)
        };
        let leaf_logits: Vec<_> = leaf_sums.into_iter().map(compute_logit).collect();
        add_leaf_logits(&leaves, &leaf_logits, &mut self.logits);
        self.trees.push((tree, leaf_logits));
    }

    /// Returns each row's Hessian, followed by its gradient, which is projected if it does not fit.
    fn compute_statistics<const WIDTH: usize>(
        &mut self,
        probabilities: &[f32],
    ) -> Vec<[f32; WIDTH]> {
        let Self { rows, .. } = *self;
        let is_projected = rows.n_classes > WIDTH;
        let mut get_coefficient = |class: usize, output: usize| match (output, is_projected) {
            (0, _) => 0.0,
            (_, false) => f32::from(class + 1 == output),
            (_, true) => (2.0 * self.random.next_below(2) as f32 - 1.0) / (WIDTH as f32).sqrt(),
        };
        let projection: Vec<[f32; WIDTH]> = (0..rows.n_classes)
            .map(|class| std::array::from_fn(|output| get_coefficient(class, output)))
            .collect();
        let compute_row = |(probabilities, row): (&[f32], u32)| {
            let (mut values, mut hessian) =
                (projection[rows.get_class(row)].map(|value| -value), 0.0);
            for (coefficients, probability) in projection.iter().zip(probabilities) {
                values = std::array::from_fn(|output| {
                    values[output] + probability * coefficients[output]
                });
                hessian += probability * (1.0 - probability);
            }
            values[0] = hessian / 2.0;
            values.map(|value| value * rows.weights[row as usize])
        };
        probabilities.chunks_exact(rows.n_classes).zip(0..).map(compute_row).collect()
    }

    /// Adds the gain of each split of `tree` to `bin_gains` and `test_gains`.
    fn record_gains<const WIDTH: usize>(
        &mut self,
        tree: &Tree,
        node_sums: &[[f32; WIDTH]],
        gains: &[f32],
        leaves: &[u8],
        statistics: &[[f32; WIDTH]],
    ) {
        let (n_leaves, Fold { train_rows, test_rows }) = (tree.splits.len(), self.fold);
        let mut test_sums = vec![[0.0; WIDTH]; 2 * n_leaves];
        for &row in test_rows {
            let sums = &mut test_sums[n_leaves + usize::from(leaves[row as usize])];
            sums.iter_mut().zip(statistics[row as usize]).for_each(|(sum, value)| *sum += value);
        }
        let test_scale = train_rows.len() as f32 / test_rows.len().max(1) as f32;
        for (node, &split) in tree.splits.iter().enumerate().skip(1).rev() {
            test_sums[node] = std::array::from_fn(|index| {
                test_sums[2 * node][index] + test_sums[2 * node + 1][index]
            });
            if split == Split::NONE {
                continue;
            }
            // This is the first-order reduction of the held-out loss by the node's Newton step.
            let compute_test_score = |node: usize| {
                let products =
                    (1..WIDTH).map(|index| node_sums[node][index] * test_sums[node][index]);
                products.sum::<f32>() / (node_sums[node][0] + L2_PENALTY)
            };
            let test_gain = compute_test_score(2 * node) + compute_test_score(2 * node + 1)
                - compute_test_score(node);
            let feature = usize::from(split.feature);
            self.test_gains[feature] += test_scale * test_gain;
            self.bin_gains[self.rows.features[feature].first_bin + usize::from(split.bin)] +=
                gains[node];
        }
    }
}
