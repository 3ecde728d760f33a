//! Carrying a model's state from call to call.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, TryLockError};

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use recurra_model::{ArrayView, Error, ModelStream, Session};

use crate::arrays::{Inputs, filled, to_numpy};
use crate::error::{Result, wrong_value};
use crate::model::Model;

/// A model's state, which each call advances. One thread may use it at a time.
#[pyclass(frozen, module = "recurra")]
pub(crate) struct Stream {
    model: Py<Model>,
    /// The inputs that feedback gives.
    carried: Vec<String>,
    carrier: Mutex<Carrier>,
}

enum Carrier {
    Chain(ModelStream),
    Feedback(Session),
}

impl Stream {
    pub(crate) fn of_chain(model: Bound<Model>, rows: usize) -> Result<Self> {
        let stream = match model.get().model.stream(rows) {
            Err(error @ Error::Unsupported { .. }) => {
                model.get().model.check_frames()?;
                let advice = "if it gives its state as outputs, pass feedback={output: input}";
                return Err(PyValueError::new_err(format!("{error}; {advice}")).into());
            }
            stream => stream?.with_threads(model.get().threads)?,
        };
        Ok(Self { model: model.unbind(), carried: Vec::new(), carrier: Carrier::Chain(stream).into() })
    }

    pub(crate) fn with_feedback(model: Bound<Model>, feedback: &BTreeMap<String, String>) -> Result<Self> {
        model.get().model.check_frames()?;
        let session = model.get().model.session(model.get().threads);
        let session = feedback.iter().try_fold(session, |session, (from, to)| session.with_feedback(from, to))?;
        let carried = feedback.values().cloned().collect();
        Ok(Self { model: model.unbind(), carried, carrier: Carrier::Feedback(session).into() })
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

    /// Advances a chain, whose sequence must be all that is given.
    fn advance<'py>(
        &self,
        py: Python<'py>,
        stream: &mut ModelStream,
        views: &[(&str, ArrayView)],
    ) -> Result<Bound<'py, PyAny>> {
        let name = self.model.get().model.inputs()[0].name();
        let Some(&(_, input)) = views.first().filter(|first| views.len() == 1 && first.0 == name) else {
            let (expected, found) = (format_args!("{name:?} alone"), Vec::from_iter(views.iter().map(|view| view.0)));
            return Err(wrong_value("the inputs of a stream without feedback", expected, format_args!("{found:?}")));
        };
        let [rows, inputs, outputs] = [stream.rows(), stream.input_size(), stream.output_size()];
        let shape: &[usize] = match *input.shape() {
            [steps, found, width] if [found, width] == [rows, inputs] => &[steps, rows, outputs],
            [steps, width] if [1, width] == [rows, inputs] => &[steps, outputs],
            [steps, found] if [found, 1, 1] == [rows, inputs, outputs] => &[steps, rows],
            [steps] if [1, 1] == [rows, inputs] => &[steps, outputs][..1 + usize::from(outputs > 1)],
            ref found => {
                let expected = format_args!("shape [T, {rows}, {inputs}], in which axes of 1 may be left out");
                return Err(wrong_value(format_args!("input `{name}`"), expected, format_args!("{found:?}")));
            }
        };
        let input = input.as_f32().unwrap_or_default();
        filled(py, shape, |output| Ok(py.detach(|| stream.process(input, output))?))
    }

    fn inputs<'py>(&self, given: &Bound<'py, PyAny>) -> Result<Inputs<'_, 'py>> {
        Inputs::new(&self.model.get().model, given, &self.carried)
    }
}

#[pymethods]
impl Stream {
    /// Advances by arrays by name, or by the one input that is needed, and returns the model's first output.
    ///
    /// Without feedback, the input is [steps, rows, features] for any number of steps, and axes of 1 may be left out.
    fn process<'py>(&self, inputs: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
        let (py, inputs) = (inputs.py(), self.inputs(inputs)?);
        let views = inputs.views()?;
        match &mut *self.carrier()? {
            Carrier::Chain(stream) => self.advance(py, stream, &views),
            Carrier::Feedback(session) => to_numpy(py, &py.detach(|| session.run_views(&views))?[0].1),
        }
    }

    /// As `process`, but returns arrays by name: every output with feedback, and otherwise the first.
    fn run<'py>(&self, inputs: &Bound<'py, PyAny>) -> Result<Bound<'py, PyDict>> {
        let (py, model) = (inputs.py(), self.model.get());
        if let Carrier::Feedback(session) = &mut *self.carrier()? {
            let inputs = self.inputs(inputs)?;
            let views = inputs.views()?;
            return model.by_name(py, py.detach(|| session.run_views(&views))?);
        }
        let outputs = PyDict::new(py);
        outputs.set_item(model.model.outputs()[0].name(), self.process(inputs)?)?;
        Ok(outputs)
    }

    /// Returns to the initial state.
    fn reset(&self) -> Result<()> {
        match &mut *self.carrier()? {
            Carrier::Chain(stream) => stream.reset(),
            Carrier::Feedback(session) => session.reset(),
        }
        Ok(())
    }
}
