//! Converts the workspace's errors to Python exceptions.

use std::path::Path;

use ppcrs_core::{Error, Result};
use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyOSError, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(
    ppcrs._native,
    AllRowsRemovedError,
    PyValueError,
    "A reducer with `min_per_class=0` removed every row."
);

pub fn to_py_error(error: Error) -> PyErr {
    match error {
        Error::Io(error) => error.into(),
        Error::AllRowsRemoved => AllRowsRemovedError::new_err(error.to_string()),
        Error::Interrupted => PyKeyboardInterrupt::new_err(()),
        Error::OutOfMemory(_) | Error::WorkingMemoryExhausted => {
            PyMemoryError::new_err(error.to_string())
        }
        _ => PyValueError::new_err(error.to_string()),
    }
}

/// Converts `error` as [`to_py_error`] does, and names the file at `path` in the exception.
pub fn to_py_file_error(path: &Path, error: Error) -> PyErr {
    match error {
        Error::Io(error) => {
            let message = error.to_string();
            let cause = message.split(" (os error").next().unwrap_or_default().to_owned();
            // On Windows the code is not an errno, and `OSError` reads it from its fourth argument.
            let code = error.raw_os_error();
            PyOSError::new_err((code, cause, path.as_os_str().to_owned(), code))
        }
        Error::OutOfMemory(_) | Error::WorkingMemoryExhausted => to_py_error(error),
        _ => PyValueError::new_err(format!("{}: {error}", path.display())),
    }
}

/// Returns the variant of `choices` that has the name `value`. `parameter` is for the error.
pub fn parse_choice<T: Copy>(parameter: &str, value: &str, choices: &[(T, &str)]) -> Result<T> {
    let choice = choices.iter().find_map(|&(choice, name)| (name == value).then_some(choice));
    choice.ok_or_else(|| Error::Invalid(format!("unknown {parameter} {value:?}")))
}
