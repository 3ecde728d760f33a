//! Putting a graph together, a node at a time.

use crate::graph::element::Type;
use crate::graph::ir::{ABSENT, Id, Ints, Node, Setting};
use crate::graph::tensor::Tensor;
use crate::graph::{Graph, PackedNode};
use crate::recurrent::Recurrent;
use crate::{Array, Dim, Result};

/// The version of the operators that are used here.
const OPSET: i64 = 22;

/// A tensor between two layers.
#[derive(Clone)]
pub(super) struct Value {
    pub(super) id: Id,
    pub(super) ty: Type,
    pub(super) shape: Option<Vec<Dim>>,
    pub(super) mask: Option<Mask>,
}

/// The booleans that travel with a tensor, and have its shape without the last axis.
#[derive(Clone, Copy)]
pub(super) struct Mask {
    pub(super) id: Id,
    /// Whether a recurrent layer or `TimeDistributed` has handed it on.
    pub(super) is_handed_on: bool,
}

impl Value {
    pub(super) fn floats(id: Id, shape: Option<Vec<Dim>>) -> Self {
        Self { id, ty: Type::Float, shape, mask: None }
    }

    pub(super) fn with_mask(self, mask: Option<Mask>) -> Self {
        Self { mask, ..self }
    }

    /// Its shape without the `dropped` last axes, and with a new last one.
    pub(super) fn shape_ending(&self, dropped: usize, width: usize) -> Option<Vec<Dim>> {
        let shape = self.shape.as_ref()?;
        Some([&shape[..shape.len().checked_sub(dropped)?], &[Dim::Fixed(width)]].concat())
    }
}

pub(super) struct Builder {
    pub(super) graph: Graph,
    /// That of the layer whose nodes are being added.
    pub(super) name: String,
    last: Id,
}

pub(super) fn ints(values: &[i64]) -> Setting {
    Setting::Ints(Ints(values.to_vec()))
}

impl Builder {
    pub(super) fn new() -> Self {
        Self { graph: Graph::new(OPSET), name: String::new(), last: ABSENT }
    }

    pub(super) fn fresh(&mut self) -> Id {
        self.last += 1;
        self.last
    }

    pub(super) fn constant(&mut self, tensor: Tensor) -> Id {
        let id = self.fresh();
        self.graph.constants.insert(id, tensor);
        id
    }

    pub(super) fn weights(&mut self, array: Array) -> Result<Id> {
        Ok(self.constant(Tensor::constant(Type::Float, array)?))
    }

    /// A vector of one integer.
    pub(super) fn index(&mut self, value: i64) -> Id {
        self.constant(Tensor::of(&[1], vec![value]).expect("one value fills it"))
    }

    /// Adds a node of one result.
    pub(super) fn node(&mut self, operator: &str, inputs: &[Id], attributes: &[(&str, Setting)]) -> Id {
        let output = self.fresh();
        let node = Node::new(&self.name, operator, inputs, &[output]);
        self.graph
            .body
            .nodes
            .push(attributes.iter().fold(node, |node, (name, setting)| node.with(name, setting.clone())));
        output
    }

    /// Gives the last node this layer, and more results, up to `count`.
    pub(super) fn attach(&mut self, layer: Recurrent, count: usize) -> Vec<Id> {
        let more = Vec::from_iter((1..count).map(|_| self.fresh()));
        let node = self.graph.body.nodes.last_mut().expect("there is a node");
        node.layer = Some(self.graph.layers.len() as u32);
        node.outputs.extend(more);
        self.graph.layers.push(PackedNode::Recurrent(layer));
        node.outputs.clone()
    }

    pub(super) fn cast(&mut self, value: &Value, ty: Type) -> Id {
        if value.ty == ty { value.id } else { self.node("Cast", &[value.id], &[("to", Setting::Int(ty as i64))]) }
    }

    /// One place along an axis, without that axis.
    pub(super) fn pick(&mut self, x: Id, axis: i64, place: i64) -> Id {
        let place = self.constant(Tensor::scalar(place));
        self.node("Gather", &[x, place], &[("axis", Setting::Int(axis))])
    }

    /// `x` with a new axis of size 1.
    pub(super) fn unsqueeze(&mut self, x: Id, axis: i64) -> Id {
        self.node("Unsqueeze", &[x], &[("axes", ints(&[axis]))])
    }

    pub(super) fn concat(&mut self, parts: &[Id], axis: i64) -> Id {
        self.node("Concat", parts, &[("axis", Setting::Int(axis))])
    }

    /// `x` where the `flags`, which lack its last axis, are true, and otherwise 0.
    pub(super) fn keep(&mut self, x: Id, flags: Id) -> Id {
        let (flags, zero) = (self.unsqueeze(flags, -1), self.constant(Tensor::scalar(0.0)));
        self.node("Where", &[flags, x, zero], &[])
    }
}
