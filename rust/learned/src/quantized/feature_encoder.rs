//! Selects the features that a model uses, and converts each to a code with its [`FeatureMap`].

use std::sync::OnceLock;

use ppcrs_core::codec::{Codec, Reader, Writer, ensure};
use ppcrs_core::{Error, I32Lanes, MAX_FEATURES, Result};

use super::{FeatureMap, N_LEVELS, insert_codes, reset_codes};

/// The kinds of a *run* of consecutive features in a file.
const UNUSED_RUN: usize = 0;
const INDICATOR_RUN: usize = 1;
/// Each feature of the run shares the map that was read last.
const SHARED_MAP_RUN: usize = 2;
/// Each feature of the run has its own map, which follows the header of the run.
const NEW_MAP_RUN: usize = 3;

/// The size in a file of a map without a prescaler or knots, whose offset takes one byte.
const MIN_MAP_BYTES: usize = 4;

#[derive(Clone, Copy, Debug)]
struct UsedFeature {
    input_index: u16,
    map_index: u16,
}

#[derive(Clone, Debug)]
pub struct FeatureEncoder {
    n_inputs: usize,
    /// They are in increasing order of input index.
    used_features: Vec<UsedFeature>,
    /// The first is [`FeatureMap::INDICATOR`], and the others are in order of first use.
    maps: Vec<FeatureMap>,
    /// The table of each map that has knots. It is built on first use.
    lookup_tables: OnceLock<Vec<Option<Box<[u8; N_LEVELS]>>>>,
}

impl FeatureEncoder {
    /// With more features, the dot products of a projection could overflow an `i32`.
    pub const MAX_USED_FEATURES: usize = 1 << 15;

    /// Returns an encoder that uses none of its `n_inputs` features.
    pub fn new(n_inputs: usize) -> Self {
        let maps = vec![FeatureMap::INDICATOR];
        Self { n_inputs, used_features: Vec::new(), maps, lookup_tables: OnceLock::new() }
    }

    /// Uses the feature at `input_index`, which must follow all that are used so far. If
    /// `may_share`, it shares an equal map where the file can express that.
    pub fn push_feature(&mut self, input_index: usize, map: &FeatureMap, may_share: bool) {
        let mut candidates = [0, self.maps.len() - 1].into_iter();
        let shared_index = candidates.find(|&index| may_share && self.maps[index] == *map);
        let map_index = shared_index.unwrap_or_else(|| {
            self.maps.push(map.clone());
            self.maps.len() - 1
        });
        self.push_indices(input_index, map_index);
    }

    fn push_indices(&mut self, input_index: usize, map_index: usize) {
        let (input_index, map_index) = (input_index as u16, map_index as u16);
        self.used_features.push(UsedFeature { input_index, map_index });
    }

    pub fn n_inputs(&self) -> usize {
        self.n_inputs
    }

    pub fn n_used(&self) -> usize {
        self.used_features.len()
    }

