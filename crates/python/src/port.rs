//! The description of an input or an output.

use pyo3::prelude::*;
use pyo3::types::{PyInt, PyString, PyTuple, PyType};
use recurra_model::{Dim, ElementType};

/// One input or output of a model.
#[pyclass(frozen, module = "recurra")]
pub(crate) struct Port {
    /// Its key in a run's inputs or outputs.
    #[pyo3(get)]
    name: String,
    /// For each axis its size, the name of a size that a run chooses, or None. It is None if even the rank is open.
    #[pyo3(get)]
    shape: Option<Py<PyTuple>>,
    /// "float32" or "int64".
    #[pyo3(get)]
    dtype: String,
    /// Whether a run must be given it.
    #[pyo3(get)]
    required: bool,
    text: String,
}

impl Port {
    pub(crate) fn new(py: Python, port: &recurra_model::Port) -> PyResult<Self> {
        let size = |dim: &Dim| match dim {
            Dim::Fixed(size) => PyInt::new(py, *size).into_any(),
            Dim::Symbol(name) => PyString::new(py, name).into_any(),
            _ => py.None().into_bound(py),
        };
        Ok(Self {
            name: port.name().to_owned(),
            shape: port.shape().map(|shape| PyTuple::new(py, shape.iter().map(size)).map(Bound::unbind)).transpose()?,
            dtype: if port.element_type() == ElementType::I64 { "int64" } else { "float32" }.to_owned(),
            required: port.is_required(),
            text: port.to_string(),
        })
    }
}

#[pymethods]
impl Port {
    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyTuple>)> {
        let fields = (&self.name, &self.shape, &self.dtype, self.required, &self.text).into_pyobject(py)?;
        Ok((py.get_type::<Self>().getattr("_unpickle")?, fields))
    }

    #[classmethod]
    fn _unpickle(
        _class: &Bound<PyType>,
        name: String,
        shape: Option<Py<PyTuple>>,
        dtype: String,
        required: bool,
        text: String,
    ) -> Self {
        Self { name, shape, dtype, required, text }
    }

    fn __repr__(&self) -> String {
        format!("<recurra.Port {}>", self.text)
    }
}
