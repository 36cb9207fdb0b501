//! Derives smaller column encoders: with fewer columns, fewer categories or rounded fill values.

use std::collections::BTreeMap;

use ppcrs_core::{Error, Result};

use super::serialization::encode_section;
use super::{CategoricalEncoding, Columns, Encoding, FileLayout, MAX_LEVEL, check_column_indices};

/// The fill values of the non-categorical columns, each of which is `origin + step * level`.
#[derive(Clone, Debug)]
pub(super) struct FillGrid {
    pub origin: f64,
    pub step: f64,
    /// Each is at most [`MAX_LEVEL`].
    pub levels: Vec<u8>,
}

impl FillGrid {
    pub fn iter_values(&self) -> impl Iterator<Item = f64> {
        self.levels.iter().map(|&level| self.origin + self.step * f64::from(level))
    }
}

impl Columns {
    /// Returns the encoder of the columns at `indices`, which must be strictly increasing. It has
    /// the default layout.
    pub fn select_columns(&self, indices: &[usize]) -> Result<Self> {
        self.check_not_legacy()?;
        check_column_indices("selected", indices, self.n_inputs())?;
        let fill_values = indices.iter().map(|&index| self.fill_values[index]).collect();
        let encodings = (indices.iter().enumerate())
            .filter_map(|(new_index, &index)| Some((new_index, self.get_encoding(index)?.clone())));
        let na_values = self.na_values.texts().to_vec();
        Self::from_encodings(fill_values, encodings.collect(), na_values, FileLayout::default())
    }

    /// Returns the encoder without the features of categorical columns for which `is_used` is
    /// false. Every other feature keeps its value for every input. The result has the default
    /// layout.
    ///
    /// `is_used` has one element for each feature. `frequencies` has, by column index, the fraction
    /// of the training rows that have each category. A column with an entry also loses the
    /// categories that no used feature depends on, and its unknown rate rises by their frequencies.
    pub fn drop_categorical_features(
        &self,
        is_used: &[bool],
        frequencies: &BTreeMap<usize, Vec<f64>>,
    ) -> Result<Self> {
        self.check_not_legacy()?;
        check_length("is_used", is_used.len(), self.n_outputs)?;
        let mut encodings = self.encodings.clone();
        let (mut next_column, mut next_feature) = (0, 0);
        for (column_index, encoding) in &mut encodings {
            let first_feature = next_feature + *column_index - next_column;
            next_column = *column_index + 1;
            next_feature = first_feature + encoding.count_features();
            if let Encoding::Categorical(categorical) = encoding {
                let frequencies = frequencies.get(column_index).map(Vec::as_slice);
                *categorical = categorical
                    .drop_features(&is_used[first_feature..next_feature], frequencies)?;
            }
        }
        let (fill_values, na_values) = (self.fill_values.clone(), self.na_values.texts().to_vec());
        Self::from_encodings(fill_values, encodings, na_values, FileLayout::default())
    }

    /// Returns the encoder with each fill value rounded to the nearest `origin + step * level`, for
    /// a level from 0 to [`MAX_LEVEL`]. A file stores such a value in four bits.
    ///
    /// Returns `None` if that makes the encoder's section no smaller, or a value is not finite.
    pub fn round_fill_values(&self, origin: f64, step: f64) -> Result<Option<Self>> {
        self.check_not_legacy()?;
        // With a `step` of 0 the quotient may be NaN, which the cast converts to level 0.
        let levels = (self.iter_numeric_indices()).map(|index| {
            (((self.fill_values[index] - origin) / step).round() as u8).min(MAX_LEVEL)
        });
        let grid = FillGrid { origin, step, levels: levels.collect() };
        if grid.levels.is_empty() || !grid.iter_values().all(f64::is_finite) {
            return Ok(None);
        }
        let mut rounded = self.clone();
        for (index, value) in self.iter_numeric_indices().zip(grid.iter_values()) {
            rounded.fill_values[index] = value;
        }
        rounded.fill_grid = Some(grid);
        let is_smaller =
            encode_section(&rounded)?.1.position() < encode_section(self)?.1.position();
        Ok(is_smaller.then_some(rounded))
    }

    /// Fails for an encoder with the categories of a `COLS` section, whose matching rules no other
    /// section has.
    fn check_not_legacy(&self) -> Result<()> {
        if self.is_one_hot && !self.encodings.is_empty() {
            return Err(Error::Invalid(
                "a column encoder with the categories of a COLS section cannot be pruned".into(),
            ));
        }
        Ok(())
    }
}

impl CategoricalEncoding {
    /// Does for one column what [`Columns::drop_categorical_features`] does.
    fn drop_features(&self, is_used: &[bool], frequencies: Option<&[f64]>) -> Result<Self> {
        let (n_categories, n_dimensions) = (self.index.names().len(), self.count_dimensions());
        if let Some(frequencies) = frequencies {
            check_length("frequencies", frequencies.len(), n_categories)?;
        }
        if !is_used.contains(&false) {
            return Ok(self.clone());
        }
        let (is_indicator_used, is_dimension_used) = is_used.split_at(self.indicator_count);
        let mut has_indicator = is_indicator_used.to_vec();
        has_indicator.resize(n_categories, false);
        let (mut is_kept, mut unknown_rate) = (vec![true; n_categories], self.unknown_rate);
        if let Some(frequencies) = frequencies
            && !is_dimension_used.contains(&true)
        {
            is_kept = self.index.find_required_categories(&has_indicator);
            let dropped_codes = (0..n_categories).filter(|&code| !is_kept[code]);
            let dropped_rate: f64 = dropped_codes.map(|code| frequencies[code]).sum();
            unknown_rate = match is_kept.contains(&true) {
                true => unknown_rate.saturating_add((dropped_rate * 255.0).ceil() as u8),
                false => u8::MAX,
            };
        }
        // The categories with an indicator must come first.
        let (mut codes, other_codes): (Vec<_>, Vec<_>) =
            (0..n_categories).filter(|&code| is_kept[code]).partition(|&code| has_indicator[code]);
        let indicator_count = codes.len();
        codes.extend(other_codes);
        // The last row of the embedding is that of unknown values.
        let levels = codes.iter().chain([&n_categories]).flat_map(|&code| {
            let row = &self.levels[code * n_dimensions..][..n_dimensions];
            row.iter()
                .zip(is_dimension_used)
                .filter_map(|(&level, is_used)| is_used.then_some(level))
        });
        let (levels, index) = (levels.collect(), self.index.select_categories(&codes).into());
        Ok(Self { index, indicator_count, levels, unknown_rate })
    }
}

fn check_length(name: &str, actual: usize, expected: usize) -> Result<()> {
    if actual == expected {
        Ok(())
    } else {
        Err(Error::Invalid(format!("{name} has {actual} elements, expected {expected}")))
    }
}
