//! Options that several commands share.

use std::num::NonZeroUsize;
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::PossibleValuesParser;
use recurra::Precision;
use recurra_model::{Error, LoadOptions, Model};

use crate::terminal;

/// The help of every command's model argument.
pub const MODEL_HELP: &str = "An ONNX or Keras model, a PyTorch checkpoint (also as safetensors or JSON), \
                              an amp model (Neural Amp Modeler, RTNeural, AIDA-X or GuitarML), or a packed file";

/// What a model file cannot say about itself.
#[derive(clap::Args)]
#[command(next_help_heading = "Parts of a model")]
pub struct Loading {
    /// Pick one recurrent stack: by the start of its keys in a checkpoint, or by its name in an ONNX or Keras file
    #[arg(long, value_name = "NAME")]
    prefix: Option<String>,

    /// The plain RNN was built with nonlinearity="relu", which PyTorch does not save
    #[arg(long)]
    relu: bool,
}

impl Loading {
    pub fn options(&self) -> LoadOptions {
        self.prefix.iter().fold(LoadOptions::new().with_relu(self.relu), |options, prefix| options.with_prefix(prefix))
    }

    /// Loads a model and prints its warnings.
    pub fn open(&self, path: &Path) -> Result<Model> {
        report(path, Model::open(path, &self.options()))
    }
}

/// Prints the warnings of a model that loaded, and explains why one did not.
pub fn report(path: &Path, result: recurra_model::Result<Model>) -> Result<Model> {
    let failure = || format!("cannot load {}", path.display());
    let model = match result {
        Err(Error::Io { error, .. }) => return Err(error).with_context(failure),
        Err(error @ Error::SeveralStacks { .. }) => bail!("{}: {error}; pass --prefix NAME", failure()),
        result => result.with_context(failure)?,
    };
    model.warnings().iter().for_each(terminal::warn);
    Ok(model)
}

/// In what type the arithmetic is done.
#[derive(clap::Args)]
#[command(next_help_heading = "Back end")]
pub struct DataType {
    /// The type of the recurrent layers, and of the large products in a graph [default: f32, or a packed file's own]
    #[arg(long, value_name = "TYPE", value_parser = dtype_parser())]
    dtype: Option<String>,
}

/// The one type that has scales, which only `pack` can derive.
const STATIC_INT8: &str = "static-int8";

fn dtype_parser() -> PossibleValuesParser {
    PossibleValuesParser::new(Precision::PLAIN.iter().map(Precision::name).chain([STATIC_INT8]))
}

impl DataType {
    /// Whether the type that was asked for has to be calibrated for `model`.
    pub fn needs_calibration(&self, model: &Model) -> bool {
        self.dtype.as_deref() == Some(STATIC_INT8) && model.precision().name() != STATIC_INT8
    }

    /// The precision that was asked for, or f32.
    pub fn precision(&self) -> Result<Precision> {
        let name = self.dtype.as_deref().unwrap_or("f32");
        ensure!(
            name != STATIC_INT8,
            "--dtype {name} needs scales; only `recurra pack` derives them, from a model and its --input"
        );
        Ok(name.parse()?)
    }

    /// `model` in the type that was asked for.
    pub fn convert(&self, model: &Model) -> Result<Model> {
        match &self.dtype {
            Some(name) if name != model.precision().name() => {
                model.with_precision(&self.precision()?).with_context(|| format!("cannot use --dtype {name}"))
            }
            _ => Ok(model.clone()),
        }
    }
}

/// `limit`, but no more than there are cores: threads that share a core would only wait for each other.
pub fn usable_threads(limit: usize) -> usize {
    limit.min(thread::available_parallelism().map_or(1, NonZeroUsize::get))
}

/// Parses a size or a number of things.
pub fn count(text: &str) -> Result<usize> {
    text.parse().map(NonZeroUsize::get).ok().context("expected a whole number of at least 1")
}

/// Parses a length of time.
pub fn seconds(text: &str) -> Result<Duration> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.context("expected a number of seconds, such as 0.5")
}
