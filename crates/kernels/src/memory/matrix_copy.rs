//! Copies between packed and plain matrices. They are bound by memory, so the baseline vectors of the target suffice.

use crate::memory::prefetch::fetch_line;
use crate::memory::strided::Strided;

type Quad = [f32; 4];

/// The rows that are transposed together. A line of each stays in the L1 cache, and whole lines are written.
const STRIP: usize = 64;

/// How values get from one matrix to another.
#[derive(Clone, Copy)]
pub(crate) struct MatrixCopy {
    /// Whether the source's rows are the destination's columns.
    pub(crate) transposes: bool,
    /// Whether they are added to the destination's, instead of replacing them.
    pub(crate) adds: bool,
}

impl MatrixCopy {
    /// Moves `rows` rows of `columns` values of `from`.
    ///
    /// # Safety
    /// Those must be readable, and their places in `to` writable. The two must not overlap.
    #[inline(always)]
    pub(crate) unsafe fn run(self, to: Strided, from: Strided, size: [usize; 2]) {
        from.debug_assert_spans(size[0], size[1]);
        to.debug_assert_spans(size[usize::from(self.transposes)], size[usize::from(!self.transposes)]);
        // SAFETY: the caller's promise.
        unsafe {
            match (self.transposes, self.adds) {
                (false, false) => straight::<false>(to, from, size),
                (false, true) => straight::<true>(to, from, size),
                (true, false) => across::<false>(to, from, size),
                (true, true) => across::<true>(to, from, size),
            }
        }
    }
}

/// # Safety
/// As for [`MatrixCopy::run`].
#[inline(always)]
unsafe fn straight<const ADDS: bool>(to: Strided, from: Strided, [rows, columns]: [usize; 2]) {
    for row in 0..rows {
        // SAFETY: every index is within `rows` and `columns`.
        unsafe {
            // The widths of the usual vectors come first, so that they need no loop.
            match columns {
                8 => put::<8, ADDS>(to.at(row, 0), get(from.at(row, 0))),
                16 => put::<16, ADDS>(to.at(row, 0), get(from.at(row, 0))),
                4 => put::<4, ADDS>(to.at(row, 0), get(from.at(row, 0))),
                _ => (0..columns).for_each(|column| put::<1, ADDS>(to.at(row, column), get(from.at(row, column)))),
            }
        }
    }
}

/// # Safety
/// As for [`MatrixCopy::run`].
#[inline(always)]
unsafe fn across<const ADDS: bool>(to: Strided, from: Strided, [rows, columns]: [usize; 2]) {
    let (quad_rows, quad_columns) = (rows - rows % 4, columns - columns % 4);
    // SAFETY: every index is within `rows` and `columns`.
    unsafe {
        for first in (0..quad_rows).step_by(STRIP) {
            for column in (0..quad_columns).step_by(4) {
                for row in (first..quad_rows.min(first + STRIP)).step_by(4) {
                    // The next strip has too many short runs for the CPU to see them coming. Each quad fetches its
                    // share.
                    fetch_line(to.at(column + row / 4 % 4, row + STRIP).start);
                    fetch_line(from.at(row + STRIP + column / 4 % 4, column).start);
                    let quads = transpose([0, 1, 2, 3].map(|offset| get(from.at(row + offset, column))));
                    (0..4).for_each(|offset| put::<4, ADDS>(to.at(column + offset, row), quads[offset]));
                }
            }
        }
        for row in if quad_columns < columns { 0 } else { quad_rows }..rows {
            for column in if row < quad_rows { quad_columns } else { 0 }..columns {
                put::<1, ADDS>(to.at(column, row), get(from.at(row, column)));
            }
        }
    }
}

/// # Safety
/// `from` must have `N` readable values.
#[inline(always)]
unsafe fn get<const N: usize>(from: Strided) -> [f32; N] {
    // SAFETY: the caller's promise.
    unsafe { from.start.cast::<[f32; N]>().read() }
}

/// # Safety
/// `to` must have `N` writable values.
#[inline(always)]
unsafe fn put<const N: usize, const ADDS: bool>(to: Strided, values: [f32; N]) {
    // SAFETY: the caller's promise.
    let to = unsafe { &mut *to.start.cast::<[f32; N]>() };
    *to = if ADDS { std::array::from_fn(|lane| to[lane] + values[lane]) } else { values };
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn transpose(rows: [Quad; 4]) -> [Quad; 4] {
    use std::arch::x86_64::{__m128, _MM_TRANSPOSE4_PS};
    use std::mem::transmute;
    // SAFETY: x86-64 always has SSE, and a register is four `f32` with no invalid bits.
    unsafe {
        let [mut a, mut b, mut c, mut d] = transmute::<[Quad; 4], [__m128; 4]>(rows);
        _MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d);
        transmute::<[__m128; 4], [Quad; 4]>([a, b, c, d])
    }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn transpose(rows: [Quad; 4]) -> [Quad; 4] {
    std::array::from_fn(|column| rows.map(|row| row[column]))
}
