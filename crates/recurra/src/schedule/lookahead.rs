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

    /// A schedule that knows `steps`, and one more on either side. They start within those of the last call, or just
    /// after them.
    #[inline(always)]
    pub(crate) fn over(&mut self, steps: &Range<usize>) -> Schedule<'_> {
        let Some(mask) = self.mask else { return self.schedule };
        self.read(mask, steps);
        Schedule { times: Times::Window { times: self.times, start: self.start, rows: self.rows }, ..self.schedule }
    }

    #[inline(never)]
    fn read(&mut self, mask: &[bool], steps: &Range<usize>) {
        let Schedule { band, flags, reverse, .. } = self.schedule;
        let (kept, rows) = ((steps.start - self.start) * self.rows, band.live(steps.start));
        self.times.copy_within(kept..kept + rows, 0);
        (self.start, self.rows) = (steps.start, rows);
        for (index, row) in band.rows[..rows].iter().enumerate() {
            let last = (steps.start > 0).then(|| self.times[index]);
            let left = if reverse { 0..last.unwrap_or(row.end) } else { last.map_or(0, |time| time + 1)..row.end };
            let mut real = left.filter(|&time| mask[flags.at(time, row.index)]);
            for line in 1..=steps.len() + 1 {
                let Some(time) = (if reverse { real.next_back() } else { real.next() }) else { break };
                self.times[line * rows + index] = time;
            }
        }
    }
}
