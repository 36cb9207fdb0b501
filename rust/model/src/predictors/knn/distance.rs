//! The values of the public `metric` parameter, expressed in the metrics that the indexes support.
//!
//! An index computes a *reduced* distance, such as the squared Euclidean distance. It orders rows
//! as the true distance does, and is cheaper to compute.

use ppcrs_core::{Metric, Result, Table, compute_power_of_two_scale};

/// A distance function that users can select.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distance {
    Euclidean,
    Manhattan,
    Chebyshev,
    /// One minus the cosine similarity, which is half the squared distance between unit vectors.
    Cosine,
    /// The fraction of features that differ.
    Hamming,
}

impl Distance {
    /// Each variant with its name. The index of a variant is its number in a file.
    pub const NAMED: [(Self, &str); 5] = [
        (Self::Euclidean, "euclidean"),
        (Self::Manhattan, "manhattan"),
        (Self::Chebyshev, "chebyshev"),
        (Self::Cosine, "cosine"),
        (Self::Hamming, "hamming"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].1
    }

    /// The metric of the index, which applies to the rows of [`Self::with_normalized_rows`].
    pub(super) fn metric(self) -> Metric {
        match self {
            Self::Euclidean | Self::Cosine => Metric::Euclidean,
            Self::Manhattan => Metric::Manhattan,
            Self::Chebyshev => Metric::Chebyshev,
            Self::Hamming => Metric::Hamming,
        }
    }

    /// Calls `func` with a view of `table` that has unit-length rows if the distance is
    /// [`Self::Cosine`], and otherwise with `table` itself.
    pub(super) fn with_normalized_rows<T>(
        self,
        table: &dyn Table,
        func: impl FnOnce(&dyn Table) -> Result<T>,
    ) -> Result<T> {
        match self {
            Self::Cosine => {
                func(&NormalizedRows(table)).map_err(|error| error.trace_to_source(table))
            }
            _ => func(table),
        }
    }

    /// Converts the `reduced_distance` of an index to the distance that users see.
    #[inline]
    pub(super) fn reduced_to_distance(self, reduced_distance: f64, n_features: usize) -> f64 {
        match self {
            Self::Cosine => (reduced_distance / 2.0).min(2.0),
            Self::Hamming => reduced_distance / n_features as f64,
            _ => self.metric().reduced_to_distance(reduced_distance),
        }
    }

    /// Returns the largest reduced distance that [`Self::reduced_to_distance`] converts to at most
    /// `radius`.
    ///
    /// It bisects the bit patterns of the nonnegative floats, which order as their values do, so
    /// the result is exact despite the rounding of the conversion.
    pub(super) fn find_reduced_radius(self, radius: f64, n_features: usize) -> f64 {
        let (mut low_bits, mut high_bits) = (0, f64::INFINITY.to_bits() + 1);
        while low_bits + 1 < high_bits {
            let middle_bits = u64::midpoint(low_bits, high_bits);
            if self.reduced_to_distance(f64::from_bits(middle_bits), n_features) <= radius {
                low_bits = middle_bits;
            } else {
                high_bits = middle_bits;
            }
        }
        f64::from_bits(low_bits)
    }
}

/// A view that divides each row by its Euclidean norm, and appends one feature. That feature is 1
/// for a row of zeros and otherwise 0, which makes a row of zeros orthogonal to every nonzero row.
struct NormalizedRows<'a>(&'a dyn Table);

impl Table for NormalizedRows<'_> {
    fn n_rows(&self) -> usize {
        self.0.n_rows()
    }

    fn n_columns(&self) -> usize {
        self.0.n_columns() + 1
    }

    fn read_rows(&self, first_row: usize, out: &mut [f64]) {
        let n_features = self.0.n_columns();
        for (row_index, out) in (first_row..).zip(out.chunks_exact_mut(n_features + 1)) {
            let row = &mut out[..n_features];
            self.0.read_rows(row_index, row);
            // Scaling by a power of two keeps the sum of squares from overflowing or underflowing.
            let max_abs = row.iter().fold(0.0, |max_abs, value| value.abs().max(max_abs));
            let scale = compute_power_of_two_scale(max_abs);
            let norm =
                row.iter().fold(0.0, |sum, value| sum + (value * scale) * (value * scale)).sqrt();
            if norm != 0.0 {
                row.iter_mut().for_each(|value| *value = *value * scale / norm);
            }
            out[n_features] = f64::from(u8::from(norm == 0.0));
        }
    }
}
