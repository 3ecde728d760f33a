//! A whole model: its layers' calls, in an order in which they can run.

use std::collections::HashMap;

use super::builder::{Builder, Value};
use super::layers::{Arguments, Translator};
use super::store::{Store, Weights};
use super::topology::{LayerCall, LayerConfig, LayerOutput, Topology};
use super::version::Dialect;
use crate::formats::json::Field;
use crate::graph::element::Type;
use crate::graph::operators::recurrent::BACKEND_CHECK;
use crate::graph::{Graph, Input};
use crate::{Dim, Error, Port, Question, Result, SequencePort};

/// The results of a layer's call.
enum Results {
    Known(Vec<Value>),
    /// It cannot run, and this stands for any of them.
    Unknown(Value),
}

/// The results of each layer's calls so far.
#[derive(Default)]
struct CallResults<'a>(HashMap<(&'a str, usize), Results>);

impl<'a> CallResults<'a> {
    fn get(&self, layers: &[LayerConfig], (name, call, index): LayerOutput<'a>) -> Option<Value> {
        // Some versions count the definition of a model that is used as a layer as its first call.
        let is_lone = layers.iter().any(|layer| layer.name == name && layer.calls.len() == 1);
        match self.0.get(&(name, if is_lone { 0 } else { call }))? {
            Results::Known(values) => values.get(index).cloned(),
            Results::Unknown(value) => Some(value.clone()),
        }
    }

    fn require(&self, layers: &[LayerConfig], source: LayerOutput<'a>) -> Result<Value> {
        let missing = || Error::missing(format_args!("result {} of the layer `{}`", source.2, source.0));
        self.get(layers, source).ok_or_else(missing)
    }
}

/// A layer that cannot run becomes a node that cannot, so that the others still load.
pub(super) fn translate(
    topology: &Topology,
    store: &Store,
    weights: &Weights,
    dialect: Dialect,
) -> Result<(Graph, Vec<Question>)> {
    let mut translator = Translator { builder: Builder::new(), store, dialect, questions: Vec::new(), doubt: None };
    let mut inputs = Vec::new();
    for &(key, (name, ..)) in &topology.inputs {
        let layer = topology.layers.iter().find(|layer| layer.name == name);
        let layer = layer.ok_or_else(|| Error::missing(format_args!("the layer `{name}`")))?;
        inputs.push(input(&mut translator.builder, key.unwrap_or(name), layer, &topology.layers)?);
    }
    let mut results = translator.model(topology, weights, inputs)?;

    let Translator { mut builder, questions, doubt, .. } = translator;
    for (result, doubt) in
        results.iter_mut().filter(|result| result.ty.is_float()).filter_map(|result| Some((result, doubt?)))
    {
        result.id = builder.node(BACKEND_CHECK, &[result.id, doubt], &[]);
    }
    let mut graph = builder.graph;
    for (&(key, (layer, ..)), value) in topology.outputs.iter().zip(results) {
        let name = key.unwrap_or(layer);
        let mut names = [name.to_owned()].into_iter().chain((1..).map(|number| format!("{name}.{number}")));
        let name = names.find(|name| graph.outputs.iter().all(|port| port.name() != name));
        graph.outputs.push(Port::declared(&name.unwrap_or_default(), value.ty.element_type(), value.shape));
        graph.body.outputs.push(value.id);
    }
    let first = graph.outputs.first().ok_or_else(|| Error::missing("an output of the model"))?;
    graph.sequence = graph.inputs.iter().find_map(|input| sequence(input, first));
    Ok((graph, questions))
}

