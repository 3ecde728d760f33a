//! The plain recurrent cell (Elman 1990): `h' = A(W x + R h + b)`.

use core::ops::Range;

use crate::{Options, Phase, Real, Unit};

/// The cell's only phase.
pub struct Rnn;

impl Phase for Rnn {
    const GATES: Range<usize> = 0..1;

    #[inline(always)]
    fn forward<T: Real>(unit: &mut impl Unit<T>, options: &Options) -> T {
        options.candidate(unit.sum(0))
    }
}
