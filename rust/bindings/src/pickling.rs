//! Pickles a Python class through the [`Codec`] of the value that it wraps.

use std::io::Write;

use ppcrs_core::codec::{Codec, Reader, Writer};
use ppcrs_core::memory;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyType};

use crate::errors::to_py_error;
use crate::runtime::run_job;

/// The result of `__reduce__`: a class, and the bytes that its constructor decodes.
pub type PickleState<'py> = (Bound<'py, PyType>, (Bound<'py, PyBytes>,));

pub fn encode_state<'py>(
    class: Bound<'py, PyType>,
    value: &(impl Codec + Sync),
) -> PyResult<PickleState<'py>> {
    let encode = || Writer::from_value(value).map(Writer::into_parts);
    let chunks = class.py().detach(encode).map_err(to_py_error)?;
    let state = concatenate_bytes(class.py(), &chunks)?;
    Ok((class, (state,)))
}

pub fn decode_state<T: Codec + Send>(py: Python<'_>, state: &[u8]) -> PyResult<T> {
    run_job(py, None, |_| Reader::decode_exact(memory::try_to_vec(state)?.into()))
}

/// Copies `chunks` straight into one `bytes` object.
pub fn concatenate_bytes<'py>(
    py: Python<'py>,
    chunks: &[impl AsRef<[u8]>],
) -> PyResult<Bound<'py, PyBytes>> {
    let mut chunks = chunks.iter().map(AsRef::as_ref);
    PyBytes::new_with(py, chunks.clone().map(<[u8]>::len).sum(), |mut buffer| {
        Ok(chunks.try_for_each(|chunk| buffer.write_all(chunk))?)
    })
}
