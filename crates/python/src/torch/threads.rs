//! Running calls on PyTorch's own threads.
//!
//! After each of its operators, PyTorch's OpenMP threads spin for milliseconds, on the very cores that threads of ours
//! would need. So a call opens a parallel region, in which those threads take the guests of the engine's team.

#![allow(unsafe_code, reason = "this is a language boundary")]

use std::cell::RefCell;
use std::ffi::{c_int, c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock, PoisonError};

use libloading::Library;
use pyo3::prelude::*;
use recurra::{Rnn, Workspace, backend};

use super::sequences::Sequences;

/// GCC's interface, which LLVM's and Intel's runtimes also have.
struct OpenMp {
    parallel: unsafe extern "C" fn(extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint),
    thread_number: unsafe extern "C" fn() -> c_int,
    /// A region may hang after a fork, as the runtime's threads are gone.
    process: u32,
    _library: Library,
}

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
    // SAFETY: the library is loaded already, so none of its code runs, and these are the two functions' signatures.
    let find = || unsafe {
        let library = Library::new(path)?;
        let (parallel, thread_number) = (*library.get(b"GOMP_parallel")?, *library.get(b"omp_get_thread_num")?);
        Ok::<_, libloading::Error>(OpenMp { parallel, thread_number, process: std::process::id(), _library: library })
    };
    Ok(find().map(|found| OPENMP.get_or_init(|| found)).is_ok())
}

impl OpenMp {
    /// Calls `body` on up to `threads` threads with the number of each, which is 0 for this one. It must not unwind.
    fn region(&self, threads: usize, body: &(dyn Fn(usize) + Sync)) {
        type RegionBody<'a> = &'a (dyn Fn() + Sync);
        extern "C" fn enter(entry: *mut c_void) {
            // SAFETY: it is the pointer below, whose target outlives the region.
            (unsafe { *entry.cast::<RegionBody>() })();
        }
        // SAFETY: the function has no preconditions.
        let mut entry: RegionBody = &|| body(unsafe { (self.thread_number)() } as usize);
        // SAFETY: `enter` takes this pointer, and the call returns only when all threads have left it.
        unsafe { (self.parallel)(enter, (&raw mut entry).cast(), threads as c_uint, 0) };
    }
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
