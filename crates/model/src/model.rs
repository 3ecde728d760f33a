//! A loaded model.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use recurra::{Accelerator, Precision, Rnn, Workspace};

use crate::formats::{self, Loaded, packed};
use crate::graph::TimeAxis;
use crate::graph::element::Type;
use crate::graph::kernel::Engine;
use crate::graph::pulse::Pulse;
use crate::graph::tensor::Tensor;
use crate::inputs::find_port;
use crate::network::Network;
use crate::options::Dtype;
use crate::recurrent::Recurrent;
use crate::{
    Array, ElementType, Error, Framing, LayerInfo, LoadOptions, Port, Printable, Question, Result, SequencePort, file,
};

/// A model file, checked and packed. It is immutable: clones, sessions and streams share one copy of the weights.
#[derive(Clone)]
pub struct Model {
    shared: Arc<LoadedModel>,
    accelerator: Option<Accelerator>,
}

struct LoadedModel {
    format: &'static str,
    loaded: Loaded,
    inputs: Vec<Port>,
    /// One step of its streams, once one has been made.
    pulse: ArcSwapOption<Pulse>,
}

impl Model {
    /// Loads a file, recognising its format by content.
    pub fn open(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        Self::settled(Self::examine(path.as_ref(), options)?, options)
    }

    /// Loads the contents of a file. An ONNX file whose weights lie in other files needs [`Model::open`].
    pub fn from_bytes(bytes: &[u8], options: &LoadOptions) -> Result<Self> {
        let (format, loaded) = formats::load(bytes, options)?;
        Self::settled(Self::with_questions(format, loaded), options)
    }

    /// Loads a file in its own type, and guesses the answers to the questions that it leaves open. The program
    /// describes such a model, and runs it only if none is left.
    #[doc(hidden)]
    pub fn examine(path: &Path, options: &LoadOptions) -> Result<(Self, Vec<Question>)> {
        formats::refuse_folder(path)?;
        let options = LoadOptions { path: Some(path.to_owned()), ..options.clone() };
        let (format, mut loaded) = formats::load(&file::read(path)?, &options)?;
        loaded.files.insert(0, path.to_owned());
        // The current folder may change.
        loaded.files =
            loaded.files.iter().map(|file| std::path::absolute(file).unwrap_or_else(|_| file.clone())).collect();
        Ok(Self::with_questions(format, loaded))
    }

    fn with_questions(format: &'static str, mut loaded: Loaded) -> (Self, Vec<Question>) {
        let questions = std::mem::take(&mut loaded.questions);
        (Self::new(format, loaded), questions)
    }

    fn settled((model, mut questions): (Self, Vec<Question>), options: &LoadOptions) -> Result<Self> {
        questions.retain(|question| question.option != "dtype" || options.dtype.is_none());
        Question::ask(&questions)?;
        match &options.dtype {
            Some(Dtype::Given(precision)) => model.with_precision(precision),
            Some(Dtype::Named(name)) if name != model.dtype() => model.with_precision(&name.parse()?),
            _ => Ok(model),
        }
    }

    /// A model of one stack, with the inputs and outputs of a state dict's, and `attention` for an AUGRU. It shares the
    /// stack's weights.
    pub fn from_rnn(rnn: &Rnn) -> Self {
        let (spec, cell) = (rnn.spec(), rnn.spec().cell());
        let biases = (2 * cell.kind().gates() + if cell.has_peepholes() { 3 } else { 0 }) * spec.hidden_size();
        Self::new(packed::NAME, Loaded::stack("", Recurrent::new(rnn.clone(), biases), false))
    }

    fn new(format: &'static str, mut loaded: Loaded) -> Self {
        loaded.warnings.iter_mut().for_each(|warning| *warning = Printable(&warning).to_string());
        let inputs = loaded.network.inputs();
        Self { shared: Arc::new(LoadedModel { format, loaded, inputs, pulse: None.into() }), accelerator: None }
    }

    fn with_loaded(&self, loaded: Loaded) -> Self {
        Self::new(self.shared.format, loaded).with_accelerator(self.accelerator.clone())
    }

    /// The same model, whose streams cut their input into frames and run it on each. [`Model::save`] stores that.
    ///
    /// A session still takes one frame, as the model's own inputs.
    pub fn with_framing(&self, framing: Framing) -> Result<Self> {
        self.check_framing(&framing)?;
        let loaded = &self.shared.loaded;
        let is_given = |name: &str| {
            framing.feedback().iter().any(|(_, own)| own == name)
                || framing.constants().iter().any(|(own, _)| own == name)
        };
        let network = match loaded.network.thawed(is_given)? {
            None => Arc::clone(&loaded.network),
            Some(_) if loaded.is_mixed => {
                let what = "frames that give an input with a default, in a model of mixed types";
                return Err(Error::unsupported(what, "give it its frames before its types are chosen"));
            }
            Some(network) if *self.precision() == Precision::F32 => Arc::new(network),
            Some(network) => Arc::new(network.with_precision(self.precision())?),
        };
        Ok(self.with_loaded(Loaded { framing: Some(framing), network, ..loaded.clone() }))
    }

