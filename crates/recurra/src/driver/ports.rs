//! The caller's arrays that a call writes.

use super::sink::{Sink, Slots};
use crate::batch::element::TypedSlice;

#[inline]
pub(super) fn add(to: &mut [f32], from: &[f32]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to += from);
}

/// Where `h` or `c` starts.
#[derive(Clone, Copy)]
pub(crate) enum Initial<'a> {
    Zero,
    From(TypedSlice<'a>),
    /// Where it ends.
    InPlace,
}

/// Where `h` or `c` starts and ends.
pub(crate) struct StatePort<'a> {
    pub(crate) initial: Initial<'a>,
    pub(crate) last: Option<Sink<'a>>,
}

impl StatePort<'_> {
    #[inline]
    pub(super) fn load(&self, start: usize, into: &mut [f32]) {
        match (self.initial, &self.last) {
            (Initial::From(values), _) => values.read(start, into),
            (Initial::InPlace, Some(values)) => values.read(start, into),
            _ => into.fill(0.0),
        }
    }

    #[inline]
    pub(super) fn store(&mut self, start: usize, from: &[f32]) {
        if let Some(last) = &mut self.last {
            last.write(start, from);
        }
    }

    /// Makes every row end as it starts. The port must be of `f32`, and not forked.
    pub(super) fn pass_through(&mut self) {
        match (self.initial, &mut self.last) {
            (Initial::From(from), Some(Sink::F32(Slots::Exclusive(to)))) => from.read(0, to),
            (Initial::Zero, Some(Sink::F32(Slots::Exclusive(to)))) => to.fill(0.0),
            _ => {}
        }
    }

    fn reborrow(&mut self) -> StatePort<'_> {
        StatePort { initial: self.initial, last: self.last.as_mut().map(Sink::reborrow) }
    }

    fn fork(&mut self) -> Self {
        Self { initial: self.initial, last: self.last.as_mut().map(Sink::fork) }
    }
}

pub(crate) struct Ports<'a> {
    pub(crate) output: Option<Sink<'a>>,
    pub(crate) hidden: StatePort<'a>,
    pub(crate) cell: StatePort<'a>,
}

impl Ports<'_> {
    pub(super) fn reborrow(&mut self) -> Ports<'_> {
        Ports {
            output: self.output.as_mut().map(Sink::reborrow),
            hidden: self.hidden.reborrow(),
            cell: self.cell.reborrow(),
        }
    }

    /// A second handle, for another thread.
    pub(super) fn fork(&mut self) -> Self {
        Self { output: self.output.as_mut().map(Sink::fork), hidden: self.hidden.fork(), cell: self.cell.fork() }
    }
}
