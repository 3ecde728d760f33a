//! Operators that stand for a few plainer ones, as ONNX Runtime's optimiser and quantiser write them.
//!
//! Each is replaced by those on loading. So its weights are packed, and what follows is fused, as in any other graph.

mod fused;
mod quantized;

use crate::graph::builder::Builder;
use crate::graph::ir::{ABSENT, Id, Node, Setting};
use crate::graph::tensor::Tensor;

/// What keeps a node from running, in words that follow the name of its operator.
type Outcome<T = Id> = Result<T, String>;

struct Composite {
    name: &'static str,
    /// Their names, with spaces between them. An optional one ends in `?`, and `..` stands for any more.
    inputs: &'static str,
    attributes: &'static str,
    /// Returns the first result of the last node that it adds, which takes over the original's outputs.
    expand: fn(&mut Expansion) -> Outcome,
}

const fn composite(
    name: &'static str,
    inputs: &'static str,
    attributes: &'static str,
    expand: fn(&mut Expansion) -> Outcome,
) -> Composite {
    Composite { name, inputs, attributes, expand }
}

impl Composite {
    fn check(&self, node: &Node) -> Outcome<()> {
        let is_known = |name: &str| self.attributes.split(' ').any(|known| known == name);
        if let Some(attribute) = node.attributes.iter().find(|attribute| !is_known(&attribute.name)) {
            return Err(format!("with the attribute {}", attribute.name));
        }
        let names = Vec::from_iter(self.inputs.split(' '));
        for index in 0..names.len().max(node.inputs.len()) {
            match (names.get(index), node.input(index)) {
                (Some(&".."), _) => break,
                (Some(name), ABSENT) if !name.ends_with('?') => return Err(format!("without its input {name}")),
                (None, 1..) => return Err(format!("with more inputs than {}", names.len())),
                _ => {}
            }
        }
        Ok(())
    }
}

/// The nodes that take the place of `node`. One that cannot run keeps its place, and its operator says why.
pub(super) fn expand(builder: &mut Builder, node: Node) -> Vec<Node> {
    let mut all = fused::OPERATORS.iter().chain(quantized::OPERATORS);
    let Some(composite) = all.find(|composite| composite.name == node.operator) else { return vec![node] };
    let mut expansion = Expansion { builder, node: &node, outputs: node.outputs.clone(), nodes: Vec::new() };
    let outcome = composite.check(&node).and_then(|()| (composite.expand)(&mut expansion));
    let Expansion { outputs, mut nodes, .. } = expansion;
    match outcome {
        Ok(result) => {
            nodes.last_mut().filter(|last| last.output(0) == result).expect("it is the last's").outputs = outputs
        }
        Err(reason) => return vec![Node { operator: format!("{} {reason}", node.operator), ..node }],
    }
    nodes
}

/// A node, and those so far that replace it.
struct Expansion<'a> {
    builder: &'a mut Builder,
    node: &'a Node,
    /// Those of its outputs that are left for the last node to give.
    outputs: Vec<Id>,
    nodes: Vec<Node>,
}

impl Expansion<'_> {
    fn inputs<const N: usize>(&self) -> [Id; N] {
        std::array::from_fn(|index| self.node.input(index))
    }

    fn add(&mut self, operator: &str, inputs: &[Id], attributes: &[(&str, Setting)]) -> Id {
        let node = self.builder.loose(operator, inputs, attributes);
        let result = node.output(0);
        self.nodes.push(node);
        result
    }

    /// Adds a node that has the original's attributes of these `names`, which have spaces between them.
    fn inherit(&mut self, operator: &str, inputs: &[Id], names: &str) -> Id {
        let kept = self.node.attributes.iter().filter(|attribute| names.split(' ').any(|name| name == attribute.name));
        let node = Node { attributes: kept.cloned().collect(), ..self.builder.loose(operator, inputs, &[]) };
        let result = node.output(0);
        self.nodes.push(node);
        result
    }

    /// `x + addend`, where the addend is optional.
    fn plus(&mut self, x: Id, addend: Id) -> Id {
        if addend == ABSENT { x } else { self.add("Add", &[x, addend], &[]) }
    }

    fn scalar(&mut self, value: f32) -> Id {
        self.builder.constant(Tensor::scalar(value))
    }

    /// The attribute `name`, as `get` reads it.
    fn read<'a, T>(&'a self, name: &str, get: impl FnOnce(&'a Node, &str) -> crate::Result<T>) -> Outcome<T> {
        get(self.node, name).map_err(|_| format!("with an invalid {name}"))
    }

    fn flag(&self, name: &str) -> Outcome<bool> {
        Ok(self.read(name, Node::int)?.is_some_and(|value| value != 0))
    }
}
