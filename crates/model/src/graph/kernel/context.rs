//! What a kernel sees when it runs.

use std::sync::Arc;

use bytemuck::cast_slice;
use recurra::Workspace;
use recurra_kernels::Buffer;

use super::Profile;
use crate::graph::element::Word;
use crate::{Array, Error, Result};

/// The operations between two looks at the [`Interrupt`]: about a millisecond's worth.
const WORK_BETWEEN_POLLS: u64 = 1 << 25;

/// Says whether a run should stop.
pub(crate) type Interrupt = Box<dyn FnMut() -> bool + Send>;

pub(crate) struct Context<'a> {
    /// At least one.
    pub(crate) tokens: usize,
    pub(crate) reads: Reads<'a>,
    pub(crate) scratch: &'a mut [f32],
    pub(crate) engine: &'a mut Engine,
}

/// What a session or a stream keeps for its kernels from call to call, so as not to allocate.
#[derive(Default)]
pub(crate) struct Engine {
    pub(crate) workspace: Workspace<'static>,
    pub(crate) lengths: Vec<usize>,
    pub(crate) mask: Vec<bool>,
    /// The threads that may share a kernel's work, and the scratch of each.
    pub(crate) threads: usize,
    pub(crate) shared_scratch: Buffer,
    /// Whether the run takes subnormal numbers for zero, as products and recurrent layers always do.
    pub(crate) flushes: bool,
    /// The operations in the products of the run so far.
    pub(crate) flops: u64,
    pub(crate) interrupt: Option<Interrupt>,
    pub(crate) profile: Option<Box<Profile>>,
    work_since_poll: u64,
}

impl Engine {
    pub(crate) fn new(workspace: Workspace<'static>, threads: usize, flushes: bool) -> Self {
        Self { workspace: workspace.with_threads(threads), threads, flushes, ..Self::default() }
    }

    /// Exchanges what watches a run: the interrupt and the profile.
    pub(crate) fn swap_observers(&mut self, other: &mut Self) {
        std::mem::swap(&mut self.interrupt, &mut other.interrupt);
        std::mem::swap(&mut self.profile, &mut other.profile);
    }

    /// Counts some operations, and fails if the run is to stop.
    #[inline]
    pub(crate) fn poll(&mut self, work: u64) -> Result<()> {
        self.work_since_poll = self.work_since_poll.saturating_add(work);
        if self.work_since_poll < WORK_BETWEEN_POLLS {
            return Ok(());
        }
        self.work_since_poll = 0;
        if self.interrupt.as_mut().is_some_and(|interrupt| interrupt()) { Err(Error::Interrupted) } else { Ok(()) }
    }
}

/// The arrays that a program is given, by number, and as `f32` whatever their type.
pub(crate) trait Arguments: Sync {
    fn get(&self, index: usize) -> &[f32];
}

impl<const N: usize> Arguments for [&[f32]; N] {
    fn get(&self, index: usize) -> &[f32] {
        self[index]
    }
}

#[derive(Clone)]
pub(crate) enum Source {
    Constant(Arc<Array>),
    Argument(usize),
    Arena,
}

/// Where the values of each token start, in `f32`.
///
/// Tokens lie step after step, and within a step row after row. A value that is carried has one step more in front of
/// them, which is what the first step reads as its state.
#[derive(Clone, Copy, Default)]
pub(crate) struct Address {
    pub(crate) start: usize,
    /// From one token to the next.
    pub(crate) stride: usize,
    /// The steps in front of it: 1 if it is carried, or else 0.
    pub(crate) lead: usize,
    /// Masks the number of the step, so that a value of a loop's core can take turns in one or two places.
    pub(crate) steps: usize,
}

/// The first token of a call.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) step: usize,
    /// The tokens in a step, and those to pass over.
    pub(crate) rows: usize,
    pub(crate) token: usize,
}

impl Address {
    #[inline]
    pub(crate) fn at(&self, Place { step, rows, token }: Place) -> usize {
        self.start + (((step + self.lead) & self.steps) * rows + token) * self.stride
    }
}

/// A kernel's operands.
#[derive(Clone, Copy)]
pub(crate) struct Reads<'a> {
    pub(crate) operands: &'a [(Source, Address)],
    pub(crate) arguments: &'a dyn Arguments,
    pub(crate) place: Place,
    /// The arena up to the kernel's results, and from the given place after them.
    pub(crate) below: &'a [f32],
    pub(crate) above: (usize, &'a [f32]),
}

impl<'a> Reads<'a> {
    /// The values from the start of an operand on.
    #[inline(always)]
    pub(crate) fn get<T: Word>(&self, index: usize) -> &'a [T] {
        let (source, address) = &self.operands[index];
        let start = address.at(self.place);
        let words = match source {
            Source::Constant(array) => &array.view().words()[start..],
            Source::Argument(index) => &self.arguments.get(*index)[start..],
            Source::Arena if start < self.below.len() => &self.below[start..],
            Source::Arena => &self.above.1[start - self.above.0..],
        };
        cast_slice(&words[..words.len() - words.len() % (size_of::<T>() / size_of::<f32>())])
    }

    /// Those of the tokens after the first `tokens`.
    #[inline]
    pub(crate) fn skip(self, tokens: usize) -> Self {
        Self { place: Place { token: self.place.token + tokens, ..self.place }, ..self }
    }
}

impl Arguments for Reads<'_> {
    fn get(&self, index: usize) -> &[f32] {
        Reads::get(self, index)
    }
}
