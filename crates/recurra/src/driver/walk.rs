//! The order in which one direction visits the real tokens of a band of rows.
//!
//! A *position* counts a row's tokens, padding included, from the end that the direction starts at. Step `k` of the
//! walk visits each row's `k`th real token, wherever that is, so the kernels see neither lengths nor masks nor
//! directions.

use std::ops::Range;

use super::rows::Row;
use crate::batch::layout::Batch;
use crate::batch::offsets::TokenOffsets;

pub(super) struct Walk<'a> {
    batch: &'a Batch<'a>,
    /// The places in the mask, the resets and the attention.
    pub(super) flags: TokenOffsets<'a>,
    reverse: bool,
    regular: bool,
    /// The rows that have real tokens left, those with most first.
    pub(super) rows: &'a [Row],
    /// Steps before the current chunk.
    done: usize,
    /// Steps in the current chunk.
    pub(super) steps: usize,
    /// `[steps + 1, rows]`: the positions of the chunk's tokens, then of those that come next. A row with none left has
    /// its span there. A regular batch needs no trail.
    trail: &'a mut [usize],
}

impl<'a> Walk<'a> {
    /// A walk at an empty chunk before the first real token of every row.
    #[inline]
    pub(super) fn new(batch: &'a Batch<'a>, reverse: bool, rows: &'a [Row], trail: &'a mut [usize]) -> Self {
        let (flags, regular) = (batch.places(1, None), batch.is_regular());
        let walk = Self { batch, flags, reverse, regular, rows, done: 0, steps: 0, trail };
        if !regular {
            for (index, row) in rows.iter().enumerate() {
                walk.trail[index] = walk.next_real(row, 0);
            }
        }
        walk
    }

    /// Moves to the next chunk, or returns `false` if there is none. A chunk has at most `limit(rows)` steps, and ends
    /// where any row ends or is reset.
    #[inline]
    pub(super) fn advance(&mut self, limit: impl Fn(usize) -> usize) -> bool {
        let next = self.steps * self.rows.len();
        self.done += self.steps;
        self.rows = &self.rows[..self.rows.partition_point(|row| row.real > self.done)];
        let Some(shortest) = self.rows.last() else { return false };

        let (rows, left) = (self.rows.len(), shortest.real - self.done);
        let limit = limit(rows);
        // Even chunks leave no short one at the end.
        self.steps = if left <= limit { left } else { left.div_ceil(left.div_ceil(limit)) };
        if self.regular {
            return true;
        }
        self.trail.copy_within(next..next + rows, 0);
        for step in 1..=self.steps {
            for (index, row) in self.rows.iter().enumerate() {
                self.trail[step * rows + index] = self.next_real(row, self.trail[(step - 1) * rows + index] + 1);
            }
            if self.batch.resets.is_some() && (0..rows).any(|index| self.is_reset(step, index)) {
                self.steps = step;
                break;
            }
        }
        true
    }

    /// The first real position from `from` on, or the row's span.
    #[inline]
    fn next_real(&self, row: &Row, from: usize) -> usize {
        let Range { start, end } = if self.reverse { row.span - row.end..row.span } else { 0..row.end };
        let is_real =
            |&position: &usize| self.batch.mask.is_none_or(|mask| mask[self.place(self.flags, row, position)]);
        (from.max(start)..end).find(is_real).unwrap_or(row.span)
    }

    /// The position of row `index` at `step` of the chunk, or just after it.
    #[inline]
    pub(super) fn position(&self, step: usize, index: usize) -> usize {
        if self.regular { self.done + step } else { self.trail[step * self.rows.len() + index] }
    }

    #[inline]
    pub(super) fn place(&self, places: TokenOffsets, row: &Row, position: usize) -> usize {
        places.at(if self.reverse { row.span - 1 - position } else { position }, row.index)
    }

    /// Calls `visit` with the number and the place of each of the chunk's tokens.
    #[inline]
    pub(super) fn for_each_token(&self, places: TokenOffsets, mut visit: impl FnMut(usize, usize)) {
        for step in 0..self.steps {
            for (index, row) in self.rows.iter().enumerate() {
                visit(step * self.rows.len() + index, self.place(places, row, self.position(step, index)));
            }
        }
    }

    /// The place of the chunk's first token and the stride to each next one, if they lie so evenly.
    #[inline]
    pub(super) fn even(&self, places: TokenOffsets) -> Option<(usize, usize)> {
        let ascending = self.regular && (!self.reverse || self.steps == 1);
        let stride = places.even_stride(self.steps, self.rows.len()).filter(|_| ascending)?;
        Some((self.place(places, &self.rows[0], self.done), stride))
    }

    /// Whether any row can have padding or resets.
    pub(super) fn is_irregular(&self) -> bool {
        !self.regular
    }

    /// Whether row `index` starts from zero at `step`, which is after the chunk's first or is the walk's first.
    #[inline]
    pub(super) fn is_reset(&self, step: usize, index: usize) -> bool {
        let (Some(resets), row) = (self.batch.resets, &self.rows[index]) else { return false };
        // The flag is on the later token in time, which a reverse walk has just left.
        let flagged = if self.reverse { step.checked_sub(1) } else { Some(step) };
        self.position(step, index) < row.span
            && flagged.is_some_and(|step| resets[self.place(self.flags, row, self.position(step, index))])
    }
}
