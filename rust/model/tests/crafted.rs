//! Tests on files that have a valid checksum, but contents that are invalid or designed to use as
//! much memory as possible. `docs/file-format.md` defines the fields that the tests write.

mod integer_prototypes;
mod resource_limits;

use ppcrs_core::codec::{Writer, choose_alignment};
use ppcrs_core::memory::Array;
use ppcrs_core::{MAX_FEATURES, Random};
use ppcrs_model::{Error, Job, Model};
use resource_limits::{append_checksum, try_load_and_predict};

/// A tag and the contents of its section.
type Section = ([u8; 4], Vec<u8>);
/// The number of an operation of an affine transform, and the number of its values.
type AffineStep = (usize, usize);

// The numbers of metrics, search algorithms and affine operations in a file.
const EUCLIDEAN: usize = 0;
const COSINE: usize = 3;
const N_METRICS: usize = 5;
const AUTO: usize = 0;
const N_ALGORITHMS: usize = 8;
const ADD: usize = 0;
const MULTIPLY: usize = 1;
const PROJECT: usize = 5;

/// A list length just above a power of two, at which a doubling `Vec` has the most unused capacity.
const LIST_LENGTH: usize = (1 << 14) + 1;

/// Returns a model file with `sections` and a valid checksum.
fn build_file(sections: &[Section]) -> Vec<u8> {
    let mut body = Writer::default();
    body.write_bytes(b"\x89PPCRS\r\n\x01\x00");
    body.write_scalar(sections.len() as u16);
    for (tag, contents) in sections {
        body.write_bytes(tag);
        body.write_scalar(contents.len() as u64);
    }
    for (_, contents) in sections {
        body.write_padding(choose_alignment(contents.len(), 8));
        body.write_bytes(contents);
    }
    append_checksum(&body.into_parts().concat())
}

/// The inverse of [`build_file`].
fn split_sections(file: &[u8]) -> Vec<Section> {
    let section_table = file[12..].as_chunks::<12>().0.iter().take(file[10].into());
    let mut end_offset = 12 + 12 * section_table.len();
    let read_section = |entry: &[u8; 12]| {
        let n_bytes = u64::from_le_bytes(entry[4..].try_into().unwrap()) as usize;
        end_offset = end_offset.next_multiple_of(choose_alignment(n_bytes, 8)) + n_bytes;
        (entry[..4].try_into().unwrap(), file[end_offset - n_bytes..end_offset].to_vec())
    };
    section_table.map(read_section).collect()
}

/// Reads the model files in `tests/format_1`. It skips those that test label types, because only
/// the Python package interprets those types.
fn read_fixture_files() -> Vec<Vec<u8>> {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/format_1");
    let mut paths: Vec<_> =
        std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.ends_with(".ppcrs") && !name.starts_with("labels")
    });
    paths.sort();
    paths.iter().map(|path| std::fs::read(path).unwrap()).collect()
}

/// Returns the bytes that `write` writes.
fn collect_bytes(write: impl FnOnce(&mut Writer)) -> Vec<u8> {
    let mut writer = Writer::default();
    write(&mut writer);
    writer.into_parts().concat()
}

fn write_varints(writer: &mut Writer, values: impl IntoIterator<Item = usize>) {
    values.into_iter().for_each(|value| writer.write_varint(value));
}

fn encode_varints(values: impl IntoIterator<Item = usize>) -> Vec<u8> {
    collect_bytes(|writer| write_varints(writer, values))
}

