//! A buffer that several threads write at once.

use std::sync::atomic::AtomicU32;

/// Views `values` as atomics, so that threads can fill interleaved parts of it in safe code. Relaxed loads and stores
/// of them are plain moves.
pub fn share(values: &mut [f32]) -> &[AtomicU32] {
    const { assert!(align_of::<AtomicU32>() == align_of::<f32>()) };
    // SAFETY: both types have the same size and alignment and allow every bit pattern, and the exclusive borrow rules
    // out any other access while the view lives.
    unsafe { std::slice::from_raw_parts(values.as_mut_ptr().cast(), values.len()) }
}
