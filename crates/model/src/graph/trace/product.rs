//! Matrix products, on the engine's tiles.

use std::sync::Arc;

use recurra::Activation;
use recurra_kernels::{Arithmetic, DenseKernel, PackedDense, Rows, RowsMut, Target};

use super::Planner;
use crate::array::zeros;
use crate::graph::element::Type;
use crate::graph::filter::{Filter, Plain};
use crate::graph::kernel::{Kernel, product};
use crate::graph::nest::Nest;
use crate::graph::op::{Kind, Meaning, Op};
use crate::graph::tensor::{Tensor, common_shape, permuted, sort_axes};
use crate::{Error, Result};

impl Planner {
    /// Applies a packed layer along the last axis.
    pub(crate) fn dense(&mut self, x: &Tensor, layer: &Arc<PackedDense>) -> Result<Tensor> {
        self.along_rows(x, layer.inputs(), |planner, rows| planner.products(rows, x.rank() - 1, [layer.clone()].into()))
    }

    /// Has `multiply` take the rows of `x`, each of so many `inputs`.
    pub(super) fn along_rows(
        &mut self,
        x: &Tensor,
        inputs: usize,
        multiply: impl FnOnce(&mut Self, Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        if x.expect_type(Type::Float)?.shape.last() != Some(&inputs) {
            return Err(Error::shape("the input", format_args!("that ends in {inputs}, as its weights do"), &x.shape));
        }
        // Rows are taken as they lie in memory, so a transposed sequence is not copied.
        let mut order = x.order();
        sort_axes(&mut order, &|axis| (axis == x.rank() - 1).into());
        let rows = self.in_rows(&x.permute(&order))?;
        Ok(multiply(self, rows)?.unpermute(&order))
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

    /// `[.., M, K]` by `[.., K, N]`, with the leading axes broadcast. A constant factor is packed now, and one that
    /// stays the same in a loop before that loop. Otherwise each matrix of `b` is packed whenever it is met.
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
        let swapped = |x: &Tensor| x.move_axis(x.rank() - 1, x.rank() - 2);
        match [a, b].map(Tensor::is_constant) {
            [false, true] => return self.multiply_by_constant(&a.broadcast(&shape([rows, depth]))?, b),
            [true, false] if rows > width => {
                return Ok(swapped(
                    &self.multiply_by_constant(&swapped(b).broadcast(&shape([width, depth]))?, &swapped(a))?,
                ));
            }
            _ => {}
        }
        // It has one matrix for all, or one for each. A stream may find that time runs through it.
        let is_fixed = |x: &Tensor, other: &Tensor| {
            let matrices = x.shape[..x.rank() - 2].iter().product::<usize>();
            x.depth() < other.depth() && !self.is_for_stream && [1, batch.iter().product()].contains(&matrices)
        };
        if is_fixed(b, a) {
            return self.multiply_by_fixed(&a.broadcast(&shape([rows, depth]))?, b);
        }
        if is_fixed(a, b) {
            return Ok(swapped(&self.multiply_by_fixed(&swapped(b).broadcast(&shape([width, depth]))?, &swapped(a))?));
        }
        // The packer takes a dense matrix either way round.
        let by_outputs = swapped(b).is_dense();
        let b = if by_outputs { b.clone() } else { self.contiguous(b)? }.broadcast(&shape([depth, width]))?;
        let a = self.in_rows(a)?.broadcast(&shape([rows, depth]))?;
        let (b, result) =
            (b.led_by(rows, 0).move_axis(0, batch.len()), self.variable(Type::Float, &shape([rows, width]))?);
        self.emit(Op::other(batch.len() + 1, vec![a, b], vec![result], compile_multiply))
    }

    /// `a` has all the leading axes. The matrices of `b` are packed now. Those that meet the same rows lie side by
    /// side, and the others are the groups of one product.
    fn multiply_by_constant(&mut self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let (last, [channels, width]) = (a.rank() - 1, *b.shape.last_chunk().expect("it is a matrix"));
        let b = b.broadcast(&[&a.shape[..last - 1], &[channels, width]].concat())?;
        let varies = |x: &Tensor, axis: usize| x.shape[axis] > 1 && x.strides[axis] > 0;
        let (own, mut rows) = (0..last - 1).partition::<Vec<_>, _>(|&axis| varies(&b, axis));
        let (grouped, beside) = own.into_iter().partition::<Vec<_>, _>(|&axis| varies(a, axis));
        let [groups, outputs] = [&grouped, &beside].map(|axes| permuted(&b.shape, axes).iter().product::<usize>());
        let form = Plain {
            weights: self.floats(&b.permute(&[&grouped[..], &beside, &[last, last - 1]].concat()))?,
            bias: zeros(&[groups, outputs, width])?,
        };
        let filter = Filter {
            taps: Vec::new(),
            groups,
            channels,
            outputs: outputs * width,
            activation: Activation::Identity,
            form,
        };
        self.allowance.spend_on::<f32>("the packed weights", filter.packed_len())?;
        let layers = filter.pack_products(self.target, Arithmetic::F32)?;

        rows.push(last - 1);
        let x = a.permute(&[&rows[..], &grouped, &[last]].concat());
        let x = self.reshape(&x, &[&x.shape[..rows.len()], &[groups * channels]].concat())?;
        let x = self.in_rows(&x)?;
        let (result, order) = (self.products(x, rows.len(), layers)?, [rows, grouped, beside, vec![last]].concat());
        Ok(self.reshape(&result, &[&permuted(&a.shape, &order[..last])[..], &[width]].concat())?.unpermute(&order))
    }

    /// `a` has all the leading axes. `b` is one matrix, or has one for each of those of `a`, which are then groups.
    fn multiply_by_fixed(&mut self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let (last, [depth, width]) = (a.rank() - 1, *b.shape.last_chunk().expect("it is a matrix"));
        let (groups, kernel) = (b.len() / (depth * width), DenseKernel::new(self.target, [depth, width]));
        let b = self.reshape(b, &[groups, depth, width])?;
        let is_by_rows = b.strides[1] != 1;
        let b = self.contiguous(&if is_by_rows { b } else { b.move_axis(2, 1) })?;
        let packed = self.variable(Type::Float, &[groups, kernel.packed_len()])?;
        let packed = self.emit(Op::other(1, vec![b], vec![packed], move |op, _| {
            let nest = Nest::new(op.outer_shape(), [&op.reads[0].strides, &op.writes[0].strides]);
            Kernel::new(move |result: &mut [f32], context| {
                let b = context.reads.get(0);
                nest.for_each_value(context.tokens, |[i, j]| kernel.pack(&mut result[j..], &b[i..], is_by_rows));
                Ok(())
            })
        }))?;

        let multiply = |planner: &mut Self, rows: Tensor| {
            let outer = &rows.shape[..rows.rank() - 1];
            let (packed, result) = (
                packed.broadcast(&[outer, &packed.shape].concat())?,
                planner.variable(Type::Float, &[outer, &[groups * width]].concat())?,
            );
            let op = Op::other(outer.len(), vec![rows.clone(), packed], vec![result], move |op, target| {
                product::compile_late(op, kernel, groups, target)
            });
            planner.emit(op.meaning(Meaning::Product { weights: groups * depth * width }))
        };
        if groups == 1 {
            return self.along_rows(a, depth, multiply);
        }
        let rows = a.move_axis(last - 1, 0);
        let x = self.reshape(&rows, &[rows.shape[0], groups * depth])?;
        let result = self.along_rows(&x, groups * depth, multiply)?;
        Ok(self.reshape(&result, &[&rows.shape[..last], &[width]].concat())?.move_axis(0, last - 1))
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