    fn check_framing(&self, framing: &Framing) -> Result<()> {
        framing.check_sizes()?;
        for (output, input) in framing.feedback() {
            find_port("output", self.outputs(), output).and(find_port("input", self.inputs(), input))?;
        }
        for (name, value) in framing.constants() {
            let is_integer = self.inputs()[find_port("input", self.inputs(), name)?].element_type() == ElementType::I64;
            if !(*value as f32).is_finite() || is_integer && value.fract() != 0.0 {
                return Err(Error::invalid(format_args!("the constant for `{name}`"), "a number of its type", value));
            }
        }
        Ok(())
    }

    /// The frames that its streams take, if it [has any](Model::with_framing).
    pub fn framing(&self) -> Option<&Framing> {
        self.shared.loaded.framing.as_ref()
    }

    /// The same model with [states](Model::states), each of which is an output, the input that it becomes and that
    /// input's first value.
    ///
    /// `time` has the main input, its axis of time and that of any rows, and a sequence must then give what its pieces
    /// give in turn. Without it, the model [takes calls](Model::takes_calls).
    #[doc(hidden)] // for the conversion of PyTorch's modules
    pub fn with_states(
        &self,
        states: Vec<(String, String, Array)>,
        time: Option<(&str, usize, Option<usize>)>,
    ) -> Result<Self> {
        let (planned, mut graph) = (&self.network().prepared, self.network().graph().clone());
        for (output, input, initial) in states {
            let ty = if initial.element_type() == ElementType::F32 { Type::Float } else { Type::I64 };
            graph.keep_state(&output, &input, Tensor::constant(ty, initial)?)?;
        }
        graph.take_calls();
        if let Some((main, time, rows)) = time {
            let ports = Vec::from_iter(graph.inputs.iter().map(|input| input.port.clone()));
            let input = find_port("input", &ports, main)?;
            let agrees = |port: &SequencePort| port.input_name() == main && usize::from(port.is_batch_first()) == time;
            (graph.takes_calls, graph.time_axis) = (false, Some(TimeAxis { input, time, rows }));
            graph.sequence = self.sequence().filter(agrees);
        }
        let network = Arc::new(Network::new(graph, None, planned.target, &planned.precision));
        Ok(self.with_loaded(Loaded { network, ..self.shared.loaded.clone() }))
    }

    /// The same model, with this [sample rate](Model::sample_rate).
    pub fn with_sample_rate(&self, hertz: f64) -> Result<Self> {
        if !(hertz.is_finite() && hertz > 0.0) {
            return Err(Error::invalid("the sample rate", "a positive number", hertz));
        }
        Ok(self.with_loaded(Loaded { sample_rate: Some(hertz), ..self.shared.loaded.clone() }))
    }

    /// The same model with its recurrent layers in `precision`, and in a graph its larger dense layers and convolutions
    /// too. All else stays `f32`, as its arrays do.
    ///
    /// A model that is in another precision than `f32` already is refused, as its weights were rounded.
    pub fn with_precision(&self, precision: &Precision) -> Result<Self> {
        let loaded = &self.shared.loaded;
        if self.precision() == precision && !loaded.is_mixed {
            return Ok(self.clone());
        }
        self.expect_unrounded(precision.name())?;
        Ok(self.with_loaded(Loaded { network: Arc::new(loaded.network.with_precision(precision)?), ..loaded.clone() }))
    }

    /// Fails unless it is in `f32`, as it is about to be converted to the type of this `name`.
    pub(crate) fn expect_unrounded(&self, name: &str) -> Result<()> {
        let (own, reason) = (self.dtype(), "its weights are rounded already, so start from the original file");
        if own == "f32" {
            Ok(())
        } else {
            Err(Error::unsupported(format_args!("converting a model from {own} to {name}"), reason))
        }
    }

    /// The same model with a `network` whose layers each have a type of their own.
    #[cfg(not(target_family = "wasm"))]
    pub(crate) fn mixed(&self, network: Network) -> Self {
        self.with_loaded(Loaded { network: Arc::new(network), is_mixed: true, ..self.shared.loaded.clone() })
    }

    /// The same model, whose sessions and streams offer their recurrent layers to `accelerator`. All else runs on the
    /// CPU.
    #[must_use]
    pub fn with_accelerator(&self, accelerator: impl Into<Option<Accelerator>>) -> Self {
        Self { shared: Arc::clone(&self.shared), accelerator: accelerator.into() }
    }

    pub(crate) fn network(&self) -> &Network {
        &self.shared.loaded.network
    }

