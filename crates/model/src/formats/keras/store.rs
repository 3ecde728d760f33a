//! The weights in an HDF5 file, in either of Keras's layouts.
//!
//! Keras 3 names a layer's group by its class and its place among those of the class, and numbers the variables:
//! `layers/lstm_1/cell/vars/0`. The legacy layout has a group of the layer's own name, which lists its `weight_names`.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use hdf5_pure::DatatypeByteOrder::LittleEndian;
use hdf5_pure::{Dataset, Datatype, File, Group};

use super::topology::Topology;
use crate::array::count;
use crate::encoding::{Encoding, narrow};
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
    /// The paths of the tensors that have been read.
    read: RefCell<BTreeSet<String>>,
}

/// The weights of a layer or of a model.
#[derive(Clone)]
pub(super) struct Weights {
    /// Those of a layer's tensors, in Keras's order.
    pub(super) paths: Vec<String>,
    inner: NestedWeights,
}

/// Where the weights of the layers within are.
#[derive(Clone)]
enum NestedWeights {
    /// Under this group, in Keras 3's layout.
    Group(String),
    /// At these paths, by the name of each layer.
    Listed(BTreeMap<String, Vec<String>>),
    /// Among its own paths, which have the names of their layers in them.
    Named,
}

impl Weights {
    /// Those of a model of one layer.
    pub(super) fn of_one_layer(name: &str, paths: Vec<String>) -> Self {
        Self { paths: Vec::new(), inner: NestedWeights::Listed([(name.to_owned(), paths)].into()) }
    }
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

    /// Where the layers of the whole model are.
    pub(super) fn root(&self, model: &Topology) -> Result<Weights> {
        let top = if self.groups.contains_key("model_weights") { "model_weights" } else { "" };
        let stored = self.texts(top, "layer_names")?;
        if top.is_empty() && stored.is_empty() {
            return Ok(Weights { paths: Vec::new(), inner: NestedWeights::Group(String::new()) });
        }
        // A model that is built twice numbers its layers anew. Keras then goes by their order, in which only an input
        // layer may be missing.
        let names = Vec::from_iter(model.layers.iter().map(|layer| layer.name));
        let is_renamed =
            stored.iter().any(|name| !names.contains(&name.as_str())) && names.len().abs_diff(stored.len()) < 2;
        let groups = if is_renamed { Vec::from_iter(stored.iter().map(String::as_str)) } else { names.clone() };
        let listed = |(name, group): (&&str, &&str)| {
            let group = join(top, group);
            let paths = self.texts(&group, "weight_names")?.iter().map(|weight| join(&group, weight)).collect();
            Ok(((*name).to_owned(), in_order(paths)))
        };
        let layers = names.iter().rev().zip(groups.iter().rev()).map(listed).collect::<Result<_>>()?;
        Ok(Weights { paths: Vec::new(), inner: NestedWeights::Listed(layers) })
    }

    /// Those of a layer of `model`. It is number `index` among that model's layers of its `class`.
    pub(super) fn layer(&self, model: &Weights, name: &str, class: &str, index: usize) -> Weights {
        let named = |paths| Weights { paths, inner: NestedWeights::Named };
        let outer = match &model.inner {
            NestedWeights::Group(outer) => outer,
            NestedWeights::Listed(layers) => return named(layers.get(name).cloned().unwrap_or_default()),
            NestedWeights::Named => {
                // The path begins with the group of the outermost layer.
                let is_own = |path: &&String| {
                    path.trim_start_matches("model_weights/").split('/').skip(1).any(|part| part == name)
                };
                return named(in_order(model.paths.iter().filter(is_own).cloned().collect()));
            }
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
        self.group(BTreeMap::from_iter(numbered).into_values().nth(index).unwrap_or(&stems[0]))
    }

    /// Those of the layer that `TimeDistributed` wraps.
    pub(super) fn wrapped(&self, wrapper: &Weights) -> Weights {
        if let NestedWeights::Group(group) = &wrapper.inner {
            self.group(&join(group, "layer"))
        } else {
            wrapper.clone()
        }
    }

    fn group(&self, group: &str) -> Weights {
        let holders = ["", "/cell", "/forward_layer/cell", "/backward_layer/cell"];
        let paths = holders.iter().flat_map(|holder| self.variables(&format!("{group}{holder}"))).collect();
        Weights { paths, inner: NestedWeights::Group(group.to_owned()) }
    }

    /// The paths of the variables of a group in Keras 3's layout.
    pub(super) fn variables(&self, group: &str) -> Vec<String> {
        (0..).map(|index| format!("{group}/vars/{index}")).take_while(|path| self.has(path)).collect()
    }
}

/// A layer's tensors in the order in which it makes them. The legacy layout lists the frozen ones last, so only their
/// names tell which is which.
fn in_order(mut paths: Vec<String>) -> Vec<String> {
    // The names of two directions part at the layer of each. That of the forward one always has its prefix.
    let differs =
        |depth: &usize| paths.iter().any(|path| path.split('/').nth(*depth) != paths[0].split('/').nth(*depth));
    let fork = (0..paths.first().map_or(0, |path| path.split('/').count())).find(differs).unwrap_or(0);
    // Tensors of one group stay together, in the order in which the groups first appear.
    let mut groups = BTreeMap::new();
    for (place, path) in paths.iter().enumerate() {
        groups.entry(path.rsplit_once('/').unwrap_or_default().0.to_owned()).or_insert(place);
    }
    paths.sort_by_cached_key(|path| {
        let (group, leaf) = path.rsplit_once('/').unwrap_or_default();
        let is_forward = path.split('/').nth(fork).is_some_and(|layer| layer.starts_with("forward_"));
        (
            !is_forward,
            groups[group],
            ["kernel", "recurrent_kernel", "bias"].iter().position(|role| leaf.starts_with(role)),
        )
    });
    paths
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
