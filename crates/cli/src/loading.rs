//! Opening a model, with the options that say what its file cannot.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use recurra_model::{Error, LoadOptions, Model, Question};

use crate::options::DataType;
use crate::terminal;

/// The help of every command's model argument.
pub const MODEL_HELP: &str = "An ONNX or Keras model, a PyTorch checkpoint (also as safetensors or JSON), \
                              an amp model (Neural Amp Modeler, RTNeural, AIDA-X or GuitarML), or a packed file";

/// The library's names for its options.
const OPTIONS: [&str; 9] = [
    "architecture",
    "batch_first",
    "dtype",
    "keras_backend",
    "keras_options",
    "keras_version",
    "prefix",
    "relu",
    "tanh",
];

#[derive(clap::Args)]
#[command(next_help_heading = "What a model's file does not say")]
pub struct Loading {
    /// Run one recurrent stack alone: by the start of its keys in a checkpoint, or by its name in an ONNX or Keras file
    #[arg(long, value_name = "NAME")]
    prefix: Option<String>,

    /// A state dict's plain RNN was built with nonlinearity="relu"
    #[arg(long)]
    relu: bool,

    /// A state dict's plain RNN was built with nonlinearity="tanh", which is PyTorch's default
    #[arg(long, conflicts_with = "relu")]
    tanh: bool,

    /// A state dict's stack was built with batch_first=True, so arrays of three axes are [rows, steps, features]
    #[arg(long)]
    batch_first: bool,

    /// The JSON from to_json(), for a Keras file of weights alone [default: one of the same name beside it]
    #[arg(long, value_name = "FILE")]
    architecture: Option<PathBuf>,

    /// Without that, how its recurrent layer was built: defaults, or such as activation=relu,go_backwards=true
    #[arg(long, value_name = "NAME=VALUE,...", conflicts_with = "architecture")]
    keras_options: Option<String>,

    /// The back end to follow where those of Keras 3 differ
    #[arg(long, value_name = "NAME", value_parser = ["tensorflow", "jax", "torch", "numpy"], ignore_case = true)]
    keras_backend: Option<String>,

    /// The version of Keras to follow where they differ, such as 3.10
    #[arg(long, value_name = "VERSION")]
    keras_version: Option<String>,
}

impl Loading {
    pub fn options(&self) -> Result<LoadOptions> {
        let options = LoadOptions::new().with_relu(self.relu).with_tanh(self.tanh).with_batch_first(self.batch_first);
        let read = |path: &PathBuf| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let options =
            self.architecture.as_ref().map(read).transpose()?.into_iter().fold(options, LoadOptions::with_architecture);
        let options = self.prefix.as_deref().into_iter().fold(options, LoadOptions::with_prefix);
        let options = self.keras_options.as_deref().into_iter().fold(options, LoadOptions::with_keras_options);
        let options = self.keras_backend.as_deref().into_iter().fold(options, LoadOptions::with_keras_backend);
        Ok(self.keras_version.as_deref().into_iter().fold(options, LoadOptions::with_keras_version))
    }

    /// Loads a model in its own type, and prints its warnings.
    pub fn open(&self, path: &Path, dtype: &DataType) -> Result<Model> {
        let (model, questions) = report(path, Model::examine(path, &self.options()?), dtype)?;
        Question::ask(&questions).with_context(|| cannot_load(path))?;
        Ok(model)
    }

    /// The files that `model` was read from.
    pub fn paths<'a>(&'a self, model: &'a Model) -> impl Iterator<Item = Option<PathBuf>> {
        model.files().iter().chain(&self.architecture).cloned().map(Some)
    }
}

/// A model, and the questions that are left open.
type Examined = (Model, Vec<Question>);

/// Prints the warnings of a model that loaded, and explains why one did not.
pub fn report(path: &Path, result: recurra_model::Result<Examined>, dtype: &DataType) -> Result<Examined> {
    let (model, mut questions) = match result {
        Err(Error::Io { error, path: failed, .. }) if failed == path => return Err(error).context(cannot_load(path)),
        result => result.with_context(|| cannot_load(path))?,
    };
    model.warnings().iter().for_each(terminal::warn);
    questions.retain(|question| question.option != "dtype" || !dtype.is_given());
    Ok((model, questions))
}

fn cannot_load(path: &Path) -> String {
    format!("cannot load {}", path.display())
}

/// A message of the library's, with its options as they are typed here.
pub fn with_flags(message: String) -> String {
    OPTIONS.iter().fold(message, |text, name| {
        text.replace(&format!("the `{name}` option"), &format!("--{}", name.replace('_', "-")))
    })
}
