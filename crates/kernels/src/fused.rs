//! Whole sequences of a few rows, in one kernel.
//!
//! A small layer's step is a single chain of a few hundred cycles, and calls between its product and its gates would
//! double that. Here the sums pass from one to the other in registers, and the core overlaps the gates of one group of
//! blocks with the product of the next. Sums and gates are those of the other kernels, so the bits are too.

use std::marker::PhantomData;

use recurra_cells::{Options, Phase};

use crate::gates::{Operands, Sites};
use crate::isa::Target;
use crate::matrix::panel_width;
use crate::product::Shares;
use crate::strided::Strided;
use crate::vector::{Entry, Kernel, Vector};

/// The most gates in a phase.
const MAX_GATES: usize = 4;
/// The most blocks in a group: twelve sums for an LSTM.
const GROUP: usize = 3;

/// `steps` steps of `rows` rows of a cell that has one phase.
pub(crate) struct FusedArgs {
    /// `hidden` and `carry` have a row for each row, and the others one for each token.
    pub(crate) operands: Operands,
    /// The start of the packed recurrent matrix.
    pub(crate) matrix: *const f32,
    pub(crate) depth: usize,
    pub(crate) blocks: usize,
    pub(crate) rows: usize,
    pub(crate) steps: usize,
    /// See [`Block::backwards`](crate::Block::backwards).
    pub(crate) backwards: bool,
}

/// The kernel for phase `P`, if each of its blocks is whole panels and the options are the standard ones. It
/// writes records if `SAVE`.
pub(crate) fn fused_kernel<P: Phase, const SAVE: bool>(target: Target, options: &Options) -> Option<Entry<FusedArgs>> {
    // The constant condition keeps the kernel from being compiled for other phases.
    if const { P::GATES.end - P::GATES.start >= 3 } {
        (*options == Options::STANDARD).then(|| target.entry::<Fused<P, SAVE>>())
    } else {
        None
    }
}

struct Fused<P, const SAVE: bool>(PhantomData<P>);

impl<P: Phase, const SAVE: bool> Kernel for Fused<P, SAVE> {
    type Args = FusedArgs;

    #[inline(always)]
    unsafe fn run<V: Vector>(args: &FusedArgs) {
        let FusedArgs { operands, matrix, depth, blocks, rows, steps, mut backwards } = *args;
        let gates = P::GATES.end - P::GATES.start;
        let groups = Shares::new(blocks, GROUP);
        let mut hidden = operands.hidden;
        for token in (0..steps).map(|step| step * rows) {
            let Operands { input, result, attention, records, .. } = operands.at(token, 0, gates);
            let step = Operands { input, result, attention, records, hidden, ..operands };
            for group in groups.in_turn(backwards) {
                let panels = matrix.wrapping_add(group.start * gates * V::LANES * (depth + 1));
                for row in 0..rows {
                    let (h, site) = (hidden.at(row, 0).start, step.at(row, group.start * V::LANES, gates));
                    // SAFETY: the group is within the blocks, and the row within the step.
                    unsafe {
                        match group.len() {
                            1 => step_group::<V, P, 1, SAVE>(h, panels, depth, site),
                            2 => step_group::<V, P, 2, SAVE>(h, panels, depth, site),
                            _ => step_group::<V, P, GROUP, SAVE>(h, panels, depth, site),
                        }
                    }
                }
            }
            (hidden, backwards) = (result, !backwards);
        }
    }
}

/// One step of `N` blocks of one row.
///
/// # Safety
/// `h` must have `depth` values, and `panels` and `site` must start at the first of `N` blocks that they have.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "the indices address registers and memory alike")]
unsafe fn step_group<V: Vector, P: Phase, const N: usize, const SAVE: bool>(
    h: *const f32,
    panels: *const f32,
    depth: usize,
    site: Operands,
) {
    let gates = P::GATES.end - P::GATES.start;
    let width = panel_width(gates, V::PANEL);
    let panels = Strided { start: panels.cast_mut(), stride: (depth + 1) * width * V::LANES };
    // Run 0 of a panel is its bias.
    let place = |run: usize, vector: usize| panels.at(vector / width, (run * width + vector % width) * V::LANES).start;

    let mut sums = [[V::splat(0.0); MAX_GATES]; N];
    let mut sites = [site; N];
    // SAFETY: the caller's promise. Each site's recurrent product is its row of `sums`.
    unsafe {
        for block in 0..N {
            for gate in 0..gates {
                sums[block][gate] = V::load(place(0, block * gates + gate));
            }
        }
        for k in 0..depth {
            let value = V::splat(*h.add(k));
            for block in 0..N {
                for gate in 0..gates {
                    sums[block][gate] = value.mul_add(V::load(place(k + 1, block * gates + gate)), sums[block][gate]);
                }
            }
        }
        let sums = sums; // a copy, so that the loop's sums never have an address
        for block in 0..N {
            let recurrent = Strided { start: sums[block].as_ptr().cast_mut().cast(), stride: 0 };
            sites[block] = Operands { recurrent, ..site.at(0, block * V::LANES, gates) };
        }
        Sites::<V, N, SAVE>::new(sites).apply::<P>(&Options::STANDARD);
    }
}
