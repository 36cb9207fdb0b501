//! Compares [`CellIndex`] with a scan of canonical distances, also where `Auto` would reject it.

use ppcrs_core::Random;
use ppcrs_core::ndarray::{Array2, Axis};

use super::*;
use crate::brute::BruteForce;
use crate::{QueryBatches, Request};

const N_ROWS: usize = 2100;
const N_QUERIES: usize = 40;

/// Returns integers in 12 clusters that span few dimensions, with many ties.
fn make_clusters(n_features: usize) -> Array2<f64> {
    let mut random = Random::from_stream(0, [0; 3]);
    let mut draw =
        |shape, bound| Array2::from_shape_simple_fn(shape, || random.next_below(bound) as f64);
    let (centers, mut latent) = (draw((12, 4), 6) * 4.0, draw((N_ROWS + N_QUERIES, 4), 4));
    for (index, mut row) in latent.rows_mut().into_iter().enumerate() {
        row += &centers.row(index % 12);
    }
    let mixing = draw((4, n_features), 3) - 1.0;
    latent.dot(&mixing) + draw((N_ROWS + N_QUERIES, n_features), 2)
}

/// Checks all kinds of request, and returns the mean number of rows that a 1-NN query scores.
fn assert_matches_exact_scan(table: &Array2<f64>, is_projected: bool) -> usize {
    let job = Job::default();
    let rows = RowStore::from_table(&table.slice_axis(Axis(0), (..N_ROWS).into()), &job).unwrap();
    // The queries overlap the rows, and the first few are far outside them.
    let mut queries = table.slice_axis(Axis(0), (N_ROWS - 8..).into()).to_owned();
    let unit = table[(1, 0)] - table[(0, 0)] + table[(1, 1)] - table[(0, 1)];
    queries
        .column_mut(1)
        .iter_mut()
        .zip([9.0, -300.0, 1e9])
        .for_each(|(value, shift)| *value += shift * unit);
    let (cells, exact) = (
        CellIndex::new(&rows, is_projected, &job).unwrap().unwrap(),
        BruteForce::Exact(rows, Metric::Euclidean),
    );
    let queries = queries.view();
    let make_batches = |index| QueryBatches::new(index, &queries, 1, &job).unwrap();
    let radius =
        make_batches(&exact).collect_neighbors(&Request::nearest(30)).unwrap()[9][29].distance;
    let filter = |query: usize, row: u32| (query + row as usize).is_multiple_of(40);
    for request in [
        Request::nearest(1),
        Request::nearest(10).with_self_excluded(),
        Request::nearest(300),
        Request::nearest(3).with_filter(&filter, 0),
        Request::within(radius),
    ] {
        let expected = make_batches(&exact).collect_neighbors(&request).unwrap();
        assert!(
            make_batches(&cells).collect_neighbors(&request).unwrap() == expected,
            "k = {}",
            request.k
        );
    }
    let counts = make_batches(&cells)
        .map(&Request::nearest(1), 1, |collector, out| out[0] = collector.n_distances);
    counts.unwrap().iter().sum::<usize>() / queries.nrows()
}

#[test]
fn cells_are_exact_and_prune_rows_at_any_scale_and_offset() {
    for (n_features, is_projected) in [(9, false), (131, true)] {
        for (step, offset) in [(1.0, 0.0), (0.1, 1.7e9), (1e-90, 0.0), (1e90, 0.0)] {
            let table = make_clusters(n_features) * step + offset;
            assert!(assert_matches_exact_scan(&table, is_projected) < N_ROWS / 2);
        }
    }
}

#[test]
fn cells_are_exact_with_outliers_and_duplicates() {
    for (n_features, is_projected) in [(9, false), (131, true)] {
        let mut table = make_clusters(n_features) * 0.3;
        for row in (5..N_ROWS + N_QUERIES).step_by(61) {
            table[(row, row % n_features)] *= -1e5;
        }
        let duplicate = table.row(N_ROWS - 1).to_owned();
        table.slice_axis_mut(Axis(0), (300..900).into()).assign(&duplicate);
        assert_matches_exact_scan(&table, is_projected);
    }
}

#[test]
fn rows_without_a_principal_subspace_are_not_projected() {
    let mut random = Random::from_stream(1, [0; 3]);
    let table = Array2::from_shape_simple_fn((N_ROWS + N_QUERIES, 128), || random.next_f64());
    let (rows, job) = (table.view(), Job::default());
    assert!(
        CellIndex::new(&RowStore::from_table(&rows, &job).unwrap(), true, &job).unwrap().is_none()
    );
    assert_matches_exact_scan(&table, false);
}
