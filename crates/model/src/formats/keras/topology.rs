//! How a model's layers are connected, from the configuration of a `Sequential` or a functional model.

use crate::formats::json::Field;
use crate::{Error, Result};

/// A tensor: the name of a layer, which of that layer's calls gave it, and which of its results it is.
pub(super) type LayerOutput<'a> = (&'a str, usize, usize);

pub(super) struct LayerConfig<'a> {
    pub(super) name: &'a str,
    pub(super) class: &'a str,
    pub(super) is_custom: bool,
    pub(super) config: Field<'a>,
    pub(super) calls: Vec<LayerCall<'a>>,
}

#[derive(Default)]
pub(super) struct LayerCall<'a> {
    /// The input, and then any initial states.
    pub(super) inputs: Vec<LayerOutput<'a>>,
    pub(super) mask: Option<LayerOutput<'a>>,
    /// A second argument that is a plain number.
    pub(super) scalar: Option<f64>,
    pub(super) is_training: bool,
}

pub(super) struct Topology<'a> {
    pub(super) layers: Vec<LayerConfig<'a>>,
    /// Each has its key, if the model takes or gives a dictionary.
    pub(super) inputs: Vec<(Option<&'a str>, LayerOutput<'a>)>,
    pub(super) outputs: Vec<(Option<&'a str>, LayerOutput<'a>)>,
}

impl<'a> LayerConfig<'a> {
    /// It has no calls.
    pub(super) fn read(entry: &Field<'a>) -> Result<Self> {
        let (class, config) = (entry.require("class_name")?.text()?, entry.require("config")?);
        let name = entry.get("name").map_or_else(|| config.require("name"), Ok)?.text()?;
        // A class of the user's may have a standard name, and do anything.
        let is_custom = entry.get("registered_name").is_some()
            && entry.get("module").is_none_or(|module| !module.text().is_ok_and(|module| module.contains("keras")));
        Ok(Self { name, class, is_custom, config, calls: Vec::new() })
    }
}

impl<'a> Topology<'a> {
    pub(super) fn read(class: &str, config: Field<'a>) -> Result<Self> {
        match class {
            // Before Keras 2.2.3, its configuration is the list itself.
            "Sequential" => Self::sequential(&config.get("layers").unwrap_or(config).items()?),
            "Functional" | "Model" => {
                let layer = |entry: &Field<'a>| {
                    let calls = entry.require("inbound_nodes")?.items()?.iter().map(call).collect::<Result<_>>()?;
                    Ok(LayerConfig { calls, ..LayerConfig::read(entry)? })
                };
                let layers = config.require("layers")?.items()?.iter().map(layer).collect::<Result<_>>()?;
                Ok(Self {
                    layers,
                    inputs: ends(&config.require("input_layers")?),
                    outputs: ends(&config.require("output_layers")?),
                })
            }
            _ => Err(Error::unsupported(format_args!("a model of the class {class}"), "its structure is Python code")),
        }
    }

    fn sequential(entries: &[Field<'a>]) -> Result<Self> {
        let mut layers = entries.iter().map(LayerConfig::read).collect::<Result<Vec<_>>>()?;
        let first = layers.first().ok_or_else(|| Error::missing("a layer of the model"))?;
        // The first layer may declare the input itself.
        if first.class != "InputLayer" {
            layers.insert(
                0,
                LayerConfig {
                    name: "input",
                    class: "InputLayer",
                    is_custom: false,
                    config: first.config.clone(),
                    calls: Vec::new(),
                },
            );
        }
        let sources: Vec<_> = layers.iter().map(|layer| (layer.name, 0, 0)).collect();
        for (layer, &source) in layers[1..].iter_mut().zip(&sources) {
            layer.calls.push(LayerCall { inputs: vec![source], ..LayerCall::default() });
        }
        Ok(Self { layers, inputs: vec![(None, sources[0])], outputs: vec![(None, sources[sources.len() - 1])] })
    }
}

/// Keras 3 writes `{"args": [..], "kwargs": {..}}`. Keras 2 writes a list of tensors, each with the keywords last.
fn call<'a>(node: &Field<'a>) -> Result<LayerCall<'a>> {
    let (arguments, keywords) = match node.get("args") {
        Some(arguments) => (arguments, node.get("kwargs")),
        None => (node.clone(), node.items()?.first().map(Field::last)),
    };
    let keyword = |name| keywords.as_ref()?.get(name);
    let named = ["inputs", "sequences", "initial_state"].into_iter().filter_map(keyword);
    Ok(LayerCall {
        inputs: [arguments.clone()].into_iter().chain(named).flat_map(|field| sources(&field)).collect(),
        mask: keyword("mask").and_then(|mask| sources(&mask).first().copied()),
        scalar: arguments.items()?.get(1).and_then(|second| second.number().ok()),
        is_training: keyword("training").is_some_and(|flag| flag.count().is_ok_and(|flag| flag != 0)),
    })
}

fn ends<'a>(field: &Field<'a>) -> Vec<(Option<&'a str>, LayerOutput<'a>)> {
    match field.members() {
        Ok(members) if field.get("class_name").is_none() => members
            .flat_map(|(key, value)| sources(&value).into_iter().map(move |source| (Some(key), source)))
            .collect(),
        _ => sources(field).into_iter().map(|source| (None, source)).collect(),
    }
}

/// The tensors in a value, however they are nested. Each is a list that begins with the parts of a [`LayerOutput`].
fn sources<'a>(field: &Field<'a>) -> Vec<LayerOutput<'a>> {
    let inner = field.items().or_else(|_| field.members().map(|members| members.map(|(_, value)| value).collect()));
    let inner: Vec<Field> = inner.unwrap_or_default();
    if let [name, call, result, ..] = &inner[..]
        && let (Ok(name), Ok(call), Ok(result)) = (name.text(), call.count(), result.count())
    {
        return vec![(name, call, result)];
    }
    inner.iter().flat_map(sources).collect()
}
