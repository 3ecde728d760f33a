//! ONNX files.

mod composite;
mod double;
mod external;
mod functions;
mod import;
mod proto;
mod sequence;
mod tensor;

use std::collections::HashSet;

use recurra::Precision;

use self::external::External;
use self::proto::ModelProto;
use super::{FormatReader, Loaded, protobuf};
use crate::graph::default_target;
use crate::graph::operators::recurrent::{WEIGHT_INPUTS, is_standard};
use crate::graph::{Graph, Input, NEWEST_OPSET};
use crate::network::Network;
use crate::{LoadOptions, Question, Result};

pub(super) const FORMAT: FormatReader<[u8]> = FormatReader { name: "onnx", recognises, load };

/// Protocol buffers have no signature, but writers put field 1 first, and that is the small integer `ir_version`.
fn recognises(bytes: &[u8]) -> bool {
    matches!(bytes, [0x08, 1..0x80, ..])
}

fn load(bytes: &[u8], options: &LoadOptions) -> Result<Loaded> {
    options.allow_only(&["prefix"], "an ONNX model")?;
    let mut model: ModelProto = protobuf::decode("ONNX file", bytes)?;
    let (mut external, sample_rate) = (External::new(options.path.as_deref(), bytes.len()), sample_rate(&model));
    let metadata = model.metadata_props.drain(..).map(|entry| (entry.key, entry.value)).collect();
    functions::inline(&mut model, &external.allowance)?;
    let (mut graph, mut doubles) = import::graph(model, &mut external)?;
    graph.rewrite_scans();
    graph.rewrite_all(&composite::expand);
    graph.prune();
    let questions = Vec::from_iter(double::first_arithmetic(&graph.body, &mut doubles).map(Question::about_f64));
    let (open, files) = (freeze(&mut graph), Vec::from_iter(external.opened));
    let mut warnings = graph.prepare(default_target()?, external.allowance)?;
    graph.sequence = sequence::port(&graph);
    if graph.opset > NEWEST_OPSET {
        warnings.push(format!(
            "its opset is {}, and its operators are run as in {NEWEST_OPSET}, the newest known",
            graph.opset
        ));
    }
    let network = Network::new(graph, open, default_target()?, &Precision::F32);
    let loaded = match &options.prefix {
        Some(name) => Loaded { warnings, ..Loaded::stack(name, network.recurrent_layer(name)?, false) },
        None => Loaded { sample_rate, questions, ..Loaded::new(network, warnings) },
    };
    Ok(Loaded { files, metadata, ..loaded })
}

/// Some exporters of speech models note it in the metadata.
fn sample_rate(model: &ModelProto) -> Option<f64> {
    let is_rate = |key: &str| matches!(key, "sample_rate" | "samplerate" | "sampling_rate");
    let rate: f64 = model.metadata_props.iter().find(|entry| is_rate(&entry.key))?.value.trim().parse().ok()?;
    (rate.is_finite() && rate > 0.0).then_some(rate)
}

/// Some exporters list every weight as an input with a default. Those become constants, so that they can be packed.
/// Returns the graph as it was, if that changed it, for the runs that do give one.
fn freeze(graph: &mut Graph) -> Option<Graph> {
    let mut elsewhere = HashSet::new();
    for node in graph.body.walk() {
        let is_state = |index| is_standard(&node.operator) && !WEIGHT_INPUTS.contains(&index);
        elsewhere.extend(node.inputs.iter().enumerate().filter(|&(index, _)| !is_state(index)).map(|(_, &id)| id));
    }
    let is_weight = |input: &Input| input.default.is_some() && elsewhere.contains(&input.id);
    let open = graph.inputs.iter().any(is_weight).then(|| graph.clone());
    graph.freeze(is_weight);
    open
}
