//! The contract between the equations and a back end.

use core::ops::Range;

use crate::{Options, Real};

/// Place `N` among a phase's gates, its saved values or its peepholes. It is a type, so that a back end can refuse one
/// that is out of range when it is compiled.
#[derive(Clone, Copy)]
pub struct Slot<const N: usize>;

/// What a phase takes from its unit, besides the recurrent product. A back end provides only that, and refuses to
/// compile a phase that asks for more.
#[derive(Clone, Copy)]
pub struct Uses {
    /// [`Unit::input`].
    pub input: bool,
    /// [`Unit::hidden`].
    pub hidden: bool,
    /// [`Unit::carry`] and [`Unit::set_carry`].
    pub carry: bool,
    /// Whether [`Unit::peephole`] gives anything in a layer that has peepholes.
    pub peepholes: bool,
    /// Whether [`Unit::attention`] gives anything.
    pub attention: bool,
}

impl Uses {
    /// Only the two products.
    pub const PRODUCTS: Self = Self { input: true, hidden: false, carry: false, peepholes: false, attention: false };
}

/// One hidden unit of one row at one step, as a phase sees it. Gates count from the phase's first.
pub trait Unit<T: Real> {
    /// A gate's `W x + b_w`.
    fn input<const N: usize>(&self, gate: Slot<N>) -> T;

    /// A gate's `R v + b_r`, where `v` is the previous `h` in a cell's first phase, and the result of the phase before
    /// in the others.
    fn recurrent<const N: usize>(&self, gate: Slot<N>) -> T;

    /// The previous `h`.
    fn hidden(&self) -> T;

    /// What [`Unit::set_carry`] last stored, in this phase or another.
    fn carry(&self) -> T;

    /// Stores the one value a unit keeps besides `h`: an LSTM's cell state, or a GRU's update gate between phases.
    fn set_carry(&mut self, value: T);

    /// The peephole weight of the input (0), forget (1) or output (2) gate, if the layer has them.
    fn peephole<const N: usize>(&self, index: Slot<N>) -> Option<T>;

    /// AUGRU's attention for this row and step, if the phase [uses](Uses::attention) it.
    fn attention(&self) -> Option<T>;

    /// Keeps `value` as number `index` of [`Phase::SAVED`], if the call is being recorded.
    fn save<const N: usize>(&mut self, index: Slot<N>, value: T);

    /// A gate's `W x + b_w + R v + b_r`.
    #[inline(always)]
    fn sum<const N: usize>(&self, gate: Slot<N>) -> T {
        self.input(gate) + self.recurrent(gate)
    }
}

/// The pointwise work that follows one recurrent product.
pub trait Phase {
    /// The gates whose products it needs, in the cell's canonical order.
    const GATES: Range<usize>;

    /// How many values it saves for each unit.
    const SAVED: usize;

    /// What it takes from its unit, forward and backward.
    const USES: Uses;

    /// The phase's result: the operand of the next phase's product or, from the last phase, the new `h`.
    fn forward<T: Real>(unit: &mut impl Unit<T>, options: &Options) -> T;
}

/// A [`Unit`] on the way back. A gate's *delta* is the gradient of its product, from which the back end derives those
/// of the weights and the operands.
pub trait Adjoint<T: Real> {
    /// The gradient of the phase's result.
    fn gradient(&self) -> T;

    /// What [`Unit::save`] was given for `index`.
    fn saved<const N: usize>(&self, index: Slot<N>) -> T;

    /// As [`Unit::hidden`].
    fn hidden(&self) -> T;

    /// As [`Unit::peephole`].
    fn peephole<const N: usize>(&self, index: Slot<N>) -> Option<T>;

    /// As [`Unit::attention`].
    fn attention(&self) -> Option<T>;

    /// The gradient of what the phase gave to [`Unit::set_carry`].
    fn carry_gradient(&self) -> T;

    /// Stores the gradient of what the phase took from [`Unit::carry`].
    fn set_carry_gradient(&mut self, gradient: T);

    /// Adds to the gradient of [`Unit::hidden`].
    fn add_hidden_gradient(&mut self, gradient: T);

    /// Stores the gradient of [`Unit::recurrent`], which is also that of [`Unit::input`] unless the phase is
    /// [`Backward::SPLIT`].
    fn set_delta<const N: usize>(&mut self, gate: Slot<N>, delta: T);

    /// Stores the gradient of [`Unit::input`], in a phase that is [`Backward::SPLIT`].
    fn set_input_delta<const N: usize>(&mut self, gate: Slot<N>, delta: T);

    /// Stores this token's term of the gradient of [`Unit::peephole`], if that gives anything.
    fn set_peephole_gradient<const N: usize>(&mut self, index: Slot<N>, gradient: T);

    /// Stores this unit's term of the gradient of [`Unit::attention`], likewise.
    fn set_attention_gradient(&mut self, gradient: T);

    /// Gives the phase's result again, if another phase may follow. That spares saving the next product's operand.
    fn set_result(&mut self, result: T);
}

/// A phase's derivative.
pub trait Backward: Phase {
    /// Whether some gate's two products have different deltas.
    const SPLIT: bool = false;

    /// Sets every gate's delta, and the gradients of all else that [`Phase::forward`] read.
    fn backward<T: Real>(unit: &mut impl Adjoint<T>, options: &Options);
}
