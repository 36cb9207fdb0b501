//! Normalizes the fields of a categorical column, and looks them up in a list of categories.

use std::sync::{Arc, OnceLock};

use hashbrown::{HashMap, HashSet};
use unicode_normalization::UnicodeNormalization;

use crate::missing::{is_general_marker, is_missing_category};
use crate::number::{BOOLEANS, parse_boolean, parse_number, trim_field};

/// Removes the leading apostrophe that prevents a spreadsheet from evaluating `field` as a formula.
fn strip_formula_guard(field: &str) -> &str {
    field.strip_prefix('\'').filter(|rest| rest.starts_with(['-', '+', '=', '@'])).unwrap_or(field)
}

/// Returns the NFC form of `field` without a formula guard and surrounding white space, and with
/// each inner run of white space replaced by one space.
pub fn normalize_text(field: &str) -> String {
    let is_space =
        |character: char| character.is_whitespace() || ('\x1c'..='\x1f').contains(&character);
    let words = strip_formula_guard(field).split(is_space).filter(|word| !word.is_empty());
    let text = words.collect::<Vec<_>>().join(" ");
    if text.is_ascii() { text } else { text.nfc().collect() }
}

/// Like [`normalize_text`], but returns the empty string for every marker of a missing value.
pub fn normalize_category(field: &str) -> String {
    if is_missing_category(trim_field(field.as_bytes())) {
        String::new()
    } else {
        normalize_text(field)
    }
}

/// A key that is equal for all spellings of a value, such as `7`, `07` and `7.0`, or `Red` and
/// `RED`.
#[derive(Debug, Hash, PartialEq, Eq)]
enum CanonicalKey {
    NumberBits(u64),
    Lowercase(String),
}

impl CanonicalKey {
    fn new(text: &str) -> Self {
        let [point, comma] = b".,".map(|decimal| parse_number(text.as_bytes(), decimal));
        match point.min(comma) {
            // An f64 cannot distinguish integers from 2^53 on. Adding 0.0 converts -0.0 to 0.0.
            number if number.abs() < 2_f64.powi(53) => Self::NumberBits((number + 0.0).to_bits()),
            _ => Self::Lowercase(strip_formula_guard(text).to_lowercase()),
        }
    }
}

/// The maps from a text to the index of its category.
#[derive(Debug, Default)]
struct Lookup {
    exact: HashMap<Arc<str>, usize>,
    /// The value is `None` if several categories have the key.
    canonical: HashMap<CanonicalKey, Option<usize>>,
    /// The indices of the categories that mean false and true.
    booleans: [Option<usize>; 2],
}

/// The categories of one column, with a lookup that accepts other spellings of them.
#[derive(Debug)]
pub struct CategoryIndex {
    names: Vec<Arc<str>>,
    /// Whether the matching rules of a model file's `COLS` section apply: they have neither boolean
    /// synonyms nor the export markers of a missing value.
    is_legacy: bool,
    /// It is built on first use, so that loading a model takes memory in proportion to its file.
    lookup: OnceLock<Box<Lookup>>,
}

impl CategoryIndex {
    pub fn new(names: Vec<Arc<str>>, is_legacy: bool) -> Self {
        Self { names, is_legacy, lookup: OnceLock::new() }
    }

    pub fn names(&self) -> &[Arc<str>] {
        &self.names
    }

    fn get_lookup(&self) -> &Lookup {
        self.lookup.get_or_init(|| {
            let (mut lookup, mut booleans) = (Box::<Lookup>::default(), [Vec::new(), Vec::new()]);
            for (index, name) in self.names.iter().enumerate() {
                lookup.exact.insert(name.clone(), index);
                let entry = lookup.canonical.entry(CanonicalKey::new(name));
                entry.and_modify(|unique_index| *unique_index = None).or_insert(Some(index));
                if let Some(value) = parse_boolean(name.as_bytes()) {
                    booleans[usize::from(value)].push(index);
                }
            }
            // Synonyms apply only if the categories include exactly one spelling each of false and
            // true, or if there is only one category. N among N, E, S and W does not mean false.
            let [false_count, true_count] = booleans.each_ref().map(Vec::len);
            let present_count = self.names.iter().filter(|name| !name.is_empty()).count();
            if !self.is_legacy && ([false_count, true_count] == [1, 1] || present_count == 1) {
                lookup.booleans = booleans.map(|indices| indices.first().copied());
            }
            lookup
        })
    }