#[test]
fn any_varint_at_any_offset_is_rejected_or_loads() {
    const LARGE_VALUES: [usize; 6] =
        [257, 10_000, 1 << 16, (1 << 31) - 1, 1 << 32, usize::MAX >> 1];
    // The number of files that are rejected, and the number that load.
    let mut outcome_counts = [0; 2];
    for file in read_fixture_files() {
        let sections = split_sections(&file);
        assert!(try_load_and_predict(&file) && build_file(&sections) == file);
        for (section_index, (_, contents)) in sections.iter().enumerate() {
            // After its first bytes a long section has only array elements, so those are sampled.
            let is_sampled =
                |offset: &usize| *offset < 200 || offset.is_multiple_of(contents.len() / 150);
            for offset in (0..contents.len()).filter(is_sampled) {
                let byte = usize::from(contents[offset]);
                let small_values = [0, byte.saturating_sub(1), byte + 1, 127];
                for value in small_values.into_iter().chain(LARGE_VALUES) {
                    let mut mutated_sections = sections.clone();
                    let (_, contents) = &mut mutated_sections[section_index];
                    contents.splice(offset..=offset, encode_varints([value]));
                    let is_loaded = try_load_and_predict(&build_file(&mutated_sections));
                    outcome_counts[usize::from(is_loaded)] += 1;
                }
            }
        }
    }
    assert!(outcome_counts.iter().all(|&n_files| n_files > 10_000), "{outcome_counts:?}");
}

#[test]
fn mutated_section_table_is_rejected_or_loads() {
    for file in read_fixture_files() {
        for offset in 8..12 + 12 * usize::from(file[10]) {
            for byte in [0, 0xff, file[offset] ^ 1, file[offset] ^ 8] {
                let mut body = file[..file.len() - 4].to_vec();
                body[offset] = byte;
                try_load_and_predict(&append_checksum(&body));
            }
        }
        let sections = split_sections(&file);
        assert!(!try_load_and_predict(&build_file(&[&sections[..], &sections[..1]].concat())));
    }
}

#[test]
fn section_from_another_model_is_rejected_or_loads() {
    let models: Vec<_> = read_fixture_files().iter().map(|file| split_sections(file)).collect();
    let (mut random, mut n_loaded) = (Random::from_stream(0, [0; 3]), 0);
    for _ in 0..2000 {
        let mut sections = models[random.next_below(models.len())].clone();
        let source_sections = &models[random.next_below(models.len())];
        let new_section = source_sections[random.next_below(source_sections.len())].clone();
        sections.retain(|(tag, _)| *tag != new_section.0);
        sections.push(new_section);
        n_loaded += usize::from(try_load_and_predict(&build_file(&sections)));
    }
    assert!((100..1900).contains(&n_loaded), "{n_loaded}");
}

/// Returns a `LABL` section whose type and `n_classes` labels are all empty strings.
fn build_labels_section(n_classes: usize) -> Section {
    (*b"LABL", encode_varints([0, n_classes].into_iter().chain(vec![0; n_classes])))
}

/// Writes random rows with 4 bits for each value, which is the most compact storage type.
fn write_nibble_rows(writer: &mut Writer, n_rows: usize, n_features: usize) {
    let mut random = Random::from_stream(1, [0; 3]);
    let bytes = (0..(n_rows * n_features).div_ceil(2)).map(|_| random.next_below(256) as u8);
    write_varints(writer, [n_rows, n_features, 1]);
    writer.write_scalar(0.0);
    writer.write_scalar(15u8);
    writer.write_array(&Array::from(bytes.collect::<Vec<_>>()));
}

/// Writes an affine transform in which every value is 0.1.
fn write_affine(writer: &mut Writer, n_inputs: usize, steps: &[AffineStep]) {
    writer.write_varint(n_inputs);
    writer.write_list(steps, |writer, &(operation, n_values)| {
        writer.write_varint(operation);
        writer.write_array(&Array::from(vec![0.1; n_values]));
    });
}

/// Returns the `LABL` and `KNNC` sections of a 1-NN model with one class.
fn build_knn_sections(
    [n_rows, n_features]: [usize; 2],
    metric: usize,
    algorithm: usize,
    scaling_steps: &[AffineStep],
) -> Vec<Section> {
    let contents = collect_bytes(|writer| {
        write_varints(writer, [1, 0, 1]);
        writer.write_array(&Array::from(vec![0u8; n_rows]));
        write_varints(writer, [metric, algorithm, usize::MAX >> 1]);
        write_affine(writer, n_features, scaling_steps);
        write_nibble_rows(writer, n_rows, n_features);
    });
    vec![build_labels_section(1), (*b"KNNC", contents)]
}

