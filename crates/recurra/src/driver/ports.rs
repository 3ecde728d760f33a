//! The caller's arrays that a call writes.

use std::mem;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use recurra_kernels::{copy, share};

/// An array to write to. Threads write interleaved parts of it, which slices cannot express, so they go through relaxed
/// atomics. Those are plain moves, and joining the threads orders them.
pub(crate) enum Sink<'a> {
    Exclusive(&'a mut [f32]),
    Shared(&'a [AtomicU32]),
}

impl<'a> Sink<'a> {
    fn reborrow(&mut self) -> Sink<'_> {
        match self {
            Self::Exclusive(values) => Sink::Exclusive(values),
            Self::Shared(values) => Sink::Shared(values),
        }
    }

    /// A second handle, for another thread.
    fn fork(&mut self) -> Self {
        let shared = match self {
            Self::Exclusive(values) => share(mem::take(values)),
            Self::Shared(values) => values,
        };
        *self = Self::Shared(shared);
        Self::Shared(shared)
    }

    #[inline]
    fn read(&self, start: usize, into: &mut [f32]) {
        let range = start..start + into.len();
        match self {
            Self::Exclusive(values) => into.copy_from_slice(&values[range]),
            Self::Shared(values) => into.iter_mut().zip(&values[range]).for_each(|(to, from)| *to = load(from)),
        }
    }

    #[inline]
    pub(super) fn write(&mut self, start: usize, from: &[f32]) {
        let range = start..start + from.len();
        match self {
            Self::Exclusive(values) => copy(&mut values[range], from),
            Self::Shared(values) => values[range].iter().zip(from).for_each(|(to, &from)| store(to, from)),
        }
    }

    #[inline]
    pub(super) fn add(&mut self, start: usize, from: &[f32]) {
        let range = start..start + from.len();
        match self {
            Self::Exclusive(values) => add(&mut values[range], from),
            Self::Shared(values) => values[range].iter().zip(from).for_each(|(to, from)| store(to, load(to) + from)),
        }
    }

    #[inline]
    pub(super) fn zero(&mut self, start: usize, len: usize) {
        match self {
            Self::Exclusive(values) => values[start..][..len].fill(0.0),
            Self::Shared(values) => values[start..][..len].iter().for_each(|to| store(to, 0.0)),
        }
    }
}

#[inline]
pub(super) fn add(to: &mut [f32], from: &[f32]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to += from);
}

fn load(from: &AtomicU32) -> f32 {
    f32::from_bits(from.load(Relaxed))
}

fn store(to: &AtomicU32, value: f32) {
    to.store(value.to_bits(), Relaxed);
}

/// Where `h` or `c` starts.
#[derive(Clone, Copy)]
pub(crate) enum Initial<'a> {
    Zero,
    From(&'a [f32]),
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
            (Initial::From(values), _) => into.copy_from_slice(&values[start..][..into.len()]),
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

    /// Makes every row end as it starts. The port must not have been forked.
    pub(super) fn pass_through(&mut self) {
        match (self.initial, &mut self.last) {
            (Initial::From(from), Some(Sink::Exclusive(to))) => to.copy_from_slice(from),
            (Initial::Zero, Some(Sink::Exclusive(to))) => to.fill(0.0),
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
