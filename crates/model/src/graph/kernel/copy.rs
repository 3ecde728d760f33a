//! Moving values from one strided layout to another.

use bytemuck::{cast_slice, cast_slice_mut};
use recurra_kernels::{Map, Rows, RowsMut, Target, Unary, copy, transpose};

use super::Kernel;
use crate::graph::nest::Nest;
use crate::graph::op::Op;
use crate::graph::tensor::{Tensor, dense_strides};

pub(crate) struct Move {
    /// Over the destination and the source, unless there is nothing to copy.
    nest: Option<Nest<2>>,
    copy: Map,
}

impl Move {
    /// From `source`, whose first axis is the tokens, to a place that has these `strides`.
    pub(crate) fn new(target: Target, source: &Tensor, strides: &[usize]) -> Self {
        let nest = (source.len() > 0).then(|| {
            // An integer is moved as two floats.
            let width = if source.ty.is_float() { 1 } else { 2 };
            let words = |strides: &[usize]| Vec::from_iter(strides.iter().map(|stride| stride * width).chain([1]));
            let shape = [&source.shape[..], &[width]].concat();
            let mut nest = Nest::new(&shape, [&words(strides), &words(&source.strides)]);
            if nest.columns.strides[1] > 1 {
                nest.prefer_rows(|axis| axis.strides[1] == 1 && axis.strides[0] > 0);
            }
            nest
        });
        Self { nest, copy: Map::new(target, Unary::COPY) }
    }

    /// To a dense place.
    pub(crate) fn gathering(target: Target, source: &Tensor) -> Self {
        Self::new(target, source, &dense_strides(&source.shape))
    }

    /// From a dense place to the layout of `to`.
    pub(crate) fn scattering(target: Target, to: &Tensor) -> Self {
        Self::new(target, &Tensor { strides: dense_strides(&to.shape), ..to.clone() }, &to.strides)
    }

    #[inline]
    pub(crate) fn run(&self, tokens: usize, to: &mut [f32], from: &[f32]) {
        let Some(nest) = &self.nest else { return };
        if nest.is_line() && nest.columns.strides == [1, 1] {
            let len = nest.columns.turns(tokens);
            return copy(&mut to[..len], &from[..len]);
        }
        self.run_nested(nest, tokens, to, from);
    }

    fn run_nested(&self, nest: &Nest<2>, tokens: usize, to: &mut [f32], from: &[f32]) {
        let ([rows, width], [to_stride, from_stride]) = (nest.block(tokens), nest.rows.strides);
        match nest.columns.strides {
            [1, 1] => nest.for_each(tokens, |[i, j]| {
                self.copy.run([rows, width], RowsMut::new(&mut to[i..], to_stride), Rows::new(&from[j..], from_stride));
            }),
            [1, 0] => nest.for_each_row(tokens, |[i, j]| to[i..][..width].fill(from[j])),
            [1, stride] if from_stride == 1 => nest.for_each(tokens, |[i, j]| {
                transpose([width, rows], RowsMut::new(&mut to[i..], to_stride), Rows::new(&from[j..], stride));
            }),
            _ => {
                let (to, from): (&mut [u32], &[u32]) = (cast_slice_mut(to), cast_slice(from));
                nest.for_each_value(tokens, |[i, j]| to[i] = from[j]);
            }
        }
    }
}

pub(super) fn compile(op: &Op, target: Target) -> Kernel {
    let piece = |(from, to): (&Tensor, &Tensor)| (to.start_in_words(), Move::new(target, from, &to.strides));
    let pieces = Vec::from_iter(op.reads.iter().zip(&op.writes).map(piece));
    Kernel::new(move |result: &mut [f32], context| {
        for (index, (start, transfer)) in pieces.iter().enumerate() {
            transfer.run(context.tokens, &mut result[*start..], context.reads.get(index));
        }
        Ok(())
    })
}
