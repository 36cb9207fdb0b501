//! The building blocks that the other ppcrs crates share: table access, row storage with its SIMD
//! distance kernels, voting, parallel jobs, seeded random numbers and the model file's codec.

mod classes;
pub mod codec;
mod error;
mod math;
pub mod memory;
mod random;
mod runtime;
pub mod simd;
mod storage;
mod table;

pub use classes::*;
pub use error::{Error, Result};
pub use math::*;
pub use ndarray;
pub use random::Random;
pub use runtime::*;
pub use storage::*;
pub use table::*;

// The file format is little-endian, and arrays are written and mapped without byte swapping.
const _: () = assert!(cfg!(target_endian = "little"), "ppcrs needs a little-endian target");
