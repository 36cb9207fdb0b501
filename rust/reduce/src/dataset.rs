//! The labeled training rows that are the input of every reducer.

use ppcrs_core::{
    AppearanceId, Error, Job, Metric, Result, RowStore, RowSubset, RowsByClass, Table, VoteCounter,
    encode_by_first_appearance,
};
use ppcrs_search::Neighbor;

/// The largest accepted absolute value of a feature. Up to this value, the square of a sum over all
/// rows and features is finite.
pub const MAX_ABS_VALUE: f64 = 1e140;

/// A validated copy of a training table, with the class of each row.
///
/// Classes are numbered in order of first appearance, so that no result depends on how their labels
/// sort.
pub struct Dataset {
    pub(crate) rows: RowStore,
    /// The class of each row.
    pub(crate) appearance_ids: Vec<AppearanceId>,
    /// Indexed by appearance id.
    pub(crate) rows_by_class: RowsByClass,
}

impl Dataset {
    /// Copies `table`, and renumbers `class_ids`, which has one element for each row, by first
    /// appearance. Fails if a value is not finite, or if distances would overflow or underflow.
    pub fn new(table: &dyn Table, class_ids: &[u32], job: &Job) -> Result<Self> {
        table.check_label_count(class_ids.len())?;
        let rows = RowStore::from_table(table, job)?;
        if rows.compute_ranges().iter().any(|&(min, max)| max.max(-min) > MAX_ABS_VALUE) {
            // Scan the table only to report the row and the column of the value.
            table.scan_blocks(0..class_ids.len(), job, |first_row, block| {
                let rule = "distances would overflow, so no absolute value may exceed 1e140";
                Error::check_values(block, first_row, rows.n_columns(), rule, |value| {
                    value.abs() <= MAX_ABS_VALUE
                })
            })?;
        }
        <dyn Table>::check_scale(&rows, job)?;
        let (appearance_ids, n_classes) = encode_by_first_appearance(class_ids.iter().copied());
        let rows_by_class = RowsByClass::new(AppearanceId::as_raw(&appearance_ids), n_classes)?;
        Ok(Self { rows, appearance_ids, rows_by_class })
    }

    pub fn n_rows(&self) -> usize {
        self.appearance_ids.len()
    }

    pub fn n_features(&self) -> usize {
        self.rows.n_columns()
    }

    /// Returns the index of the first row of `class`, at which a caller can look up its label.
    pub fn first_row_of_class(&self, class: AppearanceId) -> u32 {
        self.rows_by_class.rows(class.index())[0]
    }

    pub(crate) fn n_classes(&self) -> usize {
        self.rows_by_class.n_classes()
    }

    pub(crate) fn class_size(&self, class: AppearanceId) -> usize {
        self.rows_by_class.rows(class.index()).len()
    }

    /// Yields each class with its row indices. Both are in ascending order.
    pub(crate) fn iter_classes(
        &self,
    ) -> impl ExactSizeIterator<Item = (AppearanceId, &[u32])> + Send {
        let classes = (0..self.n_classes() as u32).map(AppearanceId);
        classes.map(|class| (class, self.rows_by_class.rows(class.index())))
    }

    /// Returns the indices `0..n_rows`.
    pub(crate) fn list_all_rows(&self) -> Vec<u32> {
        (0..self.n_rows() as u32).collect()
    }

    pub(crate) fn get_class(&self, row: u32) -> AppearanceId {
        self.appearance_ids[row as usize]
    }

    pub(crate) fn have_same_class(&self, row_a: u32, row_b: u32) -> bool {
        self.get_class(row_a) == self.get_class(row_b)
    }

    pub(crate) fn copy_row(&self, row: u32) -> Vec<f64> {
        <dyn Table>::copy_row(&self.rows, row)
    }

    /// Returns `row` paired with its squared distance to `point`.
    pub(crate) fn compute_distance(&self, row: u32, point: &[f64]) -> Neighbor {
        let distance = self.rows.compute_distance(Metric::Euclidean, row as usize, point);
        Neighbor { distance, row }
    }

    pub(crate) fn compute_mean(&self, rows: &[u32], job: &Job) -> Result<Vec<f64>> {
        <dyn Table>::compute_mean(&RowSubset::new(&self.rows, rows), job)
    }

    /// Returns each of `rows` paired with its squared distance to the mean of `rows`.
    pub(crate) fn compute_distances_to_mean(
        &self,
        rows: &[u32],
        job: &Job,
    ) -> Result<Vec<Neighbor>> {
        let mean = self.compute_mean(rows, job)?;
        Ok(rows.iter().map(|&row| self.compute_distance(row, &mean)).collect())
    }

    /// Returns whether the majority vote of the rows `voters`, which are ordered nearest first,
    /// predicts the class of `row`. Returns true if `voters` is empty.
    ///
    /// The votes remain in `votes` afterward.
    pub(crate) fn is_correctly_classified(
        &self,
        row: u32,
        voters: impl IntoIterator<Item = u32>,
        votes: &mut VoteCounter,
    ) -> bool {
        let voter_classes = voters.into_iter().map(|voter| self.get_class(voter));
        self.find_majority_class(voter_classes, votes)
            .is_none_or(|class| class == self.get_class(row))
    }

    /// Returns the most frequent of `voter_classes`, or `None` if there are none. A tie goes to the
    /// tied class that occurs first. The votes remain in `votes` afterward.
    pub(crate) fn find_majority_class(
        &self,
        voter_classes: impl Iterator<Item = AppearanceId>,
        votes: &mut VoteCounter,
    ) -> Option<AppearanceId> {
        votes.majority_vote(voter_classes.map(|class| class.0), self.n_classes()).map(AppearanceId)
    }
}
