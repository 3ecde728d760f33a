//! Writing a run's outputs in the format that was asked for.

use anyhow::{Context, Result};

use crate::data::source::Source;
use crate::data::{DataPath, Format, csv, npy, npz, wav};
use crate::output_file::OutputFile;
use crate::terminal;

const NO_RATE: &str = "WAV output needs a sample rate, and neither input nor model has one; pass --sample-rate";

/// An output file that is open but not yet in place.
pub struct Destination {
    file: OutputFile,
    format: Format,
    /// Present if and only if the file is audio.
    sample_rate: Option<u32>,
}

impl Destination {
    /// Fails at once if the file cannot be written, so call it before a long run.
    pub fn create(output: &DataPath, sample_rate: Option<u32>) -> Result<Self> {
        let sample_rate = (output.format == Format::Wav).then(|| sample_rate.context(NO_RATE)).transpose()?;
        Ok(Self { file: OutputFile::create(&output.path)?, format: output.format, sample_rate })
    }

    pub fn format(&self) -> Format {
        self.format
    }

    /// Writes every output to an `.npz`, or the first to any other file, and puts the file in place.
    pub fn write(mut self, outputs: Vec<(&str, Box<dyn Source>)>) -> Result<()> {
        let watch = |name: &str, source| Box::new(Watched { source, name: name.to_owned(), finite: Some(0) });
        let mut outputs: Vec<(_, Box<dyn Source>)> =
            outputs.into_iter().map(|(name, source)| (name, watch(name, source) as _)).collect();
        let first = outputs[0].1.as_mut();
        match self.format {
            Format::Npz => npz::write(&mut self.file, &mut outputs)?,
            Format::Npy => npy::write(&mut self.file, first)?,
            Format::Csv => csv::write(&mut self.file, first)?,
            Format::Wav => wav::write(&mut self.file, first, self.sample_rate.context(NO_RATE)?)?,
        }
        self.file.commit()
    }
}

/// An output that warns of its first value that is not finite, whether the input, the weights or an overflow caused it.
struct Watched {
    source: Box<dyn Source>,
    name: String,
    /// The values so far, while they are all finite.
    finite: Option<usize>,
}

impl Source for Watched {
    fn shape(&self) -> &[usize] {
        self.source.shape()
    }

    fn read(&mut self, values: &mut [f32]) -> Result<()> {
        self.source.read(values)?;
        let Some(before) = self.finite else { return Ok(()) };
        let fault = values.iter().position(|value| !value.is_finite());
        if let Some(step) = fault.map(|index| (before + index) / self.width()) {
            terminal::warn(format_args!(
                "`{}` holds NaN or infinity, first at step {step}; check the input and the weights",
                self.name
            ));
        }
        self.finite = fault.is_none().then_some(before + values.len());
        Ok(())
    }

    fn integers(&self) -> Option<&[i64]> {
        self.source.integers()
    }
}
