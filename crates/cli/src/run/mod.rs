//! `recurra run`: puts data through a model, block by block where the model allows it.

mod destination;
mod frames;
mod player;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};
use recurra_model::{Array, Error, Model, ModelStream, SequencePort};

use self::destination::Destination;
use self::frames::Frames;
use self::player::Player;
use crate::data::source::{Buffered, Source};
use crate::data::{DataPath, Format};
use crate::device::{self, Device};
use crate::inputs::{self, Inputs};
use crate::options::{self, DataType, Loading, MODEL_HELP};
use crate::signal::{Axes, Signal};
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  recurra run amp.nam --input dry.wav --output wet.wav --warm-up 0.5
  recurra run pedal.json --input dry.wav --knobs 0.8,0.5 --output wet.wav
  recurra run model.safetensors --prefix lstm --input series.csv --output states.csv
  recurra run model.safetensors --input input=x.npy h_0=h.npy --output outputs.npz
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

    /// An .npz for every output by name, or an .npy, .csv or .wav (32-bit float) for the first
    #[arg(long, value_name = "FILE", value_parser = PathBufValueParser::new().try_map(DataPath::new))]
    output: DataPath,

    /// Settle an amp model on this much silence first; Neural Amp Modeler's own player uses 0.5
    #[arg(long, value_name = "SECONDS", value_parser = options::seconds, conflicts_with = "window")]
    warm_up: Option<Duration>,

    /// The rate of input that is not a WAV file, for WAV output and --warm-up [default: the model's]
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..))]
    sample_rate: Option<u32>,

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

pub fn execute(args: &Args) -> Result<()> {
    let device = Device::open(&args.device)?;
    let model = args.dtype.convert(&args.loading.open(&args.model)?)?.with_accelerator(device.accelerator());
    let started = Instant::now();
    let threads = options::usable_threads(args.threads.unwrap_or(usize::MAX));
    let audio_seconds = match Frames::open(&args.frames, &args.data, &model)? {
        Some(frames) => run_frames(args, &model, frames, threads)?,
        None => run_once(args, &model, threads)?,
    };
    audio_seconds.into_iter().for_each(|seconds| report_speed(seconds, started.elapsed().as_secs_f64()));
    if let Some(kernels) = device.kernels() {
        terminal::note(format_args!("recurrent layers ran on {kernels}"));
    }
    device.finish()
}

/// Returns the length of the audio in seconds, if the input is audio.
fn run_frames(args: &Args, model: &Model, frames: Frames, threads: usize) -> Result<Option<f64>> {
    let (steps, own_rate) = (frames.source().steps(), frames.source().sample_rate());
    let destination = Destination::create(&args.output, sample_rate(args, model, own_rate)?)?;
    let outputs = frames.run(model, threads, destination.format())?;
    destination.write(outputs.into_iter().map(|(name, array)| (name, Buffered::from(array).boxed())).collect())?;
    Ok(own_rate.map(|rate| steps as f64 / f64::from(rate)))
}

/// Returns the length of the audio in seconds, if the input or the output is audio.
fn run_once(args: &Args, model: &Model, threads: usize) -> Result<Option<f64>> {
    let inputs = Inputs::open(&args.data, model)?;
    let rate = sample_rate(args, model, inputs.sample_rate())?;
    let warm_up_steps = warm_up_steps(args, model, rate)?;
    let is_audio = inputs.sample_rate().is_some() || args.output.format == Format::Wav;
    let axes = inputs.signal.as_ref().map(Signal::axes);

    let destination = Destination::create(&args.output, rate)?;
    match (open_stream(model, &inputs, args.output.format)?, inputs) {
        (Some(stream), Inputs { signal: Some(signal), .. }) => {
            let player = Player::new(stream.with_threads(threads)?, signal, warm_up_steps);
            destination.write(vec![(model.outputs()[0].name(), Box::new(player))])?;
        }
        (_, inputs) => run_whole(model, inputs, threads, destination)?,
    }
    Ok(axes.zip(rate).filter(|_| is_audio).map(|(axes, rate)| axes.steps() as f64 / f64::from(rate)))
}

