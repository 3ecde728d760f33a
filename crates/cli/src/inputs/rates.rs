//! The sample rates of the data and of the model, and converting between them.

use anyhow::{Context, Result, ensure};
use recurra_data::source::{Buffered, read_whole};
use recurra_data::{Source, resample, resampled_steps};
use recurra_model::{ElementType, Model};

use super::{Opened, signal};
use crate::terminal;

#[derive(clap::Args)]
#[group(id = "rates")]
pub struct Args {
    /// The rate of audio that comes as an array or a table [default: the model's]
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) sample_rate: Option<u32>,

    /// The rate that the model runs at; audio is converted to it and back [default: that of its file or its `sr` input]
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..))]
    model_rate: Option<u32>,
}

impl Args {
    /// The model's rate, from its option or from the value that is `given` to its input for that.
    pub(super) fn of_model(&self, given: Option<f64>) -> Result<Option<u32>> {
        if let (Some(given), Some(option)) = (hertz(given), self.model_rate) {
            ensure!(given == option, "--model-rate is {option}, but the model's input for its rate is {given}");
        }
        Ok(self.model_rate.or(hertz(given)))
    }
}

/// Both are known if either is, as one is then taken to be the other.
#[derive(Clone, Copy)]
pub struct Rates {
    /// That of the main input, and that of the model.
    both: Option<[u32; 2]>,
    /// The main input's steps, at its own rate.
    steps: usize,
}

impl Rates {
    /// Converts each recording among `inputs` to the model's rate. The first is the main input.
    pub fn convert(args: &Args, model: &Model, inputs: &mut Vec<Opened>) -> Result<Self> {
        let model_rate = model_rate(args, model, inputs)?;
        let Some(Opened { port, source, origin, .. }) = inputs.first() else {
            return Ok(Self { both: None, steps: 0 });
        };
        if let (Some(found), Some(claimed)) = (source.sample_rate(), args.sample_rate) {
            ensure!(
                found == claimed,
                "--sample-rate {claimed}: the recording is at {found} Hz; for the model's, pass --model-rate"
            );
        }
        let own = source.sample_rate().or(args.sample_rate);
        let rates =
            Self { both: own.or(model_rate).map(|own| [own, model_rate.unwrap_or(own)]), steps: source.steps() };
        // An amp model without a rate may be any network of RTNeural's, whose table may hold counts.
        let is_unscaled =
            if rates.both.is_some() { source.is_unscaled() } else { model.is_amp() && source.is_integer() };
        ensure!(
            !is_unscaled || port.element_type() != ElementType::F32,
            "{origin}: the model takes audio, and the scale of integers is unknown; \
             save it as floats with full scale at ±1, or as a WAV file"
        );
        let Some([own, wanted]) = rates.both else { return Ok(rates) };
        if model_rate.is_none() {
            terminal::note(format_args!(
                "the model does not record its sample rate, so it runs at the input's {own} Hz; for another, pass --model-rate"
            ));
        }
        let has_time_first = source.sample_rate().is_some()
            || source.width() == 1
            || model
                .sequence()
                .is_some_and(|main| main.input_name() == port.name() && signal::accepts(&main, source.shape()));
        ensure!(
            own == wanted || has_time_first,
            "{origin}: cannot convert it from {own} Hz to the model's {wanted} Hz, as shape {:?} is not one of samples",
            source.shape()
        );

        for (index, opened) in std::mem::take(inputs).into_iter().enumerate() {
            let pair = [opened.source.sample_rate().unwrap_or(if index == 0 { own } else { wanted }), wanted];
            let steps = resampled_steps(opened.source.steps(), pair);
            let source = resample(opened.source, pair, steps).context(opened.origin.clone())?;
            inputs.push(Opened { source, labels: opened.labels.filter(|_| pair[0] == wanted), ..opened });
        }
        Ok(rates)
    }

    /// That of the main input, and so of audio output.
    pub fn of_data(self) -> Option<u32> {
        self.both.map(|[data, _]| data)
    }

    pub fn of_model(self) -> Option<u32> {
        self.both.map(|[_, model]| model)
    }

    /// The length of the main input.
    pub fn seconds(self) -> Option<f64> {
        self.of_data().map(|rate| self.steps as f64 / f64::from(rate))
    }

    /// Audio from the model, at the rate of the main input and no longer than that.
    pub fn convert_back(self, output: Box<dyn Source>) -> Result<Box<dyn Source>> {
        let Some([data, model]) = self.both else { return Ok(output) };
        let steps = resampled_steps(output.steps(), [model, data]).min(self.steps);
        resample(output, [model, data], steps)
    }
}

/// An input that holds the rate is read, and put back.
fn model_rate(args: &Args, model: &Model, inputs: &mut [Opened]) -> Result<Option<u32>> {
    let is_rate = |opened: &&mut Opened| {
        recurra_model::RATE_INPUTS.contains(&opened.port.name()) && opened.source.shape().iter().all(|&size| size == 1)
    };
    let mut given = None;
    if let Some(Opened { source, origin, .. }) = inputs.iter_mut().find(is_rate) {
        let array = read_whole(source.as_mut()).context(origin.clone())?;
        given = array.as_i64().map(|rate| rate[0] as f64).or(array.as_f32().map(|rate| rate[0].into()));
        *source = Buffered::from(array).boxed();
    }
    Ok(args.of_model(given)?.or(hertz(model.sample_rate())))
}

fn hertz(rate: Option<f64>) -> Option<u32> {
    rate.map(|rate| rate.round() as u32).filter(|&rate| rate > 0)
}
