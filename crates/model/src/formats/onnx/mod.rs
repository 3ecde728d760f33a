//! ONNX files whose graph is one `RNN`, `GRU` or `LSTM` node.

mod attributes;
mod proto;
mod tensor;

use std::collections::BTreeSet;

use prost::Message;

use self::proto::{GraphProto, ModelProto, NodeProto, ValueInfoProto};
pub use self::tensor::read_onnx_tensor;
use super::{Format, Loaded};
use crate::error::{abridged_list, quoted_list};
use crate::network::onnx::{Node, Operand, Operands, Output};
use crate::{Error, LoadOptions, Result};

pub(super) const FORMAT: Format<[u8]> = Format { name: "onnx", recognises, load };

/// Protocol buffers have no signature, but writers put field 1 first, and that is the small integer `ir_version`.
fn recognises(bytes: &[u8]) -> bool {
    matches!(bytes, [0x08, 1..0x80, ..])
}

fn load(bytes: &[u8], options: &LoadOptions) -> Result<Loaded> {
    options.refuse_all("an ONNX model")?;
    let model = ModelProto::decode(bytes).map_err(|error| Error::damaged("ONNX file", error))?;
    let graph = model.graph.ok_or_else(|| Error::damaged("ONNX file", "it has no graph"))?;
    let node = only_node(&graph)?;
    if !graph.sparse_initializer.is_empty() {
        return Err(Error::unsupported("a sparse initializer", "save the weights as dense tensors"));
    }

    let mut warnings = Vec::new();
    let operator = attributes::read(node, &mut warnings)?;
    let (inputs, outputs) = if node.op_type == "LSTM" { (8, 3) } else { (6, 2) };
    for (what, names, limit) in [("inputs", &node.input, inputs), ("outputs", &node.output, outputs)] {
        if names.iter().skip(limit).any(|name| !name.is_empty()) {
            let what = format!("the {what} of the {} node", node.op_type);
            return Err(Error::invalid(what, format_args!("at most {limit}"), names.len()));
        }
    }

    let optional = |index: usize| {
        node.input.get(index).filter(|name| !name.is_empty()).map(|name| operand(&graph, name)).transpose()
    };
    let required =
        |index, name| optional(index)?.ok_or_else(|| Error::missing(format_args!("the node's input {name}")));
    let operands = Operands {
        x: required(0, "X")?,
        w: required(1, "W")?,
        r: required(2, "R")?,
        b: optional(3)?,
        sequence_lens: optional(4)?,
        initial_h: optional(5)?,
        initial_c: optional(6)?,
        p: optional(7)?,
    };

    let declared =
        graph.initializer.iter().map(|tensor| &tensor.name).chain(graph.input.iter().map(|input| &input.name));
    let unused: BTreeSet<_> = declared.filter(|name| !node.input.contains(name)).collect();
    if !unused.is_empty() {
        warnings.push(format!("the node does not use {}", abridged_list(unused.into_iter())));
    }
    Ok(Loaded::new(Node::new(operator, operands, graph_outputs(&graph, node)?)?, warnings))
}

fn only_node(graph: &GraphProto) -> Result<&NodeProto> {
    let name = |node: &NodeProto| match node.domain.as_str() {
        "" | "ai.onnx" => node.op_type.clone(),
        domain => format!("{domain}.{}", node.op_type),
    };
    match &graph.node[..] {
        [node] if matches!(name(node).as_str(), "RNN" | "GRU" | "LSTM") => Ok(node),
        [] => Err(Error::invalid("the ONNX graph", "one RNN, GRU or LSTM node", "no nodes")),
        nodes => {
            let operators = quoted_list(nodes.iter().map(name).collect::<BTreeSet<_>>());
            let what = format!("an ONNX graph of {} (nodes: {})", operators, nodes.len());
            Err(Error::unsupported(what, "the graph must be one RNN, GRU or LSTM node"))
        }
    }
}

fn operand(graph: &GraphProto, name: &str) -> Result<Operand> {
    let stored = graph.initializer.iter().find(|tensor| tensor.name == name).map(tensor::read).transpose()?;
    let input = graph.input.iter().find(|input| input.name == name);
    if stored.is_none() && input.is_none() {
        return Err(Error::missing(format_args!("an initializer or graph input for `{name}`")));
    }
    let declared = input.map(ValueInfoProto::dims).unwrap_or_default();
    let last_dim = stored.as_ref().map_or_else(|| *declared.last()?, |array| array.shape().last().copied());
    Ok(Operand { name: name.to_owned(), stored, is_input: input.is_some(), declared, last_dim })
}

fn graph_outputs(graph: &GraphProto, node: &NodeProto) -> Result<Vec<(String, Output)>> {
    let mut unclaimed: Vec<_> = node.output.iter().zip([Output::Sequence, Output::Hidden, Output::Cell]).collect();
    unclaimed.retain(|(name, _)| !name.is_empty());
    let all = quoted_list(unclaimed.iter().map(|(name, _)| name));
    if graph.output.is_empty() {
        return Err(Error::missing("an output of the ONNX graph"));
    }
    let claim = |wanted: &ValueInfoProto| {
        let index = unclaimed.iter().position(|(name, _)| **name == wanted.name).ok_or_else(|| {
            Error::invalid(
                "the graph's outputs",
                format_args!("each of {all} once at most"),
                format_args!("`{}`", wanted.name),
            )
        })?;
        Ok((wanted.name.clone(), unclaimed.remove(index).1))
    };
    graph.output.iter().map(claim).collect()
}
