//! Finding the architecture of a file of weights: JSON beside it, as `to_json` writes it.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::error::quoted_list;
use crate::formats::json::Field;
use crate::limits::Allowance;
use crate::options::Question;
use crate::{Result, file};

/// Words in a file's name that say what it holds, and not which model it belongs to.
const GENERIC: [&str; 8] = ["arch", "architecture", "config", "model", "structure", "topology", "weight", "weights"];

pub(crate) fn is_architecture(document: &Value) -> bool {
    let root = Field::root(document);
    root.get("class_name").is_some() && root.get("config").is_some()
}

/// Its path and contents. `lstm.weights.h5` goes with `lstm.json` or `lstm_config.json`. One that names no model, such
/// as `model.json`, also goes with the only weights in its folder.
pub(super) fn beside(weights: &Path) -> Result<Option<(PathBuf, Value)>> {
    let folder = weights.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let files = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()));
    let having = |extensions: &'static [&str]| {
        let is_one = |found: &std::ffi::OsStr| extensions.iter().any(|extension| found.eq_ignore_ascii_case(extension));
        files.iter().filter(move |path| path.extension().is_some_and(is_one) && path.is_file())
    };
    let is_alone = having(&["h5", "hdf5"]).all(|other| other.file_name() == weights.file_name());

    for name in [model_name(weights)].into_iter().chain(is_alone.then(Vec::new)) {
        let mut found = Vec::new();
        for path in having(&["json"]).filter(|path| model_name(path) == name) {
            let bytes = file::read(path)?;
            let document = super::literal::parse(&bytes, &Allowance::for_file(bytes.len())).transpose();
            let document = document.map_err(|error| error.within(format_args!("`{}`", path.display())))?;
            found.extend(document.filter(is_architecture).map(|document| (path.clone(), document)));
        }
        if found.iter().any(|(_, document)| *document != found[0].1) {
            let names = quoted_list(found.iter().map(|(path, _)| path.to_string_lossy()));
            let text =
                format_args!("several architectures lie beside it ({names}); give one as the `architecture` option");
            Question::ask(&[Question::new("architecture", text)])?;
        }
        if let Some(only) = found.pop() {
            return Ok(Some(only));
        }
    }
    Ok(None)
}

fn model_name(path: &Path) -> Vec<String> {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    stem.split(['.', '_', '-', ' ']).filter(|word| !GENERIC.contains(word)).map(str::to_owned).collect()
}
