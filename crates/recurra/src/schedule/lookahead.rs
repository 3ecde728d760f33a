//! A schedule that reads a mask a few steps at a time, so that its memory does not grow with the sequence.

use std::ops::Range;

use super::band::Band;
use super::order::{Schedule, Times};
use crate::batch::layout::Batch;

pub(crate) struct Lookahead<'a> {
    schedule: Schedule<'a>,
    mask: Option<&'a [bool]>,
    /// As in [`Times::Window`].
    times: &'a mut [usize],
    start: usize,
    rows: usize,
}

impl<'a> Lookahead<'a> {
    /// The times that it needs room for, if a chunk has up to `tokens` tokens and `rows` rows.
    #[inline]
    pub(crate) fn len(tokens: usize, rows: usize) -> usize {
        tokens + 2 * rows
    }

    #[inline]
    pub(crate) fn new(batch: &Batch<'a>, band: Band<'a>, reverse: bool, times: &'a mut [usize]) -> Self {
        Self { schedule: Schedule::new(batch, band, reverse), mask: batch.mask, times, start: 0, rows: 0 }
    }

    /// A schedule that knows the [first block](Schedule::first_block) of `steps`, and one more step on either side.
    /// They start just after the first block of the last call.
    #[inline(always)]
    pub(crate) fn over(&mut self, steps: &Range<usize>) -> Schedule<'_> {
        let Some(mask) = self.mask else { return self.schedule };
        self.read(mask, steps);
        Schedule { times: Times::Window { times: self.times, start: self.start, rows: self.rows }, ..self.schedule }
    }

    #[inline(never)]
    fn read(&mut self, mask: &[bool], steps: &Range<usize>) {
        let Schedule { band, flags, reverse, resets, .. } = self.schedule;
        let (kept, rows) = ((steps.start - self.start) * self.rows, band.live(steps.start));
        self.times.copy_within(kept..kept + rows, 0);
        (self.start, self.rows) = (steps.start, rows);
        for (line, step) in (steps.start..steps.end + 1).enumerate() {
            let mut is_reset = false;
            for (index, row) in band.rows[..rows].iter().enumerate().take_while(|(_, row)| step < row.real) {
                let last = (step > 0).then(|| self.times[line * rows + index]);
                let is_real = |&time: &usize| mask[flags.at(time, row.index)];
                let time = match reverse {
                    true => (0..last.unwrap_or(row.end)).rfind(is_real),
                    false => (last.map_or(0, |time| time + 1)..row.end).find(is_real),
                };
                self.times[(line + 1) * rows + index] = time.expect("the row has a real token at this step");
                let flagged = if reverse { last } else { time };
                is_reset |= resets.zip(flagged).is_some_and(|(resets, time)| resets[flags.at(time, row.index)]);
            }
            if is_reset && line > 0 {
                break;
            }
        }
    }
}
