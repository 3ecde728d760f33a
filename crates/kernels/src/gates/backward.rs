//! The pointwise loop that turns the gradient of a phase's result into deltas.

use std::marker::PhantomData;

use recurra_cells::{Adjoint, Backward, Options, Slot};

use crate::gates::forward::PEEPHOLES;
use crate::gates::records::Records;
use crate::memory::buffer::LINE;
use crate::memory::strided::Strided;
use crate::simd::interleaved::{Interleaved, each, unrolled};
use crate::simd::isa::Target;
use crate::simd::vector::{EntryPoint, Kernel, Vector};

/// Each lane's number, in the widest vector.
const LANE_NUMBERS: [f32; 16] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];

/// The matrices that a phase's derivative works on, all with their corner at the same row and block. Those that it does
/// not use may point anywhere. The writable ones overlap nothing else.
#[derive(Clone, Copy)]
pub(crate) struct AdjointOperands {
    /// Followed by a vector that may be read.
    pub(crate) records: Records,
    /// Of the phase's result: a vector for each block.
    pub(crate) gradient: Strided,
    /// As in [`GateOperands`](crate::gates::forward::GateOperands).
    pub(crate) hidden: Strided,
    /// Likewise.
    pub(crate) peepholes: Strided,
    /// Likewise.
    pub(crate) attention: Strided,
    /// Writable: a vector for each block.
    pub(crate) carry_gradient: Strided,
    /// Likewise.
    pub(crate) hidden_gradient: Strided,
    /// Writable: a vector for each block and gate. Lanes of padding get zeros, whatever the other operands hold there.
    pub(crate) deltas: Strided,
    /// Likewise.
    pub(crate) input_deltas: Strided,
    /// Writable: three vectors for each block.
    pub(crate) peephole_gradient: Strided,
    /// Writable: a vector for each block.
    pub(crate) attention_gradient: Strided,
    /// Likewise, if it is wanted.
    pub(crate) result: Option<Strided>,
}

impl AdjointOperands {
    /// The same matrices from `row` and `unit` on, for a phase with `gates` gates.
    #[inline(always)]
    pub(crate) fn at(&self, row: usize, unit: usize, gates: usize) -> Self {
        Self {
            records: self.records.at(row, unit),
            gradient: self.gradient.at(row, unit),
            hidden: self.hidden.at(row, unit),
            peepholes: self.peepholes.at(0, unit * PEEPHOLES),
            attention: self.attention.at(row, 0),
            carry_gradient: self.carry_gradient.at(row, unit),
            hidden_gradient: self.hidden_gradient.at(row, unit),
            deltas: self.deltas.at(row, unit * gates),
            input_deltas: self.input_deltas.at(row, unit * gates),
            peephole_gradient: self.peephole_gradient.at(row, unit * PEEPHOLES),
            attention_gradient: self.attention_gradient.at(row, unit),
            result: self.result.map(|result| result.at(row, unit)),
        }
    }

    /// In a debug build, panics unless those that `P` uses have `rows` rows of `units` units.
    #[inline(always)]
    fn debug_assert_spans<P: Backward>(&self, [rows, units, lanes]: [usize; 3], options: &Options) {
        let (uses, gates) = (P::USES, P::GATES.end - P::GATES.start);
        let peepholes = usize::from(uses.peepholes && options.peepholes) * PEEPHOLES * units;
        self.records.debug_assert_spans(rows, units, lanes);
        self.gradient.debug_assert_spans(rows, units);
        self.hidden.debug_assert_spans(rows, usize::from(uses.hidden) * units);
        self.hidden_gradient.debug_assert_spans(rows, usize::from(uses.hidden) * units);
        self.carry_gradient.debug_assert_spans(rows, usize::from(uses.carry) * units);
        self.peepholes.debug_assert_spans(1, peepholes);
        self.peephole_gradient.debug_assert_spans(rows, peepholes);
        self.attention.debug_assert_spans(rows, usize::from(uses.attention));
        self.attention_gradient.debug_assert_spans(rows, usize::from(uses.attention) * units);
        self.deltas.debug_assert_spans(rows, gates * units);
        self.input_deltas.debug_assert_spans(rows, gates * units);
        self.result.inspect(|result| result.debug_assert_spans(rows, units));
    }
}

