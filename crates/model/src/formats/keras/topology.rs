//! How a model's layers are connected, from the configuration of a `Sequential` or a functional model.

use super::literal::{LayerOutput, bare, class, items, source, sources};
use crate::formats::json::Field;
use crate::{Error, Result};

#[derive(Clone)]
pub(crate) struct LayerConfig<'a> {
    pub(crate) name: &'a str,
    pub(crate) class: &'a str,
    pub(crate) is_custom: bool,
    /// Whether it is one of `keras.ops`, some of which have the names of layers.
    pub(crate) is_operation: bool,
    /// A layer that several models share has the same number in each.
    pub(crate) identity: Option<u64>,
    pub(crate) config: Field<'a>,
    pub(crate) calls: Vec<LayerCall<'a>>,
}

/// The arguments of a call, as the file has them.
#[derive(Clone, Default)]
pub(crate) struct LayerCall<'a> {
    /// The tensor that a `Sequential` hands to the layer.
    pub(crate) previous: Option<LayerOutput<'a>>,
    pub(crate) positional: Vec<Field<'a>>,
    pub(crate) keywords: Option<Field<'a>>,
}

impl<'a> LayerCall<'a> {
    /// Keras 3 writes `{"args": [..], "kwargs": {..}}`. Keras 2 writes the first argument, with the others as keywords
    /// at the end of each of its tensors.
    fn read(node: &Field<'a>) -> Result<Self> {
        fn keywords<'a>(field: &Field<'a>) -> Option<Field<'a>> {
            let first = || field.item(0).or_else(|| Some(field.members().ok()?.next()?.1));
            match field.item(0) {
                Some(name) if name.text().is_ok() => field.item(3),
                _ => keywords(&items(field).and_then(|items| items.into_iter().next()).or_else(first)?),
            }
        }
        Ok(match node.get("args") {
            Some(all) => Self { positional: bare(&all).items()?, keywords: node.get("kwargs"), previous: None },
            None => Self { positional: vec![node.clone()], keywords: keywords(node), previous: None },
        })
    }

    pub(crate) fn keyword(&self, name: &str) -> Option<Field<'a>> {
        self.keywords.as_ref()?.get(name)
    }

    /// A layer's input, and then any initial states.
    pub(crate) fn inputs(&self) -> Vec<LayerOutput<'a>> {
        let named =
            ["inputs", "sequences", "initial_state", "states"].into_iter().filter_map(|name| self.keyword(name));
        let given = self.positional.iter().cloned().chain(named).flat_map(|field| sources(&field));
        self.previous.into_iter().chain(given).collect()
    }

    /// Every tensor that it is given.
    pub(crate) fn tensors(&self) -> Vec<LayerOutput<'a>> {
        self.previous.into_iter().chain(self.positional.iter().chain(&self.keywords).flat_map(sources)).collect()
    }
}

pub(crate) struct Topology<'a> {
    pub(crate) layers: Vec<LayerConfig<'a>>,
    /// Each has its key, if the model takes or gives a dictionary.
    pub(crate) inputs: Vec<(Option<&'a str>, LayerOutput<'a>)>,
    pub(crate) outputs: Vec<(Option<&'a str>, LayerOutput<'a>)>,
    /// The shape that a `Sequential` was first called with.
    pub(crate) built_shape: Option<Field<'a>>,
}

impl<'a> LayerConfig<'a> {
    /// It has no calls.
    pub(crate) fn read(entry: &Field<'a>) -> Result<Self> {
        let (class, config) = (entry.require("class_name")?.text()?, entry.require("config")?);
        let name = entry.get("name").map_or_else(|| config.require("name"), Ok)?.text()?;
        let module = entry.get("module").and_then(|module| module.text().ok());
        // A class of the user's may have a standard name, and do anything.
        let is_custom = entry.get("registered_name").is_some() && module.is_none_or(|module| !is_of_keras(module));
        // An `.h5` file names no modules, but only layers can be trained.
        let is_operation = module.map_or(
            config.get("trainable").is_none()
                && entry
                    .get("inbound_nodes")
                    .is_some_and(|nodes| nodes.item(0).is_some_and(|node| node.get("args").is_some())),
            |module| module.contains(".ops"),
        );
        let identity = entry.get("shared_object_id").and_then(|number| number.first_leaf().as_u64());
        Ok(Self { name, class, is_custom, is_operation, identity, config, calls: Vec::new() })
    }

    pub(crate) fn is_model(&self) -> bool {
        matches!(self.class, "Sequential" | "Functional" | "Model") && !self.is_custom
    }
}

impl<'a> Topology<'a> {
    pub(crate) fn read(class: &str, config: Field<'a>) -> Result<Self> {
        match class {
            // Before Keras 2.2.3, its configuration is the list itself.
            "Sequential" => Ok(Self {
                built_shape: config.get("build_input_shape"),
                ..Self::sequential(&config.get("layers").unwrap_or(config).items()?)?
            }),
            "Functional" | "Model" => {
                let layer = |entry: &Field<'a>| {
                    let calls =
                        entry.require("inbound_nodes")?.items()?.iter().map(LayerCall::read).collect::<Result<_>>()?;
                    Ok(LayerConfig { calls, ..LayerConfig::read(entry)? })
                };
                let layers = config.require("layers")?.items()?.iter().map(layer).collect::<Result<_>>()?;
                Ok(Self {
                    layers,
                    inputs: ends(&config.require("input_layers")?),
                    outputs: ends(&config.require("output_layers")?),
                    built_shape: None,
                })
            }
            _ => Err(Error::unsupported(format_args!("a model of the class {class}"), "its structure is Python code")),
        }
    }

    fn sequential(entries: &[Field<'a>]) -> Result<Self> {
        let mut entries = entries.iter().map(LayerConfig::read).collect::<Result<Vec<_>>>()?;
        let first = entries.first().cloned().ok_or_else(|| Error::missing("a layer of the model"))?;
        // The first layer may declare the input itself.
        let (key, input) = match first.class {
            "InputLayer" => (None, entries.remove(0)),
            _ => (Some("input"), LayerConfig { name: "", class: "InputLayer", identity: None, ..first }),
        };
        let start = (input.name, 0, 0);
        let (mut layers, mut last) = (vec![input], start);
        for mut layer in entries {
            layer.calls.push(LayerCall { previous: Some(last), ..LayerCall::default() });
            last = (layer.name, 0, 0);
            layers.push(layer);
        }
        Ok(Self { layers, inputs: vec![(key, start)], outputs: vec![(None, last)], built_shape: None })
    }
}

/// Whether a module is Keras's own, and not a package such as `keras_layer_normalization`.
pub(crate) fn is_of_keras(module: &str) -> bool {
    matches!(module.split('.').next(), Some("keras" | "tf_keras" | "tensorflow"))
}

fn ends<'a>(field: &Field<'a>) -> Vec<(Option<&'a str>, LayerOutput<'a>)> {
    match field.members() {
        Ok(members) if class(field).is_none() && source(field).is_none() => members
            .flat_map(|(key, value)| sources(&value).into_iter().map(move |source| (Some(key), source)))
            .collect(),
        _ => sources(field).into_iter().map(|source| (None, source)).collect(),
    }
}
