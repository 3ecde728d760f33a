//! The rows of a batch, in the order that they are run.

use std::cmp::Reverse;

use bytemuck::{Pod, Zeroable};

use crate::batch::layout::Batch;
use crate::error::{Error, Result, check_len};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Row {
    /// In the batch.
    pub(crate) index: usize,
    /// In the initial and final states.
    pub(crate) state: usize,
    /// Its tokens, padding included.
    pub(crate) span: usize,
    /// No token from here on is real.
    pub(crate) end: usize,
    /// Its real tokens.
    pub(crate) real: usize,
    /// The real tokens of all the rows that run before it.
    pub(super) before: usize,
}

/// Fills `rows`, those with most real tokens first. The states have `state_rows` rows.
#[inline]
pub(super) fn list(batch: &Batch, state_rows: usize, rows: &mut [Row]) -> Result<()> {
    if let Some(named) = batch.state_rows {
        check_state_rows(named, state_rows, rows)?;
    }
    let flags = batch.places(1, None);
    for (index, row) in rows.iter_mut().enumerate() {
        let span = batch.span(index);
        let end = batch.length(index).unwrap_or(span);
        let real = batch.mask.map_or(end, |mask| (0..end).filter(|&t| mask[flags.at(t, index)]).count());
        let state = batch.state_rows.map_or(index, |named| named[index]);
        *row = Row { index, state, span, end, real, before: 0 };
    }
    if !batch.is_regular() {
        rows.sort_unstable_by_key(|row| (Reverse(row.real), row.index));
    }
    // Strides of zero allow more tokens than can be counted.
    let mut tokens = 0_usize;
    for row in rows {
        (row.before, tokens) = (tokens, tokens.saturating_add(row.real));
    }
    Ok(())
}

/// Checks that `named` has a different one of `available` rows for each row of `scratch`.
fn check_state_rows(named: &[usize], available: usize, scratch: &mut [Row]) -> Result<()> {
    check_len("the state rows", &[scratch.len()], named.len())?;
    let sorted = &mut bytemuck::cast_slice_mut(scratch)[..named.len()];
    sorted.copy_from_slice(named);
    sorted.sort_unstable();
    if let Some(row) = sorted.last().filter(|&&row| row >= available) {
        return Err(Error::invalid("the state rows", format_args!("rows below {available}"), row));
    }
    match sorted.array_windows().find(|[row, next]| row == next) {
        Some([row, _]) => {
            Err(Error::invalid("the state rows", "each row at most once", format_args!("row {row} twice")))
        }
        None => Ok(()),
    }
}