    /// Iterates over the input index and the map of each used feature.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (usize, &FeatureMap)> {
        let features = self.used_features.iter();
        features.map(|used| (used.input_index.into(), &self.maps[usize::from(used.map_index)]))
    }

    /// Returns the encoder that takes only the features at `input_indices`, which must be in
    /// increasing order and include every used feature.
    pub fn select_inputs(&self, input_indices: &[usize]) -> Result<Self> {
        let mut encoder = Self { n_inputs: input_indices.len(), ..self.clone() };
        if !input_indices.is_sorted_by(|left, right| left < right)
            || input_indices.last().is_some_and(|&last| last >= self.n_inputs)
        {
            let message = format!("input_indices must increase, and be below {}", self.n_inputs);
            return Err(Error::Invalid(message));
        }
        for UsedFeature { input_index, .. } in &mut encoder.used_features {
            *input_index =
                input_indices.binary_search(&usize::from(*input_index)).map_err(|_| {
                    Error::Invalid(format!("input_indices lacks the used feature {input_index}"))
                })? as u16;
        }
        Ok(encoder)
    }

    /// Encodes up to `N_LANES` row-major `rows` into the first lanes of `codes`.
    #[inline(always)]
    pub fn encode_rows<const N_LANES: usize>(&self, rows: &[f64], codes: &mut Vec<I32Lanes>) {
        let lookup_tables = self.lookup_tables.get_or_init(|| {
            let maps = self.maps.iter();
            maps.map(|map| (!map.knots.is_empty()).then(|| map.build_lookup_table())).collect()
        });
        reset_codes(codes, self.n_used());
        // The lanes beyond the last row repeat it.
        let lane_rows: [_; N_LANES] = std::array::from_fn(|lane| {
            &rows[(lane * self.n_inputs).min(rows.len() - self.n_inputs)..][..self.n_inputs]
        });
        for (index, &UsedFeature { input_index, map_index }) in
            self.used_features.iter().enumerate()
        {
            let (mut values, mut lane_codes) = ([0.0; N_LANES], [0; N_LANES]);
            for (value, row) in values.iter_mut().zip(lane_rows) {
                *value = row[usize::from(input_index)];
            }
            let levels = self.maps[usize::from(map_index)].quantizer.compute_levels(values);
            match &lookup_tables[usize::from(map_index)] {
                Some(table) => {
                    for (code, level) in lane_codes.iter_mut().zip(levels) {
                        *code = table[level as usize % N_LEVELS].into();
                    }
                }
                None => {
                    for (code, level) in lane_codes.iter_mut().zip(levels) {
                        *code = (level / 4) as i32;
                    }
                }
            }
            insert_codes(codes, index, lane_codes);
        }
    }
}

impl Codec for FeatureEncoder {
    fn encode(&self, writer: &mut Writer) -> Result<()> {
        let (mut kinds, mut last_map_index) = (vec![UNUSED_RUN; self.n_inputs], 0);
        for &UsedFeature { input_index, map_index } in &self.used_features {
            kinds[usize::from(input_index)] = match map_index {
                0 => INDICATOR_RUN,
                _ if map_index == last_map_index => SHARED_MAP_RUN,
                _ => NEW_MAP_RUN,
            };
            last_map_index = last_map_index.max(map_index);
        }
        writer.write_varint(self.n_inputs);
        let mut new_maps = self.maps[1..].iter();
        for run in kinds.chunk_by(usize::eq) {
            writer.write_varint((run.len() - 1) << 2 | run[0]);
            if run[0] == NEW_MAP_RUN {
                new_maps.by_ref().take(run.len()).try_for_each(|map| map.encode(writer))?;
            }
        }
        Ok(())
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let (mut encoder, mut start) = (Self::new(reader.read_varint_in(1..=MAX_FEATURES)?), 0);
        while start < encoder.n_inputs {
            let header = reader.read_varint_in(..(encoder.n_inputs - start) << 2)?;
            let (kind, run) = (header & 3, start..start + (header >> 2) + 1);
            start = run.end;
            if kind == UNUSED_RUN {
                continue;
            }
            let n_used = encoder.n_used() + run.len();
            ensure(n_used <= Self::MAX_USED_FEATURES, || {
                format!("{n_used} features are used, expected at most {}", Self::MAX_USED_FEATURES)
            })?;
            // After the maps, each used feature has at least one value of two bits.
            let n_new_maps = if kind == NEW_MAP_RUN { run.len() } else { 0 };
            reader.ensure_remaining(n_new_maps * MIN_MAP_BYTES + n_used / 4)?;
            for input_index in run {
                if kind == NEW_MAP_RUN {
                    encoder.maps.push(FeatureMap::decode(reader)?);
                }
                let map_index = if kind == INDICATOR_RUN { 0 } else { encoder.maps.len() - 1 };
                encoder.push_indices(input_index, map_index);
            }
        }
        ensure(encoder.n_used() > 0, || "no feature is used".into())?;
        Ok(encoder)
    }
}
