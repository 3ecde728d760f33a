//! The past steps that a tap keeps for each row.
//!
//! They lie in order, and new ones are put after them. When the room is used up, those that are still needed move to
//! the front, so a window is never in two pieces.

use bytemuck::{cast_slice, cast_slice_mut};
use recurra_kernels::{Map, Rows, RowsMut, Target, Unary, copy};

use super::Tick;
use crate::graph::kernel::Reads;
use crate::graph::nest::Nest;
use crate::graph::op::{Op, Reach, Tap};
use crate::graph::tensor::{Storage, Tensor};

/// The `f32` in front of the steps, which count them.
pub(super) const HEADER: usize = 2;

pub(super) struct History {
    pub(super) reach: Reach,
    /// The `f32` in a step.
    pub(super) width: usize,
    /// In steps.
    pub(super) kept: usize,
    capacity: usize,
    /// Where it is in the state of a row.
    pub(super) start: usize,
    /// The `f32` from one token of the source to the next.
    source_stride: usize,
    /// The first step of each run of neighbouring steps in a window, and the steps in such a run.
    runs: (Vec<usize>, usize),
    after: Vec<f32>,
    copy: Map,
}

/// The values of a dense constant.
pub(super) fn words(constant: &Tensor) -> &[f32] {
    let Storage::Constant(array) = &constant.storage else { unreachable!("it was folded") };
    &array.view().words()[constant.start_in_words()..][..constant.len() * constant.width()]
}

impl History {
    /// A chunk has at most so many `steps` of the source's clock.
    pub(super) fn new(op: &Op, tap: &Tap, steps: usize, start: usize, target: Target) -> Self {
        let (source, reach, kept) = (&op.reads[0], tap.reach, tap.kept);
        let (sizes, strides): (Vec<_>, Vec<_>) =
            [[1, 0]].iter().chain(&tap.window).map(|&[size, step]| (size, step)).unzip();
        let (nest, mut firsts) = (Nest::new(&sizes, [&strides]), Vec::new());
        let len = if nest.columns.strides == [1] { nest.columns.size } else { 1 };
        let push = |[first]: [usize; 1]| firsts.push(first);
        if len > 1 {
            nest.for_each_row(1, push)
        } else {
            nest.for_each_value(1, push)
        }
        Self {
            reach,
            width: source.len() / source.shape[0] * source.width() / reach.split,
            kept,
            capacity: 2 * kept + steps * reach.split + reach.after,
            start,
            source_stride: source.strides[0] * source.width(),
            runs: (firsts, len),
            after: words(&tap.padding[1]).to_vec(),
            copy: Map::new(target, Unary::COPY),
        }
    }

    /// The `f32` that it takes in the state of a row.
    pub(super) fn len(&self) -> usize {
        self.capacity.saturating_mul(self.width).saturating_add(HEADER)
    }

    /// Takes in the new steps of one row of the source, and then writes that row's windows.
    pub(super) fn advance(
        &self,
        state: &mut [f32],
        [source, own]: [Tick; 2],
        has_ended: bool,
        (reads, result): (Reads, &mut [f32]),
    ) {
        let (reach, width, rows) = (&self.reach, self.width, reads.place.rows);
        let (header, steps) = state[self.start..].split_at_mut(HEADER);
        let (mut end, after) = (count(header), if has_ended { reach.after } else { 0 });
        if end + source.steps * reach.split + after > self.capacity {
            steps.copy_within((end - self.kept) * width..end * width, 0);
            end = self.kept;
        }
        if source.steps > 0 {
            let token = reach.split * width;
            self.rows(
                [source.steps, token],
                (&mut steps[end * width..], token),
                (reads.get(0), rows * self.source_stride),
            );
            end += source.steps * reach.split;
        }
        copy(&mut steps[end * width..][..after * width], &self.after[..after * width]);
        end += after;
        set_count(header, end);

        let ((firsts, len), taken) = (&self.runs, reach.padded(source.done + source.steps) + after);
        for (index, first) in firsts.iter().enumerate().take_while(|_| own.steps > 0) {
            let from = &steps[(end + reach.first + own.done * reach.step + first - taken) * width..];
            let to = (&mut result[index * len * width..], rows * firsts.len() * len * width);
            self.rows([own.steps, len * width], to, (from, reach.step * width));
        }
    }

    #[inline]
    fn rows(&self, [rows, width]: [usize; 2], (to, to_stride): (&mut [f32], usize), (from, stride): (&[f32], usize)) {
        if rows == 1 || [to_stride, stride] == [width; 2] {
            return copy(&mut to[..rows * width], &from[..rows * width]);
        }
        self.copy.run([rows, width], RowsMut::new(to, to_stride), Rows::new(from, stride));
    }
}

/// A number that the state holds among its floats.
#[inline]
pub(super) fn count(words: &[f32]) -> usize {
    cast_slice::<f32, u32>(words)[0] as usize
}

#[inline]
pub(super) fn set_count(words: &mut [f32], count: usize) {
    cast_slice_mut::<f32, u32>(words)[0] = count as u32;
}
