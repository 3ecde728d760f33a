//! Options that several commands share.

use std::num::NonZeroUsize;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use recurra::Precision;
use recurra_model::Model;

/// In what type the arithmetic is done.
#[derive(clap::Args)]
#[command(next_help_heading = "Back end")]
pub struct DataType {
    /// The type of the recurrent layers, and of the large products in a graph [default: f32, or a packed file's own]
    #[arg(long, value_name = "TYPE", value_parser = dtype_parser())]
    dtype: Option<String>,
}

/// The types that only `pack` can derive, from a sample: one that has scales, and one for each layer.
const STATIC_INT8: &str = "static-int8";
const AUTO: &str = "auto";

fn dtype_parser() -> PossibleValuesParser {
    PossibleValuesParser::new(Precision::PLAIN.iter().map(Precision::name).chain([STATIC_INT8, AUTO]))
}

impl DataType {
    pub fn is_given(&self) -> bool {
        self.dtype.is_some()
    }

    pub fn is_auto(&self) -> bool {
        self.dtype.as_deref() == Some(AUTO)
    }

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
        ensure!(
            name != AUTO,
            "--dtype {name} needs a sample; only `recurra pack` chooses types, by --input and --max-error"
        );
        Ok(name.parse()?)
    }

    /// `model` in the type that was asked for.
    pub fn convert(&self, model: &Model) -> Result<Model> {
        match &self.dtype {
            Some(name) if name != model.dtype() => {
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
