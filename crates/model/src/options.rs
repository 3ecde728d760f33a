//! What a file cannot say about itself.

use std::path::PathBuf;

use crate::{Error, Result};

/// Options for [`Model::open`](crate::Model::open). One that does not apply to the file is an error.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LoadOptions {
    pub(crate) prefix: Option<String>,
    pub(crate) relu: bool,
    /// Where the file is, if it was opened by name.
    pub(crate) path: Option<PathBuf>,
}

impl LoadOptions {
    /// The defaults: a state dict's only stack, and tanh for a plain RNN.
    pub fn new() -> Self {
        Self::default()
    }

    /// Picks the stack of a state dict whose keys begin with `prefix` and a dot.
    /// The empty prefix picks the stack whose keys have none. In an ONNX or Keras file, it picks the recurrent layer of
    /// that name, to run alone.
    pub fn with_prefix(mut self, prefix: &str) -> Self {
        self.prefix = Some(prefix.strip_suffix('.').unwrap_or(prefix).to_owned());
        self
    }

    /// Says that a state dict's plain RNN was built with `nonlinearity="relu"`, which PyTorch does not save.
    pub fn with_relu(mut self, relu: bool) -> Self {
        self.relu = relu;
        self
    }

    /// For formats that describe themselves in full. `model` says which, as in "an ONNX model".
    pub(crate) fn refuse_all(&self, model: &str) -> Result<()> {
        if self.prefix.is_some() {
            let reason = format_args!("it is for PyTorch, ONNX and Keras files, and this is {model}");
            return Err(Error::unsupported("the prefix option", reason));
        }
        self.refuse_relu(model)
    }

    pub(crate) fn refuse_relu(&self, model: &str) -> Result<()> {
        let reason = format_args!("it is for files of weights alone, and this is {model}");
        if self.relu { Err(Error::unsupported("the relu option", reason)) } else { Ok(()) }
    }
}
