//! The numbering of classes by their first appearance in the training rows.

use bytemuck::{Pod, Zeroable};
use hashbrown::HashMap;

/// The index of a class in order of first appearance: the class of row 0 has id 0, the next
/// distinct class has id 1, and so on.
///
/// Training uses this numbering so that renaming the labels cannot change a result. The other
/// numbering, the *class id*, is a `u32` index into the sorted labels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct AppearanceId(pub u32);

impl AppearanceId {
    /// Returns the id as an index into a list that is in order of first appearance.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// Views `ids` as integers, for code that works in either class numbering.
    #[inline(always)]
    pub fn as_raw(ids: &[Self]) -> &[u32] {
        bytemuck::cast_slice(ids)
    }

    /// Views `raw_ids`, which must be in the appearance numbering, as typed ids.
    #[inline(always)]
    pub fn from_raw(raw_ids: &[u32]) -> &[Self] {
        bytemuck::cast_slice(raw_ids)
    }
}

/// Renumbers `classes`, which may be in any numbering, in order of first appearance. Returns the id
/// of each item and the number of distinct classes.
pub fn encode_by_first_appearance(
    classes: impl Iterator<Item = u32>,
) -> (Vec<AppearanceId>, usize) {
    let mut id_of_class = HashMap::new();
    let encode_class = |class| {
        let next_id = AppearanceId(id_of_class.len() as u32);
        *id_of_class.entry(class).or_insert(next_id)
    };
    (classes.map(encode_class).collect(), id_of_class.len())
}
