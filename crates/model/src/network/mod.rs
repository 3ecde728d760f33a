//! What a file becomes once loaded, whichever format it came in: a prepared graph, with its plans.
//!
//! It uses `graph` and what that does, and knows no format.

mod first_stack;
mod layers;
#[cfg(not(target_family = "wasm"))]
pub(crate) mod parts;
mod tiles;

use std::sync::Arc;

use recurra::Precision;
use recurra_kernels::Target;

use crate::graph::frames::Link;
use crate::graph::ir::Node;
use crate::graph::plan::Planned;
use crate::graph::tensor::Tensor;
use crate::graph::trace::Value;
use crate::graph::{Graph, Input, PackedNode};
use crate::inputs::Inputs;
use crate::limits::Allowance;
use crate::{Dim, Error, Port, Result};

/// The immutable part of a model.
pub(crate) struct Network {
    pub(crate) prepared: Planned,
    /// The graph as its file has it, if inputs with defaults were made constants of the other.
    open: Option<Planned>,
    /// The graph with state slots, if it has states or stateful layers.
    pub(crate) stateful: Option<(Planned, Vec<Link>)>,
}

impl Network {
    /// `graph` is prepared, and its layers are in `precision`.
    pub(crate) fn new(mut graph: Graph, open: Option<Graph>, target: Target, precision: &Precision) -> Self {
        let planned = |graph| Planned::new(graph, target, precision.clone());
        let has_stateful_layers = graph.body.nodes.iter().any(Node::is_stateful);
        if has_stateful_layers && !graph.takes_calls {
            open_length(&mut graph);
        }
        let plain = planned(Graph { forms: Arc::default(), ..graph });
        let graph = Graph { forms: Arc::new(tiles::forms(&plain)), ..plain.graph };
        let stateful = (has_stateful_layers || !graph.states.is_empty()).then(|| {
            let (graph, links) = graph.with_state_slots();
            (planned(graph), links)
        });
        let network = Self { prepared: planned(graph), open: open.map(planned), stateful };
        network.find_cells();
        network
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.prepared.graph
    }

    pub(crate) fn inputs(&self) -> Vec<Port> {
        self.open.as_ref().unwrap_or(&self.prepared).graph.inputs.iter().map(|input| input.port.clone()).collect()
    }

    /// What stands in for an input when it is not given.
    pub(crate) fn default_of(&self, name: &str) -> Option<&Tensor> {
        let graphs = self.open.iter().chain(self.stateful.as_ref().map(|(slots, _)| slots)).chain([&self.prepared]);
        graphs.flat_map(|planned| &planned.graph.inputs).find(|input| input.port.name() == name)?.default.as_ref()
    }

    /// The graph that has all of `inputs`.
    pub(crate) fn serving(&self, inputs: Inputs) -> &Planned {
        let has = |name: &str| self.graph().inputs.iter().any(|input| input.port.name() == name);
        self.open.as_ref().filter(|_| !inputs.names().all(has)).unwrap_or(&self.prepared)
    }

    pub(crate) fn open_graph(&self) -> Option<&Graph> {
        self.open.as_ref().map(|open| &open.graph)
    }

    /// The same network in `f32`, if any input that `is_given` was made a constant. Those are inputs again.
    pub(crate) fn thawed(&self, is_given: impl Fn(&str) -> bool) -> Result<Option<Self>> {
        let is_frozen = |input: &Input| self.graph().inputs.iter().all(|own| own.port.name() != input.port.name());
        let is_thawed = |input: &Input| is_frozen(input) && is_given(input.port.name());
        let Some(open) = self.open_graph().filter(|open| open.inputs.iter().any(is_thawed)) else { return Ok(None) };
        let fresh = || Graph { cells: Arc::default(), forms: Arc::default(), ..open.clone() };
        let mut graph = fresh();
        graph.freeze(|input| is_frozen(input) && !is_thawed(input));
        let stored = graph.constants.values().fold(0_usize, |sum, constant| sum.saturating_add(constant.len()));
        graph.prepare(self.prepared.target, Allowance::for_file(stored.saturating_mul(size_of::<f32>())))?;
        graph.sequence = self.graph().sequence.clone();
        Ok(Some(Self::new(graph, Some(fresh()), self.prepared.target, &Precision::F32)))
    }

    /// It is in `f32`.
    pub(crate) fn with_precision(&self, precision: &Precision) -> Result<Self> {
        let mut graph = Graph { cells: Arc::default(), ..self.graph().clone() };
        // The other layers of an amp model are too small to gain.
        let is_chain = graph.is_chain();
        if is_chain && self.rnns().is_empty() {
            return Err(Error::unsupported(precision, "only recurrent layers have it, and the model has none"));
        }
        for (index, layer) in graph.layers.iter_mut().enumerate() {
            let converted = match layer {
                PackedNode::Filter(filter) if !is_chain => {
                    filter.convert(self.prepared.target, filter.arithmetic(precision)).map(PackedNode::Filter)
                }
                PackedNode::Recurrent(layer) => layer.with_precision(precision).map(PackedNode::Recurrent),
                _ => continue,
            };
            let node = || self.graph().body.walk().find(|node| node.layer == Some(index as u32));
            *layer = converted.map_err(|error| error.within(node().map(Node::label).unwrap_or_default()))?;
        }
        let open = self.open.as_ref().map(|open| Graph { cells: Arc::default(), ..open.graph.clone() });
        Ok(Self::new(graph, open, self.prepared.target, precision))
    }

    /// Plans a small run of a graph that has loops, so that the cells among them are packed and can be listed. If that
    /// fails, each is found when a real run is planned.
    fn find_cells(&self) {
        let (graph, mut planner) = (self.graph(), self.prepared.planner());
        if graph.body.walk().all(|node| node.operator != "Loop") {
            return;
        }
        planner.allowance = Allowance::for_file(0);
        for input in &graph.inputs {
            let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 2 };
            let shape = Vec::from_iter(input.port.shape().unwrap_or_default().iter().map(size));
            let value: Option<Tensor> = input.default.clone().or_else(|| planner.variable(input.ty, &shape).ok());
            planner.values.insert(input.id, value.map_or(Value::Absent, Value::Tensor));
        }
        _ = planner.block(graph, &graph.body);
    }
}

/// A stateful Keras model is built for the steps of one call, but a sequence of any length is so many calls in a row.
fn open_length(graph: &mut Graph) {
    let main = graph.sequence.as_ref().map(|port| port.input_name().to_owned());
    let Some(input) =
        graph.inputs.iter_mut().find(|input| main.as_deref().is_none_or(|name| input.port.name() == name))
    else {
        return;
    };
    let built = input.port.shape().and_then(|shape| shape.get(1)).cloned();
    let outputs = graph
        .outputs
        .iter_mut()
        .filter(|port| matches!(port.shape(), Some([_, steps, _]) if Some(steps) == built.as_ref()));
    outputs.chain([&mut input.port]).for_each(|port| port.set_axis(1, Dim::steps()));
}
