//! Matching the files given as `--input` to a model's inputs.

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};
use recurra_model::{Array, Dim, Model, Port};

use crate::data::csv::{self, Decimal};
use crate::data::source::Source;
use crate::data::{Contents, DataPath, Values, array_of};
use crate::signal::{self, Signal};

/// The data to give a model.
#[derive(clap::Args)]
#[group(id = "data")]
#[command(next_help_heading = "Input")]
pub struct Args {
    /// An .npy, .csv or .wav file; NAME=FILE for one of several inputs; or an .npz of arrays named after the inputs
    #[arg(long, value_name = "FILE", num_args = 1.., value_parser = PathBufValueParser::new().try_map(Given::parse))]
    input: Vec<Given>,

    /// Give an input one number for all its values, such as sr=16000
    #[arg(long, value_name = "NAME=VALUE", num_args = 1.., value_parser = constant)]
    constant: Vec<(String, f64)>,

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
        !self.input.is_empty() || !self.constant.is_empty() || !self.knobs.is_empty()
    }

    pub fn knobs(&self) -> &[f32] {
        &self.knobs
    }

    /// Opens the files in order, and then makes the constants. The `carried` inputs need not be among them.
    pub fn open<'m>(&self, model: &'m Model, carried: &[&str]) -> Result<Vec<Opened<'m>>> {
        let one_column = model.sequence().is_some_and(|port| port.input_size() == Some(1 + self.knobs.len()));
        let table = csv::Options { decimal: self.decimal, one_column };
        let named = self.input.iter().filter_map(|given| given.name.as_deref());
        let named: Vec<_> =
            named.chain(self.constant.iter().map(|(name, _)| &name[..])).chain(carried.iter().copied()).collect();

        let mut all: Vec<Opened> = Vec::new();
        for given in &self.input {
            let arrays = given.open(model, table, &named)?.into_iter();
            all.extend(arrays.map(|(port, values)| Opened::new(port, values, given.file.path.display())));
        }
        for (name, value) in &self.constant {
            let port = find_port(model, name).context("--constant")?;
            let array = filled(port, *value).with_context(|| format!("--constant {name}"))?;
            all.push(Opened::new(port, Values::Loaded(array), "--constant"));
        }

        for (index, Opened { port, origin, .. }) in all.iter().enumerate() {
            ensure!(
                all[..index].iter().all(|other| other.port != *port),
                "{origin}: expected one array for it, found a second"
            );
        }
        let is_there = |port: &Port| carried.contains(&port.name()) || all.iter().any(|opened| opened.port == port);
        if let Some(port) = model.inputs().iter().find(|port| port.is_required() && !is_there(port)) {
            bail!(
                "the model's input `{port}` is missing; pass it as {}=FILE, in an .npz or with --constant",
                port.name()
            );
        }
        Ok(all)
    }
}

fn knob(text: &str) -> Result<f32> {
    text.trim().parse().ok().filter(|value: &f32| value.is_finite()).context("expected a number, such as 0.5")
}

fn constant(text: &str) -> Result<(String, f64)> {
    let pair = text.rsplit_once('=').and_then(|(name, value)| Some((name.to_owned(), value.trim().parse().ok()?)));
    pair.context("expected a name and a number, such as sr=16000")
}

/// An array of the port's shape, in which any open axis has size 1.
fn filled(port: &Port, value: f64) -> Result<Array> {
    let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 1 };
    let shape: Vec<_> = port.shape().unwrap_or_default().iter().map(size).collect();
    let (count, mut values) = (shape.iter().copied().fold(1, usize::saturating_mul), Vec::new());
    values.try_reserve_exact(count).with_context(|| format!("an array of shape {shape:?} does not fit in memory"))?;
    values.resize(count, value as f32);
    array_of(port.element_type(), &shape, values)
}

/// The values for one of the model's inputs.
pub struct Opened<'m> {
    pub port: &'m Port,
    pub values: Values,
    /// Names the input and its file, for errors.
    pub origin: String,
}

impl<'m> Opened<'m> {
    fn new(port: &'m Port, values: Values, from: impl Display) -> Self {
        Self { port, values, origin: format!("input `{}` from {from}", port.name()) }
    }

    pub fn into_named_array(self) -> Result<(String, Array)> {
        Ok((self.port.name().to_owned(), self.values.into_array(self.port.element_type()).context(self.origin)?))
    }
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

    /// The file's arrays, each with the input that it is for. A lone array is not for any of those that are `named`.
    fn open<'m>(&self, model: &'m Model, table: csv::Options, named: &[&str]) -> Result<Vec<(&'m Port, Values)>> {
        let path = self.file.path.display();
        let port = |name: &str| find_port(model, name).with_context(|| path.to_string());
        let name_to_port = |(name, array): (String, Array)| Ok((port(&name)?, Values::Loaded(array)));
        let Some(name) = &self.name else {
            return match self.file.open(table)? {
                Contents::Single(values) => {
                    Ok(vec![(only_required_port(model, named).context(path.to_string())?, values)])
                }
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
        let (sequence, mut inputs) = (model.sequence(), Self { signal: None, arrays: Vec::new() });
        for opened in args.open(model, &[])? {
            match &sequence {
                Some(main)
                    if main.input_name() == opened.port.name() && signal::accepts(main, opened.values.shape()) =>
                {
                    inputs.signal =
                        Some(Signal::new(opened.values.into_source(), &args.knobs, main).context(opened.origin)?);
                }
                _ => inputs.arrays.push(opened.into_named_array()?),
            }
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
    pub fn into_arrays(mut self) -> Result<Vec<(String, Array)>> {
        if let Some(signal) = self.signal {
            self.arrays.push(signal.into_input()?);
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

fn only_required_port<'m>(model: &'m Model, named: &[&str]) -> Result<&'m Port> {
    let mut ports: Vec<_> = model.inputs().iter().filter(|port| port.is_required()).collect();
    if ports.len() > 1 {
        ports.retain(|port| !named.contains(&port.name()));
    }
    match ports[..] {
        [port] => Ok(port),
        _ => bail!("cannot tell which input it is for ({}); pass NAME=FILE or an .npz", names(model.inputs())),
    }
}

fn names(ports: &[Port]) -> String {
    ports.iter().map(|port| format!("`{}`", port.name())).collect::<Vec<_>>().join(", ")
}
