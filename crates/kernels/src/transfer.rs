//! Copies between packed and plain matrices. They are bound by memory, so the baseline vectors of the target suffice.

use crate::strided::Strided;

type Quad = [f32; 4];

/// How values get from one matrix to another.
#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    /// Whether the source's rows are the destination's columns.
    pub(crate) transposes: bool,
    /// Whether they are added to the destination's, instead of replacing them.
    pub(crate) adds: bool,
}

impl Transfer {
    /// Moves `rows` rows of `columns` values of `from`.
    ///
    /// # Safety
    /// Those must be readable, and their places in `to` writable. The two must not overlap.
    #[inline(always)]
    pub(crate) unsafe fn run(self, to: Strided, from: Strided, [rows, columns]: [usize; 2]) {
        let (quad_rows, quad_columns) = (if self.transposes { rows - rows % 4 } else { rows }, columns - columns % 4);
        // SAFETY: every index is within `rows` and `columns`.
        unsafe {
            let read = |row, column| from.at(row, column).start.cast::<Quad>().read();
            for row in (0..quad_rows).step_by(if self.transposes { 4 } else { 1 }) {
                for column in (0..quad_columns).step_by(4) {
                    if self.transposes {
                        let quads = transpose([0, 1, 2, 3].map(|offset| read(row + offset, column)));
                        (0..4).for_each(|offset| self.put(to.at(column + offset, row), quads[offset]));
                    } else {
                        self.put(to.at(row, column), read(row, column));
                    }
                }
            }
            for row in if quad_columns < columns { 0 } else { quad_rows }..rows {
                for column in if row < quad_rows { quad_columns } else { 0 }..columns {
                    let to = if self.transposes { to.at(column, row) } else { to.at(row, column) };
                    self.put(to, [*from.at(row, column).start]);
                }
            }
        }
    }

    /// # Safety
    /// `to` must have `N` writable values.
    #[inline(always)]
    unsafe fn put<const N: usize>(self, to: Strided, values: [f32; N]) {
        // SAFETY: the caller's promise.
        let to = unsafe { &mut *to.start.cast::<[f32; N]>() };
        *to = if self.adds { std::array::from_fn(|lane| to[lane] + values[lane]) } else { values };
    }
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
