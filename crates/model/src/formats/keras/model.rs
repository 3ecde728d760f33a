//! A whole model: its layers' calls, in an order in which they can run.

use std::collections::HashMap;

use recurra::Precision;

use super::call::{Call, Translator};
use super::layers;
use super::literal::{self, LayerOutput};
use super::order::Calls;
use super::store::Store;
use super::topology::{LayerConfig, Topology};
use super::value::Value;
use super::version::Dialect;
use super::weights::Weights;
use crate::formats::Loaded;
use crate::formats::json::Field;
use crate::graph::default_target;
use crate::graph::element::Type;
use crate::graph::ir::Setting;
use crate::graph::operators::recurrent::BACKEND_CHECK;
use crate::graph::{ADVICE, Graph, Input};
use crate::limits::Allowance;
use crate::network::Network;
use crate::{Dim, ElementType, Error, Port, Result, SequencePort};

/// The most calls in a model. Models that are nested and called twice at each depth would double them for each.
const MOST_CALLS: usize = 1 << 16;

/// The results of a layer's call.
enum Results {
    Known(Vec<Value>),
    /// It cannot run, and this stands for any of them.
    Unknown(Value),
}

impl Results {
    fn get(&self, index: usize) -> Option<&Value> {
        match self {
            Self::Known(values) => values.get(index),
            Self::Unknown(value) => Some(value),
        }
    }
}

/// A layer that cannot run becomes a node that cannot, so that the others still load.
pub(super) fn translate(
    topology: &Topology,
    store: &Store,
    weights: &Weights,
    dialect: Dialect,
    allowance: Allowance,
) -> Result<Loaded> {
    let (translator, mut inputs) = (Translator::new(store, dialect), Vec::new());
    for &(key, (name, ..)) in &topology.inputs {
        let layer = topology.layers.iter().find(|layer| layer.name == name);
        let layer = layer.ok_or_else(|| Error::missing(format_args!("the layer `{name}`")))?;
        inputs.push(input(&translator, key.unwrap_or(name), layer, topology)?);
    }
    let mut results = translator.model(topology, weights, inputs)?;
    if let Some(doubt) = translator.doubt.take() {
        let floats = results.iter_mut().filter(|result| result.ty.is_float());
        floats.for_each(|result| *result = result.node(BACKEND_CHECK, &[&doubt], &[]));
    }

    let mut graph = std::mem::replace(&mut translator.graph.builder().graph, Graph::new(0));
    for (&(key, (layer, ..)), value) in topology.outputs.iter().zip(results) {
        let name = key.unwrap_or(layer);
        let mut names = [name.to_owned()].into_iter().chain((1..).map(|number| format!("{name}.{number}")));
        let name = names.find(|name| graph.outputs.iter().all(|port| port.name() != name));
        graph.outputs.push(Port::declared(&name.unwrap_or_default(), value.ty.element_type(), value.shape));
        graph.body.outputs.push(value.id);
    }
    let first = graph.outputs.first().ok_or_else(|| Error::missing("an output of the model"))?;
    let mut inputs = graph.inputs.iter().zip(&topology.inputs);
    graph.sequence = inputs.find_map(|(input, &(_, (name, ..)))| sequence(input, readers(topology, name), first));
    graph.rewrite_scans();

    let (states, sequence) = (translator.first_states.take(), graph.sequence.clone());
    for ((name, _), last) in states.iter().zip(translator.last_states.take()) {
        graph.outputs.push(Port::declared(&format!("next {name}"), ElementType::F32, last.shape));
        graph.body.outputs.push(last.id);
    }
    let warnings = graph.prepare(default_target()?, allowance)?;
    if graph.unsupported().is_empty() {
        states.into_iter().try_for_each(|(name, zeros)| graph.keep_state(&format!("next {name}"), &name, zeros))?;
    }
    // A sequence gives what its pieces do in turn, so a stream still follows its axis of time.
    (graph.takes_calls, graph.sequence) = (false, sequence);
    let network = Network::new(graph, None, default_target()?, &Precision::F32);
    Ok(Loaded { questions: translator.questions.take(), ..Loaded::new(network, warnings) })
}

