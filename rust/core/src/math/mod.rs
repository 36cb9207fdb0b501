//! Distance metrics, matrix products, selection and exponentials.

pub mod matmul;
mod metric;
pub mod pca;
mod select;
mod softmax;

pub use metric::Metric;
pub(crate) use metric::dispatch_metric;
pub use select::{select_median, select_nth, sort_keys};
pub use softmax::{approx_exp2, softmax};

/// 2^52 + 2^51. Adding it to an `f64` of magnitude below 2^51 rounds that value to an integer and
/// leaves the integer in the low bits of the sum. Subtracting it again gives the rounded value.
pub(crate) const F64_ROUNDING_BIAS: f64 = 6755399441055744.0;
