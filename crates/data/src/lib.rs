//! The data files of the `recurra` program: audio, tables and NumPy's arrays.
//!
//! Libraries parse the formats. This crate turns each into a [`Source`], which is read a block at a time. It is
//! internal and has no stable interface, and its messages name the program's options.

pub mod audio;
mod input_file;
pub mod npy;
pub mod npz;
mod resample;
pub mod source;
pub mod table;

use std::fmt::{self, Display};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use recurra_model::Array;

use self::input_file::InputFile;
pub use self::resample::{resample, resampled_steps};
pub use self::source::Source;

/// A kind of data file.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// One of NumPy's arrays.
    Npy,
    /// Several, by name.
    Npz,
    /// Text, with a step to a row.
    Table,
    /// It is written as WAV.
    Audio,
}

/// The extensions that are written, and then those that are only read. Audio that cannot be decoded is among them, so
/// that its error says how to convert it.
const WRITTEN: [(&str, Format); 4] =
    [("npy", Format::Npy), ("npz", Format::Npz), ("csv", Format::Table), ("wav", Format::Audio)];
const TABLES: [&str; 2] = ["tsv", "txt"];
const RECORDINGS: [&str; 11] = ["aac", "aif", "aiff", "au", "flac", "m4a", "mp3", "oga", "ogg", "opus", "wave"];

/// How the files begin that standard input may hold, besides a table.
const SIGNATURES: [(&[u8], Format); 9] = [
    (b"\x93NUMPY", Format::Npy),
    (b"PK\x03\x04", Format::Npz),
    (b"RIFF", Format::Audio),
    (b"RF64", Format::Audio),
    (b"fLaC", Format::Audio),
    (b"OggS", Format::Audio),
    (b"ID3\x03", Format::Audio),
    (b"ID3\x04", Format::Audio),
    (b"\xff\xfb", Format::Audio),
];

/// A data file's path, with the format that its extension names. The path `-` is standard input or output.
#[derive(Clone)]
pub struct DataPath {
    path: Option<PathBuf>,
    format: Format,
}

impl DataPath {
    /// A file to read.
    pub fn input(path: PathBuf) -> Result<Self> {
        let others =
            TABLES.map(|name| (name, Format::Table)).into_iter().chain(RECORDINGS.map(|name| (name, Format::Audio)));
        Self::new(
            path,
            WRITTEN.into_iter().chain(others),
            ".npy, .npz, .csv, .tsv, .txt, .wav, .aiff, .flac, .mp3 or .ogg",
        )
    }

    /// A file to write. Standard output takes a table.
    pub fn output(path: PathBuf) -> Result<Self> {
        Self::new(path, WRITTEN.into_iter(), ".npy, .npz, .csv or .wav")
    }

    fn new(path: PathBuf, mut known: impl Iterator<Item = (&'static str, Format)>, names: &str) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self { path: None, format: Format::Table });
        }
        let extension = path.extension().map(|extension| extension.to_string_lossy().to_lowercase());
        match (known.find(|&(name, _)| Some(name) == extension.as_deref()), extension) {
            (Some((_, format)), _) => Ok(Self { path: Some(path), format }),
            (None, Some(other)) => bail!("expected `-` or a file name that ends in {names}, found .{other}"),
            (None, None) => bail!("expected `-` or a file name that ends in {names}, found no extension"),
        }
    }

    /// There is none for standard input or output.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The format that it is written in.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Opens the file, and checks what can be checked without holding its values. `warn` is passed whatever the user
    /// should know about how it is read.
    pub fn open(&self, table: &table::Options, warn: impl Fn(&str)) -> Result<Contents> {
        let open = || {
            let (file, format) = match &self.path {
                Some(path) => (InputFile::open(path)?, self.format),
                None => standard_input()?,
            };
            let (mut labels, warn) = (None, |warning: &str| warn(&format!("{self}: {warning}")));
            let source: Box<dyn Source> = match format {
                Format::Npz => return Ok(Contents::Named(npz::read(file)?)),
                Format::Npy => npy::open(file.size(), std::io::BufReader::new(file))?,
                Format::Audio => Box::new(audio::Reader::new(&file)?),
                Format::Table => {
                    let reader = table::Reader::new(&file, table, warn)?;
                    labels = reader.labels();
                    Box::new(reader)
                }
            };
            let source = Box::new(FileSource { source, path: self.clone() });
            anyhow::Ok(Contents::Single { source, format, labels })
        };
        open().with_context(|| self.cannot_read())
    }

    fn cannot_read(&self) -> String {
        format!("cannot read {self}")
    }
}

/// As an input.
impl Display for DataPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.path {
            Some(path) => path.display().fmt(f),
            None => f.write_str("standard input"),
        }
    }
}

fn standard_input() -> Result<(InputFile, Format)> {
    let (file, mut start) = (InputFile::standard_input()?, Vec::new());
    file.clone().take(12).read_to_end(&mut start)?;
    if start.starts_with(b"FORM") && start.get(8..11) == Some(b"AIF") {
        return Ok((file, Format::Audio));
    }
    let known = SIGNATURES.into_iter().find(|(signature, _)| start.starts_with(signature));
    Ok((file, known.map_or(Format::Table, |(_, format)| format)))
}

/// What a data file holds.
pub enum Contents {
    /// One array, which is still in its file.
    Single {
        /// Its values.
        source: Box<dyn Source>,
        /// What the file turned out to be.
        format: Format,
        /// The other columns of a table.
        labels: Option<table::Labels>,
    },
    /// Arrays by name.
    Named(Vec<(String, Array)>),
}

/// Names the file in a reader's errors, which surface wherever its values are wanted.
struct FileSource {
    source: Box<dyn Source>,
    path: DataPath,
}

impl Source for FileSource {
    fn shape(&self) -> &[usize] {
        self.source.shape()
    }

    fn read(&mut self, values: &mut [f32]) -> Result<()> {
        self.source.read(values).with_context(|| self.path.cannot_read())
    }

    fn read_integers(&mut self, values: &mut [i64]) -> Result<()> {
        self.source.read_integers(values).with_context(|| self.path.cannot_read())
    }

    fn is_integer(&self) -> bool {
        self.source.is_integer()
    }

    fn is_unscaled(&self) -> bool {
        self.source.is_unscaled()
    }

    fn sample_rate(&self) -> Option<u32> {
        self.source.sample_rate()
    }
}