/// One phase's derivative over `rows` rows of `blocks` blocks, which `adjoints` must span.
pub(crate) struct AdjointArgs {
    pub(crate) adjoints: AdjointOperands,
    pub(crate) rows: usize,
    pub(crate) blocks: usize,
    /// Readable.
    pub(crate) options: *const Options,
}

/// The kernel for phase `P`, specialised if the options are the standard ones.
pub(crate) fn adjoint_kernel<P: Backward>(target: Target, options: &Options) -> EntryPoint<AdjointArgs> {
    if *options == Options::STANDARD {
        target.entry::<Derivative<P, true>>()
    } else {
        target.entry::<Derivative<P, false>>()
    }
}

struct Derivative<P, const STANDARD: bool>(PhantomData<P>);

impl<P: Backward, const STANDARD: bool> Kernel for Derivative<P, STANDARD> {
    type Args = AdjointArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &AdjointArgs) {
        let AdjointArgs { mut adjoints, rows, blocks, .. } = *args;
        // SAFETY: the options are readable. A copy is known not to change when a result is stored.
        let options = &if STANDARD { Options::STANDARD } else { unsafe { *args.options } };
        let gates = P::GATES.end - P::GATES.start;
        adjoints.records.saved = P::SAVED; // as it was, but now a constant
        adjoints.debug_assert_spans::<P>([rows, blocks * V::LANES, V::LANES], options);
        let pairs = blocks.min(adjoints.records.units / V::LANES) / 2;
        let step = rows * adjoints.records.values.stride;
        for row in 0..rows {
            // SAFETY: every site is within `rows` and `blocks`, and is visited once.
            unsafe {
                for pair in 0..pairs {
                    AdjointUnits::<V, P, 2>::new(adjoints.at(row, 2 * pair * V::LANES, gates), options).apply(step);
                }
                for block in 2 * pairs..blocks {
                    AdjointUnits::<V, P, 1>::new(adjoints.at(row, block * V::LANES, gates), options).apply(step);
                }
            }
        }
    }
}

/// `N` neighbouring blocks of one row, at the corner of the operands, as the derivative of `P` sees them.
///
/// As in [`GateUnits`](crate::gates::forward::GateUnits), each method checks that `P` has declared what it asks for.
struct AdjointUnits<'a, V, P, const N: usize> {
    at: AdjointOperands,
    /// The units in a block.
    width: usize,
    options: &'a Options,
    types: PhantomData<(V, P)>,
}

impl<'a, V: Vector, P: Backward, const N: usize> AdjointUnits<'a, V, P, N> {
    const GATES: usize = P::GATES.end - P::GATES.start;

    /// # Safety
    /// For as long as the result lives, `at` must have `N` blocks of whatever `P` uses with these `options`, as
    /// [`AdjointOperands`] describes. Unless `N` is 1, they must have no padding.
    #[inline(always)]
    unsafe fn new(at: AdjointOperands, options: &'a Options) -> Self {
        let width = if N == 1 { at.records.units.min(V::LANES) } else { V::LANES };
        Self { at, width, options, types: PhantomData }
    }

    /// Also prefetches the records `step` values earlier, which come next: the hardware does not foresee the jump.
    #[inline(always)]
    fn apply(mut self, step: usize) {
        for line in 0..(N * P::SAVED * V::LANES).div_ceil(LINE) {
            V::prefetch(self.at.records.values.at(0, line * LINE).start.wrapping_sub(step));
        }
        let options = self.options;
        P::backward(&mut self, options);
    }

    #[inline(always)]
    fn has_peepholes(&self) -> bool {
        P::USES.peepholes && self.options.peepholes
    }

    /// Reads vector `index` of each block of `from`, which is one of the adjoints, and has `count` for each.
    #[inline(always)]
    fn load(&self, from: Strided, index: usize, count: usize) -> Interleaved<V, N> {
        // SAFETY: promised to `new`.
        each!(i => unsafe { V::load(from.at(0, (i * count + index) * V::LANES).start) })
    }

