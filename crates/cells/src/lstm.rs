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

use crate::options::clip;
use crate::{Coupling, Options, Phase, Real, Unit};

/// The cell's phase. A projection, if there is one, follows as [`Linear`](crate::Linear).
pub struct Lstm;

impl Phase for Lstm {
    const GATES: Range<usize> = 0..4;

    #[inline(always)]
    fn forward<T: Real>(unit: &mut impl Unit<T>, options: &Options) -> T {
        let c = unit.carry();
        let i = options.gate(peep(unit.sum(0), unit, 0, c, options));
        let f = options.gate(peep(unit.sum(1), unit, 1, c, options));
        let (i, f) = match options.coupling {
            None => (i, f),
            Some(Coupling::ForgetFromInput) => (i, i.complement()),
            Some(Coupling::InputFromForget) => (f.complement(), f),
        };
        let g = options.candidate(unit.sum(2));
        let c = clip(i.mul_add(g, f * c), options.cell_clip);
        let o = options.gate(peep(unit.sum(3), unit, 2, c, options));
        unit.set_carry(c);
        o * c.activate(options.cell)
    }
}

/// `a + p c`, if the cell has peepholes.
#[inline(always)]
fn peep<T: Real>(a: T, unit: &impl Unit<T>, index: usize, c: T, options: &Options) -> T {
    if options.peepholes { unit.peephole(index).mul_add(c, a) } else { a }
}
