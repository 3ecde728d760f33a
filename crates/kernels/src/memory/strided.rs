//! The unchecked matrix view that kernels pass among themselves.

use crate::memory::buffer::LINE;

/// The corner of a row-major matrix of `f32`. Its rows and columns, and whether it may be written, are part of the
/// contract of each function that takes one. Kernels [check](Strided::debug_assert_spans) the former in debug builds.
#[derive(Clone, Copy)]
pub(crate) struct Strided {
    pub(crate) start: *mut f32,
    /// Values from one row to the next.
    pub(crate) stride: usize,
    #[cfg_attr(not(debug_assertions), expect(dead_code))]
    pub(crate) bounds: Bounds,
}

/// The first address of the memory that a view was made from, and that after its last. A release build keeps neither.
#[derive(Clone, Copy)]
pub(crate) struct Bounds(#[cfg(debug_assertions)] [usize; 2]);

// SAFETY: this is only an address. Using it is unsafe, and the code that does so argues that threads do not collide.
unsafe impl Sync for Strided {}

impl Strided {
    /// Stands for an operand that is never read.
    pub(crate) const UNUSED: Self = Self {
        start: std::ptr::null_mut(),
        stride: 0,
        bounds: Bounds(
            #[cfg(debug_assertions)]
            [0; 2],
        ),
    };

    /// A view of the `len` values at `start`.
    #[inline(always)]
    #[cfg_attr(not(debug_assertions), expect(unused_variables))]
    pub(crate) fn new(start: *mut f32, len: usize, stride: usize) -> Self {
        Self {
            start,
            stride,
            bounds: Bounds(
                #[cfg(debug_assertions)]
                [start.addr(), start.wrapping_add(len).addr()],
            ),
        }
    }

    /// A view that must only be read.
    #[inline(always)]
    pub(crate) fn reading(values: &[f32], stride: usize) -> Self {
        Self::new(values.as_ptr().cast_mut(), values.len(), stride)
    }

    /// A view that may be read and written.
    #[inline(always)]
    pub(crate) fn writing(values: &mut [f32], stride: usize) -> Self {
        Self::new(values.as_mut_ptr(), values.len(), stride)
    }

    /// The view whose corner is at `row` and `column`. It may lie anywhere, as only a use is checked.
    #[inline(always)]
    pub(crate) fn at(self, row: usize, column: usize) -> Self {
        Self { start: self.start.wrapping_add(row.wrapping_mul(self.stride).wrapping_add(column)), ..self }
    }

    /// A view of its first `len` values, with another stride. It moves past them.
    #[inline(always)]
    pub(crate) fn split_off(&mut self, len: usize, stride: usize) -> Self {
        self.debug_assert_spans(1, len);
        Self::new(std::mem::replace(self, self.at(0, len)).start, len, stride)
    }

    /// In a debug build, panics unless `rows` rows of `width` values from its corner lie within its bounds.
    #[cfg_attr(not(debug_assertions), inline(always), expect(unused_variables))]
    #[track_caller]
    pub(crate) fn debug_assert_spans(self, rows: usize, width: usize) {
        #[cfg(debug_assertions)]
        if rows > 0 && width > 0 {
            let (Bounds([first, last]), [start, end]) =
                (self.bounds, [self, self.at(rows - 1, width)].map(|at| at.start.addr()));
            assert!(
                first <= start && end <= last,
                "{rows} rows of {width} take {start:#x}..{end:#x}, of {first:#x}..{last:#x}"
            );
        }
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
    assert_len_holds(values.len(), rows, width, stride);
}

/// Likewise of `len` values.
#[inline]
#[track_caller]
pub(crate) fn assert_len_holds(len: usize, rows: usize, width: usize, stride: usize) {
    let needed = rows.checked_sub(1).map_or(0, |last| last.saturating_mul(stride).saturating_add(width));
    assert!(len >= needed, "{len} values cannot hold {rows} rows of {width}, {stride} apart");
}

#[test]
#[cfg(debug_assertions)]
#[should_panic = "2 rows of 3"]
fn a_view_knows_its_bounds() {
    Strided::reading(&[0.0; 7], 4).at(0, 1).debug_assert_spans(2, 3);
}
