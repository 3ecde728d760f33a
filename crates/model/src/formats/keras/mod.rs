//! Keras's files: a `.keras` archive, a legacy `.h5` model, and weights alone in either layout.

mod bare;
mod builder;
mod cell;
mod layers;
mod model;
mod recurrent;
mod store;
mod topology;
mod version;

use serde_json::Value;

use self::store::Store;
use self::topology::Topology;
use self::version::Version;
use super::archive::Archive;
use super::{Format, Loaded};
use crate::json::{self, Field};
use crate::limits::Allowance;
use crate::network::graph::{GraphNetwork, default_target};
use crate::network::stack::Stack;
use crate::{Error, LoadOptions, Result};

pub(super) const ZIP: Format<[u8]> =
    Format { name: "keras", recognises: |bytes| Archive::holds(bytes, WEIGHTS), load: load_zip };
pub(super) const HDF5: Format<[u8]> =
    Format { name: "keras-h5", recognises: |bytes| bytes.starts_with(store::SIGNATURE), load: load_hdf5 };

const WEIGHTS: &str = "model.weights.h5";

fn load_zip(bytes: &[u8], options: &LoadOptions) -> Result<Loaded> {
    let (archive, allowance) = (Archive::open(bytes)?, Allowance::for_file(bytes.len()));
    let folder = archive.folder_of(WEIGHTS).unwrap_or_default();
    let [metadata, config] = ["metadata.json", "config.json"]
        .map(|name| parse(name, &archive.require(&format!("{folder}{name}"))?, &allowance));
    let store = Store::open(archive.require(&format!("{folder}{WEIGHTS}"))?, allowance)?;
    load(&config?, Field::root(&metadata?).require("keras_version")?.text()?, &store, bytes.len(), options)
}

fn load_hdf5(bytes: &[u8], options: &LoadOptions) -> Result<Loaded> {
    let store = Store::open(bytes.to_vec(), Allowance::for_file(bytes.len()))?;
    let Some(config) = store.text("", "model_config")? else { return bare::load(&store, options) };
    let version = store.text("", "keras_version")?.ok_or_else(|| Error::missing("the attribute `keras_version`"))?;
    load(
        &parse("model_config", config.as_bytes(), &Allowance::for_file(bytes.len()))?,
        &version,
        &store,
        bytes.len(),
        options,
    )
}

fn parse(name: &str, bytes: &[u8], allowance: &Allowance) -> Result<Value> {
    let document =
        json::parse(bytes, allowance).unwrap_or_else(|| Err(Error::damaged("Keras file", "expected a JSON object")));
    document.map_err(|error| error.within(format_args!("`{name}`")))
}

fn load(config: &Value, version: &str, store: &Store, file_size: usize, options: &LoadOptions) -> Result<Loaded> {
    let root = Field::root(config);
    let topology = match Topology::read(root.require("class_name")?.text()?, root.require("config")?) {
        // A subclass of `Model` is code, which leaves only its weights.
        Err(Error::Unsupported { .. }) => return bare::load(store, options),
        topology => topology?,
    };
    options.refuse_relu("a whole Keras model")?;
    let (mut graph, mut warnings) = model::translate(&topology, store, Version::parse(version)?)?;
    warnings.extend(graph.prepare(default_target()?, Allowance::for_file(file_size))?);
    let network = GraphNetwork::new(graph, None)?;
    Ok(match &options.prefix {
        Some(name) => Loaded::stack(name, Stack::batch_first(network.recurrent_layer(name)?), Vec::new()),
        None => Loaded::new(network, warnings),
    })
}
