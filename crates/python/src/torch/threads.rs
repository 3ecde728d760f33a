//! Running calls on PyTorch's own threads.
//!
//! After each of its operators, PyTorch's OpenMP threads spin for milliseconds, on the very cores that threads of ours
//! would need. So a call opens a parallel region, in which those threads take the guests of the engine's team.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock, PoisonError};

use pyo3::prelude::*;
use recurra::{Rnn, Workspace, backend};

use super::openmp::OpenMp;
use super::sequences::Sequences;

static OPENMP: OnceLock<OpenMp> = OnceLock::new();

thread_local! {
    /// One for each calling thread, whatever the module.
    static WORKSPACE: RefCell<Workspace<'static>> = RefCell::default();
}

/// Uses the OpenMP runtime that PyTorch links, and says whether there is one. Otherwise calls start threads of their
/// own.
#[pyfunction]
pub(crate) fn share_openmp_threads(py: Python) -> PyResult<bool> {
    let path: PathBuf = py.import("torch._C")?.getattr("__file__")?.extract()?;
    Ok(OpenMp::find(&path).map(|found| OPENMP.get_or_init(|| found)).is_ok())
}

/// Gives `call` a workspace with up to `threads` threads, for a call of a stack.
pub(crate) fn run<T: Send>(
    rnn: &Rnn,
    sequences: &Sequences,
    threads: usize,
    call: impl FnOnce(&mut Workspace<'static>) -> T + Send,
) -> T {
    let useful = backend::threads_for(rnn, sequences.steps, sequences.rows, sequences.tokens.iter().product());
    with_workspace(threads, useful, call)
}

/// Likewise, for any call that has work for so many `useful` threads.
pub(crate) fn with_workspace<T: Send>(
    threads: usize,
    useful: usize,
    call: impl FnOnce(&mut Workspace<'static>) -> T + Send,
) -> T {
    WORKSPACE.with_borrow_mut(|workspace| {
        let Some(openmp) =
            OPENMP.get().filter(|openmp| threads.min(useful) > 1 && openmp.process == std::process::id())
        else {
            *workspace = std::mem::take(workspace).with_threads(threads);
            return call(workspace);
        };
        let guests = backend::invite_guests(workspace, threads.min(useful));
        let guests = Vec::from_iter(guests.into_iter().map(|guest| Mutex::new(Some(guest))));
        let (lead, outcome) = (Mutex::new(Some((call, workspace))), Mutex::new(None));
        // The region has PyTorch's own size, as a runtime may end the threads that a smaller one leaves out.
        openmp.region(threads, &|thread| {
            if thread > 0 {
                return guests.get(thread - 1).and_then(take).map_or((), backend::GuestWorker::serve);
            }
            let Some((call, workspace)) = take(&lead) else { return };
            let result = catch_unwind(AssertUnwindSafe(|| call(workspace)));
            backend::dismiss_guests(workspace);
            *outcome.lock().unwrap_or_else(PoisonError::into_inner) = Some(result);
        });
        take(&outcome).expect("a region has a first thread").unwrap_or_else(|panic| resume_unwind(panic))
    })
}

fn take<T>(slot: &Mutex<Option<T>>) -> Option<T> {
    slot.lock().ok()?.take()
}
