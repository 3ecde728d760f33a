//! How a call is cut up, and the workspace that this takes.
//!
//! Every size here grows with the steps, rows and threads, so a workspace that serves a batch serves all smaller ones.
//! Sizes saturate instead of overflowing, and such a workspace is then refused.

use recurra_kernels::{FREE_ROWS, PackedLayer, row_stride};

use super::states::States;
use crate::batch::layout::Extent;
use crate::error::volume;
use crate::schedule::{BAND_ROWS, Band, Lookahead};
use crate::spec::stack::Direction;
use crate::weights::packed::Rnn;
use crate::workspace::arena::{total, values_for};
use crate::workspace::scratch::Limits;

/// Rows for each thread that repay its reading all the weights: of a layer that fits L2, and of a larger one.
pub(super) const THREAD_ROWS: [usize; 2] = [2, 24];
/// A chunk has about this many tokens...
const CHUNK_TOKENS: usize = 96;
/// ...or this many steps, so that a layer's weights are used several times before the next layer evicts them.
const CHUNK_STEPS: usize = 4;
/// The multiply-adds in a call that repay waking one more thread.
const THREAD_WORK: usize = 1_000_000;
/// The time that a token takes in the smallest layer, in multiply-adds.
const TOKEN_WORK: usize = 2000;
const MAX_THREADS: usize = 256;

/// The parts of a workspace, in values, and the limits that they set.
pub(crate) struct InferencePlan {
    pub(super) threads: usize,
    /// Layers in a pass.
    pub(super) layers: usize,
    /// The most steps in a chunk.
    steps: usize,
    /// The list of rows.
    table: usize,
    /// The outputs of alternate layers, where directions merge between them.
    pub(super) merged: [usize; 2],
    /// What each thread needs.
    pub(super) scan: ScanSizes,
}

/// The parts of a scan's scratch, in values.
pub(super) struct ScanSizes {
    states: [usize; 2],
    pub(super) input: usize,
    /// Of alternate layers.
    pub(super) outputs: [usize; 2],
    pub(super) attention: usize,
    /// For the lookahead: a count of times, not of values.
    pub(super) times: usize,
    kernel: usize,
}

impl InferencePlan {
    #[inline]
    pub(crate) fn new(rnn: &Rnn, extent: Extent, limits: Limits) -> Self {
        let (spec, layer) = (rnn.spec(), rnn.slot(0, 0));
        let threads = if limits.threads > 1 { useful_threads(rnn, extent).clamp(1, limits.threads) } else { 1 };

        let layers = spec.pass_layers();
        let merged =
            |index| if layers + index < spec.layers() { volume(&[extent.tokens, spec.output_size()]) } else { 0 };

        let (steps, rows) = (extent.steps.min(limits.steps).min(CHUNK_TOKENS), extent.rows.min(BAND_ROWS));
        let tokens = (steps * rows).min(CHUNK_TOKENS.max(CHUNK_STEPS * rows));
        let gathered = |layer: &PackedLayer| row_stride(layer.shape().token_size());
        let output = tokens.saturating_mul(layer.state_stride());
        let scan = ScanSizes {
            states: States::sizes(rnn, layers, rows),
            input: tokens.saturating_mul(if layers < spec.layers() { rnn.largest(gathered) } else { gathered(layer) }),
            outputs: [output, if layers > 1 { output } else { 0 }],
            attention: if spec.cell().kind().has_attention() { tokens } else { 0 },
            times: Lookahead::len(tokens, rows),
            kernel: rnn.largest(|layer| layer.scratch_len(steps, rows)),
        };
        let table = Band::scratch_len(extent.rows, 0);
        Self { threads, layers, steps, table, merged: [merged(0), merged(1)], scan }
    }

    /// Values in the whole workspace.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        total([self.table, self.merged[0], self.merged[1], self.scan.len().saturating_mul(self.threads)])
    }

    /// The most steps in a chunk of `rows` rows.
    #[inline]
    pub(super) fn chunk_steps(&self, rows: usize) -> usize {
        if self.steps <= CHUNK_STEPS { self.steps } else { (CHUNK_TOKENS / rows).clamp(CHUNK_STEPS, self.steps) }
    }
}

/// The threads that a call has enough work for, and enough ways to split it.
pub(crate) fn useful_threads(rnn: &Rnn, Extent { steps, rows, tokens }: Extent) -> usize {
    let work = tokens.max(steps.saturating_mul(FREE_ROWS)).saturating_mul(rnn.work() + TOKEN_WORK);
    let [bottom, top] = [0, rnn.spec().layers() - 1].map(|layer| rnn.slot(layer, 0).useful_threads(steps, rows));
    let directions = if rnn.spec().direction() == Direction::Concat { 2 } else { 1 };
    let ways = (rows / THREAD_ROWS[0]).max(bottom).max(top).saturating_mul(directions);
    (work / THREAD_WORK).min(ways).min(MAX_THREADS)
}

impl ScanSizes {
    #[inline]
    pub(super) fn len(&self) -> usize {
        let Self { states: [hidden, carry], input, outputs: [first, second], attention, times, kernel } = *self;
        total([hidden, carry, input, first, second, attention, values_for::<usize>(times), kernel])
    }
}
