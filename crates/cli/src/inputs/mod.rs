//! Matching the files given as `--input` to a model's inputs, at its rate and in its layout.

mod given;
pub mod layout;
mod rates;
pub mod signal;

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PathBufValueParser, PossibleValuesParser, TypedValueParser};
use recurra_data::Source;
use recurra_data::source::{self, Buffered};
use recurra_data::table::{self, Decimal, Labels};
use recurra_model::{Array, ElementType, Framing, Model, Port, narrow};

use self::given::{InputArgument, find_port};
pub use self::rates::Rates;
use self::signal::Signal;

/// The data to give a model.
#[derive(clap::Args)]
#[group(id = "data")]
#[command(next_help_heading = "Input")]
pub struct Args {
    /// Audio, a table or an .npy; NAME=FILE for one of several inputs; an .npz of arrays named after the inputs; or -
    /// for standard input
    #[arg(long, value_name = "FILE", num_args = 1.., value_parser = PathBufValueParser::new().try_map(InputArgument::parse))]
    input: Vec<InputArgument>,

    /// Give an input one number for all its values, such as sr=16000
    #[arg(long, value_name = "NAME=VALUE", num_args = 1.., value_parser = constant)]
    constant: Vec<(String, f64)>,

    /// Hold the inputs that follow the audio at these values, such as an amp model's gain and tone
    #[arg(long, value_name = "VALUE,...", value_delimiter = ',', value_parser = knob, allow_hyphen_values = true)]
    knobs: Vec<f32>,

    #[command(flatten)]
    rates: rates::Args,

    /// The first table's features, in the model's order: by name, or by number from 1 [default: all columns of numbers]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    columns: Vec<String>,

    /// A table's first row of numbers, such as 0,1,2, names its columns
    #[arg(long)]
    header: bool,

    /// A table's first row of numbers is data
    #[arg(long, conflicts_with = "header")]
    no_header: bool,

    /// The decimal mark in a table, where the file leaves doubt
    #[arg(long, value_name = "MARK", value_parser = PossibleValuesParser::new(["point", "comma"]).map(decimal))]
    decimal: Option<Decimal>,
}

impl Args {
    /// Whether there is any input, or any option that needs some. With `frames`, constants need none.
    pub fn is_given(&self, frames: bool) -> bool {
        !self.input.is_empty()
            || !self.constant.is_empty() && !frames
            || !self.knobs.is_empty()
            || !self.columns.is_empty()
            || self.rates.sample_rate.is_some()
    }

    pub fn starts_with_npz(&self) -> bool {
        self.input.first().is_some_and(InputArgument::is_npz)
    }

    pub fn constants(&self) -> &[(String, f64)] {
        &self.constant
    }

    /// The rate that the options give the model.
    pub fn model_rate(&self) -> Result<Option<u32>> {
        let constant = self.constant.iter().find(|(name, _)| recurra_model::RATE_INPUTS.contains(&&name[..]));
        self.rates.of_model(constant.map(|&(_, rate)| rate))
    }

    pub fn knobs(&self) -> &[f32] {
        &self.knobs
    }

    /// The files that it reads. Standard input is `None`.
    pub fn paths(&self) -> impl Iterator<Item = Option<PathBuf>> {
        self.input.iter().map(InputArgument::path)
    }

    /// Opens the files in order, and then makes the constants. Over frames, the first is the main input, and those that
    /// the `framing` gives need not be among them.
    pub fn open<'m>(&self, model: &'m Model, framing: Option<&Framing>) -> Result<Data<'m>> {
        let carried =
            Vec::from_iter(framing.iter().flat_map(|framing| framing.feedback()).map(|(_, input)| &input[..]));
        let stored = framing.map(Framing::constants).unwrap_or_default();
        ensure!(self.paths().filter(Option::is_none).count() < 2, "--input: standard input can be read only once");
        let named =
            self.input.iter().filter_map(InputArgument::name).chain(self.constant.iter().map(|(name, _)| &name[..]));
        let named =
            Vec::from_iter(named.chain(carried.iter().copied()).chain(stored.iter().map(|(name, _)| &name[..])));
        let has_header = (self.header || self.no_header).then_some(self.header);
        let mut table =
            table::Options { decimal: self.decimal, has_header, columns: self.columns.clone(), features: None };

        let mut all = Vec::new();
        for given in &self.input {
            all.extend(given.open(model, &mut table, self.knobs.len(), &named)?);
        }
        ensure!(table.columns.is_empty(), "--columns picks from a table, and no input is one");
        let is_open = |(name, _): &&(String, f64)| {
            all.iter().all(|opened| opened.port.name() != name) && self.constant.iter().all(|(other, _)| other != name)
        };
        for (name, value) in Vec::from_iter(self.constant.iter().chain(stored.iter().filter(is_open))) {
            let port = find_port(model, name).context("--constant")?;
            let array = filled(port, *value).with_context(|| format!("--constant {name}"))?;
            all.push(Opened::new(port, Buffered::from(array).boxed(), "--constant"));
        }
        check_complete(model, &all, &carried)?;

        if framing.is_none() {
            let sequence = model.sequence();
            let is_sequence = |port: &Port| sequence.as_ref().is_some_and(|main| main.input_name() == port.name());
            let rank = |Opened { port, source, .. }: &Opened| {
                let place = model.inputs().iter().position(|other| other == *port);
                (!is_sequence(port), source.sample_rate().is_none(), port.element_type() != ElementType::F32, place)
            };
            all.sort_by_key(rank);
        }
        let rates = Rates::convert(&self.rates, model, &mut all)?;
        Ok(Data { all, rates })
    }
}

