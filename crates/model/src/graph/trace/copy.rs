//! Moving values: making a view dense, and putting a tensor together from pieces.

use super::Planner;
use crate::graph::dims::Dims;
use crate::graph::element::Type;
use crate::graph::op::{Kind, Op};
use crate::graph::tensor::{Tensor, check_shape, dense_strides, permuted, sort_axes};
use crate::{Error, Result};

/// A tensor, and where it goes in a dense result.
pub(crate) struct Placed {
    pub(crate) source: Tensor,
    pub(crate) start: usize,
    pub(crate) strides: Dims,
}

impl Planner {
    /// The pieces are of type `ty`, and cover the shape. Where they overlap, the later one stands.
    pub(crate) fn assemble(&mut self, ty: Type, shape: &[usize], mut pieces: Vec<Placed>) -> Result<Tensor> {
        pieces.retain(|piece| piece.source.len() > 0);
        let result = self.variable(ty, shape)?;
        let place = |piece: Placed| (result.view(piece.start, piece.source.shape.clone(), piece.strides), piece.source);
        let (writes, reads) = pieces.into_iter().map(place).unzip();
        let written = self.emit_all(Op::new(Kind::Copy, 0, reads, writes))?.pop();
        Ok(Tensor { storage: written.map_or(result.storage, |view| view.storage), ..result })
    }

    /// The same tensor, in row-major order with no gaps.
    pub(crate) fn contiguous(&mut self, x: &Tensor) -> Result<Tensor> {
        let strides = dense_strides(&x.shape);
        if x.is_dense() {
            return Ok(x.view(0, x.shape.clone(), strides));
        }
        self.assemble(x.ty, &x.shape, vec![Placed { source: x.clone(), start: 0, strides }])
    }

    pub(crate) fn reshape(&mut self, x: &Tensor, shape: &[usize]) -> Result<Tensor> {
        check_shape(shape)?;
        if shape.iter().product::<usize>() != x.len() {
            return Err(Error::shape("an operand", format_args!("with as many values as {shape:?}"), &x.shape));
        }
        match x.try_reshape(shape) {
            Some(view) => Ok(view),
            None => Ok(self.contiguous(x)?.view(0, shape.to_vec(), dense_strides(shape))),
        }
    }

    /// There is at least one part. The result lies in memory as the largest does.
    pub(crate) fn concat(&mut self, parts: &[Tensor], axis: usize) -> Result<Tensor> {
        let lead = parts.iter().rev().max_by_key(|part| part.len()).expect("there is a part");
        let mut shape = lead.shape.clone();
        for part in parts {
            shape[axis] = part.shape.get(axis).copied().unwrap_or(0);
            part.expect_type(lead.ty)?.expect_shape("a part", &shape)?;
        }
        shape[axis] = parts.iter().fold(0_usize, |size, part| size.saturating_add(part.shape[axis]));
        if shape == lead.shape {
            return Ok(lead.clone());
        }
        check_shape(&shape)?;

        // An axis of size 1 has no place of its own in memory, and outermost makes the longest runs.
        let mut order = lead.order();
        sort_axes(&mut order, &|other| (other != axis || lead.shape[axis] > 1).into());
        let shape = permuted(&shape, &order);
        let (strides, mut start) = (dense_strides(&shape), 0);
        let step = strides[order.iter().position(|&other| other == axis).expect("an order has every axis")];
        let pieces = parts.iter().map(|part| {
            let piece = Placed { source: part.permute(&order), start, strides: strides.clone() };
            start += part.shape[axis] * step;
            piece
        });
        Ok(self.assemble(lead.ty, &shape, pieces.collect())?.unpermute(&order))
    }

    /// `x` with copies of the scalar `fill` before and after each axis, as a dense tensor. A negative margin crops.
    pub(crate) fn pad(&mut self, x: &Tensor, margins: &[[i64; 2]], fill: &Tensor) -> Result<Tensor> {
        let (mut inner, mut shape, mut before) = (x.clone(), Vec::new(), Vec::new());
        for (axis, (&size, &[first, last])) in x.shape.iter().zip(margins).enumerate() {
            let size = size as i64;
            let padded = crate::graph::tensor::size("a padded size", size.saturating_add(first).saturating_add(last))?;
            let start = first.saturating_neg().clamp(0, size);
            let end = size.saturating_add(last.min(0)).max(start);
            inner = inner.slice(axis, start as usize, (end - start) as usize, 1);
            shape.push(padded);
            before.push(first.clamp(0, padded as i64) as usize);
        }
        if shape[..] == inner.shape[..] {
            return self.contiguous(&inner);
        }
        let (border, strides) = (fill.expect_type(x.ty)?.broadcast(&shape)?, dense_strides(&shape));
        let mut pieces = Vec::new();
        for (axis, &size) in shape.iter().enumerate() {
            let end = before[axis] + inner.shape[axis];
            for (start, len) in [(0, before[axis]), (end, size - end)] {
                let source = border.slice(axis, start, len, 1);
                pieces.push(Placed { source, start: start * strides[axis], strides: strides.clone() });
            }
        }
        let start = before.iter().zip(&strides).map(|(places, stride)| places * stride).sum();
        pieces.push(Placed { source: inner, start, strides });
        self.assemble(x.ty, &shape, pieces)
    }
}
