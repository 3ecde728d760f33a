//! The tensors and the attributes of an HDF5 file.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use hdf5_pure::DatatypeByteOrder::LittleEndian;
use hdf5_pure::{Dataset, Datatype, File, Group};

use crate::array::count;
use crate::encoding::{Encoding, narrow};
use crate::limits::Allowance;
use crate::{Array, Error, Result};

pub(super) const SIGNATURE: &[u8] = b"\x89HDF\r\n\x1a\n";

/// Groups may hold each other, so their number is limited: to one for every so many bytes, fewer than any takes.
const BYTES_PER_GROUP: usize = 32;
const LONGEST_PATH: usize = 1024;

pub(crate) struct Store {
    /// By path. The root's is empty.
    groups: BTreeMap<String, Group>,
    datasets: BTreeMap<String, Dataset>,
    allowance: Allowance,
    /// The paths of the tensors that have been read.
    read: RefCell<BTreeSet<String>>,
}

fn damaged(reason: impl ToString) -> Error {
    Error::damaged("HDF5 file", reason)
}

pub(super) fn join(group: &str, name: &str) -> String {
    if group.is_empty() { name.to_owned() } else { format!("{group}/{name}") }
}

impl Store {
    pub(super) fn open(bytes: Vec<u8>, allowance: Allowance) -> Result<Self> {
        let (groups, datasets, read) = Default::default();
        let (mut store, size) = (Self { groups, datasets, allowance, read }, bytes.len());
        let mut waiting = vec![(String::new(), File::from_bytes(bytes).map_err(damaged)?.root())];
        for _ in 0..size / BYTES_PER_GROUP {
            let Some((path, group)) = waiting.pop().filter(|(path, _)| path.len() < LONGEST_PATH) else { break };
            // On Windows, some versions join names with backslashes.
            let inner = |name: &str| join(&path, &name.replace('\\', "/"));
            for name in group.datasets().map_err(damaged)? {
                store.datasets.insert(inner(&name), group.dataset(&name).map_err(damaged)?);
            }
            for name in group.groups().map_err(damaged)?.iter().filter(|name| !name.starts_with("optimizer")) {
                waiting.push((inner(name), group.group(name).map_err(damaged)?));
            }
            store.groups.insert(path, group);
            if waiting.is_empty() {
                return Ok(store);
            }
        }
        Err(damaged(format_args!("its groups hold each other, or one has a path of {LONGEST_PATH} bytes or more")))
    }

    /// The strings of an attribute. There are none if it or the group is absent.
    pub(super) fn texts(&self, group: &str, attribute: &str) -> Result<Vec<String>> {
        let attributes = self.groups.get(group).map(Group::attrs).transpose().map_err(damaged)?.unwrap_or_default();
        Ok(attributes.get(attribute).and_then(|value| value.as_strings()).unwrap_or_default().to_vec())
    }

    pub(super) fn text(&self, group: &str, attribute: &str) -> Result<Option<String>> {
        Ok(self.texts(group, attribute)?.pop())
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &str> {
        self.datasets.keys().map(String::as_str)
    }

    pub(super) fn has(&self, path: &str) -> bool {
        self.datasets.contains_key(path)
    }

    pub(super) fn shape(&self, path: &str) -> Result<Vec<usize>> {
        let dataset = self.datasets.get(path).ok_or_else(|| Error::missing(format_args!("tensor `{path}`")))?;
        Ok(dataset.shape().map_err(damaged)?.into_iter().map(|size| size.try_into().unwrap_or(usize::MAX)).collect())
    }

    pub(super) fn read(&self, path: &str) -> Result<Array> {
        let (shape, what) = (self.shape(path)?, format_args!("tensor `{path}`"));
        let count = count(&shape).unwrap_or(usize::MAX);
        if count == 0 {
            return Err(Error::shape(what, "that is not empty", &shape));
        }
        // It may be compressed, or have no stored values at all.
        self.allowance.spend_on::<f64>(what, count)?;
        self.read.borrow_mut().insert(path.to_owned());
        let (dataset, failed) = (&self.datasets[path], |error| damaged(error).within(what));
        let is_bf16 =
            || dataset.attrs().is_ok_and(|all| all.get("dtype").and_then(|name| name.as_str()) == Some("bfloat16"));
        let encoding = match dataset.datatype().map_err(damaged)? {
            Datatype::FloatingPoint { size: 4, byte_order: LittleEndian, .. } => Encoding::F32,
            Datatype::FloatingPoint { size: 8, byte_order: LittleEndian, .. } => Encoding::F64,
            // The library's conversion is slower, and is left to the rare file of another byte order.
            Datatype::FloatingPoint { size: 4 | 8, .. } => {
                let values = dataset.read_f64().map_err(failed)?.into_iter().map(|value| narrow(what, value));
                return Array::from_f32(shape, values.collect::<Result<_>>()?);
            }
            // HDF5 has no such type, so Keras stores the bytes and names it in an attribute.
            _ if is_bf16() => Encoding::Bf16,
            Datatype::FloatingPoint { size: 2, byte_order: LittleEndian, .. } => Encoding::F16,
            _ => return Err(Error::invalid(what, "floats of 16, 32 or 64 bits", dataset.dtype().map_err(damaged)?)),
        };
        encoding.decode(what, &shape, &dataset.read_raw().map_err(failed)?)
    }

    /// The paths of the weights that have not been read. Metrics and the seeds of dropout are not weights.
    pub(super) fn unread(&self) -> Vec<String> {
        let is_weight = |path: &str| {
            let is_integer = matches!(self.datasets[path].datatype(), Ok(Datatype::FixedPoint { size: 4 | 8, .. }));
            !is_integer && !path.split('/').next().is_some_and(|first| first.contains("metric"))
        };
        self.paths().filter(|&path| !self.read.borrow().contains(path) && is_weight(path)).map(str::to_owned).collect()
    }

    /// The groups of its layers, which even those without weights have.
    pub(super) fn layer_groups(&self) -> Result<Vec<String>> {
        let holds_layers =
            |group: &str| matches!(group.rsplit('/').next(), Some("layers" | "_layer_checkpoint_dependencies"));
        let groups =
            self.groups.keys().filter(|path| path.rsplit_once('/').is_some_and(|(outer, _)| holds_layers(outer)));
        Ok(groups.cloned().chain(self.texts("", "layer_names")?).collect())
    }

    /// `what` is the thing that should have used every weight.
    pub(super) fn expect_all_read(&self, what: &str) -> Result<()> {
        let names = self.unread();
        if names.is_empty() { Ok(()) } else { Err(Error::Unused { what: what.to_owned(), names }) }
    }

    pub(super) fn has_group(&self, path: &str) -> bool {
        self.groups.contains_key(path)
    }

    /// The groups whose paths begin so.
    pub(super) fn groups_from<'a>(&'a self, start: &'a str) -> impl Iterator<Item = &'a str> {
        self.groups
            .range(start.to_owned()..)
            .map(|(path, _)| path.as_str())
            .take_while(move |path| path.starts_with(start))
    }

    /// The paths of the variables of a group in Keras 3's layout.
    pub(super) fn variables(&self, group: &str) -> Vec<String> {
        (0..).map(|index| format!("{group}/vars/{index}")).take_while(|path| self.has(path)).collect()
    }
}
