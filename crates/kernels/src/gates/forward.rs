//! The pointwise loop that turns a tile of products into states.

use std::marker::PhantomData;

use recurra_cells::{Options, Phase, Real, Slot, Unit};

use crate::arithmetic::HAS_ALL_FUNCTIONS;
use crate::gates::records::{MAX_SAVED, Records};
use crate::memory::strided::Strided;
use crate::simd::interleaved::{Interleaved, each, unrolled};
use crate::simd::isa::Target;
use crate::simd::vector::{EntryPoint, Kernel, Vector};

/// The most gates in a cell.
pub(crate) const MAX_GATES: usize = 4;
/// An LSTM's peepholes.
pub(crate) const PEEPHOLES: usize = 3;

/// The matrices that a phase works on, all with their corner at the same row and block. Those that the phase does not
/// use may point anywhere. The writable ones overlap nothing else.
#[derive(Clone, Copy)]
pub(crate) struct GateOperands {
    /// The input product: a vector for each block and gate.
    pub(crate) input: Strided,
    /// The recurrent product, likewise.
    pub(crate) recurrent: Strided,
    /// The previous `h`: a vector for each block.
    pub(crate) hidden: Strided,
    /// Writable: a vector for each block.
    pub(crate) carry: Strided,
    /// Writable: a vector for each block.
    pub(crate) result: Strided,
    /// Three vectors for each block, with stride 0, as all rows share them.
    pub(crate) peepholes: Strided,
    /// One value for each row.
    pub(crate) attention: Strided,
    /// Writable, for a kernel that saves.
    pub(crate) records: Records,
}

impl GateOperands {
    pub(crate) const UNUSED: Self = {
        let unused = Strided::UNUSED;
        Self {
            input: unused,
            recurrent: unused,
            hidden: unused,
            carry: unused,
            result: unused,
            peepholes: unused,
            attention: unused,
            records: Records::UNUSED,
        }
    };

    /// The same matrices from `row` and `unit` on, for a phase with `gates` gates.
    #[inline(always)]
    pub(crate) fn at(&self, row: usize, unit: usize, gates: usize) -> Self {
        Self {
            input: self.input.at(row, unit * gates),
            recurrent: self.recurrent.at(row, unit * gates),
            hidden: self.hidden.at(row, unit),
            carry: self.carry.at(row, unit),
            result: self.result.at(row, unit),
            peepholes: self.peepholes.at(0, unit * PEEPHOLES),
            attention: self.attention.at(row, 0),
            records: self.records.at(row, unit),
        }
    }

    /// In a debug build, panics unless those that `P` uses have `tokens` rows of `units` units. States have `rows`.
    #[inline(always)]
    pub(crate) fn debug_assert_spans<P: Phase>(
        &self,
        [tokens, rows, units]: [usize; 3],
        options: &Options,
        saves: bool,
    ) {
        let (uses, gates) = (P::USES, P::GATES.end - P::GATES.start);
        self.input.debug_assert_spans(tokens, usize::from(uses.input) * gates * units);
        self.hidden.debug_assert_spans(rows, usize::from(uses.hidden) * units);
        self.carry.debug_assert_spans(rows, usize::from(uses.carry) * units);
        self.result.debug_assert_spans(tokens, units);
        self.peepholes.debug_assert_spans(usize::from(uses.peepholes && options.peepholes), PEEPHOLES * units);
        self.attention.debug_assert_spans(tokens, usize::from(uses.attention));
        self.records.debug_assert_spans(usize::from(saves) * tokens, units, 0);
    }
}

/// One phase of a cell over `rows` rows of `blocks` blocks, which `operands` must span.
pub(crate) struct GateArgs {
    pub(crate) operands: GateOperands,
    pub(crate) rows: usize,
    pub(crate) blocks: usize,
    /// Readable.
    pub(crate) options: *const Options,
}

/// The kernel for phase `P`, specialised if the options are the standard ones. It writes records if `SAVE`.
pub(crate) fn gate_kernel<P: Phase, const SAVE: bool>(target: Target, options: &Options) -> EntryPoint<GateArgs> {
    if *options == Options::STANDARD {
        target.entry::<Gates<P, true, SAVE>>()
    } else if const { HAS_ALL_FUNCTIONS } {
        target.entry::<Gates<P, false, SAVE>>()
    } else {
        panic!("this build has only the standard cells")
    }
}

struct Gates<P, const STANDARD: bool, const SAVE: bool>(PhantomData<P>);

