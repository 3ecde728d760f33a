//! Folding equal nodes once. An unrolled loop repeats what it does to its weights at every step.

use std::collections::HashMap;
use std::sync::Arc;

use prost::Message;

use crate::Result;
use crate::graph::Graph;
use crate::graph::ir::{ABSENT, Node};
use crate::graph::tensor::{Storage, Tensor};
use crate::graph::trace::Planner;

/// The most values in an array that is told by them, as each step has its own copy of axes, bounds and scales.
const SMALL: usize = 16;

/// Constants that have the same identity are equal, for as long as their arrays live.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct ConstantIdentity {
    array: OperandKey,
    view: (i64, usize, [Vec<usize>; 2]),
}

#[derive(PartialEq, Eq, Hash)]
enum OperandKey {
    Bytes(Vec<u8>),
    Address(usize),
}

impl ConstantIdentity {
    pub(super) fn of(constant: &Tensor) -> Self {
        let Tensor { storage: Storage::Constant(array), ty, offset, shape, strides, .. } = constant else {
            unreachable!("a graph holds only constants")
        };
        let array = match (array.as_f32(), array.as_i64()) {
            (Some(values), _) if values.len() <= SMALL => OperandKey::Bytes(bytemuck::cast_slice(values).to_vec()),
            (_, Some(values)) if values.len() <= SMALL => OperandKey::Bytes(bytemuck::cast_slice(values).to_vec()),
            _ => OperandKey::Address(Arc::as_ptr(array).addr()),
        };
        Self { array, view: (*ty as i64, *offset, [shape.to_vec(), strides.to_vec()]) }
    }
}

/// A node without its names, and its operands.
type NodeKey = (Vec<u8>, Vec<Option<ConstantIdentity>>);

/// The results of the nodes so far. The graph must keep its constants meanwhile.
#[derive(Default)]
pub(super) struct Memo(HashMap<NodeKey, Vec<Tensor>>);

impl Memo {
    /// Those of a node whose operands are all constant, unless one is a sequence.
    pub(super) fn results(&mut self, planner: &mut Planner, graph: &Graph, node: &Node) -> Result<Option<Vec<Tensor>>> {
        let outputs = node.outputs.iter().map(|&id| (id != ABSENT).into()).collect();
        let unnamed = Node { name: String::new(), inputs: Vec::new(), outputs, ..node.clone() };
        let key = (
            unnamed.encode_to_vec(),
            node.inputs.iter().map(|id| graph.constants.get(id).map(ConstantIdentity::of)).collect(),
        );
        if let Some(results) = self.0.get(&key) {
            return Ok(Some(results.clone()));
        }
        let results: Option<Vec<_>> =
            planner.node(graph, node)?.iter().map(|value| value.as_tensor().cloned()).collect();
        Ok(results.inspect(|results| _ = self.0.insert(key, results.clone())))
    }
}