/// A model that is used as a layer.
pub(super) fn nested(call: &Call) -> Result<Vec<Value>> {
    let class = call.layer.class;
    if call.flag("training")? {
        return Err(Error::unsupported(format_args!("{class} called with training=True"), "only inference runs"));
    }
    let (topology, mut inputs) = (Topology::read(class, call.config().clone())?, call.inputs.to_vec());
    for (input, mask) in inputs.iter_mut().zip(layers::masks(call)) {
        if mask.as_ref().map(|mask| mask.flags.id) != input.mask.as_ref().map(|mask| mask.flags.id) {
            call.model.changed_masks.borrow_mut().insert(input.id, mask.clone());
        }
        input.mask = mask;
    }
    // A dictionary goes by the model's own keys, or else by the names of its inputs, if it has all of those.
    let first = call.arguments.positional.first().cloned().or_else(|| call.arguments.keyword("inputs"));
    let by_key = |&(key, (name, ..)): &(Option<&str>, LayerOutput)| {
        call.tensor(&first.as_ref()?.get(key.unwrap_or(name))?).cloned()
    };
    let inputs = topology.inputs.iter().map(by_key).collect::<Option<_>>().unwrap_or(inputs);
    if inputs.len() != topology.inputs.len() {
        return Err(Error::invalid("its inputs", topology.inputs.len(), inputs.len()));
    }
    call.model.model(&topology, call.weights, inputs)
}

impl Translator<'_> {
    fn model(&self, topology: &Topology, weights: &Weights, inputs: Vec<Value>) -> Result<Vec<Value>> {
        let calls = Calls::new(topology);
        let given = topology
            .inputs
            .iter()
            .zip(inputs)
            .filter_map(|(&(_, end), value)| Some((calls.find(end)?, Results::Known(vec![value]))));
        let mut results = HashMap::<_, _>::from_iter(given);
        let value = |results: &HashMap<_, Results>, source @ (name, _, index): LayerOutput| {
            let value = calls.find(source).and_then(|call| results.get(&call)?.get(index)).cloned();
            let value = value.ok_or_else(|| Error::missing(format_args!("result {index} of the layer `{name}`")))?;
            Ok(self.changed_masks.borrow().get(&value.id).cloned().into_iter().fold(value, Value::with_mask))
        };
        for (place, number) in calls.in_order() {
            if self.calls.replace(self.calls.get() + 1) == MOST_CALLS {
                return Err(Error::too_large(
                    "the calls of a model's layers",
                    format_args!("there are over {MOST_CALLS}"),
                ));
            }
            let layer @ LayerConfig { name, class, .. } = &topology.layers[place];
            let given = layer.calls[number].tensors().into_iter().map(|source| Ok((source, value(&results, source)?)));
            let own =
                given.collect::<Result<_>>().and_then(|given| self.call(layer, number, &weights.layers[place], &given));
            results.insert(
                (place, number),
                own.map_err(|error| error.within(format_args!("the {class} layer `{name}`")))?,
            );
        }
        topology.outputs.iter().map(|&(_, source)| value(&results, source)).collect()
    }

    fn call<'a>(
        &self,
        layer: &LayerConfig<'a>,
        number: usize,
        weights: &Weights,
        values: &HashMap<LayerOutput<'a>, Value>,
    ) -> Result<Results> {
        let arguments = &layer.calls[number];
        let inputs = Vec::from_iter(arguments.inputs().iter().filter_map(|source| values.get(source).cloned()));
        let mask = arguments.keyword("mask").and_then(|mask| values.get(&literal::source(&mask)?));
        layer.name.clone_into(&mut self.graph.builder().name);
        let what = match layers::apply(&Call { model: self, layer, weights, inputs: &inputs, mask, arguments, values })
        {
            Err(Error::Unsupported { what, .. }) => what,
            results => return results.map(Results::Known),
        };
        // The prefix keeps it from being taken for the ONNX operator of its name. A layer that only lacks the shape of
        // an earlier one's result is no further obstacle.
        let own = format!("Keras's {what}");
        let first = self.obstacle.borrow_mut().get_or_insert_with(|| own.clone()).clone();
        let operator = if what.ends_with(super::value::SHAPELESS) { first } else { own };
        let ids = Vec::from_iter(arguments.tensors().iter().map(|source| values[source].id));
        let id = self.graph.builder().node(&operator, &ids, &[(ADVICE, Setting::Text(self.export_advice()))]);
        Ok(Results::Unknown(self.graph.value(id, Type::Float, None)))
    }

    fn export_advice(&self) -> String {
        let line = match self.dialect.version.is_legacy() {
            true => "tf2onnx.convert.from_keras(model, output_path=\"model.onnx\")",
            false => "model.export(\"model.onnx\", format=\"onnx\")",
        };
        format!("to run it whole, load it in Python, call it once, and export it with `{line}`")
    }
}

