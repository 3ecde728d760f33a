//! The plain recurrent cell (Elman 1990): `h' = A(W x + R h + b)`.

use core::ops::Range;

use crate::{Adjoint, Backward, Options, Phase, Real, Slot, Unit, Uses};

/// The only gate, which is also what is saved.
const H: Slot<0> = Slot;

/// The cell's only phase.
pub struct Rnn;

impl Phase for Rnn {
    const GATES: Range<usize> = 0..1;
    const SAVED: usize = 1;
    const USES: Uses = Uses::PRODUCTS;

    #[inline(always)]
    fn forward<T: Real>(unit: &mut impl Unit<T>, options: &Options) -> T {
        options.candidate().apply(unit.sum(H), unit, H)
    }
}

impl Backward for Rnn {
    #[inline(always)]
    fn backward<T: Real>(unit: &mut impl Adjoint<T>, options: &Options) {
        unit.set_delta(H, unit.gradient() * options.candidate().recall(unit, H).slope);
    }
}
