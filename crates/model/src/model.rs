//! A loaded model.

use std::{fmt, fs, path::Path, sync::Arc};

use recurra::Rnn;

use crate::formats::{self, Loaded};
use crate::{Error, LayerInfo, LoadOptions, ModelStream, Port, Result, SequencePort, Session};

/// A model file, checked and packed. It is immutable: clones, sessions and streams share one copy of the weights.
#[derive(Clone)]
pub struct Model(Arc<Shared>);

struct Shared {
    format: &'static str,
    loaded: Loaded,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

impl Model {
    /// Loads a file, recognising its format by content.
    pub fn open(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let path = path.as_ref();
        let bytes = fs::read(path).map_err(|error| Error::Io { path: path.to_owned(), error })?;
        Self::from_bytes(&bytes, options)
    }

    /// Loads the contents of a file.
    pub fn from_bytes(bytes: &[u8], options: &LoadOptions) -> Result<Self> {
        let (format, loaded) = formats::load(bytes, options)?;
        let (inputs, outputs) = (loaded.network.inputs(), loaded.network.outputs());
        Ok(Self(Arc::new(Shared { format, loaded, inputs, outputs })))
    }

    /// The file's format: `safetensors`, `pytorch-json`, `onnx`, `nam`, `rtneural` or `guitarml`.
    pub fn format(&self) -> &str {
        self.0.format
    }

    /// What a run takes.
    pub fn inputs(&self) -> &[Port] {
        &self.0.inputs
    }

    /// What a run gives, in order.
    pub fn outputs(&self) -> &[Port] {
        &self.0.outputs
    }

    /// The layers, in the order they run.
    pub fn layers(&self) -> Vec<LayerInfo> {
        self.0.loaded.network.layers()
    }

    /// The packed recurrent stacks, in the order they run, for use with the engine's own interface.
    /// A state dict has exactly one; an ONNX node whose weights are inputs has none.
    pub fn rnns(&self) -> Vec<Rnn> {
        self.0.loaded.network.rnns()
    }

    /// The sample rate it was trained at, in hertz, if the file says.
    pub fn sample_rate(&self) -> Option<f64> {
        self.0.loaded.sample_rate
    }

    /// What the user should know about the load, such as tensors that are not run.
    pub fn warnings(&self) -> &[String] {
        &self.0.loaded.warnings
    }

    /// How to run it over plain time-major data, if one of its inputs is a sequence.
    pub fn sequence(&self) -> Option<SequencePort> {
        self.0.loaded.network.sequence()
    }

    /// Makes a session that runs whole arrays on at most `threads` threads.
    pub fn session(&self, threads: usize) -> Session {
        Session::new(self.clone(), Arc::clone(&self.0.loaded.network).runner(threads.max(1)))
    }

    /// Makes a stream of `rows` independent sequences, which gives the model's first output block by block.
    ///
    /// Models that look ahead, and ONNX nodes whose weights are inputs, are refused with [`Error::Unsupported`].
    pub fn stream(&self, rows: usize) -> Result<ModelStream> {
        let sequential = self.0.loaded.network.sequential()?;
        ModelStream::new(&sequential, rows)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("format", &self.format()).field("layers", &self.layers()).finish_non_exhaustive()
    }
}
