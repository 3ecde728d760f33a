//! Pointwise functions and reductions of floats.

use recurra_kernels::{ColumnFold, Function, Instruction, Target, TileProgram};

use super::Kernel;
use crate::graph::nest::Nest;
use crate::graph::op::Op;

const ARRAYS: usize = TileProgram::MAX_ARRAYS;

/// The innermost loop over the outer axes gives the program its rows.
pub(super) fn compile(op: &Op, instructions: &[Instruction], results: &[usize], target: Target) -> Kernel {
    let (views, unused) = (Vec::from_iter(op.reads.iter().chain(&op.writes)), vec![0; op.outer]);
    let strides = std::array::from_fn(|array| views.get(array).map_or(&unused[..], |view| &view.strides));
    let (nest, sources) = (Nest::<ARRAYS>::new(op.outer_shape(), strides), op.reads.len());

    let stride = |array: usize| match op.outer_shape().iter().all(|&size| size == 1) {
        true => views[array].strides[op.outer] * views[array].shape[op.outer],
        false => nest.columns.strides[array],
    };
    let results = Vec::from_iter(results.iter().enumerate().map(|(index, &line)| [line, stride(sources + index)]));
    let program = TileProgram::new(target, instructions, &Vec::from_iter((0..sources).map(stride)), &results);
    let (offsets, scratch) = (Vec::from_iter(op.writes.iter().map(|view| view.offset)), program.scratch_len());
    Kernel::new(move |result: &mut [f32], context| {
        let (rows, reads) = (nest.columns.turns(context.tokens), &context.reads);
        if nest.is_line() {
            program.run(rows, |source| reads.get(source), (result, |index| offsets[index]), context.scratch);
            return Ok(());
        }
        nest.for_each_row(context.tokens, |starts| {
            let start = |index: usize| offsets[index] + starts[sources + index];
            program.run(rows, |source| &reads.get(source)[starts[source]..], (result, start), context.scratch);
        });
        Ok(())
    })
    .with_scratch(scratch)
}

/// A fold whose terms are not next to each other. Every other function is fused, if only with itself.
pub(super) fn fold_columns(op: &Op, function: Function, target: Target) -> Kernel {
    let Function::Fold(reduction) = function else { unreachable!("it would have been fused") };
    let (x, fold) = (&op.reads[0], ColumnFold::new(target, reduction));
    let (nest, terms) =
        (Nest::new(op.outer_shape(), [&op.writes[0].strides, &x.strides]), [x.shape[op.outer], x.strides[op.outer]]);
    Kernel::new(move |result: &mut [f32], context| {
        let (x, tokens) = (context.reads.get(0), context.tokens);
        let mut run = |[i, j]: [usize; 2], width| fold.run(&mut result[i..][..width], &x[j..], terms, context.scratch);
        match nest.columns.strides {
            [1, 1] => nest.for_each_row(tokens, |starts| run(starts, nest.columns.turns(tokens))),
            _ => nest.for_each_value(tokens, |starts| run(starts, 1)),
        }
        Ok(())
    })
    .with_scratch(ColumnFold::SCRATCH)
}
