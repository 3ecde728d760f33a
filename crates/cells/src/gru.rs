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

use crate::{Adjoint, Backward, Options, Phase, Real, Slot, Unit, Uses};

// The gates, which are saved in their own places, and after them `R_n h + b_rn`.
const Z: Slot<0> = Slot;
const R: Slot<1> = Slot;
const N: Slot<2> = Slot;
const LINEAR: Slot<3> = Slot;

/// The first phase of a GRU that resets before its product: keeps `z`, and gives `r h`.
pub struct GruGates<const ATTENTION: bool>;

impl<const ATTENTION: bool> Phase for GruGates<ATTENTION> {
    const GATES: Range<usize> = 0..2;
    const SAVED: usize = 2;
    const USES: Uses = Uses { hidden: true, carry: true, attention: ATTENTION, ..Uses::PRODUCTS };

    #[inline(always)]
    fn forward<T: Real>(unit: &mut impl Unit<T>, options: &Options) -> T {
        let z = update_gate(unit, options);
        let r = options.gate().apply(unit.sum(R), unit, R);
        unit.set_carry(z);
        r * unit.hidden()
    }
}

impl<const ATTENTION: bool> Backward for GruGates<ATTENTION> {
    #[inline(always)]
    fn backward<T: Real>(unit: &mut impl Adjoint<T>, options: &Options) {
        let (r, h, gradient) = (options.gate().recall(unit, R), unit.hidden(), unit.gradient());
        let (_, delta_z) = update_gate_backward(unit.carry_gradient(), unit, options);
        unit.set_delta(Z, delta_z);
        unit.set_delta(R, gradient * h * r.slope);
        unit.add_hidden_gradient(gradient * r.value);
        unit.set_result(r.value * h);
    }
}

/// The phase after [`GruGates`].
pub struct GruCandidate;

/// Its places count from its own gate.
impl GruCandidate {
    const N: Slot<0> = Slot;
    const Z: Slot<1> = Slot;
}

impl Phase for GruCandidate {
    const GATES: Range<usize> = 2..3;
    const SAVED: usize = 2;
    const USES: Uses = Uses { hidden: true, carry: true, ..Uses::PRODUCTS };

    #[inline(always)]
    fn forward<T: Real>(unit: &mut impl Unit<T>, options: &Options) -> T {
        let (z, n) = (unit.carry(), options.candidate().apply(unit.sum(Self::N), unit, Self::N));
        unit.save(Self::Z, z);
        blend(z, unit.hidden(), n)
    }
}

impl Backward for GruCandidate {
    #[inline(always)]
    fn backward<T: Real>(unit: &mut impl Adjoint<T>, options: &Options) {
        let (n, z, dh) = (options.candidate().recall(unit, Self::N), unit.saved(Self::Z), unit.gradient());
        unit.set_delta(Self::N, dh * z.complement() * n.slope);
        unit.set_carry_gradient(dh * (unit.hidden() - n.value));
        unit.add_hidden_gradient(dh * z);
    }
}

/// The only phase of a linear-before-reset GRU.
pub struct GruLbr<const ATTENTION: bool>;

impl<const ATTENTION: bool> Phase for GruLbr<ATTENTION> {
    const GATES: Range<usize> = 0..3;
    const SAVED: usize = 4;
    const USES: Uses = Uses { hidden: true, attention: ATTENTION, ..Uses::PRODUCTS };

    #[inline(always)]
    fn forward<T: Real>(unit: &mut impl Unit<T>, options: &Options) -> T {
        let r = options.gate().apply(unit.sum(R), unit, R);
        let z = update_gate(unit, options);
        let linear = unit.recurrent(N);
        unit.save(LINEAR, linear);
        let n = options.candidate().apply(r.mul_add(linear, unit.input(N)), unit, N);
        blend(z, unit.hidden(), n)
    }
}

impl<const ATTENTION: bool> Backward for GruLbr<ATTENTION> {
    const SPLIT: bool = true;

    #[inline(always)]
    fn backward<T: Real>(unit: &mut impl Adjoint<T>, options: &Options) {
        let (r, n, dh) = (options.gate().recall(unit, R), options.candidate().recall(unit, N), unit.gradient());
        let (z, delta_z) = update_gate_backward(dh * (unit.hidden() - n.value), unit, options);
        let delta_n = dh * z.complement() * n.slope;
        let delta_r = delta_n * unit.saved(LINEAR) * r.slope;
        unit.set_input_delta(Z, delta_z);
        unit.set_input_delta(R, delta_r);
        unit.set_input_delta(N, delta_n);
        unit.set_delta(Z, delta_z);
        unit.set_delta(R, delta_r);
        unit.set_delta(N, delta_n * r.value);
        unit.add_hidden_gradient(dh * z);
    }
}

#[inline(always)]
fn update_gate<T: Real>(unit: &mut impl Unit<T>, options: &Options) -> T {
    let z = options.gate().apply(unit.sum(Z), unit, Z);
    if let Some(s) = unit.attention() { s.complement() * z } else { z }
}

/// What [`update_gate`] gave, and its delta if the gradient of that is `dz`.
#[inline(always)]
fn update_gate_backward<T: Real>(dz: T, unit: &mut impl Adjoint<T>, options: &Options) -> (T, T) {
    let z = options.gate().recall(unit, Z);
    let Some(s) = unit.attention() else { return (z.value, dz * z.slope) };
    unit.set_attention_gradient(T::splat(0.0) - dz * z.value);
    let scale = s.complement();
    (scale * z.value, scale * dz * z.slope)
}

/// `z h + (1 - z) n`. In this form a saturated gate gives exactly `h` or `n`, and `n`, which is ready last, is one
/// operation from the result.
#[inline(always)]
fn blend<T: Real>(z: T, h: T, n: T) -> T {
    z.complement().mul_add(n, z * h)
}
