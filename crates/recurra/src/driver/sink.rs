//! An array of the caller's that a call writes.

use std::mem;

use half::bf16;
use recurra_kernels::{Affine, Shareable, copy, share, to_bf16};

use crate::element::{Destination, widen};

/// Threads write interleaved parts of an array, which slices cannot express, so they go through relaxed atomics. Those
/// are plain moves, and joining the threads orders them.
pub(crate) enum Slots<'a, T: Shareable> {
    Exclusive(&'a mut [T]),
    Shared(&'a [T::Atomic]),
}

impl<T: Shareable> Slots<'_, T> {
    fn reborrow(&mut self) -> Slots<'_, T> {
        match self {
            Self::Exclusive(values) => Slots::Exclusive(values),
            Self::Shared(values) => Slots::Shared(values),
        }
    }

    fn fork(&mut self) -> Self {
        let shared = match self {
            Self::Exclusive(values) => share(mem::take(values)),
            Self::Shared(values) => values,
        };
        *self = Self::Shared(shared);
        Self::Shared(shared)
    }

    /// Replaces each slot from `start` on by a function of it and its value in `from`.
    #[inline]
    fn update(&mut self, start: usize, from: &[f32], new: impl Fn(T, f32) -> T) {
        let range = start..start + from.len();
        match self {
            Self::Exclusive(values) => values[range].iter_mut().zip(from).for_each(|(to, &from)| *to = new(*to, from)),
            Self::Shared(values) => {
                values[range].iter().zip(from).for_each(|(to, &from)| new(T::load(to), from).store(to))
            }
        }
    }

    /// Likewise without reading it, which would wait for its line to be fetched.
    #[inline]
    fn write(&mut self, start: usize, from: &[f32], new: impl Fn(f32) -> T) {
        let range = start..start + from.len();
        match self {
            Self::Exclusive(values) => values[range].iter_mut().zip(from).for_each(|(to, &from)| *to = new(from)),
            Self::Shared(values) => values[range].iter().zip(from).for_each(|(to, &from)| new(from).store(to)),
        }
    }

    #[inline]
    fn fill(&mut self, start: usize, len: usize, value: T) {
        match self {
            Self::Exclusive(values) => values[start..][..len].fill(value),
            Self::Shared(values) => values[start..][..len].iter().for_each(|to| value.store(to)),
        }
    }
}

/// It takes `f32`, and stores them in its own type.
pub(crate) enum Sink<'a> {
    F32(Slots<'a, f32>),
    /// The values of the codes of static int8, whose sums saturate at these limits.
    Saturating(Slots<'a, f32>, [f32; 2]),
    Bf16(Slots<'a, bf16>),
    /// With the byte that stands for zero.
    Bytes(Slots<'a, u8>, Affine, u8),
}

/// Makes a sink like `$sink` from `$slots`' handle.
macro_rules! another {
    ($sink:expr, $slots:ident => $handle:expr) => {
        match $sink {
            Sink::F32($slots) => Sink::F32($handle),
            Sink::Saturating($slots, limits) => Sink::Saturating($handle, *limits),
            Sink::Bf16($slots) => Sink::Bf16($handle),
            Sink::Bytes($slots, affine, zero) => Sink::Bytes($handle, *affine, *zero),
        }
    };
}

impl<'a> Sink<'a> {
    #[inline]
    pub(crate) fn new(destination: Destination<'a>) -> Self {
        match destination {
            Destination::F32(values) => Self::floats(values),
            Destination::Bf16(values) => Self::Bf16(Slots::Exclusive(values)),
            Destination::Bytes(values, affine) => Self::Bytes(Slots::Exclusive(values), affine, affine.quantize(0.0)),
        }
    }

    #[inline]
    pub(crate) fn floats(values: &'a mut [f32]) -> Self {
        Self::F32(Slots::Exclusive(values))
    }

    /// The same array, for the sum of two codes of `affine`. That has the shift twice, and saturates.
    pub(crate) fn for_sum(self, affine: Affine) -> Self {
        match self {
            Self::F32(slots) => {
                Self::Saturating(slots, affine.limits().map(|code| (code - 2.0 * affine.shift) / affine.scale))
            }
            Self::Bytes(slots, _, zero) => Self::Bytes(slots, affine, affine.saturate(2.0 * affine.code(zero))),
            other => other,
        }
    }

    pub(super) fn reborrow(&mut self) -> Sink<'_> {
        another!(self, slots => slots.reborrow())
    }

    /// A second handle, for another thread.
    pub(super) fn fork(&mut self) -> Self {
        another!(self, slots => slots.fork())
    }

    /// Reads an array of `f32`, as a [`State`](crate::State)'s are.
    #[inline]
    pub(super) fn read(&self, start: usize, into: &mut [f32]) {
        let range = start..start + into.len();
        match self {
            Self::F32(Slots::Exclusive(values)) => into.copy_from_slice(&values[range]),
            Self::F32(Slots::Shared(values)) => {
                into.iter_mut().zip(&values[range]).for_each(|(to, from)| *to = f32::load(from));
            }
            _ => unreachable!("only a state is updated in place"),
        }
    }

    #[inline]
    pub(super) fn write(&mut self, start: usize, from: &[f32]) {
        match self {
            Self::F32(Slots::Exclusive(values)) => copy(&mut values[start..][..from.len()], from),
            _ => self.convert(start, from),
        }
    }

    fn convert(&mut self, start: usize, from: &[f32]) {
        match self {
            Self::F32(slots) | Self::Saturating(slots, _) => slots.write(start, from, |value| value),
            Self::Bf16(slots) => slots.write(start, from, to_bf16),
            &mut Self::Bytes(ref mut slots, affine, _) => slots.write(start, from, |value| affine.quantize(value)),
        }
    }

    pub(super) fn add(&mut self, start: usize, from: &[f32]) {
        match *self {
            Self::F32(ref mut slots) => slots.update(start, from, |sum, value| sum + value),
            Self::Saturating(ref mut slots, [low, high]) => {
                slots.update(start, from, |sum, value| (sum + value).clamp(low, high));
            }
            Self::Bf16(ref mut slots) => slots.update(start, from, |sum, value| to_bf16(widen(sum) + value)),
            Self::Bytes(ref mut slots, affine, _) => slots.update(start, from, |sum, value| {
                affine.saturate(affine.code(sum) + affine.code(affine.quantize(value)))
            }),
        }
    }

    #[inline]
    pub(super) fn zero(&mut self, start: usize, len: usize) {
        match self {
            Self::F32(slots) | Self::Saturating(slots, _) => slots.fill(start, len, 0.0),
            Self::Bf16(slots) => slots.fill(start, len, bf16::ZERO),
            Self::Bytes(slots, _, zero) => slots.fill(start, len, *zero),
        }
    }
}
