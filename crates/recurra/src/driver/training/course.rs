//! Where one direction's tokens lie in the caller's arrays.

use std::ops::Range;

use super::band::Band;
use crate::batch::layout::Batch;
use crate::batch::offsets::TokenOffsets;

/// A band, as one direction goes through it. A token is named by its step and the index of its row.
#[derive(Clone, Copy)]
pub(super) struct Course<'a> {
    pub(super) band: Band<'a>,
    /// The places in the mask, the resets and the attention.
    pub(super) flags: TokenOffsets<'a>,
    resets: Option<&'a [bool]>,
    reverse: bool,
    /// Whether the rows are neighbours in the batch, and have no padding.
    regular: bool,
}

impl<'a> Course<'a> {
    pub(super) fn new(batch: &Batch<'a>, band: Band<'a>, reverse: bool) -> Self {
        Self { band, flags: batch.places(1, None), resets: batch.resets, reverse, regular: batch.is_regular() }
    }

    /// A token's step in the caller's arrays.
    #[inline]
    pub(super) fn time(&self, step: usize, index: usize) -> usize {
        self.band.time(index, if self.reverse { self.opposite(step, index) } else { step })
    }

    /// A token's step in the other direction.
    #[inline]
    pub(super) fn opposite(&self, step: usize, index: usize) -> usize {
        self.band.rows[index].real - 1 - step
    }

    #[inline]
    pub(super) fn place(&self, places: TokenOffsets, step: usize, index: usize) -> usize {
        places.at(self.time(step, index), self.band.rows[index].index)
    }

    /// Visits runs of the tokens of `span` that have `width` values at `places`, and are `stride` apart in a buffer. A
    /// run is contiguous in both, and comes as its range in the buffer and its place.
    #[inline]
    pub(super) fn for_each_run(
        &self,
        span: &Range<usize>,
        places: TokenOffsets,
        [width, stride]: [usize; 2],
        mut visit: impl FnMut(Range<usize>, usize),
    ) {
        let rows = self.band.rows.len();
        let Some(apart) = places.even_stride(1, rows).filter(|_| self.regular) else {
            return self.band.for_each_token(span, |token, step, index| {
                visit(token * stride..token * stride + width, self.place(places, step, index));
            });
        };
        let (runs, len) = if apart == width && stride == width { (1, rows * width) } else { (rows, width) };
        for step in span.clone() {
            let (start, place) = ((step - span.start) * rows * stride, self.place(places, step, 0));
            (0..runs).for_each(|run| visit(start + run * stride..start + run * stride + len, place + run * apart));
        }
    }

    /// The places of the padding that row `index` passes over just before `step`, which may be one past its last.
    #[inline]
    pub(super) fn padding(&self, places: TokenOffsets, step: usize, index: usize) -> impl Iterator<Item = usize> {
        let row = self.band.rows[index];
        // The padding before this real token, in the order of time.
        let next = if self.reverse { row.real - step } else { step };
        let start = next.checked_sub(1).map_or(0, |previous| self.band.time(index, previous) + 1);
        let end = if next < row.real { self.band.time(index, next) } else { row.span };
        (start..end).map(move |time| places.at(time, row.index))
    }

    /// The rows that start from zero at `step`.
    #[inline]
    pub(super) fn resets(&self, step: usize) -> impl Iterator<Item = usize> {
        // The flag is on the later token in time, which a reverse course has just left.
        let flagged = if self.reverse { step.checked_sub(1) } else { Some(step) };
        self.resets.zip(flagged).into_iter().flat_map(move |(resets, flagged)| {
            (0..self.band.live(step)).filter(move |&index| resets[self.place(self.flags, flagged, index)])
        })
    }

    /// The first block of `steps`, which are not empty.
    pub(super) fn first_block(&self, steps: Range<usize>) -> Range<usize> {
        let end = steps.end.min(self.band.rows[self.band.live(steps.start) - 1].real);
        steps.start..self.reset_steps(steps.start + 1..end).next().unwrap_or(end)
    }

    /// The last block of `steps`, which are not empty.
    pub(super) fn last_block(&self, steps: Range<usize>) -> Range<usize> {
        let ended = self.band.rows.get(self.band.live(steps.end - 1));
        let start = steps.start.max(ended.map_or(0, |row| row.real));
        self.reset_steps(start..steps.end).next_back().unwrap_or(start)..steps.end
    }

    /// Those of `steps` at which some row is reset.
    fn reset_steps(&self, steps: Range<usize>) -> impl DoubleEndedIterator<Item = usize> {
        if self.resets.is_some() { steps } else { 0..0 }.filter(|&step| self.resets(step).next().is_some())
    }
}
