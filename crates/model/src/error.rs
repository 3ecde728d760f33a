//! The crate's one error type.

use std::{io, path::PathBuf};

use recurra_kernels::OutOfMemory;

use crate::Printable;

/// The way to run a PyTorch model that is more than one stack.
pub(crate) const CONVERT: &str =
    "run the whole model by converting its module with `recurra.torch.convert(module, (example,))`";

/// The result of loading or running a model.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a model could not be loaded or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read.
    #[error("cannot read {}: {error}", Printable(path.display()))]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// The operating system's reason.
        error: io::Error,
    },
    /// A file could not be written. One that was there is unchanged.
    #[error("cannot write {}: {error}", Printable(path.display()))]
    #[non_exhaustive]
    Write {
        /// The file.
        path: PathBuf,
        /// The operating system's reason.
        error: io::Error,
    },
    /// A file is cut short, or does not parse as the format it begins as.
    #[error("damaged {}: {}", Printable(what), Printable(reason))]
    #[non_exhaustive]
    Damaged {
        /// The kind of file.
        what: String,
        /// What is wrong with it.
        reason: String,
    },
    /// A tensor, field or argument has the wrong shape, type or value.
    #[error("{}: expected {}, found {}", Printable(what), Printable(expected), Printable(found))]
    #[non_exhaustive]
    Invalid {
        /// The tensor, field or argument.
        what: String,
        /// What it should have been.
        expected: String,
        /// What it was.
        found: String,
    },
    /// A required tensor, field or input is absent.
    #[error("{} is missing", Printable(what))]
    #[non_exhaustive]
    Missing {
        /// The tensor, field or input.
        what: String,
    },
    /// The file or the caller asks for something that cannot be honoured.
    #[error("{} is not supported: {}", Printable(what), Printable(reason))]
    #[non_exhaustive]
    Unsupported {
        /// The format, layer or option.
        what: String,
        /// Why not, or what is supported instead.
        reason: String,
    },
    /// A file is past one of the limits on what loading may take, which lie well above real models.
    #[error("the limit on {} is exceeded: {}", Printable(what), Printable(reason))]
    #[non_exhaustive]
    TooLarge {
        /// The file, or the part of it that reached the limit.
        what: String,
        /// The limit.
        reason: String,
    },
    /// Tensors that belong to the model were not used by it, so its results would be wrong.
    #[error("unused tensors in {}: {}", Printable(what), quoted_list(names))]
    #[non_exhaustive]
    Unused {
        /// What was loaded without them.
        what: String,
        /// The tensors.
        names: Vec<String>,
    },
    /// A file of weights holds several recurrent stacks; [`with_prefix`](crate::LoadOptions::with_prefix) picks one.
    #[error(
        "the file holds several recurrent stacks; set the `prefix` option to one of {}, or {advice}",
        quoted_list(prefixes)
    )]
    #[non_exhaustive]
    SeveralStacks {
        /// The prefix of every stack, sorted.
        prefixes: Vec<String>,
        /// How to run the whole model instead.
        advice: &'static str,
    },
    /// The file does not say something that changes its results, and no option does.
    #[error("{}", Printable(question))]
    #[non_exhaustive]
    Unstated {
        /// The option of a [load](crate::LoadOptions) or of a stream that settles it, such as `prefix`.
        option: &'static str,
        /// What is unknown, and how to say it.
        question: String,
    },
    /// One node, layer or tensor of a model is at fault.
    #[error("{}: {error}", Printable(node))]
    #[non_exhaustive]
    Node {
        /// Its kind and its name.
        node: String,
        /// What is wrong with it.
        error: Box<Error>,
    },
    /// The [caller](crate::Session::with_interrupt) stopped the run.
    #[error("the run was interrupted")]
    Interrupted,
    /// The engine refused a layer or a call.
    #[error(transparent)]
    Engine(#[from] recurra::Error),
}

impl Error {
    pub(crate) fn left_out(what: impl ToString, feature: &str) -> Self {
        Self::unsupported(what, format_args!("this build leaves out the `{feature}` feature"))
    }

    /// The error itself, or for one that names a node, what is wrong with that.
    pub fn innermost(&self) -> &Self {
        if let Self::Node { error, .. } = self { error.innermost() } else { self }
    }

    pub(crate) fn damaged(what: impl ToString, reason: impl ToString) -> Self {
        Self::Damaged { what: what.to_string(), reason: reason.to_string() }
    }

    pub(crate) fn invalid(what: impl ToString, expected: impl ToString, found: impl ToString) -> Self {
        Self::Invalid { what: what.to_string(), expected: expected.to_string(), found: found.to_string() }
    }

    pub(crate) fn shape(what: impl ToString, expected: impl std::fmt::Display, found: &[usize]) -> Self {
        Self::invalid(what, format_args!("shape {expected}"), format_args!("{found:?}"))
    }

    pub(crate) fn missing(what: impl ToString) -> Self {
        Self::Missing { what: what.to_string() }
    }

    pub(crate) fn unsupported(what: impl ToString, reason: impl ToString) -> Self {
        Self::Unsupported { what: what.to_string(), reason: reason.to_string() }
    }

    pub(crate) fn too_large(what: impl ToString, reason: impl ToString) -> Self {
        Self::TooLarge { what: what.to_string(), reason: reason.to_string() }
    }

    pub(crate) fn division_by_zero() -> Self {
        Self::invalid("an integer divisor", "anything but 0", 0)
    }

    pub(crate) fn out_of_memory(failure: OutOfMemory) -> Self {
        recurra::backend::out_of_memory(failure).into()
    }

    /// Names the node that it arose in, unless it names one inside that already, is no node's fault, or the node has no
    /// name.
    pub(crate) fn within(self, node: impl ToString) -> Self {
        match (self, node.to_string()) {
            (error @ (Self::Node { .. } | Self::Unstated { .. } | Self::Interrupted), _) => error,
            (error, node) if node.is_empty() => error,
            (error, node) => Self::Node { node, error: Box::new(error) },
        }
    }
}

pub(crate) fn check_row(row: usize, rows: usize) -> Result<()> {
    if row < rows { Ok(()) } else { Err(Error::invalid("row", format_args!("an index below {rows}"), row)) }
}

/// Formats names as `` `a`, `b` ``.
pub(crate) fn quoted_list(names: impl IntoIterator<Item: AsRef<str>>) -> String {
    names.into_iter().map(|name| format!("`{}`", Printable(name.as_ref()))).collect::<Vec<_>>().join(", ")
}

/// Like [`quoted_list`], but of a long list it gives only the start and the number of the rest.
pub(crate) fn abridged_list(names: impl ExactSizeIterator<Item: AsRef<str>>) -> String {
    const SHOWN: usize = 20;
    match (names.len().saturating_sub(SHOWN), quoted_list(names.take(SHOWN))) {
        (0, all) => all,
        (rest, start) => format!("{start} and {rest} more"),
    }
}
