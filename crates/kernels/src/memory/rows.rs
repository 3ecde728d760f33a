//! Checked views of matrices, for the kernels that work on whole arrays.

use crate::memory::matrix_copy::MatrixCopy;
use crate::memory::strided::{Strided, assert_holds};

/// Rows to read. They may overlap.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    values: &'a [f32],
    stride: usize,
}

impl<'a> Rows<'a> {
    /// Rows that start `stride` values apart.
    #[inline]
    pub fn new(values: &'a [f32], stride: usize) -> Self {
        Self { values, stride }
    }

    /// Panics unless it has that many rows and columns.
    #[inline]
    #[track_caller]
    pub(crate) fn checked(self, [rows, width]: [usize; 2]) -> Strided {
        assert_holds(self.values, rows, width, self.stride);
        Strided::reading(self.values, self.stride)
    }
}

/// Rows to write, in order.
pub struct RowsMut<'a> {
    values: &'a mut [f32],
    stride: usize,
}

impl<'a> RowsMut<'a> {
    /// Rows that start `stride` values apart.
    #[inline]
    pub fn new(values: &'a mut [f32], stride: usize) -> Self {
        Self { values, stride }
    }

    /// Panics unless it has that many rows and columns.
    #[inline]
    #[track_caller]
    pub(crate) fn checked(self, [rows, width]: [usize; 2]) -> Strided {
        assert_holds(self.values, rows, width, self.stride);
        Strided::writing(self.values, self.stride)
    }
}

/// Writes the columns of `from`, which has `rows` rows of `width`, as the rows of `to`.
///
/// # Panics
/// If a slice is too short.
pub fn transpose([rows, width]: [usize; 2], to: RowsMut, from: Rows) {
    let (to, from) = (to.checked([width, rows]), from.checked([rows, width]));
    // SAFETY: both were checked, and `to` is borrowed exclusively.
    unsafe { MatrixCopy { transposes: true, adds: false }.run(to, from, [rows, width]) }
}