/// The rate of the data, if anything says. Warns if it is not the one that the model was trained at.
fn sample_rate(args: &Args, model: &Model, own: Option<u32>) -> Result<Option<u32>> {
    if let (Some(found), Some(claimed)) = (own, args.sample_rate) {
        ensure!(found == claimed, "--sample-rate does not resample: expected the input's {found} Hz, found {claimed}");
    }
    let rate = own.or(args.sample_rate);
    let trained = model.sample_rate().map(|rate| rate.round() as u32).filter(|&rate| rate > 0);
    if let (Some(rate), Some(trained)) = (rate, trained)
        && rate != trained
    {
        terminal::warn(format_args!(
            "the input is at {rate} Hz, but the model was trained at {trained} Hz; resample it for the intended sound"
        ));
    }
    Ok(rate.or(trained))
}

fn warm_up_steps(args: &Args, model: &Model, rate: Option<u32>) -> Result<usize> {
    let Some(warm_up) = args.warm_up else { return Ok(0) };
    let format = model.format();
    ensure!(model.is_amp(), "--warm-up: expected an amp model, found one in the {format} format");
    let rate =
        rate.context("--warm-up needs a sample rate, and neither input nor model has one; pass --sample-rate")?;
    Ok((warm_up.as_secs_f64() * f64::from(rate)).round() as usize)
}

/// A stream for the run, unless the run needs more than a signal in and the first output out, or looks ahead.
fn open_stream(model: &Model, inputs: &Inputs, format: Format) -> Result<Option<ModelStream>> {
    // An .npz holds every output in the model's own layout, which is what an amp model's stream gives.
    let stream_suffices = format != Format::Npz || model.is_amp();
    match &inputs.signal {
        Some(signal) if inputs.arrays.is_empty() && stream_suffices => match model.stream(signal.axes().rows()) {
            Err(Error::Unsupported { .. }) => Ok(None),
            stream => Ok(Some(stream?)),
        },
        _ => Ok(None),
    }
}

/// Runs the model once, with all its inputs and outputs in memory.
fn run_whole(model: &Model, inputs: Inputs, threads: usize, destination: Destination) -> Result<()> {
    let _spinner = terminal::spinner();
    let axes = inputs.signal.as_ref().map(Signal::axes);
    let arrays = inputs.into_arrays()?;
    let mut session = model.session(threads);
    let outputs = session.run(&inputs::borrow(&arrays))?;

    let (name, first) = &outputs[0];
    let sources = match destination.format() {
        Format::Npz => {
            outputs.iter().map(|(name, array)| (name.as_str(), Buffered::from(array.clone()).boxed())).collect()
        }
        format => vec![(name.as_str(), first_output(model, first, axes, format)?.boxed())],
    };
    destination.write(sources)
}

/// The first output, with steps on its first axis if the input had them there or the file format must.
fn first_output(model: &Model, array: &Array, axes: Option<Axes>, format: Format) -> Result<Buffered> {
    let Some(port) = model.sequence().filter(SequencePort::gives_sequence) else {
        ensure!(
            format != Format::Wav,
            "a WAV file needs a value for every step, and the model's output is not known to have one"
        );
        // A batch of one would otherwise be one line.
        let ones = array.shape().windows(3).take_while(|sizes| format == Format::Csv && sizes[0] == 1).count();
        return Ok(Buffered::from(array.clone()).with_shape(array.shape()[ones..].to_vec()));
    };
    let keeps_layout = array.shape().len() <= 2 || (axes.is_none() && format == Format::Npy);
    let source = Buffered::from(if keeps_layout { array.clone() } else { port.arrange_output(array)? });
    let Some(axes) = axes else { return Ok(source) };
    let features = source.width() / axes.rows();
    Ok(source.with_shape(axes.shape(features)))
}

fn report_speed(audio_seconds: f64, seconds: f64) {
    terminal::note(format_args!(
        "{audio_seconds:.2} s of audio in {seconds:.3} s: real-time factor {:.5} ({:.1} times real time)",
        seconds / audio_seconds,
        audio_seconds / seconds
    ));
}
