//! A graph compiled for given inputs: a flat list of steps over one arena.

mod arena;
mod planner;
mod signature;
mod step;

use recurra::{Precision, Workspace};
use recurra_kernels::{Buffer, Target, flushing};

pub(crate) use self::planner::{Planner, Work};
use self::signature::Assumption;
pub(crate) use self::step::{Engine, StepContext};
use self::step::{Operand, Reads, Step};
use super::Graph;
use super::compute::copy::Move;
use super::element::{Type, with_word};
use super::operators::obstacle;
use super::tensor::{InputSet, dense_strides, input_bit};
use crate::inputs::Inputs;
use crate::{Array, Error, Result};

/// It is immutable, so any number of sessions share it.
pub(crate) struct GraphPlan {
    /// One for each of the graph's inputs.
    assumptions: Vec<Assumption>,
    steps: Vec<Step>,
    /// Where each output is, and how it gets into its array.
    results: Vec<Operand>,
    outputs: Vec<(Type, Vec<usize>, Move)>,
    arena: usize,
    scratch: usize,
    /// Whether all its steps take subnormal numbers for zero, as products and recurrent layers always do.
    flushes: bool,
    pub(crate) flops: u64,
}

/// What a session needs to run plans. It grows to suit the largest.
pub(crate) struct PlanMemory {
    buffer: Buffer,
    engine: Engine,
}

impl PlanMemory {
    pub(crate) fn new(workspace: Workspace<'static>) -> Self {
        Self { buffer: Buffer::default(), engine: Engine { workspace, ..Engine::default() } }
    }
}

impl GraphPlan {
    /// Where a shape, a branch or a weight depends on the values of some inputs, those become constants of the plan.
    pub(crate) fn new(graph: &Graph, inputs: Inputs, target: Target, precision: &Precision) -> Result<Self> {
        if graph.body.nodes.iter().any(|node| obstacle(node).is_some()) {
            return Err(graph.cannot_run());
        }
        let mut pinned = 0;
        loop {
            let mut planner = Planner::new(target, precision.clone());
            match Self::attempt(&mut planner, graph, inputs, pinned) {
                Err(_) if planner.wanted & !pinned != 0 => pinned |= planner.wanted,
                result => return result,
            }
        }
    }

    fn attempt(planner: &mut Planner, graph: &Graph, inputs: Inputs, pinned: InputSet) -> Result<Self> {
        let mut assumptions = Vec::new();
        for (index, input) in graph.inputs.iter().enumerate() {
            let (given, is_pinned) = (inputs.get(input.port.name()), pinned & input_bit(index) != 0);
            let (assumption, tensor) = Assumption::new(index, input, given, is_pinned)?;
            planner.values.insert(input.id, tensor);
            assumptions.push(assumption);
        }
        let tensors = planner.block(graph, &graph.body)?;

        let mut results: Vec<_> = tensors.iter().map(Operand::from).collect();
        let mut steps = std::mem::take(&mut planner.steps);
        let arena = arena::lay_out(&mut steps, &mut results);
        let outputs = tensors.into_iter().map(|tensor| {
            let transfer = Move::new(planner.target, &tensor, &dense_strides(&tensor.shape));
            (tensor.ty, tensor.shape, transfer)
        });
        Ok(Self {
            assumptions,
            results,
            outputs: outputs.collect(),
            arena,
            scratch: steps.iter().map(|step| step.scratch).max().unwrap_or(0),
            flushes: !graph.has_subnormal_scalar(),
            flops: steps.iter().map(|step| step.flops).fold(0, u64::saturating_add),
            steps,
        })
    }

    /// Whether it serves these inputs of the graph that it was made from.
    pub(crate) fn fits(&self, graph: &Graph, inputs: Inputs) -> bool {
        let mut pairs = self.assumptions.iter().zip(&graph.inputs);
        pairs.all(|(assumption, input)| assumption.holds(input, inputs.get(input.port.name())))
    }

    /// It [fits](GraphPlan::fits) the inputs. If it fails, the outputs are as they were, unless memory ran out.
    pub(crate) fn run(&self, inputs: Inputs, memory: &mut PlanMemory, outputs: &mut [(String, Array)]) -> Result<()> {
        let (PlanMemory { buffer, engine }, len) = (memory, self.arena.saturating_add(self.scratch));
        if buffer.len() < len {
            *buffer = Buffer::default(); // so that the two never exist together
            *buffer = Buffer::zeroed(len).map_err(Error::out_of_memory)?;
        }
        let (arena, scratch) = buffer.split_at_mut(self.arena);
        let mut run = |step: &Step| {
            let (below, rest) = arena.split_at_mut(step.start);
            let (result, above) = rest.split_at_mut(step.len.next_multiple_of(2));
            let reads = Reads { operands: &step.reads, inputs, below, above: (step.start + result.len(), above) };
            let context = StepContext { reads, scratch: &mut scratch[..step.scratch], engine };
            (step.action)(&mut result[..step.len], context).map_err(|error| error.within(&step.label))
        };
        let mut run_all = || self.steps.iter().try_for_each(&mut run);
        if self.flushes { flushing(run_all) } else { run_all() }?;

        let reads = Reads { operands: &self.results, inputs, below: arena, above: (0, &[]) };
        for (index, ((ty, shape, transfer), (_, array))) in self.outputs.iter().zip(outputs).enumerate() {
            with_word!(ty, T => transfer.run(array.overwrite::<T>(shape)?, reads.get(index)));
        }
        Ok(())
    }
}
