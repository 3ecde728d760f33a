//! An array of the caller's that a call writes.

use std::mem;
use std::ops::Range;

use half::bf16;
use recurra_kernels::{Affine, Prefetch, Shareable, copy, share, to_bf16};

use crate::batch::element::{TypedSliceMut, widen};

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
    Bf16(Slots<'a, bf16>),
    Bytes(Slots<'a, u8>, &'a Affine),
    /// Static int8's sum of two directions is the saturated sum of their codes, and so has the shift twice.
    SummedF32(Slots<'a, f32>, &'a Affine),
    SummedBytes(Slots<'a, u8>, &'a Affine),
}

/// Makes a sink like `$sink` from `$slots`' handle.
macro_rules! another {
    ($sink:expr, $slots:ident => $handle:expr) => {
        match $sink {
            Sink::F32($slots) => Sink::F32($handle),
            Sink::Bf16($slots) => Sink::Bf16($handle),
            Sink::Bytes($slots, affine) => Sink::Bytes($handle, affine),
            Sink::SummedF32($slots, affine) => Sink::SummedF32($handle, affine),
            Sink::SummedBytes($slots, affine) => Sink::SummedBytes($handle, affine),
        }
    };
}

impl<'a> Sink<'a> {
    #[inline]
    pub(crate) fn new(destination: TypedSliceMut<'a>) -> Self {
        match destination {
            TypedSliceMut::F32(values) => Self::floats(values),
            TypedSliceMut::Bf16(values) => Self::Bf16(Slots::Exclusive(values)),
            TypedSliceMut::Bytes(values, affine) => Self::Bytes(Slots::Exclusive(values), affine),
        }
    }

    #[inline]
    pub(crate) fn floats(values: &'a mut [f32]) -> Self {
        Self::F32(Slots::Exclusive(values))
    }

    /// The same array, for the sum of two directions in static int8.
    pub(crate) fn for_sum(self, affine: &'a Affine) -> Self {
        match self {
            Self::F32(slots) => Self::SummedF32(slots, affine),
            Self::Bytes(slots, _) => Self::SummedBytes(slots, affine),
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

    /// The memory of `range` in an array of floats, unless another thread may be writing there.
    #[inline]
    pub(super) fn prefetch(&self, range: Range<usize>) -> Option<Prefetch> {
        match self {
            Self::F32(Slots::Exclusive(values)) => values.get(range).map(Prefetch::of),
            Self::Bf16(Slots::Exclusive(values)) => values.get(range).map(Prefetch::of),
            _ => None,
        }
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
        match *self {
            Self::F32(ref mut slots) | Self::SummedF32(ref mut slots, _) => slots.write(start, from, |value| value),
            Self::Bf16(ref mut slots) => slots.write(start, from, to_bf16),
            Self::Bytes(ref mut slots, &affine) | Self::SummedBytes(ref mut slots, &affine) => {
                slots.write(start, from, |value| affine.quantize(value));
            }
        }
    }

    pub(super) fn add(&mut self, start: usize, from: &[f32]) {
        match *self {
            Self::F32(ref mut slots) => slots.update(start, from, |sum, value| sum + value),
            Self::Bf16(ref mut slots) => slots.update(start, from, |sum, value| to_bf16(widen(sum) + value)),
            Self::SummedF32(ref mut slots, affine) => {
                let [low, high] = affine.limits().map(|code| (code - 2.0 * affine.shift) / affine.scale);
                slots.update(start, from, |sum, value| (sum + value).clamp(low, high));
            }
            Self::Bytes(ref mut slots, &affine) | Self::SummedBytes(ref mut slots, &affine) => {
                slots.update(start, from, |sum, value| affine.sum(sum, affine.quantize(value)));
            }
        }
    }

    #[inline]
    pub(super) fn zero(&mut self, start: usize, len: usize) {
        match self {
            Self::F32(slots) | Self::SummedF32(slots, _) => slots.fill(start, len, 0.0),
            Self::Bf16(slots) => slots.fill(start, len, bf16::ZERO),
            Self::Bytes(slots, affine) => slots.fill(start, len, affine.quantize(0.0)),
            Self::SummedBytes(slots, affine) => {
                slots.fill(start, len, affine.sum(affine.quantize(0.0), affine.quantize(0.0)))
            }
        }
    }
}
