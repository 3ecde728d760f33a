//! Matrix products, on the engine's tiles.

use std::sync::Arc;

use recurra_kernels::{DenseKernel, PackedDense, Rows, RowsMut};

use crate::graph::element::Type;
use crate::graph::nest::Nest;
use crate::graph::plan::{Planner, Work};
use crate::graph::tensor::{Tensor, common_shape, permuted, sort_axes};
use crate::{Error, Result};

impl Planner {
    /// Applies a packed layer along the last axis.
    pub(crate) fn dense(&mut self, x: &Tensor, layer: &Arc<PackedDense>) -> Result<Tensor> {
        let (layer, [inputs, outputs]) = (Arc::clone(layer), [layer.inputs(), layer.outputs()]);
        if x.expect_type(Type::Float)?.shape.last() != Some(&inputs) {
            return Err(Error::shape("the input", format_args!("that ends in {inputs}, as its weights do"), &x.shape));
        }
        // Rows are taken as they lie in memory, so a transposed sequence is not copied.
        let mut order = x.order();
        sort_axes(&mut order, &|axis| (axis == x.rank() - 1).into());
        let (mut shape, rows) = (permuted(&x.shape, &order), x.len() / inputs);
        shape[x.rank() - 1] = outputs;
        let matrix = self.reshape(&x.permute(&order), &[rows, inputs])?;
        let matrix = self.in_rows(&matrix)?;

        let stride = matrix.strides[0];
        let work = Work::floats(&shape).with_scratch(layer.scratch_len(rows)).with_products(&[rows, inputs, outputs]);
        let result = self.emit(work, &[&matrix], move |result, context| {
            layer.run(rows, RowsMut::new(result, outputs), Rows::new(context.reads.get(0), stride), context.scratch);
            Ok(())
        })?;
        Ok(result.unpermute(&order))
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
        let swapped = b.move_axis(b.rank() - 1, b.rank() - 2);
        let by_outputs = swapped.is_dense();
        let b = if by_outputs { b.clone() } else { self.contiguous(b)? }.broadcast(&shape([depth, width]))?;
        let a = self.in_rows(a)?.broadcast(&shape([rows, depth]))?;

        let (nest, stride) = (Nest::new(&batch, [&a.strides, &b.strides]), a.strides[batch.len()]);
        let (kernel, shape) = (DenseKernel::new(self.target, [depth, width]), shape([rows, width]));
        let work = Work::floats(&shape).with_scratch(kernel.packed_len()).with_products(&[a.len(), width]);
        self.emit(work, &[&a, &b], move |result, context| {
            let (a, b) = (context.reads.get(0), context.reads.get(1));
            let (mut results, mut packed) = (result.chunks_exact_mut(rows * width), None);
            nest.for_each_value(|[i, j]| {
                if packed.replace(j) != Some(j) {
                    kernel.pack(context.scratch, &b[j..], !by_outputs);
                }
                let to = RowsMut::new(results.next().expect("there is a result for each pair"), width);
                kernel.run(context.scratch, rows, to, Rows::new(&a[i..], stride));
            });
            Ok(())
        })
    }

    /// The same tensor, with no gaps along its last axis.
    pub(super) fn in_rows(&mut self, x: &Tensor) -> Result<Tensor> {
        let last = x.rank() - 1;
        if x.shape[last] == 1 || x.strides[last] == 1 { Ok(x.clone()) } else { self.contiguous(x) }
    }
}
