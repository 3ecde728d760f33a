//! A graph as a model: its plans, and the sessions that share them.

mod layers;
mod plan_cache;
mod single_node;

use std::sync::Arc;

use recurra::{Precision, Rnn};
use recurra_kernels::Target;

use self::plan_cache::PlanCache;
use super::sequential::Sequential;
use super::{Network, Resources, Runner, View};
use crate::graph::plan::{GraphPlan, PlanMemory};
use crate::graph::{Graph, PackedNode};
use crate::inputs::Inputs;
use crate::{Array, LayerInfo, Port, Result, SequencePort};

pub(crate) struct GraphNetwork {
    prepared: Planned,
    /// The graph as its file has it, if inputs with defaults were made constants of the other.
    open: Option<Planned>,
    target: Target,
    precision: Precision,
}

/// The instruction set that the engine packs for.
pub(crate) fn default_target() -> Result<Target> {
    Ok(Target::new(recurra::default_isa()?).expect("the default instruction set is one that the CPU has"))
}

impl GraphNetwork {
    /// `graph` is prepared, in `f32`.
    pub(crate) fn new(graph: Graph, open: Option<Graph>) -> Result<Self> {
        Self::in_precision(graph, open, &Precision::F32)
    }

    /// The layers of `graph` are in `precision`.
    pub(crate) fn in_precision(graph: Graph, open: Option<Graph>, precision: &Precision) -> Result<Self> {
        let (prepared, open) = (Planned::new(graph), open.map(Planned::new));
        Ok(Self { prepared, open, target: default_target()?, precision: precision.clone() })
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.prepared.graph
    }

    /// The graph that has all of `inputs`.
    fn serving(&self, inputs: Inputs) -> &Planned {
        let has = |name: &str| self.graph().inputs.iter().any(|input| input.port.name() == name);
        self.open.as_ref().filter(|_| !inputs.names().all(has)).unwrap_or(&self.prepared)
    }
}

/// A graph and its plans.
struct Planned {
    graph: Graph,
    plans: PlanCache,
}

impl Planned {
    fn new(graph: Graph) -> Self {
        Self { graph, plans: PlanCache::default() }
    }

    fn plan(&self, inputs: Inputs, target: Target, precision: &Precision) -> Result<Arc<GraphPlan>> {
        let fits = |plan: &GraphPlan| plan.fits(&self.graph, inputs);
        self.plans.find_or_make(fits, || GraphPlan::new(&self.graph, inputs, target, precision))
    }
}

impl Network for GraphNetwork {
    fn inputs(&self) -> Vec<Port> {
        self.open.as_ref().unwrap_or(&self.prepared).graph.inputs.iter().map(|input| input.port.clone()).collect()
    }

    fn outputs(&self) -> Vec<Port> {
        self.graph().outputs.clone()
    }

    fn sequence(&self) -> Option<SequencePort> {
        self.graph().sequence.clone()
    }

    fn layers(&self) -> Vec<LayerInfo> {
        self.describe()
    }

    fn rnns(&self) -> Vec<Rnn> {
        self.graph().layers.iter().filter_map(PackedNode::recurrent).map(|layer| layer.rnn().clone()).collect()
    }

    fn runner(self: Arc<Self>, resources: Resources) -> Box<dyn Runner> {
        Box::new(GraphRunner { network: self, last: None, memory: PlanMemory::new(resources.workspace()) })
    }

    fn sequential(&self) -> Result<Sequential> {
        self.as_chain()
    }

    fn with_precision(&self, precision: &Precision) -> Result<Arc<dyn Network>> {
        let mut graph = self.graph().clone();
        for (index, layer) in graph.layers.iter_mut().enumerate() {
            let converted = match layer {
                PackedNode::Filter(filter) => {
                    filter.convert(self.target, filter.arithmetic(precision)).map(PackedNode::Filter)
                }
                PackedNode::Recurrent(layer) => layer.with_precision(precision).map(PackedNode::Recurrent),
                PackedNode::QuantizedLstm(_) => continue,
            };
            let node = || self.graph().body.walk().find(|node| node.layer == Some(index as u32));
            *layer = converted.map_err(|error| node().into_iter().fold(error, crate::Error::within))?;
        }
        let open = self.open.as_ref().map(|open| open.graph.clone());
        Ok(Arc::new(Self::in_precision(graph, open, precision)?))
    }

    fn view(&self) -> View<'_> {
        View::Graph(self)
    }
}

struct GraphRunner {
    network: Arc<GraphNetwork>,
    /// The plan of the last run, and whether it is one of the prepared graph.
    last: Option<(Arc<GraphPlan>, bool)>,
    memory: PlanMemory,
}

impl Runner for GraphRunner {
    fn run(&mut self, inputs: Inputs<'_>, outputs: &mut [(String, Array)]) -> Result<u64> {
        let (network, planned) = (&*self.network, self.network.serving(inputs));
        let is_prepared = std::ptr::eq(planned, &network.prepared);
        let (plan, _) = match &mut self.last {
            Some(last) if last.1 == is_prepared && last.0.fits(&planned.graph, inputs) => last,
            last => last.insert((planned.plan(inputs, network.target, &network.precision)?, is_prepared)),
        };
        plan.run(inputs, &mut self.memory, outputs)?;
        Ok(plan.flops)
    }
}
