//! One way's gradient of the weights, in their packed layout.
//!
//! Slots go by direction, then by layer. Each starts with a line whose first value says whether it has been written,
//! which spares clearing it.

use std::ops::Range;

use recurra_kernels::{LINE, Team};

use crate::weights::convention::Role;
use crate::weights::gradients::Gradients;
use crate::weights::packed::Rnn;

const WRITTEN: f32 = 1.0;

/// One direction's slots.
pub(super) struct GradientSums<'a>(pub(super) &'a mut [f32]);

impl GradientSums<'_> {
    /// Values in the sums of all directions.
    pub(super) fn len(rnn: &Rnn) -> usize {
        rnn.spec().direction().count() * start(rnn, rnn.spec().layers())
    }

    /// A layer's sum, and whether it holds earlier terms. From now on it does.
    pub(super) fn open(&mut self, rnn: &Rnn, layer: usize) -> (&mut [f32], bool) {
        let (flag, sum) = self.0[range(rnn, layer, 0)].split_at_mut(LINE);
        (sum, std::mem::replace(&mut flag[0], WRITTEN) == WRITTEN)
    }
}

/// Empties the sums of all directions.
pub(super) fn clear(rnn: &Rnn, sums: &mut [f32]) {
    slots(rnn).for_each(|(layer, direction)| sums[range(rnn, layer, direction).start] = 0.0);
}

/// Writes or adds the total of the ways' sums to the checked `gradients`, in the order of the ways.
pub(super) fn unpack<'s>(
    rnn: &Rnn,
    ways: impl Iterator<Item = &'s [f32]> + Clone,
    (gradients, adds): (&mut Gradients, bool),
    team: &mut Team,
) {
    for (slot, (layer, direction)) in slots(rnn).enumerate() {
        let sums = ways.clone().map(|sums| &sums[range(rnn, layer, direction)]).filter(|sum| sum[0] == WRITTEN);
        for &role in Role::ALL {
            let Some((tensor, values)) = gradients.0.get_mut(rnn.spec(), role, slot) else { continue };
            let mut written = adds;
            for sum in sums.clone() {
                for placement in tensor.placements() {
                    rnn.slot(layer, direction).unpack_gradient(&sum[LINE..], placement, values, written, team);
                }
                written = true;
            }
            if !written {
                values.fill(0.0);
            }
        }
    }
}

/// The layer and direction of each slot, in the order of the weights.
fn slots(rnn: &Rnn) -> impl Iterator<Item = (usize, usize)> {
    let directions = rnn.spec().direction().count();
    (0..rnn.spec().slots()).map(move |slot| (slot / directions, slot % directions))
}

fn range(rnn: &Rnn, layer: usize, direction: usize) -> Range<usize> {
    let first = direction * start(rnn, rnn.spec().layers());
    first + start(rnn, layer)..first + start(rnn, layer + 1)
}

/// Where `layer` starts in one direction. All layers but the first have the same size.
fn start(rnn: &Rnn, layer: usize) -> usize {
    let len = |layer| LINE + rnn.slot(layer, 0).gradient_len();
    layer.checked_sub(1).map_or(0, |upper| len(0) + upper * len(upper))
}
