//! Memory that a product fetches on behalf of whatever comes after it.
//!
//! A gate kernel or a copy that misses the cache has nothing else to do, while a product could hide hundreds of misses.
//! If the weights are in L2 already, its tiles' prefetches are free for that.

use crate::memory::buffer::LINE;
use crate::memory::strided::Strided;

/// Some contiguous memory that will soon be used. It is only ever prefetched, so it need not exist.
#[derive(Clone, Copy)]
pub struct Prefetch {
    corner: Strided,
    words: usize,
}

impl Prefetch {
    /// The memory of `values`.
    #[inline]
    pub fn of<T>(values: &[T]) -> Self {
        let corner = Strided::new(values.as_ptr().cast_mut().cast(), 0, 0);
        Self { corner, words: size_of_val(values) / size_of::<f32>() }
    }

    /// The `rows` rows of `matrix` that are `ahead` times as many beyond its corner.
    #[inline(always)]
    pub(crate) fn rows(matrix: Strided, rows: usize, ahead: isize) -> Self {
        let words = rows * matrix.stride;
        Self { corner: Strided { start: matrix.start.wrapping_offset(ahead * words as isize), ..matrix }, words }
    }

    /// One of `count` equal parts.
    #[inline(always)]
    pub(crate) fn part(self, index: usize, count: usize) -> Self {
        let words = if count == 1 { self.words } else { self.words.div_ceil(count) };
        Self { corner: self.corner.at(0, index * words), words }
    }

    /// Asks for all of it now.
    #[inline]
    pub(crate) fn fetch(self) {
        (0..self.words).step_by(LINE).for_each(|word| fetch_line(self.corner.at(0, word).start));
    }

    /// Its start, with the stride that covers as much of it as so many `prefetches` can.
    #[inline(always)]
    pub(crate) fn spread(self, prefetches: usize) -> Strided {
        Strided { stride: self.words.div_ceil(prefetches.max(1)).min(LINE), ..self.corner }
    }
}

/// Hints that the cache line at `address`, which may be anywhere, will be used soon. It does so only on x86-64.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn fetch_line(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: x86-64 always has SSE, and a prefetch cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
}
