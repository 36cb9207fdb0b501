//! A map from wide rows to short *points* that never increases a Euclidean distance.
//!
//! A row is first encoded in 8 bits and centered, which gives the integer vector `x`. If the
//! columns of `Q` are an orthonormal basis of the leading principal subspace, the point is
//!
//! ```text
//! ( Q' x,  sqrt(|x|^2 - |Q' x|^2 + floor^2) )
//! ```
//!
//! The last coordinate is the length of the remainder of `x`, smoothed by `floor` so that rounding
//! cannot change it much. Two such lengths differ by no more than the remainders do.
//!
//! The stored basis `B` is only nearly orthonormal. It equals `Q S` for an orthonormal `Q` and a
//! symmetric `S` with `|S - I| <= |B' B - I|`, so `B' x` is within `|B' B - I| |x|` of `Q' x`. That
//! norm is measured, and is added to the bound on the rounding of the `f32` product.

use ppcrs_core::matmul::{PANEL_ROWS, add_product};
use ppcrs_core::ndarray::ArrayView2;
use ppcrs_core::pca::{compute_principal_basis, orthonormalize_columns};
use ppcrs_core::{
    Error, Job, Metric, Random, Result, RowStore, StorageType, TILE_ROWS, Table, memory, simd,
};

use super::code_rows::CodeRows;
use crate::brute::{CodeRadius, ScalarQuantizer};

/// A table with fewer features is not projected.
const MIN_FEATURES: usize = 128;
const MAX_POINT_LEN: usize = 128;
/// The basis is fitted on this many rows, and tested on a quarter as many others.
const SAMPLE_ROWS: usize = 1024;
/// With less of the variance in the subspace, too many rows would pass the bound.
const MIN_RETAINED_VARIANCE: f64 = 0.85;
/// `floor` is this fraction of the typical length of `x`.
const RELATIVE_FLOOR: f64 = 0.15;
/// The number of rows in one matrix product.
const BLOCK_ROWS: usize = 64;

#[derive(Debug)]
pub struct Projection {
    /// The 8-bit codes of the rows.
    pub codes: CodeRows,
    /// The mean code of each feature.
    centers: Vec<u8>,
    /// A row-major matrix with `point_len` columns, of which the last is zero.
    basis: Vec<f32>,
    point_len: usize,
    /// A bound on `|computed B' x - Q' x| / |x|`.
    relative_error: f64,
    floor: f64,
    /// The maximum distance between the computed and the exact point of any row.
    max_point_error: f64,
}

/// The projections of a batch of queries.
pub struct ProjectedQueries {
    /// The row-major 8-bit codes, and their guarantees.
    pub codes: Vec<u8>,
    pub code_radii: Vec<CodeRadius>,
    /// The row-major points, and their guarantees.
    pub points: Vec<f64>,
    pub point_radii: Vec<CodeRadius>,
}

impl Projection {
    /// Returns the number of coordinates of a point, or `None` if `rows` are too narrow or few.
    pub fn choose_point_len(rows: &dyn Table) -> Option<usize> {
        (rows.n_columns() >= MIN_FEATURES && rows.n_rows() >= 2 * SAMPLE_ROWS)
            .then(|| (rows.n_columns() / 4).next_multiple_of(TILE_ROWS).min(MAX_POINT_LEN))
    }

    /// Returns the projection and the points of `rows`, or `None` if it would discard few rows.
    pub fn fit(rows: &RowStore, job: &Job) -> Result<Option<(Self, RowStore)>> {
        let Some(point_len) = Self::choose_point_len(rows) else { return Ok(None) };
        let Some(quantizer) = ScalarQuantizer::new(rows, Metric::Euclidean, u8::MAX) else {
            return Ok(None);
        };
        let mut sample_rows = super::sample_rows(rows.n_rows(), SAMPLE_ROWS + SAMPLE_ROWS / 4);
        let (n_features, mut random) = (rows.n_columns(), Random::from_stream(0, [0; 3]));
        random.shuffle(&mut sample_rows);
        let codes = CodeRows::new(&rows.select_rows(&sample_rows, job)?, quantizer.clone(), job)?;
        let sample = codes.codes().to_vec();
        let (training_codes, test_codes) = sample.split_at(SAMPLE_ROWS * n_features);
        let centers = super::compute_mean_codes(training_codes, n_features);
        let mut centered = Vec::new();
        center_codes(training_codes, &centers, &mut centered);
        let n_components = point_len - 1;
        let mut basis =
            compute_principal_basis(&centered, n_features, n_components, &mut random, job)?;
        orthonormalize_columns(&mut basis, n_components, job)?;
        basis.truncate(n_features * point_len);
        // Each of the sums has a relative error of at most `n_features` half-ulps.
        let rounding_error =
            (n_features + 8) as f64 * f64::from(f32::EPSILON) * 0.51 * (point_len as f64).sqrt();
        let basis_error = measure_basis_error(&basis, point_len);
        let squared_norms = center_codes(test_codes, &centers, &mut centered);
        let total_variance: f64 = squared_norms.iter().sum();
        let mut projection = Self {
            codes,
            centers,
            basis,
            point_len,
            relative_error: rounding_error + basis_error,
            floor: 1.0 + RELATIVE_FLOOR * (total_variance / squared_norms.len() as f64).sqrt(),
            max_point_error: 0.0,
        };
        let mut points = vec![0.0; squared_norms.len() * point_len];
        projection.project_codes(test_codes, &mut points);
        let retained = points.chunks_exact(point_len).flat_map(|point| &point[..n_components]);
        let retained_variance: f64 = retained.map(|&value| f64::from(value).powi(2)).sum();
        // This also rejects a basis that is not finite.
        if !(basis_error < 1e-3 && retained_variance >= MIN_RETAINED_VARIANCE * total_variance) {
            return Ok(None);
        }
        projection.codes = CodeRows::new(rows, quantizer, job)?;
        let points = projection.project_all_rows(job)?;
        Ok(Some((projection, points)))
    }

