//! A buffer that several threads write at once.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32};

use bytemuck::{Pod, cast};
use half::bf16;

/// A number that has an atomic twin. Relaxed loads and stores of that are plain moves.
///
/// # Safety
/// The twin must be an atomic integer of the same size and alignment.
pub unsafe trait Shareable: Pod + Send + Sync {
    /// The twin.
    type Atomic: Sync;

    /// Reads one.
    fn load(from: &Self::Atomic) -> Self;

    /// Writes one.
    fn store(self, to: &Self::Atomic);
}

macro_rules! shareable {
    ($($number:ty => $atomic:ty),*) => {$(
        const _: () = assert!(size_of::<$number>() == size_of::<$atomic>());
        const _: () = assert!(align_of::<$number>() == align_of::<$atomic>());

        // SAFETY: asserted above.
        unsafe impl Shareable for $number {
            type Atomic = $atomic;

            #[inline]
            fn load(from: &$atomic) -> Self {
                cast(from.load(Relaxed))
            }

            #[inline]
            fn store(self, to: &$atomic) {
                to.store(cast(self), Relaxed);
            }
        }
    )*};
}
shareable!(f32 => AtomicU32, bf16 => AtomicU16, u8 => AtomicU8);

/// Views `values` as atomics, so that threads can fill interleaved parts of it in safe code.
pub fn share<T: Shareable>(values: &mut [T]) -> &[T::Atomic] {
    // SAFETY: both types have the same size and alignment and allow every bit pattern, and the exclusive borrow rules
    // out any other access while the view lives.
    unsafe { std::slice::from_raw_parts(values.as_mut_ptr().cast(), values.len()) }
}