    /// Likewise writes it.
    #[inline(always)]
    fn store(&self, to: Strided, index: usize, count: usize, value: Interleaved<V, N>) {
        // SAFETY: promised to `new`.
        unrolled!(i from 0 => unsafe { value.0[i].store(to.at(0, (i * count + index) * V::LANES).start) });
    }

    /// `value`, with zeros for padding: a product sums over deltas, and would spread a NaN from there.
    #[inline(always)]
    fn masked(&self, value: Interleaved<V, N>) -> Interleaved<V, N> {
        if N > 1 {
            return value;
        }
        // SAFETY: no vector is wider than the array.
        let lanes = unsafe { V::load(LANE_NUMBERS[..V::LANES].as_ptr()) };
        each!(i => lanes.select_below(V::splat(self.width as f32), value.0[i], V::splat(0.0)))
    }
}

impl<V: Vector, P: Backward, const N: usize> Adjoint<Interleaved<V, N>> for AdjointUnits<'_, V, P, N> {
    #[inline(always)]
    fn gradient(&self) -> Interleaved<V, N> {
        self.load(self.at.gradient, 0, 1)
    }

    #[inline(always)]
    fn saved<const INDEX: usize>(&self, _: Slot<INDEX>) -> Interleaved<V, N> {
        const { assert!(INDEX < P::SAVED) };
        self.load(self.at.records.values.at(0, INDEX * self.width), 0, P::SAVED)
    }

    #[inline(always)]
    fn hidden(&self) -> Interleaved<V, N> {
        const { assert!(P::USES.hidden) };
        self.load(self.at.hidden, 0, 1)
    }

    #[inline(always)]
    fn peephole<const INDEX: usize>(&self, _: Slot<INDEX>) -> Option<Interleaved<V, N>> {
        const { assert!(INDEX < PEEPHOLES) };
        if self.has_peepholes() { Some(self.load(self.at.peepholes, INDEX, PEEPHOLES)) } else { None }
    }

    #[inline(always)]
    fn attention(&self) -> Option<Interleaved<V, N>> {
        if const { P::USES.attention } {
            // SAFETY: promised to `new`.
            Some(Interleaved([V::splat(unsafe { *self.at.attention.start }); N]))
        } else {
            None
        }
    }

    #[inline(always)]
    fn carry_gradient(&self) -> Interleaved<V, N> {
        const { assert!(P::USES.carry) };
        self.load(self.at.carry_gradient, 0, 1)
    }

    #[inline(always)]
    fn set_carry_gradient(&mut self, gradient: Interleaved<V, N>) {
        const { assert!(P::USES.carry) };
        self.store(self.at.carry_gradient, 0, 1, gradient);
    }

    #[inline(always)]
    fn add_hidden_gradient(&mut self, gradient: Interleaved<V, N>) {
        const { assert!(P::USES.hidden) };
        self.store(self.at.hidden_gradient, 0, 1, self.load(self.at.hidden_gradient, 0, 1) + gradient);
    }

    #[inline(always)]
    fn set_delta<const GATE: usize>(&mut self, _: Slot<GATE>, delta: Interleaved<V, N>) {
        const { assert!(GATE < Self::GATES) };
        self.store(self.at.deltas, GATE, Self::GATES, self.masked(delta));
    }

    #[inline(always)]
    fn set_input_delta<const GATE: usize>(&mut self, _: Slot<GATE>, delta: Interleaved<V, N>) {
        const { assert!(P::SPLIT && GATE < Self::GATES) };
        self.store(self.at.input_deltas, GATE, Self::GATES, self.masked(delta));
    }

    #[inline(always)]
    fn set_peephole_gradient<const INDEX: usize>(&mut self, _: Slot<INDEX>, gradient: Interleaved<V, N>) {
        const { assert!(INDEX < PEEPHOLES) };
        if self.has_peepholes() {
            self.store(self.at.peephole_gradient, INDEX, PEEPHOLES, gradient);
        }
    }

    #[inline(always)]
    fn set_attention_gradient(&mut self, gradient: Interleaved<V, N>) {
        if const { P::USES.attention } {
            self.store(self.at.attention_gradient, 0, 1, gradient);
        }
    }

    #[inline(always)]
    fn set_result(&mut self, result: Interleaved<V, N>) {
        if let Some(to) = self.at.result {
            self.store(to, 0, 1, result);
        }
    }
}