    /// The name of its [precision](Model::precision), or `mixed` if each layer was given a type of its own.
    pub fn dtype(&self) -> &'static str {
        if self.shared.loaded.is_mixed { "mixed" } else { self.precision().name() }
    }

    /// The precision of its recurrent layers. In a [mixed](Model::dtype) model, each of its [layers](Model::layers)
    /// names its own, and this is only that of the cells in its loops.
    pub fn precision(&self) -> &Precision {
        &self.network().prepared.precision
    }

    /// Writes it to a `.recurra` file, which appears whole or not at all. That loads on any CPU with no conversion or
    /// calibration. None of the model's own [files](Model::files) is replaced.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, bytes) = (path.as_ref(), self.to_bytes()?);
        let written = file::spare(path, self.files()).and_then(|()| file::write(path, &bytes));
        written.map_err(|error| Error::Write { path: path.to_owned(), error })
    }

    /// The files that it was opened from: its own, and any external data or architecture.
    pub fn files(&self) -> &[PathBuf] {
        &self.shared.loaded.files
    }

    /// The contents of the file that [`Model::save`] writes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        packed::write(&self.shared.loaded, None)
    }

    /// Likewise, but it still takes the inputs that have defaults. That may store its weights a second time, in `f32`.
    #[doc(hidden)] // for Python's pickles
    pub fn to_whole_bytes(&self) -> Result<Vec<u8>> {
        packed::write(&self.shared.loaded, self.network().open_graph())
    }

    /// The file's format: `onnx`, `pytorch`, `safetensors`, `pytorch-json`, `keras`, `keras-h5`, `tflite`, `nam`,
    /// `rtneural`, `guitarml` or `recurra`.
    pub fn format(&self) -> &str {
        self.shared.format
    }

    /// What a run takes.
    pub fn inputs(&self) -> &[Port] {
        &self.shared.inputs
    }

    /// What a run gives, in order.
    pub fn outputs(&self) -> &[Port] {
        &self.network().graph().outputs
    }

    /// The layers, in the order they run.
    pub fn layers(&self) -> Vec<LayerInfo> {
        let Loaded { network, prefix, .. } = &self.shared.loaded;
        network.layers().into_iter().map(|layer| prefix.iter().fold(layer, |layer, name| layer.named(name))).collect()
    }

    /// The packed recurrent stacks, in the order they run, for use with the engine's own interface.
    /// A state dict has exactly one. A graph gives its own even if the rest of it cannot run, except those whose
    /// weights are inputs.
    pub fn rnns(&self) -> Vec<Rnn> {
        self.shared.loaded.network.rnns()
    }

    /// Every ONNX operator or Keras layer in it that cannot run. A run fails if it needs one.
    pub fn unsupported(&self) -> Vec<String> {
        self.shared.loaded.unsupported()
    }

    /// Whether it keeps a state from call to call, as a stateful Keras model or a PyTorch module with buffers does. A
    /// plain run starts from the first value of that state, and streams and frames carry it.
    pub fn is_stateful(&self) -> bool {
        self.network().stateful.is_some()
    }

    /// The names and shapes of that state.
    pub fn states(&self) -> Vec<Port> {
        let Some((slots, links)) = &self.network().stateful else { return Vec::new() };
        links.iter().map(|link| slots.graph.inputs[link.input].port.clone().required()).collect()
    }

    /// Whether it has no axis of time, so that each step of a [stream](Model::stream) is one run on its whole input.
    pub fn takes_calls(&self) -> bool {
        self.network().graph().takes_calls
    }

    /// Whether it models an amplifier or a pedal: its first input is audio, and any others are knobs.
    pub fn is_amp(&self) -> bool {
        self.shared.loaded.is_amp
    }

    /// The sample rate that it runs at, in hertz, if its file says so or its format has a usual one.
    pub fn sample_rate(&self) -> Option<f64> {
        self.shared.loaded.sample_rate
    }

    /// What its file says about it, such as a `.nam` file's `loudness` or an ONNX file's metadata. A value that is not
    /// text in the file is given as JSON.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.shared.loaded.metadata
    }

    /// What the user should know about the load, such as tensors that are not run.
    pub fn warnings(&self) -> &[String] {
        &self.shared.loaded.warnings
    }

    /// How to run it over plain time-major data, if one of its inputs is a sequence.
    pub fn sequence(&self) -> Option<SequencePort> {
        self.network().graph().sequence.clone()
    }

    /// What a session or a stream on at most `threads` threads gives its kernels.
    pub(crate) fn engine(&self, threads: usize) -> Engine {
        let workspace = Workspace::new().with_accelerator(self.accelerator.clone());
        Engine::new(workspace, threads.max(1), !self.network().graph().has_subnormal_scalar())
    }

    pub(crate) fn pulse(&self) -> Result<Arc<Pulse>> {
        if let Some(pulse) = self.shared.pulse.load_full() {
            return Ok(pulse);
        }
        self.framing().map_or(Ok(()), |framing| self.check_framing(framing))?;
        let framing = self.framing().map(|framing| {
            let takes_zeros = self.sample_rate().is_some() || self.is_stateful() || !framing.feedback().is_empty();
            framing.clone().with_padding(framing.is_padded() && takes_zeros)
        });
        let framing = framing.or_else(|| self.takes_calls().then(|| Framing::new(1)));
        let pulse = Arc::new(Pulse::new(&self.network().prepared, framing.as_ref())?);
        self.shared.pulse.store(Some(Arc::clone(&pulse)));
        Ok(pulse)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("format", &self.format()).field("layers", &self.layers()).finish_non_exhaustive()
    }
}
