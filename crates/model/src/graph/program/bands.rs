//! A [chain](super::lines) of ops as one kernel. Its lines are the tokens of a program, which takes a *band* of them at
//! a time and has its last step write the chain's result.

use std::sync::Arc;

use recurra_kernels::{Partition, Target};

use super::lines::{estimate, rows_to_repay};
use super::looping::AtTurn;
use super::{Argument, Blueprint, Frame, Program, Stage, Work};
use crate::Result;
use crate::graph::kernel::{Context, Kernel, Place, Source, Units};
use crate::graph::op::{Flow, Meaning, Op};
use crate::graph::tensor::{Storage, Tensor, Variable};

/// The `f32` that a band's results should take: at least enough to repay the calls, and at most a part of the L2 cache.
const BAND_VALUES: [usize; 2] = [1 << 13, 1 << 16];
/// The rows that a product runs best on.
const FULL_ROWS: usize = 96;
/// The number of the variable that is a line of the first operand. No planner reaches it.
const FIRST_OPERAND: usize = usize::MAX / 8;

pub(super) struct Chain {
    /// The work of one line.
    pub(super) ops: Vec<Op>,
    lines: usize,
    /// What it reads from outside, each with the stride of its lines.
    operands: Vec<(Tensor, usize)>,
    result: Variable,
    label: Arc<str>,
    work: u64,
}

impl Chain {
    /// That which will do the work of `ops`. It has none of its own yet.
    pub(super) fn new(ops: &[Op], lines: usize) -> Self {
        let (last, work) = (&ops[ops.len() - 1], ops.iter().map(estimate).fold(0, u64::saturating_add));
        let result = last.results().next().expect("an op of a chain has one result");
        Self { ops: Vec::new(), lines, operands: Vec::new(), result, label: last.label.clone(), work }
    }

    /// What its ops read for the `line` of an outer `view`.
    pub(super) fn operand(&mut self, view: &Tensor, line: Tensor, stride: usize) -> Tensor {
        if view.is_constant() && stride == 0 {
            return line;
        }
        let known = self.operands.iter().position(|(other, own)| other.is_same(view) && *own == stride);
        let number = FIRST_OPERAND + known.unwrap_or(self.operands.len());
        self.operands.extend(known.is_none().then(|| (view.clone(), stride)));
        let variable = Variable { number, len: line.len(), is_float: view.ty.is_float(), depth: 0 };
        Tensor { storage: Storage::Variable(variable), offset: 0, ..line }
    }

    pub(super) fn into_op(self) -> Op {
        let (reads, label) = (self.operands.iter().map(|(view, _)| view.clone()).collect(), self.label.clone());
        let op = Op::other(0, reads, vec![self.result.whole()], move |_, target| self.compile(target));
        Op { label, ..op.meaning(Meaning::Bands) }
    }

    /// The lines in a band, if each takes so many `values`.
    fn band(&self, values: usize) -> usize {
        let products = self.ops.iter().filter(|op| op.weights().is_some());
        let [least, most] = BAND_VALUES.map(|all| all / values);
        let Some(rows) = products.map(|op| op.outer_shape().iter().product::<usize>()).min() else {
            return least.max(1);
        };
        let needed = rows_to_repay(self.ops.iter().filter_map(Op::weights).sum()).div_ceil(rows);
        FULL_ROWS.div_ceil(rows).min(most).max(needed).max(least)
    }

    fn compile(&self, target: Target) -> Kernel {
        let line = self.ops.iter().flat_map(Op::results).last().expect("there is an op").whole();
        let (len, mut blueprint) = (line.len() * line.width(), Blueprint::new(Flow::new(self.ops.clone(), vec![line])));
        let band = self.band(blueprint.growth(&[1], 1)).min(self.lines);
        let argument = |own: Variable| {
            let index = own.number - FIRST_OPERAND;
            Argument { index, stride: self.operands[index].1 }
        };
        let program = blueprint.build(&[band], 1, &argument, target);
        let strides = Vec::from_iter(self.operands.iter().map(|(view, stride)| stride * view.width()));
        let (units, flops) =
            (Units { count: self.lines, work: self.work, scratch: program.memory_len() }, program.flops());
        let kernel = Kernel::for_each_token(move |result, Context { reads, scratch, engine, .. }| {
            engine.share(units, result, scratch, &|own, result, memory, engine| {
                Partition::new(own.len(), band).iter().try_for_each(|lines| {
                    let arguments = AtTurn { reads: &reads, strides: &strides, turn: own.start + lines.start };
                    let to = &mut result[lines.start * len..lines.end * len];
                    program.run_band(lines.len(), &mut program.frame(&arguments, memory, engine), to)
                })
            })
        });
        Kernel { flops: flops.saturating_mul(self.lines as u64), ..kernel.with_scratch(units.scratch) }
    }
}

impl Program {
    /// Writes the one output of a program without state, for so many `tokens`.
    fn run_band(&self, tokens: usize, frame: &mut Frame, to: &mut [f32]) -> Result<()> {
        let (output, mut steps) = (&self.outputs[0], self.stages.iter().peekable());
        while let Some(Stage { work: Work::Batch(step), cost, .. }) = steps.next() {
            frame.engine.poll(cost.saturating_mul(tokens as u64))?;
            let is_output = matches!(output.operand, [(Source::Arena, own)] if own.start == step.result.start);
            if steps.peek().is_none() && is_output && step.result.stride == output.len() {
                return step.run_into(frame, tokens, to);
            }
            step.run(frame, Place { step: 0, rows: 1, token: 0 }, tokens)?;
        }
        // The last op was a copy that moved nothing within a line.
        output.write(frame.arguments, frame.arena, [tokens, 1], to);
        Ok(())
    }
}
