//! Reading a model's file, and writing one so that it appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use crate::limits::{MAX_FILE, check_size};
use crate::{Error, Result};

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let failed = |error| Error::Io { path: path.to_owned(), error };
    let (file, mut bytes) = (File::open(path).map_err(failed)?, Vec::new());
    let size = file.metadata().map_err(failed)?.len();
    check_size("a model's file", size, MAX_FILE)?;
    bytes.try_reserve_exact(size.try_into().unwrap_or(usize::MAX)).map_err(|error| failed(error.into()))?;
    // A pipe has no size, so the bytes are counted again when they are loaded.
    file.take(MAX_FILE + 1).read_to_end(&mut bytes).map_err(failed)?;
    Ok(bytes)
}

/// Writes a hidden file beside `path`, and renames it once it is on the disk.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // Renaming onto a symbolic link would replace the link, not the file that it names.
    let path = if path.is_symlink() { &fs::canonicalize(path)? } else { path };
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file() || existing.permissions().readonly()) {
        return Err(io::Error::other("it is write-protected, or is not a file"));
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // Opening it ourselves gives the file ordinary permissions, where a temporary one's are private.
    let mut file = tempfile::Builder::new().prefix(".recurra-").make_in(folder, |path| File::create_new(path))?;
    existing.map_or(Ok(()), |existing| file.as_file().set_permissions(existing.permissions()))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}
