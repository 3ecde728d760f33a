//! NumPy's `.npz`: a zip archive with an `.npy` file for each named array.

use std::fs::File;
use std::io::{BufReader, Seek, Write};

use anyhow::{Context, Result, ensure};
use recurra_model::Array;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::npy;
use super::source::Source;

/// The most bytes that an archive's arrays may take, as they are all held in memory.
const MAX_BYTES: u64 = 16 << 30;

/// Reads every array, stored or compressed. Of two with one name, the last counts, as in NumPy.
pub fn read(file: File) -> Result<Vec<(String, Array)>> {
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
            let array = npy::read(&mut entry, size).with_context(|| format!("array `{name}`"))?;
            Ok((name.to_owned(), array))
        })
        .collect()
}

/// Writes the arrays uncompressed, as `numpy.savez` does.
pub fn write(out: impl Write + Seek, arrays: &mut [(&str, Box<dyn Source>)]) -> Result<()> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    let mut archive = ZipWriter::new(out);
    for (name, source) in arrays {
        archive.start_file(entry_name(name), options)?;
        npy::write(&mut archive, source.as_mut())?;
    }
    archive.finish()?;
    Ok(())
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
