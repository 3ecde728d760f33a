//! Nodes whose weights only a run has. They are packed when the node runs, and again only once they have changed.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use recurra::Precision;
use recurra_kernels::Target;

use super::{Planner, Value};
use crate::array::zeros;
use crate::graph::Graph;
use crate::graph::element::{Word, with_word};
use crate::graph::ir::Node;
use crate::graph::kernel::{Context, Kernel, Needs};
use crate::graph::op::{Flow, Op};
use crate::graph::operators::{self, NodeCall};
use crate::graph::program::{Chunk, Program};
use crate::graph::tensor::Tensor;
use crate::{Array, Result};

/// A node alone, with the shapes of its operands.
struct LateNode {
    graph: Graph,
    node: Node,
    target: Target,
    precision: Precision,
    /// Each that is given is the variable of its argument.
    inputs: Vec<Value>,
    /// The inputs that are weights, each with the number of its argument.
    weights: Vec<[usize; 2]>,
    /// The last weights, and the program that has them packed.
    last: ArcSwapOption<(Vec<Vec<u32>>, Program)>,
}

impl LateNode {
    /// `fill` gives the values of each weight, by the number of its argument.
    fn plan(&self, fill: impl Fn(usize, &mut [f32])) -> Result<(Vec<Vec<u32>>, Program)> {
        let (mut planner, mut inputs) = (Planner::new(self.target, self.precision.clone()), self.inputs.clone());
        planner.variables = inputs.len();
        let mut copies = Vec::new();
        for &[input, argument] in &self.weights {
            let weight = &mut inputs[input].tensors_mut()[0];
            let mut array: Array = with_word!(weight.ty, T => T::array(&weight.shape, zeros(&weight.shape)?)?);
            let words = array.overwrite_words(weight.ty.element_type(), &weight.shape)?;
            fill(argument, words);
            copies.push(bytemuck::cast_slice(words).to_vec());
            *weight = Tensor::constant(weight.ty, array)?;
        }
        let results = operators::lower(&mut planner, &NodeCall { graph: &self.graph, node: &self.node, inputs })?;
        let outputs = results.iter().flat_map(Value::tensors).cloned().collect();
        Ok((copies, Program::single(Flow::new(planner.take_ops(), outputs), self.target)))
    }

    fn run(&self, result: &mut [f32], starts: &[usize], Context { reads, scratch, engine, .. }: Context) -> Result<()> {
        let is_current = |last: &Arc<(Vec<Vec<u32>>, Program)>| {
            let is_same = |(&[_, argument], old): (&[usize; 2], &Vec<u32>)| {
                bytemuck::cast_slice::<f32, u32>(&reads.get(argument)[..old.len()]) == old
            };
            self.weights.iter().zip(&last.0).all(is_same)
        };
        let packed = match self.last.load_full().filter(is_current) {
            Some(packed) => packed,
            None => {
                let packed = Arc::new(self.plan(|argument, to| to.copy_from_slice(&reads.get(argument)[..to.len()]))?);
                self.last.store(Some(packed.clone()));
                packed
            }
        };
        let program = &packed.1;
        program.run(Chunk::SINGLE, &mut [], &mut program.frame(&reads, scratch, engine))?;
        for (output, &start) in program.outputs.iter().zip(starts) {
            output.write(&reads, scratch, [1, 1], &mut result[start..]);
        }
        Ok(())
    }
}

impl Planner {
    pub(super) fn pack_late(&mut self, call: &NodeCall) -> Result<Vec<Value>> {
        let (mut inputs, mut weights, mut reads) = (call.inputs.clone(), Vec::new(), Vec::new());
        for (index, input) in inputs.iter_mut().enumerate() {
            let Value::Tensor(operand) = input else { continue };
            if operators::weight_inputs(call.node).contains(&index) {
                weights.push([index, reads.len()]);
            }
            reads.push(self.contiguous(operand)?);
            *operand = Tensor::variable(operand.ty, reads.len() - 1, 0, &operand.shape)?;
        }
        let (graph, node, precision) = (Graph::new(call.graph.opset), call.node.clone(), self.precision.clone());
        let late =
            Arc::new(LateNode { graph, node, target: self.target, precision, inputs, weights, last: None.into() });

        // Any weights show the shapes of the results, and the memory that the node needs.
        let (_, sample) = late.plan(|_, _| ())?;
        let needs = Needs { scratch: sample.memory_len(), ..sample.needs.clone() };
        let writes =
            sample.outputs.iter().map(|output| self.variable(output.ty, &output.shape)).collect::<Result<_>>()?;
        let results = self.emit_all(Op::other(0, reads, writes, move |op, _| {
            let (late, starts) = (late.clone(), Vec::from_iter(op.writes.iter().map(Tensor::start_in_words)));
            Kernel { needs: needs.clone(), ..Kernel::for_each_token(move |to, context| late.run(to, &starts, context)) }
        }))?;
        Ok(results.into_iter().map(Value::Tensor).collect())
    }
}