impl<P: Phase, const STANDARD: bool, const SAVE: bool> Kernel for Gates<P, STANDARD, SAVE> {
    type Args = GateArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &GateArgs) {
        let GateArgs { operands, rows, blocks, .. } = *args;
        // SAFETY: the options are readable. A copy is known not to change when a result is stored.
        let options = &if STANDARD { Options::STANDARD } else { unsafe { *args.options } };
        let gates = P::GATES.end - P::GATES.start;
        operands.debug_assert_spans::<P>([rows, rows, blocks * V::LANES], options, SAVE);
        operands.recurrent.debug_assert_spans(rows, blocks * gates * V::LANES);
        // Vectors go in pairs: of rows while there are two, then of blocks. The longer side is the inner loop.
        let (row_pairs, block_pairs) = (rows / 2, if rows % 2 == 1 { blocks / 2 } else { 0 });
        let (runs, down) = if row_pairs > blocks { (blocks, true) } else { (row_pairs, false) };
        // SAFETY: every site is within `rows` and `blocks`, and is visited once.
        unsafe {
            for run in 0..runs + usize::from(block_pairs > 0) {
                // The row and unit of the first site, and how far it is to its partner and to the next.
                let (first, partner, next, count) = match down {
                    _ if run == runs => ([rows - 1, 0], [0, V::LANES], [0, 2 * V::LANES], block_pairs),
                    true => ([0, run * V::LANES], [1, 0], [2, 0], row_pairs),
                    false => ([2 * run, 0], [1, 0], [0, V::LANES], blocks),
                };
                let mut site = operands.at(first[0], first[1], gates);
                for _ in 0..count {
                    GateUnits::<V, P, 2, SAVE>::new([site, site.at(partner[0], partner[1], gates)], options).apply();
                    site = site.at(next[0], next[1], gates);
                }
            }
            if rows % 2 == 1 && blocks % 2 == 1 {
                GateUnits::<V, P, 1, SAVE>::new([operands.at(rows - 1, (blocks - 1) * V::LANES, gates)], options)
                    .apply();
            }
        }
    }
}

/// `N` vectors of hidden units, each at the corner of its operands, as phase `P` sees them. Their activations
/// have [short chains](Real::SHORT_CHAINS) if `SHORT`.
///
/// The equations are safe code. So each method checks, when it is compiled, that `P` has declared what it asks for.
pub(crate) struct GateUnits<'a, V, P, const N: usize, const SAVE: bool, const SHORT: bool = false> {
    sites: [GateOperands; N],
    saved: [Interleaved<V, N, SHORT>; MAX_SAVED],
    options: &'a Options,
    phase: PhantomData<P>,
}

impl<'a, V: Vector, P: Phase, const N: usize, const SAVE: bool, const SHORT: bool> GateUnits<'a, V, P, N, SAVE, SHORT> {
    /// # Safety
    /// For as long as the result lives, each site must have one row and one block of whatever `P` uses, as
    /// [`GateOperands`] describes. That includes peepholes only if `options` have them.
    #[inline(always)]
    pub(crate) unsafe fn new(sites: [GateOperands; N], options: &'a Options) -> Self {
        Self { sites, saved: [Interleaved::splat(0.0); MAX_SAVED], options, phase: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn apply(mut self) {
        let options = self.options;
        let result = P::forward(&mut self, options);
        // SAFETY: promised to `new`.
        unrolled!(i from 0 => unsafe { result.0[i].store(self.sites[i].result.start) });
        if SAVE {
            let [a, b, c, d, e] = self.saved;
            // SAFETY: promised to `new`.
            unrolled!(i from 0 => unsafe { self.sites[i].records.store::<V, P>([a.0[i], b.0[i], c.0[i], d.0[i], e.0[i]]) });
        }
    }
}

/// Loads vector `$index` of operand `$operand` from every site.
macro_rules! load {
    ($units:ident.$operand:ident[$index:expr]) => {
        // SAFETY: promised to `GateUnits::new`, and each use asserts that the phase has this vector.
        each!(i => unsafe { V::load($units.sites[i].$operand.at(0, $index * V::LANES).start) })
    };
}

impl<V: Vector, P: Phase, const N: usize, const SAVE: bool, const SHORT: bool> Unit<Interleaved<V, N, SHORT>>
    for GateUnits<'_, V, P, N, SAVE, SHORT>
{
    #[inline(always)]
    fn input<const GATE: usize>(&self, _: Slot<GATE>) -> Interleaved<V, N, SHORT> {
        const { assert!(P::USES.input && P::GATES.start + GATE < P::GATES.end) };
        load!(self.input[GATE])
    }

    #[inline(always)]
    fn recurrent<const GATE: usize>(&self, _: Slot<GATE>) -> Interleaved<V, N, SHORT> {
        const { assert!(P::GATES.start + GATE < P::GATES.end) };
        load!(self.recurrent[GATE])
    }

    #[inline(always)]
    fn hidden(&self) -> Interleaved<V, N, SHORT> {
        const { assert!(P::USES.hidden) };
        load!(self.hidden[0])
    }

    #[inline(always)]
    fn carry(&self) -> Interleaved<V, N, SHORT> {
        const { assert!(P::USES.carry) };
        load!(self.carry[0])
    }

    #[inline(always)]
    fn set_carry(&mut self, value: Interleaved<V, N, SHORT>) {
        const { assert!(P::USES.carry) };
        // SAFETY: promised to `new`.
        unrolled!(i from 0 => unsafe { value.0[i].store(self.sites[i].carry.start) });
    }

    #[inline(always)]
    fn peephole<const INDEX: usize>(&self, _: Slot<INDEX>) -> Option<Interleaved<V, N, SHORT>> {
        const { assert!(INDEX < PEEPHOLES) };
        if const { P::USES.peepholes } && self.options.peepholes { Some(load!(self.peepholes[INDEX])) } else { None }
    }

    #[inline(always)]
    fn attention(&self) -> Option<Interleaved<V, N, SHORT>> {
        if const { P::USES.attention } {
            // SAFETY: promised to `new`.
            Some(each!(i => V::splat(unsafe { *self.sites[i].attention.start })))
        } else {
            None
        }
    }

    #[inline(always)]
    fn save<const INDEX: usize>(&mut self, _: Slot<INDEX>, value: Interleaved<V, N, SHORT>) {
        const { assert!(INDEX < P::SAVED) };
        self.saved[INDEX] = value;
    }
}
