//! `recurra run`: puts data through a model, block by block where the model allows it.

mod channels;
mod destination;
pub mod frames;
mod pending;
mod player;
mod whole;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};
use recurra_data::source::Buffered;
use recurra_data::table::Labels;
use recurra_data::{DataPath, Format, Source};
use recurra_model::{Array, Model};

use self::destination::Destination;
use self::player::Playback;
use crate::device::{self, Device};
use crate::inputs::{self, Data, Rates};
use crate::loading::{Loading, MODEL_HELP};
use crate::options::{self, DataType};
use crate::{output_file, terminal};

const EXAMPLES: &str = "\
Examples:
  recurra run amp.nam --input dry.wav --output wet.wav --warm-up 0.5
  recurra run pedal.json --input dry.wav --knobs 0.8,0.5 --output wet.wav
  recurra run forecaster.keras --input sales.csv --columns price,units --window 48 --hop 1 --output -
  recurra run model.safetensors --prefix lstm --input input=x.npy h_0=h.npy --output outputs.npz
  recurra run model.onnx --input inputs.npz --output outputs.npz
  recurra run silero_vad.onnx --input speech.wav --constant sr=16000 --feedback stateN=state \\
      --window 576 --hop 512 --output speech.csv";

#[derive(clap::Args)]
#[command(
    override_usage = "recurra run <MODEL> --input <FILE>... --output <FILE> [OPTIONS]",
    after_help = EXAMPLES,
    mut_arg("input", |input| input.required(true))
)]
pub struct Args {
    #[arg(help = MODEL_HELP)]
    model: PathBuf,

    /// An .npz for every output by name; an .npy, .csv or .wav (32-bit float) for the first; or - for CSV on standard
    /// output
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(DataPath::output))]
    output: DataPath,

    /// Settle an amp model on this much silence first; Neural Amp Modeler's own player uses 0.5
    #[arg(long, value_name = "SECONDS", value_parser = options::seconds, conflicts_with = "window")]
    warm_up: Option<Duration>,

    /// Use at most N threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = options::count)]
    threads: Option<usize>,

    #[command(flatten)]
    data: inputs::Args,

    #[command(flatten)]
    frames: frames::Args,

    #[command(flatten)]
    loading: Loading,

    #[command(flatten)]
    dtype: DataType,

    #[command(flatten)]
    device: device::Args,
}

/// What every way to run needs.
#[derive(Clone, Copy)]
struct RunJob<'a> {
    model: &'a Model,
    threads: usize,
    knobs: &'a [f32],
    /// That of the output.
    format: Format,
    /// Whether the main input is known to be audio.
    is_audio: bool,
}

/// One of a model's outputs, in the form in which it is written.
struct ModelOutput {
    array: Array,
    /// Whether its first axis is steps or frames. If not, it is in the model's own layout.
    has_time_first: bool,
}

pub fn execute(args: &Args) -> Result<()> {
    let device = Device::open(&args.device)?;
    let model =
        args.dtype.convert(&args.loading.open(&args.model, &args.dtype)?)?.with_accelerator(device.accelerator());
    output_file::spare(args.output.path(), args.loading.paths(&model).chain(args.data.paths()))?;
    let started = Instant::now();
    if let Some(seconds) = run(args, &model)? {
        report_speed(seconds, started.elapsed().as_secs_f64());
    }
    if let Some(kernels) = device.kernels() {
        terminal::note(format_args!("recurrent layers ran on {kernels}"));
    }
    device.finish()
}

/// Returns the length of the audio in seconds, if the input or the output is a recording.
fn run(args: &Args, model: &Model) -> Result<Option<f64>> {
    // An .npz has the model's own inputs, and so no frames.
    let framing = args.frames.framing(model.framing().filter(|_| !args.data.starts_with_npz()));
    framing.iter().try_for_each(|framing| frames::FrameOptions::new(model, framing).map(drop))?;
    let Data { mut all, rates } = args.data.open(model, framing.as_ref())?;
    let framing = framing.or_else(|| frames::of_calls(model, all.first().filter(|_| !args.data.starts_with_npz())?));
    let frames = framing.as_ref().map(|framing| frames::FrameOptions::new(model, framing)).transpose()?;
    let job = RunJob {
        model,
        threads: options::usable_threads(args.threads.unwrap_or(usize::MAX)),
        knobs: args.data.knobs(),
        format: args.output.format(),
        is_audio: model.is_amp() || rates.of_data().is_some(),
    };
    let warm_up = warm_up_steps(args, model, rates)?;
    let is_recording =
        job.format == Format::Audio || all.first().is_some_and(|main| main.source.sample_rate().is_some());
    let labels = all.first_mut().and_then(|main| main.labels.take());
    let destination = Destination::create(&args.output, rates.of_data())?;

    let playback = if frames.is_none() { Playback::new(job, &all)? } else { None };
    let is_mono = channels::must_run_apart(model, &all, frames);
    let mut outputs: Vec<Box<dyn Source>> = match (frames, playback) {
        (_, Some(playback)) => vec![Box::new(playback.play(job, all.remove(0), warm_up)?)],
        (Some(frames), _) if !is_mono && frames::can_stream(job) => vec![Box::new(frames::stream(job, frames, all)?)],
        _ => {
            let run = |inputs| match frames {
                Some(frames) => frames::run(job, frames, inputs),
                None => whole::run(job, inputs),
            };
            let outputs = if is_mono { channels::run_apart(all, run)? } else { run(all)? };
            outputs.into_iter().map(|output| Buffered::from(output.array).boxed()).collect()
        }
    };
    if job.format == Format::Audio || model.is_amp() && frames.is_none() {
        outputs = outputs.into_iter().map(|output| rates.convert_back(output)).collect::<Result<_>>()?;
    }
    let labels = labels.and_then(|labels| match frames {
        Some(frames) => Some(frames.label(job, labels)),
        None => label_whole(labels, outputs[0].steps()),
    });
    destination.write(model.outputs().iter().map(|port| port.name()).zip(outputs), labels.as_ref())?;
    Ok(rates.seconds().filter(|_| is_recording))
}

/// An output with a row for each step has each one's labels, and one row has those of the last step.
fn label_whole(labels: Labels, rows: usize) -> Option<Labels> {
    match labels.rows() {
        steps if steps == rows => Some(labels),
        steps => (rows == 1).then(|| labels.every(steps - 1, 1)),
    }
}

fn warm_up_steps(args: &Args, model: &Model, rates: Rates) -> Result<usize> {
    let Some(warm_up) = args.warm_up else { return Ok(0) };
    let format = model.format();
    ensure!(model.is_amp(), "--warm-up: expected an amp model, found one in the {format} format");
    let rate = rates.of_model();
    let rate =
        rate.context("--warm-up needs a sample rate, and neither input nor model has one; pass --sample-rate")?;
    Ok((warm_up.as_secs_f64() * f64::from(rate)).round() as usize)
}

fn report_speed(audio_seconds: f64, seconds: f64) {
    terminal::note(format_args!(
        "{audio_seconds:.2} s of audio in {seconds:.3} s: real-time factor {:.5} ({:.1} times real time)",
        seconds / audio_seconds,
        audio_seconds / seconds
    ));
}
