//! Everything the program prints. Text from files passes through here, and loses its control characters.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use recurra_model::Printable;
use serde_json::Value;

/// A bar for anything shorter would only flicker.
const LONG_RUN: Duration = Duration::from_millis(250);

/// Prints results on standard output.
pub fn print(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
    let mut out = io::stdout().lock();
    finish_printing(lines.into_iter().try_for_each(|line| Ok(writeln!(out, "{}", Printable(line.as_ref()))?)))
}

/// The outcome of writing to standard output. A reader that has stopped listening, like `head`, is not an error.
pub fn finish_printing(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(error)
            if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            Ok(())
        }
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// Prints `value` as one line of JSON.
pub fn print_json(value: &Value) -> Result<()> {
    print([value.to_string()])
}

/// Prints a line on standard error.
pub fn note(message: impl Display) {
    // If standard error is closed, there is nowhere to say so.
    let _ = writeln!(io::stderr(), "{}", Printable(message));
}

pub fn warn(message: impl Display) {
    note(format_args!("warning: {message}"));
}

/// A bar on standard error that is drawn only in a terminal, only on long runs, and cleared when dropped.
pub struct Progress {
    bar: ProgressBar,
    done: u64,
}

impl Progress {
    pub fn new(total: usize) -> Self {
        Self { bar: styled(ProgressBar::new(total as u64), "{wide_bar} {percent:>3}%, {eta} left"), done: 0 }
    }

    pub fn advance(&mut self, amount: usize) {
        self.done += amount as u64;
        if self.bar.elapsed() > LONG_RUN {
            self.bar.set_position(self.done);
        }
    }
}

/// Like [`Progress`], for work that is one call and so cannot say how far it is.
pub fn spinner() -> ProgressBar {
    let spinner = styled(ProgressBar::no_length(), "{spinner} running for {elapsed}");
    spinner.enable_steady_tick(LONG_RUN);
    spinner
}

fn styled(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
