//! The `recurra` program: runs, describes and times recurrent models.

mod bench;
mod data;
mod inputs;
mod inspect;
mod options;
mod output_file;
mod run;
mod signal;
mod terminal;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  recurra run amp.nam --input dry.wav --output wet.wav
  recurra inspect model.safetensors
  recurra bench --cell lstm --input-size 128 --hidden-size 256

Environment:
  RECURRA_ISA  Forces an instruction set: portable, avx2 or avx512

Exit status is 0 for success, 1 for a failure and 2 for wrong usage.";

/// Runs recurrent neural networks: RNN, LSTM, GRU and AUGRU
#[derive(Parser)]
#[command(name = "recurra", version, after_help = EXAMPLES, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a model over audio, a table or arrays
    Run(run::Args),
    /// Describe a model's inputs, outputs and layers
    Inspect(inspect::Args),
    /// Time a model, or a stack of cells with random weights
    Bench(bench::Args),
    /// Not supported by this version
    #[command(hide = true)]
    Pack {
        #[arg(allow_hyphen_values = true, hide = true)]
        arguments: Vec<OsString>,
    },
}

impl Command {
    fn execute(&self) -> Result<()> {
        match self {
            Self::Run(args) => run::execute(args),
            Self::Inspect(args) => inspect::execute(args),
            Self::Bench(args) => bench::execute(args),
            Self::Pack { .. } => bail!("`pack` is not supported by this version; `run` takes the model file as it is"),
        }
    }
}

fn main() -> ExitCode {
    // Wrong usage ends the program inside `parse`, with status 2.
    match Cli::parse().command.execute() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
