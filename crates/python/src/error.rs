//! The exception for each of the library's errors.

use std::fmt::Display;
use std::io;

use pyo3::exceptions::{PyMemoryError, PyOverflowError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use recurra_model::Error;

pub(crate) type Result<T> = std::result::Result<T, Exception>;

/// A `PyErr` that the library's errors convert to.
pub(crate) struct Exception(PyErr);

pub(crate) fn wrong_value(what: impl Display, expected: impl Display, found: impl Display) -> Exception {
    recurra::backend::invalid(what, expected, found).into()
}

pub(crate) fn wrong_type(what: impl Display, expected: impl Display, found: impl Display) -> Exception {
    Exception(PyTypeError::new_err(recurra::backend::invalid(what, expected, found).to_string()))
}

/// Reads an integer argument. One that `T` cannot hold is a wrong value, not an overflow.
pub(crate) fn in_range<'py, T: FromPyObjectOwned<'py>>(object: &Bound<'py, PyAny>) -> PyResult<T> {
    object.extract().map_err(Into::into).map_err(|error: PyErr| {
        if error.is_instance_of::<PyOverflowError>(object.py()) {
            PyValueError::new_err(format!("{object} is out of range"))
        } else {
            error
        }
    })
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        Self(match error.innermost() {
            Error::Io { error, .. } | Error::Write { error, .. } => io::Error::new(error.kind(), message).into(),
            Error::Engine(recurra::Error::OutOfMemory { .. }) => PyMemoryError::new_err(message),
            Error::Engine(recurra::Error::Device { .. }) => PyRuntimeError::new_err(message),
            Error::Interrupted => crate::interrupt::exception(),
            _ => PyValueError::new_err(message),
        })
    }
}

impl From<recurra::Error> for Exception {
    fn from(error: recurra::Error) -> Self {
        Error::from(error).into()
    }
}

impl From<PyErr> for Exception {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Exception> for PyErr {
    fn from(exception: Exception) -> Self {
        exception.0
    }
}
