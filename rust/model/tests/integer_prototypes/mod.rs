//! Crafted `IPRO` sections: the valid range of each field, truncation, and the memory limits.

use ppcrs_core::MAX_FEATURES;
use ppcrs_model::{Job, Model};

use crate::resource_limits::try_load_and_predict;
use crate::{LIST_LENGTH, build_file, build_labels_section, collect_bytes, encode_varints};

// The kinds of a run of features.
const UNUSED_RUN: usize = 0;
const INDICATOR_RUN: usize = 1;
const SHARED_MAP_RUN: usize = 2;
const NEW_MAP_RUN: usize = 3;

const MAX_USED_FEATURES: usize = 1 << 15;
const MAX_OUTPUTS: usize = 1 << 13;
const MAX_PROTOTYPES: usize = 1 << 20;

/// The fields of a feature map. The default is the shortest valid map.
#[derive(Clone)]
struct MapFields {
    log2_octaves: usize,
    prescaler: Option<(f64, i64)>,
    scale: f32,
    fixed_offset: i64,
    knot_levels: Vec<u16>,
}

impl Default for MapFields {
    fn default() -> Self {
        Self { log2_octaves: 0, prescaler: None, scale: 0.25, fixed_offset: 0, knot_levels: vec![] }
    }
}

impl MapFields {
    fn encode(&self) -> Vec<u8> {
        let to_zigzag = |value: i64| (value << 1 ^ value >> 63) as usize;
        collect_bytes(|writer| {
            let flags = 8 * usize::from(self.prescaler.is_some()) + self.log2_octaves;
            writer.write_varint(16 * self.knot_levels.len() + flags);
            if let Some((origin, exponent)) = self.prescaler {
                writer.write_scalar(origin);
                writer.write_varint(to_zigzag(exponent));
            }
            writer.write_scalar((self.scale.to_bits() >> 16) as u16);
            writer.write_varint(to_zigzag(self.fixed_offset));
            self.knot_levels.iter().for_each(|level| writer.write_scalar(level << 6 | level & 63));
        })
    }
}

/// The fields of a section. The default is valid, and has a projection.
#[derive(Clone)]
struct SectionFields {
    n_labels: usize,
    tie_break_order: Vec<usize>,
    n_inputs: usize,
    /// The kind and the length of each run.
    runs: Vec<(usize, usize)>,
    /// The map of every feature in a run of new maps.
    map: MapFields,
    n_outputs: usize,
    weight_bits: u8,
    center: i32,
    packed_multiplier: u16,
    n_extra: usize,
    bits: u8,
    step: u8,
    gamma: i32,
    penalty_unit: u32,
    extra_counts: Vec<usize>,
}

impl Default for SectionFields {
    fn default() -> Self {
        Self {
            n_labels: 2,
            tie_break_order: vec![1, 0],
            n_inputs: 7,
            runs: vec![(NEW_MAP_RUN, 2), (UNUSED_RUN, 1), (INDICATOR_RUN, 3), (SHARED_MAP_RUN, 1)],
            map: MapFields::default(),
            n_outputs: 3,
            weight_bits: 2,
            center: 0,
            packed_multiplier: 0x7800,
            n_extra: 2,
            bits: 2,
            step: 1,
            gamma: 1 << 16,
            penalty_unit: 1,
            extra_counts: vec![2, 0],
        }
    }
}

impl SectionFields {
    fn set_runs(&mut self, runs: &[(usize, usize)]) {
        (self.n_inputs, self.runs) = (runs.iter().map(|&(_, length)| length).sum(), runs.to_vec());
    }

    /// Sets the number of classes, and gives all `n_extra` further prototypes to class 0.
    fn set_counts(&mut self, n_classes: usize, n_extra: usize) {
        (self.n_labels, self.tie_break_order) = (n_classes, (0..n_classes).collect());
        (self.n_extra, self.extra_counts) = (n_extra, vec![0; n_classes]);
        self.extra_counts[0] = n_extra;
    }

