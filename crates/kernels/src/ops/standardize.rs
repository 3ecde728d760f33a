//! The heart of a layer norm as one kernel. It has the bits of the nine instructions that it stands for:
//!
//! ```text
//! c = x - sum(x) / n        y = c / sqrt(sum(c c) / n' + epsilon)
//! ```
//!
//! Taken one by one, each of their scalars would pass through memory, and a loop's step would wait for every one.

use crate::memory::strided::Strided;
use crate::ops::fold::{Reduction, sum};
use crate::ops::instruction::{Function, Instruction, Operand, Origin};
use crate::ops::pointwise::{Binary, Unary};
use crate::simd::vector::{Kernel, Vector};

pub(crate) struct Standardize;

/// `x` and `to` have `size`, and may be the same. Each scalar has one column. `to` is writable.
pub(crate) struct StandardizeArgs {
    pub(crate) size: [usize; 2],
    pub(crate) to: Strided,
    /// `x`, `n`, `n'` and `epsilon`.
    pub(crate) from: [Strided; 4],
}

impl Standardize {
    /// The instructions that it stands for.
    pub(crate) const LEN: usize = 9;

    /// Its operands, if the instructions from `first` on spell it out and nothing else needs what passes between them.
    pub(crate) fn find(all: &[Instruction], first: usize, results: &[[usize; 2]]) -> Option<[Operand; 4]> {
        let (lines, later) = all[first..].split_first_chunk::<{ Self::LEN }>()?;
        let (x, width) = (lines[0].operands[0], lines[0].width);
        let scalar = |line: usize| lines[line].operands.get(1).filter(|it| matches!(it.origin, Origin::Source(_)));
        let [n, m, epsilon] = [*scalar(1)?, *scalar(5)?, *scalar(6)?];
        let own = |line, repeats| Operand { origin: Origin::Instruction(first + line), column: 0, repeats };
        let expected: [(Function, usize, &[Operand]); Self::LEN] = [
            (Function::Fold(Reduction::Sum), width, &[x]),
            (Function::Zip(Binary::Div), 1, &[own(0, false), n]),
            (Function::Zip(Binary::Sub), width, &[x, own(1, true)]),
            (Function::Zip(Binary::Mul), width, &[own(2, false), own(2, false)]),
            (Function::Fold(Reduction::Sum), width, &[own(3, false)]),
            (Function::Zip(Binary::Div), 1, &[own(4, false), m]),
            (Function::Zip(Binary::Add), 1, &[own(5, false), epsilon]),
            (Function::Map(Unary::Sqrt), 1, &[own(6, false)]),
            (Function::Zip(Binary::Div), width, &[own(2, false), own(7, true)]),
        ];
        let is_inner = |line: usize| (first..first + Self::LEN - 1).contains(&line);
        let is_needed = results.iter().any(|&[line, _]| is_inner(line))
            || later
                .iter()
                .flat_map(|line| &line.operands)
                .any(|it| matches!(it.origin, Origin::Instruction(line) if is_inner(line)));
        let is_same = lines.iter().map(|line| (line.function, line.width, &line.operands[..])).eq(expected);
        (is_same && !is_needed).then_some([x, n, m, epsilon])
    }
}

impl Kernel for Standardize {
    type Args = StandardizeArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(&StandardizeArgs { size: [rows, width], to, from: [x, n, m, epsilon] }: &StandardizeArgs) {
        for row in 0..rows {
            let (to, x) = (to.at(row, 0).start, x.at(row, 0).start);
            // SAFETY: the kernel's contract.
            unsafe {
                let mean = sum::<V>(
                    x,
                    width,
                    #[inline(always)]
                    |x| x,
                ) / *n.at(row, 0).start;
                map_row::<V>(
                    to,
                    x,
                    width,
                    #[inline(always)]
                    |x| x - V::splat(mean),
                );
                let variance = sum::<V>(
                    to,
                    width,
                    #[inline(always)]
                    |c| c * c,
                ) / *m.at(row, 0).start;
                let deviation = V::splat((variance + *epsilon.at(row, 0).start).sqrt());
                map_row::<V>(
                    to,
                    to,
                    width,
                    #[inline(always)]
                    |c| c / deviation,
                );
            }
        }
    }
}

/// # Safety
/// `len` values must be readable at `from`, and writable at `to`, which is the same place or apart from it.
#[inline(always)]
unsafe fn map_row<V: Vector>(to: *mut f32, from: *const f32, len: usize, function: impl Fn(V) -> V) {
    let whole = len - len % V::LANES;
    // SAFETY: every access is within `len`.
    unsafe {
        for start in (0..len / V::LANES).map(|vector| vector * V::LANES) {
            function(V::load(from.add(start))).store(to.add(start));
        }
        if whole < len {
            function(V::load_first(from.add(whole), len - whole)).store_first(to.add(whole), len - whole);
        }
    }
}
