//! Windows whose channels do not mix: depthwise convolution and pooling. Channels lie side by side, in the lanes.

use crate::memory::rows::{Rows, RowsMut};
use crate::memory::strided::{Strided, assert_holds};
use crate::ops::fold::Reduction;
use crate::simd::isa::Target;
use crate::simd::vector::{EntryPoint, Kernel, Vector};

/// Positions that are computed in step: they share each load of weights, and their sums are independent.
const TOGETHER: usize = 4;

/// What is made of a window.
#[derive(Clone, Copy)]
pub enum Taps<'a> {
    /// A weighted sum. The first row is the bias, and then there is one for each tap, of a value for each channel.
    Weighted(&'a [f32]),
    /// A reduction of its values.
    Reduced(Reduction),
}

/// A window's shape, and a kernel for one instruction set.
pub struct Stencil {
    offsets: Vec<usize>,
    channels: usize,
    /// The values from a window's start to its end.
    reach: usize,
    entry: EntryPoint<StencilArgs>,
}

/// `to` is writable, and has `positions` rows of `channels`. So has `from`, when moved on by any of the `offsets`.
#[derive(Clone, Copy)]
pub(crate) struct StencilArgs {
    positions: usize,
    channels: usize,
    offsets: *const [usize],
    to: Strided,
    from: Strided,
    /// If there is none, `weights` are as in [`Taps::Weighted`].
    reduction: Option<Reduction>,
    weights: Strided,
}

impl Stencil {
    /// A window whose taps lie at `offsets` from its start, each of `channels` values.
    pub fn new(target: Target, offsets: Vec<usize>, channels: usize) -> Self {
        let reach = offsets.iter().max().map_or(0, |last| last.saturating_add(channels));
        Self { offsets, channels, reach, entry: target.entry::<Self>() }
    }

    /// Writes a row of `to` for each of `positions` windows, which start at the rows of `from`.
    ///
    /// # Panics
    /// If a slice is too short.
    pub fn run(&self, taps: Taps, positions: usize, to: RowsMut, from: Rows) {
        let Self { ref offsets, channels, reach, entry } = *self;
        let (reduction, weights) = match taps {
            Taps::Weighted(weights) => {
                assert_holds(weights, offsets.len() + 1, channels, channels);
                (None, Strided::reading(weights, channels))
            }
            Taps::Reduced(reduction) => (Some(reduction), Strided::UNUSED),
        };
        let (to, from) = (to.checked([positions, channels]), from.checked([positions, reach]));
        // SAFETY: the target vouched for the CPU, all were checked, and `to` is borrowed exclusively.
        unsafe { entry(&StencilArgs { positions, channels, offsets: &offsets[..], to, from, reduction, weights }) }
    }
}

impl Kernel for Stencil {
    type Args = StencilArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &StencilArgs) {
        // SAFETY: the kernel's contract.
        unsafe {
            match args.reduction {
                None => StencilArgs { reduction: None, ..*args }.line::<V>(),
                Some(Reduction::Sum) => StencilArgs { reduction: Some(Reduction::Sum), ..*args }.line::<V>(),
                Some(Reduction::Min) => StencilArgs { reduction: Some(Reduction::Min), ..*args }.line::<V>(),
                Some(Reduction::Max) => StencilArgs { reduction: Some(Reduction::Max), ..*args }.line::<V>(),
            }
        }
    }
}

impl StencilArgs {
    /// # Safety
    /// The fields must be as documented.
    #[inline(always)]
    unsafe fn line<V: Vector>(self) {
        let grouped = self.positions - self.positions % TOGETHER;
        // SAFETY: the positions are within the line.
        unsafe {
            for group in 0..self.positions / TOGETHER {
                self.windows::<V, TOGETHER>(group * TOGETHER);
            }
            for position in grouped..self.positions {
                self.windows::<V, 1>(position);
            }
        }
    }

    /// # Safety
    /// The `N` positions from `first` on must be within the line.
    #[inline(always)]
    unsafe fn windows<V: Vector, const N: usize>(self, first: usize) {
        let rest = self.channels % V::LANES;
        // SAFETY: the vectors are within the channels.
        unsafe {
            for vector in 0..self.channels / V::LANES {
                self.vector::<V, N>(first, vector * V::LANES, None);
            }
            if rest > 0 {
                self.vector::<V, N>(first, self.channels - rest, Some(rest));
            }
        }
    }

    /// A vector of channels, or only `part` of one.
    ///
    /// # Safety
    /// The channels and the positions must exist.
    #[inline(always)]
    unsafe fn vector<V: Vector, const N: usize>(self, first: usize, channel: usize, part: Option<usize>) {
        macro_rules! load {
            ($from:expr) => {
                if let Some(count) = part { V::load_first($from.start, count) } else { V::load($from.start) }
            };
        }
        let (weights, from) = (self.weights.at(0, channel), self.from.at(first, channel));
        // SAFETY: the caller's promise.
        unsafe {
            let start =
                if let Some(reduction) = self.reduction { V::splat(reduction.identity()) } else { load!(weights) };
            let mut results = [start; N];
            for (tap, &offset) in (*self.offsets).iter().enumerate() {
                let weight = if self.reduction.is_some() { start } else { load!(weights.at(tap + 1, 0)) };
                for (position, result) in results.iter_mut().enumerate() {
                    let value = load!(from.at(position, offset));
                    *result = match self.reduction {
                        Some(reduction) => reduction.binary().apply(*result, value),
                        None => value.mul_add(weight, *result),
                    };
                }
            }
            for (position, result) in results.into_iter().enumerate() {
                let to = self.to.at(first + position, channel).start;
                if let Some(count) = part { result.store_first(to, count) } else { result.store(to) }
            }
        }
    }
}
