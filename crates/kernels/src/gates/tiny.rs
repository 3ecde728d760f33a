//! Whole calls of a layer of a few dozen units, in one kernel.
//!
//! A step is then one chain of dependent instructions, which leaves most of the core idle. So the input product is
//! done within the step, where it fills those gaps, and a call has nothing to set up.
//!
//! One vector of units has too few sums to hide the latency of a multiply-add. Its even and odd terms are therefore
//! summed apart, and its activations have short chains. That changes the bits, so such a layer takes this kernel for
//! every batch.

use std::hint::black_box;
use std::marker::PhantomData;

use recurra_cells::{Options, Phase};

use crate::arithmetic::{Arithmetic, WeightType};
use crate::gates::forward::{GateOperands, GateUnits, MAX_GATES};
use crate::gemm::matrix::{Matrix, panel_width};
use crate::memory::strided::Strided;
use crate::simd::interleaved::unrolled;
use crate::simd::isa::Target;
use crate::simd::vector::{EntryPoint, Kernel, Vector};

/// The weights of a larger layer do not stay in the L1 cache.
const MOST_UNITS: usize = 48;
/// The most blocks that are summed together: twelve sums for an LSTM.
const GROUP: usize = 3;
/// The most multiply-adds of vectors for each gate of the input product. More would not fit the gaps.
const MOST_INPUT_TERMS: usize = 32;

/// `steps` steps of `rows` rows of a cell that has one phase.
pub(crate) struct TinyArgs {
    /// `hidden` and `carry` have a row for each row, and the others one for each token. The products are not used.
    pub(crate) operands: GateOperands,
    pub(crate) tokens: Strided,
    /// The first panels of `W` and of `R`, with a row for each panel, and the depths of those.
    pub(crate) panels: [Strided; 2],
    pub(crate) depths: [usize; 2],
    pub(crate) blocks: usize,
    pub(crate) rows: usize,
    pub(crate) steps: usize,
}

/// The kernel for phase `P`, if it takes the two matrices and the options. It writes records if `SAVE`.
pub(crate) fn tiny_kernel<P: Phase, const SAVE: bool>(
    target: Target,
    options: &Options,
    [input, recurrent]: [&Matrix; 2],
) -> Option<EntryPoint<TinyArgs>> {
    // The constant condition keeps the kernel from being compiled for other phases.
    if const { P::GATES.end - P::GATES.start >= 3 } {
        let blocks = recurrent.columns.blocks;
        // One block takes large batches too, where a longer input is faster in a product of its own.
        let most_terms = if blocks == 1 { target.lanes() } else { MOST_INPUT_TERMS };
        let fits = blocks * target.lanes() <= MOST_UNITS && (1..=most_terms).contains(&(blocks * input.depth));
        match recurrent.kernels.layout.weight {
            _ if !fits || *options != Options::STANDARD => None,
            WeightType::F32 => Some(target.entry::<Tiny<P, SAVE, false>>()),
            WeightType::F16 if const { Arithmetic::HAS_LOW_PRECISION } => Some(target.entry::<Tiny<P, SAVE, true>>()),
            _ => None,
        }
    } else {
        None
    }
}

/// Its weights are of `f32`, or else `HALF` of that.
struct Tiny<P, const SAVE: bool, const HALF: bool>(PhantomData<P>);

impl<P: Phase, const SAVE: bool, const HALF: bool> Kernel for Tiny<P, SAVE, HALF> {
    type Args = TinyArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &TinyArgs) {
        let TinyArgs { operands, tokens, blocks, rows, steps, .. } = *args;
        let (gates, mut hidden) = (P::GATES.end - P::GATES.start, operands.hidden);
        tokens.debug_assert_spans(steps * rows, args.depths[0]);
        operands.result.debug_assert_spans(steps * rows, blocks * V::LANES);
        hidden.debug_assert_spans(rows, blocks * V::LANES);
        // Each kind of layer has a loop of its own, which then has few addresses to keep.
        macro_rules! each_row {
            (|$site:ident, $x:ident, $left:pat_param| $taken:expr) => {
                for first in (0..steps).map(|step| step * rows) {
                    let GateOperands { result, attention, records, .. } = operands.at(first, 0, gates);
                    let (step, mut row) = (GateOperands { result, attention, records, hidden, ..operands }, 0);
                    while row < rows {
                        let ($site, $x, $left) = (step.at(row, 0, gates), tokens.at(first + row, 0), rows - row);
                        // SAFETY: the rows are within the step, and the groups within the blocks.
                        row += unsafe { $taken };
                    }
                    hidden = result;
                }
            };
        }
        match blocks {
            1 => each_row!(|site, x, left| match V::ACCUMULATORS >= 4 * MAX_GATES && left > 1 {
                true => Self::advance::<V, 2, true>(args, site, x, 0),
                false => Self::advance::<V, 1, true>(args, site, x, 0),
            }),
            2 => each_row!(|site, x, _| Self::advance::<V, 2, false>(args, site, x, 0)),
            3 => each_row!(|site, x, _| Self::advance::<V, 3, false>(args, site, x, 0)),
            _ if const { MOST_UNITS / V::LANES <= GROUP } => unreachable!("a tiny layer is one group"),
            _ => {
                let in_threes = blocks - [0, 4, 2][blocks % GROUP];
                each_row!(|site, x, _| {
                    for group in 0..in_threes / GROUP {
                        Self::advance::<V, GROUP, false>(args, site, x, group * GROUP);
                    }
                    for pair in 0..(blocks - in_threes) / 2 {
                        Self::advance::<V, 2, false>(args, site, x, in_threes + 2 * pair);
                    }
                    1
                });
            }
        }
    }
}

