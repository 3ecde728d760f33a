//! Some rows of a batch, and the numbering of their real tokens.
//!
//! Tokens are numbered step by step. Both directions number them so, each from its own end of the rows.

use std::ops::Range;

use recurra_kernels::Partition;

use super::rows::{self, Row};
use crate::batch::layout::Batch;
use crate::error::Result;
use crate::workspace::arena::{Arena, total, values_for};

/// The most rows that run together: enough to pay for reading each weight, and few enough for their states to stay in
/// L2.
pub(crate) const BAND_ROWS: usize = 96;

#[derive(Clone, Copy)]
pub(crate) struct Band<'a> {
    /// Those with most real tokens first.
    pub(crate) rows: &'a [Row],
    /// How many of the batch's rows come before these.
    pub(crate) first: usize,
    /// The time of each real token of the batch, row after row, if they have been [listed](Band::with_times).
    pub(super) times: &'a [usize],
}

impl<'a> Band<'a> {
    /// The values of an arena that `rows` rows take, with the times of `listed` tokens.
    #[inline]
    pub(crate) fn scratch_len(rows: usize, listed: usize) -> usize {
        total([values_for::<Row>(rows), values_for::<usize>(listed)])
    }

    /// All `rows` rows of a batch, whose states have `state_rows` rows.
    #[inline]
    pub(crate) fn whole(batch: &Batch, rows: usize, state_rows: usize, arena: &mut Arena<'a>) -> Result<Self> {
        let rows = arena.take(rows);
        rows::list(batch, state_rows, rows)?;
        Ok(Self { rows, first: 0, times: &[] })
    }

    /// Lists where the mask, if there is one, leaves real tokens. Steps can then be taken in any order. A caller that
    /// takes them in turn needs only a [`Lookahead`](super::Lookahead), whose memory does not grow with the steps.
    pub(crate) fn with_times(self, batch: &Batch, arena: &mut Arena<'a>) -> Self {
        let Some(mask) = batch.mask else { return self };
        let (times, flags) = (arena.take::<usize>(self.tokens()), batch.places(1, None));
        let real = self.rows.iter().flat_map(|row| (0..row.end).filter(move |&time| mask[flags.at(time, row.index)]));
        times.iter_mut().zip(real).for_each(|(entry, time)| *entry = time);
        Self { times, ..self }
    }

    #[inline]
    fn part(&self, rows: Range<usize>) -> Self {
        Self { first: self.first + rows.start, rows: &self.rows[rows], times: self.times }
    }

    /// The rows for `ways / 2` ways and for the rest, with tokens in proportion. There must be a row for each way.
    pub(crate) fn halves(&self, ways: usize) -> [Self; 2] {
        let (first, rows) = (ways / 2, self.rows.len());
        let middle = self.before(0) + self.tokens() / ways * first;
        let within = self.rows.partition_point(|row| row.before.saturating_add(row.real / 2) <= middle);
        let cut = within.clamp(first, rows - (ways - first));
        [self.part(0..cut), self.part(cut..rows)]
    }

    /// The rows, cut evenly into bands of up to [`BAND_ROWS`].
    #[inline]
    pub(crate) fn bands(self) -> impl Iterator<Item = Self> {
        Partition::new(self.rows.len(), BAND_ROWS).iter().map(move |rows| self.part(rows))
    }

    /// The real tokens of all the batch's rows before row `index`, which may be one past the last.
    #[inline]
    pub(crate) fn before(&self, index: usize) -> usize {
        match self.rows.get(index) {
            Some(row) => row.before,
            None => self.rows.last().map_or(0, |last| last.before.saturating_add(last.real)),
        }
    }

    pub(crate) fn tokens(&self) -> usize {
        self.before(self.rows.len()) - self.before(0)
    }

    #[inline]
    pub(crate) fn steps(&self) -> usize {
        self.rows.first().map_or(0, |row| row.real)
    }

    /// The rows that have a token at `step`.
    #[inline]
    pub(crate) fn live(&self, step: usize) -> usize {
        match self.rows.last() {
            Some(shortest) if step < shortest.real => self.rows.len(),
            _ => self.rows.partition_point(|row| step < row.real),
        }
    }

    /// The number of the first token of `step`.
    #[inline]
    pub(crate) fn token(&self, step: usize) -> usize {
        let live = self.live(step);
        live * step + self.before(self.rows.len()) - self.before(live)
    }

    /// The numbers of the tokens of `steps`.
    pub(crate) fn tokens_of(&self, steps: &Range<usize>) -> Range<usize> {
        self.token(steps.start)..self.token(steps.end)
    }

    /// Visits the tokens of `steps`: each one's number among them, its step, and the index of its row.
    #[inline]
    pub(crate) fn for_each_token(&self, steps: &Range<usize>, mut visit: impl FnMut(usize, usize, usize)) {
        let mut first = 0;
        for step in steps.clone() {
            let live = self.live(step);
            (0..live).for_each(|index| visit(first + index, step, index));
            first += live;
        }
    }

    /// The steps from `step` on in which no row ends, up to `limit(rows)` of them, unless there are none. Even chunks
    /// leave no short one at the end.
    #[inline]
    pub(crate) fn chunk(&self, step: usize, limit: impl Fn(usize) -> usize) -> Option<Range<usize>> {
        let rows = self.live(step);
        let (left, limit) = (self.rows[..rows].last()?.real - step, limit(rows));
        Some(step..step + if left <= limit { left } else { left.div_ceil(left.div_ceil(limit)) })
    }

    /// The first or the `last` of the even spans of about `tokens` tokens that `steps` are cut into, unless there are
    /// none. Rows may end within a span.
    pub(crate) fn span(&self, steps: Range<usize>, tokens: usize, last: bool) -> Option<Range<usize>> {
        let total = Some(self.tokens_of(&steps).len()).filter(|&total| total > 0)?;
        let (wanted, mut tokens, mut count) = (total.div_ceil(total.div_ceil(tokens)), 0, 0);
        while tokens < wanted {
            tokens += self.live(if last { steps.end - 1 - count } else { steps.start + count });
            count += 1;
        }
        Some(if last { steps.end - count..steps.end } else { steps.start..steps.start + count })
    }
}
