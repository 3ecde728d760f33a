//! Finding a graph's main input, and which of its axes is time. ONNX does not say, but a recurrent node does.

use std::collections::HashMap;

use crate::graph::ir::Node;
use crate::graph::operators::activation;
use crate::graph::operators::recurrent::is_standard;
use crate::graph::{Graph, Input, PackedNode};
use crate::{Dim, SequencePort};

/// Besides activations and dense layers, these leave the first two of three axes as they are.
const PER_TOKEN: [&str; 9] = ["Add", "Cast", "Clip", "Div", "Dropout", "Identity", "LayerNormalization", "Mul", "Sub"];

pub(super) fn port(graph: &Graph) -> Option<SequencePort> {
    let is_candidate = |input: &&Input| input.ty.is_float() && input.port.shape().is_none_or(|shape| shape.len() == 3);
    graph.inputs.iter().filter(is_candidate).find_map(|input| trace(graph, input))
}

fn trace(graph: &Graph, input: &Input) -> Option<SequencePort> {
    // The values that have the input's tokens, and whether their first two axes have been swapped.
    let mut swapped = HashMap::from([(input.id, false)]);
    for node in &graph.body.nodes {
        let Some(&is_swapped) = swapped.get(&node.input(0)) else { continue };
        if is_standard(&node.operator) {
            return Some(describe(graph, input, node, is_swapped));
        }
        let is_dense = node.operator == "MatMul" && node.layer.is_some();
        if node.swaps_first_axes() {
            swapped.insert(node.output(0), !is_swapped);
        } else if is_dense || PER_TOKEN.contains(&&node.operator[..]) || matches!(activation(node), Ok(Some(_))) {
            swapped.insert(node.output(0), is_swapped);
        }
    }
    None
}

fn describe(graph: &Graph, input: &Input, node: &Node, is_swapped: bool) -> SequencePort {
    let batch_first = is_swapped != node.flag("layout", false).unwrap_or(false);
    let (declared, time) = (input.port.shape(), usize::from(batch_first));
    let layer = graph.layer_of(node).filter(|_| node.input(0) == input.id).and_then(PackedNode::recurrent);
    let input_size = match declared {
        Some([_, _, Dim::Fixed(size)]) => Some(*size),
        _ => layer.map(|layer| layer.rnn().spec().input_size()),
    };
    let keeps_time = match (declared, graph.outputs[0].shape()) {
        (Some(input), Some(output @ [_, _, _])) => {
            input[time] == output[time] && !matches!(input[time], Dim::Free | Dim::Fixed(1))
        }
        _ => false,
    };
    let gives_sequence = keeps_time || !is_swapped && graph.body.outputs[0] == node.output(0);
    SequencePort { input_name: input.port.name().to_owned(), input_size, batch_first, gives_sequence, is_plain: false }
}
