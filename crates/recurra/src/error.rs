//! The library's one error type.

use std::fmt::Display;

use recurra_kernels::OutOfMemory;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A size, shape or value is wrong.
    #[error("{what}: expected {expected}, found {found}")]
    #[non_exhaustive]
    Invalid {
        /// The argument at fault.
        what: String,
        /// What would have been right.
        expected: String,
        /// What was given.
        found: String,
    },
    /// An option cannot be honoured.
    #[error("{what} is not supported: {reason}")]
    #[non_exhaustive]
    Unsupported {
        /// The option.
        what: String,
        /// Why not.
        reason: String,
    },
    /// An allocation failed, or would not fit the address space.
    #[error("out of memory: cannot allocate {bytes} bytes")]
    #[non_exhaustive]
    OutOfMemory {
        /// Its size, or `usize::MAX` if that overflows.
        bytes: usize,
    },
    /// An [`Accelerator`](crate::Accelerator) failed.
    #[error("{message}")]
    #[non_exhaustive]
    Device {
        /// What happened, and what to do.
        message: String,
    },
}

impl Error {
    pub(crate) fn left_out(what: impl Display, feature: &str) -> Self {
        Self::unsupported(what, format_args!("this build leaves out the `{feature}` feature"))
    }

    #[cold]
    pub(crate) fn invalid(what: impl Display, expected: impl Display, found: impl Display) -> Self {
        Self::Invalid { what: what.to_string(), expected: expected.to_string(), found: found.to_string() }
    }

    #[cold]
    pub(crate) fn unsupported(what: impl Display, reason: impl Display) -> Self {
        Self::Unsupported { what: what.to_string(), reason: reason.to_string() }
    }

    /// Not a `From`, which would put an internal crate's type in the public interface.
    pub(crate) fn out_of_memory(OutOfMemory { bytes }: OutOfMemory) -> Self {
        Self::OutOfMemory { bytes }
    }
}

/// The one of `all` that displays as `text`, in any case.
pub(crate) fn find_named<T: Clone + Display>(what: &str, all: &[T], text: &str) -> Result<T> {
    let names = Vec::from_iter(all.iter().map(T::to_string));
    let found = names.iter().position(|name| name.eq_ignore_ascii_case(text)).map(|index| all[index].clone());
    found.ok_or_else(|| Error::invalid(what, format_args!("one of {}", names.join(", ")), format_args!("{text:?}")))
}

/// The values in an array of `shape`, or `usize::MAX`, which no slice has, if there are more.
#[inline]
pub(crate) fn volume(shape: &[usize]) -> usize {
    shape.iter().fold(1, |product, &size| product.saturating_mul(size))
}

/// Checks that `found` values make a dense array of `shape`.
#[inline]
pub(crate) fn check_len(what: impl Display, shape: &[usize], found: usize) -> Result<()> {
    let expected = volume(shape);
    if found == expected {
        return Ok(());
    }
    Err(Error::invalid(what, format_args!("{expected} values, of shape {shape:?}"), found))
}

/// `len` zeros, unless memory runs out.
pub(crate) fn zeros<T: Copy + Default>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| Error::OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) })?;
    values.resize(len, T::default());
    Ok(values)
}
