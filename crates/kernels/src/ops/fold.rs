//! The sum, least or greatest of each row or column.
//!
//! A sum has one order, however its terms lie in memory and on every instruction set. Term `i` goes to partial sum
//! `i % PARTIALS`, and the upper half of those is then added to the lower until one is left.

use crate::memory::buffer::LINE;
use crate::memory::rows::{Rows, RowsMut};
use crate::memory::strided::Strided;
use crate::ops::pointwise::{Binary, Zip};
use crate::simd::isa::Target;
use crate::simd::vector::{Kernel, Vector};

/// Independent partial results: enough to hide the latency of an addition, and they keep long sums accurate.
const PARTIALS: usize = 32;
/// The columns that are reduced together, so that their partial results stay in the L1 cache.
const STRIP: usize = 128;

/// A way to make one value of many.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    /// Their sum.
    Sum,
    /// The least, or any NaN.
    Min,
    /// The greatest, or any NaN.
    Max,
}

impl Reduction {
    /// What it makes of two values.
    #[inline(always)]
    pub const fn binary(self) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Min => Binary::Min,
            Self::Max => Binary::Max,
        }
    }

    /// What it makes of none.
    #[inline(always)]
    pub const fn identity(self) -> f32 {
        match self {
            Self::Sum => 0.0,
            Self::Min => f32::INFINITY,
            Self::Max => f32::NEG_INFINITY,
        }
    }
}

/// A [`Reduction`] down columns, compiled for one instruction set.
#[derive(Clone, Copy)]
pub struct ColumnFold(Reduction, Zip);

impl ColumnFold {
    /// The scratch that it needs.
    pub const SCRATCH: usize = PARTIALS * STRIP;

    /// The kernel for `reduction`.
    pub fn new(target: Target, reduction: Reduction) -> Self {
        Self(reduction, Zip::new(target, reduction.binary()))
    }

    /// Fills `to` from as many columns of `from`, which has `rows` rows that are `stride` apart.
    ///
    /// # Panics
    /// If a slice is too short, or there are no rows.
    pub fn run(self, to: &mut [f32], from: &[f32], [rows, stride]: [usize; 2], scratch: &mut [f32]) {
        let Self(reduction, zip) = self;
        for (strip, to) in to.chunks_mut(STRIP).enumerate() {
            let (width, mut live) = (to.len(), rows.min(PARTIALS));
            let partials = &mut scratch[..live * width];
            partials.fill(reduction.identity());
            for first in (0..rows).step_by(PARTIALS) {
                let terms = Rows::new(&from[first * stride + strip * STRIP..], stride);
                zip.accumulate([PARTIALS.min(rows - first), width], RowsMut::new(partials, width), terms);
            }
            while live > 1 {
                let half = live.next_power_of_two() / 2;
                let (lower, upper) = partials.split_at_mut(half * width);
                zip.accumulate([1, (live - half) * width], RowsMut::new(lower, 0), Rows::new(upper, 0));
                live = half;
            }
            to.copy_from_slice(&partials[..width]);
        }
    }
}

/// A [`Reduction`] along rows.
pub(crate) struct RowFold;

/// `from` has `size` rows and columns. `to` is writable, and has one column.
#[derive(Clone, Copy)]
pub(crate) struct RowFoldArgs {
    pub(crate) reduction: Reduction,
    pub(crate) size: [usize; 2],
    pub(crate) to: Strided,
    pub(crate) from: Strided,
}

impl Kernel for RowFold {
    type Args = RowFoldArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&RowFoldArgs { reduction, size: [rows, width], to, from }: &RowFoldArgs) {
        for row in 0..rows {
            let (to, from) = (to.at(row, 0).start, from.at(row, 0).start);
            // SAFETY: the kernel's contract.
            unsafe {
                *to = match reduction {
                    Reduction::Sum => sum::<V>(
                        from,
                        width,
                        #[inline(always)]
                        |term| term,
                    ),
                    Reduction::Min => extreme::<V>(Binary::Min, from, width),
                    Reduction::Max => extreme::<V>(Binary::Max, from, width),
                };
            }
        }
    }
}

/// The sum of a `term` for each of `len` values. The lanes past the end give `term(0)`, which must be zero.
///
/// # Safety
/// The values must be readable.
#[inline(always)]
pub(crate) unsafe fn sum<V: Vector>(from: *const f32, len: usize, term: impl Fn(V) -> V) -> f32 {
    // The narrowest vector has four lanes.
    let (mut partials, mut count) = ([V::splat(0.0); PARTIALS / 4], PARTIALS / V::LANES);
    let whole = len - len % PARTIALS;
    // SAFETY: every load is within `len`, and no vector is longer than a line.
    unsafe {
        for turn in 0..len / PARTIALS {
            for (index, partial) in partials[..count].iter_mut().enumerate() {
                *partial = *partial + term(V::load(from.add(turn * PARTIALS + index * V::LANES)));
            }
        }
        for (index, partial) in partials[..count].iter_mut().enumerate() {
            let start = whole + index * V::LANES;
            if start + V::LANES <= len {
                *partial = *partial + term(V::load(from.add(start)));
            } else if start < len {
                *partial = *partial + term(V::load_first(from.add(start), len - start));
            }
        }
        while count > 1 {
            count /= 2;
            for index in 0..count {
                partials[index] = partials[index] + partials[index + count];
            }
        }
        let (mut lanes, mut count) = ([0.0; LINE], V::LANES);
        partials[0].store(lanes.as_mut_ptr());
        while count > 1 {
            count /= 2;
            for lane in 0..count {
                lanes[lane] += lanes[lane + count];
            }
        }
        lanes[0]
    }
}

/// # Safety
/// `len` values must be readable, and there must be one.
#[inline(always)]
unsafe fn extreme<V: Vector>(binary: Binary, from: *const f32, len: usize) -> f32 {
    // SAFETY: every load is within `len`, and no vector is longer than a line.
    unsafe {
        let (mut lanes, mut values, mut count) = ([0.0; LINE], from, len);
        if len >= V::LANES {
            // A value may be seen twice, so the last vector overlaps the others.
            let [mut a, mut b, mut c, mut d] = [V::load(from.add(len - V::LANES)); 4];
            for vector in 0..len / V::LANES {
                [a, b, c, d] = [b, c, d, binary.apply(a, V::load(from.add(vector * V::LANES)))];
            }
            binary.apply(binary.apply(a, b), binary.apply(c, d)).store(lanes.as_mut_ptr());
            (values, count) = (lanes.as_ptr(), V::LANES);
        }
        let mut result = V::splat(*values);
        for index in 1..count {
            result = binary.apply(result, V::splat(*values.add(index)));
        }
        result.first()
    }
}
