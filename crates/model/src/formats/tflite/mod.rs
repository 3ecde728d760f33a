//! TFLite files, as LiteRT runs them.
//!
//! | Module | What it does |
//! |---|---|
//! | [`flatbuffer`], [`schema`], [`tensor`] | Read the file's tables and its weights |
//! | [`refusal`] | Tells full-integer and Flex files |
//! | [`import`], [`call`], [`operators`] | Turn each operator into nodes |
//! | [`variables`], [`ports`], [`sequence`] | Give the graph its state, its inputs and outputs, and its axis of time |

mod builtins;
mod call;
mod flatbuffer;
mod import;
mod operators;
mod ports;
mod refusal;
mod schema;
mod sequence;
mod tensor;
mod variables;

use std::collections::HashMap;

use recurra::Precision;

use self::import::Importer;
use self::ports::Names;
use self::schema::File;
use self::variables::State;
use super::{FormatReader, Loaded};
use crate::graph::builder::Builder;
use crate::graph::default_target;
use crate::graph::tensor::Tensor;
use crate::graph::{Graph, Input};
use crate::limits::Allowance;
use crate::network::Network;
use crate::{LoadOptions, Port, Result};

pub(super) const FORMAT: FormatReader<[u8]> =
    FormatReader { name: "tflite", recognises: |bytes| bytes.get(4..8) == Some(b"TFL3"), load };

/// A graph that is not prepared yet.
struct Imported {
    graph: Graph,
    /// The output and the input of each state, and its first value.
    states: Vec<(String, String, Tensor)>,
    /// Whether all its states are those of recurrences along a sequence, which a stream can carry from step to step.
    follows_time: bool,
}

fn load(bytes: &[u8], options: &LoadOptions) -> Result<Loaded> {
    options.allow_only(&["prefix"], "a TFLite model")?;
    let (allowance, target) = (Allowance::for_file(bytes.len()), default_target()?);
    let file = File::read(bytes, &allowance)?;
    refusal::check(&file)?;
    let Imported { mut graph, states, follows_time } = build_graph(&file, &allowance)?;
    graph.rewrite_scans();
    let mut warnings = graph.prepare(target, Allowance::for_file(bytes.len()))?;
    // Each is searched for by its name.
    allowance.spend_time("the model's states", 1024 * (states.len() as u64) * graph.inputs.len() as u64)?;
    states.into_iter().try_for_each(|(output, input, initial)| graph.keep_state(&output, &input, initial))?;
    if follows_time {
        (graph.takes_calls, graph.sequence) = (false, sequence::port(&file, &graph));
    }
    if file.signatures > 1 {
        warnings.push(format!("it has {} signatures, and only that of its first subgraph is run", file.signatures));
    }
    let network = Network::new(graph, None, target, &Precision::F32);
    Ok(match &options.prefix {
        Some(name) => Loaded { warnings, ..Loaded::stack(name, network.recurrent_layer(name)?, true) },
        None => Loaded::new(network, warnings),
    })
}

fn build_graph(file: &File, allowance: &Allowance) -> Result<Imported> {
    let (importer, main) = (Importer::new(file, allowance), &file.subgraphs[0]);
    let (mut input_names, mut output_names, mut inputs) = (Names::default(), Names::default(), Vec::new());
    for &tensor in main.inputs.iter().chain(&main.outputs) {
        allowance.spend("the model's ports", 1024 + 4 * main.tensors[tensor].name.len() as u64)?;
    }
    for info in main.inputs.iter().map(|&tensor| &main.tensors[tensor]) {
        let id = importer.builder.borrow_mut().fresh();
        inputs.push(Input { id, port: input_names.input(info)?, ty: info.ty()?, default: None });
    }
    let results = importer.call(0, &Vec::from_iter(inputs.iter().map(|input| input.id)))?;
    let outputs = main.outputs.iter().map(|&tensor| output_names.output(&main.tensors[tensor])).collect();

    let (variables, mut states, mut follows_time) = (importer.variables.take(), Vec::new(), true);
    let mut graph = Graph { inputs, outputs, ..importer.builder.replace(Builder::new()).graph };
    graph.body.outputs = results;
    let mut uses = HashMap::<_, usize>::new();
    graph.body.uses().for_each(|id| *uses.entry(id).or_default() += 1);
    for State { name, shape, initial, before, after } in variables.states() {
        let Some(after) = after else {
            graph.constants.insert(before, initial);
            continue;
        };
        let [input, output] = [&mut input_names, &mut output_names].map(|names| names.unique(&name));
        let port = |name| Port::new(name, initial.ty.element_type(), &shape[..]);
        graph.inputs.push(Input { id: before, port: port(&input), ty: initial.ty, default: None });
        graph.outputs.push(port(&output));
        graph.body.outputs.push(after);
        follows_time &= variables.recurrences.contains(&[before, after]) && uses.get(&before) == Some(&1);
        states.push((output, input, initial));
    }
    Ok(Imported { graph, states, follows_time })
}
