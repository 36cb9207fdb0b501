//! Compares the read-only tries of an `Ensemble` with a greedy traversal of the mutable trees.

use std::cmp::Reverse;

use ppcrs_core::ndarray::{Array2, ArrayView1};
use ppcrs_core::{AppearanceId, Job, Random};
use ppcrs_ppc::quantizer::{Levels, Quantizer};
use ppcrs_ppc::{
    Ensemble, EnsembleSearch, EnsembleSpec, Fusion, Partition, PatternCounts, PcTree, PpcTree,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Returns the Manhattan distance from `query` to the path that Algorithm 3 takes in `tree`, whose
/// depths correspond to `features`.
fn compute_greedy_distance(tree: &PcTree, features: &[usize], query: ArrayView1<u8>) -> u32 {
    let (mut node_index, mut distance) = (0, 0);
    for &feature in features {
        let distance_to = |value: u32| value.abs_diff(query[feature].into());
        let children =
            (0..).zip(tree.nodes()).skip(1).filter(|(_, node)| node.parent == node_index);
        let (child_index, node) = children
            .min_by_key(|(_, node)| (distance_to(node.value), Reverse(node.count), node.value))
            .unwrap();
        (node_index, distance) = (child_index, distance + distance_to(node.value));
    }
    distance
}

#[test]
fn node_counts_match_the_figures_of_the_paper() {
    let patterns = [b"abcxyz", b"abdxyz", b"aecxyu", b"fbcxyv"].map(|bytes| bytes.map(u32::from));
    for (blocks, n_nodes) in
        [(vec![(0..6).collect()], 22), (vec![vec![0, 1, 2], vec![3, 4, 5]], 16)]
    {
        let mut tree = PpcTree::new(Partition::new(blocks, 6).unwrap());
        patterns.iter().for_each(|pattern| tree.add(pattern, 1).unwrap());
        assert_eq!(tree.trees().iter().map(|tree| tree.nodes().len()).sum::<usize>(), n_nodes);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

    #[test]
    fn ensemble_distances_match_greedy_traversal_of_mutable_trees(
        seed: u64,
        n_rows in 2..60usize,
        n_features in 1..80usize,
        n_blocks in 1..4usize,
        n_levels in prop::sample::select(vec![2, 5, 16, 17, 256]),
        // One value in `sparsity` is random, and the rest are 1. Sparse rows have common prefixes
        // that are longer than one sort key of the trie builder.
        sparsity in prop::sample::select(vec![1, 3, 40]),
    ) {
        let mut random = Random::from_stream(seed, [0; 3]);
        let mut draw_level = |sparsity| if random.next_below(sparsity) == 0 { random.next_below(n_levels) as u8 } else { 1 };
        let rows = Array2::from_shape_simple_fn((n_rows, n_features), || draw_level(sparsity));
        let queries = Array2::from_shape_simple_fn((20, n_features), || draw_level(2));
        let appearance_ids: Vec<_> = (0..n_rows as u32).map(|row| AppearanceId(row % 2)).collect();
        let n_blocks = n_blocks.min(n_features);
        let blocks = (0..n_blocks).map(|first| (first..n_features).step_by(n_blocks).collect()).collect();

        let job = Job::default();
        let spec = EnsembleSpec::new(vec![0], vec![Partition::new(blocks, n_features)?], vec![0, 1], seed)?;
        let quantizer = Quantizer::fit(&rows.view(), Levels::Precomputed, &job)?;
        let pattern_counts = PatternCounts::from_table(&rows.view(), &appearance_ids, &quantizer, &job)?;
        let ensemble = Ensemble::fit(&pattern_counts, &[0, 1].map(AppearanceId), quantizer.level_codes(), &spec, Fusion::Vote, &job)?;
        let mut actual = [0.0; 40];
        EnsembleSearch::new(&ensemble, &quantizer, &queries.view(), 0..20, &job)?.compute_class_distances(&mut actual)?;

        for (class, ordering) in spec.draw_orderings().next().unwrap().iter().enumerate() {
            let mut reference = PpcTree::new(Partition::new(ordering.clone(), n_features)?);
            for row in rows.rows().into_iter().skip(class).step_by(2) {
                reference.add(&row.map(|&level| level.into()).to_vec(), 1)?;
            }
            for (query_index, query) in queries.rows().into_iter().enumerate() {
                let block_distances = reference.trees().iter().zip(ordering).map(|(tree, block)| compute_greedy_distance(tree, block, query));
                prop_assert_eq!(actual[2 * query_index + class], f64::from(block_distances.sum::<u32>()));
            }
        }
    }
}
