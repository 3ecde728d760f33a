//! Moving values from one strided layout to another.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use recurra_kernels::{Map, Rows, RowsMut, Target, Unary, copy, transpose};

use super::{Engine, Kernel, Reads, Units};
use crate::Result;
use crate::graph::nest::Nest;
use crate::graph::op::Op;
use crate::graph::tensor::{Tensor, dense_strides};

/// No threads share a copy of fewer values.
const LEAST_SHARED: usize = 1 << 17;

/// Fewer rows do not repay the call of a kernel.
const FEW_ROWS: usize = 8;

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
            } else if nest.rows.size < FEW_ROWS {
                nest.prefer_rows(|axis| axis.size >= FEW_ROWS);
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

/// Large copies into one dense result, which threads divide by its *lines*: the places along its outermost axis.
pub(crate) struct SharedCopy {
    lines: usize,
    /// In `f32`.
    line: usize,
    pieces: Vec<Piece>,
}

struct Piece {
    lines: Range<usize>,
    /// Where it starts in a line, and how far its source moves from line to line.
    start: usize,
    stride: usize,
    /// Its tokens are the lines.
    transfer: Move,
}

impl SharedCopy {
    /// Each of `reads` goes to that of `writes`. Together those cover `len` values. All lack an axis for tokens.
    fn new(target: Target, reads: &[Tensor], writes: &[Tensor], len: usize) -> Option<Self> {
        let outermost =
            |to: &Tensor| (0..to.rank()).filter(|&axis| to.shape[axis] > 1).max_by_key(|&axis| to.strides[axis]);
        let strides = writes.iter().filter_map(|to| Some(to.strides[outermost(to)?]));
        let line = strides.max().filter(|&line| line > 0 && len.is_multiple_of(line))?;
        let piece = |(from, to): (&Tensor, &Tensor)| {
            let axis = outermost(to).filter(|&axis| to.strides[axis] == line);
            let [from, to] =
                [from, to].map(|view| axis.map_or_else(|| view.led_by(1, 0), |axis| view.move_axis(axis, 0)));
            let (first, start, width) = (to.offset / line, to.offset % line, to.width());
            (start + to.entry(0).extent() <= line).then(|| Piece {
                lines: first..first + to.shape[0],
                start: start * width,
                stride: from.strides[0] * width,
                transfer: Move::new(target, &from, &to.strides),
            })
        };
        let pieces = reads.iter().zip(writes).map(piece).collect::<Option<_>>()?;
        Some(Self { lines: len / line, line: line * writes[0].width(), pieces })
    }

    /// From `view` to a dense place.
    pub(crate) fn of_all(target: Target, view: &Tensor) -> Option<Self> {
        let to = (view.len() >= LEAST_SHARED).then(|| Tensor {
            offset: 0,
            strides: dense_strides(&view.shape),
            ..view.clone()
        })?;
        Self::new(target, std::slice::from_ref(view), &[to], view.len())
    }

    pub(crate) fn run(&self, result: &mut [f32], reads: Reads, engine: &mut Engine) -> Result<()> {
        let units = Units { count: self.lines, work: 16 * result.len() as u64, scratch: 0 };
        engine.share(units, result, &mut [], &|own, result, _, _| {
            for (index, Piece { lines, start, stride, transfer }) in self.pieces.iter().enumerate() {
                let (first, end) = (own.start.max(lines.start), own.end.min(lines.end));
                if first < end {
                    let from = &reads.get(index)[(first - lines.start) * stride..];
                    transfer.run(end - first, &mut result[(first - own.start) * self.line + start..], from);
                }
            }
            Ok(())
        })
    }
}

pub(super) fn compile(op: &Op, target: Target) -> Kernel {
    let piece = |(from, to): (&Tensor, &Tensor)| (to.start_in_words(), Move::new(target, from, &to.strides));
    let pieces = Vec::from_iter(op.reads.iter().zip(&op.writes).map(piece));
    let shared =
        op.results().next().filter(|result| op.writes[0].shape[0] == 1 && result.len >= LEAST_SHARED).and_then(
            |result| {
                let [reads, writes] =
                    [&op.reads, &op.writes].map(|views| Vec::from_iter(views.iter().map(|view| view.entry(0))));
                SharedCopy::new(target, &reads, &writes, result.len)
            },
        );
    Kernel::new(move |result: &mut [f32], context| {
        if let (Some(shared), 2..) = (&shared, context.engine.threads) {
            return shared.run(result, context.reads, context.engine);
        }
        for (index, (start, transfer)) in pieces.iter().enumerate() {
            transfer.run(context.tokens, &mut result[*start..], context.reads.get(index));
        }
        Ok(())
    })
}
