//! Tests of the public interface of `ppcrs-core`.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ppcrs_core::codec::{Reader, Writer};
use ppcrs_core::memory::Array;
use ppcrs_core::ndarray::Array2;
use ppcrs_core::{
    AppearanceId, ColumnStats, Error, Job, OVERREAD_BYTES, Observer, PackedRows, Packing, Progress,
    Random, RowsByClass, break_probability_tie, encode_by_first_appearance, simd,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn packed_distances_match_scalar_sum_for_every_feature_count_and_simd_level() {
    let mut random = Random::from_stream(1, [0; 3]);
    for (packing, bound) in [(Packing::Nibbles, 16), (Packing::Bytes, 256)] {
        for n_features in 1..200 {
            let mut draw_bytes =
                |len, bound| (0..len).map(|_| random.next_below(bound) as u8).collect::<Vec<_>>();
            let rows = draw_bytes(3 * n_features, bound);
            let queries = draw_bytes(2 * n_features + OVERREAD_BYTES, 256);
            let mut bytes = Vec::new();
            rows.chunks(n_features).for_each(|row| packing.pack(row, &mut bytes));
            bytes.extend([0xff; OVERREAD_BYTES]);
            let compute_distance = |row: usize, query: usize| -> u32 {
                (0..n_features)
                    .map(|feature| {
                        let row_value = rows[row * n_features + feature];
                        u32::from(row_value.abs_diff(queries[query * n_features + feature]))
                    })
                    .sum()
            };
            let expected = [compute_distance(2, 1), compute_distance(0, 1), compute_distance(1, 0)];
            for simd::NamedLevel { name: level_name, level, .. } in simd::get_available_levels() {
                let packed_rows = PackedRows { packing, n_features, bytes: &bytes };
                let mut actual = [0; 3];
                simd::dispatch!(level, simd => packed_rows.compute_manhattan_distances(
                    simd, &[2, 0, 1], &queries, n_features, &[1, 1, 0], &mut actual,
                ));
                assert_eq!(actual, expected, "{level_name}, {n_features} features");
            }
        }
    }
}

#[test]
fn random_streams_are_reproducible_and_distinct() {
    let draw_permutation = |stream_key| {
        let mut items: Vec<_> = (0..8).collect();
        Random::from_stream(7, stream_key).shuffle(&mut items);
        items
    };
    // If this permutation changes, so does every model that is trained with a seed.
    assert_eq!(draw_permutation([1, 2, 3]), [3, 4, 5, 2, 6, 0, 7, 1]);
    assert_ne!(draw_permutation([1, 2, 3]), draw_permutation([1, 3, 2]));
}

#[test]
fn appearance_ids_number_classes_by_first_appearance() {
    let (appearance_ids, n_classes) = encode_by_first_appearance([7, 2, 7, 0, 2].into_iter());
    assert_eq!(n_classes, 3);
    assert_eq!(AppearanceId::as_raw(&appearance_ids), [0, 1, 0, 2, 1]);
    assert_eq!(AppearanceId::from_raw(&[0, 1, 0, 2, 1]), appearance_ids);
}

#[test]
fn ties_are_broken_by_class_size_then_first_appearance() {
    let order = RowsByClass::new(&[2, 0, 1, 1], 3).unwrap().tie_break_order();
    assert_eq!(order.classes(), [1, 2, 0]);
    assert_eq!(order.argmin(|class| [5, 6, 5][class]), 2);
}

#[test]
fn break_probability_tie_adds_one_ulp_only_if_tied() {
    let (mut tied, mut untied) = ([0.5, 0.5], [0.25, 0.75]);
    break_probability_tie(&mut tied, 1);
    break_probability_tie(&mut untied, 1);
    assert_eq!((tied, untied), ([0.5, 0.5f64.next_up()], [0.25, 0.75]));
}

#[test]
fn map_returns_results_in_task_order_or_the_first_error() {
    let job = Job::new(Some(-1));
    assert_eq!(job.map("", 0..5000, Ok).unwrap(), (0..5000).collect::<Vec<_>>());
    let run_task = |task: usize| if task < 70 { Ok(()) } else { Err(Error::OutOfMemory(task)) };
    assert!(matches!(job.map("", 0..5000, run_task), Err(Error::OutOfMemory(70))));
}

#[test]
fn observer_interrupts_non_terminating_tasks() {
    struct StopsAtThirdPoll(AtomicUsize);
    impl Observer for StopsAtThirdPoll {
        fn poll(&self, progress: Progress) -> bool {
            assert_eq!((progress.stage, progress.total), ("waiting", 4));
            self.0.fetch_add(1, Relaxed) < 2
        }
    }
    let observer = StopsAtThirdPoll(AtomicUsize::new(0));
    let job = Job::default().with_observer(&observer);
    let result: Result<Vec<()>, _> = job.map("waiting", 0..4, |_| {
        loop {
            job.checkpoint()?
        }
    });
    assert!(matches!(result, Err(Error::Interrupted)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Default::default() })]

    #[test]
    fn threshold_is_the_smallest_value_with_at_least_the_z_score(
        values in prop::collection::vec(-1.0..1.0f64, 2..20),
        exponent in -300..308,
        z_score in -0.75..0.75f64,
    ) {
        let column = Array2::from_shape_fn((values.len(), 1), |(row, _)| values[row] * 10f64.powi(exponent));
        let stats = ColumnStats::from_table(&column.view(), &Job::default()).unwrap()[0];
        let sum_of_squares: f64 = column.iter().map(|&value| stats.standardize(value).powi(2)).sum();
        prop_assert!((sum_of_squares / values.len() as f64 - 1.0).abs() < 1e-9);
        let threshold = stats.find_threshold(z_score);
        prop_assert!(stats.standardize(threshold) >= z_score);
        prop_assert!(stats.standardize(threshold.next_down()) < z_score);
    }

    #[test]
    fn codec_round_trips_at_any_alignment(
        varint in 0..usize::MAX >> 1,
        text in ".*",
        values in prop::collection::vec(any::<u64>(), 0..1000),
        offset in 0..8usize,
    ) {
        let mut writer = Writer::default();
        writer.write_varint(varint);
        writer.write_string(&text);
        writer.write_array(&Array::from(values.clone()));
        let bytes = bytes::Bytes::from([vec![0; offset], writer.into_parts().concat()].concat());
        let mut reader = Reader::new(bytes.slice(offset..));
        prop_assert_eq!(reader.read_varint()?, varint);
        prop_assert_eq!(reader.read_string()?, text);
        prop_assert_eq!(reader.read_array::<u64>()?.to_vec(), values);
        reader.finish()?;
    }
}

#[test]
fn nested_parallel_maps_do_not_deadlock() {
    let job = Job::default();
    let sum_below = |end: usize| Ok(job.map("inner", 0..end, Ok)?.into_iter().sum::<usize>());
    let expected: Vec<_> = (0..300).map(|end| (0..end).sum::<usize>()).collect();
    assert_eq!(job.map("outer", 0..300, sum_below).unwrap(), expected);
}

#[test]
fn softmax_matches_the_platform_exponential() {
    for step in 0..6000 {
        let logit = -0.1 * f64::from(step) * 0.999;
        let mut values = [0.0, logit, f64::NEG_INFINITY];
        ppcrs_core::softmax(&mut values);
        assert!((values[1] / values[0] / logit.exp() - 1.0).abs() < 1e-15, "{logit}");
        assert_eq!(values[2], 0.0);
    }
}
