//! Zip archives, which PyTorch and Keras both save.

use std::io::{Cursor, Read};

use zip::{CompressionMethod, ZipArchive};

use crate::{Error, Result};

pub(super) const SIGNATURE: &[u8] = b"PK\x03\x04";

/// Clones share the directory.
#[derive(Clone)]
pub(super) struct Archive<'a>(ZipArchive<Cursor<&'a [u8]>>);

impl<'a> Archive<'a> {
    pub(super) fn open(bytes: &'a [u8]) -> Result<Self> {
        let explain = |error| Error::damaged("zip archive", format_args!("it was cut off or altered ({error})"));
        ZipArchive::new(Cursor::new(bytes)).map(Self).map_err(explain)
    }

    /// Whether `bytes` are an archive with an entry of this name, at the top or in one folder.
    pub(super) fn holds(bytes: &'a [u8], name: &str) -> bool {
        bytes.starts_with(SIGNATURE) && Self::open(bytes).is_ok_and(|archive| archive.folder_of(name).is_some())
    }

    /// What stands before `name`, in an entry at the top or in one folder: nothing, or that folder and a slash.
    pub(super) fn folder_of(&self, name: &str) -> Option<String> {
        let is_folder = |folder: &&str| folder.find('/').map_or(0, |slash| slash + 1) == folder.len();
        self.0.file_names().find_map(|entry| entry.strip_suffix(name).filter(is_folder).map(str::to_owned))
    }

    /// The contents of an entry, if there is one of that name.
    pub(super) fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(index) = self.0.index_for_name(name) else { return Ok(None) };
        let (mut archive, mut bytes) = (self.0.clone(), Vec::new());
        let mut read = || {
            // PyTorch can be told to leave out the checksums, and then writes 0.
            let mut raw = archive.by_index_raw(index)?;
            if raw.crc32() == 0 && raw.compression() == CompressionMethod::Stored {
                return raw.read_to_end(&mut bytes);
            }
            drop(raw);
            archive.by_index(index)?.read_to_end(&mut bytes)
        };
        read().map_err(|error| Error::damaged(format_args!("entry `{name}` of the archive"), error))?;
        Ok(Some(bytes))
    }

    pub(super) fn require(&self, name: &str) -> Result<Vec<u8>> {
        self.read(name)?.ok_or_else(|| Error::missing(format_args!("entry `{name}` of the archive")))
    }
}
