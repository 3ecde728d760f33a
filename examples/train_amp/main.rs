//! Trains an amp model on a recording of an amplifier's input and output, and writes a file that `recurra run` plays.
//!
//! ```sh
//! cargo run --release --example train_amp -- examples/dry.wav examples/wet.wav --output my-amp.json
//! ```

mod adam;
mod amp;
mod take;

use std::f32::consts::FRAC_PI_2;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use fastrand::Rng;
use indicatif::{ProgressBar, ProgressStyle};

use crate::adam::Adam;
use crate::amp::Amp;
use crate::take::Take;

/// Clips in an update.
const BATCH: usize = 32;
const PEAK_LEARNING_RATE: f32 = 0.03;

/// Fits a small LSTM to an amplifier or a pedal
#[derive(Parser)]
#[command(name = "train_amp")]
struct Args {
    /// A WAV file of what went into it
    input: PathBuf,

    /// A WAV file of what came out, aligned with the input
    target: PathBuf,

    /// Where to write the model, in GuitarML's JSON format
    #[arg(long, value_name = "FILE")]
    output: PathBuf,

    /// Hidden units
    #[arg(long, value_name = "H", default_value_t = 12, value_parser = value_parser!(u16).range(1..))]
    hidden_size: u16,

    /// Steps of the optimiser
    #[arg(long, value_name = "N", default_value_t = 3000, value_parser = value_parser!(u32).range(1..))]
    updates: u32,

    /// Samples in a clip. Its first quarter, in which the state settles, should outlast the amplifier's memory
    #[arg(long, value_name = "T", default_value_t = 256, value_parser = value_parser!(u16).range(1..))]
    clip: u16,

    /// Use at most N threads
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    threads: u16,
}

fn main() -> ExitCode {
    let Err(error) = run(&Args::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

/// Returns the error on the part of the recording that was held out.
fn run(args: &Args) -> Result<f32> {
    let ((take, gain), clip) = (Take::read(&args.input, &args.target)?.levelled()?, usize::from(args.clip));
    let (practice, exam) = take.split(clip)?;
    // Find out now, and not after training, whether the model can be written.
    let mut partial = args.output.clone().into_os_string();
    partial.push(".partial");
    let cannot_write = || format!("cannot write {}", args.output.display());
    ensure!(!args.output.is_dir(), "{}: it is a folder", cannot_write());
    let is_json = args.output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    ensure!(is_json, "{}: a model's name ends in .json", cannot_write());
    fs::write(&partial, "").and_then(|()| fs::remove_file(&partial)).with_context(cannot_write)?;

    let rng = &mut Rng::with_seed(0);
    let (mut amp, mut adam) = (Amp::new(args.hidden_size.into(), args.threads.into(), rng)?, Adam::default());
    let progress = ProgressBar::new(args.updates.into());
    progress.set_style(ProgressStyle::with_template("{wide_bar} {pos}/{len}, {eta} left, loss {msg}")?);

    say("The error's energy as a share of the target's:\n  update  training  held out");
    let (mut losses, mut error) = (Vec::new(), exam.error(&amp.play(&exam.dry)?));
    say(&format!("{:8} {:>9} {error:9.5}", 0, ""));
    for update in 1..=args.updates {
        let loss = amp.find_gradients(&practice.clips(BATCH, clip, rng), BATCH, clip / 4, practice.power())?;
        ensure!(loss.is_finite(), "training diverged at update {update}");
        amp.update(|parameters| adam.step(parameters, learning_rate(update, args.updates)))?;

        losses.push(loss);
        progress.set_message(format!("{loss:.5}"));
        progress.inc(1);
        if update % args.updates.div_ceil(10) == 0 || update == args.updates {
            let count = losses.len() as f32;
            let mean = losses.drain(..).sum::<f32>() / count;
            error = exam.error(&amp.play(&exam.dry)?);
            progress.suspend(|| say(&format!("{update:8} {mean:9.5} {error:9.5}")));
        }
    }
    progress.finish_and_clear();

    let document = format!("{}\n", amp.to_json(take.rate, gain));
    fs::write(&partial, document).and_then(|()| fs::rename(&partial, &args.output)).with_context(cannot_write)?;
    say(&format!("Wrote {}", args.output.display()));
    Ok(error)
}

/// Prints a line. If no one is reading, training goes on.
fn say(line: &str) {
    _ = writeln!(io::stdout(), "{line}");
}

/// A linear rise over the first tenth of training, times a cosine fall.
fn learning_rate(update: u32, updates: u32) -> f32 {
    let done = (update as f32 - 0.5) / updates as f32;
    PEAK_LEARNING_RATE * (10.0 * done).min(1.0) * (FRAC_PI_2 * done).cos().powi(2)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use recurra_model::{LoadOptions, Model};

    use super::*;

    fn example(name: &str) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples").join(name)
    }

    fn args(target: &str, output: PathBuf) -> Args {
        Args {
            input: example("dry.wav"),
            target: example(target),
            output,
            hidden_size: 8,
            updates: 600,
            clip: 64,
            threads: 1,
        }
    }

    /// A model's error on the held-out part of the example recording, and that of leaving the input as it is.
    fn errors(model: &Path) -> [f32; 2] {
        let (_, exam) = Take::read(&example("dry.wav"), &example("wet.wav")).unwrap().split(1).unwrap();
        let mut played = exam.dry.clone();
        Model::open(model, &LoadOptions::new()).unwrap().stream(1).unwrap().process(&exam.dry, &mut played).unwrap();
        [exam.error(&played), exam.error(&exam.dry)]
    }

    #[test]
    fn it_learns_and_the_file_plays_what_it_learned() {
        let folder = tempfile::tempdir().unwrap();
        let args = args("wet.wav", folder.path().join("amp.json"));
        let (reported, [found, untrained]) = (run(&args).unwrap(), errors(&args.output));
        assert!(found < untrained / 20.0 && (found / reported - 1.0).abs() < 1e-3, "{found}, {reported}, {untrained}");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn the_example_model_fits_the_example_recording() {
        assert!(errors(&example("amp.json"))[0] < 0.01);
    }

    #[test]
    fn it_refuses_before_it_trains() {
        let folder = tempfile::tempdir().unwrap();
        let output = folder.path().join("amp.json");
        for (args, cause) in [
            (args("amp.json", output.clone()), "cannot read"),
            (args("guitar.wav", output), "samples"),
            (args("wet.wav", folder.path().join("wet.wav")), ".json"),
            (args("wet.wav", folder.path().join("absent/amp.json")), "cannot write"),
        ] {
            let message = format!("{:#}", run(&args).unwrap_err());
            assert!(message.contains(cause), "{message}");
        }
    }
}
