//! How a stack is packed for a GPU.

use recurra::Precision;

use crate::error::{Result, invalid, unsupported};
use crate::kernel::Kernel;

/// The options of a [`Context`](crate::Context), beyond those of its [`Spec`](recurra::Spec).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    precision: Precision,
    batch_first: bool,
    dropout: f64,
    train: bool,
    kernel: Option<Kernel>,
}

impl Options {
    /// Weights of `f32`, time-major input, and the selector's kernels.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the type of the matrices: [`Precision::F32`] or [`Precision::F16`].
    #[must_use]
    pub fn with_precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Sets the layout that [`Context::batch`](crate::Context::batch) gives.
    #[must_use]
    pub fn with_batch_first(self, batch_first: bool) -> Self {
        Self { batch_first, ..self }
    }

    /// Keeps a module's rate of dropout, which inference does not apply.
    #[must_use]
    pub fn with_dropout(self, dropout: f64) -> Self {
        Self { dropout, ..self }
    }

    /// Takes a module's flag for training, so that one which is set is refused.
    #[must_use]
    pub fn with_train(self, train: bool) -> Self {
        Self { train, ..self }
    }

    /// Forces a kernel for the recurrence.
    #[must_use]
    pub fn with_kernel(self, kernel: Kernel) -> Self {
        Self { kernel: Some(kernel), ..self }
    }

    /// The type of the matrices.
    pub fn precision(&self) -> &Precision {
        &self.precision
    }

    /// Whether rows come before steps.
    pub fn is_batch_first(&self) -> bool {
        self.batch_first
    }

    /// The rate of dropout.
    pub fn dropout(&self) -> f64 {
        self.dropout
    }

    /// The kernel that is forced, if any.
    pub fn kernel(&self) -> Option<Kernel> {
        self.kernel
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.train {
            return unsupported("`train` on a GPU", "it runs inference only; train on the CPU");
        }
        if !matches!(self.precision, Precision::F32 | Precision::F16) {
            return unsupported(format_args!("{} on a GPU", self.precision), "its weights are f32 or f16");
        }
        if (0.0..=1.0).contains(&self.dropout) { Ok(()) } else { invalid("the dropout", "0 to 1", self.dropout) }
    }
}