    fn encode(&self) -> Vec<u8> {
        let used_runs = self.runs.iter().filter(|&&(kind, _)| kind != UNUSED_RUN);
        let n_used: usize = used_runs.map(|&(_, length)| length).sum();
        let dimension = if self.n_outputs == 0 { n_used } else { self.n_outputs };
        let n_prototypes = self.tie_break_order.len() + self.n_extra;
        let make_values = |count: usize, bits: u8| -> Vec<u8> {
            (0..(count * usize::from(bits)).div_ceil(8)).map(|index| !(index * 37) as u8).collect()
        };
        collect_bytes(|writer| {
            writer.write_list(&self.tie_break_order, |writer, &class| writer.write_varint(class));
            writer.write_varint(self.n_inputs);
            for &(kind, length) in &self.runs {
                writer.write_varint((length - 1) << 2 | kind);
                if kind == NEW_MAP_RUN {
                    writer.write_bytes(&self.map.encode().repeat(length));
                }
            }
            writer.write_varint(self.n_outputs);
            if self.n_outputs > 0 {
                writer.write_scalar(self.weight_bits);
                for _ in 0..self.n_outputs {
                    writer.write_scalar(self.center);
                    writer.write_scalar(self.packed_multiplier);
                }
                writer.write_bytes(&make_values(self.n_outputs * n_used, self.weight_bits));
            }
            writer.write_varint(self.n_extra);
            writer.write_scalar([self.bits, self.step]);
            writer.write_scalar(self.gamma);
            writer.write_scalar(self.penalty_unit);
            writer.write_bytes(&pack_values(&self.extra_counts, self.n_extra.bit_width()));
            writer.write_bytes(&make_values(n_prototypes, 8));
            writer.write_bytes(&make_values(n_prototypes * dimension, self.bits));
        })
    }
}

fn pack_values(values: &[usize], bits: u32) -> Vec<u8> {
    let digits: Vec<_> = values
        .iter()
        .flat_map(|value| (0..bits).map(move |bit| (value >> bit & 1) as u8))
        .collect();
    digits.chunks(8).map(|chunk| chunk.iter().rfold(0, |byte, digit| byte << 1 | digit)).collect()
}

fn build_ipro_file(n_labels: usize, contents: &[u8]) -> Vec<u8> {
    build_file(&[build_labels_section(n_labels), (*b"IPRO", contents.to_vec())])
}

/// Returns the file that has the default fields after `modify`.
fn build_modified_file(modify: impl FnOnce(&mut SectionFields)) -> Vec<u8> {
    let mut fields = SectionFields::default();
    modify(&mut fields);
    build_ipro_file(fields.n_labels, &fields.encode())
}

/// Asserts that a file loads if `set_field` receives one of `valid_values`, and is rejected if it
/// receives one of `invalid_values`.
#[track_caller]
fn assert_valid_values<T: Clone + std::fmt::Debug>(
    valid_values: &[T],
    invalid_values: &[T],
    set_field: impl Fn(&mut SectionFields, T),
) {
    for (values, is_valid) in [(valid_values, true), (invalid_values, false)] {
        for value in values {
            let file = build_modified_file(|fields| set_field(fields, value.clone()));
            assert_eq!(try_load_and_predict(&file), is_valid, "value {value:?}");
        }
    }
}

#[test]
fn tie_break_order_must_have_each_label_once() {
    let invalid_orders = [vec![], vec![0], vec![0, 0], vec![0, 2], vec![0, 1, 2]];
    assert_valid_values(&[vec![0, 1], vec![1, 0]], &invalid_orders, |fields, order| {
        fields.set_counts(order.len().max(1), 0);
        (fields.n_labels, fields.tie_break_order) = (2, order);
    });
}

