//! Reading or memory-mapping the bytes of a model file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use bytes::Bytes;
use ppcrs_core::{Result, memory};

use crate::file::container::{MAGIC, check_magic};

/// Reads the file at `path` into an aligned buffer.
pub(crate) fn read_file(path: &Path) -> Result<Bytes> {
    let mut file = File::open(path)?;
    // Check the magic number first, so that a large file of another type is not read.
    let mut prefix = Vec::new();
    (&mut file).take(MAGIC.len() as u64).read_to_end(&mut prefix)?;
    check_magic(&prefix)?;
    let file_size = usize::try_from(file.metadata()?.len()).unwrap_or(usize::MAX);
    memory::build_aligned_bytes(file_size, |buffer| {
        Ok(prefix.chain(file).read_to_end(buffer).map(drop)?)
    })
}

/// Maps the file at `path` read-only.
#[allow(unsafe_code)]
pub(crate) fn map_file(path: &Path) -> Result<Bytes> {
    let file = File::open(path)?;
    // SAFETY: The mapping is valid as long as no process modifies the file in place, which
    // `Model::map` requires of its caller. `Model::save` replaces the directory entry, and does not
    // modify the mapped file.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(&file)? }))
}
