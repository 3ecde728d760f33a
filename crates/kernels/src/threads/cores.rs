//! How many threads can keep step with each other.

/// Those of `threads` that are worth starting. Work is cut evenly, so a thread on one of Apple's efficiency cores would
/// hold up the others at every step. The system fills the performance cores first, so there is at most a thread for
/// each.
pub fn usable_threads(threads: usize) -> usize {
    if threads > 1 { performance_cores().map_or(threads, |cores| threads.min(cores)) } else { threads }
}

/// It is asked each time, which is only when a workspace is set up.
#[cfg(all(target_vendor = "apple", target_arch = "aarch64"))]
fn performance_cores() -> Option<usize> {
    let (name, mut cores, mut size) = (c"hw.perflevel0.logicalcpu", 0 as libc::c_int, size_of::<libc::c_int>());
    // SAFETY: the name ends in a zero, `cores` has `size` writable bytes, and nothing is set.
    let status =
        unsafe { libc::sysctlbyname(name.as_ptr(), (&raw mut cores).cast(), &raw mut size, std::ptr::null_mut(), 0) };
    usize::try_from(cores).ok().filter(|&cores| status == 0 && cores > 0)
}

#[cfg(not(all(target_vendor = "apple", target_arch = "aarch64")))]
fn performance_cores() -> Option<usize> {
    None
}
