//! Opening a parallel region in the OpenMP runtime that PyTorch has loaded.

#![allow(unsafe_code, reason = "this is a language boundary")]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::path::Path;

use libloading::{Error, Library};

/// What each thread of a region calls.
type Entry<'a> = &'a (dyn Fn() + Sync);

/// Where a region is in its source: `ident_t` in LLVM's `kmp.h`.
#[repr(C)]
struct Location([i32; 4], *const c_char);

enum Interface {
    /// LLVM's and Intel's. On Windows they have no other.
    Kmp {
        global_number: unsafe extern "C" fn(*const Location) -> i32,
        push_threads: unsafe extern "C" fn(*const Location, i32, i32),
        fork: unsafe extern "C" fn(*const Location, i32, extern "C" fn(*mut i32, *mut i32, *mut c_void), ...),
    },
    /// GCC's.
    Gomp(unsafe extern "C" fn(extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint)),
}

pub(super) struct OpenMp {
    interface: Interface,
    thread_number: unsafe extern "C" fn() -> c_int,
    /// A region may hang after a fork, as the runtime's threads are gone.
    pub(super) process: u32,
    _library: Library,
}

/// A search of PyTorch's loaded `extension` goes on into the libraries that it needs.
#[cfg(not(windows))]
fn runtime(extension: &Path) -> Result<Library, Error> {
    // SAFETY: it is loaded already, so none of its code runs.
    unsafe { Library::new(extension) }
}

/// Here it does not, so the runtime is named. PyTorch ships Intel's.
#[cfg(windows)]
fn runtime(_: &Path) -> Result<Library, Error> {
    libloading::os::windows::Library::open_already_loaded("libiomp5md.dll").map(Library::from)
}

impl OpenMp {
    pub(super) fn find(extension: &Path) -> Result<Self, Error> {
        let library = runtime(extension)?;
        // SAFETY: these are the functions' signatures, and the library stays loaded.
        unsafe {
            let thread_number: unsafe extern "C" fn() -> c_int = *library.get(b"omp_get_thread_num")?;
            let kmp = || {
                Ok::<_, Error>(Interface::Kmp {
                    global_number: *library.get(b"__kmpc_global_thread_num")?,
                    push_threads: *library.get(b"__kmpc_push_num_threads")?,
                    fork: *library.get(b"__kmpc_fork_call")?,
                })
            };
            // A process may have two runtimes. PyTorch's comes first in the search, so a name that both have finds that
            // one. The flag lets a test on Linux take the interface of Windows.
            let interface = library.get(b"GOMP_parallel").map(|parallel| Interface::Gomp(*parallel));
            let interface = if cfg!(recurra_foreign) { kmp() } else { interface.or_else(|_| kmp()) }?;
            Ok(Self { interface, thread_number, process: std::process::id(), _library: library })
        }
    }

    /// Calls `body` on up to `threads` threads with the number of each, which is 0 for this one. It must not unwind.
    pub(super) fn region(&self, threads: usize, body: &(dyn Fn(usize) + Sync)) {
        extern "C" fn enter(entry: *mut c_void) {
            // SAFETY: it is the pointer below, whose target outlives the region.
            (unsafe { *entry.cast::<Entry>() })();
        }
        extern "C" fn enter_numbered(_: *mut i32, _: *mut i32, entry: *mut c_void) {
            enter(entry);
        }
        // SAFETY: the function has no preconditions.
        let mut entry: Entry = &|| body(unsafe { (self.thread_number)() } as usize);
        let entry = (&raw mut entry).cast::<c_void>();
        // SAFETY: each callback takes this pointer, and each call returns only when all threads have left the region.
        unsafe {
            match self.interface {
                Interface::Gomp(parallel) => parallel(enter, entry, threads as c_uint, 0),
                Interface::Kmp { global_number, push_threads, fork } => {
                    // The runtime keeps the location. Its flag says that this is the interface for C.
                    let location = const { &Location([0, 2, 0, 0], c";unknown;unknown;0;0;;".as_ptr()) };
                    push_threads(location, global_number(location), threads as i32);
                    fork(location, 1, enter_numbered, entry);
                }
            }
        }
    }
}
