//! The weights in an HDF5 file, in either of Keras's layouts.
//!
//! Keras 3 names a layer's group by its class and its place among those of the class, and numbers the variables:
//! `layers/lstm_1/cell/vars/0`. The legacy layout has a group of the layer's own name, which lists its `weight_names`.

use std::collections::BTreeMap;

use hdf5_pure::{Dataset, File, Group};

use crate::array::count;
use crate::{Array, Error, Result};

pub(super) const SIGNATURE: &[u8] = b"\x89HDF\r\n\x1a\n";

/// Groups may hold each other, so their number is limited: to one for every so many bytes, fewer than any takes.
const BYTES_PER_GROUP: usize = 32;
const LONGEST_PATH: usize = 1024;
/// Deflate shrinks nothing by more than about this much.
const MOST_COMPRESSION: usize = 1032;

pub(super) struct Store {
    /// By path. The root's is empty.
    groups: BTreeMap<String, Group>,
    datasets: BTreeMap<String, Dataset>,
    size: usize,
}

fn damaged(reason: impl ToString) -> Error {
    Error::damaged("HDF5 file", reason)
}

pub(super) fn join(group: &str, name: &str) -> String {
    if group.is_empty() { name.to_owned() } else { format!("{group}/{name}") }
}

impl Store {
    pub(super) fn open(bytes: Vec<u8>) -> Result<Self> {
        let mut store = Self { groups: BTreeMap::new(), datasets: BTreeMap::new(), size: bytes.len() };
        let mut waiting = vec![(String::new(), File::from_bytes(bytes).map_err(damaged)?.root())];
        for _ in 0..store.size / BYTES_PER_GROUP {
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
        Err(damaged("its groups hold each other"))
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
        if count(&shape).is_none_or(|count| count == 0 || count / MOST_COMPRESSION > self.size) {
            return Err(Error::shape(what, "that is not empty, and that the file can hold", &shape));
        }
        let dataset = &self.datasets[path];
        match dataset.dtype().map_err(damaged)? {
            hdf5_pure::DType::F32 | hdf5_pure::DType::F64 => {}
            other => return Err(Error::invalid(what, "floats of 32 or 64 bits", other)),
        }
        Array::from_f32(shape, dataset.read_f32().map_err(|error| damaged(error).within(what))?)
    }

    /// The paths of a layer's weights, in Keras's order. It is number `index` among the layers of its `class`.
    pub(super) fn layer(&self, name: &str, class: &str, index: usize) -> Result<Vec<String>> {
        if self.groups.contains_key("model_weights") {
            let group = join("model_weights", name);
            return Ok(self.texts(&group, "weight_names")?.iter().map(|weight| join(&group, weight)).collect());
        }
        // Early versions number them in steps of two, so only the order counts.
        let stem = snake_case(class);
        let numbered = self.groups.keys().filter_map(|path| {
            let group = path.strip_suffix("/vars")?;
            let own = group.strip_prefix("layers/").or(group.strip_prefix("_layer_checkpoint_dependencies/"))?;
            let number = match own.strip_prefix(&stem)? {
                "" => 0,
                rest => rest.strip_prefix('_')?.parse::<usize>().ok()?,
            };
            Some((number, group))
        });
        let Some(group) = BTreeMap::from_iter(numbered).into_values().nth(index) else { return Ok(Vec::new()) };
        let holders = ["", "/cell", "/forward_layer/cell", "/backward_layer/cell"];
        let holders =
            ["", "/layer"].into_iter().flat_map(|wrapper| holders.map(|holder| format!("{group}{wrapper}{holder}")));
        Ok(holders.flat_map(|holder| self.variables(&holder)).collect())
    }

    /// The paths of the variables of a group in Keras 3's layout.
    pub(super) fn variables(&self, group: &str) -> Vec<String> {
        (0..).map(|index| format!("{group}/vars/{index}")).take_while(|path| self.has(path)).collect()
    }
}

/// `SimpleRNN` as `simple_rnn`. It serves the classes that have weights here.
fn snake_case(class: &str) -> String {
    let mut name = String::new();
    for (before, letter) in " ".chars().chain(class.chars()).zip(class.chars()) {
        name.extend((before.is_lowercase() && letter.is_uppercase()).then_some('_'));
        name.push(letter.to_ascii_lowercase());
    }
    name
}
