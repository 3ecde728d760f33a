//! Calls of one chunk, for a stream that makes many of them.
//!
//! Checking, planning and scheduling a call take longer than a step of a small layer. Where every row takes every step,
//! on one thread, there is nothing to schedule, and the plan can be made once. The kernels, and so the bits, are the
//! same.

use std::mem;

use recurra_kernels::{ForwardBlock, copy, drop_padding, row_stride};

use super::plan::{InferencePlan, useful_threads};
use crate::batch::layout::Extent;
use crate::error::Result;
use crate::schedule::BAND_ROWS;
use crate::spec::stack::Direction;
use crate::weights::packed::Rnn;
use crate::workspace::arena::Arena;
use crate::workspace::scratch::{Limits, Workspace};

/// The plan of a stack's short calls. They fit a workspace that was reserved for the same sizes.
#[doc(hidden)]
pub struct ShortCalls {
    rnn: Rnn,
    plan: InferencePlan,
    /// The most steps and rows, and the values of the workspace.
    most: [usize; 2],
    len: usize,
}

impl ShortCalls {
    /// For up to so many steps and rows. There is none unless the stack runs forwards, and without attention.
    pub fn new(rnn: &Rnn, [steps, rows]: [usize; 2]) -> Option<Self> {
        let (spec, plan) = (rnn.spec(), InferencePlan::new(rnn, Extent::padded(steps, rows), Limits::DEFAULT));
        let (most, len) = ([steps, rows.min(BAND_ROWS)], plan.scan.len());
        let is_plain = spec.direction() == Direction::Forward && !spec.cell().kind().has_attention();
        is_plain.then(|| Self { rnn: rnn.clone(), plan, most, len })
    }

    /// Whether a call is one chunk, whose tokens can be read `stride` apart, and is no faster in the general way.
    #[inline]
    pub fn takes(&self, [steps, rows]: [usize; 2], stride: usize, workspace: &Workspace) -> bool {
        let is_one_chunk = steps <= self.most[0] && rows <= self.most[1] && steps <= self.plan.chunk_steps(rows);
        is_one_chunk
            && (steps * rows == 1 || row_stride(stride) == stride)
            && workspace.accelerator.is_none()
            && (workspace.limits.threads < 2 || useful_threads(&self.rnn, Extent::padded(steps, rows)) < 2)
    }

    /// Makes a call that it [takes](Self::takes). The output is dense and time-major. The state is updated where it
    /// lies: `start(part, layer, row)` is the place of an `h` (part 0) or of a `c` (part 1).
    ///
    /// # Errors
    /// If the workspace cannot grow.
    #[inline]
    pub fn run(
        &self,
        [steps, rows]: [usize; 2],
        ((input, input_stride), output): ((&[f32], usize), &mut [f32]),
        (state, start): (&mut [f32], impl Fn(usize, usize, usize) -> usize),
        workspace: &mut Workspace,
    ) -> Result<()> {
        let (spec, bottom, sizes) = (self.rnn.spec(), self.rnn.slot(0, 0), &self.plan.scan);
        let (widths, strides) = ([spec.state_size(), spec.cell_size()], [bottom.state_stride(), bottom.carry_stride()]);
        let mut arena = Arena(workspace.memory.get("the workspace", self.len)?);
        let mut parts = strides.map(|stride| arena.take::<f32>(rows * stride));
        let [mut above, mut below] = sizes.outputs.map(|len| arena.take::<f32>(len));
        let (mut team, backwards) = (workspace.pool.team(1), workspace.backwards);
        workspace.backwards ^= steps % 2 == 1;

        let (has_no_padding, layers) = (widths[0] == strides[0], spec.layers());
        for layer in 0..layers {
            if layer > 0 {
                mem::swap(&mut above, &mut below);
            }
            let kept = 0..if widths[1] > 0 { 2 } else { 1 };
            for part in kept.clone() {
                for row in 0..rows {
                    let from = &state[start(part, layer, row)..][..widths[part]];
                    copy(&mut parts[part][row * strides[part]..][..from.len()], from);
                }
            }
            let (input, input_stride) = if layer == 0 { (input, input_stride) } else { (&*below, strides[0]) };
            let ([hidden, carry], is_final) = (&mut parts, has_no_padding && layer + 1 == layers);
            let block = ForwardBlock {
                steps,
                rows,
                input,
                input_stride,
                attention: &[],
                hidden,
                carry,
                output: if is_final { &mut *output } else { &mut *above },
                records: None,
                destination: None,
                backwards,
            };
            self.rnn.slot(layer, 0).run(block, arena.0, &mut team);
            for part in kept {
                for row in 0..rows {
                    let to = &mut state[start(part, layer, row)..][..widths[part]];
                    copy(to, &parts[part][row * strides[part]..][..widths[part]]);
                }
            }
        }
        if !has_no_padding {
            drop_padding(&mut output[..steps * rows * widths[0]], widths[0], above, strides[0]);
        }
        Ok(())
    }
}
