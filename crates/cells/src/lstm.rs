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
use crate::{Adjoint, Backward, Coupling, Options, Phase, Real, Unit};

/// The cell's phase. It saves its four gates, and then `c`.
pub struct Lstm;

impl Lstm {
    /// Where the previous cell state is among the saved values.
    pub const SAVED_CELL: usize = 4;
}

impl Phase for Lstm {
    const GATES: Range<usize> = 0..4;
    const SAVED: usize = 5;

    #[inline(always)]
    fn forward<T: Real>(unit: &mut impl Unit<T>, options: &Options) -> T {
        let c = unit.carry();
        unit.save(Self::SAVED_CELL, c);
        let i = options.gate().apply(peep(unit.sum(0), unit, 0, c, options), unit, 0);
        let f = options.gate().apply(peep(unit.sum(1), unit, 1, c, options), unit, 1);
        let (i, f) = couple(i, f, options);
        let g = options.candidate().apply(unit.sum(2), unit, 2);
        let c = clip(i.mul_add(g, f * c), options.cell_clip);
        let o = options.gate().apply(peep(unit.sum(3), unit, 2, c, options), unit, 3);
        unit.set_carry(c);
        o * c.activate(options.cell)
    }
}

impl Backward for Lstm {
    #[inline(always)]
    fn backward<T: Real>(unit: &mut impl Adjoint<T>, options: &Options) {
        let (input, forget) = (options.gate().recall(unit, 0), options.gate().recall(unit, 1));
        let (i, f) = couple(input.value, forget.value, options);
        let (g, c) = (options.candidate().recall(unit, 2), unit.saved(Self::SAVED_CELL));
        let new_c = clip(i.mul_add(g.value, f * c), options.cell_clip);
        let squashed = new_c.activate(options.cell);

        let (o, dh) = (options.gate().recall(unit, 3), unit.gradient());
        let delta_o = dh * o.slope * squashed;
        let mut dc = (dh * o.value).mul_add(new_c.slope(squashed, options.cell), unit.carry_gradient());
        if options.peepholes {
            dc = unit.peephole(2).mul_add(delta_o, dc);
        }
        let dc = through_clip(dc, new_c, options.cell_clip);

        let (di, df) = match options.coupling {
            None => (dc * g.value, dc * c),
            Some(Coupling::ForgetFromInput) => (dc * (g.value - c), T::splat(0.0)),
            Some(Coupling::InputFromForget) => (T::splat(0.0), dc * (c - g.value)),
        };
        let (delta_i, delta_f) = (di * input.slope, df * forget.slope);
        unit.set_delta(0, delta_i);
        unit.set_delta(1, delta_f);
        unit.set_delta(2, dc * i * g.slope);
        unit.set_delta(3, delta_o);

        let mut dc = dc * f;
        if options.peepholes {
            dc = unit.peephole(0).mul_add(delta_i, unit.peephole(1).mul_add(delta_f, dc));
            unit.set_peephole_gradient(0, delta_i * c);
            unit.set_peephole_gradient(1, delta_f * c);
            unit.set_peephole_gradient(2, delta_o * new_c);
        }
        unit.set_carry_gradient(dc);
        unit.set_result(o.value * squashed);
    }
}

/// `a + p c`, if the cell has peepholes.
#[inline(always)]
fn peep<T: Real>(a: T, unit: &impl Unit<T>, index: usize, c: T, options: &Options) -> T {
    if options.peepholes { unit.peephole(index).mul_add(c, a) } else { a }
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

    #[inline(always)]
    fn forward<T: Real>(unit: &mut impl Unit<T>, _: &Options) -> T {
        unit.recurrent(0)
    }
}

impl Backward for Projection {
    #[inline(always)]
    fn backward<T: Real>(unit: &mut impl Adjoint<T>, _: &Options) {
        unit.set_delta(0, unit.gradient());
    }
}
