//! One pass through time, of any length: a program that takes the steps a chunk at a time, and the sums after it.

use recurra_kernels::{LINE, Partition, Target, copy};

use super::total::{Terms, Total};
use crate::Result;
use crate::graph::kernel::Engine;
use crate::graph::op::Flow;
use crate::graph::program::looping::AtTurn;
use crate::graph::program::{Argument, Blueprint, Chunk, Program, Tick};
use crate::graph::tensor::Variable;

pub(super) struct Pass {
    /// Its outputs are the stacked ones, and then the factors of the totals.
    program: Program,
    pub(super) totals: Vec<Total>,
    /// For each argument, the `f32` by which it moves on in a step.
    strides: Vec<usize>,
    /// The most steps in a chunk.
    chunk: usize,
    is_reversed: bool,
}

/// What a pass reads and writes. Sequences are in the order of time, whichever way the pass goes.
pub(super) struct Operands<'a, 'b> {
    pub(super) steps: usize,
    pub(super) arguments: Vec<&'a [f32]>,
    pub(super) initial: &'a [&'a [f32]],
    pub(super) stacked: Vec<&'a mut [f32]>,
    pub(super) last: &'a mut [&'b mut [f32]],
    pub(super) totals: &'a mut [&'b mut [f32]],
}

impl Pass {
    /// `arguments` are all the variables that the flow is given. Those within the loop are new in each step.
    pub(super) fn new(
        flow: Flow,
        totals: Vec<Total>,
        arguments: &[Variable],
        is_reversed: bool,
        target: Target,
    ) -> Self {
        let stride = |variable: Variable| if variable.depth > 0 { variable.len } else { 0 };
        let argument = |variable| Argument {
            index: arguments.iter().position(|&own| own == variable).expect("the pass is given all that it reads"),
            stride: stride(variable),
        };
        let mut blueprint = Blueprint::new(flow).reversed(is_reversed);
        let wanted = totals.iter().map(Total::wanted_steps).max().unwrap_or(1);
        let chunk = blueprint.periods_in_a_chunk(&[1], 1).max(blueprint.steps_with_room(wanted));
        let strides = arguments.iter().map(|&variable| stride(variable) * variable.width()).collect();
        Self { program: blueprint.build(&[chunk], 1, &argument, target), totals, strides, chunk, is_reversed }
    }

    /// The operations in the products of the largest chunk of so many `steps`.
    pub(super) fn chunk_flops(&self, steps: usize) -> u64 {
        let step = self.totals.iter().map(Total::flops).fold(self.program.flops(), u64::saturating_add);
        step.saturating_mul(steps.min(self.chunk) as u64)
    }

    /// The sizes of the parts of its memory: the state, the program's own, the partial sums, and their scratch.
    fn parts(&self, threads: usize) -> [usize; 4] {
        let partials = self.totals.iter().map(Total::partial_len).sum();
        let scratch = self.totals.iter().map(|total| total.scratch_len(self.chunk, threads)).max().unwrap_or(0);
        // The last line lets a total read a little past its factors.
        [self.program.state_len, self.program.memory_len().next_multiple_of(LINE) + LINE, partials, scratch]
    }

    pub(super) fn memory_len(&self, threads: usize) -> usize {
        self.parts(threads).iter().sum()
    }

    /// The sizes of the operands are checked, and there is at least one step.
    pub(super) fn run(&self, mut operands: Operands, memory: &mut [f32], engine: &mut Engine) -> Result<()> {
        let (program, [state, own, partials, _]) = (&self.program, self.parts(engine.threads));
        let (state, memory) = memory.split_at_mut(state);
        let (own, memory) = memory.split_at_mut(own);
        let (partials, scratch) = memory.split_at_mut(partials);
        program.slots.iter().zip(operands.initial).for_each(|(slot, values)| copy(slot.overwrite(state), values));

        for (number, range) in Partition::new(operands.steps, self.chunk).in_turn(self.is_reversed).enumerate() {
            let (arguments, steps) =
                (&AtTurn { reads: &operands.arguments, strides: &self.strides, turn: range.start }, range.len());
            let chunk = Chunk { ticks: &[Tick { done: range.start, steps }], ..Chunk::SINGLE };
            program.run(chunk, state, &mut program.frame(arguments, own, engine))?;

            let (stacked, mut factors) = program.outputs.split_at(operands.stacked.len());
            for (output, to) in stacked.iter().zip(&mut operands.stacked) {
                output.write(arguments, own, [steps, 1], &mut to[range.start * output.len()..]);
            }
            let mut start = 0;
            for total in &self.totals {
                let outputs = factors.split_off(..total.factors.len()).expect("each factor is an output");
                let terms = Terms { outputs, arguments, arena: own, steps, is_first: number == 0 };
                total.add(&mut partials[start..][..total.partial_len()], &terms, scratch, engine);
                start += total.partial_len();
            }
        }

        program.slots.iter().zip(operands.last).for_each(|(slot, to)| copy(to, slot.read(state)));
        let mut start = 0;
        for (total, to) in self.totals.iter().zip(operands.totals) {
            total.finish(&partials[start..], to);
            start += total.partial_len();
        }
        Ok(())
    }
}
