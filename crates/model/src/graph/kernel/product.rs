//! Dense layers and convolutions. Each window of the operand is a row of a matrix product.

use std::sync::Arc;

use recurra_kernels::{Map, PackedDense, Rows, RowsMut, Target, Unary, row_stride};

use super::Kernel;
use crate::graph::nest::Nest;
use crate::graph::op::Op;
use crate::graph::tensor::Tensor;

/// Windows that are gathered for one product: whole tiles of rows, and enough of them to repay reading the weights.
const BAND: usize = 96;
/// A line of so many windows is multiplied where it lies, if each is one run.
const LONG_LINE: usize = 48;

pub(super) fn compile(op: &Op, layers: Arc<[Arc<PackedDense>]>, target: Target) -> Kernel {
    let (x, shape) = (&op.reads[0], op.outer_shape());
    let (starts, per_token) = (Nest::new(shape, [&x.strides]), shape[1..].iter().product::<usize>());
    let (most, depth, outputs) = (shape[0] * per_token, layers[0].inputs(), layers[0].outputs());
    let (channels, width) = (x.shape[x.rank() - 1] / layers.len(), layers.len() * outputs);
    let (runs, group_stride) = (runs(x, op.outer, channels), channels * x.strides[x.rank() - 1]);

    let in_place = runs.len() == 1 && (starts.is_line() || starts.columns.size >= LONG_LINE);
    let (band, pitch, [stride]) = (most.min(BAND), row_stride(depth), starts.columns.strides);
    let gathered = if in_place { 0 } else { band * pitch };
    let (scratch, copy) = (gathered + layers[0].scratch_len(most), Map::new(target, Unary::COPY));
    Kernel::new(move |result: &mut [f32], context| {
        let (line, positions) = (starts.columns.turns(context.tokens), context.tokens * per_token);
        if let ([layer], true) = (&layers[..], in_place && starts.is_line()) {
            let (to, from) = (RowsMut::new(result, width), Rows::new(context.reads.get(0), stride));
            layer.run_in_turn(context.reads.place.step, line, to, from, context.scratch);
            return Ok(());
        }
        let (windows, scratch) = context.scratch.split_at_mut(gathered);
        for (group, layer) in layers.iter().enumerate() {
            let x = &context.reads.get(0)[group * group_stride..];
            let (mut done, mut waiting) = (0, 0);
            let mut multiply = |done: &mut usize, rows: usize, from: Rows| {
                layer.run(rows, RowsMut::new(&mut result[*done * width + group * outputs..], width), from, scratch);
                *done += rows;
            };
            starts.for_each_row(context.tokens, |[mut start]| {
                if in_place {
                    return multiply(&mut done, line, Rows::new(&x[start..], stride));
                }
                let mut left = line;
                while left > 0 {
                    let rows = left.min(band - waiting);
                    for &[offset, len, column] in &runs {
                        let to = RowsMut::new(&mut windows[waiting * pitch + column..], pitch);
                        copy.run([rows, len], to, Rows::new(&x[start + offset..], stride));
                    }
                    (waiting, left, start) = (waiting + rows, left - rows, start + rows * stride);
                    if waiting == band || done + waiting == positions {
                        multiply(&mut done, std::mem::take(&mut waiting), Rows::new(windows, pitch));
                    }
                }
            });
        }
        Ok(())
    })
    .with_scratch(scratch)
    .with_products(&[per_token, depth, width])
}

/// The runs of memory in one group's window: each has its offset from the start, its length, and its place in the row.
fn runs(x: &Tensor, outer: usize, channels: usize) -> Vec<[usize; 3]> {
    let window = x.slice(x.rank() - 1, 0, channels, 1);
    let nest = Nest::new(&[&[1], &window.shape[outer..]].concat(), [&window.strides[outer - 1..]]);
    let (mut runs, len) = (Vec::new(), if nest.columns.strides == [1] { nest.columns.size } else { 1 });
    let push = |[offset]: [usize; 1]| runs.push([offset, len, runs.len() * len]);
    if len > 1 {
        nest.for_each_row(1, push)
    } else {
        nest.for_each_value(1, push)
    }
    runs
}
