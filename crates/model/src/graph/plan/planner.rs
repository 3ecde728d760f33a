//! Walking a graph with given shapes, and collecting the steps that are left to do.

use std::collections::HashMap;
use std::sync::Arc;

use bytemuck::cast_slice_mut;
use recurra::Precision;
use recurra_kernels::Target;

use super::step::{Action, Engine, Operand, Reads, Step, StepContext};
use crate::array::zeros;
use crate::graph::Graph;
use crate::graph::element::{Type, Word};
use crate::graph::ir::{ABSENT, Block, Id, Node};
use crate::graph::operators::{self, NodeCall};
use crate::graph::tensor::{InputSet, Storage, Tensor, check_shape};
use crate::inputs::Inputs;
use crate::limits::Allowance;
use crate::{Error, Result};

const CONSTANTS: &str = "the graph's constants";

/// Operators have one implementation, which folds constants and makes plans alike: see [`Planner::emit`].
pub(crate) struct Planner {
    pub(crate) target: Target,
    /// That of the weights which are packed only now.
    pub(crate) precision: Precision,
    /// For the constants that it computes.
    pub(crate) allowance: Allowance,
    pub(super) values: HashMap<Id, Tensor>,
    pub(super) steps: Vec<Step>,
    /// The inputs whose values it turned out to need. Planning has then failed, and starts again with those known.
    pub(super) wanted: InputSet,
    label: Arc<str>,
}

/// A step's dense result, and its costs.
pub(crate) struct Work<'a> {
    ty: Type,
    shape: &'a [usize],
    scratch: usize,
    flops: u64,
    /// How often each value of the result is updated, apart from those operations.
    passes: usize,
}

impl<'a> Work<'a> {
    pub(crate) fn new(ty: Type, shape: &'a [usize]) -> Self {
        Self { ty, shape, scratch: 0, flops: 0, passes: 1 }
    }

    pub(crate) fn floats(shape: &'a [usize]) -> Self {
        Self::new(Type::Float, shape)
    }

    /// In `f32`. It starts on a cache line.
    pub(crate) fn with_scratch(self, scratch: usize) -> Self {
        Self { scratch, ..self }
    }

    pub(crate) fn with_passes(self, passes: usize) -> Self {
        Self { passes, ..self }
    }

    /// It does as many multiply-adds as the product of `sizes`.
    pub(crate) fn with_products(self, sizes: &[usize]) -> Self {
        Self { flops: sizes.iter().fold(2_u64, |flops, &size| flops.saturating_mul(size as u64)), ..self }
    }
}

impl Planner {
    pub(crate) fn new(target: Target, precision: Precision) -> Self {
        let allowance = Allowance::unlimited();
        Self { target, precision, allowance, values: HashMap::new(), steps: Vec::new(), wanted: 0, label: "".into() }
    }

