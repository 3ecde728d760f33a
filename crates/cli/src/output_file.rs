//! Output files that appear whole or not at all.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use same_file::Handle;
use tempfile::TempPath;

use crate::interrupt;

/// A hidden file beside the destination, which `commit` renames and which is otherwise removed.
pub struct OutputFile {
    writer: BufWriter<File>,
    temporary: TempPath,
    destination: PathBuf,
}

impl OutputFile {
    /// Fails at once if `path` cannot be written, so call it before a long run.
    pub fn create(path: &Path) -> Result<Self> {
        Self::beside(path).with_context(|| cannot_write(path))
    }

    fn beside(path: &Path) -> Result<Self> {
        let (draft, destination) = recurra_model::draft_beside(path)?;
        let (file, temporary) = draft.into_parts();
        interrupt::remove_on_exit(temporary.to_path_buf())?;
        Ok(Self { writer: BufWriter::with_capacity(1 << 16, file), temporary, destination })
    }

    /// Puts the finished file in place of any that was there.
    pub fn commit(mut self) -> Result<()> {
        self.flush()?;
        let Self { writer, temporary, destination } = self;
        writer.get_ref().sync_all().with_context(|| cannot_write(&destination))?;
        drop(writer);
        temporary.persist(&destination).map_err(|failure| failure.error).with_context(|| cannot_write(&destination))
    }

    /// Reads and writes alternate in a streaming run, so each error says which file it is about.
    fn named(&self, error: &io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("{}: {error}", cannot_write(&self.destination)))
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes).map_err(|error| self.named(&error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush().map_err(|error| self.named(&error))
    }
}

impl Seek for OutputFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.writer.seek(position).map_err(|error| self.named(&error))
    }
}

/// Fails if the `output` is one of the `inputs`, by any path or link. `None` stands for standard output or input.
pub fn spare(output: Option<&Path>, inputs: impl Iterator<Item = Option<PathBuf>>) -> Result<()> {
    let inputs = Vec::from_iter(inputs);
    let files = Vec::from_iter(inputs.iter().flatten().cloned());
    let is_redirected = |stream: io::Result<Handle>, path: &Path| {
        path.is_file() && stream.is_ok_and(|stream| Handle::from_path(path).is_ok_and(|file| file == stream))
    };
    let Some(output) = output else {
        let input = files.iter().find(|input| is_redirected(Handle::stdout(), input));
        return input.map_or(Ok(()), |input| bail!("standard output would change the input {}", input.display()));
    };
    let is_read = inputs.contains(&None) && is_redirected(Handle::stdin(), output);
    ensure!(!is_read, "{}: it would replace the file on standard input; choose another name", cannot_write(output));
    recurra_model::spare(output, &files).with_context(|| cannot_write(output))
}

/// The context of every error about an output file.
pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
