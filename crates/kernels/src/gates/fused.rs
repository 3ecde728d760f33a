//! Whole sequences of a few rows, in one kernel.
//!
//! A small layer's step is a single chain of a few hundred cycles, and calls between its product and its gates would
//! double that. Here the sums pass from one to the other in registers, and the core overlaps the gates of one group of
//! blocks with the product of the next. Sums and gates are those of the other kernels, so the bits are too.
//!
//! Narrow weights get their sums from a tile, through L1, which spares a copy of the gates for each type.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use recurra_cells::{Options, Phase};

use crate::arithmetic::{Affine, WeightType};
use crate::gates::forward::{GateOperands, GateUnits, MAX_GATES};
use crate::gates::rounding::{Round, RoundArgs, Rounding};
use crate::gemm::contract::{MicroKernelArgs, PanelHeader, TileTable};
use crate::gemm::matrix::{Matrix, panel_width};
use crate::memory::strided::Strided;
use crate::simd::isa::Target;
use crate::simd::vector::{EntryPoint, Kernel, Vector};
use crate::threads::partition::Partition;

/// The most blocks in a group: twelve sums for an LSTM.
const GROUP: usize = 3;

/// `steps` steps of `rows` rows of a cell that has one phase.
pub(crate) struct FusedArgs {
    /// `hidden` and `carry` have a row for each row, and the others one for each token.
    pub(crate) operands: GateOperands,
    /// The recurrent matrix, and the buffer that it was placed in.
    pub(crate) matrix: Matrix,
    pub(crate) packed: Strided,
    /// Writable: the scratch for [`Matrix::encode`], unless `h` is to be used as it is.
    pub(crate) encoded: Option<Strided>,
    pub(crate) affine: Option<Affine>,
    pub(crate) roundings: [Rounding; 2],
    pub(crate) rows: usize,
    pub(crate) steps: usize,
    /// See [`ForwardBlock::backwards`](crate::ForwardBlock::backwards).
    pub(crate) backwards: bool,
}

/// The kernel for phase `P`, if each of its blocks is whole panels and the options are the standard ones. It
/// writes records if `SAVE`.
pub(crate) fn fused_kernel<P: Phase, const SAVE: bool>(
    target: Target,
    options: &Options,
) -> Option<EntryPoint<FusedArgs>> {
    // The constant condition keeps the kernel from being compiled for other phases.
    if const { P::GATES.end - P::GATES.start >= 3 } {
        (*options == Options::STANDARD).then(|| target.entry::<Fused<P, SAVE>>())
    } else {
        None
    }
}

/// The most blocks of `gates` gates that a tile of one row spans, in panels of `width`. The kernel needs at least one.
#[inline(always)]
pub(crate) fn blocks_in_a_tile(matrix: &Matrix, gates: usize, width: usize) -> usize {
    matrix.kernels.for_width(width).max_panels(1) * width / gates
}

struct Fused<P, const SAVE: bool>(PhantomData<P>);

impl<P: Phase, const SAVE: bool> Kernel for Fused<P, SAVE> {
    type Args = FusedArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &FusedArgs) {
        let FusedArgs { operands, ref matrix, packed, encoded, affine, roundings, rows, steps, mut backwards } = *args;
        let gates = P::GATES.end - P::GATES.start;
        let width = panel_width(gates, V::PANEL);
        let in_a_tile = blocks_in_a_tile(matrix, gates, width);
        let groups = Partition::new(matrix.columns.blocks, GROUP.min(V::SPAN / gates).min(in_a_tile));
        let kernels = (matrix.kernels.layout.weight != WeightType::F32).then(|| matrix.kernels.for_width(width));
        let (packed, stride) = (packed.at(0, matrix.offset), matrix.height * width * V::LANES);
        let header = PanelHeader::rows(matrix.kernels.layout) * width * V::LANES;
        let whole = RecurrentPanels { panels: Strided { stride, ..packed }, header, depth: matrix.words, kernels };
        let units = matrix.columns.blocks * V::LANES;
        operands.debug_assert_spans::<P>([steps * rows, rows, units], &Options::STANDARD, SAVE);
        operands.hidden.debug_assert_spans(rows, matrix.depth);
        packed.debug_assert_spans(1, matrix.len());
        let mut hidden = operands.hidden;
        for token in (0..steps).map(|step| step * rows) {
            let GateOperands { input, result, attention, records, .. } = operands.at(token, 0, gates);
            let step = GateOperands { input, result, attention, records, hidden, ..operands };
            // SAFETY: the groups are within the blocks, and the rows within the step.
            unsafe {
                let operand =
                    if let Some(scratch) = encoded { matrix.encode(hidden, rows, scratch, affine) } else { hidden };
                for group in groups.in_turn(backwards) {
                    let panels = RecurrentPanels { panels: whole.panels.at(group.start * (gates / width), 0), ..whole };
                    for row in 0..rows {
                        let (h, site) = (operand.at(row, 0), step.at(row, group.start * V::LANES, gates));
                        match group.len() {
                            GROUP if GROUP * gates <= V::SPAN => step_group::<V, P, GROUP, SAVE>(h, panels, site),
                            2 if 2 * gates <= V::SPAN => step_group::<V, P, 2, SAVE>(h, panels, site),
                            _ => step_group::<V, P, 1, SAVE>(h, panels, site),
                        }
                    }
                }
                if roundings[0].is_some() {
                    V::enter::<Round>(&RoundArgs { states: [result, operands.carry], roundings, rows });
                }
            }
            (hidden, backwards) = (result, !backwards);
        }
    }
}

