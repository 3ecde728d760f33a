//! A file that several readers go through, each at its own place.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

/// A clone has a position of its own.
#[derive(Clone)]
pub(crate) struct InputFile {
    file: Arc<File>,
    size: u64,
    position: u64,
}

impl InputFile {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        // Opening a pipe could wait for ever.
        ensure!(
            path.metadata()?.is_file(),
            "expected a file, found a folder, a pipe or a device; for a pipe, give `-`"
        );
        Self::new(File::open(path)?)
    }

    /// Readers need a size, and some read twice. So it is copied to a file that has no name.
    pub(crate) fn standard_input() -> Result<Self> {
        let mut copy = tempfile::tempfile().context("cannot make a temporary file for it")?;
        io::copy(&mut io::stdin().lock(), &mut copy).context("cannot copy it to a temporary file")?;
        Self::new(copy)
    }

    fn new(file: File) -> Result<Self> {
        Ok(Self { size: file.metadata()?.len(), file: Arc::new(file), position: 0 })
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn position(&self) -> u64 {
        self.position
    }
}

impl Read for InputFile {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.file.seek(SeekFrom::Start(self.position))?;
        self.file.read(bytes).inspect(|&count| self.position += count as u64)
    }
}

impl Seek for InputFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(SeekFrom::Start(self.position))?;
        self.position = self.file.seek(to)?;
        Ok(self.position)
    }
}
