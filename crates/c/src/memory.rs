//! Memory for JavaScript, which calls this interface in a WebAssembly module and has no allocator of its own there.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ptr;

/// It suits any value.
fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.max(1), 16).ok()
}

/// So many zeros, or null if there is no room.
#[unsafe(no_mangle)]
pub extern "C" fn recurra_allocate(bytes: usize) -> *mut u8 {
    // SAFETY: the size is not zero.
    layout(bytes).map_or(ptr::null_mut(), |layout| unsafe { alloc_zeroed(layout) })
}

/// Frees what was allocated with this size.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn recurra_deallocate(memory: *mut u8, bytes: usize) {
    // SAFETY: the caller's promise.
    layout(bytes).into_iter().for_each(|layout| unsafe { dealloc(memory, layout) });
}
