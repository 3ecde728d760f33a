//! Keras's files: a `.keras` archive, a legacy `.h5` model, and weights alone in either layout.
//!
//! [`topology`] reads how the layers are connected and [`weights`] finds their weights. [`model`] then takes each
//! [`call`] in turn to [`layers`], [`recurrent`] or [`operations`], which compute on [`value`]s and so add nodes.

mod architecture;
mod bare;
mod call;
mod counts;
mod layers;
mod literal;
mod model;
mod operations;
mod order;
mod recurrent;
mod store;
mod topology;
mod value;
mod version;
mod weights;

use serde_json::Value;

pub(super) use self::architecture::is_architecture;
use self::store::Store;
use self::topology::Topology;
use self::version::Dialect;
use self::weights::Weights;
use super::archive::Archive;
use super::{FormatReader, Loaded};
use crate::formats::json::Field;
use crate::limits::Allowance;
use crate::{Error, LoadOptions, Result};

pub(super) const ZIP: FormatReader<[u8]> =
    FormatReader { name: "keras", recognises: |bytes| Archive::holds(bytes, WEIGHTS), load: load_zip };
pub(super) const HDF5: FormatReader<[u8]> =
    FormatReader { name: "keras-h5", recognises: |bytes| bytes.starts_with(store::SIGNATURE), load: load_hdf5 };

const WEIGHTS: &str = "model.weights.h5";

fn load_zip(bytes: &[u8], options: &LoadOptions) -> Result<Loaded> {
    let (archive, allowance) = (Archive::open(bytes)?, Allowance::for_file(bytes.len()));
    let folder = archive.folder_of(WEIGHTS).unwrap_or_default();
    let [metadata, config] = ["metadata.json", "config.json"]
        .map(|name| parse(name, &archive.require(&format!("{folder}{name}"))?, &allowance));
    let store = Store::open(archive.require(&format!("{folder}{WEIGHTS}"))?, allowance)?;
    let (metadata, config) = (metadata?, config?);
    Field::root(&metadata).require("keras_version")?;
    let file = File { dialect: dialect(&metadata, &store, options)?, store, size: bytes.len() };
    file.load(Some(&config), Origin::Within, options)
}

fn load_hdf5(bytes: &[u8], options: &LoadOptions) -> Result<Loaded> {
    let allowance = |json: usize| Allowance::for_file(bytes.len() + json);
    let store = Store::open(bytes.to_vec(), allowance(0))?;
    let (mut files, mut origin) = (Vec::new(), Origin::Apart);
    let config = match (store.text("", "model_config")?, &options.architecture, &options.path) {
        (Some(config), ..) => {
            store.text("", "keras_version")?.ok_or_else(|| Error::missing("the attribute `keras_version`"))?;
            origin = Origin::Within;
            Some(parse("model_config", config.as_bytes(), &allowance(0))?)
        }
        (None, Some(json), _) => Some(parse("architecture", json, &allowance(json.len()))?),
        (None, None, Some(path)) if options.keras_options.is_none() => {
            architecture::beside(path)?.map(|(path, json)| {
                files.push(path);
                json
            })
        }
        _ => None,
    };
    let dialect = dialect(config.as_ref().unwrap_or(&Value::Null), &store, options)?;
    let loaded = File { store, dialect, size: bytes.len() }.load(config.as_ref(), origin, options);
    let named = |error| {
        files.iter().fold(error, |error, path| Error::Node {
            node: format!("with the architecture in `{}`", path.display()),
            error: Box::new(error),
        })
    };
    Ok(Loaded { files: files.clone(), ..loaded.map_err(named)? })
}

fn parse(name: &str, bytes: &[u8], allowance: &Allowance) -> Result<Value> {
    let document =
        literal::parse(bytes, allowance).unwrap_or_else(|| Err(Error::damaged("Keras file", "expected a JSON object")));
    document.map_err(|error| error.within(format_args!("`{name}`")))
}

/// The version and the back end are members of some `json`, or attributes of the weights, or not recorded.
fn dialect(json: &Value, store: &Store, options: &LoadOptions) -> Result<Dialect> {
    let [version, backend] = ["keras_version", "backend"].map(|key| match Field::root(json).get(key) {
        Some(field) => Ok(Some(field.text()?.to_owned())),
        None => store.text("", key),
    });
    let stated = [options.keras_version.as_deref(), options.keras_backend.as_deref()];
    Dialect::new([version?.as_deref(), backend?.as_deref()], stated)
}

/// Where a model's configuration came from.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Within,
    /// From another file than its weights, and so perhaps from another model.
    Apart,
}

struct File {
    store: Store,
    dialect: Dialect,
    size: usize,
}

impl File {
    fn load(&self, config: Option<&Value>, origin: Origin, options: &LoadOptions) -> Result<Loaded> {
        let allowed = ["prefix", "keras_backend", "keras_version"];
        let topology = match config.map(topology) {
            // A subclass of `Model` is code, which leaves only its weights.
            None | Some(Err(Error::Unsupported { .. })) => {
                options.allow_only(&[&allowed[..], &["keras_options"]].concat(), "a Keras file of weights alone")?;
                return bare::load(self, options, config.is_some());
            }
            Some(topology) => topology?,
        };
        let architecture = if origin == Origin::Apart { &["architecture"][..] } else { &[] };
        options.allow_only(&[&allowed, architecture].concat(), "a whole Keras model")?;

        let loaded = self.translate(&topology, &Weights::of_model(&self.store, &topology)?)?;
        if origin == Origin::Apart && loaded.unsupported().is_empty() {
            self.store.expect_all_read("the architecture")?;
        }
        options.prefix.as_deref().map_or_else(|| Ok(loaded.clone()), |name| layer_alone(&loaded, name))
    }

    fn translate(&self, topology: &Topology, weights: &Weights) -> Result<Loaded> {
        model::translate(topology, &self.store, weights, self.dialect, Allowance::for_file(self.size))
    }
}

fn topology(config: &Value) -> Result<Topology<'_>> {
    let root = Field::root(config);
    Topology::read(root.require("class_name")?.text()?, root.require("config")?)
}

/// One recurrent layer of a whole model, with the ports of a stack.
fn layer_alone(whole: &Loaded, name: &str) -> Result<Loaded> {
    Ok(Loaded::stack(name, whole.network.recurrent_layer(name)?, true))
}
