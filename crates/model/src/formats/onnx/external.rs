//! Tensors whose values are in a file beside the model.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use super::proto::StringStringEntryProto;
use crate::array::zeros;
use crate::formats::lookalike::refuse_stand_in;
use crate::limits::{Allowance, MAX_FILE, check_size};
use crate::{Error, Result};

/// The files beside a model.
pub(super) struct External {
    /// The path of the model's own file.
    model: Option<PathBuf>,
    pub(super) opened: HashSet<PathBuf>,
    /// That of all the files so far. Any number of tensors may name the same bytes.
    pub(super) allowance: Allowance,
}

impl External {
    pub(super) fn new(model: Option<&Path>, size: usize) -> Self {
        Self { model: model.map(Path::to_owned), opened: HashSet::new(), allowance: Allowance::for_file(size) }
    }

    /// The bytes that a tensor's `external_data` names.
    pub(super) fn read(&mut self, entries: &[StringStringEntryProto]) -> Result<Vec<u8>> {
        let entry = |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
        let number = |key| {
            let wrong = |text| Error::invalid(format_args!("its {key}"), "a number", text);
            entry(key).map(|text| text.parse::<u64>().map_err(|_| wrong(text))).transpose()
        };
        let location = entry("location").ok_or_else(|| Error::missing("the location of its external data"))?;
        let no_path = || Error::unsupported("external data in a model given as bytes", "open it by its path");
        let (path, what) =
            (resolve(self.model.as_ref().ok_or_else(no_path)?, location)?, format_args!("data file `{location}`"));
        let failed = |error: io::Error| Error::Io { path: path.clone(), error };

        let mut file = File::open(&path).map_err(failed)?;
        let (size, offset) = (file.metadata().map_err(failed)?.len(), number("offset")?.unwrap_or(0));
        if self.opened.insert(path.clone()) {
            check_size(what, size, MAX_FILE)?;
            let mut start = Vec::new();
            (&file).take(1024).read_to_end(&mut start).map_err(failed)?;
            refuse_stand_in(&start).map_err(|error| error.within(what))?;
            self.allowance.add_file(size);
        }
        let len = number("length")?.unwrap_or(size.saturating_sub(offset));
        if offset.saturating_add(len) > size {
            return Err(Error::damaged(
                what,
                format_args!("it has {size} bytes, but the tensor takes {len} from byte {offset} on"),
            ));
        }
        self.allowance.spend(what, len)?;
        let mut bytes = zeros(&[len.try_into().unwrap_or(usize::MAX)])?;
        file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut bytes)).map_err(failed)?;
        Ok(bytes)
    }
}

/// A model must not make its user's other files part of its results, so links are followed before the check.
fn resolve(model: &Path, location: &str) -> Result<PathBuf> {
    let refuse =
        || Error::invalid("its external data", "a file inside the model's folder", format_args!("`{location}`"));
    if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(refuse());
    }
    let real = |path: PathBuf| path.canonicalize().map_err(|error| Error::Io { path, error });
    let folder =
        |file: &Path| file.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new(".")).to_owned();
    let path = real(folder(model).join(location))?;
    // Download caches keep a folder of links to a folder of contents. Either is the model's.
    let folders = [real(folder(model))?, folder(&real(model.to_owned())?)];
    if path.is_file() && folders.iter().any(|folder| path.starts_with(folder)) { Ok(path) } else { Err(refuse()) }
}
