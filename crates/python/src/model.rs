//! Loading, describing and running models.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyUserWarning;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict, PyString, PyTuple, PyType};
use recurra_gpu::{Gpu, Offload};
use recurra_model::{Array, LoadOptions, Session};

use crate::arrays::{Inputs, owned, to_numpy};
use crate::error::{Result, in_range, wrong_value};
use crate::interrupt;
use crate::port::Port;
use crate::stream::Stream;
use crate::stream_options::StreamOptions;

/// Opens a model: a path, or the bytes of a file.
///
/// It may be ONNX, Keras, a PyTorch checkpoint (also as safetensors or JSON), an amp model or a packed file.
///
/// Args:
///     dtype: "f32", "f16", "bf32", "bf16", "bf16-cell" or "int8", for the weights. Arrays are always float32.
///     threads: The most threads that a run uses.
///     device: Where the recurrent layers run: "cpu", "gpu", or "auto" for a GPU where it gains.
///     prefix: Runs one recurrent stack alone, by the start of its keys in a checkpoint or by its name in a graph.
///     relu: A state dict's plain RNN was built with ReLU, which it does not record.
///     tanh: A state dict's plain RNN was built with tanh, which is PyTorch's default.
///     batch_first: A state dict's stack takes and gives its rows first.
///     architecture: For a Keras file of weights alone, the text of the model's `to_json()`, or the path of a file of it.
///     keras_options: Without that, how its recurrent layer was built: "defaults", or such as "activation=relu".
///     keras_backend: The back end to follow where Keras 3's differ: "tensorflow", "jax", "torch" or "numpy".
///     keras_version: The version of Keras to follow where they differ, such as "3.10".
///
/// Raises:
///     ValueError: Also if the file leaves open something that changes its results. The message names the argument.
#[pyfunction]
#[pyo3(signature = (
    source, *, dtype=None, threads=1, device="cpu", prefix=None, relu=false, tanh=false, batch_first=false,
    architecture=None, keras_options=None, keras_backend=None, keras_version=None
))]
#[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub(crate) fn load(
    source: &Bound<PyAny>,
    dtype: Option<&str>,
    #[pyo3(from_py_with = in_range)] threads: usize,
    device: &str,
    prefix: Option<&str>,
    relu: bool,
    tanh: bool,
    batch_first: bool,
    architecture: Option<&Bound<PyAny>>,
    keras_options: Option<&str>,
    keras_backend: Option<&str>,
    keras_version: Option<&str>,
) -> Result<Model> {
    let (py, options) = (source.py(), LoadOptions::new().with_relu(relu).with_tanh(tanh).with_batch_first(batch_first));
    let options = prefix.into_iter().fold(options, LoadOptions::with_prefix);
    let options = architecture.map(read_json).transpose()?.into_iter().fold(options, LoadOptions::with_architecture);
    let options = keras_options.into_iter().fold(options, LoadOptions::with_keras_options);
    let options = keras_backend.into_iter().fold(options, LoadOptions::with_keras_backend);
    let options = keras_version.into_iter().fold(options, LoadOptions::with_keras_version);
    let options = dtype.into_iter().fold(options, LoadOptions::with_dtype_named);
    let model = if let Ok(bytes) = source.extract::<PyBackedBytes>() {
        py.detach(|| recurra_model::Model::from_bytes(&bytes, &options))?
    } else {
        let path: PathBuf = source.extract()?;
        py.detach(|| recurra_model::Model::open(path, &options))?
    };
    for warning in model.warnings() {
        py.import("warnings")?.call_method1("warn", (warning, py.get_type::<PyUserWarning>()))?;
    }
    Model::new(py, &model, threads, device)
}

/// JSON that is given as its text, or as a path.
fn read_json(json: &Bound<PyAny>) -> PyResult<Vec<u8>> {
    match json.extract::<&str>() {
        Ok(text) if text.trim_start().starts_with('{') => Ok(text.into()),
        _ => json.py().import("pathlib")?.call_method1("Path", (json,))?.call_method0("read_bytes")?.extract(),
    }
}

/// A model with its weights packed. Threads may share it.
#[pyclass(frozen, module = "recurra")]
pub(crate) struct Model {
    pub(crate) model: recurra_model::Model,
    pub(crate) threads: usize,
    device: String,
    /// That of the file that it first came from.
    format: String,
    output_names: Vec<Py<PyString>>,
    /// Those that no run is using. It is locked only while the GIL is held, and so never across a fork.
    sessions: Mutex<Vec<Session>>,
}

