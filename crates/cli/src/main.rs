//! The `recurra` program: runs, describes, packs and times recurrent models.

mod bench;
mod device;
mod inputs;
mod inspect;
mod interrupt;
mod loading;
mod options;
mod output_file;
mod pack;
mod run;
mod terminal;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  recurra run amp.nam --input dry.wav --output wet.wav
  recurra inspect model.safetensors
  recurra pack model.safetensors --dtype int8 --output model.recurra
  recurra bench --cell lstm --input-size 128 --hidden-size 256

Environment:
  RECURRA_ISA  Forces an instruction set: portable, avx2, avx2-vnni, avx512, avx512-vnni,
               avx512-bf16, amx, neon, neon-dot or neon-bf16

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
    /// Describe a model's inputs, outputs and layers, and anything in it that cannot run
    Inspect(inspect::Args),
    /// Write a model, in any type, to a .recurra file that loads as it is
    Pack(pack::Args),
    /// Time a model, or a stack of cells with random weights
    Bench(bench::Args),
}

impl Command {
    fn execute(&self) -> Result<()> {
        // Checked here so that a wrong RECURRA_ISA is not blamed on the model.
        recurra::default_isa()?;
        match self {
            Self::Run(args) => run::execute(args),
            Self::Inspect(args) => inspect::execute(args),
            Self::Bench(args) => bench::execute(args),
            Self::Pack(args) => pack::execute(args),
        }
    }
}

fn main() -> ExitCode {
    // Wrong usage ends the program inside `parse`, with status 2.
    match Cli::parse().command.execute() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::note(loading::with_flags(format!("error: {error:#}")));
            ExitCode::FAILURE
        }
    }
}
