//! Aligned memory for packed weights and scratch.

use std::alloc::{Layout, alloc, dealloc};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

/// Values in a cache line. Apple's cores have long ones, and the flag lets other machines test that.
pub const LINE: usize =
    if cfg!(any(all(target_vendor = "apple", target_arch = "aarch64"), recurra_foreign)) { 32 } else { 16 };

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// The allocator refused a request.
#[derive(Clone, Copy, Debug)]
pub struct OutOfMemory {
    /// The size asked for.
    pub bytes: usize,
}

/// A slice of `f32` that starts on a cache line, and lies in huge pages if it is large and the system has them.
pub struct Buffer {
    start: NonNull<f32>,
    layout: Layout,
}

// SAFETY: a buffer owns its memory, as a `Box<[f32]>` does.
unsafe impl Send for Buffer {}
// SAFETY: likewise.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// `len` zeros. Every page is touched now, so that none faults later in a real-time call.
    pub fn zeroed(len: usize) -> Result<Self, OutOfMemory> {
        if len == 0 {
            return Ok(Self::default());
        }
        let bytes = len.saturating_mul(size_of::<f32>());
        let huge = cfg!(target_os = "linux") && bytes >= HUGE_PAGE_BYTES;
        let align = if huge { HUGE_PAGE_BYTES } else { LINE * size_of::<f32>() };
        let layout = Layout::from_size_align(bytes, align).map_err(|_| OutOfMemory { bytes })?;
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc(layout) }).ok_or(OutOfMemory { bytes })?;
        #[cfg(target_os = "linux")]
        if huge {
            // SAFETY: the range is ours, and the advice changes no contents. If it is refused, small pages serve.
            unsafe { libc::madvise(start.as_ptr().cast(), bytes - bytes % HUGE_PAGE_BYTES, libc::MADV_HUGEPAGE) };
        }
        // SAFETY: the allocation has `bytes` bytes.
        unsafe { start.write_bytes(0, bytes) };
        Ok(Self { start: start.cast(), layout })
    }

    fn len(&self) -> usize {
        self.layout.size() / size_of::<f32>()
    }
}

impl Default for Buffer {
    fn default() -> Self {
        #[repr(align(128))]
        struct Line;
        // Even an empty buffer starts on a cache line, so that it can be viewed as wider types.
        Self { start: NonNull::<Line>::dangling().cast(), layout: Layout::new::<[f32; 0]>() }
    }
}

impl Deref for Buffer {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        // SAFETY: the buffer owns `len` initialised values.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len()) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [f32] {
        // SAFETY: as in `deref`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len()) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.layout.size() > 0 {
            // SAFETY: `zeroed` allocated this block with this layout.
            unsafe { dealloc(self.start.as_ptr().cast(), self.layout) }
        }
    }
}

/// `to.copy_from_slice(from)`, for data that is in the cache.
///
/// From about 2 KiB on, glibc copies with `rep movsb`, which on AMD's cores is many times slower than a vector loop for
/// some pairs of addresses. Shorter pieces avoid it.
///
/// # Panics
/// If the lengths differ.
#[inline]
pub fn copy(to: &mut [f32], from: &[f32]) {
    const PIECE: usize = 512;
    // A few values are not worth a call. Two moves of a fixed size, which may overlap, cover them.
    macro_rules! ends {
        ($size:literal) => {{
            let rest = from.len() - $size;
            to[..$size].copy_from_slice(&from[..$size]);
            to[rest..][..$size].copy_from_slice(&from[rest..][..$size]);
        }};
    }
    assert_eq!(to.len(), from.len());
    match from.len() {
        1 => ends!(1),
        2..4 => ends!(2),
        4..8 => ends!(4),
        8..=16 => ends!(8),
        0 | 17..=PIECE => to.copy_from_slice(from),
        _ => to.chunks_mut(PIECE).zip(from.chunks(PIECE)).for_each(|(to, from)| to.copy_from_slice(from)),
    }
}

/// Fills `to` with the first `width` values of each row of `from`.
#[inline(never)] // A caller that is built for size would make a call of each piece.
pub fn drop_padding(to: &mut [f32], width: usize, from: &[f32], stride: usize) {
    const PIECE: usize = 8;
    if (PIECE..=8 * PIECE).contains(&width) && to.len() > width {
        // Short rows go a column of pieces at a time, so that the loop has nothing to decide. The last two may overlap.
        for start in (0..width.div_ceil(PIECE)).map(|piece| (piece * PIECE).min(width - PIECE)) {
            for (to, from) in to.chunks_exact_mut(width).zip(from.chunks_exact(stride)) {
                to[start..][..PIECE].copy_from_slice(&from[start..][..PIECE]);
            }
        }
    } else {
        (0..).zip(to.chunks_mut(width)).for_each(|(row, to)| copy(to, &from[row * stride..][..width]));
    }
}
