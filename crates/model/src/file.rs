//! Reading a model's file, and writing one so that it appears whole or not at all.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use same_file::is_same_file;
use tempfile::NamedTempFile;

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

pub(crate) fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (mut file, destination) = draft_beside(path)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(destination).map(drop).map_err(|failure| failure.error)
}

/// Fails if `path` leads, in any way, to one of the `inputs`. The program shares this.
pub fn spare(path: &Path, inputs: &[PathBuf]) -> io::Result<()> {
    // Comparing opens both, which for a pipe could wait for ever.
    let is_same = |input: &&PathBuf| path.is_file() && input.is_file() && is_same_file(path, input).unwrap_or(false);
    inputs.iter().find(is_same).map_or(Ok(()), |input| {
        let reason = format!("it would replace {}, which was read to make it; choose another name", input.display());
        Err(io::Error::new(io::ErrorKind::InvalidInput, reason))
    })
}

/// A hidden file that may be renamed to the returned path, so as to replace `path`. The program shares this.
pub fn draft_beside(path: &Path) -> io::Result<(NamedTempFile, PathBuf)> {
    // Renaming onto a symbolic link would replace the link, not the file that it names.
    let destination = if path.is_symlink() { fs::canonicalize(path)? } else { path.to_owned() };
    let permissions = match fs::metadata(&destination) {
        Ok(existing) if existing.is_file() => {
            // A rename needs no permission on the file, and would replace a write-protected one.
            OpenOptions::new().write(true).open(&destination)?;
            Some(existing.permissions())
        }
        Ok(_) => return Err(io::Error::other("expected a file, found a folder or a device")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    let folder = destination.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    if !folder.is_dir() {
        return Err(io::Error::new(io::ErrorKind::NotFound, format!("the folder {} does not exist", folder.display())));
    }

    // Opening it ourselves gives the file ordinary permissions, where a temporary one's are private.
    let file =
        tempfile::Builder::new().prefix(".recurra-").suffix(".tmp").make_in(folder, |path| File::create_new(path))?;
    permissions.map_or(Ok(()), |permissions| file.as_file().set_permissions(permissions))?;
    Ok((file, destination))
}
