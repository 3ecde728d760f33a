//! The sum, least or greatest of each row.

use crate::memory::buffer::LINE;
use crate::memory::rows::{Rows, RowsMut};
use crate::memory::strided::Strided;
use crate::ops::pointwise::Binary;
use crate::simd::isa::Target;
use crate::simd::vector::{EntryPoint, Kernel, Vector};

/// Independent partial results: enough to hide the latency of an addition, and they keep long sums accurate.
const CHAINS: usize = 4;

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

/// A [`Reduction`] along rows, compiled for one instruction set.
#[derive(Clone, Copy)]
pub struct Fold(Reduction, EntryPoint<FoldArgs>);

/// `from` has `size` rows and columns. `to` is writable, and has one column.
#[derive(Clone, Copy)]
pub(crate) struct FoldArgs {
    reduction: Reduction,
    size: [usize; 2],
    to: Strided,
    from: Strided,
}

impl Fold {
    /// The kernel for `reduction`.
    pub fn new(target: Target, reduction: Reduction) -> Self {
        Self(reduction, target.entry::<Self>())
    }

    /// Reduces each of the `size` rows of `from`, together with the one value that `to` has for it, into that value.
    ///
    /// # Panics
    /// If a slice is too short.
    #[inline]
    pub fn accumulate(self, size: [usize; 2], to: RowsMut, from: Rows) {
        let (to, from) = (to.checked([size[0], 1]), from.checked(size));
        // SAFETY: the target vouched for the CPU, both were checked, and `to` is borrowed exclusively.
        unsafe { self.1(&FoldArgs { reduction: self.0, size, to, from }) }
    }
}

impl Kernel for Fold {
    type Args = FoldArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &FoldArgs) {
        // SAFETY: the kernel's contract.
        unsafe {
            match args.reduction {
                Reduction::Sum => fold::<V>(FoldArgs { reduction: Reduction::Sum, ..*args }),
                Reduction::Min => fold::<V>(FoldArgs { reduction: Reduction::Min, ..*args }),
                Reduction::Max => fold::<V>(FoldArgs { reduction: Reduction::Max, ..*args }),
            }
        }
    }
}

/// # Safety
/// As for [`FoldArgs`].
#[inline(always)]
unsafe fn fold<V: Vector>(FoldArgs { reduction, size: [rows, width], to, from }: FoldArgs) {
    let (binary, vectors) = (reduction.binary(), width / V::LANES);
    for row in 0..rows {
        let (to, from) = (to.at(row, 0).start, from.at(row, 0).start);
        // SAFETY: every column is within the width, and no vector is longer than a line.
        unsafe {
            let mut result = V::splat(*to);
            if vectors > 0 {
                let mut chains = [V::splat(reduction.identity()); CHAINS];
                for turn in 0..vectors / CHAINS {
                    for (index, chain) in chains.iter_mut().enumerate() {
                        *chain = binary.apply(*chain, V::load(from.add((turn * CHAINS + index) * V::LANES)));
                    }
                }
                let mut all = binary.apply(binary.apply(chains[0], chains[1]), binary.apply(chains[2], chains[3]));
                for vector in vectors - vectors % CHAINS..vectors {
                    all = binary.apply(all, V::load(from.add(vector * V::LANES)));
                }
                let mut lanes = [0.0; LINE];
                all.store(lanes.as_mut_ptr());
                for &lane in &lanes[..V::LANES] {
                    result = binary.apply(result, V::splat(lane));
                }
            }
            for column in vectors * V::LANES..width {
                result = binary.apply(result, V::splat(*from.add(column)));
            }
            *to = result.first();
        }
    }
}
