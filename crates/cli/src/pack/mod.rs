//! `recurra pack`: writes a model, in any type, to a file that loads as it is.

mod errors;

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use recurra::Precision;
use recurra_model::{Array, ArrayView, Error, LayerInfo, Model, Tuning};

use crate::loading::{Loading, MODEL_HELP};
use crate::options::DataType;
use crate::output_file::{self, OutputFile};
use crate::run::frames;
use crate::{inputs, terminal};

const EXAMPLES: &str = "\
Examples:
  recurra pack amp.nam --output amp.recurra
  recurra pack model.safetensors --dtype int8 --input sample.npy --output model.recurra
  recurra pack segments.onnx --dtype auto --input speech.wav --max-error 0.05 --output segments.recurra
  recurra pack silero_vad.onnx --constant sr=16000 --feedback stateN=state --window 576 --hop 512 --output vad.recurra

With --window, the file stores the frames, the constants and the rate, and then takes plain audio.
With --input, it also reports how far each output is from that of f32.
--dtype static-int8 derives its scales from that input.
--dtype auto gives each layer the fastest type that keeps the output on that input within --max-error.";

#[derive(clap::Args)]
#[command(override_usage = "recurra pack <MODEL> --output <FILE> [OPTIONS]", after_help = EXAMPLES)]
pub struct Args {
    #[arg(help = MODEL_HELP)]
    model: PathBuf,

    /// The packed file, whose name ends in .recurra
    #[arg(long, value_name = "FILE", value_parser = packed_path)]
    output: PathBuf,

    /// With --dtype auto: how far any value of an output may be from that of f32, on the input
    #[arg(long, value_name = "E", value_parser = error_bound, requires = "input", required_if_eq("dtype", "auto"))]
    max_error: Option<f32>,

    #[command(flatten)]
    data: inputs::Args,

    #[command(flatten)]
    frames: frames::Args,

    #[command(flatten)]
    loading: Loading,

    #[command(flatten)]
    dtype: DataType,
}

/// Insisting on the extension keeps a slip from replacing some other file.
fn packed_path(text: &str) -> Result<PathBuf> {
    let path = PathBuf::from(text);
    ensure!(path.extension().is_some_and(|found| found.eq_ignore_ascii_case("recurra")), "expected a .recurra file");
    Ok(path)
}

pub fn execute(args: &Args) -> Result<()> {
    ensure!(args.max_error.is_none() || args.dtype.is_auto(), "--max-error needs --dtype auto");
    let original = args.loading.open(&args.model, &args.dtype)?;
    output_file::spare(Some(&args.output), args.loading.paths(&original).chain(args.data.paths()))?;
    let mut file = OutputFile::create(&args.output)?;
    let original = with_options(original, args)?;
    let sample =
        args.data.is_given(original.framing().is_some()).then(|| Sample::read(&original, &args.data)).transpose()?;
    let spinner = terminal::spinner();
    let (model, choices) = match (&sample, args.max_error) {
        (Some(sample), Some(max_error)) => tune(sample, max_error)?,
        (Some(sample), None) if args.dtype.needs_calibration(&original) => {
            let precision = calibrate(&original, &args.data, sample).context("cannot calibrate the model")?;
            (original.with_precision(&precision)?, Vec::new())
        }
        _ => (args.dtype.convert(&original)?, Vec::new()),
    };
    let errors = sample.map_or(Ok(Vec::new()), |sample| errors::lines(&sample, &model))?;
    drop(spinner);

    if !model.unsupported().is_empty() {
        terminal::warn(format_args!("the packed model cannot run these either: {}", model.unsupported().join(", ")));
    }
    let is_unpacked = |layer: &LayerInfo| layer.hidden_size().is_some() && layer.kernel().is_none();
    if model.layers().iter().any(is_unpacked) && *model.precision() != Precision::F32 {
        terminal::warn(
            "the model's weights are among its inputs, so they are packed when it runs, and not in the file",
        );
    }
    let bytes = model.to_bytes()?;
    file.write_all(&bytes)?;
    file.commit()?;
    let summary = format!("wrote {}: {}, {} bytes", args.output.display(), model.dtype(), bytes.len());
    terminal::print([summary].into_iter().chain(choices).chain(errors))
}

/// The model with the frames, the constants and the rate that the options give it.
fn with_options(mut model: Model, args: &Args) -> Result<Model> {
    if let Some(rate) = args.data.model_rate()? {
        model = model.with_sample_rate(rate.into())?;
    }
    let Some(framing) = args.frames.framing(model.framing()) else { return Ok(model) };
    frames::FrameOptions::new(&model, &framing)?;
    let framing =
        args.data.constants().iter().fold(framing, |framing, (name, value)| framing.with_constant(name, *value));
    let model = model.with_framing(framing)?;
    match model.stream(1) {
        Err(error @ Error::Unsupported { .. }) => {
            terminal::warn(format_args!("only the program can run its frames: {error}"))
        }
        stream => _ = stream.context("the frames do not suit the model")?,
    }
    Ok(model)
}

/// What `--input` gives.
struct Sample {
    /// It is in `f32`. If it has frames, the first array has those along a first axis.
    model: Model,
    arrays: Vec<(String, Array)>,
}

impl Sample {
    fn read(model: &Model, data: &inputs::Args) -> Result<Self> {
        let dtype = model.dtype();
        ensure!(dtype == "f32", "--input compares with f32, but the model is already packed in {dtype}");
        let (model, arrays) = frames::read(model, data)?;
        Ok(Self { model, arrays })
    }

    fn views(&self) -> Vec<(&str, ArrayView<'_>)> {
        self.arrays.iter().map(|(name, array)| (&name[..], array.view())).collect()
    }
}

fn calibrate(model: &Model, data: &inputs::Args, sample: &Sample) -> Result<Precision> {
    let main = model.sequence().map(|port| port.input_name().to_owned());
    // The scales are those of a sequence, whatever frames it is cut into.
    let whole = sample.model.framing().map(|_| inputs::read(data, model)).transpose()?;
    match &whole.as_ref().unwrap_or(&sample.arrays)[..] {
        [(name, sample)] if Some(name) == main.as_ref() => Ok(model.calibrate(sample)?.unsigned()?.into()),
        _ => bail!("it takes the main input, and no other"),
    }
}

/// The model with the fastest type for each layer, and the lines that say what was chosen and gained.
fn tune(sample: &Sample, max_error: f32) -> Result<(Model, Vec<String>)> {
    let Tuning { model, layers, error, times, .. } = sample.model.with_fastest_types(&sample.views(), max_error)?;
    let line = |[before, after]: [Duration; 2], ty: &str, name: &str| {
        let [before, after] = [before, after].map(|time| 1e3 * time.as_secs_f64());
        format!("{before:10.3} {after:10.3} {ty:5} {name}").trim_end().to_owned()
    };
    let heading = format!("{:>10} {:>10} {:5} layer", "ms in f32", "ms now", "type");
    let layers = layers.iter().map(|layer| line(layer.times, layer.precision.name(), &layer.name));
    let summary = match model.dtype() {
        "f32" => format!("all stays in f32, as no other type is both faster and within {max_error} of it"),
        _ => format!(
            "{:.2} times as fast on this CPU, with a largest error of {error:.2e}",
            times[0].div_duration_f64(times[1])
        ),
    };
    let lines = [heading].into_iter().chain(layers).chain([line(times, "", "the whole sample"), summary]).collect();
    Ok((model, lines))
}

fn error_bound(text: &str) -> Result<f32> {
    text.parse().ok().filter(|&bound: &f32| bound >= 0.0).context("expected a number from 0 up, such as 0.01")
}
