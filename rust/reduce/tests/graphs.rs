//! Tests the proximity graphs against their definitions, and against each other.

use std::collections::BTreeSet;

use ppcrs_core::ndarray::Array2;
use ppcrs_core::{Job, Metric, Random, RowStore};
use ppcrs_reduce::editing::Proximity;

const N_POINTS: usize = 150;

/// The nearest-neighbor graph is a subgraph of the relative neighborhood graph, which is a subgraph
/// of the Gabriel graph.
#[test]
fn proximity_graphs_match_their_definitions_and_are_nested() {
    let cases = [(1, 500), (2, 12), (2, 1000), (5, 4), (20, 100)];
    for (seed, (n_features, n_values)) in (0..).zip(cases) {
        let (mut random, job) = (Random::from_stream(seed, [0; 3]), Job::default());
        let table = Array2::from_shape_simple_fn((N_POINTS, n_features), || {
            0.1 * random.next_below(n_values) as f64
        });
        let points = RowStore::from_table(&table.view(), &job).unwrap();
        let distances = Array2::from_shape_fn((N_POINTS, N_POINTS), |(a, b)| {
            points.compute_distance(Metric::Euclidean, a, table.row(b).as_slice().unwrap())
        });
        // A point `z` blocks the edge `(a, b)` if `combine` of its squared distances to `a` and `b`
        // is less than the squared distance between them.
        let find_expected_edges = |combine: fn(f64, f64) -> f64| -> BTreeSet<_> {
            let is_edge = |&(a, b): &(usize, usize)| {
                a != b
                    && (0..N_POINTS)
                        .all(|z| combine(distances[(a, z)], distances[(b, z)]) >= distances[(a, b)])
            };
            (0..N_POINTS).flat_map(|a| (0..N_POINTS).map(move |b| (a, b))).filter(is_edge).collect()
        };
        let find_actual_edges = |proximity: Proximity| -> BTreeSet<_> {
            let lists = proximity.build_adjacency_lists(&points, &job).unwrap();
            let lists = lists.into_iter().enumerate();
            lists.flat_map(|(a, list)| list.into_iter().map(move |b| (a, b as usize))).collect()
        };
        let relative_edges = find_actual_edges(Proximity::Relative);
        let gabriel_edges = find_actual_edges(Proximity::Gabriel);
        assert_eq!(relative_edges, find_expected_edges(f64::max));
        assert_eq!(gabriel_edges, find_expected_edges(|a, b| a + b));
        assert!(relative_edges.is_subset(&gabriel_edges));
        for a in 0..N_POINTS {
            let nearest =
                (0..N_POINTS).filter(|&b| b != a).min_by_key(|&b| distances[(a, b)].to_bits());
            assert!(relative_edges.contains(&(a, nearest.unwrap())));
        }
    }
}
