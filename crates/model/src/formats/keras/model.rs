//! A whole model: its layers' calls, in an order in which they can run.

use std::collections::HashMap;

use super::builder::{Builder, Value};
use super::layers::{Arguments, Translator};
use super::store::Store;
use super::topology::{Call, Layer, Source, Topology};
use super::version::Version;
use crate::graph::element::Type;
use crate::graph::{Graph, Input};
use crate::json::Field;
use crate::{Dim, Error, Port, Result, SequencePort};

/// The results of a layer's call.
enum Results {
    Known(Vec<Value>),
    /// It cannot run, and this stands for any of them.
    Unknown(Value),
}

#[derive(Default)]
struct Values<'a>(HashMap<(&'a str, usize), Results>);

impl<'a> Values<'a> {
    fn get(&self, (layer, call, index): Source<'a>) -> Option<Value> {
        // A model that is used as a layer counts its own definition as a call.
        match self
            .0
            .get(&(layer, call))
            .or_else(|| self.0.get(&(layer, 0)).filter(|results| matches!(results, Results::Unknown(_))))?
        {
            Results::Known(values) => values.get(index).cloned(),
            Results::Unknown(value) => Some(value.clone()),
        }
    }

    fn require(&self, source: Source<'a>) -> Result<Value> {
        self.get(source).ok_or_else(|| Error::missing(format_args!("result {} of the layer `{}`", source.2, source.0)))
    }
}

fn sources<'a>(call: &Call<'a>) -> impl Iterator<Item = Source<'a>> {
    call.inputs.iter().copied().chain(call.mask)
}

/// Returns warnings too. A layer that cannot run becomes a node that cannot, so that the others still load.
pub(super) fn translate(topology: &Topology, store: &Store, version: Version) -> Result<(Graph, Vec<String>)> {
    let mut translator = Translator { builder: Builder::new(), store, version, warnings: Vec::new() };
    let (mut values, layers) = (Values::default(), &topology.layers);
    for &(key, (name, ..)) in &topology.inputs {
        let layer = layers
            .iter()
            .find(|layer| layer.name == name)
            .ok_or_else(|| Error::missing(format_args!("the layer `{name}`")))?;
        let value = input(&mut translator.builder, key.unwrap_or(name), layer, layers)?;
        values.0.insert((name, 0), Results::Known(vec![value]));
    }

    // A layer that is called twice may come before the input of its second call.
    let mut waiting = Vec::from_iter(
        layers.iter().enumerate().flat_map(|(place, layer)| (0..layer.calls.len()).map(move |call| (place, call))),
    );
    while !waiting.is_empty() {
        let is_ready = |&(place, call): &(usize, usize)| {
            sources(&layers[place].calls[call]).all(|source| values.get(source).is_some())
        };
        let (place, call) = waiting.remove(waiting.iter().position(is_ready).unwrap_or(0));
        let layer = &layers[place];
        let index = layers[..place].iter().filter(|other| other.class == layer.class).count();
        let results = apply(&mut translator, (layer, index), &layer.calls[call], &values);
        values.0.insert(
            (layer.name, call),
            results.map_err(|error| error.within(format_args!("the {} layer `{}`", layer.class, layer.name)))?,
        );
    }

    let Translator { builder: Builder { mut graph, .. }, warnings, .. } = translator;
    for &(key, source) in &topology.outputs {
        let (value, name) = (values.require(source)?, key.unwrap_or(source.0));
        let mut names = [name.to_owned()].into_iter().chain((1..).map(|number| format!("{name}.{number}")));
        let name =
            names.find(|name| graph.outputs.iter().all(|port| port.name() != name)).expect("there is no end of names");
        graph.outputs.push(Port::declared(&name, value.ty.element_type(), value.shape));
        graph.body.outputs.push(value.id);
    }
    let first = graph.outputs.first().ok_or_else(|| Error::missing("an output of the model"))?;
    graph.sequence = graph.inputs.iter().find_map(|input| sequence(input, first));
    Ok((graph, warnings))
}

/// The layer is number `index` among those of its class.
fn apply<'a>(
    translator: &mut Translator,
    (layer, index): (&Layer, usize),
    call: &Call<'a>,
    values: &Values<'a>,
) -> Result<Results> {
    let inputs = call.inputs.iter().map(|&source| values.require(source)).collect::<Result<Vec<_>>>()?;
    let mask = call.mask.map(|source| values.require(source)).transpose()?;
    let weights = translator.store.layer(layer.name, layer.class, index)?;
    layer.name.clone_into(&mut translator.builder.name);
    match translator.apply(
        layer,
        &weights,
        &Arguments { inputs: &inputs, mask, scalar: call.scalar, is_training: call.is_training },
    ) {
        Err(Error::Unsupported { what, .. }) => {
            let ids = Vec::from_iter(inputs.iter().map(|value| value.id));
            // The prefix keeps it from being taken for the ONNX operator of its name.
            Ok(Results::Unknown(Value::floats(translator.builder.node(&format!("Keras's {what}"), &ids, &[]), None)))
        }
        results => results.map(Results::Known),
    }
}

fn input(builder: &mut Builder, name: &str, layer: &Layer, layers: &[Layer]) -> Result<Value> {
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
        |other: &&Layer| other.calls.iter().any(|call| call.inputs.iter().any(|source| source.0 == layer.name));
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
