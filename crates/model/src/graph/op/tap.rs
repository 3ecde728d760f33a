//! How an op of a stream reads a signal at other steps than the present one.

use crate::graph::tensor::Tensor;

/// The steps of a source that each step of a reader takes.
///
/// The source's steps are each cut into `split`, and padded `before` and `after`. Step `t` then reads within the `span`
/// steps from `first + t * step`, and the last `cut` steps are never read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Reach {
    /// The clock of the source.
    pub(crate) clock: usize,
    pub(crate) split: usize,
    pub(crate) before: usize,
    pub(crate) after: usize,
    pub(crate) first: usize,
    pub(crate) step: usize,
    pub(crate) span: usize,
    pub(crate) cut: usize,
}

impl Reach {
    /// Each step reads that step of `clock`.
    pub(crate) const fn direct(clock: usize) -> Self {
        Self { clock, split: 1, before: 0, after: 0, first: 0, step: 1, span: 1, cut: 0 }
    }

    /// What `steps` of the source come to, with the padding before them.
    #[inline]
    pub(crate) fn padded(&self, steps: usize) -> usize {
        steps * self.split + self.before
    }

    /// The reader's steps that lie within so many `padded` ones.
    #[inline]
    pub(crate) fn steps_in(&self, padded: usize) -> usize {
        match padded.checked_sub(self.first + self.span) {
            Some(room) if self.step == 1 => room + 1,
            Some(room) => room / self.step + 1,
            None => 0,
        }
    }
}

/// Keeps the past steps of its operand, and gives each step of its own clock a dense copy of those that it reads.
#[derive(Clone)]
pub(crate) struct Tap {
    pub(crate) reach: Reach,
    /// The size of each axis of its window, and the steps from one place to the next along it.
    pub(crate) window: Vec<[usize; 2]>,
    /// The constant steps before the source, and those after it. Once it is settled, the first is what it keeps at
    /// first.
    pub(crate) padding: [Tensor; 2],
    /// The most past steps that it needs between calls.
    pub(crate) kept: usize,
}
