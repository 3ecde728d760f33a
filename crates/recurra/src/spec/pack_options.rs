//! The choices that are made when weights are packed.

use recurra_kernels::Isa;

use crate::spec::precision::Precision;

/// How to pack a stack. Where one is wanted, a [`Precision`] or an [`Isa`] alone will do.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct PackOptions {
    pub(crate) precision: Precision,
    pub(crate) isa: Option<Isa>,
}

impl PackOptions {
    /// `f32`, for the [`default_isa`](crate::default_isa).
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the number types.
    pub fn with_precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Sets the instruction set.
    pub fn with_isa(self, isa: Isa) -> Self {
        Self { isa: Some(isa), ..self }
    }
}

impl From<Precision> for PackOptions {
    fn from(precision: Precision) -> Self {
        Self::new().with_precision(precision)
    }
}

impl From<Isa> for PackOptions {
    fn from(isa: Isa) -> Self {
        Self::new().with_isa(isa)
    }
}
