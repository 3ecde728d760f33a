//! Giving the parts of a network types of their own.

use std::sync::Arc;

use super::Network;
use crate::graph::filter::{Filter, Form};
use crate::graph::{Graph, PackedNode};

/// Weights that get one type together.
pub(crate) struct Part {
    /// The nodes that use them. In a format that names no nodes, one part has all.
    pub(crate) nodes: Vec<String>,
    /// Their places among the graph's layers. There are none for the stock cells of loops, which are packed when
    /// planned.
    layers: Vec<usize>,
}

impl Network {
    /// Those that can be in another type than `f32`.
    pub(crate) fn parts(&self) -> Vec<Part> {
        let (graph, mut parts) = (self.graph(), Vec::<Part>::new());
        let mut cells = Part { nodes: Vec::new(), layers: Vec::new() };
        for node in graph.body.walk() {
            let has_types = match graph.layer_of(node) {
                Some(PackedNode::Filter(filter @ Filter { form: Form::Products(layers), .. })) => {
                    filter.is_worth_narrowing() && !graph.is_chain() && !graph.cells.absorbs(&layers[0])
                }
                layer => matches!(layer, Some(PackedNode::Recurrent(_))),
            };
            if let Some(layer) = node.layer.map(|layer| layer as usize).filter(|_| has_types) {
                let found =
                    parts.iter().position(|part| part.layers.contains(&layer) || part.nodes.contains(&node.name));
                let index = found.unwrap_or_else(|| {
                    parts.push(Part { nodes: Vec::new(), layers: Vec::new() });
                    parts.len() - 1
                });
                parts[index].nodes.push(node.name.clone());
                parts[index].layers.push(layer);
            } else if node.operator == "Loop" && !graph.cells.of_loop(&node.name).is_empty() {
                cells.nodes.push(node.name.clone());
            }
        }
        parts.extend((!cells.nodes.is_empty()).then_some(cells));
        parts
    }

    /// The same network, with some `parts` as the same network in another type has them.
    pub(crate) fn with_parts<'a>(&self, parts: impl IntoIterator<Item = (&'a Part, &'a Self)>) -> Self {
        let (mut graph, mut precision) =
            (Graph { cells: Arc::default(), ..self.graph().clone() }, &self.prepared.precision);
        for (part, other) in parts {
            part.layers.iter().for_each(|&layer| graph.layers[layer] = other.graph().layers[layer].clone());
            precision = if part.layers.is_empty() { &other.prepared.precision } else { precision };
        }
        let open = self.open.as_ref().map(|open| Graph { cells: Arc::default(), ..open.graph.clone() });
        Self::new(graph, open, self.prepared.target, precision)
    }
}
