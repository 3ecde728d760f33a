//! A loop of known turns and shapes as a kernel: its body is a program, which takes the turns a chunk at a time.

use recurra_kernels::Target;

use super::{Argument, Blueprint, Chunk, Tick};
use crate::graph::kernel::{Arguments, Context, Kernel, Move, Needs};
use crate::graph::op::{Loop, Op};
use crate::graph::tensor::{Tensor, Variable};

/// A loop's operands, as the chunk that starts at `turn` sees them.
pub(crate) struct AtTurn<'a, A> {
    pub(crate) reads: &'a A,
    /// The `f32` by which each moves on in a turn.
    pub(crate) strides: &'a [usize],
    pub(crate) turn: usize,
}

impl<A: Arguments> Arguments for AtTurn<'_, A> {
    fn get(&self, index: usize) -> &[f32] {
        &self.reads.get(index)[self.turn * self.strides[index]..]
    }
}

pub(crate) fn compile(op: &Op, all: &Loop, target: Target) -> Kernel {
    let (Loop { turns, scanned, captured, .. }, mut body) = (all, all.body.clone());
    let (turns, first_scanned) = (*turns, body.carries.len());
    let first_captured = first_scanned + scanned.len();

    // A turn's part of a scanned tensor is read where it lies if it is dense, and is otherwise gathered.
    let mut arguments = Vec::from_iter(captured.iter().copied().zip(first_captured..));
    let mut strides = vec![0; op.reads.len()];
    for ([step, _], index) in scanned.iter().zip(first_scanned..) {
        let (whole, Some(mut variable)) = (op.reads[index].entry(0), step.as_variable()) else { continue };
        strides[index] = whole.strides[0] * whole.width();
        if !whole.entry(0).is_dense() {
            // No other variable has a number so high, nor do the copies that a schedule adds.
            variable = Variable { number: usize::MAX / 2 + index, ..variable };
            let part = Tensor { storage: variable.whole().storage, offset: 0, ..whole.entry(0) };
            body.ops.insert(0, Op::copy(part, step.clone()));
        }
        arguments.push((variable, index));
    }
    let argument = |variable: Variable| {
        let &(_, index) = arguments.iter().find(|(own, _)| *own == variable).expect("the loop reads it");
        Argument { index, stride: strides[index] / variable.width() }
    };

    let mut blueprint = Blueprint::new(body);
    // Scheduling may have found more that is not needed.
    let place = |state: &Tensor| all.body.carries.iter().position(|carry| carry.state.is_same(state));
    let initial = blueprint.carries().iter().filter_map(|carry| place(&carry.state));
    let initial =
        Vec::from_iter(initial.map(|index| (index, Move::gathering(target, &op.reads[index].slice(0, 0, 1, 1)))));
    let starts = Vec::from_iter(op.writes.iter().map(Tensor::start_in_words));
    let wanted = blueprint.carries().iter().enumerate().filter(|(_, carry)| carry.last.is_some());
    let last = Vec::from_iter(wanted.map(|(slot, _)| slot).zip(starts[all.stacked.len()..].iter().copied()));
    let steps = blueprint.periods_in_a_chunk(&[1], 1).min(turns);
    let program = blueprint.build(&[steps], 1, &argument, target);

    let needs = Needs { scratch: program.state_len.saturating_add(program.memory_len()), ..program.needs.clone() };
    let kernel = Kernel::for_each_token(move |result, Context { reads, scratch, engine, .. }| {
        let (state, memory) = scratch.split_at_mut(program.state_len);
        for (slot, (index, transfer)) in program.slots.iter().zip(&initial) {
            transfer.run(1, slot.overwrite(state), reads.get(*index));
        }
        for turn in (0..turns).step_by(steps) {
            let (arguments, steps) = (AtTurn { reads: &reads, strides: &strides, turn }, steps.min(turns - turn));
            let chunk = Chunk { ticks: &[Tick { done: turn, steps }], ..Chunk::SINGLE };
            program.run(chunk, state, &mut program.frame(&arguments, memory, engine))?;
            for (output, start) in program.outputs.iter().zip(&starts) {
                output.write(&arguments, memory, [steps, 1], &mut result[start + turn * output.len()..]);
            }
        }
        for &(slot, start) in &last {
            let values = program.slots[slot].read(state);
            result[start..][..values.len()].copy_from_slice(values);
        }
        Ok(())
    });
    Kernel { needs, ..kernel }
}
