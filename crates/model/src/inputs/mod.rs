//! Finding and checking the arrays given to a run, and carrying outputs over to the next. It uses only arrays and
//! ports.

mod feedback;
mod list;

use std::fmt::Display;

pub(crate) use self::feedback::{Carried, find_port};
pub(crate) use self::list::InputList;
use crate::{ArrayView, Error, Result};

/// The arrays given to a run, by name.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    pub(crate) given: InputList<'a>,
    /// These stand in for any that are not given.
    pub(crate) carried: &'a [Carried],
}

impl<'a> Inputs<'a> {
    pub(crate) fn get(self, name: &str) -> Option<ArrayView<'a>> {
        self.given.get(name).or_else(|| self.carried.iter().find_map(|carried| carried.value_for(name)))
    }

    pub(crate) fn names(self) -> impl Iterator<Item = &'a str> {
        self.given.names().chain(self.carried.iter().map(Carried::name))
    }

    pub(crate) fn require(self, name: &str) -> Result<ArrayView<'a>> {
        self.get(name).ok_or_else(|| Error::missing(format_args!("input `{name}`")))
    }
}

/// The steps and rows of a sequence, neither of them zero.
#[derive(Clone, Copy)]
pub(crate) struct SequenceSize {
    pub(crate) steps: usize,
    pub(crate) rows: usize,
}

impl SequenceSize {
    /// An empty array could claim any number of rows, and states would be allocated for them all, so it is refused.
    pub(crate) fn new(name: &str, shape: &[usize], steps: usize, rows: usize) -> Result<Self> {
        if steps == 0 || rows == 0 {
            return Err(Error::shape(format_args!("input `{name}`"), "with at least one step and row", shape));
        }
        Ok(Self { steps, rows })
    }

    /// Reads `[T, N, width]`, or one row as `[T, width]` or, if the width is 1, as `[T]`.
    pub(crate) fn time_major(name: &str, shape: &[usize], width: usize) -> Result<Self> {
        match *shape {
            [steps, rows, found] if found == width => Self::new(name, shape, steps, rows),
            [steps, found] if found == width => Self::new(name, shape, steps, 1),
            [steps] if width == 1 => Self::new(name, shape, steps, 1),
            _ => {
                let flat = if width == 1 { " or [T]" } else { "" };
                let expected = format_args!("[T, N, {width}] or [T, {width}]{flat}");
                Err(Error::shape(format_args!("input `{name}`"), expected, shape))
            }
        }
    }
}

/// Checks the lengths of rows that have room for `steps`, and adds them to `buffer`.
pub(crate) fn read_lengths(what: impl Display, lengths: &[i64], steps: usize, buffer: &mut Vec<usize>) -> Result<()> {
    for &length in lengths {
        match usize::try_from(length) {
            Ok(length) if length <= steps => buffer.push(length),
            _ => return Err(Error::invalid(what, format_args!("lengths from 0 to {steps}"), length)),
        }
    }
    Ok(())
}
