//! Compares the byte kernels of the SIMD level in use with scalar sums.

use ppcrs_core::{
    GROUP_ROWS, I32Lanes, Int8Matrix, Int8Tiles, Job, Metric, PackedQueries, PrototypeScorer,
    Random, TILE_ROWS,
};

/// Returns rows of codes with a different pattern in each: constant at either limit, alternating
/// between the limits, or random in a range around the middle. The ranges give every run length.
fn draw_codes(random: &mut Random, n_rows: usize, n_features: usize, max_code: u8) -> Vec<u8> {
    let mut codes = Vec::new();
    for row in 0..n_rows {
        let (pattern, middle) = (row / 6 % 9, usize::from(max_code / 2));
        codes.extend((0..n_features).map(|feature| match pattern {
            0..5 => {
                let half_width = middle >> pattern;
                (middle - half_width + random.next_below(2 * half_width + 1)) as u8
            }
            5 => 0,
            6 => max_code,
            7 => max_code * (feature % 2) as u8,
            // With 7 bits, this is the largest magnitude for which a run has 8 quads.
            _ => middle as u8 + 32 + u8::from(feature % 32 < 16),
        }));
    }
    codes
}

#[test]
fn scores_give_the_exact_distances_between_codes() {
    let (mut random, job) = (Random::from_stream(0, [0; 3]), Job::default());
    for metric in [Metric::Euclidean, Metric::Manhattan] {
        for (n_features, n_queries) in [(1, 7), (5, 58), (17, 56), (64, 54), (130, 59), (531, 55)] {
            let max_code = Int8Tiles::get_max_code(metric);
            let rows = draw_codes(&mut random, 100, n_features, max_code);
            let query_codes = draw_codes(&mut random, n_queries, n_features, max_code);
            let groups: Vec<_> = rows.chunks(GROUP_ROWS * n_features).collect();
            let tiles = Int8Tiles::from_fn(2, n_features, metric, &job, |group, codes| {
                groups[group].clone_into(codes)
            })
            .unwrap();
            let (mut queries, mut scores) = (PackedQueries::default(), vec![Vec::new(); n_queries]);
            queries.pack(&tiles, &query_codes, n_features);
            tiles.score_all_groups(&queries, |query, output| {
                scores[query].extend(output.scores().iter().flatten().flat_map(|lanes| lanes.0))
            });
            for (query, codes) in query_codes.chunks(n_features).enumerate() {
                for (position, row) in rows.chunks(n_features).enumerate() {
                    let differences = row.iter().zip(codes).map(|(&a, &b)| a.abs_diff(b).into());
                    let expected = differences.fold(0.0, |sum, term| metric.accumulate(sum, term));
                    let actual = queries.get_offset(query) - 2 * i64::from(scores[query][position])
                        + tiles.parity(position);
                    assert_eq!(actual as f64, expected, "{metric:?}, {n_features} features");
                }
                assert!(scores[query][100..].iter().all(|&score| score < Int8Tiles::MIN_SCORE));
            }
        }
    }
}

/// Returns the results of `matrix` for each of 16 row-major `queries`, after checking that the
/// single-row kernel agrees for the first.
fn multiply_queries<const FACTOR: i32>(
    matrix: &Int8Matrix<FACTOR>,
    queries: &[u8],
) -> Vec<I32Lanes> {
    let n_columns = queries.len() / TILE_ROWS;
    let mut quads = vec![I32Lanes::default(); n_columns.div_ceil(4)];
    for (index, &code) in queries.iter().enumerate() {
        let (lane, column) = (index / n_columns, index % n_columns);
        quads[column / 4].0[lane] |= i32::from(code) << (column % 4 * 8);
    }
    let (mut results, mut single_results) = (Vec::new(), Vec::new());
    let maxima = matrix.multiply_tile(&quads, &mut results);
    assert_eq!(matrix.multiply_single(&quads, &mut single_results).0[0], maxima.0[0]);
    for (row, lanes) in results.iter().enumerate() {
        assert_eq!(single_results[row / TILE_ROWS].0[row % TILE_ROWS], lanes.0[0]);
    }
    results
}

#[test]
fn matrix_products_are_exact_for_every_weight_range() {
    let mut random = Random::from_stream(1, [0; 3]);
    // Each case is the lowest code, the step between codes, and the number of levels.
    let cases = [(125, 2, 4), (120, 1, 16), (0, 17, 16), (0, 85, 4), (64, 1, 129), (0, 1, 256)];
    for (first_code, step, n_levels) in cases {
        for n_columns in [3, 32, 301] {
            let draw_code = |index: usize| {
                let level = match index / n_columns {
                    0 => 0,
                    1 => n_levels - 1,
                    _ => random.next_below(n_levels),
                };
                (first_code + step * level) as u8
            };
            let codes: Vec<_> = (0..21 * n_columns).map(draw_code).collect();
            let mut queries: Vec<_> =
                (0..TILE_ROWS * n_columns).map(|_| random.next_below(256) as u8).collect();
            queries[..n_columns].fill(255);
            let products = multiply_queries(
                &Int8Matrix::<1>::new(&codes, n_columns, |row| row as i32),
                &queries,
            );
            let scorer =
                PrototypeScorer::from_codes(&codes, n_columns, step as u8, |row| row as i32);
            let scores = multiply_queries(&scorer, &queries);
            for (lane, query) in queries.chunks(n_columns).enumerate() {
                let mut query_terms = Vec::new();
                for (row, codes) in codes.chunks(n_columns).enumerate() {
                    let pairs =
                        codes.iter().zip(query).map(|(&a, &b)| (i32::from(a), i32::from(b)));
                    let product: i32 =
                        pairs.clone().map(|(code, value)| (code - 128) * value).sum();
                    assert_eq!(products[row].0[lane], product + row as i32);
                    let distance: i32 = pairs.map(|(code, value)| (code - value).pow(2)).sum();
                    query_terms.push(scores[row].0[lane] + distance + row as i32);
                }
                assert!(query_terms.iter().all(|&term| term == query_terms[0]));
            }
        }
    }
}
