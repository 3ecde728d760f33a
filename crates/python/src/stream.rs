//! Carrying a model's state from call to call.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, TryLockError};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict, PyTuple};
use recurra_model::{Array, ModelStream, Session, StreamState};

use crate::arrays::{Inputs, block, filled, owned, to_numpy};
use crate::error::{Result, in_range, wrong_value};
use crate::interrupt;
use crate::model::Model;
use crate::stream_options::StreamOptions;

/// A model's state, which each call advances. One thread may use it at a time.
#[pyclass(frozen, module = "recurra")]
pub(crate) struct Stream {
    model: Py<Model>,
    options: StreamOptions,
    carrier: Mutex<Carrier>,
}

enum Carrier {
    /// With the axes that its last block had.
    Blocks(Box<ModelStream>, Axes),
    Runs(Box<Session>),
}

/// Whether a block has an axis for its rows, and one for its features.
type Axes = [bool; 2];

impl Stream {
    pub(crate) fn new(model: Bound<Model>, options: StreamOptions) -> Result<Self> {
        let own = model.get();
        let carrier = match model.py().detach(|| options.open(&own.model))? {
            Some(stream) => Carrier::Blocks(
                stream.with_threads(own.threads)?.with_interrupt(interrupt::watcher()).into(),
                [true; 2],
            ),
            None => {
                let session = own.session().with_stateful_layers()?;
                Carrier::Runs(
                    options.links().try_fold(session, |session, (from, to)| session.with_feedback(from, to))?.into(),
                )
            }
        };
        Ok(Self { model: model.unbind(), options, carrier: carrier.into() })
    }

    /// Waiting for it with the GIL held could deadlock.
    fn carrier(&self) -> Result<MutexGuard<'_, Carrier>> {
        match self.carrier.try_lock() {
            Ok(carrier) => Ok(carrier),
            Err(TryLockError::Poisoned(error)) => Ok(error.into_inner()),
            Err(TryLockError::WouldBlock) => {
                Err(PyRuntimeError::new_err("the stream is in use by another thread").into())
            }
        }
    }

    /// Advances by a block, which must be all that is given.
    fn advance<'py>(
        &self,
        stream: &mut ModelStream,
        axes: &mut Axes,
        given: &Bound<'py, PyAny>,
        picked: Option<&[usize]>,
    ) -> Result<Bound<'py, PyAny>> {
        let (py, model) = (given.py(), stream.model().clone());
        let (name, input) = block(&model, given)?;
        let (rows, inputs) = (picked.map_or(stream.rows(), <[usize]>::len), stream.input_size());
        *axes = match *input.shape() {
            [_, found, ref features @ ..]
                if !features.is_empty() && [found, features.iter().product()] == [rows, inputs] =>
            {
                [true, true]
            }
            [_, width] if [1, width] == [rows, inputs] => [false, true],
            [_, found] if [found, 1] == [rows, inputs] => [true, false],
            [_] if [1, 1] == [rows, inputs] => [false, false],
            ref found => {
                let expected = format_args!("shape [T, {rows}, {inputs}], in which axes of 1 may be left out");
                return Err(wrong_value(format_args!("input `{name}`"), expected, format_args!("{found:?}")));
            }
        };
        let first = picked.and_then(<[usize]>::first).copied().filter(|&row| row < stream.rows()).unwrap_or(0);
        let (shape, rank) = shaped(*axes, [stream.output_steps(first, input.shape()[0]), rows, stream.output_size()]);
        let input = input.values()?;
        filled(py, &shape[..rank], |output| {
            Ok(py.detach(|| match picked {
                Some(rows) => stream.process_rows(rows, input, output),
                None => stream.process(input, output),
            })?)
        })
    }

    /// Makes one run, and has `convert` copy its outputs out.
    fn step<'py, T>(
        &self,
        session: &mut Session,
        given: &Bound<'py, PyAny>,
        rows: Option<&[usize]>,
        convert: impl FnOnce(&[(String, Array)]) -> Result<T>,
    ) -> Result<T> {
        let inputs =
            Inputs::new(&self.model.get().model, given, &|name| self.options.links().any(|(_, input)| input == name))?;
        let views = inputs.views()?;
        let outputs = given.py().detach(|| match rows {
            Some(rows) => session.run_rows(rows, &views),
            None => session.run_views(&views),
        });
        convert(outputs?)
    }

    /// The state of one row, or of all.
    fn saved(&self, row: Option<usize>) -> Result<StreamState> {
        Ok(match (&*self.carrier()?, row) {
            (Carrier::Blocks(stream, _), None) => stream.state(),
            (Carrier::Blocks(stream, _), Some(row)) => stream.row_state(row)?,
            (Carrier::Runs(session), None) => session.state(),
            (Carrier::Runs(session), Some(row)) => session.row_state(row)?,
        })
    }

    fn restore(&self, state: &StreamState, row: Option<usize>, source: usize) -> Result<()> {
        Ok(match (&mut *self.carrier()?, row) {
            (_, None) if source > 0 => return Err(wrong_value("the row", "one beside a source", "None")),
            (Carrier::Blocks(stream, _), None) => stream.set_state(state),
            (Carrier::Blocks(stream, _), Some(row)) => stream.set_row(row, state, source),
            (Carrier::Runs(session), None) => session.set_state(state),
            (Carrier::Runs(session), Some(row)) => session.set_row(row, state, source),
        }?)
    }

    /// What a stream of blocks has, or else the `default`.
    fn property<T>(&self, default: T, get: impl FnOnce(&ModelStream) -> T) -> Result<T> {
        Ok(if let Carrier::Blocks(stream, _) = &*self.carrier()? { get(stream) } else { default })
    }
}

