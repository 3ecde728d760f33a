//! The weights in an HDF5 file, in either of Keras's layouts.
//!
//! Keras 3 names a layer's group by its class and its place among those of the class, and numbers the variables:
//! `layers/lstm_1/cell/vars/0`. The legacy layout has a group of the layer's own name, which lists its `weight_names`.

use std::collections::BTreeMap;

use hdf5_pure::{Dataset, File, Group};

use crate::array::count;
use crate::limits::Allowance;
use crate::{Array, Error, Result};

pub(super) const SIGNATURE: &[u8] = b"\x89HDF\r\n\x1a\n";

/// Groups may hold each other, so their number is limited: to one for every so many bytes, fewer than any takes.
const BYTES_PER_GROUP: usize = 32;
const LONGEST_PATH: usize = 1024;

pub(super) struct Store {
    /// By path. The root's is empty.
    groups: BTreeMap<String, Group>,
    datasets: BTreeMap<String, Dataset>,
    allowance: Allowance,
}

/// The weights of a layer or of a model.
#[derive(Clone)]
pub(super) struct Weights {
    /// Those of a layer's tensors, in Keras's order.
    pub(super) paths: Vec<String>,
    /// Its group, in Keras 3's layout.
    group: Option<String>,
}

fn damaged(reason: impl ToString) -> Error {
    Error::damaged("HDF5 file", reason)
}

pub(super) fn join(group: &str, name: &str) -> String {
    if group.is_empty() { name.to_owned() } else { format!("{group}/{name}") }
}

impl Store {
    pub(super) fn open(bytes: Vec<u8>, allowance: Allowance) -> Result<Self> {
        let (mut store, size) = (Self { groups: BTreeMap::new(), datasets: BTreeMap::new(), allowance }, bytes.len());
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
        let dataset = &self.datasets[path];
        match dataset.dtype().map_err(damaged)? {
            hdf5_pure::DType::F32 | hdf5_pure::DType::F64 => {}
            other => return Err(Error::invalid(what, "floats of 32 or 64 bits", other)),
        }
        Array::from_f32(shape, dataset.read_f32().map_err(|error| damaged(error).within(what))?)
    }

    /// Where the layers of the whole model are.
    pub(super) fn root(&self) -> Weights {
        Weights { paths: Vec::new(), group: (!self.groups.contains_key("model_weights")).then(String::new) }
    }

    /// Those of a layer of `model`. It is number `index` among that model's layers of its `class`.
    pub(super) fn layer(&self, model: &Weights, name: &str, class: &str, index: usize) -> Result<Weights> {
        let Some(outer) = &model.group else {
            let group = join("model_weights", name);
            // A model within a model lists its frozen weights last, so only their names tell whose they are.
            let is_own = |path: &&String| path.split('/').skip(2).any(|part| part == name);
            let paths = match model.paths.is_empty() {
                true => self.texts(&group, "weight_names")?.iter().map(|weight| join(&group, weight)).collect(),
                false => model.paths.iter().filter(is_own).cloned().collect(),
            };
            return Ok(Weights { paths, group: None });
        };
        // Early versions number them in steps of two, so only the order counts.
        let stems =
            ["layers", "_layer_checkpoint_dependencies"].map(|list| join(&join(outer, list), &snake_case(class)));
        let numbered = self.groups.keys().filter_map(|path| {
            let group = path.strip_suffix("/vars")?;
            let number = match stems.iter().find_map(|stem| group.strip_prefix(stem))? {
                "" => 0,
                rest => rest.strip_prefix('_')?.parse::<usize>().ok()?,
            };
            Some((number, group))
        });
        Ok(self.group(BTreeMap::from_iter(numbered).into_values().nth(index).unwrap_or(&stems[0])))
    }

    /// Those of the layer that `TimeDistributed` wraps.
    pub(super) fn wrapped(&self, wrapper: &Weights) -> Weights {
        wrapper.group.as_ref().map_or_else(|| wrapper.clone(), |group| self.group(&join(group, "layer")))
    }

    fn group(&self, group: &str) -> Weights {
        let holders = ["", "/cell", "/forward_layer/cell", "/backward_layer/cell"];
        let paths = holders.iter().flat_map(|holder| self.variables(&format!("{group}{holder}"))).collect();
        Weights { paths, group: Some(group.to_owned()) }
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
