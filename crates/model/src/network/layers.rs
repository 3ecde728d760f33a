//! The layers of a graph: its nodes that have weights.

use std::collections::HashSet;

use recurra::Rnn;

use super::Network;
use crate::error::quoted_list;
use crate::graph::filter::{Filter, Form};
use crate::graph::ir::{ABSENT, Id, Listing, Node};
use crate::graph::operators::recurrent::{LayerAttributes, QUANTIZED, is_standard};
use crate::graph::{Graph, PackedNode};
use crate::recurrent::Recurrent;
use crate::{Dim, Error, LayerInfo, Result};

impl Network {
    /// Nodes that share a layer are described once, under the name of the first.
    pub(crate) fn layers(&self) -> Vec<LayerInfo> {
        let (graph, mut seen) = (self.graph(), HashSet::new());
        let nodes = graph.body.walk().filter(|node| node.layer.is_none_or(|index| seen.insert(index)));
        let describe = |node: &Node| match (&node.listing, graph.layer_of(node)) {
            (Some(Listing { kind, inputs, outputs, weights, biases }), _) => {
                vec![LayerInfo::feed_forward(
                    kind,
                    [*inputs as usize, *outputs as usize],
                    *weights as usize,
                    *biases as usize,
                )]
            }
            (_, Some(PackedNode::Filter(Filter { form: Form::Products(layers), .. })))
                if graph.cells.absorbs(&layers[0]) =>
            {
                Vec::new()
            }
            (_, Some(PackedNode::Filter(filter))) => vec![self.describe_filter(node, filter)],
            (_, Some(layer)) => layer.recurrent().map(Recurrent::describe).unwrap_or_default(),
            _ if node.operator == "Loop" => {
                graph.cells.of_loop(&node.name).iter().flat_map(Recurrent::describe).collect()
            }
            _ if is_standard(&node.operator) => describe_unpacked(graph, node).unwrap_or_default(),
            _ => Vec::from_iter(describe_embedding(graph, node)),
        };
        let named = |node: &Node, layer: LayerInfo| if node.name.is_empty() { layer } else { layer.named(&node.name) };
        nodes.flat_map(|node| describe(node).into_iter().map(|layer| named(node, layer))).collect()
    }

    /// The packed recurrent layers, once each and in order.
    pub(crate) fn rnns(&self) -> Vec<Rnn> {
        let mut seen = HashSet::new();
        let layers = self.named_layers().filter(|(node, _)| node.layer.is_none_or(|index| seen.insert(index)));
        layers.map(|(_, layer)| layer.rnn().clone()).collect()
    }

    fn named_layers(&self) -> impl Iterator<Item = (&Node, Recurrent)> {
        let graph = self.graph();
        graph.body.walk().flat_map(|node| {
            let cells = if node.operator == "Loop" { graph.cells.of_loop(&node.name) } else { Vec::new() };
            graph
                .layer_of(node)
                .and_then(PackedNode::recurrent)
                .cloned()
                .into_iter()
                .chain(cells)
                .map(move |layer| (node, layer))
        })
    }

    /// The packed recurrent layer of this name.
    pub(crate) fn recurrent_layer(&self, name: &str) -> Result<Recurrent> {
        self.named_layers().find(|(node, _)| node.name == name).map(|(_, layer)| layer).ok_or_else(|| {
            let expected = match quoted_list(self.named_layers().map(|(node, _)| &node.name)) {
                names if names.is_empty() => "none, as the model stores no recurrent layer".to_owned(),
                names => format!("one of {names}"),
            };
            Error::invalid("prefix", expected, format_args!("`{name}`"))
        })
    }

    fn describe_filter(&self, node: &Node, filter: &Filter) -> LayerInfo {
        let (mut outputs, mut taps) = (filter.groups * filter.outputs, filter.depth() / filter.channels);
        let kind = match (filter.taps.len(), node.operator.as_str()) {
            (0, _) => "dense".to_owned(),
            // Its filter gives each phase of the result apart.
            (rank, "ConvTranspose") => {
                let product = |name| {
                    node.ints(name)
                        .ok()
                        .flatten()
                        .unwrap_or_default()
                        .iter()
                        .fold(1_usize, |all, &size| all.saturating_mul(size as usize))
                };
                (outputs, taps) = (outputs / product("strides").max(1), product("kernel_shape"));
                format!("conv-transpose{rank}d")
            }
            (rank, _) => format!("conv{rank}d"),
        };
        let weights = (outputs * filter.channels).saturating_mul(taps);
        let layer = LayerInfo::feed_forward(&kind, [filter.groups * filter.channels, outputs], weights, outputs);
        let form = if filter.is_depthwise() { "depthwise" } else { "product" };
        layer.with_kernel(format!("{} {} {form}", self.prepared.target.isa(), filter.type_name()))
    }
}

/// A recurrent node whose weights are inputs, if the graph declares their sizes.
fn describe_unpacked(graph: &Graph, node: &Node) -> Option<Vec<LayerInfo>> {
    let axis = if node.operator == QUANTIZED { 1 } else { 2 };
    let size = |id: Id| match graph.constants.get(&id) {
        Some(constant) => constant.shape.get(axis).copied(),
        None => match graph.inputs.iter().find(|input| input.id == id)?.port.shape()?.get(axis)? {
            Dim::Fixed(size) => Some(*size),
            _ => None,
        },
    };
    let [has_bias, has_peepholes] = [3, 7].map(|index| node.input(index) != ABSENT);
    let spec = LayerAttributes::read(node).ok()?.spec(size(node.input(1))?, size(node.input(2))?, has_peepholes);
    let runs = 2 * spec.cell().kind().gates() * usize::from(has_bias) + 3 * usize::from(has_peepholes);
    Some(LayerInfo::stack(&spec, spec.hidden_size().saturating_mul(runs), None))
}

fn describe_embedding(graph: &Graph, node: &Node) -> Option<LayerInfo> {
    let table = graph.constants.get(&node.input(0)).filter(|table| node.operator == "Gather" && table.ty.is_float())?;
    let (&[entries, width], Ok(None | Some(0))) = (&table.shape[..], node.int("axis")) else { return None };
    Some(LayerInfo::feed_forward("embedding", [entries, width], 0, table.len()))
}
