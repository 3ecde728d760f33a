//! Data files: recognising, reading and writing them.

pub mod csv;
pub mod npy;
pub mod npz;
pub mod source;
pub mod wav;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use recurra_model::{Array, ElementType};

use self::source::{Buffered, Source};
use crate::terminal;

/// A kind of data file.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Npy,
    Npz,
    Csv,
    Wav,
}

/// A data file's path, with the format that its extension names.
#[derive(Clone)]
pub struct DataPath {
    pub path: PathBuf,
    pub format: Format,
}

impl DataPath {
    pub fn new(path: PathBuf) -> Result<Self> {
        let format = match path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
            Some("npy") => Format::Npy,
            Some("npz") => Format::Npz,
            Some("csv") => Format::Csv,
            Some("wav") => Format::Wav,
            Some(other) => bail!("expected a file name that ends in .npy, .npz, .csv or .wav, found .{other}"),
            None => bail!("expected a file name that ends in .npy, .npz, .csv or .wav, found no extension"),
        };
        Ok(Self { path, format })
    }

    /// Opens the file and checks what can be checked without holding its values.
    pub fn open(&self, table: csv::Options) -> Result<Contents> {
        let open = || {
            // Readers need a size and some read twice. Opening a pipe could also wait for ever.
            ensure!(self.path.metadata()?.is_file(), "expected a file, found a folder, a pipe or a device");
            let file = File::open(&self.path)?;
            let warn = |warning: &str| terminal::warn(format_args!("{}: {warning}", self.path.display()));
            let source: Box<dyn Source> = match self.format {
                Format::Npz => return Ok(Contents::Named(npz::read(file)?)),
                Format::Npy => Box::new(npy::Reader::new(file)?),
                Format::Csv => Box::new(csv::Reader::new(&file, table, warn)?),
                Format::Wav => Box::new(wav::Reader::new(file)?),
            };
            Ok(Contents::Single(Values::Unread(Box::new(FileSource { source, path: self.path.clone() }))))
        };
        open().with_context(|| cannot_read(&self.path))
    }
}

/// What a data file holds.
pub enum Contents {
    Single(Values),
    Named(Vec<(String, Array)>),
}

/// One array, in memory or still in its file.
pub enum Values {
    Loaded(Array),
    Unread(Box<dyn Source>),
}

impl Values {
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Loaded(array) => array.shape(),
            Self::Unread(source) => source.shape(),
        }
    }

    pub fn into_source(self) -> Box<dyn Source> {
        match self {
            Self::Loaded(array) => Buffered::from(array).boxed(),
            Self::Unread(source) => source,
        }
    }

    /// Reads all the values as `wanted`.
    pub fn into_array(self, wanted: ElementType) -> Result<Array> {
        let mut source = match self {
            Self::Loaded(array) if array.element_type() == wanted => return Ok(array),
            other => other.into_source(),
        };
        let floats = source::read_all(source.as_mut())?;
        array_of(wanted, source.shape(), floats)
    }
}

/// Floats become integers only if they are whole, as a table's lengths are.
pub fn array_of(wanted: ElementType, shape: &[usize], floats: Vec<f32>) -> Result<Array> {
    Ok(match wanted {
        ElementType::I64 => Array::from_i64(shape, floats.into_iter().map(whole).collect::<Result<_>>()?)?,
        _ => Array::from_f32(shape, floats)?,
    })
}

fn whole(value: f32) -> Result<i64> {
    // From here on, an f32 may be a rounded integer.
    const INEXACT: f32 = (1 << f32::MANTISSA_DIGITS) as f32;
    ensure!(value.fract() == 0.0 && value.abs() < INEXACT, "expected whole numbers under {INEXACT}, found {value}");
    Ok(value as i64)
}

/// Names the file in a reader's errors, which surface wherever its values are wanted.
struct FileSource {
    source: Box<dyn Source>,
    path: PathBuf,
}

impl Source for FileSource {
    fn shape(&self) -> &[usize] {
        self.source.shape()
    }

    fn read(&mut self, values: &mut [f32]) -> Result<()> {
        self.source.read(values).with_context(|| cannot_read(&self.path))
    }

    fn sample_rate(&self) -> Option<u32> {
        self.source.sample_rate()
    }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// Reads `limit` bytes, or fewer at the end of the file. Memory grows with the bytes found, not with `limit`.
fn read_up_to(file: &mut dyn Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Writes `values` in little-endian order.
fn write_f32(out: &mut dyn Write, values: &[f32]) -> Result<()> {
    let bytes: Vec<_> = values.iter().map(|value| value.to_le_bytes()).collect();
    Ok(out.write_all(bytes.as_flattened())?)
}