fn check_complete(model: &Model, all: &[Opened], carried: &[&str]) -> Result<()> {
    for (index, Opened { port, origin, .. }) in all.iter().enumerate() {
        ensure!(
            all[..index].iter().all(|other| other.port != *port),
            "{origin}: expected one array for it, found a second"
        );
    }
    let is_there = |port: &Port| carried.contains(&port.name()) || all.iter().any(|opened| opened.port == port);
    if let Some(port) = model.inputs().iter().find(|port| port.is_required() && !is_there(port)) {
        let name = port.name();
        bail!(
            "the model's input `{port}` is missing; pass it as {name}=FILE, in an .npz or with --constant, \
             or if it is a state, carry it over frames with --feedback OUTPUT={name}"
        );
    }
    Ok(())
}

fn decimal(name: String) -> Decimal {
    if name == "comma" { Decimal::Comma } else { Decimal::Point }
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
    let shape = layout::least_shape(port);
    let mut values = source::room(&shape)?;
    values.resize(shape.iter().product(), narrow("its value", value)?);
    layout::array_of(port.element_type(), &shape, values)
}

/// The values for one of the model's inputs.
pub struct Opened<'m> {
    pub port: &'m Port,
    pub source: Box<dyn Source>,
    /// The other columns, if it is a table.
    pub labels: Option<Labels>,
    /// Names the input and its file, for errors.
    pub origin: String,
}

impl<'m> Opened<'m> {
    pub fn new(port: &'m Port, source: Box<dyn Source>, from: impl Display) -> Self {
        Self { port, source, labels: None, origin: format!("input `{}` from {from}", port.name()) }
    }

    /// Reads it all. A recording is arranged for the port, and any other array has the model's own shape.
    pub fn into_named_array(mut self) -> Result<(String, Array)> {
        let (ty, source) = (self.port.element_type(), self.source.as_mut());
        let array = match layout::of_recording(source, source.steps(), self.port) {
            Some(shape) => source::read_all(source)
                .and_then(|samples| layout::array_of(ty, &shape, layout::transposed(&samples, source.width()))),
            None => source::read_array(source, ty),
        };
        Ok((self.port.name().to_owned(), array.context(self.origin)?))
    }
}

/// All that is given to a model, at its rate.
pub struct Data<'m> {
    /// The main input comes first.
    pub all: Vec<Opened<'m>>,
    pub rates: Rates,
}

/// A model's inputs, ready to run once.
pub struct Inputs {
    /// The main input, if it comes a step at a time and so can be streamed.
    pub signal: Option<Signal>,
    /// The others, in the model's own layout.
    pub arrays: Vec<(String, Array)>,
}

impl Inputs {
    pub fn new(all: Vec<Opened>, knobs: &[f32], model: &Model) -> Result<Self> {
        let (sequence, mut inputs) = (model.sequence(), Self { signal: None, arrays: Vec::new() });
        for opened in all {
            match &sequence {
                Some(main)
                    if main.input_name() == opened.port.name() && signal::accepts(main, opened.source.shape()) =>
                {
                    inputs.signal =
                        Some(Signal::new(opened.source, knobs, main, model.is_amp()).context(opened.origin)?);
                }
                Some(_) => inputs.arrays.push(opened.into_named_array()?),
                None => {
                    let (port, origin) = (opened.port, opened.origin.clone());
                    let (name, array) = opened.into_named_array()?;
                    inputs.arrays.push((name, layout::completed(array, port).context(origin)?));
                }
            }
        }
        ensure!(
            knobs.is_empty() || inputs.signal.is_some(),
            "--knobs needs audio or a table as the main input, found an array in the model's own layout"
        );
        Ok(inputs)
    }

    /// Reads everything into memory, in the model's own layout.
    pub fn into_arrays(mut self) -> Result<Vec<(String, Array)>> {
        if let Some(signal) = self.signal {
            self.arrays.push(signal.into_input()?);
        }
        Ok(self.arrays)
    }
}

/// Reads all the files into memory, in the model's own layout.
pub fn read(args: &Args, model: &Model) -> Result<Vec<(String, Array)>> {
    Inputs::new(args.open(model, None)?.all, &args.knobs, model)?.into_arrays()
}

/// Named arrays in the form that a session takes.
pub fn borrow(arrays: &[(String, Array)]) -> Vec<(&str, &Array)> {
    arrays.iter().map(|(name, array)| (name.as_str(), array)).collect()
}
