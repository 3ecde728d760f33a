//! Where the gradients of a stack's weights go.

use std::ops::{Deref, DerefMut};

use recurra_kernels::WeightRole;

use crate::error::{Result, zeros};
use crate::spec::stack::Spec;
use crate::weights::by_role::TensorsByRole;
use crate::weights::convention::{Convention, Role};
use crate::weights::values::Weights;

/// Tensors, borrowed or owned, that receive the gradients of a stack's weights.
///
/// They are laid out as [`Weights`] are, in any [`Convention`] that can hold the stack. A role that is left out is not
/// computed. Where a convention has one bias for a gate, it gets the gradient of that one bias.
#[derive(Debug)]
pub struct Gradients<'a>(pub(crate) TensorsByRole<GradientTensor<'a>>);

pub(crate) enum GradientTensor<'a> {
    Owned(Vec<f32>),
    Borrowed(&'a mut [f32]),
}

impl<'a> Gradients<'a> {
    /// No tensors yet.
    pub fn new(convention: Convention) -> Self {
        Self(TensorsByRole::new(convention))
    }

    /// Adds the next piece of `role`.
    #[must_use]
    pub fn with(mut self, role: Role, values: &'a mut [f32]) -> Self {
        self.0.of_mut(role).push(GradientTensor::Borrowed(values));
        self
    }

    /// Zeros, in a piece for each piece of `weights`.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn zeros_like(weights: &Weights) -> Result<Self> {
        let mut gradients = Self::new(weights.convention());
        for (role, piece) in weights.0.iter() {
            gradients.0.of_mut(role).push(GradientTensor::Owned(zeros(piece.len())?));
        }
        Ok(gradients)
    }

    /// Their layout.
    pub fn convention(&self) -> Convention {
        self.0.convention
    }

    /// The pieces of `role`, in order.
    pub fn pieces(&self, role: Role) -> impl ExactSizeIterator<Item = &[f32]> {
        self.0.of(role).iter().map(|piece| &**piece)
    }

    /// Every piece, in the order of [`Weights::iter_mut`].
    pub fn iter(&self) -> impl Iterator<Item = (Role, &[f32])> {
        self.0.iter()
    }

    /// Likewise, to clear, scale or clip them.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Role, &mut [f32])> {
        self.0.iter_mut().map(|(role, piece)| (role, &mut **piece))
    }

    /// The parts that the checked tensors hold, in any layer.
    pub(crate) fn parts(&self, spec: &Spec) -> WeightRoles {
        let tensors = Role::ALL.iter().filter_map(|&role| self.0.get(spec, role, spec.slots() - 1));
        WeightRoles(
            tensors.flat_map(|(tensor, _)| tensor.placements()).fold(0, |bits, held| bits | 1 << held.part as u8),
        )
    }
}

/// A set of parts.
#[derive(Clone, Copy, Default)]
pub(crate) struct WeightRoles(u8);

impl WeightRoles {
    pub(crate) fn contains(self, part: WeightRole) -> bool {
        self.0 & 1 << part as u8 != 0
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl Deref for GradientTensor<'_> {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        match self {
            Self::Owned(values) => values,
            Self::Borrowed(values) => values,
        }
    }
}

impl DerefMut for GradientTensor<'_> {
    fn deref_mut(&mut self) -> &mut [f32] {
        match self {
            Self::Owned(values) => values,
            Self::Borrowed(values) => values,
        }
    }
}
