//! Graphs that carry state from frame to frame.

use std::mem::take;

use super::builder::Builder;
use super::element::Type;
use super::ir::{ABSENT, Block, Node, Setting, Texts};
use super::operators::control::VERBATIM;
use super::operators::recurrent::{MASKED, STATEFUL};
use super::state::State;
use super::trace::recurrent::state_shapes;
use super::{Graph, Input, PackedNode};
use crate::{Dim, ElementType, Port};

/// An output that becomes an input, each by its place among the graph's.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub(crate) output: usize,
    pub(crate) input: usize,
}

impl Node {
    /// Whether it is a layer that keeps its state from call to call in Keras.
    pub(crate) fn is_stateful(&self) -> bool {
        self.operator == MASKED && self.input(2) == ABSENT && matches!(self.flag(STATEFUL, false), Ok(true))
    }
}

impl Graph {
    /// The same graph with *state slots*: its own states, and those of its stateful layers, are further inputs and
    /// outputs.
    pub(crate) fn with_state_slots(&self) -> (Self, Vec<Link>) {
        let (mut builder, mut links) = (Builder::extending(self.clone()), Vec::new());
        let mut body = take(&mut builder.graph.body);
        for State { port, id, next } in take(&mut builder.graph.states) {
            let Self { inputs, outputs, constants, .. } = &mut builder.graph;
            let Some(initial) = constants.remove(&id) else { continue };
            links.push(Link { output: outputs.len(), input: inputs.len() });
            inputs.push(Input { id, port: port.clone(), ty: initial.ty, default: Some(initial) });
            outputs.push(port);
            body.outputs.push(next);
        }
        for node in body.nodes.iter_mut().filter(|node| node.is_stateful()) {
            let Some(layer) = self.layer_of(node).and_then(PackedNode::recurrent) else { continue };
            node.inputs.resize(4, ABSENT);
            node.outputs.resize(3, ABSENT);
            for (kind, [slots, _, size]) in state_shapes(layer.rnn(), 1).enumerate() {
                let name = format!("{}.{}", node.name, ["h", "c"][kind]);
                let port = Port::new(&name, ElementType::F32, [Dim::Fixed(slots), Dim::rows(), Dim::Fixed(size)]);
                node.inputs[2 + kind] = builder.fresh();
                if node.outputs[1 + kind] == ABSENT {
                    node.outputs[1 + kind] = builder.fresh();
                }
                let Self { inputs, outputs, .. } = &mut builder.graph;
                links.push(Link { output: outputs.len(), input: inputs.len() });
                inputs.push(Input { id: node.inputs[2 + kind], port: port.clone(), ty: Type::Float, default: None });
                outputs.push(port);
                body.outputs.push(node.outputs[1 + kind]);
            }
        }
        (Self { body, ..builder.graph }, links)
    }

    /// The loop whose body is this graph. The `main` inputs and the outputs gain a first axis for the frames, but of an
    /// output that is fed back it gives only the last value. One more output then has the first of all frames.
    pub(crate) fn over_frames(&self, main: &[usize], links: &[Link]) -> Self {
        let mut builder = Builder::extending(self.clone());
        let Block { nodes, outputs: results, .. } = take(&mut builder.graph.body);
        let mut body = Block { nodes, ..Block::default() };
        let mut scan = Node::new("frames", "Scan", &[], &[]).with("num_scan_inputs", Setting::Int(main.len() as i64));
        for input in links.iter().map(|link| link.input).chain(main.iter().copied()) {
            let outer = builder.fresh();
            body.inputs.push(std::mem::replace(&mut builder.graph.inputs[input].id, outer));
            scan.inputs.push(outer);
        }
        let mut add = |result| {
            body.outputs.push(result);
            scan.outputs.push(builder.fresh());
            scan.outputs[scan.outputs.len() - 1]
        };
        let last = Vec::from_iter(links.iter().map(|link| add(results[link.output])));
        let mut outputs = Vec::from_iter(results.iter().enumerate().map(|(index, &result)| {
            links.iter().position(|link| link.output == index).map_or_else(|| add(result), |link| last[link])
        }));
        outputs.push(add(results[0]));

        let names = links.iter().map(|link| self.inputs[link.input].port.name().to_owned()).collect();
        let scan = scan.with(VERBATIM, Setting::Int(1)).with("state_names", Setting::Texts(Texts(names)));
        let mut graph = builder.graph;
        main.iter().for_each(|&main| graph.inputs[main].port = self.inputs[main].port.with_first_axis(Dim::Free));
        graph.outputs.push(self.outputs[0].with_first_axis(Dim::Free));
        graph.body = Block { nodes: vec![Node { branches: vec![body], ..scan }], outputs, inputs: Vec::new() };
        (graph.opset, graph.sequence) = (self.opset.max(9), None);
        graph.rewrite_scans();
        graph.simplify_loops();
        Self { opset: self.opset, ..graph }
    }
}
