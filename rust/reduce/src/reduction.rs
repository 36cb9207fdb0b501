//! The output of a reducer.

use ppcrs_core::ndarray::ArrayView2;
use ppcrs_core::{AppearanceId, Error, Job, Result, RowStore};

use crate::Dataset;

/// The prototypes that a reducer returns: either selected input rows or new vectors, never both.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reduction {
    /// The indices of the selected rows, in ascending order.
    pub sample_indices: Vec<u32>,
    /// The new vectors, in row-major order.
    pub vectors: Vec<f64>,
    /// The class of each selected row or new vector. [`Dataset::first_row_of_class`] gives an input
    /// row that has its label.
    pub appearance_ids: Vec<AppearanceId>,
    /// The number of input rows that each new vector represents. It is empty unless the method
    /// partitions the rows among the vectors.
    pub weights: Vec<u32>,
}

impl Reduction {
    /// Selects the rows `sample_indices` with their original classes. The indices may be unsorted
    /// and may repeat.
    pub(crate) fn from_selection(dataset: &Dataset, mut sample_indices: Vec<u32>) -> Self {
        sample_indices.sort_unstable();
        sample_indices.dedup();
        let appearance_ids = sample_indices.iter().map(|&row| dataset.get_class(row)).collect();
        Self { sample_indices, appearance_ids, ..Self::default() }
    }

    /// Selects and relabels rows. `output_classes` holds the new class of each input row, or `None`
    /// if the row is removed.
    pub(crate) fn from_output_classes(output_classes: &[Option<AppearanceId>]) -> Self {
        let (sample_indices, appearance_ids) =
            (0..).zip(output_classes).filter_map(|(row, &class)| Some((row, class?))).unzip();
        Self { sample_indices, appearance_ids, ..Self::default() }
    }

    /// Copies `vectors`, which must not be empty, to a store that can be searched.
    pub(crate) fn to_row_store(&self, job: &Job) -> Result<RowStore> {
        let n_vectors = self.appearance_ids.len();
        let view =
            ArrayView2::from_shape((n_vectors, self.vectors.len() / n_vectors), &self.vectors);
        RowStore::from_table(&view.map_err(|error| Error::Invalid(error.to_string()))?, job)
    }

    /// Appends a new vector. `weight` must be `Some` for all vectors or for none.
    pub(crate) fn push_vector(
        &mut self,
        vector: &[f64],
        class: AppearanceId,
        weight: Option<usize>,
    ) {
        self.vectors.extend(vector);
        self.appearance_ids.push(class);
        self.weights.extend(weight.map(|weight| weight as u32));
    }
}

/// Returns the elements of `rows` for which the corresponding element of `mask` is true.
pub(crate) fn filter_by_mask(rows: &[u32], mask: impl IntoIterator<Item = bool>) -> Vec<u32> {
    rows.iter().zip(mask).filter(|(_, is_selected)| *is_selected).map(|(&row, _)| row).collect()
}
