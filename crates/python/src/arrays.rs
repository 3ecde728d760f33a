//! NumPy arrays, into the library and out of it.

use std::fmt::Display;

use numpy::{
    Element, PyArray, PyArrayDescrMethods, PyArrayDyn, PyArrayMethods, PyReadonlyArrayDyn, PyUntypedArray,
    PyUntypedArrayMethods,
};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyMapping, PyString, PyTuple};
use recurra_model::{Array, ArrayView, ElementType, Model, narrow};
use smallvec::SmallVec;

use crate::error::{Result, in_range, wrong_type, wrong_value};

/// As many inputs as most models have.
type Few<T> = SmallVec<[T; 8]>;

/// An array that the library can read where it is.
pub(crate) struct DenseArray<'py, T: Element> {
    array: PyReadonlyArrayDyn<'py, T>,
    /// NumPy's own may be changed by another thread.
    shape: SmallVec<[usize; 4]>,
}

impl<'py, T: Element> DenseArray<'py, T> {
    /// `object` itself if it is such an array, and otherwise a copy, if that keeps its meaning.
    pub(crate) fn new(what: impl Display, object: &Bound<'py, PyAny>) -> Result<Self> {
        let array = match object.cast::<PyArrayDyn<T>>() {
            Ok(array) if array.is_c_contiguous() && array.is_aligned() => array.clone(),
            _ => convert(&what, object)?,
        };
        Ok(Self { shape: array.shape().into(), array: array.try_readonly().map_err(PyErr::from)? })
    }

    pub(crate) fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(crate) fn values(&self) -> Result<&[T]> {
        Ok(self.array.as_slice().map_err(PyErr::from)?)
    }
}

#[cold]
fn convert<'py, T: Element>(what: &dyn Display, object: &Bound<'py, PyAny>) -> Result<Bound<'py, PyArrayDyn<T>>> {
    let (numpy, wanted) = (object.py().import("numpy")?, T::get_dtype(object.py()));
    let array = numpy.call_method1("asarray", (object,))?.cast_into::<PyUntypedArray>().map_err(PyErr::from)?;
    match (wanted.kind(), array.dtype().kind()) {
        (b'f', b'f') | (b'i', b'i' | b'u' | b'b') => {}
        // Python's own whole numbers are meant as floats, but an array of them may be audio that has not been scaled.
        (b'f', b'i') if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() => {}
        (b'f', b'i') if object.is_instance_of::<PyInt>() => {}
        (b'f', _) => return Err(wrong_type(what, "floating-point values", array.dtype())),
        _ => return Err(wrong_type(what, "integers", array.dtype())),
    }
    if wanted.kind() == b'f' && array.dtype().itemsize() > size_of::<f32>() {
        let doubles = numpy.call_method1("require", (&array, "float64", "CA"))?;
        let doubles =
            doubles.cast_into::<PyArrayDyn<f64>>().map_err(PyErr::from)?.try_readonly().map_err(PyErr::from)?;
        doubles.as_slice().map_err(PyErr::from)?.iter().try_for_each(|&value| narrow(what, value).map(drop))?;
    }
    let converted = numpy.call_method1("require", (&array, &wanted, "CA"))?;
    if array.dtype().kind() == b'u' && !numpy.call_method1("array_equal", (&array, &converted))?.is_truthy()? {
        return Err(wrong_value(what, "integers that fit int64", "larger ones"));
    }
    Ok(converted.cast_into().map_err(PyErr::from)?)
}

