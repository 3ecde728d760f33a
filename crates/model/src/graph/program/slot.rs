//! The parts of the state of one row.

use std::sync::Arc;

use super::history::{HEADER, count, set_count, words};
use crate::graph::element::Type;
use crate::graph::tensor::Tensor;

/// A carry's value, or the past steps of a tap.
pub(crate) struct Slot {
    pub(crate) name: Arc<str>,
    pub(crate) ty: Type,
    pub(crate) shape: Vec<usize>,
    /// In a stream it is a dense constant, with a first axis more for the rows that differ.
    pub(crate) initial: Tensor,
    /// In `f32`.
    pub(super) start: usize,
    pub(super) len: usize,
    /// The `f32` in a step, if it is a tap's.
    pub(super) step: Option<usize>,
}

impl Slot {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Its values in the state of a row.
    #[inline]
    pub(crate) fn read<'a>(&self, state: &'a [f32]) -> &'a [f32] {
        let state = &state[self.start..];
        match self.step {
            Some(step) => &state[HEADER + count(state) * step - self.len..][..self.len],
            None => &state[..self.len],
        }
    }

    /// Gives the state of a stream's `row` its initial value.
    pub(crate) fn reset(&self, state: &mut [f32], row: usize) {
        self.overwrite(state)
            .copy_from_slice(&words(&self.initial)[row % self.initial.shape[0] * self.len..][..self.len]);
    }

    /// The place for new values of it.
    #[inline]
    pub(crate) fn overwrite<'a>(&self, state: &'a mut [f32]) -> &'a mut [f32] {
        let mut state = &mut state[self.start..];
        if self.step.is_some() {
            set_count(state, self.shape[0]);
            state = &mut state[HEADER..];
        }
        &mut state[..self.len]
    }
}
