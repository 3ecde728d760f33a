//! `recurra pack`: writes a model, in any type, to a file that loads as it is.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use recurra::Precision;
use recurra_model::{Array, Error, LayerInfo, Model};

use crate::loading::{Loading, MODEL_HELP};
use crate::options::DataType;
use crate::output_file::{self, OutputFile};
use crate::run::frames;
use crate::{inputs, terminal};

const EXAMPLES: &str = "\
Examples:
  recurra pack amp.nam --output amp.recurra
  recurra pack model.safetensors --dtype int8 --input sample.npy --output model.recurra
  recurra pack silero_vad.onnx --constant sr=16000 --feedback stateN=state --window 576 --hop 512 --output vad.recurra

With --window, the file stores the frames, the constants and the rate, and then takes plain audio.
With --input, it also reports how far each output is from that of f32.
--dtype static-int8 derives its scales from that input.";

#[derive(clap::Args)]
#[command(override_usage = "recurra pack <MODEL> --output <FILE> [OPTIONS]", after_help = EXAMPLES)]
pub struct Args {
    #[arg(help = MODEL_HELP)]
    model: PathBuf,

    /// The packed file, whose name ends in .recurra
    #[arg(long, value_name = "FILE", value_parser = packed_path)]
    output: PathBuf,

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
    let original = args.loading.open(&args.model, &args.dtype)?;
    output_file::spare(Some(&args.output), args.loading.paths(&original).chain(args.data.paths()))?;
    let mut file = OutputFile::create(&args.output)?;
    let original = with_options(original, args)?;
    let arrays = args.data.is_given(original.framing().is_some()).then(|| sample(&original, &args.data)).transpose()?;
    let model = match &arrays {
        Some(arrays) if args.dtype.needs_calibration(&original) => {
            original.with_precision(&calibrate(&original, arrays).context("cannot calibrate the model")?)?
        }
        _ => args.dtype.convert(&original)?,
    };
    let errors = arrays.map_or(Ok(Vec::new()), |arrays| errors(&original, &model, &arrays))?;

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
    let summary = format!("wrote {}: {}, {} bytes", args.output.display(), model.precision(), bytes.len());
    terminal::print([summary].into_iter().chain(errors))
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

fn sample(model: &Model, data: &inputs::Args) -> Result<Vec<(String, Array)>> {
    let precision = model.precision();
    ensure!(*precision == Precision::F32, "--input compares with f32, but the model is already packed in {precision}");
    inputs::read(data, model)
}

fn calibrate(model: &Model, arrays: &[(String, Array)]) -> Result<Precision> {
    let main = model.sequence().map(|port| port.input_name().to_owned());
    match arrays {
        [(name, sample)] if Some(name) == main.as_ref() => Ok(model.calibrate(sample)?.unsigned()?.into()),
        _ => bail!("it takes the main input, and no other"),
    }
}

/// A line for each output, which says how far that of `model` is from that of `original`.
fn errors(original: &Model, model: &Model, arrays: &[(String, Array)]) -> Result<Vec<String>> {
    let (inputs, [mut exact, mut rounded]) = (inputs::borrow(arrays), [original, model].map(|model| model.session(1)));
    let _spinner = terminal::spinner();
    let pairs = exact.run(&inputs)?.iter().zip(rounded.run(&inputs)?);
    let floats = pairs.filter_map(|((name, expected), (_, found))| Some((name, expected.as_f32()?, found.as_f32()?)));
    Ok(floats
        .map(|(name, expected, found)| format!("error of {name} against f32: {}", describe(expected, found)))
        .collect())
}

fn describe(expected: &[f32], found: &[f32]) -> String {
    let (mut largest, mut noise, mut signal) = (0.0_f64, 0.0, 0.0);
    for (&expected, &found) in expected.iter().zip(found) {
        let error = f64::from(found) - f64::from(expected);
        (largest, noise, signal) =
            (largest.max(error.abs()), noise + error * error, signal + f64::from(expected).powi(2));
    }
    if !noise.is_finite() {
        return "unknown, as some values are not finite".to_owned();
    }
    if noise == 0.0 {
        return "none".to_owned();
    }
    let (rms, ratio) = ((noise / expected.len() as f64).sqrt(), 10.0 * (signal / noise).log10());
    format!("largest {largest:.2e}, root mean square {rms:.2e}, signal to noise {ratio:.1} dB")
}
