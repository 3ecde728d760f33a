//! Zip archives, which PyTorch and Keras both save.

use std::io::{Cursor, Read};

use zip::{CompressionMethod, ZipArchive};

use super::lookalike::ZIP;
use crate::array::room;
use crate::limits::Allowance;
use crate::{Error, Result};

pub(super) struct Archive<'a> {
    /// Clones share the directory.
    zip: ZipArchive<Cursor<&'a [u8]>>,
    allowance: Allowance,
}

impl<'a> Archive<'a> {
    pub(super) fn open(bytes: &'a [u8]) -> Result<Self> {
        let explain = |error| Error::damaged("zip archive", format_args!("it was cut off or altered ({error})"));
        let zip = ZipArchive::new(Cursor::new(bytes)).map_err(explain)?;
        Ok(Self { zip, allowance: Allowance::for_file(bytes.len()) })
    }

    /// Whether `bytes` are an archive with an entry of this name, at the top or in one folder.
    pub(super) fn holds(bytes: &'a [u8], name: &str) -> bool {
        bytes.starts_with(ZIP) && Self::open(bytes).is_ok_and(|archive| archive.folder_of(name).is_some())
    }

    /// What stands before `name`, in an entry at the top or in one folder: nothing, or that folder and a slash.
    pub(super) fn folder_of(&self, name: &str) -> Option<String> {
        let is_folder = |folder: &&str| folder.find('/').map_or(0, |slash| slash + 1) == folder.len();
        self.zip.file_names().find_map(|entry| entry.strip_suffix(name).filter(is_folder).map(str::to_owned))
    }

    /// The contents of an entry, if there is one of that name.
    pub(super) fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(index) = self.zip.index_for_name(name) else { return Ok(None) };
        let (mut zip, what) = (self.zip.clone(), format_args!("entry `{name}` of the archive"));
        let raw = zip.by_index_raw(index).map_err(|error| Error::damaged(what, error))?;
        // PyTorch can be told to leave out the checksums, and then writes 0.
        let (size, is_unchecked) = (raw.size(), raw.crc32() == 0 && raw.compression() == CompressionMethod::Stored);
        drop(raw);
        self.allowance.spend(what, size)?;

        let mut bytes = room(&[size.try_into().unwrap_or(usize::MAX)])?;
        let entry = if is_unchecked { zip.by_index_raw(index) } else { zip.by_index(index) };
        // Asking for one byte more reaches the end, which is where the checksum is verified.
        let read = entry.map_err(Into::into).and_then(|entry| entry.take(size + 1).read_to_end(&mut bytes));
        if read.map_err(|error| Error::damaged(what, error))? as u64 != size {
            return Err(Error::damaged(what, format_args!("it does not have the {size} bytes that its header gives")));
        }
        Ok(Some(bytes))
    }

    pub(super) fn require(&self, name: &str) -> Result<Vec<u8>> {
        self.read(name)?.ok_or_else(|| Error::missing(format_args!("entry `{name}` of the archive")))
    }
}