impl<P: Phase, const SAVE: bool, const HALF: bool> Tiny<P, SAVE, HALF> {
    /// Takes `N` rows of a `NARROW` layer, which has one block, or else `N` blocks of one row, from the `first` on.
    /// Returns the rows.
    ///
    /// # Safety
    /// `site` and `x` must be at the start of the first row, and the layer must have the blocks.
    #[inline(always)]
    unsafe fn advance<V: Vector, const N: usize, const NARROW: bool>(
        args: &TinyArgs,
        site: GateOperands,
        x: Strided,
        first: usize,
    ) -> usize {
        let (gates, mut sites) = (P::GATES.end - P::GATES.start, [site; N]);
        let panel = first * (gates / panel_width(gates, V::PANEL));
        // SAFETY: the caller's promise, and each site's products are its own sums.
        unsafe {
            let mut input = Self::multiply::<V, N, NARROW, false>(x, args.panels[0].at(panel, 0), args.depths[0]);
            if const { !NARROW && 2 * N * (P::GATES.end - P::GATES.start) > V::ACCUMULATORS } {
                // These wait in memory. Otherwise the compiler may keep one of them, and spill a running sum.
                black_box(&mut input);
            }
            let recurrent =
                Self::multiply::<V, N, NARROW, NARROW>(site.hidden, args.panels[1].at(panel, 0), args.depths[1]);
            let view = |sums: &[V; MAX_GATES]| Strided::new(sums.as_ptr().cast_mut().cast(), MAX_GATES * V::LANES, 0);
            unrolled!(i from 0 => {
                let own = if NARROW { site.at(i, 0, gates) } else { site.at(0, (first + i) * V::LANES, gates) };
                sites[i] = GateOperands { input: view(&input[i]), recurrent: view(&recurrent[i]), ..own };
            });
            GateUnits::<V, P, N, SAVE, NARROW>::new(sites, &Options::STANDARD).apply();
        }
        if NARROW { N } else { 1 }
    }

    /// The bias plus the product, for each of those rows or blocks. It sums the odd terms apart if `SPLITS`.
    ///
    /// # Safety
    /// `a` must have the rows, and `panels` the blocks, for `depth` terms.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "the indices address registers and memory alike")]
    unsafe fn multiply<V: Vector, const N: usize, const NARROW: bool, const SPLITS: bool>(
        a: Strided,
        panels: Strided,
        depth: usize,
    ) -> [[V; MAX_GATES]; N] {
        let gates = P::GATES.end - P::GATES.start;
        let width = panel_width(gates, V::PANEL);
        // The words of a vector of weights. Their lines follow that of the bias, which is of `f32`.
        let words = if HALF { V::LANES / 2 } else { V::LANES };
        let place = |line: usize, words: usize, i: usize, gate: usize| {
            let vector = if NARROW { gate } else { i * gates + gate };
            panels.at(vector / width, line * width + vector % width * words).start
        };
        let [mut even, mut odd] = [[[V::splat(0.0); MAX_GATES]; N]; 2];
        macro_rules! add {
            ($sums:ident, $term:expr) => {
                for i in 0..N {
                    let value = V::splat(a.at(if NARROW { i } else { 0 }, $term).start.read());
                    for gate in 0..gates {
                        let from = place(V::LANES + $term * words, words, i, gate);
                        let weights = if HALF { V::load_f16(from) } else { V::load(from) };
                        $sums[i][gate] = value.mul_add(weights, $sums[i][gate]);
                    }
                }
            };
        }
        // SAFETY: the caller's promise.
        unsafe {
            for i in 0..N {
                for gate in 0..gates {
                    even[i][gate] = V::load(place(0, V::LANES, i, gate));
                }
            }
            let pairs = if SPLITS { depth / 2 } else { 0 };
            for pair in 0..pairs {
                add!(even, 2 * pair);
                add!(odd, 2 * pair + 1);
            }
            for term in 2 * pairs..depth {
                add!(even, term);
            }
        }
        for i in 0..if SPLITS { N } else { 0 } {
            for gate in 0..gates {
                even[i][gate] = even[i][gate] + odd[i][gate];
            }
        }
        even
    }
}
