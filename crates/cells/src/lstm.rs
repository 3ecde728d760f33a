//! Long short-term memory (Hochreiter and Schmidhuber 1997), with peepholes (Gers and Schmidhuber 2000).
//!
//! With `a = W x + R h + b`, and the gates in the order i, f, g, o:
//!
//! ```text
//! i  = σ(a_i + p_i c)
//! f  = σ(a_f + p_f c)
//! g  = tanh(a_g)
//! c' = f c + i g
//! o  = σ(a_o + p_o c')
//! h' = o tanh(c')
//! ```

use core::ops::Range;

use crate::squash::{clip, through_clip};
use crate::{Adjoint, Backward, Coupling, Options, Phase, Real, Slot, Unit, Uses};

// The gates, which are saved in their own places, and after them the previous `c`.
const I: Slot<0> = Slot;
const F: Slot<1> = Slot;
const G: Slot<2> = Slot;
const O: Slot<3> = Slot;
const C: Slot<{ Lstm::SAVED_CELL }> = Slot;
// The peepholes.
const P_I: Slot<0> = Slot;
const P_F: Slot<1> = Slot;
const P_O: Slot<2> = Slot;

/// The cell's phase.
pub struct Lstm;

impl Lstm {
    /// Where the previous cell state is among the saved values.
    pub const SAVED_CELL: usize = 4;
}

impl Phase for Lstm {
    const GATES: Range<usize> = 0..4;
    const SAVED: usize = 5;
    const USES: Uses = Uses { carry: true, peepholes: true, ..Uses::PRODUCTS };

    #[inline(always)]
    fn forward<T: Real>(unit: &mut impl Unit<T>, options: &Options) -> T {
        let c = unit.carry();
        unit.save(C, c);
        let i = options.gate().apply(peep(unit.sum(I), unit.peephole(P_I), c), unit, I);
        let f = options.gate().apply(peep(unit.sum(F), unit.peephole(P_F), c), unit, F);
        let (i, f) = couple(i, f, options);
        let g = options.candidate().apply(unit.sum(G), unit, G);
        let c = clip(i.mul_add(g, f * c), options.cell_clip);
        let o = options.gate().apply(peep(unit.sum(O), unit.peephole(P_O), c), unit, O);
        unit.set_carry(c);
        o * c.activate(options.cell)
    }
}

impl Backward for Lstm {
    #[inline(always)]
    fn backward<T: Real>(unit: &mut impl Adjoint<T>, options: &Options) {
        let (input, forget) = (options.gate().recall(unit, I), options.gate().recall(unit, F));
        let (i, f) = couple(input.value, forget.value, options);
        let (g, c) = (options.candidate().recall(unit, G), unit.saved(C));
        let new_c = clip(i.mul_add(g.value, f * c), options.cell_clip);
        let squashed = new_c.activate(options.cell);

        let (o, dh) = (options.gate().recall(unit, O), unit.gradient());
        let delta_o = dh * o.slope * squashed;
        let dc = (dh * o.value).mul_add(new_c.slope(squashed, options.cell), unit.carry_gradient());
        let dc = through_clip(peep(dc, unit.peephole(P_O), delta_o), new_c, options.cell_clip);

        let (di, df) = match options.coupling {
            None => (dc * g.value, dc * c),
            Some(Coupling::ForgetFromInput) => (dc * (g.value - c), T::splat(0.0)),
            Some(Coupling::InputFromForget) => (T::splat(0.0), dc * (c - g.value)),
        };
        let (delta_i, delta_f) = (di * input.slope, df * forget.slope);
        unit.set_delta(I, delta_i);
        unit.set_delta(F, delta_f);
        unit.set_delta(G, dc * i * g.slope);
        unit.set_delta(O, delta_o);

        unit.set_peephole_gradient(P_I, delta_i * c);
        unit.set_peephole_gradient(P_F, delta_f * c);
        unit.set_peephole_gradient(P_O, delta_o * new_c);
        unit.set_carry_gradient(peep(peep(dc * f, unit.peephole(P_F), delta_f), unit.peephole(P_I), delta_i));
        unit.set_result(o.value * squashed);
    }
}

/// `a + p x`, if there is a peephole `p`.
#[inline(always)]
fn peep<T: Real>(a: T, peephole: Option<T>, x: T) -> T {
    if let Some(p) = peephole { p.mul_add(x, a) } else { a }
}

/// The input and forget gates, once they are tied.
#[inline(always)]
fn couple<T: Real>(i: T, f: T, options: &Options) -> (T, T) {
    match options.coupling {
        None => (i, f),
        Some(Coupling::ForgetFromInput) => (i, i.complement()),
        Some(Coupling::InputFromForget) => (f.complement(), f),
    }
}

/// The phase after [`Lstm`] in a cell that projects its output (Sak et al. 2014): one product, with no input side.
pub struct Projection;

impl Phase for Projection {
    const GATES: Range<usize> = 0..1;
    const SAVED: usize = 0;
    const USES: Uses = Uses { input: false, ..Uses::PRODUCTS };

    #[inline(always)]
    fn forward<T: Real>(unit: &mut impl Unit<T>, _: &Options) -> T {
        unit.recurrent(Slot::<0>)
    }
}

impl Backward for Projection {
    #[inline(always)]
    fn backward<T: Real>(unit: &mut impl Adjoint<T>, _: &Options) {
        unit.set_delta(Slot::<0>, unit.gradient());
    }
}