#[test]
fn runs_must_cover_the_inputs_and_use_a_feature() {
    assert_valid_values(&[7], &[0, 2, 5, 6, 8], |fields, n_inputs| fields.n_inputs = n_inputs);
    assert_valid_values(
        &[
            vec![(SHARED_MAP_RUN, 1)],
            vec![(INDICATOR_RUN, 1); 2],
            vec![(INDICATOR_RUN, MAX_USED_FEATURES), (UNUSED_RUN, MAX_USED_FEATURES)],
        ],
        &[
            vec![(UNUSED_RUN, 3)],
            vec![(INDICATOR_RUN, MAX_USED_FEATURES), (SHARED_MAP_RUN, 1)],
            vec![(INDICATOR_RUN, 1), (UNUSED_RUN, MAX_FEATURES)],
        ],
        |fields, runs| fields.set_runs(&runs),
    );
}

#[test]
fn feature_map_fields_must_be_in_range() {
    assert_valid_values(&[0, 4], &[5, 7], |fields, value| fields.map.log2_octaves = value);
    assert_valid_values(
        &[(f64::MAX, 1022), (f64::MIN, -1022), (5e-324, 0)],
        &[(f64::NAN, 0), (f64::INFINITY, 0), (0.0, 1023), (0.0, -1023), (0.0, 1 << 32)],
        |fields, prescaler| fields.map.prescaler = Some(prescaler),
    );
    let max_scale = (1u64 << 60) as f32;
    assert_valid_values(
        &[max_scale, -max_scale, 1.0 / max_scale, -1.0 / max_scale],
        &[0.0, 1.01 * max_scale, -0.99 / max_scale, f32::INFINITY, f32::NAN],
        |fields, scale| fields.map.scale = scale,
    );
    assert_valid_values(
        &[1 << 21, -(1 << 21)],
        &[(1 << 21) + 1, -(1 << 21) - 1, 1 << 32],
        |fields, offset| fields.map.fixed_offset = offset,
    );
    assert_valid_values(
        &[vec![0], vec![1023], vec![0, 1023], (0..32).collect()],
        &[vec![5, 5], vec![6, 5], (0..33).collect()],
        |fields, levels| fields.map.knot_levels = levels,
    );
}

#[test]
fn projection_fields_must_be_in_range() {
    assert_valid_values(&[0, 1, MAX_OUTPUTS], &[MAX_OUTPUTS + 1], |fields, n_outputs| {
        fields.n_outputs = n_outputs
    });
    assert_valid_values(&[2, 4, 8], &[0, 1, 3, 16, 255], |fields, bits| fields.weight_bits = bits);
    for packed_multiplier in [0, 1, 0xf000, 0xffff] {
        assert_valid_values(
            &[1 << 30, -(1 << 30)],
            &[(1 << 30) + 1, -(1 << 30) - 1, i32::MIN],
            |fields, center| {
                (fields.center, fields.packed_multiplier) = (center, packed_multiplier)
            },
        );
    }
}

#[test]
fn prototype_fields_must_be_in_range() {
    assert_valid_values(&[MAX_OUTPUTS], &[MAX_OUTPUTS + 1], |fields, n_used| {
        fields.set_runs(&[(INDICATOR_RUN, n_used)]);
        fields.n_outputs = 0;
    });
    assert_valid_values(
        &[(2, 1), (2, 85), (4, 17), (8, 1)],
        &[(2, 0), (2, 86), (4, 18), (8, 2), (0, 1), (1, 1), (3, 1), (32, 1)],
        |fields, (bits, step)| (fields.bits, fields.step) = (bits, step),
    );
    assert_valid_values(&[1, i32::MAX], &[0, -1, i32::MIN], |fields, gamma| fields.gamma = gamma);
    assert_valid_values(&[0, 1 << 21], &[(1 << 21) + 1, u32::MAX], |fields, unit| {
        fields.penalty_unit = unit
    });
    assert_valid_values(&[[0, 2], [1, 1]], &[[0, 0], [1, 0], [3, 3]], |fields, counts| {
        fields.extra_counts = counts.to_vec()
    });
    assert_valid_values(&[0, MAX_PROTOTYPES - 2], &[MAX_PROTOTYPES - 1], |fields, n_extra| {
        fields.set_counts(2, n_extra);
        fields.n_outputs = 1;
    });
}