/// Returns the file of a 1-NN model with one row and one feature, followed by `section`.
fn build_minimal_file_with(section: Section) -> Vec<u8> {
    build_file(&[build_knn_sections([1, 1], EUCLIDEAN, AUTO, &[]), vec![section]].concat())
}

#[test]
fn index_memory_is_proportional_to_file_size() {
    for shape in [[20_000, 1], [600, 100], [17, 2_000], [1, MAX_FEATURES]] {
        for algorithm in 0..N_ALGORITHMS {
            // The cosine metric normalizes the rows, which expands each nibble to eight bytes.
            for metric in [EUCLIDEAN, COSINE] {
                let sections = build_knn_sections(shape, metric, algorithm, &[]);
                assert!(try_load_and_predict(&build_file(&sections)));
            }
        }
    }
    for n_features in [1, 2, 100] {
        let n_classes = 4_000 / n_features;
        let contents = collect_bytes(|writer| {
            write_varints(writer, [n_classes].into_iter().chain(0..n_classes));
            write_affine(writer, n_features, &[(MULTIPLY, n_features)]);
            for _ in 0..n_classes {
                write_varints(writer, [1, n_features].into_iter().chain(0..n_features));
                write_nibble_rows(writer, 1, n_features);
            }
        });
        let sections = [build_labels_section(n_classes), (*b"SYNT", contents)];
        assert!(try_load_and_predict(&build_file(&sections)));
    }
}

#[test]
fn scaling_of_stored_rows_has_at_most_16_steps_and_no_projection() {
    let is_accepted = |steps: &[AffineStep]| {
        try_load_and_predict(&build_file(&build_knn_sections([2_000, 1], EUCLIDEAN, AUTO, steps)))
    };
    assert!(is_accepted(&[(ADD, 1); 16]));
    assert!(!is_accepted(&[(ADD, 1); 17]));
    assert!(!is_accepted(&[(PROJECT, 1_000); 2]));
}

#[test]
fn wide_projection_is_not_materialized_for_an_entire_batch() {
    let contents = collect_bytes(|writer| write_affine(writer, 1, &[(PROJECT, MAX_FEATURES); 2]));
    let (file, job) = (build_minimal_file_with((*b"AFFN", contents)), Job::new(Some(1)));
    let model = Model::from_bytes(&file, &job).unwrap();
    let queries = ppcrs_model::ndarray::Array2::<f64>::zeros((48, 1));
    let allocations =
        allocation_counter::measure(|| drop(model.predict(&queries.view(), &job).unwrap()));
    assert!(allocations.bytes_max < 2 * file.len() as u64);
}

#[test]
fn memory_for_lists_of_empty_items_is_proportional_to_file_size() {
    let encode_list =
        |item: &[u8]| [encode_varints([LIST_LENGTH]), item.repeat(LIST_LENGTH)].concat();
    let feature_names =
        [encode_varints([LIST_LENGTH + 1, 0, 63]), vec![b'x'; 63], [63, 0].repeat(LIST_LENGTH)];
    let ensemble_prefix = collect_bytes(|writer| {
        write_varints(writer, [0, 0, 100, 2, 1, 200].into_iter().chain(0..200).chain([1, 100]));
        (0..100).for_each(|feature| write_varints(writer, [1, feature]));
        (0..200).for_each(|_| write_varints(writer, [0].into_iter().chain([1; 100])));
    });
    let quantizer = [encode_varints([100, 2]), vec![0; 22]].concat();
    let knn_sections = build_knn_sections([1, 1], EUCLIDEAN, AUTO, &[]);
    for sections in [
        vec![build_labels_section(LIST_LENGTH), knn_sections[1].clone()],
        [&knn_sections[..], &[(*b"NAME", feature_names.concat())]].concat(),
        vec![build_labels_section(1), (*b"SYNT", [vec![1, 0, 1, 0], encode_list(&[0])].concat())],
        vec![
            build_labels_section(1),
            (*b"SYNT", [vec![1, 0, 1, 0], encode_list(&[1, 0])].concat()),
        ],
        vec![(*b"LEVL", quantizer.clone()), (*b"PPCT", ensemble_prefix.clone())],
        vec![(*b"LEVL", quantizer), (*b"PPCT", [ensemble_prefix, vec![1; 41_000]].concat())],
    ] {
        assert!(!try_load_and_predict(&build_file(&sections)));
    }
}