impl Model {
    pub(crate) fn new(py: Python, model: &recurra_model::Model, threads: usize, device: &str) -> Result<Self> {
        if threads == 0 {
            return Err(wrong_value("the threads", "at least 1", threads));
        }
        let offload = match device {
            "cpu" => None,
            "gpu" => Some(Offload::new(&py.detach(Gpu::new).map_err(recurra::Error::from)?)),
            "auto" => Some(Offload::auto()),
            _ => return Err(wrong_value("the device", "cpu, gpu or auto", format_args!("{device:?}"))),
        };
        if device == "gpu" && model.layers().iter().all(|layer| layer.hidden_size().is_none()) {
            PyErr::warn(
                py,
                &py.get_type::<PyUserWarning>(),
                c"the model has no recurrent layer, so it runs on the CPU",
                1,
            )?;
        }
        let output_names = model.outputs().iter().map(|port| PyString::intern(py, port.name()).unbind()).collect();
        let model = model.with_accelerator(offload.map(|offload| offload.accelerator()));
        let (device, format) = (device.to_owned(), model.format().to_owned());
        Ok(Self { model, threads, device, format, output_names, sessions: Mutex::default() })
    }

    pub(crate) fn session(&self) -> Session {
        self.model.session(self.threads).with_interrupt(interrupt::watcher())
    }

    fn idle_sessions(&self) -> MutexGuard<'_, Vec<Session>> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Copies a run's outputs out.
    pub(crate) fn by_name<'py>(&self, py: Python<'py>, outputs: &[(String, Array)]) -> Result<Bound<'py, PyDict>> {
        let dict = PyDict::new(py);
        for (name, (_, array)) in self.output_names.iter().zip(outputs) {
            dict.set_item(name, to_numpy(py, array)?)?;
        }
        Ok(dict)
    }
}

