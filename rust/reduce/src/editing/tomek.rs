//! Editing by Tomek links (Tomek, 1976), as a reconstruction. A *link* is a pair of mutual nearest
//! neighbors with different classes.

use ppcrs_core::{Job, Result};

use crate::neighbor_index::{NeighborIndex, iter_rows};
use crate::{Dataset, Reduction};

/// The rows of a link that [`tomek_links`] removes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkRemoval {
    Both,
    /// Only the row of the larger class. Of equally large classes, the one that appears first
    /// counts as larger.
    Majority,
}

impl LinkRemoval {
    /// Each variant with its value of the `remove` parameter.
    pub const NAMED: [(Self, &str); 2] = [(Self::Both, "both"), (Self::Majority, "majority")];
}

/// Removes one or both rows of each link, as `remove` specifies.
pub fn tomek_links(dataset: &Dataset, remove: LinkRemoval, job: &Job) -> Result<Reduction> {
    let mut selected_rows = dataset.list_all_rows();
    // The nearest neighbor of each row, if it has a different class.
    let enemies = NeighborIndex::new(dataset, &selected_rows, 1, job)?.map_neighbors(
        &selected_rows,
        1,
        |row, neighbors, _| {
            iter_rows(neighbors).find(|&neighbor| !dataset.have_same_class(row, neighbor))
        },
    )?;
    // A larger class comes earlier in the tie-break order.
    let class_positions = dataset.rows_by_class.tie_break_order().to_positions();
    let get_class_position = |row: u32| class_positions[dataset.get_class(row).index()];
    selected_rows.retain(|&row| {
        let linked_row =
            enemies[row as usize].filter(|&enemy| enemies[enemy as usize] == Some(row));
        linked_row.is_none_or(|enemy| {
            remove == LinkRemoval::Majority && get_class_position(row) > get_class_position(enemy)
        })
    });
    Ok(Reduction::from_selection(dataset, selected_rows))
}