#[test]
fn truncated_or_extended_section_is_rejected() {
    let map =
        MapFields { prescaler: Some((1.0, 3)), knot_levels: vec![3, 9], ..Default::default() };
    let contents = SectionFields { map, ..Default::default() }.encode();
    assert!(try_load_and_predict(&build_ipro_file(2, &contents)));
    for length in 0..contents.len() {
        assert!(!try_load_and_predict(&build_ipro_file(2, &contents[..length])), "{length} bytes");
    }
    assert!(!try_load_and_predict(&build_ipro_file(2, &[contents, vec![0]].concat())));
}

#[test]
fn saving_merges_adjacent_runs_of_one_kind() {
    let build_with_runs = |runs: &[_]| build_modified_file(|fields| fields.set_runs(runs));
    let file = build_with_runs(&[(SHARED_MAP_RUN, 1), (INDICATOR_RUN, 2), (INDICATOR_RUN, 1)]);
    let saved_file = Model::from_bytes(&file, &Job::default()).unwrap().to_bytes().unwrap();
    assert_eq!(saved_file, build_with_runs(&[(INDICATOR_RUN, 4)]));
}

#[test]
fn memory_is_proportional_to_file_size_for_the_densest_sections() {
    for knot_levels in [vec![], vec![5]] {
        for runs in [
            vec![(NEW_MAP_RUN, LIST_LENGTH)],
            vec![(NEW_MAP_RUN, 1); LIST_LENGTH],
            vec![(INDICATOR_RUN, LIST_LENGTH)],
            vec![(INDICATOR_RUN, LIST_LENGTH), (NEW_MAP_RUN, 1025)],
        ] {
            assert!(try_load_and_predict(&build_modified_file(|fields| {
                fields.set_runs(&runs);
                (fields.n_outputs, fields.map.knot_levels) = (1, knot_levels.clone());
            })));
        }
    }
    for (n_classes, n_extra) in [(1, 0), (1, LIST_LENGTH), (LIST_LENGTH, 0)] {
        assert!(try_load_and_predict(&build_modified_file(|fields| {
            fields.set_runs(&[(INDICATOR_RUN, 1)]);
            fields.set_counts(n_classes, n_extra);
            fields.n_outputs = 0;
        })));
    }
}

#[test]
fn memory_is_proportional_to_file_size_if_declared_values_are_absent() {
    let mut fields = SectionFields::default();
    for runs in [
        vec![(INDICATOR_RUN, MAX_USED_FEATURES)],
        vec![(NEW_MAP_RUN, MAX_USED_FEATURES)],
        // The bytes of the maps must not also count as the later values of the indicators.
        vec![(INDICATOR_RUN, LIST_LENGTH), (NEW_MAP_RUN, 1025)],
    ] {
        fields.set_runs(&runs);
        let contents = fields.encode();
        for length in [20, 4400, 8300] {
            assert!(!try_load_and_predict(&build_ipro_file(2, &contents[..length])));
        }
    }
    // One class and one indicator, without a projection, and the header of the most prototypes.
    let header = encode_varints([1, 0, 1, INDICATOR_RUN, 0, MAX_PROTOTYPES - 1, 8, 1]);
    assert!(!try_load_and_predict(&build_ipro_file(1, &[header, vec![1; 20]].concat())));
}

#[test]
fn prediction_memory_does_not_grow_with_unused_features() {
    assert!(try_load_and_predict(&build_modified_file(|fields| {
        fields.set_runs(&[(UNUSED_RUN, MAX_FEATURES - 1), (INDICATOR_RUN, 1)]);
    })));
}
