//! NumPy's `.npz`: a zip archive with an `.npy` file for each named array.

use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};

use anyhow::{Context, Result, ensure};
use recurra_model::Array;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::input_file::InputFile;
use crate::npy;
use crate::source::{Source, read_whole};

/// The most bytes that an archive's arrays may take, as they are all held in memory.
const MAX_BYTES: u64 = 16 << 30;

/// Reads every array, stored or compressed. Of two with one name, the last counts, as in NumPy.
pub(crate) fn read(file: InputFile) -> Result<Vec<(String, Array)>> {
    let mut archive = ZipArchive::new(BufReader::new(file))
        .context("expected an .npz file, which is a zip archive, found something else or a cut-off one")?;
    let sizes = (0..archive.len()).map(|index| archive.by_index_raw(index).map(|entry| entry.size()));
    let size = sizes.collect::<Result<Vec<_>, _>>()?.into_iter().fold(0, u64::saturating_add);
    ensure!(size <= MAX_BYTES, "expected arrays of at most {} GiB in all, found {size} bytes", MAX_BYTES >> 30);
    (0..archive.len())
        .map(|index| {
            let mut entry = archive.by_index(index)?;
            let (name, size) = (entry.name().to_owned(), entry.size());
            let name = name.strip_suffix(".npy").unwrap_or(&name);
            let mut read = || {
                let array = read_whole(npy::open(size, BufReader::new(&mut entry))?.as_mut())?;
                // The checksum is verified at the end.
                ensure!(entry.read(&mut [0])? == 0, "it is longer than its header says");
                anyhow::Ok(array)
            };
            Ok((name.to_owned(), read().with_context(|| format!("array `{name}`"))?))
        })
        .collect()
}

/// Writes the arrays uncompressed, as `numpy.savez` does.
pub fn write(out: impl Write + Seek, arrays: &mut [(&str, Box<dyn Source>)]) -> Result<()> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    let mut archive = ZipWriter::new(FailsOnce { out: Some(out), position: 0 });
    for (name, source) in arrays {
        archive.start_file(entry_name(name), options)?;
        npy::write(&mut archive, source.as_mut())?;
    }
    archive.finish()?;
    Ok(())
}

/// A writer that takes everything after its first error, and keeps none of it. An archive that is dropped unfinished
/// tries to finish, and would print its own account of a second failure.
struct FailsOnce<W> {
    out: Option<W>,
    position: u64,
}

impl<W> FailsOnce<W> {
    fn attempt<T>(&mut self, pretence: T, action: impl FnOnce(&mut W) -> io::Result<T>) -> io::Result<T> {
        self.out.as_mut().map_or(Ok(pretence), action).inspect_err(|_| self.out = None)
    }
}

impl<W: Write> Write for FailsOnce<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.position += bytes.len() as u64;
        self.attempt((), |out| out.write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt((), W::flush)
    }
}

impl<W: Seek> Seek for FailsOnce<W> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let pretence = if let SeekFrom::Start(position) = to { position } else { self.position };
        self.position = self.attempt(pretence, |out| out.seek(to))?;
        Ok(self.position)
    }
}

/// The file name for an array. Slashes are common in a graph's names and stay, but a name that would lead out
/// of the folder that the archive is unpacked in has its separators replaced.
fn entry_name(name: &str) -> String {
    if name.split(['/', '\\']).any(|part| part == "..") {
        format!("{}.npy", name.replace(['/', '\\'], "_"))
    } else {
        format!("{name}.npy")
    }
}