    /// Returns the points of all rows, and sets `max_point_error`.
    fn project_all_rows(&mut self, job: &Job) -> Result<RowStore> {
        let shape = (self.codes.n_rows(), self.point_len);
        let mut points = memory::try_zeroed_vec(shape.0 * shape.1)?;
        let code_blocks = self.codes.codes().chunks(BLOCK_ROWS * self.codes.n_features());
        let tasks = code_blocks.zip(points.chunks_mut(BLOCK_ROWS * self.point_len));
        let errors = job.map("projecting rows", tasks, |(codes, points)| {
            Ok(self.project_codes(codes, points).into_iter().fold(0.0, f64::max))
        })?;
        self.max_point_error = errors.into_iter().fold(0.0, f64::max);
        let table = ArrayView2::from_shape(shape, &points)
            .map_err(|error| Error::Invalid(error.to_string()))?;
        RowStore::from_table_as(&table, StorageType::F32, job)
    }

    /// Writes the `points` of the row-major `codes`, and returns a bound on the error of each.
    fn project_codes(&self, codes: &[u8], points: &mut [f32]) -> Vec<f64> {
        let mut centered = Vec::new();
        let squared_norms = center_codes(codes, &self.centers, &mut centered);
        let mut products =
            vec![0.0; squared_norms.len().next_multiple_of(PANEL_ROWS) * self.point_len];
        add_product(&centered, &self.basis, self.point_len, &mut products);
        points.copy_from_slice(&products[..points.len()]);
        let finish_point = |(point, squared_norm): (&mut [f32], f64)| {
            let retained: f64 = point.iter().map(|&value| f64::from(value).powi(2)).sum();
            let length = ((squared_norm - retained).max(0.0) + self.floor * self.floor).sqrt();
            point[self.point_len - 1] = length as f32;
            let (norm, error) = (squared_norm.sqrt(), self.relative_error * squared_norm.sqrt());
            // The squares of the computed and the exact length differ by at most the numerator, and
            // the exact one is at least `floor`. The last term covers the conversion to `f32`.
            let length_error = error * (2.0 * norm + error) / (length + self.floor) + 1e-6 * length;
            error.hypot(length_error)
        };
        points.chunks_exact_mut(self.point_len).zip(squared_norms).map(finish_point).collect()
    }

    /// Projects the row-major `queries`.
    pub fn project_queries(&self, queries: &[f64]) -> ProjectedQueries {
        let CodeRows { quantizer, max_row_error, .. } = &self.codes;
        let (mut codes, mut code_radii) = (vec![0; queries.len()], Vec::new());
        quantizer.encode_rows(queries, &mut codes, &mut Vec::new(), |error| {
            let steps_per_unit = quantizer.steps_per_unit;
            code_radii.push(CodeRadius { steps_per_unit, max_error: max_row_error + error });
        });
        let mut points = vec![0.0; code_radii.len() * self.point_len];
        let blocks = codes.chunks(BLOCK_ROWS * quantizer.n_features());
        let errors = blocks
            .zip(points.chunks_mut(BLOCK_ROWS * self.point_len))
            .flat_map(|(codes, points)| self.project_codes(codes, points));
        let add_error = |(error, &code_radius): (f64, &CodeRadius)| {
            CodeRadius { steps_per_unit: 1.0, max_error: self.max_point_error + error }
                .compose(code_radius)
        };
        let point_radii = errors.zip(&code_radii).map(add_error).collect();
        let points = points.into_iter().map(f64::from).collect();
        ProjectedQueries { codes, code_radii, points, point_radii }
    }
}

/// Replaces `out` with the row-major `codes` minus `centers`, padded with zeros for a matrix
/// product. Returns the exact squared norm of each row.
fn center_codes(codes: &[u8], centers: &[u8], out: &mut Vec<f32>) -> Vec<f64> {
    let (n_rows, stride) = (codes.len() / centers.len(), centers.len().next_multiple_of(TILE_ROWS));
    out.clear();
    out.resize(n_rows.next_multiple_of(PANEL_ROWS) * stride, 0.0);
    let mut squared_norms = Vec::with_capacity(n_rows);
    simd::dispatch!(simd::get_level(), _ => {
        for (row, out) in codes.chunks_exact(centers.len()).zip(out.chunks_exact_mut(stride)) {
            let mut squared_norm = 0;
            for ((out, &code), &center) in out.iter_mut().zip(row).zip(centers) {
                let difference = i32::from(code) - i32::from(center);
                (*out, squared_norm) = (difference as f32, squared_norm + difference * difference);
            }
            squared_norms.push(f64::from(squared_norm));
        }
    });
    squared_norms
}

/// Returns an upper bound on the Frobenius norm of `B' B - I`, where `B` is `basis` without the
/// last of its `n_columns`.
fn measure_basis_error(basis: &[f32], n_columns: usize) -> f64 {
    let mut squared_error = 0.0;
    for column in 0..n_columns - 1 {
        let mut products = vec![0.0; n_columns];
        products[column] = -1.0;
        simd::dispatch!(simd::get_level(), _ => for row in basis.chunks_exact(n_columns) {
            let factor = f64::from(row[column]);
            products.iter_mut().zip(row).for_each(|(sum, &value)| *sum += factor * f64::from(value));
        });
        squared_error += products.iter().map(|product| product * product).sum::<f64>();
    }
    squared_error.sqrt() + 1e-9
}
