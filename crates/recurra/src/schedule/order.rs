//! Where one direction finds the tokens of each step in the caller's arrays.

use std::ops::Range;

use super::band::Band;
use crate::batch::layout::Batch;
use crate::batch::offsets::TokenOffsets;

/// A band, as one direction goes through it. A token is named by its step and the index of its row.
#[derive(Clone, Copy)]
pub(crate) struct Schedule<'a> {
    pub(crate) band: Band<'a>,
    /// The places in the mask, the resets and the attention.
    pub(crate) flags: TokenOffsets<'a>,
    pub(super) times: Times<'a>,
    pub(super) reverse: bool,
    pub(super) resets: Option<&'a [bool]>,
    /// Whether the rows are neighbours in the batch, and have no padding and no resets.
    pub(super) regular: bool,
}

/// Where to look up the time of a real token.
#[derive(Clone, Copy)]
pub(super) enum Times<'a> {
    /// Nowhere: without a mask, a row's real tokens are its first.
    Unmasked,
    /// In the band's list.
    Listed,
    /// In `[steps, rows]`, which begins one step before `start`.
    Window { times: &'a [usize], start: usize, rows: usize },
}

impl<'a> Schedule<'a> {
    /// If the batch has a mask, the band must have its [times](Band::with_times).
    #[inline]
    pub(crate) fn new(batch: &Batch<'a>, band: Band<'a>, reverse: bool) -> Self {
        let times = if batch.mask.is_some() { Times::Listed } else { Times::Unmasked };
        Self { band, flags: batch.places(1, None), times, reverse, resets: batch.resets, regular: batch.is_regular() }
    }

    /// A token's step in the caller's arrays.
    #[inline]
    pub(crate) fn time(&self, step: usize, index: usize) -> usize {
        let ordinal = if self.reverse { self.opposite(step, index) } else { step };
        match self.times {
            Times::Unmasked => ordinal,
            Times::Listed => self.band.times[self.band.rows[index].before + ordinal],
            Times::Window { times, start, rows } => times[(step + 1 - start) * rows + index],
        }
    }

    /// A token's step in the other direction.
    #[inline]
    pub(crate) fn opposite(&self, step: usize, index: usize) -> usize {
        self.band.rows[index].real - 1 - step
    }

    #[inline]
    pub(crate) fn place(&self, places: TokenOffsets, step: usize, index: usize) -> usize {
        places.at(self.time(step, index), self.band.rows[index].index)
    }

    /// The place of the first token of `steps`, which are not empty, and the stride to each next one, if they lie so
    /// evenly.
    #[inline]
    pub(crate) fn even(&self, steps: &Range<usize>, places: TokenOffsets) -> Option<(usize, usize)> {
        let ascending = self.regular && (!self.reverse || steps.len() == 1);
        let stride = places.even_stride(steps.len(), self.band.rows.len()).filter(|_| ascending)?;
        Some((self.place(places, steps.start, 0), stride))
    }

    /// Visits runs of the tokens of `steps` that have `width` values at `places`, and are `stride` apart in a buffer. A
    /// run is contiguous in both, and comes as its range in the buffer and its place.
    #[inline]
    pub(crate) fn for_each_run(
        &self,
        steps: &Range<usize>,
        places: TokenOffsets,
        [width, stride]: [usize; 2],
        mut visit: impl FnMut(Range<usize>, usize),
    ) {
        let rows = self.band.rows.len();
        let together = match self.even(steps, places) {
            Some((place, apart)) if apart == width && stride == width => {
                return visit(0..steps.len() * rows * width, place);
            }
            Some(_) => steps.len(),
            None => 1,
        };
        let Some(apart) = places.even_stride(together, rows).filter(|_| self.regular) else {
            return self.band.for_each_token(steps, |token, step, index| {
                visit(token * stride..token * stride + width, self.place(places, step, index));
            });
        };
        let tokens = together * rows;
        let (runs, len) = if apart == width && stride == width { (1, tokens * width) } else { (tokens, width) };
        let mut step = steps.start;
        while step < steps.end {
            let (start, place) = ((step - steps.start) * rows * stride, self.place(places, step, 0));
            (0..runs).for_each(|run| visit(start + run * stride..start + run * stride + len, place + run * apart));
            step += together;
        }
    }

    /// Whether some row has tokens that are not real.
    #[inline]
    pub(crate) fn has_padding(&self) -> bool {
        !self.regular && self.band.rows.iter().any(|row| row.real < row.span)
    }

    /// The times of the padding that row `index` passes over just before `step`, which may be one past its last.
    #[inline]
    pub(crate) fn gap(&self, step: usize, index: usize) -> Range<usize> {
        let row = &self.band.rows[index];
        let left = step.checked_sub(1).map(|previous| self.time(previous, index));
        let reached = (step < row.real).then(|| self.time(step, index));
        let (earlier, later) = if self.reverse { (reached, left) } else { (left, reached) };
        earlier.map_or(0, |time| time + 1)..later.unwrap_or(row.span)
    }

    /// The places of that padding.
    #[inline]
    pub(crate) fn padding(&self, places: TokenOffsets, step: usize, index: usize) -> impl Iterator<Item = usize> {
        let row = self.band.rows[index].index;
        self.gap(step, index).map(move |time| places.at(time, row))
    }

    /// Whether row `index` starts from zero at `step`.
    #[inline]
    pub(crate) fn is_reset(&self, step: usize, index: usize) -> bool {
        // The flag is on the later token in time, which the reverse direction has just left.
        let flagged = if self.reverse { step.checked_sub(1) } else { Some(step) };
        self.resets.zip(flagged).is_some_and(|(resets, flagged)| resets[self.place(self.flags, flagged, index)])
    }

    /// The rows that start from zero at `step`.
    #[inline]
    pub(crate) fn resets(&self, step: usize) -> impl Iterator<Item = usize> {
        (0..self.resets.map_or(0, |_| self.band.live(step))).filter(move |&index| self.is_reset(step, index))
    }

    /// The first *block* of `steps`, which are not empty: steps in which no row ends or is reset.
    #[inline]
    pub(crate) fn first_block(&self, steps: Range<usize>) -> Range<usize> {
        let end = steps.end.min(self.band.rows[self.band.live(steps.start) - 1].real);
        steps.start..self.reset_steps(steps.start + 1..end).next().unwrap_or(end)
    }

    /// Likewise the last.
    pub(crate) fn last_block(&self, steps: Range<usize>) -> Range<usize> {
        let ended = self.band.rows.get(self.band.live(steps.end - 1));
        let start = steps.start.max(ended.map_or(0, |row| row.real));
        self.reset_steps(start..steps.end).next_back().unwrap_or(start)..steps.end
    }

    /// Those of `steps` at which some row is reset.
    #[inline]
    fn reset_steps(&self, steps: Range<usize>) -> impl DoubleEndedIterator<Item = usize> {
        if self.resets.is_some() { steps } else { 0..0 }.filter(|&step| self.resets(step).next().is_some())
    }
}