/// The layers that are given the input of this name.
fn readers<'a>(topology: &'a Topology, name: &'a str) -> impl Iterator<Item = &'a LayerConfig<'a>> {
    let reads =
        move |layer: &&LayerConfig| layer.calls.iter().flat_map(|call| call.inputs()).any(|source| source.0 == name);
    topology.layers.iter().filter(reads)
}

fn input(translator: &Translator, name: &str, layer: &LayerConfig, topology: &Topology) -> Result<Value> {
    let declared = layer.config.get("batch_shape").or_else(|| layer.config.get("batch_input_shape"));
    let sizes =
        declared.or_else(|| topology.built_shape.clone()).map(|shape| literal::bare(&shape).items()).transpose()?;
    // Any number of rows runs, even if the model fixed that for training.
    let dim = |(axis, size): (usize, &Field)| match axis {
        0 => Ok(Dim::rows()),
        _ if size.is_null() => Ok(if axis == 1 { Dim::steps() } else { Dim::Free }),
        _ => size.size().map(Dim::Fixed),
    };
    let shape = sizes.map(|sizes| sizes.iter().enumerate().map(dim).collect::<Result<Vec<_>>>()).transpose()?;

    // An input is of floats by default, even one that only an embedding and its mask read.
    let classes =
        Vec::from_iter(readers(topology, layer.name).map(|other| other.class).filter(|&class| class != "NotEqual"));
    let is_index = !classes.is_empty() && classes.iter().all(|&class| class == "Embedding");
    let ty = match layer.config.get("dtype").and_then(|ty| ty.text().ok()).unwrap_or_default() {
        "bool" => Type::Bool,
        ty if ty.contains("int") || is_index => Type::I64,
        _ => Type::Float,
    };
    let mut builder = translator.graph.builder();
    let (id, port) = (builder.fresh(), Port::declared(name, ty.element_type(), shape.clone()));
    builder.graph.inputs.push(Input { id, port, ty, default: None });
    Ok(translator.graph.value(id, ty, shape))
}

/// An input of `[N, T, I]`, unless a layer that reads it shows that its axes may have another order.
fn sequence<'a>(
    input: &Input,
    mut readers: impl Iterator<Item = &'a LayerConfig<'a>>,
    first_output: &Port,
) -> Option<SequencePort> {
    let (Type::Float, [_, steps, width]) = (input.ty, input.port.shape()?) else { return None };
    let turns = |layer: &LayerConfig| {
        let format = layer.config.get("data_format");
        layer.class == "Permute"
            || format.is_some_and(|format| matches!(format.text(), Ok("channels_first")))
            || layer.config.flag("time_major", false).unwrap_or(false)
    };
    (!readers.any(turns)).then(|| SequencePort {
        input_name: input.port.name().to_owned(),
        input_size: if let Dim::Fixed(size) = width { Some(*size) } else { None },
        batch_first: true,
        gives_sequence: matches!(first_output.shape(), Some([_, own, _]) if own == steps),
        is_plain: false,
    })
}