/// The shape of an output and its number of axes. It leaves out the axes of size 1 that the input did.
fn shaped([has_rows, has_features]: Axes, [steps, rows, features]: [usize; 3]) -> ([usize; 3], usize) {
    match (has_rows || rows != 1, has_features || features > 1) {
        (true, has_features) => ([steps, rows, features], 2 + usize::from(has_features)),
        (false, has_features) => ([steps, features, 1], 1 + usize::from(has_features)),
    }
}

#[pymethods]
impl Stream {
    /// Advances, and returns the model's first output.
    ///
    /// The input is a block of [steps, rows, features], for any number of steps, and axes of 1 may be left out. With
    /// feedback and no window, or if the model has no axis of time, it is instead the arrays of one run by name, or the
    /// one that is needed.
    ///
    /// Args:
    ///     rows: The only rows that the input has, in its order. The others stay as they are.
    #[pyo3(signature = (inputs, *, rows=None))]
    fn process<'py>(
        &self,
        inputs: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = in_range)] rows: Option<Vec<usize>>,
    ) -> Result<Bound<'py, PyAny>> {
        match &mut *self.carrier()? {
            Carrier::Blocks(stream, axes) => self.advance(stream, axes, inputs, rows.as_deref()),
            Carrier::Runs(session) => {
                self.step(session, inputs, rows.as_deref(), |outputs| to_numpy(inputs.py(), &outputs[0].1))
            }
        }
    }

    /// As `process`, but returns arrays by name: every output of one run, or the first of a block.
    #[pyo3(signature = (inputs, *, rows=None))]
    fn run<'py>(
        &self,
        inputs: &Bound<'py, PyAny>,
        #[pyo3(from_py_with = in_range)] rows: Option<Vec<usize>>,
    ) -> Result<Bound<'py, PyDict>> {
        let (py, model) = (inputs.py(), self.model.get());
        if let Carrier::Runs(session) = &mut *self.carrier()? {
            return self.step(session, inputs, rows.as_deref(), |outputs| model.by_name(py, outputs));
        }
        let outputs = PyDict::new(py);
        outputs.set_item(model.model.outputs()[0].name(), self.process(inputs, rows)?)?;
        Ok(outputs)
    }

    /// Ends the sequence, returns the steps that the model still owes, and starts again.
    fn finish<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        match &mut *self.carrier()? {
            Carrier::Blocks(stream, axes) => {
                let (shape, rank) = shaped(*axes, [stream.final_steps()?, stream.rows(), stream.output_size()]);
                to_numpy(py, &Array::from_f32(&shape[..rank], stream.finish()?)?)
            }
            Carrier::Runs(session) => {
                session.reset();
                to_numpy(py, &Array::from_f32([0], Vec::new())?)
            }
        }
    }

    /// Returns one row to the initial state, or all of them.
    #[pyo3(signature = (row=None))]
    fn reset(&self, #[pyo3(from_py_with = in_range)] row: Option<usize>) -> Result<()> {
        match (&mut *self.carrier()?, row) {
            (Carrier::Blocks(stream, _), None) => stream.reset(),
            (Carrier::Blocks(stream, _), Some(row)) => stream.reset_row(row)?,
            (Carrier::Runs(session), None) => session.reset(),
            (Carrier::Runs(session), Some(row)) => session.reset_row(row)?,
        }
        Ok(())
    }

    /// The steps by which the output lags, as the model or a resampler looks ahead. It begins with so many steps of
    /// zeros.
    #[getter]
    fn delay(&self) -> Result<usize> {
        self.property(0, ModelStream::delay)
    }

    /// The steps of input that a resampler holds back. A result that is not audio comes so much later than its rate
    /// says.
    #[getter]
    fn input_delay(&self) -> Result<usize> {
        self.property(0, ModelStream::input_delay)
    }

    /// The steps that a row gives for its next `steps` steps of input. It is None if each call is one run.
    #[pyo3(signature = (steps, row=0))]
    fn output_steps(
        &self,
        #[pyo3(from_py_with = in_range)] steps: usize,
        #[pyo3(from_py_with = in_range)] row: usize,
    ) -> Result<Option<usize>> {
        match self.rows()? {
            Some(rows) if row >= rows => Err(wrong_value("the row", format_args!("an index below {rows}"), row)),
            _ => self.property(None, |stream| Some(stream.output_steps(row, steps))),
        }
    }

    /// The steps that it gives, and the steps of input that it gives them for. It is None if each call gives one
    /// result.
    #[getter]
    fn rate(&self) -> Result<Option<(usize, usize)>> {
        self.property(None, ModelStream::rate)
    }

    /// Its independent sequences. It is None if each call is one run, whose inputs then give them.
    #[getter]
    fn rows(&self) -> Result<Option<usize>> {
        self.property(None, |stream| Some(stream.rows()))
    }

    /// The values that a row takes at each step. Likewise, it may be None.
    #[getter]
    fn input_size(&self) -> Result<Option<usize>> {
        self.property(None, |stream| Some(stream.input_size()))
    }

    /// The values that a row gives at each step. Likewise, it may be None.
    #[getter]
    fn output_size(&self) -> Result<Option<usize>> {
        self.property(None, |stream| Some(stream.output_size()))
    }

    /// A copy of all that it remembers, as arrays by name. Assign such a mapping to go on from there.
    #[getter(state)]
    fn whole_state<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        self.read_state(py, None)
    }

    #[setter(state)]
    fn assign_state(&self, arrays: BTreeMap<String, Bound<PyAny>>) -> Result<()> {
        self.write_state(arrays, None, 0)
    }

    /// A copy of what one row remembers, or all of them, as arrays by name.
    #[pyo3(name = "get_state", signature = (row=None))]
    fn read_state<'py>(
        &self,
        py: Python<'py>,
        #[pyo3(from_py_with = in_range)] row: Option<usize>,
    ) -> Result<Bound<'py, PyDict>> {
        let arrays = PyDict::new(py);
        for (name, array) in self.saved(row)?.arrays() {
            arrays.set_item(name, to_numpy(py, array)?)?;
        }
        Ok(arrays)
    }

    /// Goes on from such arrays. With a `row`, only that one does, from their row `source`.
    #[pyo3(name = "set_state", signature = (arrays, row=None, *, source=0))]
    fn write_state(
        &self,
        arrays: BTreeMap<String, Bound<PyAny>>,
        #[pyo3(from_py_with = in_range)] row: Option<usize>,
        #[pyo3(from_py_with = in_range)] source: usize,
    ) -> Result<()> {
        let arrays = arrays.into_iter().map(|(name, array)| Ok((name.clone(), owned(&name, &array)?)));
        self.restore(&StreamState::new(arrays.collect::<Result<_>>()?), row, source)
    }

    /// The state of one row, or of all, as the bytes of a safetensors file.
    #[pyo3(signature = (row=None))]
    fn save_state<'py>(
        &self,
        py: Python<'py>,
        #[pyo3(from_py_with = in_range)] row: Option<usize>,
    ) -> Result<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &self.saved(row)?.to_bytes()))
    }

    /// Goes on from what a stream of the same model and rows saved. With a `row`, only that one does, from row `source`
    /// of what a stream of any rows saved.
    #[pyo3(signature = (state, row=None, *, source=0))]
    fn load_state(
        &self,
        state: PyBackedBytes,
        #[pyo3(from_py_with = in_range)] row: Option<usize>,
        #[pyo3(from_py_with = in_range)] source: usize,
    ) -> Result<()> {
        self.restore(&StreamState::from_bytes(&state)?, row, source)
    }

    /// Another stream that goes on from where this one is.
    fn copy(&self, py: Python) -> Result<Self> {
        let (model, options) = (self.model.bind(py).clone(), self.options.clone());
        if let Carrier::Blocks(stream, axes) = &*self.carrier()? {
            let carrier =
                Carrier::Blocks(stream.try_clone()?.with_interrupt(interrupt::watcher()).into(), *axes).into();
            return Ok(Self { model: model.unbind(), options, carrier });
        }
        let copy = Self::new(model, options)?;
        copy.restore(&self.saved(None)?, None, 0).map(|()| copy)
    }

    /// It is pickled as the call that made it, and its state.
    fn __reduce__<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyTuple>> {
        let (method, keywords) = (self.model.getattr(py, "stream")?, self.options.clone().into_pyobject(py)?);
        let call = py.import("functools")?.call_method("partial", (method,), Some(&keywords))?;
        let axes = if let Carrier::Blocks(_, axes) = &*self.carrier()? { *axes } else { [true; 2] };
        Ok((call, PyTuple::empty(py), (self.save_state(py, None)?, axes)).into_pyobject(py)?)
    }

    #[pyo3(signature = (state, /))]
    fn __setstate__(&self, state: (PyBackedBytes, Axes)) -> Result<()> {
        if let Carrier::Blocks(_, axes) = &mut *self.carrier()? {
            *axes = state.1;
        }
        self.load_state(state.0, None, 0)
    }

    fn __copy__(&self, py: Python) -> Result<Self> {
        self.copy(py)
    }

    #[pyo3(signature = (_memo, /))]
    fn __deepcopy__(&self, _memo: &Bound<PyAny>) -> Result<Self> {
        self.copy(_memo.py())
    }
}
