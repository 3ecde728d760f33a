//! Matrix products, on the engine's tiles.

use std::sync::Arc;

use recurra_kernels::{DenseKernel, PackedDense, Rows, RowsMut, Target};

use super::Planner;
use crate::graph::element::Type;
use crate::graph::kernel::Kernel;
use crate::graph::nest::Nest;
use crate::graph::op::{Kind, Op};
use crate::graph::tensor::{Tensor, common_shape, sort_axes};
use crate::{Error, Result};

impl Planner {
    /// Applies a packed layer along the last axis.
    pub(crate) fn dense(&mut self, x: &Tensor, layer: &Arc<PackedDense>) -> Result<Tensor> {
        let inputs = layer.inputs();
        if x.expect_type(Type::Float)?.shape.last() != Some(&inputs) {
            return Err(Error::shape("the input", format_args!("that ends in {inputs}, as its weights do"), &x.shape));
        }
        // Rows are taken as they lie in memory, so a transposed sequence is not copied.
        let mut order = x.order();
        sort_axes(&mut order, &|axis| (axis == x.rank() - 1).into());
        let rows = self.in_rows(&x.permute(&order))?;
        Ok(self.products(rows, x.rank() - 1, [layer.clone()].into())?.unpermute(&order))
    }

    /// Each place along the `outer` axes of `windows` is a row of a product. Each group of channels has a layer.
    pub(super) fn products(
        &mut self,
        windows: Tensor,
        outer: usize,
        layers: Arc<[Arc<PackedDense>]>,
    ) -> Result<Tensor> {
        let result =
            self.variable(Type::Float, &[&windows.shape[..outer], &[layers.len() * layers[0].outputs()]].concat())?;
        self.emit(Op::new(Kind::Product(layers), outer, vec![windows], vec![result]))
    }

    /// `[.., M, K]` by `[.., K, N]`, with the leading axes broadcast. Each matrix of `b` is packed in every run.
    pub(crate) fn multiply(&mut self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let split = |x: &Tensor| x.shape.split_last_chunk().map(|(batch, &matrix)| (batch.to_vec(), matrix));
        let (batch, [rows, depth, width]) =
            match (split(a.expect_type(Type::Float)?), split(b.expect_type(Type::Float)?)) {
                (Some((first, [rows, depth])), Some((second, [terms, width]))) if terms == depth => {
                    (common_shape([&first[..], &second])?, [rows, depth, width])
                }
                _ => return Err(Error::shape("the second factor", format_args!("that suits {:?}", a.shape), &b.shape)),
            };
        let shape = |matrix: [usize; 2]| [&batch[..], &matrix].concat();
        if a.len() == 0 || b.len() == 0 {
            return Tensor::scalar(0.0).broadcast(&shape([rows, width]));
        }
        // The packer takes a dense matrix either way round.
        let by_outputs = b.move_axis(b.rank() - 1, b.rank() - 2).is_dense();
        let b = if by_outputs { b.clone() } else { self.contiguous(b)? }.broadcast(&shape([depth, width]))?;
        let a = self.in_rows(a)?.broadcast(&shape([rows, depth]))?;
        let (b, result) =
            (b.led_by(rows, 0).move_axis(0, batch.len()), self.variable(Type::Float, &shape([rows, width]))?);
        self.emit(Op::other(batch.len() + 1, vec![a, b], vec![result], compile_multiply))
    }

    /// The same tensor, with no gaps along its last axis.
    pub(crate) fn in_rows(&mut self, x: &Tensor) -> Result<Tensor> {
        let last = x.rank() - 1;
        if x.shape[last] == 1 || x.strides[last] == 1 { Ok(x.clone()) } else { self.contiguous(x) }
    }
}

/// Each row of the first factor has a matrix of the second. Those that have the same one are multiplied together.
fn compile_multiply(op: &Op, target: Target) -> Kernel {
    let (a, b) = (&op.reads[0], &op.reads[1]);
    let ([depth, width], is_by_rows) = ([0, 1].map(|axis| b.shape[op.outer + axis]), b.strides[op.outer + 1] == 1);
    let nest = Nest::new(op.outer_shape(), [&a.strides, &b.strides, &op.writes[0].strides]);
    let (across, along) =
        if nest.columns.strides[1] == 0 { (nest.rows, nest.columns) } else { (nest.columns, nest.rows) };
    let kernel = DenseKernel::new(target, [depth, width]);
    Kernel::new(move |result: &mut [f32], context| {
        let (a, b, tokens, mut packed) = (context.reads.get(0), context.reads.get(1), context.tokens, None);
        let mut multiply = |[i, j, k]: [usize; 3], rows: usize| {
            if packed.replace(j) != Some(j) {
                kernel.pack(context.scratch, &b[j..], is_by_rows);
            }
            let (to, from) = (RowsMut::new(&mut result[k..], along.strides[2]), Rows::new(&a[i..], along.strides[0]));
            kernel.run(context.scratch, rows, to, from);
        };
        match along.strides[1] {
            0 => nest.for_each(tokens, |starts| {
                (0..across.turns(tokens)).for_each(|turn| multiply(across.advance(starts, turn), along.turns(tokens)));
            }),
            _ => nest.for_each_value(tokens, |starts| multiply(starts, 1)),
        }
        Ok(())
    })
    .with_scratch(kernel.packed_len())
    .with_products(&[&op.outer_shape()[1..], &[depth, width]].concat())
}
