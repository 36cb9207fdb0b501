//! The paper's mutable tries. The caller maps each feature value to a `u32` value id.

mod pc;
mod ppc;

pub use pc::{Node, PcTree};
pub use ppc::PpcTree;
