//! Model file I/O: the container format, reading and memory-mapping, and atomic replacement.

mod atomic_write;
pub(crate) mod container;
pub(crate) mod read;

pub use atomic_write::write_atomically;
