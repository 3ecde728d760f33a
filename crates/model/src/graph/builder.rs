//! Putting a graph together, a node at a time.

use super::ir::{ABSENT, Id, Node, Setting, ints};
use super::tensor::Tensor;
use super::{Graph, PackedNode};

/// The version of the operators that formats use where their files have none.
const OPSET: i64 = 22;

pub(crate) struct Builder {
    pub(crate) graph: Graph,
    /// That of the nodes that are being added.
    pub(crate) name: String,
    last: Id,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self::extending(Graph::new(OPSET))
    }

    pub(crate) fn extending(graph: Graph) -> Self {
        let ids = graph.inputs.iter().map(|input| input.id).chain(graph.constants.keys().copied());
        let last = ids.chain(graph.body.definitions()).chain(graph.body.uses()).max().unwrap_or(ABSENT);
        Self { graph, name: String::new(), last }
    }

    pub(crate) fn fresh(&mut self) -> Id {
        self.last = self.last.wrapping_add(1);
        self.last
    }

    pub(crate) fn constant(&mut self, tensor: Tensor) -> Id {
        let id = self.fresh();
        self.graph.constants.insert(id, tensor);
        id
    }

    /// A vector of one integer.
    pub(crate) fn index(&mut self, value: i64) -> Id {
        self.constant(Tensor::of(&[1], vec![value]).expect("one value fills it"))
    }

    /// A node of one result, which is not yet in any block.
    pub(crate) fn loose(&mut self, operator: &str, inputs: &[Id], attributes: &[(&str, Setting)]) -> Node {
        let output = self.fresh();
        let node = Node::new(&self.name, operator, inputs, &[output]);
        attributes.iter().fold(node, |node, (name, setting)| node.with(name, setting.clone()))
    }

    /// Adds a node of one result.
    pub(crate) fn node(&mut self, operator: &str, inputs: &[Id], attributes: &[(&str, Setting)]) -> Id {
        let node = self.loose(operator, inputs, attributes);
        self.graph.body.nodes.push(node);
        self.last
    }

    pub(crate) fn last_node(&mut self) -> &mut Node {
        self.graph.body.nodes.last_mut().expect("there is a node")
    }

    /// Gives the last node these weights, and more results, up to `count`.
    pub(crate) fn attach(&mut self, layer: PackedNode, count: usize) -> Vec<Id> {
        let (more, index) = (Vec::from_iter((1..count).map(|_| self.fresh())), self.graph.layers.len() as u32);
        self.graph.layers.push(layer);
        let node = self.last_node();
        node.layer = Some(index);
        node.outputs.extend(more);
        node.outputs.clone()
    }

    pub(crate) fn transpose(&mut self, x: Id, order: &[i64]) -> Id {
        self.node("Transpose", &[x], &[("perm", ints(order))])
    }

    /// One place along an axis, without that axis.
    pub(crate) fn pick(&mut self, x: Id, axis: i64, place: i64) -> Id {
        let place = self.constant(Tensor::scalar(place));
        self.node("Gather", &[x, place], &[("axis", Setting::Int(axis))])
    }

    /// `x` with a new axis of size 1.
    pub(crate) fn unsqueeze(&mut self, x: Id, axis: i64) -> Id {
        self.node("Unsqueeze", &[x], &[("axes", ints(&[axis]))])
    }

    pub(crate) fn concat(&mut self, parts: &[Id], axis: i64) -> Id {
        self.node("Concat", parts, &[("axis", Setting::Int(axis))])
    }
}
