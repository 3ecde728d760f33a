//! The contract between the equations and a back end.

use core::ops::Range;

use crate::{Options, Real};

/// One hidden unit of one row at one step, as a phase sees it. Gates count from the phase's first.
pub trait Unit<T: Real> {
    /// A gate's `W x + b_w`.
    fn input(&self, gate: usize) -> T;

    /// A gate's `R v + b_r`, where `v` is the previous `h` in a cell's first phase, and the result of the phase before
    /// in the others.
    fn recurrent(&self, gate: usize) -> T;

    /// The previous `h`.
    fn hidden(&self) -> T;

    /// What [`Unit::set_carry`] last stored, in this phase or another.
    fn carry(&self) -> T;

    /// Stores the one value a unit keeps besides `h`: an LSTM's cell state, or a GRU's update gate between phases.
    fn set_carry(&mut self, value: T);

    /// The peephole weight of the input (0), forget (1) or output (2) gate.
    fn peephole(&self, index: usize) -> T;

    /// AUGRU's attention for this row and step.
    fn attention(&self) -> T;

    /// A gate's `W x + b_w + R v + b_r`.
    #[inline(always)]
    fn sum(&self, gate: usize) -> T {
        self.input(gate) + self.recurrent(gate)
    }
}

/// The pointwise work that follows one recurrent product.
pub trait Phase {
    /// The gates whose products it needs, in the cell's canonical order.
    const GATES: Range<usize>;

    /// The phase's result: the operand of the next phase's product or, from the last phase, the new `h`.
    fn forward<T: Real>(unit: &mut impl Unit<T>, options: &Options) -> T;
}

/// One product and the candidate activation, with no input side: an LSTM's projection, or a dense layer.
pub struct Linear;

impl Phase for Linear {
    const GATES: Range<usize> = 0..1;

    #[inline(always)]
    fn forward<T: Real>(unit: &mut impl Unit<T>, options: &Options) -> T {
        unit.recurrent(0).activate(options.candidate)
    }
}
