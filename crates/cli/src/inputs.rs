//! Matching the files given as `--input` to a model's inputs.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};
use recurra_model::{Array, Model, Port};

use crate::data::csv::{self, Decimal};
use crate::data::source::Source;
use crate::data::{Contents, DataPath, Values};
use crate::signal::{self, Signal};

/// The data to give a model.
#[derive(clap::Args)]
#[group(id = "data")]
#[command(next_help_heading = "Input")]
pub struct Args {
    /// An .npy, .csv or .wav file; NAME=FILE for one of several inputs; or an .npz of arrays named after the inputs
    #[arg(long, value_name = "FILE", num_args = 1.., value_parser = PathBufValueParser::new().try_map(Given::parse))]
    input: Vec<Given>,

    /// Hold the inputs that follow the audio at these values, such as an amp model's gain and tone
    #[arg(long, value_name = "VALUE,...", value_delimiter = ',', value_parser = knob, allow_hyphen_values = true)]
    knobs: Vec<f32>,

    /// The decimal mark in .csv input, where the file leaves doubt
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
}

impl Args {
    /// Whether there is any input, or any option that needs some.
    pub fn is_given(&self) -> bool {
        !self.input.is_empty() || !self.knobs.is_empty()
    }
}

fn knob(text: &str) -> Result<f32> {
    text.trim().parse().ok().filter(|value: &f32| value.is_finite()).context("expected a number, such as 0.5")
}

/// One `FILE` or `NAME=FILE`.
#[derive(Clone)]
struct Given {
    name: Option<String>,
    file: DataPath,
}

impl Given {
    fn parse(argument: PathBuf) -> Result<Self> {
        // A file such as `gain=5.wav` is taken for what it is.
        Ok(match argument.to_str().and_then(|text| text.split_once('=')).filter(|_| !argument.exists()) {
            Some((name, path)) => Self { name: Some(name.to_owned()), file: DataPath::new(path.into())? },
            None => Self { name: None, file: DataPath::new(argument)? },
        })
    }

    /// The file's arrays, each with the input that it is for.
    fn open<'m>(&self, model: &'m Model, table: csv::Options) -> Result<Vec<(&'m Port, Values)>> {
        let path = self.file.path.display();
        let port = |name: &str| find_port(model, name).with_context(|| path.to_string());
        let name_to_port = |(name, array): (String, Array)| Ok((port(&name)?, Values::Loaded(array)));
        let Some(name) = &self.name else {
            return match self.file.open(table)? {
                Contents::Single(values) => Ok(vec![(only_required_port(model).context(path.to_string())?, values)]),
                Contents::Named(arrays) => arrays.into_iter().map(name_to_port).collect(),
            };
        };
        let port = find_port(model, name).with_context(|| format!("{name}={path} is neither a file nor NAME=FILE"))?;
        let values = match self.file.open(table)? {
            Contents::Single(values) => values,
            Contents::Named(arrays) => match <[_; 1]>::try_from(arrays) {
                Ok([(_, array)]) => Values::Loaded(array),
                Err(arrays) => bail!("{path}: expected one array for input `{name}`, found {}", arrays.len()),
            },
        };
        Ok(vec![(port, values)])
    }
}

/// A model's inputs, ready to run.
pub struct Inputs {
    /// The main input, if it comes a step at a time and so can be streamed.
    pub signal: Option<Signal>,
    /// The others, in the model's own layout.
    pub arrays: Vec<(String, Array)>,
}

impl Inputs {
    pub fn open(args: &Args, model: &Model) -> Result<Self> {
        let sequence = model.sequence();
        let one_column = sequence.as_ref().is_some_and(|port| port.input_size() == Some(1 + args.knobs.len()));
        let table = csv::Options { decimal: args.decimal, one_column };

        let mut inputs = Self { signal: None, arrays: Vec::new() };
        let mut names = Vec::new();
        for given in &args.input {
            for (port, values) in given.open(model, table)? {
                let name = port.name();
                let origin = || format!("input `{name}` from {}", given.file.path.display());
                ensure!(!names.contains(&name), "{}: expected one array for it, found a second", origin());
                names.push(name);
                match &sequence {
                    Some(main) if main.input_name() == name && signal::accepts(model, values.shape()) => {
                        let signal = Signal::new(values.into_source(), &args.knobs, main).with_context(origin)?;
                        inputs.signal = Some(signal);
                    }
                    _ => {
                        let array = values.into_array(port.element_type()).with_context(origin)?;
                        inputs.arrays.push((name.to_owned(), array));
                    }
                }
            }
        }

        if let Some(port) = model.inputs().iter().find(|port| port.is_required() && !names.contains(&port.name())) {
            bail!("the model's input `{port}` is missing; pass it as {}=FILE or in an .npz", port.name());
        }
        ensure!(
            args.knobs.is_empty() || inputs.signal.is_some(),
            "--knobs needs audio or a table as the main input, found an array in the model's own layout"
        );
        Ok(inputs)
    }

    /// The rate of the audio, if the main input is a WAV file.
    pub fn sample_rate(&self) -> Option<u32> {
        self.signal.as_ref()?.sample_rate()
    }

    /// Reads everything into memory, in the model's own layout.
    pub fn into_arrays(mut self, model: &Model) -> Result<Vec<(String, Array)>> {
        if let Some(signal) = self.signal {
            self.arrays.push(signal.into_input(model)?);
        }
        Ok(self.arrays)
    }
}

/// Named arrays in the form that a session takes.
pub fn borrow(arrays: &[(String, Array)]) -> Vec<(&str, &Array)> {
    arrays.iter().map(|(name, array)| (name.as_str(), array)).collect()
}

fn find_port<'m>(model: &'m Model, name: &str) -> Result<&'m Port> {
    let port = model.inputs().iter().find(|port| port.name() == name);
    port.with_context(|| format!("expected the name of an input ({}), found `{name}`", names(model.inputs())))
}

fn only_required_port(model: &Model) -> Result<&Port> {
    match model.inputs().iter().filter(|port| port.is_required()).collect::<Vec<_>>()[..] {
        [port] => Ok(port),
        _ => bail!("cannot tell which input it is for ({}); pass NAME=FILE or an .npz", names(model.inputs())),
    }
}

fn names(ports: &[Port]) -> String {
    ports.iter().map(|port| format!("`{}`", port.name())).collect::<Vec<_>>().join(", ")
}
