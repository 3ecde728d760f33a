//! Some rows of a batch, and the numbering of their real tokens.
//!
//! *Step* `k` holds the `k`th real token of each row that has one. Rows are sorted, so those are the first rows, and
//! tokens are numbered step by step. Both directions number them so, each from its own end of the rows.

use std::ops::Range;

use recurra_kernels::Partition;

use crate::driver::arena::Arena;
use crate::driver::call::CheckedCall;
use crate::driver::plan::BAND_ROWS;
use crate::driver::rows::{self, Row};
use crate::error::Result;

/// Tokens in a span, whose last step may add a band's worth more. It is the length of the sums in a product for the
/// gradient of the weights, which must repay reading and writing that gradient.
pub(super) const SPAN_TOKENS: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Band<'a> {
    /// Those with most real tokens first.
    pub(super) rows: &'a [Row],
    /// How many of the batch's rows come before these.
    pub(super) first: usize,
    /// For each row, and then for the end: the real tokens of all the batch's rows before it.
    pub(super) before: &'a [usize],
    /// If there is a mask, the time of each real token of the batch, row after row.
    times: Option<&'a [usize]>,
}

impl<'a> Band<'a> {
    /// All the rows of a call.
    pub(super) fn whole(call: &CheckedCall, arena: &mut Arena<'a>) -> Result<Self> {
        let rows = rows::list(call, arena)?;
        let before = arena.take::<usize>(rows.len() + 1);
        before[0] = 0;
        for (index, row) in rows.iter().enumerate() {
            before[index + 1] = before[index] + row.real;
        }
        let times = call.batch.mask.map(|mask| {
            let (times, flags) = (arena.take::<usize>(before[rows.len()]), call.batch.places(1, None));
            let real = rows.iter().flat_map(|row| (0..row.end).filter(move |&time| mask[flags.at(time, row.index)]));
            times.iter_mut().zip(real).for_each(|(entry, time)| *entry = time);
            &*times
        });
        Ok(Self { rows, first: 0, before, times })
    }

    fn part(&self, rows: Range<usize>) -> Self {
        let (first, before) = (self.first + rows.start, &self.before[rows.start..=rows.end]);
        Self { rows: &self.rows[rows], first, before, times: self.times }
    }

    /// The rows for `ways / 2` ways and for the rest, with tokens in proportion. There must be a row for each way.
    pub(super) fn halves(&self, ways: usize) -> [Self; 2] {
        let (first, rows) = (ways / 2, self.rows.len());
        let middle = self.before[0] + self.tokens() / ways * first;
        let within = self.before.array_windows().take_while(|&&[start, end]| start.midpoint(end) <= middle).count();
        let cut = within.clamp(first, rows - (ways - first));
        [self.part(0..cut), self.part(cut..rows)]
    }

    /// The rows, cut into bands.
    pub(super) fn bands(self) -> impl Iterator<Item = Self> {
        Partition::new(self.rows.len(), BAND_ROWS).iter().map(move |rows| self.part(rows))
    }

    pub(super) fn tokens(&self) -> usize {
        self.before[self.rows.len()] - self.before[0]
    }

    pub(super) fn steps(&self) -> usize {
        self.rows.first().map_or(0, |row| row.real)
    }

    /// The rows that have a token at `step`.
    #[inline]
    pub(super) fn live(&self, step: usize) -> usize {
        match self.rows.last() {
            Some(shortest) if step < shortest.real => self.rows.len(),
            _ => self.rows.partition_point(|row| step < row.real),
        }
    }

    /// The number of the first token of `step`.
    #[inline]
    pub(super) fn token(&self, step: usize) -> usize {
        let live = self.live(step);
        live * step + self.before[self.rows.len()] - self.before[live]
    }

    /// The numbers of the tokens of `steps`.
    pub(super) fn tokens_of(&self, steps: &Range<usize>) -> Range<usize> {
        self.token(steps.start)..self.token(steps.end)
    }

    /// The time of a row's real token that is the `ordinal`th from its start.
    #[inline]
    pub(super) fn time(&self, index: usize, ordinal: usize) -> usize {
        self.times.map_or(ordinal, |times| times[self.before[index] + ordinal])
    }

    /// Visits the tokens of `steps`: each one's number among them, its step, and the index of its row.
    #[inline]
    pub(super) fn for_each_token(&self, steps: &Range<usize>, mut visit: impl FnMut(usize, usize, usize)) {
        let mut first = 0;
        for step in steps.clone() {
            let live = self.live(step);
            (0..live).for_each(|index| visit(first + index, step, index));
            first += live;
        }
    }

    /// The first span of `steps`, or the last, unless there are none. Even spans leave no short one at the end.
    pub(super) fn span(&self, steps: Range<usize>, last: bool) -> Option<Range<usize>> {
        let total = Some(self.tokens_of(&steps).len()).filter(|&total| total > 0)?;
        let (wanted, mut tokens, mut count) = (total.div_ceil(total.div_ceil(SPAN_TOKENS)), 0, 0);
        while tokens < wanted {
            tokens += self.live(if last { steps.end - 1 - count } else { steps.start + count });
            count += 1;
        }
        Some(if last { steps.end - count..steps.end } else { steps.start..steps.start + count })
    }
}
