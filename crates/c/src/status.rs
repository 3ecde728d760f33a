//! Turning errors and panics into a status and a message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use recurra_model::Error;

/// How a call ended. Later versions may add kinds of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum RecurraStatus {
    /// It succeeded.
    Ok = 0,
    /// A pointer is null, or a length, shape, name or value is wrong, in an argument or in the model.
    Invalid = 1,
    /// The model or an option asks for something that cannot be honoured.
    Unsupported = 2,
    /// A file could not be read.
    Io = 3,
    /// A file is cut short, or does not parse.
    Damaged = 4,
    /// An allocation failed.
    OutOfMemory = 5,
    /// The library has a fault. Reset or free the object that was in use.
    Internal = 6,
    /// A file is past one of the limits on what loading may take.
    TooLarge = 7,
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

pub(crate) struct Failure(RecurraStatus, String);

pub(crate) fn invalid(what: impl Display, expected: impl Display, found: impl Display) -> Failure {
    recurra::backend::invalid(what, expected, found).into()
}

/// A program for a later release may have set an option there, which must not be ignored.
pub(crate) fn check_reserved(what: &str, words: &[usize]) -> Result {
    if words.iter().all(|&word| word == 0) {
        return Ok(());
    }
    Err(invalid(format_args!("the reserved field of {what}"), "zeros", "an option that this release does not have"))
}

impl From<recurra::Error> for Failure {
    fn from(error: recurra::Error) -> Self {
        Error::from(error).into()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.innermost() {
            Error::Io { .. } | Error::Write { .. } => RecurraStatus::Io,
            Error::TooLarge { .. } => RecurraStatus::TooLarge,
            Error::Damaged { .. } => RecurraStatus::Damaged,
            Error::Unsupported { .. } | Error::Engine(recurra::Error::Unsupported { .. }) => RecurraStatus::Unsupported,
            Error::Engine(recurra::Error::OutOfMemory { .. }) => RecurraStatus::OutOfMemory,
            _ => RecurraStatus::Invalid,
        };
        Self(status, error.to_string())
    }
}

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

/// A name from a model may hold a zero, which would end it early.
pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("it has no zeros")
}

/// Runs the body of an exported function. Success touches no thread-local memory, whose first use may allocate.
pub(crate) fn guard(body: impl FnOnce() -> Result) -> RecurraStatus {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
        Err(Failure(RecurraStatus::Internal, format!("a fault in Recurra: {}", text.unwrap_or("unknown"))))
    });
    let Err(Failure(status, message)) = outcome else { return RecurraStatus::Ok };
    // A thread that is ending has nowhere to keep it.
    let _ = MESSAGE.try_with(|kept| kept.replace(c_string(&message)));
    status
}

/// Why the last call that failed on this thread did so, or "". It is valid until the next one fails.
#[unsafe(no_mangle)]
pub extern "C" fn recurra_error_message() -> *const c_char {
    MESSAGE.try_with(|kept| kept.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[cfg(all(test, panic = "unwind"))]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(guard(|| std::panic::resume_unwind(Box::new("a\0b"))), RecurraStatus::Internal);
        assert_eq!(MESSAGE.take(), c"a fault in Recurra: a\\0b");
    }
}
