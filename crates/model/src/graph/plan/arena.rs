//! Placing the steps' results in one block of memory, so that those which are never needed together share it.

use std::ops::Range;

use recurra_kernels::LINE;

use super::step::{Operand, Step};
use crate::graph::tensor::Storage;

/// Drops the steps that no output needs, and gives the others and their readers places. Returns the arena's size.
pub(super) fn lay_out(steps: &mut Vec<Step>, outputs: &mut [Operand]) -> usize {
    let mut last_use = vec![None; steps.len()];
    results(outputs).for_each(|result| last_use[*result] = Some(steps.len()));
    for (index, step) in steps.iter_mut().enumerate().rev() {
        if last_use[index].is_some() {
            results(&mut step.reads).for_each(|result| _ = last_use[*result].get_or_insert(index));
        }
    }

    // In order of address. The lowest gap that fits keeps a small model's results in the same few cache lines.
    let mut live: Vec<(Range<usize>, usize)> = Vec::new();
    let (mut starts, mut size) = (vec![0; steps.len()], 0);
    for (index, step) in steps.iter_mut().enumerate() {
        let Some(last) = last_use[index] else { continue };
        live.retain(|&(_, last)| last >= index);
        let (len, mut slot) = (step.len.next_multiple_of(LINE), 0);
        while let Some((taken, _)) = live.get(slot).filter(|(taken, _)| taken.start - step.start < len) {
            (step.start, slot) = (taken.end, slot + 1);
        }
        live.insert(slot, (step.start..step.start + len, last));
        (starts[index], size) = (step.start, size.max(step.start + len));
        results(&mut step.reads).for_each(|result| *result = starts[*result]);
    }
    results(outputs).for_each(|result| *result = starts[*result]);

    let mut is_needed = last_use.iter().map(Option::is_some);
    steps.retain(|_| is_needed.next() == Some(true));
    size
}

/// The operands that are results of steps.
fn results(operands: &mut [Operand]) -> impl Iterator<Item = &mut usize> {
    operands
        .iter_mut()
        .filter_map(|operand| if let Storage::Arena(step) = &mut operand.storage { Some(step) } else { None })
}
