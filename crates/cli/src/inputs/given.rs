//! One argument of `--input`, and the inputs that its arrays are for.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use recurra_data::source::Buffered;
use recurra_data::{Contents, DataPath, Format, table};
use recurra_model::{Array, Model, Port};

use super::Opened;
use crate::terminal;

/// One `FILE` or `NAME=FILE`.
#[derive(Clone)]
pub struct InputArgument {
    name: Option<String>,
    file: DataPath,
}

impl InputArgument {
    pub fn parse(argument: PathBuf) -> Result<Self> {
        // A file such as `gain=5.wav` is taken for what it is.
        Ok(match argument.to_str().and_then(|text| text.split_once('=')).filter(|_| !argument.exists()) {
            Some((name, path)) => Self { name: Some(name.to_owned()), file: DataPath::input(path.into())? },
            None => Self { name: None, file: DataPath::input(argument)? },
        })
    }

    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub fn is_npz(&self) -> bool {
        self.name.is_none() && self.file.format() == Format::Npz
    }

    pub fn path(&self) -> Option<PathBuf> {
        self.file.path().map(Path::to_owned)
    }

    /// The file's arrays. A lone one is not for any of the inputs that are `named`. A table uses up the `columns`.
    pub fn open<'m>(
        &self,
        model: &'m Model,
        table: &mut table::Options,
        knobs: usize,
        named: &[&str],
    ) -> Result<Vec<Opened<'m>>> {
        let file = &self.file;
        let port = match &self.name {
            Some(name) => {
                Ok(find_port(model, name).with_context(|| format!("{name}={file} is neither a file nor NAME=FILE"))?)
            }
            None => only_required_port(model, named).with_context(|| file.to_string()),
        };
        let sequence = model.sequence().filter(|main| port.as_ref().is_ok_and(|port| port.name() == main.input_name()));
        table.features = sequence.and_then(|main| main.input_size()?.checked_sub(knobs));

        let loaded = |port, array: Array| Opened::new(port, Buffered::from(array).boxed(), file);
        match (file.open(table, |warning| terminal::warn(warning))?, &self.name) {
            (Contents::Single { source, format, labels }, _) => {
                table.columns.retain(|_| format != Format::Table);
                Ok(vec![Opened { labels, ..Opened::new(port?, source, file) }])
            }
            (Contents::Named(arrays), None) => {
                let port = |name: &str| find_port(model, name).with_context(|| file.to_string());
                arrays.into_iter().map(|(name, array)| Ok(loaded(port(&name)?, array))).collect()
            }
            (Contents::Named(arrays), Some(name)) => match <[_; 1]>::try_from(arrays) {
                Ok([(_, array)]) => Ok(vec![loaded(port?, array)]),
                Err(arrays) => bail!("{file}: expected one array for input `{name}`, found {}", arrays.len()),
            },
        }
    }
}

pub fn find_port<'m>(model: &'m Model, name: &str) -> Result<&'m Port> {
    let port = model.inputs().iter().find(|port| port.name() == name);
    port.with_context(|| format!("expected the name of an input ({}), found `{name}`", names(model.inputs())))
}

fn only_required_port<'m>(model: &'m Model, named: &[&str]) -> Result<&'m Port> {
    let mut ports: Vec<_> = model.inputs().iter().filter(|port| port.is_required()).collect();
    if ports.len() > 1 {
        ports.retain(|port| !named.contains(&port.name()));
    }
    match ports[..] {
        [port] => Ok(port),
        _ => bail!("cannot tell which input it is for ({}); pass NAME=FILE or an .npz", names(model.inputs())),
    }
}

fn names(ports: &[Port]) -> String {
    ports.iter().map(|port| format!("`{}`", port.name())).collect::<Vec<_>>().join(", ")
}