/// One input of a run.
enum InputArray<'py> {
    Floats(DenseArray<'py, f32>),
    Integers(DenseArray<'py, i64>),
    Integer([i64; 1]),
}

/// The inputs of a run, by name.
pub(crate) struct Inputs<'m, 'py>(Few<(&'m str, InputArray<'py>)>);

impl<'m, 'py> Inputs<'m, 'py> {
    /// Takes a mapping from names, or else the one input that `model` requires beyond those that are carried.
    pub(crate) fn new(model: &'m Model, given: &Bound<'py, PyAny>, is_carried: &dyn Fn(&str) -> bool) -> Result<Self> {
        let mut inputs = Self(Few::new());
        if let Ok(dict) = given.cast_exact::<PyDict>() {
            dict.iter().try_for_each(|(name, value)| inputs.push_named(model, &name, &value))?;
        } else if !given.is_instance_of::<PyUntypedArray>()
            && let Ok(mapping) = given.cast::<PyMapping>()
        {
            mapping.keys()?.iter().try_for_each(|name| inputs.push_named(model, &name, &mapping.get_item(&name)?))?;
        } else {
            let required = model.inputs().iter().filter(|port| port.is_required());
            let open = Few::from_iter(required.filter(|port| !is_carried(port.name())));
            let [port] = open[..] else {
                let names = Vec::from_iter(open.iter().map(|port| port.name()));
                return Err(wrong_type("the inputs", format_args!("a dict with {names:?}"), "one array"));
            };
            inputs.push(model, port, given)?;
        }
        Ok(inputs)
    }

    fn push_named(&mut self, model: &'m Model, name: &Bound<'py, PyAny>, value: &Bound<'py, PyAny>) -> Result<()> {
        let name = name.cast::<PyString>().map_err(|_| wrong_type("an input's name", "a str", name))?.to_str()?;
        let Some(port) = model.inputs().iter().find(|port| port.name() == name) else {
            let names = Vec::from_iter(model.inputs().iter().map(|port| port.name()));
            return Err(wrong_value("input name", format_args!("one of {names:?}"), format_args!("{name:?}")));
        };
        if value.is_none() { Ok(()) } else { self.push(model, port, value) }
    }

    fn push(&mut self, model: &Model, port: &'m recurra_model::Port, object: &Bound<'py, PyAny>) -> Result<()> {
        let what = format_args!("input `{}`", port.name());
        let value = match port.element_type() {
            ElementType::I64 if object.is_instance_of::<PyInt>() => InputArray::Integer([in_range(object)?]),
            ElementType::I64 => InputArray::Integers(DenseArray::new(what, object)?),
            _ => InputArray::Floats(DenseArray::new(what, object)?),
        };
        // `struct.unpack` and `array` give the samples of a recording as Python's own integers.
        if let InputArray::Floats(floats) = &value
            && (object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>())
            && model.is_amp()
            && model.sample_rate().is_some()
            && floats.values()?.iter().all(|sample| sample.fract() == 0.0)
            && floats.values()?.iter().any(|sample| sample.abs() > 1.0)
        {
            return Err(wrong_type(what, "audio with full scale at ±1", "integers"));
        }
        self.0.push((port.name(), value));
        Ok(())
    }

    pub(crate) fn views(&self) -> Result<Few<(&str, ArrayView<'_>)>> {
        let mut views = Few::new();
        for (name, value) in &self.0 {
            let view = match value {
                InputArray::Floats(array) => ArrayView::from_f32(array.shape(), array.values()?),
                InputArray::Integers(array) => ArrayView::from_i64(array.shape(), array.values()?),
                InputArray::Integer(value) => ArrayView::from_i64(&[], value),
            };
            views.push((*name, view?));
        }
        Ok(views)
    }
}

/// A stream's block, which is given alone or under the name of the model's main input. Returns that name too.
pub(crate) fn block<'m, 'py>(model: &'m Model, given: &Bound<'py, PyAny>) -> Result<(&'m str, DenseArray<'py, f32>)> {
    let is_set = |name: &str| {
        let framing = model.framing().into_iter();
        framing.clone().flat_map(|own| own.feedback()).any(|(_, input)| input == name)
            || framing.flat_map(|own| own.constants()).any(|(input, _)| input == name)
    };
    let main =
        model.inputs().iter().find(|port| port.is_required() && !is_set(port.name())).map_or("", |port| port.name());
    let Inputs(mut all) = Inputs::new(model, given, &|name| name != main)?;
    match (all.pop(), &all[..]) {
        (Some((name, InputArray::Floats(floats))), []) if name == main => Ok((name, floats)),
        (Some((name, InputArray::Integers(integers))), []) if name == main => {
            Ok((name, DenseArray::new(name, &integers.array.call_method1("astype", ("float32",))?)?))
        }
        (last, others) => {
            let names = Vec::from_iter(others.iter().chain(&last).map(|(name, _)| name));
            Err(wrong_value(
                "the inputs of a stream of blocks",
                format_args!("{main:?} alone"),
                format_args!("{names:?}"),
            ))
        }
    }
}

/// A copy of an array of floats or of integers.
pub(crate) fn owned(name: &str, object: &Bound<PyAny>) -> Result<Array> {
    if let Ok(integers) = DenseArray::<i64>::new(name, object) {
        return Ok(Array::from_i64(integers.shape(), integers.values()?.to_vec())?);
    }
    let floats = DenseArray::<f32>::new(name, object)?;
    Ok(Array::from_f32(floats.shape(), floats.values()?.to_vec())?)
}

/// A new array, which `fill` is given the values of.
pub(crate) fn filled<'py, T: Element>(
    py: Python<'py>,
    shape: &[usize],
    fill: impl FnOnce(&mut [T]) -> Result<()>,
) -> Result<Bound<'py, PyAny>> {
    let array = PyArray::<T, _>::zeros(py, shape, false);
    fill(array.readwrite().as_slice_mut().map_err(PyErr::from)?)?;
    Ok(array.into_any())
}

pub(crate) fn to_numpy<'py>(py: Python<'py>, array: &Array) -> Result<Bound<'py, PyAny>> {
    fn copy<'py, T: Element + Copy>(py: Python<'py>, shape: &[usize], values: &[T]) -> Result<Bound<'py, PyAny>> {
        // Clearing a large array first would take longer than making a view of it.
        if values.len() > 1 << 12 {
            return Ok(PyArray::from_slice(py, values).reshape(shape)?.into_any());
        }
        filled(py, shape, |to| {
            to.copy_from_slice(values);
            Ok(())
        })
    }
    match array.as_f32() {
        Some(values) => copy(py, array.shape(), values),
        None => copy(py, array.shape(), array.as_i64().unwrap_or_default()),
    }
}