impl Translator<'_> {
    /// A model that is used as a layer.
    pub(super) fn nested(
        &mut self,
        layer: &LayerConfig,
        weights: &Weights,
        arguments: &Arguments,
    ) -> Result<Vec<Value>> {
        if layer.calls.len() > 1 || arguments.is_training {
            let what = format_args!("{} called twice, or with training=True", layer.class);
            return Err(Error::unsupported(what, "the calls of a model cannot be told apart"));
        }
        let (topology, mut inputs) = (Topology::read(layer.class, layer.config.clone())?, arguments.inputs.to_vec());
        inputs[0].mask = self.named_mask(arguments).or(inputs[0].mask);
        self.model(&topology, weights, inputs)
    }

    fn model(&mut self, topology: &Topology, weights: &Weights, inputs: Vec<Value>) -> Result<Vec<Value>> {
        let (mut values, layers) = (CallResults::default(), &topology.layers[..]);
        let names = topology.inputs.iter().map(|&(_, (name, ..))| (name, 0));
        values.0.extend(names.zip(inputs.into_iter().map(|value| Results::Known(vec![value]))));

        // A layer that is called twice may come before the input of its second call.
        let calls = |place: usize| (0..layers[place].calls.len()).map(move |call| (place, call));
        let mut waiting = Vec::from_iter((0..layers.len()).flat_map(calls));
        while !waiting.is_empty() {
            let is_ready = |&(place, call): &(usize, usize)| {
                let LayerCall { inputs, mask, .. } = &layers[place].calls[call];
                inputs.iter().chain(mask).all(|&source| values.get(layers, source).is_some())
            };
            let (place, call) = waiting.remove(waiting.iter().position(is_ready).unwrap_or(0));
            let LayerConfig { name, class, .. } = layers[place];
            let results = self.call(layers, (place, call), weights, &values);
            values.0.insert(
                (name, call),
                results.map_err(|error| error.within(format_args!("the {class} layer `{name}`")))?,
            );
        }
        topology.outputs.iter().map(|&(_, source)| values.require(layers, source)).collect()
    }

    /// Adds one of the calls of the layer at `place` in a model.
    fn call<'a>(
        &mut self,
        layers: &[LayerConfig<'a>],
        (place, call): (usize, usize),
        model: &Weights,
        values: &CallResults<'a>,
    ) -> Result<Results> {
        let (layer, &LayerCall { ref inputs, mask, scalar, is_training }) =
            (&layers[place], &layers[place].calls[call]);
        let inputs = inputs.iter().map(|&source| values.require(layers, source)).collect::<Result<Vec<_>>>()?;
        let mask = mask.map(|source| values.require(layers, source)).transpose()?;
        let index = layers[..place].iter().filter(|other| other.class == layer.class).count();
        let weights = self.store.layer(model, layer.name, layer.class, index);
        layer.name.clone_into(&mut self.builder.name);
        match self.apply(layer, &weights, &Arguments { inputs: &inputs, mask, scalar, is_training }) {
            Err(Error::Unsupported { what, .. }) => {
                let ids = Vec::from_iter(inputs.iter().map(|value| value.id));
                // The prefix keeps it from being taken for the ONNX operator of its name.
                Ok(Results::Unknown(Value::floats(self.builder.node(&format!("Keras's {what}"), &ids, &[]), None)))
            }
            results => results.map(Results::Known),
        }
    }
}

fn input(builder: &mut Builder, name: &str, layer: &LayerConfig, layers: &[LayerConfig]) -> Result<Value> {
    let declared = layer.config.get("batch_shape").or_else(|| layer.config.get("batch_input_shape"));
    let sizes = declared
        .map(|shape| {
            shape.get("config").and_then(|tuple| tuple.get("value")).or(shape.get("items")).unwrap_or(shape).items()
        })
        .transpose()?;
    // Any number of rows runs, even if the model fixed that for training.
    let dim = |(axis, size): (usize, &Field)| match axis {
        0 => Ok(Dim::rows()),
        _ if size.is_null() => Ok(if axis == 1 { Dim::steps() } else { Dim::Free }),
        _ => size.size().map(Dim::Fixed),
    };
    let shape = sizes.map(|sizes| sizes.iter().enumerate().map(dim).collect::<Result<Vec<_>>>()).transpose()?;

    // An input is of floats by default, even that of an embedding.
    let takes_it =
        |other: &&LayerConfig| other.calls.iter().any(|call| call.inputs.iter().any(|source| source.0 == layer.name));
    let ty = match layer.config.get("dtype").and_then(|ty| ty.text().ok()).unwrap_or_default() {
        "bool" => Type::Bool,
        ty if ty.contains("int") || layers.iter().filter(takes_it).any(|other| other.class == "Embedding") => Type::I64,
        _ => Type::Float,
    };
    let id = builder.fresh();
    builder.graph.inputs.push(Input {
        id,
        port: Port::declared(name, ty.element_type(), shape.clone()),
        ty,
        default: None,
    });
    Ok(Value { id, ty, shape, mask: None })
}

/// An input of `[N, T, I]`.
fn sequence(input: &Input, first_output: &Port) -> Option<SequencePort> {
    let (Type::Float, [_, _, width]) = (input.ty, input.port.shape()?) else { return None };
    Some(SequencePort {
        input_name: input.port.name().to_owned(),
        input_size: if let Dim::Fixed(size) = width { Some(*size) } else { None },
        batch_first: true,
        gives_sequence: first_output.shape().is_some_and(|shape| shape.len() == 3),
        is_plain: false,
    })
}