    /// Has `action` fill a result from the tensors that it `reads`: now if they are all constant, else in every run.
    /// An empty result needs no action. `T` is the word of its type.
    pub(crate) fn emit<T: Word>(
        &mut self,
        work: Work,
        reads: &[&Tensor],
        action: impl Fn(&mut [T], StepContext) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Tensor> {
        self.emit_boxed::<T>(work, reads, Box::new(move |result, context| action(cast_slice_mut(result), context)))
    }

    /// The part of [`Planner::emit`] that is compiled once, and not for each action.
    fn emit_boxed<T: Word>(&mut self, work: Work, reads: &[&Tensor], action: Action) -> Result<Tensor> {
        let Work { ty, shape, scratch, flops, passes } = work;
        check_shape(shape)?;
        let (count, operands): (usize, Vec<_>) =
            (shape.iter().product(), reads.iter().map(|&tensor| Operand::from(tensor)).collect());
        if count == 0 || reads.iter().all(|tensor| tensor.is_constant()) {
            self.allowance.spend_on::<T>(CONSTANTS, count)?;
            let mut result = zeros::<T>(shape)?;
            if count > 0 {
                // A broadcast operand takes no memory, but it does take time.
                let values = reads.iter().map(|tensor| tensor.len() as u64).sum::<u64>() + count as u64 * passes as u64;
                self.allowance.spend_time(CONSTANTS, values.saturating_mul(size_of::<T>() as u64).max(flops / 8))?;
                self.allowance.spend_on::<f32>(CONSTANTS, scratch)?;
                let reads = Reads { operands: &operands, inputs: Inputs::NONE, below: &[], above: (0, &[]) };
                // Of `i64`, so that the action may view it as either word.
                let mut scratch = zeros::<i64>(&[scratch.div_ceil(2)])?;
                let scratch = cast_slice_mut(&mut scratch);
                action(cast_slice_mut(&mut result), StepContext { reads, scratch, engine: &mut Engine::default() })?;
            }
            return Tensor::constant(ty, T::array(shape, result)?);
        }
        self.steps.push(Step {
            label: self.label.clone(),
            reads: operands,
            start: 0,
            len: count * (size_of::<T>() / size_of::<f32>()),
            scratch,
            flops,
            action,
        });
        let sources = reads.iter().fold(0, |sources, tensor| sources | tensor.sources);
        Tensor::dense(ty, Storage::Arena(self.steps.len() - 1), sources, shape)
    }

    /// The values of a tensor that decides shapes, branches or weights. `T` is the word of its type.
    pub(crate) fn known<T: Word>(&mut self, tensor: &Tensor) -> Result<Vec<T>> {
        let tensor = self.contiguous(tensor)?;
        let Storage::Constant(array) = &tensor.storage else {
            self.wanted |= tensor.sources;
            return Err(Error::invalid("an operand", "a constant", "one that depends on the inputs"));
        };
        self.allowance.spend_on::<T>(CONSTANTS, tensor.len())?;
        let mut values = zeros(&tensor.shape)?;
        values.copy_from_slice(&T::of(array.view())[tensor.offset..][..tensor.len()]);
        Ok(values)
    }

    pub(crate) fn ints(&mut self, tensor: &Tensor) -> Result<Vec<i64>> {
        self.known(tensor.expect_integers()?)
    }

    pub(crate) fn floats(&mut self, tensor: &Tensor) -> Result<Vec<f32>> {
        self.known(tensor.expect_type(Type::Float)?)
    }

    /// The one value of a tensor of integers.
    pub(crate) fn int(&mut self, tensor: &Tensor) -> Result<i64> {
        let scalar = self.reshape(tensor, &[])?;
        Ok(self.ints(&scalar)?[0])
    }

    /// The one value of a tensor of floats.
    pub(crate) fn float(&mut self, tensor: &Tensor) -> Result<f32> {
        let scalar = self.reshape(tensor, &[])?;
        Ok(self.floats(&scalar)?[0])
    }

    pub(crate) fn block(&mut self, graph: &Graph, block: &Block) -> Result<Vec<Tensor>> {
        for node in &block.nodes {
            let results = self.node(graph, node)?;
            self.values.extend(node.outputs.iter().copied().zip(results));
        }
        block.outputs.iter().map(|&id| self.value(graph, id)).collect()
    }

    /// The results of a node, up to the last that is used.
    pub(crate) fn node(&mut self, graph: &Graph, node: &Node) -> Result<Vec<Tensor>> {
        let call = self.call(graph, node)?;
        self.label = node.to_string().into();
        operators::lower(self, &call).map_err(|error| error.within(node))
    }

    pub(crate) fn call<'a>(&self, graph: &'a Graph, node: &'a Node) -> Result<NodeCall<'a>> {
        let inputs = node.inputs.iter().map(|&id| (id != ABSENT).then(|| self.value(graph, id)).transpose());
        Ok(NodeCall { graph, node, inputs: inputs.collect::<Result<_>>().map_err(|error| error.within(node))? })
    }

    fn value(&self, graph: &Graph, id: Id) -> Result<Tensor> {
        let value = self.values.get(&id).or_else(|| graph.constants.get(&id));
        value.cloned().ok_or_else(|| Error::missing(format_args!("value {id} of the graph")))
    }
}
