//! `recurra bench`: times a model, or a stack of cells with random weights.

mod cell;
mod model;
mod profile;
#[cfg(feature = "gpu")]
mod resident;
mod single_step;
mod timer;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::ArgGroup;
use serde_json::json;

use self::profile::Profile;
use self::timer::Timing;
use crate::device::{self, Device};
use crate::loading::{Loading, MODEL_HELP};
use crate::options::{self, DataType};
use crate::run::frames;
use crate::{inputs, terminal};

const USAGE: &str = "\
recurra bench <MODEL> --input <FILE>... [OPTIONS]
       recurra bench --cell <CELL> --input-size <I> --hidden-size <H> [OPTIONS]";

const EXAMPLES: &str = "\
Examples:
  recurra bench amp.nam --input dry.wav
  recurra bench ocr.onnx --input page.npy --profile
  recurra bench --cell lstm --input-size 1 --hidden-size 16 --steps 64
  recurra bench --cell gru-lbr --input-size 256 --hidden-size 256 --batch 32 --steps 100 --json
  recurra bench --cell lstm --input-size 32 --hidden-size 128 --batch 64 --steps 365 --train";

#[derive(clap::Args)]
#[command(
    override_usage = USAGE,
    after_help = EXAMPLES,
    group = ArgGroup::new("subject").args(["model", "cell"]).required(true),
    mut_group("stack", |stack| stack.conflicts_with_all(["model", "data", "rates", "Loading"]))
)]
pub struct Args {
    #[arg(help = MODEL_HELP, requires = "input")]
    model: Option<PathBuf>,

    /// How long to measure for, after warming up
    #[arg(long, value_name = "S", default_value = "1", value_parser = options::seconds)]
    seconds: Duration,

    /// Use at most N threads
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = options::count)]
    threads: usize,

    /// Also list each step's time, share and speed, by the model's own node names
    #[arg(long, requires = "model")]
    profile: bool,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    stack: Option<cell::Args>,

    #[command(flatten)]
    data: inputs::Args,

    #[command(flatten)]
    loading: Loading,

    #[command(flatten)]
    dtype: DataType,

    #[command(flatten)]
    device: device::Args,
}

/// What was timed, and how long it took.
struct Measurement {
    timing: Timing,
    /// Floating-point operations in the matrix products of one call.
    flops: f64,
    /// The kernel of each layer that has one.
    kernels: Vec<String>,
    profile: Option<Profile>,
}

pub fn execute(args: &Args) -> Result<()> {
    let threads = options::usable_threads(args.threads);
    let device = Device::open(&args.device)?;
    let mut measurement = match (&args.stack, &args.model) {
        (Some(stack), _) => cell::measure(stack, args.dtype.precision()?, threads, &device, args.seconds)?,
        (None, Some(path)) => measure_model(path, args, threads, &device)?,
        (None, None) => unreachable!("the argument parser requires a model or a cell"),
    };
    if let Some(kernels) = device.kernels() {
        measurement.kernels = vec![kernels];
    }
    report(measurement, threads, args.json)?;
    device.finish()
}

fn measure_model(path: &Path, args: &Args, threads: usize, device: &Device) -> Result<Measurement> {
    let model = args.dtype.convert(&args.loading.open(path, &args.dtype)?)?.with_accelerator(device.accelerator());
    // An .npz has the model's own inputs, and so no frames.
    let has_frames = model.framing().is_some() && !args.data.starts_with_npz();
    let arrays = if has_frames { frames::read(&model, &args.data)?.1 } else { inputs::read(&args.data, &model)? };
    let inputs = model::Inputs::new(&arrays, has_frames);
    model::measure(&model, inputs, threads, args.seconds, args.profile)
}

fn report(
    Measurement { timing, flops, mut kernels, profile }: Measurement,
    threads: usize,
    as_json: bool,
) -> Result<()> {
    let Timing { median_us, min_us, max_us, calls } = timing;
    let gflops = flops / median_us / 1e3;
    let mut seen = HashSet::new();
    kernels.retain(|kernel| seen.insert(kernel.clone()));
    // A model whose weights are inputs has no kernel until it is called.
    let kernel = if kernels.is_empty() { "chosen at each call".to_owned() } else { kernels.join(" + ") };
    if as_json {
        let mut report = json!({
            "median_us": median_us,
            "min_us": min_us,
            "max_us": max_us,
            "calls": calls,
            "gflops": gflops,
            "kernel": kernel,
            "threads": threads,
        });
        profile.into_iter().for_each(|profile| report["profile"] = profile.to_json());
        return terminal::print_json(&report);
    }
    let lines = [
        format!("median:  {median_us:.3} us a call ({min_us:.3} to {max_us:.3}, over {calls} calls)"),
        format!("speed:   {gflops:.1} GFLOP/s"),
        format!("kernel:  {kernel}"),
        format!("threads: at most {threads}"),
    ];
    terminal::print(lines.into_iter().chain(profile.iter().flat_map(Profile::lines)))
}
