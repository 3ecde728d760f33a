//! The rows of a batch, in the order that they are run.

use std::cmp::Reverse;

use bytemuck::{Pod, Zeroable};

use super::arena::Arena;
use super::call::CheckedCall;
use crate::error::{Error, Result, check_len};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Row {
    /// In the batch.
    pub(super) index: usize,
    /// In the initial and final states.
    pub(super) state: usize,
    /// Its tokens, padding included.
    pub(super) span: usize,
    /// No token from here on is real.
    pub(super) end: usize,
    /// Its real tokens.
    pub(super) real: usize,
}

/// The rows, those with most real tokens first. Whatever the step, the rows that are still running are then the first
/// ones, and no time goes on padding.
#[inline]
pub(super) fn list<'a>(call: &CheckedCall, arena: &mut Arena<'a>) -> Result<&'a [Row]> {
    let (batch, rows) = (call.batch, arena.take::<Row>(call.extent.rows));
    if let Some(state_rows) = batch.state_rows {
        check_state_rows(state_rows, call.state_rows, rows)?;
    }
    let flags = batch.places(1, None);
    for (index, row) in rows.iter_mut().enumerate() {
        let span = batch.span(index);
        let end = batch.length(index).unwrap_or(span);
        let real = batch.mask.map_or(end, |mask| (0..end).filter(|&t| mask[flags.at(t, index)]).count());
        *row = Row { index, state: batch.state_rows.map_or(index, |state_rows| state_rows[index]), span, end, real };
    }
    if !batch.is_regular() {
        rows.sort_unstable_by_key(|row| (Reverse(row.real), row.index));
    }
    Ok(rows)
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
