//! The crate's error type.

use std::fmt::Display;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument is wrong, or an option cannot be honoured.
    #[error(transparent)]
    Engine(#[from] recurra::Error),
    /// No adapter could be opened.
    #[error("no GPU could be opened ({0}); install a driver for Vulkan, Metal or DX12, or run on the CPU")]
    NoAdapter(String),
    /// The device's memory ran out.
    #[error("the GPU is out of memory; free some, use f16 weights, or make the batch smaller")]
    OutOfMemory,
    /// The device was lost, and all that it held.
    #[error("the GPU was lost ({0}); open it again, and pack the weights again")]
    Lost(String),
    /// The device refused some work, as it does for a buffer that is mapped or belongs to another.
    #[error("the GPU refused the work: {0}")]
    Refused(String),
}

impl From<Error> for recurra::Error {
    fn from(error: Error) -> Self {
        if let Error::Engine(error) = error { error } else { recurra::backend::device_error(error) }
    }
}

pub(crate) fn invalid<T>(what: impl Display, expected: impl Display, found: impl Display) -> Result<T> {
    Err(recurra::backend::invalid(what, expected, found).into())
}

pub(crate) fn unsupported<T>(what: impl Display, reason: impl Display) -> Result<T> {
    Err(recurra::backend::unsupported(what, reason).into())
}
