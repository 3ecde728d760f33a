//! The unchecked matrix view that kernels pass among themselves.

use crate::memory::buffer::LINE;

/// The corner of a row-major matrix of `f32`. Its extent, and whether it may be written, are part of the contract of
/// each function that takes one.
#[derive(Clone, Copy)]
pub(crate) struct Strided {
    pub(crate) start: *mut f32,
    /// Values from one row to the next.
    pub(crate) stride: usize,
}

// SAFETY: this is only an address. Using it is unsafe, and the code that does so argues that threads do not collide.
unsafe impl Sync for Strided {}

impl Strided {
    /// Stands for an operand that is never read.
    pub(crate) const UNUSED: Self = Self { start: std::ptr::null_mut(), stride: 0 };

    /// A view that must only be read.
    pub(crate) fn reading(values: &[f32], stride: usize) -> Self {
        Self { start: values.as_ptr().cast_mut(), stride }
    }

    /// A view that may be read and written.
    pub(crate) fn writing(values: &mut [f32], stride: usize) -> Self {
        Self { start: values.as_mut_ptr(), stride }
    }

    /// The view whose corner is at `row` and `column`.
    #[inline(always)]
    pub(crate) fn at(self, row: usize, column: usize) -> Self {
        Self { start: self.start.wrapping_add(row * self.stride + column), stride: self.stride }
    }
}

/// The stride for rows of `width` values. Rows a multiple of 2 KiB apart would crowd into the same few sets of the L1
/// cache, so those get one more cache line.
pub fn row_stride(width: usize) -> usize {
    if width.is_multiple_of(512) { width + LINE } else { width }
}

/// Panics unless `values` holds `rows` rows of `width`, `stride` apart.
#[inline]
#[track_caller]
pub(crate) fn assert_holds(values: &[f32], rows: usize, width: usize, stride: usize) {
    let needed = rows.checked_sub(1).map_or(0, |last| last.saturating_mul(stride).saturating_add(width));
    assert!(values.len() >= needed, "{} values cannot hold {rows} rows of {width}, {stride} apart", values.len());
}