#[test]
fn memory_for_column_encodings_is_proportional_to_file_size() {
    // Both closures return the list of encodings. The other fields of the section are empty.
    let encode_many_categories = |category: &[u8]| {
        let prefix = encode_varints([1, 0, 4, LIST_LENGTH + 1, 0, 31]);
        [prefix, vec![b'x'; 31], category.repeat(LIST_LENGTH), vec![1, 0, 0]].concat()
    };
    let encode_many_columns = |fields: &[u8]| {
        let encode_column = |index| [encode_varints([index % 100]), fields.to_vec()].concat();
        [encode_varints([LIST_LENGTH]), (0..LIST_LENGTH).flat_map(encode_column).collect()].concat()
    };
    for (encodings, is_valid) in [
        (encode_many_categories(&[31, 0]), true),
        (encode_many_categories(&[32]), true),
        (encode_many_columns(&[0, 0]), false),
        (encode_many_columns(&[4, 0, 0, 0, 0]), false),
    ] {
        let file = build_minimal_file_with((*b"CENC", [encodings, vec![0; 4]].concat()));
        assert_eq!(try_load_and_predict(&file), is_valid);
    }
}

#[test]
fn memory_for_column_selection_and_fill_grid_is_proportional_to_file_size() {
    let build_grid_section = |n_columns: usize| {
        let grid = [0.5_f64, 0.25].map(f64::to_le_bytes).concat();
        let levels = vec![0x5a; n_columns.div_ceil(2)];
        (*b"CGRD", [encode_varints([0, n_columns]), grid, levels, vec![0; 3]].concat())
    };
    let full_bitmap = [vec![0xfe], vec![0xff; MAX_FEATURES / 8 - 1]].concat();
    let bitmap_selection = [encode_varints([MAX_FEATURES, 0]), full_bitmap].concat();
    let gap_selection = encode_varints([MAX_FEATURES, 1, 1, MAX_FEATURES - 1]);
    for (n_features, n_columns, selection, is_valid) in [
        (MAX_FEATURES - 1, MAX_FEATURES - 1, &bitmap_selection, true),
        (1, 1, &gap_selection, true),
        (1, 1, &bitmap_selection, false),
        (1, MAX_FEATURES, &gap_selection, false),
    ] {
        let mut sections = build_knn_sections([1, n_features], EUCLIDEAN, AUTO, &[]);
        sections.extend([build_grid_section(n_columns), (*b"SELC", selection.clone())]);
        assert_eq!(try_load_and_predict(&build_file(&sections)), is_valid);
    }
    // A selection needs a column encoder.
    assert!(!try_load_and_predict(&build_minimal_file_with((*b"SELC", gap_selection))));
}

#[test]
fn additions_of_a_later_release_are_skipped_or_reported_as_unsupported() {
    let round_trip = |file: Vec<u8>| Model::from_bytes(&file, &Job::default())?.to_bytes();
    let base_sections = build_knn_sections([4, 1], EUCLIDEAN, AUTO, &[]);
    let build_file_with_tag =
        |tag: &[u8; 4]| build_file(&[&[(*tag, vec![7; 5])], &base_sections[..]].concat());
    let mut next_version_file = build_file(&base_sections);
    next_version_file[8] += 1;
    for file in [
        build_file_with_tag(b"NOTE"),
        build_file(&build_knn_sections([4, 1], N_METRICS, AUTO, &[])),
        append_checksum(&next_version_file[..next_version_file.len() - 4]),
    ] {
        assert!(matches!(round_trip(file), Err(Error::UnsupportedVersion(_))));
    }
    for file in [
        build_file_with_tag(b"note"),
        build_file(&build_knn_sections([4, 1], EUCLIDEAN, N_ALGORITHMS, &[])),
    ] {
        assert_eq!(round_trip(file).unwrap(), build_file(&base_sections));
    }
}