#[pymethods]
impl Model {
    /// Runs it on arrays by name, or on its one required input, and returns new arrays by name. No state is kept.
    ///
    /// Contiguous float32 and int64 arrays are read where they are. Other floats and integers are converted.
    fn run<'py>(&self, inputs: &Bound<'py, PyAny>) -> Result<Bound<'py, PyDict>> {
        let (py, inputs) = (inputs.py(), Inputs::new(&self.model, inputs, &|_| false)?);
        let (views, idle) = (inputs.views()?, self.idle_sessions().pop());
        let mut session = idle.unwrap_or_else(|| self.session());
        let outputs = py.detach(|| session.run_views(&views)).map_err(Into::into);
        let outputs = outputs.and_then(|outputs| self.by_name(py, outputs));
        self.idle_sessions().push(session);
        outputs
    }

    /// Makes a stream, which carries state from call to call.
    ///
    /// Any model that is causal along time takes blocks of any length, as does one that has frames. One that
    /// has no axis of time takes the inputs of one run at each call, unless it is given several rows.
    ///
    /// Args:
    ///     rows: The independent sequences. The default is 1.
    ///     feedback: The input that each of some outputs becomes, such as {"stateN": "state"}. Those inputs start as
    ///         zeros. Without a window, each call is one run on the model's own inputs, which then give the rows.
    ///     window: Cuts the blocks into frames of so many steps, and runs the model on each.
    ///     hop: Starts a frame every so many steps. The default is the window.
    ///     constants: With a window, one number for each other input, such as {"sr": 16000}.
    ///     sample_rate: The rate of your blocks, in hertz. They are resampled to the model's, and any audio output back.
    ///     model_rate: The model's own rate, in place of that of its file. An `sr` constant must agree with it.
    #[pyo3(signature = (
        rows=None, *, feedback=None, window=None, hop=None, constants=None, sample_rate=None, model_rate=None
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn stream(
        this: Bound<Self>,
        #[pyo3(from_py_with = in_range)] rows: Option<usize>,
        feedback: Option<BTreeMap<String, String>>,
        #[pyo3(from_py_with = in_range)] window: Option<usize>,
        #[pyo3(from_py_with = in_range)] hop: Option<usize>,
        constants: Option<BTreeMap<String, f64>>,
        sample_rate: Option<f64>,
        model_rate: Option<f64>,
    ) -> Result<Stream> {
        Stream::new(this, StreamOptions { rows, feedback, window, hop, constants, sample_rate, model_rate })
    }

    /// It is pickled as its packed file, and so keeps its type and its bits.
    fn __reduce__<'py>(&self, py: Python<'py>) -> Result<(Bound<'py, PyAny>, Bound<'py, PyTuple>)> {
        let file = PyBytes::new(py, &py.detach(|| self.model.to_whole_bytes())?);
        let arguments = (file, &self.format, self.threads, &self.device).into_pyobject(py)?;
        Ok((py.get_type::<Self>().getattr("_unpickle")?, arguments))
    }

    #[classmethod]
    fn _unpickle(
        class: &Bound<PyType>,
        file: PyBackedBytes,
        format: String,
        threads: usize,
        device: &str,
    ) -> Result<Self> {
        let model = class.py().detach(|| recurra_model::Model::from_bytes(&file, &LoadOptions::new()))?;
        Ok(Self { format, ..Self::new(class.py(), &model, threads, device)? })
    }

    /// It never changes, so it is its own copy.
    fn __copy__(this: Bound<Self>) -> Bound<Self> {
        this
    }

    #[pyo3(signature = (_memo, /))]
    fn __deepcopy__<'py>(this: Bound<'py, Self>, _memo: &Bound<PyAny>) -> Bound<'py, Self> {
        this
    }

    /// The same model, in which each of some outputs becomes an input that has a first value. It serves
    /// `recurra.torch`.
    fn _with_states(
        &self,
        py: Python,
        states: Vec<(String, String, Bound<PyAny>)>,
        time: Option<(String, usize, Option<usize>)>,
    ) -> Result<Self> {
        let time = time.as_ref().map(|(main, time, rows)| (&main[..], *time, *rows));
        let states =
            states.into_iter().map(|(output, input, first)| Ok((output, input.clone(), owned(&input, &first)?)));
        Self::new(py, &self.model.with_states(states.collect::<Result<_>>()?, time)?, self.threads, "cpu")
    }

    /// The same model, as `load` would give it with these arguments. It serves `recurra.torch`.
    fn _with_options(
        &self,
        py: Python,
        dtype: Option<&str>,
        #[pyo3(from_py_with = in_range)] threads: usize,
        device: &str,
    ) -> Result<Self> {
        let precision = dtype.map(str::parse).transpose()?.unwrap_or_else(|| self.model.precision().clone());
        Self::new(py, &py.detach(|| self.model.with_precision(&precision))?, threads, device)
    }

    /// Writes it to a .recurra file, in its own type.
    fn save(&self, py: Python, path: PathBuf) -> Result<()> {
        Ok(py.detach(|| self.model.save(path))?)
    }

    /// What a run takes.
    #[getter]
    fn inputs(&self, py: Python) -> PyResult<Vec<Port>> {
        self.model.inputs().iter().map(|port| Port::new(py, port)).collect()
    }

    /// What a run gives, in order.
    #[getter]
    fn outputs(&self, py: Python) -> PyResult<Vec<Port>> {
        self.model.outputs().iter().map(|port| Port::new(py, port)).collect()
    }

    /// A line about each layer, in the order they run.
    #[getter]
    fn layers(&self) -> Vec<String> {
        self.model.layers().iter().map(ToString::to_string).collect()
    }

    /// The file's format, such as "onnx".
    #[getter]
    fn format(&self) -> &str {
        &self.format
    }

    /// The type of its weights, such as "f32".
    #[getter]
    fn dtype(&self) -> &str {
        self.model.dtype()
    }

    /// The rate that it runs at, in hertz, if its file says so or its format has a usual one.
    #[getter]
    fn sample_rate(&self) -> Option<f64> {
        self.model.sample_rate()
    }

    /// Whether it models an amplifier or a pedal: its first input is audio, and any others are knobs.
    #[getter]
    fn is_amp(&self) -> bool {
        self.model.is_amp()
    }

    /// What its file says about it, such as a .nam file's "loudness". A value that is not text in the file is given as
    /// JSON.
    #[getter]
    fn metadata(&self) -> BTreeMap<String, String> {
        self.model.metadata().clone()
    }

    fn __repr__(&self) -> String {
        let names = |ports: &[recurra_model::Port]| Vec::from_iter(ports.iter().map(|port| port.name())).join(", ");
        let (inputs, outputs) = (names(self.model.inputs()), names(self.model.outputs()));
        let (inputs, outputs) = (recurra_model::Printable(inputs), recurra_model::Printable(outputs));
        format!("<recurra.Model, {} in {}: {inputs} -> {outputs}>", self.format(), self.dtype())
    }
}
