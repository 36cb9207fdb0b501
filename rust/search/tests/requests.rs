//! Compares every index, and `LiveSet`, with a naive oracle on the requests that the reducers make.

use ppcrs_core::ndarray::Array2;
use ppcrs_core::{Job, Random, RowStore};
use ppcrs_search::{Algorithm, Collector, Index, LiveSet, Metric, Neighbor, QueryBatches, Request};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const METRICS: [Metric; 4] =
    [Metric::Euclidean, Metric::Manhattan, Metric::Chebyshev, Metric::Hamming];

/// Returns random multiples of `step` with only six distinct values, so that ties are frequent. A
/// `step` of 1 is stored as u8, 0.5 as f32 and 0.1 as f64.
fn make_table(random: &mut Random, n_rows: usize, n_features: usize, step: f64) -> Array2<f64> {
    Array2::from_shape_simple_fn((n_rows, n_features), || random.next_below(6) as f64 * step)
}

/// The oracle: it computes every distance, and relies on a stable sort to break ties by row index.
fn find_expected_neighbors(
    rows: &Array2<f64>,
    metric: Metric,
    query: &[f64],
    query_index: usize,
    request: &Request,
) -> Vec<Neighbor> {
    let to_neighbor = |(row, values): (u32, &[f64])| Neighbor {
        distance: metric.reduced_distance(query, values),
        row,
    };
    let mut neighbors: Vec<_> =
        (0..).zip(rows.as_slice().unwrap().chunks(query.len())).map(to_neighbor).collect();
    neighbors.retain(|neighbor| {
        neighbor.distance <= request.radius
            && request.filter.is_none_or(|accepts| accepts(query_index, neighbor.row))
    });
    neighbors.sort_by(|a, b| a.distance.total_cmp(&b.distance));
    neighbors.truncate(request.k);
    neighbors
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

    #[test]
    fn indexes_match_the_oracle_with_filters_ties_radii_and_outlier_queries(
        seed: u64,
        n_rows in 1..700usize,
        n_features in prop::sample::select(vec![1, 2, 5, 12, 27, 101]),
        step in prop::sample::select(vec![1.0, 0.5, 0.1]),
        metric in prop::sample::select(METRICS.to_vec()),
        k in prop::sample::select(vec![1, 2, 7, 17, 30, 60, usize::MAX]),
        radius in prop::sample::select(vec![0.0, 2.0, f64::INFINITY, f64::INFINITY]),
        filter_modulus in prop::sample::select(vec![1, 2, 50]),
    ) {
        let (mut random, job) = (Random::from_stream(seed, [0; 3]), Job::default());
        let rows = make_table(&mut random, n_rows, n_features, step);
        let mut queries = make_table(&mut random, 15, n_features, step);
        queries.column_mut(0).iter_mut().zip([9.0, -30.0, 1e3, -1e9]).for_each(|(value, offset)| *value += offset);
        queries.row_mut(4).mapv_inplace(|value| value * 40.0 - 100.0);
        let filter = |query_index: usize, row: u32| (query_index + row as usize).is_multiple_of(filter_modulus);
        let request = Request { radius, ..Request::nearest(k) }.with_filter(&filter, 0);
        let expected: Vec<_> = queries.rows().into_iter().enumerate()
            .map(|(query_index, query)| {
                find_expected_neighbors(&rows, metric, query.as_slice().unwrap(), query_index, &request)
            })
            .collect();
        for (algorithm, name) in Algorithm::NAMED {
            let index = algorithm.build(&RowStore::from_table(&rows.view(), &job)?, metric, 1, &job)?;
            let actual = QueryBatches::new(&*index, &queries.view(), 1, &job)?.collect_neighbors(&request)?;
            prop_assert_eq!(&actual, &expected, "{}", name);
        }
    }

    #[test]
    fn live_set_matches_the_oracle_after_insertions_and_removals(
        seed: u64,
        step in prop::sample::select(vec![1.0, 0.1]),
        metric in prop::sample::select(METRICS.to_vec()),
        k in 1..6usize,
    ) {
        let (mut random, job) = (Random::from_stream(seed, [0; 3]), Job::default());
        let (rows, queries) = (make_table(&mut random, 600, 4, step), make_table(&mut random, 7, 4, step));
        let store = RowStore::from_table(&rows.view(), &job)?;
        let (mut live_set, mut is_member) = (LiveSet::new(&store, metric, k), [false; 600]);
        for round in 0..20 {
            // Early rounds mostly insert and late rounds mostly remove. Some removed rows are
            // reinserted.
            for _ in 0..random.next_below(200) {
                let row = random.next_below(600);
                is_member[row] = random.next_below(20) >= round;
                if is_member[row] { live_set.insert([row as u32], &job)? } else { live_set.remove([row as u32], &job)? }
            }
            let request = Request::nearest(k);
            let mut collectors: Vec<_> =
                (0..7).map(|query_index| Collector::new(&request.with_self_excluded(), query_index)).collect();
            live_set.search(queries.as_slice().unwrap(), &mut collectors, &job)?;
            let filter = |query_index: usize, row: u32| is_member[row as usize] && query_index != row as usize;
            for (query_index, (query, collector)) in queries.rows().into_iter().zip(&mut collectors).enumerate() {
                let query = query.as_slice().unwrap();
                let expected = find_expected_neighbors(&rows, metric, query, query_index, &request.with_filter(&filter, 0));
                prop_assert_eq!(collector.finish(), expected);
            }
        }
    }
}
