//! Writing a run's outputs in the format that was asked for.

use std::io;

use anyhow::{Context, Result};
use recurra_data::table::{self, Labels};
use recurra_data::{DataPath, Format, Source, audio, npy, npz};

use crate::output_file::OutputFile;
use crate::terminal;

const NO_RATE: &str = "WAV output needs a sample rate, and neither input nor model has one; pass --sample-rate";

/// An output that is open but not yet in place.
pub struct Destination {
    /// There is none for standard output.
    file: Option<OutputFile>,
    format: Format,
    /// Present if and only if the file is audio.
    sample_rate: Option<u32>,
}

impl Destination {
    /// Fails at once if the file cannot be written, so call it before a long run.
    pub fn create(output: &DataPath, sample_rate: Option<u32>) -> Result<Self> {
        let sample_rate = (output.format() == Format::Audio).then(|| sample_rate.context(NO_RATE)).transpose()?;
        Ok(Self { file: output.path().map(OutputFile::create).transpose()?, format: output.format(), sample_rate })
    }

    /// Writes every output to an `.npz`, or the first to any other file, and puts the file in place.
    pub fn write<'a>(
        self,
        outputs: impl Iterator<Item = (&'a str, Box<dyn Source>)>,
        labels: Option<&Labels>,
    ) -> Result<()> {
        let watch = |name: &str, source| Box::new(Watched { source, name: name.to_owned(), finite: Some(0) });
        let mut outputs: Vec<(_, Box<dyn Source>)> =
            outputs.map(|(name, source)| (name, watch(name, source) as _)).collect();
        let (name, first) = &mut outputs[0];
        let Some(mut file) = self.file else {
            return terminal::finish_printing(table::write(io::stdout().lock(), first.as_mut(), name, labels));
        };
        match self.format {
            Format::Npz => npz::write(&mut file, &mut outputs)?,
            Format::Npy => npy::write(&mut file, first.as_mut())?,
            Format::Table => table::write(&mut file, first.as_mut(), name, labels)?,
            Format::Audio => audio::write(&mut file, first.as_mut(), self.sample_rate.context(NO_RATE)?)?,
        }
        file.commit()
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

    fn stored_shape(&self) -> &[usize] {
        self.source.stored_shape()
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

    fn read_integers(&mut self, values: &mut [i64]) -> Result<()> {
        self.source.read_integers(values)
    }

    fn is_integer(&self) -> bool {
        self.source.is_integer()
    }
}
