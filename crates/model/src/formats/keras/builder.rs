//! The values between Keras's layers, and what they add to a graph's builder.

pub(super) use crate::graph::builder::Builder;
use crate::graph::element::Type;
use crate::graph::ir::{Id, Setting};
use crate::graph::tensor::Tensor;
use crate::{Array, Dim, Result};

/// A tensor between two layers.
#[derive(Clone)]
pub(super) struct Value {
    pub(super) id: Id,
    pub(super) ty: Type,
    pub(super) shape: Option<Vec<Dim>>,
    pub(super) mask: Option<Mask>,
}

/// The booleans that travel with a tensor, and have its shape without the last axis.
#[derive(Clone, Copy)]
pub(super) struct Mask {
    pub(super) id: Id,
    /// Whether a recurrent layer or `TimeDistributed` has handed it on.
    pub(super) is_handed_on: bool,
}

impl Value {
    pub(super) fn floats(id: Id, shape: Option<Vec<Dim>>) -> Self {
        Self { id, ty: Type::Float, shape, mask: None }
    }

    pub(super) fn with_mask(self, mask: Option<Mask>) -> Self {
        Self { mask, ..self }
    }

    /// Its shape without the `dropped` last axes, and with a new last one.
    pub(super) fn shape_ending(&self, dropped: usize, width: usize) -> Option<Vec<Dim>> {
        let shape = self.shape.as_ref()?;
        Some([&shape[..shape.len().checked_sub(dropped)?], &[Dim::Fixed(width)]].concat())
    }
}

impl Builder {
    pub(super) fn weights(&mut self, array: Array) -> Result<Id> {
        Ok(self.constant(Tensor::constant(Type::Float, array)?))
    }

    pub(super) fn cast(&mut self, value: &Value, ty: Type) -> Id {
        if value.ty == ty { value.id } else { self.node("Cast", &[value.id], &[("to", Setting::Int(ty as i64))]) }
    }

    /// `x` where the `flags`, which lack its last axis, are true, and otherwise 0.
    pub(super) fn keep(&mut self, x: Id, flags: Id) -> Id {
        let (flags, zero) = (self.unsqueeze(flags, -1), self.constant(Tensor::scalar(0.0)));
        self.node("Where", &[flags, x, zero], &[])
    }
}