    /// Returns the index of `text`, or else of the only category that is another spelling of it.
    pub fn find(&self, text: &str) -> Option<usize> {
        let lookup = self.get_lookup();
        (lookup.exact.get(text).copied())
            .or_else(|| *lookup.canonical.get(&CanonicalKey::new(text))?)
            .or_else(|| lookup.booleans[usize::from(parse_boolean(text.as_bytes())?)])
    }

    /// Returns the index of the categories at `indices`, in that order.
    pub fn select_categories(&self, indices: &[usize]) -> Self {
        Self::new(indices.iter().map(|&index| self.names[index].clone()).collect(), self.is_legacy)
    }

    /// Returns which categories an index must keep so that each category for which `is_used` is
    /// true matches exactly the fields that it matches now. `is_used` has one element for each
    /// category.
    pub fn find_required_categories(&self, is_used: &[bool]) -> Vec<bool> {
        let all_indices = || 0..self.names.len();
        let keys: Vec<_> = self.names.iter().map(|name| CanonicalKey::new(name)).collect();
        let used_keys: HashSet<_> =
            all_indices().filter(|&index| is_used[index]).map(|index| &keys[index]).collect();
        let find_used = |text: &str| self.find(text).filter(|&index| is_used[index]);
        // Without its own entry, `RED` would match `Red`, and a declared `NA` the missing category.
        let mut is_required: Vec<_> = (self.names.iter().zip(&keys))
            .map(|(name, key)| {
                used_keys.contains(key) || find_used(&normalize_category(name)).is_some()
            })
            .collect();

        // Whether boolean synonyms apply depends on the other categories.
        let is_boolean = |index: usize| parse_boolean(self.names[index].as_bytes()).is_some();
        if !all_indices().any(|index| is_used[index] && is_boolean(index)) {
            return is_required;
        }
        let spellings = || BOOLEANS.iter().flat_map(|spellings| spellings.iter().copied());
        let has_same_synonyms = |is_kept: &[bool]| {
            let kept_indices: Vec<_> = all_indices().filter(|&index| is_kept[index]).collect();
            let subset = self.select_categories(&kept_indices);
            spellings().all(|spelling| {
                let index = subset.find(spelling).map(|index| kept_indices[index]);
                index.filter(|&index| is_used[index]) == find_used(spelling)
            })
        };
        if !has_same_synonyms(&is_required) {
            let boolean_keys: HashSet<_> = spellings().map(CanonicalKey::new).collect();
            for (is_required, key) in is_required.iter_mut().zip(&keys) {
                *is_required |= boolean_keys.contains(key);
            }
        }
        // A lone `N` would mean false, which any second category prevents.
        if !has_same_synonyms(&is_required) {
            let candidates =
                all_indices().filter(|&index| !is_required[index] && !self.names[index].is_empty());
            if let Some(index) = candidates.min_by_key(|&index| self.names[index].len()) {
                is_required[index] = true;
            }
        }
        is_required
    }

    /// Returns the category index of `field`, which need not be normalized. The result is -1 for an
    /// unknown category, and NaN if `field` is missing and no category is the empty string.
    pub(crate) fn encode(&self, field: &str) -> f64 {
        // A declared category, such as NA, is not a missing value.
        if let Some(&index) = self.get_lookup().exact.get(field) {
            return index as f64;
        }
        let text = match self.is_legacy {
            true if is_general_marker(trim_field(field.as_bytes())) => String::new(),
            true => normalize_text(field),
            false => normalize_category(field),
        };
        let fallback = if text.is_empty() { f64::NAN } else { -1.0 };
        self.find(&text).map_or(fallback, |index| index as f64)
    }
}
