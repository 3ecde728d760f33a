//! Bringing the graph of a file of version 1 to today's form.

use std::collections::HashSet;
use std::mem::take;

use crate::graph::Graph;
use crate::graph::builder::Builder;
use crate::graph::ir::{Node, Setting};
use crate::graph::operators::recurrent::{MASKED, STATEFUL};

const STATEFUL_WARNING: &str = "` is stateful, but starts from zeros in every run";

pub(super) fn graph(graph: &mut Graph, warnings: &mut Vec<String>) {
    // Some files record a stateful layer only in a warning.
    let names = HashSet::<String>::from_iter(warnings.extract_if(.., |warning| warning.ends_with(STATEFUL_WARNING)));
    for node in graph.body.nodes.iter_mut().filter(|node| node.operator == MASKED) {
        if names.contains(&format!("`{}{STATEFUL_WARNING}", node.name)) {
            *node = take(node).with(STATEFUL, Setting::Int(1));
        }
    }
    graph.rewrite("recurra.Part", split_part);
}

/// It is `SequenceAt` of `SplitToSequence`, with the inputs and the attributes of the second, and then the position.
fn split_part(builder: &mut Builder, part: Node) -> Vec<Node> {
    let split = builder.loose("SplitToSequence", &[part.input(0), part.input(1)], &[]);
    let pick = Node::new(&part.name, "SequenceAt", &[split.output(0), part.input(2)], &part.outputs);
    vec![Node { attributes: part.attributes, ..split }, pick]
}
