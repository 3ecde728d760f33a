//! The gated recurrent unit (Cho et al. 2014), and AUGRU, whose update gate an attention `s` scales (Zhou et al. 2019).
//!
//! With `a = W x + R h + b`, and the gates in the order z, r, n:
//!
//! ```text
//! z  = σ(a_z)                               AUGRU: (1 - s) σ(a_z)
//! r  = σ(a_r)
//! n  = tanh(W_n x + R_n (r h) + b_n)        linear before reset: tanh(W_n x + b_wn + r (R_n h + b_rn))
//! h' = z h + (1 - z) n
//! ```

use core::ops::Range;

use crate::{Options, Phase, Real, Unit};

/// The first phase of a GRU that resets before its product: keeps `z`, and gives `r h`.
pub struct GruGates<const ATTENTION: bool>;

impl<const ATTENTION: bool> Phase for GruGates<ATTENTION> {
    const GATES: Range<usize> = 0..2;

    #[inline(always)]
    fn forward<T: Real>(unit: &mut impl Unit<T>, options: &Options) -> T {
        let z = update_gate::<T, ATTENTION>(unit, options);
        let r = options.gate(unit.sum(1));
        unit.set_carry(z);
        r * unit.hidden()
    }
}

/// The phase after [`GruGates`].
pub struct GruCandidate;

impl Phase for GruCandidate {
    const GATES: Range<usize> = 2..3;

    #[inline(always)]
    fn forward<T: Real>(unit: &mut impl Unit<T>, options: &Options) -> T {
        blend(unit.carry(), unit.hidden(), options.candidate(unit.sum(0)))
    }
}

/// The only phase of a linear-before-reset GRU.
pub struct GruLbr<const ATTENTION: bool>;

impl<const ATTENTION: bool> Phase for GruLbr<ATTENTION> {
    const GATES: Range<usize> = 0..3;

    #[inline(always)]
    fn forward<T: Real>(unit: &mut impl Unit<T>, options: &Options) -> T {
        let r = options.gate(unit.sum(1));
        let z = update_gate::<T, ATTENTION>(unit, options);
        let n = options.candidate(r.mul_add(unit.recurrent(2), unit.input(2)));
        blend(z, unit.hidden(), n)
    }
}

#[inline(always)]
fn update_gate<T: Real, const ATTENTION: bool>(unit: &impl Unit<T>, options: &Options) -> T {
    let z = options.gate(unit.sum(0));
    if ATTENTION { unit.attention().complement() * z } else { z }
}

/// `z h + (1 - z) n`. In this form a saturated gate gives exactly `h` or `n`, and `n`, which is ready last, is one
/// operation from the result.
#[inline(always)]
fn blend<T: Real>(z: T, h: T, n: T) -> T {
    z.complement().mul_add(n, z * h)
}
