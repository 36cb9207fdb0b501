//! The classes of the training rows: numbering, grouping, voting and tie-breaking.
//!
//! Classes have two numberings: a *class id* indexes the sorted labels, and an [`AppearanceId`]
//! counts classes in order of first appearance. Wherever this module takes a class as an integer,
//! it works in either numbering, and its results are in the numbering of its input.

mod appearance_id;
mod neighbor_vote;
mod tie_break;
mod weighted_vote;

pub use appearance_id::{AppearanceId, encode_by_first_appearance};
pub use neighbor_vote::VoteCounter;
pub use tie_break::{TieBreakOrder, break_probability_tie};
pub use weighted_vote::WeightedVotes;

use crate::{Error, Result};

pub const MAX_CLASSES: usize = 1 << 20;

/// Returns the ascending row indices of each class in `0..n_classes`. A class may have no rows.
pub fn group_rows_by_class(class_of_row: &[u32], n_classes: usize) -> Result<Vec<Vec<u32>>> {
    Error::check_limit("classes", n_classes, MAX_CLASSES)?;
    let mut rows_by_class = vec![Vec::new(); n_classes];
    for (row, &class) in (0..).zip(class_of_row) {
        let make_error =
            || Error::Invalid(format!("row {row} has class {class}, but n_classes is {n_classes}"));
        rows_by_class.get_mut(class as usize).ok_or_else(make_error)?.push(row);
    }
    Ok(rows_by_class)
}

/// The indices of the training rows, grouped by class. There is at least one class, and every class
/// has at least one row.
pub struct RowsByClass {
    rows: Vec<Vec<u32>>,
}

impl RowsByClass {
    /// Groups the rows by `class_of_row`, which must contain every class in `0..n_classes`.
    pub fn new(class_of_row: &[u32], n_classes: usize) -> Result<Self> {
        let rows = group_rows_by_class(class_of_row, n_classes)?;
        if rows.is_empty() {
            return Err(Error::Invalid("n_classes must be at least 1, got 0".into()));
        }
        if let Some(class) = rows.iter().position(Vec::is_empty) {
            return Err(Error::Invalid(format!(
                "every class needs at least one row, but class {class} has none"
            )));
        }
        Ok(Self { rows })
    }

    pub fn n_classes(&self) -> usize {
        self.rows.len()
    }

    pub fn n_rows(&self) -> usize {
        self.rows.iter().map(Vec::len).sum()
    }

    /// Returns the row indices of `class`, in ascending order.
    pub fn rows(&self, class: usize) -> &[u32] {
        &self.rows[class]
    }

    /// Returns the order in which the class with more rows wins a tie, and then the class whose
    /// first row is earlier.
    pub fn tie_break_order(&self) -> TieBreakOrder {
        TieBreakOrder::from_class_sizes(
            self.n_classes(),
            |class| self.rows[class].len(),
            |class| self.rows[class][0],
        )
    }
}