/// The recurrent matrix, from some block on.
#[derive(Clone, Copy)]
struct RecurrentPanels {
    /// One row for each panel.
    panels: Strided,
    /// Words in a panel's header, and in the operand.
    header: usize,
    depth: usize,
    /// `None` for weights of `f32`.
    kernels: Option<TileTable>,
}

/// One step of `N` blocks of one row.
///
/// # Safety
/// `h` must be a row of the operand, and the panels and `site` must start at the first of `N` blocks that
/// they have.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices address registers and memory alike")]
unsafe fn step_group<V: Vector, P: Phase, const N: usize, const SAVE: bool>(
    h: Strided,
    RecurrentPanels { panels, header, depth, kernels }: RecurrentPanels,
    site: GateOperands,
) {
    let gates = P::GATES.end - P::GATES.start;
    let width = panel_width(gates, V::PANEL);
    // Run 0 of a panel is its bias.
    let place = |run: usize, vector: usize| panels.at(vector / width, (run * width + vector % width) * V::LANES).start;

    let mut sums = [[V::splat(0.0); MAX_GATES]; N];
    let mut sites = [site; N];
    // SAFETY: the caller's promise. The tile fills what is read of `c`, and each site's recurrent product is its row of
    // `sums`.
    unsafe {
        let mut tile = MaybeUninit::<[[V; MAX_GATES]; N]>::uninit();
        if let Some(kernels) = kernels {
            let (b, c) = (panels.at(0, header), Strided::new(tile.as_mut_ptr().cast(), N * MAX_GATES * V::LANES, 0));
            let args = MicroKernelArgs {
                a: h,
                b,
                header: panels.start,
                c,
                depth,
                count: 1,
                resume: false,
                finish: true,
                ahead: c,
            };
            kernels.get(1, N * gates / width)(&args);
            for block in 0..N {
                for gate in 0..gates {
                    sums[block][gate] = V::load(c.start.add((block * gates + gate) * V::LANES));
                }
            }
        } else {
            for block in 0..N {
                for gate in 0..gates {
                    sums[block][gate] = V::load(place(0, block * gates + gate));
                }
            }
            macro_rules! add {
                ($blocks:expr) => {
                    for k in 0..depth {
                        let value = V::splat(h.at(0, k).start.read());
                        for block in $blocks {
                            for gate in 0..gates {
                                let weights = V::load(place(k + 1, block * gates + gate));
                                sums[block][gate] = value.mul_add(weights, sums[block][gate]);
                            }
                        }
                    }
                };
            }
            // Two blocks of an LSTM would need 17 registers.
            if const { V::LOADS_FIRST && N > 1 && P::GATES.end - P::GATES.start > 3 } {
                add!(0..1);
                add!(1..N);
            } else {
                add!(0..N);
            }
        }
        let sums = sums; // a copy, so that the loop's sums never have an address
        for block in 0..N {
            let recurrent = Strided::new(sums[block].as_ptr().cast_mut().cast(), MAX_GATES * V::LANES, 0);
            sites[block] = GateOperands { recurrent, ..site.at(0, block * V::LANES, gates) };
        }
        GateUnits::<V, P, N, SAVE>::new(sites, &Options::STANDARD).apply();
    }
}
