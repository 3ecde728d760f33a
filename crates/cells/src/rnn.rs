//! The plain recurrent cell (Elman 1990): `h' = A(W x + R h + b)`.

use core::ops::Range;

use crate::{Adjoint, Backward, Options, Phase, Real, Unit};

/// The cell's only phase.
pub struct Rnn;

impl Phase for Rnn {
    const GATES: Range<usize> = 0..1;
    const SAVED: usize = 1;

    #[inline(always)]
    fn forward<T: Real>(unit: &mut impl Unit<T>, options: &Options) -> T {
        options.candidate().apply(unit.sum(0), unit, 0)
    }
}

impl Backward for Rnn {
    #[inline(always)]
    fn backward<T: Real>(unit: &mut impl Adjoint<T>, options: &Options) {
        unit.set_delta(0, unit.gradient() * options.candidate().recall(unit, 0).slope);
    }
}
